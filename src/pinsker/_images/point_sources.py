"""Fit point sources and filaments on a dark background.

The scene is a smooth background plus independent, non-negative pixels with their own prior
variances. Conjugate gradients fit both. Every few steps each variance is reset to a fraction of the
local energy, as in iteratively reweighted least squares. Most tend to 0, which prevents ringing.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import FourierBasis, compute_inner_product, flatten_images
from pinsker._linear.conjugate_gradient import solve_conjugate_gradient

_REWEIGHTING_COUNT = 6
_STEPS_PER_REWEIGHTING = 8
# The standard deviation of the Gaussian profile of a source, in pixels.
_SOURCE_WIDTH = 0.2
# The weight of each neighbour in the local energy.
_NEIGHBOUR_WEIGHT = 0.1
# A prior variance is this fraction of the local energy, plus that fraction of the noise variance.
_ENERGY_FRACTION = 0.25
_MIN_RELATIVE_VARIANCE = 0.004
# The cut-off frequency of the background, as |ω|⁴.
_BACKGROUND_CUTOFF = 1e-3
_MIN_SKEWNESS = 1.5


def compute_skewness_weight(images: Array) -> Array:
    """Return a (rows, 1) weight that rises from 0 to 1 as the skewness rises from 1.5 to 2."""
    xp = ops.get_namespace(images)
    values = flatten_images(images)
    centred = values - xp.mean(values, axis=-1, keepdims=True)
    variance = ops.dot(centred, centred) / values.shape[1] + ops.get_smallest_normal(values) ** 0.2
    skewness = ops.dot(centred * centred, centred) / values.shape[1] / variance**1.5
    return ops.smooth_step((skewness - _MIN_SKEWNESS) * 2)


def _average_with_neighbours(images: Array) -> Array:
    xp = ops.get_namespace(images)
    for axis in range(1, images.ndim):
        neighbour_sum = xp.roll(images, 1, axis=axis) + xp.roll(images, -1, axis=axis)
        images = (1 - 2 * _NEIGHBOUR_WEIGHT) * images + _NEIGHBOUR_WEIGHT * neighbour_sum
    return images


class _SourceScene(NamedTuple):
    amplitudes: Array
    """(rows, *grid): the flux of the source at each pixel."""
    background: Array
    """(rows, *half_grid): the spectra of the background."""


class SourceFit(NamedTuple):
    """The result of `SourceFitter.fit`. Every field is (rows, *grid)."""

    scene: Array
    variance: Array
    """An approximate posterior variance of `scene`."""
    leverage: Array
    """An approximate derivative of the predicted data in the data, pixel by pixel."""
    background: Array


class SourceFitter:
    """Fits sources and a background to (rows, *grid) `data` on the grid of `basis`."""

    def __init__(self, basis: FourierBasis, data: Array) -> None:
        xp = ops.get_namespace(data)
        self._basis = basis
        self._data = data
        self._profile = xp.exp(basis.squared_frequency * (-(_SOURCE_WIDTH**2) / 2))
        self._source_adjoint = basis.adjoint * self._profile
        self._source_transfer = ops.conjugate(self._source_adjoint)
        self._squared_norm = basis.average_spectrum(basis.squared_gain * self._profile**2)

    def fit(self, compute_precision: Callable[[Array], Array]) -> SourceFit:
        """Return the fit. `compute_precision` maps predicted data to inverse noise variances."""
        xp = ops.get_namespace(self._data)
        basis = self._basis
        smoothed = _average_with_neighbours(self._data)
        mean = xp.mean(smoothed, axis=basis.axes, keepdims=True)
        sky_level = xp.mean(xp.minimum(smoothed, mean), axis=basis.axes, keepdims=True)

        def reweight(state: tuple[_SourceScene, Array, Array, Array]) -> tuple[Array, ...]:
            scene = self._solve_ridge(*state)
            scene = scene._replace(amplitudes=ops.clip_min(scene.amplitudes, 0.0))
            prediction = self._predict_data(scene)
            variance = _average_with_neighbours(_ENERGY_FRACTION * scene.amplitudes**2)
            return scene, prediction, variance, compute_precision(prediction)

        scene = _SourceScene(0 * smoothed, basis.analyse(sky_level + 0 * smoothed))
        prediction = basis.synthesise(basis.transfer * scene.background)
        variance = _average_with_neighbours(ops.clip_min(smoothed - sky_level, 0.0) ** 2) / 2
        state = scene, prediction, variance, compute_precision(smoothed)
        scene, prediction, variance, precision = ops.fori_loop(_REWEIGHTING_COUNT, reweight, state)
        sources = basis.filter(scene.amplitudes, self._profile)
        background = basis.synthesise(scene.background)
        information = precision * basis.average_spectrum(basis.squared_gain)
        snr = variance * information
        # Overlapping sources share their information. The second term is for the background.
        mean_precision = xp.mean(precision, axis=basis.axes, keepdims=True)
        variance = variance / (1 + 0.3 * snr) + 0.05 / (information + 1e-3 * mean_precision)
        # Under a blur, the flux in the neighbours of a peak may belong to the peak. The term is at
        # most that flux, and at most a multiple of the peak that grows with the width of the PSF.
        passband = basis.average_spectrum(basis.squared_gain / (basis.squared_gain + 1e-3))
        neighbours = sum(xp.roll(sources, k, axis=axis) for axis in basis.axes for k in (-1, 1))
        denominator = abs(sources) + 5 * passband * abs(neighbours) + ops.get_epsilon(sources)
        ambiguous_flux = sources * neighbours / denominator
        variance = variance + (1 - basis.compute_all_pass_weight()) * ambiguous_flux**2
        # Adjacent sources have no more degrees of freedom than the passband of the PSF holds.
        leverage = 0.85 * snr / (1 + snr)
        density = abs(basis.filter(leverage, basis.squared_gain))
        leverage = leverage / (1 + density * (1 / passband - 1))
        return SourceFit(sources + background, variance, leverage, background)

    def _predict_data(self, scene: _SourceScene) -> Array:
        """Return the (rows, *grid) blurred `scene`."""
        basis = self._basis
        source_spectra = self._source_transfer * basis.analyse(scene.amplitudes)
        return basis.synthesise(source_spectra + basis.transfer * scene.background)

    def _apply_adjoint(self, images: Array) -> _SourceScene:
        """Apply the adjoint of `_predict_data` to (rows, *grid) `images`."""
        spectra = self._basis.analyse(images)
        amplitudes = self._basis.synthesise(self._source_adjoint * spectra)
        return _SourceScene(amplitudes, self._basis.adjoint * spectra)

    def _compute_inner_product(self, first: _SourceScene, second: _SourceScene) -> Array:
        xp = ops.get_namespace(first.amplitudes)
        products = xp.real(ops.conjugate(first.background) * second.background)
        background_term = self._basis.average_spectrum(products) * math.prod(self._basis.shape)
        return compute_inner_product(first.amplitudes, second.amplitudes) + background_term

    def _solve_ridge(
        self, scene: _SourceScene, prediction: Array, variance: Array, precision: Array
    ) -> _SourceScene:
        """Move `scene`, whose blurred image is `prediction`, towards the posterior mean.

        `variance` is that of the prior of the amplitudes, and `precision` that of the noise.
        """
        xp = ops.get_namespace(variance)
        basis = self._basis
        mask = ops.cast_mask(precision > 0, precision)
        log_precision = compute_inner_product(xp.log(precision + (1 - mask)), mask)
        typical_precision = xp.exp(log_precision / (compute_inner_product(mask, mask) + 1e-3))
        variance = variance + _MIN_RELATIVE_VARIANCE / (typical_precision * self._squared_norm)
        prior_precision = _SourceScene(
            1 / variance,
            typical_precision * (basis.squared_frequency + 1e-3) ** 2 / _BACKGROUND_CUTOFF,
        )
        # A diagonal preconditioner from De Pierro's separable bound on the Hessian, weighted so
        # that an isolated peak takes the longest steps.
        scale = variance**0.75
        blurred_scale = basis.filter(scale, self._source_transfer)
        curvature = abs(basis.filter(precision * blurred_scale, self._source_adjoint)) / scale
        mean_precision = xp.mean(precision, axis=basis.axes, keepdims=True)
        inverse_diagonal = _SourceScene(
            1 / (0.15 * curvature + prior_precision.amplitudes),
            0.5 / (mean_precision * basis.squared_gain + prior_precision.background),
        )

        def compute_gradient(scene: _SourceScene, data_error: Array) -> _SourceScene:
            data_term = self._apply_adjoint(precision * data_error)
            return _SourceScene(*map(operator.add, data_term, _multiply(prior_precision, scene)))

        gradient = compute_gradient(scene, prediction - self._data)
        return solve_conjugate_gradient(
            lambda direction: compute_gradient(direction, self._predict_data(direction)),
            lambda residual: _multiply(inverse_diagonal, residual),
            self._compute_inner_product,
            scene,
            _SourceScene(*map(operator.neg, gradient)),
            _STEPS_PER_REWEIGHTING,
        )


def _multiply(diagonal: _SourceScene, scene: _SourceScene) -> _SourceScene:
    return _SourceScene(*map(operator.mul, diagonal, scene))
