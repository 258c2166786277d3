"""A solver that is differentiable with respect to its matrix.

The values come from the solver on the constant SVD. The derivatives come from a surrogate that
applies the same rule in a `PerturbedBasis`.
"""

from collections.abc import Sequence

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import CoefficientBlock, Decision, Noise
from pinsker._core.result import Solution
from pinsker._linear.solver import LinearSolver, evaluate_decision
from pinsker._systems.covariances import CovarianceFactor
from pinsker._systems.perturbed_basis import PerturbedBasis
from pinsker._systems.singular_basis import SingularBasis
from pinsker.filters import Landweber, Ridge
from pinsker.rules.rule import PlugInRule, Rule, make_noise_estimator
from pinsker.rules.selection import SelectionRule

_DIFFERENTIABLE_FIELDS = ("estimate", "variance", "dof", "selected_parameter", "log_evidence")


def get_max_derivative_order(rule: Rule) -> int:
    """Return the order, 0 or 2, up to which the derivatives in `A` are correct under `rule`."""
    # A family of functions of the singular value is supported only if the rule selects one member.
    families = [node for node in ops.iter_dataclasses(rule) if isinstance(node, Ridge | Landweber)]
    is_supported = not families or (isinstance(rule, SelectionRule) and families[0] is rule.family)
    return 2 if is_supported else 0


class MatrixDerivativeSolver:
    """Adds the derivatives with respect to the (m, n) `matrix` to the results of `solver`.

    `factors` holds the covariance factor of each basis of `solver` after the first.
    """

    valid: Array | bool = True

    def __init__(
        self,
        solver: LinearSolver[SingularBasis],
        matrix: Array,
        factors: Sequence[CovarianceFactor],
    ) -> None:
        self._solver = solver
        self._matrices = [matrix, *(factor.apply_transpose(matrix) for factor in factors)]
        self.unit = solver.unit
        # Each block costs several products of n × n matrices, so blocks must be large.
        width, min_rows = solver.workspace
        self.workspace = width, max(min_rows, 4 * matrix.shape[1])

    def __call__(self, y: Array, noise: Array | None, normals: Array | None) -> Solution:
        solver = self._solver
        constant_noise = None if noise is None else ops.stop_gradient(noise)
        constant_blocks, decision = solver.decide(ops.stop_gradient(y), constant_noise)
        solution = evaluate_decision(solver.bases, constant_blocks, decision, None)

        left = solver.bases[0].svd.left
        bases = [
            PerturbedBasis(
                basis, matrix, left if k else None, constant_blocks[k], decision.choices[k]
            )
            for k, (basis, matrix) in enumerate(zip(solver.bases, self._matrices, strict=True))
        ]
        blocks = [basis.analyse(y, noise) for basis in bases]
        if isinstance(solver.rule, PlugInRule):
            decision = _apply_plug_in_rule(solver.rule, bases[0], blocks[0])
        else:
            decision = solver.rule.bind([basis.model for basis in bases])(blocks)
        surrogate = evaluate_decision(bases, blocks, decision, None)

        fitted_noise = _copy_derivatives(solution.noise, surrogate.noise, ("level", "variance"))
        solution = solution._replace(noise=fitted_noise)
        return _copy_derivatives(solution, surrogate, _DIFFERENTIABLE_FIELDS)


def _copy_derivatives[R: (Solution, Noise)](values: R, surrogates: R, names: Sequence[str]) -> R:
    """Return `values`, whose fields in `names` have the derivatives of those of `surrogates`."""
    fields = {
        name: ops.with_derivative_of(getattr(values, name), getattr(surrogates, name))
        for name in names
    }
    return values._replace(**fields)


def _apply_plug_in_rule(
    rule: PlugInRule, basis: PerturbedBasis, block: CoefficientBlock
) -> Decision:
    """Select a filter on the perturbed singular values, and extend it to the nodes."""
    xp = ops.get_namespace(block.squared_coefficients)
    rank = basis.model.length
    noise = make_noise_estimator(basis.model)(block)
    model, singular_block = basis.remove_nodes(block)
    choice = rule.make_selector(model)(singular_block, noise.level)
    if choice.filter_at is None:
        nullity = block.coefficients.shape[1] - rank
        node_filters = xp.tile(ops.pad(choice.filter, 0, nullity), (1, 3))
    else:
        node_filters = choice.filter_at(basis.model.spectrum[rank:])
    filters = xp.concat([choice.filter, node_filters], axis=-1)
    return Decision({0: choice._replace(filter=filters)}, noise)
