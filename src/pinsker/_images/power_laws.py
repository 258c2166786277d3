"""The bank of Gaussian priors for a blurred scene.

Each prior sets the scene's power spectrum to c / (κ + |ω|²)^q times the noise variance: a power law
if κ = 0, and otherwise a Matérn spectrum. Frequencies with similar |H| and |ω| are pooled in a bin,
so the cost of the search does not depend on the size of the image.
"""

import math

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.priors import GaussianPriors
from pinsker._images.fourier import FourierBasis, flatten_images

EXPONENTS_BY_KAPPA = {
    0.0: [0.0, 0.6, 1.0, 1.25, 1.5, 1.8, 2.2, 3.0, 4.5],
    0.15: [3.5, 8.0],
    1.5: [7.0, 14.0],
}
"""The values of q for each κ."""
_GAIN_BIN_COUNT = 30
_FREQUENCY_BIN_COUNT = 20
_MIN_SQUARED_GAIN = 1e-15


class PowerLawBank:
    """The K priors, evaluated in bins of the d frequencies.

    `observed_fraction` is the fraction of the grid of `basis` that the frame occupies.

    Attributes
    ----------
    multiplicity
        (1, d): the multiplicity of each frequency, which is 0 at DC.
    white_priors
        The priors for white noise.
    counts, squared_gain
        (1, bins): the number of observations, and the geometric mean of |H|², in each bin.
    log_scales, kappas, exponents
        (1, K): log c, κ and q of each prior.
    """

    def __init__(self, basis: FourierBasis, observed_fraction: float) -> None:
        xp = ops.get_namespace(basis.squared_gain)
        squared_gain = flatten_images(basis.squared_gain)
        squared_frequency = flatten_images(basis.get_positive_frequency())
        min_squared_frequency = basis.min_squared_frequency
        max_squared_frequency = 4.0 * len(basis.shape)
        non_dc_mask = ops.cast_mask(basis.squared_frequency > 0, squared_gain)
        self.multiplicity = flatten_images(non_dc_mask * basis.multiplicity)
        self.observed_fraction = observed_fraction
        log_gain = xp.log(squared_gain + _MIN_SQUARED_GAIN)
        log_frequency = xp.log(squared_frequency)
        log_range = math.log(max_squared_frequency / min_squared_frequency) + 1e-3
        # Most frequencies have a high |ω| and a high |H|, so the bins are narrowest there.
        attenuation = abs(log_gain / math.log(_MIN_SQUARED_GAIN)) ** 0.75
        wavelength = (abs(math.log(max_squared_frequency) - log_frequency) / log_range) ** 0.7
        gain_bins = _assign_bins(attenuation, _GAIN_BIN_COUNT)
        frequency_bins = _assign_bins(wavelength, _FREQUENCY_BIN_COUNT)
        is_pooled = squared_gain.shape[1] > _GAIN_BIN_COUNT * _FREQUENCY_BIN_COUNT
        self._bins = (
            (gain_bins * _FREQUENCY_BIN_COUNT + frequency_bins)[0, :] if is_pooled else None
        )
        self.counts = self.sum_in_bins(self.multiplicity * observed_fraction)
        log_gain = self.average_in_bins(log_gain)
        log_frequency = self.average_in_bins(log_frequency)
        self.squared_gain = xp.exp(log_gain)

        parameters = np.concatenate(
            [
                _make_parameter_grid(kappa, exponent, min_squared_frequency)
                for kappa, exponents in EXPONENTS_BY_KAPPA.items()
                for exponent in exponents
            ],
            axis=1,
        )
        self.log_scales, self.kappas, self.exponents = (
            ops.constant(row[None, :], squared_gain) for row in parameters
        )
        log_decay = self.exponents.mT * xp.log(self.kappas.mT + xp.exp(log_frequency))
        self._log_snr = self.log_scales.mT + log_gain - log_decay
        self.white_priors = GaussianPriors(self._log_snr, self.counts, 0)
        self._log_complement = xp.log(self.white_priors.complement)

    def sum_in_bins(self, values: Array) -> Array:
        """Sum (rows, d) `values` to (rows, bins). If d is small, each frequency is its own bin."""
        if self._bins is None:
            return values
        return ops.sum_by_bin(values, self._bins, _GAIN_BIN_COUNT * _FREQUENCY_BIN_COUNT)

    def average_in_bins(self, values: Array) -> Array:
        """Average (rows, d) `values` to (rows, bins), weighted by their multiplicity."""
        counts = self.multiplicity * self.observed_fraction
        return self.sum_in_bins(counts * values) * ops.safe_divide(1.0, self.counts)

    def fit_spectrum(self, power: Array) -> Array:
        """Return the (rows, d) spectrum of scene plus white noise that best fits `power`."""
        xp = ops.get_namespace(power)
        priors = self.white_priors
        residuals = priors.compute_residuals(self.average_in_bins(power) * self.counts, 0.0)
        log_variances = xp.log(residuals / priors.observation_count)
        weights = ops.softmax(priors.log_normaliser - log_variances * priors.observation_count / 2)
        log_spectrum = ops.dot(weights, log_variances) - ops.matmul(weights, self._log_complement)
        spectrum = xp.exp(log_spectrum)
        return spectrum if self._bins is None else ops.take(spectrum, self._bins)

    def make_coloured_priors(self, log_noise_spectrum: Array) -> GaussianPriors:
        """Return the priors for data that were whitened by (rows, bins) `log_noise_spectrum`."""
        counts = self.counts + 0 * log_noise_spectrum
        return GaussianPriors(self._log_snr - log_noise_spectrum[:, None, :], counts, 0)


def _make_parameter_grid(kappa: float, exponent: float, min_squared_frequency: float) -> Array:
    """Return the (3, k) NumPy array of log c, κ and q for one spectral shape."""
    if kappa:
        log_scales = np.r_[0:24:0.75, 24:45:2] + exponent * math.log(kappa)
    else:
        min_log_scale = exponent * math.log(min_squared_frequency) - 4
        log_scales = np.r_[np.linspace(min_log_scale, 11, 40), 11.7:21:0.7, 22:40:2]
    return np.stack(np.broadcast_arrays(log_scales, kappa, exponent))


def _assign_bins(values: Array, bin_count: int) -> Array:
    """Return the index of each value among `bin_count` equal bins of [0, 1]."""
    return ops.to_index(ops.clip_max(ops.clip_min(values * bin_count, 0.0), bin_count - 0.5))
