"""Estimate the noise model of a block of curves, as weights for the fit."""

import functools
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import get_noise_floor
from pinsker._curves.blend import NoiseDiagnostics
from pinsker._curves.design import AdditiveComponent, make_zero_component
from pinsker._curves.geometry import CurveGeometry, ValueOrder
from pinsker._curves.jumps import fit_step_function, may_have_jumps
from pinsker._curves.noise.outliers import NoiseConstraints, screen_outliers
from pinsker._curves.noise.quantisation import (
    Quantisation,
    compute_grid_residuals,
    detect_quantisation,
    estimate_count_variances,
    estimate_rounding_variance,
    has_repeats,
    make_null_quantisation,
)
from pinsker._curves.noise.residuals import PseudoResiduals, find_neighbours
from pinsker._curves.seasonality import MIN_SERIES_LENGTH, fit_seasonal_component, propose_period
from pinsker._curves.time_grid import TimeGrid
from pinsker._noise.model_selection import MIN_RESIDUAL_COUNT


class NoiseSearchOptions(NamedTuple):
    """The features to estimate."""

    robust: bool | None
    variances: bool
    """Whether to estimate the quantisation and the variance function."""
    season: bool
    jumps: bool


class NoiseEstimate(NamedTuple):
    """The noise of a block. A value has the variance noise² / (given weight · `weights`)."""

    weights: Array
    diagnostics: NoiseDiagnostics
    may_correlate: Array
    """(rows, 1): 1, or 0 where the weights have allowed for correlation already."""
    profile: Array
    """The variance to report, over noise²."""
    outlier_probability: Array
    """(rows, n), in packed order."""
    pseudo_residuals: Array
    """(rows, n), in packed order: the residuals from the neighbours' line, after any season."""
    dof: Array
    """(rows, 1): the approximate number of parameters of the variance function and the tails."""
    period: Array
    """(rows, 1): the period of the seasonal component in grid steps, or 0."""
    quantisation: Quantisation
    component: AdditiveComponent
    """The seasonal and step components, with `values` in the order of the data."""


