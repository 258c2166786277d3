"""A rule's loss in one forward pass over the coordinates, with a few numbers of running state.

In units of the noise, coordinate k is observed as z = m + ξ. Its unbiased estimate is X = θ + e,
with θ = σ m, e = σ ξ and σ = 1 / gain. Every value below has one element per replication or is a
scalar, and every operation is elementwise, so that a GPU thread can hold the state in registers.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from pinsker import _array as ops
from pinsker._array import Array

# Subtracted from the log weight of a padding coordinate. It is finite, so that 0 times it is 0.
_PADDING_COST = 1e30


class Coordinate(NamedTuple):
    """Coordinate k of each replication."""

    row: Array
    """k − 1, the row of per-coordinate tables."""
    variance: Array
    """σ², or 0 where the gain is 0."""
    squared_z: Array
    """z²."""
    theta_error: Array
    """θ e."""
    estimate_error: Array
    """X e."""
    head_loss: Array
    """Σ e² over the coordinates up to k."""
    tail_loss: Array
    """Σ θ² over the coordinates after k."""


class Sweep(Protocol):
    """A NamedTuple of a rule's tables, with its running state and the update of that state.

    Tables are read one scalar at a time. Integer tables must not depend on the spectrum's values.
    """

    def start(self, zero_loss: Array) -> Any:
        """Return the state before the first coordinate, given the loss of the zero filter."""

    def update(self, state: Any, step: Array, block: Sequence[Coordinate]) -> Any:
        """Return the state after block number `step`, of `stride` consecutive coordinates."""

    def finish(self, state: Any) -> tuple[Array, Array]:
        """Return the loss and the choice."""


def _tabulate_cutoffs(cost: Array, slope: Array, gain: Array, stride: int) -> tuple[Array, Array]:
    """Broadcast `cost` and `slope` to (d,), and pad them to whole blocks of zero weight."""
    xp = ops.get_namespace(gain)
    padding = -gain.shape[0] % stride
    cost, slope, _ = xp.broadcast_arrays(cost, slope, gain)
    return xp.concat([cost, ops.full(padding, _PADDING_COST, gain)]), ops.pad(slope, 0, padding)


class _Selection(NamedTuple):
    log_odds: Array
    """The log weight of the current cut-off minus that of the best."""
    loss: Array
    choice: Array


class CutoffSelection(NamedTuple):
    """Selects the first cut-off N that maximises Σ_{k≤N} (slope_k z_k² − cost_k)."""

    table: Array
    """(d, 3): cost, slope, and a threshold that is 0, or infinite for an excluded cut-off."""

    @classmethod
    def from_increments(
        cls, cost: Array, slope: Array, gain: Array, stride: int, is_allowed: Array | bool = True
    ) -> "CutoffSelection":
        """Tabulate scalar or (d,) `cost` and `slope`, and the (d,) mask of allowed cut-offs."""
        xp = ops.get_namespace(gain)
        threshold = xp.where(is_allowed, xp.zeros_like(gain), xp.inf)
        threshold = ops.pad(threshold, 0, -gain.shape[0] % stride)
        return cls(xp.stack([*_tabulate_cutoffs(cost, slope, gain, stride), threshold], axis=1))

    def start(self, zero_loss: Array) -> _Selection:
        zero = 0 * zero_loss
        return _Selection(zero + math.inf, zero_loss, zero + 1)

    def update(self, state: _Selection, step: Array, block: Sequence[Coordinate]) -> _Selection:
        xp = ops.get_namespace(state.loss)
        log_odds, loss, choice = state
        for k in block:
            cost, slope, threshold = (self.table[k.row, column] for column in range(3))
            log_odds = log_odds + (slope * k.squared_z - cost)
            is_best = log_odds > threshold
            log_odds = xp.where(is_best, 0.0, log_odds)
            loss = xp.where(is_best, k.head_loss + k.tail_loss, loss)
            choice = xp.where(is_best, xp.astype(k.row + 1, choice.dtype), choice)
        return _Selection(log_odds, loss, choice)

    def finish(self, state: _Selection) -> tuple[Array, Array]:
        return state.loss, state.choice


class _Average(NamedTuple):
    """Sums over the cut-offs so far, with weights w relative to the largest and errors r."""

    log_odds: Array
    """log w of the current cut-off."""
    mass: Array
    """Σ w."""
    loss: Array
    """‖Σ w r‖²."""
    overlap: Array
    """⟨Σ w r, e⟩ over the coordinates so far."""
    choice: Array
    """Σ w N."""


class CutoffAverage(NamedTuple):
    """Averages the cut-offs N with weights exp Σ_{k≤N} (slope_k z_k² − cost_k)."""

    table: Array
    """(d, 2): cost and slope."""

    @classmethod
    def from_increments(
        cls, cost: Array, slope: Array, gain: Array, stride: int, tail_odds: Array | float = 0.0
    ) -> "CutoffAverage":
        """Tabulate scalar or (d,) `cost` and `slope`. `tail_odds` is P(N > d) / P(N = d)."""
        xp = ops.get_namespace(gain)
        # Every cut-off after d has the filter of d, so their weight is added to its weight.
        is_last = ops.cast_mask(ops.arange(1, gain.shape[0] + 1, gain) == gain.shape[0], gain)
        cost = cost - xp.log1p(is_last * tail_odds)
        return cls(xp.stack(_tabulate_cutoffs(cost, slope, gain, stride), axis=1))

    def start(self, zero_loss: Array) -> _Average:
        zero = 0 * zero_loss
        return _Average(zero + math.inf, zero, zero, zero, zero)

    def update(self, state: _Average, step: Array, block: Sequence[Coordinate]) -> _Average:
        xp = ops.get_namespace(state.loss)
        log_odds, mass, loss, overlap, choice = state
        for k in block:
            cost, slope = (self.table[k.row, column] for column in range(2))
            log_odds = log_odds + (slope * k.squared_z - cost)
            # A new largest weight is 1, and rescales the earlier ones.
            is_best = log_odds > 0
            ratio = xp.exp(-abs(log_odds))
            weight = xp.where(is_best, 1.0, ratio)
            scale = xp.where(is_best, ratio, 1.0)
            log_odds = xp.where(is_best, 0.0, log_odds)

            mass = scale * mass
            overlap = scale * overlap - mass * k.theta_error
            cross_term = 2 * (overlap + mass * k.tail_loss)
            loss = scale * scale * loss + weight * (
                cross_term + weight * (k.head_loss + k.tail_loss)
            )
            overlap = overlap + weight * k.head_loss
            choice = scale * choice + weight * xp.astype(k.row + 1, choice.dtype)
            mass = mass + weight
        return _Average(log_odds, mass, loss, overlap, choice)

    def finish(self, state: _Average) -> tuple[Array, Array]:
        return state.loss / (state.mass * state.mass), state.choice / state.mass
