"""Extend (rows, *frame) images to a periodic (rows, *grid) array, and crop them back.

The frame occupies the start of each axis of the grid, and the margin follows it.
"""

import functools
import math

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import align_with_axis, apply_separable_transform

_NOISE_TABLE_SIZE = 2**16


def crop_to_frame(images: Array, frame_shape: tuple[int, ...]) -> Array:
    """Return the leading (rows, *frame_shape) corner of `images`."""
    for axis, length in enumerate(frame_shape, 1):
        images = ops.slice_axis(images, 0, length, axis)
    return images


def pad_with_zeros(images: Array, grid_shape: tuple[int, ...]) -> Array:
    """Extend `images` to (rows, *grid_shape) with zeros."""
    for axis, length in enumerate(grid_shape, 1):
        images = ops.pad(images, 0, length - images.shape[axis], axis)
    return images


def pad_with_reflection(images: Array) -> Array:
    """Double every image axis by appending its reflection, with the edge pixel repeated."""
    xp = ops.get_namespace(images)
    for axis in range(1, images.ndim):
        images = xp.concat([images, xp.flip(images, axis=axis)], axis=axis)
    return images


def pad_with_cosine_blend(images: Array, grid_shape: tuple[int, ...]) -> Array:
    """Extend `images` to (rows, *grid_shape) by a raised cosine between opposite edges."""
    xp = ops.get_namespace(images)
    for axis, length in enumerate(grid_shape, 1):
        size = images.shape[axis]
        if margin_size := length - size:
            angles = ops.arange(1, margin_size + 1, images) * (math.pi / 2 / (margin_size + 1))
            weights = align_with_axis(xp.sin(angles) ** 2, axis, len(grid_shape))
            first = ops.slice_axis(images, 0, 1, axis)
            last = ops.slice_axis(images, size - 1, size, axis)
            images = xp.concat([images, last + weights * (first - last)], axis=axis)
    return images


def taper_and_pad(images: Array, grid_shape: tuple[int, ...]) -> Array:
    """Subtract the mean, apply a window of mean square 1, and pad with zeros to `grid_shape`."""
    xp = ops.get_namespace(images)
    axes = tuple(range(1, images.ndim))
    tapered = images - xp.mean(images, axis=axes, keepdims=True)
    for axis, length in zip(axes, grid_shape, strict=True):
        size = images.shape[axis]
        # The window rises over the first eighth of the axis, and falls over the last.
        coordinates = (ops.arange(0, size, images) + 0.5) * (8 / size)
        window = ops.smooth_step(coordinates) * ops.smooth_step(8 - coordinates)
        window = window / xp.sqrt(xp.mean(window**2))
        tapered = tapered * align_with_axis(window, axis, len(grid_shape))
        tapered = ops.pad(tapered, 0, length - size, axis)
    return tapered


def pad_to_whole_patches(images: Array, patch_side: int) -> Array:
    """Extend periodic `images` to multiples of `patch_side`, by wrapping around at both ends.

    Every patch that overlaps the original image then holds contiguous pixels, at any cyclic shift.
    """
    xp = ops.get_namespace(images)
    for axis, length in enumerate(images.shape[1:], 1):
        if length > 1 and length % patch_side:
            indices = np.r_[: length + -length % patch_side + patch_side, -patch_side:0] % length
            images = ops.take(images, xp.asarray(indices, device=ops.get_device(images)), axis)
    return images


def fit_polynomial_trend(images: Array, grid_shape: tuple[int, ...]) -> Array:
    """Return a (rows, *grid_shape) least-squares fit of `images`, at most quadratic in each axis.

    The polynomial is extrapolated from both edges to the middle of the margin. A smooth periodic
    prior cannot represent such a trend, whose opposite edges differ.
    """
    pseudoinverses = []
    designs = []
    for size, length in zip(images.shape[1:], grid_shape, strict=True):
        half_margin = (length - size) // 2
        coordinates = (np.arange(length) + half_margin) % length - half_margin
        designs.append(np.vander(coordinates / size - 0.5, min(size, 2 + (size >= 32))))
        pseudoinverses.append(np.linalg.pinv(designs[-1][:size]))
    return apply_separable_transform(apply_separable_transform(images, pseudoinverses), designs)


def make_fixed_noise(grid_shape: tuple[int, ...], like: Array, seed: int = 0) -> Array:
    """Return (1, *grid_shape) standard normal noise from `seed`, in the dtype of `like`.

    A pixel's value is a symmetric function of its indices, so permuting `grid_shape` transposes the
    noise. Apart from such mirror images, the pixels are nearly independent.
    """
    xp = ops.get_namespace(like)
    offsets = np.random.default_rng(seed).integers(_NOISE_TABLE_SIZE, size=max(grid_shape))
    offsets = xp.asarray(offsets.astype(np.int32), device=ops.get_device(like))
    offsets = ops.optimisation_barrier(offsets)
    indices: Array = sum(
        align_with_axis(offsets[:length], axis, len(grid_shape))
        for axis, length in enumerate(grid_shape, 1)
    )
    indices = xp.reshape(indices & (_NOISE_TABLE_SIZE - 1), (-1,))
    return xp.reshape(ops.take(ops.constant(_draw_normals(), like), indices), (1, *grid_shape))


@functools.cache
def _draw_normals() -> Array:
    return np.random.default_rng(0).standard_normal(_NOISE_TABLE_SIZE)
