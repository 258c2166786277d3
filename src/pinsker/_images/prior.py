"""Estimate the noise level of blurred images and the spectrum of their scenes (Whittle's fit)."""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.evidence import BayesianAverage
from pinsker._core.model import Noise, get_noise_floor
from pinsker._core.noise import NoiseExcess, has_excess_residual, resolve_noise
from pinsker._images.fourier import (
    FourierBasis,
    WienerFilter,
    compute_squared_modulus,
    expand_rows,
    flatten_images,
    select_maximum,
)
from pinsker._images.power_laws import EXPONENTS_BY_KAPPA, PowerLawBank
from pinsker._images.spectral_lines import SpectralLines

# With scattered pixels, the minimum ratio of the noise variance to the effective variance. Less
# noise cannot be distinguished from the interpolation error.
_MIN_NOISE_FRACTION = 0.01
# The maximum ratio of the noise variance to the mean power in a bin of over 30 observations. It
# allows for an approximate noise spectrum.
_MAX_NOISE_RATIO = 4.0


class ScenePrior(NamedTuple):
    """The scene spectrum c / Π (κ + |ω|²)^q and the noise of each image."""

    log_scale: Array
    """(rows, 1): log c."""
    exponents: Array
    """(rows, kappas): q for each κ in `EXPONENTS_BY_KAPPA`."""
    noise: Noise
    log_evidence: Array
    binned_power: Array
    """(rows, bins): the periodogram of the whitened data, summed in bins."""


class NoiseConstraints(NamedTuple):
    """What is known of the noise before Whittle's fit. Fields are (rows, 1) unless stated."""

    given_level: Array | None
    min_level: Array
    energy_fraction: Array | float
    """The noise energy of an imputed image, over that of one with no holes."""
    has_holes: Array
    spectrum: Array | None
    """(rows, *half_grid): the noise spectrum, or None for white noise."""
    patch_level: Array | None
    """The level that the patch model estimated."""
    patch_level_weight: Array | float
    """From 0 to 1: the weight of `patch_level` against the level from Whittle's fit."""
    lines: SpectralLines | None
    """The part of the data that is neither noise nor a power law."""


