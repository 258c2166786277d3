"""The Monte Carlo estimates that derive from a study's running statistics."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pinsker._array import Array
from pinsker._simulation.config import StudyConfig
from pinsker._simulation.metrics import (
    CONTROLLED_LOSS,
    CUTOFF_METRICS,
    PROBABILITY_METRICS,
    SELECTION_METRICS,
    STATUSES,
    VECTOR_METRICS,
    get_metric_slices,
)
from pinsker._simulation.oracles import compute_cutoff_risks
from pinsker._simulation.rates import Rate, compute_minimax_exponent, find_noise_axis, fit_log_slope
from pinsker._simulation.statistics import Moments, RunningStatistics, compute_binned_quantiles


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    value: Array
    se: Array


@dataclass(frozen=True, repr=False, eq=False)
class StudyEstimates:
    """The statistical part of `Study`."""

    config: StudyConfig
    description: dict[str, Any]
    """The rules, metrics and options, as text and numbers."""
    statistics: RunningStatistics
    losses: Array | None
    oracle_risks: Array
    """(cases,)."""

    def _reshape_to_grid(self, values: Array) -> Array:
        """Reshape (cases, ...) values to (*grid, ...), or to a scalar."""
        return values.reshape(self.config.grid_shape + values.shape[1:])[()]

    def _split_rules(self, values: Array) -> dict[str, Array]:
        """Split (cases, rules, ...) values into (*grid, ...) values by rule."""
        return {name: self._reshape_to_grid(values[:, i]) for i, name in enumerate(self.rules)}

    def _split_estimates(self, values: Array, errors: Array) -> dict[str, Estimate]:
        pairs = map(Estimate, *(self._split_rules(x).values() for x in (values, errors)))
        return dict(zip(self.rules, pairs, strict=True))

    def _get_rule_index(self, rule: str) -> int:
        if rule not in self.rules:
            raise KeyError(f"There is no rule {rule!r}; it must be one of {self.rules}.")
        return self.rules.index(rule)

    @property
    def rules(self) -> list[str]:
        """The names of the rules."""
        return list(self.description["rules"])

    @property
    def replications(self) -> int:
        """The number of completed replications."""
        return self.statistics.replication_count

    @property
    def shares(self) -> Array:
        """The number of replications that each device ran."""
        return self.statistics.device_counts

    @property
    def loss(self) -> dict[str, Array]:
        """The squared error ‖θ̂ − θ‖² of each replication, on the last axis."""
        if self.losses is None:
            raise ValueError("This study kept no losses; run it with `keep_losses=True`.")
        return self._split_rules(self.losses)

    @property
    def risk(self) -> dict[str, Array]:
        """The mean loss."""
        return {name: estimate.value for name, estimate in self.metric("loss").items()}

    @property
    def risk_se(self) -> dict[str, Array]:
        """The standard error of `risk`."""
        return {name: estimate.se for name, estimate in self.metric("loss").items()}

    @property
    def oracle_risk(self) -> Array:
        """The exact risk of the oracle, by default the best fixed cut-off."""
        return self._reshape_to_grid(self.oracle_risks)

    @cached_property
    def oracle_cutoff(self) -> Array:
        """The best fixed cut-off, counted from 1."""
        return compute_cutoff_risks(self.config).argmin(axis=-1) + 1

    @property
    def ratio(self) -> dict[str, Array]:
        """`risk` over `oracle_risk`."""
        return {name: risk / self.oracle_risk for name, risk in self.risk.items()}

    @property
    def ratio_se(self) -> dict[str, Array]:
        """The standard error of `ratio`."""
        return {name: se / self.oracle_risk for name, se in self.risk_se.items()}

    @property
    def failures(self) -> dict[str, Array]:
        """The number of replications that failed."""
        finite_counts = self.statistics.metrics.size[:, 0].astype(np.int64)
        return self._split_rules(self.replications - finite_counts)

    @property
    def window(self) -> Array:
        """The number of coordinates that were drawn."""
        return self._reshape_to_grid(np.array(self.description["window"]))

    @property
    def window_bound(self) -> Array:
        """A proven bound on the mean absolute change that the window makes to any loss."""
        return self._reshape_to_grid(np.array(self.description["window_bound"]))

    def _estimate_means(self, moments: Moments, name: str, is_complete: Array) -> Estimate:
        """Return the (cases, n, ...) means of metric `name` from (cases, measurements, n) moments.

        `is_complete` is (cases, n), and true where no replication failed.
        """
        if name not in self.description["metrics"]:
            raise ValueError(f"This study did not measure {name!r}; add it to `metrics=`.")
        slices = get_metric_slices(self.description["metrics"], self.config.theta.shape[-1])
        means, errors = moments.estimate_mean(self.description["precision"] is not None)
        if name in SELECTION_METRICS or name in CUTOFF_METRICS:
            # These apply to a user's rule only if each of its filters was a cut-off.
            applies = moments.size == moments.size[:, :1]
            means, errors = (np.where(applies, x, np.nan) for x in (means, errors))
        index = slices[name] if name in VECTOR_METRICS else slices[name].start
        values = [np.moveaxis(x[:, index], -1, 1) for x in (means, errors)]
        if name == "loss" and CONTROLLED_LOSS in slices:
            # A control does not have mean 0 over the replications that did not fail.
            controlled = (x[:, slices[CONTROLLED_LOSS].start] for x in (means, errors))
            values = [np.where(is_complete, *pair) for pair in zip(controlled, values, strict=True)]
        return Estimate(*values)

    def estimate_metric(self, name: str) -> Estimate:
        """Return the (cases, rules, ...) means of a metric, with their errors in the sample."""
        moments = self.statistics.metrics
        return self._estimate_means(moments, name, moments.size[:, 0] == self.replications)

    def metric(self, name: str) -> dict[str, Estimate]:
        """Return the mean of a metric given to `simulate`; NaN where it does not apply.

        An event that was never seen, or always seen, has an error of 1.5 / replications: its
        probability is within twice that of the estimate, with 95% confidence.
        """
        means, errors = self.estimate_metric(name)
        if name in PROBABILITY_METRICS:
            # The squares of weights below about 1e-160 underflow, which also gives an error of 0.
            means = np.where((errors == 0) & (means < 1e-100), 0.0, means)
            errors = np.where(errors == 0, 1.5 / max(self.replications, 1), errors)
        return self._split_estimates(means, errors)

    @property
    def status_counts(self) -> dict[str, dict[str, Array]]:
        """By status and then by rule, the number of replications with that status."""
        fractions = self.metric("status")
        counts = {rule: self.replications - self.failures[rule] for rule in self.rules}
        return {
            str(status.name): {r: np.rint(fractions[r].value[..., k] * counts[r]) for r in counts}
            for k, status in enumerate(STATUSES)
        }

    def rates(self) -> dict[str, Rate]:
        """Fit risk ∝ noise^rate over the noise levels, with the oracle's and the minimax rate."""
        axis, levels = find_noise_axis(self.config)
        oracle_rate, _ = fit_log_slope(levels, axis, self.oracle_risk)
        minimax_rate = np.take(compute_minimax_exponent(self.config), 0, axis)[()]
        rates = {}
        for rule, (risk, error) in self.metric("loss").items():
            losses = None if self.losses is None else self.loss[rule]
            slope = fit_log_slope(levels, axis, risk, error, losses)
            rates[rule] = Rate(*slope, oracle_rate, minimax_rate)
        return rates

    def difference(self, first: str, second: str, metric: str = "loss") -> Estimate:
        """Return the mean `metric` of rule `first` minus that of `second`, with its paired SE."""
        i, j = map(self._get_rule_index, (first, second))
        if i == j:
            zero = 0 * self.metric(metric)[first].value
            return Estimate(zero, zero)
        moments = self.statistics.differences
        means, errors = self._estimate_means(
            moments, metric, moments.size[:, 0] == self.replications
        )
        pair = list(itertools.combinations(range(len(self.rules)), 2)).index((min(i, j), max(i, j)))
        sign = 1 if i < j else -1
        return Estimate(
            sign * self._reshape_to_grid(means[:, pair]), self._reshape_to_grid(errors[:, pair])
        )

    def quantile(self, level: float) -> dict[str, Estimate]:
        """Return a quantile of the loss: exact if the losses were kept, and to 1% otherwise."""
        if not 0 <= level <= 1:
            raise ValueError(f"`level` is {level}; pass a probability between 0 and 1.")
        sizes = self.statistics.metrics.size[:, 0]
        quantiles = np.full((*sizes.shape, 3), np.nan)
        for case, rule in zip(*np.nonzero(sizes), strict=True):
            # The order statistics one binomial deviation to either side give the standard error.
            deviation = np.sqrt(level * (1 - level) / sizes[case, rule])
            levels = np.clip([level - deviation, level, level + deviation], 0, 1)
            if self.losses is None:
                counts = self.statistics.loss_counts[case, rule]
                oracle_risk = self.oracle_risks[case]
                quantiles[case, rule] = compute_binned_quantiles(counts, oracle_risk, levels)
            else:
                losses = self.losses[case, rule]
                quantiles[case, rule] = np.quantile(losses[np.isfinite(losses)], levels)
        return self._split_estimates(quantiles[..., 1], np.ptp(quantiles, axis=-1) / 2)
