"""Estimate ARMA(1, 1) serial correlation from the robust detail energy at each scale.

Under correlated noise the energy rises with scale to a plateau. A signal adds a power law, or a
peak if it oscillates; the robust energy ignores its edges and spikes. Each pair of noise and signal
models predicts the energies, and is weighted by its marginal likelihood.
"""

import functools
from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import get_noise_floor
from pinsker._noise.model_selection import compute_model_weight
from pinsker._noise.robust_scale import estimate_robust_variance


class Correlation(NamedTuple):
    """Unit-variance noise with the correlation lag_one · decay^(k − 1) at lag k."""

    lag_one: Array
    decay: Array

    def compute_spectrum(self, frequency: Array) -> Array:
        """Return the spectral density at `frequency`, in radians per sample."""
        cosine = ops.get_namespace(frequency).cos(frequency)
        decay = self.decay
        return 1 + 2 * self.lag_one * (cosine - decay) / (1 + decay**2 - 2 * decay * cosine)

    def compute_level_spectrum(self, levels: int) -> Array:
        """Return the (..., levels) mean spectrum over each `Pyramid` level, finest first."""
        # A test measures these peaks, in radians a step.
        peaks = ops.constant(
            [2.15, 0.97, *(1.9 / 2**j for j in range(2, levels))][:levels], self.lag_one
        )
        return sum(self.compute_spectrum(k * peaks) for k in (0.65, 1.0, 1.5)) / 3

    def compute_innovation_variance(self) -> Array:
        """Return the variance of e_i − decay · e_(i−1)."""
        return 1 + self.decay * (self.decay - 2 * self.lag_one)

    def whiten_sum_squares(self, squares: Array, lag_products: Array) -> Array:
        """Return the whitened sum of squares, from Σ e_i² and Σ e_i e_(i+1)."""
        return (
            (1 + self.decay**2) * squares - 2 * self.decay * lag_products
        ) / self.compute_innovation_variance()

    def compute_third_difference_variance(self) -> Array:
        """Return the variance of third differences, relative to that under white noise."""
        return 1 - self.lag_one * (15 - 6 * self.decay + self.decay**2) / 10


MAX_LEVEL_COUNT = 8
# A level has about one degree of freedom for each window. This cap allows for model error.
_MAX_LEVEL_DOF = 1000
# Log prior penalties. _MASKED_PLATEAU_PENALTY: for correlated noise whose plateau lies under the
# signal. _SATURATED_PENALTY: for each level of a signal with unconstrained energies.
# _SPARSITY_PENALTY: for any correlation, per unit of log(mean energy / robust energy).
_MASKED_PLATEAU_PENALTY = 8.0
_SATURATED_PENALTY = 3.0
_SPARSITY_PENALTY = 1.2


class _ModelBank(NamedTuple):
    """The products of M noise models, the first of them white, and S signal models."""

    precisions: Array
    """(levels, M · S): one over the energies, up to a factor."""
    log_energies: Array
    log_prior: Array
    """(M, S)."""
    lag_one: Array
    decay: Array


def _make_signal_energies(levels: int) -> tuple[Array, Array]:
    """Return (S, levels) signal energies relative to the finest-level noise, and their prior."""
    j = np.arange(levels)
    power_laws = [
        2 ** (q * (j - start)) for q in (2, 3, 4.5, 7) for start in np.arange(-2, levels + 0.6, 0.5)
    ]
    # At scales above its width a peak's energy is constant, and a wave's falls away.
    peaks = [
        size / (2.0 ** (-rise * (j - top)) + 2.0 ** (fall * (j - top)))
        for rise, fall in ((7, 4), (3.5, 3), (5, 0))
        for top in np.arange(0.5 if fall else 2, levels, 0.5)
        for size in 5.0 ** np.arange(1, 6)
    ]
    return np.array(power_laws + peaks), np.repeat(
        [0.8 / len(power_laws), 0.2 / len(peaks)], [len(power_laws), len(peaks)]
    )


@functools.cache
def _make_model_bank(levels: int) -> _ModelBank:
    # AR(1) noise, and noise that a short filter has smoothed further.
    """Return the expected energies and log prior of every model, for this number of `levels`."""
    ar_decays = np.tanh(np.r_[-11:-1:2, 2:10, 10:25:2] / 10)
    arma_decays = np.tanh(np.arange(0, 15, 2) / 10)
    decay = np.r_[0, ar_decays, arma_decays, arma_decays]
    lag_one = decay + (1 - decay) * np.repeat(
        [0, 0.25, 0.43], [1 + ar_decays.size, *[arma_decays.size] * 2]
    )
    # Noise with a decay near 1 can mimic any trend, so it gets less prior probability.
    noise_prior = (1 - decay[1:] ** 2) ** 1.5 * np.where(lag_one > decay, 0.2, 1)[1:]
    noise = Correlation(lag_one[:, None], decay[:, None])
    shapes, prior = _make_signal_energies(levels)
    spectra = noise.compute_level_spectrum(levels)[:, None, :]
    signals = spectra[..., :1] * shapes
    # Correlated noise differs from a random walk only where it levels off. If the signal hides
    # that, it is safer to take all for signal.
    is_plateau_visible = (
        spectra > 0.4 * noise.compute_spectrum(np.zeros(1))[..., None]
    ) & np.logical_and.accumulate(signals < spectra, axis=-1)
    is_masked = ~is_plateau_visible.any(axis=-1) & (lag_one != 0)[:, None]
    log_prior = (
        np.log(np.outer(np.r_[1, noise_prior / noise_prior.sum()], prior))
        - _MASKED_PLATEAU_PENALTY * is_masked
    )
    energies = np.reshape(spectra + signals, (-1, levels)).T
    return _ModelBank(1 / energies, np.log(energies), log_prior, lag_one[1:], decay[1:])


