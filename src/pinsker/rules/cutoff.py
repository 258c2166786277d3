"""Babenko and Belitser's rules, from the posterior over the cut-off."""

import math
from dataclasses import dataclass
from typing import ClassVar

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.model import Choice, CoefficientBlock, SequenceModel
from pinsker._posterior import ALPHA_STAR, CutoffWeights, compute_tail_odds
from pinsker._posterior.equations import compute_cost_and_slope, compute_log_weights
from pinsker._posterior.summaries import find_first_plausible_cutoff
from pinsker.filters.grids import POSITIVE_INTEGER, resolve_block_ends
from pinsker.rules.rule import PlugInRule, Selector
from pinsker.rules.sweeps import CutoffAverage, CutoffSelection, Sweep


@dataclass(frozen=True)
class CutoffRule(PlugInRule):
    """A rule based on the posterior over N. The fields are those of `pinsker.posterior`."""

    alpha: ArrayLike = ALPHA_STAR
    prior_ratio: ArrayLike = 1.0
    ranges: ClassVar[dict[str, ops.Range]] = {"alpha": ops.POSITIVE, "prior_ratio": ops.POSITIVE}

    def _compute_increments(self) -> tuple[Array, Array]:
        """Return cost and slope, where log P(N = k − 1) − log P(N = k) is cost − slope · z_k²."""
        ops.check_scalar("alpha", self.alpha)
        ops.check_scalar("prior_ratio", self.prior_ratio)
        return compute_cost_and_slope(self.prior_ratio, self.alpha)

    def compute_log_weights(self, data: CoefficientBlock, noise: Array) -> Array:
        """Return the (rows, d) values of log P(N = k | y), up to a constant for each signal."""
        cost, slope = self._compute_increments()
        return compute_log_weights(cost - slope * (data.squared_coefficients * (1 / noise) ** 2))


def average_cutoffs(weights: CutoffWeights) -> Choice:
    """Return the filter that averages the cut-offs with these posterior `weights`."""
    inclusion = weights.inclusion()
    return Choice(
        filter=inclusion,
        selected_parameter=ops.sum_last_axis(inclusion),
        at_edge=inclusion[:, -1:] > 0.5,
        filter_variance=inclusion * (1 - inclusion),
    )


@dataclass(frozen=True)
class PosteriorMean(CutoffRule):
    """Keep each coordinate by the posterior probability that the cut-off reaches it.

    This is the empirical Bayes estimator (16) of Babenko and Belitser. It is smooth in all its
    inputs. Its choice is the posterior mean of min(N, d).

    Parameters
    ----------
    alpha, prior_ratio, truncate
        As in `pinsker.posterior`.

    Notes
    -----
    The filter is λ_k = P(N ≥ k | y).

    References
    ----------
    Babenko and Belitser (2010), (16).

    Examples
    --------
    >>> from pinsker import shrink
    >>> fit = shrink([5.0, -3.0, 2.0, 0.5, -0.3], noise=0.5, rule=PosteriorMean())
    >>> fit.estimate.round(2)
    array([ 5.  , -3.  ,  1.98,  0.37, -0.17])
    """

    truncate: bool = False
    is_continuous: ClassVar[bool] = True

    def compute_log_prior_factor(self, model: SequenceModel) -> Array | None:
        """Return the (d,) logs of any factors on the geometric prior of the cut-offs."""
        return None

    def make_sweep(self, model: SequenceModel, stride: int) -> Sweep:
        cost, slope = self._compute_increments()
        odds = compute_tail_odds(self.alpha, self.truncate)
        return CutoffAverage.from_increments(cost, slope, model.gain, stride, odds)

    def make_selector(self, model: SequenceModel) -> Selector:
        xp = ops.get_namespace(model.gain)
        odds = compute_tail_odds(self.alpha, self.truncate)
        log_factor = self.compute_log_prior_factor(model)

        def compute_log_mass(logs: Array, weights: CutoffWeights) -> Array:
            mass = ops.sum_last_axis(weights.within) + weights.beyond
            return ops.max_last_axis(logs) + xp.log(mass)

        def compute_log_prior_mass() -> Array:
            logs = self.alpha * (model.length - ops.arange(1, model.length + 1, model.gain))
            logs = logs if log_factor is None else logs + log_factor
            return compute_log_mass(logs, CutoffWeights.from_logs(logs, odds))

        def select(data: CoefficientBlock, noise: Array) -> Choice:
            geometric_logs = self.compute_log_weights(data, noise)
            logs = geometric_logs if log_factor is None else geometric_logs + log_factor
            weights = CutoffWeights.from_logs(logs, odds)

            def compute_log_evidence() -> Array:
                # The likelihood of N = d, times the mean odds of the other cut-offs against it.
                variance = noise**2 * (1 + self.prior_ratio)
                sum_squares = ops.sum_last_axis(data.squared_coefficients)
                deviance = sum_squares / variance + model.length * xp.log(2 * math.pi * variance)
                log_odds = compute_log_mass(logs, weights) - geometric_logs[:, -1:]
                return log_odds - compute_log_prior_mass() - deviance / 2

            return average_cutoffs(weights)._replace(log_evidence=compute_log_evidence)

        return select


