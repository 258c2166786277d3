"""Objectives whose gradients are unbiased estimates of the gradient of a rule's risk.

In units of the noise the data are z = m + ξ, with m = θ / s and s = noise / b. A filter λ has the
error λ s ξ − (1 − λ) θ. If λ is continuous, the gradient of the loss at fixed ξ is unbiased. If it
jumps, z is held fixed instead, and the change in its distribution is the score term ξ · dm. If the
jumps also move in z, their motion adds a boundary term.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._linear.basis import DiagonalBasis
from pinsker._simulation.normals import draw_normal_rows
from pinsker.rules import UnbiasedRisk
from pinsker.rules.rule import BoundRule, Rule

MAX_REPLICATIONS = 2**31
"""The pilot replications of the control variate have the indices from this one on."""
_PILOT_COUNT = 64
# The noise of a coordinate with a larger |m| rarely changes the selected filter.
_HIGH_SNR = 8.0


class RiskInputs(NamedTuple):
    """The arguments of `simulate_risk` that can be differentiated."""

    theta: Array
    noise: Array
    spectrum: Array | None
    rule: Rule


class Experiment:
    """The bound rule and the (d,) arrays θ, s and m for one set of inputs."""

    def __init__(self, inputs: RiskInputs) -> None:
        xp = ops.get_namespace(inputs.theta)
        ones = xp.ones_like(inputs.theta)
        b = ones if inputs.spectrum is None else inputs.spectrum
        scale = ones if inputs.noise.size == 1 else ops.max_last_axis(inputs.noise) / inputs.noise
        self.basis = DiagonalBasis(inputs.spectrum, scale, noise_given=True)
        self.theta = inputs.theta
        self.mean = b * inputs.theta / inputs.noise
        self.is_observed = self.basis.model.gain > 0
        self.std = inputs.noise / xp.where(self.is_observed, b, 1.0)
        self.rule = inputs.rule

    @functools.cached_property
    def _decide(self) -> BoundRule:
        return self.rule.bind([self.basis.model])

    def compute_filters(self, xi: Array) -> Array:
        """Return the rule's (rows, d) filters on the data m + `xi`, with 0 where b is 0."""
        xp = ops.get_namespace(xi)
        data = self.basis.analyse(self.mean + xi, xp.ones_like(xi[:1, :1]))
        return xp.where(self.is_observed, self._decide([data]).choices[0].filter, 0.0)

    def compute_losses(self, filters: Array, xi: Array) -> Array:
        """Return the (rows,) squared errors of `filters` on the data m + `xi`."""
        return ((filters * self.std * xi - (1 - filters) * self.theta) ** 2).sum(axis=-1)

    def compute_excess(self, first: Array, second: Array, xi: Array) -> Array:
        """Return the (rows,) losses of `first` minus those of `second`, without cancellation."""
        noise_term = self.std * xi
        error_sum = (first + second) * noise_term - (2 - first - second) * self.theta
        return ((first - second) * (self.theta + noise_term) * error_sum).sum(axis=-1)


def draw_noise(key_words: Array, indices: Array, theta: Array) -> Array:
    """Return the (rows, d) values of ξ in the replications at the (rows,) `indices`."""
    return draw_normal_rows((key_words[-2], key_words[-1]), indices, theta.size, theta.dtype)


def sum_losses(experiment: Experiment, xi: Array, weights: Array) -> Array:
    """Return the sum of the rule's losses on (rows, d) values `xi`, with (rows,) `weights`."""
    return (weights * experiment.compute_losses(experiment.compute_filters(xi), xi)).sum()


Objective = Callable[[RiskInputs, Array, Array], tuple[Array, Array]]
"""Maps the inputs, ξ and weights to a sum whose gradient is unbiased, and to the sum of losses."""


def _compute_pathwise_objective(
    inputs: RiskInputs, xi: Array, weights: Array
) -> tuple[Array, Array]:
    loss = sum_losses(Experiment(inputs), xi, weights)
    return loss, loss


def _make_score_objective(
    key_words: Array, inputs: RiskInputs, has_moving_jumps: bool
) -> Objective:
    """Return the score-function `Objective` at `inputs`, for a rule with jumps.

    The loss of the rule's filter λ is split into three terms, to reduce the variance:

    1. The loss of a fixed filter, the mean λ of pilot replications. Its risk is exact.
    2. The excess of λ̃, which is chosen without the noise of the coordinates with large |m|. It
       needs no score term in those coordinates, where dm can be arbitrarily large.
    3. The excess of λ over λ̃, which is 0 in most replications.
    """
    import jax.numpy as jnp

    fixed = Experiment(inputs)
    is_low_snr = abs(fixed.mean) < _HIGH_SNR
    pilot_indices = jnp.arange(_PILOT_COUNT, dtype=jnp.uint32) + jnp.uint32(MAX_REPLICATIONS)
    pilot_xi = draw_noise(key_words, pilot_indices, fixed.theta)
    pilot_filters = fixed.compute_filters(jnp.where(is_low_snr, pilot_xi, 0.0))
    mean_filter = pilot_filters.mean(axis=0, keepdims=True)

    pilot_excess = fixed.compute_excess(pilot_filters, mean_filter, pilot_xi).mean()

    def compute_objective(inputs: RiskInputs, xi: Array, weights: Array) -> tuple[Array, Array]:
        case = Experiment(inputs)
        filters = fixed.compute_filters(xi)
        partial_filters = fixed.compute_filters(jnp.where(is_low_snr, xi, 0.0))

        def add_score(first: Array, second: Array, shift: Array, baseline: Array) -> Array:
            # `shift` is 0, with the derivative dm. Subtracting it from ξ holds z fixed.
            excess = case.compute_excess(first, second, xi - shift)
            return excess + (ops.stop_gradient(excess) - baseline) * (xi * shift).sum(axis=-1)

        shift = (case.mean - ops.stop_gradient(case.mean))[None, :]
        objective = (
            ((mean_filter * case.std) ** 2 + ((1 - mean_filter) * case.theta) ** 2).sum()
            + add_score(partial_filters, mean_filter, jnp.where(is_low_snr, shift, 0), pilot_excess)
            + add_score(filters, partial_filters, shift, 0.0)
        )
        if has_moving_jumps:
            objective = objective + _compute_boundary_terms(fixed, case, xi)
        return (weights * objective).sum(), (weights * fixed.compute_losses(filters, xi)).sum()

    return compute_objective


