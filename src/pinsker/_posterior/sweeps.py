"""P(N ≥ i | x) in two sweeps over the data, for XLA.

A cumulative sum over a whole row takes several passes through memory, where one over a few
neighbours stays in registers. So the first sweep weighs the cut-offs within each chunk, and the
second scales those weights by the chunk's probability.
"""

import functools
from itertools import accumulate

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._posterior.equations import compute_inclusion_jvp, compute_log_weights

_CHUNK_SIZE = 8
# Shorter rows stay in a CPU's cache, where the passes cost little.
_MIN_CPU_LENGTH = 2049


def should_use_sweeps(steps: Array) -> bool:
    """Return whether two sweeps are quicker than cumulative sums over whole rows."""
    return ops.is_jit_backend(steps) and (
        steps.shape[-1] >= _MIN_CPU_LENGTH or not ops.is_on_cpu(steps)
    )


def _reduce_chunks(steps: Array) -> tuple[Array, Array, list[Array]]:
    """Return each chunk's sum of steps, its largest log weight, and its weight from each k on.

    Each array is (rows, chunks), and the list has one for each position in a chunk.
    """
    xp = ops.get_namespace(steps)
    chunks = xp.reshape(steps, (steps.shape[0], -1, _CHUNK_SIZE))
    *logs, chunk_steps = accumulate(chunks[..., k] for k in reversed(range(_CHUNK_SIZE)))
    logs = [xp.zeros_like(chunk_steps), *logs]
    max_logs = functools.reduce(xp.maximum, logs)
    suffix_sums = list(accumulate(ops.clipped_exp(log - max_logs) for log in logs))[::-1]
    return chunk_steps, max_logs, suffix_sums


@ops.with_jvp(compute_inclusion_jvp)
def compute_inclusion_by_sweeps(steps: Array, tail_odds: Array) -> Array:
    """Return (rows, d) probabilities from the `steps` that `compute_log_weights` takes."""
    xp = ops.get_namespace(steps)
    length = steps.shape[-1]
    # Each step of 0 that pads the last chunk carries one unit of the tail odds.
    padding = -length % _CHUNK_SIZE
    chunk_steps, max_logs, suffix_sums = ops.optimisation_barrier(
        _reduce_chunks(ops.pad(steps, 0, padding))
    )

    logs = compute_log_weights(chunk_steps, _CHUNK_SIZE)
    shift = ops.max_last_axis(logs + max_logs)
    scale = ops.clipped_exp(logs + max_logs - shift)
    tail = (tail_odds - padding) * ops.clipped_exp(logs[:, -1:] - shift)
    mass = scale * suffix_sums[0]
    mass_before = ops.cumulative_sum(mass, exclusive=True)[..., None]
    mass_after = ops.cumulative_sum(mass, tail, reverse=True, exclusive=True)[..., None]

    suffixes = xp.stack(suffix_sums, axis=-1)
    normaliser = 1 / (ops.sum_last_axis(mass) + tail)[..., None]
    below = (mass_before + scale[..., None] * (suffix_sums[0][..., None] - suffixes)) * normaliser
    above = (mass_after + scale[..., None] * suffixes) * normaliser
    # The derivative needs a coordinate that is certainly kept to have a probability of exactly 1.
    inclusion = xp.where(below < above, 1 - below, above)
    return xp.reshape(inclusion, (steps.shape[0], -1))[:, :length]
