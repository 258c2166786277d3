"""Weight a richer noise model against the null model, by its posterior log odds."""

from pinsker import _array as ops
from pinsker._array import Array

MIN_RESIDUAL_COUNT = 12
"""The number of residuals that a signal needs before a noise model is fitted to them."""
# The weight rises smoothly between these log odds, so that the fit is continuous in the data.
_ZERO_WEIGHT_LOG_ODDS = 1.0
_FULL_WEIGHT_LOG_ODDS = 4.0


def compute_model_weight(log_odds: Array) -> Array:
    """Map log odds to a weight of the same shape: exactly 0 up to 1, and exactly 1 from 4."""
    width = _FULL_WEIGHT_LOG_ODDS - _ZERO_WEIGHT_LOG_ODDS
    return ops.smooth_step((log_odds - _ZERO_WEIGHT_LOG_ODDS) * (1 / width))


def compute_model_average(
    log_likelihoods: Array, null_log_likelihood: Array, log_prior_odds: Array | float = 0.0
) -> tuple[Array, Array]:
    """Weight K candidate models against each other, and all of them against a null model.

    Parameters
    ----------
    log_likelihoods
        (..., K) log marginal likelihoods of the candidates, including any log prior of their own.
    null_log_likelihood
        (..., 1) log marginal likelihood of the null model.
    log_prior_odds
        Log prior odds of each candidate against the null model; broadcasts to (..., 1).

    Returns
    -------
    weights : Array
        (..., K) posterior probabilities of the candidates, which sum to 1.
    model_weight : Array
        (..., 1) `compute_model_weight` of the posterior log odds against the null model.
    """
    log_odds = ops.logsumexp(log_likelihoods) - null_log_likelihood + log_prior_odds
    return ops.softmax(log_likelihoods), compute_model_weight(log_odds)
