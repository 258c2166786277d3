"""Estimate the variance function of a curve, and detect outliers from pseudo-residuals."""

import functools
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import DesignPoints
from pinsker._curves.noise.initial_inliers import find_initial_inliers
from pinsker._curves.noise.residuals import (
    LocalRoughness,
    Neighbours,
    PseudoResiduals,
    find_neighbours,
)
from pinsker._noise.model_selection import MIN_RESIDUAL_COUNT, compute_model_weight
from pinsker._noise.outlier_mixture import fit_outlier_mixture, may_have_outliers
from pinsker._noise.robust_scale import estimate_robust_variance
from pinsker._noise.variance_function import ResidualStatistics, fit_variance_function

# Twice the log odds against a jump beside a value.
_JUMP_PENALTY = 6.0
# The minimum outlier rate on each side, with `robust=True`.
_MIN_ROBUST_RATE = 0.005
# Near sharp features, residuals are reduced by this fraction in the test for outliers.
_ROUGH_REGION_DISCOUNT = 0.35
_PASSES = 2


class NoiseConstraints(NamedTuple):
    """Prior knowledge of the noise of a value with weight 1."""

    variance: Array
    """(rows, n): the variance, up to a factor."""
    min_variance: Array
    """(rows, 1): the lower bound on that factor."""
    quantisation_step: Array
    """(rows, 1): the step of quantised values, whose tails are exponential."""
    allows_outliers: Array
    """(rows, 1): False if `noise` is 0, which rules out outliers."""
    allows_variance_function: Array
    """(rows, 1): 1 if a variance function may be fitted, and otherwise 0."""


class NoiseScales(NamedTuple):
    """The noise variance at the finest scale, relative to `NoiseConstraints.variance`."""

    variance: Array
    """(rows, 1)."""
    profile: Array
    """(rows, n): a further factor."""
    heteroscedasticity_weight: Array
    """(rows, 1): the model weight of `profile`, in [0, 1]."""
    zero_residual_fraction: Array
    """(rows, 1): the fraction of values that their neighbours predict exactly."""
    fine_scale_energy: Array
    """(rows, n): each value's energy at that scale, over its variance."""


class OutlierScreening(NamedTuple):
    """The scales and the tails of the noise."""

    scales: NoiseScales
    heavy_tail_weight: Array
    """(rows, 1): the weight of the outlier model. At 0, the next fields are 0, 1 and 1."""
    outlier_probability: Array
    weights: Array
    squared_z_score: Array
    """Each value's squared residual, over its variance if it is no outlier."""


def _select_noise_residuals(
    energy: Array, inlier_mask: Array, quantisation_step: Array
) -> tuple[Array, Array]:
    """Return the (rows, n) mask of residuals for estimating noise, and the fraction that are 0.

    Clipped or constant regions give zero residuals, which must not bias the estimate.
    """
    xp = ops.get_namespace(energy)
    is_nonzero = (energy > (16 * ops.get_epsilon(energy)) ** 2) | (quantisation_step > 0)
    nonzero_mask = inlier_mask * ops.cast_mask(is_nonzero, energy)
    zero_residual_fraction = 1 - ops.sum_last_axis(nonzero_mask) / ops.clip_min(
        ops.sum_last_axis(inlier_mask), 1.0
    )

    def include_exact_rows() -> Array:
        # A noiseless signal has non-zero residuals only at its edges, five at each.
        long_run_count = ops.dot(
            nonzero_mask * ops.shift_columns(nonzero_mask, 3), ops.shift_columns(nonzero_mask, 6)
        )
        return nonzero_mask + ops.smooth_step(20 * zero_residual_fraction - 17) * ops.smooth_step(
            3 - long_run_count / 8
        ) * (inlier_mask - nonzero_mask)

    return ops.cond(
        xp.any(zero_residual_fraction > 0.85), include_exact_rows, lambda: nonzero_mask
    ), zero_residual_fraction


