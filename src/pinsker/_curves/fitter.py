"""Fit one block of curves: scale it, fit the candidate models, and build the `Fit`."""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.batching import BlockScaler, undo_whitening
from pinsker._core.model import Noise, Status, get_noise_floor
from pinsker._core.result import Fit, Solution, rescale_variance
from pinsker._curves.blend import NoiseDiagnostics
from pinsker._curves.design import AdditiveComponent, HermiteInterpolator
from pinsker._curves.geometry import CurveGeometry, ValueOrder
from pinsker._curves.models.candidate import CurveData
from pinsker._curves.models.selection import select_model
from pinsker._curves.models.skewed import VARIANCE_POWERS, fit_family_model
from pinsker._curves.noise.estimation import CurveNoiseEstimator, NoiseSearchOptions
from pinsker._curves.noise.quantisation import Quantisation, make_null_quantisation
from pinsker._curves.options import CurveOptions
from pinsker._curves.solver import CurveBlock, CurveSolver, SolverOptions, SolverResult
from pinsker._curves.spline_fit import compute_bandwidth
from pinsker._noise.model_selection import MIN_RESIDUAL_COUNT
from pinsker.rules import Rule

# The prior log odds on correlated noise: by default, and if the user asks for an estimate.
_CORRELATION_LOG_ODDS = {"auto": 2.5, "estimate": 7.0, "given": None}
# Under `jit`, a shared basis is worth its compile time only for this many curves.
_MIN_CURVES_FOR_SHARED_BASIS = 64


class _BlockResult(NamedTuple):
    """The fit of a block in scaled units. The (rows, n) arrays are in the order of the data."""

    solution: Solution
    weights: Array
    """The weights by which `solution.log_evidence` is whitened."""
    noise_profile: Array | float
    """The noise of each value, relative to `solution.noise`."""
    outlier_probability: Array
    quantisation: Quantisation
    is_nonnegative: Array | bool = False


