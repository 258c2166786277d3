"""Robust estimates of variance, and medians without a sort."""

import math

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import get_noise_floor

# Gaussian weights with this rate are negligible beyond about five standard deviations.
_WEIGHT_RATE = 0.25


def get_mean_fourth_root(dof: int = 1) -> float:
    """Return the mean fourth root of χ²/dof."""
    return math.gamma(dof / 2 + 0.25) / math.gamma(dof / 2) / math.pow(dof / 2, 0.25)


def estimate_robust_variance(
    squares: Array, mask: Array, dof: int = 1, start: Array | None = None
) -> Array:
    """Return a (rows, 1) robust variance, by a smooth M-estimator that needs no sort.

    Each of the (rows, n) `squares` is a mean of `dof` squared values. `mask` is 1 for those to use
    and 0 for the rest. An initial estimate `start` saves one iteration.
    """
    xp = ops.get_namespace(squares)
    # These offsets keep the result finite if `mask` is all 0.
    squares = squares + get_noise_floor(squares) ** 2
    mask = mask + 1e-12
    variance = start
    if variance is None:
        variance = (
            ops.dot(xp.sqrt(xp.sqrt(squares)), mask)
            / ops.sum_last_axis(mask)
            / get_mean_fourth_root(dof)
        ) ** 4
    masked_squares = squares * mask
    for _ in range(3 if start is None else 2):
        # The derivative of 1 / variance would overflow where there is no noise.
        weights = ops.clipped_exp(squares * (-_WEIGHT_RATE * dof / 2 * (variance**-0.5) ** 2))
        # An initial estimate that is far too low makes every weight 0, and is then kept.
        total_weight = ops.dot(weights, mask)
        has_weight = total_weight > 1e-15
        mean = ops.dot(weights, masked_squares) / xp.where(has_weight, total_weight, 1.0)
        variance = xp.where(has_weight, (1 + _WEIGHT_RATE) * mean, variance)
    return variance


def median_of_three(a: Array, b: Array, c: Array) -> Array:
    """Return the elementwise median of three arrays."""
    xp = ops.get_namespace(a)
    return xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))


def median_of_five(a: Array, b: Array, c: Array, d: Array, e: Array) -> Array:
    """Return the elementwise median of five arrays."""
    minimum = ops.get_namespace(a).minimum
    maximum = ops.get_namespace(a).maximum
    return median_of_three(
        maximum(minimum(a, b), minimum(d, e)), c, minimum(maximum(a, b), maximum(d, e))
    )
