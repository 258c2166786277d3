"""The distinct observation points of curves, and interpolation between them."""

from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array


class TiedPoints:
    """Sorts (1 or rows, n) points and merges equal ones. Unused trailing entries get weight 0."""

    def __init__(self, x: Array) -> None:
        xp = ops.get_namespace(x)
        # Shuffle tied points: tables often sort their values, which would look like a trend.
        shuffle = xp.asarray(
            np.random.default_rng(0).permutation(x.shape[1]), device=ops.get_device(x)
        )
        self.order = ops.gather(
            shuffle[None, :], xp.argsort(ops.take(x, shuffle), axis=-1, stable=True)
        )
        self.ranks = xp.argsort(self.order, axis=-1)
        self.sorted = ops.gather(x, self.order)
        is_new_point = ops.pad(ops.cast_mask(self.sorted[:, 1:] > self.sorted[:, :-1], x), 1, 0)
        point_indices = ops.cumulative_sum(is_new_point)
        """(1 or rows, n): the index of the distinct point of each `x`."""
        self.point_indices = ops.gather(ops.to_index(point_indices), self.ranks)
        """The design point of each x."""
        first = ops.search_sorted_rows(point_indices, ops.arange(0, x.shape[1], x)[None, :] - 0.5)
        self.x = ops.gather(xp.concat([self.sorted, self.sorted[:, -1:]], axis=-1), first)

    def sum_by_point(self, values: Array) -> Array:
        """Return the (rows, n) sum of `values` at each distinct point."""
        return ops.sum_by_bin(values, self.point_indices, values.shape[1])

    def merge_values(self, y: Array, weights: Array, merged_weights: Array) -> tuple[Array, Array]:
        """Return the (rows, n) weighted mean at each point, and the (rows, 1) scatter about it."""
        means = self.sum_by_point(weights * y) * ops.safe_divide(1.0, merged_weights)
        return means, ops.sum_last_axis(weights * (y - ops.gather(means, self.point_indices)) ** 2)


class DesignPoints:
    """The points with positive weight, packed at the start of each row in increasing order.

    `x` holds (1 or rows, n) increasing points, and `weights` is 0 at gaps. `is_complete` is True if
    it is known that there are no gaps.
    """

    def __init__(self, x: Array, weights: Array, is_complete: bool) -> None:
        xp = ops.get_namespace(x)
        self.points = x
        self.present = xp.astype(weights > 0, x.dtype)
        self.count = ops.sum_last_axis(self.present)
        self._order = (
            None
            if is_complete
            else xp.argsort(xp.astype(weights <= 0, xp.int8), axis=-1, stable=True)
        )
        self.weights = self.pack(weights)
        last = xp.max(x * self.present, axis=-1, keepdims=True)
        self.x = xp.where(self.weights > 0, self.pack(x), last)

    def pack(self, values: Array) -> Array:
        """Reorder (rows, n) `values` so that those at gaps come last."""
        return values if self._order is None else ops.gather(values, self._order)

    def unpack(self, values: Array) -> Array:
        """Invert `pack` for (rows, n) `values`. A gap takes the preceding value."""
        if self._order is None:
            return values
        return ops.gather(
            values, ops.to_index(ops.clip_min(ops.cumulative_sum(self.present) - 1, 0.0))
        )

    def get_mask(self, margin: int) -> Array:
        """Return a (1 or rows, n − margin) mask of the points with at least `margin` successors."""
        ranks = ops.arange(margin, max(self.x.shape[1], margin), self.x)
        return ops.get_namespace(ranks).astype(ranks < self.count, ranks.dtype)


class HermiteInterpolator:
    """Cubic Hermite interpolation from the design, with slopes from local quadratics.

    Over a gap more than twice the adjacent step, the slopes approach that of the chord, so the
    cubic is nearly a line.

    Past the ends the last value holds, unless the curve is `periodic` on [0, 1].
    """

    def __init__(self, design: DesignPoints, at: Array, periodic: bool = False) -> None:
        xp = ops.get_namespace(at)
        count = ops.clip_min(design.count, 1.0)
        cumulative_count = ops.pad(ops.cumulative_sum(design.present), 1, 0)
        rank = ops.gather(cumulative_count, ops.search_sorted_rows(design.points, at)) - 1
        ranks = [rank + k for k in range(-1, 3)]
        valid_ranks = [
            r % count if periodic else xp.minimum(ops.clip_min(r, 0.0), count - 1) for r in ranks
        ]
        self._node_indices = [ops.to_index(r) for r in valid_ranks]
        period_offsets = [xp.floor((r + 0.5) / count) if periodic else 0.0 for r in ranks]
        x0, x1, x2, x3 = (
            ops.gather(design.x, n) + k
            for n, k in zip(self._node_indices, period_offsets, strict=True)
        )
        t = ops.clip_max(ops.clip_min(ops.safe_divide(at - x1, x2 - x1), 0.0), 1.0)
        self._t = t
        self._steps = x1 - x0, x2 - x1, x3 - x2
        self.distance = xp.minimum(abs(at - x1), abs(x2 - at))
        """(1 or rows, m): the distance from each point of `at` to the nearest design point."""

    def interpolate_cubic(self, values: Array) -> Array:
        """Interpolate packed (rows, n) `values` to (rows, m)."""
        xp = ops.get_namespace(values)
        t = self._t
        left_step, step, right_step = self._steps
        a, b, c, d = (ops.gather(values, index) for index in self._node_indices)

        def get_excess_slope(outer_change: Array, outer_step: Array) -> Array:
            weight = ops.safe_divide(xp.minimum(step, 2 * outer_step), step + outer_step)
            return weight * (outer_change * ops.safe_divide(step, outer_step) - (c - b))

        left = get_excess_slope(b - a, left_step)
        right = get_excess_slope(d - c, right_step)
        return b + t * (c - b + (1 - t) * ((1 - t) * left - t * right))

    def interpolate_linear(self, values: Array) -> Array:
        """Interpolate packed (rows, n) `values` linearly, which keeps a variance positive."""
        left, right = (ops.gather(values, node) for node in self._node_indices[1:3])
        return left + self._t * (right - left)

    def compute_step_variance(self, values: Array) -> Array:
        """Return the (rows, m) variance of a step located uniformly between two design points."""
        left, right = (ops.gather(values, node) for node in self._node_indices[1:3])
        return self._t * (1 - self._t) * (right - left) ** 2


class AdditiveComponent(NamedTuple):
    """A seasonal or step component of each curve in a block."""

    values: Array
    """(rows, n): its values at the design points."""
    output_values: Array
    """(rows, m): its values or derivative at the output points."""
    variance: Array
    """(rows, m): the variance of `output_values`."""
    dof: Array


def make_zero_component(y: Array, at: Array, *_: Array) -> AdditiveComponent:
    """Return a zero component for (rows, n) `y` and (1 or rows, m) `at`."""
    zero = 0 * y[:, :1]
    return AdditiveComponent(ops.get_namespace(y).zeros_like(y), zero * at, zero * at, zero)
