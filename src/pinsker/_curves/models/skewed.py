"""The skewed model: one spline for the mean, with skewed noise and no outliers.

The mean μ is fitted by quasi-likelihood, with the link log(1 + κμ)/κ and a standard deviation
proportional to 1 + κμ. κ → 0 is the plain linear spline, and κ → ∞ a gamma regression with the log
link. The working weights are constant, so they cannot correlate with the noise and bias the mean.
"""

import math
from dataclasses import replace

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.geometry import CurveGeometry
from pinsker._curves.models.candidate import DOF_PENALTY, Candidate, CurveData
from pinsker._curves.noise.correlation import Correlation
from pinsker._curves.options import CurveOptions
from pinsker._curves.spline_basis import BSplines
from pinsker._curves.spline_fit import SplineFit
from pinsker._curves.weighted_spline import WeightedSpline

VARIANCE_POWERS = {"gamma": 2.0, "tweedie": 1.5}
"""The power of the mean to which each family's variance is proportional."""
# This κ is the identity link to within 1e-7, as the data are at most 1 in size.
_LINEAR_CURVATURE = 1e-7


class _LinkFit:
    """The quasi-likelihood spline for `data`, with the (rows, 1) `curvature` κ."""

    def __init__(
        self, data: CurveData, weights: Array, curvature: Array, options: CurveOptions
    ) -> None:
        xp = ops.get_namespace(data.y)
        self._data = data
        self._curvature = curvature
        geometry = CurveGeometry(data.x, data.at, data.y.shape[0], options)
        self._spline = spline = WeightedSpline(geometry, weights, is_complete=False)
        zero = xp.zeros_like(curvature)

        def update_fit(state: tuple[Array, ...]) -> tuple[Array, ...]:
            projection = spline.project(state[0])
            spectrum = spline.smoother.compute_spectrum(
                projection.coefficients, projection.residual_sums, Correlation(zero, zero)
            )
            noise = spline.smoother.weight_priors(spectrum, None).noise.level
            fit = spline.smoother.fit(spectrum, noise)
            coefficients = fit.filter * projection.coefficients
            predictor = projection.mean + spline.synthesise_values(coefficients)
            # Bounding the predictor by the data's range keeps the iteration from diverging.
            predictor = xp.minimum(xp.maximum(predictor, lower_bound), self._upper_bound)
            residuals = (data.y - self._invert_link(predictor)) * xp.exp(-curvature * predictor)
            return predictor + residuals, predictor, projection.mean, noise, coefficients, *fit

        transformed = xp.log1p(ops.clip_min(curvature * data.y, -0.9)) / curvature
        self._upper_bound = xp.max(transformed, axis=-1, keepdims=True) + 1 / (1 + curvature)
        lower_bound = xp.min(transformed, axis=-1, keepdims=True) - 1 / (1 + curvature)
        basis_zeros = zero * spline.smoother.basis.design_norms
        state = transformed, transformed, zero, zero, *[basis_zeros] * 3, zero, zero
        state = ops.fori_loop(5, update_fit, state)
        _, predictor, intercept, noise, self._coefficients, *fit = state
        self.working_noise = noise * xp.sqrt(spline.mean_weight)
        """(rows, 1): the standard deviation of a working residual with weight 1."""
        self._fit = SplineFit(*fit)

        # Shift the intercept so that the fit keeps the weighted total of the data.
        mean = self._invert_link(predictor)
        deficit = ops.safe_divide(
            ops.dot(data.y - mean, data.weights), ops.dot(1 + curvature * mean, data.weights)
        )
        shift = xp.log1p(ops.clip_min(curvature * deficit, -0.9)) / curvature
        self._intercept = intercept + shift
        self.mean = self._invert_link(predictor + shift)
        """(rows, n): μ at the design points."""
        self.dof = spline.smoother.compute_dof(self._fit.filter)
        # A saturated spline has a high signal-to-noise ratio in every dof, so each costs more.
        saturation = spline.smoother.compute_dof_saturation(self._fit)
        self.penalty = DOF_PENALTY * ((1 + saturation / 2) * self.dof + 1)
        """(rows, 1): the log-likelihood penalty for the fitted parameters."""

    def _invert_link(self, predictor: Array) -> Array:
        return ops.get_namespace(predictor).expm1(self._curvature * predictor) / self._curvature

    def make_candidate(self, noise: Array, log_likelihood: Array) -> Candidate:
        """Evaluate the fit at the output points, with this (rows, n) `noise`."""
        data = self._data
        xp = ops.get_namespace(data.y)
        spline = self._spline
        geometry = spline.geometry
        basis = spline.smoother.basis

        def evaluate_predictor(order: int) -> Array:
            splines = BSplines(data.at, geometry.segments, data.y.shape[0], order)
            return basis.synthesise(self._coefficients, splines)

        # Above the range of the data the inverse link continues linearly, not exponentially.
        predictor = self._intercept + evaluate_predictor(0)
        bounded = xp.minimum(predictor, self._upper_bound)
        gain = ops.clipped_exp(self._curvature * bounded)
        if geometry.derivative == 0:
            estimate = self._invert_link(bounded) + gain * (predictor - bounded)
        elif geometry.derivative == 1:
            estimate = gain * evaluate_predictor(1)
        else:
            convexity = self._curvature * ops.cast_mask(predictor <= bounded, gain)
            estimate = gain * (evaluate_predictor(2) + convexity * evaluate_predictor(1) ** 2)
        variance, unit_draws = spline.compute_uncertainty(self._fit, data.normals)
        variance = variance * gain**2
        draws = None if unit_draws is None else unit_draws * ops.safe_sqrt(variance)[:, None, :]

        is_nonnegative = xp.all(data.y >= 0, axis=-1, keepdims=True)
        return Candidate(
            estimate,
            variance,
            noise,
            self.dof,
            log_likelihood,
            draws,
            adaptive_weight=xp.zeros_like(self.dof),
            nonnegative_weight=ops.cast_mask(is_nonnegative, data.y),
        )