def _compute_boundary_terms(fixed: Experiment, case: Experiment, xi: Array) -> Array:
    """Return (rows,) terms whose gradient is the effect of a change in `UnbiasedRisk` at fixed z.

    `fixed` holds the values of the inputs, and `case` their derivatives. On the ray exp(u) z, every
    filter's criterion is affine in exp(2u), so the interval of u on which the same filter is
    selected has known ends. Moving its upper end changes the risk by the density there times the
    difference of the two filters' losses. A replication within a window below that end estimates
    this, by its density ratio divided by the window's width.
    """
    xp = ops.get_namespace(xi)
    rule = case.rule
    assert isinstance(rule, UnbiasedRisk)
    bank = rule.family.bank(case.basis.model.spectrum)
    criterion = rule.make_criterion(bank, case.basis.model)
    z = fixed.mean + xi
    unit_noise = xp.ones_like(xi[:1, :1])
    scores = criterion(fixed.basis.analyse(z, unit_noise), unit_noise)
    intercepts = criterion(fixed.basis.analyse(0 * z[:1], unit_noise), unit_noise)
    index = xp.argmin(scores, axis=-1)
    gaps = scores - ops.gather(scores, index[:, None])
    intercept_gaps = intercepts - intercepts[0, index][:, None]
    slopes = gaps - intercept_gaps
    # A copy of the selected filter differs from it only by rounding, and has no boundary.
    is_distinct = abs(intercept_gaps) > 100 * ops.get_epsilon(xi) * abs(intercepts)
    relative_gaps = -gaps / xp.where(is_distinct & (slopes != 0), slopes, 1.0)
    crossings = xp.log1p(xp.where(relative_gaps > -0.5, relative_gaps, -0.5)) / 2
    upper_crossings = xp.where(is_distinct & (slopes < 0), crossings, 1.0)
    next_index = xp.argmin(upper_crossings, axis=-1)
    upper = ops.gather(upper_crossings, next_index[:, None])[:, 0]
    lower = xp.where(is_distinct & (slopes > 0), crossings, -1.0).max(axis=-1)

    # The standard deviation of u is about `max_width`, so the density ratio is of order 1.
    max_width = ((fixed.mean**2).sum() + 2 * xi.shape[-1] + 16) ** -0.5
    width = ops.stop_gradient(xp.minimum(upper - lower, max_width))
    is_in_window = upper < width
    u = ops.stop_gradient(xp.where(is_in_window, upper, 0.0))
    step = xp.expm1(u)[:, None] * z
    density_ratio = xp.exp(xi.shape[-1] * u - (step * (xi + step / 2)).sum(axis=-1))
    filters, next_filters = (fixed.is_observed * bank.get_filters(i) for i in (index, next_index))
    jump = ops.stop_gradient(fixed.compute_excess(filters, next_filters, xi + step))
    weight = xp.where(is_in_window, density_ratio * jump / xp.where(is_in_window, width, 1.0), 0.0)
    # The second term is the change in the selected filter itself, as with `Ridge`.
    return weight * upper + fixed.compute_losses(filters, xi)


def select_objective(
    key_words: Array, inputs: RiskInputs, is_perturbed: RiskInputs, is_continuous: bool
) -> Objective:
    """Return the `Objective` for the inputs that have True in `is_perturbed`.

    Raise NotImplementedError if none is unbiased.
    """
    import jax

    if is_continuous:
        return _compute_pathwise_objective
    # These inputs move the jumps of the rule in z.
    names = ["its parameters"] if any(jax.tree.leaves(is_perturbed.rule)) else []
    if inputs.rule.uses_spectrum:
        names += ["`spectrum`"] if is_perturbed.spectrum else []
        names += ["a (d,) `noise`"] if is_perturbed.noise and inputs.noise.size > 1 else []
    if names and type(inputs.rule) is not UnbiasedRisk:
        raise NotImplementedError(
            f"The filter of {type(inputs.rule).__name__} may jump, so the gradient of its risk in "
            f"{' and '.join(names)} would be biased. Use a continuous rule such as `PosteriorMean` "
            "or `ExponentialWeights`, or pass `continuous=True` if this rule has no jumps."
        )
    return _make_score_objective(key_words, inputs, has_moving_jumps=bool(names))
