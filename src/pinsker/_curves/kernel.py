"""The kernel of `smooth`: validate a batch, split it into blocks, and fit each block."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.batching import map_fits
from pinsker._core.model import Status
from pinsker._core.observations import compute_whitening, fill_nan_at_gaps
from pinsker._core.result import Fit
from pinsker._curves.fitter import CurveFitter
from pinsker._curves.geometry import ScaledPoints
from pinsker._curves.options import CurveOptions, GapPattern
from pinsker.rules import Rule

_TRIAL_SEGMENTS = 128


def classify_gaps(y: Array, axis: int) -> GapPattern:
    """Return whether the series in `y` have no NaN, the same NaN or their own along `axis`."""
    xp = ops.get_namespace(y)
    is_gap = ops.get_namespace(y).isnan(y)
    if not (has_gaps := ops.get_concrete_int(xp.any(is_gap))):
        return "unknown" if has_gaps is None else "none"
    batch_axes = tuple(k for k in range(y.ndim) if k != axis % y.ndim)
    return (
        "own"
        if batch_axes
        and ops.get_concrete_int(xp.any(is_gap & ~xp.all(is_gap, axis=batch_axes, keepdims=True)))
        else "same"
    )


def _zero_non_finite(values: Array) -> Array:
    """Replace NaN and infinity in `values` by 0. The constraints report them separately."""
    return ops.get_namespace(values).where(ops.get_namespace(values).isfinite(values), values, 0.0)


def _normalise_weights(
    y: Array, noise: Array | None, weights: Array | None
) -> tuple[Array, Array, Array]:
    """Split `noise` and `weights` into a level per curve and weights of at most 1.

    Return the level or None, the normalised weights, and the ratio of the user's noise to that
    level.
    """
    xp = ops.get_namespace(y)
    level, scale, profile = compute_whitening(
        y, noise, None if weights is None else _zero_non_finite(weights)
    )
    scale = _zero_non_finite(scale)
    unit = xp.where(ops.max_last_axis(scale) > 0, ops.max_last_axis(scale), 1.0)
    return (
        None if level is None else level / unit,
        ops.optimisation_barrier((scale / unit) ** 2),
        unit * profile,
    )


def _refit_unresolved(
    trial: CurveFitter, make_fitter: Callable[[], CurveFitter]
) -> Callable[..., Fit]:
    """Return a function that fits a block by `trial`, and refits the rows that it flags as EDGE."""
    get_fitter = functools.cache(make_fitter)

    def fit_block(*block: Array) -> Fit:
        fit = trial(*block)
        is_unresolved = (fit.status & int(Status.EDGE) != 0)[:, None]
        return ops.cond_rows(
            is_unresolved, lambda *rows: get_fitter()(*rows), lambda *_: fit, *block
        )

    return fit_block


def smooth_curves(
    y: Array,
    noise: Array | None,
    weights: Array | None,
    normals: Array | None,
    points: ScaledPoints,
    period: Array | None,
    correlation: Array | None,
    bandwidth: Array | None,
    rule: Rule | None,
    options: CurveOptions,
) -> Fit:
    """Fit each curve in the (..., n) array `y`. The arguments are those of `smooth`."""
    xp = ops.get_namespace(y)
    length = y.shape[-1]
    curve_count = math.prod(y.shape[:-1])
    noise = fill_nan_at_gaps(noise, y)
    weights = fill_nan_at_gaps(weights, y)
    x = ops.limit_derivative_order(
        0, points.x, "`smooth` has no derivative in `x` or `period`, which set its basis."
    )
    is_x_missing = xp.isnan(x)
    valid = options.constraints.compute_valid_mask(
        x=xp.where(is_x_missing, 0.0, x),
        at=points.at,
        noise=noise,
        weights=weights,
        period=period,
        correlation=correlation,
        bandwidth=bandwidth,
        rule=rule,
    )
    x = ops.optimisation_barrier(_zero_non_finite(x))
    at = None if points.at is None else _zero_non_finite(points.at)
    shared_gaps = options.gaps == "same"
    if shared_gaps or not options.ordered:
        is_gap = (
            is_x_missing | xp.isnan(xp.reshape(y, (-1, length))[0, :])
            if shared_gaps
            else is_x_missing
        )
        weights = xp.where(is_gap, 0.0, ops.full(length, 1.0, y) if weights is None else weights)
    level, relative_weights, profile = _normalise_weights(y, noise, weights)
    make_fitter = functools.partial(
        CurveFitter, x, at, relative_weights, weights is None, curve_count, rule
    )
    # The eigenproblem of a fine basis is slow, so eager backends try a coarse one first.
    has_trial = (
        rule is not None
        and options.segments > 2 * _TRIAL_SEGMENTS
        and options.gaps != "unknown"
        and not ops.is_jit_backend(y)
    )
    trial_options = replace(options, segments=_TRIAL_SEGMENTS, full_segments=options.segments)
    fitter = make_fitter(trial_options if has_trial else options)
    fit_block = _refit_unresolved(fitter, lambda: make_fitter(options)) if has_trial else fitter

    # A rule is bound to a single basis and noise spectrum, so rows that differ are fitted
    # separately.
    fits_rows_separately = rule is not None and (
        fitter.may_need_row_basis
        or options.correlation == "estimate"
        or not ops.is_shared(correlation)
    )
    width = max(length, 0 if at is None else at.shape[-1], fitter.workspace)
    fit = map_fits(
        fit_block,
        y,
        level,
        relative_weights,
        profile,
        x,
        at,
        correlation,
        None if bandwidth is None else bandwidth / points.unit,
        xp.asarray(valid),
        normals=normals,
        rows=1 if fits_rows_separately else ops.get_block_rows(y, width),
    )
    scale = points.unit**-options.derivative if options.derivative else 1.0
    if at is None and not options.ordered:
        scale = ops.mask_invalid(scale + xp.zeros_like(x), ~is_x_missing)
    if not isinstance(scale, float):
        draws = None if fit.draws is None else fit.draws * scale[..., None, :]
        if fit.prediction_stderr is not None:
            fit = fit._replace(prediction_stderr=fit.prediction_stderr * scale)
        fit = fit._replace(estimate=fit.estimate * scale, stderr=fit.stderr * scale, draws=draws)
    return fit._replace(bandwidth=fit.bandwidth * points.unit)
