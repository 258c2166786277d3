"""Quadratics fitted to a curve in overlapping windows at every dyadic scale.

A window at level j has triangular weights within 2^(j+1) points of its centre. It is the sum of one
finer window and half of each of its neighbours, so all windows together cost O(n). The *detail* of
a window is its quadratic minus that of the coarser level. Details vanish on a quadratic for any
spacing and weights, including at the ends.

A polynomial or a set of moments is a list of (rows, windows) arrays, one for each power of the
distance from the window's centre.
"""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array

PowerCoefficients = list[Array]


def _shift_moments(moments: PowerCoefficients, offset: Array) -> PowerCoefficients:
    """Convert the `moments` Σ w t^k to Σ w (t + offset)^k."""
    moments = list(moments)
    for lowest in range(1, len(moments)):
        for k in reversed(range(lowest, len(moments))):
            moments[k] = moments[k] + offset * moments[k - 1]
    return moments


def _shift_quadratic(quadratic: PowerCoefficients, offset: Array) -> PowerCoefficients:
    """Convert the coefficients of p(t) to those of p(t + offset)."""
    value, slope, curvature = quadratic
    increment = offset * curvature
    midpoint_slope = slope + increment
    return [value + offset * midpoint_slope, midpoint_slope + increment, curvature]


class _LevelTransfer:
    """Maps between a level with (1 or rows, k) `centres` and the level on every second centre."""

    def __init__(self, centres: Array) -> None:
        self._length = centres.shape[1]
        if self._length % 2 == 0:
            centres = ops.get_namespace(centres).concat([centres, centres[:, -1:]], axis=-1)
        self.centres = centres[:, ::2]
        between = centres[:, 1::2]
        self._next, self._previous = ops.materialise(
            [
                ops.pad(between - self.centres[:, :-1], 0, 1),
                ops.pad(between - self.centres[:, 1:], 1, 0),
            ]
        )

    def _split(
        self, powers: PowerCoefficients
    ) -> tuple[PowerCoefficients, PowerCoefficients, PowerCoefficients]:
        """Return, for each coarse window, the central values and half of the next and previous."""
        halves = ops.materialise([ops.pad(values[:, 1::2] * 0.5, 1, 1) for values in powers])
        centre = [ops.pad(values[:, ::2], 0, 1 - self._length % 2) for values in powers]
        return centre, [half[:, 1:] for half in halves], [half[:, :-1] for half in halves]

    def aggregate_points(self, values: Array, count: int) -> PowerCoefficients:
        """Return `count` moments of the finest windows, from (rows, n) `values` at the points."""
        (centre,), (after,), (before,) = self._split([values])
        moments = [centre + after + before]
        for _ in range(count - 1):
            after = after * self._next
            before = before * self._previous
            moments.append(after + before)
        return ops.materialise(moments)

    def aggregate_moments(self, fine_level: PowerCoefficients) -> PowerCoefficients:
        """Return the moments of the coarse windows from those of the fine ones."""
        centre, after, before = self._split(fine_level)
        after = _shift_moments(after, self._next)
        before = _shift_moments(before, self._previous)
        return ops.materialise([a + b + c for a, b, c in zip(centre, after, before, strict=True)])

    def refine(self, coarse_level: PowerCoefficients, count: int = 3) -> PowerCoefficients:
        """Return the first `count` coefficients of the coarse quadratics at the fine centres."""
        left = _shift_quadratic(coarse_level, self._next)
        right = _shift_quadratic(coarse_level, self._previous)
        return ops.materialise(
            [self._merge(coarse_level[k], left[k], right[k]) for k in range(count)]
        )

    def interpolate(self, coarse_level: Array) -> Array:
        """Interpolate one value per coarse window to the fine windows."""
        return self._merge(coarse_level, coarse_level, coarse_level)

    def _merge(self, centre: Array, left: Array, right: Array) -> Array:
        return ops.interleave(centre, (left[:, :-1] + right[:, 1:]) * 0.5)[:, : self._length]


