"""Quantised values: counts, binary outcomes and rounded measurements."""

from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import get_noise_floor

# Rounding errors are correlated while the curve stays within one step. Over a run of ℓ such values
# they act like white noise of variance _RUN_VARIANCE_FACTOR · ℓ · step²/12.
_RUN_VARIANCE_FACTOR = 0.2


class Quantisation(NamedTuple):
    """The quantisation of each signal in a block. Each field is (rows, 1), and 0 if absent."""

    event_size: Array
    """The size of one event, if the values count events."""
    inverse_upper_bound: Array
    """One over the upper bound of binomial values, and 0 for Poisson ones."""
    rounding_step: Array
    """The step, if the values were rounded more coarsely than their noise."""
    step: Array
    """The step of any grid on which the values lie, whether or not it affects the noise."""

    def compute_variance(self, mean: Array) -> Array:
        """Return the Poisson or binomial variance at this mean."""
        return self.event_size * mean * (1 - self.inverse_upper_bound * mean)


def make_null_quantisation(y: Array, *_: Array) -> Quantisation:
    """Return no quantisation for each row of `y`."""
    return Quantisation(*[ops.get_namespace(y).zeros_like(y[:, :1])] * 4)


def _compute_differences(y: Array, present: Array, lag: int) -> tuple[Array, Array]:
    """Return the (rows, n) absolute differences of `y` at `lag`, and the mask of valid pairs."""
    pairs = present * ops.shift_columns(present, lag)
    return abs(y - ops.shift_columns(y, lag)) * pairs, pairs


def has_repeats(y: Array, present: Array) -> Array:
    """Return a (rows, 1) mask of the signals with at least two pairs of equal neighbours."""
    differences, pairs = _compute_differences(y, present, 1)
    return ops.dot(pairs, ops.cast_mask(differences <= _get_tolerance(y, differences), y)) > 1.5


def _get_tolerance(y: Array, differences: Array) -> Array:
    """Return the (rows, 1) size up to which one of the absolute `differences` of `y` counts as 0.

    Beside huge outliers all the noise is tiny. So the tolerance is 0 if large differences are rare,
    or if the largest value repeats exactly, as a sentinel does.
    """
    tolerance = 1e-7 * ops.max_last_axis(differences)
    large_count = ops.sum_last_axis(ops.cast_mask(differences > 1e5 * tolerance, y))
    maximum_count = ops.sum_last_axis(ops.cast_mask(abs(y) == ops.max_last_axis(abs(y)), y))
    is_perturbed = (large_count > 0.05 * y.shape[1]) & (maximum_count < 1.5)
    return tolerance * ops.cast_mask(is_perturbed, y)


def compute_grid_residuals(y: Array, quantisation: Quantisation) -> Array:
    """Return the (rows, n) deviations of `y` from its grid, where they are within the tolerance.

    Subtracting them restores exact ties, so that a tiny perturbation does not change the model.
    """
    xp = ops.get_namespace(y)
    offsets = ops.stop_gradient(y - y[:, :1])
    step = xp.where(quantisation.step > 0, quantisation.step, 1.0)
    residuals = offsets - step * xp.round(offsets / step)
    return xp.where(abs(residuals) < 1e-6 * quantisation.step, residuals, 0.0)


def detect_quantisation(y: Array, present: Array) -> Quantisation:
    """Return the quantisation of packed (rows, n) `y`, with |y| ≤ 1, where `present` is 1."""
    xp = ops.get_namespace(y)
    y = ops.stop_gradient(y)
    differences, pairs = _compute_differences(y, present, 1)
    count = ops.clip_min(ops.sum_last_axis(present), 1.0)
    is_change = ops.cast_mask(
        differences > ops.clip_min(_get_tolerance(y, differences), 16 * ops.get_epsilon(y)), y
    )
    step = -ops.max_last_axis(xp.where(is_change > 0, -differences, -2.0))
    is_unit_step = is_change * ops.cast_mask(differences < 1.5 * step, y)
    step = ops.safe_divide(
        ops.sum_last_axis(differences * is_unit_step) + get_noise_floor(y),
        ops.clip_min(ops.sum_last_axis(is_unit_step), 1e-3),
    )

    def compute_grid_error(values: Array) -> Array:
        return abs(values / step - xp.round(values / step))

    minimum = -ops.max_last_axis(xp.where(present > 0, -y, -2.0))
    maximum = ops.max_last_axis(xp.where(present > 0, y, -2.0))
    is_on_grid = (
        (ops.max_last_axis(compute_grid_error(differences)) < 0.1)
        & (ops.sum_last_axis(is_unit_step) > 1.5)
        & has_repeats(y, present)
    )
    is_anchored_at_zero = is_on_grid & (minimum > -step / 2) & (compute_grid_error(minimum) < 0.1)
    is_binary = is_anchored_at_zero & (maximum < 1.5 * step)

    # The variance of first differences matches the mean for Poisson data, and that at lag 5 for
    # Bernoulli data. Exact step functions and rounded values have less.
    scatter = ops.sum_last_axis(differences**2) / 2
    dispersion = ops.safe_divide(scatter, step * ops.sum_last_axis(y * pairs))
    is_uncorrelated = scatter > 0.25 * ops.sum_last_axis(
        _compute_differences(y, present, 5)[0] ** 2
    )
    # Many zeros show counts even where they are far more dispersed than Poisson's.
    zero_fraction = ops.sum_last_axis(ops.cast_mask(y < step / 2, y) * present) / count
    # A smooth peak has large first differences too, but far smaller third differences.
    third_differences = (
        y - ops.shift_columns(y, 3) + 3 * (ops.shift_columns(y, 2) - ops.shift_columns(y, 1))
    )
    is_noisy = ops.dot(third_differences**2, ops.shift_columns(present, 3) * present) > 2 * scatter
    is_poisson = is_noisy & (dispersion > 0.6) & ((dispersion < 2) | (zero_fraction > 0.05))
    is_count = is_anchored_at_zero & xp.where(is_binary, is_uncorrelated, is_poisson)

    repeat_fraction = 1 - ops.sum_last_axis(is_change) / count
    is_gradual = (ops.sum_last_axis(is_unit_step) > 4.5) & (
        ops.sum_last_axis(is_unit_step) > 0.3 * ops.sum_last_axis(is_change)
    )
    is_rounded = (
        is_on_grid
        & ~is_count
        & (repeat_fraction > 0.4)
        & is_gradual
        & (maximum - minimum > 1.5 * step)
    )
    return Quantisation(
        step * ops.cast_mask(is_count, y),
        ops.cast_mask(is_count & is_binary, y) / step,
        step * ops.cast_mask(is_rounded, y),
        step * ops.cast_mask(is_on_grid, y),
    )


