"""Periodic structure: the frequencies at which the data far exceed any power law plus white noise.

A grating, a weave or a barcode has the same power in every patch, and a spectrum that no power law
fits, so both noise estimators would take it for noise. The candidate model here adds lines to the
spectrum of the scene, and both estimators then work on what the lines leave.
"""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import (
    FourierBasis,
    WienerFilter,
    align_with_axis,
    compute_squared_modulus,
    expand_rows,
    flatten_images,
    select_maximum,
)
from pinsker._images.options import EXTRA_MARGIN, ImageOptions
from pinsker._images.padding import crop_to_frame, pad_with_reflection, pad_with_zeros
from pinsker._images.patches import PatchBasis
from pinsker._images.power_laws import PowerLawBank
from pinsker._noise.model_selection import compute_model_average

MIN_AXIS_LENGTH = 3 * EXTRA_MARGIN
"""The length from which an axis is tapered, and can give evidence of lines."""
# A frequency belongs to a line with a weight that rises from this multiple of the background to
# twice that.
_MIN_POWER_RATIO = 8.0
_MAX_ITERATIONS = 12
# The log likelihood per pixel that lines must gain, beyond the cost of their coefficients.
_PENALTY_PER_PIXEL = 0.05
# A line is attributed to the scene where |H|² exceeds this, and to the noise where it is far less.
_MIN_SQUARED_GAIN = 0.003


class SpectralLines(NamedTuple):
    """The power spectrum of the data, as two terms of shape (rows, *half_grid)."""

    line_power: Array
    background_power: Array

    def compute_background_fraction(self) -> Array:
        """Return the Wiener filter that removes the lines from the data."""
        return self.background_power / (self.background_power + self.line_power)

    def remove_from_periodogram(self, power: Array, observed_fraction: float) -> Array:
        """Return the conditional mean of the background's periodogram, given that of the data."""
        fraction = self.compute_background_fraction()
        return fraction**2 * power + (1 - fraction) * observed_fraction * self.background_power

    def add_to_filter(self, wiener: WienerFilter, noise_level: Array) -> WienerFilter:
        """Return `wiener` with the lines added. `noise_level` is (rows, 1)."""
        squared_gain = wiener.basis.squared_gain
        snr = self.line_power / expand_rows(noise_level, squared_gain) ** 2
        # Lines in the stopband are interference, and so are those that are hardly any stronger.
        stopband_snr = snr * (1 - ops.smooth_step(squared_gain * (10 / _MIN_SQUARED_GAIN)))
        interference = select_maximum(stopband_snr)
        scene_fraction = ops.smooth_step(squared_gain / _MIN_SQUARED_GAIN)
        scene_fraction = scene_fraction * ops.smooth_step(snr / (10 * interference + 1e-3))
        # No line is noise at a frequency where the power law already resolves the scene.
        scene_fraction = (
            scene_fraction + (1 - scene_fraction) * wiener.compute_filter_factors() ** 2
        )
        line_spectrum = snr * (scene_fraction / ops.clip_min(squared_gain, 1e-6))
        noise_spectrum = wiener.noise_spectrum + snr * (1 - scene_fraction)
        return WienerFilter(wiener.basis, wiener.scene_spectrum + line_spectrum, noise_spectrum)


class LineFit(NamedTuple):
    """The lines of a block of images. They are 0 for an image with no evidence of any."""

    lines: SpectralLines
    residuals: Array
    """(rows, *frame): the images without their lines."""
    residual_weights: Array
    """(rows, *frame): 1, but less near the border, where the lines are only partly removed."""


