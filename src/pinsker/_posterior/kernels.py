"""The public kernels of the direct model x = θ + noise · ξ."""

from typing import Any, NamedTuple

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._posterior.equations import (
    ALPHA_STAR,
    compute_log_likelihoods,
    compute_squared_z,
    compute_tail_odds,
)
from pinsker._posterior.lengths import clear_padding, make_length_mask
from pinsker._posterior.result import Posterior
from pinsker._posterior.summaries import CONSTRAINTS, compute_summary

_SPECTRUM_CONSTRAINTS = ops.Constraints(
    "spectrum", spectrum=ops.Range("other than 0; `shrink` takes zeros", lambda b: b != 0)
)


@ops.allow_in_torch_graph(Posterior)
def posterior(
    x: ArrayLike,
    noise: ArrayLike,
    *,
    spectrum: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    alpha: ArrayLike = ALPHA_STAR,
    prior_ratio: ArrayLike = 1.0,
    truncate: bool = False,
    prior: ArrayLike | None = None,
) -> Posterior:
    """Compute Babenko and Belitser's posterior over the cut-off N.

    Parameters
    ----------
    x
        (..., d) noisy coefficients, those most likely to hold signal first. They may be complex,
        with E|ξ|² = 1; each then counts as one observation.
    noise
        Standard deviation of the noise; broadcasts against `x`.
    spectrum
        (d,) values of b, none of them 0, for x = b θ + noise · ξ. The posterior is then of θ.
    lengths
        For a padded batch, the (...) number of coefficients of each signal. Each signal gets the
        result that it has alone, and zeros in its padding. The prior must be the geometric one.
    alpha
        Rate of the prior, P(N = k) ∝ exp(−αk). It may be (..., 1), one per signal.
    prior_ratio
        Prior variance of a coordinate within the cut-off, over that of its noise; also scalar or
        (..., 1).
    truncate
        Restrict N to 1..d. By default it may exceed d, as the paper's prior does.
    prior
        In place of the geometric prior: (d,) weights of N = 1..d, or (d + 1,) with that of N > d.

    Returns
    -------
    Posterior
        Its `mean` estimates θ, and its `pmf` is P(N = k | x).

    Notes
    -----
    P(N = k | x) ∝ exp(−αk) p(x | N = k), with the latter from `log_marginal_likelihood`.

    References
    ----------
    Babenko and Belitser (2010), (14) to (20).

    Examples
    --------
    >>> post = posterior([1.2, -0.7, 0.3, 0.05], noise=10**-0.5)
    >>> post.pmf.round(3), int(post.map)
    (array([0.124, 0.237, 0.168, 0.095]), 2)
    """
    if prior is not None and lengths is not None:
        raise ValueError("`lengths` needs the geometric prior; pass either `lengths` or `prior`.")
    model = _prepare_direct_model(
        x, noise, spectrum, lengths, prior, alpha=alpha, prior_ratio=prior_ratio
    )
    arguments = model.arguments
    mean, prior, lengths, valid = _compute_posterior_mean(**arguments, truncate=bool(truncate))
    CONSTRAINTS.report_errors_without_sync(valid, **arguments)
    # With a last axis the scalars still broadcast once the caller's `vmap` has stacked them.
    stored = (arguments[name] for name in ("x", "noise", "alpha", "prior_ratio"))
    data, noise, alpha, prior_ratio = (
        ops.copy_array(value if value.ndim else value[None]) for value in stored
    )
    if model.phase is not None:
        mean = mean * model.phase
        data = data * model.phase
    mean = ops.restore_half_precision(mean, x)
    return Posterior(mean, data, noise, alpha, prior_ratio, prior, lengths)


@ops.allow_in_torch_graph()
def log_marginal_likelihood(
    x: ArrayLike,
    noise: ArrayLike,
    *,
    spectrum: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    prior_ratio: ArrayLike = 1.0,
) -> Array:
    """Compute log p(x | N = k) for k = 1..d, constants included.

    Parameters
    ----------
    x, noise, spectrum, lengths, prior_ratio
        As in `posterior`.

    Returns
    -------
    Array
        Shaped as `x`, and at least float32. It is constant from k = `lengths` on.

    Notes
    -----
    Given N = k, the x_i are independent and normal with mean 0. The variance is (1 + prior_ratio)
    noise² up to k, and noise² beyond it.

    Examples
    --------
    >>> log_marginal_likelihood([3.0, 0.0], noise=1.0).round(3)
    array([-4.434, -4.781])
    """
    model = _prepare_direct_model(x, noise, spectrum, lengths, None, prior_ratio=prior_ratio)
    result, valid = _compute_log_marginal_likelihood(**model.arguments)
    CONSTRAINTS.report_errors_without_sync(valid, **model.arguments)
    return result if spectrum is None else result - model.log_determinant


