"""The candidate model y = A x with no noise, for an invertible matrix.

Then x = A⁻¹ y, and the evidence is the prior density of that x divided by |det A|. Here x is a
polynomial with decaying coefficients plus white noise, a random walk, or an integrated random
walk, whose variance may change along x.
"""

import functools
import math

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._systems.factorisation import Factorisation
from pinsker._systems.filter_path import get_rounding_variance
from pinsker._systems.trends import compute_log_density, make_polynomials

# The log Bayes factor that noise needs against this model, if the matrix is orthogonal.
_NOISE_LOG_PENALTY = 11.0
_BLOCK_COUNT = 8
# The log penalty per observation on a variance for each block. Heteroscedastic noise gains less.
_BLOCK_LOG_PENALTY = 0.75


@functools.cache
def _tabulate_ratios(count: int) -> Array:
    """Return (priors, count) variances of the polynomial coefficients, over that of the rest."""
    degrees = np.arange(count)
    rows = [
        10.0 ** (log_ratio - rate * degrees**power)
        for log_ratio in range(-1, 12)
        for rate, power in [(2, 1), (0.7, 1), (0.25, 1), (0.02, 2), (0.06, 2), (0.15, 2)]
    ]
    return np.array(rows)


def is_invertible(factorisation: Factorisation) -> Array:
    """Return whether the rows that are not masked form a square and invertible matrix."""
    m, n = factorisation.matrix.shape
    values = factorisation.svd.values
    has_full_rank = values[-1] > ops.get_epsilon(values) ** 0.6 * values[0]
    return has_full_rank & (m - factorisation.masked_count == n)


class NoiselessModel:
    """The exact solution for `factorisation`, whose matrix is divided by `unit`.

    If `is_complex`, x holds the real parts and then the imaginary parts. `requires_grad` adds
    the first two derivatives with respect to the matrix.
    """

    def __init__(
        self, factorisation: Factorisation, unit: Array, is_complex: bool, requires_grad: bool
    ) -> None:
        xp = ops.get_namespace(factorisation.matrix)
        self.matrix = matrix = factorisation.matrix / unit
        n = matrix.shape[1]
        left, values, right = factorisation.svd
        gain = values / unit
        self.is_usable = is_invertible(factorisation)
        gain = xp.where(self.is_usable, gain, 1.0)
        self._part_count = part_count = 1 + is_complex
        self._inverse = ops.matmul(right.mT / gain, left.mT)
        self._log_determinant = xp.sum(xp.log(gain))
        if requires_grad:
            change = ops.matmul(self._inverse, ops.stop_gradient(matrix) - matrix)
            square = ops.matmul(change, change)
            self._inverse = self._inverse + ops.matmul(change + square, self._inverse)
            self._log_determinant = self._log_determinant - xp.linalg.trace(change + square / 2)

        # The polynomials of each part, in order of degree.
        polynomials = np.einsum(
            "kj,pq->kpqj", make_polynomials(n // part_count), np.eye(part_count)
        )
        self._polynomials = ops.constant(polynomials.reshape(-1, n), matrix)
        ratios = np.repeat(_tabulate_ratios(len(polynomials)), part_count, axis=1)
        self._shrinkage = ops.constant(1 / (1 + ratios.T), matrix)
        self._log_occam = ops.constant(
            -np.log1p(ratios).sum(axis=1) / 2 - math.log(len(ratios)), matrix
        )
        self._count = ops.full(1, n, matrix)
        # The identity replaces a singular matrix, whose QR factorisation has no derivative.
        images = ops.matmul(matrix, self._polynomials.mT)
        fallback = xp.eye(*images.shape, dtype=matrix.dtype, device=ops.get_device(matrix))
        self._polynomial_images = xp.linalg.qr(xp.where(self.is_usable, images, fallback))[0].mT

        # Taking noise for signal costs the amplification of the noise, except in its smooth part,
        # which no estimator could have removed.
        amplification = xp.sum(self._inverse**2)
        smooth_part = ops.matmul(self._polynomials[: 6 * part_count, :], self._inverse)
        rough_fraction = 1 - xp.sum(smooth_part**2) / amplification
        log_condition = xp.log(amplification * xp.sum(matrix**2) / n**2 + 1e-9)
        self.log_prior_odds = _NOISE_LOG_PENALTY - 2 * rough_fraction * log_condition
        """Of this model against those with noise."""

    def solve(self, y: Array) -> Array:
        """Return the (rows, n) exact solutions for (rows, m) data."""
        return ops.matmul(y, self._inverse.mT)

    def compute_log_evidence(self, x: Array) -> Array:
        """Return the (..., 1) log density of the data A x, for (..., n) `x`."""
        xp = ops.get_namespace(x)
        floor = self._count * get_rounding_variance(x)
        terms = [self._compute_trend_evidence(x, self._polynomials)]
        parts = xp.reshape(x, (*x.shape[:-1], self._part_count, -1))
        length = parts.shape[-1]
        for order in (1, 2):
            # The initial value of a walk has the variance of the sum of its increments.
            initial = parts[..., :1] / math.sqrt(length)
            parts = xp.concat([initial, parts[..., 1:] - parts[..., :-1]], axis=-1)
            sum_squares = xp.sum(ops.dot(parts, parts), axis=-2) + floor
            log_jacobian = order * self._part_count * math.log(length) / -2
            terms.append(compute_log_density(sum_squares, self._count, None) + log_jacobian)
        if length >= _BLOCK_COUNT * 3:
            # Around a narrow feature the variance of the second differences changes by decades.
            blocks = np.arange(length)[:, None] * _BLOCK_COUNT // length == np.arange(_BLOCK_COUNT)
            counts = ops.constant(blocks.sum(axis=0) * self._part_count, x)
            sum_squares = ops.matmul(xp.sum(parts**2, axis=-2), ops.constant(blocks, x)) + floor
            log_density = ops.sum_last_axis(compute_log_density(sum_squares, counts, None))
            log_prior = -3 * _BLOCK_COUNT - _BLOCK_LOG_PENALTY * self._count
            terms.append(log_density + log_jacobian + log_prior)
        return ops.logsumexp(xp.concat(terms, axis=-1)) - math.log(3) - self._log_determinant

    def compute_noisy_log_evidence(self, y: Array) -> Array:
        """Return the (..., 1) log density of `y` as the image of a polynomial plus white noise.

        Against this alternative, a good polynomial fit is no evidence for the absence of noise.
        """
        return self._compute_trend_evidence(y, self._polynomial_images) - math.log(3)

    def _compute_trend_evidence(self, values: Array, basis: Array) -> Array:
        """Return the (..., 1) log density of white `values` plus a trend in orthonormal `basis`."""
        coefficients = ops.matmul(values, basis.mT)
        remainder = values - ops.matmul(coefficients, basis)
        floor = ops.dot(remainder, remainder) + self._count * get_rounding_variance(values)
        sum_squares = ops.matmul(coefficients**2, self._shrinkage) + floor
        return ops.logsumexp(compute_log_density(sum_squares, self._count, None) + self._log_occam)
