"""The result of a simulation, and its export."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pinsker._array import Array, ArrayLike
from pinsker._simulation import serialisation, tables
from pinsker._simulation.checks import check_count
from pinsker._simulation.estimates import Estimate, StudyEstimates
from pinsker._simulation.methods import make_methods
from pinsker._simulation.metrics import CONTROLLED_LOSS, COORDINATE_METRICS, VECTOR_METRICS
from pinsker._simulation.options import StudyOptions
from pinsker._simulation.plan import Plan
from pinsker._simulation.statistics import RunningStatistics
from pinsker._simulation.streams import redraw_signal
from pinsker.rules import PosteriorMean

_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_MAX_REPLAY_COUNT = 2**16


@dataclass(frozen=True, repr=False, eq=False)
class Study(StudyEstimates):
    """What `simulate` measured. It prints as a table.

    Results are dictionaries by rule. Each value has the shape of the grid of cases, and is a
    plain number if there is one case. A failed replication, one whose loss is not finite, is
    counted in `failures` and left out of everything else but `loss`.
    """

    reference_losses: Array
    """The first few losses, by which a checkpoint identifies its rules and draws."""
    device: str | None
    """The devices of the latest run, such as "NVIDIA H200"; None if a file did not store them."""

    def data(self, replication: int) -> ArrayLike:
        """Draw the data y = b θ + noise · ξ of one replication again."""
        index = check_count("replication", replication, 0)
        config = self.config
        theta = self.signals(index)
        if config.stream.distribution == "custom":
            raise ValueError("A file cannot hold a custom `distribution`; run the study again.")
        length = config.observation_count
        xi = config.stream.redraw(config.seed, config.backend, index, length, theta.dtype)
        if (design := config.design) is None:
            mean = theta if config.spectrum is None else config.spectrum * theta
            return mean + config.noise * xi
        y = design.apply_operator(theta) + config.noise * xi
        return y.reshape(*y.shape[:-1], *design.shape) if design.kind == "psf" else y

    def signals(self, replication: int) -> ArrayLike:
        """Return the flattened θ of one replication, drawing it again if it is random."""
        index = check_count("replication", replication, 0)
        config = self.config
        if config.priors is None:
            return config.theta
        if "custom" in config.priors:
            raise ValueError("A file cannot hold the function that draws `theta`; run it again.")
        theta = config.theta.reshape(len(config.priors), -1).copy()
        for row, prior in zip(theta, config.priors, strict=True):
            if callable(prior):
                row[:] = redraw_signal(
                    prior, config.seed, config.backend, index, len(row), row.dtype
                )
        return theta.reshape(config.theta.shape)

    def cutoff_distribution(self, rule: str) -> Estimate:
        """Return the probability that `rule` chooses each cut-off 1..d, on the last axis.

        For `PosteriorMean` it is the mean posterior of min(N, d). Unless the study measured
        "posterior", that is computed now, from at most its first 65,536 replications. For a rule of
        your own it is the distribution of the rule's choice.
        """
        index = self._get_rule_index(rule)
        if rule not in self.description["cutoff_rules"]:
            raise ValueError(f"{rule!r} does not choose a cut-off; see `metric('choice')`.")
        if "posterior" in self.description["metrics"]:
            return self.metric("posterior")[rule]
        self.metric("choice")
        if parameters := self.description.get("posteriors", {}).get(rule):
            return self._replay_posterior(PosteriorMean(**parameters))
        counts = self.statistics.cutoff_counts[:, index]
        size = np.maximum(counts.sum(axis=-1, keepdims=True), 1)
        frequencies = counts[:, 1:] / size
        errors = np.sqrt(frequencies * (1 - frequencies) / size)
        return Estimate(self._reshape_to_grid(frequencies), self._reshape_to_grid(errors))

    def _replay_posterior(self, rule: PosteriorMean) -> Estimate:
        """Run the first replications again for the metric "posterior", which no sweep gives."""
        config = self.config
        if "custom" in (config.stream.distribution, *(config.priors or ())):
            raise ValueError("A file cannot hold the functions that draw the data; run it again.")
        estimate_noise = self.description["estimate_noise"]
        methods = make_methods(config, {"": rule}, ["posterior"], {}, estimate_noise, False)
        options = StudyOptions(limit=min(self.replications, _MAX_REPLAY_COUNT))
        plan = Plan(config, methods, options)
        statistics = RunningStatistics.make_empty(plan.shape, 0, bins_losses=False)
        while (first := statistics.replication_count) < options.limit:
            result = plan.launch(first, min(plan.capacity, options.limit - first))()
            statistics = statistics.add(result.summary, result.device_counts)
        moments = statistics.metrics.estimate_mean()
        return Estimate(*(self._reshape_to_grid(x[:, 1:, 0]) for x in moments))

    def columns(self, quantiles: Sequence[float] = ()) -> dict[str, Array]:
        """Return every summary as a (*grid, rules) array, with these `quantiles` of the loss."""

        def stack_rules(values: Iterable[Array]) -> Array:
            return np.stack(list(values), axis=-1)

        estimates = {
            "risk": self.metric("loss"),
            "ratio": {rule: Estimate(self.ratio[rule], self.ratio_se[rule]) for rule in self.rules},
            "median": self.quantile(0.5),
        }
        estimates |= {f"quantile_{level:g}": self.quantile(level) for level in quantiles}
        metrics = self.description["metrics"]
        estimates |= {
            name: self.metric(name)
            for name in metrics[1:]
            if name not in (*VECTOR_METRICS, CONTROLLED_LOSS)
        }
        columns = {}
        for name, by_rule in estimates.items():
            columns[name] = stack_rules(estimate.value for estimate in by_rule.values())
            columns[f"{name}_se"] = stack_rules(estimate.se for estimate in by_rule.values())
        if "status" in metrics:
            for name, counts in self.status_counts.items():
                columns[f"status_{name.lower()}"] = stack_rules(counts.values())
        return columns | {
            "failures": stack_rules(self.failures.values()),
            "oracle_risk": stack_rules([self.oracle_risk] * len(self.rules)),
            "oracle_cutoff": stack_rules([self.oracle_cutoff] * len(self.rules)),
        }

    def records(self, quantiles: Sequence[float] = ()) -> list[dict[str, Any]]:
        """Return a dictionary of plain values for each case and rule."""
        return tables.make_records(self.config, self.rules, self.columns(quantiles))

    def to_pandas(self, quantiles: Sequence[float] = _QUANTILES) -> Any:
        """Return a DataFrame with a row for each case and rule, and these quantiles of the loss."""
        import pandas

        return pandas.DataFrame(self.records(quantiles))

    def to_xarray(self, quantiles: Sequence[float] = _QUANTILES) -> Any:
        """Return a Dataset over the grid, the rules and these quantiles of the loss."""
        # From (levels, rules, 2, *grid) to (2, *grid, rules, levels).
        estimates = np.array([list(self.quantile(level).values()) for level in quantiles])
        values, errors = np.moveaxis(estimates, (2, 1, 0), (0, -2, -1))
        vectors = {"loss_quantile": ("quantile", values), "loss_quantile_se": ("quantile", errors)}
        for name in set(COORDINATE_METRICS).intersection(self.description["metrics"]):
            means = np.stack([estimate.value for estimate in self.metric(name).values()], -2)
            vectors[name] = "coordinate", means
        dataset = tables.make_dataset(
            self.config, self.rules, self.columns(), vectors, self.replications
        )
        return dataset.assign_coords(quantile=list(quantiles))

    def __repr__(self) -> str:
        device = f" on {self.device}" if self.device else ""
        return f"{self.replications:,} replications{device}\n{tables.format_table(self.records())}"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the study to a file that `Study.load` opens, atomically."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        serialisation.write_fields(path, fields)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Study":
        """Open a saved study or a checkpoint. A damaged file raises ValueError."""
        return cls(**serialisation.read_fields(path))
