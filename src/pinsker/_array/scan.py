"""Cumulative sums along the last axis."""

import functools
import math

import numpy as np

from pinsker._array.backends import (
    Array,
    constant,
    get_namespace,
    is_jax,
    is_numpy,
    is_on_cpu,
    is_torch_compiling,
)
from pinsker._array.indexing import pad
from pinsker._array.products import matmul

_CHUNK_SIZE = 16
_CANDIDATE_SIZES = sorted(range(8, 33), key=lambda size: abs(size - _CHUNK_SIZE))


def cumulative_sum(
    x: Array, initial: Array | None = None, *, reverse: bool = False, exclusive: bool = False
) -> Array:
    """Sum each element with `initial` and the elements before it, or after it if `reverse`.

    `exclusive` leaves the element itself out. Nothing is ever subtracted, so a huge element
    costs no precision in the sums that do not contain it. Elements must be finite.
    """
    xp = get_namespace(x)
    length = x.shape[-1]
    # On a CPU a triangular product vectorises, where the cumulative sums of XLA and NumPy do not.
    uses_product = is_on_cpu(x) if is_jax(x) else is_numpy(x) and x.size > 2048
    if uses_product and length > 4 * _CHUNK_SIZE:
        return _sum_by_chunks(x, initial, reverse, exclusive)
    if uses_product:
        sums = matmul(x, constant(_make_triangle(length, reverse, exclusive), x))
    elif is_jax(x):
        from jax import lax

        sums = lax.cumsum(x, axis=x.ndim - 1, reverse=reverse)
        if exclusive:
            sums = pad(sums[..., 1:], 0, 1) if reverse else pad(sums[..., :-1], 1, 0)
    else:
        x = xp.flip(x, axis=-1) if reverse else x
        sums = xp.cumulative_sum(pad(x[..., :-1], 1, 0) if exclusive else x, axis=-1)
        sums = xp.flip(sums, axis=-1) if reverse else sums
    return sums if initial is None else sums + initial


def flip_if_torch_compiling(x: Array) -> Array:
    """Reorder a reversed cumulative sum for a reduction, so that `torch.compile` fuses them."""
    return get_namespace(x).flip(x, axis=-1) if is_torch_compiling() else x


@functools.cache
def _make_triangle(size: int, reverse: bool, exclusive: bool) -> Array:
    lower = np.tri(size, k=-int(exclusive))
    return lower if reverse else lower.T.copy()


def _sum_by_chunks(x: Array, initial: Array | None, reverse: bool, exclusive: bool) -> Array:
    """Sum within chunks, then add to each chunk the total of those before it."""
    xp = get_namespace(x)
    *batch, length = x.shape
    # A chunk that divides the length saves a padded copy.
    size = next((size for size in _CANDIDATE_SIZES if length % size == 0), _CHUNK_SIZE)
    count = math.ceil(length / size)
    chunks = xp.reshape(pad(x, 0, count * size - length), (-1, size))
    sums = cumulative_sum(chunks, reverse=reverse, exclusive=exclusive)
    end = 0 if reverse else -1
    totals = sums[:, end] + chunks[:, end] if exclusive else sums[:, end].copy()
    totals = xp.reshape(totals, (*batch, count))
    sums = xp.reshape(sums, (*batch, count, size))
    sums += cumulative_sum(totals, initial, reverse=reverse, exclusive=True)[..., None]
    return xp.reshape(sums, (*batch, count * size))[..., :length]
