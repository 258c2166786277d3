"""A bank, or finite grid, of Gaussian priors.

A prior is specified by its expected signal-to-noise ratio r_k at each coordinate. Its filter
is λ = r / (1 + r), and y_k has variance noise² · (1 + r_k) under it.
"""

import math

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import get_noise_floor


def compute_filters_from_log_ratio(log_ratio: Array) -> tuple[Array, Array, Array]:
    """Return λ, 1 − λ and log(1 + r), shaped as `log_ratio`, without overflow or subnormals."""
    xp = ops.get_namespace(log_ratio)
    limit = -0.45 * math.log(ops.get_smallest_normal(log_ratio))
    ratio = xp.exp(ops.clip_max(ops.clip_min(log_ratio, -limit), 1.5 * limit))
    complement = 1 / (1 + ratio)
    filters = xp.where(log_ratio > -limit, ratio * complement, 0.0)
    return filters, complement, xp.log1p(ratio) + ops.clip_min(log_ratio - 1.5 * limit, 0.0)


class GaussianPriors:
    """K priors over d coordinates.

    Parameters
    ----------
    log_ratio
        log r, as (K, d), or as (rows, K, d) if each signal has a spectrum of its own.
    counts
        (1 or rows, d): the observations pooled in each coordinate.
    residual_dof
        The number of residual observations, which are pure noise.
    """

    noiseless_margin = 10.0
    """The noise is undetermined if an interpolating prior is within this log weight of the best."""
    tempering_exponent = 1.0
    """The exponent of the evidence in the error bars. Below 1, it allows for misspecification."""

    def __init__(self, log_ratio: Array, counts: Array, residual_dof: Array | int) -> None:
        self.filters, self.complement, log_variance = compute_filters_from_log_ratio(log_ratio)
        self.observation_count = ops.clip_min(ops.sum_last_axis(counts) + residual_dof, 0.01)
        self.noise_dof = ops.row_matmul(counts, self.complement.mT) + residual_dof
        """(1 or rows, K): the residual degrees of freedom under each prior."""
        self.log_normaliser = ops.row_matmul(counts, log_variance.mT) / -2
        """(1 or rows, K): the term of each log likelihood that does not depend on the data."""
        self.log_prior = ops.get_namespace(counts).zeros_like(self.log_normaliser)
        """(1 or rows, K): the log of each prior's probability, up to a constant."""
        self.log_estimate_weight = self.log_prior
        """(1 or rows, K): an extra log weight in the estimate, but not in the error bars."""

    def compute_residuals(
        self, squared_coefficients: Array, residual_sum_squares: Array | float
    ) -> Array:
        """Return the (rows, K) Σ (1 − λ) y², from (rows, d) y² and the residual sum of squares."""
        floor = self.observation_count * get_noise_floor(squared_coefficients) ** 2
        residuals = ops.row_matmul(squared_coefficients, self.complement.mT)
        residuals += residual_sum_squares + floor
        return residuals
