"""The Monte Carlo risk of a rule, as a pure JAX function with unbiased gradients."""

import math
from collections.abc import Callable
from typing import Any

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._simulation.risk_gradients import (
    MAX_REPLICATIONS,
    Experiment,
    RiskInputs,
    draw_noise,
    select_objective,
    sum_losses,
)
from pinsker.filters.risk import check_spectrum
from pinsker.rules.rule import Rule, check_rule

_CONSTRAINTS = ops.Constraints(theta=ops.FINITE, noise=ops.POSITIVE, spectrum=ops.FINITE)


def simulate_risk(
    key: Array,
    theta: ArrayLike,
    noise: ArrayLike,
    *,
    rule: Rule,
    spectrum: ArrayLike | None = None,
    replications: int = 10_000,
    continuous: bool | None = None,
) -> Array:
    """Estimate the risk E‖θ̂ − θ‖² of a rule on y = b θ + noise · ξ, as a pure JAX function.

    It supports `jax.jit`, `jax.vmap` and `jax.grad`. Its memory does not grow with `replications`.

    Parameters
    ----------
    key
        A JAX random key. ``jax.random.key(seed)`` gives the draws of `simulate` with that seed.
    theta
        (d,) true coefficients.
    noise
        Standard deviation of the noise, which the rule is given: a scalar or (d,).
    rule
        A rule from `pinsker.rules`.
    spectrum
        (d,) values of b; by default all 1.
    replications
        The number of replications, which is static under `jax.jit`.
    continuous
        Whether the rule's filter is continuous in the data and in the rule's parameters; by default
        `rule.is_continuous`. Pass True for a `Custom` rule without jumps.

    Returns
    -------
    Array
        The mean loss, a scalar. Its gradient is an unbiased estimate of the gradient of the risk.

    Raises
    ------
    NotImplementedError
        For a derivative that would be biased. If the rule has jumps, those are second derivatives;
        derivatives in its parameters, except for `UnbiasedRisk`; and derivatives in `spectrum` or
        in a (d,) `noise`, except for `UnbiasedRisk`, `Map` and `Delta`.

    Examples
    --------
    >>> import jax
    >>> from pinsker.rules import Map
    >>> risk = simulate_risk(jax.random.key(0), [9.0, 7.0], 0.5, rule=Map())
    >>> round(float(risk), 1)
    0.5
    """
    import jax
    import jax.numpy as jnp

    check_rule(rule)
    ops.check_optional_bool("continuous", continuous)
    if not isinstance(replications, int | float) or not (
        1 <= replications <= MAX_REPLICATIONS and replications % 1 == 0
    ):
        raise ValueError(f"`replications` is {replications!r}; pass an integer from 1 to 2³¹.")
    inputs = RiskInputs(
        *ops.coerce({"theta": jnp.asarray(theta)}, noise=noise, spectrum=spectrum, rule=rule)
    )
    if inputs.theta.ndim != 1 or not inputs.theta.size:
        raise ValueError(
            f"`theta` has shape {inputs.theta.shape}; pass one signal, and `jax.vmap` over a batch."
        )
    ops.check_broadcasts("noise", inputs.noise, "theta", inputs.theta)
    check_spectrum(inputs.spectrum, inputs.theta.size)
    risk, valid = _simulate_risk(
        jax.random.key_data(jax.random.fold_in(key, 0)),
        inputs,
        ops.StaticTuple([int(replications)]),
        rule.is_continuous if continuous is None else continuous,
    )
    _CONSTRAINTS.report_errors_without_sync(valid, **inputs._asdict())
    return risk


BlockFunction = Callable[[Array, Array], Any]
"""Maps (rows, d) values of ξ and (rows,) weights to weighted sums over the rows."""


def _average_blocks(
    function: BlockFunction, key_words: Array, inputs: RiskInputs, replications: int
) -> Any:
    """Return the mean over the replications of the pytree that `function` sums over a block."""
    import jax
    import jax.numpy as jnp

    theta = inputs.theta
    width, min_rows = inputs.rule.workspace(Experiment(inputs).basis.model)
    block_count = math.ceil(replications / ops.get_block_rows(theta, width, min_rows))
    row_count = math.ceil(replications / block_count)

    def sum_block(start: Array) -> Any:
        indices = start + jnp.arange(row_count, dtype=jnp.uint32)
        weights = (indices < jnp.uint32(replications)).astype(theta.dtype)
        return function(draw_noise(key_words, indices, theta), weights / float(replications))

    def add_block(carry: Any, _: None) -> tuple[Any, None]:
        # Kahan summation keeps float32 accurate over millions of blocks.
        start, sums, errors = carry
        terms = jax.tree.map(jnp.subtract, sum_block(start), errors)
        new_sums = jax.tree.map(jnp.add, sums, terms)
        errors = jax.tree.map(lambda new, old, term: (new - old) - term, new_sums, sums, terms)
        return (start + jnp.uint32(row_count), new_sums, errors), None

    # This call gives the shapes, and builds any cached table of the rule outside the loop.
    zeros = jax.tree.map(jnp.zeros_like, sum_block(jnp.uint32(0)))
    return jax.lax.scan(add_block, (jnp.uint32(0), zeros, zeros), length=block_count)[0][1]


@ops.jit_kernel
def _simulate_risk(
    key_words: Array, inputs: RiskInputs, counts: ops.StaticTuple, is_continuous: bool
) -> tuple[Array, Array]:
    """Return the mean loss over `counts[0]` replications, and whether the inputs are valid."""
    import jax
    from jax.custom_derivatives import SymbolicZero

    @jax.custom_jvp
    def compute_risk(key_words: Array, inputs: RiskInputs) -> Array:
        experiment = Experiment(inputs)
        return _average_blocks(
            lambda xi, weights: sum_losses(experiment, xi, weights), key_words, inputs, *counts
        )

    def compute_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        """Accumulate the gradient block by block, so that no replication is stored or repeated."""
        key_words, inputs = primals
        is_perturbed = jax.tree.map(lambda x: not isinstance(x, SymbolicZero), tangents[1])
        if not is_continuous:
            message = "The risk of a rule with jumps has no unbiased second derivative here."
            inputs = jax.tree.map(lambda x: ops.limit_derivative_order(0, x, message), inputs)
        objective = select_objective(key_words, inputs, is_perturbed, is_continuous)
        leaves, structure = jax.tree.flatten(inputs)
        perturbed = {i: leaves[i] for i, flag in enumerate(jax.tree.leaves(is_perturbed)) if flag}

        def evaluate(perturbed: dict[int, Array], xi: Array, weights: Array) -> tuple[Array, Array]:
            merged = [perturbed.get(index, leaf) for index, leaf in enumerate(leaves)]
            return objective(jax.tree.unflatten(structure, merged), xi, weights)

        gradients, risk = _average_blocks(
            lambda xi, weights: jax.grad(evaluate, has_aux=True)(perturbed, xi, weights),
            key_words,
            inputs,
            *counts,
        )
        directions = jax.tree.leaves(tangents[1])
        return risk, sum((gradients[index] * directions[index]).sum() for index in perturbed)

    compute_risk.defjvp(compute_jvp, symbolic_zeros=True)
    valid = _CONSTRAINTS.compute_valid_mask(**inputs._asdict()).all()
    return ops.mask_invalid(compute_risk(key_words, inputs), valid), valid
