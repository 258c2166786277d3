"""Detect hot and dead pixels, which differ from their neighbours more than a blurred scene can."""

import functools
import itertools
import math
from collections.abc import Sequence

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import FourierBasis, expand_rows, flatten_images, select_maximum
from pinsker._images.padding import pad_with_zeros
from pinsker._images.psf import is_blurred
from pinsker._noise.model_selection import compute_model_weight
from pinsker._noise.outlier_mixture import fit_outlier_mixture
from pinsker._noise.robust_scale import estimate_robust_variance

# The standard deviation that the scene adds to a residual, as multiples of the range of the
# neighbours, of their rise towards the pixel, and (with no blur) of the image's standard deviation.
_RANGE_FACTOR = 0.4
_RISE_FACTOR = 2.0
_CONTRAST_FACTOR = 0.15
# Scales are estimated from about this many pixels.
_SAMPLE_SIZE = 8192


def estimate_quantisation_step(images: Array) -> Array:
    """Return the (rows, 1) smallest non-zero difference of adjacent pixels: 1 photon for counts."""
    xp = ops.get_namespace(images)
    values = flatten_images(images)
    stride = 1 + 2 * (values.shape[1] // _SAMPLE_SIZE // 8)
    differences = abs(values[:, 1::stride] - values[:, :-1:stride])
    return -ops.max_last_axis(xp.where(differences > 1e-6, -differences, -1.0))


class OutlierDetector:
    """Detects outliers in images blurred by `psf`. `is_forced` skips the test of evidence."""

    def __init__(self, basis: FourierBasis, psf: Array, is_forced: bool) -> None:
        self._basis = basis
        self._is_forced = is_forced
        sharpness, self._streak_weight = _measure_sharpness(psf)
        # With no blur any image is a possible scene, so an isolated value is an outlier by
        # convention. `is_forced` extends that to a PSF that is nearly a single pixel.
        self._is_unblurred = ops.cast_mask(sharpness > 100 if is_forced else ~is_blurred(psf), psf)
        self._peak_factor = (1 - self._is_unblurred) * sharpness / 2

    def __call__(self, images: Array, step: Array) -> tuple[Array, Array]:
        """Return (rows, *frame) `images` with outliers replaced, and the inlier weights.

        `step` is the (rows, 1) quantisation step.
        """
        xp = ops.get_namespace(images)
        residuals, variance = self._compute_residuals(images, step)
        max_squared_z = ops.max_last_axis(residuals * residuals / variance)
        del residuals, variance
        return ops.cond_rows(
            max_squared_z > (9.0 if self._is_forced else 36.0),
            self._impute_outliers,
            lambda images, _: (images, xp.ones_like(images)),
            images,
            step,
        )

    def _compute_residuals(self, images: Array, step: Array) -> tuple[Array, Array]:
        """Return the (rows, pixels) residuals from the neighbours' midrange, and their variance."""
        xp = ops.get_namespace(images)
        values = flatten_images(images)
        _, lower, upper, _ = _find_extreme_neighbours(images)
        streak_range = self._compute_streak_range(images, lower, upper)
        lower = flatten_images(lower)
        upper = flatten_images(upper)
        residuals = values - (lower + upper) / 2
        stride = 1 + 2 * (values.shape[1] // _SAMPLE_SIZE // 2)
        # The variance of rounding keeps the derivative of the robust scale bounded at ties.
        sample = residuals[:, ::stride] ** 2 + step**2 / 12
        # A single photon on a black background has a residual of one step.
        noise_variance = estimate_robust_variance(sample, xp.ones_like(sample)) + step**2
        contrast_factor = self._is_unblurred * (0.0 if self._is_forced else _CONTRAST_FACTOR**2)
        contrast_variance = contrast_factor * xp.var(upper[:, ::stride], axis=-1, keepdims=True)
        value_range = xp.maximum(upper - lower, streak_range)
        texture_variance = ((_RANGE_FACTOR + self._peak_factor) * value_range) ** 2
        # Noise can hide the light that a sharp PSF spreads to the neighbours.
        texture_variance = texture_variance + self._peak_factor**2 * noise_variance
        # A pixel at 0 or at an extreme value needs less evidence.
        is_extreme = functools.reduce(xp.logical_or, _find_extreme_values(values))
        scene_variance = xp.where(
            is_extreme, texture_variance / 4, texture_variance + contrast_variance
        )
        return residuals, noise_variance + scene_variance

    def _compute_streak_range(self, images: Array, lower: Array, upper: Array) -> Array:
        """Return the (rows, pixels) full range of the neighbours, under a PSF that is a streak.

        The end of a streak has only one bright neighbour, which has two. So each neighbour is first
        clipped to its own trimmed range, from `lower` to `upper`.
        """
        xp = ops.get_namespace(images)
        if not ops.may_be_true(self._streak_weight > 0):
            return 0 * flatten_images(images)
        neighbours = list(
            itertools.chain(*_list_neighbours(xp.minimum(xp.maximum(images, lower), upper)))
        )
        value_range = functools.reduce(xp.maximum, neighbours) - functools.reduce(
            xp.minimum, neighbours
        )
        return self._streak_weight * flatten_images(value_range)

    def _impute_outliers(self, images: Array, step: Array) -> tuple[Array, Array]:
        xp = ops.get_namespace(images)
        values = flatten_images(images)
        extreme_masks = [ops.cast_mask(mask, images) for mask in _find_extreme_values(values)]

        def run_pass(state: tuple[Array, Array]) -> tuple[Array, Array]:
            imputed, weights = state
            residuals, variance = self._compute_residuals(imputed, step)
            variance = variance + (_RISE_FACTOR * _compute_neighbour_rise(imputed, residuals)) ** 2
            mixture = fit_outlier_mixture(residuals / xp.sqrt(variance), xp.ones_like(residuals))
            model_weight = 1.0 if self._is_forced else compute_model_weight(mixture.log_odds)
            discount = model_weight * (1 - mixture.inlier_weight)
            for mask in extreme_masks:
                # If most pixels with this value are outliers, all are, even those in clusters.
                is_sentinel = ops.dot(mask, 1 - weights) > 0.7 * ops.sum_last_axis(mask) + 4
                discount = xp.where(is_sentinel, xp.maximum(discount, mask), discount)
            imputed = imputed - xp.reshape(discount * residuals, images.shape)
            return imputed, weights * (1 - discount)

        # The second pass finds the outliers that adjacent ones masked.
        imputed, weights = ops.fori_loop(2, run_pass, (images, xp.ones_like(values)))
        weights = xp.reshape(weights, images.shape)
        if self._is_forced:
            return imputed, weights
        restored = self._is_unblurred * self._measure_regularity(1 - weights)
        return imputed + restored * (images - imputed), weights + restored * (1 - weights)

    def _measure_regularity(self, discounts: Array) -> Array:
        """Return (rows, 1, ...) 1 if most outliers recur at one lag, as in a pattern, else 0."""
        basis = self._basis
        padded = pad_with_zeros(discounts, basis.shape)
        kernel = ops.conjugate(basis.analyse(padded)) * math.sqrt(math.prod(basis.shape))
        pair_counts = flatten_images(basis.filter(padded, kernel))
        fraction = select_maximum(pair_counts[:, 1:]) / (pair_counts[:, :1] + 4)
        return expand_rows(ops.smooth_step((fraction - 0.55) * 10), discounts)


def _find_extreme_values(values: Array) -> list[Array]:
    """Return three masks of (rows, pixels) `values`: the zeros, the maxima and the minima."""
    return [values == 0, values == ops.max_last_axis(values), values == -ops.max_last_axis(-values)]


def _list_neighbours(images: Array) -> tuple[list[Array], list[Array]]:
    """Return the shifted copies of `images` at Manhattan distance 1, and those at distance 2.

    The latter are diagonal, unless there is only one axis. Borders are reflected.
    """
    xp = ops.get_namespace(images)
    shape = images.shape
    axes = [axis for axis in range(1, images.ndim) if shape[axis] > 2]
    padded = images
    for axis in axes:
        before = ops.slice_axis(padded, 1, 2, axis)
        after = ops.slice_axis(padded, shape[axis] - 2, shape[axis] - 1, axis)
        padded = xp.concat([before, padded, after], axis=axis)

    def get_shifted_view(offsets: Sequence[int]) -> Array:
        view = padded
        for axis, offset in zip(axes, offsets, strict=True):
            view = ops.slice_axis(view, 1 + offset, 1 + offset + shape[axis], axis)
        return view

    all_offsets = list(itertools.product((-1, 0, 1), repeat=len(axes)))
    adjacent, diagonal = (
        [get_shifted_view(offsets) for offsets in all_offsets if sum(map(abs, offsets)) == distance]
        for distance in (1, 2)
    )
    return adjacent, diagonal or [xp.roll(images, shift, axis=axes[0]) for shift in (-2, 2)]


def _find_extreme_neighbours(images: Array) -> tuple[Array, Array, Array, Array]:
    """Return the smallest, second smallest, second largest and largest neighbour of each pixel."""
    xp = ops.get_namespace(images)
    first, second, *others = itertools.chain(*_list_neighbours(images))
    lower = largest = xp.maximum(first, second)
    upper = smallest = xp.minimum(first, second)
    for value in others:
        lower = xp.minimum(lower, xp.maximum(smallest, value))
        upper = xp.maximum(upper, xp.minimum(largest, value))
        smallest = xp.minimum(smallest, value)
        largest = xp.maximum(largest, value)
    return smallest, lower, upper, largest


def _compute_neighbour_rise(images: Array, residuals: Array) -> Array:
    """Return the (rows, pixels) excess of adjacent over diagonal neighbours, as around a star.

    It is the minimum over the axes, in the direction of `residuals`, and at least 0.
    """
    xp = ops.get_namespace(images)
    adjacent, diagonal = _list_neighbours(images)
    axis_means = [(adjacent[k] + adjacent[-1 - k]) / 2 for k in range(len(adjacent) // 2)]
    minimum = flatten_images(functools.reduce(xp.minimum, axis_means))
    maximum = flatten_images(functools.reduce(xp.maximum, axis_means))
    background = flatten_images(sum(diagonal)) / len(diagonal)
    return ops.clip_min(xp.where(residuals > 0, minimum - background, background - maximum), 0.0)


def _measure_sharpness(psf: Array) -> tuple[Array, Array]:
    """Return the maximum relative excess of `psf` over its second largest neighbour, and a weight.

    The weight is 1 if that excess is due to the ends of a thin streak, and 0 for a round PSF.
    """
    xp = ops.get_namespace(psf)
    response = abs(psf)[None, ...]
    for axis in range(1, response.ndim):
        response = ops.pad(response, 2, 2, axis)
    _, _, upper, largest = _find_extreme_neighbours(response)
    excess = xp.max(response - upper)
    streak_weight = ops.smooth_step(2 * (excess - xp.max(response - largest)) / xp.max(response))
    return excess / (xp.max(upper) + 1e-6 * xp.max(response)), streak_weight
