"""The estimators that a study compares, and the metrics that it computes for them."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._simulation.config import StudyConfig
from pinsker._simulation.functions import Estimator, list_requested_arguments
from pinsker._simulation.metrics import CONTROLLED_LOSS, SELECTION_METRICS, Loss, list_metrics
from pinsker._simulation.streams import Prior
from pinsker.filters import Pinsker
from pinsker.rules import Evidence, Map, PosteriorMean, Rule, UnbiasedRisk
from pinsker.rules.rule import check_rule

NamedRules = Mapping[str, Rule | Estimator | None]

_STATIC = {"static": True}


@dataclass(frozen=True)
class Methods:
    """What is applied to every case. Only the numbers of `rules` are traced."""

    rules: dict[str, Any]
    """Instances of `Rule`, or None for the default of a design's entry point."""
    functions: tuple[tuple[str, Estimator], ...] = field(metadata=_STATIC)
    losses: tuple[tuple[str, Loss], ...] = field(metadata=_STATIC)
    names: tuple[str, ...] = field(metadata=_STATIC)
    """Those of `rules` and `functions`, in the caller's order."""
    metrics: tuple[str, ...] = field(metadata=_STATIC)
    estimate_noise: bool
    prior: Prior | None = None
    """The function that draws θ, if it is random."""

    @property
    def measures_selection(self) -> bool:
        """Whether any metric is a probability of false selection."""
        return not set(SELECTION_METRICS).isdisjoint(self.metrics)

    @property
    def needs_keys(self) -> bool:
        """Whether any function takes a random key."""
        return any("key" in list_requested_arguments(function) for _, function in self.functions)

    def count_auxiliary_normals(self, length: int) -> int:
        """Return how many normal numbers the metrics need in a replication, besides ξ.

        Two select a component of the proposal; two more and `length` draw from the posterior.
        """
        return 4 + length if "contraction" in self.metrics else 2 * self.measures_selection

    def select(self, names: Sequence[str]) -> "Methods":
        """Return the same metrics for a subset of the estimators."""
        functions = dict(self.functions)
        return dataclasses.replace(
            self,
            rules={name: self.rules[name] for name in names if name in self.rules},
            functions=tuple((name, functions[name]) for name in names if name in functions),
            names=tuple(names),
        )


def make_default_rules(config: StudyConfig) -> NamedRules:
    """Return the rules that are compared when the caller names none."""
    if config.design is not None:
        return {"default": None}
    if config.spectrum is not None:
        return {"evidence": Evidence(), "pinsker": UnbiasedRisk(Pinsker())}
    return {"posterior mean": PosteriorMean(), "map": Map(), "pinsker": UnbiasedRisk(Pinsker())}


def make_methods(
    config: StudyConfig,
    rules: NamedRules,
    metrics: Sequence[str],
    losses: Mapping[str, Loss],
    estimate_noise: bool,
    control_variates: bool,
) -> Methods:
    """Check the rules and metrics, and convert the rules' numbers to the dtype of θ."""
    if not isinstance(rules, Mapping) or not rules or not all(isinstance(n, str) for n in rules):
        raise TypeError("`rules` must map names to rules, such as {'map': pinsker.rules.Map()}.")
    metrics = list_metrics(metrics, losses)
    is_fixed_sequence = not (config.design or config.priors)
    if (
        name := next((n for n in metrics if n in SELECTION_METRICS), None)
    ) and not is_fixed_sequence:
        raise ValueError(f'"{name}" needs a fixed θ in the sequence model; leave it out.')
    if control_variates:
        if not is_fixed_sequence or callable(config.stream.distribution):
            raise ValueError(
                "`control_variates` needs a fixed θ in the sequence model, and a built-in "
                "`distribution`, for which the controls have known means."
            )
        metrics = (*metrics, CONTROLLED_LOSS)
    functions = {
        name: rule for name, rule in rules.items() if callable(rule) and not isinstance(rule, type)
    }
    instances: dict[str, Any] = {n: rule for n, rule in rules.items() if n not in functions}
    for name, rule in instances.items():
        if rule is not None or config.design is None:
            check_rule(rule, f"`rules[{name!r}]`")
    host_instances = ops.map_leaves(lambda _, value: ops.to_host(value), instances)
    _, instances = ops.coerce({"theta": config.theta}, rules=host_instances)
    ops.Constraints().report_errors(np.False_, rules=instances)
    return Methods(
        rules=instances,
        functions=tuple(functions.items()),
        losses=tuple(losses.items()),
        names=tuple(rules),
        metrics=metrics,
        estimate_noise=bool(estimate_noise),
    )
