"""Cavalier, Golubev, Picard and Tsybakov's rule."""

import math
from dataclasses import dataclass

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Choice, CoefficientBlock, SequenceModel
from pinsker.filters import KeepOrKill, Pinsker, Projection
from pinsker.filters.family import Family, FilterBank
from pinsker.rules.pinsker_sweep import PinskerSelection
from pinsker.rules.rule import Selector
from pinsker.rules.selection import Criterion, SelectionRule
from pinsker.rules.sweeps import CutoffSelection, Sweep

# Each order takes two running sums, and more than this many do not fit in a GPU thread's registers.
_MAX_SWEEP_ORDERS = 16


@dataclass(frozen=True)
class UnbiasedRisk(SelectionRule):
    """Take the filter whose unbiased estimate of risk, `pinsker.risk_estimate`, is smallest.

    This is (10) of Cavalier, Golubev, Picard and Tsybakov. It mimics the best filter of the
    family when the spectrum decays like a power; on a severely ill-posed problem rare draws give
    enormous errors. Its gradient is that of the chosen filter; `ExponentialWeights` is the
    smooth counterpart. Its choice is the filter's cut-off, width or μ, or its row.

    Parameters
    ----------
    family
        A family from `pinsker.filters`, or a (K, d) array of filters.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), (8) and (10).

    Examples
    --------
    >>> from pinsker import filters, shrink
    >>> y, b = [4.0, -1.5, 0.6, 0.1, -0.2], [1.0, 0.5, 0.2, 0.1, 0.01]
    >>> shrink(y, noise=0.2, spectrum=b, rule=UnbiasedRisk(filters.Projection())).estimate.round(2)
    array([ 4., -3.,  3.,  0., -0.])
    """

    def make_criterion(self, bank: FilterBank, model: SequenceModel) -> Criterion:
        return make_unbiased_risk_criterion(bank, model)

    @property
    def supports_sweep(self) -> bool:
        if type(self.family) is Pinsker:
            order_count = math.prod(getattr(self.family.orders, "shape", ()))
            return super().supports_sweep and order_count <= _MAX_SWEEP_ORDERS
        return super().supports_sweep and has_every_cutoff(self.family)

    def make_sweep(self, model: SequenceModel, stride: int) -> Sweep:
        cost, variance = compute_risk_increments(model)
        if isinstance(self.family, Pinsker):
            widths, orders = self.family.resolve_grids(model.spectrum)
            return PinskerSelection.from_grids(widths, orders, variance, stride)
        return CutoffSelection.from_increments(cost, variance, model.gain, stride)

    def make_selector(self, model: SequenceModel) -> Selector:
        if not isinstance(self.family, KeepOrKill):
            return super().make_selector(model)
        # U is a sum over blocks, so each block is decided separately.
        xp = ops.get_namespace(model.gain)
        blocks = self.family.make_blocks(model.spectrum)
        variance = ops.safe_divide(1.0, model.gain[None, :] ** 2)
        cost = 2 * blocks.sum_values(variance)

        def select(data: CoefficientBlock, noise: Array) -> Choice:
            is_kept = blocks.sum_values(data.squared_coefficients * variance) > noise**2 * cost
            filters = blocks.make_filters(xp.astype(is_kept, variance.dtype))
            return Choice(filters, ops.sum_last_axis(filters), xp.zeros_like(is_kept[:, :1]))

        return select


def has_every_cutoff(family: Family) -> bool:
    """Return whether the filters of `family` are the cut-offs 1..d."""
    return type(family) is Projection and family.cutoffs is None


def compute_risk_increments(model: SequenceModel) -> tuple[Array, Array]:
    """Return (d,) cost and slope: keeping coordinate k adds cost − slope · z_k² to U / noise²."""
    variance = ops.safe_divide(1.0, model.gain**2)
    return 2 * variance, variance


def make_unbiased_risk_criterion(bank: FilterBank, model: SequenceModel) -> Criterion:
    """Return the function that gives (rows, K) values of U, up to a constant for each signal."""
    cost, variance = compute_risk_increments(model)
    penalty = bank.trace(cost[None, :])

    def estimate_risk(data: CoefficientBlock, noise: Array) -> Array:
        squares = data.squared_coefficients * variance
        return bank.compute_excess_loss(squares, noise**2 * variance) + noise**2 * penalty

    return estimate_risk
