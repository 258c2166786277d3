"""The marginal likelihood of a cut-off, the posterior over it, and its summaries."""

from pinsker._posterior.equations import (
    ALPHA_STAR,
    CutoffWeights,
    compute_noise_log_odds,
    compute_tail_odds,
)
from pinsker._posterior.kernels import log_marginal_likelihood, posterior
from pinsker._posterior.result import Posterior

__all__ = [
    "ALPHA_STAR",
    "CutoffWeights",
    "Posterior",
    "compute_noise_log_odds",
    "compute_tail_odds",
    "log_marginal_likelihood",
    "posterior",
]
