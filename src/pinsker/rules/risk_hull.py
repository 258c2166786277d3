"""A cut-off whose penalty covers the largest fluctuations of the unbiased risk estimate.

With η = Σ_{k≤N} v_k (ξ_k² − 1), the hull is U₀(N) = inf{t > 0 : E[η 1(η ≥ t)] ≤ v₁}. That
expectation is (1/2πi) ∫ K′(z)/z · exp(K(z) − zt) dz, where K is the cumulant function of η. It is
taken along a hyperbola through the saddle point; a normal approximation is about a third too small.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.model import SequenceModel
from pinsker.filters.projection import CutoffBank
from pinsker.rules.rule import PlugInRule, Selector
from pinsker.rules.selection import make_argmin_selector
from pinsker.rules.sweeps import CutoffSelection, Sweep
from pinsker.rules.unbiased_risk import compute_risk_increments, make_unbiased_risk_criterion

# The hull is exact up to this cut-off. Beyond, it is interpolated between cut-offs 10% apart, each
# summed over `_SAMPLE_COUNT` evenly spaced coordinates.
_MAX_EXACT_CUTOFF = 64
_SAMPLE_COUNT = 128
# The midpoint rule in the parameter of the hyperbola.
_QUADRATURE_STEP = 0.08
_NODES = _QUADRATURE_STEP * (np.arange(56) + 0.5)
_CONTOUR = 1j * np.sinh(_NODES) + (np.cosh(_NODES) - 1) / 2
_CONTOUR_WEIGHTS = _QUADRATURE_STEP / math.pi * (1j * np.cosh(_NODES) + np.sinh(_NODES) / 2)


def _find_saddle_point(v: Array, counts: Array, level: Array) -> tuple[Array, Array, Array]:
    """Return the (rows, 1) real z at which the saddle-point approximation is `level`, K′ and K″."""
    xp = ops.get_namespace(v)

    def differentiate_cumulant(gap: Array) -> tuple[Array, Array, Array]:
        """Return z = (1 − gap)/2, with K′ and K″ there."""
        z = (1 - gap) / 2
        ratio = v / (1 - v + gap * v)
        slope = 2 * z * ops.sum_last_axis(counts * v * ratio)
        return z, slope, 2 * ops.sum_last_axis(counts * ratio**2)

    def bisect(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        lower, upper = bracket
        middle = xp.sqrt(lower * upper)
        z, t, curvature = differentiate_cumulant(middle)
        cumulant = ops.sum_last_axis(counts * (-z * v - xp.log(1 - v + middle * v) / 2))
        log_expectation = cumulant - z * t + xp.log(t / z / xp.sqrt(2 * math.pi * curvature))
        is_above = log_expectation > xp.log(level)
        return xp.where(is_above, lower, middle), xp.where(is_above, middle, upper)

    gap, _ = ops.fori_loop(16, bisect, (1e-3 * xp.ones_like(level), 0.9999 * xp.ones_like(level)))
    return differentiate_cumulant(ops.stop_gradient(gap))


def _solve_hulls(v: Array, counts: Array, level: Array) -> Array:
    """Return (rows,) values of U₀, for (rows, n) variances v ≤ 1 with multiplicities `counts`."""
    xp = ops.get_namespace(v)
    saddle, t, curvature = _find_saddle_point(v, counts, level)
    width = ops.as_complex(curvature**-0.5, v)
    z = ops.as_complex(saddle, v) + width * ops.as_complex(_CONTOUR, v)
    dz = width * ops.as_complex(_CONTOUR_WEIGHTS, v)
    # The parts of 1 − 2 z v, because complex logarithms and quotients are several times slower.
    real = xp.real(-2 * z)[..., None] * v[:, None, :] + 1
    imaginary = xp.imag(-2 * z)[..., None] * v[:, None, :]
    squared_modulus = real**2 + imaginary**2

    def sum_weighted(weights: Array, real: Array, imaginary: Array) -> Array:
        parts = (ops.as_complex(ops.row_matmul(weights, part.mT), v) for part in (real, imaginary))
        return next(parts) + 1j * next(parts)

    logs = sum_weighted(counts, xp.log(squared_modulus) / 2, xp.atan2(imaginary, real))
    cumulant = -z * ops.as_complex(ops.sum_last_axis(counts * v), v) - logs / 2
    inverse = real / squared_modulus, -imaginary / squared_modulus
    factor = sum_weighted(2 * counts * v**2, *inverse) * dz

    def take_newton_step(t: Array) -> Array:
        exponent = cumulant - z * ops.as_complex(t, v) - ops.as_complex(xp.log(level), v)
        terms = factor * xp.exp(exponent)
        ratio = ops.sum_last_axis(xp.imag(terms))
        slope = ops.sum_last_axis(xp.imag(terms * z))
        # The expectation is flat at t = 0, so a step is limited to the standard deviation of η.
        max_step = xp.sqrt(curvature)
        slope = xp.maximum(slope, 1e-6 * abs(ratio) / max_step)
        step = xp.log(ops.clip_min(ratio, 1e-30)) * ratio / slope
        return ops.clip_min(t + xp.maximum(xp.minimum(step, max_step), -max_step), 0.0)

    return ops.fori_loop(10, take_newton_step, t)[:, 0]


def compute_risk_hull(variance: Array) -> Array:
    """Return U₀(N) for N = 1..d, from the (d,) variances v."""
    xp = ops.get_namespace(variance)
    length = variance.shape[0]
    smallest = ops.get_smallest_normal(variance)
    exact_count = min(length, _MAX_EXACT_CUTOFF)
    knots = np.geomspace(exact_count, length, 2 + round(10 * math.log(length / exact_count)))
    cutoffs = np.union1d(np.arange(1, exact_count + 1), np.round(knots))[:, None]
    samples = np.arange(min(length, _SAMPLE_COUNT))
    stride = np.maximum(cutoffs / _SAMPLE_COUNT, 1)
    index = np.minimum((samples + 0.5) * stride, cutoffs - 1)
    v = ops.take(variance, ops.to_index(ops.constant(index.ravel(), variance)))
    v = xp.reshape(v, index.shape)
    unit = ops.clip_min(ops.max_last_axis(v), smallest)
    level = ops.clip_min(variance[0] / unit, smallest**0.9)
    counts = ops.constant(stride * (samples < cutoffs), v)
    hulls = _solve_hulls(v / unit, counts, level) * unit[:, 0]

    log_index = np.log(np.arange(1, length + 1))
    position = np.interp(log_index, np.log(cutoffs[:, 0]), np.arange(len(cutoffs)))
    lower = ops.to_index(ops.constant(np.floor(position), v))
    fraction = ops.constant(position % 1, v)
    logs = xp.log(ops.clip_min(ops.pad(hulls, 0, 1), smallest))
    return xp.exp(ops.take(logs, lower) * (1 - fraction) + ops.take(logs, lower + 1) * fraction)


@dataclass(frozen=True)
class RiskHull(PlugInRule):
    """Take the cut-off that minimises U(N) + margin · U₀(N).

    It avoids most of the large errors of `UnbiasedRisk` on a spectrum that decays like a power,
    which must come largest first. Its gradient is that of the chosen cut-off; `Evidence` is the
    smooth counterpart. Its choice is the cut-off.

    Parameters
    ----------
    margin
        The multiple of the hull that is added to the risk estimate.

    Notes
    -----
    U is the unbiased estimate of risk. U₀(N) bounds how far chance can lower it, and grows with the
    variances noise²/b² up to N.

    References
    ----------
    Cavalier (2007), on the risk hull method.

    Examples
    --------
    >>> from pinsker import shrink
    >>> y, b = [4.0, -1.5, 0.6, 0.1, -0.2], [1.0, 0.5, 0.2, 0.1, 0.01]
    >>> shrink(y, noise=0.2, spectrum=b, rule=RiskHull()).estimate.round(2)
    array([ 4., -3.,  0.,  0., -0.])
    """

    margin: ArrayLike = 2.1
    ranges: ClassVar[dict[str, ops.Range]] = {"margin": ops.POSITIVE}

    def _compute_penalty(self, model: SequenceModel) -> tuple[Array, Array]:
        """Return (d,) values of margin · U₀ / noise², and the mask of allowed cut-offs."""
        ops.check_scalar("margin", self.margin)
        variance = ops.stop_gradient(ops.safe_divide(1.0, model.gain**2))
        penalty = self.margin * compute_risk_hull(variance)
        return penalty, ops.get_namespace(penalty).isfinite(penalty) & (model.gain > 0)

    def make_sweep(self, model: SequenceModel, stride: int) -> Sweep:
        cost, slope = compute_risk_increments(model)
        penalty, is_allowed = self._compute_penalty(model)
        penalty = ops.get_namespace(penalty).where(is_allowed, penalty, 0.0)
        cost = cost + (penalty - ops.pad(penalty[:-1], 1, 0))
        return CutoffSelection.from_increments(cost, slope, model.gain, stride, is_allowed)

    def make_selector(self, model: SequenceModel) -> Selector:
        xp = ops.get_namespace(model.gain)
        bank = CutoffBank(model.gain, None)
        estimate_risk = make_unbiased_risk_criterion(bank, model)
        penalty, is_allowed = self._compute_penalty(model)
        penalty = xp.where(is_allowed, penalty, xp.inf)
        return make_argmin_selector(
            bank, lambda data, noise: estimate_risk(data, noise) + noise**2 * penalty
        )
