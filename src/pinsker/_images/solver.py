"""Restore one block of images: estimate the noise model, fit a Wiener filter, and refine it."""

import math

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Choice
from pinsker._core.noise import compute_unresolved_variance
from pinsker._core.result import Solution
from pinsker._images.fourier import FourierBasis, expand_rows, flatten_images
from pinsker._images.noise.estimation import ImageNoiseEstimator, WeightedImages
from pinsker._images.options import ImageOptions
from pinsker._images.padding import crop_to_frame
from pinsker._images.patches import PatchBasis
from pinsker._images.point_sources import compute_skewness_weight
from pinsker._images.power_laws import PowerLawBank
from pinsker._images.refinement import refine_fit
from pinsker._images.wiener_fit import WienerFit, WienerFitter
from pinsker.rules.rule import Rule

# A local mean this many standard errors below 0 refutes a non-negative scene.
_NEGATIVE_Z_THRESHOLD = 5.5


class ImageSolver:
    """Restores flattened images that were blurred by `psf`, which must have Σ |psf| = 1."""

    def __init__(self, psf: Array, options: ImageOptions, rule: Rule | None) -> None:
        self._options = options
        self._frame_shape = tuple(options.frame_shape)
        self._rule = rule
        self._basis = FourierBasis(options.get_grid_shape(tuple(psf.shape)), psf)
        bank = PowerLawBank(
            self._basis, math.prod(self._frame_shape) / math.prod(self._basis.shape)
        )
        self._noise_estimator = ImageNoiseEstimator(self._basis, bank, psf, options)
        self._fitter = WienerFitter(self._basis, bank, psf, options, rule)
        self._is_psf_nonnegative = ops.get_namespace(psf).sum(psf) > 0.95

    def __call__(
        self,
        weights: Array | None,
        is_saturated: Array | None,
        y: Array,
        noise: Array | None,
        normals: Array | None,
    ) -> Solution:
        """Return the solution for one block.

        Parameters
        ----------
        weights
            (rows, pixels): relative inverse variances, scaled so that the typical value is 1.
        is_saturated
            (rows, pixels): the mask of the pixels at the given saturation level.
        y
            (rows, pixels): the data.
        noise
            (rows, 1): the given standard deviation at weight 1.
        normals
            (rows, draws, width): standard normal numbers, at least one for each pixel of the grid.
        """
        xp = ops.get_namespace(y)
        shape = (-1, *self._frame_shape)
        data = self._noise_estimator(
            *(None if v is None else xp.reshape(v, shape) for v in (y, weights, is_saturated))
        )
        noise_spectrum, correlation = self._compute_noise_spectrum(data)
        if self._options.boundary == "mirror":
            data = data.pad_with_reflection()
        fit = self._fitter(data, noise, noise_spectrum)
        lower_bound = self._infer_lower_bound(data, fit, noise_spectrum)
        scene, variance, choice = self._estimate_scene(data, fit, lower_bound)

        estimate, censoring_variance = self._restore_censored(data, scene)
        variance = self._flatten_frame(variance) + self._flatten_frame(fit.imputation_variance)
        variance = variance + (censoring_variance + _compute_ambiguous_variance(data, fit, noise))
        if lower_bound is not None:
            lower_bound = flatten_images(lower_bound)
            estimate = xp.maximum(estimate, lower_bound)
        centred_draws = None
        if normals is not None:
            correlated = self._correlate_normals(normals, fit.wiener.compute_posterior_variance())
            centred_draws = correlated * ops.safe_sqrt(variance)[:, None, :]
        mean_filter = flatten_images(self._basis.average_spectrum(choice.filter))
        return Solution(
            estimate=estimate,
            variance=variance,
            dof=mean_filter * math.prod(self._frame_shape) * data.energy_fraction,
            selected_parameter=choice.selected_parameter,
            at_edge=choice.at_edge,
            noise=fit.prior.noise,
            log_evidence=fit.prior.log_evidence,
            observation_count=self._fitter.estimator.observation_count,
            centred_draws=centred_draws,
            outliers=None if data.outliers is None else flatten_images(data.outliers),
            correlation=correlation,
            lower_bound=lower_bound,
        )

    def _flatten_frame(self, images: Array) -> Array:
        return flatten_images(crop_to_frame(images, self._frame_shape))

    def _restore_censored(self, data: WeightedImages, scene: Array) -> tuple[Array, Array | float]:
        """Return the (rows, pixels) estimate from (rows, *grid) `scene`, and a further variance.

        Padding keeps its value, and the scene is raised where its blurred image is below a
        saturated pixel. Neither applies under a PSF that changes the mean.
        """
        xp = ops.get_namespace(scene)
        estimate = self._flatten_frame(scene)
        observed = self._flatten_frame(data.observed)
        variance = 0.0
        if data.is_saturated is not None:
            prediction = self._flatten_frame(self._basis.filter(scene, self._basis.transfer))
            is_bound = flatten_images(data.is_saturated) & self._is_psf_nonnegative
            shortfall = xp.where(is_bound, ops.clip_min(observed - prediction, 0.0), 0.0)
            estimate = estimate + shortfall
            variance = shortfall**2
        if data.is_padding is not None:
            keeps_value = flatten_images(data.is_padding) & self._is_psf_nonnegative
            estimate = xp.where(keeps_value, observed, estimate)
        return estimate, variance

    def _compute_noise_spectrum(self, data: WeightedImages) -> tuple[Array | None, Array | None]:
        """Return the noise spectrum and its (rows, 1) lag-1 correlation; None for white noise."""
        basis = self._basis
        model = data.noise_model
        if model is None or not ops.may_be_true(model.spectrum_weights[:, 0] < 1):
            return None, None
        spectrum = model.compute_spectrum(basis)
        difference_variance = basis.average_spectrum(spectrum * basis.squared_frequency)
        correlation = 1 - difference_variance / basis.average_spectrum(basis.squared_frequency)
        return spectrum, flatten_images(correlation)

    def _estimate_scene(
        self, data: WeightedImages, fit: WienerFit, lower_bound: Array | None
    ) -> tuple[Array, Array, Choice]:
        """Return the (rows, *grid) scene, its variance, and the linear filter behind it."""
        basis = self._basis
        level = fit.get_noise_level()
        if self._rule is not None:
            scene, choice = self._fitter.apply_rule(self._rule, fit, data.energy_fraction)
            bias = scene - fit.compute_estimate(basis.analyse(fit.imputed))
            variance = basis.average_spectrum(fit.wiener.compute_posterior_variance()) * level**2
            return scene, variance + bias**2, choice
        source_prior = compute_skewness_weight(data.initial)
        source_prior = source_prior * ops.cast_mask(self._is_psf_nonnegative, level)
        scene, variance = refine_fit(data, fit, lower_bound, source_prior)
        exponent = ops.sum_last_axis(fit.prior.exponents)
        factors = fit.wiener.compute_filter_factors()
        return scene, variance, Choice(factors, selected_parameter=exponent, at_edge=exponent < 0)

    def _infer_lower_bound(
        self, data: WeightedImages, fit: WienerFit, noise_spectrum: Array | None
    ) -> Array | None:
        """Return (rows, 1, ...) bounds: 0 for a non-negative scene, and −∞ for any other."""
        xp = ops.get_namespace(fit.imputed)
        level = fit.get_noise_level()
        if self._options.nonnegative is not None:
            return xp.zeros_like(level) if self._options.nonnegative else None
        if self._rule is not None or sum(length > 1 for length in self._frame_shape) < 2:
            return None
        # The standard error of a mean depends on the noise spectrum at frequency 0.
        dc_level = flatten_images(level)
        if noise_spectrum is not None:
            dc_level = dc_level * xp.sqrt(flatten_images(noise_spectrum)[:, :1])
        threshold = _NEGATIVE_Z_THRESHOLD * dc_level
        values = flatten_images(data.initial)
        has_positive_mean = ops.sum_last_axis(values) > threshold * values.shape[1] ** 0.5
        is_nonnegative = self._is_psf_nonnegative & has_positive_mean
        for side in (4, 16):
            patches = PatchBasis(self._frame_shape, side)
            means = flatten_images(patches.compute_means(patches.crop_to_patches(data.initial)))
            is_within_noise = ops.max_last_axis(-means) < threshold / math.sqrt(patches.patch_size)
            is_nonnegative = is_nonnegative & is_within_noise
        return xp.where(expand_rows(is_nonnegative, level), xp.zeros_like(level), -xp.inf)

    def _correlate_normals(self, normals: Array, spectrum: Array) -> Array:
        """Return (rows, draws, pixels) fields of variance 1, with power ∝ `spectrum`."""
        xp = ops.get_namespace(normals)
        basis = self._basis
        row_count, draw_count, _ = normals.shape
        white = xp.reshape(normals[..., : math.prod(basis.shape)], (-1, *basis.shape))
        gain = xp.repeat(xp.sqrt(spectrum / basis.average_spectrum(spectrum)), draw_count, axis=0)
        fields = crop_to_frame(basis.filter(white, gain), self._frame_shape)
        return xp.reshape(fields, (row_count, draw_count, -1))


def _compute_ambiguous_variance(
    data: WeightedImages, fit: WienerFit, given_level: Array | None
) -> Array:
    """Return the (rows, 1) variance of what the estimate keeps as texture, but may be noise."""
    variance = compute_unresolved_variance(fit.prior.noise)
    if given_level is not None or data.noise_model is None:
        return variance
    excess = data.noise_model.ambiguous_variance - fit.prior.noise.variance
    return variance + ops.clip_min(excess, 0.0)
