"""The Wiener fit of images, by alternately imputing the missing pixels and fitting the prior."""

from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Choice, CoefficientBlock
from pinsker._images.fourier import (
    FourierBasis,
    WienerFilter,
    compute_squared_modulus,
    expand_rows,
    flatten_images,
)
from pinsker._images.holes import compute_sampling_density
from pinsker._images.imputation import Imputer
from pinsker._images.noise.estimation import WeightedImages
from pinsker._images.options import ImageOptions
from pinsker._images.padding import (
    crop_to_frame,
    fit_polynomial_trend,
    pad_with_cosine_blend,
    taper_and_pad,
)
from pinsker._images.power_laws import PowerLawBank
from pinsker._images.prior import NoiseConstraints, PriorEstimator, ScenePrior
from pinsker._images.psf_error import add_psf_error
from pinsker._linear.basis import make_penalised_model
from pinsker.rules.rule import PlugInRule, Rule

_MAX_ITERATIONS = 5
# The iteration has converged once log σ and the exponent q both change by at most this.
_TOLERANCE = 0.35


class _IterationState(NamedTuple):
    """The fields of `WienerFit` that the iteration updates, and its (rows, 1) convergence flags."""

    imputed: Array
    prior: ScenePrior
    imputation_variance: Array
    mean_margin_variance: Array
    not_converged: Array


class WienerFit(NamedTuple):
    """The posterior of a block of scenes under the fitted stationary Gaussian prior."""

    imputed: Array
    """(rows, *grid): the data, with the margins and the holes imputed."""
    prior: ScenePrior
    wiener: WienerFilter
    imputation_variance: Array
    """(rows, *frame): the variance that the margins and the holes add to the scene."""
    mean_margin_variance: Array
    """(rows, 1, ...): the mean of the margins' term, which at low noise spans the whole frame."""
    trend: Array | None
    """(rows, *half_grid): the spectra of the prior mean, or None if that is 0."""

    def get_noise_level(self) -> Array:
        """Return the standard deviation of the noise, as (rows, 1, ...)."""
        return expand_rows(self.prior.noise.level, self.imputed)

    def compute_estimate(self, spectra: Array, gain: Array | None = None) -> Array:
        """Return the (rows, *grid) scene for data `spectra`, by `gain` or the Wiener filter."""
        gain = self.wiener.compute_gain() if gain is None else gain
        filtered = gain * self.subtract_trend(spectra)
        return self.wiener.basis.synthesise(
            filtered if self.trend is None else self.trend + filtered
        )

    def subtract_trend(self, spectra: Array) -> Array:
        """Return data `spectra`, less the spectra of the blurred prior mean."""
        if self.trend is None:
            return spectra
        return spectra - self.wiener.basis.transfer * self.trend


