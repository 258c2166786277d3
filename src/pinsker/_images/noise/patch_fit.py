"""Fit the noise model of images to their patches.

The power of the scene differs between patches, and that of the noise does not. So coefficient k of
patch p is modelled with the variance

    Σ_q s_pq S_qk + (α + β · intensity_p) (C_k + γ),

where each S is a blurred power law and C is a candidate noise spectrum. That is a non-negative
matrix factorisation, which multiplicative updates fit for each C. The likelihoods weight the fits.
Arrays have the axes (rows, candidates, groups of coefficients, patches).
"""

import math
from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import FourierBasis, flatten_images, select_maximum
from pinsker._images.noise.model import (
    MAX_SHOT_FRACTION,
    SPECTRUM_COUNT,
    WIDEST_SPECTRUM_INDEX,
    ImageNoiseModel,
    make_poisson_model,
    mix_spectra,
)
from pinsker._images.patches import PatchBasis, make_polynomial_matrix
from pinsker._noise.model_selection import compute_model_average

_MIN_PATCH_COUNT = 30
_MAX_PATCH_COUNT = 400
_SCENE_EXPONENTS = (1.5, 3.2)
_RADIAL_BIN_COUNT = 8
_UPDATE_COUNT = 12
_MAX_KURTOSIS = 20.0
# The model is approximate, so shot noise and coloured noise must gain this log likelihood per
# patch. The second value is added with no blur, where scene and noise are harder to separate.
_SHOT_NOISE_PENALTY = (0.04, 0.1)
_COLOURED_NOISE_PENALTY = (0.12, 1.35)
# The data are Poisson counts if the mean of log²(fitted variance / Poisson variance) is below this.
_POISSON_TOLERANCE = 0.12
# With no blur, part of the scene is fitted as coloured noise, so the level is reduced by this much.
_COLOURED_LEVEL_REDUCTION = 0.2
# With no blur, coloured noise has at most this fraction of the variance of the image; at twice that
# it is all texture.
_MAX_COLOURED_FRACTION = 0.08


