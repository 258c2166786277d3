"""Weight the pixels of images, and estimate their spectral lines and their noise model."""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import FourierBasis, flatten_images
from pinsker._images.holes import impute_local_mean
from pinsker._images.noise.censoring import compute_glare_weights, find_padding, find_saturation
from pinsker._images.noise.histogram import bound_noise_level
from pinsker._images.noise.model import ImageNoiseModel, make_poisson_model
from pinsker._images.noise.outliers import OutlierDetector, estimate_quantisation_step
from pinsker._images.noise.patch_fit import PatchNoiseFitter, select_patch_basis
from pinsker._images.options import ImageOptions
from pinsker._images.padding import pad_with_reflection
from pinsker._images.power_laws import PowerLawBank
from pinsker._images.psf import is_blurred
from pinsker._images.spectral_lines import MIN_AXIS_LENGTH, LineFitter, SpectralLines

_MIN_PIXELS_FOR_OUTLIERS = 64


class WeightedImages(NamedTuple):
    """A block of (rows, *frame) images, their weights and their noise model.

    Arrays are (rows, *frame) unless stated. None stands for weights of 1, or for an empty mask.
    """

    observed: Array
    initial: Array
    """`observed`, with the downweighted pixels moved towards a local estimate."""
    is_observed: Array
    """False for missing pixels, padding and outliers."""
    pixel_weights: Array | None = None
    """The weight of each pixel, clipped at 1."""
    source_weights: Array | None = None
    """`pixel_weights` before the glare of hidden highlights was masked."""
    relative_variance: Array | None = None
    """1 / weight where the given weight exceeds 1, and 1 elsewhere."""
    energy_fraction: Array | float = 1.0
    """(rows, 1): the fraction of the noise energy that remains after imputation."""
    is_padding: Array | None = None
    """True in a constant border or aperture. These pixels have weight 0."""
    is_saturated: Array | None = None
    """True where `observed` is only a lower bound. These pixels have weight 0."""
    outliers: Array | None = None
    """True for hot and dead pixels, and for padding."""
    lines: SpectralLines | None = None
    noise_model: ImageNoiseModel | None = None

    def multiply_weights(self, factors: Array) -> "WeightedImages":
        """Return a copy whose `pixel_weights` are multiplied by `factors`."""
        return self._replace(pixel_weights=_multiply_optional(factors, self.pixel_weights))

    def pad_with_reflection(self) -> "WeightedImages":
        """Return a copy in which every image is joined with its reflections."""
        names = ("observed", "initial", "pixel_weights", "source_weights", "relative_variance")
        fields = {name: getattr(self, name) for name in names}
        return self._replace(
            **{name: pad_with_reflection(v) for name, v in fields.items() if v is not None}
        )


