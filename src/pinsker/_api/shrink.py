"""The entry point for coefficients."""

import dataclasses
import math
from typing import Any, cast

import numpy as np

from pinsker import _array as ops
from pinsker._api.shrink_per_signal import (
    has_per_signal_fields,
    shrink_by_posterior_mean,
    shrink_each_length,
)
from pinsker._array import Array, ArrayLike
from pinsker._core.batching import fit_batch
from pinsker._core.entry import CONSTRAINTS, keep_half_precision, run_kernel
from pinsker._core.observations import (
    Observations,
    is_per_observation,
    prepare_observations,
    resolve_signal_axis,
)
from pinsker._core.result import Fit
from pinsker._linear.basis import DiagonalBasis
from pinsker._linear.solver import LinearSolver
from pinsker._posterior.lengths import clear_padding
from pinsker.filters.risk import check_spectrum
from pinsker.rules import Evidence, PosteriorMean, Rule
from pinsker.rules.cutoff import CautiousMean
from pinsker.rules.rule import check_rule


@ops.allow_in_torch_graph(Fit)
@keep_half_precision
def shrink(
    y: ArrayLike,
    *,
    noise: ArrayLike | None = None,
    spectrum: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    axis: int | None = None,
    rule: Rule | None = None,
    draws: int = 0,
    rng: Any = None,
) -> Fit:
    """Estimate θ from coefficients y = b θ + noise · ξ, with a filter chosen for each signal.

    Parameters
    ----------
    y
        (..., d) coefficients. Without a spectrum, those most likely to hold signal come first.
        They may be complex, with E|ξ|² = 1; each then counts as one observation.
    noise
        Standard deviation of the noise; broadcasts against `y`. By default it is estimated.
    spectrum
        (d,) values of b, real or complex, and in any order. By default θ is observed directly.
    lengths
        For a padded batch, the number of coefficients of each signal, with the shape of the batch.
        Each signal gets the result that it has alone, and zeros in its padding.
    axis
        The axis along which each signal lies; by default the last.
    rule
        By default `Evidence` if there is a spectrum, and otherwise `PosteriorMean`, under a
        prior that penalises cut-offs where the noise grows along the coordinates. For direct
        coefficients in white noise, the fields of `PosteriorMean` may be (..., 1), one per signal.
    draws, rng
        How many draws from the posterior to put in `fit.draws`, and their source: a seed, a NumPy
        or PyTorch generator, or a JAX key.

    Returns
    -------
    Fit
        `stderr` is the posterior standard deviation of each θ_k, and `dof` is Σ λ. `choice` is the
        rule's: by default the mean cut-off, or with a spectrum the ridge parameter μ.

    Notes
    -----
    The estimate is λ_k y_k / b_k, for the filter λ that the rule chooses.

    Examples
    --------
    >>> shrink([5.0, -3.0, 0.1, -0.2, 0.1], noise=0.2).estimate.round(2)
    array([ 5.  , -3.  ,  0.07, -0.1 ,  0.04])
    """
    axis = resolve_signal_axis(y, axis)
    if rule is None:
        rule = CautiousMean() if spectrum is None else Evidence()
    check_rule(rule)
    y, phase = ops.split_modulus_phase(y)
    spectrum, spectrum_phase = ops.split_modulus_phase(spectrum)
    if phase is not None and noise is None and spectrum is None:
        raise ValueError("The noise of complex coefficients cannot be estimated; pass `noise=`.")
    y, noise, spectrum, rule, lengths = ops.coerce(
        {"y": y}, noise=noise, spectrum=spectrum, rule=rule, lengths=lengths
    )
    observations = prepare_observations(y, noise, None, axis)
    check_spectrum(spectrum, y.shape[axis])
    if isinstance(rule, PosteriorMean) and has_per_signal_fields(rule):
        fields = {"alpha": rule.alpha, "prior_ratio": rule.prior_ratio}
        for name, value in fields.items():
            ops.check_per_signal(name, value, y, axis)
            fields[name] = observations.layout.flatten(value)
        rule = dataclasses.replace(rule, **fields)

    is_complex = phase is not None or spectrum_phase is not None
    draw_options = {
        "draws": 2 * draws if is_complex else draws,
        "draw_width": y.shape[axis],
        "rng": rng,
    }
    if lengths is None:
        fit = run_kernel(_shrink, observations, spectrum=spectrum, rule=rule, **draw_options)
    else:
        fit = _fit_ragged_batch(observations, spectrum, rule, lengths, draw_options)
    return _restore_phase(fit, phase, spectrum_phase, axis) if is_complex else fit


