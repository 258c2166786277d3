"""Filter a block of signals in one basis, or in several and average the solutions."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import CoefficientBlock, Decision
from pinsker._core.posterior import CoefficientPosterior
from pinsker._core.result import Solution
from pinsker._linear.basis import Basis
from pinsker.rules.rule import Rule

MIXING_WIDTH = 3
"""The number of trailing normals that each draw uses to select one of several bases."""


class LinearSolver[B: Basis]:
    """A rule bound to some bases. Each after the first analyses the first's coefficients."""

    valid: Array | bool = True

    def __init__(self, bases: Sequence[B], rule: Rule) -> None:
        self.bases = bases
        self.rule = rule
        self.unit = bases[0].model.unit
        width, min_rows = rule.workspace(bases[0].model)
        # Each basis adds a fixed overhead per block, which larger blocks amortise.
        self.workspace = width, min_rows * len(bases)
        self._decide = rule.bind([basis.model for basis in bases])

    def __call__(self, y: Array, noise: Array | None, normals: Array | None) -> Solution:
        data, decision = self.decide(y, noise)
        return evaluate_decision(self.bases, data, decision, normals)

    def decide(self, y: Array, noise: Array | None) -> tuple[list[CoefficientBlock], Decision]:
        """Return the coefficients of `y` in each basis, and the rule's decision on them."""
        first = self.bases[0].analyse(y, noise)
        others = (basis.analyse(first.coefficients, noise) for basis in self.bases[1:])
        data = [
            first,
            *(
                block._replace(
                    residual_sum_squares=block.residual_sum_squares + first.residual_sum_squares
                )
                for block in others
            ),
        ]
        return data, self._decide(data)


def evaluate_decision(
    bases: Sequence[Basis],
    data: Sequence[CoefficientBlock],
    decision: Decision,
    normals: Array | None,
) -> Solution:
    """Return the `Solution` for the rule's `decision`, averaged over the `bases`."""
    xp = ops.get_namespace(data[0].squared_coefficients)
    choices, noise = decision
    model = bases[0].model

    def evaluate_basis(index: int, *block: Any) -> Sequence[Array]:
        return bases[index].evaluate(CoefficientPosterior(bases[index].model, *block))

    posteriors = {
        index: CoefficientPosterior(bases[index].model, data[index], choice, noise)
        for index, choice in choices.items()
    }
    if len(bases) == 1:
        estimate, variance, dof = bases[0].evaluate(posteriors[0])
        centred_draws = (
            None if normals is None else bases[0].draw_deviations(posteriors[0], normals)
        )
    else:
        moments = {
            index: ops.apply_to_rows(
                choice.estimate_weight + choice.band_weight > 0,
                functools.partial(evaluate_basis, index),
                data[index],
                choice,
                noise,
            )
            for index, choice in choices.items()
        }
        estimate, dof = (
            _sum_in_place(
                choices[index].estimate_weight * moment[i] for index, moment in moments.items()
            )
            for i in (0, 2)
        )
        offsets = {index: mean - estimate for index, (mean, _, _) in moments.items()}
        variance = _sum_in_place(
            choices[index].band_weight * (offsets[index] ** 2 + moments[index][1])
            for index in moments
        )
        centred_draws = (
            None if normals is None else _draw_from_mixture(bases, posteriors, offsets, normals)
        )
    first_choice = next(iter(choices.values()))
    return Solution(
        *(estimate, variance, dof, first_choice.selected_parameter, first_choice.at_edge, noise),
        log_evidence=first_choice.log_evidence()
        if first_choice.log_evidence
        else xp.full_like(dof, math.nan),
        observation_count=model.length + model.residual_dof - model.masked_count,
        centred_draws=centred_draws,
    )


def _sum_in_place(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.iadd, terms)


def _draw_from_mixture(
    bases: Sequence[Basis],
    posteriors: dict[int, CoefficientPosterior],
    offsets: dict[int, Array],
    normals: Array,
) -> Array:
    """Return (rows, draws, n) centred draws, each from one basis chosen by its `band_weight`.

    The basis's offset from the estimate takes a random sign, so that the draws have mean 0.
    """
    xp = ops.get_namespace(normals)
    uniform = xp.exp((normals[..., -3:-2] ** 2 + normals[..., -2:-1] ** 2) / -2)
    sign = xp.sign(normals[..., -1:])
    cumulative_weight = 0.0
    centred_draws = 0.0
    for index, posterior in posteriors.items():
        basis_draws = (
            bases[index].draw_deviations(posterior, normals) + sign * offsets[index][:, None, :]
        )
        weight = posterior.choice.band_weight[..., None]
        centred_draws = xp.where(
            (uniform > cumulative_weight) & (weight > 0), basis_draws, centred_draws
        )
        cumulative_weight = cumulative_weight + weight
    return centred_draws
