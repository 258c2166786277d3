"""The bank of Gaussian priors for an operator.

Each specifies a signal-to-noise ratio r at the singular value b. With t = (b/μ)²:

* r ≈ t^(q/2) above μ. q = 2 is ridge regression. Larger q are source conditions, under which the
  solution decays with the spectrum, and smaller q put more of it in the weak directions.
* r ≈ t, but falling steeply below 30: a solution whose coefficients end above the noise level.
* r = g at every b, for a tall matrix: Zellner's prior, which gives least squares in any units.

The first two are analytic in b², so derivatives exist at zero singular values.
"""

import functools
import math

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import SequenceModel
from pinsker._core.priors import GaussianPriors
from pinsker.rules.priors.pooling import Pooling

# r = g τ^p (1 + τ)^(q/2 − p), with τ = t/g, as (g, p, q).
PRIOR_SHAPES = {
    "operator": [(1.0, 1, 2.0), (1.0, 2, 2.5), (1.0, 2, 3.5), (1.0, 3, 6.0), (30.0, 3, 2.0)],
    "regression": [(1.0, 1, 0.5), (1.0, 1, 1.0), (1.0, 1, 1.5), (1.0, 1, 2.0), (1.0, 2, 3.0)],
}
LOG10_MU_RANGE = (-13.0, 0.5)
"""The range of log₁₀ μ, relative to the largest singular value."""


@functools.cache
def _tabulate_priors(priors: str, length: int) -> tuple[Array, Array]:
    """Return the grid of log μ, and a (4, K) table of the priors with rows log μ, log g, p, q."""
    # The posterior of log μ narrows as 1/√d.
    points_per_decade = round(min(max(math.sqrt(length) / 4, 4), 24))
    log10_mus = np.linspace(
        *LOG10_MU_RANGE[::-1], round(points_per_decade * np.ptp(LOG10_MU_RANGE)) + 1
    )
    log_mu_grid = math.log(10) * log10_mus
    # No shape reaches a larger signal-to-noise ratio than ridge regression.
    rows = [
        (log_mu, math.log(g), p, q)
        for g, p, q in PRIOR_SHAPES[priors]
        for log_mu in log_mu_grid
        if q * log_mu >= 2 * log_mu_grid[-1]
    ]
    return log_mu_grid, np.array(rows).T.copy()


def get_bank_size(model: SequenceModel, priors: str) -> int:
    """Return the number of priors in the bank for `model`, other than Zellner's."""
    return int(_tabulate_priors(priors, model.resolution)[1].shape[1])


def compute_log_norm(model: SequenceModel) -> Array:
    """Return the log of the 32-norm of the gains, a differentiable stand-in for the maximum."""
    power_sum = ops.sum_last_axis(model.counts * model.gain**32)
    return ops.get_namespace(power_sum).log(ops.clip_min(power_sum, 1e-3)) / 32


class OperatorPriors(GaussianPriors):
    """The bank for one spectrum, with μ relative to exp(`log_norm`).

    A prior's weight is divided by its filter's noise amplification to the power `caution`.
    """

    def __init__(
        self,
        model: SequenceModel,
        log_norm: Array,
        priors: str = "operator",
        caution: Array | float = 1.0,
    ) -> None:
        xp = ops.get_namespace(model.gain)
        self.pooling = Pooling(model.gain, model.length)
        counts = self.pooling.sum_to_nodes(model.counts[None, :])
        gain = self.pooling.gain
        log_mu_grid, table = _tabulate_priors(priors, model.resolution)
        log_mu, log_g, p, q = (ops.constant(row[:, None], gain) for row in table)
        squared_gain = ops.clip_min(gain**2, ops.get_smallest_normal(gain) ** 0.9)
        log_tau = xp.log(squared_gain) - (2 * (log_mu + log_norm) + log_g)
        log_ratio = log_g + p * log_tau + (q / 2 - p) * xp.logaddexp(log_tau, xp.zeros_like(gain))
        residual_dof = model.residual_dof - model.masked_count

        zellner_count = 0
        if model.collinearity is not None:
            # g starts at m, the unit information prior. A smaller g would fit noise as signal.
            zellner_log_mu = ops.constant(log_mu_grid[log_mu_grid <= 0][:, None], gain)
            observation_count = ops.clip_min(ops.sum_last_axis(counts) + residual_dof, 1.0)
            zellner_log_g = xp.log(observation_count) - 2 * zellner_log_mu
            log_ratio = xp.concat([log_ratio, zellner_log_g + xp.zeros_like(gain)])
            log_mu = xp.concat([log_mu, zellner_log_mu])
            zellner_count = zellner_log_mu.shape[0]
        super().__init__(log_ratio, counts, residual_dof)
        self.log_mu = log_mu.mT + log_norm

        # A filter amplifies noise by at most about 1/μ, whatever the spectrum.
        log_amplification = -(log_mu + ops.pad(log_g, 0, zellner_count, axis=0) / 2).mT
        self.log_estimate_weight = -caution * xp.logaddexp(
            2 * log_amplification, xp.zeros_like(log_amplification)
        )
        if zellner_count:
            # With no residual degrees of freedom, the g-prior is indistinguishable from noise.
            is_identified = (residual_dof > 0.5) & xp.isfinite(model.collinearity)
            is_zellner = ops.pad(xp.ones_like(zellner_log_mu.mT), table.shape[1], 0)
            log_collinearity = xp.log(xp.where(is_identified, model.collinearity, 1.0))
            self.log_prior = -xp.where(is_identified, log_collinearity, 1e30) * is_zellner

    def compute_residuals(self, squares: Array, residual: Array | float) -> Array:
        return super().compute_residuals(self.pooling.sum_to_nodes(squares), residual)
