"""Model the error of an approximate PSF as additional noise.

A relative error δ in the shape of the PSF changes H(ω) by about δ |ω| |∇H|. The scene passes
through that error as coloured noise, which is detectable near the zeros of H.
"""

import math

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import (
    FourierBasis,
    WienerFilter,
    align_with_axis,
    compute_squared_modulus,
    expand_rows,
)
from pinsker._images.prior import PriorEstimator, ScenePrior
from pinsker._noise.model_selection import compute_model_average

_RELATIVE_ERRORS = np.array([0.02, 0.05, 0.1, 0.2])
# The prior was fitted with δ = 0. So each model is averaged over these multiples of the scene and
# noise spectra, and the models with δ = 0 also over these additional powers of |ω|².
_SCENE_SCALES = np.exp(np.linspace(-1.2, 0.6, 5))
_NOISE_SCALES = np.exp([-2.4, -1.8, -1.3, -0.9, -0.6, -0.3, 0.0])
_EXPONENT_OFFSETS = (0.0, 0.6, 1.2)
# The log likelihood per observation that δ > 0 must gain, since no scene is exactly a power law.
_PENALTY_PER_OBSERVATION = 0.004
_MIN_GRID_SIZE = 256


def add_psf_error(
    wiener: WienerFilter, psf: Array, estimator: PriorEstimator, prior: ScenePrior
) -> WienerFilter:
    """Return `wiener` with the estimated error of `psf` added to its noise spectrum."""
    basis = wiener.basis
    if max(psf.shape) < 3 or math.prod(basis.shape) < _MIN_GRID_SIZE:
        return wiener
    error_spectrum = _compute_sensitivity(basis, psf) * wiener.scene_spectrum
    signal_spectrum = basis.squared_gain * wiener.scene_spectrum
    squared_error = _estimate_squared_error(
        prior.binned_power / prior.noise.level**2,
        estimator.bin_counts,
        estimator.pool_spectrum(basis.get_positive_frequency()),
        estimator.pool_spectrum(signal_spectrum / wiener.noise_spectrum),
        estimator.pool_spectrum(error_spectrum / wiener.noise_spectrum),
    )
    if not ops.may_be_true(squared_error > 0):
        return wiener
    error_spectrum = expand_rows(squared_error, error_spectrum) * error_spectrum
    return WienerFilter(basis, wiener.scene_spectrum, wiener.noise_spectrum + error_spectrum)


def _compute_sensitivity(basis: FourierBasis, psf: Array) -> Array:
    """Return (1, *half_grid) |ω|² |∇H|², saturated where δ = 0.1 would decorrelate H."""
    xp = ops.get_namespace(psf)
    squared_gradient = 0.0
    second_moment = 0.0
    for axis, size in enumerate(psf.shape, 1):
        coordinates = align_with_axis(ops.arange(0, size, psf), axis, psf.ndim)[0, ...]
        coordinates = coordinates - xp.sum(coordinates * abs(psf))
        derivative = basis.compute_transfer_function(coordinates * psf)
        squared_gradient = squared_gradient + compute_squared_modulus(derivative)
        second_moment = second_moment + xp.sum(coordinates**2 * abs(psf))
    saturation = 1 + 0.01 * second_moment * basis.squared_frequency
    return basis.squared_frequency * squared_gradient / saturation


def _estimate_squared_error(
    power: Array, counts: Array, squared_frequency: Array, snr: Array, error_spectrum: Array
) -> Array:
    """Return the (rows, 1) posterior mean of δ², from arguments of shape (1 or rows, bins).

    Each bin of `power` sums `counts` squares with the variance 1 + `snr` + δ² `error_spectrum`.
    """
    xp = ops.get_namespace(power)
    signal_dof = counts * snr / (1 + snr) + 1e-9
    mean_log_frequency = ops.dot(signal_dof, xp.log(squared_frequency)) / ops.sum_last_axis(
        signal_dof
    )
    relative_frequency = squared_frequency / xp.exp(mean_log_frequency)
    # Each model is a linear combination of the noise, the PSF error and one of these spectra.
    scene_spectra = [snr * relative_frequency**offset for offset in _EXPONENT_OFFSETS]
    components = xp.stack([xp.ones_like(snr), error_spectrum, *scene_spectra], axis=1)
    selectors = np.eye(len(_EXPONENT_OFFSETS))
    models = [(0.0, selector) for selector in selectors]
    models += [(error**2, selectors[0]) for error in _RELATIVE_ERRORS]
    coefficients = [
        [noise_scale, scene_scale * squared_error, *scene_scale * selector]
        for squared_error, selector in models
        for scene_scale in _SCENE_SCALES
        for noise_scale in _NOISE_SCALES
    ]
    variances = ops.matmul(ops.constant(np.array(coefficients), power), components)
    log_determinant = ops.dot(xp.log(variances), counts[:, None, :])
    deviance = log_determinant + ops.dot(1 / variances, power[:, None, :])
    log_likelihoods = xp.reshape(deviance / -2, (power.shape[0], len(models), -1))
    log_likelihoods = ops.logsumexp(log_likelihoods)[..., 0]
    weights, model_weight = compute_model_average(
        log_likelihoods[:, len(_EXPONENT_OFFSETS) :],
        ops.logsumexp(log_likelihoods[:, : len(_EXPONENT_OFFSETS)]),
        -5 - _PENALTY_PER_OBSERVATION * ops.sum_last_axis(counts),
    )
    return model_weight * ops.dot(weights, ops.constant(_RELATIVE_ERRORS**2, power))
