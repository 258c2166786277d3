"""Static options of `smooth`, and the valid ranges of its numeric arguments."""

from dataclasses import dataclass, field
from typing import Literal

from pinsker import _array as ops
from pinsker._core.entry import NOISE

Family = Literal["normal", "poisson", "binomial", "gamma", "tweedie"]
GapPattern = Literal["none", "same", "own", "unknown"]

_COMMON_RANGES = {
    "x": ops.FINITE,
    "at": ops.FINITE,
    "noise": NOISE,
    "weights": ops.NON_NEGATIVE,
    "correlation": ops.Range("between -1 and 1", lambda rho: abs(rho) < 1),
    "bandwidth": ops.POSITIVE,
    "period": ops.POSITIVE,
}
_FAMILY_RANGES = {
    "poisson": ops.Range("zero or positive, as counts are", lambda y: y >= 0),
    "gamma": ops.POSITIVE,
    "tweedie": ops.NON_NEGATIVE,
    "binomial": ops.Range(
        "between 0 and 1: the proportion of successes, with the trials as `weights`",
        lambda y: (y >= 0) & (y <= 1),
    ),
}


@dataclass(frozen=True)
class CurveOptions:
    """The non-array arguments of `smooth`, and the properties of its input known at trace time."""

    family: Family | None
    robust: bool | None
    correlation: Literal["auto", "estimate", "given"]
    nonnegative: bool
    periodic: bool
    has_noise: bool
    has_bandwidth: bool
    ordered: bool
    """Whether `x` is known to increase."""
    gaps: GapPattern
    derivative: int = field(metadata={"static": True})
    segments: int = field(metadata={"static": True})
    full_segments: int = field(default=0, metadata={"static": True})
    """If the `segments` are a coarse trial, the number of segments that they stand for."""

    @property
    def is_count_family(self) -> bool:
        """Whether `family` is Poisson or binomial, which determines the variance from the mean."""
        return self.family in ("poisson", "binomial")

    @property
    def constraints(self) -> ops.Constraints:
        """The valid range of each array argument."""
        return ops.Constraints(
            "x", "at", y=_FAMILY_RANGES.get(str(self.family), ops.FINITE), **_COMMON_RANGES
        )

    @property
    def min_value_count(self) -> int:
        """The minimum number of non-missing values in a curve."""
        return 2 if self.has_noise or self.is_count_family else 4