def _estimate_pilot_mean(y: Array, weights: Array, quantisation: Quantisation) -> Array:
    """Return a (rows, n) pilot mean strictly inside its range, for quasi-likelihood weights.

    Each value takes the widest running mean that is consistent with the narrower ones. A narrow
    window would correlate the weights with the noise, and bias the fit.
    """
    xp = ops.get_namespace(y)
    sums = (y * weights, weights)
    means = []
    for j in range(max(y.shape[1].bit_length() - 3, 1)):
        a, b = (
            2 * each + ops.shift_columns(each, 2**j) + ops.shift_columns(each, -(2**j))
            for each in sums
        )
        sums = a * 0.5, b * 0.5
        # A triangle of weights that sum to W averages about 1.5 W values.
        means.append((ops.safe_divide(a, b), 0.75 * b))
    total_weight = ops.clip_min(ops.sum_last_axis(weights), 1.0)
    overall_mean = (ops.sum_last_axis(y * weights) + quantisation.event_size / 2) / (
        total_weight + quantisation.event_size * quantisation.inverse_upper_bound
    )
    mean = overall_mean + xp.zeros_like(y)
    differences, pairs = _compute_differences(y, ops.cast_mask(weights > 0, y), 1)
    expected = 2 * ops.sum_last_axis(
        quantisation.compute_variance(means[-1][0]) * ops.safe_divide(pairs, weights)
    )
    dispersion = ops.clip_min(ops.safe_divide(ops.sum_last_axis(differences**2), expected), 1.0)
    for narrow_mean, sample_size in reversed(means):
        variance = xp.maximum(
            quantisation.compute_variance(narrow_mean), quantisation.compute_variance(mean)
        )
        change = narrow_mean - mean
        mean = mean + change * ops.smooth_step(
            change**2 * sample_size / (10 * dispersion * variance + get_noise_floor(y)) - 1
        )
    # Shrink towards the overall mean, so that a run of zeros does not get zero variance.
    margin = ops.clip_max(ops.safe_divide(0.25 * quantisation.event_size, overall_mean), 0.2)
    return mean + margin * (overall_mean - mean)


def estimate_count_variances(
    y: Array, weights: Array, quantisation: Quantisation
) -> tuple[Array, Array]:
    """Return the modelled variance of counts, and each value's own estimate relative to it."""
    xp = ops.get_namespace(y)
    mean = _estimate_pilot_mean(y, weights, quantisation)
    variance = xp.where(quantisation.event_size > 0, quantisation.compute_variance(mean), 1.0)
    # The tangent of the variance function is unbiased for it nearby.
    slope = quantisation.event_size * (1 - 2 * quantisation.inverse_upper_bound * mean)
    return variance, 1 + slope * (y - mean) / variance


def estimate_rounding_variance(y: Array, present: Array, step: Array) -> tuple[Array, Array]:
    """Return the (rows, n) variance of white noise equivalent to the rounding error.

    The second result is the (rows, 1) error variance on long plateaus, where the error is constant
    and smoothing does not reduce it.
    """
    xp = ops.get_namespace(y)
    run_length = 1.0
    high, low = ((2 + sign * ops.stop_gradient(y)) * present for sign in (1, -1))
    for j in range(max(y.shape[1].bit_length() - 4, 1)):
        high, low = (
            xp.maximum(
                each, xp.maximum(ops.shift_columns(each, 2**j), ops.shift_columns(each, -(2**j)))
            )
            for each in (high, low)
        )
        is_constant = ops.cast_mask(high + low - 4 < 1.5 * step, y)
        run_length = run_length + 2**j * is_constant
    plateau_weight = ops.smooth_step(
        2 * ops.sum_last_axis(is_constant * present) / ops.clip_min(ops.sum_last_axis(present), 1.0)
    )
    return step**2 * (_RUN_VARIANCE_FACTOR / 12) * run_length, step**2 / 12 * plateau_weight