def fit_skewed_model(
    data: CurveData, skewness_z: Array, atom_width: Array, options: CurveOptions
) -> Candidate:
    """Fit the curves in `data`, whose pseudo-residuals have this (rows, 1) skewness z-score.

    The link is logarithmic for non-negative data that are skewed to the right, and else linear.
    A value of exactly 0 has its probability over `atom_width` as its density.
    """
    xp = ops.get_namespace(data.y)
    mean = _compute_mean_magnitude(data)
    positivity = ops.smooth_step(1 + 100 * xp.min(data.y, axis=-1, keepdims=True) / mean)
    link_weight = positivity * ops.smooth_step(skewness_z)
    curvature = _LINEAR_CURVATURE + link_weight * _choose_curvature(data)
    fit = _LinkFit(data, data.weights, curvature, options)
    scale = 1 + curvature * fit.mean
    log_likelihoods = [
        _compute_additive_likelihoods(data, (data.y - fit.mean) / scale, scale),
        _compute_hurdle_likelihoods(data, ops.clip_min(fit.mean, 0.0) + mean / 50, atom_width)
        - (1 - positivity) * 100 * data.y.shape[1],
    ]
    log_likelihood = ops.logsumexp(xp.concat(log_likelihoods, axis=-1))
    # These laws take their scale from residuals that the fit has shrunk, so it is corrected.
    count = ops.clip_min(data.get_design().count, 1.0)
    optimism = -(count * xp.log1p(-ops.clip_max(fit.dof / count, 0.99)) + fit.dof) / 2
    # The noise must look independent. A feature that the spline smears dominates the residuals.
    residuals = (data.y - fit.mean) * ops.safe_sqrt(data.weights)
    lag_products = ops.dot(residuals, ops.shift_columns(residuals, 1))
    correlation = lag_products / (ops.dot(residuals, residuals) + data.resolution**2)
    log_likelihood = log_likelihood - 10 * count * ops.smooth_step(2 * correlation - 0.8)
    return fit.make_candidate(fit.working_noise * scale, log_likelihood - optimism - fit.penalty)


def fit_family_model(data: CurveData, options: CurveOptions) -> Candidate:
    """Fit non-negative `data` whose variance is a power of the mean, as `options.family` says."""
    power = VARIANCE_POWERS[str(options.family)]
    curvature = _choose_curvature(data)
    floor = 0.5 / curvature
    fit = _LinkFit(data, data.weights, curvature, replace(options, derivative=0))
    mean = ops.clip_min(fit.mean, 0.0)
    weights = data.weights * (mean + 2 * floor) ** 2 / (mean + floor) ** power
    fit = _LinkFit(data, weights, curvature, options)
    mean = ops.clip_min(fit.mean, 0.0) + floor / 10
    log_likelihood = _compute_hurdle_likelihoods(data, mean, data.resolution)[:, :1] - fit.penalty
    pearson_sum = ops.dot((data.y - fit.mean) ** 2 / mean**power, data.weights)
    dispersion = pearson_sum / ops.clip_min(data.get_design().count - fit.dof, 1.0)
    return fit.make_candidate(ops.safe_sqrt(dispersion * mean**power), log_likelihood)


def _compute_mean_magnitude(data: CurveData) -> Array:
    """Return the (rows, 1) weighted mean of |y|, which is positive even if y is all 0."""
    total_weight = ops.clip_min(ops.sum_last_axis(data.weights), 1.0)
    return ops.dot(abs(data.y), data.weights) / total_weight + 1e-6


