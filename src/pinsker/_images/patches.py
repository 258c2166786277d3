"""Separable orthonormal transforms of the non-overlapping patches of (rows, *shape) images.

The coefficients of a patch are stored at the indices of its pixels, so both arrays have one shape.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import FourierBasis, apply_separable_transform, flatten_images


@functools.cache
def make_dct_matrix(size: int) -> Array:
    """Return the (size, size) orthonormal DCT-II matrix, with one basis vector in each row."""
    indices = np.arange(size)
    cosines = np.cos(np.pi * np.outer(indices, indices + 0.5) / size)
    return cosines / np.linalg.norm(cosines, axis=1, keepdims=True)


@functools.cache
def make_polynomial_matrix(size: int) -> Array:
    """Return (size, size) orthonormal polynomials, by row. They leak less than the DCT does."""
    return np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, size), size - 1))[0].T


def _make_sine_window(size: int) -> Array:
    return np.sin(np.pi * np.arange(1, size + 1) / (size + 1))[:, None]


class PatchBasis:
    """Patches of `side` pixels along each axis of `shape`, or of 1 pixel along a shorter axis.

    `make_matrix` returns the one-dimensional transform of a given size.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        side: int,
        make_matrix: Callable[[int], Array] = make_dct_matrix,
    ) -> None:
        self._make_matrix = make_matrix
        self.patch_shape = tuple(side if length >= side else 1 for length in shape)
        self.patch_size = math.prod(self.patch_shape)

    def _transform(self, make_matrix: Callable[[int], Array], images: Array) -> Array:
        return apply_separable_transform(images, [make_matrix(side) for side in self.patch_shape])

    def analyse(self, images: Array) -> Array:
        """Return the coefficients of `images`, which must consist of whole patches."""
        return self._transform(self._make_matrix, images)

    def synthesise(self, coefficients: Array) -> Array:
        """Invert `analyse`."""
        return self._transform(lambda side: self._make_matrix(side).T, coefficients)

    def compute_means(self, images: Array) -> Array:
        """Return the mean of each patch, as (rows, *patch_counts)."""
        return self._transform(lambda side: np.full((1, side), 1 / side), images)

    def upsample(self, values: Array) -> Array:
        """Repeat (rows, *patch_counts) `values` at every pixel of their patches."""
        return self._transform(lambda side: np.ones((side, 1)), values)

    def upsample_with_window(self, values: Array) -> Array:
        """Return `upsample(values)`, multiplied by a sine window in each patch."""
        return self._transform(_make_sine_window, values)

    def make_dc_mask(self) -> Array:
        """Return a (1, *patch_shape) NumPy array that is 1 at the DC coefficient, and else 0."""
        return np.eye(1, self.patch_size).reshape(1, *self.patch_shape)

    def tile_to_strip(self, patch: Array, shape: tuple[int, ...]) -> Array:
        """Tile (rows, *patch_shape) values to a strip: (rows, patch_shape[0], *shape[1:])."""
        counts = (n // side for n, side in zip(shape[1:], self.patch_shape[1:], strict=True))
        return ops.get_namespace(patch).tile(patch, (1, 1, *counts))

    def map_strips(self, kernel: Callable[..., Sequence[Array]], *images: Array) -> list[Array]:
        """Apply `kernel` to blocks of strips that fit in the cache, and join its results.

        `kernel` maps arrays of strips to arrays of the same shape. Any of `images` but the first
        may be the result of `tile_to_strip`.
        """
        xp = ops.get_namespace(images[0])
        strip_shape = (self.patch_shape[0], *images[0].shape[2:])
        strip_size = math.prod(strip_shape)

        def apply_kernel(*rows: Array) -> list[Array]:
            results = kernel(*(xp.reshape(v, (-1, *strip_shape)) for v in rows))
            return [flatten_images(v) for v in results]

        strips = [xp.reshape(v, (v.shape[0], -1, strip_size)) for v in images]
        # A compiler fuses the operations, so blocking gains nothing there.
        is_compiled = ops.is_jit_backend(strips[0])
        block_rows = sys.maxsize if is_compiled else ops.get_block_rows(strips[0], 2 * strip_size)
        results = ops.map_blocks(apply_kernel, *strips, rows=block_rows)
        return [xp.reshape(v, images[0].shape) for v in results]

    def crop_to_patches(self, images: Array, offset: int = 0) -> Array:
        """Crop `images` to whole patches, the first of which starts at index `offset`."""
        for axis, side in enumerate(self.patch_shape, 1):
            start = offset % side
            stop = start + (images.shape[axis] - start) // side * side
            images = ops.slice_axis(images, start, stop, axis)
        return images

    def flatten_patches(self, images: Array) -> Array:
        """Rearrange `images`, which consist of whole patches, as (rows, patches, patch_size)."""
        xp = ops.get_namespace(images)
        row_count = images.shape[0]
        image_ndim = len(self.patch_shape)
        sizes = zip(images.shape[1:], self.patch_shape, strict=True)
        split_shape = [k for length, side in sizes for k in (length // side, side)]
        axis_order = (0, *range(1, 2 * image_ndim, 2), *range(2, 2 * image_ndim + 1, 2))
        grouped = xp.permute_dims(xp.reshape(images, (row_count, *split_shape)), axis_order)
        return xp.reshape(grouped, (row_count, -1, self.patch_size))

    def compute_variances(self, basis: FourierBasis, spectrum: Array) -> Array:
        """Return the (rows, *patch_shape) variances of the coefficients of a stationary field.

        `spectrum` is its (rows, *half_grid) power spectrum in `basis`.
        """
        sizes = zip(self.patch_shape, basis.shape, spectrum.shape[1:], strict=True)
        squared_responses = [
            abs(np.fft.fft(self._make_matrix(side), length)[:, :half_length]) ** 2 / length
            for side, length, half_length in sizes
        ]
        return apply_separable_transform(spectrum * basis.multiplicity, squared_responses)
