"""Projection (spectral cut-off) filters."""

from dataclasses import dataclass
from typing import ClassVar

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker.filters.family import Family, FilterBank
from pinsker.filters.grids import POSITIVE_INTEGER, as_grid


@dataclass(frozen=True)
class Projection(Family):
    """Keep the first N coordinates and drop the rest.

    Parameters
    ----------
    cutoffs
        The values of N; by default 1..d.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), (18).

    Examples
    --------
    >>> from pinsker.theory import filter_matrix
    >>> filter_matrix(Projection([1, 2]), [1.0] * 3)
    array([[1., 0., 0.],
           [1., 1., 0.]])
    """

    cutoffs: ArrayLike | None = None
    ranges: ClassVar[dict[str, ops.Range]] = {"cutoffs": POSITIVE_INTEGER}

    def bank(self, spectrum: Array) -> FilterBank:
        cutoffs = None if self.cutoffs is None else as_grid("cutoffs", self.cutoffs)
        return CutoffBank(spectrum, cutoffs)


class CutoffBank(FilterBank):
    """With λ either 0 or 1, every sum is a cumulative sum."""

    def __init__(self, spectrum: Array, cutoffs: Array | None) -> None:
        length = spectrum.shape[0]
        self._coordinates = ops.arange(1, length + 1, spectrum)
        self.labels = self._coordinates if cutoffs is None else cutoffs
        self.run_length = self.labels.shape[0]
        self._ends = None if cutoffs is None else ops.to_index(ops.clip_max(cutoffs, length))

    def get_filters(self, index: Array) -> Array:
        mask = self._coordinates <= ops.take(self.labels, index)[:, None]
        return ops.get_namespace(mask).astype(mask, self._coordinates.dtype)

    def _sum_at_cutoffs(self, values: Array, tail: bool) -> Array:
        """Return the (rows, K) sums of `values` up to each cut-off, or beyond it if `tail`."""
        if self._ends is None:
            return ops.cumulative_sum(values, reverse=tail, exclusive=tail)
        # The leading zero is the sum for a cut-off of 0.
        sums = ops.cumulative_sum(ops.pad(values, 1, 0), reverse=tail, exclusive=tail)
        return ops.take(sums, self._ends)

    def trace(self, values: Array) -> Array:
        return self._sum_at_cutoffs(values, tail=False)

    sum_retained = sum_squared_filter = trace

    def average_filters(self, weights: Array) -> tuple[Array, Array]:
        if self._ends is not None:
            weights = ops.sum_by_bin(weights, self._ends, self._coordinates.shape[0] + 1)[:, 1:]
        inclusion = ops.cumulative_sum(weights, reverse=True)
        return inclusion, inclusion * (1 - inclusion)

    def sum_squared_complement(self, values: Array) -> Array:
        return self._sum_at_cutoffs(values, tail=True)
