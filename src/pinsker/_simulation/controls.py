"""Control variates: quadratic functions of the noise, with mean 0, that predict the loss.

The loss of a fixed linear filter λ is its risk plus Σ σ² (2 λ (λ − 1) m ξ + λ² (ξ² − 1)). A control
has that form, with coefficients that are smooth within bands of coordinates. They are regressed on
the losses of separate pilot replications, so they also capture how the rule's choice follows the
noise. As they are independent of the study's replications, the risk is unbiased, and its standard
error is that of independent values.
"""

import functools
import math
from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._simulation.cases import StudyCase, select_cases
from pinsker._simulation.config import StudyConfig
from pinsker._simulation.sequences import WhitenedSequence
from pinsker._simulation.streams import (
    Counters,
    NoiseStream,
    get_numpy_group_size,
    override_jax_config,
)

PILOT_INDEX = 2**59
"""The index of the first pilot replication, which no study reaches."""
PILOT_SIZE = 1024
"""Fitting p coefficients to this many losses raises the variance by about p / PILOT_SIZE."""

_BANDS_PER_OCTAVE = 2
# The number of values of ξ that are drawn at once.
_BLOCK_ELEMENTS = 2**22


def fit_controls(config: StudyConfig, cases: StudyCase, widths: Array, losses: Array) -> Array:
    """Return the (rules, cases, 2, d) coefficients of ξ and ξ² − 1, in squared loss units.

    `losses` holds the (cases, rules, PILOT_SIZE) losses of the pilot, and `widths` the windows.
    """
    case_count, rule_count, _ = losses.shape
    controls = np.zeros((rule_count, case_count, 2, cases.theta.shape[1]), cases.theta.dtype)
    draw = functools.lru_cache(1)(functools.partial(_draw_pilot_noise, config))
    for index, width in enumerate(widths.tolist()):
        case = select_cases(cases, index)
        linear, quadratic = _make_bases(case, width)
        row_count = min(PILOT_SIZE, 2 ** max(0, int(math.log2(_BLOCK_ELEMENTS / width))))
        blocks = (draw(start, row_count, width) for start in range(0, PILOT_SIZE, row_count))
        features = np.concatenate(
            [np.hstack([xi @ linear, (xi**2 - 1) @ quadratic]) for xi in blocks]
        )
        targets = losses[index].T / float(case.loss_unit) ** 2
        # A rule that failed in the pilot gets no control.
        targets = np.where(np.isfinite(targets).all(axis=0), targets, 0.0)
        features = features - features.mean(axis=0)
        gram = features.T @ features
        # The ridge handles the bands in which two features are proportional, or 0.
        weights = np.linalg.solve(gram + np.eye(len(gram)), features.T @ targets)
        controls[:, index, 0, :width] = (linear @ weights[: linear.shape[1]]).T
        controls[:, index, 1, :width] = (quadratic @ weights[linear.shape[1] :]).T
    return controls


def _make_bases(case: StudyCase, width: int) -> tuple[Array, Array]:
    """Return the (width, n) profiles of the coefficients of ξ and of ξ² − 1, with unit norms."""
    sequence = WhitenedSequence(case, width)
    mean = (sequence.gain * sequence.theta[0]).astype(float)
    variance = ops.safe_divide(1.0, sequence.basis.model.gain.astype(float) ** 2)
    bands = np.floor(_BANDS_PER_OCTAVE * np.log2(np.arange(1, width + 1)))
    indicators = bands[:, None] == np.unique(bands)

    def split_into_bands(profile: Array) -> Array:
        columns = indicators * profile[:, None]
        columns = columns * ops.safe_divide(1.0, abs(columns).max(axis=0))
        return columns * ops.safe_divide(1.0, np.linalg.norm(columns, axis=0))

    # The second profile is for filters that approach 1 where the signal is large.
    profiles = variance * mean, variance * mean / (1 + mean**2)
    return np.hstack(list(map(split_into_bands, profiles))), split_into_bands(variance)


def _draw_pilot_noise(config: StudyConfig, start: int, count: int, width: int) -> Array:
    """Return the (count, width) values of ξ in the pilot replications from `start`."""
    dtype = config.theta.dtype
    first = PILOT_INDEX + start
    if config.backend == "jax":
        with override_jax_config(dtype):
            draw = _jit_draw(config.stream, count, width, dtype)
            return np.asarray(draw(Counters.from_seed(config.seed, first)), float)
    group_size = get_numpy_group_size(config.observation_count)
    groups = range(first // group_size, (first + count - 1) // group_size + 1)
    rows = [config.stream.draw_numpy(config.seed, g, (group_size, width), dtype) for g in groups]
    return np.concatenate(rows, dtype=float)[first % group_size :][:count]


@functools.lru_cache(maxsize=8)
def _jit_draw(stream: NoiseStream, count: int, width: int, dtype: Any) -> Any:
    import jax

    offsets = np.arange(count, dtype=np.uint32)
    return jax.jit(lambda counters: stream.draw_jax(counters, offsets, width, dtype))
