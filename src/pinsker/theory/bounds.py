"""The constants and bounds of both papers' theorems."""

import math
from dataclasses import dataclass

import numpy as np

from pinsker._array import Array, ArrayLike
from pinsker._posterior import ALPHA_STAR
from pinsker.filters import Family
from pinsker.theory.oracles import filter_matrix

_LOG_RATIO = math.log(2 / math.sqrt(3))


@dataclass(frozen=True)
class Constants:
    """The constants of Babenko and Belitser's Theorems 1 and 3, for a prior ratio of 1.

    Attributes
    ----------
    tau
        The tolerance τ of the admissible set.
    tau_minus, tau_plus
        The two lower bounds on τ, 6 (log(2/√3) + α) and 1/(2α).
    k1, k2
        The constants of `risk_bound`.
    b1, b2, b3
        The constants of `false_selection_bound`.
    """

    tau: float
    tau_minus: float
    tau_plus: float
    k1: float
    k2: float
    b1: float
    b2: float
    b3: float

    def risk_bound(self, oracle_risk: ArrayLike, noise: ArrayLike) -> Array:
        """Bound the risk of the posterior mean, or of the randomised cut-off (Theorem 1).

        Parameters
        ----------
        oracle_risk
            The risk of the best cut-off.
        noise
            Standard deviation of the noise.

        Returns
        -------
        Array
            k1 · oracle_risk + k2 · noise².
        """
        return self.k1 * np.asarray(oracle_risk) + self.k2 * np.asarray(noise) ** 2

    def false_selection_bound(
        self, oracle_risk: ArrayLike, noise: ArrayLike, *, of_map: bool = False
    ) -> Array:
        """Bound the probability of a false selection: randomised (Theorem 3) or MAP (Theorem 4).

        The exponential bound is used only for oracle_risk / noise² ≥ 2 / b3, where it is proved.

        Parameters
        ----------
        oracle_risk
            The risk of the best cut-off.
        noise
            Standard deviation of the noise.
        of_map
            Whether to bound the most probable cut-off, in place of one drawn from the posterior.

        Returns
        -------
        Array
            With a = oracle_risk / noise², the minimum of b1/a and b2 · a · exp(−b3 a). For the MAP
            it is multiplied by (1 + √(τa))². The result is at most 1.
        """
        a = np.asarray(oracle_risk) / np.asarray(noise) ** 2
        exponential = np.where(a >= 2 / self.b3, self.b2 * a * np.exp(-self.b3 * a), np.inf)
        factor = (1 + np.sqrt(self.tau * a)) ** 2 if of_map else 1
        return np.minimum(factor * np.minimum(self.b1 / a, exponential), 1.0)


def constants(alpha: float = ALPHA_STAR, tau: float = 5.0) -> Constants:
    """Return the constants for a prior rate `alpha` and a tolerance `tau`.

    Parameters
    ----------
    alpha
        Rate of the prior, P(N = k) ∝ exp(−αk).
    tau
        The tolerance of the admissible set.

    Returns
    -------
    Constants
        With methods that evaluate the theorems' bounds.

    References
    ----------
    Babenko and Belitser (2010), Theorems 1, 3 and 4.

    Examples
    --------
    >>> round(constants(tau=9.21651952).k2, 2)
    310.9
    """
    if not 1 / 6 - _LOG_RATIO <= alpha <= 0.5:
        raise ValueError(
            f"`alpha` is {alpha}; the theorems require a value between 0.0229 and 0.5."
        )
    lower = 6 * (_LOG_RATIO + alpha)
    upper = 1 / (2 * alpha)
    if not tau > max(lower, upper):
        raise ValueError(
            f"`tau` is {tau}; with this `alpha` it must exceed {max(lower, upper):.6g}."
        )

    def g(u: float) -> float:
        return 1 / (math.e * u**2) + math.exp(-u) / math.expm1(u) ** 2

    c1 = 4 / math.e**2
    c3 = (math.e + math.e**2) / 4
    b = (tau - lower) / (12 * tau)
    d = alpha * (tau - upper) / (2 * tau)
    k2 = c1 / b**2 + 1 / (tau * b * math.e) + g(d) + min(g(d) / tau, math.exp(-d) / math.expm1(d))
    b1 = (c1 / (2 * b) ** 2 + g(2 * d)) / tau
    return Constants(tau, lower, upper, 2 * tau, k2, b1, (1 + c3) / tau, 2 * min(b, d))


@dataclass(frozen=True)
class Diagnostics:
    """The quantities in the oracle inequalities of Cavalier, Golubev, Picard and Tsybakov.

    Their constants are not given, so the inequalities cannot be evaluated. Selection is safe when
    ρ√L is small: Theorem 2 puts the risk within 1 + O(ρ√L) times the oracle's.

    Attributes
    ----------
    rho
        ρ: the largest max σ²|λ| / √(Σ σ⁴λ⁴) among the filters, with σ = 1/b.
    c1
        C₁ of Assumption 2: the largest Σ σ⁴λ² / Σ σ⁴λ⁴.
    s
        S: the ratio of the maximum of `peaks` to their minimum.
    m
        M = Σ exp(−1/ρ(λ)), over the K filters.
    l
        L = log(KS) + ρ² log²(MS).
    """

    rho: float
    c1: float
    s: float
    m: float
    l: float  # noqa: E741
    peaks: Array
    """(K,): max σ²λ² of each filter."""
    variances: Array
    """(K,): Σ σ²λ² of each filter."""

    def omega(self, x: float) -> float:
        """Return the maximum of `peaks` over the filters with variance / peak ≤ `x`, or 0.

        Parameters
        ----------
        x
            The bound on Σ σ²λ² / max σ²λ².

        Returns
        -------
        float
            ω(x) of Theorem 1.
        """
        return float(self.peaks[self.variances <= x * self.peaks].max(initial=0.0))


def diagnostics(family: Family | ArrayLike, spectrum: ArrayLike) -> Diagnostics:
    """Return ρ, C₁, S, M, L and ω for a family on a spectrum b = 1/σ.

    Parameters
    ----------
    family
        A family from `pinsker.filters`, or a (K, d) array of filters.
    spectrum
        (d,) values of b.

    Returns
    -------
    Diagnostics
        Selection is safe when `rho * sqrt(l)` is small.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), (13) and Assumption 2.

    Examples
    --------
    >>> from pinsker.filters import Projection
    >>> round(float(diagnostics(Projection([4, 16]), [1.0] * 16).rho), 2)
    0.5
    """
    filters = filter_matrix(family, spectrum)
    b = np.asarray(spectrum, float)
    filters = filters[:, b != 0]
    variance = b[b != 0] ** -2.0
    if not filters.any(axis=-1).all():
        raise ValueError("`family` holds the zero filter, which Assumption 1 excludes; remove it.")
    fourth_moments = filters**4 @ variance**2
    rho = (variance * abs(filters)).max(axis=-1) / np.sqrt(fourth_moments)
    peaks = (variance * filters**2).max(axis=-1)
    s = peaks.max() / peaks.min()
    m = np.exp(-1 / rho).sum()
    l_constant = np.log(len(filters) * s) + rho.max() ** 2 * np.log(m * s) ** 2
    c1 = (filters**2 @ variance**2 / fourth_moments).max()
    return Diagnostics(rho.max(), c1, s, m, l_constant, peaks, filters**2 @ variance)
