"""Estimate the noise variance as a function of position and of the signal's level.

Squared residuals are pooled in bins, and the logarithm of each bin's variance is modelled as

    β · log(level + offset) + a smooth function of position + normal error.

Priors on the smooth part, in the cosine basis, and some offsets are averaged by their evidence.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import get_noise_floor
from pinsker._noise.model_selection import compute_model_weight
from pinsker._noise.robust_scale import get_mean_fourth_root, median_of_five

_MIN_BIN_SIZE = 8
_MAX_BIN_COUNT = 192
# The variance of a bin's log variance, times its size. It exceeds that of independent squares
# because adjacent residuals share data.
_LOG_VARIANCE_ERROR = 5.5
# Offsets of the level, over its range, and the standard deviation of β.
_LEVEL_OFFSETS = [0.01, 0.08, 0.5]
_EXPONENT_PRIOR_STD = 2.0
# The prior log odds of heteroscedastic noise.
_LOG_PRIOR_ODDS = -2.0
# Signal is assumed to leak into a bin whose log(coarse / fine energy) is this far above the mean.
_LEAKAGE_THRESHOLD = 1.2


class VarianceFunction(NamedTuple):
    """The variance along each signal of a block."""

    factor: Array
    """(rows, n): the variance relative to `typical_variance`; 1 where `model_weight` is 0."""
    model_weight: Array
    """(rows, 1): the weight of the heteroscedastic model, from 0 to 1."""
    typical_variance: Array
    """(rows, 1): a rough estimate of the variance that `factor` multiplies."""


class ResidualStatistics(NamedTuple):
    """The (rows, n) squared residuals of a block, divided by their expected variances."""

    squared_residuals: Array
    coarse_squared_residuals: Array
    """Squared residuals from a lower-order fit, which contain more of the signal."""
    y: Array
    mask: Array
    """1 for each residual that is used to estimate the noise, and 0 for the rest."""
    mean_expected_variance: Array
    """(rows, 1): the mean of those expected variances."""


class _CosinePriors(NamedTuple):
    cosines: Array
    """(bins, bins − 1): the orthonormal cosine basis, without the constant."""
    prior_variances: Array
    """(K, bins − 1): each prior's coefficient variances. The first prior is homoscedastic."""


@functools.cache
def _make_cosine_priors(bin_count: int) -> _CosinePriors:
    k = np.arange(1, bin_count)
    cosines = math.sqrt(2 / bin_count) * np.cos(
        np.pi * np.outer(np.arange(bin_count) + 0.5, k) / bin_count
    )
    # Random walks, their integrals and short bursts, each at five amplitudes of the lowest
    # frequency.
    spectra = [k**-2.0, k**-4.0, 0.1 / (1 + (k / 10) ** 2)]
    variances = [
        bin_count * amplitude**2 * spectrum
        for spectrum in spectra
        for amplitude in (0.1, 0.25, 0.6, 1.5, 4)
    ]
    return _CosinePriors(cosines, np.array([0 * k, *variances]))


