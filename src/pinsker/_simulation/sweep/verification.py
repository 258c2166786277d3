"""Compare the first replications of a sweep with the rules' own filters on NumPy."""

from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._simulation.cases import StudyCase, cast_leaves, select_cases
from pinsker._simulation.methods import Methods
from pinsker._simulation.normals import draw_normal_rows
from pinsker._simulation.sequence_evaluator import SequenceEvaluator
from pinsker._simulation.streams import BlockDraws, Counters

_ROW_COUNT = 8
# Where two filters have the same score up to rounding, either may be selected.
_MAX_MISMATCH_FRACTION = 1 / 4


class SweepReference:
    """The float64 values of a few replications of the first and last case of a batch."""

    def __init__(
        self,
        methods: Methods,
        cases: StudyCase,
        width: int,
        counters: Counters,
        row_count: int,
    ) -> None:
        self._methods = methods
        self._width = width
        self._dtype = cases.theta.dtype
        self._case_indices = sorted({0, cases.count_cases() - 1})
        self._cases = [select_cases(cases, index) for index in self._case_indices]
        replications = counters.first + np.arange(min(row_count, _ROW_COUNT), dtype=np.uint32)
        with np.errstate(over="ignore"):
            self._xi = draw_normal_rows(counters.noise_key, replications, width, self._dtype)
        self._expected = self._evaluate_filters(np.float64)

    def find_mismatched_rules(self, table: Array) -> list[str]:
        """Return the names of the rules whose values in an engine's `table` are wrong."""
        rows = table[:, :, :, 0, : len(self._xi)]
        actual = np.asarray(rows)[self._case_indices]
        is_wrong = self._compare(actual, self._expected)
        if is_wrong.any() and self._dtype != np.float64:
            # The range of float32 decides which gains count as 0, and which losses overflow.
            is_wrong &= self._compare(actual, self._evaluate_filters(self._dtype))
        return [name for name, wrong in zip(self._methods.names, is_wrong, strict=True) if wrong]

    def _evaluate_filters(self, dtype: Any) -> Array:
        """Return (cases, metrics, rules, rows) values, computed in `dtype`."""
        methods = cast_leaves(self._methods, dtype)
        draws = BlockDraws(self._xi.astype(dtype))
        with np.errstate(all="ignore"):
            cases = (cast_leaves(case, dtype) for case in self._cases)
            return np.stack(
                [SequenceEvaluator(methods, case, self._width)(draws) for case in cases]
            )

    def _compare(self, actual: Array, expected: Array) -> Array:
        """Return for each rule whether too many of its replications differ."""
        sizes = [np.abs(case.theta / case.loss_unit).max() for case in self._cases]
        # A filter subtracts θ from its estimate, which leaves a rounding error of the size of θ.
        rounding = 16 * np.finfo(float).eps * np.reshape(sizes, (-1, 1, 1, 1))
        with np.errstate(all="ignore"):
            loss = expected[:, :1]
            tolerance = rounding * (np.sqrt(loss) + rounding) * np.sqrt(self._width)
            rtol = np.sqrt(ops.get_epsilon(self._xi))
            is_close = abs(actual - expected) <= rtol * np.maximum(abs(expected), loss) + tolerance
        is_close |= ~np.isfinite(actual) & ~np.isfinite(expected)
        return (~is_close.all(axis=1)).mean(axis=(0, 2)) > _MAX_MISMATCH_FRACTION