@dataclass(frozen=True)
class CautiousMean(PosteriorMean):
    """The default for direct coefficients: `PosteriorMean`, made safe for noise that grows.

    A cut-off is less likely the larger its mean noise variance, as a filter is in `Evidence`. With
    noise that does not grow, this is `PosteriorMean` exactly.
    """

    def compute_log_prior_factor(self, model: SequenceModel) -> Array:
        xp = ops.get_namespace(model.gain)
        variance = ops.safe_divide(1.0, model.gain**2)
        cutoffs = ops.arange(1, variance.shape[0] + 1, variance)
        mean_variance = ops.cumulative_sum(variance) / cutoffs
        return -1.5 * xp.log(ops.clip_min(mean_variance / variance[0], 1.0))


@dataclass(frozen=True)
class Map(CutoffRule):
    """Keep the coordinates up to the most probable cut-off, (20) of Babenko and Belitser.

    With ``alpha=(1 - log(2)) / 2`` this is Mallows' Cp. Its gradient is that of the chosen
    cut-off; `PosteriorMean` is the smooth counterpart. Its choice is the cut-off.

    Parameters
    ----------
    alpha, prior_ratio
        As in `pinsker.posterior`.

    References
    ----------
    Babenko and Belitser (2010), (20).

    Examples
    --------
    >>> from pinsker import shrink
    >>> fit = shrink([5.0, -3.0, 2.0, 0.5, -0.3], noise=0.5, rule=Map())
    >>> fit.estimate.round(2)
    array([ 5., -3.,  2.,  0., -0.])
    """

    uses_spectrum: ClassVar[bool] = False

    def select_cutoff(self, logs: Array) -> Array:
        """Return the (rows, 1) index of the last coordinate to keep."""
        return ops.argmin(-logs)[:, None]

    def make_sweep(self, model: SequenceModel, stride: int) -> Sweep:
        return CutoffSelection.from_increments(*self._compute_increments(), model.gain, stride)

    def make_selector(self, model: SequenceModel) -> Selector:
        xp = ops.get_namespace(model.gain)
        length = model.gain.shape[0]
        index = ops.arange(1, length + 1, model.gain)

        def select(data: CoefficientBlock, noise: Array) -> Choice:
            last_index = self.select_cutoff(self.compute_log_weights(data, noise))
            cutoff = xp.astype(last_index, index.dtype) + 1
            return Choice(xp.astype(index <= cutoff, index.dtype), cutoff, cutoff == length)

        return select


@dataclass(frozen=True)
class Delta(Map):
    """Take the first cut-off with posterior probability `threshold` / N_MAP, or else N_MAP.

    This is Remark 13 of Babenko and Belitser: the smallest model that is still plausible. Its
    gradient is that of the chosen cut-off; `PosteriorMean` is the smooth counterpart.

    Parameters
    ----------
    alpha, prior_ratio
        As in `pinsker.posterior`.
    threshold
        The probability, times N_MAP, that makes a cut-off plausible.

    References
    ----------
    Babenko and Belitser (2010), Remark 13.

    Examples
    --------
    >>> from pinsker import shrink
    >>> fit = shrink([5.0, -3.0, 2.0, 0.5, -0.3], noise=0.5, rule=Delta())
    >>> fit.estimate.round(2)
    array([ 5., -3.,  2.,  0., -0.])
    """

    threshold: ArrayLike = 0.5
    ranges: ClassVar[dict[str, ops.Range]] = Map.ranges | {"threshold": ops.POSITIVE}

    def select_cutoff(self, logs: Array) -> Array:
        ops.check_scalar("threshold", self.threshold)
        pmf, _ = CutoffWeights.from_logs(logs, compute_tail_odds(self.alpha, False)).probabilities()
        return find_first_plausible_cutoff(pmf, self.threshold)[:, None] - 1


@dataclass(frozen=True)
class NestedBlocks(CutoffRule):
    """The posterior mean when the cut-off can only fall at the end of a block (Remark 2).

    Parameters
    ----------
    alpha, prior_ratio
        As in `pinsker.posterior`.
    ends
        The last coordinate of each block, counted from 1; by default 1, 2, 4, ... and d.

    References
    ----------
    Babenko and Belitser (2010), Remark 2.

    Examples
    --------
    >>> from pinsker import shrink
    >>> fit = shrink([5.0, -3.0, 2.0, 0.5, -0.3], noise=0.5, rule=NestedBlocks())
    >>> fit.estimate.round(2)
    array([ 5.  , -3.  ,  1.95,  0.49, -0.11])
    """

    ends: ArrayLike | None = None
    ranges: ClassVar[dict[str, ops.Range]] = CutoffRule.ranges | {"ends": POSITIVE_INTEGER}
    is_continuous: ClassVar[bool] = True

    def make_selector(self, model: SequenceModel) -> Selector:
        xp = ops.get_namespace(model.gain)
        index = ops.arange(1, model.length + 1, model.gain)
        ends = ops.clip_max(resolve_block_ends("ends", self.ends, model.gain), model.length)
        prior = ops.pad(xp.astype(xp.any(index == ends[:, None], axis=0), index.dtype), 0, 1)
        return lambda data, noise: average_cutoffs(
            CutoffWeights.from_prior(self.compute_log_weights(data, noise), prior)
        )