class _Bins:
    """Equal bins over the first (rows, 1) `count` of `length` values; small bins overlap."""

    def __init__(self, count: Array, length: int) -> None:
        xp = ops.get_namespace(count)
        self.bin_count = max(
            min(length // _MIN_BIN_SIZE, 2 * math.isqrt(length), _MAX_BIN_COUNT), 3
        )
        self.size = ops.clip_min(count, 1.0) / self.bin_count
        centres = (ops.arange(0, self.bin_count, count) + 0.5) * self.size
        half_width = ops.clip_min(self.size, _MIN_BIN_SIZE) / 2
        ends = ops.clip_min(centres - half_width, 0.0), xp.minimum(centres + half_width, count)
        self._first, self._last = (ops.to_index(end + 0.499) for end in ends)
        self.widths = ends[1] - ends[0]

    def compute_sums(self, *values: Array) -> Sequence[Array]:
        """Return the (rows, bins) sums of each of several (rows, n) arrays."""
        xp = ops.get_namespace(values[0])
        cumulative = ops.pad(
            ops.cumulative_sum(xp.stack(xp.broadcast_arrays(*values), axis=1)), 1, 0
        )
        sums = ops.gather_draws(cumulative, self._last) - ops.gather_draws(cumulative, self._first)
        return [sums[:, k, :] for k in range(len(values))]


def _interpolate_bins(values: Array, bin_size: Array, length: int) -> Array:
    """Interpolate (rows, bins) `values` linearly to (rows, `length`), extrapolating half a bin."""
    xp = ops.get_namespace(values)
    bin_count = values.shape[1]
    coordinates = ops.clip_max(
        (ops.arange(0, length, values) + 0.5) / bin_size - 0.5, bin_count - 0.5
    )
    left = ops.clip_max(ops.clip_min(xp.floor(coordinates), 0.0), bin_count - 2)
    index = ops.to_index(left)
    slopes = values[:, 1:] - values[:, :-1]
    return ops.gather(values, index) + ops.gather(slopes, index) * (coordinates - left)


def _clip_spikes(values: Array, error: Array) -> Array:
    """Cap each bin at its running median of five plus 2 `error`, as a jump inflates a few."""
    xp = ops.get_namespace(values)
    padded = xp.concat(
        [xp.flip(values[:, 1:3], axis=1), values, xp.flip(values[:, -3:-1], axis=1)], axis=1
    )
    median = median_of_five(*(padded[:, k : k + values.shape[1]] for k in range(5)))
    return xp.minimum(values, median + 2 * error)


class _BinSums(NamedTuple):
    """(rows, bins) sums of the fourth roots of both squared residuals, of y, and of the mask."""

    fine: Array
    coarse: Array
    y: Array
    count: Array


def _compute_bin_sums(statistics: ResidualStatistics, bins: _Bins) -> _BinSums:
    xp = ops.get_namespace(statistics.y)
    mask = statistics.mask
    # The fourth root of χ² is nearly normal, and insensitive to a few large values.
    roots = (xp.sqrt(xp.sqrt(term + get_noise_floor(term) ** 2)) for term in statistics[:2])
    mean = ops.dot(statistics.y, mask) / ops.clip_min(ops.sum_last_axis(mask), 1.0)
    centred = statistics.y - mean
    return _BinSums(*bins.compute_sums(*(term * mask for term in (*roots, centred)), mask))


def _estimate_log_variances(
    bin_sums: _BinSums, bins: _Bins, min_variance: Array
) -> tuple[Array, Array]:
    """Return the (rows, bins) log variances relative to the typical one, and that (rows, 1) one."""
    xp = ops.get_namespace(min_variance)
    count = bin_sums.count
    fine = bin_sums.fine * (1 / get_mean_fourth_root())
    coarse = bin_sums.coarse * (1 / get_mean_fourth_root())
    tiny = ops.get_smallest_normal(min_variance)
    total_count = ops.clip_min(ops.sum_last_axis(count), 1.0)
    mean_root = (ops.sum_last_axis(fine) + tiny**0.2) / total_count
    # A bin with few residuals is shrunk towards the overall mean.
    pseudo_count = ops.clip_min(bins.widths / 2 - count, 0.5)
    log_fine, log_coarse = (
        4 * xp.log((term / mean_root + pseudo_count) / (count + pseudo_count))
        for term in (fine, coarse)
    )
    # Where the coarser scale has far more energy, a high variance is leakage from the signal.
    leakage = log_coarse - log_fine - ops.sum_last_axis(log_coarse - log_fine, 1 / bins.bin_count)
    leakage = xp.maximum(
        leakage, xp.maximum(ops.shift_columns(leakage, 1), ops.shift_columns(leakage, -1))
    )
    leakage_weight = ops.smooth_step(leakage - _LEAKAGE_THRESHOLD)
    log_variances = log_fine - ops.clip_min(log_fine, 0.0) * leakage_weight
    log_variances = xp.maximum(log_variances, xp.log(min_variance + tiny) - 4 * xp.log(mean_root))
    standard_error = xp.sqrt(_LOG_VARIANCE_ERROR / ops.clip_min(bins.size, _MIN_BIN_SIZE))
    return _clip_spikes(log_variances, standard_error), mean_root**4


def _compute_level_features(bin_sums: _BinSums, error: Array, cosines: Array) -> Array:
    """Return the (rows, 1 + offsets, bins − 1) cosine coefficients of 0 and each log level."""
    xp = ops.get_namespace(error)
    levels = ops.matmul(bin_sums.y / (bin_sums.count + 0.1), cosines)
    # Denoise the level first: weights that correlate with the noise would bias the fit.
    noise_energy = 12 * error + ops.get_epsilon(error) ** 2
    levels = ops.matmul(levels * ops.smooth_step(levels**2 / noise_energy - 0.5), cosines.mT)
    heights = levels - xp.min(levels, axis=-1, keepdims=True)
    heights = heights / (xp.max(heights, axis=-1, keepdims=True) + get_noise_floor(levels))
    features = [ops.matmul(xp.log(heights + offset), cosines) for offset in _LEVEL_OFFSETS]
    return xp.stack([xp.zeros_like(features[0]), *features], axis=1)


def fit_variance_function(
    statistics: ResidualStatistics, count: Array, min_variance: Array, allowed: Array
) -> VarianceFunction:
    """Fit the variance function to the first `count` values of each signal.

    `count`, `min_variance` and `allowed` are (rows, 1). The model's weight is multiplied by
    `allowed`.
    """
    xp = ops.get_namespace(min_variance)
    rows, length = statistics.squared_residuals.shape
    bins = _Bins(count, length)
    cosines, prior_variances = (
        ops.constant(table, min_variance) for table in _make_cosine_priors(bins.bin_count)
    )
    bin_sums = _compute_bin_sums(statistics, bins)
    log_variances, typical_variance = _estimate_log_variances(bin_sums, bins, min_variance)
    mean_factor = ops.sum_last_axis(xp.exp(log_variances), 1 / bins.bin_count)
    mean_variance = statistics.mean_expected_variance * typical_variance * mean_factor
    features = _compute_level_features(bin_sums, mean_variance / bins.size, cosines)
    observed = ops.matmul(log_variances, cosines)[:, None, :]
    # Heavy tails raise the error variance, so it is also estimated from the highest frequencies.
    high_frequencies = observed[:, 0, observed.shape[2] // 2 :]
    empirical_error = ops.sum_last_axis(high_frequencies**2, 1 / high_frequencies.shape[1])
    error_variance = xp.maximum(_LOG_VARIANCE_ERROR / bins.size, empirical_error)

    precision = 1 / (prior_variances + error_variance[..., None])
    log_evidence, exponents = _marginalise_exponent(observed, features, precision)
    log_evidence = xp.reshape(log_evidence, (rows, -1))
    log_model_count = math.log(log_evidence.shape[1] - 1)
    log_odds = ops.logsumexp(log_evidence[:, 1:]) - log_evidence[:, :1] - log_model_count
    model_weight = allowed * compute_model_weight(log_odds + _LOG_PRIOR_ODDS)

    def compute_factor(
        model_weight: Array,
        bin_size: Array,
        log_evidence: Array,
        exponents: Array,
        precision: Array,
        observed: Array,
        features: Array,
    ) -> Array:
        weights = xp.reshape(ops.softmax(log_evidence), exponents.shape)
        filters = prior_variances * precision
        exponents = weights * exponents
        level_terms = (ops.sum_last_axis(exponents) - ops.matmul(exponents, filters)) * features
        coefficients = xp.sum(ops.matmul(weights, filters) * observed + level_terms, axis=1)
        log_factor = ops.clip_max(ops.clip_min(ops.matmul(coefficients, cosines.mT), -9.0), 9.0)
        return xp.exp(_interpolate_bins(model_weight * log_factor, bin_size, length))

    def compute_unit_factor(model_weight: Array, *_: Array) -> Array:
        return xp.broadcast_to(xp.ones_like(model_weight), (model_weight.shape[0], length))

    block = model_weight, bins.size, log_evidence, exponents, precision, observed, features
    factor = ops.cond_rows(model_weight > 0, compute_factor, compute_unit_factor, *block)
    return VarianceFunction(factor, model_weight, typical_variance)


def _marginalise_exponent(
    observed: Array, features: Array, precision: Array
) -> tuple[Array, Array]:
    """Return the (rows, features, K) log evidence with β integrated out, and the mean of β.

    `observed` is (rows, 1, bins − 1), `features` is (rows, features, bins − 1), and `precision` is
    (rows, K, bins − 1).
    """
    xp = ops.get_namespace(observed)
    data_term = ops.matmul(observed**2, precision.mT)
    cross_term = ops.matmul(observed * features, precision.mT)
    beta_precision = ops.matmul(features**2, precision.mT) + _EXPONENT_PRIOR_STD**-2
    log_determinant = ops.sum_last_axis(xp.log(precision)).mT
    explained = cross_term**2 / beta_precision
    log_evidence = (log_determinant - data_term + explained - xp.log(beta_precision)) / 2
    return log_evidence, cross_term / beta_precision
