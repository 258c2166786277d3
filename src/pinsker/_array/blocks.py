"""Apply a kernel to a batch of signals, in blocks whose temporaries stay in cache."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pinsker._array.backends import (
    Array,
    get_namespace,
    is_jax,
    is_numpy,
    is_on_cpu,
    is_torch,
    is_torch_compiling,
    is_tracer,
)
from pinsker._array.derivatives import with_derivative_of
from pinsker._array.sharding import cast_to_varying, get_batch_mesh, map_shards

Kernel = Callable[..., Sequence[Array]]

_MAX_MMAP_THRESHOLD = 2**25 - 2**13


def get_block_rows(like: Array, width: int, min_rows: int = 1) -> int:
    """Return the number of signals per block, when each needs temporaries of `width` elements."""
    if is_torch_compiling():
        # The compiler would unroll a loop over blocks, and it fuses most temporaries anyway.
        return sys.maxsize
    if not is_on_cpu(like):
        # On a GPU the block size only bounds the memory use.
        return max(min_rows, 2**27 // width)
    return max(min_rows, 2**17 // width)


def is_shared(x: Array | None) -> bool:
    """Return whether `x` is None or has no batch axis longer than 1."""
    return x is None or all(size == 1 for size in x.shape[:-1])


def map_blocks(kernel: Kernel, signals: Array, *others: Array | None, rows: int) -> list[Array]:
    """Call `kernel` on at most `rows` signals at a time, and concatenate its results.

    `signals` is (..., n), and `others` broadcast against its leading axes. The kernel receives each
    argument as a matrix, with one row if it is shared, and returns arrays with one row per signal.
    The results have the leading axes of `signals`.
    """
    if is_jax(signals) and (mesh := get_batch_mesh(signals)) is not None:
        is_sharded = [
            x is not None and x.ndim == signals.ndim and x.shape[0] != 1 for x in (signals, *others)
        ]
        map_shard = functools.partial(map_blocks, kernel, rows=rows)
        results: list[Array] = map_shards(map_shard, mesh, (signals, *others), is_sharded)
        return results
    xp = get_namespace(signals)
    batch_shape = tuple(signals.shape[:-1])
    row_count = math.prod(batch_shape)

    def as_matrix(x: Array | None) -> Array | None:
        if x is None:
            return None
        width = x.shape[-1] if x.ndim else 1
        return xp.reshape(
            x if is_shared(x) else xp.broadcast_to(x, (*batch_shape, width)), (-1, width)
        )

    matrices = [as_matrix(x) for x in (signals, *others)]
    if is_numpy(signals) and signals.size > 2**14:
        # Freeing one large buffer raises glibc's mmap threshold, so that it reuses the kernel's
        # smaller ones. Otherwise page faults take a third of the time.
        np.empty(
            min(32 * signals.nbytes * min(rows, row_count) // row_count, _MAX_MMAP_THRESHOLD),
            np.uint8,
        )
    # An exported program has a symbolic row count, which cannot be compared.
    if not isinstance(row_count, int) or row_count <= rows:
        results = list(kernel(*matrices))
    else:
        block_count = math.ceil(row_count / rows)
        # An eager JAX call would recompile the scan each time.
        loop = _map_blocks_with_scan if any(map(is_tracer, matrices)) else _map_blocks_eagerly
        results = list(loop(kernel, matrices, row_count, math.ceil(row_count / block_count)))
    return [xp.reshape(result, (*batch_shape, *result.shape[1:])) for result in results]


def _map_blocks_eagerly(
    kernel: Kernel, matrices: list[Any], row_count: int, rows: int
) -> Sequence[Array]:
    """Run `map_blocks` as a Python loop over (1 or `row_count`, width) `matrices`."""
    row_slices = [slice(start, min(start + rows, row_count)) for start in range(0, row_count, rows)]
    if is_torch(matrices[0]):
        # The gradient of a slice is as large as the whole batch; that of a split is not.
        argument_blocks = [
            [x] * len(row_slices) if is_shared(x) else x.split(rows) for x in matrices
        ]
    else:
        argument_blocks = [
            [x if is_shared(x) else x[row_slice, :] for row_slice in row_slices] for x in matrices
        ]
    result_blocks = map(kernel, *argument_blocks)
    if not is_numpy(matrices[0]):
        return [
            get_namespace(matrices[0]).concat(blocks) for blocks in zip(*result_blocks, strict=True)
        ]
    results: list[Array] = []
    for row_slice, result_block in zip(row_slices, result_blocks, strict=True):
        results = results or [
            np.empty((row_count, *block.shape[1:]), block.dtype) for block in result_block
        ]
        for result, block in zip(results, result_block, strict=True):
            result[row_slice] = block
    return results


def _map_blocks_with_scan(
    kernel: Kernel, matrices: list[Any], row_count: int, rows: int
) -> Sequence[Array]:
    """Run `map_blocks` as a `lax.scan` that slices the batch and updates the results in place.

    The gradient of such a slice is as large as the whole batch, at every step. Derivatives
    therefore flow through stacked surrogates of the blocks, whose values are unused and never
    computed.
    """
    import jax
    import jax.numpy as jnp
    from jax import lax

    # The last block overlaps the one before, as padding would copy the whole batch.
    starts = np.minimum(np.arange(0, row_count, rows, dtype=np.int32), row_count - rows)
    overlap = -row_count % rows

    def stack_blocks(x: Array) -> Array:
        x = jnp.concat([x[: starts[-1] + overlap], x[-rows:]]) if overlap else x
        return x.reshape(-1, rows, x.shape[-1])

    def unstack_blocks(x: Array) -> Array:
        x = x.reshape(-1, *x.shape[2:])
        return jnp.concat([x[: starts[-1]], x[-rows:]]) if overlap else x

    batched = {i: lax.stop_gradient(x) for i, x in enumerate(matrices) if not is_shared(x)}

    # Recomputing a block is cheaper than storing its temporaries for the gradient.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def run_block(start: Array, surrogates: dict[int, Array]) -> list[Array]:
        arguments = list(matrices)
        for i, x in batched.items():
            block = lax.dynamic_slice_in_dim(x, start, rows)
            arguments[i] = with_derivative_of(block, surrogates[i])
        return list(kernel(*arguments))

    def scan_step(results: list[Array], block: Any) -> tuple[list[Array], list[Array]]:
        block_results = run_block(*block)
        pairs = zip(results, lax.stop_gradient(block_results), strict=True)
        return [
            lax.dynamic_update_slice_in_dim(*pair, block[0], 0) for pair in pairs
        ], block_results

    blocks = starts, {i: stack_blocks(matrices[i]) for i in batched}
    # This call gives the result shapes, and builds any cached table outside the scan.
    first_results = kernel(*(x[:rows] if i in batched else x for i, x in enumerate(matrices)))
    zeros = [jnp.zeros((row_count, *result.shape[1:]), result.dtype) for result in first_results]
    results, block_results = lax.scan(scan_step, cast_to_varying(zeros), blocks)
    return list(map(with_derivative_of, results, map(unstack_blocks, block_results)))
