"""Blend the spline and the local fit of a curve by their unbiased risk estimates."""

from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.result import Solution
from pinsker._curves.design import DesignPoints, HermiteInterpolator
from pinsker._curves.geometry import CurveGeometry
from pinsker._curves.local_fit import LocalFit, LocalSmoother, PyramidAnalysis
from pinsker._curves.noise.correlation import Correlation
from pinsker._curves.spline_fit import SplineFit, SplineSmoother, SplineSpectrum

# The local fit has weight ½ when its estimated risk is lower by _LOCAL_FIT_PENALTY standard errors.
# The weight reaches 0 and 1 at _BLEND_WIDTH times noise² on either side.
_LOCAL_FIT_PENALTY = 2.0
_BLEND_WIDTH = 15.0
# Where the finest-scale energy exceeds this many noise variances, the noise may be locally larger,
# so the local fit's gain there is discounted.
_MAX_FINE_SCALE_ENERGY = 4.0


class BlendWeights(NamedTuple):
    """(rows, 1) weights of the local fit."""

    estimate: Array
    band: Array
    """The weight without the penalty, which widens the band if the local fit has lower risk."""


def get_local_draw_width(length: int) -> int:
    """Return the number of normal variates per draw that `draw_local_errors` needs."""
    return 2 * length + 4


class FitBlender:
    """Blends fits at the (1 or rows, m) points `at`, or at the design points if it is None."""

    def __init__(self, design: DesignPoints, at: Array | None, periodic: bool) -> None:
        self._design = design
        self._interpolator = None if at is None else HermiteInterpolator(design, at, periodic)

    def compute_weights(
        self,
        y: Array,
        spline_solution: Solution,
        curve: Array,
        covariance_dof: Array,
        local: LocalFit,
        misspecification_weight: Array,
        fine_scale_energy: Array | None,
    ) -> BlendWeights:
        """Return the weights of `local` against the spline's (rows, n) `curve`, by SURE.

        `covariance_dof` is Σ cov(curve, y) / noise². The last two arguments are fields of
        `NoiseDiagnostics`.
        """
        xp = ops.get_namespace(y)
        deviation = local.curve - curve
        gains = self._design.weights * deviation * (2 * (y - local.curve) + deviation)
        if fine_scale_energy is not None:
            local_energy = (
                fine_scale_energy
                + ops.shift_columns(fine_scale_energy, 1)
                + ops.shift_columns(fine_scale_energy, -1)
            ) * (1 / 3)
            gains = gains / ops.clip_min(local_energy * (1 / _MAX_FINE_SCALE_ENERGY), 1.0)
        # The covariance penalty assumes known, normal noise. Otherwise it is raised by up to half.
        extra_dof = local.covariance_dof - covariance_dof
        risk_reduction = (
            ops.sum_last_axis(gains) / spline_solution.noise.level**2
            - 2 * extra_dof
            - misspecification_weight * ops.clip_min(extra_dof, 0.0)
        )
        # Correlated noise inflates the variance of the difference in risk.
        inflation = ops.clip_min(
            xp.maximum(
                covariance_dof / ops.clip_min(spline_solution.dof, 1.0),
                local.covariance_dof / local.dof,
            ),
            1.0,
        )
        risk_reduction = risk_reduction / inflation
        standard_error = 2 * xp.sqrt(2 * ops.clip_min(local.covariance_dof / inflation, 1.0))
        return BlendWeights(
            *(
                ops.smooth_step((risk_reduction - k * standard_error) / (2 * _BLEND_WIDTH) + 0.5)
                for k in (_LOCAL_FIT_PENALTY, 0)
            )
        )

    def __call__(
        self,
        spline_solution: Solution,
        design_values: Array,
        local: LocalFit,
        blend_weights: BlendWeights,
        dof_saturation: Array,
    ) -> Solution:
        """Return the blended solution, given the spline's (rows, n) `design_values`."""
        local_weight = blend_weights.estimate
        design = self._design
        deviation = local.output_values - design_values
        variance = local.variance
        if interpolator := self._interpolator:
            gap_variance, gap_weight = self._estimate_gap_variance(deviation, interpolator.distance)
            variance = (
                interpolator.interpolate_linear(variance)
                + (gap_variance + spline_solution.variance) * gap_weight
            )
            # In a gap the spline can be far from a rough curve. Its departure from the interpolant
            # is kept only if it is large relative to its standard error.
            departure = spline_solution.estimate - interpolator.interpolate_cubic(design_values)
            shrinkage = (
                4
                * spline_solution.variance
                / (4 * spline_solution.variance + departure**2 + ops.get_epsilon(departure) ** 2)
            )
            # A spline near its maximum degrees of freedom is unreliable inside gaps.
            shrinkage = shrinkage + dof_saturation * (1 - shrinkage)
            deviation = interpolator.interpolate_cubic(deviation) - shrinkage * departure
            variance = variance + (dof_saturation * departure) ** 2 / 2
        dof = ops.clip_max(local.dof / design.count, 1.0) * design.count
        return spline_solution._replace(
            estimate=spline_solution.estimate + local_weight * deviation,
            variance=(1 - local_weight)
            * (spline_solution.variance + blend_weights.band * deviation**2)
            + local_weight * variance,
            dof=(1 - local_weight) * spline_solution.dof + local_weight * dof,
            selected_parameter=local_weight,
        )

    def draw_local_errors(self, leverage: Array, normals: Array) -> Array:
        """Return (rows, draws, m) unit-variance errors, correlated over one local dof."""
        xp = ops.get_namespace(leverage)
        coordinates = 2 * ops.cumulative_sum(ops.clip_max(leverage, 1.0), exclusive=True)
        coordinates = (
            coordinates
            if self._interpolator is None
            else self._interpolator.interpolate_linear(coordinates)
        )
        first_index = xp.floor(xp.where(coordinates >= 0, coordinates, 0.0))
        taps = [ops.clipped_exp((coordinates - first_index + 1 - k) ** 2 * -1.6) for k in range(4)]
        scale = 1 / xp.sqrt(sum(tap**2 for tap in taps))
        return sum(
            ops.gather_draws(normals, ops.to_index(first_index + k)) * (tap * scale)[:, None, :]
            for k, tap in enumerate(taps)
        )

    def _estimate_gap_variance(self, deviation: Array, distance: Array) -> tuple[Array, Array]:
        """Return the (rows, 1) variance of unobserved detail, and its (rows, m) weight."""
        x = self._design.x
        present = self._design.get_mask(1)
        step_count = ops.clip_min(self._design.count - 1, 1.0)
        detail_variance = 2 * ops.sum_last_axis(deviation[:, 1:] ** 2 * present) / step_count
        step_variance = (
            ops.sum_last_axis((deviation[:, 1:] - deviation[:, :-1]) ** 2 * present) / step_count
        )
        drift = step_variance * (distance * ops.safe_divide(step_count, x[:, -1:] - x[:, :1])) ** 2
        return detail_variance, drift / (drift + detail_variance + ops.get_epsilon(x) ** 2)