class ImageNoiseEstimator:
    """Computes the `WeightedImages` of images that share a shape and a PSF."""

    def __init__(
        self, basis: FourierBasis, bank: PowerLawBank, psf: Array, options: ImageOptions
    ) -> None:
        self._basis = basis
        self._psf = psf
        self._options = options
        patches = None if options.has_rule else select_patch_basis(options.frame_shape)
        self._patch_fitter = None if patches is None else PatchNoiseFitter(patches, psf)
        self._line_fitter = None
        if not options.has_rule and max(options.frame_shape) >= MIN_AXIS_LENGTH:
            self._line_fitter = LineFitter(basis, bank, options)
        is_robust = options.robust
        if is_robust is None:
            pixel_count = math.prod(options.frame_shape)
            is_robust = not options.has_rule and pixel_count >= _MIN_PIXELS_FOR_OUTLIERS
        self._outlier_detector = None
        if is_robust and max(options.frame_shape) > 2:
            self._outlier_detector = OutlierDetector(basis, psf, is_forced=bool(options.robust))
        self._detects_censoring = self._outlier_detector is not None and not basis.is_pointwise

    def __call__(
        self, images: Array, weights: Array | None, is_saturated: Array | None
    ) -> WeightedImages:
        """Estimate the noise of (rows, *frame) `images`, whose `weights` are typically 1.

        `is_saturated` marks the pixels at the given saturation level; None detects them.
        """
        xp = ops.get_namespace(images)
        step = estimate_quantisation_step(images)
        data = WeightedImages(images, images, xp.ones_like(images, dtype=xp.bool))
        is_unweighted = 1.0
        if weights is not None:
            data, is_unweighted = _apply_given_weights(data, weights)
        if self._detects_censoring:
            data = self._mask_padding(data)
        if data.pixel_weights is not None:
            data = data._replace(initial=impute_local_mean(self._basis, images, data.pixel_weights))
        if self._outlier_detector is not None:
            data = _discount_outliers(data, *self._outlier_detector(data.initial, step))
        data = self._mask_saturation(data, is_saturated)
        data = self._mask_glare(data)
        if data.pixel_weights is not None:
            energies = flatten_images(
                _multiply_optional(data.pixel_weights, data.relative_variance)
            )
            data = data._replace(energy_fraction=ops.sum_last_axis(energies, 1 / energies.shape[1]))
        return self._fit_noise_model(data, step, is_unweighted)

    def _mask_padding(self, data: WeightedImages) -> WeightedImages:
        is_padding = find_padding(data.observed, data.is_observed, self._psf)
        if not ops.may_be_true(is_padding):
            return data
        data = data.multiply_weights(ops.cast_mask(~is_padding, data.observed))
        return data._replace(is_padding=is_padding)

    def _mask_saturation(self, data: WeightedImages, is_saturated: Array | None) -> WeightedImages:
        if is_saturated is None and self._detects_censoring:
            is_saturated = find_saturation(data.observed, data.is_observed) & is_blurred(self._psf)
        if is_saturated is None or not ops.may_be_true(is_saturated):
            return data
        # A hot pixel at the saturation level is no bound on the scene.
        is_saturated = is_saturated & data.is_observed
        data = data.multiply_weights(ops.cast_mask(~is_saturated, data.observed))
        return data._replace(is_saturated=is_saturated)

    def _mask_glare(self, data: WeightedImages) -> WeightedImages:
        weights = data.pixel_weights
        data = data._replace(source_weights=weights)
        if weights is None or self._basis.is_pointwise:
            return data
        factors = compute_glare_weights(
            self._basis, self._psf, data.observed, data.is_observed, weights
        )
        if not ops.may_be_true(factors < 1):
            return data
        local_mean = impute_local_mean(self._basis, data.initial, weights * factors)
        initial = data.initial + (1 - factors) * (local_mean - data.initial)
        return data._replace(initial=initial, pixel_weights=weights * factors)

    def _fit_noise_model(
        self, data: WeightedImages, step: Array, is_unweighted: Array | float
    ) -> WeightedImages:
        """Add the lines to `data`, and the patch model of what they leave.

        The level and the signal dependence of that model apply where `is_unweighted` is 1.
        """
        residuals = data.initial
        weights = data.pixel_weights
        line_fit = None if self._line_fitter is None else self._line_fitter(residuals, weights)
        if line_fit is not None:
            data = data._replace(lines=line_fit.lines)
            residuals = line_fit.residuals
            weights = _multiply_optional(line_fit.residual_weights, weights)
        family = self._options.family
        model = None
        if self._patch_fitter is not None:
            has_shot_noise = None if family is None else family == "poisson"
            model = self._patch_fitter(residuals, weights, step, has_shot_noise)
            if not has_shot_noise:
                model = bound_noise_level(model, data.initial, data.pixel_weights, step)
            model = model._replace(
                shot_fraction=model.shot_fraction * is_unweighted,
                level_weight=model.level_weight * is_unweighted,
                ambiguous_variance=model.ambiguous_variance * is_unweighted,
            )
        if family == "poisson":
            model = make_poisson_model(data.initial, model)
        return data._replace(noise_model=model)


def _apply_given_weights(data: WeightedImages, weights: Array) -> tuple[WeightedImages, Array]:
    """Return `data` with `weights`, and (rows, 1) 1 where those are only a mask, or else 0."""
    xp = ops.get_namespace(weights)
    data = data._replace(
        is_observed=data.is_observed & (weights > 0), pixel_weights=ops.clip_max(weights, 1.0)
    )
    is_fractional = flatten_images((weights > 0) & (abs(weights - 1) > 1e-3))
    is_weighted = xp.any(is_fractional, axis=-1, keepdims=True)
    if ops.may_be_true(is_weighted):
        data = data._replace(relative_variance=1 / ops.clip_min(weights, 1.0))
    return data, ops.cast_mask(~is_weighted, weights)


def _discount_outliers(
    data: WeightedImages, imputed: Array, inlier_weights: Array
) -> WeightedImages:
    """Return `data` with the results of an `OutlierDetector`."""
    is_outlier = inlier_weights < 0.5
    if data.is_padding is not None:
        is_outlier = is_outlier | data.is_padding
    if ops.may_be_true(inlier_weights < 1):
        data = data.multiply_weights(inlier_weights)
    return data._replace(
        initial=imputed,
        outliers=data.is_observed & is_outlier,
        is_observed=data.is_observed & ~is_outlier,
    )


def _multiply_optional(values: Array, factor: Array | None) -> Array:
    return values if factor is None else values * factor