class PriorEstimator:
    """Averages the priors of a `PowerLawBank` by their evidence.

    Parameters
    ----------
    basis
        The grid and the transfer function.
    bank
        The priors on that grid.
    keeps_given_noise
        Whether a given noise level is used even if the data refute it.
    """

    def __init__(self, basis: FourierBasis, bank: PowerLawBank, keeps_given_noise: bool) -> None:
        self._basis = basis
        self._bank = bank
        self._keeps_given_noise = keeps_given_noise
        self._all_pass_weight = flatten_images(basis.compute_all_pass_weight())
        self.observation_count = bank.white_priors.observation_count
        self.bin_counts = bank.counts

    def estimate_prior(self, images: Array, constraints: NoiseConstraints) -> ScenePrior:
        """Return the posterior mean of the parameters, for (rows, *grid) `images`."""
        xp = ops.get_namespace(images)
        bank = self._bank
        priors = bank.white_priors
        power = compute_squared_modulus(self._basis.analyse(images))
        log_jacobian = 0.0
        if constraints.lines is not None:
            power = constraints.lines.remove_from_periodogram(power, bank.observed_fraction)
            log_fraction = flatten_images(xp.log(constraints.lines.compute_background_fraction()))
            log_jacobian = ops.dot(log_fraction, bank.multiplicity) * (bank.observed_fraction / -2)
        power = flatten_images(power) * bank.multiplicity
        if constraints.spectrum is not None:
            spectrum = flatten_images(constraints.spectrum)
            log_spectrum = bank.average_in_bins(xp.log(spectrum))
            power = power / spectrum
            priors = bank.make_coloured_priors(log_spectrum)
            log_jacobian = log_jacobian + ops.dot(log_spectrum, bank.counts) / 2
        power = bank.sum_in_bins(power) / constraints.energy_fraction
        residuals = priors.compute_residuals(power, 0.0)
        free_level = BayesianAverage([priors], [residuals], None).noise.level
        variance_deficit = ops.clip_min(constraints.min_level**2 - free_level**2, 0.0)
        residuals = residuals + variance_deficit * priors.noise_dof
        given_level, excess = self._check_given_level(constraints, free_level, power)
        average, noise = resolve_noise([priors], [residuals], given_level, excess)
        log_evidence = average.log_evidence() - log_jacobian
        if given_level is None and constraints.patch_level is not None:
            noise = self._blend_patch_level(noise, constraints, power)
            average = BayesianAverage([priors], [residuals], noise.level)
        exponents = [
            average.mean([bank.exponents * ops.cast_mask(abs(bank.kappas - kappa) < 0.01, power)])
            for kappa in EXPONENTS_BY_KAPPA
        ]
        log_scale = average.mean([bank.log_scales])
        return ScenePrior(log_scale, xp.concat(exponents, axis=-1), noise, log_evidence, power)

    def _check_given_level(
        self, constraints: NoiseConstraints, free_level: Array, binned_power: Array
    ) -> tuple[Array | None, NoiseExcess | None]:
        """Return the given noise level within its bounds, and whether the data may refute it."""
        if constraints.given_level is None:
            return None, None
        xp = ops.get_namespace(free_level)
        is_noiseless = constraints.given_level <= get_noise_floor(constraints.given_level)
        level = xp.maximum(constraints.given_level, constraints.min_level)
        # The error of an unconverged imputation is noise, and must not be fitted as scene.
        level = xp.where(constraints.has_holes & (free_level > 10 * level), free_level, level)
        if self._keeps_given_noise:
            return level, None
        has_excess = self._has_stopband_excess(level, binned_power) & ~is_noiseless
        return level, NoiseExcess(xp.zeros_like(has_excess), has_excess)

    def _has_stopband_excess(self, level: Array, binned_power: Array) -> Array:
        """Test `level` in the bins where a white scene with all the data's power has SNR < 1."""
        bank = self._bank
        total_gain = ops.sum_last_axis(bank.squared_gain * bank.counts)
        snr = bank.squared_gain * (ops.sum_last_axis(binned_power) / total_gain) / level**2
        stopband = ops.cast_mask(snr < 1, snr)
        residual = ops.sum_last_axis(stopband * binned_power / (1 + snr))
        return has_excess_residual(level, residual, ops.sum_last_axis(stopband * bank.counts))

    def _blend_patch_level(
        self, noise: Noise, constraints: NoiseConstraints, binned_power: Array
    ) -> Noise:
        """Move `noise` towards the level of the patch model, by its weight."""
        xp = ops.get_namespace(noise.level)
        weight = constraints.patch_level_weight
        # Under a blur the level may only rise, since underestimated noise is amplified as signal.
        min_level = xp.maximum(noise.level * (1 - self._all_pass_weight), constraints.min_level)
        # No bin can hold much less power than the noise alone.
        counts = self._bank.counts + 1e-6
        bounds = binned_power / counts * _MAX_NOISE_RATIO
        max_level = ops.safe_sqrt(-select_maximum(xp.where(counts > 30, -bounds, -1e3)))
        patch_level = xp.maximum(xp.minimum(constraints.patch_level, max_level), min_level)
        level = noise.level * (patch_level / noise.level) ** weight
        variance = noise.variance + weight * (level**2 - noise.variance)
        return Noise(level, variance, xp.where(weight > 0.5, 0, noise.status))

    def estimate_prior_with_holes(
        self, imputed: Array, constraints: NoiseConstraints, wiener: WienerFilter, density: Array
    ) -> ScenePrior:
        """Return `estimate_prior` for images that were `imputed` under `wiener`.

        By the coherent potential approximation, data with the (rows, 1) sampling `density` act as
        complete data with f times the noise variance: f = 1 + (1 − density) / mean(1 / (f + SNR)).
        """
        xp = ops.get_namespace(imputed)
        basis = self._basis
        snr = basis.squared_gain * wiener.scene_spectrum / wiener.noise_spectrum
        binned_snr = self.pool_spectrum(snr)
        bin_weights = self.bin_counts / ops.sum_last_axis(self.bin_counts)
        inflation = ops.fori_loop(
            20,
            lambda factor: 1 + (1 - density) / ops.dot(bin_weights, 1 / (factor + binned_snr)),
            1 / density + 0 * binned_snr[:, :1],
        )
        given_level, patch_level = (
            None if level is None else level * xp.sqrt(inflation)
            for level in (constraints.given_level, constraints.patch_level)
        )
        effective_data = basis.filter(imputed, (expand_rows(inflation, snr) + snr) / (1 + snr))
        effective_constraints = constraints._replace(
            given_level=given_level,
            patch_level=patch_level,
            energy_fraction=constraints.energy_fraction / density,
        )
        prior = self.estimate_prior(effective_data, effective_constraints)
        if given_level is None:
            updated = self.make_wiener_filter(prior, constraints.spectrum)
            residual_dof = basis.average_spectrum(updated.precision * updated.noise_spectrum)
            noise_fraction = 1 - (1 - density) / flatten_images(residual_dof)
            inflation = 1 / ops.clip_min(noise_fraction, _MIN_NOISE_FRACTION)
        noise = prior.noise._replace(
            level=prior.noise.level / xp.sqrt(inflation), variance=prior.noise.variance / inflation
        )
        return prior._replace(log_scale=prior.log_scale + xp.log(inflation), noise=noise)

    def pool_spectrum(self, spectrum: Array) -> Array:
        """Return the (rows, bins) geometric means of a (rows, *half_grid) `spectrum`."""
        xp = ops.get_namespace(spectrum)
        log_spectrum = xp.log(flatten_images(spectrum) + ops.get_smallest_normal(spectrum))
        return xp.exp(self._bank.average_in_bins(log_spectrum))

    def make_wiener_filter(self, prior: ScenePrior, noise_spectrum: Array | None) -> WienerFilter:
        """Return the filter for `prior`, and for white noise if `noise_spectrum` is None."""
        basis = self._basis
        squared_frequency = basis.get_positive_frequency()
        xp = ops.get_namespace(squared_frequency)
        log_spectrum = expand_rows(prior.log_scale, squared_frequency)
        for index, kappa in enumerate(EXPONENTS_BY_KAPPA):
            if not index or ops.may_be_true(prior.exponents[:, index] > 0):
                exponent = expand_rows(prior.exponents[:, index], log_spectrum)
                log_spectrum = log_spectrum - exponent * xp.log(kappa + squared_frequency)
        # The mean of the scene has a flat prior, unless the PSF sums to 0.
        is_observed_dc = (basis.squared_frequency == 0) & (basis.squared_gain > 1e-8)
        log_spectrum = log_spectrum + 200 * ops.cast_mask(is_observed_dc, log_spectrum)
        max_log_spectrum = -0.4 * math.log(ops.get_smallest_normal(log_spectrum))
        spectrum = ops.clipped_exp(ops.clip_max(log_spectrum, max_log_spectrum))
        return WienerFilter(basis, spectrum, 1.0 if noise_spectrum is None else noise_spectrum)
