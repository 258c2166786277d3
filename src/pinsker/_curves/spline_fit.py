"""Fit a whole curve by one filter in the spline basis.

Each prior has the signal-to-noise ratio (s/μ)^q in a basis function whose mean square is s times
its roughness. q = 1 gives the cubic smoothing spline, and larger q smoother curves.
"""

import math
from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.evidence import BayesianAverage
from pinsker._core.model import Choice, CoefficientBlock, get_noise_floor
from pinsker._core.priors import GaussianPriors
from pinsker._curves.geometry import CurveGeometry
from pinsker._curves.noise.correlation import Correlation
from pinsker._curves.spline_basis import SplineBasis
from pinsker._linear.basis import make_penalised_model
from pinsker.rules.rule import Rule

_PRIOR_EXPONENTS = [1.0, 1.5, 2.5]


class SmoothnessPriors(GaussianPriors):
    """Priors for (1 or rows, d) values of s, with `observation_count` outside the null space."""

    # A few points give little evidence against interpolation, so the margin is small.
    noiseless_margin = 2.0
    tempering_exponent = 0.6

    def __init__(self, smoothness: Array, observation_count: Array) -> None:
        xp = ops.get_namespace(smoothness)
        size = smoothness.shape[1]
        # s spans these powers of ten. Lower values of μ only interpolate, so a few of them serve.
        extra_decades = 2 * math.log10(size / 64)
        decades = np.r_[
            np.arange(5.5 + extra_decades, -4.5 - extra_decades, -0.25),
            -extra_decades - np.arange(5, 12),
        ]
        orders, log_mus = np.meshgrid(_PRIOR_EXPONENTS, math.log(10) * decades)
        self.mus = ops.constant(np.repeat(10**decades, len(_PRIOR_EXPONENTS))[None, :], smoothness)
        """(1, K): each prior's μ."""
        log_mu = ops.constant(log_mus.reshape(-1, 1), smoothness)
        log_s = xp.log(ops.clip_min(smoothness, ops.get_smallest_normal(smoothness)))[:, None, :]
        log_ratio = ops.constant(orders.reshape(-1, 1), smoothness) * (log_s - log_mu)
        super().__init__(log_ratio, xp.ones_like(smoothness), observation_count - size)
        # The priors that interpolate are equivalent, so their total probability is kept small.
        self.log_prior = xp.log(ops.clip_min(self.noise_dof / observation_count, 1e-12))

    def compute_log_determinant(self, correlation: Array) -> Array:
        """Return the log determinant of the noise's AR(1) correlation matrix."""
        return (self.observation_count + 1) * ops.get_namespace(correlation).log(1 - correlation**2)


class SplineSpectrum(NamedTuple):
    """A block of curves in the spline basis. `data` is whitened by the noise spectrum."""

    coefficients: Array
    noise_power: Array
    """The variance of each coefficient's noise, over that of a single value."""
    data: CoefficientBlock
    residuals: Array
    """(rows, K): the residual sum of squares under each prior."""


class SplineFit(NamedTuple):
    """The posterior mean and variance of the coefficients."""

    filter: Array
    variance: Array
    roughness: Array
    """The sum of the squared second differences of the curve's B-spline coefficients."""
    prior_roughness: Array
    """The prior variance of one such second difference."""