class NoiseDiagnostics(NamedTuple):
    """Properties of the estimated noise other than its weights."""

    min_variance: Array
    """(rows, 1): a lower bound on the estimate of the noise's variance."""
    misspecification_weight: Array
    """(rows, 1): 0 for normal noise with known weights, rising to 1 otherwise."""
    variance_ratio: Array | None = None
    """Each value's own estimate of its variance, over the variance that the weights imply."""
    fine_scale_energy: Array | None = None
    """Each value's finest-scale energy over the noise variance; 0 for well-specified noise."""


class CurveAnalysis(NamedTuple):
    """The inputs of both fits. `y` and the diagnostics are in packed order."""

    y: Array
    analysis: PyramidAnalysis
    spectrum: SplineSpectrum
    rho: Correlation
    diagnostics: NoiseDiagnostics


class LocalAdapter:
    """Blends the fits of `spline` and `local`. `is_at_design` is True if `at` is the design."""

    def __init__(
        self,
        geometry: CurveGeometry,
        design: DesignPoints,
        spline: SplineSmoother,
        local: LocalSmoother,
        is_at_design: bool,
    ) -> None:
        self._geometry = geometry
        self._design = design
        self._spline = spline
        self._local = local
        self._blender = FitBlender(design, None if is_at_design else geometry.at, geometry.periodic)

    def __call__(
        self, curves: CurveAnalysis, fit: SplineFit, solution: Solution, normals: Array | None
    ) -> tuple[Solution, Array]:
        """Blend the spline's `solution` with the local fit. The draws keep variance 1.

        Also return the (rows, n) blended curve at the distinct points.
        """
        geometry = self._geometry
        spline = self._spline
        y, analysis, spectrum, rho, diagnostics = curves
        coefficients = fit.filter * spectrum.coefficients
        has_design_values = geometry.evaluates_at_design and not geometry.derivative
        values = design_values = self._design.pack(
            solution.estimate
            if has_design_values
            else spline.basis.synthesise(coefficients, geometry.splines)
        )
        local = self._local(analysis, solution.noise.level, rho, diagnostics.variance_ratio)
        if geometry.derivative:
            design_values = self._design.pack(
                spline.basis.synthesise(coefficients, geometry.derivative_splines)
            )
            local = self._differentiate_fit(
                local, curves._replace(y=y - values), design_values, fit, solution
            )

        misspecification_weight = ops.get_namespace(y).maximum(
            diagnostics.misspecification_weight, ops.clip_max(3 * abs(rho.lag_one), 1.0)
        )
        covariance_dof = spline.compute_dof(fit.filter, spectrum.noise_power)
        blend_weights = self._blender.compute_weights(
            y,
            solution,
            values,
            covariance_dof,
            local,
            misspecification_weight,
            diagnostics.fine_scale_energy,
        )
        solution = self._blender(
            solution, design_values, local, blend_weights, spline.compute_dof_saturation(fit)
        )
        fitted_values = self._design.unpack(
            values + blend_weights.estimate * (local.curve - values)
        )
        if normals is None:
            return solution, fitted_values
        local_draws = self._blender.draw_local_errors(self._local.compute_leverage(local), normals)
        local_weight = blend_weights.estimate[..., None]
        return solution._replace(
            centred_draws=ops.safe_sqrt(1 - local_weight) * solution.centred_draws
            + ops.safe_sqrt(local_weight) * local_draws
        ), fitted_values

    def _differentiate_fit(
        self,
        local: LocalFit,
        residuals: CurveAnalysis,
        derivative: Array,
        fit: SplineFit,
        solution: Solution,
    ) -> LocalFit:
        """Add to the spline's `derivative` that of a local fit to its `residuals`.

        Local quadratics underestimate the derivative of an oscillation, so the spline supplies most
        of it.
        """
        geometry = self._geometry
        analysis = self._local.analyse(residuals.y)
        detail = self._local(
            analysis,
            solution.noise.level,
            residuals.rho,
            residuals.diagnostics.variance_ratio,
            geometry.derivative,
        )
        variance = self._design.pack(
            self._spline.basis.synthesise_variance(fit.variance, geometry.derivative_splines)
        )
        return local._replace(
            output_values=derivative + detail.output_values, variance=variance + detail.variance
        )
