"""The tables of a sweep, and the loop over coordinates that both executors run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._simulation.cases import StudyCase
from pinsker._simulation.methods import Methods
from pinsker._simulation.metrics import CONTROLLED_LOSS
from pinsker._simulation.sequences import WhitenedSequence
from pinsker._simulation.shards import DeviceShard, vmap_cases
from pinsker.rules.sweeps import Coordinate, Sweep

SweepExecutor = Callable[[Methods, StudyCase, int, DeviceShard, Any], Array]
"""Maps (methods, cases, width, shard, dtype of ξ) to (cases, metrics, rules, capacity) values."""

SWEEP_METRICS = ("loss", "choice", CONTROLLED_LOSS)

# The rounding error of a sequential float32 sum of this many terms is about 1e-5.
_MAX_FLOAT32_WIDTH = 2**14


def get_state_dtype(dtype: Any, width: int) -> Any:
    """Return the dtype of the tables and running sums of a study in `dtype`."""
    return dtype if width <= _MAX_FLOAT32_WIDTH else np.dtype(np.float64)


class SweepTables(NamedTuple):
    """The inputs of one case. In a batch each has a first axis: of cases, or of 1 if shared."""

    coordinates: Array
    """(width, 3), padded to whole blocks: m, σ² and Σ θ² over the later coordinates."""
    constants: Array
    """(3,): Σ θ², the factor that converts to loss units, and the loss that no rule changes."""
    rules: tuple[Sweep, ...]
    controls: tuple[Array, ...]
    """For each rule, if there are control variates: (width, 2) coefficients of ξ and ξ² − 1."""


def build_tables(methods: Methods, cases: StudyCase, width: int, stride: int) -> SweepTables:
    """Return the batch of tables for blocks of `stride` coordinates."""
    import jax
    import jax.numpy as jnp

    def tabulate_signal(case: StudyCase) -> tuple[Array, Array]:
        sequence = WhitenedSequence(case, width)
        gain = sequence.basis.model.gain
        theta = sequence.theta[0]
        # Where the gain is 0, every rule estimates θ by 0.
        squares = jnp.where(gain > 0, theta / sequence.unit, 0.0) ** 2
        unidentified = jnp.where(gain > 0, 0.0, theta / case.loss_unit) ** 2
        columns = [
            sequence.gain * theta,
            ops.safe_divide(1.0, gain**2),
            ops.cumulative_sum(squares, reverse=True, exclusive=True),
        ]
        constants = [
            squares.sum(),
            jnp.squeeze(sequence.unit / case.loss_unit) ** 2,
            unidentified.sum() + sequence.unobserved_loss,
        ]
        return ops.pad(jnp.stack(columns, axis=1), 0, -width % stride, 0), jnp.stack(constants)

    def tabulate_rules(case: StudyCase) -> tuple[Sweep, ...]:
        model = WhitenedSequence(case, width).basis.model
        return tuple(methods.rules[name].make_sweep(model, stride) for name in methods.names)

    # The rules' tables depend only on the spectrum and on the relative noise of the coordinates.
    noise = cases.noise if cases.noise.shape[1] > 1 else cases.noise[:1]
    models = cases._replace(
        theta=cases.theta[:1], noise=noise, loss_unit=cases.loss_unit[:1], controls=None
    )
    rules = jax.tree.map(
        lambda table: table[:1] if jnp.issubdtype(table.dtype, jnp.integer) else table,
        vmap_cases(tabulate_rules, models),
    )
    coordinates, constants = vmap_cases(tabulate_signal, cases._replace(controls=None))
    controls = [cases.controls[name] for name in methods.names] if cases.controls else []
    controls = [ops.pad(x[..., :width], 0, -width % stride).mT for x in controls]
    return SweepTables(coordinates, constants, rules, tuple(controls))


def run_sweep(
    tables: SweepTables,
    metrics: tuple[str, ...],
    draw_pair: Callable[[Array], tuple[Array, Array]],
    zero: Array,
    stride: int,
    prefetches: bool = False,
) -> list[list[Array]]:
    """Return for each metric and rule the values of some replications, shaped as `zero`.

    `draw_pair(j)` returns their ξ at the indices 2j and 2j + 1.
    The leaves of `tables` are arrays or Pallas references, and are read one scalar at a time.
    With `prefetches`, each iteration draws the next block's noise and carries it in the state.
    """
    import jax

    dtype = tables.coordinates.dtype

    def draw_block(step: Array) -> list[Array]:
        pairs = [(step * (stride // 2) + j).astype(np.uint32) for j in range(stride // 2)]
        return [xi for j in pairs for xi in draw_pair(j)]

    def process_block(step: Array, carry: Any) -> Any:
        draws, head_loss, states, controls = carry
        step = step.astype(np.int32)
        block = []
        for offset, draw in enumerate(draws or draw_block(step)):
            row = step * stride + offset
            mean, variance, tail_loss = (tables.coordinates[row, column] for column in range(3))
            xi = draw.astype(dtype)
            z = mean + xi
            weighted = variance * xi
            head_loss = head_loss + weighted * xi
            controls = [
                total + (table[row, 0] * xi + table[row, 1] * (xi * xi - 1))
                for total, table in zip(controls, tables.controls, strict=True)
            ]
            block.append(
                Coordinate(
                    row=row,
                    variance=variance,
                    squared_z=z * z,
                    theta_error=weighted * mean,
                    estimate_error=weighted * z,
                    head_loss=head_loss,
                    tail_loss=tail_loss,
                )
            )
        updates = zip(tables.rules, states, strict=True)
        states = [rule.update(state, step, block) for rule, state in updates]
        return draws and draw_block(step + 1), head_loss, states, controls

    zero_loss, loss_scale, fixed_loss = (tables.constants[column] for column in range(3))
    initial = (
        draw_block(np.int32(0)) if prefetches else [],
        zero,
        [rule.start(zero + zero_loss) for rule in tables.rules],
        [zero] * len(tables.controls),
    )
    step_count = np.int32(tables.coordinates.shape[0] // stride)
    _, _, states, controls = jax.lax.fori_loop(np.int32(0), step_count, process_block, initial)
    results = [rule.finish(state) for rule, state in zip(tables.rules, states, strict=True)]
    losses = [loss * loss_scale + fixed_loss for loss, _ in results]
    values = {
        "loss": losses,
        "choice": [choice for _, choice in results],
        CONTROLLED_LOSS: [loss - control for loss, control in zip(losses, controls, strict=False)],
    }
    return [values[name] for name in metrics]
