"""The preconditioned conjugate gradient method, for a batch of positive definite systems."""

from collections.abc import Callable
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array


class ConjugateGradientState[V](NamedTuple):
    """One iterate for A x = b. A vector `V` is an array, or a named tuple of arrays."""

    solution: V
    residual: V
    """b − A x."""
    direction: V
    squared_residual: Array
    """rᵀ M⁻¹ r for each system, where r is `residual` and M the preconditioner."""
    objective_decrease: Array
    """The decrease of xᵀ A x − 2 bᵀ x in the last step; 0 before the first."""
    is_active: Array
    """False for the systems that have converged, which later steps leave unchanged."""


def solve_conjugate_gradient[V](
    apply_matrix: Callable[[V], V],
    precondition: Callable[[V], V],
    inner_product: Callable[[V, V], Array],
    solution: V,
    residual: V,
    max_steps: int,
    is_converged: Callable[[ConjugateGradientState[V]], Array] | None = None,
) -> V:
    """Solve A x = b for each system of a batch, independently of the others.

    Parameters
    ----------
    apply_matrix, precondition
        Return A v and M⁻¹ v for a vector v.
    inner_product
        Returns one real number for each system, in a shape that broadcasts against a vector.
    solution, residual
        The initial x, and b − A x there.
    max_steps
        The maximum number of products with A.
    is_converged
        Returns a boolean for each system. It is evaluated once on the initial state and once after
        each step. By default all `max_steps` steps are taken.

    Returns
    -------
    V
        The last iterate x.
    """

    def update_active(state: ConjugateGradientState[V]) -> ConjugateGradientState[V]:
        if is_converged is None:
            return state
        return state._replace(is_active=state.is_active & ~is_converged(state))

    def take_step(state: ConjugateGradientState[V]) -> ConjugateGradientState[V]:
        product = apply_matrix(state.direction)
        curvature = inner_product(state.direction, product)
        is_active = state.is_active & (curvature > 0) & (state.squared_residual > 0)
        step_size = _divide_where(is_active, state.squared_residual, curvature)
        solution = _add_scaled(state.solution, step_size, state.direction)
        residual = _add_scaled(state.residual, -step_size, product)
        # Free one vector before the preconditioner allocates its own.
        del product
        preconditioned = precondition(residual)
        squared_residual = inner_product(residual, preconditioned)
        momentum = _divide_where(is_active, squared_residual, state.squared_residual)
        direction = _add_scaled(preconditioned, momentum, state.direction)
        decrease = step_size * state.squared_residual
        return update_active(
            ConjugateGradientState(
                solution, residual, direction, squared_residual, decrease, is_active
            )
        )

    direction = precondition(residual)
    squared_residual = inner_product(residual, direction)
    xp = ops.get_namespace(squared_residual)
    state = ConjugateGradientState(
        solution, residual, direction, squared_residual, 0 * squared_residual, squared_residual > 0
    )
    all_converged = None if is_converged is None else lambda state: ~xp.any(state.is_active)
    final: ConjugateGradientState[V] = ops.fori_loop(
        max_steps, take_step, update_active(state), all_converged
    )
    return final.solution


def _divide_where(mask: Array, numerator: Array, denominator: Array) -> Array:
    """Return the quotient where `mask` is true and 0 elsewhere, with finite gradients."""
    xp = ops.get_namespace(mask)
    return xp.where(mask, numerator, 0.0) / xp.where(mask, denominator, 1.0)


def _add_scaled[V](x: V, scale: Array, y: V) -> V:
    """Return x + scale · y, leaf by leaf."""
    y_leaves = (leaf for _, leaf in ops.list_leaves(y))
    return ops.map_leaves(lambda _, leaf: leaf + scale * next(y_leaves), x)
