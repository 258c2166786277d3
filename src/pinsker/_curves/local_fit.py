"""A spatially adaptive fit: shrink each local polynomial detail by its neighbourhood's energy."""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import DesignPoints
from pinsker._curves.local_polynomials import Detail, PowerCoefficients, Pyramid
from pinsker._curves.noise.correlation import (
    MAX_LEVEL_COUNT,
    Correlation,
    CorrelationEstimate,
    estimate_serial_correlation,
    make_zero_correlation,
)

# A detail has a positive filter where its energy exceeds this multiple of the noise's.
ENERGY_THRESHOLD = 4.0
# A whole level is retained once its mean energy exceeds 1 by about this many standard errors.
_LEVEL_MARGIN = 18.0
# ∂λ/∂e gives 4, reduced by the averaging with neighbours; a test measures it. Its discontinuity at
# the threshold is smoothed over _THRESHOLD_WIDTH.
_STEIN_SLOPE = 2.0
_THRESHOLD_WIDTH = 0.5


class LocalFilter(NamedTuple):
    """The (rows, windows) filter of one level. Variances are in units of the detail noise."""

    filter: Array
    variance: Array
    """The expected squared error of each filtered detail."""
    dof: Array
    """The divergence of each filtered detail, including the dependence of the filter on it."""


def compute_local_filter(
    energy: Array, has_data: Array, is_retained: Array, threshold: float = ENERGY_THRESHOLD
) -> LocalFilter:
    """Return the filter for (rows, windows) `energy`, which has mean 1 under pure noise.

    `has_data` is 1 for non-empty windows, and the (rows, 1) `is_retained` is 1 to keep the whole
    level.
    """
    xp = ops.get_namespace(energy)
    padded = ops.pad(energy, 1, 1)
    local_energy = 0.5 * energy + 0.25 * (padded[:, 2:] + padded[:, :-2])
    local_shrinkage = (threshold / ops.clip_min(local_energy, threshold)) ** 2
    # Weak detail spread over a whole level passes no local threshold, so test the level too.
    window_count = ops.clip_min(ops.sum_last_axis(has_data), 1.0)
    mean_energy = ops.sum_last_axis(ops.clip_max(local_energy, 1.5 * threshold)) / window_count
    level_threshold = 1 + _LEVEL_MARGIN / xp.sqrt(window_count)
    shrinkage = local_shrinkage * (
        (1 - is_retained) * level_threshold / xp.maximum(mean_energy, level_threshold)
    )
    filters = 1 - shrinkage
    # Stein's term for the filter's own slope, 2 e ∂λ/∂e, starts at the threshold with a jump.
    slope = (
        _STEIN_SLOPE
        * shrinkage
        * ops.smooth_step((local_energy - threshold) * (1 / _THRESHOLD_WIDTH) + 0.5)
    )
    return LocalFilter(
        filters, filters + filters * shrinkage * local_energy, (filters + slope) * has_data
    )


# The mean energy of a detail of white noise, from the finest level up. It barely depends on the
# spacing of the design points; a test measures it.
NULL_ENERGY = [1.13, 0.76, 0.68, 0.65]
# Averaging the windows over a design point leaves this fraction of the variance of each.
_OVERLAP_VARIANCE_FACTOR = 0.6
# Derivatives amplify retained noise, so their threshold is higher.
_DERIVATIVE_THRESHOLD = 8.0


class PyramidAnalysis(NamedTuple):
    """The pyramid decomposition of a block of curves."""

    details: list[Detail]
    top: PowerCoefficients
    energies: list[Array]
    """The details' energies, scaled to have mean 1 under white noise of variance 1."""


class LocalFit(NamedTuple):
    """The local fit of a block, at its packed (rows, n) design points."""

    curve: Array
    output_values: Array
    """The curve, or a derivative of it."""
    variance: Array
    """The variance of `output_values`."""
    dof: Array
    covariance_dof: Array
    """The covariance of the fit with the noise, over the noise's variance."""
    level_filters: list[LocalFilter]


