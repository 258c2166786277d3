"""Filters that keep or drop whole blocks of coordinates."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker.filters.family import DenseBank, Family, FilterBank
from pinsker.filters.grids import POSITIVE_INTEGER, resolve_block_ends

_MAX_ENUMERATED_BLOCKS = 16


class Blocks:
    """Consecutive blocks of coordinates, and a final block of those beyond the last end."""

    def __init__(self, ends: Array, length: int) -> None:
        self.count = ends.shape[0]
        self._block_index = ops.get_namespace(ends).searchsorted(
            ends, ops.arange(1, length + 1, ends)
        )

    def sum_values(self, values: Array) -> Array:
        """Return the (rows, count + 1) sums of (rows, d) values over each block."""
        return ops.sum_by_bin(values, self._block_index, self.count + 1)

    def expand(self, values: Array) -> Array:
        """Expand one value for each block to (rows, d)."""
        return ops.take(values, self._block_index)

    def make_filters(self, mask: Array) -> Array:
        """Return the (rows, d) filters of a block `mask`, with the first block 1 and the last 0."""
        xp = ops.get_namespace(mask)
        return self.expand(
            xp.concat([xp.ones_like(mask[:, :1]), ops.pad(mask[:, 1:-1], 0, 1)], axis=-1)
        )


@dataclass(frozen=True)
class KeepOrKill(Family):
    """Keep the first block, and any choice of the others: 2^(m−1) filters for m blocks.

    `UnbiasedRisk` finds the best of them in O(d), however many there are, and its choice is the
    number of coordinates kept. Other rules enumerate them, for at most 17 blocks: bit j
    of a filter's index keeps block j + 2.

    Parameters
    ----------
    ends
        The last coordinate of each block, counted from 1; by default 1, 2, 4, ... and d.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), (22).

    Examples
    --------
    >>> from pinsker.theory import filter_matrix
    >>> filter_matrix(KeepOrKill([1, 2, 4]), [1.0] * 4)
    array([[1., 0., 0., 0.],
           [1., 1., 0., 0.],
           [1., 0., 1., 1.],
           [1., 1., 1., 1.]])
    """

    ends: ArrayLike | None = None
    ranges: ClassVar[dict[str, ops.Range]] = {"ends": POSITIVE_INTEGER}

    def make_blocks(self, spectrum: Array) -> Blocks:
        """Return the partition of the coordinates of a (d,) spectrum into blocks."""
        return Blocks(resolve_block_ends("ends", self.ends, spectrum), spectrum.shape[0])

    def bank(self, spectrum: Array) -> FilterBank:
        blocks = self.make_blocks(spectrum)
        if blocks.count - 1 > _MAX_ENUMERATED_BLOCKS:
            raise ValueError(
                f"{blocks.count} `ends` make 2^{blocks.count - 1} filters, too many to "
                f"enumerate; use `UnbiasedRisk`, or at most {_MAX_ENUMERATED_BLOCKS + 1}."
            )
        return _BlockBank(blocks, spectrum)


class _BlockBank(DenseBank):
    def __init__(self, blocks: Blocks, spectrum: Array) -> None:
        bit_patterns = 2 * np.arange(2 ** (blocks.count - 1))[:, None] + 1
        mask = ops.constant((bit_patterns >> np.arange(blocks.count + 1)) & 1, spectrum)
        sizes = blocks.sum_values(ops.get_namespace(spectrum).ones_like(spectrum)[None, :])
        super().__init__(mask, 1 - mask, ops.sum_last_axis(mask * sizes)[:, 0], run_length=1)
        self._blocks = blocks

    def _reduce_to_columns(self, values: Array) -> Array:
        return self._blocks.sum_values(values)

    def get_filters(self, index: Array) -> Array:
        return self._blocks.expand(super().get_filters(index))