class CorrelationEstimate(NamedTuple):
    """The serial correlation estimated for a block. Each field is (rows, 1)."""

    correlation: Correlation
    smoothness_weight: Array
    """The weight of the correlated model in [0, 1]; 0 for a curve with edges or peaks."""


def estimate_serial_correlation(
    energies: list[Array], has_data: list[Array], prior_odds: float
) -> CorrelationEstimate:
    """Estimate the correlation from the (rows, windows) `energies` of each level.

    It is 0 unless its posterior odds are high. `has_data` is 1 for non-empty windows, and
    `prior_odds` is a logarithm.
    """
    xp = ops.get_namespace(energies[0])
    pairs = list(zip(energies, has_data, strict=True))
    robust_energies = xp.concat([estimate_robust_variance(e, f, 2) for e, f in pairs], axis=-1)
    window_counts = ops.clip_min(
        xp.concat([ops.sum_last_axis(f) for f in has_data], axis=-1), 2.001
    )
    level_dof = 1 / (1 / (window_counts - 2) + 1 / _MAX_LEVEL_DOF)
    # A curve with edges or peaks is likely to have weak detail all along it too.
    means = (
        xp.concat([ops.dot(e, f) for e, f in pairs[:5]], axis=-1)
        / window_counts[:, : len(pairs[:5])]
    )
    sparsity = ops.sum_last_axis(
        xp.log(ops.clip_min(means / robust_energies[:, : means.shape[1]], 1.0))
    )
    # Any correlation that matters shows between the two finest levels.
    z = abs(xp.log(robust_energies[:, 1:2] / robust_energies[:, :1])) / xp.sqrt(
        ops.sum_last_axis(2 / level_dof[:, :2])
    )
    screening_weight = ops.smooth_step(z + prior_odds / 2 - 2.6 - sparsity / 5)

    def average_models(
        robust_energies: Array, level_dof: Array, sparsity: Array, screening_weight: Array
    ) -> CorrelationEstimate:
        bank = _ModelBank(
            *(ops.constant(table, robust_energies) for table in _make_model_bank(len(energies)))
        )
        residuals = (
            ops.matmul(robust_energies * level_dof, bank.precisions)
            + get_noise_floor(robust_energies) ** 2
        )
        log_likelihoods = (
            ops.matmul(level_dof, bank.log_energies)
            + ops.sum_last_axis(level_dof) * xp.log(residuals)
        ) / -2
        log_likelihoods = ops.logsumexp(
            xp.reshape(log_likelihoods, (-1, *bank.log_prior.shape)) + bank.log_prior
        )[..., 0]
        # The alternative of white noise plus any signal fits each level above the finest exactly.
        fitted = xp.maximum(robust_energies, robust_energies[:, :1])
        saturated_log_likelihood = (
            ops.sum_last_axis(
                level_dof
                * (xp.log(fitted * ops.sum_last_axis(level_dof)) + robust_energies / fitted - 1)
            )
            / -2
        )
        white_log_likelihood = ops.logsumexp(
            xp.concat(
                [
                    log_likelihoods[:, :1],
                    saturated_log_likelihood - _SATURATED_PENALTY * len(energies),
                ],
                axis=-1,
            )
        )
        model_weight = screening_weight * compute_model_weight(
            ops.logsumexp(log_likelihoods[:, 1:])
            - white_log_likelihood
            + prior_odds
            - _SPARSITY_PENALTY * sparsity
        )
        weights = model_weight * ops.softmax(log_likelihoods[:, 1:])
        correlation = Correlation(
            ops.sum_last_axis(weights * bank.lag_one), ops.sum_last_axis(weights * bank.decay)
        )
        return CorrelationEstimate(correlation, model_weight * ops.smooth_step(1.5 - sparsity / 2))

    return ops.cond_rows(
        screening_weight > 0,
        average_models,
        lambda *block: make_zero_correlation(block[-1]),
        robust_energies,
        level_dof,
        sparsity,
        screening_weight,
    )


def make_zero_correlation(like: Array) -> CorrelationEstimate:
    """Return zero correlation for each row of `like`."""
    zero = ops.get_namespace(like).zeros_like(like[:, :1])
    return CorrelationEstimate(Correlation(zero, zero), zero)
