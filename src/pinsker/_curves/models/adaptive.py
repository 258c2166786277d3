"""The likelihood of the adaptive model: a blended spline and local fit, with estimated noise."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.result import Solution
from pinsker._curves.models.candidate import DOF_PENALTY, Candidate, CurveData
from pinsker._curves.noise.estimation import NoiseEstimate
from pinsker._curves.noise.quantisation import Quantisation
from pinsker._curves.time_grid import compute_autocovariance


class AdaptiveResiduals(NamedTuple):
    """The residuals of the adaptive model, in packed order."""

    fitted_values: Array
    """(rows, n): the curve at each value."""
    deviation: Array
    """(rows, n): the standard deviation of each value, at least `resolution` / √(2π)."""
    z: Array
    """(rows, n): the residuals over `deviation`; 0 at gaps."""
    correlation: Array
    """(rows, 1): the correlation of the noise at lag 1."""
    outlier_probability: Array


def standardise_residuals(
    data: CurveData, fitted_values: Array, noise: Array, correlation: Array, outliers: Array
) -> AdaptiveResiduals:
    """Compare `data` with (rows, n) `fitted_values`, for this `noise` of a value with weight 1."""
    xp = ops.get_namespace(data.y)
    present = ops.cast_mask(data.weights > 0, data.y)
    variance = noise**2 * ops.safe_divide(1.0, data.weights)
    # The estimated noise excludes constant runs, so their variance is that of their own residuals.
    is_constant = _mark_constant_runs(data)
    errors = data.y - fitted_values
    run_variance = ops.dot(is_constant, errors**2) / (ops.sum_last_axis(is_constant) + 1e-6)
    variance = variance + is_constant * (xp.minimum(run_variance, variance) - variance)
    deviation = xp.sqrt(xp.maximum(variance, data.resolution**2 / (2 * math.pi)))
    z = present * errors / deviation
    return AdaptiveResiduals(fitted_values, deviation, z, correlation, outliers * present)


def _mark_constant_runs(data: CurveData) -> Array:
    """Return a (rows, n) mask of the values that equal their three neighbours on each side."""
    is_repeat = ops.cast_mask(data.weights > 0, data.y) * (1 - data.mark_changes())
    pairs = is_repeat * ops.shift_columns(is_repeat, -1)
    return pairs * ops.shift_columns(pairs, 2) * ops.shift_columns(pairs, -2)


def make_adaptive_candidate(
    data: CurveData,
    solution: Solution,
    noise: Array,
    residuals: AdaptiveResiduals,
    estimated: NoiseEstimate,
) -> Candidate:
    """Return the adaptive model's `solution` with its penalised likelihood."""
    xp = ops.get_namespace(data.y)
    count = ops.clip_min(data.get_design().count, 1.0)
    # A rough fit also selects where, or how finely, to spend its dof, so each costs more.
    dof_fraction = solution.dof / count
    roughness = xp.maximum(solution.selected_parameter, ops.smooth_step(10 * dof_fraction - 1.5))
    penalty = DOF_PENALTY * ((1 + roughness / 4) * solution.dof + estimated.dof)
    return Candidate(
        solution.estimate,
        solution.variance,
        noise,
        solution.dof,
        _compute_log_likelihood(data, residuals, estimated.quantisation) - penalty,
        solution.centred_draws,
        adaptive_weight=xp.ones_like(penalty),
        nonnegative_weight=xp.zeros_like(penalty),
    )


