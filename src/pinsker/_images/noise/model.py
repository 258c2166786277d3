"""The noise model of an image: a variance that is linear in the intensity, and a spectrum."""

import functools
import math
from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import FourierBasis, expand_rows, flatten_images

# The candidate noise spectra are separable. Along each axis they are white; AR(1); white noise
# smoothed by a Gaussian, as by demosaicking or resampling; or low-pass, like the error of JPEG.
_AR_CORRELATION = 0.35
_GAUSSIAN_WIDTHS = (0.45, 0.55, 0.67, 0.8, 1.0)
_CUTOFF_FREQUENCIES = (1.2, 1.8)
SPECTRUM_COUNT = 2 + len(_GAUSSIAN_WIDTHS) + len(_CUTOFF_FREQUENCIES)
WIDEST_SPECTRUM_INDEX = 1 + len(_GAUSSIAN_WIDTHS)
MAX_SHOT_FRACTION = 0.999
"""The maximum `shot_fraction`, which keeps the variance positive at the black level."""


class ImageNoiseModel(NamedTuple):
    """The noise of each image. Fields are (rows, 1) unless stated.

    A pixel of intensity x has the variance `level`² · (1 − f + f · (x − `black_level`) /
    `mean_signal`), where f is `shot_fraction`.
    """

    level: Array
    level_weight: Array
    """From 0 to 1: the weight of `level` against the estimate from Whittle's fit."""
    ambiguous_variance: Array
    """The variance of all that may be noise, including what is kept as texture. 0 under a blur."""
    shot_fraction: Array
    black_level: Array
    mean_signal: Array
    """The mean of the image, less `black_level`."""
    spectrum_weights: Array
    """(rows, SPECTRUM_COUNT): the weight of each candidate spectrum. The first is white."""
    white_floor: Array
    """The variance of an additional white component, over that of the coloured one."""

    def compute_relative_variance(self, intensity: Array) -> Array:
        """Return the variance at (rows, *shape) `intensity`, over `level`²."""
        shot_fraction, black_level, mean_signal = (
            expand_rows(v, intensity)
            for v in (self.shot_fraction, self.black_level, self.mean_signal)
        )
        signal = ops.clip_min(intensity - black_level, 0.0)
        return signal * (shot_fraction / mean_signal) + (1 - shot_fraction)

    def compute_spectrum(self, basis: FourierBasis) -> Array:
        """Return the (rows, *half_grid) noise spectrum, whose mean is 1."""
        spectrum = mix_spectra(self.spectrum_weights, basis)
        white_floor = expand_rows(self.white_floor, spectrum)
        return (spectrum + white_floor) / (1 + white_floor)


def make_poisson_model(images: Array, fitted: ImageNoiseModel | None) -> ImageNoiseModel:
    """Return a model whose variance is proportional to the intensity, and otherwise as `fitted`."""
    positive = ops.clip_min(flatten_images(images), 0.0)
    mean = ops.sum_last_axis(positive, 1 / math.prod(images.shape[1:])) + ops.get_epsilon(images)
    zero = 0 * mean
    if fitted is None:
        white_weights = ops.constant(np.eye(1, SPECTRUM_COUNT), mean) + zero
        fitted = ImageNoiseModel(mean, zero, zero, zero, zero, mean, white_weights, zero)
    return fitted._replace(
        shot_fraction=zero + MAX_SHOT_FRACTION, black_level=zero, mean_signal=mean
    )


def mix_spectra(weights: Array, basis: FourierBasis) -> Array:
    """Return the (rows, *half_grid) spectra for (rows, SPECTRUM_COUNT) `weights`."""
    xp = ops.get_namespace(weights)
    spectrum = 1.0
    half_shape = basis.squared_gain.shape[1:]
    for axis, length, half_length in zip(basis.axes, basis.shape, half_shape, strict=True):
        candidates = ops.constant(_make_candidate_spectra(length)[:, :half_length], weights)
        shape = (-1, *(half_length if k == axis else 1 for k in basis.axes))
        spectrum = spectrum * xp.reshape(ops.matmul(weights, candidates), shape)
    return spectrum


@functools.cache
def _make_candidate_spectra(length: int) -> Array:
    """Return the (SPECTRUM_COUNT, length) one-dimensional spectra, each with mean 1."""
    frequencies = 2 * np.pi * np.fft.fftfreq(length)
    lags = np.arange(-4, 5)
    cosines = np.cos(np.outer(lags, frequencies))
    spectra = np.array(
        [1 / (1 + r * r - 2 * r * np.cos(frequencies)) for r in (0, _AR_CORRELATION)]
        + [(np.exp(-0.5 * (lags / width) ** 2) @ cosines) ** 2 for width in _GAUSSIAN_WIDTHS]
        + [1 / (1 + (frequencies / cutoff) ** 6) + 0.35 for cutoff in _CUTOFF_FREQUENCIES]
    )
    return spectra / spectra.mean(axis=1, keepdims=True)
