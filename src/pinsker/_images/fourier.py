"""The Fourier basis of a periodic grid, in which convolution is diagonal, and the Wiener filter.

A block of images has the shape (rows, *grid). Its spectra have the shape (rows, *half_grid), where
the last axis holds only the non-negative frequencies, as in `rfftn`. A first axis of length 1 is
shared by all rows.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array

MAX_PATCH_SIDE = 8


@functools.cache
def find_fast_length(length: int) -> int:
    """Return the smallest multiple of `MAX_PATCH_SIDE` ≥ `length` with no prime factor over 11."""
    multiples = itertools.count(length + -length % MAX_PATCH_SIDE, MAX_PATCH_SIDE)
    return next(n for n in multiples if 2310 ** n.bit_length() % n == 0)


class FourierBasis:
    """The orthonormal real FFT on a grid of the given `shape`, and the transfer function of `psf`.

    Attributes
    ----------
    adjoint
        (1, *half_grid): the conjugate of the transfer function H.
    squared_gain
        (1, *half_grid): |H|².
    squared_frequency
        (1, *half_grid): |ω|², as the eigenvalues of the negative discrete Laplacian.
    min_squared_frequency
        The smallest positive value of `squared_frequency`.
    multiplicity
        2 for each frequency whose conjugate the real FFT omits, and 1 for the others.
    is_pointwise
        Whether `psf` has a single element.
    """

    def __init__(self, shape: tuple[int, ...], psf: Array) -> None:
        xp = ops.get_namespace(psf)
        self.shape = shape
        self.axes = tuple(range(1, len(shape) + 1))
        self.is_pointwise = math.prod(psf.shape) == 1
        self.adjoint = ops.conjugate(self.compute_transfer_function(psf))
        self.squared_gain = compute_squared_modulus(self.adjoint)

        half_shape = self.squared_gain.shape[1:]
        self.squared_frequency: Array = 0
        for axis, length, half_length in zip(self.axes, shape, half_shape, strict=True):
            indices = ops.optimisation_barrier(ops.arange(0, half_length, psf))
            eigenvalues = 4 * xp.sin(indices * (math.pi / length)) ** 2
            self.squared_frequency = self.squared_frequency + align_with_axis(
                eigenvalues, axis, len(shape)
            )
        self.min_squared_frequency = 4 * math.sin(math.pi / max(*shape, 2)) ** 2
        multiplicity = np.where(np.arange(half_shape[-1]) * 2 % shape[-1], 2.0, 1.0)
        self.multiplicity = align_with_axis(ops.constant(multiplicity, psf), len(shape), len(shape))

    @property
    def transfer(self) -> Array:
        """(1, *half_grid): the transfer function H."""
        return ops.conjugate(self.adjoint)

    def get_positive_frequency(self) -> Array:
        """Return `squared_frequency`, with 0 replaced by `min_squared_frequency`."""
        return ops.clip_min(self.squared_frequency, self.min_squared_frequency)

    def compute_transfer_function(self, psf: Array) -> Array:
        """Return the (1, *half_grid) DFT of `psf`, whose origin is at index (size − 1) // 2."""
        xp = ops.get_namespace(psf)
        kernel = psf[None, ...]
        for axis, length, size in zip(self.axes, self.shape, psf.shape, strict=True):
            kernel = xp.roll(_wrap_kernel(kernel, length, axis), -((size - 1) // 2), axis=axis)
        return xp.fft.rfftn(kernel, axes=self.axes)

    def analyse(self, images: Array) -> Array:
        """Return the (rows, *half_grid) spectra of (rows, *grid) `images`."""
        return ops.get_namespace(images).fft.rfftn(images, axes=self.axes, norm="ortho")

    def synthesise(self, spectra: Array) -> Array:
        """Return the (rows, *grid) images of (rows, *half_grid) `spectra`."""
        xp = ops.get_namespace(spectra)
        return xp.fft.irfftn(spectra, s=self.shape, axes=self.axes, norm="ortho")

    def filter(self, images: Array, gain: Array) -> Array:
        """Multiply the spectra of (rows, *grid) `images` by `gain`, and return the new images."""
        return self.synthesise(self.analyse(images) * gain)

    def average_spectrum(self, values: Array) -> Array:
        """Return the (rows, 1, ...) mean of (rows, *half_grid) `values` over the full grid."""
        xp = ops.get_namespace(values)
        summed = xp.sum(values * self.multiplicity, axis=self.axes, keepdims=True)
        return summed / math.prod(self.shape)

    def compute_all_pass_weight(self) -> Array:
        """Return about 1 if H has no stopband, and about 0 if that is a third of the grid."""
        return self.average_spectrum(ops.smooth_step(self.squared_gain * 50)) ** 8


class WienerFilter:
    """The posterior of a scene under a stationary Gaussian prior.

    Parameters
    ----------
    basis
        The grid and the transfer function H.
    scene_spectrum
        (rows, *half_grid): the prior variance P of each coefficient, over the noise variance.
    noise_spectrum
        The variance N of each noise coefficient, with mean 1; the float 1.0 for white noise.
    """

    def __init__(
        self, basis: FourierBasis, scene_spectrum: Array, noise_spectrum: Array | float
    ) -> None:
        self.basis = basis
        self.scene_spectrum = scene_spectrum
        self.noise_spectrum = noise_spectrum
        self.precision = 1 / (noise_spectrum + basis.squared_gain * scene_spectrum)
        """The inverse variance 1 / (N + |H|² P) of each coefficient of the data."""

    def compute_gain(self) -> Array:
        """Return H* P / (N + |H|² P), which maps the spectra of the data to the posterior mean."""
        return self.basis.adjoint * (self.scene_spectrum * self.precision)

    def compute_filter_factors(self) -> Array:
        """Return λ = |H|² P / (N + |H|² P), the fraction of each scene coefficient retained."""
        return self.basis.squared_gain * self.scene_spectrum * self.precision

    def compute_posterior_variance(self) -> Array:
        """Return N P / (N + |H|² P), the posterior variance over the noise variance."""
        return self.scene_spectrum * self.precision * self.noise_spectrum


def _wrap_kernel(kernel: Array, length: int, axis: int) -> Array:
    """Reduce `axis` of `kernel` modulo `length`, summing the elements that coincide."""
    xp = ops.get_namespace(kernel)
    shape = kernel.shape
    padded = ops.pad(kernel, 0, -shape[axis] % length, axis)
    return xp.sum(xp.reshape(padded, (*shape[:axis], -1, length, *shape[axis + 1 :])), axis=axis)


def compute_squared_modulus(coefficients: Array) -> Array:
    """Return |`coefficients`|² element by element, with a finite gradient at 0."""
    xp = ops.get_namespace(coefficients)
    return xp.real(coefficients) ** 2 + xp.imag(coefficients) ** 2


def flatten_images(images: Array) -> Array:
    """Reshape (rows, *shape) `images` to (rows, pixels)."""
    return ops.get_namespace(images).reshape(images, (images.shape[0], -1))


def expand_rows(values: Array, like: Array) -> Array:
    """Reshape one value for each row to (rows, 1, ...), with as many axes as `like`."""
    return ops.get_namespace(values).reshape(values, (-1, *[1] * (like.ndim - 1)))


def compute_inner_product(first: Array, second: Array) -> Array:
    """Return the (rows, 1, ...) inner products of two blocks of real images."""
    return expand_rows(ops.dot(flatten_images(first), flatten_images(second)), first)


def select_maximum(values: Array) -> Array:
    """Return the (rows, 1, ...) maximum of each row of `values`, with its derivative.

    Under XLA the derivative of `max` is NaN if a recomputed value differs in its last bit.
    """
    rows = flatten_images(values)
    return expand_rows(ops.gather(rows, ops.argmin(-rows)[:, None]), values)


def align_with_axis(vector: Array, axis: int, image_ndim: int) -> Array:
    """Reshape `vector` to broadcast along `axis` of a block of `image_ndim`-dimensional images."""
    shape = [-1 if k == axis else 1 for k in range(image_ndim + 1)]
    return ops.get_namespace(vector).reshape(vector, tuple(shape))


def apply_separable_transform(images: Array, matrices: Sequence[Array]) -> Array:
    """Apply one (m, n) NumPy matrix for each image axis to every block of n values along it.

    An axis of length k · n becomes one of length k · m.
    """
    xp = ops.get_namespace(images)
    shape = list(images.shape)
    for axis, host_matrix in enumerate(matrices, 1):
        matrix = ops.optimisation_barrier(ops.constant(host_matrix, images))
        output_size, input_size = host_matrix.shape
        if (stride := math.prod(shape[axis + 1 :])) == 1:
            images = ops.matmul(xp.reshape(images, (-1, input_size)), matrix.mT)
        else:
            images = ops.matmul(matrix, xp.reshape(images, (-1, input_size, stride)))
        shape[axis] = shape[axis] // input_size * output_size
    return xp.reshape(images, tuple(shape))
