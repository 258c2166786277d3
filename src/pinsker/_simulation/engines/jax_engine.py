"""Replications on every JAX device, of this host and of any others."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._simulation.cases import StudyCase, cast_leaves, select_cases
from pinsker._simulation.engines.task import Task
from pinsker._simulation.methods import Methods
from pinsker._simulation.sequence_evaluator import SequenceEvaluator
from pinsker._simulation.sequences import WhitenedSequence
from pinsker._simulation.shards import DeviceShard, map_cases
from pinsker._simulation.streams import (
    BlockDraws,
    Counters,
    NoiseStream,
    Purpose,
    draw_signals_jax,
    override_jax_config,
)
from pinsker._simulation.sweep import SweepExecutor, get_state_dtype
from pinsker._simulation.tracing import strip_functions

_MIN_THREAD_LANES = 2**8
_CPU_BLOCK_ELEMENTS = 2**17
_MAX_GPU_BLOCK_ELEMENTS = 2**26


@dataclass(frozen=True)
class JaxEngine:
    """An `Engine` that runs each task as one compiled program."""

    stream: NoiseStream = field(compare=False)
    capacity: int
    """The maximum number of replications in one launch."""
    block_size: int | None
    is_accelerated: bool
    code_digest: object
    """Equal for studies whose user functions trace to the same programs."""

    @property
    def device_count(self) -> int:
        import jax

        return jax.device_count()

    @property
    def keeps_results(self) -> bool:
        import jax

        return self.is_accelerated and jax.process_count() == 1

    def launch(self, task: Task, seed: int, first: int, count: int) -> Callable[[], Array]:
        thread_count = self._count_threads(task)
        capacity = math.ceil(self.capacity / (self.device_count * thread_count))
        program = _build_program(_ProgramSpec.from_task(self, task, capacity))
        if thread_count == 1:
            return self._dispatch(program, task, seed, first, count)

        def run_part(start: int) -> Array:
            return self._dispatch(program, task, seed, first + start, min(size, count - start))()

        size = math.ceil(count / thread_count)
        parts = [_get_thread_pool().submit(run_part, start) for start in range(0, count, size)]
        return lambda: np.concatenate([part.result() for part in parts], axis=-1)

    def _count_threads(self, task: Task) -> int:
        """Return the number of parts of a launch. XLA runs a sweep's small loops on one core."""
        if self.is_accelerated or self.device_count > 1 or not task.sweep_executor:
            return 1
        lane_count = task.cases.count_cases() * self.capacity
        return max(1, min(_count_cpus(), lane_count // _MIN_THREAD_LANES, self.capacity))

    def _dispatch(
        self, program: Any, task: Task, seed: int, first: int, count: int
    ) -> Callable[[], Array]:
        """Call `program` for a range of replications, and return a function that collects them."""
        import jax

        row_count = math.ceil(count / self.device_count)
        counters = Counters.from_seed(seed, first)
        control = np.array([row_count, count, counters.first, *counters.keys.ravel()], np.uint32)
        leaves = [value for _, value in ops.list_leaves(task.methods)]
        dtype = task.cases.theta.dtype
        if task.sweep_executor:
            dtype = get_state_dtype(dtype, task.width)
        with override_jax_config(dtype):
            table = program(control, task.cases, leaves)

        def collect() -> Array:
            if self.keeps_results:
                return table
            if jax.process_count() == 1:
                return np.asarray(table)[..., :row_count]
            from jax.experimental import multihost_utils

            with override_jax_config(dtype):
                return multihost_utils.process_allgather(table, tiled=True)[..., :row_count]

        return collect


def _count_cpus() -> int:
    # Python 3.12, which CUDA images have, lacks `process_cpu_count`.
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


@functools.cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_count_cpus())


@dataclass(frozen=True)
class _ProgramSpec:
    """The static part of a task. Two are equal if they have the same compiled program."""

    engine: JaxEngine
    capacity: int
    """The maximum number of replications that a device runs in one call."""
    width: int
    sweep_executor: SweepExecutor | None
    signature: Any
    definition: ops.TreeDefinition = field(compare=False)

    @classmethod
    def from_task(cls, engine: JaxEngine, task: Task, capacity: int) -> "_ProgramSpec":
        methods = task.methods
        arguments = ops.TupleNode((methods, task.cases))
        shapes = tuple((value.shape, value.dtype) for _, value in ops.list_leaves(arguments))
        # The engine's digest stands for the user's functions, which may be new objects each time.
        distribution = engine.stream.distribution
        stream = None if callable(distribution) else distribution, engine.stream.version
        structure = ops.TreeDefinition(ops.TupleNode((strip_functions(methods), task.cases)))
        signature = structure, shapes, stream, task.prior_index
        return cls(
            engine,
            capacity,
            task.width,
            task.sweep_executor,
            signature,
            ops.TreeDefinition(methods),
        )


@functools.lru_cache(maxsize=32)
def _build_program(spec: _ProgramSpec) -> Any:
    """Return the jitted function of (control words, cases, the leaves of the methods)."""
    import jax
    import jax.numpy as jnp
    from jax.sharding import Mesh, PartitionSpec

    engine = spec.engine
    width = spec.width
    capacity = spec.capacity

    def run_shard(control: Array, cases: StudyCase, leaves: list[Array]) -> Array:
        methods = spec.definition.unflatten(leaves)
        row_count, total_count = control[:2].astype(jnp.int32)
        offset = jax.lax.axis_index("replications") * row_count
        counters = Counters(control[3:].reshape(-1, 2), control[2] + offset.astype(jnp.uint32))
        size = jnp.clip(total_count - offset, 0, row_count)
        shard = DeviceShard(counters, size, capacity, engine.block_size)
        if spec.sweep_executor:
            dtype = cases.theta.dtype
            methods, cases = cast_leaves(
                ops.TupleNode((methods, cases)), get_state_dtype(dtype, width)
            )
            table = spec.sweep_executor(methods, cases, width, shard, dtype)
        else:
            table = _run_filters(methods, cases, width, shard, engine.stream)
        return jnp.where(jnp.arange(capacity) < size, table, jnp.nan)[..., None, :]

    return jax.jit(
        jax.shard_map(
            run_shard,
            mesh=Mesh(np.array(jax.devices()), ("replications",)),
            in_specs=PartitionSpec(),
            out_specs=PartitionSpec(None, None, None, "replications"),
            check_vma=False,
        )
    )


def _get_block_elements() -> int:
    """Return the size of an array that stays in a CPU's cache, or fills a GPU and fits in it."""
    import jax

    memory = jax.local_devices()[0].memory_stats()
    if not memory:
        return _CPU_BLOCK_ELEMENTS
    return min(_MAX_GPU_BLOCK_ELEMENTS, int(memory["bytes_limit"]) // 512)


def _run_filters(
    methods: Methods,
    cases: StudyCase,
    width: int,
    shard: DeviceShard,
    stream: NoiseStream,
) -> Array:
    """Draw whole rows of data, and return (cases, measurements, rules, capacity) values."""
    import jax.numpy as jnp

    dtype = cases.theta.dtype
    model = WhitenedSequence(select_cases(cases, 0), width, not methods.estimate_noise).basis.model
    row_elements = max([width, *(rule.workspace(model)[0] for rule in methods.rules.values())])
    block_size = shard.block_size or max(1, _get_block_elements() // row_elements)
    row_count = min(block_size, shard.capacity)

    def draw_block(offsets: Array) -> BlockDraws:
        counters = shard.counters
        draws = BlockDraws(stream.draw_jax(counters, offsets, width, dtype))
        if methods.prior:
            theta = draw_signals_jax(methods.prior, counters, offsets)
            draws = draws._replace(theta=theta.astype(dtype))
        if count := methods.count_auxiliary_normals(width):
            draws = draws._replace(auxiliary=counters.draw_auxiliary(offsets, count, dtype))
        if methods.needs_keys:
            keys = counters.make_jax_keys(offsets, Purpose.FUNCTION)
            draws = draws._replace(get_key=keys.__getitem__)
        return draws

    def run_case(case: StudyCase) -> Array:
        evaluate = SequenceEvaluator(methods, case, width)
        # This builds the tables that a rule caches, outside the loop over blocks.
        example = evaluate(draw_block(jnp.zeros(1, jnp.uint32)))
        return shard.map_blocks(
            lambda offsets: evaluate(draw_block(offsets)), row_count, example.shape[:2], dtype
        )

    return map_cases(run_case, cases, block_size // row_count)