def _estimate_scales(
    y: Array,
    residuals: PseudoResiduals,
    inlier_mask: Array,
    count: Array,
    constraints: NoiseConstraints,
) -> tuple[NoiseScales, Array]:
    """Return the scales of the inliers, and the (rows, n) variance of the line residuals."""
    xp = ops.get_namespace(y)
    energy = residuals.quadratic * residuals.quadratic
    inverse = 1 / constraints.variance
    mask, zero_residual_fraction = _select_noise_residuals(
        energy, inlier_mask, constraints.quantisation_step
    )
    # On a grid, the floor bounds the derivative of the roots that are taken of the energies.
    floor = ops.get_epsilon(y) ** 2 + constraints.quantisation_step**2 / 1000
    energy, coarse = ((each + floor) * inverse for each in (energy, residuals.line**2))
    statistics = ResidualStatistics(
        energy,
        coarse,
        y,
        mask,
        ops.dot(constraints.variance, mask) / ops.clip_min(ops.sum_last_axis(mask), 1.0),
    )
    allowed = constraints.allows_variance_function * ops.cast_mask(
        count >= 2 * MIN_RESIDUAL_COUNT, count
    )
    profile, heteroscedasticity_weight, typical_variance = fit_variance_function(
        statistics, count, constraints.min_variance, allowed
    )
    energy = energy / profile
    coarse = coarse / profile
    fine_variance = xp.maximum(
        estimate_robust_variance(energy, mask, start=typical_variance), constraints.min_variance
    )
    # Correlated noise is larger about a line than about a parabola.
    line_variance = xp.maximum(
        estimate_robust_variance(coarse, mask, start=1.5 * fine_variance), fine_variance
    )
    return NoiseScales(
        fine_variance,
        profile,
        heteroscedasticity_weight,
        zero_residual_fraction,
        energy * (inlier_mask / fine_variance),
    ), constraints.variance * profile * line_variance


def _standardise_residuals(
    residuals: PseudoResiduals,
    roughness: LocalRoughness,
    variance: Array,
    inlier_mask: Array,
    quantisation_step: Array,
) -> tuple[Array, Array]:
    """Return the (rows, n) z-scores, and the weight in [0, 1] that the signal is locally rough."""
    xp = ops.get_namespace(variance)
    line_sum_squares = roughness.line_sum_squares / variance
    # Scatter among the neighbours counts as signal once that is a likelier cause than noise.
    rough_fraction = (
        ops.dot(ops.smooth_step(line_sum_squares * 0.05 - 0.8), inlier_mask) + 0.3
    ) / ops.clip_min(ops.sum_last_axis(inlier_mask), 1.0)
    roughness_weight = ops.smooth_step(
        line_sum_squares * (1 / 6) + (2 * xp.log(rough_fraction) - 1) / 6
    )
    # Counts have exponential tails, so add the linear term of Bernstein's inequality.
    variance = variance + quantisation_step / 2 * abs(residuals.line)
    line_z = residuals.line / xp.sqrt(variance)
    z = line_z + roughness_weight * (
        residuals.quadratic / xp.sqrt(variance + roughness.curvature_variance) - line_z
    )
    # A value that agrees with one side may be beside a jump.
    max_z = xp.sqrt(roughness.one_sided_sum_squares / variance + _JUMP_PENALTY)
    return xp.minimum(xp.maximum(z, -max_z), max_z), roughness_weight


