"""The sweep as an XLA loop, whose state passes through memory after each block of coordinates."""

import functools
from typing import Any

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._simulation.cases import StudyCase
from pinsker._simulation.methods import Methods
from pinsker._simulation.normals import draw_normal_pair
from pinsker._simulation.shards import DeviceShard, map_cases
from pinsker._simulation.sweep.loop import SweepTables, build_tables, run_sweep

# A GPU launches kernels for each block. A CPU computes each value of the state in a separate loop,
# which repeats part of a block's work.
_CPU_STRIDE = 2
_GPU_STRIDE = 8
# The replications and cases that advance together: a CPU keeps their state in its cache.
_CPU_LANES = 2**9
_GPU_LANES = 2**20
# The cases of a block share their draws, so a grid takes fewer replications and more cases.
_MIN_ROWS = 2**7


def run_xla_sweep(
    methods: Methods, cases: StudyCase, width: int, shard: DeviceShard, noise_dtype: Any
) -> Array:
    """Run a `SweepExecutor` on any CPU or GPU."""
    import jax.numpy as jnp

    is_on_cpu = ops.is_on_cpu(cases.theta)
    stride = _CPU_STRIDE if is_on_cpu else _GPU_STRIDE
    lane_count = shard.block_size or (_CPU_LANES if is_on_cpu else _GPU_LANES)
    row_count = min(lane_count, shard.capacity, max(lane_count // cases.count_cases(), _MIN_ROWS))
    case_block_size = lane_count // row_count
    if not is_on_cpu:
        # Of an even number of rows XLA gives several to each thread, whose registers then spill.
        row_count |= 1
    counters = shard.counters

    def run_case(tables: SweepTables) -> Array:
        def run_block(offsets: Array) -> Array:
            replications = counters.first + offsets
            draw_pair = functools.partial(
                draw_normal_pair, counters.noise_key, replications, dtype=noise_dtype
            )
            zero = jnp.zeros(row_count, cases.theta.dtype)
            # On a CPU, XLA would otherwise repeat Box–Muller for every value of the state.
            return jnp.array(run_sweep(tables, methods.metrics, draw_pair, zero, stride, is_on_cpu))

        shape = len(methods.metrics), len(methods.names)
        return shard.map_blocks(run_block, row_count, shape, cases.theta.dtype)

    return map_cases(run_case, build_tables(methods, cases, width, stride), case_block_size)