class CurveFitter:
    """Fits blocks of curves, and holds the basis and estimator that the whole batch shares.

    `x` and `weights` are (..., n), and `at` is (..., m) or None. `is_complete` is True if no weight
    is 0, and `curve_count` is the size of the batch.
    """

    def __init__(
        self,
        x: Array,
        at: Array | None,
        weights: Array,
        is_complete: bool,
        curve_count: int,
        rule: Rule | None,
        options: CurveOptions,
    ) -> None:
        xp = ops.get_namespace(x)
        self._options = options
        # `rule` implies a linear filter, so only the requested noise features are estimated.
        is_default = rule is None
        has_bandwidth = options.has_bandwidth
        self._estimates_noise = is_default or bool(options.robust) or options.is_count_family
        robust = options.robust if is_default else bool(options.robust)
        self._search = NoiseSearchOptions(
            robust,
            is_default and not options.has_noise,
            is_default,
            is_default and not has_bandwidth,
        )
        self._method = SolverOptions(
            rule, is_default and not has_bandwidth, _CORRELATION_LOG_ODDS[options.correlation]
        )
        self._has_row_gaps = options.gaps in ("own", "unknown")
        self._is_complete = is_complete and not self._has_row_gaps
        self.may_need_row_basis = (
            self._estimates_noise
            or self._has_row_gaps
            or not (ops.is_shared(weights) and ops.is_shared(x))
        )
        """Whether a row may have weights or points that differ from the shared ones."""
        self._geometry = self._order = self._estimator = self._solver = None
        if not ops.is_shared(x):
            return
        x, at = (None if each is None else xp.reshape(each, (1, -1)) for each in (x, at))
        self._geometry = CurveGeometry(x, at, curve_count, options)
        if not ops.is_shared(weights):
            return
        weights = xp.reshape(weights, (1, -1))
        if not self._has_row_gaps:
            self._order = ValueOrder(self._geometry, weights, is_complete)
        if options.family in VARIANCE_POWERS:
            return
        if self._estimates_noise and self._order is not None:
            self._estimator = CurveNoiseEstimator(self._geometry, self._order, self._search)
        if not self.may_need_row_basis or (
            is_default
            and curve_count >= (_MIN_CURVES_FOR_SHARED_BASIS if ops.is_jit_backend(x) else 2)
        ):
            self._solver = CurveSolver(self._geometry, weights, is_complete, self._method)

    @property
    def workspace(self) -> int:
        """The array width per row, for sizing blocks whose rows may each need a basis."""
        is_row_basis_rare = self._solver is not None and not self._has_row_gaps
        return (
            self.may_need_row_basis * self._options.segments**2 // (16 if is_row_basis_rare else 4)
        )

    def __call__(
        self,
        y: Array,
        noise: Array | None,
        given_weights: Array,
        profile: Array,
        x: Array,
        at: Array | None,
        rho: Array | None,
        bandwidth: Array | None,
        valid: Array,
        normals: Array | None,
    ) -> Fit:
        """Fit a (rows, n) block `y`, and return the result in the units of `y`.

        A value has the standard deviation `noise / sqrt(given_weights)`, and `noise * profile` is
        the level to report. `rho`, `bandwidth` and `valid` are (1 or rows, 1).
        """
        xp = ops.get_namespace(y)
        options = self._options
        weights = xp.where(xp.isnan(y), 0.0, given_weights) if self._has_row_gaps else given_weights
        present = weights > 0
        y = y if self._is_complete else xp.where(present, y, 0.0)
        geometry = self._geometry or CurveGeometry(x, at, y.shape[0], options)
        # Gaps hold 0, which the gamma family would reject.
        checked = xp.where(present, y, 1.0) if options.family == "gamma" else y
        valid = options.constraints.compute_valid_mask(y=checked) & valid
        x_range = ops.max_last_axis(xp.where(present, x, 0.0)) + ops.max_last_axis(
            xp.where(present, -x, -1.0)
        )
        has_enough_values = (x_range > 0) & (
            ops.sum_last_axis(ops.cast_mask(present, y)) >= options.min_value_count
        )
        usable = valid & has_enough_values
        # The size of one event bounds the unit below, in case all counts are 0.
        scaler = BlockScaler(y, noise, usable, profile**-2 if options.is_count_family else None)
        # An invalid curve is fitted as zeros, since NaN is not a valid index. Its NaN unit restores
        # the NaN.
        y = xp.where(usable, scaler.y, 0.0)
        zero = xp.zeros_like(scaler.unit)
        noise = None if noise is None else xp.where(usable, scaler.noise, 1.0)
        rho = None if rho is None else xp.where(usable, rho, 0.0)
        block = CurveBlock(
            y,
            noise,
            zero + 1 if rho is None else rho,
            NoiseDiagnostics(zero, zero),
            bandwidth,
            normals,
        )

        order = self._order or ValueOrder(geometry, weights, self._is_complete)
        if options.family in VARIANCE_POWERS:
            result = self._fit_family(geometry, order, block)
        elif self._estimates_noise:
            family = self._get_family_quantisation(xp.where(usable, scaler.unit, 1.0), profile)
            result = self._fit_adaptive(geometry, order, block, weights, given_weights, family)
        else:
            solution = self._solve(geometry, block, weights, given_weights).solution
            result = _BlockResult(
                solution, weights, 1.0, xp.zeros_like(y), make_null_quantisation(y)
            )

        profile = profile * result.noise_profile + xp.zeros_like(y)
        fit = undo_whitening(
            scaler.restore(result.solution), ops.safe_sqrt(result.weights), profile
        )
        too_few = (valid & ~has_enough_values)[:, 0]
        fit = fit._replace(
            status=xp.where(too_few, int(Status.TOO_FEW), fit.status),
            outliers=(result.outlier_probability > 0.5) & present,
        )
        if options.derivative:
            return fit
        output_noise = fit.noise
        if at is not None:
            interpolator = HermiteInterpolator(order.design, geometry.at, options.periodic)
            output_noise = interpolator.interpolate_linear(order.pack(fit.noise))
        # Squaring in scaled units avoids overflow.
        variance = (fit.stderr / scaler.unit) ** 2 + (output_noise / scaler.unit) ** 2
        fit = fit._replace(prediction_stderr=ops.safe_sqrt(variance) * scaler.unit)
        return self._clip_to_bounds(fit, result, scaler.unit)

    def _fit_adaptive(
        self,
        geometry: CurveGeometry,
        order: ValueOrder,
        block: CurveBlock,
        weights: Array,
        given_weights: Array,
        family: Quantisation | None,
    ) -> _BlockResult:
        """Estimate the noise model, fit the curves with it, and compare the other models."""
        xp = ops.get_namespace(block.y)
        estimator = self._estimator or CurveNoiseEstimator(geometry, order, self._search)
        estimated = estimator(block.y, block.noise, family)
        component = estimated.component
        is_given = self._options.correlation == "given"
        adjusted = block._replace(
            y=block.y - component.values,
            correlation=block.correlation if is_given else estimated.may_correlate,
            diagnostics=estimated.diagnostics,
        )
        weights = weights * estimated.weights
        solution, fitted_values = self._solve(geometry, adjusted, weights, given_weights)
        profile = ops.safe_sqrt(estimated.profile)
        outlier_probability = order.unpack(estimated.outlier_probability)
        result = _BlockResult(
            solution, weights, profile, outlier_probability, estimated.quantisation
        )
        if not self._method.blends_local_fit:
            # With `rule` or `bandwidth`, the result is the spline alone.
            return result
        solution = _add_component(solution, component)
        if not (geometry.derivative or (geometry.evaluates_at_design and self._is_complete)):
            solution = _bound_gap_variance(solution, geometry, order, block.y, profile)
        if block.y.shape[1] < MIN_RESIDUAL_COUNT:
            return result._replace(solution=solution)

        undetermined = int(Status.NOISE_UNDETERMINED)
        level, variance, status = solution.noise
        level = xp.where(status & undetermined != 0, ops.safe_sqrt(variance), level)
        unit_level = level / xp.sqrt(order.mean_weight)
        fit, outlier_probability = select_model(
            _pack_data(
                geometry, order, block, estimated.quantisation, estimated.outlier_probability
            ),
            solution,
            order.pack(fitted_values + component.values),
            unit_level * order.pack(profile),
            estimated,
            self._options,
        )
        weight = fit.adaptive_weight
        solution = solution._replace(
            estimate=fit.estimate,
            variance=fit.variance,
            centred_draws=fit.centred_draws,
            dof=fit.dof,
            bandwidth=compute_bandwidth(fit.dof, geometry.periodic),
            selected_parameter=weight * solution.selected_parameter,
            correlation=weight * solution.correlation,
            log_evidence=solution.log_evidence + fit.log_likelihood,
            noise=Noise(level, variance, xp.where(weight < 0.5, status & ~undetermined, status)),
        )
        return result._replace(
            solution=solution,
            noise_profile=order.unpack(fit.noise) / unit_level if block.noise is None else profile,
            outlier_probability=order.unpack(outlier_probability),
            is_nonnegative=fit.nonnegative_weight > 0.5,
        )

    def _fit_family(
        self, geometry: CurveGeometry, order: ValueOrder, block: CurveBlock
    ) -> _BlockResult:
        """Fit the curves under the gamma or Tweedie family."""
        xp = ops.get_namespace(block.y)
        quantisation = make_null_quantisation(block.y)
        fit = fit_family_model(_pack_data(geometry, order, block, quantisation), self._options)
        zero = xp.zeros_like(fit.dof)
        solution = Solution(
            estimate=fit.estimate,
            variance=fit.variance,
            dof=fit.dof,
            selected_parameter=zero,
            at_edge=zero > 0,
            noise=Noise.from_given(zero + xp.sqrt(order.mean_weight)),
            log_evidence=fit.log_likelihood,
            observation_count=order.design.count,
            centred_draws=fit.centred_draws,
            bandwidth=compute_bandwidth(fit.dof, geometry.periodic),
        )
        zeros = xp.zeros_like(block.y)
        return _BlockResult(solution, zeros + 1, order.unpack(fit.noise), zeros, quantisation, True)

    def _get_family_quantisation(self, unit: Array, profile: Array) -> Quantisation | None:
        """Return the quantisation that `family` implies for data divided by `unit`, or None."""
        family = self._options.family
        zero = 0 * unit
        if family is None:
            return None
        if family == "normal":
            return Quantisation(zero, zero, zero, zero)
        inverse_upper_bound = unit if family == "binomial" else zero
        return Quantisation(1 / (unit * profile**2), inverse_upper_bound, zero, zero)

    def _solve(
        self, geometry: CurveGeometry, block: CurveBlock, weights: Array, given_weights: Array
    ) -> SolverResult:
        """Fit `block`, using the shared basis for rows whose `weights` equal `given_weights`."""
        xp = ops.get_namespace(weights)
        shared_solver = self._solver

        def solve_with_row_basis(block: CurveBlock, weights: Array) -> SolverResult:
            is_complete = bool(ops.get_concrete_int(xp.all(weights > 0)))
            return CurveSolver(geometry, weights, is_complete, self._method)(block)

        if shared_solver is None:
            return solve_with_row_basis(block, weights)
        if not self.may_need_row_basis:
            return shared_solver(block)

        def solve_with_shared_basis(block: CurveBlock, _: Array) -> SolverResult:
            # These rows have the shared weights, so they need no per-value diagnostics.
            return shared_solver(
                block._replace(diagnostics=NoiseDiagnostics(*block.diagnostics[:2]))
            )

        return ops.cond_rows(
            xp.any(weights != given_weights, axis=-1, keepdims=True),
            solve_with_row_basis,
            solve_with_shared_basis,
            block,
            weights,
        )

    def _clip_to_bounds(self, fit: Fit, result: _BlockResult, unit: Array) -> Fit:
        """Clip the estimate and draws of `fit` to the known bounds, and record the bounds."""
        xp = ops.get_namespace(unit)
        zero = xp.zeros_like(unit)
        quantisation = result.quantisation
        is_nonnegative = (quantisation.event_size > 0) | result.is_nonnegative
        lowest = xp.where(is_nonnegative | self._options.nonnegative, zero, -math.inf)
        highest = xp.where(
            quantisation.inverse_upper_bound > 0,
            ops.safe_divide(unit, quantisation.inverse_upper_bound),
            math.inf,
        )

        def clip_values(values: Array, low: Array, high: Array) -> Array:
            return xp.minimum(xp.maximum(values, low), high)

        draws = (
            None
            if fit.draws is None
            else clip_values(fit.draws, lowest[..., None], highest[..., None])
        )
        estimate = clip_values(fit.estimate, lowest, highest)
        return fit._replace(
            estimate=estimate, draws=draws, lowest=lowest + 0 * unit, highest=highest + 0 * unit
        )


