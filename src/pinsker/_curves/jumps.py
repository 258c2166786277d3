"""Detect discontinuities, around which a smooth fit would oscillate, and fit a step function."""

import functools

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import (
    AdditiveComponent,
    DesignPoints,
    HermiteInterpolator,
    make_zero_component,
)
from pinsker._noise.robust_scale import estimate_robust_variance

# The number of values on each side of a step that the test uses.
_HALF_WINDOW = 6
# Two lines must fit these values with a χ² under about _MAX_CHI_SQUARED, and beat a cubic by about
# _MIN_CHI_SQUARED_GAIN.
_MAX_CHI_SQUARED = 26.0
_MIN_CHI_SQUARED_GAIN = 10.0
# A jump's size is measured on 8 to 128 values a side. The width doubles while the estimates agree
# within 2 or 3 standard errors.
_DOUBLINGS = 4
# A jump is phased in as its squared z-score goes from this value to twice it.
_MIN_SQUARED_Z = 36.0


def _double_window(sums: Array, width: int) -> Array:
    """Convert (rows, n) forward `sums` over `width` values to sums over twice as many."""
    return sums + ops.shift_columns(sums, -width)


def _estimate_step(sums: Array, width: int) -> Array:
    """Return the (rows, n) step between lines through two box means on each side of each value.

    Its variance is 5 / width times that of a value.
    """
    near = sums - ops.shift_columns(sums, width)
    far = ops.shift_columns(sums, -width) - ops.shift_columns(sums, 2 * width)
    return (3 * near - far) * (0.5 / width)


@functools.cache
def _make_residual_bases() -> Array:
    """Return orthonormal bases of a window's residual spaces: of two lines, then of a cubic."""
    t = np.arange(-_HALF_WINDOW, _HALF_WINDOW) + 0.5
    models = [t**0, t, t > 0, t * (t > 0)], [t**k for k in range(4)]
    return np.hstack([np.linalg.qr(np.transpose(m), "complete")[0][:, 4:] for m in models])


def _test_discontinuity(y: Array, precision: Array, columns: Array) -> tuple[Array, Array, Array]:
    """Return, at `columns`, the weight of a jump, the χ² of two lines, and a cubic's excess χ²."""
    xp = ops.get_namespace(y)
    padded = ops.pad(y, _HALF_WINDOW, _HALF_WINDOW)
    length = y.shape[1]
    # Only NumPy has fewer columns than all.
    window = xp.stack(
        [
            padded[:, k : k + length] if len(columns) == length else ops.take(padded, columns + k)
            for k in range(2 * _HALF_WINDOW)
        ],
        axis=-1,
    )
    squares = ops.matmul(window - window[..., :1], ops.constant(_make_residual_bases(), y)) ** 2
    step_chi_squared, cubic_chi_squared = (
        ops.sum_last_axis(half)[..., 0] * ops.select_indices(precision, columns)
        for half in (squares[..., :8], squares[..., 8:])
    )
    chi_squared_gain = cubic_chi_squared - step_chi_squared
    return (
        ops.smooth_step(2.5 - 2 * step_chi_squared / _MAX_CHI_SQUARED)
        * ops.smooth_step(chi_squared_gain / _MIN_CHI_SQUARED_GAIN - 0.5),
        step_chi_squared,
        chi_squared_gain,
    )


def may_have_jumps(y: Array, precision: Array) -> Array:
    """Return a (rows, 1) mask of the curves that pass a cheap test. Gaps have `precision` 0."""
    xp = ops.get_namespace(y)
    for _ in range(2):
        y = xp.where(precision > 0, y, ops.shift_columns(y, 1))
    sums = _double_window(_double_window(y, 1), 2)
    # A jump has the same size at both box widths, unlike an oscillation.
    short = _estimate_step(sums, 4)
    long = _estimate_step(_double_window(sums, 4), 8)
    is_significant = xp.minimum(short * short, short * long) * precision > 1.25 * 4.5**2
    is_candidate = ops.cast_mask(
        (is_significant | (short * short * precision > 1.25 * 3 * _MIN_SQUARED_Z))
        & (ops.shift_columns(precision, 8) * ops.shift_columns(precision, -7) > 0),
        y,
    )
    columns = ops.find_columns_above(
        xp.concat([xp.ones_like(y[:, :1]), is_candidate[:, 1:]], axis=-1), 0.5
    )
    return (
        ops.max_last_axis(
            ops.select_indices(is_candidate, columns)
            * _test_discontinuity(y, precision, columns)[0]
        )
        > 0.2
    )


