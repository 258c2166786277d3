"""Bayesian model averaging over banks (finite grids) of Gaussian priors.

With R = Σ (1 − λ) y² over m observations, a prior's log likelihood is

    −½ Σ log(1 + r) − R / 2σ² − m log σ,    or    −½ Σ log(1 + r) − (m/2) log R

when σ is integrated out against dσ/σ. The estimate and the error bars use different weights: the
former favour priors whose loss is small if they are wrong, and the latter cover all that fit.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Noise, Status, make_status_flag
from pinsker._core.priors import GaussianPriors

# Occam's window: a prior's weight tapers to 0 between these log weights below the maximum. For the
# evidence and the estimate this only saves work. For the error bars it stops a prior that is too
# improbable to move a 95% interval from inflating the variance without bound.
_EVIDENCE_WINDOW = (12.0, 16.0)
_ESTIMATE_WINDOW = (4.0, 7.0)
_BAND_WINDOW = (2.0, 4.0)


class FilterPosterior(NamedTuple):
    """The posterior over the filters of one bank. The fields are those of `Choice`."""

    filter: Array
    filter_variance: Array
    filtered_noise_variance: Array
    estimate_weight: Array
    band_weight: Array


class BayesianAverage:
    """The posterior over the priors of some banks, for a block of signals.

    Parameters
    ----------
    banks
        Each describes the same observations, in a basis of its own.
    residuals
        The (rows, K) values of R for each bank, from its `compute_residuals`.
    given
        The given (1 or rows, 1) noise level, or None to marginalise it.
    """

    def __init__(
        self, banks: Sequence[GaussianPriors], residuals: Sequence[Array], given: Array | None
    ) -> None:
        xp = ops.get_namespace(residuals[0])
        self._observation_count = banks[0].observation_count
        self._banks = banks
        self._given_noise = given
        log_weights = [
            self._compute_data_term(values, self._observation_count) for values in residuals
        ]
        for index, bank in enumerate(banks):
            # In place where the backend allows, as these are the largest arrays.
            log_weights[index] += bank.log_normaliser + bank.log_prior
        # A prior is active if it has weight for some signal. The rest are dropped.
        maximum = functools.reduce(xp.maximum, map(ops.max_last_axis, log_weights))
        threshold = maximum - _EVIDENCE_WINDOW[1]
        self._active_columns = [ops.find_columns_above(values, threshold) for values in log_weights]
        self._residuals = self.select_active(residuals)
        active_log_weights = self.select_active(log_weights)
        self._max_log_weight = _compute_row_maximum(active_log_weights)
        relative_log_weights = active_log_weights - self._max_log_weight
        taper = _compute_window_taper(relative_log_weights, _EVIDENCE_WINDOW)
        self._relative_weights = ops.clipped_exp(relative_log_weights) * taper
        log_taper = xp.where(taper > 0, xp.log(ops.clip_min(taper, 1e-15)), -1e30)
        log_offsets = self.select_active([bank.log_normaliser + bank.log_prior for bank in banks])
        self._log_offsets = log_offsets + log_taper

    def _compute_data_term(self, residuals: Array, count: Array) -> Array:
        """Return the term of the log likelihood that depends on R, for `count` observations."""
        if self._given_noise is None:
            return ops.get_namespace(residuals).log(residuals) * (count / -2)
        return residuals * (-0.5 * (1 / self._given_noise) ** 2)

    def select_active(self, tables: Sequence[Array]) -> Array:
        """Concatenate the active columns of one (1 or rows, K) table per bank."""
        return _concatenate_columns(
            [ops.select_indices(*pair) for pair in zip(tables, self._active_columns, strict=True)]
        )

    def log_evidence(self) -> Array:
        """Return the (rows, 1) log p(y | noise), or log p(y) if no noise is given."""
        xp = ops.get_namespace(self._observation_count)
        half_count = self._observation_count / 2
        if self._given_noise is None:
            constant = ops.log_gamma(half_count) - half_count * math.log(math.pi) - math.log(2)
        else:
            constant = -half_count * (2 * xp.log(self._given_noise) + math.log(2 * math.pi))
        log_prior_mass = ops.logsumexp(
            _concatenate_columns([bank.log_prior for bank in self._banks])
        )
        log_total_weight = self._max_log_weight + xp.log(ops.sum_last_axis(self._relative_weights))
        return log_total_weight - log_prior_mass + constant

    @functools.cached_property
    def noise(self) -> Noise:
        """The given noise, or the exponential of the posterior mean of its logarithm.

        If the data are ambiguous this favours a low level. The loss from oversmoothing is
        unbounded, whereas that from undersmoothing is bounded for a well-conditioned inverse.
        """
        xp = ops.get_namespace(self._observation_count)
        relative_weights = self._relative_weights
        if self._given_noise is not None:
            return Noise.from_given(self._given_noise)
        is_plausible = relative_weights > math.exp(-self._banks[0].noiseless_margin)
        is_noiseless = self.select_active([bank.noise_dof for bank in self._banks]) < 0.5
        is_undetermined = xp.any(is_plausible & is_noiseless, axis=-1, keepdims=True)
        weighted_sum = ops.sum_last_axis(relative_weights * xp.log(self._residuals))
        mean_log_residual = weighted_sum / ops.sum_last_axis(relative_weights)
        return Noise(
            level=xp.exp(mean_log_residual / 2) / xp.sqrt(self._observation_count),
            variance=ops.sum_last_axis(self._band_variances),
            status=make_status_flag(is_undetermined, Status.NOISE_UNDETERMINED),
        )

    @functools.cached_property
    def weights(self) -> Array:
        """(rows, active): the priors' weights in the estimate, given `noise.level`."""
        log_estimate_weight = self.select_active([bank.log_estimate_weight for bank in self._banks])
        data_term = self._residuals * (0.5 * (1 / self.noise.level) ** 2)
        return _compute_windowed_softmax(
            self._log_offsets + log_estimate_weight - data_term, _ESTIMATE_WINDOW
        )

    @functools.cached_property
    def band_weights(self) -> Array:
        """(rows, active): the priors' weights in the error bars."""
        # One observation fewer makes the prior uniform in σ. One uniform in log σ would put most of
        # its mass near σ = 0.
        data_term = self._compute_data_term(
            self._residuals, ops.clip_min(self._observation_count - 1, 0.0)
        )
        return _compute_windowed_softmax(
            (self._log_offsets + data_term) * self._banks[0].tempering_exponent, _BAND_WINDOW
        )

    @functools.cached_property
    def _band_variances(self) -> Array:
        """`band_weights` times each prior's noise variance, which is Student's if it is unknown."""
        if self._given_noise is None:
            dof = ops.clip_min(self._observation_count - 2, 1.0)
            return self.band_weights * self._residuals / dof
        return self.band_weights * self._given_noise**2

    def mean(self, tables: Sequence[Array]) -> Array:
        """Return the (rows, 1) average of one (1 or rows, K) table per bank, under `weights`."""
        return ops.sum_last_axis(self.weights * self.select_active(tables))

    def is_active(self, index: int) -> bool:
        """Return whether the bank at `index` may have weight for some signal."""
        return len(self._find_weighted_columns(index)[1]) > 0

    def average_filters(self, index: int) -> FilterPosterior:
        """Return the posterior moments of the filters of the bank at `index`."""
        columns, weighted_columns = self._find_weighted_columns(index)
        table = ops.select_indices(
            self._banks[index].filters, self._active_columns[index][weighted_columns], -2
        )
        estimate_weights, band_weights, noise_variances = (
            ops.select_indices(values[:, columns], weighted_columns)
            for values in (self.weights, self.band_weights, self._band_variances)
        )
        estimate_weight = ops.sum_last_axis(estimate_weights)
        band_weight = ops.sum_last_axis(band_weights)
        band_normaliser = 1 / (band_weight + 1e-15)
        band_mean, band_variance = ops.compute_mixture_moments(
            band_weights * band_normaliser, table
        )
        # A bank with no weight in the estimate still needs a filter to centre its error bars.
        padded_weights = estimate_weights + band_weights * (1e-12 * band_normaliser)
        filters = ops.row_matmul(padded_weights * (1 / (estimate_weight + 1e-12)), table)
        return FilterPosterior(
            filter=filters,
            filter_variance=band_variance + (band_mean - filters) ** 2,
            filtered_noise_variance=ops.row_matmul(noise_variances * band_normaliser, table),
            estimate_weight=estimate_weight,
            band_weight=band_weight,
        )

    def _find_weighted_columns(self, index: int) -> tuple[slice, Array]:
        """Return a bank's slice of the active priors, and the indices in it that have weight."""
        start = sum(map(len, self._active_columns[:index]))
        columns = slice(start, start + len(self._active_columns[index]))
        total_weights = self.weights[:, columns] + self.band_weights[:, columns]
        return columns, ops.find_columns_above(total_weights, 1e-30)


