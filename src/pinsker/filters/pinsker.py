"""Pinsker's filters."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker.filters.family import DenseBank, Family, FilterBank
from pinsker.filters.grids import resolve_widths_and_orders
from pinsker.filters.projection import CutoffBank

# Copying a number costs about as much as this many multiplications in a matrix product.
_GATHER_COST = 32
# Up to this length one product with all the filters is quicker than the sums of powers.
_MAX_DENSE_LENGTH = 128


@dataclass(frozen=True)
class Pinsker(Family):
    """The filters (1 − (k/w)^a)₊, minimax on Sobolev ellipsoids.

    There is one for each width and order, and the widths vary fastest.

    Parameters
    ----------
    widths
        The values of w; by default eight to the octave from 1.5 to 8d.
    orders
        The values of a; by default 1, 2, 4 and 8.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), section 1.

    Examples
    --------
    >>> from pinsker.theory import filter_matrix
    >>> filter_matrix(Pinsker([4], [1, 2]), [1.0] * 4).round(2)
    array([[0.75, 0.5 , 0.25, 0.  ],
           [0.94, 0.75, 0.44, 0.  ]])
    """

    widths: ArrayLike | None = None
    orders: ArrayLike | None = None
    ranges: ClassVar[dict[str, ops.Range]] = {"widths": ops.POSITIVE, "orders": ops.POSITIVE}

    def resolve_grids(self, spectrum: Array) -> tuple[Array, Array]:
        """Return the vectors of widths and orders for a (d,) spectrum, with defaults filled in."""
        return resolve_widths_and_orders(self.widths, self.orders, spectrum, [1.0, 2.0, 4.0, 8.0])

    def bank(self, spectrum: Array) -> FilterBank:
        xp = ops.get_namespace(spectrum)
        length = spectrum.shape[0]
        widths, orders = self.resolve_grids(spectrum)
        if length > _MAX_DENSE_LENGTH:
            return _PinskerBank(spectrum, widths, orders)
        complement = _compute_complement(length, widths[None, :], orders[:, None])
        complement = xp.reshape(complement, (-1, length))
        return DenseBank(1 - complement, complement, xp.tile(widths, orders.shape), widths.shape[0])


def _flatten_grid(sums: Array) -> Array:
    """Reshape (rows, orders, widths) values to (rows, K)."""
    return ops.get_namespace(sums).reshape(sums, (sums.shape[0], -1))


def _compute_complement(length: int, widths: Array, orders: Array) -> Array:
    """Return 1 − λ on a new last axis."""
    ratio = ops.arange(1, length + 1, widths) / widths[..., None]
    return ops.clip_max(ratio, 1.0) ** orders[..., None]


class _PinskerBank(FilterBank):
    """Within the width 1 − λ is a power of k/w, so every sum is a cut-off's and a power sum."""

    min_block_rows = 64

    def __init__(self, spectrum: Array, widths: Array, orders: Array) -> None:
        xp = ops.get_namespace(spectrum)
        self._widths = widths
        self._orders = orders
        self._length = spectrum.shape[0]
        self._cutoffs = CutoffBank(spectrum, xp.floor(ops.stop_gradient(widths)))
        self.labels = xp.tile(widths, (orders.shape[0],))
        self.run_length = widths.shape[0]

    @cached_property
    def _powers(self) -> "PowerSums":
        return PowerSums(self._length, self._widths, self._orders)

    @cached_property
    def _squares(self) -> "PowerSums":
        return PowerSums(self._length, self._widths, 2 * self._orders)

    def get_filters(self, index: Array) -> Array:
        if index.shape[0] > self.size:
            # Copying a filter is far quicker than taking its powers again.
            all_indices = ops.to_index(ops.arange(0, self.size, self.labels))
            return ops.take(self.get_filters(all_indices), index, axis=0)
        width = ops.take(self.labels, index)
        order = ops.take(self._orders, index // self.run_length)
        return 1 - _compute_complement(self._length, width, order)

    def trace(self, values: Array) -> Array:
        return _flatten_grid(self._cutoffs.trace(values)[:, None, :] - self._powers(values))

    def sum_retained(self, values: Array) -> Array:
        return _flatten_grid(self._cutoffs.sum_retained(values)[:, None, :] - self._squares(values))

    def sum_squared_complement(self, values: Array) -> Array:
        return _flatten_grid(
            self._cutoffs.sum_squared_complement(values)[:, None, :] + self._squares(values)
        )

    def compute_excess_loss(self, squares: Array, variance: Array) -> Array:
        # Every square enters the same power sum, so only the cut-offs separate the large ones.
        cutoff_losses = self._cutoffs.compute_excess_loss(squares, variance)
        return _flatten_grid(cutoff_losses[:, None, :] + self._squares(squares))


class PowerSums:
    """Σ_{k ≤ w} (k/w)^p v_k for each power p and width w, as (rows, powers, widths).

    One running sum of k^p v_k would overflow in float32. So the coordinates are cut into chunks,
    and each sum is carried forward by ratios below 1: from a coordinate to the end of its chunk,
    from there to the start of the chunk that holds w, and from there to w.
    """

    def __init__(self, length: int, widths: Array, powers: Array) -> None:
        xp = ops.get_namespace(widths)
        # Long chunks are expensive to gather, one for each width, and short ones to carry.
        balance = 2 * length**2 / (widths.shape[0] * (1 + _GATHER_COST / powers.shape[0]))
        self._chunk_size = size = min(length, 2 ** max(3, round(math.log2(balance) / 3)))
        self._chunk_count = count = math.ceil(length / size)
        self._chunk_of_width = ops.to_index(ops.clip_max(widths / size, count - 1))

        def compute_decay(k: Array, end: Array, power: Array) -> Array:
            in_range = (k > 0) & (k <= end)
            ratio = xp.where(in_range, k, 1.0) / xp.where(in_range, end, 1.0)
            return xp.where(in_range, ops.clipped_exp(power * xp.log(ratio)), 0.0)

        index = xp.reshape(ops.arange(1, count * size + 1, widths), (count, size, 1))
        ends = index[:, -1, :]
        starts = ends[:, 0] - size
        self._to_end = compute_decay(index, ends[..., None], powers)
        self._to_start = compute_decay(ends, starts, powers[:, None, None])
        self._to_width = compute_decay(
            ops.take(starts, self._chunk_of_width), widths, powers[:, None]
        )
        last = ops.take(index, self._chunk_of_width, axis=0)
        self._last_chunk = compute_decay(last, widths[:, None, None], powers)

    def __call__(self, values: Array) -> Array:
        xp = ops.get_namespace(values)
        padded = ops.pad(values, 0, self._chunk_count * self._chunk_size - values.shape[-1])
        chunks = xp.permute_dims(
            xp.reshape(padded, (-1, self._chunk_count, self._chunk_size)), (1, 0, 2)
        )
        at_ends = xp.permute_dims(ops.matmul(chunks, self._to_end), (2, 1, 0))
        at_starts = xp.permute_dims(ops.matmul(at_ends, self._to_start), (1, 0, 2))
        rest = ops.matmul(ops.take(chunks, self._chunk_of_width, axis=0), self._last_chunk)
        carried = ops.take(at_starts, self._chunk_of_width) * self._to_width
        return carried + xp.permute_dims(rest, (1, 2, 0))
