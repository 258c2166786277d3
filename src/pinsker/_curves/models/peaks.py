"""Decide whether the values that the adaptive model discounts are peaks or regular pulses."""

import math

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import HermiteInterpolator
from pinsker._curves.models.adaptive import AdaptiveResiduals
from pinsker._curves.models.candidate import DOF_PENALTY, Candidate, CurveData, rescale_draws
from pinsker._curves.options import CurveOptions
from pinsker._curves.time_grid import TimeGrid, compute_autocovariance
from pinsker._noise.model_selection import compute_model_average


def restore_peaks(
    data: CurveData, fit: Candidate, residuals: AdaptiveResiduals, options: CurveOptions
) -> tuple[Candidate, Array]:
    """Add the discounted values back to `fit` where they are peaks or pulses, not outliers.

    Return the fit and the remaining outlier probabilities. A derivative omits these values.
    """
    design = data.get_design()
    inclusion = _compute_peak_probability(data, residuals) * ops.cast_mask(~data.has_ties(), data.y)
    if not options.derivative:
        interpolator = HermiteInterpolator(design, data.at, options.periodic)
        output_inclusion = interpolator.interpolate_linear(inclusion)
        peaks = (
            interpolator.interpolate_linear(inclusion * data.y) - output_inclusion * fit.estimate
        )
        # The fit between the peaks is biased by the smaller parts of them that stayed in it.
        noise_weight = inclusion + 2 * ops.sum_last_axis(inclusion) / ops.clip_min(
            design.count, 1.0
        )
        variance = (
            (1 - output_inclusion) * fit.variance
            + interpolator.interpolate_linear(noise_weight * residuals.deviation**2)
            + interpolator.compute_step_variance(inclusion * residuals.z * residuals.deviation)
        )
        fit = fit._replace(
            variance=variance,
            centred_draws=rescale_draws(fit.centred_draws, fit.variance, variance),
            estimate=fit.estimate + peaks,
            dof=fit.dof + ops.sum_last_axis(inclusion),
        )
    return fit, (1 - inclusion) * residuals.outlier_probability


def _compute_peak_probability(data: CurveData, residuals: AdaptiveResiduals) -> Array:
    """Return the (rows, n) probability that a value is signal that the adaptive fit left out.

    Outliers are independent, whereas a peak raises its neighbours, and pulses recur regularly.
    """
    xp = ops.get_namespace(data.y)
    present = ops.cast_mask(data.weights > 0, data.y)
    count = ops.clip_min(ops.sum_last_axis(present), 1.0)
    is_extreme = mark_extreme_values(residuals)
    flank_log_ratio, is_isolated = _test_flanks(data.y, residuals, is_extreme, present, count)
    log_ratios = [
        flank_log_ratio,
        _compute_regularity_log_ratio(is_extreme, data.x, present, count),
        _compute_recurrence_log_ratio(data, is_extreme * xp.sign(residuals.z), count),
    ]
    weights, model_weight = compute_model_average(xp.concat(log_ratios, axis=-1), 0.0, 0.5)
    # Among peaks, a value that clearly has no flanks is still an outlier.
    is_omitted = ops.clip_max(12 * is_extreme, 1.0)
    return model_weight * is_omitted * (1 - weights[:, :1] * is_isolated)


def mark_extreme_values(residuals: AdaptiveResiduals) -> Array:
    """Return a (rows, n) soft mask of the values that are discounted, or far from the fit."""
    xp = ops.get_namespace(residuals.z)
    return xp.maximum(
        residuals.outlier_probability, ops.clip_max(ops.clip_min(abs(residuals.z) - 5, 0.0), 1.0)
    )


def _test_flanks(
    y: Array, residuals: AdaptiveResiduals, is_extreme: Array, present: Array, count: Array
) -> tuple[Array, Array]:
    """Return the log likelihood ratio of peaks to outliers, and the mask of isolated values."""
    xp = ops.get_namespace(y)
    inner, outer = (ops.shift_columns(y, k) + ops.shift_columns(y, -k) for k in (1, 2))
    scale = xp.sign(residuals.z) / residuals.deviation
    # Both are relative to the line through the second neighbours, in standard deviations.
    height = ops.clip_min(scale * (y - outer / 2), 1.0)
    flanks = scale * (inner - outer)
    is_interior = ops.shift_columns(present, 2) * ops.shift_columns(present, -2)
    # A burst of outliers has a flat top, so its flanks sum to about its height or more.
    is_apex = is_extreme * is_interior * ops.smooth_step(5 - 5 * flanks / height)
    has_flanks = is_apex * ops.smooth_step(flanks / ops.clip_min(height / 10, 3.0) - 1)
    flank_count = ops.sum_last_axis(has_flanks)
    isolated_count = ops.sum_last_axis(is_apex) - flank_count
    # At least 70% of peaks have flanks, and outliers have them only by coincidence.
    null_rate = ops.clip_max(0.02 + 2 * ops.sum_last_axis(is_extreme) / count, 0.7)
    log_ratio = flank_count * xp.log(0.7 / null_rate) + isolated_count * xp.log(
        0.3 / (1 - null_rate)
    )
    return log_ratio, ops.smooth_step(height / 8 - abs(inner - outer) / residuals.deviation - 0.5)


def _compute_regularity_log_ratio(
    probability: Array, x: Array, present: Array, count: Array
) -> Array:
    """Return the approximate log likelihood ratio of equal spacing to a Poisson process.

    For equal spacing, the cumulative count deviates from a line with variance 1/12. Jitter adds its
    own variance, in squared intervals.
    """
    xp = ops.get_namespace(x)
    counts, times = (
        (values - ops.dot(values, present) / count) * present
        for values in (ops.cumulative_sum(probability), x)
    )
    slope = ops.safe_divide(ops.dot(counts, times), ops.dot(times, times))
    variance = ops.sum_last_axis((counts - slope * times) ** 2) / count
    jitter_variance = abs(variance - 1 / 12) + 0.004
    pulse_count = ops.sum_last_axis(probability)
    return ops.clip_min(pulse_count - 3, 0.0) / 2 * xp.log(0.06 / jitter_variance) - 3


def _compute_recurrence_log_ratio(data: CurveData, signs: Array, count: Array) -> Array:
    """Return the log likelihood ratio of recurrence at some lag to independent outliers.

    `signs` is ±1 at the extreme values, and 0 elsewhere. Lags below 5 are left to bursts.
    """
    xp = ops.get_namespace(signs)
    lag_count = max(signs.shape[1] // 3, 6)
    grid_signs = TimeGrid(data.get_design()).sum_by_index(signs)
    products = compute_autocovariance(grid_signs, lag_count)[:, 5:]
    event_count = ops.sum_last_axis(abs(signs))
    rate = (event_count + 0.5) / (count + 1)
    # The first two recurrences at a lag are discounted, as they are common by chance.
    match_count = xp.minimum(ops.clip_min(products - 2, 0.0), event_count)
    match_rate = xp.maximum(match_count / (event_count + 1), rate)
    log_ratios = match_count * xp.log(match_rate / rate) + (event_count - match_count) * (
        xp.log1p(-match_rate) - xp.log1p(-rate)
    )
    return ops.logsumexp(log_ratios) - math.log(lag_count) - 2 * DOF_PENALTY
