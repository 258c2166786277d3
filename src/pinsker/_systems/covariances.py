"""The structured prior covariances of x, each represented by a factor R with covariance R Rᵀ.

With x = R θ for a white θ, the matrix A R acts on θ. No factor is stored as an n × n matrix, and
each has a spectral norm of 1. Length scales are fractions of the length of x.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array


class CovarianceFactor(Protocol):
    """An (n, k) matrix R, applied to the last axis of an array."""

    variances: Array
    """(n,) NumPy array: the diagonal of R Rᵀ."""

    def apply(self, theta: Array) -> Array:
        """Return R θ, of shape (..., n), for `theta` of shape (..., k)."""

    def apply_transpose(self, x: Array) -> Array:
        """Return Rᵀ x, of shape (..., k), for `x` of shape (..., n)."""


class LowRankFactor:
    """R = Q diag(s) / s₀, from the thin SVD Q diag(s) Wᵀ of the (n, k) matrix `features`."""

    def __init__(self, features: Array) -> None:
        left, singular_values, _ = np.linalg.svd(features, full_matrices=False)
        self._matrix = left * (singular_values / singular_values[0])
        self.variances = np.sum(self._matrix**2, axis=1)

    def apply(self, theta: Array) -> Array:
        return ops.matmul(theta, ops.constant(self._matrix.T, theta))

    def apply_transpose(self, x: Array) -> Array:
        return ops.matmul(x, ops.constant(self._matrix, x))


class WhitePlusLowRankFactor:
    """The symmetric square root of I + F Fᵀ, normalised.

    F is the (n, k) matrix `features`, scaled so that F Fᵀ has the mean diagonal `amplitude`².
    """

    def __init__(self, features: Array, amplitude: float) -> None:
        self._eigenvectors, singular_values, _ = np.linalg.svd(features, full_matrices=False)
        squares = singular_values**2
        eigenvalues = squares * (amplitude**2 * len(features) / np.sum(squares))
        self._white_scale = 1 / math.sqrt(1 + eigenvalues[0])
        self._low_rank_scales = (np.sqrt(1 + eigenvalues) - 1) * self._white_scale
        self.variances = (1 + self._eigenvectors**2 @ eigenvalues) * self._white_scale**2

    def apply(self, theta: Array) -> Array:
        eigenvectors = ops.constant(self._eigenvectors, theta)
        coefficients = ops.matmul(theta, eigenvectors) * ops.constant(self._low_rank_scales, theta)
        return self._white_scale * theta + ops.matmul(coefficients, eigenvectors.mT)

    apply_transpose = apply


class RandomWalkFactor:
    """The factor of a random walk: θ₀ is the mean of x, and θ₁, θ₂, ... are its increments."""

    def __init__(self, n: int) -> None:
        # The mean gets the same variance as the lowest-frequency cosine of the walk.
        self._mean_scale = 1 / math.sqrt(n)
        self._increment_scale = 2 * math.sin(math.pi / 2 / n)
        index = np.arange(n, dtype=float)
        centred_variances = ((n - 1) * (2 * n - 1) / 6 - index * (n - 1 - index)) / n
        self.variances = self._mean_scale**2 + self._increment_scale**2 * centred_variances

    def apply(self, theta: Array) -> Array:
        walk = ops.cumulative_sum(ops.pad(theta[..., 1:], 1, 0))
        return self._mean_scale * theta[..., :1] + self._increment_scale * _subtract_mean(walk)

    def apply_transpose(self, x: Array) -> Array:
        xp = ops.get_namespace(x)
        increments = ops.cumulative_sum(_subtract_mean(x), reverse=True)[..., 1:]
        total = xp.sum(x, axis=-1, keepdims=True)
        return xp.concat([self._mean_scale * total, self._increment_scale * increments], axis=-1)


class ComplexFactor:
    """The block diagonal diag(R, R), for the real parts of x followed by the imaginary parts."""

    def __init__(self, factor: CovarianceFactor) -> None:
        self._factor = factor
        self.variances = np.tile(factor.variances, 2)

    def apply(self, theta: Array) -> Array:
        return _apply_to_halves(self._factor.apply, theta)

    def apply_transpose(self, x: Array) -> Array:
        return _apply_to_halves(self._factor.apply_transpose, x)


def _apply_to_halves(function: Callable[[Array], Array], x: Array) -> Array:
    half = x.shape[-1] // 2
    return ops.get_namespace(x).concat([function(x[..., :half]), function(x[..., half:])], axis=-1)


def _subtract_mean(x: Array) -> Array:
    return x - ops.get_namespace(x).mean(x, axis=-1, keepdims=True)


def _factor_gaussian_kernel(t: Array, length_scale: float) -> Array:
    """Return an (n, k) matrix F with F Fᵀ ∝ exp(−(Δt / `length_scale`)² / 2), for `t` in [0, 1]."""
    centres = np.arange(-3 * length_scale, 1 + 3.2 * length_scale, 0.4 * length_scale)
    return np.exp(-np.minimum((np.subtract.outer(t, centres) / length_scale) ** 2, 80))


def _factor_trend_kernel(t: Array) -> Array:
    """Return an (n, 34) factor of the covariance of a line plus an integrated random walk."""
    k = np.arange(1, 33)
    lines = np.column_stack([np.ones_like(t), math.sqrt(3) * (2 * t - 1)])
    return np.column_stack([3 * lines, math.sqrt(2) * np.cos(math.pi * np.outer(t, k + 1)) / k**2])


class StructuredPriors[T](NamedTuple):
    """One value for each prior covariance other than the identity."""

    exchangeable: T
    """White noise about a common mean."""
    trend_plus_white: T
    """A trend, plus white noise with 1/20 of its standard deviation."""
    random_walk: T
    short_gaussian: T
    """The squared-exponential kernel with length scale 0.06."""
    long_gaussian: T
    """The squared-exponential kernel with length scale 0.3."""


@functools.lru_cache(maxsize=4)
def make_covariance_factors(n: int, is_complex: bool) -> StructuredPriors[CovarianceFactor]:
    """Return the factors for `n` real unknowns, which are n / 2 complex ones if `is_complex`."""
    if is_complex:
        return StructuredPriors(*map(ComplexFactor, make_covariance_factors(n // 2, False)))
    t = (np.arange(n) + 0.5) / n
    return StructuredPriors(
        exchangeable=WhitePlusLowRankFactor(np.ones((n, 1)), 2.0),
        trend_plus_white=WhitePlusLowRankFactor(_factor_trend_kernel(t), 20.0),
        random_walk=RandomWalkFactor(n),
        short_gaussian=LowRankFactor(_factor_gaussian_kernel(t, 0.06)),
        long_gaussian=LowRankFactor(_factor_gaussian_kernel(t, 0.3)),
    )
