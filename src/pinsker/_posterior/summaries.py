"""Summaries of the posterior over N, computed in blocks."""

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._posterior.equations import (
    CutoffWeights,
    compute_log_weights,
    compute_noise_log_odds,
    compute_squared_z,
)
from pinsker._posterior.lengths import make_length_mask
from pinsker._posterior.sweeps import compute_inclusion_by_sweeps, should_use_sweeps

CONSTRAINTS = ops.Constraints(
    x=ops.FINITE,
    noise=ops.POSITIVE,
    alpha=ops.POSITIVE,
    prior_ratio=ops.POSITIVE,
    prior=ops.Range(
        "weights, none negative and not all zero", lambda p: (p >= 0) & (ops.sum_last_axis(p) > 0)
    ),
)


@ops.jit_kernel
def compute_summary(
    summary: str,
    x: Array,
    noise: Array,
    alpha: Array,
    prior_ratio: Array,
    prior: Array,
    lengths: Array | None,
) -> tuple[Array, Array]:
    """Return the attribute of `Posterior` named `summary`, and whether all the input was valid.

    `prior` holds the d + 1 weights of a user's prior, or only the tail odds of the geometric one.
    With (..., 1) `lengths` the prior is geometric, and `x` is 0 in its padding.
    """
    xp = ops.get_namespace(x)

    def kernel(
        x: Array,
        noise: Array,
        alpha: Array,
        prior_ratio: Array,
        prior: Array,
        lengths: Array | None,
    ) -> tuple[Array, Array]:
        is_geometric = prior.shape[-1] == 1
        steps = compute_noise_log_odds(
            compute_squared_z(x, noise), prior_ratio, alpha if is_geometric else 0 * alpha
        )
        valid = CONSTRAINTS.compute_valid_mask(noise=noise, alpha=alpha, prior_ratio=prior_ratio)
        if is_geometric and lengths is None and summary in ("mean", "inclusion"):
            inclusion, valid = _compute_inclusion(x, steps, prior, valid)
            return inclusion * x if summary == "mean" else inclusion, valid
        valid = valid & CONSTRAINTS.compute_valid_mask(x=x)
        mask = None if lengths is None else ops.cast_mask(make_length_mask(lengths, x), x)
        # With steps of 0 in the padding, the last weight is that of the cut-off at `lengths`.
        log_weights = compute_log_weights(steps if mask is None else steps * mask)
        if is_geometric:
            weights = CutoffWeights.from_logs(log_weights, ops.mask_invalid(prior, valid))
        else:
            valid = valid & CONSTRAINTS.compute_valid_mask(prior=prior)
            within, beyond = CutoffWeights.from_prior(log_weights, prior)
            log_weights = within
            weights = CutoffWeights(within, ops.mask_invalid(beyond, valid))
        if mask is not None:
            weights = weights._replace(within=weights.within * mask)
            log_weights = weights.within
        if summary == "map":
            return xp.where(valid[:, 0], xp.argmax(log_weights, axis=-1) + 1, 0), valid
        if summary in ("pmf", "tail"):
            pmf, tail = weights.probabilities()
            return pmf if summary == "pmf" else tail[:, 0], valid
        inclusion = weights.inclusion() if mask is None else weights.inclusion() * mask
        return inclusion * x if summary == "mean" else inclusion, valid

    rows = ops.get_block_rows(x, x.shape[-1])
    result, valid = ops.map_blocks(kernel, x, noise, alpha, prior_ratio, prior, lengths, rows=rows)
    return result, xp.all(valid)


def _compute_inclusion(
    x: Array, steps: Array, tail_odds: Array, valid: Array
) -> tuple[Array, Array]:
    """Return the (rows, d) P(N ≥ i | x) under the geometric prior, and the updated `valid` mask."""
    xp = ops.get_namespace(x)
    validated_x = x
    if (ops.is_jit_backend(x) or ops.is_torch_compiling()) and not ops.is_on_cpu(x):
        # This saves a pass on a GPU: NaN propagates along a row from any step but the first.
        steps = ops.mask_invalid(steps, xp.isfinite(x))
        validated_x = x[:, :1]
    tail_odds = ops.mask_invalid(tail_odds, valid & CONSTRAINTS.compute_valid_mask(x=validated_x))
    if should_use_sweeps(steps):
        inclusion = compute_inclusion_by_sweeps(steps, tail_odds)
    else:
        inclusion = CutoffWeights.from_steps(steps, tail_odds).inclusion()
    return inclusion, xp.isfinite(inclusion[:, :1])


def find_first_plausible_cutoff(pmf: Array, threshold: Array | float) -> Array:
    """Return the smallest k with P(N = k | x) ≥ threshold / N_MAP, capped at N_MAP."""
    xp = ops.get_namespace(pmf)
    mode = xp.astype(xp.argmax(pmf, axis=-1, keepdims=True) + 1, pmf.dtype)
    is_plausible = pmf >= xp.minimum(threshold / mode, xp.max(pmf, axis=-1, keepdims=True))
    return xp.argmax(xp.astype(is_plausible, xp.int8), axis=-1) + 1
