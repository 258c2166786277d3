"""Running summaries of the measurements, in memory that does not grow with the replications."""

import math
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array

# Losses are counted in logarithmic bins about 1% wide, from 2^-40 times the oracle's risk.
_BINS_PER_OCTAVE = 64
_LOWEST_OCTAVE = -40
_BIN_COUNT = 160 * _BINS_PER_OCTAVE
# Up to this concentration, a standard error is itself known to about 5%.
_MAX_RELIABLE_CONCENTRATION = 0.01
_MAX_ERROR_INFLATION = 2
# Twice the kurtosis of ξ², which is the loss of a single coordinate.
_MAX_LIGHT_KURTOSIS = 30


class Moments(NamedTuple):
    """The count, the mean and the centred power sums of the finite values of a sample."""

    size: Array
    mean: Array
    sum_squares: Array
    skewness: Array
    """Σ c³ / (Σ c²)^1.5 of the centred values c. As a ratio it cannot overflow."""
    concentration: Array
    """Σ c⁴ / (Σ c²)²: about the relative variance of `sum_squares`. NaN if it was not stored."""

    @classmethod
    def from_values(cls, values: Array) -> "Moments":
        """Reduce the last axis of `values`."""
        xp = ops.get_namespace(values)
        is_finite = xp.isfinite(values)
        if ops.may_be_true(~is_finite):
            size = is_finite.sum(axis=-1).astype(values.dtype)
            mean = ops.safe_divide(xp.where(is_finite, values, 0).sum(axis=-1), size)
            centred = xp.where(is_finite, values - mean[..., None], 0)
        else:
            mean = values.mean(axis=-1)
            size = xp.full_like(mean, values.shape[-1])
            centred = values - mean[..., None]
        sum_squares = ops.dot(centred, centred)
        scaled = centred * ops.safe_divide(1.0, xp.sqrt(sum_squares))
        squares = scaled * scaled
        sums = sum_squares, ops.dot(squares, scaled), ops.dot(squares, squares)
        return cls(size, mean, *(x[..., 0] for x in sums))

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both samples, without the cancellation of raw power sums."""
        size = self.size + other.size
        difference = other.mean - self.mean
        weight = ops.safe_divide(other.size, size)
        sum_squares = self.sum_squares + other.sum_squares + difference**2 * self.size * weight
        inverse_norm = ops.safe_divide(1.0, np.sqrt(sum_squares))
        skewness = concentration = 0.0
        for part, offset in ((self, -weight * difference), (other, (1 - weight) * difference)):
            # The binomial expansion of Σ (c + offset)^p, in units of the merged norm.
            shift = offset * inverse_norm
            ratio = np.sqrt(part.sum_squares) * inverse_norm
            cubes = part.skewness * ratio**3
            skewness += cubes + 3 * shift * ratio**2 + part.size * shift**3
            concentration += part.concentration * ratio**4 + 4 * shift * cubes
            concentration += 6 * (shift * ratio) ** 2 + part.size * shift**4
        return Moments(size, self.mean + difference * weight, sum_squares, skewness, concentration)

    def estimate_mean(self, is_sequential: bool = False) -> tuple[Array, Array]:
        """Return the mean and its standard error, with NaN where there are too few values.

        If a few values dominate the variance, it is probably too small, and the error is widened.
        A small sample with a low kurtosis is exempt, unless `is_sequential`: its size was chosen by
        its error, which favours the samples that have missed a tail.
        """
        error = np.sqrt(ops.safe_divide(self.sum_squares, self.size * (self.size - 1)))
        exempt = 0.0 if is_sequential else ops.safe_divide(_MAX_LIGHT_KURTOSIS, self.size)
        reliable = np.maximum(_MAX_RELIABLE_CONCENTRATION, exempt)
        excess = np.sqrt(np.nan_to_num(self.concentration) / reliable)
        error = error * np.clip(excess, 1, _MAX_ERROR_INFLATION)
        return np.where(self.size > 0, self.mean, np.nan), np.where(self.size > 1, error, np.nan)


class LaunchSummary(NamedTuple):
    """What one launch adds to the fields of `RunningStatistics` with the same names."""

    metrics: Moments
    differences: Moments
    loss_counts: Array
    cutoff_counts: Array

    @classmethod
    def from_values(
        cls, values: Array, oracle_risks: Array | None, choices: Array | None, cutoff_count: int
    ) -> "LaunchSummary":
        """Reduce (cases, measurements, rules, replications) values; measurement 0 is the loss.

        The losses are binned relative to (cases,) `oracle_risks`, and the (cases, rules,
        replications) `choices` into `cutoff_count` unit bins, unless those arguments are None.
        """
        xp = ops.get_namespace(values)
        loss = values[:, 0]
        first, second = np.triu_indices(loss.shape[1], 1)
        differences = Moments.from_values(values[:, :, first] - values[:, :, second])
        loss_counts = cutoff_counts = loss[..., :0]
        if oracle_risks is not None:
            octaves = xp.log2(loss / oracle_risks[:, None, None]) - _LOWEST_OCTAVE
            loss_counts = _compute_histogram(octaves * _BINS_PER_OCTAVE, _BIN_COUNT)
        if choices is not None:
            cutoff_counts = _compute_histogram(xp.rint(choices), cutoff_count)
        return cls(Moments.from_values(values), differences, loss_counts, cutoff_counts)


class RunningStatistics(NamedTuple):
    """The immutable summary of the replications so far."""

    replication_count: int
    metrics: Moments
    """(cases, measurements, rules)."""
    differences: Moments
    """(cases, measurements, pairs): rule i minus rule j, for i < j in lexicographic order."""
    loss_counts: Array
    """(cases, rules, bins), with no bins if the losses themselves are kept."""
    cutoff_counts: Array
    """(cases, rules, d + 1) if "choice" is measured, and otherwise with no bins."""
    device_counts: Array
    """(devices,): the number of replications that each device ran."""

    @classmethod
    def make_empty(
        cls, shape: tuple[int, int, int], cutoff_count: int, bins_losses: bool
    ) -> "RunningStatistics":
        """Return the statistics of no replications, for `shape` (cases, measurements, rules)."""
        case_count, _, rule_count = shape
        pair_count = math.comb(rule_count, 2)
        return cls(
            0,
            Moments(*np.zeros((5, *shape))),
            Moments(*np.zeros((5, *shape[:2], pair_count))),
            np.zeros((case_count, rule_count, _BIN_COUNT if bins_losses else 0), np.int64),
            np.zeros((case_count, rule_count, cutoff_count), np.int64),
            np.zeros(0, np.int64),
        )

    def add(self, summary: LaunchSummary, device_counts: Array) -> "RunningStatistics":
        """Return the statistics after a launch in which the devices ran `device_counts`."""
        with np.errstate(all="ignore"):
            metrics = self.metrics.merge(summary.metrics)
            differences = self.differences.merge(summary.differences)
        # A study may be resumed on another number of devices.
        counts = zip_longest(self.device_counts, device_counts, fillvalue=0)
        return RunningStatistics(
            self.replication_count + int(device_counts.sum()),
            metrics,
            differences,
            self.loss_counts + summary.loss_counts.astype(np.int64),
            self.cutoff_counts + summary.cutoff_counts.astype(np.int64),
            np.array(list(map(sum, counts))),
        )


def _compute_histogram(values: Array, bin_count: int) -> Array:
    """Count the last axis of `values` into unit bins from 0, clipping outliers and omitting NaN."""
    xp = ops.get_namespace(values)
    rows = values.reshape(-1, values.shape[-1])
    indices = ops.to_index(xp.where(xp.isnan(rows), bin_count, rows.clip(0, bin_count - 1)))
    counts = ops.sum_by_bin(xp.ones_like(rows[:1]), indices, bin_count + 1)
    return counts[:, :bin_count].reshape(*values.shape[:-1], bin_count)


def compute_binned_quantiles(counts: Array, oracle_risk: float, levels: Array) -> Array:
    """Return the quantiles of the loss at `levels`, interpolated from its (bins,) `counts`."""
    occupied = np.flatnonzero(counts)
    if occupied.size == 0:
        return np.full_like(levels, np.nan)
    cumulative = np.cumsum(counts[occupied])
    ranks = levels * cumulative[-1]
    indices = np.searchsorted(cumulative, ranks)
    positions = occupied[indices] + 1 - (cumulative[indices] - ranks) / counts[occupied[indices]]
    return oracle_risk * 2 ** (positions / _BINS_PER_OCTAVE + _LOWEST_OCTAVE)
