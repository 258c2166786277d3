"""Babenko and Belitser's posterior over the cut-off N, for one block of signals.

Up to the cut-off a coordinate has prior variance `prior_ratio` · noise², and beyond it none.
The prior on N is geometric, P(N = k) ∝ exp(−αk) for k = 1, 2, ...
"""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array

_LOG_RATIO = math.log(2 / math.sqrt(3))

ALPHA_STAR = (math.sqrt(36 * _LOG_RATIO**2 + 12) - 6 * _LOG_RATIO) / 12
"""The α at which the paper's two lower bounds on the tolerance τ meet: about 0.2256."""


def compute_squared_z(x: Array, noise: Array) -> Array:
    """Return (x / noise)², capped so that sums of it cannot overflow."""
    return ops.clip_max((x * (1 / noise)) ** 2, ops.get_smallest_normal(x) ** -0.8)


def compute_cost_and_slope(
    prior_ratio: Array, prior_log_odds: Array | float = 0.0
) -> tuple[Array, Array]:
    """Return the coefficients of `compute_noise_log_odds`, which is cost − slope · `squared_z`."""
    shrinkage = prior_ratio / (1 + prior_ratio)
    return prior_log_odds + ops.get_namespace(prior_ratio).log1p(prior_ratio) / 2, shrinkage / 2


def compute_noise_log_odds(
    squared_z: Array, prior_ratio: Array, prior_log_odds: Array | float = 0.0
) -> Array:
    """Return the posterior log odds that each coordinate is pure noise, shaped as `squared_z`."""
    cost, slope = compute_cost_and_slope(prior_ratio, prior_log_odds)
    return cost - slope * squared_z


def compute_log_likelihoods(
    squared_z: Array, noise: Array, prior_ratio: Array, mask: Array | None = None
) -> Array:
    """Return the (rows, d) values of log p(x | N = k), for `squared_z` = (x / noise)².

    Coordinates where `mask` is 0 are not observed, and must have a `squared_z` of 0.
    """
    xp = ops.get_namespace(squared_z)
    steps = compute_noise_log_odds(squared_z, prior_ratio)
    count = squared_z.shape[-1]
    if mask is None:
        mean_log_noise = xp.mean(xp.log(noise), axis=-1, keepdims=True)
    else:
        steps = steps * mask
        count = ops.sum_last_axis(mask)
        mean_log_noise = ops.sum_last_axis(xp.log(noise) * mask) / count
    constant = mean_log_noise + math.log(2 * math.pi) / 2
    # Start from the log likelihood of N = d and add the log odds of the coordinates beyond k. In
    # this order the large leading terms are never added and then subtracted.
    all_signal = -ops.sum_last_axis(squared_z) / (2 + 2 * prior_ratio)
    all_signal -= count * (constant + xp.log1p(prior_ratio) / 2)
    return ops.cumulative_sum(steps, all_signal, reverse=True, exclusive=True)


def _get_summation_quantum(steps: Array, span: int = 1) -> float | None:
    """Return a power of two whose multiples sum exactly, or None if a plain sum is accurate."""
    rounding_error = steps.shape[-1] * span * ops.get_epsilon(steps)
    return None if rounding_error < 3e-4 else 2.0 ** math.ceil(math.log2(rounding_error))


def compute_log_weights(steps: Array, span: int = 1) -> Array:
    """Return (rows, d) log weights up to a constant, from the log odds of k − `span` against k."""
    xp = ops.get_namespace(steps)
    # Sum from the last coordinate, so that large leading terms do not enter the later sums.
    if (quantum := _get_summation_quantum(steps, span)) is None:
        return ops.cumulative_sum(steps, reverse=True, exclusive=True)
    quantised = xp.round(ops.stop_gradient(steps) / quantum) * quantum
    exact_sums = ops.cumulative_sum(quantised, reverse=True, exclusive=True)
    return (
        exact_sums
        - ops.max_last_axis(exact_sums)
        + ops.cumulative_sum(steps - quantised, reverse=True, exclusive=True)
    )


def compute_tail_odds(alpha: Array, truncate: bool) -> Array:
    """Return P(N > d) / P(N = d), which does not depend on the data; 0 if `truncate`."""
    xp = ops.get_namespace(alpha)
    return xp.zeros_like(alpha) if truncate else -xp.exp(-alpha) / xp.expm1(-alpha)


def compute_inclusion_jvp(
    inclusion: Array, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> Array:
    """Return the tangent of λ = P(N ≥ i | x), for `tangents` of the steps and the tail odds.

    Its derivative in step j is −Cov(N ≥ i, N ≥ j) = −λ_max(i, j) · (1 − λ_min(i, j)).
    """
    _, tail_odds = primals
    step_tangents, odds_tangent = tangents
    complement = 1 - inclusion
    leading_terms = inclusion * ops.cumulative_sum(complement * step_tangents)
    trailing_terms = complement * ops.cumulative_sum(inclusion * step_tangents, reverse=True)
    tail_term = inclusion[..., -1:] / (1 + tail_odds) * odds_tangent
    return complement * (inclusion * step_tangents + tail_term) - leading_terms - trailing_terms


class CutoffWeights(NamedTuple):
    """The unnormalised posterior: (rows, d) weights `within` 1..d, and (rows, 1) `beyond` d."""

    within: Array
    beyond: Array

    @classmethod
    def from_logs(cls, log_weights: Array, tail_odds: Array) -> "CutoffWeights":
        """Exponentiate the log weights of k = 1..d, and add the weight of N > d."""
        shift = ops.max_last_axis(log_weights)
        return cls(
            ops.clipped_exp(log_weights - shift),
            ops.clipped_exp(log_weights[..., -1:] - shift) * tail_odds,
        )

    @classmethod
    def from_steps(cls, steps: Array, tail_odds: Array) -> "CutoffWeights":
        """Return `from_logs(compute_log_weights(steps), tail_odds)`, in a fusible form."""
        log_weights = compute_log_weights(steps)
        if _get_summation_quantum(steps):
            return cls.from_logs(log_weights, tail_odds)
        # The last log weight is 0. Indexing it would make `torch.compile` store them all.
        shift = ops.max_last_axis(ops.flip_if_torch_compiling(log_weights))
        return cls(ops.clipped_exp(log_weights - shift), ops.clipped_exp(-shift) * tail_odds)

    @classmethod
    def from_prior(cls, log_likelihoods: Array, prior: Array) -> "CutoffWeights":
        """Weight the likelihoods of k = 1..d by a (d + 1,) `prior`, ending with N > d."""
        xp = ops.get_namespace(log_likelihoods)
        log_prior = xp.where(prior > 0, xp.log(xp.where(prior > 0, prior, 1.0)), -xp.inf)
        log_weights = xp.concat([log_likelihoods, log_likelihoods[..., -1:]], axis=-1) + log_prior
        weights = xp.where(
            prior > 0, ops.clipped_exp(log_weights - ops.max_last_axis(log_weights)), 0.0
        )
        return cls(weights[..., :-1], weights[..., -1:])

    def probabilities(self) -> tuple[Array, Array]:
        """Return P(N = k | x) for k = 1..d, and P(N > d | x)."""
        mass = ops.sum_last_axis(self.within) + self.beyond
        return self.within / mass, self.beyond / mass

    def inclusion(self) -> Array:
        """Return P(N ≥ i | x) for i = 1..d."""
        reverse_sums = ops.cumulative_sum(self.within, self.beyond, reverse=True)
        return reverse_sums * (1 / reverse_sums[..., :1])
