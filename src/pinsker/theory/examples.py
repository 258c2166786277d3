"""Standard test signals and operators."""

import numpy as np

from pinsker._array import Array


def signals(length: int) -> dict[str, Array]:
    """Return coefficient sequences by name, from very smooth to rough, sparse and irregular.

    Parameters
    ----------
    length
        The number of coefficients.

    Returns
    -------
    dict
        By name, a (length,) sequence.

    Examples
    --------
    >>> len(signals(100))
    6
    """
    k = np.arange(1.0, length + 1)
    return {
        "exponential": np.exp(-0.1 * k),
        "smooth": k**-2,
        "rough": 1 / k,
        "oscillating": abs(np.sin(0.1 * k)) * k**-1.2,
        "finite": 0.3 * (k <= 20),
        "sparse": 0.3 * (k % 97 == 1),
    }


def _make_midpoints(n: int, low: float = 0.0, high: float = 1.0) -> Array:
    return low + (high - low) * (np.arange(n) + 0.5) / n


def integral_equations(n: int) -> dict[str, tuple[Array, Array]]:
    """Return seven textbook first-kind equations, by the midpoint rule, each as (A, x).

    Parameters
    ----------
    n
        The number of unknowns, and of observations.

    Returns
    -------
    dict
        By name, the (n, n) matrix and the (n,) solution.

    Examples
    --------
    >>> A, x = integral_equations(32)["shaw"]
    >>> A.shape, x.shape
    ((32, 32), (32,))
    """
    t = _make_midpoints(n)
    s = t[:, None]
    lag = np.subtract.outer(np.arange(n), np.arange(n))

    angle = _make_midpoints(n, -np.pi / 2, np.pi / 2)
    slit = np.add.outer(np.cos(angle), np.cos(angle)) * np.sinc(
        np.add.outer(np.sin(angle), np.sin(angle))
    )
    sources = 2 * np.exp(-6 * (angle - 0.8) ** 2) + np.exp(-2 * (angle + 0.5) ** 2)

    def compute_bump(u: Array) -> Array:
        return (1 + np.cos(np.pi * u / 3)) * (abs(u) < 3)

    response = t**-1.5 * np.exp(-1 / (4 * t)) / (2 * np.sqrt(np.pi) * n)
    u = 20 * np.arange(1, n + 1) / n
    pulse = np.select(
        [u < 2, u < 3, u <= 10], [3 * u**2 / 16, 0.75 + (u - 2) * (3 - u), 0.75 * np.exp(6 - 2 * u)]
    )
    return {
        "shaw": (np.pi / n * slit**2, sources),
        "phillips": (12 / n * compute_bump(12 * (s - t)), compute_bump(12 * t - 6)),
        "gravity": (
            0.25 / n * (0.0625 + (s - t) ** 2) ** -1.5,
            np.sin(np.pi * t) + 0.5 * np.sin(2 * np.pi * t),
        ),
        "deriv2": (np.where(s < t, s * (t - 1), t * (s - 1)) / n, t),
        "foxgood": (np.hypot(s, t) / n, t),
        "baart": (np.pi / n * np.exp(np.pi / 2 * s * np.cos(np.pi * t)), np.sin(np.pi * t)),
        "heat": (np.tril(response[abs(lag)]), pulse),
    }