def _is_direct_posterior_mean(noise: Array | None, spectrum: Array | None, rule: Rule) -> bool:
    """Return whether `shrink_by_posterior_mean` applies."""
    is_white = spectrum is None and not is_per_observation(noise)
    return is_white and type(rule) in (PosteriorMean, CautiousMean)


def _fit_ragged_batch(
    observations: Observations,
    spectrum: Array | None,
    rule: Rule,
    lengths: Array,
    draw_options: dict[str, Any],
) -> Fit:
    """Fit padded signals: all at once if the rule allows it, and otherwise one length at a time."""
    y, noise, row_lengths = clear_padding(observations.y, observations.noise, lengths)
    if noise is not None and _is_direct_posterior_mean(noise, spectrum, rule):
        return run_kernel(
            shrink_by_posterior_mean,
            observations._replace(y=y),
            rule=rule,
            lengths=row_lengths,
            **draw_options,
        )
    if (
        ops.is_non_numpy_array(lengths)
        and ops.get_concrete_int(ops.count_true(lengths > 0)) is None
    ):
        raise ValueError(
            "Traced `lengths` need the default rule or `PosteriorMean`, a given `noise` for each "
            "signal and no `spectrum`; otherwise pass `lengths` as a constant."
        )
    host_lengths = np.broadcast_to(ops.to_host(lengths), y.shape[:-1]).astype(int)
    # Shared noise stays shared, unless its padding had to be cleared row by row.
    if noise is not None and not ops.is_shared(observations.noise):
        observations = observations._replace(noise=noise)
    return run_kernel(
        shrink_each_length,
        observations._replace(y=y),
        slow_to_compile=True,
        spectrum=spectrum,
        rule=rule,
        lengths=ops.StaticTuple(host_lengths.ravel().tolist()),
        shrink_group=_shrink,
        **draw_options,
    )


def _restore_phase(fit: Fit, phase: Array | None, spectrum_phase: Array | None, axis: int) -> Fit:
    """Return the complex fit from that of the moduli, combining its real draws in pairs.

    A real filter preserves the phase of y / b. Either phase is None if its argument was real.
    """
    rotation = 1.0 if phase is None else ops.as_complex(phase, fit.estimate)
    if spectrum_phase is not None:
        along_axis = (slice(None), *[None] * (~axis % fit.estimate.ndim))
        rotation = rotation / ops.as_complex(spectrum_phase, fit.estimate)[along_axis]
    centred_draws = ops.as_complex(fit.draws - fit.estimate, fit.estimate) / math.sqrt(2)
    draw_count = centred_draws.shape[0] // 2
    real = centred_draws[:draw_count, ...]
    imaginary = ops.get_namespace(centred_draws).flip(centred_draws, axis=0)[:draw_count, ...]
    estimate = fit.estimate * rotation
    return fit._replace(estimate=estimate, draws=estimate + real + 1j * imaginary)


def _shrink(
    y: Array,
    noise: Array | None,
    weights: None,
    normals: Array | None,
    spectrum: Array | None,
    rule: Rule,
) -> Fit:
    """Fit (..., d) real coefficients `y` with `rule`, in the identity basis."""
    if has_per_signal_fields(rule) and _is_direct_posterior_mean(noise, spectrum, rule):
        return shrink_by_posterior_mean(y, noise, weights, normals, cast(PosteriorMean, rule), None)

    def make_solver(scale: Array) -> LinearSolver[DiagonalBasis]:
        return LinearSolver([DiagonalBasis(spectrum, scale, noise is not None)], rule)

    shared_is_valid = CONSTRAINTS.compute_valid_mask(spectrum=spectrum, rule=rule)
    return fit_batch(y, noise, weights, normals, make_solver, shared_is_valid)
