"""The kernels of `shrink` for signals that have their own lengths or hyperparameters."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.batching import fit_block, map_fits
from pinsker._core.entry import CONSTRAINTS
from pinsker._core.model import Decision
from pinsker._core.observations import is_per_observation
from pinsker._core.result import Fit, Solution
from pinsker._linear.basis import DiagonalBasis
from pinsker._linear.solver import evaluate_decision
from pinsker._posterior.equations import (
    CutoffWeights,
    compute_log_weights,
    compute_noise_log_odds,
    compute_tail_odds,
)
from pinsker._posterior.lengths import make_length_mask
from pinsker.rules import PosteriorMean, Rule
from pinsker.rules.cutoff import average_cutoffs
from pinsker.rules.rule import make_noise_estimator


def has_per_signal_fields(rule: Rule) -> bool:
    """Return whether `rule` is a `PosteriorMean` with an `alpha` or `prior_ratio` per signal."""
    fields = (rule.alpha, rule.prior_ratio) if isinstance(rule, PosteriorMean) else ()
    return any(getattr(field, "ndim", 0) for field in fields)


def shrink_by_posterior_mean(
    y: Array,
    noise: Array | None,
    weights: None,
    normals: Array | None,
    rule: PosteriorMean,
    lengths: Array | None,
) -> Fit:
    """Fit direct coefficients `y` in white noise, all at once.

    `lengths`, `rule.alpha` and `rule.prior_ratio` broadcast to (..., 1). `lengths` needs a given
    `noise`, and zeros in the padding of `y`.
    """
    xp = ops.get_namespace(y)
    width = y.shape[-1]
    basis = DiagonalBasis(None, ops.full(width, 1.0, y), noise is not None)
    estimate_noise = make_noise_estimator(basis.model)

    def fit_rows(
        y: Array, noise: Array, alpha: Array, prior_ratio: Array, lengths: Array, normals: Array
    ) -> Fit:
        mask = ops.cast_mask(make_length_mask(lengths, y), y)

        def solve(y: Array, noise: Array | None, normals: Array | None) -> Solution:
            data = basis.analyse(y, noise)
            resolved = estimate_noise(data)
            squared_z = data.squared_coefficients * (1 / resolved.level) ** 2
            # With steps of 0 in the padding, the last weight is that of the cut-off at `lengths`.
            steps = compute_noise_log_odds(squared_z, prior_ratio, alpha) * mask
            log_weights = compute_log_weights(steps)
            cutoffs = CutoffWeights.from_logs(log_weights, compute_tail_odds(alpha, rule.truncate))
            cutoffs = cutoffs._replace(within=cutoffs.within * mask)
            choice = average_cutoffs(cutoffs)
            choice = choice._replace(filter=choice.filter * mask)
            dof = ops.sum_last_axis(choice.filter)
            solution = evaluate_decision([basis], [data], Decision({0: choice}, resolved), normals)

            # p(y) = p(y | N = length) · P(N = length) / P(N = length | y).
            log_variance = xp.log(2 * math.pi * (1 + prior_ratio) * resolved.level**2)
            misfit = ops.sum_last_axis(squared_z) / (1 + prior_ratio)
            log_prior = xp.log(-xp.expm1(-alpha)) - alpha * (lengths - 1)
            if rule.truncate:
                log_prior = log_prior - xp.log(-xp.expm1(-alpha * lengths))
            log_mass = xp.log(ops.sum_last_axis(cutoffs.within) + cutoffs.beyond)
            log_posterior = log_weights[:, -1:] - ops.max_last_axis(log_weights) - log_mass
            draws = solution.centred_draws
            return solution._replace(
                variance=solution.variance * mask,
                selected_parameter=dof,
                at_edge=ops.sum_last_axis(ops.cast_mask(choice.filter > 0.5, y)) >= lengths,
                log_evidence=log_prior - log_posterior - (misfit + lengths * log_variance) / 2,
                observation_count=lengths,
                centred_draws=None if draws is None else draws * mask[:, None, :],
            )

        valid = CONSTRAINTS.compute_valid_mask(y=y, noise=noise)
        valid = valid & ops.POSITIVE.contains(alpha) & ops.POSITIVE.contains(prior_ratio)
        return fit_block(solve, y, noise, normals, valid)

    lengths = ops.full(1, width, y) if lengths is None else lengths
    arguments = noise, rule.alpha, rule.prior_ratio, lengths
    return map_fits(fit_rows, y, *arguments, normals=normals, rows=ops.get_block_rows(y, width))


def shrink_each_length(
    y: Array,
    noise: Array | None,
    weights: None,
    normals: Array | None,
    spectrum: Array | None,
    rule: Rule,
    lengths: ops.StaticTuple,
    shrink_group: Callable[..., Fit],
) -> Fit:
    """Call the kernel `shrink_group` once for each distinct length, and pad its results with 0.

    `lengths` has one entry for each signal of the (..., d) `y`, in row-major order.
    """
    xp = ops.get_namespace(y)
    *batch_shape, width = y.shape
    lengths_by_row = np.array(lengths)

    def take_rows(values: Array, rows: Array) -> Array:
        return ops.take(values, xp.asarray(rows, device=ops.get_device(y)), axis=0)

    def fit_group(length: int) -> Fit:
        def select(values: Array | None, ndim: int = 1) -> Array:
            """Return the group's rows of `values`, whose last `ndim` axes are not the batch's."""
            if values is None or not values.ndim:
                return values
            values = values[..., : min(length, values.shape[-1])]
            if ndim == 1 and ops.is_shared(values) and len(lengths) > 1:
                return xp.reshape(values, (-1,))
            shape = values.shape[-ndim:]
            values = xp.reshape(xp.broadcast_to(values, (*batch_shape, *shape)), (-1, *shape))
            return take_rows(values, np.flatnonzero(lengths_by_row == length))

        group_rule = rule
        if isinstance(rule, PosteriorMean):
            fields = {"alpha": select(rule.alpha), "prior_ratio": select(rule.prior_ratio)}
            group_rule = dataclasses.replace(rule, **fields)
        group_spectrum = None if spectrum is None else spectrum[:length]
        fit = shrink_group(
            select(y), select(noise), None, select(normals, 2), group_spectrum, group_rule
        )
        padded = {"estimate": fit.estimate, "stderr": fit.stderr, "draws": fit.draws}
        if is_per_observation(noise):
            padded["noise"] = fit.noise
        return fit._replace(**ops.map_leaves(lambda _, x: ops.pad(x, 0, width - length), padded))

    def merge_groups(groups: tuple[Array, ...]) -> Array:
        values = take_rows(xp.concat(groups), original_order)
        return xp.reshape(values, (*batch_shape, *values.shape[1:]))

    original_order = np.argsort(np.argsort(lengths_by_row, kind="stable"))
    fields = zip(*map(fit_group, sorted(set(lengths))), strict=True)
    return Fit(*(None if groups[0] is None else merge_groups(groups) for groups in fields))
