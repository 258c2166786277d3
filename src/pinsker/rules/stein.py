"""The penalised blockwise Stein estimator."""

import itertools
import math
from dataclasses import dataclass
from typing import ClassVar

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.model import Choice, CoefficientBlock, SequenceModel
from pinsker.filters.keep_or_kill import Blocks
from pinsker.rules.rule import PlugInRule, Selector


def make_weakly_geometric_ends(length: int) -> list[int]:
    """Return the ends of blocks that start at about log d coordinates and grow by 1 + 1/log d."""
    size = first_size = max(math.log(length), 3.0)
    ends = [0]
    while ends[-1] < length:
        # A last block much shorter than the others would be kept by chance.
        ends.append(ends[-1] + round(size) if ends[-1] + 1.5 * size < length else length)
        size *= 1 + 1 / first_size
    return ends[1:]


@dataclass(frozen=True)
class BlockStein(PlugInRule):
    """Shrink each block by (1 − (1 + φ) V / Σ X²)₊, with V its total variance.

    The penalty is φ = (max v / V)^γ. Its choice is Σ λ. It is differentiable except where a
    block is exactly at its threshold.

    Parameters
    ----------
    gamma
        Between 0 and ½; lower values drop more blocks.

    Notes
    -----
    Here X = y/b and v = noise²/b².

    References
    ----------
    Cavalier and Tsybakov (2001).

    Examples
    --------
    >>> from pinsker import shrink
    >>> fit = shrink([5.0, -3.0, 2.0, 0.5, -0.3], noise=0.5, rule=BlockStein())
    >>> fit.estimate.round(2)
    array([ 4.83, -2.9 ,  1.93,  0.  , -0.  ])
    """

    gamma: ArrayLike = 0.25
    ranges: ClassVar[dict[str, ops.Range]] = {
        "gamma": ops.Range("between 0 and 0.5", lambda g: (g >= 0) & (g <= 0.5))
    }
    is_continuous: ClassVar[bool] = True

    def make_selector(self, model: SequenceModel) -> Selector:
        ops.check_scalar("gamma", self.gamma)
        xp = ops.get_namespace(model.gain)
        ends = make_weakly_geometric_ends(model.length)
        blocks = Blocks(ops.constant(ends, model.gain), model.length)
        variance = ops.safe_divide(1.0, model.gain[None, :] ** 2)
        bounds = itertools.pairwise([0, *ends])
        max_variance = xp.stack([xp.max(variance[:, a:b], axis=-1) for a, b in bounds], axis=-1)
        total_variance = blocks.sum_values(variance)[:, :-1]
        penalty = ops.clip_min(ops.safe_divide(max_variance, total_variance), 1e-30) ** self.gamma
        unit_threshold = total_variance * (1 + penalty)

        def select_filters(data: CoefficientBlock, noise: Array) -> Choice:
            sum_squares = blocks.sum_values(data.squared_coefficients * variance)[:, :-1]
            threshold = noise**2 * unit_threshold
            is_kept = sum_squares > threshold
            shrinkage = xp.where(is_kept, 1 - threshold / xp.where(is_kept, sum_squares, 1.0), 0.0)
            filters = blocks.expand(shrinkage)
            return Choice(filters, ops.sum_last_axis(filters), is_kept[:, -1:])

        return select_filters
