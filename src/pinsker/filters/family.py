"""The base classes of filter families, and of their filters on a given spectrum."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike


def select_high_snr_squares(squares: Array, variance: Array) -> Array:
    """Return `squares` where they exceed 100 times `variance`, and 0 elsewhere."""
    return ops.get_namespace(squares).where(squares > 100 * variance, squares, 0.0)


class FilterBank(ABC):
    """The K filters λ of a family, on d coordinates.

    `trace` and the `sum_*` methods map (rows, d) values v to (rows, K) weighted sums. Every
    selection criterion is built from them, so their cost determines the cost of a rule.
    """

    labels: Array
    """(K,): the parameter value that identifies each filter, such as its width."""

    run_length: int
    """Consecutive runs of this many filters are ordered by their labels."""

    min_block_rows: ClassVar[int] = 1
    """The minimum number of signals in a block for the sums to be efficient."""

    @abstractmethod
    def get_filters(self, index: Array) -> Array:
        """Return the (rows, d) filters at the (rows,) `index`."""

    @abstractmethod
    def trace(self, values: Array) -> Array:
        """Return Σ λ v."""

    @abstractmethod
    def sum_retained(self, values: Array) -> Array:
        """Return Σ (2λ − λ²) v."""

    @abstractmethod
    def sum_squared_complement(self, values: Array) -> Array:
        """Return Σ (1 − λ)² v."""

    def sum_squared_filter(self, values: Array) -> Array:
        """Return Σ λ² v."""
        return 2 * self.trace(values) - self.sum_retained(values)

    @cached_property
    def matrix(self) -> Array:
        """(K, d): all the filters."""
        return self.get_filters(ops.to_index(ops.arange(0, self.size, self.labels)))

    @property
    def size(self) -> int:
        """The number of filters, K."""
        return int(self.labels.shape[0])

    def average_filters(self, weights: Array) -> tuple[Array, Array]:
        """Return the (rows, d) mean and variance of the filters under (rows, K) weights."""
        return ops.compute_mixture_moments(weights, self.matrix)

    def make_spectral_filter(self, index: Array) -> Callable[[Array], Array] | None:
        """Return the filters at `index` as a function of the singular value, or else None."""
        return None

    def compute_excess_loss(self, squares: Array, variance: Array) -> Array:
        """Return the (rows, K) sums −Σ (2λ − λ²) X² plus a constant for each signal.

        `squares` is X², and `variance` its noise variance. Coordinates with a high signal-to-noise
        ratio dominate the sum, and every good filter has λ ≈ 1 there. They contribute (1 − λ)² X²
        instead, which avoids cancellation in the differences between filters.
        """
        high_snr = select_high_snr_squares(squares, variance)
        return self.sum_squared_complement(high_snr) - self.sum_retained(squares - high_snr)

    def is_at_edge(self, index: Array) -> Array:
        """Return whether each filter at `index` is the first or last of its run."""
        position = index % self.run_length
        return ((position == 0) | (position == self.run_length - 1)) & (self.run_length > 1)


@dataclass(frozen=True)
class Family(ops.Pytree, ABC):
    """A finite set of filters. It is a pytree, so changing its parameters does not recompile."""

    ranges: ClassVar[dict[str, ops.Range]] = {}

    @abstractmethod
    def bank(self, spectrum: Array) -> FilterBank:
        """Return the family's filters on the coordinates of a (d,) spectrum."""


class DenseBank(FilterBank):
    """A (K, d) matrix of filters. 1 − λ is stored too, as subtraction would round it to 0."""

    min_block_rows = 256

    def __init__(self, filters: Array, complement: Array, labels: Array, run_length: int) -> None:
        self._filters = filters
        self._complement = complement
        self.labels = labels
        self.run_length = run_length

    def _reduce_to_columns(self, values: Array) -> Array:
        """Reduce (rows, d) values to the matrix's columns, if it has fewer than d."""
        return values

    @cached_property
    def _retained_matrix(self) -> Array:
        return (self._filters * (1 + self._complement)).mT

    @cached_property
    def _squared_complement_matrix(self) -> Array:
        return (self._complement**2).mT

    def get_filters(self, index: Array) -> Array:
        return ops.take(self._filters, index, axis=0)

    def trace(self, values: Array) -> Array:
        return ops.matmul(self._reduce_to_columns(values), self._filters.mT)

    def sum_retained(self, values: Array) -> Array:
        return ops.matmul(self._reduce_to_columns(values), self._retained_matrix)

    def sum_squared_complement(self, values: Array) -> Array:
        return ops.matmul(self._reduce_to_columns(values), self._squared_complement_matrix)

    def sum_squared_filter(self, values: Array) -> Array:
        return ops.matmul(self._reduce_to_columns(values), self._filters.mT**2)


@dataclass(frozen=True)
class Explicit(Family):
    """A (K, d) array of filters from the user, labelled by row index."""

    family: ArrayLike
    ranges: ClassVar[dict[str, ops.Range]] = {"family": ops.FINITE}

    def bank(self, spectrum: Array) -> FilterBank:
        shape = tuple(self.family.shape)
        length = spectrum.shape[0]
        if len(shape) != 2 or shape[1] != length or shape[0] == 0:
            raise ValueError(
                f"`family` has shape {shape}; pass one filter in each row, as (K, {length})."
            )
        labels = ops.arange(0, shape[0], spectrum)
        return DenseBank(self.family, 1 - self.family, labels, run_length=1)


def as_family(family: Family | ArrayLike) -> Family:
    """Return a family unchanged, and wrap a (K, d) array of filters as one."""
    if isinstance(family, Family):
        return family
    if family is None or isinstance(family, str) or callable(family):
        raise TypeError(
            f"`family` must be a (K, d) array or a family such as `Pinsker()`, not {family!r}."
        )
    return Explicit(family)
