"""Residuals that need no fit: pseudo-residuals from four neighbours, and third differences."""

from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import DesignPoints
from pinsker._noise.robust_scale import estimate_robust_variance

# A true peak departs from the neighbours' parabola in proportion to its curvature, and a jump in
# proportion to their own residuals. These factors turn each into a variance allowed to the
# residual.
_CURVATURE_FACTOR = 0.5
_DISCONTINUITY_FACTOR = 0.8


class NeighbourValues(NamedTuple):
    """One (rows, n) array for each of the four neighbours of a point, in the order of x."""

    first: Array
    second: Array
    third: Array
    fourth: Array

    def sum(self) -> Array:
        return (self.first + self.second) + (self.third + self.fourth)

    def dot(self, other: "NeighbourValues") -> Array:
        return NeighbourValues(*(a * b for a, b in zip(self, other, strict=True))).sum()


class PseudoResiduals(NamedTuple):
    """(rows, n) prediction errors from the neighbours, scaled to the noise variance."""

    line: Array
    """From their least-squares line."""
    quadratic: Array
    """From their least-squares quadratic, which leaks less of the signal."""


class LocalRoughness(NamedTuple):
    """(rows, n) sums of squares that measure the roughness of the signal around each value."""

    line_sum_squares: Array
    """The neighbours' residuals from their line: χ² with 2 degrees of freedom under noise alone."""
    curvature_variance: Array
    """The variance that this roughness adds to the quadratic pseudo-residual."""
    one_sided_sum_squares: Array
    """The scatter of the value and its two neighbours on one side, whichever side gives less."""


class Neighbours(NamedTuple):
    """The neighbours of each point, and the orthogonal polynomials 1, t and q over them."""

    indices: NeighbourValues
    t: NeighbourValues
    q: NeighbourValues
    inverse_slope_norm: Array
    """1 / Σ t²."""
    inverse_curvature_norm: Array
    """1 / Σ q²."""
    t_centre: Array
    q_centre: Array
    scales: PseudoResiduals
    """One over the standard deviations of the residuals, for noise of 1."""
    precision: Array
    """One over the mean noise variance of the neighbours."""

    def _project_differences(self, y: Array) -> tuple[NeighbourValues, Array, Array, Array]:
        differences = NeighbourValues(
            *ops.materialise([y - ops.gather(y, index) for index in self.indices])
        )
        return (
            differences,
            differences.sum() * 0.25,
            differences.dot(self.t),
            differences.dot(self.q),
        )

    def compute_residuals(self, y: Array) -> PseudoResiduals:
        """Return the pseudo-residuals of packed (rows, n) `y`."""
        _, mean, slope, curvature = self._project_differences(y)
        line = mean + slope * (self.t_centre * self.inverse_slope_norm)
        quadratic = line + curvature * (self.q_centre * self.inverse_curvature_norm)
        return PseudoResiduals(line * self.scales.line, quadratic * self.scales.quadratic)

    def measure_roughness(self, y: Array) -> LocalRoughness:
        """Return the roughness of packed (rows, n) `y` around each value."""
        differences, mean, slope, curvature = self._project_differences(y)
        scatter = ops.clip_min(
            differences.dot(differences)
            - 4 * mean * mean
            - slope * slope * self.inverse_slope_norm,
            0.0,
        )
        curvature_sum_squares = curvature * curvature * self.inverse_curvature_norm
        leverage = self.q_centre**2 * self.inverse_curvature_norm
        curvature_variance = (
            _CURVATURE_FACTOR * leverage * curvature_sum_squares
            + _DISCONTINUITY_FACTOR
            * (leverage + 0.3)
            * ops.clip_min(scatter - curvature_sum_squares, 0.0)
        )
        left, right = (a * (a - b) + b * b for a, b in (differences[:2], differences[2:]))
        one_sided_sum_squares = ops.get_namespace(y).minimum(left, right) * (2 / 3 * self.precision)
        return LocalRoughness(
            scatter * self.precision,
            curvature_variance * self.scales.quadratic**2,
            one_sided_sum_squares,
        )


def _find_neighbour_indices(design: DesignPoints, inlier_mask: Array | None) -> NeighbourValues:
    """Return the indices of two inliers on each side of each point, or of four at an end."""
    xp = ops.get_namespace(design.x)
    order = (
        None
        if inlier_mask is None
        else xp.argsort(xp.astype(inlier_mask < 0.5, xp.int8), axis=-1, stable=True)
    )
    inlier_mask = design.get_mask(0) if inlier_mask is None else inlier_mask
    left_count = ops.cumulative_sum(inlier_mask, exclusive=True)
    count = ops.sum_last_axis(inlier_mask)
    first = ops.clip_min(xp.minimum(left_count - 2, count - 4 - inlier_mask), 0.0)
    first, left_count, is_inlier = map(ops.to_index, (first, left_count, inlier_mask))
    ranks = (xp.where(first + k >= left_count, is_inlier, 0) + (first + k) for k in range(4))
    indices = (xp.minimum(rank, ops.to_index(ops.clip_min(count - 1, 0.0))) for rank in ranks)
    return NeighbourValues(
        *(index if order is None else ops.gather(order, index) for index in indices)
    )