class LineFitter:
    """Finds the spectral lines of images on the grid of `basis`, above the priors of `bank`."""

    def __init__(self, basis: FourierBasis, bank: PowerLawBank, options: ImageOptions) -> None:
        self._basis = basis
        self._bank = bank
        self._boundary = options.boundary

    def __call__(self, images: Array, pixel_weights: Array | None) -> LineFit | None:
        """Fit (rows, *frame) `images`. Return None if it is known that none has lines."""
        xp = ops.get_namespace(images)
        basis = self._basis
        window = self._make_window(images)
        tapered = window * (images - xp.mean(images, axis=basis.axes, keepdims=True))
        if self._boundary == "mirror":
            tapered = pad_with_reflection(tapered)
        spectra = basis.analyse(pad_with_zeros(tapered, basis.shape))
        energy_fraction = xp.mean(window**2) * math.prod(tapered.shape[1:]) / math.prod(basis.shape)
        power = compute_squared_modulus(spectra) / energy_fraction + ops.get_epsilon(images) ** 2
        background = self._fit_background(power)
        membership = _compute_membership(power, background)
        if not ops.may_be_true(membership > 0):
            return None
        membership = membership * ops.cast_mask(basis.squared_frequency > 0, power)
        lines = SpectralLines(self._widen_lines(membership * xp.sqrt(power)), background)
        line_fraction = 1 - lines.compute_background_fraction()
        periodic = crop_to_frame(basis.synthesise(spectra * line_fraction), images.shape[1:])
        weight = self._compute_model_weight(
            images,
            images - periodic,
            window,
            pixel_weights,
            flatten_images(basis.average_spectrum(line_fraction)),
        )
        if not ops.may_be_true(weight > 0):
            return None
        weight = expand_rows(weight, images)
        lines = lines._replace(line_power=weight * lines.line_power)
        return LineFit(lines, images - weight * periodic, 1 - weight * (1 - window))

    def _make_window(self, images: Array) -> Array:
        """Return a (1, *frame) window that is 1 inside, and falls to 0 at an unknown border.

        Its ramp is as long as the margin, so that the lines are wide enough for imputation to join
        the phases at opposite edges.
        """
        window = ops.get_namespace(images).ones_like(images[:1, ...])
        for axis, length in enumerate(images.shape[1:], 1):
            if self._boundary == "extend" and length >= MIN_AXIS_LENGTH:
                coordinates = (ops.arange(0, length, images) + 0.5) / EXTRA_MARGIN
                end = length / EXTRA_MARGIN
                ramps = ops.smooth_step(coordinates) * ops.smooth_step(end - coordinates)
                window = window * align_with_axis(ramps, axis, images.ndim - 1)
        return window

    def _fit_background(self, power: Array) -> Array:
        """Fit the bank to (rows, *half_grid) `power`, repeatedly without the current lines."""
        xp = ops.get_namespace(power)
        values = flatten_images(power)

        def update(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            background, clipped, is_active = state
            background = xp.where(is_active, self._bank.fit_spectrum(clipped), background)
            previous = ops.sum_last_axis(clipped / background)
            clipped = values + _compute_membership(values, background) * (background - values)
            has_changed = ops.sum_last_axis(clipped / background) < 0.9 * previous
            return background, clipped, is_active & has_changed

        state = values, values, values[:, :1] > 0
        state = ops.fori_loop(_MAX_ITERATIONS, update, state, lambda state: ~xp.any(state[2]))
        return xp.reshape(state[0], power.shape)

    def _widen_lines(self, amplitudes: Array) -> Array:
        """Return the power of `amplitudes` after smoothing each axis by (1/4, 1/2, 1/4)."""
        xp = ops.get_namespace(amplitudes)
        basis = self._basis
        kernel = basis.synthesise(ops.as_complex(amplitudes, amplitudes))
        for axis, length in zip(basis.axes, basis.shape, strict=True):
            lag_window = xp.cos(ops.arange(0, length, kernel) * (math.pi / length)) ** 2
            kernel = kernel * align_with_axis(lag_window, axis, len(basis.shape))
        # The factor restores the height of an isolated peak along one axis.
        return 4 * compute_squared_modulus(basis.analyse(kernel))

    def _compute_model_weight(
        self,
        images: Array,
        residuals: Array,
        window: Array,
        pixel_weights: Array | None,
        line_fraction: Array,
    ) -> Array:
        """Return the (rows, 1) weight of the model with lines, against that without.

        Both model the differences of adjacent pixels as normal, with the harmonic mean of the
        patches' variances, which the flattest patches dominate. So lines must be present in every
        patch. An edge also has spectral lines, but their removal adds ringing to the flat patches.
        """
        xp = ops.get_namespace(images)
        patches = PatchBasis(images.shape[1:], EXTRA_MARGIN)
        min_variance = ops.get_epsilon(images) ** 1.5

        def average_patches(values: Array) -> Array:
            return flatten_images(patches.compute_means(patches.crop_to_patches(values)))

        def compute_precisions(values: Array) -> Array:
            squares = sum(
                (xp.roll(values, shift, axis=axis) - values) ** 2
                for axis in self._basis.axes
                if values.shape[axis] >= MIN_AXIS_LENGTH
                for shift in (-1, 1)
            )
            return 1 / (average_patches(squares) + min_variance)

        precisions = compute_precisions(images)
        # Constant and imputed patches have no noise.
        is_used = (average_patches(window) > 0.99) & (precisions < 0.5 / min_variance)
        if pixel_weights is not None:
            is_used = is_used & (average_patches(pixel_weights) > 0.5)
        counts = patches.patch_size * ops.cast_mask(is_used, images)
        null, candidate = (
            ops.sum_last_axis(counts) / 2 * xp.log(ops.dot(v, counts) + 1e-3)
            for v in (precisions, compute_precisions(residuals))
        )
        penalty = ops.sum_last_axis(counts) * (_PENALTY_PER_PIXEL + 2 * line_fraction) + 10
        return compute_model_average(candidate, null, -penalty)[1]


def _compute_membership(power: Array, background: Array) -> Array:
    """Return the weight, from 0 to 1, with which each frequency belongs to a line."""
    return ops.smooth_step(power / (_MIN_POWER_RATIO * background) - 1)
