"""Fit a block of curves with known weights: a spline, then a rule or the local fit."""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Noise, get_noise_floor
from pinsker._core.noise import compute_unresolved_variance, resolve_noise_from_replicates
from pinsker._core.result import Solution
from pinsker._curves.blend import CurveAnalysis, LocalAdapter, NoiseDiagnostics
from pinsker._curves.geometry import CurveGeometry
from pinsker._curves.local_fit import LocalSmoother, PyramidAnalysis
from pinsker._curves.noise.correlation import Correlation
from pinsker._curves.noise.residuals import ThirdDifferences
from pinsker._curves.spline_fit import SplineFit, SplineSpectrum, compute_bandwidth
from pinsker._curves.time_grid import get_derivative_gain
from pinsker._curves.weighted_spline import SplineProjection, WeightedSpline
from pinsker.rules.rule import PlugInRule, Rule

# The decay estimated from the detail energies can be too low by this many standard errors.
_MAX_DECAY_STANDARD_ERRORS = 9.0
# For the error in an estimated ρ, the variance grows by this factor times ρ / ((1 − ρ) n).
_CORRELATION_VARIANCE_FACTOR = 12.0


class SolverOptions(NamedTuple):
    """Static options of `CurveSolver`."""

    rule: Rule | None
    blends_local_fit: bool
    """Whether the spline is blended with the local fit."""
    correlation_odds: float | None
    """The prior log odds on correlated noise, if its correlation is to be estimated."""


class CurveBlock(NamedTuple):
    """The inputs of `CurveSolver`. Each array has one row per curve, or a single shared row."""

    y: Array
    noise: Array | None
    """(1 or rows, 1): the given standard deviation of a value with weight 1."""
    correlation: Array
    """(rows, 1): the given ρ, or a factor on its estimate."""
    diagnostics: NoiseDiagnostics
    bandwidth: Array | None
    normals: Array | None


class SolverResult(NamedTuple):
    """The result of `CurveSolver` for a block."""

    solution: Solution
    fitted_values: Array | None
    """(rows, n): the curve at each value, if the local fit is blended in."""


