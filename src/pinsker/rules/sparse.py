"""Complete variable selection, the second half of Babenko and Belitser's Remark 2."""

import math
import operator
from dataclasses import dataclass
from typing import ClassVar

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.model import Choice, CoefficientBlock, SequenceModel
from pinsker._posterior import compute_noise_log_odds
from pinsker.rules.rule import PlugInRule, Selector

Slab = tuple[tuple[float, float], ...]
"""A mixture of normals, as (multiple of the prior variance, mixture weight), widest last."""

_DEFAULT_SLAB = ((1.0, 0.9), (9.0, 0.1))
_NORMAL_SLAB = ((1.0, 1.0),)
_INITIAL_PRIOR_RATIO = 20.0
_EM_STEPS_GIVEN_SLAB = 12
_EM_STEPS_ESTIMATED_SLAB = 7
# With the default slab, a coordinate whose inclusion probability is lower is set to 0.
_MIN_INCLUSION = 0.12


@dataclass(frozen=True)
class Sparse(PlugInRule):
    """Keep each coordinate by its own posterior probability of holding signal.

    This is the rule for a few large coordinates in no order. Any subset I may hold the signal,
    with prior ∝ exp(−α|I|). It is smooth, and its choice is the expected size of I.

    Parameters
    ----------
    alpha
        By default it is estimated for each signal, by a few steps of EM.
    prior_ratio
        Prior variance of a coordinate in I, divided by its noise variance; the rule is then the
        paper's. By default the prior has heavy tails and an estimated scale, and coordinates with a
        low inclusion probability are set to 0, much as by a posterior median.

    References
    ----------
    Babenko and Belitser (2010), Remark 2.

    Examples
    --------
    >>> from pinsker import shrink
    >>> shrink([0.3, 7.0, -0.5, 0.1, -6.0], noise=1.0, rule=Sparse()).estimate.round(1)
    array([ 0. ,  6.8, -0. ,  0. , -5.8])
    """

    alpha: ArrayLike | None = None
    prior_ratio: ArrayLike | None = None
    ranges: ClassVar[dict[str, ops.Range]] = {"alpha": ops.POSITIVE, "prior_ratio": ops.POSITIVE}
    revision: ClassVar[int] = 1
    is_continuous: ClassVar[bool] = True

    def make_selector(self, model: SequenceModel) -> Selector:
        for name in self.ranges:
            if getattr(self, name) is not None:
                ops.check_scalar(name, getattr(self, name))
        slab = _DEFAULT_SLAB if self.prior_ratio is None else _NORMAL_SLAB

        def select_filters(data: CoefficientBlock, noise: Array) -> Choice:
            squared_z = data.squared_coefficients * (1 / noise) ** 2
            null_odds, prior_ratio = self._estimate_prior(squared_z, slab, model.length)
            probabilities = _compute_slab_probabilities(squared_z, slab, null_odds, prior_ratio)
            filters = inclusion = sum(probabilities)
            if self.prior_ratio is None:
                factors = _compute_shrinkage_factors(slab, prior_ratio)
                shrinkage = sum(map(operator.mul, probabilities, factors)) / (inclusion + 1e-12)
                gate = ops.smooth_step((inclusion - _MIN_INCLUSION) * (1 / (1 - _MIN_INCLUSION)))
                filters = shrinkage * gate
            expected_count = ops.sum_last_axis(inclusion)
            return Choice(
                filter=filters,
                selected_parameter=expected_count,
                at_edge=expected_count > model.length - 0.5,
                filter_variance=inclusion * (1 - inclusion),
            )

        return select_filters

    def _estimate_prior(self, squared_z: Array, slab: Slab, length: int) -> tuple[Array, Array]:
        """Return the prior odds against inclusion and the prior ratio, by EM unless they are given.

        `squared_z` is (rows, d), and both results broadcast to (rows, 1).
        """
        xp = ops.get_namespace(squared_z)
        ones = xp.ones_like(squared_z[:, :1])
        if self.prior_ratio is None:
            prior_ratio = ones * _INITIAL_PRIOR_RATIO
            null_odds = ones * max(length / 20, 1.0)
            step_count = _EM_STEPS_ESTIMATED_SLAB
        else:
            prior_ratio = ones * self.prior_ratio
            null_odds = ones * length
            step_count = _EM_STEPS_GIVEN_SLAB if self.alpha is None else 0
        if self.alpha is not None:
            null_odds = xp.exp(ops.clip_max(self.alpha, 40.0))
        for _ in range(step_count):
            probabilities = _compute_slab_probabilities(squared_z, slab, null_odds, prior_ratio)
            expected_count = sum(map(ops.sum_last_axis, probabilities))
            if self.alpha is None:
                null_odds = (length - expected_count + 0.5) / (expected_count + 0.5)
            if self.prior_ratio is None:
                factors = _compute_shrinkage_factors(slab, prior_ratio)
                second_moments = (
                    (ops.dot(p, squared_z) * factor + ops.sum_last_axis(p)) * factor / multiple
                    for p, (multiple, _), factor in zip(probabilities, slab, factors, strict=True)
                )
                prior_ratio = (sum(second_moments) + _INITIAL_PRIOR_RATIO) / (expected_count + 1)
        return null_odds, prior_ratio


def _compute_slab_probabilities(
    squared_z: Array, slab: Slab, null_odds: Array, prior_ratio: Array
) -> list[Array]:
    """Return the (rows, d) posterior probability of each component of `slab`."""
    log_odds = [
        math.log(weight) - compute_noise_log_odds(squared_z, multiple * prior_ratio)
        for multiple, weight in slab
    ]
    # Where the odds could overflow, those of the widest component are the largest.
    shift = ops.clip_min(log_odds[-1], 0.0)
    odds = [ops.clipped_exp(each - shift) for each in log_odds]
    normaliser = 1 / sum(odds, null_odds * ops.clipped_exp(-shift))
    return [each * normaliser for each in odds]


def _compute_shrinkage_factors(slab: Slab, prior_ratio: Array) -> list[Array]:
    """Return the (rows, 1) posterior shrinkage factor under each component of `slab`."""
    return [multiple * prior_ratio / (1 + multiple * prior_ratio) for multiple, _ in slab]
