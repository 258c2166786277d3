"""The sweep as one Mosaic GPU kernel, in which each thread keeps a replication in registers."""

import functools
from typing import Any

from pinsker._array import Array
from pinsker._simulation.cases import StudyCase
from pinsker._simulation.methods import Methods
from pinsker._simulation.normals import draw_normal_pair
from pinsker._simulation.shards import DeviceShard
from pinsker._simulation.sweep.loop import SweepTables, build_tables, run_sweep

# One warpgroup.
_LANES = 128
# One pair of draws for each iteration needs the fewest registers.
_STRIDE = 2
# Hopper and the data-centre Blackwell cards.
_COMPUTE_CAPABILITIES = ("9.", "10.")


def supports_pallas() -> bool:
    """Return whether every JAX device is a CUDA card that Mosaic GPU targets."""
    import jax

    return all(
        "cuda" in device.client.platform_version.lower()
        and device.compute_capability.startswith(_COMPUTE_CAPABILITIES)
        for device in jax.local_devices()
    )


def run_pallas_sweep(
    methods: Methods, cases: StudyCase, width: int, shard: DeviceShard, noise_dtype: Any
) -> Array:
    """Run a `SweepExecutor` with one thread block for each case and 128 replications."""
    import jax
    import jax.numpy as jnp
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu as plgpu

    case_count = cases.count_cases()
    block_count = pl.cdiv(shard.capacity, _LANES)

    def sweep_kernel(
        key: Array, size: Array, replications: Array, batch: SweepTables, output: Array
    ) -> None:
        # The second and third axes of a CUDA grid are limited to 65,535, so the grid is flat.
        index = jax.lax.axis_index("blocks")
        case = jax.lax.div(index, jnp.int32(block_count))
        start = (index - case * block_count) * _LANES
        rows = pl.ds(start, _LANES)

        def run_block() -> None:
            tables = jax.tree.map(lambda table: table.at[case if table.shape[0] > 1 else 0], batch)
            counters = replications[rows]
            draw_pair = functools.partial(
                draw_normal_pair, (key[0], key[1]), counters, dtype=noise_dtype, in_pallas=True
            )
            # A constant would not have the register layout of the values in the loop.
            zero = 0 * counters.astype(cases.theta.dtype)
            values = run_sweep(tables, methods.metrics, draw_pair, zero, _STRIDE)
            for metric, by_rule in enumerate(values):
                for rule, value in enumerate(by_rule):
                    output[case, metric, rule, rows] = value

        pl.when(start < size[0])(run_block)

    shape = case_count, len(methods.metrics), len(methods.names), block_count * _LANES
    table = plgpu.kernel(
        sweep_kernel,
        out_type=jax.ShapeDtypeStruct(shape, cases.theta.dtype),
        grid=(case_count * block_count,),
        grid_names=("blocks",),
    )(
        shard.counters.keys[0],
        shard.size[None],
        shard.counters.first + jnp.arange(shape[-1], dtype=jnp.uint32),
        build_tables(methods, cases, width, _STRIDE),
    )
    return table[..., : shard.capacity]
