"""Padding, gathering, scattering and searching along the last axis."""

import functools

import numpy as np

from pinsker._array.backends import (
    Array,
    constant,
    get_device,
    get_namespace,
    is_jax,
    is_numpy,
    is_torch,
)
from pinsker._array.derivatives import stop_gradient


def pad(x: Array, before: int, after: int, axis: int = -1) -> Array:
    """Return `x` with `before` zeros prepended and `after` zeros appended along `axis`."""
    if not before and not after:
        return x
    axis %= x.ndim
    if is_numpy(x):
        shape = list(x.shape)
        shape[axis] += before + after
        padded = np.zeros(shape, x.dtype)
        slice_axis(padded, before, before + x.shape[axis], axis)[...] = x
        return padded
    xp = get_namespace(x)
    if is_jax(x):
        return xp.pad(x, [(before, after) if k == axis else (0, 0) for k in range(x.ndim)])
    shapes = [(*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in (before, after)]
    first, last = (xp.zeros(shape, dtype=x.dtype, device=get_device(x)) for shape in shapes)
    return xp.concat([first, x, last], axis=axis)


def slice_axis(x: Array, start: int, stop: int, axis: int) -> Array:
    """Return the slice `start:stop` of `x` along a non-negative `axis`."""
    return x[(*[slice(None)] * axis, slice(start, stop), ...)]


def moveaxis(x: Array, source: int | tuple[int, ...], target: int | tuple[int, ...]) -> Array:
    """Move the `source` axes of `x` to `target`. `torch.moveaxis` does not support `vmap`."""
    return (
        x.movedim(source, target) if is_torch(x) else get_namespace(x).moveaxis(x, source, target)
    )


def take(x: Array, indices: Array, axis: int = -1) -> Array:
    """Gather from `x` along `axis`, at a vector of `indices` that are known to be in range."""
    xp = get_namespace(x)
    if is_numpy(x) or is_jax(x):
        return xp.take(x, indices, axis=axis, mode="clip")
    return xp.take(x, indices, axis=axis)


def gather(x: Array, indices: Array) -> Array:
    """Return x[i, indices[i, j]] for (1 or rows, d) `x` and (1 or rows, k) `indices`."""
    xp = get_namespace(x)
    if indices.shape[0] == 1:
        return take(x, indices[0, :])
    if x.shape[0] == 1:
        return xp.reshape(take(x[0, :], xp.reshape(indices, (-1,))), indices.shape)
    if is_numpy(x):
        # Several times quicker than `take_along_axis`.
        return x.take(indices + np.arange(0, x.size, x.shape[1])[:, None], mode="clip")
    # `torch.take_along_dim` would fix the row count of an exported program.
    return x.gather(1, indices) if is_torch(x) else xp.take_along_axis(x, indices, axis=-1)


def gather_draws(x: Array, indices: Array) -> Array:
    """Return x[i, :, indices[i, j]] for (rows, draws, d) `x` and (1 or rows, k) `indices`."""
    xp = get_namespace(x)
    rows, draw_count, _ = x.shape
    if indices.shape[0] == 1:
        return take(x, indices[0, :])
    broadcast_indices = xp.broadcast_to(indices[:, None, :], (rows, draw_count, indices.shape[1]))
    return xp.take_along_axis(x, broadcast_indices, axis=-1)


def interleave(even: Array, odd: Array) -> Array:
    """Interleave the columns of (rows, m + 1) `even` and (rows, m) `odd`."""
    if is_numpy(even):
        merged = np.empty((odd.shape[0], 2 * odd.shape[1] + 1), odd.dtype)
        merged[:, ::2] = even
        merged[:, 1::2] = odd
        return merged
    xp = get_namespace(even)
    pairs = xp.stack([even, pad(odd, 0, 1)], axis=-1)
    return xp.reshape(pairs, (even.shape[0], -1))[:, :-1]


def to_index(x: Array) -> Array:
    """Return non-negative `x` rounded down to the backend's index dtype."""
    xp = get_namespace(x)
    return xp.astype(stop_gradient(x), xp.int32 if is_jax(x) else xp.int64)


def sum_by_bin(values: Array, bins: Array, size: int) -> Array:
    """Return the (rows, `size`) sums of (rows, d) `values` by (d,) or (rows, d) indices `bins`."""
    xp = get_namespace(values)
    if bins.ndim == 2 and (rows := bins.shape[0]) > 1:
        starts = xp.arange(0, rows * size, size, dtype=bins.dtype, device=get_device(bins))[:, None]
        flat = xp.reshape(xp.broadcast_to(values, bins.shape), (1, -1))
        sums = sum_by_bin(flat, xp.reshape(bins + starts, (-1,)), rows * size)
        return xp.reshape(sums, (rows, size))
    shape = (values.shape[0], size)
    bins = xp.reshape(bins, (-1,))
    if is_jax(values):
        return xp.zeros(shape, values.dtype).at[:, bins].add(values)
    if is_torch(values):
        return values.new_zeros(shape).index_add(1, bins, values)
    if is_numpy(values) and values.shape[0] == 1:
        return np.bincount(bins, values[0], size).astype(values.dtype, copy=False)[None, :]
    library = xp if hasattr(xp, "bincount") else np
    bins, rows = (bins, values) if library is xp else map(np.from_dlpack, (bins, values))
    sums = [library.bincount(bins, row, size) for row in rows]
    return constant(library.stack(sums), values)


def search_sorted_rows(sorted_rows: Array, values: Array) -> Array:
    """Count the entries of each row of `sorted_rows` that are at most each of its `values`.

    `sorted_rows` is (1 or rows, n), `values` is (1 or rows, k), and the result is (rows, k).
    """
    xp = get_namespace(sorted_rows)
    # This broadcasts the values, and makes them contiguous under `torch.vmap`.
    values = values + xp.zeros_like(sorted_rows[:, :1])
    if sorted_rows.shape[0] == 1:
        return xp.searchsorted(sorted_rows[0, :], values, side="right")
    search = functools.partial(xp.searchsorted, side="right")
    if is_jax(sorted_rows):
        import jax

        return jax.vmap(search)(sorted_rows, values)
    return xp.stack([search(sorted_rows[k, :], values[k, :]) for k in range(sorted_rows.shape[0])])


def shift_columns(x: Array, offset: int) -> Array:
    """Shift the columns of a matrix right by `offset`, or left if negative, filling with 0."""
    length = x.shape[1]
    if abs(offset) >= length:
        return get_namespace(x).zeros_like(x)
    return (
        pad(x[:, : length - offset], offset, 0) if offset >= 0 else pad(x[:, -offset:], 0, -offset)
    )


def argmin(x: Array) -> Array:
    """Return the index of the first minimum along the last axis."""
    return get_namespace(x).argmin(stop_gradient(x), axis=-1)


def get_trimmed_length(x: Array) -> int:
    """Return the length of the vector `x` less its trailing zeros, if it is a NumPy array."""
    return len(np.trim_zeros(x, "b")) if is_numpy(x) else int(x.shape[0])


def find_columns_above(x: Array, threshold: Array | float) -> Array:
    """Return host indices of the columns of `x` that reach `threshold`; outside NumPy, of all."""
    if not is_numpy(x):
        return np.arange(x.shape[-1])
    # The NaN of an invalid signal is ignored. If all are invalid, one column is kept so that maxima
    # exist.
    is_above = (x >= threshold).any(axis=0)
    return (
        np.flatnonzero(is_above)
        if is_above.any() or not np.isnan(threshold).all()
        else np.arange(1)
    )


def select_indices(x: Array, indices: Array, axis: int = -1) -> Array:
    """Take the `indices` from `find_columns_above` along `axis`, with no copy if all are."""
    return x if len(indices) == x.shape[axis] else take(x, indices, axis)