def select_patch_basis(frame_shape: tuple[int, ...]) -> PatchBasis | None:
    """Return the patches for `PatchNoiseFitter`, or None if the frame holds too few."""
    side = {1: 16, 2: 8}.get(sum(length >= 12 for length in frame_shape), 4)
    shape = tuple(length if length >= 1.5 * side else 1 for length in frame_shape)
    patches = PatchBasis(shape, side, make_polynomial_matrix)
    sizes = zip(frame_shape, patches.patch_shape, strict=True)
    patch_count = math.prod((length - side // 2) // side for length, side in sizes)
    return patches if patch_count >= _MIN_PATCH_COUNT and patches.patch_size > 4 else None


class _CandidateFits(NamedTuple):
    """The candidates: constant white noise, then signal-dependent noise with each spectrum."""

    read_variance: Array
    """(rows, candidates, 1, 1): α."""
    shot_variance: Array
    """(rows, candidates, 1, 1): β."""
    white_floor: Array
    """(rows, candidates, 1, 1): γ."""
    log_likelihoods: Array
    """(rows, candidates)."""
    noise_fractions: Array
    """(rows, candidates, 1, patches): the mean ratio of noise variance to total variance."""


class PatchNoiseFitter:
    """Fits an `ImageNoiseModel` to images that were blurred by `psf`."""

    def __init__(self, patches: PatchBasis, psf: Array) -> None:
        xp = ops.get_namespace(psf)
        self._patches = patches
        sizes = zip(patches.patch_shape, psf.shape, strict=True)
        basis = FourierBasis(tuple(max(4 * side, size + side - 1) for side, size in sizes), psf)
        self._all_pass_weight = flatten_images(basis.compute_all_pass_weight())
        self._spectrum_weights = ops.constant(
            np.eye(SPECTRUM_COUNT)[[0, *range(SPECTRUM_COUNT)]], psf
        )
        scene_spectra = xp.concat(
            [basis.squared_gain / (basis.squared_frequency + 0.01) ** q for q in _SCENE_EXPONENTS]
        )
        scene_variances, noise_variances = (
            flatten_images(patches.compute_variances(basis, spectra))
            for spectra in (scene_spectra, mix_spectra(self._spectrum_weights, basis))
        )
        scene_variances = scene_variances / ops.max_last_axis(scene_variances[:, 1:])
        scene_variances = scene_variances + ops.get_epsilon(psf)
        membership = _group_coefficients(patches, xp.log(scene_variances[:1, :]))
        self._group_sizes = xp.sum(membership, axis=0)[:, None]
        self._pooling_matrix = membership * ops.safe_divide(1.0, self._group_sizes.mT)
        is_empty = ops.cast_mask(self._group_sizes.mT == 0, psf)
        self._scene_variances = ops.matmul(scene_variances, self._pooling_matrix) + is_empty
        self._noise_variances = ops.matmul(noise_variances, self._pooling_matrix) + is_empty

    def __call__(
        self, images: Array, pixel_weights: Array | None, step: Array, has_shot_noise: bool | None
    ) -> ImageNoiseModel:
        """Fit (rows, *frame) `images`, which have the (rows, 1) quantisation `step`.

        `has_shot_noise` fixes whether the variance depends on the intensity; None estimates that.
        """
        xp = ops.get_namespace(images)
        power, means, patch_weights = self._sample_patches(images, pixel_weights, step)
        black_level = -select_maximum(-means)
        mean = ops.sum_last_axis(flatten_images(images), 1 / math.prod(images.shape[1:]))
        mean_signal = abs(mean - black_level) + ops.get_epsilon(images)
        intensities = ((means - black_level) / mean_signal)[:, None, None, :]
        fits = self._fit_candidates(power, intensities, patch_weights[:, None, None, :])
        patch_count = ops.sum_last_axis(patch_weights)
        sample_weight = ops.smooth_step(patch_count * (2 / _MIN_PATCH_COUNT) - 1)

        def compare_models(
            candidates: Array, null: Array, penalty: tuple[float, float]
        ) -> tuple[Array, Array]:
            log_prior_odds = -3 - patch_count * (penalty[0] + penalty[1] * self._all_pass_weight)
            weights, model_weight = compute_model_average(candidates, null, log_prior_odds)
            return weights, sample_weight * model_weight

        constant = fits.log_likelihoods[:, :1]
        shot = fits.log_likelihoods[:, 1:2]
        _, shot_weight = compare_models(shot, constant, _SHOT_NOISE_PENALTY)
        if has_shot_noise is not None:
            shot_weight = 0 * shot_weight + has_shot_noise
        spectrum_weights, coloured_weight = compare_models(
            fits.log_likelihoods[:, 2:], xp.maximum(constant, shot), _COLOURED_NOISE_PENALTY
        )
        variances = fits.read_variance + fits.shot_variance * intensities
        mean_variances = fits.read_variance + fits.shot_variance
        total_variances = (mean_variances * (1 + fits.white_floor))[..., 0, 0]
        coloured_variance = ops.dot(spectrum_weights, total_variances[:, 2:])
        texture_weight = self._compute_texture_weight(images, coloured_variance, spectrum_weights)
        texture_variance = coloured_weight * texture_weight * coloured_variance
        coloured_weight = coloured_weight * (1 - texture_weight)
        white_weights = (1 - coloured_weight) * xp.concat([1 - shot_weight, shot_weight], axis=-1)
        weights = xp.concat([white_weights, coloured_weight * spectrum_weights], axis=-1)

        def average_candidates(values: Array) -> Array:
            return ops.dot(weights, values[..., 0, 0])

        # For constant noise, the level comes from the patches in which noise dominates.
        flat_weights = fits.noise_fractions**2 + 1e-12
        flat_weights = flat_weights / ops.sum_last_axis(flat_weights)
        flat_variance, mean_variance = (
            average_candidates(v * (1 + fits.white_floor))
            for v in (ops.sum_last_axis(flat_weights * variances), mean_variances)
        )
        flat_count = average_candidates(ops.sum_last_axis(fits.noise_fractions**6))
        flatness = ops.smooth_step((flat_count / (patch_count + 1) - 0.01) * 20)
        level = xp.sqrt(flat_variance + shot_weight * (mean_variance - flat_variance))
        shot_fraction = average_candidates(fits.shot_variance / mean_variances)
        model = ImageNoiseModel(
            level=level * (1 - _COLOURED_LEVEL_REDUCTION * coloured_weight * self._all_pass_weight),
            level_weight=xp.maximum(sample_weight * flatness, coloured_weight),
            ambiguous_variance=0.5
            * self._all_pass_weight
            * sample_weight
            * xp.maximum(level**2, texture_variance),
            shot_fraction=MAX_SHOT_FRACTION * shot_weight * shot_fraction,
            black_level=black_level,
            mean_signal=mean_signal,
            spectrum_weights=ops.matmul(weights, self._spectrum_weights),
            white_floor=average_candidates(fits.white_floor),
        )
        if has_shot_noise is False:
            return model
        # For counts, `step` determines the variance, even if no bright patch is flat.
        ratios = variances[:, 1, 0, :] / (step * ops.clip_min(means, 0.0) + 0.01 * step**2)
        is_poisson = ops.dot(xp.log(ratios) ** 2, flat_weights[:, 1, 0, :]) < _POISSON_TOLERANCE
        poisson = make_poisson_model(images, model)
        poisson = poisson._replace(
            level=xp.sqrt(step * poisson.mean_signal),
            level_weight=1 + 0 * step,
            ambiguous_variance=0 * step,
        )
        is_poisson = is_poisson & (sample_weight > 0.5) & (coloured_weight < 0.5)
        return ops.where_rows(is_poisson, poisson, model)

    def _compute_texture_weight(
        self, images: Array, variance: Array, spectrum_weights: Array
    ) -> Array:
        """Return the (rows, 1) weight of reading a coloured component as texture, and not as noise.

        With no stopband both readings have the same likelihood. Keeping noise costs at most the
        error of the input, so the component is texture if its (rows, 1) `variance` is much of the
        image's, or if its spectrum is the widest candidate, and so may be wider still.
        """
        xp = ops.get_namespace(images)
        image_variance = xp.var(flatten_images(images), axis=-1, keepdims=True)
        fraction = variance / (image_variance + ops.get_epsilon(images) ** 2)
        dominance = ops.smooth_step(fraction / _MAX_COLOURED_FRACTION - 1)
        # `spectrum_weights` omits the white spectrum.
        widest = spectrum_weights[:, WIDEST_SPECTRUM_INDEX - 1 : WIDEST_SPECTRUM_INDEX]
        return self._all_pass_weight * xp.maximum(dominance, widest)

    def _sample_patches(
        self, images: Array, pixel_weights: Array | None, step: Array
    ) -> tuple[Array, Array, Array]:
        """Return the (rows, 1, groups, patches) power, and (rows, patches) means and weights."""
        xp = ops.get_namespace(images)
        patches = self._patches
        epsilon = ops.get_epsilon(images)
        # Offset by half a patch, so that the patches contain the block edges of a JPEG image.
        offset = max(patches.patch_shape) // 2
        images = patches.crop_to_patches(images, offset)
        coefficients = patches.flatten_patches(patches.analyse(images))
        power = ops.matmul(coefficients**2, self._pooling_matrix).mT
        del coefficients
        means = flatten_images(patches.compute_means(images))
        # A constant patch is clipped or padded, and carries no information on the noise.
        weights = ops.cast_mask(xp.sum(power, axis=1) > 1e3 * epsilon**2, images)
        # Nor does a patch that is dominated by a point source, whose spectrum is as flat as noise.
        squares = (patches.flatten_patches(images) - means[..., None]) ** 2
        variances = xp.mean(squares, axis=-1) + step**2 + epsilon**1.5
        kurtosis = xp.mean((squares / variances[..., None]) ** 2, axis=-1)
        weights = weights * ops.smooth_step((_MAX_KURTOSIS - kurtosis) * (2 / _MAX_KURTOSIS))
        if pixel_weights is not None:
            mean_weights = patches.compute_means(patches.crop_to_patches(pixel_weights, offset))
            weights = weights * ops.smooth_step((flatten_images(mean_weights) - 0.85) * 10)
        if (patch_count := means.shape[1]) > _MAX_PATCH_COUNT:
            # Bright patches are sampled most densely, as a few may be all the evidence for β > 0.
            gaps = np.linspace(0, 1, _MAX_PATCH_COUNT) ** 2 * (patch_count - _MAX_PATCH_COUNT)
            ranks = patch_count - 1 - gaps.astype(int) - np.arange(_MAX_PATCH_COUNT)
            # Rounding error must not break ties, or the backends would select different patches.
            order = xp.argsort(xp.round(means * 99991.3), axis=-1, stable=True)
            indices = ops.take(order, xp.asarray(ranks, device=ops.get_device(means)))
            power = ops.gather_draws(power, indices)
            means = ops.gather(means, indices)
            weights = ops.gather(weights, indices)
        return power[:, None, ...] + epsilon**2, means, weights

    def _fit_candidates(self, power: Array, intensities: Array, weights: Array) -> _CandidateFits:
        """Maximise the likelihood of `power`. The other arguments are (rows, 1, 1, patches)."""
        xp = ops.get_namespace(power)
        scene_shapes = self._scene_variances
        noise_shapes = self._noise_variances[..., None]
        counts = self._group_sizes * (weights + 1e-6)

        def update(state: tuple[Array, ...]) -> tuple[Array, ...]:
            amplitudes, read_variance, shot_variance, white_floor = state
            variance = read_variance + shot_variance * intensities
            shape = noise_shapes + white_floor
            precision = 1 / (ops.matmul(scene_shapes.mT, amplitudes) + ops.matmul(shape, variance))
            # The negative and the positive term of the gradient in the total variance.
            positive_term = counts * precision
            terms = positive_term * (power * precision), positive_term
            noise_terms = [ops.matmul(shape.mT, term) for term in terms]
            floor_terms = (ops.sum_last_axis(ops.matmul(term, variance.mT).mT) for term in terms)
            return (
                amplitudes * _compute_update(*(ops.matmul(scene_shapes, term) for term in terms)),
                read_variance * _compute_update(*map(ops.sum_last_axis, noise_terms)),
                shot_variance * _compute_update(*(ops.dot(v, intensities) for v in noise_terms)),
                white_floor * _compute_update(*floor_terms),
            )

        amplitudes, read_variance, shot_variance, white_floor = ops.fori_loop(
            _UPDATE_COUNT, update, self._initialise_parameters(power, weights)
        )
        noise = ops.matmul(noise_shapes + white_floor, read_variance + shot_variance * intensities)
        variance = ops.matmul(scene_shapes.mT, amplitudes) + noise
        deviance = xp.sum(counts * (xp.log(variance) + power / variance), axis=(-2, -1))
        noise_dof = xp.sum(counts * noise / variance, axis=-2, keepdims=True)
        fractions = noise_dof / xp.sum(self._group_sizes)
        return _CandidateFits(read_variance, shot_variance, white_floor, deviance / -2, fractions)

    def _initialise_parameters(self, power: Array, weights: Array) -> tuple[Array, ...]:
        """Return initial s, α, β and γ, from the lowest and the highest frequencies."""
        xp = ops.get_namespace(power)
        sizes = self._group_sizes[-2:, :]
        whitened = sizes * power[..., -2:, :] / (self._noise_variances[:, -2:, None] + 0.02)
        log_variances = xp.log(xp.sum(whitened, axis=-2, keepdims=True) / xp.sum(sizes))
        weights = weights + 1e-6
        variance = xp.exp(ops.sum_last_axis(log_variances * weights) / ops.sum_last_axis(weights))
        # A parameter that starts at 0 stays there, which defines the first two candidates.
        candidate_index = ops.constant(np.arange(SPECTRUM_COUNT + 1)[:, None, None], power)
        shot_variance = variance * ops.cast_mask(candidate_index > 0, variance) / 2
        white_floor = 0.02 * ops.cast_mask(candidate_index > 1, variance) + 0 * variance
        amplitude = xp.mean(power[..., :4, :], axis=-2, keepdims=True) / 2 + 0 * variance
        amplitudes = xp.concat([amplitude] * len(_SCENE_EXPONENTS), axis=-2)
        return amplitudes, variance - shot_variance, shot_variance, white_floor


def _compute_update(numerator: Array, denominator: Array) -> Array:
    """Return the multiplicative update, over-relaxed to the power 1.5, which is still stable."""
    ratio = ops.clip_min((numerator + 1e-20) / (denominator + 1e-20), 0.13)
    return ratio * ops.get_namespace(ratio).sqrt(ratio)


def _group_coefficients(patches: PatchBasis, log_scene_variance: Array) -> Array:
    """Return the (patch_size, groups) membership matrix of the coefficients other than DC.

    Each radial frequency bin has two groups: the coefficients whose (1, patch_size)
    `log_scene_variance` is above the mean of the bin, and the others.
    """
    xp = ops.get_namespace(log_scene_variance)
    radii = np.linalg.norm(np.indices(patches.patch_shape), axis=0).ravel()
    bins = np.minimum(radii / max(patches.patch_shape) * _RADIAL_BIN_COUNT, _RADIAL_BIN_COUNT - 1)
    membership = np.eye(_RADIAL_BIN_COUNT)[bins.astype(int)] * (radii > 0)[:, None]
    membership = membership[:, membership.any(axis=0)]
    averaging = ops.constant(membership / membership.sum(axis=0) @ membership.T, log_scene_variance)
    bin_means = ops.matmul(log_scene_variance, averaging)
    is_above = ops.cast_mask(log_scene_variance > bin_means + 1e-3, log_scene_variance).mT
    membership = ops.constant(membership, log_scene_variance)
    groups = xp.stack([membership * is_above, membership * (1 - is_above)], axis=-1)
    return xp.reshape(groups, (len(radii), -1))
