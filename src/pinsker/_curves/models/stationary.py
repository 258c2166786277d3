"""The stationary model: a line, plus a signal with any spectrum, plus white noise.

The data minus the line are an autoregression with precision matrix Q. Gaps take their conditional
mean. White noise of variance σ² is then removed by the Wiener filter, z − σ² Q z, where σ² is at
most the minimum of the spectral density.
"""

import functools
import math

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import AdditiveComponent, HermiteInterpolator, make_zero_component
from pinsker._curves.models.burg import Autoregression, fit_autoregression
from pinsker._curves.models.candidate import DOF_PENALTY, Candidate, CurveData, make_candidate
from pinsker._curves.models.imputation import Imputation, impute_gaps
from pinsker._curves.noise.residuals import find_neighbours
from pinsker._curves.seasonality import fit_seasonal_component, propose_period
from pinsker._curves.time_grid import TimeGrid, get_derivative_gain, interpolate_cubic
from pinsker._noise.model_selection import compute_model_weight
from pinsker._noise.robust_scale import estimate_robust_variance

# This order spans two years of monthly data, or one day of hourly data.
_MAX_ORDER = 26
_SEASON_LOG_ODDS = 2.5


class _GriddedSeries:
    """The curves in `data`, minus `season` and a line, on a grid with a margin at each end."""

    def __init__(self, data: CurveData, season: Array) -> None:
        xp = ops.get_namespace(data.y)
        self.grid = grid = TimeGrid(data.get_design())
        self.count = ops.clip_min(grid.design.count, 1.0)
        self.max_order = min(_MAX_ORDER, data.y.shape[1] // 4)
        self.mean_index = ops.dot(grid.index, grid.present) / self.count
        times = (grid.index - self.mean_index) * grid.present
        y = data.y - season
        self.mean = ops.dot(y, grid.present) / self.count
        self.slope = ops.dot(y, times) / ops.clip_min(ops.dot(times, times), 0.1)
        residuals = y - self.mean - self.slope * times

        # Trailing gaps do not change the fit, so a concrete grid stops after the last value.
        last_index = ops.get_concrete_int(xp.max(ops.to_index(grid.last_index)))
        length = grid.size if last_index is None else last_index + 1
        self.size = -(-(length + 2 * _MAX_ORDER) // self.max_order) * self.max_order
        self.columns = ops.to_index(grid.index + _MAX_ORDER)
        self.observed = ops.clip_max(ops.sum_by_bin(grid.present, self.columns, self.size), 1.0)
        index = ops.arange(-_MAX_ORDER, self.size - _MAX_ORDER, y)[None, :]
        self.in_range = ops.cast_mask((index >= 0) & (index <= grid.last_index), y)
        self.gap_count = grid.last_index + 1 - self.count
        index_design = data._replace(x=grid.index).get_design()
        interpolator = HermiteInterpolator(index_design, index)
        self.values = interpolator.interpolate_linear(residuals) * self.in_range
        """(rows, size): the residuals, interpolated linearly across gaps."""

    def fit_process(self, values: Array) -> Autoregression:
        """Fit an autoregression to (rows, size) `values` on this grid."""
        return fit_autoregression(values, self.observed, self.in_range, self.max_order)

    def compute_log_likelihood(
        self, process: Autoregression, variance: Array, log_determinant: Array, resolution: Array
    ) -> Array:
        """Return the (rows, 1) penalised log likelihood for this innovation `variance`."""
        xp = ops.get_namespace(variance)
        # The floor keeps the normal density from exceeding that of a value known to `resolution`.
        floored = xp.maximum(variance, resolution**2 / 4)
        misfit = self.count * (xp.log(2 * math.pi * floored) + variance / floored)
        return (log_determinant - misfit) / 2 - DOF_PENALTY * (process.order + 2)


def select_season(
    data: CurveData, period: Array, noise_shape: Array, derivative: int
) -> tuple[AdditiveComponent, Array]:
    """Return the season of the stationary model, and an optimistic (rows, 1) log likelihood.

    The season has the (rows, 1) `period`, or where that is 0, one proposed from second differences.
    It is weighted by its likelihood against no season. Gaps are interpolated, not imputed.
    """
    xp = ops.get_namespace(data.y)
    grid = TimeGrid(data.get_design())
    residuals = find_neighbours(grid.design).compute_residuals(data.y).line
    # With long gaps, some phases of a proposed season could have no data.
    is_dense = grid.design.count > 0.6 * grid.last_index
    period = xp.where((period > 0) | ~is_dense, period, propose_period(residuals, grid))
    fit_season = functools.partial(fit_seasonal_component, derivative=derivative)
    season = ops.cond_rows(
        period > 0, fit_season, make_zero_component, data.y, data.at, data.x, data.weights, period
    )

    def evaluate_next(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        scale, first, _ = state
        series = _GriddedSeries(data, scale * season.values)
        process = series.fit_process(series.values)
        log_ratio = ops.sum_last_axis(xp.log1p(-(process.reflections**2)))
        variance = ops.dot(series.values**2, series.observed) / series.count * xp.exp(log_ratio)
        log_likelihood = series.compute_log_likelihood(
            process, variance, process.compute_log_determinant(), data.resolution
        )
        bound = log_likelihood + series.gap_count + series.count / 50
        return scale + 1, xp.where(scale > 0, first, bound), bound

    # The loop evaluates the model without the season and then with it, and is compiled once.
    zero = xp.zeros_like(period)
    _, without_season, with_season = ops.fori_loop(
        2, evaluate_next, (zero, zero, zero), lambda state: xp.all((state[0] > 0) & (period == 0))
    )
    with_season = with_season - DOF_PENALTY * season.dof
    weight = compute_model_weight(with_season - without_season + _SEASON_LOG_ODDS)
    # A variance profile gains about the entropy by which it departs from a constant, at most.
    variances = noise_shape**2 + data.resolution**2
    mean_variance = ops.dot(variances, grid.present) / ops.clip_min(grid.design.count, 1.0)
    max_gain = -ops.dot(xp.log(variances / (mean_variance + data.resolution**2)), grid.present) / 2
    weighted_season = AdditiveComponent(*(weight * values for values in season))
    return weighted_season, xp.maximum(with_season, without_season) + max_gain


def fit_stationary_model(
    data: CurveData, season: AdditiveComponent, noise_shape: Array, derivative: int
) -> Candidate:
    """Fit the curves in `data`, with `season` as part of their mean.

    The scale of the innovations may follow a power of the packed (rows, n) `noise_shape`.
    """
    xp = ops.get_namespace(data.y)
    series = _GriddedSeries(data, season.values)
    grid = series.grid
    process, imputation = _alternate_fit_and_imputation(series)
    z = imputation.values
    innovation_variance = ops.dot(z, imputation.precision_product) / series.count
    innovation_variance = ops.clip_min(innovation_variance, ops.get_smallest_normal(z) ** 0.5)

    # Variances are relative to that of the innovations from here on.
    max_noise, noise_ratio = _estimate_white_noise(process)
    relative_variances = ops.safe_divide(1.0, data.weights)
    residuals = ops.gather(imputation.precision_product, series.columns)
    if data.noise is None:
        # Innovations that are sparse, as at steps, are signal: noise shows in every residual.
        squares = residuals**2 / innovation_variance
        robust_ratio = estimate_robust_variance(squares, grid.present) * series.count
        robust_ratio = robust_ratio / (ops.dot(squares, grid.present) + 1e-9)
        noise_ratio = noise_ratio * ops.clip_max(1.5 * robust_ratio**2, 1.0)
        noise_ratio = noise_ratio * series.count / ops.sum_last_axis(relative_variances + 1e-9)
    else:
        noise_ratio = data.noise**2 / innovation_variance
    value_noise = xp.minimum(noise_ratio * relative_variances, max_noise)
    grid_noise = ops.sum_by_bin(value_noise, series.columns, series.size)
    signal = z - grid_noise * imputation.precision_product
    shrinkage = ops.clip_max(grid_noise * ops.dot(process.coefficients, process.coefficients), 1.0)
    # An estimated noise may be as large as `max_noise`, and the band allows for that.
    unresolved = max_noise - grid_noise if data.noise is None else 0.0
    observed_variance = grid_noise * (1.05 - shrinkage) + unresolved
    gap_variance = imputation.variance - 0.75 * xp.minimum(noise_ratio, max_noise)
    grid_variance = innovation_variance * xp.where(
        series.observed > 0, observed_variance, xp.maximum(gap_variance, imputation.variance / 4)
    )

    profile, profile_gain = _fit_variance_profile(
        residuals, noise_shape + data.resolution, grid.present
    )
    output_profile = HermiteInterpolator(grid.design, data.at).interpolate_linear(profile)
    index = grid.locate_points(data.at)
    estimate, variance = _interpolate_signal(
        series, process, signal, grid_variance, index, derivative
    )
    line = (series.mean + series.slope * (index - series.mean_index), series.slope, 0.0)[derivative]
    noise_variance = noise_ratio * innovation_variance
    log_likelihood = series.compute_log_likelihood(
        process, innovation_variance, imputation.log_determinant, data.resolution
    )
    # Extensive gaps are often systematic, so the process need not hold inside them.
    gap_penalty = ops.clip_min(series.gap_count - series.count / 3, 0.0) / 2
    return make_candidate(
        data,
        estimate=(estimate + line) * grid.rate**derivative + season.output_values,
        variance=variance * output_profile * get_derivative_gain(grid.rate, derivative)
        + season.variance * noise_variance,
        noise=ops.safe_sqrt(noise_variance * profile),
        dof=xp.minimum(
            ops.dot(1 - shrinkage, series.observed) + process.order + season.dof + 2, series.count
        ),
        log_likelihood=log_likelihood + profile_gain - DOF_PENALTY * season.dof - gap_penalty,
    )


def _alternate_fit_and_imputation(series: _GriddedSeries) -> tuple[Autoregression, Imputation]:
    """Fit the process and impute its gaps: five times for rows with gaps, and otherwise once."""
    xp = ops.get_namespace(series.values)
    zeros = xp.zeros_like(series.values)
    zero = zeros[:, :1]

    def update_fit(state: tuple[Array, ...]) -> tuple[Array, ...]:
        process = series.fit_process(state[0] * series.in_range)
        imputation = impute_gaps(series.values, series.observed, process)
        return *imputation, *process, state[-1] + 1

    order = series.max_order
    state = series.values, zeros, zeros, zero, zeros[:, : order + 1], zeros[:, :order], zero, zero
    state = ops.fori_loop(
        5, update_fit, state, lambda state: xp.all((state[-1] > 0) & (series.gap_count < 0.5))
    )
    return Autoregression(*state[4:7]), Imputation(*state[:4])


def _estimate_white_noise(process: Autoregression) -> tuple[Array, Array]:
    """Return the maximum and the estimated (rows, 1) noise variance, for unit innovations.

    The minimum of the spectral density bounds the noise. White noise makes the density flat or the
    order high, so the bound is attained only then: a random walk, of order 1, may be all signal.
    """
    coefficients = process.coefficients
    angles = np.outer(np.arange(coefficients.shape[1]), np.linspace(0, np.pi, 4 * _MAX_ORDER))
    inverse_density = sum(
        ops.matmul(coefficients, ops.constant(wave(angles), coefficients)) ** 2
        for wave in (np.cos, np.sin)
    )
    # A power mean is a smooth maximum, and is less biased by sampling error in the density.
    scale = ops.max_last_axis(inverse_density)
    powers = (inverse_density / scale) ** 4
    peak = ops.dot(powers, inverse_density) / ops.sum_last_axis(powers)
    flat_fraction = ops.sum_last_axis(inverse_density, 1 / angles.shape[1]) / peak
    fraction = 1 - (1 - flat_fraction**4) / (1 + (process.order / 4) ** 2)
    return 1 / peak, fraction / peak


def _fit_variance_profile(residuals: Array, shape: Array, present: Array) -> tuple[Array, Array]:
    """Fit the variance of (rows, n) `residuals` by a power of `shape`, between 0 and 2.

    Return the (rows, n) variance relative to its mean, and the (rows, 1) gain in log likelihood.
    """
    xp = ops.get_namespace(residuals)
    count = ops.clip_min(ops.sum_last_axis(present), 1.0)
    log_shape = xp.log(shape)
    log_shape = (log_shape - ops.dot(log_shape, present) / count) * present
    powers = ops.arange(0, 4, shape) * (2 / 3)
    precisions = xp.exp(-powers[:, None] * log_shape[:, None, :])
    squares = residuals**2 * present + ops.get_smallest_normal(shape) ** 0.5
    log_sums = xp.log(ops.dot(precisions, squares[:, None, :])[..., 0])
    gains = count / 2 * (log_sums[:, :1] - log_sums)
    profile = xp.exp(ops.sum_last_axis(ops.softmax(gains) * powers) * log_shape)
    mean = (ops.dot(profile, present) + 1e-6) / count
    return profile / mean, ops.logsumexp(gains) - math.log(powers.shape[0])


def _interpolate_signal(
    series: _GriddedSeries,
    process: Autoregression,
    signal: Array,
    variance: Array,
    index: Array,
    derivative: int,
) -> tuple[Array, Array]:
    """Return the gridded `signal`, or its `derivative`, and its variance at a fractional `index`.

    Beyond the margins of the grid, the signal decays as an AR(1) process, and its variance grows.
    """
    xp = ops.get_namespace(signal)
    horizon = _MAX_ORDER - 3
    inside = xp.minimum(ops.clip_min(index, -horizon), series.grid.last_index + horizon)
    overshoot = abs(index - inside) / horizon
    floor = xp.floor(ops.stop_gradient(inside))
    fraction = inside - floor
    columns = [ops.to_index(floor + (_MAX_ORDER + k)) for k in range(-1, 3)]
    a, b, c, d = values = [ops.gather(signal, column) for column in columns]
    left, right = (ops.gather(variance, column) for column in columns[1:3])
    # Between grid points the signal is uncertain in proportion to its third difference.
    aliasing = (fraction * (1 - fraction)) ** 2 * ((d - a + 3 * (b - c)) ** 2 + (c - b) ** 2)
    autocorrelation = ops.clip_min(-process.reflections[:, :1], 0.01)
    decay = ops.clipped_exp(horizon * overshoot * xp.log(autocorrelation))
    signal_variance = ops.dot(signal**2, series.observed) / series.count
    variance = (left + fraction * (right - left) + aliasing) * (1 + overshoot)
    estimate = decay * interpolate_cubic(values, fraction, derivative)
    return estimate, variance + (1 - decay**2) * signal_variance