class WindowLevel:
    """One level's least squares, in the orthogonal polynomials 1, t − a and t² − b t − c."""

    def __init__(self, moments: PowerCoefficients) -> None:
        xp = ops.get_namespace(moments[0])
        (s0, s1, s2, s3, s4) = moments

        def invert_norm(norm: Array, scale: Array) -> Array:
            # With under three points a norm is zero but for rounding, so its term is dropped.
            is_resolved = (
                norm
                > 200 * ops.get_epsilon(norm) * scale
                + math.sqrt(ops.get_smallest_normal(norm)) ** 1.8
            )
            return xp.where(is_resolved, 1 / xp.where(is_resolved, norm, 1.0), 0.0)

        first = invert_norm(s0, s0)
        self._a = s1 * first
        self._mean_square = s2 * first
        variance = s2 - self._a * s1
        skew = s3 - self._a * s2
        second = invert_norm(variance, s2)
        self._b = skew * second
        self._c = self._mean_square - self._a * self._b
        self._norms = [s0, variance, s4 - self._mean_square * s2 - self._b * skew]
        self._inverses = [first, second, invert_norm(self._norms[2], s4)]
        self.has_data = first * s0
        """(1 or rows, windows): 1 for a window that contains data, and otherwise 0."""

    def compute_leverage(self, power: int) -> Array:
        """Return the approximate variance of the coefficient of t^power, for unit noise."""
        first, second, third = self._inverses
        if power:
            return second + self._b**2 * third if power == 1 else third
        return first + self._a**2 * second + self._c**2 * third

    def fit(self, moments: PowerCoefficients) -> PowerCoefficients:
        """Return the least-squares quadratics for data with these three `moments`."""
        (m0, m1, m2) = moments
        first, second, third = self._inverses
        curvature = (m2 - self._b * m1 - self._c * m0) * third
        slope = (m1 - self._a * m0) * second - self._b * curvature
        return ops.materialise(
            [m0 * first - self._a * slope - self._mean_square * curvature, slope, curvature]
        )

    def compute_energy(self, quadratic: PowerCoefficients) -> Array:
        """Return the (rows, windows) weighted sum of squares of `quadratic` over each window."""
        value, slope, curvature = quadratic
        (n0, n1, n2) = self._norms
        mean = value + self._a * slope + self._mean_square * curvature
        return n0 * mean**2 + n1 * (slope + self._b * curvature) ** 2 + n2 * curvature**2


class Detail(NamedTuple):
    """The difference between the quadratics of a level and the coarser one, and its energy."""

    quadratic: PowerCoefficients
    energy: Array


class Pyramid:
    """The windows over (1 or rows, n) increasing design points in [0, 1], finest first."""

    def __init__(self, x: Array, weights: Array) -> None:
        length = x.shape[1]
        self.unit = math.sqrt(length)
        # In these units the fourth powers of the longest and shortest distances fit in float32.
        self.transfers = [_LevelTransfer(x * self.unit)]
        moments = self.transfers[0].aggregate_points(weights, 5)
        self.levels = [WindowLevel(moments)]
        for _ in range(max(length.bit_length() - 4, 1)):
            self.transfers.append(_LevelTransfer(self.transfers[-1].centres))
            moments = self.transfers[-1].aggregate_moments(moments)
            self.levels.append(WindowLevel(moments))

    def analyse(self, weighted: Array) -> tuple[list[Detail], PowerCoefficients]:
        """Return the details of (rows, n) weights · y, finest first, and the coarsest fit."""
        moments = self.transfers[0].aggregate_points(weighted, 3)
        fit = self.levels[0].fit(moments)
        details = []
        for transfer, fine_level, coarse_level in zip(
            self.transfers[1:], self.levels, self.levels[1:], strict=False
        ):
            moments = transfer.aggregate_moments(moments)
            coarse = coarse_level.fit(moments)
            detail = [a - b for a, b in zip(fit, transfer.refine(coarse), strict=True)]
            details.append(Detail(detail, fine_level.compute_energy(detail)))
            fit = coarse
        return details, fit

    def synthesise(
        self, top: PowerCoefficients, details: list[Detail], filters: list[Array], power: int = 0
    ) -> Array:
        """Return the (rows, n) coefficient of t^power, with each detail scaled by its filter."""
        curve = top
        for transfer, detail, detail_filter in zip(
            self.transfers[:0:-1], details[::-1], filters[::-1], strict=True
        ):
            curve = [
                a + detail_filter * b
                for a, b in zip(transfer.refine(curve), detail.quadratic, strict=True)
            ]
        return self.transfers[0].refine(curve, power + 1)[power]

    def compute_window_means(self, values: Array) -> list[Array]:
        """Return the triangular window means of (rows, n) `values` at every level but the last."""
        means = []
        for transfer in self.transfers[:-1]:
            values = transfer.aggregate_points(values, 1)[0] * 0.5
            means.append(values)
        return means

    def accumulate(self, contributions: list[Array]) -> Array:
        """Interpolate the per-window `contributions` of all levels to (rows, n), and sum them."""
        summed = self.transfers[-1].interpolate(contributions[-1])
        for transfer, contribution in zip(
            self.transfers[-2::-1], contributions[-2::-1], strict=True
        ):
            summed = transfer.interpolate(summed + contribution)
        return summed
