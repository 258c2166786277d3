"""The cases of a study as a batch of arrays."""

from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._simulation.config import StudyConfig
from pinsker._simulation.cutoffs import SelectionSets


class StudyCase(NamedTuple):
    """The arrays of one case. In a batch each has a first axis: of cases, or of 1 if shared."""

    theta: Array
    """(d,)."""
    noise: Array
    """(1,) or (d,)."""
    spectrum: Array | None
    """(d,)."""
    loss_unit: Array
    """(): a power of two near the noise. Errors are divided by it, so that no square underflows."""
    selection_sets: SelectionSets | None = None
    contraction_radius: Array | None = None
    """(): the squared radius of the metric "contraction", in squared loss units."""
    controls: dict[str, Array] | None = None
    """By rule, the (2, d) coefficients of ξ and of ξ² − 1 in its control variate."""

    def count_cases(self) -> int:
        """Return the number of cases in a batch."""
        return max(len(x) for _, x in ops.list_leaves(self))


def make_cases(config: StudyConfig) -> StudyCase:
    """Return the batch of all cases, without the optional fields."""

    def flatten(values: Array) -> Array:
        is_shared = values.size == values.shape[-1]
        return values.reshape(1, -1) if is_shared else config.flatten_grid(values)

    theta = flatten(config.theta)
    noise = flatten(config.noise)
    spectrum = None if config.spectrum is None else flatten(config.spectrum)
    loss_unit = np.ldexp(np.ones((), theta.dtype), np.frexp(noise.max(axis=1))[1])
    return StudyCase(theta, noise, spectrum, loss_unit)


def select_cases(cases: StudyCase, indices: Array | int) -> StudyCase:
    """Return the batch at an array of `indices`, or the single case at an integer."""
    shared_index = slice(1) if np.ndim(indices) else 0
    return ops.map_leaves(lambda _, x: x[indices if len(x) > 1 else shared_index], cases)


def cast_leaves[T](tree: T, dtype: object) -> T:
    """Return cases or rules with every array converted to `dtype`."""
    return ops.map_leaves(lambda _, x: x.astype(dtype), tree)