def _compute_row_maximum(log_weights: Array) -> Array:
    # Under `jit`, the derivative of `max` can miss a recomputed maximum and give NaN.
    return ops.gather(log_weights, ops.argmin(-log_weights)[:, None])


def _compute_window_taper(relative_log_weights: Array, window: tuple[float, float]) -> Array:
    """Return 1 within `window[0]` of the maximum log weight, tapering to 0 at `window[1]`."""
    start, stop = window
    return ops.smooth_step((relative_log_weights + stop) * (1 / (stop - start)))


def _compute_windowed_softmax(log_weights: Array, window: tuple[float, float]) -> Array:
    """Return the softmax of (rows, K) `log_weights`, tapered by Occam's `window`."""
    relative_log_weights = log_weights - _compute_row_maximum(log_weights)
    taper = _compute_window_taper(relative_log_weights, window)
    weights = ops.clipped_exp(relative_log_weights) * taper
    return weights * (1 / ops.sum_last_axis(weights))


def _concatenate_columns(tables: Sequence[Array]) -> Array:
    """Concatenate (1 or rows, K) tables along their columns, broadcasting their rows."""
    xp = ops.get_namespace(tables[0])
    # An exported row count is symbolic, and supports `!=` but not `max`.
    rows = next((table.shape[0] for table in tables if table.shape[0] != 1), 1)
    if len(tables) == 1:
        return tables[0]
    return xp.concat([xp.broadcast_to(table, (rows, table.shape[1])) for table in tables], axis=-1)
