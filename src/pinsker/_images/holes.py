"""Holes: pixels of the frame that are missing (weight 0) or downweighted (weight below 1)."""

import math

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import (
    FourierBasis,
    WienerFilter,
    compute_inner_product,
    flatten_images,
)
from pinsker._images.padding import crop_to_frame, pad_with_zeros


def impute_local_mean(basis: FourierBasis, images: Array, pixel_weights: Array) -> Array:
    """Move (rows, *frame) `images` towards their weighted local mean, by 1 − `pixel_weights`."""
    xp = ops.get_namespace(images)
    # This kernel is positive, and its tails are heavy enough to span any hole.
    kernel = xp.exp(-0.5 * xp.sqrt(basis.squared_frequency))
    weighted_sum, weight_sum = (
        basis.filter(pad_with_zeros(v, basis.shape), kernel)
        for v in (images * pixel_weights, pixel_weights)
    )
    local_mean = weighted_sum / ops.clip_min(weight_sum, 10 * ops.get_epsilon(weight_sum))
    return images + (1 - pixel_weights) * (crop_to_frame(local_mean, images.shape[1:]) - images)


def compute_sampling_density(basis: FourierBasis, pixel_weights: Array) -> Array:
    """Return the (rows, 1) local mean of `pixel_weights`, averaged with those weights."""
    xp = ops.get_namespace(pixel_weights)
    kernel = xp.exp(-8 * basis.squared_frequency)
    weight_sum, area = (
        crop_to_frame(basis.filter(pad_with_zeros(v, basis.shape), kernel), v.shape[1:])
        for v in (pixel_weights, 1 + 0 * pixel_weights[:1, ...])
    )
    weighted_sum = flatten_images(compute_inner_product(pixel_weights, weight_sum / area))
    return ops.clip_min(weighted_sum / ops.sum_last_axis(flatten_images(pixel_weights)), 1e-4)


class HoleModel:
    """The terms that (rows, *frame) `pixel_weights` add to an imputation under `wiener`.

    Attributes
    ----------
    data_precision
        (rows, *grid): the precision w / (1 − w) of each imputed pixel about its observed value.
    area
        (rows, 1, ...): Σ (1 − w).
    has_wide_hole
        (rows, 1, ...): whether some missing pixel has almost no observed neighbour.
    """

    def __init__(self, wiener: WienerFilter, pixel_weights: Array) -> None:
        xp = ops.get_namespace(pixel_weights)
        basis = wiener.basis
        weights = pad_with_zeros(pixel_weights, basis.shape)
        missing = pad_with_zeros(1 - pixel_weights, basis.shape)
        self._wiener = wiener
        self._weights = weights
        self._missing = missing
        self.data_precision = weights / ops.clip_min(missing, 1e-6)
        mean_precision = basis.average_spectrum(wiener.precision)
        self._inverse_diagonal = missing / (mean_precision * missing + weights + 1e-9)
        local_weight = basis.filter(weights, xp.exp(-basis.squared_frequency))
        self._interior = (
            ops.smooth_step(1 - 4 * local_weight) * ops.smooth_step(1 - 100 * weights) * missing
        )
        self.area = xp.sum(missing, axis=basis.axes, keepdims=True)
        self.has_wide_hole = xp.max(self._interior, axis=basis.axes, keepdims=True) > 0.9

    def precondition(self, residual: Array) -> Array:
        """Apply the inverse diagonal to `residual`, plus the data covariance inside wide holes."""
        xp = ops.get_namespace(residual)
        basis = self._wiener.basis
        interior = self._interior
        diagonal_term = self._inverse_diagonal * residual

        def add_covariance_term() -> Array:
            precision = self._wiener.precision
            covariance = 1 / (precision + 1e-3 * basis.average_spectrum(precision))
            return diagonal_term + interior * basis.filter(interior * residual, covariance)

        return ops.cond(xp.any(interior > 0), add_covariance_term, lambda: diagonal_term)

    def compute_variance(self) -> Array:
        """Return the (rows, *grid) variance that the holes add to the scene, over the noise's.

        Each octave of the prior contributes where a hole is as wide as its wavelength.
        """
        xp = ops.get_namespace(self._weights)
        wiener = self._wiener
        basis = wiener.basis
        resolved_spectrum = xp.where(
            basis.squared_frequency > 0,
            wiener.scene_spectrum * wiener.compute_filter_factors(),
            0.0,
        )
        mask_spectra = basis.analyse(self._missing), basis.analyse(self._weights)
        image_ndim = sum(length > 1 for length in basis.shape)

        def add_octave(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            variance, width, previous_power = state
            kernel = xp.exp(basis.squared_frequency * (width**2 / -2))
            area = (2.5 * width) ** image_ndim
            missing, observed = (
                ops.clip_min(basis.synthesise(v * kernel), 0.0) for v in mask_spectra
            )
            low_pass = ops.cast_mask(basis.squared_frequency * width**2 < 0.3, width)
            low_pass_power = basis.average_spectrum(resolved_spectrum * low_pass)
            unobserved_fraction = xp.exp(-area * observed) * (1 - xp.exp(-area * missing))
            variance = variance + unobserved_fraction * (previous_power - low_pass_power)
            return variance, 2 * width, low_pass_power

        power = basis.average_spectrum(resolved_spectrum)
        state = 0 * self._missing * power, ops.constant(0.5, power), power
        return ops.fori_loop(math.ceil(math.log2(max(basis.shape))), add_octave, state)[0]