def _pack_data(
    geometry: CurveGeometry,
    order: ValueOrder,
    block: CurveBlock,
    quantisation: Quantisation,
    outlier_probability: Array | float = 0.0,
) -> CurveData:
    """Return `block` in packed order, for the candidate models."""
    xp = ops.get_namespace(block.y)
    design = order.design
    present = design.get_mask(0)
    y = order.pack(block.y) * present
    count = ops.clip_min(design.count, 1.0)
    # Differences below 1e-5 of the range do not count for or against any model. The range excludes
    # outliers, which may be sentinel values of any size, unless they are too many to be outliers.
    outliers = ops.clip_max(2 * outlier_probability * present, 1.0)
    outliers = outliers * ops.smooth_step(2 - 10 * ops.sum_last_axis(outliers) / count)
    inliers = present - outliers
    deviations = abs(y - ops.dot(y, inliers) / ops.clip_min(ops.sum_last_axis(inliers), 1.0))
    resolution = 1e-5 * xp.max(deviations * inliers, axis=-1, keepdims=True)
    resolution = resolution + max(get_noise_floor(y), 1e-15)
    resolution = xp.maximum(resolution, xp.maximum(quantisation.step, quantisation.event_size))
    noise = None if block.noise is None else block.noise / xp.sqrt(order.mean_weight)
    return CurveData(y, design.x, design.weights, geometry.at, resolution, noise, block.normals)


