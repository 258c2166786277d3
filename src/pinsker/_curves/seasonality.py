"""Propose a periodic component with a slowly varying amplitude, for the candidate models."""

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import AdditiveComponent, DesignPoints
from pinsker._curves.time_grid import (
    TimeGrid,
    compute_autocovariance,
    get_derivative_gain,
    interpolate_cubic,
)

# Pseudo-residuals at shorter lags share data, so a shorter period is found as a multiple.
_MIN_PERIOD = 5
_MAX_PERIOD = 400
_MIN_CYCLE_COUNT = 5
MIN_SERIES_LENGTH = _MIN_PERIOD * _MIN_CYCLE_COUNT
"""The minimum number of values for a season, a jump or a time-series model."""


def propose_period(residuals: Array, grid: TimeGrid) -> Array:
    """Return the (rows, 1) lag at which the packed pseudo-`residuals` repeat, or 0.

    Their autocorrelation must exceed 0.15 and five standard errors at three multiples of the lag.
    """
    xp = ops.get_namespace(residuals)
    count = ops.clip_min(grid.design.count, 1.0)
    max_period = _get_max_period(residuals.shape[1])
    # Clipping keeps one large outlier from dominating the autocorrelation.
    residuals = _clip_to_mean_absolute(ops.stop_gradient(residuals), 8.0, count)

    def correlate(values: Array) -> Array:
        # Single precision is twice as fast, and the result only selects a lag.
        covariance = compute_autocovariance(xp.astype(values, xp.float32), 3 * max_period + 1)
        return xp.astype(covariance, values.dtype)

    covariance = ops.cond(
        xp.any(grid.index != ops.arange(0, residuals.shape[1], residuals)),
        lambda: correlate(grid.sum_by_index(residuals)),
        lambda: correlate(residuals),
    )
    first, second, third = (
        covariance[:, k * _MIN_PERIOD : k * max_period + 1 : k] for k in (1, 2, 3)
    )
    variance = covariance[:, :1] + ops.get_smallest_normal(first)
    lags = ops.arange(_MIN_PERIOD, max_period + 1, first)
    # A season averages to 0 over its period, unlike a trend that leaks into the residuals.
    baseline = ops.cumulative_sum(covariance[:, 1 : max_period + 1])[:, _MIN_PERIOD - 1 :] / lags
    lowest = xp.minimum(first, xp.minimum(second, third))
    correlation = (lowest - ops.clip_min(baseline, 0.0)) / variance
    # Multiples of the period have about the same autocorrelation, so the shortest lag is taken.
    is_period = (
        (correlation > ops.clip_min(5 / xp.sqrt(count), 0.15))
        & (correlation > 0.8 * ops.max_last_axis(correlation))
        & (lags * _MIN_CYCLE_COUNT <= grid.last_index + 1)
    )
    period = -ops.max_last_axis(xp.where(is_period, -lags, -float(_MAX_PERIOD + 1)))
    return period * ops.cast_mask(period <= _MAX_PERIOD, period)


def fit_seasonal_component(
    y: Array, at: Array, x: Array, weights: Array, period: Array, derivative: int
) -> AdditiveComponent:
    """Fit a pattern with the (rows, 1) `period` to packed `y`. Its variance is for unit noise."""
    xp = ops.get_namespace(y)
    grid = TimeGrid(DesignPoints(x, weights, is_complete=True))
    pattern, amplitude_coefficients = _fit_pattern(y, grid, period)

    def evaluate_season(index: Array, derivative: int) -> Array:
        floor = xp.floor(ops.stop_gradient(index))
        phases = (ops.to_index((floor + k) % ops.clip_min(period, 1.0)) for k in range(-1, 3))
        values = [ops.gather(pattern, phase) for phase in phases]
        amplitude = _evaluate_amplitude(amplitude_coefficients, _make_polynomials(index, grid))
        return amplitude * interpolate_cubic(values, index - floor, derivative)

    output_values = evaluate_season(grid.locate_points(at), derivative) * grid.rate**derivative
    dof = ops.clip_min(period - 1, 0.0)
    leverage = dof / ops.clip_min(grid.design.count, 1.0)
    variance = leverage * get_derivative_gain(grid.rate, derivative) + 0 * output_values
    return AdditiveComponent(
        evaluate_season(grid.index, 0) * grid.present, output_values, variance, dof
    )