def _mark_zeros(data: CurveData) -> Array:
    """Return a (rows, n) mask of the values that are 0 to within `data.resolution`."""
    is_zero = 1 - ops.clip_max(4 * (data.y / data.resolution) ** 2, 1.0)
    return is_zero * ops.cast_mask(data.weights > 0, data.y)


def _choose_curvature(data: CurveData) -> Array:
    """Return κ for non-negative `data`: 1/κ is 2% of their mean, and more if many are 0."""
    zero_fraction = ops.sum_last_axis(_mark_zeros(data)) / ops.clip_min(
        data.get_design().count, 1.0
    )
    return 1 / (_compute_mean_magnitude(data) * (0.02 + 2 * zero_fraction))


def _compute_additive_likelihoods(data: CurveData, residuals: Array, scale: Array) -> Array:
    """Return the (rows, K) log likelihoods of `residuals` · `scale` under Johnson's SU laws.

    Each law makes asinh((z − ξ)/λ) normal for the standardised residual z. With λ a fraction of ξ,
    it is a lognormal law with a soft bound at ξ, on either side. A large ξ is the normal law.
    """
    xp = ops.get_namespace(residuals)
    present = ops.cast_mask(data.weights > 0, residuals)
    count = ops.clip_min(ops.sum_last_axis(present), 1.0)
    scale = scale * ops.safe_sqrt(ops.safe_divide(1.0, data.weights)) + (1 - present)
    residuals = residuals * ops.safe_sqrt(data.weights)
    deviation = xp.sqrt(ops.dot(residuals, residuals) / count + data.resolution**2 / 4)
    bounds = np.array([0.9, 1.3, 2.0, 3.5, 10.0])
    bounds = ops.constant(np.r_[bounds, -bounds][:, None], residuals)
    shifted = (residuals / deviation)[:, None, :] - bounds
    transformed = xp.asinh(shifted / (0.2 * bounds))
    present, count = present[:, None, :], count[..., None]
    centred = transformed - ops.dot(transformed, present) / count
    variance = ops.dot(centred**2, present) / count + 1e-6
    # The width of the density at each value cannot be less than the resolution.
    widths = 2 * math.pi * variance * (shifted**2 + (0.2 * bounds) ** 2)
    widths = widths * ((scale * deviation) ** 2)[:, None, :]
    log_widths = xp.log(xp.maximum(widths, 2 * data.resolution[..., None] ** 2))
    return (ops.dot(log_widths, present) + count)[..., 0] / -2 - math.log(bounds.shape[0])


def _compute_hurdle_likelihoods(data: CurveData, mean: Array, atom_width: Array) -> Array:
    """Return the (rows, 2) log likelihoods of gamma and lognormal noise with an atom at 0.

    The law has about the (rows, n) `mean`, and `atom_width` is (rows, 1).
    """
    xp = ops.get_namespace(mean)
    present = ops.cast_mask(data.weights > 0, mean)
    is_zero = _mark_zeros(data)
    is_positive = present - is_zero
    zero_count = ops.sum_last_axis(is_zero)
    count = ops.sum_last_axis(is_positive) + 1e-3
    # As in a compound Poisson law, the rate of events grows as a power of the mean.
    zero_fraction = (zero_count + 0.1) / (zero_count + count + 0.2)
    relative_rate = xp.sqrt(mean)
    relative_rate = relative_rate * (zero_count + count) / (ops.dot(relative_rate, present) + 1e-9)
    rate = -xp.log(zero_fraction) * (0.8 * relative_rate + 0.2)
    positive_probability = -xp.expm1(-rate)
    atoms = ops.dot(rate + xp.log(atom_width), is_zero)

    atoms = ops.dot(xp.log(positive_probability), is_positive) - atoms

    y = xp.maximum(data.y, data.resolution / 2)
    log_ratios = xp.log(y * positive_probability / mean)
    mean_log = ops.dot(log_ratios, is_positive) / count
    log_ratios = log_ratios - mean_log
    log_variance = ops.dot(log_ratios**2, is_positive) / count + 1e-4
    lognormal = -(log_ratios**2 / log_variance + xp.log(2 * math.pi * log_variance)) / 2
    # This approximation of the maximum-likelihood shape is within 1.5%.
    log_mean = xp.log((ops.dot(xp.exp(log_ratios), is_positive) + 1e-3) / count)
    gap = ops.clip_min(log_mean, 1e-3)
    shape = (3 - gap + xp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    log_ratios = log_ratios - log_mean
    gamma = shape * (xp.log(shape) + log_ratios - xp.exp(log_ratios)) - ops.log_gamma(shape)
    max_density = -xp.log(2 * data.resolution)
    log_likelihoods = [
        ops.dot(xp.minimum(density - xp.log(y), max_density), is_positive) + atoms
        for density in (gamma, lognormal)
    ]
    return xp.concat(log_likelihoods, axis=-1)
