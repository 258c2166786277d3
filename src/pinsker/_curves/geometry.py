"""The observation points and output points of curves, and the B-splines evaluated at them."""

from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import DesignPoints, TiedPoints
from pinsker._curves.options import CurveOptions
from pinsker._curves.spline_basis import BSplines

# A gap of _MAX_GAP_RATIO times the span of the other points would leave them only a few spline
# segments. It is compressed to half that span.
_MAX_GAP_RATIO = 12
_MIN_POINTS_TO_COMPRESS = 24
# Phases are rounded to this fraction of a period, so that points whole periods apart are tied.
_PHASE_RESOLUTION = 2**20


class ScaledPoints(NamedTuple):
    """`x` mapped to [0, 1], and `at` under the same map. NaN and infinity are unchanged."""

    x: Array
    at: Array | None
    unit: Array
    """(..., 1): the distance in the user's `x` that maps to 1."""


@ops.jit_unless_eager_cpu
def standardise_points(
    x: Array, at: Array | None, period: Array | None, ordered: bool
) -> ScaledPoints:
    """Map (..., n) `x` and (m,) `at` to phases of `period`, or by the range of `x`."""
    xp = ops.get_namespace(x)
    shape = x.shape
    is_finite = xp.reshape(xp.isfinite(x), (-1, shape[-1]))
    flat_x = xp.reshape(x, is_finite.shape)
    finite_x = xp.where(is_finite, flat_x, ops.max_last_axis(xp.where(is_finite, flat_x, -xp.inf)))
    points = (
        finite_x
        if at is None
        else xp.concat([finite_x, at + xp.zeros_like(finite_x[:, :1])], axis=-1)
    )
    if period is None:
        points = _compress_end_gaps(points, finite_x if ordered else xp.sort(finite_x, axis=-1))
    points = points + ops.max_last_axis(-points[:, : shape[-1]])
    unit = (
        ops.max_last_axis(points[:, : shape[-1]])
        if period is None
        else period + xp.zeros_like(points[:, :1])
    )
    points = (
        points / xp.where(unit > 0, unit, 1.0)
        if period is None
        else _compute_phases(points, period)
    )
    x = xp.reshape(xp.where(is_finite, points[:, : shape[-1]], flat_x), shape)
    at = None if at is None else xp.reshape(points[:, shape[-1] :], (*shape[:-1], -1))
    return ScaledPoints(x, at, xp.reshape(unit, (*shape[:-1], 1)))


def _compute_phases(x: Array, period: Array) -> Array:
    """Return `x` modulo `period` as a rounded fraction in [0, 1)."""
    xp = ops.get_namespace(x)
    phases = (x % period) / period
    rounding = xp.round(phases * _PHASE_RESOLUTION) % _PHASE_RESOLUTION / _PHASE_RESOLUTION - phases
    return xp.where(xp.isfinite(x), phases + ops.stop_gradient(rounding), x)


def _compress_end_gaps(values: Array, sorted_x: Array) -> Array:
    """Map (rows, m) `values` piecewise linearly, to compress extreme end gaps in `sorted_x`."""
    xp = ops.get_namespace(values)
    steps = ops.pad(sorted_x[:, 1:] - sorted_x[:, :-1], 0, 1)
    # Only gaps that cut off a few points at an end are shortened. Interior gaps stay.
    length = steps.shape[1]
    left_count = ops.arange(1, length + 1, steps)
    is_end_gap = (xp.minimum(left_count, length - left_count) <= 1 + 0.02 * length) & (
        20 * steps > ops.sum_last_axis(steps)
    )
    inner_span = ops.sum_last_axis(xp.where(is_end_gap, 0.0, steps))
    is_compressed = (
        is_end_gap
        & (steps > _MAX_GAP_RATIO * inner_span)
        & (inner_span > 0)
        & (ops.sum_last_axis(ops.cast_mask(steps > 0, steps)) >= _MIN_POINTS_TO_COMPRESS)
    )

    def compress_values() -> Array:
        slopes = xp.where(is_compressed, ops.safe_divide(inner_span / 2, steps), 1.0)
        left_index = ops.clip_min(
            xp.astype(ops.search_sorted_rows(sorted_x, values), steps.dtype) - 1, 0.0
        )
        left, start, slope = (
            ops.gather(each, ops.to_index(left_index))
            for each in (sorted_x, ops.cumulative_sum(steps * slopes, exclusive=True), slopes)
        )
        return xp.where(
            xp.any(is_compressed, axis=-1, keepdims=True), start + (values - left) * slope, values
        )

    return ops.cond(xp.any(is_compressed), compress_values, lambda: values)


class CurveGeometry:
    """The finite (1 or rows, n) points `x` and (1 or rows, m) points `at`, with their B-splines."""

    def __init__(self, x: Array, at: Array | None, rows: int, options: CurveOptions) -> None:
        self.segments = segments = options.segments
        self.full_segments = options.full_segments
        self.derivative = derivative = options.derivative
        self.periodic = options.periodic
        ordered = options.ordered
        self.ties = None if ordered else TiedPoints(x)
        self.x = x if self.ties is None else self.ties.x
        self.at = x if at is None else at
        self.evaluates_at_design = ordered and at is None
        """Whether the output points are the design points, in the same order."""
        self.splines = BSplines(self.x, segments, rows)
        self.derivative_splines = (
            BSplines(self.x, segments, rows, derivative) if derivative else self.splines
        )
        self.output_splines = (
            self.derivative_splines
            if self.evaluates_at_design
            else BSplines(self.at, segments, rows, derivative)
        )


class ValueOrder:
    """Sorts the values of curves by x and moves their gaps to the end, without merging ties."""

    def __init__(self, geometry: CurveGeometry, weights: Array, is_complete: bool) -> None:
        self._ties = ties = geometry.ties
        value_count = ops.clip_min(ops.sum_last_axis(ops.cast_mask(weights > 0, weights)), 1.0)
        total_weight = ops.clip_min(ops.sum_last_axis(weights), ops.get_epsilon(weights))
        self.mean_weight = total_weight / value_count
        x = geometry.x if ties is None else ties.sorted
        self.design = DesignPoints(x, self._sort(weights / self.mean_weight), is_complete)
        """The packed points, whose weights have mean 1."""

    def _sort(self, values: Array) -> Array:
        return values if self._ties is None else ops.gather(values, self._ties.order)

    def pack(self, values: Array) -> Array:
        """Reorder (rows, n) `values` from the order of the data to that of `design`."""
        return self.design.pack(self._sort(values))

    def unpack(self, values: Array) -> Array:
        """Invert `pack` for (rows, n) `values`. A gap takes the preceding value."""
        values = self.design.unpack(values)
        return values if self._ties is None else ops.gather(values, self._ties.ranks)
