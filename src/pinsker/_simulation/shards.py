"""Loops over blocks of replications and of cases on one JAX device."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pinsker._array import Array
from pinsker._simulation.streams import Counters


class DeviceShard(NamedTuple):
    """The replications that one device runs in a launch, while they are traced."""

    counters: Counters
    size: Array
    """The number of replications."""
    capacity: int
    """The static upper bound on `size`."""
    block_size: int | None
    """The caller's limit on the replications that are in memory at once."""

    def map_blocks(
        self, function: Callable[[Array], Array], row_count: int, shape: tuple[int, ...], dtype: Any
    ) -> Array:
        """Map (row_count,) uint32 offsets to (*shape, row_count) values, and join the blocks.

        Returns (*shape, capacity) values, of which only the first `size` are meaningful.
        """
        import jax.numpy as jnp
        from jax import lax

        offsets = jnp.arange(row_count, dtype=jnp.uint32)
        if row_count >= self.capacity:
            # A GPU synchronises with its host at every iteration of a loop of dynamic length.
            return function(offsets)[..., : self.capacity]

        def store_block(index: Array, table: Array) -> Array:
            start = index * row_count
            block = function(offsets + start.astype(jnp.uint32))
            return lax.dynamic_update_slice_in_dim(table, block, start, len(shape))

        table = jnp.zeros((*shape, self.capacity + -self.capacity % row_count), dtype)
        block_count = (self.size + row_count - 1) // row_count
        return lax.fori_loop(0, block_count, store_block, table)[..., : self.capacity]


def _count_cases(batch: Any) -> int:
    """Return the length of the first axis of a pytree whose shared leaves have length 1."""
    import jax

    return max(map(len, jax.tree.leaves(batch)))


def vmap_cases(function: Callable[[Any], Any], batch: Any) -> Any:
    """Vectorise `function` over the first axis of `batch`. A leaf of length 1 is not mapped."""
    import jax

    arguments = jax.tree.map(lambda x: x if len(x) > 1 else x[0], batch)
    if _count_cases(batch) == 1:
        return jax.tree.map(lambda x: x[None], function(arguments))
    axes = jax.tree.map(lambda x: 0 if len(x) > 1 else None, batch)
    return jax.vmap(function, in_axes=(axes,))(arguments)


def map_cases(function: Callable[[Any], Array], batch: Any, block_size: int) -> Array:
    """Do as `vmap_cases`, in a loop over blocks of at most `block_size` cases."""
    import jax
    import jax.numpy as jnp

    case_count = _count_cases(batch)
    if case_count <= block_size:
        return vmap_cases(function, batch)

    def run_block(indices: Array) -> Array:
        block = jax.tree.map(lambda x: x[indices] if len(x) > 1 else x, batch)
        return vmap_cases(function, block)

    # The blocks have equal sizes, and the last one repeats the last case.
    block_count = -(-case_count // block_size)
    indices = jnp.arange(case_count + -case_count % block_count).reshape(block_count, -1)
    blocks = jax.lax.map(run_block, jnp.minimum(indices, case_count - 1))
    return blocks.reshape(-1, *blocks.shape[2:])[:case_count]
