"""The base of all rules."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Choice, CoefficientBlock, Decision, Noise, SequenceModel
from pinsker._core.noise import resolve_noise
from pinsker.rules.priors.operators import OperatorPriors, compute_log_norm
from pinsker.rules.priors.sequences import SequenceNoise
from pinsker.rules.sweeps import Sweep

NOISE_REVISION = 1
"""Incremented when a release changes the noise estimates; see `Rule.revision`."""

Selector = Callable[[CoefficientBlock, Array], Choice]
BoundRule = Callable[[Sequence[CoefficientBlock]], Decision]


@dataclass(frozen=True)
class Rule(ops.Pytree, ABC):
    """A method of choosing a filter from the data.

    It is a pytree, whose numbers can be differentiated, and changed without recompiling.
    """

    ranges: ClassVar[dict[str, ops.Range]] = {}
    revision: ClassVar[int] = 0
    """Incremented when a release changes the rule's results, so that no checkpoint mixes them."""
    is_continuous: ClassVar[bool] = False
    """Whether the filter is continuous in the data, the spectrum and the rule's parameters."""
    uses_spectrum: ClassVar[bool] = True
    """Whether the filter depends on the spectrum or the noise, other than through y / noise."""

    @abstractmethod
    def bind(self, models: Sequence[SequenceModel]) -> BoundRule:
        """Precompute what all signals share, and return the function of a block of signals.

        The models describe the same data in different bases; a rule may use the first alone.
        """

    def workspace(self, model: SequenceModel) -> tuple[int, int]:
        """Return the size of the largest array for one signal, and the minimum rows in a block."""
        return model.gain.shape[0], 1

    @property
    def supports_sweep(self) -> bool:
        """Whether the class itself defines `make_sweep`: a subclass may have another filter."""
        return "make_sweep" in vars(type(self))

    def make_sweep(self, model: SequenceModel, stride: int) -> Sweep:
        """Return the rule as a running state over blocks of `stride` coordinates."""
        raise NotImplementedError


def check_rule(rule: object, name: str = "`rule`") -> None:
    """Raise TypeError unless `rule` is an instance of `Rule`."""
    if not isinstance(rule, Rule):
        raise TypeError(
            f"{name} must be a rule such as `pinsker.rules.Evidence()`, with its brackets, "
            f"not {rule!r}."
        )


@dataclass(frozen=True)
class PlugInRule(Rule):
    """A rule that treats the noise level as exact, whether it is given or estimated first."""

    @abstractmethod
    def make_selector(self, model: SequenceModel) -> Selector:
        """Return the function from a block of signals and its (rows, 1) noise to their filters."""

    def bind(self, models: Sequence[SequenceModel]) -> BoundRule:
        estimate_noise = make_noise_estimator(models[0])
        select = self.make_selector(models[0])

        def decide(data: Sequence[CoefficientBlock]) -> Decision:
            noise = estimate_noise(data[0])
            return Decision({0: select(data[0], noise.level)}, noise)

        return decide


def make_noise_estimator(model: SequenceModel) -> Callable[[CoefficientBlock], Noise]:
    """Return the function from a block of signals to its given or estimated noise."""
    if model.noise_given:
        return lambda data: Noise.from_given(data.noise)
    if model.is_direct:
        estimate = SequenceNoise(model.gain)
        return lambda data: estimate(data.squared_coefficients)
    bank = OperatorPriors(model, compute_log_norm(model))

    def estimate_by_evidence(data: CoefficientBlock) -> Noise:
        residuals = bank.compute_residuals(data.squared_coefficients, data.residual_sum_squares)
        return resolve_noise([bank], [residuals], None)[1]

    return estimate_by_evidence
