"""Unbiased risk selection among Pinsker's filters, as a `Sweep`.

Up to the width w, 1 − λ is u = (k/w)^a. With sums over k ≤ w,

    U = Σ u² X² − 2 Σ u σ² − Σ (X² − 2σ²),        loss = Σ u² X² − 2 Σ u X e + loss of the cut-off,

so each order needs two running sums. The widths are visited in increasing order, and the sums are
kept relative to the next one, so that u ≤ 1 and nothing overflows. The last sum of U is added to
the best score instead of being subtracted from the later ones, so that large coordinates that all
good filters keep cost no precision.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker.filters.pinsker import PowerSums
from pinsker.rules.sweeps import Coordinate


class _State(NamedTuple):
    candidate: Array
    """The index of the next width."""
    row_count: Array
    """The number of coordinates in the sums."""
    linear: tuple[Array, ...]
    """Σ u X e, for each order."""
    quadratic: tuple[Array, ...]
    """Σ u² X², for each order."""
    cutoff_loss: Array
    best_score: Array
    loss: Array
    choice: Array


class PinskerSelection(NamedTuple):
    """The tables for W sorted widths and A orders."""

    powers: Array
    """(d, A): u for the smallest width that is at least k."""
    candidates: Array
    """(W, A, 2): 2 Σ u σ², and the factor that takes u from this width to the next."""
    widths: Array
    """(W,)."""
    cutoffs: Array
    """(W,) integers: min(⌊w⌋, d)."""
    candidate_counts: Array
    """(steps,) integers: the number of widths whose cut-off lies in each block."""

    @classmethod
    def from_grids(
        cls, widths: Array, orders: Array, variance: Array, stride: int
    ) -> "PinskerSelection":
        """Tabulate (W,) `widths` and (A,) `orders` for (d,) values of σ²."""
        xp = ops.get_namespace(variance)
        length = variance.shape[0]
        step_count = math.ceil(length / stride)
        widths = xp.sort(widths)
        cutoffs = ops.to_index(ops.clip_max(widths, length))

        index = ops.arange(1, step_count * stride + 1, variance)
        next_width = xp.min(xp.where(widths >= index[:, None], widths, xp.inf), axis=1)
        ratios = widths / xp.concat([widths[1:], widths[-1:]])
        penalties = 2 * PowerSums(length, widths, orders)(variance[None, :])[0].T
        steps = (xp.maximum(cutoffs, 1) - 1) // stride
        return cls(
            powers=(index / next_width)[:, None] ** orders,
            candidates=xp.stack([penalties, ratios[:, None] ** orders], axis=-1),
            widths=widths,
            cutoffs=cutoffs,
            candidate_counts=ops.sum_by_bin(xp.ones_like(steps)[None, :], steps, step_count)[0],
        )

    def start(self, zero_loss: Array) -> _State:
        xp = ops.get_namespace(zero_loss)
        zero = 0 * zero_loss
        sums = (zero,) * self.powers.shape[1]
        count = xp.zeros((), dtype=self.cutoffs.dtype)
        return _State(count, count, sums, sums, zero_loss, zero + math.inf, zero_loss, zero)

    def update(self, state: _State, step: Array, block: Sequence[Coordinate]) -> _State:
        def visit_width(state: _State) -> _State:
            return self._score(self._accumulate(state, block, self.cutoffs[state.candidate]))

        state = ops.fori_loop(self.candidate_counts[step], visit_width, state)
        return self._accumulate(state, block, block[-1].row + 1)

    def finish(self, state: _State) -> tuple[Array, Array]:
        xp = ops.get_namespace(state.loss)
        # Rounding can take the loss of a filter near 0 below 0.
        return xp.maximum(state.loss, 0.0), state.choice

    def _accumulate(self, state: _State, block: Sequence[Coordinate], stop: Array) -> _State:
        """Add the coordinates of `block` up to number `stop` that are not yet in the sums."""
        xp = ops.get_namespace(state.loss)
        _, start, linear, quadratic, cutoff_loss, best_score, *_ = state
        for k in block:
            is_new = (start <= k.row) & (k.row < stop)
            mask = xp.astype(is_new, best_score.dtype)
            square = (mask * k.variance) * k.squared_z
            product = mask * k.estimate_error
            powers = [self.powers[k.row, order] for order in range(len(linear))]
            linear = tuple(s + u * product for s, u in zip(linear, powers, strict=True))
            quadratic = tuple(s + u * u * square for s, u in zip(quadratic, powers, strict=True))
            best_score = best_score + (square - 2 * (mask * k.variance))
            # Mosaic GPU cannot lower `where` with a scalar condition.
            cutoff_loss = mask * (k.head_loss + k.tail_loss) + (1 - mask) * cutoff_loss
        return state._replace(
            row_count=stop,
            linear=linear,
            quadratic=quadratic,
            cutoff_loss=cutoff_loss,
            best_score=best_score,
        )

    def _score(self, state: _State) -> _State:
        """Compare the next width's filters with the best so far, and move to the width after."""
        xp = ops.get_namespace(state.loss)
        candidate, row_count, linear, quadratic, cutoff_loss, best_score, loss, choice = state
        orders = range(len(linear))
        for order in orders:
            score = quadratic[order] - self.candidates[candidate, order, 0]
            is_best = score < best_score
            best_score = xp.where(is_best, score, best_score)
            loss = xp.where(is_best, quadratic[order] - 2 * linear[order] + cutoff_loss, loss)
            choice = xp.where(is_best, self.widths[candidate], choice)
        ratios = [self.candidates[candidate, order, 1] for order in orders]
        linear = tuple(s * ratio for s, ratio in zip(linear, ratios, strict=True))
        quadratic = tuple(s * ratio * ratio for s, ratio in zip(quadratic, ratios, strict=True))
        return _State(
            candidate + 1, row_count, linear, quadratic, cutoff_loss, best_score, loss, choice
        )