class WienerFitter:
    """Computes the `WienerFit` of images that share a shape and a PSF."""

    def __init__(
        self,
        basis: FourierBasis,
        bank: PowerLawBank,
        psf: Array,
        options: ImageOptions,
        rule: Rule | None,
    ) -> None:
        self._basis = basis
        self._psf = psf
        self._has_margins = options.boundary == "extend"
        self._observed_fraction = bank.observed_fraction
        self._copy_count = 2 ** len(basis.shape) if options.boundary == "mirror" else 1
        self.estimator = PriorEstimator(basis, bank, isinstance(rule, PlugInRule))

    def __call__(
        self, data: WeightedImages, noise_level: Array | None, noise_spectrum: Array | None
    ) -> WienerFit:
        """Fit `data`, with an optional (rows, 1) `noise_level` and `noise_spectrum`."""
        basis = self._basis
        initial = data.initial
        constraints = self._make_constraints(data, noise_level, noise_spectrum)
        trend = self._fit_trend(initial)
        blurred_trend = 0.0
        if trend is not None:
            blurred_trend = basis.synthesise(basis.transfer * trend)
            trend_in_frame = crop_to_frame(blurred_trend, initial.shape[1:])
            initial = initial - trend_in_frame
            data = data._replace(observed=data.observed - trend_in_frame)
        periodic = taper_and_pad(initial, basis.shape) if self._has_margins else initial
        prior = self.estimator.estimate_prior(periodic, constraints)
        state = _IterationState(
            imputed=pad_with_cosine_blend(initial, basis.shape),
            prior=prior,
            imputation_variance=0 * initial,
            mean_margin_variance=0 * expand_rows(prior.log_scale, initial),
            not_converged=prior.noise.level > 0,
        )
        if self._has_margins or data.pixel_weights is not None:
            state = self._iterate_imputation(data, constraints, state)
        wiener = self.estimator.make_wiener_filter(state.prior, noise_spectrum)
        wiener = add_psf_error(wiener, self._psf, self.estimator, state.prior)
        if data.lines is not None:
            wiener = data.lines.add_to_filter(wiener, state.prior.noise.level)
        return WienerFit(
            imputed=state.imputed + blurred_trend,
            prior=state.prior,
            wiener=wiener,
            imputation_variance=state.imputation_variance,
            mean_margin_variance=state.mean_margin_variance,
            trend=trend,
        )

    def _fit_trend(self, images: Array) -> Array | None:
        """Return the spectra of a polynomial scene, or 0 if it explains under 70% of an image."""
        if not self._has_margins:
            return None
        xp = ops.get_namespace(images)
        basis = self._basis
        dc_gain = xp.sum(self._psf)
        trend = fit_polynomial_trend(images, basis.shape)
        trend_variance, variance = (
            xp.var(v, axis=basis.axes, keepdims=True)
            for v in (crop_to_frame(trend, images.shape[1:]), images)
        )
        explained_fraction = trend_variance / (variance + ops.get_epsilon(images) ** 2)
        weight = ops.smooth_step((explained_fraction - 0.7) * 5)
        weight = weight * ops.safe_divide(ops.cast_mask(abs(dc_gain) > 0.5, dc_gain), dc_gain)
        return basis.analyse(weight * trend) if ops.may_be_true(weight != 0) else None

    def _make_constraints(
        self, data: WeightedImages, noise_level: Array | None, noise_spectrum: Array | None
    ) -> NoiseConstraints:
        xp = ops.get_namespace(data.initial)
        values = flatten_images(data.initial)
        epsilon = ops.get_epsilon(values)
        scale = ops.safe_sqrt(xp.var(ops.stop_gradient(values), axis=-1, keepdims=True)) + epsilon
        # Below this noise level, rounding error dominates the imputed margins and holes.
        min_level = epsilon**0.42 * scale
        has_holes = data.energy_fraction + 0 * min_level < 1 - 1e-6
        if not self._has_margins:
            min_level = xp.where(has_holes, min_level, epsilon * scale)
        model = data.noise_model
        return NoiseConstraints(
            given_level=noise_level,
            min_level=min_level,
            energy_fraction=data.energy_fraction * self._copy_count,
            has_holes=has_holes,
            spectrum=noise_spectrum,
            patch_level=None if model is None else model.level,
            patch_level_weight=0.0 if model is None else model.level_weight,
            lines=data.lines,
        )

    def _iterate_imputation(
        self, data: WeightedImages, constraints: NoiseConstraints, state: _IterationState
    ) -> _IterationState:
        """Alternate imputation and estimation of the prior from `state`, until convergence."""
        xp = ops.get_namespace(data.observed)
        weights = data.pixel_weights
        density = None if weights is None else compute_sampling_density(self._basis, weights)

        def update(state: _IterationState) -> _IterationState:
            level = expand_rows(state.prior.noise.level, data.observed)
            is_active = expand_rows(state.not_converged, data.observed)
            wiener = self.estimator.make_wiener_filter(state.prior, constraints.spectrum)
            full_wiener = wiener
            if data.lines is not None:
                full_wiener = data.lines.add_to_filter(wiener, state.prior.noise.level)
            imputer = Imputer(full_wiener, data.observed, weights)
            # Converged rows stay fixed, so that no result depends on the rest of the batch.
            imputed = imputer.impute(state.imputed, xp.where(is_active, level, xp.inf))
            variance, margin_variance = imputer.compute_variance()
            if density is None:
                prior = self.estimator.estimate_prior(imputed, constraints)
            else:
                prior = self.estimator.estimate_prior_with_holes(
                    imputed, constraints, wiener, density
                )
            change = xp.maximum(
                abs(xp.log(prior.noise.level / state.prior.noise.level)),
                abs(prior.exponents[:, :1] - state.prior.exponents[:, :1]),
            )
            return _IterationState(
                imputed,
                ops.where_rows(state.not_converged, prior, state.prior),
                xp.where(is_active, variance * level**2, state.imputation_variance),
                xp.where(is_active, margin_variance * level**2, state.mean_margin_variance),
                state.not_converged & (change > _TOLERANCE),
            )

        final_state: _IterationState = ops.fori_loop(
            _MAX_ITERATIONS, update, state, is_converged=lambda state: ~xp.any(state.not_converged)
        )
        return final_state

    def apply_rule(
        self, rule: Rule, fit: WienerFit, energy_fraction: Array | float
    ) -> tuple[Array, Choice]:
        """Return the (rows, *grid) scene and the choice of `rule`, under a gradient penalty."""
        xp = ops.get_namespace(fit.imputed)
        basis = self._basis
        level = fit.prior.noise.level
        spectra = basis.analyse(fit.imputed)
        # The DC coefficient is not penalised, so the rule does not receive it.
        gain = xp.sqrt(flatten_images(basis.squared_gain)[0, 1:] + ops.get_smallest_normal(level))
        frequency = xp.sqrt(flatten_images(basis.get_positive_frequency())[0, 1:])
        singular_values = gain / frequency
        order = xp.argsort(-singular_values, stable=True)
        model = make_penalised_model(rule, ops.take(singular_values, order), ops.take(gain, order))
        power = flatten_images(compute_squared_modulus(fit.subtract_trend(spectra)))[:, 1:]
        power = ops.take(power, order)
        power = power / (self._observed_fraction * self._copy_count * energy_fraction)
        block = CoefficientBlock(None, power, xp.zeros_like(level), level)
        choice = rule.bind([model])([block]).choices[0]
        factors = ops.take(choice.filter, xp.argsort(order))
        factors = xp.reshape(xp.concat([xp.ones_like(level), factors], axis=-1), spectra.shape)
        gain = basis.adjoint * ops.safe_divide(factors, basis.squared_gain)
        return fit.compute_estimate(spectra, gain), choice._replace(filter=factors)
