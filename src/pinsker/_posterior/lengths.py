"""Ragged batches: signals of different `lengths`, padded at the end to one array."""

from pinsker import _array as ops
from pinsker._array import Array


def make_length_mask(lengths: Array, x: Array) -> Array:
    """Return the (..., d) mask of the coordinates of `x` that lie within (..., 1) `lengths`."""
    return ops.arange(0, x.shape[-1], lengths) < lengths


def clear_padding(x: Array, noise: Array | None, lengths: Array) -> tuple[Array, Array, Array]:
    """Validate `lengths`, and make the padding of the (..., d) `x` and of `noise` harmless.

    Returns `x` with zeros there, a valid `noise`, and `lengths` with the shape (..., 1). A signal
    whose length is invalid, but cannot be read, becomes NaN.
    """
    ops.check_array("lengths", lengths)
    if tuple(lengths.shape) not in [(), tuple(x.shape[:-1])]:
        raise ValueError(
            f"`lengths` has shape {tuple(lengths.shape)}; pass one for each signal, with the shape "
            f"{tuple(x.shape[:-1])}."
        )
    x, noise, row_lengths, all_valid = _clear_padding(x, noise, lengths)
    constraints = ops.Constraints("lengths", lengths=_make_length_range(x))
    constraints.report_errors_without_sync(all_valid, lengths=lengths)
    return x, noise, row_lengths


def _make_length_range(x: Array) -> ops.Range:
    width = x.shape[-1]
    return ops.Range(
        f"whole numbers from 1 to {width}", lambda n: (n >= 1) & (n <= width) & (n % 1 == 0)
    )


@ops.jit_kernel
def _clear_padding(
    x: Array, noise: Array | None, lengths: Array
) -> tuple[Array, Array, Array, Array]:
    xp = ops.get_namespace(x)
    lengths = xp.broadcast_to(lengths[..., None], (*x.shape[:-1], 1))
    valid = _make_length_range(x).contains(lengths)
    mask = make_length_mask(lengths, x)
    if noise is not None and noise.ndim and noise.shape[-1] > 1:
        noise = xp.where(mask, noise, noise[..., :1])
    return ops.mask_invalid(xp.where(mask, x, 0.0), valid), noise, lengths, xp.all(valid)
