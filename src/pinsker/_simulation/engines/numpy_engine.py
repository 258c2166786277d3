"""Replications on NumPy, one case and one block at a time."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pinsker._array import Array
from pinsker._simulation.cases import select_cases
from pinsker._simulation.designs import Design
from pinsker._simulation.engines.task import Task
from pinsker._simulation.evaluators import DesignEvaluator
from pinsker._simulation.sequence_evaluator import SequenceEvaluator
from pinsker._simulation.streams import (
    BlockDraws,
    NoiseStream,
    Purpose,
    draw_signals_numpy,
    get_numpy_group_size,
    make_numpy_generator,
)

_BLOCK_ELEMENTS = 2**16


@dataclass(frozen=True)
class NumpyEngine:
    """An `Engine` that does its work when the table is collected."""

    stream: NoiseStream
    observation_count: int
    block_size: int | None
    design: Design | None
    device_count = 1
    keeps_results = False

    def launch(self, task: Task, seed: int, first: int, count: int) -> Callable[[], Array]:
        def run_case(index: int) -> Array:
            case = select_cases(task.cases, index)
            evaluate: Callable[[BlockDraws], Array] = (
                DesignEvaluator(task.methods, case, self.design)
                if self.design
                else SequenceEvaluator(task.methods, case, task.width)
            )
            blocks = self._draw_blocks(task, seed, first, count)
            return np.concatenate([evaluate(block) for block in blocks], axis=-1)

        def collect() -> Array:
            with np.errstate(all="ignore"):
                return np.stack(list(map(run_case, range(task.cases.count_cases()))))[..., None, :]

        return collect

    def _draw_blocks(self, task: Task, seed: int, first: int, count: int) -> Iterator[BlockDraws]:
        """Yield the draws of consecutive blocks of replications."""
        dtype = task.cases.theta.dtype
        group_size = get_numpy_group_size(self.observation_count)
        groups_per_block = max(1, _BLOCK_ELEMENTS // (group_size * task.width))
        row_count = self.block_size or group_size * groups_per_block

        auxiliary_count = task.methods.count_auxiliary_normals(task.width)

        def draw_group(group: int) -> dict[str, Array]:
            arrays = {"xi": self.stream.draw_numpy(seed, group, (group_size, task.width), dtype)}
            if prior := task.methods.prior:
                arrays["theta"] = draw_signals_numpy(prior, seed, group, group_size).astype(dtype)
            if auxiliary_count:
                rng = make_numpy_generator(seed, group, Purpose.AUXILIARY)
                arrays["auxiliary"] = rng.standard_normal((auxiliary_count, group_size), dtype).T
            start = first - group * group_size
            return {name: x[max(start, 0) : start + count] for name, x in arrays.items()}

        def make_key(block_start: int, row: Array) -> np.random.Generator:
            return make_numpy_generator(seed, block_start + int(row), Purpose.FUNCTION)

        groups = range(first // group_size, math.ceil((first + count) / group_size))
        for batch in itertools.batched(groups, math.ceil(row_count / group_size)):
            parts = list(map(draw_group, batch))
            arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            batch_start = max(first, batch[0] * group_size)
            for start in range(0, len(arrays["xi"]), row_count):
                block = {name: x[start : start + row_count] for name, x in arrays.items()}
                yield BlockDraws(**block, get_key=functools.partial(make_key, batch_start + start))