class _DirectModel(NamedTuple):
    """A call reduced to real, directly observed coefficients."""

    arguments: dict[str, Any]
    """The kernel's arguments by name. `x` is x / b, or its modulus if that is complex."""
    phase: Array | None
    """The unit phase factor of x / b, if that is complex."""
    log_determinant: Array | None
    """(..., 1): Σ log |b|, if there is a spectrum."""


def _prepare_direct_model(
    x: ArrayLike,
    noise: ArrayLike,
    spectrum: ArrayLike | None,
    lengths: ArrayLike | None,
    prior: ArrayLike | None,
    **hyperparameters: ArrayLike,
) -> _DirectModel:
    """Coerce the arguments, check their shapes, clear any padding and divide by `spectrum`."""
    ops.check_not_dataframe("x", x, "pass `x.to_numpy()` for rows or `x.to_numpy().T` for columns")
    x, phase = ops.split_modulus_phase(x)
    spectrum, spectrum_phase = ops.split_modulus_phase(spectrum)
    x, noise, spectrum, lengths, prior, hyperparameters = ops.coerce(
        {"x": x},
        noise=noise,
        spectrum=spectrum,
        lengths=lengths,
        prior=prior,
        fields=hyperparameters,
    )
    ops.check_signals("x", x)
    ops.check_broadcasts("noise", noise, "x", x)
    for name, value in hyperparameters.items():
        ops.check_per_signal(name, value, x)
    if prior is not None:
        _check_prior(prior, x.shape[-1])
        hyperparameters["prior"] = prior
    if lengths is not None:
        x, noise, lengths = clear_padding(x, noise, lengths)

    phase = None if phase is None else ops.as_complex(phase, x)
    log_determinant = None
    if spectrum is not None:
        ops.check_broadcasts("spectrum", spectrum, "x", x)
        is_valid = _SPECTRUM_CONSTRAINTS.compute_valid_mask(spectrum=spectrum)
        _SPECTRUM_CONSTRAINTS.report_errors_without_sync(is_valid, spectrum=spectrum)
        magnitudes = abs(spectrum) * ops.full(x.shape[-1], 1.0, x)
        log_magnitudes = ops.get_namespace(magnitudes).log(magnitudes)
        if lengths is not None:
            log_magnitudes = log_magnitudes * ops.cast_mask(make_length_mask(lengths, x), x)
        log_determinant = ops.sum_last_axis(log_magnitudes)
        x = x / spectrum
        noise = noise / magnitudes
    if spectrum_phase is not None:
        phase = (1.0 if phase is None else phase) / ops.as_complex(spectrum_phase, x)
    arguments = {"x": x, "noise": noise, "lengths": lengths, **hyperparameters}
    return _DirectModel(arguments, phase, log_determinant)


def _check_prior(prior: Array, length: int) -> None:
    ops.check_array("prior", prior)
    if tuple(prior.shape) not in [(length,), (length + 1,)]:
        raise ValueError(
            f"`prior` has shape {tuple(prior.shape)}; pass a weight for each of the {length} "
            "cut-offs, and optionally one more for N > d."
        )


@ops.jit_kernel
def _compute_log_marginal_likelihood(
    x: Array, noise: Array, lengths: Array | None, prior_ratio: Array
) -> tuple[Array, Array]:
    """Return log p(x | N = k), shaped as `x`, and whether all the input was valid."""

    def kernel(
        x: Array, noise: Array, prior_ratio: Array, lengths: Array | None
    ) -> tuple[Array, Array]:
        valid = CONSTRAINTS.compute_valid_mask(x=x, noise=noise, prior_ratio=prior_ratio)
        mask = None if lengths is None else ops.cast_mask(make_length_mask(lengths, x), x)
        squared_z = compute_squared_z(x, noise)
        noise = ops.mask_invalid(noise, valid)
        return compute_log_likelihoods(squared_z, noise, prior_ratio, mask), valid

    rows = ops.get_block_rows(x, x.shape[-1])
    result, valid = ops.map_blocks(kernel, x, noise, prior_ratio, lengths, rows=rows)
    return result, ops.get_namespace(x).all(valid)


@ops.jit_kernel
def _compute_posterior_mean(
    x: Array,
    noise: Array,
    lengths: Array | None,
    alpha: Array,
    prior_ratio: Array,
    truncate: bool,
    prior: Array | None = None,
) -> tuple[Array, Array, Array, Array]:
    """Return the `mean`, `prior` and `lengths` of a `Posterior`, and the validity flag."""
    width = x.shape[-1]
    if prior is None:
        prior = compute_tail_odds(alpha if alpha.ndim else alpha[None], truncate)
    else:
        prior = ops.pad(prior[:width], 0, 1) if truncate or prior.shape[0] == width else 1 * prior
    mean, valid = compute_summary("mean", x, noise, alpha, prior_ratio, prior, lengths)
    return mean, prior, ops.full(0, 0.0, x) if lengths is None else 1 * lengths, valid
