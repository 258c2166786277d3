"""Properties of a PSF, whose origin is at its centre: the index (size − 1) // 2 along each axis."""

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array


def centre_psf(psf: Array, origin: tuple[int, ...]) -> Array:
    """Pad `psf` with zeros, so that the element at the index `origin` becomes its centre."""
    xp = ops.get_namespace(psf)
    for axis, (size, index) in enumerate(zip(psf.shape, origin, strict=True)):
        radius = max(index, size - 1 - index)
        padded = ops.pad(psf, radius - index, radius + index + 1 - size, axis)
        if index == 0 and size > 3:
            # In FFT order, the second half of the axis holds the negative lags.
            shifted = xp.roll(psf, size // 2, axis=axis)
            shifted = ops.pad(shifted, radius - size // 2, size // 2, axis)
            padded = xp.where(_is_in_fft_order(compute_marginal(psf, axis)), shifted, padded)
        psf = padded
    return psf


def find_support(psf: Array) -> tuple[slice, ...]:
    """Return centred slices of a NumPy `psf` that drop under 1e-10 of its mass along each axis."""
    slices = []
    for axis, size in enumerate(psf.shape):
        marginal = compute_marginal(psf, axis)
        tail_mass = np.cumsum(marginal + marginal[::-1])[: (size - 1) // 2]
        trim_count = int(np.sum(tail_mass < 1e-10 * marginal.sum()))
        slices.append(slice(trim_count, size - trim_count))
    return tuple(slices)


def infer_origin(psf: Array) -> tuple[int, ...] | None:
    """Return the likely origin of a NumPy `psf`, or None if that is its centre."""
    centre = tuple((size - 1) // 2 for size in psf.shape)
    origin = tuple(_infer_axis_origin(compute_marginal(psf, axis)) for axis in range(psf.ndim))
    return None if origin == centre else origin


def is_asymmetric(psf: Array) -> Array:
    """Return whether `psf`, with Σ |psf| = 1, changes when any axis is reflected in its centre."""
    xp = ops.get_namespace(psf)
    odd_psf = psf
    for axis, size in enumerate(psf.shape):
        odd_psf = ops.pad(odd_psf, 1 - size % 2, 0, axis)
    asymmetry = sum(xp.sum(abs(odd_psf - xp.flip(odd_psf, axis=axis))) for axis in range(psf.ndim))
    return asymmetry > 1e-4


def is_blurred(psf: Array) -> Array:
    """Return whether more than one element of `psf` is above 1e-10 of the largest."""
    xp = ops.get_namespace(psf)
    return ops.count_true(abs(psf) > 1e-10 * xp.max(abs(psf))) > 1


def compute_marginal(psf: Array, axis: int) -> Array:
    """Return the vector of sums of |`psf`| over every axis but `axis`."""
    other_axes = tuple(k for k in range(psf.ndim) if k != axis)
    return ops.get_namespace(psf).sum(abs(psf), axis=other_axes) if other_axes else abs(psf)


def _is_in_fft_order(marginal: Array) -> Array:
    neighbour = ops.get_namespace(marginal).minimum(marginal[1], marginal[-1])
    return neighbour > 1.5 * marginal[marginal.shape[0] // 2]


def _infer_axis_origin(marginal: Array) -> int:
    """Return 0 for causal or FFT order, size // 2 for `fftshift` order, and else the centre."""
    size = len(marginal)
    centre = (size - 1) // 2
    peak_index = int(np.argmax(marginal))
    peak = marginal.max()
    if size > 4 and peak_index == 0 and marginal[centre:][: size // 4 + 1].max() < 0.5 * peak:
        return 0
    is_symmetric = np.allclose(marginal[1:], marginal[:0:-1], atol=0.02 * peak)
    if size > 2 and peak_index == size // 2 and is_symmetric and marginal[peak_index - 1] < peak:
        return peak_index
    return centre