def _bound_gap_variance(
    solution: Solution, geometry: CurveGeometry, order: ValueOrder, y: Array, profile: Array
) -> Solution:
    """Bound the variance between samples by that of the difference of two values of `y`.

    The spline's prior has the same roughness everywhere and no bound on its amplitude, so one sharp
    feature would otherwise give sparse regions a band far wider than the range of the data.
    """
    xp = ops.get_namespace(y)
    design = order.design
    present = design.get_mask(0)
    count = ops.clip_min(design.count, 1.0)
    y = order.pack(y)
    data_variance = ops.dot((y - ops.dot(y, present) / count) ** 2, present) / count
    max_profile = xp.max(profile, axis=-1, keepdims=True)
    noise_variance = solution.noise.variance * max_profile**2 / order.mean_weight
    bound = 2 * data_variance + 4 * noise_variance + ops.get_epsilon(y) ** 2
    is_inside = (geometry.at > design.x[:, :1]) & (geometry.at < design.x[:, -1:])
    variance = xp.where(is_inside, xp.minimum(solution.variance, bound), solution.variance)
    return rescale_variance(solution, variance)


def _add_component(solution: Solution, component: AdditiveComponent) -> Solution:
    """Add the seasonal and step `component` to the estimate, variance and dof of `solution`."""
    return rescale_variance(solution, solution.variance + component.variance)._replace(
        estimate=solution.estimate + component.output_values, dof=solution.dof + component.dof
    )
