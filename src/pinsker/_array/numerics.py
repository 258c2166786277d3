"""Elementwise functions and reductions with stable values and finite gradients on every backend."""

import math

import numpy as np

from pinsker._array.backends import Array, constant, get_namespace, is_jax, is_numpy, is_torch
from pinsker._array.derivatives import stop_gradient


def get_epsilon(x: Array) -> float:
    """Return the machine epsilon of the dtype of `x`."""
    return float(get_namespace(x).finfo(x.dtype).eps)


def get_smallest_normal(x: Array) -> float:
    """Return the smallest normal number in the dtype of `x`."""
    return float(get_namespace(x).finfo(x.dtype).smallest_normal)


def clip_min(x: Array, minimum: float) -> Array:
    """Return the elementwise maximum of `x` and `minimum`. NaN propagates."""
    if is_numpy(x):
        # With both bounds NumPy takes a vectorised loop.
        return x.clip(minimum, np.inf)
    if is_torch(x):
        # The backward pass of `maximum` takes five passes over `x`, and this takes two.
        return x.clamp_min(minimum)
    return get_namespace(x).maximum(x, constant(minimum, x))


def clip_max(x: Array, maximum: float) -> Array:
    """Return the elementwise minimum of `x` and `maximum`. NaN propagates."""
    if is_numpy(x):
        return x.clip(-np.inf, maximum)
    return (
        x.clamp_max(maximum) if is_torch(x) else get_namespace(x).minimum(x, constant(maximum, x))
    )


def cast_mask(condition: Array, like: Array) -> Array:
    """Return the boolean `condition` as 1 and 0, in the dtype of `like`."""
    return get_namespace(condition).astype(condition, like.dtype)


def count_true(condition: Array, axis: int | None = None) -> Array:
    """Count the true elements along `axis`. `count_nonzero` warns under `torch.vmap`."""
    xp = get_namespace(condition)
    return xp.sum(xp.astype(condition, xp.int32), axis=axis)


def smooth_step(x: Array) -> Array:
    """Return the smoothstep: 0 for x ≤ 0, 1 for x ≥ 1, with two continuous derivatives."""
    x = clip_max(clip_min(x, 0.0), 1.0)
    return x * x * x * (10 + x * (6 * x - 15))


def safe_divide(numerator: Array | float, denominator: Array) -> Array:
    """Return `numerator` / `denominator`, with value and gradient 0 where the latter is 0."""
    xp = get_namespace(denominator)
    is_zero = denominator == 0
    return numerator * xp.where(is_zero, 0.0, 1 / xp.where(is_zero, 1.0, denominator))


def conjugate(x: Array) -> Array:
    """Return the complex conjugate. The array API's `conj` does not support `torch.vmap`."""
    return x.conj() if is_torch(x) else get_namespace(x).conj(x)


def safe_sqrt(x: Array) -> Array:
    """Return the square root, with value and gradient 0 where `x` is not positive."""
    xp = get_namespace(x)
    if is_numpy(x):
        return xp.sqrt(clip_min(x, 0.0))
    is_non_positive = x <= 0
    return xp.where(is_non_positive, 0.0, xp.sqrt(xp.where(is_non_positive, 1.0, x)))


def clipped_exp(x: Array) -> Array:
    """Return exp(x), clipped above the subnormal range, in which CPUs are very slow."""
    if is_jax(x):
        # XLA flushes subnormal numbers to zero.
        return get_namespace(x).exp(x)
    x = clip_min(x, 0.9 * math.log(get_smallest_normal(x)))
    return np.exp(x, out=x) if isinstance(x, np.ndarray) else get_namespace(x).exp(x)


def max_last_axis(x: Array) -> Array:
    """Return the (..., 1) maximum with its gradient stopped, for a shift or scale that cancels."""
    return get_namespace(x).max(stop_gradient(x), axis=-1, keepdims=True)


def sum_last_axis(x: Array, weight: float = 1.0) -> Array:
    """Return the (..., 1) sum of `weight` · `x` over the last axis."""
    if is_numpy(x) and x.shape[-1] <= 4096:
        # Several times quicker than a reduction, and on such lengths as accurate.
        return x @ np.full((x.shape[-1], 1), weight, x.dtype)
    return get_namespace(x).sum(x if weight == 1 else x * weight, axis=-1, keepdims=True)


def dot(x: Array, y: Array) -> Array:
    """Return the (..., 1) sum of `x` · `y` over the last axis."""
    return np.vecdot(x, y)[..., None] if is_numpy(x) and is_numpy(y) else sum_last_axis(x * y)


def softmax(x: Array) -> Array:
    """Return exp(x), normalised to sum to 1 over the last axis."""
    weights = clipped_exp(x - max_last_axis(x))
    return weights * (1 / sum_last_axis(weights))


def logsumexp(x: Array) -> Array:
    """Return the (..., 1) value of log Σ exp(x) over the last axis."""
    shift = max_last_axis(x)
    return shift + get_namespace(x).log(sum_last_axis(clipped_exp(x - shift)))


def log_gamma(x: Array) -> Array:
    """Return log Γ(x) for positive x, to 1e-9, by Stirling's series at x + 7."""
    xp = get_namespace(x)
    z = x + 7
    series = (1 / 12 - (1 / 360 - 1 / (1260 * z**2)) / z**2) / z + math.log(2 * math.pi) / 2
    return (z - 0.5) * xp.log(z) - z + series - sum(xp.log(x + k) for k in range(7))