def find_neighbours(design: DesignPoints, inlier_mask: Array | None = None) -> Neighbours:
    """Return the nearest neighbours of each design point, among `inlier_mask` if it is given."""
    indices = _find_neighbour_indices(design, inlier_mask)
    offsets = NeighbourValues(*(ops.gather(design.x, index) - design.x for index in indices))
    scale = ops.safe_divide(1.0, offsets.fourth - offsets.first)
    centre = offsets.sum() * 0.25
    t = NeighbourValues(*ops.materialise([(offset - centre) * scale for offset in offsets]))
    t_centre = -centre * scale
    squares = NeighbourValues(*(each * each for each in t))
    mean_square = squares.sum() * 0.25
    inverse_slope_norm = ops.safe_divide(0.25, mean_square)
    skew = squares.dot(t) * inverse_slope_norm
    *q, q_centre = ops.materialise([each * (each - skew) - mean_square for each in (*t, t_centre)])
    norm = NeighbourValues(*q).dot(NeighbourValues(*q))
    # Neighbours at only two distinct x do not determine a curvature.
    inverse_curvature_norm = ops.cast_mask(norm > 100 * ops.get_epsilon(norm), norm) / (
        norm + ops.get_epsilon(norm)
    )

    # The line weights the neighbours about equally, and the parabola mostly the inner two.
    own_variance = ops.safe_divide(1.0, design.weights)
    neighbour_variances = NeighbourValues(*(ops.gather(own_variance, index) for index in indices))
    mean = neighbour_variances.sum() * 0.25
    inner = (neighbour_variances.second + neighbour_variances.third) * 0.5
    leverage = 0.25 + t_centre * t_centre * inverse_slope_norm
    variances = (
        own_variance + leverage * mean,
        own_variance + (leverage + q_centre * q_centre * inverse_curvature_norm) * inner,
    )
    scales = PseudoResiduals(
        *(ops.safe_sqrt(ops.safe_divide(design.get_mask(0), variance)) for variance in variances)
    )
    return Neighbours(
        indices,
        t,
        NeighbourValues(*q),
        inverse_slope_norm,
        inverse_curvature_norm,
        t_centre,
        q_centre,
        scales,
        ops.safe_divide(1.0, mean),
    )


class ThirdDifferences:
    """Third divided differences, which vanish on a quadratic, scaled to the noise's variance."""

    def __init__(self, design: DesignPoints) -> None:
        x = design.x
        self.present = design.get_mask(3)
        steps = x[:, 1:] - x[:, :-1]
        scale = ops.safe_divide(1.0, _slice_windows(x, 4)[3] - _slice_windows(x, 4)[0])
        a, b, c = (step * scale for step in _slice_windows(steps, 3))
        weights = [-b * c * (b + c), c * (a + b), -a * (b + c), a * b * (a + b)]
        variances = _slice_windows(ops.safe_divide(1.0, design.weights), 4)
        variance = sum(w**2 * v for w, v in zip(weights, variances, strict=True))
        self._weights = [
            w * ops.safe_sqrt(ops.safe_divide(self.present, variance)) for w in weights
        ]

    def estimate_variance(self, y: Array, power: Array) -> tuple[Array, Array]:
        """Return a robust (rows, 1) noise variance of packed `y`, and its log's standard error.

        `power` is the variance of a difference, relative to that under white noise.
        """
        xp = ops.get_namespace(y)
        energy = (
            sum(w * window for w, window in zip(self._weights, _slice_windows(y, 4), strict=True))
            ** 2
        )
        # Zero differences, as in counts and rounded or clipped data, are left out of the estimate.
        # Only if nearly all are zero are the data taken to be noiseless.
        is_nonzero = xp.where(energy > (16 * ops.get_epsilon(y)) ** 2, self.present, 0.0)
        count = ops.clip_min(ops.sum_last_axis(self.present), 0.01)
        noiseless_weight = ops.smooth_step(3 - 20 * ops.sum_last_axis(is_nonzero) / count)
        mask = is_nonzero + noiseless_weight * (self.present - is_nonzero)
        # The padding serves a curve too short to have any difference.
        variance = estimate_robust_variance(
            ops.pad(energy, 0, 1) + ops.get_epsilon(y) ** 2, ops.pad(mask, 0, 1)
        )
        return variance / power, xp.sqrt(6 / count) + 8 / count


def _slice_windows(values: Array, length: int) -> list[Array]:
    """Return element k of every sliding window of `length` columns, for each k."""
    size = values.shape[1]
    return [
        values[:, min(k, size) : min(k, size) + max(size - length + 1, 0)] for k in range(length)
    ]