class SplineSmoother:
    """Fits splines with (1 or rows, n) `weights` on (1 or rows, 1) `count` distinct points."""

    def __init__(
        self, geometry: CurveGeometry, weights: Array, count: Array, replicate_dof: Array
    ) -> None:
        self.basis = basis = SplineBasis(geometry.splines, weights, geometry.periodic)
        self._segments = geometry.segments
        self._derivative = geometry.derivative
        # The rule's singular values grow with the number of segments, and a trial must match them.
        self._spectrum_scale = (geometry.full_segments or geometry.segments) / geometry.segments
        self._null_space_size = basis.null_space_size
        self._smoothness = (
            basis.design_norms[:, : -basis.null_space_size]
            / basis.penalty_norms[:, : -basis.null_space_size]
        )
        self.priors = SmoothnessPriors(
            self._smoothness, ops.clip_min(count - basis.null_space_size + replicate_dof, 1.0)
        )
        # Basis function k has about k + ½ half-periods.
        half_periods = ops.arange(1, self._smoothness.shape[1] + 1, weights) + 0.5
        self.frequency = ops.clip_max(half_periods * (math.pi / ops.clip_min(count, 1.0)), math.pi)

    def refine_correlation_decay(
        self,
        coefficients: Array,
        residual_sums: tuple[Array, Array],
        rho: Correlation,
        max_increase: Array,
    ) -> Correlation:
        """Return `rho` with its decay raised by up to `max_increase` in Fisher's z.

        The increase is a posterior mean under the spline's marginal likelihood, which is more
        informative than the detail energies but assumes that the spline fits the curve.
        """
        xp = ops.get_namespace(coefficients)
        priors = self.priors
        steps = ops.arange(0, 6, max_increase)[:, None] / 5
        decay = xp.tanh(xp.atanh(rho.decay)[..., None] + max_increase[..., None] * steps)
        grid = Correlation(
            1 - ((1 - rho.lag_one) / (1 - rho.decay))[..., None] * (1 - decay), decay
        )
        energy = coefficients[:, None, : -self._null_space_size] ** 2 / grid.compute_spectrum(
            self.frequency[:, None, :]
        )
        residuals = ops.matmul(energy, priors.complement.mT) + grid.whiten_sum_squares(
            *(s[..., None] for s in residual_sums)
        )
        count = priors.observation_count[..., None]
        log_likelihoods = (priors.log_normaliser + priors.log_prior)[
            :, None, :
        ] - count / 2 * xp.log(residuals + get_noise_floor(energy) ** 2)
        # The determinant is that of the innovations. The last term is a prior against decay ≈ 1.
        log_likelihoods = (
            ops.logsumexp(log_likelihoods)
            - (count + 1) / 2 * xp.log(grid.compute_innovation_variance())
            + 1.5 * xp.log(1 - decay**2)
        )
        weights = ops.softmax(log_likelihoods[..., 0])
        return Correlation(*(ops.sum_last_axis(weights * each[..., 0]) for each in grid))

    def compute_spectrum(
        self, coefficients: Array, residual_sums: tuple[Array, Array], rho: Correlation
    ) -> SplineSpectrum:
        """Whiten (rows, size) `coefficients` and the `residual_sums` Σ e_i², Σ e_i e_(i+1)."""
        xp = ops.get_namespace(coefficients)
        noise_power = rho.compute_spectrum(self.frequency)
        whitened = coefficients[:, : -self._null_space_size] / xp.sqrt(noise_power)
        data = CoefficientBlock(whitened, whitened**2, rho.whiten_sum_squares(*residual_sums), None)
        residuals = self.priors.compute_residuals(
            data.squared_coefficients, data.residual_sum_squares
        )
        noise_power = xp.concat(
            [noise_power, *[noise_power[:, :1]] * self._null_space_size], axis=-1
        )
        return SplineSpectrum(coefficients, noise_power, data, residuals)

    def weight_priors(self, spectrum: SplineSpectrum, noise: Array | None) -> BayesianAverage:
        """Return the posterior over the priors at `noise`, or marginal over it if None."""
        return BayesianAverage([self.priors], [spectrum.residuals], noise)

    def fit(self, spectrum: SplineSpectrum, noise: Array) -> SplineFit:
        """Return the evidence-weighted average of the priors' filters, at the (rows, 1) `noise`."""
        xp = ops.get_namespace(noise)
        basis = self.basis
        average = self.weight_priors(spectrum, noise)
        posterior = average.average_filters(0)
        filters = self._append_null_space(posterior.filter, 1.0)
        energy = spectrum.coefficients**2 * ops.safe_divide(1.0, basis.design_norms)
        # The q = 1 prior gives a variance even to basis functions that lie wholly in gaps.
        mus = average.select_active([self.priors.mus]).mT
        prior_variances = ops.safe_divide(
            1.0, basis.design_norms[:, None, :] + mus * basis.penalty_norms[:, None, :]
        )
        variance = noise**2 * spectrum.noise_power
        relative_variance = ops.row_matmul(average.band_weights, prior_variances)
        if self._derivative:
            # Its sample paths have no second derivative, so use the smoother priors' variances too.
            variance_factor = ops.clip_max(
                ops.safe_divide(filters + 1e-6, relative_variance * basis.design_norms), 1.0
            )
            relative_variance = (
                relative_variance * xp.where(basis.design_norms > 0, variance_factor, 1.0) ** 0.6
            )
        return SplineFit(
            filters,
            variance * relative_variance
            + self._append_null_space(posterior.filter_variance, 0.0) * energy,
            ops.sum_last_axis(filters**2 * energy * basis.penalty_norms) * basis.roughness_unit,
            variance[:, :1] * ops.matmul(average.band_weights, 1 / mus) * basis.roughness_unit,
        )

    def fit_with_bandwidth(
        self, spectrum: SplineSpectrum, bandwidth: Array, noise: Array
    ) -> SplineFit:
        """Fit the cubic smoothing spline whose equivalent kernel has this (1 or rows, 1) width.

        The error bars use the residual variance, if it exceeds `noise` squared.
        """
        xp = ops.get_namespace(noise)
        basis = self.basis
        null_space_size = self._null_space_size
        size = self._segments + 3
        mu = (ops.clip_max(bandwidth, 100.0) * self._segments) ** 4 * (
            size / self._segments / basis.penalty_scale
        )
        relative_variance = ops.safe_divide(
            1.0,
            basis.design_norms
            + mu
            * basis.penalty_norms
            * self._append_null_space(xp.ones_like(self._smoothness), 0.0),
        )
        filters = basis.design_norms * relative_variance + xp.zeros_like(noise)
        residual_sum_squares = (
            ops.sum_last_axis(
                (1 - filters[:, :-null_space_size]) ** 2 * spectrum.data.squared_coefficients
            )
            + spectrum.data.residual_sum_squares
        )
        residual_variance = residual_sum_squares / ops.clip_min(
            self.priors.observation_count + null_space_size - self.compute_dof(filters), 1.0
        )
        variance = xp.maximum(noise**2, residual_variance) * spectrum.noise_power
        energy = spectrum.coefficients**2 * ops.safe_divide(1.0, basis.design_norms)
        roughness = (
            ops.sum_last_axis(filters**2 * energy * basis.penalty_norms) * basis.roughness_unit
        )
        return SplineFit(
            filters,
            variance * relative_variance,
            roughness,
            variance[:, :1] / mu * basis.roughness_unit,
        )

    def compute_dof_saturation(self, fit: SplineFit) -> Array:
        """Return a (rows, 1) weight that rises from 0 to 1 between ½ and ¾ of the maximum dof."""
        return ops.smooth_step(
            self.compute_dof(fit.filter)
            / ops.clip_min(self.compute_dof(1 + 0 * fit.filter), 1.0)
            * 4
            - 2
        )

    def apply_rule(self, rule: Rule, spectrum: SplineSpectrum, noise: Array) -> Choice:
        """Return the filter that `rule` selects, for rows that share weights and noise spectrum."""
        xp = ops.get_namespace(noise)
        b = self._spectrum_scale * ops.safe_sqrt(self._smoothness[0, :])
        gain = xp.where(b > 0, 1 / xp.sqrt(spectrum.noise_power[0, : -self._null_space_size]), 0.0)
        masked_count = b.shape[0] - self.priors.observation_count
        model = make_penalised_model(rule, b, gain)._replace(masked_count=masked_count)
        choice = rule.bind([model])([spectrum.data._replace(noise=noise)]).choices[0]
        # If the roughest basis function is retained, the curve needs more knots.
        is_saturated = (choice.filter[:, -1:] > 0.5) & (self.priors.observation_count > b.shape[0])
        return choice._replace(
            filter=self._append_null_space(choice.filter, 1.0),
            at_edge=choice.at_edge | is_saturated,
        )

    def compute_dof(self, filters: Array, noise_power: Array | float = 1.0) -> Array:
        """Return the (rows, 1) sum of `filters` times `noise_power` over the observed basis."""
        return ops.sum_last_axis(
            filters
            * ops.get_namespace(filters).astype(self.basis.design_norms > 0, filters.dtype)
            * noise_power
        )

    def _append_null_space(self, values: Array, value: float) -> Array:
        """Append `value` to each row of `values`, once for each null-space function."""
        xp = ops.get_namespace(values)
        return xp.concat([values, xp.full_like(values[:, : self._null_space_size], value)], axis=-1)


def compute_bandwidth(dof: Array, periodic: bool) -> Array:
    """Return the bandwidth of a smoothing spline with this `dof`, on an even design in [0, 1]."""
    return 1 / (math.sqrt(8) * ops.clip_min(dof - (0 if periodic else 1), 0.5))
