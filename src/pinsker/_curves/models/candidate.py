"""The inputs and the result that all candidate models of a curve have in common."""

from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.blend import FitBlender, get_local_draw_width
from pinsker._curves.design import DesignPoints

DOF_PENALTY = 2.0
"""The log-likelihood penalty per parameter or dof. It is a cubic spline prior's Occam factor."""


class CurveData(NamedTuple):
    """A block of curves with |y| ≤ 1, sorted by x and with the gaps moved to the end."""

    y: Array
    """(rows, n); 0 at gaps."""
    x: Array
    """(1 or rows, n), non-decreasing."""
    weights: Array
    """(1 or rows, n): the given weights, with mean 1; 0 at gaps."""
    at: Array
    """(1 or rows, m): the output points."""
    resolution: Array
    """(rows, 1): the width of the cell whose probability, over that width, is a value's density."""
    noise: Array | None
    """(rows, 1): the given standard deviation of a value with weight 1."""
    normals: Array | None
    """(rows, draws, width): standard normal variates."""

    def get_design(self) -> DesignPoints:
        """Return the design of these points, which are already packed."""
        return DesignPoints(self.x, self.weights, is_complete=True)

    def has_ties(self) -> Array:
        """Return a (1 or rows, 1) mask of the curves with two values at one point."""
        is_tied = (self.x[:, 1:] == self.x[:, :-1]) & (self.weights[:, 1:] > 0)
        return ops.get_namespace(self.x).any(is_tied, axis=-1, keepdims=True)

    def mark_changes(self) -> Array:
        """Return a (rows, n) mask of the values that differ from the previous one."""
        steps = ops.pad(self.y[:, 1:] - self.y[:, :-1], 1, 0) / self.resolution
        return ops.cast_mask(self.weights > 0, self.y) * ops.clip_max(4 * steps**2, 1.0)


class Candidate(NamedTuple):
    """The fit of one model, or a weighted average of such fits."""

    estimate: Array
    """(rows, m): the curve or its derivative at the output points."""
    variance: Array
    """(rows, m): the posterior variance of `estimate`."""
    noise: Array
    """(rows, n): the standard deviation of each value, if its weight were 1."""
    dof: Array
    """(rows, 1): the effective degrees of freedom."""
    log_likelihood: Array
    """(rows, 1): the log density of the data, minus the penalty for the fitted parameters."""
    centred_draws: Array | None
    """(rows, draws, m): posterior draws minus `estimate`."""
    adaptive_weight: Array
    """(rows, 1): the weight of the adaptive model in this fit."""
    nonnegative_weight: Array
    """(rows, 1): the weight of models whose mean cannot be negative."""


def make_candidate(
    data: CurveData,
    estimate: Array,
    variance: Array,
    noise: Array,
    dof: Array,
    log_likelihood: Array,
) -> Candidate:
    """Return a `Candidate` whose draws are correlated over one degree of freedom."""
    draws = None
    if data.normals is not None:
        design = data.get_design()
        leverage = design.present * dof / ops.clip_min(design.count, 1.0)
        normals = data.normals[..., -get_local_draw_width(data.y.shape[1]) :]
        errors = FitBlender(design, data.at, False).draw_local_errors(leverage, normals)
        draws = errors * ops.safe_sqrt(variance)[:, None, :]
    zero = ops.get_namespace(dof).zeros_like(dof)
    return Candidate(estimate, variance, noise, dof, log_likelihood, draws, zero, zero)


def rescale_draws(draws: Array | None, variance: Array, new_variance: Array) -> Array:
    """Rescale (rows, draws, m) centred `draws`, unless None, to the (rows, m) `new_variance`."""
    if draws is None:
        return None
    return draws * ops.safe_sqrt(ops.safe_divide(new_variance, variance))[:, None, :]


def average_candidates(current: Candidate, alternative: Candidate, weight: Array) -> Candidate:
    """Return the mixture of two fits in which `alternative` has the (rows, 1) `weight`."""

    def interpolate(first: Array, second: Array) -> Array:
        return (1 - weight) * first + weight * second

    # The variance of a mixture includes the disagreement between its components.
    disagreement = weight * (1 - weight) * (alternative.estimate - current.estimate) ** 2
    variance = interpolate(current.variance, alternative.variance) + disagreement
    draws = current.centred_draws
    if draws is not None:
        # Reversing the order of the draws makes the two terms independent.
        reversed_draws = ops.get_namespace(draws).flip(alternative.centred_draws, axis=1)
        draws = rescale_draws(draws, current.variance, (1 - weight) * variance)
        draws = draws + rescale_draws(reversed_draws, alternative.variance, weight * variance)
    averages = {
        name: interpolate(getattr(current, name), getattr(alternative, name))
        for name in Candidate._fields
        if name not in ("variance", "centred_draws")
    }
    return Candidate(variance=variance, centred_draws=draws, **averages)
