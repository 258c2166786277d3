"""The union of several families."""

from collections.abc import Callable
from dataclasses import dataclass

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker.filters.family import Family, FilterBank, as_family


@dataclass(frozen=True, init=False)
class Pooled(Family):
    """The filters of all the given families, or (K, d) arrays, concatenated.

    Parameters
    ----------
    *members
        Families, or (K, d) arrays of filters.

    Examples
    --------
    >>> from pinsker.filters import Projection
    >>> from pinsker.theory import filter_matrix
    >>> filter_matrix(Pooled(Projection([1]), [[0.5, 0.5]]), [1.0, 1.0])
    array([[1. , 0. ],
           [0.5, 0.5]])
    """

    members: tuple[Family, ...]

    def __init__(self, *members: Family | ArrayLike) -> None:
        if not members:
            raise ValueError("`Pooled` needs at least one family.")
        object.__setattr__(self, "members", ops.TupleNode(map(as_family, members)))

    def bank(self, spectrum: Array) -> FilterBank:
        return _PooledBank([member.bank(spectrum) for member in self.members])


class _PooledBank(FilterBank):
    min_block_rows = 64

    def __init__(self, banks: list[FilterBank]) -> None:
        self._banks = banks
        self._xp = ops.get_namespace(banks[0].labels)
        self.labels = self._xp.concat([bank.labels for bank in banks])
        self.run_length = 1

    def _dispatch_by_index(
        self, index: Array, function: Callable[[FilterBank, Array], Array]
    ) -> Array:
        """Return `function(bank, local_index)` of the bank that contains each of `index`."""
        result = None
        start = 0
        for bank in self._banks:
            candidate = function(bank, (index - start) % bank.size)
            is_reached = index[:, None] >= start
            result = candidate if result is None else self._xp.where(is_reached, candidate, result)
            start += bank.size
        return result

    def get_filters(self, index: Array) -> Array:
        return self._dispatch_by_index(
            index, lambda bank, local_index: bank.get_filters(local_index)
        )

    def is_at_edge(self, index: Array) -> Array:
        return self._dispatch_by_index(
            index, lambda bank, local_index: bank.is_at_edge(local_index)[:, None]
        )[:, 0]

    def trace(self, values: Array) -> Array:
        return self._xp.concat([bank.trace(values) for bank in self._banks], axis=-1)

    def sum_retained(self, values: Array) -> Array:
        return self._xp.concat([bank.sum_retained(values) for bank in self._banks], axis=-1)

    def sum_squared_complement(self, values: Array) -> Array:
        return self._xp.concat(
            [bank.sum_squared_complement(values) for bank in self._banks], axis=-1
        )

    def sum_squared_filter(self, values: Array) -> Array:
        return self._xp.concat([bank.sum_squared_filter(values) for bank in self._banks], axis=-1)
