"""An exponentially weighted average of filters."""

from dataclasses import dataclass
from typing import ClassVar

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.model import Choice, CoefficientBlock, SequenceModel
from pinsker.rules.rule import Selector
from pinsker.rules.selection import FamilyRule
from pinsker.rules.sweeps import CutoffAverage, Sweep
from pinsker.rules.unbiased_risk import (
    compute_risk_increments,
    has_every_cutoff,
    make_unbiased_risk_criterion,
)


@dataclass(frozen=True)
class ExponentialWeights(FamilyRule):
    """Average a family's filters with weights ∝ exp(−U / T), U being their estimated risk.

    With v = noise²/b², the default T is 4 v for equal variances, as in Leung and Barron's oracle
    inequality. Once they differ by a factor of 2 it is 8 max v, which covers unequal ones; in
    between it rises smoothly, with no theorem of its own. On an ill-posed problem T is so large
    that the weights are nearly equal, so limit the family, or use `Evidence`. The rule is the
    smooth counterpart of `UnbiasedRisk`, and its choice is the mean parameter of the filters.

    Parameters
    ----------
    family
        A family from `pinsker.filters`, or a (K, d) array of filters.
    temperature
        T as a multiple of the smallest variance v, which is noise² for direct observations. A lower
        value concentrates the weights on the best filter.

    References
    ----------
    Leung and Barron (2006).

    Examples
    --------
    >>> from pinsker import filters, shrink
    >>> rule = ExponentialWeights(filters.Projection())
    >>> fit = shrink([5.0, -3.0, 2.0, 0.5, -0.3], noise=0.5, rule=rule)
    >>> fit.estimate.round(2)
    array([ 5.  , -3.  ,  1.97,  0.28, -0.07])
    """

    temperature: ArrayLike | None = None
    ranges: ClassVar[dict[str, ops.Range]] = {"temperature": ops.POSITIVE}
    revision: ClassVar[int] = 1
    is_continuous: ClassVar[bool] = True

    def _compute_temperature(self, model: SequenceModel) -> Array:
        """Return T / noise², in the units of `model.gain`."""
        xp = ops.get_namespace(model.gain)
        max_squared_gain = xp.max(model.gain) ** 2
        if self.temperature is not None:
            ops.check_scalar("temperature", self.temperature)
            return self.temperature / ops.clip_min(max_squared_gain, 0.5)
        max_variance = xp.max(ops.safe_divide(1.0, model.gain**2))
        variance_ratio = max_variance * max_squared_gain
        return 4 * ops.clip_min(max_variance, 0.5) * (1 + ops.smooth_step(variance_ratio - 1))

    @property
    def supports_sweep(self) -> bool:
        return super().supports_sweep and has_every_cutoff(self.family)

    def make_sweep(self, model: SequenceModel, stride: int) -> Sweep:
        temperature = self._compute_temperature(model)
        cost, slope = (x / temperature for x in compute_risk_increments(model))
        return CutoffAverage.from_increments(cost, slope, model.gain, stride)

    def make_selector(self, model: SequenceModel) -> Selector:
        xp = ops.get_namespace(model.gain)
        bank = self.family.bank(model.spectrum)
        estimate_risk = make_unbiased_risk_criterion(bank, model)
        temperature = self._compute_temperature(model)

        def select(data: CoefficientBlock, noise: Array) -> Choice:
            weights = ops.softmax(estimate_risk(data, noise) * ((1 / noise) ** 2 / -temperature))
            mean, variance = bank.average_filters(weights)
            parameter = ops.matmul(weights, bank.labels[:, None])
            at_edge = bank.is_at_edge(xp.argmax(weights, axis=-1))[:, None]
            return Choice(mean, parameter, at_edge, filter_variance=variance)

        return select
