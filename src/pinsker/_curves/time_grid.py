"""An integer time index for the points of a curve, for seasonal and autoregressive models."""

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import DesignPoints, HermiteInterpolator


class TimeGrid:
    """Assigns each point of a packed `design` an index below `size`, twice its length.

    That is its position on a regular grid, if the design is such a grid with missing points, and
    otherwise its rank.
    """

    def __init__(self, design: DesignPoints) -> None:
        xp = ops.get_namespace(design.x)
        self.design = design
        self.size = 2 * design.x.shape[1]
        self.present = design.get_mask(0)
        steps = ops.pad(design.x[:, 1:] - design.x[:, :-1], 1, 0) * self.present
        min_step = -ops.max_last_axis(xp.where(steps > 0, -steps, -1.0))
        # The mean of the shortest steps is more precise than their minimum.
        is_unit_step = ops.cast_mask((steps > 0) & (steps < 1.5 * min_step), steps)
        frequency = ops.safe_divide(
            ops.sum_last_axis(is_unit_step), ops.sum_last_axis(steps * is_unit_step)
        )
        increments = xp.round(steps * frequency)
        is_regular = ops.sum_last_axis(increments) < self.size
        self.index = ops.cumulative_sum(
            xp.where(is_regular, increments, ops.cast_mask(steps > 0, steps))
        )
        """(1 or rows, n): the index of each point, as a float."""
        self.last_index = self.index[:, -1:]
        self.rate = ops.safe_divide(self.last_index, design.x[:, -1:] - design.x[:, :1])
        """(1 or rows, 1): the mean number of grid steps per unit of x."""

    def sum_by_index(self, values: Array) -> Array:
        """Return the (rows, size) sums of the packed (rows, n) `values` at each index."""
        return ops.sum_by_bin(values * self.present, ops.to_index(self.index), self.size)

    def locate_points(self, at: Array) -> Array:
        """Return the fractional index of each of the (1 or rows, m) points `at`."""
        xp = ops.get_namespace(at)
        x = self.design.x
        overshoot = at - xp.minimum(xp.maximum(at, x[:, :1]), x[:, -1:])
        inside = HermiteInterpolator(self.design, at).interpolate_linear(self.index)
        return inside + overshoot * self.rate


def interpolate_cubic(values: list[Array], fraction: Array, derivative: int) -> Array:
    """Evaluate the cubic through four equally spaced `values`, `fraction` past the second."""
    a, b, c, d = values
    second = a - 2 * b + c
    third = d - a + 3 * (b - c)
    first = (c - a) / 2 - third / 6
    if derivative == 2:
        return second + fraction * third
    if derivative == 1:
        return first + fraction * (second + fraction * third / 2)
    return b + fraction * (first + fraction * (second / 2 + fraction * third / 6))


def get_derivative_gain(rate: Array, derivative: int) -> Array:
    """Return the variance of a finite difference of unit white noise, sampled at `rate`."""
    return (1, 2, 6)[derivative] * rate ** (2 * derivative)


def compute_autocovariance(values: Array, lag_count: int) -> Array:
    """Return the (rows, lag_count) sums of lagged products of (rows, n) `values`."""
    xp = ops.get_namespace(values)
    size = min(k * 2 ** ((values.shape[1] + lag_count) // k).bit_length() for k in (2, 3, 5, 7))
    spectrum = xp.fft.rfft(values, n=size, axis=-1)
    power = xp.real(spectrum) ** 2 + xp.imag(spectrum) ** 2
    covariance = xp.fft.irfft(xp.astype(power, spectrum.dtype), n=size, axis=-1)
    return covariance[:, :lag_count]
