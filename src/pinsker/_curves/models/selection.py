"""Choose among complete models of each curve by their penalised likelihood of the same values.

The adaptive model is always fitted. Each alternative has a cheap screening weight, which is 0 where
it cannot win, so only the other rows pay for its fit. Weights are continuous in the data.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import get_noise_floor
from pinsker._core.result import Solution
from pinsker._curves.models.adaptive import (
    AdaptiveResiduals,
    make_adaptive_candidate,
    standardise_residuals,
)
from pinsker._curves.models.candidate import DOF_PENALTY, Candidate, CurveData, average_candidates
from pinsker._curves.models.peaks import mark_extreme_values, restore_peaks
from pinsker._curves.models.skewed import fit_skewed_model
from pinsker._curves.models.states import fit_state_model
from pinsker._curves.models.stationary import fit_stationary_model, select_season
from pinsker._curves.noise.estimation import NoiseEstimate
from pinsker._curves.options import CurveOptions
from pinsker._curves.seasonality import MIN_SERIES_LENGTH
from pinsker._noise.model_selection import MIN_RESIDUAL_COUNT, compute_model_weight

# Cycles and tones show at the shortest lags, and weekly and monthly seasons at their own.
_SCREENING_LAGS = (1, 2, 3, 4, 7, 12)


def select_model(
    data: CurveData,
    solution: Solution,
    fitted_values: Array,
    noise: Array,
    estimated: NoiseEstimate,
    options: CurveOptions,
) -> tuple[Candidate, Array]:
    """Return the average of the models, and the (rows, n) probability that a value is an outlier.

    `solution` is the fit of the adaptive model, `fitted_values` and `noise` are its packed
    (rows, n) mean and standard deviation, and `estimated` is its noise model. The log likelihood of
    the result is relative to that of the adaptive model.
    """
    xp = ops.get_namespace(data.y)
    residuals = standardise_residuals(
        data, fitted_values, noise, solution.correlation, estimated.outlier_probability
    )
    fit = adaptive_fit = make_adaptive_candidate(data, solution, noise, residuals, estimated)
    outlier_probability = residuals.outlier_probability
    if options.robust is None:
        fit, outlier_probability = ops.cond_rows(
            xp.any(mark_extreme_values(residuals) > 0, axis=-1, keepdims=True),
            functools.partial(restore_peaks, options=options),
            lambda _, fit, residuals: (fit, residuals.outlier_probability),
            data,
            fit,
            residuals,
        )

    comparison = _Comparison(data, solution, residuals, estimated, options)
    # Options that specify the noise remove the models with another noise from the program.
    is_noise_unspecified = options.family is None and not (options.has_noise or options.robust)
    if is_noise_unspecified:
        fit = comparison.compare_skewed_model(fit)
    if not options.periodic and data.y.shape[1] >= MIN_SERIES_LENGTH:
        fit = comparison.compare_stationary_model(fit)
        if is_noise_unspecified:
            fit = comparison.compare_state_model(fit)
    fit = fit._replace(log_likelihood=fit.log_likelihood - adaptive_fit.log_likelihood)
    return fit, outlier_probability * fit.adaptive_weight


class _Comparison:
    """Screens and fits the alternatives to the adaptive model. Each method updates a fit."""

    def __init__(
        self,
        data: CurveData,
        solution: Solution,
        residuals: AdaptiveResiduals,
        estimated: NoiseEstimate,
        options: CurveOptions,
    ) -> None:
        xp = ops.get_namespace(data.y)
        self._data = data
        self._solution = solution
        self._residuals = residuals
        self._estimated = estimated
        self._options = options
        self._count = ops.clip_min(data.get_design().count, 1.0) + xp.zeros_like(solution.dof)
        self._outlier_count = ops.sum_last_axis(residuals.outlier_probability)
        is_eligible = self._count >= MIN_RESIDUAL_COUNT
        if data.noise is not None:
            is_eligible = is_eligible & (data.noise > 2 * get_noise_floor(data.y))
        if options.correlation == "given":
            is_eligible = is_eligible & (solution.correlation == 0)
        self._is_eligible = is_eligible
        self._is_series = is_eligible & (self._count >= MIN_SERIES_LENGTH) & ~data.has_ties()
        # Off a grid, a repeated value has no density. It gets the adaptive model's maximum density.
        deviations = xp.where(data.weights > 0, residuals.deviation, 1.0)
        min_width = math.sqrt(2 * math.pi) * xp.min(deviations, axis=-1, keepdims=True)
        self._atom_width = xp.where(estimated.quantisation.step > 0, data.resolution, min_width)

    def compare_skewed_model(self, current: Candidate) -> Candidate:
        """Try the skewed model where the adaptive fit has outliers or skewed residuals."""
        data = self._data
        xp = ops.get_namespace(data.y)
        # The local fit absorbs the skewness of its own residuals, but not of the pseudo-residuals.
        pseudo_z = self._estimated.pseudo_residuals / (current.noise + data.resolution)
        z = self._residuals.z
        z = ops.clip_max(
            ops.clip_min(z + self._solution.selected_parameter * (pseudo_z - z), -8.0), 8.0
        )
        squares = z * z
        variance = ops.sum_last_axis(squares) / self._count + 1e-6
        skewness_z = ops.dot(squares, z) / (variance * xp.sqrt(5 * self._count * variance))
        screening = ops.smooth_step(xp.maximum(abs(skewness_z) - 2, self._outlier_count - 0.5))
        return _compare_model(
            current,
            xp.where(self._is_eligible, screening, 0.0),
            DOF_PENALTY,
            functools.partial(fit_skewed_model, options=self._options),
            data,
            skewness_z,
            self._atom_width,
        )

    def compare_stationary_model(self, current: Candidate) -> Candidate:
        """Try the stationary model where the adaptive fit is rough or its residuals correlate."""
        xp = ops.get_namespace(current.dof)
        derivative = self._options.derivative
        z = ops.clip_max(ops.clip_min(self._residuals.z, -10.0), 10.0)
        lag_products = sum(ops.dot(z, ops.shift_columns(z, lag)) ** 2 for lag in _SCREENING_LAGS)
        portmanteau = self._count * lag_products / (ops.dot(z, z) + 1e-3) ** 2
        complexity = (self._solution.dof + self._outlier_count) / self._count
        screening = ops.smooth_step(xp.maximum(portmanteau / 3 - 4, 25 * complexity - 2.5))
        screening = xp.where(self._is_series, screening, 0.0)

        def compare_models(
            current: Candidate, data: CurveData, screening: Array, period: Array, log_odds: Array
        ) -> Candidate:
            season, bound = select_season(data, period, current.noise, derivative)
            screening = screening * ops.smooth_step((bound - current.log_likelihood) / 5 + 3)
            fit_model = functools.partial(fit_stationary_model, derivative=derivative)
            arguments = data, season, current.noise
            return _compare_model(current, screening, log_odds, fit_model, *arguments)

        arguments = self._data, screening, self._estimated.period, self._get_stationary_log_odds()
        return ops.cond_rows(screening > 0, compare_models, _keep_current, current, *arguments)

    def _get_stationary_log_odds(self) -> Array:
        """Return the (rows, 1) prior log odds of the stationary model.

        A curve with correlated noise is nearly the same law as an autoregressive signal. Moderate
        correlation is read as noise, and persistence like that of a random walk as signal.
        """
        correlation = self._residuals.correlation
        # Where the adaptive fit is already rough, little is lost by keeping more of the data.
        log_odds = 5 * ops.smooth_step((self._solution.dof / self._count - 0.2) / 0.15)
        # The adaptive likelihood is approximate, so a long series needs a gain per value.
        persistence = ops.smooth_step((correlation - 0.7) / 0.15)
        log_odds = log_odds - ops.clip_min(self._count - 500, 0.0) / 50 * (1 - persistence)
        if self._options.correlation == "estimate":
            # The caller says that the noise is correlated, so correlation is never read as signal.
            return log_odds - 6.5 - self._count * ops.smooth_step(4 * correlation)
        return log_odds - 6 * ops.smooth_step(4 * correlation) + 24 * persistence

    def compare_state_model(self, current: Candidate) -> Candidate:
        """Try the state model where most values repeat, unless they are a rounded curve."""
        is_persistent = 4 * ops.sum_last_axis(self._data.mark_changes()) < self._count
        is_exact = self._estimated.quantisation.rounding_step == 0
        screening = ops.cast_mask(self._is_series & is_persistent & is_exact, current.dof)
        fit_model = functools.partial(fit_state_model, derivative=self._options.derivative)
        return _compare_model(current, screening, 0.0, fit_model, self._data, self._atom_width)


def _compare_model(
    current: Candidate,
    screening: Array,
    log_prior_odds: Array | float,
    fit_model: Callable[..., Candidate],
    *arguments: Any,
) -> Candidate:
    """Average `current` with `fit_model(*arguments)`, in rows with positive `screening` weight."""

    def average_fits(
        current: Candidate, screening: Array, prior: Array, *arguments: Any
    ) -> Candidate:
        alternative = fit_model(*arguments)
        log_odds = alternative.log_likelihood - current.log_likelihood + prior
        return average_candidates(current, alternative, screening * compute_model_weight(log_odds))

    return ops.cond_rows(
        screening > 0,
        average_fits,
        _keep_current,
        current,
        screening,
        log_prior_odds + 0 * screening,
        *arguments,
    )


def _keep_current(current: Candidate, *_: Any) -> Candidate:
    return current