class CurveSolver:
    """Fits curves with (1 or rows, n) `weights`. `is_complete` is True if no weight is 0."""

    def __init__(
        self, geometry: CurveGeometry, weights: Array, is_complete: bool, method: SolverOptions
    ) -> None:
        self._method = method
        self._geometry = geometry
        self._weighted = WeightedSpline(geometry, weights, is_complete)
        self._spline = self._weighted.smoother
        self.design = self._weighted.design
        self._differences = ThirdDifferences(self.design)
        if method.blends_local_fit or method.correlation_odds is not None:
            self._local = LocalSmoother(self.design, geometry.periodic)
        if method.blends_local_fit:
            self._adapter = LocalAdapter(
                geometry, self.design, self._spline, self._local, self._weighted.is_at_design
            )

    def __call__(self, block: CurveBlock) -> SolverResult:
        """Return the posterior of the curves in `block` at the output points."""
        rule, blends_local_fit, log_odds = self._method
        projection = self._weighted.project(block.y)
        mean, y, coefficients, residual_sums, _ = projection
        rho = Correlation(*[block.correlation + 0 * mean] * 2)
        if blends_local_fit or log_odds is not None:
            analysis = self._local.analyse(y)
        if log_odds is not None:
            rho = self._estimate_correlation(
                analysis, coefficients, residual_sums, block.correlation, log_odds
            )

        spectrum = self._spline.compute_spectrum(coefficients, residual_sums, rho)
        fit, solution = self._fit_spline(projection, block, spectrum, rho)
        fitted_values = None
        if rule is not None:
            solution = self._apply_rule(rule, spectrum, solution)
            if self._geometry.full_segments:
                is_unresolved = self._is_unresolved(projection, solution.dof)
                solution = solution._replace(at_edge=solution.at_edge | is_unresolved)
        elif blends_local_fit:
            diagnostics = NoiseDiagnostics(
                *block.diagnostics[:2], *map(self._weighted.average_ties, block.diagnostics[2:])
            )
            normals = None if block.normals is None else block.normals[..., coefficients.shape[1] :]
            solution, fitted_values = self._adapter(
                CurveAnalysis(y, analysis, spectrum, rho, diagnostics), fit, solution, normals
            )
            fitted_values = mean + self._weighted.expand_ties(fitted_values)
        return SolverResult(self._restore_scale(solution, block, mean, rho), fitted_values)

    def _estimate_correlation(
        self,
        analysis: PyramidAnalysis,
        coefficients: Array,
        residual_sums: tuple[Array, Array],
        factor: Array,
        log_odds: float,
    ) -> Correlation:
        """Return the noise correlation of each row, multiplied by the (rows, 1) `factor`."""
        xp = ops.get_namespace(factor)
        estimate, smoothness_weight = self._local.estimate_correlation(analysis, log_odds)
        estimate = Correlation(factor * estimate.lag_one, factor * estimate.decay)
        error = ops.clip_min(self.design.count, 50.0) ** -0.5
        max_increase = (
            smoothness_weight
            * ops.smooth_step(4 * estimate.decay - 0.5)
            * (_MAX_DECAY_STANDARD_ERRORS * error)
        )
        return ops.cond(
            xp.any(max_increase > 0),
            lambda: self._spline.refine_correlation_decay(
                coefficients, residual_sums, estimate, max_increase
            ),
            lambda: estimate,
        )

    def _fit_spline(
        self,
        projection: SplineProjection,
        block: CurveBlock,
        spectrum: SplineSpectrum,
        rho: Correlation,
    ) -> tuple[SplineFit, Solution]:
        """Estimate the noise and fit the spline. The draws have variance 1."""
        xp = ops.get_namespace(projection.y)
        replicate_sum_squares = projection.replicate_sum_squares
        spline = self._spline
        output_splines = self._geometry.output_splines
        marginal_average = spline.weight_priors(spectrum, None)
        noise, inflated_level = self._estimate_noise(
            projection.y, block, marginal_average.noise, replicate_sum_squares, rho
        )
        if block.bandwidth is None:
            fit = spline.fit(spectrum, inflated_level)
        else:
            fit = spline.fit_with_bandwidth(spectrum, block.bandwidth, noise.level)
        variance, centred_draws = self._weighted.compute_uncertainty(fit, block.normals)

        priors = spline.priors
        observation_count = priors.observation_count
        if block.noise is None:
            log_evidence = marginal_average.log_evidence()
        else:
            # The evidence is that of the given level, even if the replicates reject it.
            level = self._scale_given_noise(block.noise)
            log_evidence = spline.weight_priors(spectrum, level).log_evidence()
            if self._geometry.ties is not None:
                omitted = 1 - self._weighted.replicate_weight
                omitted_count = omitted * self._weighted.replicate_count
                observation_count = observation_count + omitted_count
                misfit = omitted * replicate_sum_squares * (1 / level) ** 2
                log_variance = 2 * xp.log(level) + math.log(2 * math.pi)
                log_evidence = log_evidence - (misfit + omitted_count * log_variance) / 2
        # The values enter as their weighted means, in units of the mean weight.
        log_volume = observation_count * xp.log(
            self._weighted.mean_weight
        ) + priors.compute_log_determinant(rho.lag_one)
        zero = xp.zeros_like(replicate_sum_squares)
        return fit, Solution(
            estimate=spline.basis.synthesise(fit.filter * spectrum.coefficients, output_splines),
            variance=variance,
            dof=spline.compute_dof(fit.filter),
            selected_parameter=zero,
            at_edge=zero > 0,
            noise=noise,
            log_evidence=log_evidence - log_volume / 2,
            observation_count=observation_count + zero,
            centred_draws=centred_draws,
        )

    def _apply_rule(self, rule: Rule, spectrum: SplineSpectrum, posterior: Solution) -> Solution:
        """Use the estimate of `rule`, and add its squared bias to the variance."""
        spline = self._spline
        choice = spline.apply_rule(rule, spectrum, posterior.noise.level)
        estimate = spline.basis.synthesise(
            choice.filter * spectrum.coefficients, self._geometry.output_splines
        )
        return posterior._replace(
            estimate=estimate,
            variance=posterior.variance + (estimate - posterior.estimate) ** 2,
            dof=spline.compute_dof(choice.filter),
            selected_parameter=choice.selected_parameter,
            at_edge=choice.at_edge,
        )

    def _is_unresolved(self, projection: SplineProjection, dof: Array) -> Array:
        """Return a (rows, 1) mask of the curves that a finer spline would fit differently.

        Those are the curves whose `dof` is not far below the size of the basis, or whose residuals
        outside the basis do not look like white noise.
        """
        xp = ops.get_namespace(dof)
        count = self.design.count
        size = self._geometry.segments + 3
        squares, lag_products = projection.residual_sums
        squares = squares + get_noise_floor(dof) ** 2
        variance, error = self._differences.estimate_variance(projection.y, 1.0)
        log_ratio = xp.log(variance * ops.clip_min(count - size, 1.0) / squares)
        # Removing the smoothest basis functions leaves white noise with this negative correlation.
        null_correlation = -xp.sin(math.pi * size / ops.clip_min(count, 2.0 * size)) * count
        null_correlation = null_correlation / (math.pi * ops.clip_min(count - size, 1.0))
        correlation_z = (lag_products / squares - null_correlation) * xp.sqrt(count)
        is_resolved = (5 * dof < size) & (abs(log_ratio) < 3 * error) & (abs(correlation_z) < 3)
        return ~is_resolved | (count < 2 * size)

    def _restore_scale(
        self, solution: Solution, block: CurveBlock, mean: Array, rho: Correlation
    ) -> Solution:
        """Add the uncertainty of the noise model, and restore the `mean` and the weight scale."""
        xp = ops.get_namespace(mean)
        noise = solution.noise
        count = self.design.count
        order = self._geometry.derivative
        # A derivative of noise has about the variance of its finite difference.
        variance = solution.variance + compute_unresolved_variance(noise) * get_derivative_gain(
            count, order
        )
        if self._method.correlation_odds is not None:
            correlation_length = ops.clip_min(rho.decay, 0.0) / (1 - rho.decay)
            variance = variance * (
                1 + _CORRELATION_VARIANCE_FACTOR * correlation_length / ops.clip_min(count, 50.0)
            )
        weight = self._weighted.mean_weight
        draws = solution.centred_draws
        bandwidth = block.bandwidth
        status = xp.broadcast_to(noise.status, mean.shape)
        return solution._replace(
            estimate=solution.estimate if order else solution.estimate + mean,
            variance=variance,
            noise=Noise(noise.level * xp.sqrt(weight), noise.variance * weight, status),
            centred_draws=None if draws is None else draws * ops.safe_sqrt(variance)[:, None, :],
            correlation=rho.lag_one,
            bandwidth=compute_bandwidth(solution.dof, self._geometry.periodic)
            if bandwidth is None
            else bandwidth + 0 * mean,
        )

    def _scale_given_noise(self, noise: Array) -> Array:
        """Return the given `noise` of a value with the mean weight, at least the noise floor."""
        level = noise / ops.get_namespace(noise).sqrt(self._weighted.mean_weight)
        return ops.clip_min(level, get_noise_floor(noise))

    def _estimate_noise(
        self,
        y: Array,
        block: CurveBlock,
        spline_noise: Noise,
        replicate_sum_squares: Array,
        rho: Correlation,
    ) -> tuple[Noise, Array]:
        """Return the noise, and its (rows, 1) level inflated by the spline's lack of fit.

        `spline_noise` is the more efficient estimate, but lack of fit biases it upwards. A robust
        estimate from third differences detects that.
        """
        xp = ops.get_namespace(y)
        given = block.noise
        variance, error = self._differences.estimate_variance(
            y, rho.compute_third_difference_variance()
        )
        log_ratio = xp.log(spline_noise.level**2 / variance)
        estimate = spline_noise.level * xp.exp(
            ops.smooth_step(log_ratio / error - 0.8) * log_ratio / -2
        )
        if given is None:
            min_level = ops.safe_sqrt(block.diagnostics.min_variance / self._weighted.mean_weight)
            # A positive lower bound on the noise clears NOISE_UNDETERMINED.
            status = xp.where(min_level > estimate, 0, spline_noise.status)
            noise = Noise(
                xp.maximum(estimate, min_level),
                xp.maximum(spline_noise.variance, min_level**2),
                status,
            )
            return noise, xp.maximum(spline_noise.level, min_level)
        level = self._scale_given_noise(given)
        noise = Noise.from_given(level)
        if self._geometry.ties is not None and not isinstance(self._method.rule, PlugInRule):
            noise = resolve_noise_from_replicates(
                level,
                replicate_sum_squares,
                xp.where(given > get_noise_floor(y), self._weighted.replicate_count, 0.0),
            )
        misfit_weight = ops.smooth_step(
            xp.log(spline_noise.level / noise.level) * xp.sqrt(self.design.count) / 2 - 2
        )
        return noise, noise.level + misfit_weight * (spline_noise.level - noise.level)