class LocalSmoother:
    """Shrinks each detail of a `Pyramid` over `design` by its neighbourhood's energy."""

    def __init__(self, design: DesignPoints, periodic: bool = False) -> None:
        xp = ops.get_namespace(design.x)
        x = design.x
        weights = design.weights
        length = design.x.shape[1]
        self._count = design.count
        self._wrapped_indices = None
        self._central_slice = slice(0, length)
        self._central_fraction = 1.0
        if periodic:
            # Extend by half a period at each end, so that windows wrap around.
            count = ops.clip_min(design.count, 1.0)
            margin = length // 2
            ranks = ops.arange(-margin, length + margin, x)
            self._wrapped_indices = ops.to_index(ranks % count)
            x = ops.gather(x, self._wrapped_indices) + xp.floor((ranks + 0.5) / count)
            weights = ops.gather(weights, self._wrapped_indices)
            self._central_slice = slice(margin, margin + length)
            self._central_fraction = count / ranks.shape[0]
        self._weights = weights
        self._pyramid = Pyramid(x, weights)
        self._null_energies = [NULL_ENERGY[min(j, 3)] for j in range(len(self._pyramid.levels) - 1)]

    def _apply_weights(self, values: Array) -> Array:
        return (
            values if self._wrapped_indices is None else ops.gather(values, self._wrapped_indices)
        ) * self._weights

    def analyse(self, y: Array) -> PyramidAnalysis:
        """Decompose the packed (rows, n) values `y`."""
        details, top = self._pyramid.analyse(self._apply_weights(y))
        pairs = zip(details, self._null_energies, strict=True)
        return PyramidAnalysis(
            details,
            top,
            [
                (abs(detail.energy) + ops.get_epsilon(y) ** 2) * (1 / null_energy)
                for detail, null_energy in pairs
            ],
        )

    def estimate_correlation(
        self, analysis: PyramidAnalysis, prior_odds: float
    ) -> CorrelationEstimate:
        """Estimate the serial correlation of the noise, given its prior log odds."""
        energies = analysis.energies[:MAX_LEVEL_COUNT]
        if len(energies) < 2:
            return make_zero_correlation(analysis.top[0])
        has_data = [
            level.has_data * self._central_fraction
            for level in self._pyramid.levels[: len(energies)]
        ]
        return estimate_serial_correlation(energies, has_data, prior_odds)

    def __call__(
        self,
        analysis: PyramidAnalysis,
        noise: Array,
        rho: Correlation,
        variance_ratio: Array | None = None,
        derivative: int = 0,
    ) -> LocalFit:
        """Return the fit, or its `derivative`, at the (rows, 1) `noise`.

        `variance_ratio` is each value's own variance estimate over the modelled variance.
        """
        xp = ops.get_namespace(noise)
        pyramid = self._pyramid
        spectrum = rho.compute_level_spectrum(len(pyramid.levels))
        powers = [spectrum[:, j : j + 1] for j in range(len(pyramid.levels))]
        if variance_ratio is not None:
            # A burst of counts has a large variance itself, so it faces a higher threshold.
            present = xp.astype(self._weights > 0, noise.dtype)
            variance_ratio = (
                variance_ratio
                if self._wrapped_indices is None
                else ops.gather(variance_ratio, self._wrapped_indices)
            )
            for j, mean in enumerate(pyramid.compute_window_means(variance_ratio * present)):
                powers[j] = powers[j] * ops.clip_min(mean, 1.0)

        def synthesise_filtered(threshold: float, power: int) -> tuple[Array, list[LocalFilter]]:
            level_filters = [
                compute_local_filter(
                    energy * ((1 / noise) ** 2 / powers[j]),
                    pyramid.levels[j].has_data,
                    xp.astype(self._count < 16 * 2**j, noise.dtype),
                    threshold,
                )
                for j, energy in enumerate(analysis.energies)
            ]
            filters = [level_filter.filter for level_filter in level_filters]
            curve = pyramid.synthesise(analysis.top, analysis.details, filters, power)
            return curve[:, self._central_slice], level_filters

        curve, level_filters = output_values, output_filters = synthesise_filtered(
            ENERGY_THRESHOLD, 0
        )
        scale = math.factorial(derivative) * pyramid.unit**derivative
        if derivative:
            output_values, output_filters = synthesise_filtered(_DERIVATIVE_THRESHOLD, derivative)
            output_values = output_values * scale
        contributions = [
            *(
                c.variance * null_energy
                for c, null_energy in zip(output_filters, self._null_energies, strict=True)
            ),
            xp.ones_like(noise),
        ]
        parts = zip(contributions, pyramid.levels, powers, strict=True)
        variance = pyramid.accumulate(
            [s * (w.compute_leverage(derivative) * p) for s, w, p in parts]
        )
        dof = 1.5 * ops.sum_last_axis(pyramid.levels[-1].has_data)
        covariance_dof = dof * powers[-1]
        for level_filter, null_energy, power in zip(
            level_filters, self._null_energies, powers, strict=False
        ):
            dof = dof + null_energy * ops.sum_last_axis(level_filter.dof)
            covariance_dof = covariance_dof + null_energy * ops.sum_last_axis(
                power * level_filter.dof
            )
        variance = variance[:, self._central_slice] * (
            _OVERLAP_VARIANCE_FACTOR * (scale * noise) ** 2
        )
        return LocalFit(
            curve,
            output_values,
            variance,
            dof * self._central_fraction,
            covariance_dof * self._central_fraction,
            level_filters,
        )

    def compute_leverage(self, fit: LocalFit) -> Array:
        """Return the approximate (rows, n) degrees of freedom of `fit` at each design point."""
        top = self._pyramid.levels[-1].has_data * 1.5 + 0 * fit.dof
        contributions = [
            *(
                c.filter * null_energy
                for c, null_energy in zip(fit.level_filters, self._null_energies, strict=True)
            ),
            top,
        ]
        # The windows of level j are 2^(j + 1) points apart.
        leverage = self._pyramid.accumulate([s / 2 ** (j + 1) for j, s in enumerate(contributions)])
        return leverage[:, self._central_slice]
