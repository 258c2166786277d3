"""The unit of work of an engine."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from pinsker._array import Array
from pinsker._simulation.cases import StudyCase
from pinsker._simulation.methods import Methods
from pinsker._simulation.sweep import SweepExecutor


class Task(NamedTuple):
    """Cases that share a window and a prior, with estimators that share one program."""

    methods: Methods
    cases: StudyCase
    width: int
    """The number of coordinates that are drawn."""
    sweep_executor: SweepExecutor | None
    """None applies the rules' filters to whole rows of data."""
    prior_index: int
    """The index of `methods.prior` among the study's priors, or 0."""


class Engine(Protocol):
    """Runs tasks on a backend."""

    @property
    def device_count(self) -> int:
        """The number of devices, which take consecutive equal parts of each launch."""

    @property
    def keeps_results(self) -> bool:
        """Whether the tables stay on the devices, so that collecting one does not block."""

    def launch(self, task: Task, seed: int, first: int, count: int) -> Callable[[], Array]:
        """Start `count` replications from index `first`, and return a function that collects them.

        The table is (cases, measurements, rules, devices, rows), with NaN in unused rows.
        """