def _compute_log_likelihood(
    data: CurveData, residuals: AdaptiveResiduals, quantisation: Quantisation
) -> Array:
    """Return the (rows, 1) log likelihood of the residuals, with no penalty.

    An inlier is normal with ARMA(1, 1) correlation, or a count. An outlier has a Cauchy density.
    """
    xp = ops.get_namespace(data.y)
    _, deviation, z, correlation, outlier_probability = residuals
    present = ops.cast_mask(data.weights > 0, z)
    previous = ops.shift_columns(z * (1 - outlier_probability), 1)
    innovation_variance = 1 - correlation**2
    squares = (z - correlation * previous) ** 2 / innovation_variance
    normal = -(squares + xp.log((2 * math.pi) * innovation_variance * deviation**2)) / 2

    def compute_mixture_likelihood(inlier_log_density: Array) -> Array:
        return ops.dot(xp.logaddexp(inlier_log_density + xp.log1p(-rate), tail), present)

    outlier_count = ops.sum_last_axis(outlier_probability)
    rate = (outlier_count + 1e-3) / (ops.sum_last_axis(present) + 1)
    scale = (ops.dot(outlier_probability, z**2) + 25) / (outlier_count + 1)
    # Outliers may favour one side, by up to 4 to 1.
    mean_sign = ops.dot(outlier_probability, xp.sign(z)) / (outlier_count + 1)
    sides = 1 + 0.6 * mean_sign * ops.clip_max(ops.clip_min(z, -1.0), 1.0)
    tail = xp.log(rate * sides * xp.sqrt(scale) / (math.pi * deviation * (scale + z**2)))
    log_likelihood = compute_mixture_likelihood(normal) + ops.cond_rows(
        correlation > 0,
        _compute_moving_average_gain,
        lambda _, correlation, count: xp.zeros_like(correlation),
        z * (1 - outlier_probability),
        correlation,
        ops.sum_last_axis(present),
    )
    is_count = quantisation.event_size > 0

    def include_count_likelihood() -> Array:
        counts = _compute_count_log_density(data, residuals.fitted_values, quantisation)
        exact = compute_mixture_likelihood(counts)
        # The normal density serves only overdispersed counts, whose noise is larger than one event.
        is_wide = xp.min(deviation + 1 - present, axis=-1, keepdims=True) > data.resolution / 2
        best = xp.where(is_wide, xp.maximum(exact, log_likelihood), exact)
        return xp.where(is_count, best, log_likelihood)

    return ops.cond(xp.any(is_count), include_count_likelihood, lambda: log_likelihood)


def _compute_moving_average_gain(z: Array, correlation: Array, count: Array) -> Array:
    """Return the (rows, 1) gain in log likelihood of ARMA(1, 1) over AR(1), for residuals `z`."""
    xp = ops.get_namespace(z)
    table = _tabulate_whitening_filters()
    covariance = compute_autocovariance(z, table.shape[0])
    floor = 1e-3 * covariance[:, :1] + 1e-6
    variances = ops.matmul(covariance, ops.constant(table, z))
    ar_variance = (1 + correlation**2) * covariance[:, :1] - 2 * correlation * covariance[:, 1:2]
    gains = count / 2 * xp.log((ar_variance + floor) / (variances + floor))
    gain = ops.logsumexp(gains) - math.log(table.shape[1])
    return ops.smooth_step(4 * correlation) * ops.clip_min(gain, 0.0)


@functools.cache
def _tabulate_whitening_filters() -> Array:
    """Return the (48, K) map from autocovariances to ARMA(1, 1) innovation variances."""
    columns = []
    for ar, ma in itertools.product(np.arange(-0.1, 0.9, 0.1), np.linspace(0.15, 0.95, 9)):
        taps = np.convolve([1, -ar], (-ma) ** np.arange(47))
        columns.append(np.correlate(taps, taps, "full")[47:] * np.r_[1, [2] * 47])
    return np.transpose(columns)


def _compute_count_log_density(data: CurveData, mean: Array, quantisation: Quantisation) -> Array:
    """Return the (rows, n) Poisson or binomial log densities, by the saddlepoint approximation."""
    xp = ops.get_namespace(mean)
    event_size = xp.where(quantisation.event_size > 0, quantisation.event_size, 1.0)
    step = event_size / xp.where(data.weights > 0, data.weights, 1.0)
    is_binomial = quantisation.inverse_upper_bound > 0
    upper_bound = ops.safe_divide(1.0, quantisation.inverse_upper_bound)

    def compute_half_deviance(y: Array, mean: Array) -> Array:
        # The offset keeps the logarithms and their derivatives finite at 0.
        y, mean = (ops.clip_min(values / step, 0.0) + 1e-3 for values in (y, mean))
        return y * xp.log(y / mean) - y + mean

    failures = compute_half_deviance(upper_bound - data.y, upper_bound - mean)
    half_deviance = compute_half_deviance(data.y, mean) + xp.where(is_binomial, failures, 0.0)
    variance = step * ops.clip_min(data.y * (1 - quantisation.inverse_upper_bound * data.y), 0.0)
    return -half_deviance - xp.log(2 * math.pi * variance + step**2) / 2