def _fit_pattern(y: Array, grid: TimeGrid, period: Array) -> tuple[Array, Array]:
    """Return the (rows, max_period) pattern, and the (rows, 3) coefficients of its amplitude.

    Gaps leak the pattern into the running mean over one period, and outliers leak into the pattern.
    Backfitting with clipped residuals removes both.
    """
    xp = ops.get_namespace(y)
    weights = grid.design.weights
    count = ops.clip_min(grid.design.count, 1.0)
    max_period = _get_max_period(y.shape[1])
    has_season = ops.cast_mask(period > 0, y)
    period = ops.clip_min(period, 1.0)
    phases = ops.to_index(grid.index % period)
    starts = xp.minimum(grid.index - xp.floor(period / 2), grid.last_index + 1 - period)
    starts = ops.clip_min(starts, 0.0)
    stops = ops.clip_max(starts + period, grid.size)
    polynomials = _make_polynomials(grid.index, grid)

    def sum_over_period(values: Array) -> Array:
        sums = ops.pad(ops.cumulative_sum(grid.sum_by_index(values)), 1, 0)
        return ops.gather(sums, ops.to_index(stops)) - ops.gather(sums, ops.to_index(starts))

    y = y - ops.sum_last_axis(y * weights) / ops.clip_min(ops.sum_last_axis(weights), 1.0)
    inverse_window_size = ops.safe_divide(1.0, sum_over_period(grid.present))

    def update_pattern(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        pattern, coefficients, clip_factor = state
        values = ops.gather(pattern, phases)
        amplitude = _evaluate_amplitude(coefficients, polynomials)
        residuals = y - amplitude * values
        residuals = (residuals - sum_over_period(residuals) * inverse_window_size) * grid.present
        residuals = _clip_to_mean_absolute(residuals, clip_factor, count)
        pattern = pattern + ops.sum_by_bin(
            residuals * amplitude * weights, phases, max_period
        ) * ops.safe_divide(has_season, ops.sum_by_bin(amplitude**2 * weights, phases, max_period))
        # Each amplitude coefficient is shrunk to 0 unless it exceeds three standard errors.
        regressors = polynomials * values[:, None, :]
        norms = ops.sum_last_axis(regressors**2 * weights[:, None, :])[..., 0]
        products = ops.sum_last_axis(regressors * (residuals * weights)[:, None, :])[..., 0]
        norms = norms + ops.get_epsilon(y)
        estimates = coefficients + products / norms
        threshold = 9 * ops.dot(residuals**2, weights) / count + ops.get_epsilon(y) ** 2
        evidence = estimates**2 * norms
        coefficients = estimates * (1 - (threshold / xp.maximum(evidence, threshold)) ** 2)
        return pattern, coefficients, 0 * clip_factor + 3

    state = xp.zeros_like(y[:, :max_period]), xp.zeros_like(y[:, :3]), count + 0 * period
    pattern, coefficients, _ = ops.fori_loop(7, update_pattern, state)
    return pattern, coefficients


def _make_polynomials(index: Array, grid: TimeGrid) -> Array:
    """Return the (rows, 3, m) Legendre polynomials of degrees 1 to 3, constant outside the data."""
    t = 2 * ops.clip_max(ops.clip_min(ops.safe_divide(index, grid.last_index), 0.0), 1.0) - 1
    return ops.get_namespace(t).stack([t, 1.5 * t**2 - 0.5, t * (2.5 * t**2 - 1.5)], axis=1)


def _evaluate_amplitude(coefficients: Array, polynomials: Array) -> Array:
    """Return the (rows, m) amplitude: 1 plus the `polynomials` times their `coefficients`."""
    return 1 + ops.row_matmul(coefficients, polynomials)


def _clip_to_mean_absolute(values: Array, factor: Array | float, count: Array) -> Array:
    """Clip (rows, n) `values` to `factor` times the mean of their `count` absolute values."""
    xp = ops.get_namespace(values)
    limit = factor * ops.sum_last_axis(abs(values)) / count
    return xp.minimum(xp.maximum(values, -limit), limit)


def _get_max_period(length: int) -> int:
    return min(length // _MIN_CYCLE_COUNT, _MAX_PERIOD)
