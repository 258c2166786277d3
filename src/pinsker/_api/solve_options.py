"""The options of `solve` that are not array data, validated once."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker.rules import Evidence, Rule
from pinsker.rules.rule import check_rule


class SolveOptions(NamedTuple):
    """The arguments of `solve` with these names, with defaults filled in."""

    nonnegative: bool
    robust: bool | None
    shape: tuple[int, ...] | None
    rule: Rule
    draws: int
    rng: Any
    axis: int = -1


def check_options(
    nonnegative: bool,
    robust: bool | None,
    shape: int | Sequence[int] | None,
    rule: Rule | None,
    draws: int,
    rng: Any,
) -> SolveOptions:
    """Validate these arguments of `solve`, and fill in their defaults."""
    rule = Evidence() if rule is None else rule
    check_rule(rule)
    ops.check_optional_bool("robust", robust)
    ops.check_optional_bool("nonnegative", nonnegative)
    solution_shape = None if shape is None else tuple(map(operator.index, np.atleast_1d(shape)))
    return SolveOptions(bool(nonnegative), robust, solution_shape, rule, draws, rng)
