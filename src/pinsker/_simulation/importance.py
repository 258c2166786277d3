"""Importance sampling of the rare replications in which a rule selects an inadmissible cut-off.

A rule prefers the cut-off k to j < k if Σ_{j<i≤k} (z_i² − threshold), perhaps weighted by σ_i², is
positive. The most likely way for such sums to have the unusual sign is an exponential tilt
exp(t z²), under which z ~ N(m, 1) becomes N(m v, v) with v = 1 / (1 − 2t). For k to beat every
admissible cut-off, Chernoff's bound allows any |t| that rises towards k in steps at admissible
cut-offs. The proposal is an equal mixture of the tilts that minimise that bound, for the most
likely inadmissible k, and of the untilted distribution, which bounds the weights.

The proposal depends on no rule, so all rules share its draws. Any proposal is unbiased.
"""

from collections.abc import Iterator

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array

# (threshold, weighted by σ², bound on |t|, components on each side of the oracle's cut-off). 2 is
# the threshold of unbiased risk, and 2.29 that of the default posterior. The posterior weight of a
# cut-off, unlike the event that it is the best, is dominated by tilts of at most 1/4.
_ALLOCATION = (
    *((threshold, False, np.inf, 1) for threshold in (1.5, 3.0, 4.5)),
    *((threshold, False, 0.25, 1) for threshold in (1.5, 2.0, 3.0, 4.5)),
    (2.0, False, np.inf, 3),
    (2.29, False, np.inf, 3),
    (2.29, False, 0.25, 3),
    (2.0, True, np.inf, 3),
    (4.0, True, np.inf, 1),
)
_TILTED_COUNT = 2 * sum(count for *_, count in _ALLOCATION)
# This bounds the weights by 5.
_UNTILTED_COUNT = _TILTED_COUNT // 4
_MAX_TILT = 0.45
_ODDS = 2.0 ** np.arange(-7, 3.1, 1 / 3)
# The candidate values of t for under-selection and for over-selection, by increasing size.
_TILTS = {-1: -np.r_[0, _ODDS / 2, 8, 32, 128], 1: np.r_[0, _ODDS / (2 + 2 * _ODDS)]}
# Targets are spread as this power of their bounds, which are loose.
_TEMPERING = 0.7


def _compute_cumulants(tilts: Array, mean: Array) -> Array:
    """Return log E exp(t z²) for z ~ N(`mean`, 1)."""
    return tilts * mean**2 / (1 - 2 * tilts) - np.log1p(-2 * tilts) / 2


class _BoundMinimiser:
    """Dynamic programming over monotone steps of the tilt, for all cut-offs at once.

    `exponents` is (levels, d): the cumulative log bound under each constant tilt, with the cut-offs
    ordered so that the admissible ones come before the targets. Level 0 is no tilt.
    """

    def __init__(self, exponents: Array, is_admissible: Array) -> None:
        self._bounds = np.empty_like(exponents)
        self._step_indices = np.empty(exponents.shape, int)
        indices = np.arange(len(is_admissible))
        best = np.zeros(len(indices))
        for level, exponent in enumerate(exponents):
            offsets = np.where(is_admissible, best - exponent, np.inf)
            least = np.minimum.accumulate(offsets)
            self._step_indices[level] = np.maximum.accumulate((offsets == least) * indices)
            self._bounds[level] = exponent + least
            best = np.minimum(best, self._bounds[level])
        self.log_bounds = self._bounds.min(axis=0)

    def trace_levels(self, target: int) -> Array:
        """Return for each cut-off the level of the coordinate that leads to it, for `target`."""
        levels = np.zeros(self._bounds.shape[1], int)
        level = len(self._bounds)
        while level := int(self._bounds[:level, target].argmin()):
            start = self._step_indices[level, target]
            levels[start + 1 : target + 1] = level
            target = start
        return levels


def _design_tilts(
    mean: Array, variance: Array, is_target: Array, is_admissible: Array, side: int
) -> Iterator[Array]:
    """Yield (d,) tilts for the targets after the admissible cut-offs if `side` is 1, or before."""
    boundary = np.flatnonzero(is_target[::side])[0]
    for threshold, is_weighted, bound, count in _ALLOCATION:
        profile = variance / max(variance[::side][boundary], 1.0) if is_weighted else 1.0
        levels = _TILTS[side][abs(_TILTS[side]) <= bound * 1.01]
        tilts = np.minimum(levels[:, None] * profile * np.ones_like(mean), _MAX_TILT)
        exponents = np.cumsum(_compute_cumulants(tilts, mean) - threshold * tilts, axis=1)
        minimiser = _BoundMinimiser(side * exponents[:, ::side], is_admissible[::side])
        log_bounds = np.where(is_target[::side], minimiser.log_bounds, -np.inf)
        mass = np.cumsum(np.exp(_TEMPERING * (log_bounds - log_bounds.max())))
        for target in np.searchsorted(mass, mass[-1] * (np.arange(count) + 0.5) / count):
            # Going backwards, the coordinate that leads to cut-off k is k + 1.
            indices = np.roll(minimiser.trace_levels(target)[::side], int(side < 0))
            yield tilts[indices, np.arange(len(mean))]


def design_proposal(mean: Array, variance: Array, under: Array, over: Array) -> Array:
    """Return the (components, d) tilts t of the proposal.

    The arguments are (d,): m, σ², and the masks of the cut-offs that are too small and too large.
    """
    mean = np.clip(mean, -1e3, 1e3)
    is_admissible = ~(under | over)
    if not over.any() and is_admissible[:-1].any():
        # The cut-off d stands for the later ones, whose posterior mass is proportional to its own.
        over = np.arange(len(over)) == len(over) - 1
    tilts = [
        tilt
        for side, is_target in ((-1, under), (1, over))
        if is_target.any()
        for tilt in _design_tilts(mean, variance, is_target, is_admissible & ~is_target, side)
    ]
    # If only one side has targets, its components are repeated.
    tilted = np.resize(tilts or 0.0, (_TILTED_COUNT, len(mean)))
    return np.pad(tilted, ((0, _UNTILTED_COUNT), (0, 0)))


class Proposal:
    """The mixture of (components, d) `tilts` for (d,) values of m, on NumPy or JAX."""

    def __init__(self, tilts: Array, mean: Array) -> None:
        xp = ops.get_namespace(mean)
        self._tilts = tilts
        self._shifts = 2 * self._tilts * mean
        self._variances = 1 / (1 - 2 * self._tilts)
        terms = self._shifts**2 * self._variances + xp.log(self._variances)
        self._log_normalisers = terms.sum(axis=1) / 2

    def resample(self, xi: Array, uniform: Array) -> tuple[Array, Array]:
        """Return (rows, d) draws of z − m and their (rows, 1) weights, from normal `xi`.

        The (rows, 1) values of `uniform` select the components.
        """
        xp = ops.get_namespace(xi)
        count = len(self._tilts)
        component = ops.to_index(ops.clip_max(uniform[:, 0] * count, count - 1))
        variances = self._variances[component]
        noise = self._shifts[component] * variances + xp.sqrt(variances) * xi
        log_ratios = ops.matmul(noise**2, self._tilts.T) + ops.matmul(noise, self._shifts.T)
        return noise, count * xp.exp(-ops.logsumexp(log_ratios - self._log_normalisers))
