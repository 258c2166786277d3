"""The base of rules that select one filter from a family."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.model import Choice, CoefficientBlock, SequenceModel
from pinsker.filters.family import Family, FilterBank, as_family
from pinsker.rules.rule import PlugInRule, Selector

Criterion = Callable[[CoefficientBlock, Array], Array]


@dataclass(frozen=True)
class FamilyRule(PlugInRule):
    """A rule that works on a family of filters, or on a (K, d) array of them."""

    family: Family | ArrayLike

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", as_family(self.family))

    def workspace(self, model: SequenceModel) -> tuple[int, int]:
        # Matrix products with a bank's filters are inefficient on very few rows.
        return model.length, min(32, 1 + 2**20 // model.length)


@dataclass(frozen=True)
class SelectionRule(FamilyRule):
    """A rule that selects the filter of a family that minimises a criterion."""

    @abstractmethod
    def make_criterion(self, bank: FilterBank, model: SequenceModel) -> Criterion:
        """Return the function from a block of signals and its noise to (rows, K) scores."""

    def make_selector(self, model: SequenceModel) -> Selector:
        bank = self.family.bank(model.spectrum)
        return make_argmin_selector(bank, self.make_criterion(bank, model))


def make_argmin_selector(bank: FilterBank, criterion: Criterion) -> Selector:
    """Return the selector of each signal's filter with the minimum `criterion`."""

    def select_filters(data: CoefficientBlock, noise: Array) -> Choice:
        index = ops.argmin(criterion(data, noise))
        filter_at = bank.make_spectral_filter(index)
        return Choice(
            filter=bank.get_filters(index),
            selected_parameter=ops.take(bank.labels, index)[:, None],
            at_edge=bank.is_at_edge(index)[:, None],
            filter_at=filter_at,
            by_order=filter_at is None,
        )

    return select_filters