class CurveNoiseEstimator:
    """Estimates the noise of curves whose values are sorted by `order`."""

    def __init__(
        self, geometry: CurveGeometry, order: ValueOrder, search: NoiseSearchOptions
    ) -> None:
        self._geometry = geometry
        self._order = order
        self._design = order.design
        self._search = search
        self._neighbours = find_neighbours(self._design)
        length = self._design.x.shape[1]
        self._has_components = length >= MIN_SERIES_LENGTH and not geometry.periodic
        if self._has_components and search.season:
            self._time_grid = TimeGrid(self._design)

    def __call__(
        self, y: Array, noise: Array | None, family_quantisation: Quantisation | None
    ) -> NoiseEstimate:
        """Estimate the noise of (rows, n) `y`, subject to any given `noise` and family."""
        xp = ops.get_namespace(y)
        design = self._design
        y = self._order.pack(y) * design.get_mask(0)
        quantisation = self._resolve_quantisation(y, family_quantisation)
        grid_residuals = ops.cond(
            xp.any(quantisation.step > 0),
            lambda: compute_grid_residuals(y, quantisation),
            lambda: xp.zeros_like(y),
        )
        y = y - grid_residuals
        season, residuals = self._fit_season(y)
        deseasonalised = y - season.values
        constraints, variance_ratio = self._make_constraints(y, noise, quantisation)
        screening = screen_outliers(
            deseasonalised, design, self._neighbours, residuals, constraints, self._search.robust
        )
        scales = screening.scales
        is_rounded = quantisation.rounding_step > 0

        # The variances of counts and of rounded values are absolute, and the others relative.
        is_absolute = is_rounded | (quantisation.event_size > 0)
        profile = constraints.variance * scales.profile * xp.where(is_rounded, scales.variance, 1.0)
        block = y, design.get_mask(0), quantisation.rounding_step
        rounding_white_variance, plateau_variance = ops.cond_rows(
            is_rounded, estimate_rounding_variance, lambda y, _, zero: (0 * y, zero), *block
        )
        weights = screening.weights / (profile + rounding_white_variance)
        # Constant runs would bias the spline's estimate of the noise low, so bound it below.
        constant_run_floor = (
            constraints.allows_variance_function
            * ops.smooth_step(10 * scales.zero_residual_fraction - 1)
            * scales.variance
        )
        misspecification_weight = xp.maximum(
            screening.heavy_tail_weight, scales.heteroscedasticity_weight / 2
        )
        diagnostics = NoiseDiagnostics(
            min_variance=xp.where(is_absolute, 1.0, constant_run_floor) * self._order.mean_weight,
            misspecification_weight=misspecification_weight,
            # Under heteroscedastic noise, a large residual suggests a larger local variance.
            variance_ratio=self._order.unpack(
                variance_ratio + scales.heteroscedasticity_weight * (screening.squared_z_score - 1)
            ),
            fine_scale_energy=self._order.unpack(
                scales.fine_scale_energy * ops.clip_max(2 * misspecification_weight, 1.0)
            ),
        )

        step_component = self._fit_jumps(
            deseasonalised, design.weights * weights / xp.where(is_absolute, 1.0, scales.variance)
        )
        mean_variance = (
            scales.variance
            * ops.dot(constraints.variance, design.get_mask(0))
            / ops.clip_min(design.count, 1.0)
        )
        component = AdditiveComponent(
            values=self._order.unpack(grid_residuals + season.values + step_component.values),
            output_values=season.output_values + step_component.output_values,
            variance=season.variance * mean_variance
            + step_component.variance
            + (0.0 if self._geometry.derivative else plateau_variance),
            dof=season.dof + step_component.dof,
        )
        return NoiseEstimate(
            weights=self._order.unpack(weights),
            diagnostics=diagnostics,
            may_correlate=ops.cast_mask(~is_absolute, y),
            profile=self._order.unpack(profile),
            outlier_probability=screening.outlier_probability,
            pseudo_residuals=residuals.line,
            period=xp.where(season.dof > 0, season.dof + 1, 0.0),
            dof=3 * scales.heteroscedasticity_weight + screening.heavy_tail_weight,
            quantisation=quantisation,
            component=component,
        )

    def _fit_season(self, y: Array) -> tuple[AdditiveComponent, PseudoResiduals]:
        """Return the season, and the pseudo-residuals of packed `y` minus the season."""
        geometry = self._geometry
        design = self._design
        residuals = self._neighbours.compute_residuals(y)
        if not (self._has_components and self._search.season):
            return make_zero_component(y, geometry.at), residuals
        period = propose_period(residuals.quadratic, self._time_grid)
        fit = functools.partial(fit_seasonal_component, derivative=geometry.derivative)
        season = ops.cond_rows(
            period > 0, fit, make_zero_component, y, geometry.at, design.x, design.weights, period
        )
        has_season = ops.get_namespace(y).any(period > 0)
        return season, ops.cond(
            has_season,
            lambda: self._neighbours.compute_residuals(y - season.values),
            lambda: residuals,
        )

    def _make_constraints(
        self, y: Array, noise: Array | None, quantisation: Quantisation
    ) -> tuple[NoiseConstraints, Array]:
        """Return the constraints from `quantisation` and `noise`, and the variance ratio."""
        xp = ops.get_namespace(y)
        is_count = quantisation.event_size > 0
        block = (y, self._design.weights, quantisation)
        variance, variance_ratio = ops.cond_rows(
            is_count, estimate_count_variances, lambda y, *_: (xp.ones_like(y),) * 2, *block
        )
        min_variance = ops.cast_mask(is_count, y) + quantisation.rounding_step**2 / 12
        allows_outliers = xp.ones_like(is_count)
        if noise is not None:
            min_variance = min_variance + noise**2 / self._order.mean_weight
            allows_outliers = noise > 2 * get_noise_floor(y)
        allows_variance_function = ops.cast_mask(
            self._design.count >= MIN_RESIDUAL_COUNT, y
        ) * float(self._search.variances)
        return NoiseConstraints(
            variance,
            min_variance,
            quantisation.event_size + quantisation.rounding_step,
            allows_outliers,
            allows_variance_function,
        ), variance_ratio

    def _fit_jumps(self, y: Array, precision: Array) -> AdditiveComponent:
        """Return the step component of packed (rows, n) `y` with this `precision`."""
        geometry = self._geometry
        if not (self._has_components and self._search.jumps):
            return make_zero_component(y, geometry.at)

        def fit_steps(
            y: Array, at: Array, x: Array, precision: Array, row_mask: Array
        ) -> AdditiveComponent:
            component = fit_step_function(y, at, x, precision, geometry.derivative)
            return AdditiveComponent(*(each * ops.cast_mask(row_mask, y) for each in component))

        row_mask = may_have_jumps(y, precision)
        return ops.cond_rows(
            row_mask,
            fit_steps,
            make_zero_component,
            y,
            geometry.at,
            self._design.x,
            precision,
            row_mask,
        )

    def _resolve_quantisation(
        self, y: Array, family_quantisation: Quantisation | None
    ) -> Quantisation:
        """Return the quantisation of the family if there is one, and otherwise detect it in `y`."""
        null = make_null_quantisation(y)
        present = self._design.get_mask(0)
        if family_quantisation is not None:
            return null._replace(
                event_size=null.event_size
                + family_quantisation.event_size / self._order.mean_weight,
                inverse_upper_bound=null.event_size + family_quantisation.inverse_upper_bound,
            )
        if not self._search.variances:
            return null
        return ops.cond_rows(
            has_repeats(y, present), detect_quantisation, make_null_quantisation, y, present
        )
