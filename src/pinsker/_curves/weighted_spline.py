"""The spline of a block of curves with known weights: ties, projection and uncertainty."""

from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import DesignPoints
from pinsker._curves.geometry import CurveGeometry
from pinsker._curves.spline_fit import SplineFit, SplineSmoother


class SplineProjection(NamedTuple):
    """A block of curves, minus their means, in the spline basis."""

    mean: Array
    """(rows, 1): the weighted mean."""
    y: Array
    """(rows, n): the centred values, with ties merged, in packed order."""
    coefficients: Array
    residual_sums: tuple[Array, Array]
    """Σ e_i² and Σ e_i e_(i+1) of the weighted residuals outside the basis."""
    replicate_sum_squares: Array
    """(rows, 1): the weighted sum of squares within ties."""


class WeightedSpline:
    """The spline basis for (1 or rows, n) `weights`. `is_complete` is True if no weight is 0."""

    def __init__(self, geometry: CurveGeometry, weights: Array, is_complete: bool) -> None:
        self.geometry = geometry
        value_count = ops.sum_last_axis(ops.cast_mask(weights > 0, weights))
        total_weight = ops.clip_min(ops.sum_last_axis(weights), ops.get_epsilon(weights))
        self.mean_weight = total_weight / ops.clip_min(value_count, 1.0)
        self._weights = self._merged_weights = weights / self.mean_weight
        if geometry.ties is not None:
            self._merged_weights = geometry.ties.sum_by_point(self._weights)
            is_complete = False
        self.design = DesignPoints(geometry.x, self._merged_weights, is_complete)
        self.is_at_design = is_complete and geometry.evaluates_at_design
        """Whether the output points are the packed design points."""
        self.replicate_count = value_count - self.design.count
        # Replicates may be duplicated rows, so they estimate the noise only if points are few.
        self.replicate_weight = ops.smooth_step((24 - self.design.count) / 12)
        self.smoother = SplineSmoother(
            geometry,
            self._merged_weights,
            self.design.count,
            self.replicate_weight * self.replicate_count,
        )

    def project(self, y: Array) -> SplineProjection:
        """Project the (rows, n) values `y`, in the order of the data, onto the basis."""
        ties = self.geometry.ties
        total_weight = ops.clip_min(ops.sum_last_axis(self._weights), 1.0)
        mean = ops.sum_last_axis(y * self._weights) / total_weight
        y = y - mean
        replicate_sum_squares = ops.get_namespace(y).zeros_like(mean)
        if ties is not None:
            y, replicate_sum_squares = ties.merge_values(y, self._weights, self._merged_weights)
        coefficients, residuals = self.smoother.basis.analyse(y)
        residuals = self.design.pack(residuals) * ops.safe_sqrt(self.design.weights)
        residual_sums = (
            ops.dot(residuals, residuals) + self.replicate_weight * replicate_sum_squares,
            ops.dot(residuals[:, 1:], residuals[:, :-1]),
        )
        return SplineProjection(
            mean, self.design.pack(y), coefficients, residual_sums, replicate_sum_squares
        )

    def synthesise_values(self, coefficients: Array) -> Array:
        """Return the spline with these `coefficients` at each value, in the order of the data."""
        return self.expand_ties(self.smoother.basis.synthesise(coefficients, self.geometry.splines))

    def expand_ties(self, values: Array) -> Array:
        """Map (rows, n) `values` at the distinct points to the order of the data."""
        ties = self.geometry.ties
        return values if ties is None else ops.gather(values, ties.point_indices)

    def average_ties(self, values: Array | None) -> Array | None:
        """Return the packed weighted means of (rows, n) `values` at the distinct points."""
        if values is not None and (ties := self.geometry.ties) is not None:
            sums = ties.sum_by_point(values * self._weights)
            values = sums * ops.safe_divide(1.0, self._merged_weights)
        return None if values is None else self.design.pack(values)

    def compute_uncertainty(self, fit: SplineFit, normals: Array | None) -> tuple[Array, Array]:
        """Return the (rows, m) variance of `fit`, and draws of variance 1 if `normals` is given."""
        basis = self.smoother.basis
        splines = self.geometry.output_splines
        variance = basis.synthesise_variance(fit.variance, splines)
        draws = None
        if normals is not None:
            draws = basis.draw(fit.variance, normals[..., : fit.filter.shape[1]], splines)
            draws = draws * ops.safe_sqrt(ops.safe_divide(1.0, variance))[:, None, :]
        if not (self.is_at_design or self.geometry.periodic):
            variance = variance + self._compute_extrapolation_variance(fit)
        return variance, draws

    def _compute_extrapolation_variance(self, fit: SplineFit) -> Array:
        """Return the (rows, m) variance of linear extrapolation, due to unobserved curvature."""
        at = self.geometry.at
        segments = self.geometry.segments
        first = self.design.x[:, :1]
        last = self.design.x[:, -1:]
        distance = (ops.clip_min(first - at, 0.0) + ops.clip_min(at - last, 0.0)) * segments
        mean_roughness = fit.roughness / ops.clip_min((last - first) * segments, 1.0)
        if not (order := self.geometry.derivative):
            return (
                distance * distance**2 * (mean_roughness * distance / 4 + fit.prior_roughness / 3)
            )
        slope = distance * (mean_roughness * distance + fit.prior_roughness)
        variance = slope if order == 1 else mean_roughness * ops.clip_max(distance, 1.0)
        return variance * float(segments) ** (2 * order)