def find_jumps(y: Array, design: DesignPoints) -> tuple[Array, Array, Array]:
    """Return the (rows, n) size, variance and weight of the jump before each packed value.

    The weights of `design` are inverse variances.
    """
    xp = ops.get_namespace(y)
    present = design.get_mask(0)
    x = design.x
    sums, variances = (
        _double_window(_double_window(each, 1), 2)
        for each in (y, ops.safe_divide(1.0, design.weights))
    )
    precision = ops.safe_divide(8.0, variances + ops.shift_columns(variances, 4))
    jump_weight, step_chi_squared, chi_squared_gain = _test_discontinuity(
        y, precision, np.arange(y.shape[1])
    )
    neighbour_gain = functools.reduce(
        xp.maximum, (ops.shift_columns(chi_squared_gain, k) for k in (-2, -1, 1, 2))
    )
    is_interior = ops.shift_columns(present, 8) * ops.shift_columns(present, -7)
    jump_weight = jump_weight * ops.cast_mask(chi_squared_gain > neighbour_gain, y) * is_interior

    size = _estimate_step(sums, 4)
    consistency = 1.0
    # Correlated noise or a rough curve inflates the variance of box means, so rescale it robustly.
    precision = precision / ops.clip_min(
        estimate_robust_variance(size**2 * precision * (4 / 5), is_interior), 1.0
    )
    variance = ops.safe_divide(5 / 4, precision)
    for width in (4 * 2**j for j in range(1, _DOUBLINGS + 1)):
        sums = _double_window(sums, width // 2)
        change = _estimate_step(sums, width) - size
        is_interior = ops.shift_columns(present, 2 * width) * ops.shift_columns(
            present, 1 - 2 * width
        )
        # A wider box must not reach the next jump.
        consistency = (
            consistency * is_interior * ops.smooth_step(1.8 - change**2 * precision * (width / 25))
        )
        size = size + consistency * change
        variance = variance + consistency * (ops.safe_divide(5 / width, precision) - variance)
    jump_weight = jump_weight * ops.smooth_step(
        ops.safe_divide(size**2, variance * ops.clip_min(step_chi_squared / 8, 1.0))
        / _MIN_SQUARED_Z
        - 1
    )

    # The windows go by rank, so a long step in x could turn a slope into a jump.
    steps = x - ops.shift_columns(x, 1)
    slopes = abs(ops.safe_divide(ops.shift_columns(y, -3) - y, ops.shift_columns(x, -3) - x))
    rise = xp.maximum(slopes, ops.shift_columns(slopes, 4)) * steps
    jump_weight = (
        jump_weight
        * ops.cast_mask(steps > 0, y)
        * ops.smooth_step(3 - ops.safe_divide(6 * rise, abs(size)))
    )
    return jump_weight * size, jump_weight * variance, jump_weight


def fit_step_function(
    y: Array, at: Array, x: Array, precision: Array, derivative: int
) -> AdditiveComponent:
    """Return the step component of (rows, n) `y` at `x` and `at`. Its derivative is 0."""
    design = DesignPoints(x, precision, is_complete=False)
    sizes, size_variances, jump_weight = find_jumps(design.pack(y) * design.get_mask(0), design)
    step_function = ops.cumulative_sum(sizes)
    component = make_zero_component(y, at)
    component = component._replace(
        values=design.unpack(step_function), dof=2 * ops.sum_last_axis(jump_weight)
    )
    if derivative:
        return component
    # The smooth fit shares the error of a jump's size between its two sides.
    local_variance = size_variances / 4
    for width in (1, 2, 4, 8, 16):
        local_variance = ops.get_namespace(y).maximum(
            local_variance,
            0.8
            * ops.get_namespace(y).maximum(
                ops.shift_columns(local_variance, width), ops.shift_columns(local_variance, -width)
            ),
        )
    interpolator = HermiteInterpolator(design, at)
    # Between two values, the jump may be on either side of a point.
    return component._replace(
        output_values=interpolator.interpolate_linear(step_function),
        variance=interpolator.interpolate_linear(local_variance)
        + interpolator.compute_step_variance(step_function),
    )
