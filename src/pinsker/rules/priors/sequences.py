"""Estimation of the noise in decaying coefficients that are observed directly.

The coefficients are pooled in octaves, the last of them split in two, and each pool gives a robust
variance. Priors on the signal are then weighted by their evidence on those variances.
"""

import itertools
import math

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Noise
from pinsker._core.noise import resolve_noise
from pinsker._core.priors import GaussianPriors
from pinsker._noise.robust_scale import estimate_robust_variance

MIN_LENGTH = 32

# The boundaries of the pools, as fractions of the length. The first sixteenth is usually signal.
_POOL_EDGES = [1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1]
# The power-law priors are r = (κ/k)^q, for q and κ/d in these ranges.
_EXPONENT_RANGE = (1.3, 6.0)
_CROSSOVER_RANGE = (1 / 32, 4.0)
# A further value of κ/d, at which the noise is negligible.
_NOISELESS_CROSSOVER = 1e3
# The statistical efficiency of `estimate_robust_variance`, relative to the mean square.
_ROBUST_EFFICIENCY = 0.6
# A bound on each pool's effective sample size, since a power law is only accurate to about 15%.
_MAX_EFFECTIVE_COUNT = 100


class SequenceNoise:
    """The estimator of the noise in signals with the length, dtype and device of `like`."""

    def __init__(self, like: Array) -> None:
        if (length := like.shape[-1]) < MIN_LENGTH:
            raise ValueError(
                f"{length} coefficients are too few to estimate the noise from; "
                f"pass `noise=`, or at least {MIN_LENGTH} of them."
            )
        edges = np.round(length * np.array(_POOL_EDGES)).astype(int)
        self._pools = list(itertools.pairwise(edges.tolist()))
        robust_counts = _ROBUST_EFFICIENCY * np.diff(edges)[None, :]
        self._counts = ops.constant(1 / (1 / robust_counts + 1 / _MAX_EFFECTIVE_COUNT), like)
        log_k = np.log((edges[:-1] + 0.5) * (edges[1:] + 0.5) / length**2) / 2
        # A short signal cannot distinguish similar power laws, so its grid is coarser.
        exponent_count = min(round(math.sqrt(length) / 2), 7)
        exponents = np.geomspace(*_EXPONENT_RANGE, exponent_count)
        crossovers = [*np.geomspace(*_CROSSOVER_RANGE, exponent_count + 4), _NOISELESS_CROSSOVER]
        log_ratio = [q * (math.log(kappa) - log_k) for q in exponents for kappa in crossovers]
        self._power_laws = GaussianPriors(ops.constant(np.array(log_ratio), like), self._counts, 0)
        # Most signals have finite support, which has 20 times the prior odds of each power law.
        self._power_laws.log_prior = self._power_laws.log_prior - math.log(20)
        self._power_laws.noiseless_margin = 1.0

    def __call__(self, squares: Array) -> Noise:
        """Return the (rows, 1) noise of (rows, d) squared coefficients."""
        xp = ops.get_namespace(squares)
        pool_variances = [
            estimate_robust_variance(squares[:, start:stop], ops.full(stop - start, 1.0, squares))
            for start, stop in self._pools
        ]
        variances = xp.concat(pool_variances, axis=-1)
        first_half = self._make_finite_support_prior(variances, 3)
        three_quarters = self._make_finite_support_prior(variances, 4)
        # A signal that reaches the last quarter may continue to the end, and so may be noiseless.
        three_quarters.noise_dof = xp.zeros_like(three_quarters.noise_dof)
        banks = [self._power_laws, first_half, three_quarters]
        residuals = [bank.compute_residuals(variances * self._counts, 0.0) for bank in banks]
        noise = resolve_noise(banks, residuals, None)[1]
        # The power laws fit some noise as signal, so `noise.level` is biased low. `tail_level` is
        # unbiased if the last half is pure noise, and is used until it is about twice as large.
        tail_level = xp.sqrt(sum(pool_variances[3:]) / 2)
        log_excess = xp.log(tail_level / noise.level)
        level = tail_level * xp.exp(-log_excess * ops.smooth_step(2 * log_excess - 1))
        return Noise(level, xp.maximum(noise.variance, level**2), noise.status)

    def _make_finite_support_prior(self, variances: Array, pool_count: int) -> GaussianPriors:
        """Return the prior that fits the first `pool_count` pools exactly, with a BIC penalty."""
        xp = ops.get_namespace(variances)
        counts = self._counts
        tail_sum = ops.sum_last_axis((variances * counts)[:, pool_count:])
        noise_variance = tail_sum / ops.sum_last_axis(counts[:, pool_count:])
        has_signal = ops.constant(np.arange(len(self._pools)) < pool_count, variances)
        ratio = ops.clip_min((variances / noise_variance - 1) * has_signal, 1e-9)
        prior = GaussianPriors(xp.log(ratio)[:, None, :], counts, 0)
        bic_penalty = ops.sum_last_axis(has_signal * xp.log1p(counts)) / 2
        prior.log_normaliser = prior.log_normaliser - bic_penalty - 5.0 * (pool_count - 3)
        return prior
