"""Resolve the noise level: a given one is used unless signal-free observations reject it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.evidence import BayesianAverage
from pinsker._core.model import Noise, Status, get_noise_floor, make_status_flag
from pinsker._core.priors import GaussianPriors

# The z-score that rejects a given noise. A correct one is rejected once in 3 million signals.
_RESIDUAL_Z_THRESHOLD = 5.0
# Weak modes may contain signal, so their test only triggers a comparison of evidence. The estimated
# noise must then win by a minimum log Bayes factor, plus a term per observation for the
# discretisation of the prior grid.
_WEAK_MODE_Z_THRESHOLD = 3.0
_MIN_LOG_BAYES_FACTOR = 5.0
_GRID_LOG_COST_PER_OBSERVATION = 1 / 12
# The mean and variance of exp(−ξ²/2) for a standard normal ξ.
_BOUNDED_SCORE_MEAN = 1 / math.sqrt(2)
_BOUNDED_SCORE_VARIANCE = 1 / math.sqrt(3) - 1 / 2


class NoiseExcess(NamedTuple):
    """(rows, 1) masks of the signals whose given noise level is rejected by each test."""

    in_residuals: Array
    """By the residual observations, which are pure noise."""
    in_weak_modes: Array
    """By the coordinates where the gain is very small."""


class _ReplacedNoiseAverage(BayesianAverage):
    """An average at a noise `level` that may replace the given one, whose evidence it reports."""

    def __init__(
        self,
        banks: Sequence[GaussianPriors],
        residuals: Sequence[Array],
        level: Array,
        is_replaced: Array,
        given_log_evidence: Array,
    ) -> None:
        super().__init__(banks, residuals, level)
        self._is_replaced = is_replaced
        self._given_log_evidence = given_log_evidence

    def log_evidence(self) -> Array:
        xp = ops.get_namespace(self._is_replaced)
        return xp.where(self._is_replaced, self._given_log_evidence, super().log_evidence())


def resolve_noise(
    banks: Sequence[GaussianPriors],
    residuals: Sequence[Array],
    given: Array | None,
    excess: NoiseExcess | None = None,
) -> tuple[BayesianAverage, Noise]:
    """Return the model average over `banks`, and the noise at which it is evaluated.

    The noise is estimated if `given` is None. Otherwise it is the (rows, 1) `given`, or a larger
    estimate in the rows where `excess` rejects that. The average's `log_evidence` is that of
    `given` in either case, so that it remains a likelihood of the caller's parameter.
    """
    if given is None or excess is None:
        average = BayesianAverage(banks, residuals, given)
        return average, average.noise
    xp = ops.get_namespace(given)
    margin = _MIN_LOG_BAYES_FACTOR + _GRID_LOG_COST_PER_OBSERVATION * banks[0].observation_count
    # A given noise of 0 requests the exact inverse, and is never replaced.
    is_suspect = (excess.in_residuals | excess.in_weak_modes) & (given > get_noise_floor(given))

    def compare_noise_levels() -> tuple[Array, Array]:
        estimate = BayesianAverage(banks, residuals, None).noise.level
        estimated_log_evidence = BayesianAverage(banks, residuals, estimate).log_evidence()
        given_log_evidence = BayesianAverage(banks, residuals, given).log_evidence()
        prefers_estimate = estimated_log_evidence > given_log_evidence + margin
        is_rejected = is_suspect & (excess.in_residuals | prefers_estimate)
        return xp.where(is_rejected & (estimate > given), estimate, given), given_log_evidence

    def keep_given_level() -> tuple[Array, Array]:
        level = xp.broadcast_to(given, is_suspect.shape)
        return level, xp.zeros_like(level)

    level, given_log_evidence = ops.cond(xp.any(is_suspect), compare_noise_levels, keep_given_level)
    is_replaced = level > given
    noise = Noise(level, level**2, make_status_flag(is_replaced, Status.NOISE_REPLACED))
    return _ReplacedNoiseAverage(banks, residuals, level, is_replaced, given_log_evidence), noise


def has_excess_residual(given: Array, sum_squares: Array, count: Array | float) -> Array:
    """Return where `sum_squares`, of `count` pure-noise observations, rejects the `given` noise."""
    count = count + ops.get_namespace(sum_squares).zeros_like(sum_squares)
    # Wilson and Hilferty's cube root makes χ² nearly normal.
    variance = 2 / 9 / ops.clip_min(count, 1.0)
    critical_value = (1 - variance + _RESIDUAL_Z_THRESHOLD * variance**0.5) ** 3
    return (count > 0.5) & (sum_squares > critical_value * count * given**2)


def has_excess_in_weak_modes(given: Array, squares: Array, gain: Array, counts: Array) -> Array:
    """Return the (rows, 1) mask of signals whose weak modes reject the `given` noise.

    A mode is weak if a signal that decays only as b^¼, scaled to the total energy of the data, is
    below the noise there. Each has a bounded score, so a few strong modes still count as signal.
    """
    xp = ops.get_namespace(squares)
    squares = ops.stop_gradient(squares)
    decay = ops.stop_gradient(gain) ** 2.5
    signal_power = decay * (
        ops.matmul(squares, counts[:, None]) / ops.clip_min(ops.sum_last_axis(decay * counts), 1.0)
    )
    weak_counts = xp.astype(signal_power < given**2, squares.dtype) * counts
    count = ops.sum_last_axis(weak_counts)
    score_deficit = _BOUNDED_SCORE_MEAN * count - ops.sum_last_axis(
        weak_counts * ops.clipped_exp(squares * (-0.5 * (1 / given) ** 2))
    )
    return score_deficit > _WEAK_MODE_Z_THRESHOLD * xp.sqrt(
        _BOUNDED_SCORE_VARIANCE * ops.clip_min(count, 1.0)
    )


def resolve_noise_from_replicates(given: Array, sum_squares: Array, count: Array) -> Noise:
    """Return the `given` noise, or the replicates' own if their `sum_squares` rejects it.

    `count` is the number of degrees of freedom of `sum_squares`. All arrays are (rows, 1).
    """
    xp = ops.get_namespace(sum_squares)
    is_rejected = has_excess_residual(given, sum_squares, count)
    variance = xp.where(is_rejected, sum_squares / ops.clip_min(count, 1.0), given**2)
    level = xp.where(is_rejected, xp.sqrt(variance), given)
    return Noise(level, variance, make_status_flag(is_rejected, Status.NOISE_REPLACED))


def compute_unresolved_variance(noise: Noise) -> Array:
    """Return the (rows, 1) noise variance that may have been fitted as signal, if undetermined."""
    is_undetermined = (noise.status & int(Status.NOISE_UNDETERMINED)) != 0
    excess = ops.clip_min(noise.variance - noise.level**2, 0.0)
    return ops.get_namespace(excess).where(is_undetermined, excess, 0.0)
