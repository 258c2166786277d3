"""The polynomial trend and the white remainder that the candidate models share."""

import functools
import math

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array


@functools.lru_cache(maxsize=4)
def make_polynomials(n: int) -> Array:
    """Return the (k, n) orthonormal polynomials of degree below k = min(16, ⌈n / 3⌉)."""
    count = min(16, -(-n // 3))
    vandermonde = np.polynomial.legendre.legvander(np.linspace(-1, 1, n), count - 1)
    return np.linalg.qr(vandermonde)[0].T.copy()


def compute_log_density(sum_squares: Array, count: Array, noise: Array | None) -> Array:
    """Return the log density of `count` white normal values with this `sum_squares`.

    If `noise` is None, the standard deviation is integrated out against dσ/σ.
    """
    xp = ops.get_namespace(sum_squares)
    half = count / 2
    if noise is None:
        return ops.log_gamma(half) - half * xp.log(math.pi * sum_squares) - math.log(2)
    log_normaliser = half * (2 * xp.log(noise) + math.log(2 * math.pi))
    return sum_squares * (-0.5 * (1 / noise) ** 2) - log_normaliser
