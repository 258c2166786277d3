"""A mixture model of residuals: a normal core, and a shoulder and a tail on each side.

The shoulder is a wider half-normal and counts as noise, since trimming it from skewed noise would
bias the mean. The tail models the outliers. Its density is ∝ z⁴ / (s² + z²)³, which vanishes at 0
and decays like Cauchy's. Each side has its own mixing proportions, so one-sided outliers are
detected sooner than symmetric ones.
"""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array

# The scales of the shoulders and the tails, in standard deviations.
_SHOULDER_SCALE = 2.2
_TAIL_SCALE = 5.0
_EM_STEPS = 5


class OutlierMixture(NamedTuple):
    """The mixture fitted to a block's residuals."""

    outlier_probability: Array
    """(rows, n): the posterior probability that each value is an outlier."""
    weights: Array
    """(rows, n): `inlier_weight`, reduced in the shoulders."""
    inlier_weight: Array
    """(rows, n): from exactly 1 for a likely inlier to exactly 0 for a likely outlier."""
    log_odds: Array
    """(rows, 1): of the mixture against a plain normal. The other fields assume the mixture."""


def may_have_outliers(squares: Array, count: Array) -> Array:
    """Return the (rows, 1) mask of signals whose squared residuals could give positive log odds."""
    return ops.sum_last_axis(ops.clip_min(squares - 10.0, 0.0)) > 7 + count / 150


def fit_outlier_mixture(residuals: Array, mask: Array) -> OutlierMixture:
    """Fit the mixture by EM to the (rows, n) standardised `residuals` where `mask` is 1."""
    xp = ops.get_namespace(residuals)
    count = ops.clip_min(ops.sum_last_axis(mask), 1.0)
    # Beyond this only the tail matters, and the normal density would underflow.
    squares = ops.clip_max(residuals * residuals, 150.0)
    normal = xp.exp(squares * -0.5)
    shoulder = xp.exp(squares * (-0.5 / _SHOULDER_SCALE**2)) * (2 / _SHOULDER_SCALE)
    inverse = 1 / (_TAIL_SCALE**2 + squares)
    tail = (squares * inverse) ** 2 * inverse * (16 / 3 * _TAIL_SCALE * math.sqrt(2 / math.pi))
    is_positive = ops.cast_mask(residuals > 0, squares) * mask
    sides = is_positive, mask - is_positive
    densities = xp.stack(
        [normal, *(component * side for component in (shoulder, tail) for side in sides)], axis=1
    )

    def estimate_proportions(counts: Array, pseudo_count: float) -> Array:
        # Smooth each side's count with a fraction of the total and a prior pseudo-count.
        return (counts + 0.02 * ops.sum_last_axis(counts) + pseudo_count) / count

    def compute_density(proportions: Array) -> Array:
        return ops.row_matmul(
            xp.concat(
                [ops.clip_min(1 - ops.sum_last_axis(proportions), 0.3), proportions], axis=-1
            ),
            densities,
        )

    def take_em_step(proportions: Array) -> Array:
        counts = (
            proportions
            * ops.matmul(densities[:, 1:, :], (1 / compute_density(proportions))[..., None])[..., 0]
        )
        return xp.concat(
            [estimate_proportions(counts[:, :2], 0.02), estimate_proportions(counts[:, 2:], 0.5)],
            axis=-1,
        )

    # Initialise from exceedance counts. Between 2.7 and 5 standard deviations lie a fifth of a
    # shoulder, a tenth of a tail, and 0.35% of the normal on each side.
    exceedances = [
        ops.clip_max(ops.clip_min(squares * slope - offset, 0.0), 1.0)
        for slope, offset in ((1 / 3, 2), (1 / 18, 0.9))
    ]
    shoulder_rates, tail_rates = (
        xp.concat([ops.dot(component, side) for side in sides], axis=-1)
        for component in exceedances
    )
    shoulder_rates = estimate_proportions(shoulder_rates - tail_rates, 0.0)
    tail_rates = estimate_proportions(tail_rates, 0.5)
    proportions = ops.fori_loop(
        _EM_STEPS,
        take_em_step,
        xp.concat(
            [5 * ops.clip_min(shoulder_rates - 0.0035 - tail_rates / 8, 1e-5), tail_rates], axis=-1
        ),
    )
    density = compute_density(proportions)
    outlier_probability = ops.row_matmul(proportions[:, 2:], densities[:, 3:, :]) / density
    # Subtract a BIC-like penalty for the fitted rates.
    log_odds = (
        ops.dot(xp.log(density) + 0.5 * squares, mask)
        - xp.log1p(ops.sum_last_axis(proportions) * count)
        - 1
    )
    # Only the symmetric part of the shoulders can be downweighted without biasing the mean.
    symmetric_shoulder = xp.minimum(proportions[:, :1], proportions[:, 1:2]) * shoulder
    weights = 1 - (1 - _SHOULDER_SCALE**-2) * symmetric_shoulder / (symmetric_shoulder + normal)
    inlier_weight = ops.smooth_step((0.88 - outlier_probability) * (1 / 0.8))
    # A weight this small changes nothing, but its derivatives would overflow.
    inlier_weight = inlier_weight * ops.cast_mask(inlier_weight > 1e-3, inlier_weight)
    return OutlierMixture(outlier_probability, weights * inlier_weight, inlier_weight, log_odds)