def screen_outliers(
    y: Array,
    design: DesignPoints,
    neighbours: Neighbours,
    residuals: PseudoResiduals,
    constraints: NoiseConstraints,
    robust: bool | None,
) -> OutlierScreening:
    """Return the noise scales and outliers of packed (rows, n) `y`."""
    xp = ops.get_namespace(y)
    present = design.get_mask(0)
    count = design.count
    scales, variance = _estimate_scales(y, residuals, present, count, constraints)
    ones = xp.ones_like(y)
    null_screening = OutlierScreening(
        scales, 0 * scales.heteroscedasticity_weight, xp.zeros_like(y), ones, ones
    )
    if robust is False:
        return null_screening

    def test_isolated_outliers(
        row_mask: Array,
        y: Array,
        neighbours: Neighbours,
        residuals: PseudoResiduals,
        *arguments: Array,
    ) -> Array:
        z, roughness_weight = _standardise_residuals(
            residuals, neighbours.measure_roughness(y), *arguments
        )
        # An outlier makes only its own neighbours look sharp. A wider sharp stretch is signal, and
        # its large residuals are weaker evidence of outliers.
        nearby_roughness = functools.reduce(
            xp.maximum, (ops.shift_columns(roughness_weight, k) for k in (-5, -4, -3, 3, 4, 5))
        )
        z = z * (1 - _ROUGH_REGION_DISCOUNT * xp.maximum(roughness_weight, nearby_roughness))
        return ops.cast_mask(row_mask, y) * compute_model_weight(
            fit_outlier_mixture(z, arguments[1]).log_odds
        )

    heavy_tail_weight = ones[:, :1]
    if not robust:
        row_mask = may_have_outliers(residuals.line * residuals.line / variance, count)
        block = row_mask, y, neighbours, residuals, variance, present, constraints.quantisation_step
        heavy_tail_weight = ops.cond_rows(
            row_mask, test_isolated_outliers, lambda _, y, *arguments: 0 * y[:, :1], *block
        )
    # Where outliers are so many that they set the scale, the clean values show as a spike at 0.
    small_residual_excess = (
        ops.dot(ops.clipped_exp(scales.fine_scale_energy * -12.0), present) - 0.21 * count
    )
    has_dense_outliers = (
        (small_residual_excess > 0.9 * xp.sqrt(count) + 0.01 * count)
        & (constraints.quantisation_step == 0)
        & (scales.zero_residual_fraction < 0.05)
    )
    row_mask = (
        ((heavy_tail_weight > 0) | has_dense_outliers)
        & (count >= MIN_RESIDUAL_COUNT)
        & constraints.allows_outliers
    )
    block = null_screening, heavy_tail_weight, row_mask, y, design.x, design.weights, constraints
    return ops.cond_rows(
        row_mask,
        functools.partial(_run_forward_search, rate=_MIN_ROBUST_RATE if robust else 0.0),
        lambda null_screening, *_: null_screening,
        *block,
    )


def _run_forward_search(
    null_screening: OutlierScreening,
    heavy_tail_weight: Array,
    row_mask: Array,
    y: Array,
    x: Array,
    weights: Array,
    constraints: NoiseConstraints,
    rate: float,
) -> OutlierScreening:
    """Run a forward search from clear inliers, adding the values that they predict.

    Clustered outliers would otherwise mask each other. `rate` is the minimum outlier rate.
    """
    design = DesignPoints(x, weights, is_complete=True)
    present = design.get_mask(0)

    def update_inliers(state: OutlierScreening) -> OutlierScreening:
        inlier_mask = ops.cast_mask(state.outlier_probability < 0.5, y) * present
        neighbours = find_neighbours(design, inlier_mask)
        residuals = neighbours.compute_residuals(y)
        scales, variance = _estimate_scales(y, residuals, inlier_mask, design.count, constraints)
        z, _ = _standardise_residuals(
            residuals,
            neighbours.measure_roughness(y),
            variance,
            inlier_mask,
            constraints.quantisation_step,
        )
        mixture = fit_outlier_mixture(z, present)
        return OutlierScreening(
            scales, state.heavy_tail_weight, mixture.outlier_probability, mixture.weights, z * z
        )

    initial_inliers = find_initial_inliers(
        y, design, null_screening.scales.profile * constraints.variance, rate
    )
    last = ops.fori_loop(
        _PASSES, update_inliers, null_screening._replace(outlier_probability=1 - initial_inliers)
    )
    # Many outliers mask each other in the first test, so the search's count also decides.
    dense_outlier_weight = ops.smooth_step(
        (ops.sum_last_axis(last.outlier_probability) - 0.04 * design.count) / 2 - 1
    )
    heavy_tail_weight = ops.get_namespace(y).maximum(
        heavy_tail_weight, dense_outlier_weight
    ) * ops.cast_mask(row_mask, y)

    def interpolate(old: Array, new: Array) -> Array:
        return (1 - heavy_tail_weight) * old + heavy_tail_weight * new

    return OutlierScreening(
        NoiseScales(*map(interpolate, null_screening.scales, last.scales)),
        heavy_tail_weight,
        *map(interpolate, null_screening[2:], last[2:]),
    )
