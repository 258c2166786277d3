"""Babenko and Belitser's metrics of the distribution that a rule gives to the cut-off N."""

from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import CoefficientBlock, SequenceModel
from pinsker._posterior import CutoffWeights, compute_tail_odds
from pinsker._simulation.importance import design_proposal
from pinsker.filters import Projection
from pinsker.rules import Custom, PosteriorMean, RiskHull, Rule
from pinsker.rules.cutoff import CutoffRule
from pinsker.theory import admissible_set, cutoff_risks
from pinsker.theory.oracles import compute_inverse_variances


def selects_cutoff(rule: object) -> bool:
    """Return whether `rule` is a built-in rule whose filter is P(N ≥ k) for a cut-off N."""
    has_cutoff_family = isinstance(getattr(rule, "family", None), Projection)
    return has_cutoff_family or isinstance(rule, CutoffRule | RiskHull)


def may_select_cutoff(rule: object) -> bool:
    """Return whether `rule` selects a cut-off, or is the user's, whose filters decide that."""
    is_subclass = isinstance(rule, Rule) and not type(rule).__module__.startswith("pinsker.")
    return selects_cutoff(rule) or isinstance(rule, Custom) or is_subclass


class SelectionSets(NamedTuple):
    """The inadmissible cut-offs of one case, or of a batch with a first axis of cases."""

    under: Array
    """(d,): 1 on the set (22), before the oracle's cut-off."""
    over: Array
    """(d,): 1 on the set (23), after it."""
    admissible_beyond: Array
    """(): the number of admissible cut-offs after d."""
    proposal: Array | None
    """(components, d): the result of `design_proposal`, or None for plain Monte Carlo."""


def make_selection_sets(
    theta: Array, noise: Array, spectrum: Array | None, tau: float, importance_sampling: bool
) -> SelectionSets:
    """Return the sets of a batch of cases, in the dtype of `theta`."""
    admissible = admissible_set(theta, noise, tau, spectrum=spectrum)
    oracle_index = cutoff_risks(theta, noise, spectrum=spectrum).argmin(axis=-1, keepdims=True)
    under = ~admissible.within & (np.arange(theta.shape[-1]) < oracle_index)
    over = ~admissible.within & ~under
    proposal = None
    if importance_sampling:
        variance = compute_inverse_variances(theta, noise, spectrum)
        mean = theta * (1.0 if spectrum is None else spectrum) / noise.astype(float)
        variance = variance / np.where(variance > 0, variance, np.inf).min(axis=1, keepdims=True)
        proposal = np.stack(list(map(design_proposal, mean, variance, under, over)))
    sets = SelectionSets(under, over, admissible.beyond, proposal)
    return ops.map_leaves(lambda _, x: x.astype(theta.dtype), sets)


class CutoffDistribution(NamedTuple):
    """The distribution of N in each replication. It is NaN where a filter is not a cut-off's."""

    pmf: Array
    """(rows, d): P(N = k)."""
    empty: Array | float = 0.0
    """(rows, 1): P(N = 0)."""
    tail: Array | None = None
    """(rows, 1): P(N > d), if N is geometric there."""

    @classmethod
    def from_rule(
        cls, rule: Rule, model: SequenceModel, data: CoefficientBlock, noise: Array, filters: Array
    ) -> "CutoffDistribution":
        """Return the distribution for the (rows, d) `filters` that `rule` chose for `data`."""
        xp = ops.get_namespace(filters)
        if isinstance(rule, PosteriorMean):
            # Differences of a filter near 1 would lose the small probabilities.
            logs = rule.compute_log_weights(data, noise)
            log_factor = rule.compute_log_prior_factor(model)
            odds = compute_tail_odds(rule.alpha, rule.truncate)
            weights = CutoffWeights.from_logs(
                logs + (0 if log_factor is None else log_factor), odds
            )
            pmf, tail = weights.probabilities()
            return cls(pmf, tail=tail)
        if selects_cutoff(rule):
            return cls(ops.clip_min(filters - ops.pad(filters[:, 1:], 0, 1), 0.0))
        index = ops.arange(1, filters.shape[1] + 1, filters)
        cutoff = ops.max_last_axis(xp.where(filters != 0, index, 0.0))
        matches = (filters == (index <= cutoff)) | (model.gain == 0)
        one = xp.where(xp.all(matches, axis=1, keepdims=True), xp.ones_like(cutoff), xp.nan)
        return cls(one * (index == cutoff), empty=one * (cutoff == 0))

    def fold_tail(self) -> Array:
        """Return the (rows, d) probabilities of min(N, d)."""
        if self.tail is None:
            return self.pmf
        return self.pmf + ops.pad(self.tail, self.pmf.shape[1] - 1, 0)

    def compute_false_selection(self, rule: Rule, sets: SelectionSets) -> tuple[Array, Array]:
        """Return the (rows, 1) probabilities that N is in the set (22), and in the set (23)."""
        xp = ops.get_namespace(self.pmf)
        under = ops.sum_last_axis(self.pmf * sets.under) + self.empty
        over = ops.sum_last_axis(self.pmf * sets.over)
        if self.tail is not None and isinstance(rule, PosteriorMean):
            over = over + self.tail * xp.exp(-rule.alpha * sets.admissible_beyond)
        return under, over
