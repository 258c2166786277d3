"""Smoothness classes, their rates, and Pinsker's minimax filter."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from pinsker._array import Array, ArrayLike


class Minimax(NamedTuple):
    """The minimax linear filter on an ellipsoid.

    Attributes
    ----------
    filter
        λ = (1 − μa)₊, for the ellipsoid's weights a.
    risk
        Its largest risk on the ellipsoid, Σ λ noise²/b².
    mu
        Pinsker's μ.
    """

    filter: Array
    risk: float
    mu: float
    worst: Array
    """The least favourable signal, at which every linear filter has at least this risk."""


def minimax_filter(
    weights: ArrayLike, noise: float, *, spectrum: ArrayLike | None = None
) -> Minimax:
    """Return Pinsker's filter (1 − μa)₊ on the ellipsoid Σ a²θ² ≤ 1, in any number of dimensions.

    A coordinate with weight a = 0 is unconstrained: its filter is 1, and it is 0 in `worst`.

    Parameters
    ----------
    weights
        The values of a.
    noise
        Standard deviation of the noise.
    spectrum
        The values of b, shaped as `weights`; by default all 1.

    Returns
    -------
    Minimax
        The filter, its risk, μ, and the signal on which that risk is reached.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), (47) and (48).

    Examples
    --------
    >>> minimax_filter([1.0, 2.0, 3.0, 4.0], 0.3).filter.round(2)
    array([0.76, 0.51, 0.27, 0.03])
    """
    a = np.asarray(weights, float)
    b = np.asarray(1.0 if spectrum is None else spectrum)
    variance = np.broadcast_to((noise / b) ** 2, a.shape)
    order = np.argsort(a, axis=None)
    sorted_a = a.ravel()[order]
    sorted_variance = variance.ravel()[order]
    mu = np.max(
        np.cumsum(sorted_variance * sorted_a) / (1 + np.cumsum(sorted_variance * sorted_a**2))
    )
    shrinkage = np.maximum(1 - mu * a, 0)
    worst = np.sqrt(np.divide(variance * shrinkage, mu * a, where=a > 0, out=np.zeros_like(a)))
    return Minimax(shrinkage, float(np.sum(variance * shrinkage)), float(mu), worst)


@dataclass(frozen=True)
class _SmoothnessClass(ABC):
    beta: float
    radius: float = 1.0
    """The bound Q."""
    _min_beta: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        if not (self.beta > self._min_beta and self.radius > 0):
            raise ValueError(f"`beta` must exceed {self._min_beta}, and `radius` must exceed 0.")

    @abstractmethod
    def worst_bias(self, cutoff: Array) -> Array:
        """Return the largest Σ_{k>N} θ² in the class.

        Parameters
        ----------
        cutoff
            Values of N.

        Returns
        -------
        Array
            The squared bias at each.
        """

    def _compute_worst_risks(self, noise: float) -> Array:
        """Return a (2, n) array of candidate cut-offs and their maximum risks over the class."""
        # A cut-off whose variance alone exceeds the risk of N = 1 cannot be optimal.
        max_cutoff = 2 + self.worst_bias(np.ones(())) / noise**2
        cutoffs = np.unique(np.round(np.geomspace(1, max_cutoff, 200_000)))
        return np.stack([cutoffs, cutoffs * noise**2 + self.worst_bias(cutoffs)])

    def cutoff(self, noise: float) -> int:
        """Return the cut-off that minimises the maximum risk over the class.

        Parameters
        ----------
        noise
            Standard deviation of the noise.

        Returns
        -------
        int
            The N that minimises N · noise² + `worst_bias`(N).
        """
        cutoffs, risks = self._compute_worst_risks(noise)
        return int(cutoffs[risks.argmin()])

    def rate(self, noise: float) -> float:
        """Return the maximum risk of the best cut-off, within a constant of the minimax risk.

        Parameters
        ----------
        noise
            Standard deviation of the noise.

        Returns
        -------
        float
            The minimum over N of N · noise² + `worst_bias`(N).
        """
        return float(self._compute_worst_risks(noise)[1].min())


@dataclass(frozen=True)
class Ellipsoid(_SmoothnessClass):
    """The signals with Σ a²θ² ≤ Q, for a = k^β or, if `exponential`, a = exp(βk).

    The rate is of order noise^(4β/(2β+1)), or noise² log(1/noise).

    Parameters
    ----------
    beta
        The smoothness β.
    radius
        Q.
    exponential
        Whether the weights grow exponentially.

    References
    ----------
    Babenko and Belitser (2010), section 4.

    Examples
    --------
    >>> Ellipsoid(beta=1.0).cutoff(noise=0.01)
    26
    """

    exponential: bool = False

    def _compute_weights(self, k: Array) -> Array:
        return np.exp(np.minimum(self.beta * k, 300)) if self.exponential else k**self.beta

    def worst_bias(self, cutoff: Array) -> Array:
        return self.radius / self._compute_weights(cutoff + 1) ** 2

    def minimax(self, noise: float, length: int, *, spectrum: ArrayLike | None = None) -> Minimax:
        """Return Pinsker's filter and its risk, over the first `length` coordinates.

        Parameters
        ----------
        noise
            Standard deviation of the noise.
        length
            The number of coordinates.
        spectrum
            (length,) values of b; by default all 1.

        Returns
        -------
        Minimax
            The filter, its risk, μ, and the least favourable signal.
        """
        weights = self._compute_weights(np.arange(1.0, length + 1)) / math.sqrt(self.radius)
        return minimax_filter(weights, noise, spectrum=spectrum)


@dataclass(frozen=True)
class Hyperrectangle(_SmoothnessClass):
    """The signals with θ_k² ≤ Q k^−2β, for β > ½. The rate is of order noise^((2β−1)/β).

    Parameters
    ----------
    beta
        The smoothness β.
    radius
        Q.

    References
    ----------
    Babenko and Belitser (2010), section 4.

    Examples
    --------
    >>> round(Hyperrectangle(beta=1.0).rate(noise=0.01), 3)
    0.02
    """

    _min_beta: ClassVar[float] = 0.5

    def worst_bias(self, cutoff: Array) -> Array:
        # The midpoint rule bounds the sum from above, and closely.
        return self.radius * (cutoff + 0.5) ** (1 - 2 * self.beta) / (2 * self.beta - 1)


@dataclass(frozen=True)
class TailClass(_SmoothnessClass):
    """The signals with Σ_{k≥m} θ² ≤ Q m^−β for every m. The rate is of order noise^(2β/(1+β)).

    Parameters
    ----------
    beta
        The smoothness β.
    radius
        Q.

    References
    ----------
    Babenko and Belitser (2010), section 4.

    Examples
    --------
    >>> TailClass(beta=1.0).cutoff(noise=0.01)
    99
    """

    def worst_bias(self, cutoff: Array) -> Array:
        return self.radius * (cutoff + 1) ** -self.beta
