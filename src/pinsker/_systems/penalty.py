"""Eldén's transformation of a problem with penalty ‖L x‖ to standard form, with penalty ‖θ‖."""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.batching import Solver
from pinsker._core.result import Solution


class PenaltySubspaces(NamedTuple):
    """Bases of the row space and null space of L, as rows.

    Under tracing the rank is unknown, so both have shape (n, n) and are padded with zero rows.
    """

    row_space: Array
    """(rank, n), scaled so that ‖L v‖ = 1 for each row v."""
    null_space: Array
    """(n − rank, n), orthonormal. It has one zero row if L has full column rank."""


def decompose_penalty(penalty: Array) -> PenaltySubspaces:
    """Return the row space and null space of the (p, n) matrix `penalty`."""
    subspaces, traced_rank = _compute_padded_subspaces(penalty)
    if (rank := ops.get_concrete_int(traced_rank)) is None:
        return subspaces
    last_index = penalty.shape[1] - 1
    return PenaltySubspaces(
        subspaces.row_space[: max(rank, 1), :], subspaces.null_space[min(rank, last_index) :, :]
    )


@ops.jit_kernel
def _compute_padded_subspaces(penalty: Array) -> tuple[PenaltySubspaces, Array]:
    """Return both subspaces with shape (n, n), and the rank of `penalty`."""
    xp = ops.get_namespace(penalty)
    p, n = penalty.shape
    finite_penalty = ops.stop_gradient(xp.where(xp.isfinite(penalty), penalty, 0.0))
    _, values, right = xp.linalg.svd(finite_penalty, full_matrices=p < n)
    values = ops.pad(values, 0, n - values.shape[0])[:, None]
    is_null = values <= math.sqrt(p + n) * ops.get_epsilon(values) * values[0, 0]
    row_space = right * ops.safe_divide(1.0, xp.where(is_null, 0.0, values))
    return PenaltySubspaces(row_space, xp.where(is_null, right, 0.0)), ops.count_true(~is_null)


class StandardForm(NamedTuple):
    """The back-transformation x = θ @ `theta_to_x` + y @ `null_image` @ `null_image_to_x`."""

    theta_to_x: Array
    """(rank, n)."""
    null_image: Array
    """(m, k): an orthonormal basis of the image under A of the null space of L."""
    null_image_to_x: Array
    """(k, n)."""
    is_determined: Array
    """1.0 if the null spaces of A and L intersect only in 0, and otherwise 0.0."""
    log_determinant: Array
    """log |det| of A on the null space of L: the log Jacobian of the flat prior there."""


def reduce_to_standard_form(
    matrix: Array, subspaces: PenaltySubspaces
) -> tuple[Array, StandardForm]:
    """Project the null space of the penalty out of the (m, n) `matrix`.

    Return the (m, rank) matrix that acts on θ, and the back-transformation.
    """
    xp = ops.get_namespace(matrix)
    m = matrix.shape[0]
    row_space, null_space = subspaces
    scale = ops.clip_min(xp.max(abs(ops.stop_gradient(matrix))), ops.get_smallest_normal(matrix))
    tolerance = math.sqrt(sum(matrix.shape)) * ops.get_epsilon(matrix)
    # An appended diagonal keeps R invertible. It is 1 for the padding rows of `null_space`.
    diagonal = xp.where(xp.all(null_space == 0, axis=-1), 1.0, xp.full_like(scale, tolerance))
    identity = xp.eye(diagonal.shape[0], dtype=matrix.dtype, device=ops.get_device(matrix))
    Q, R = xp.linalg.qr(xp.concat([ops.matmul(matrix / scale, null_space.mT), identity * diagonal]))
    null_image = Q[:m, :]
    null_image_to_x = xp.linalg.solve(R.mT, null_space) / scale
    pivots = abs(xp.linalg.diagonal(R))
    is_determined = xp.astype(xp.min(pivots) > 30 * tolerance, matrix.dtype)
    log_determinant = xp.sum(xp.where(diagonal == 1, 0.0, xp.log(pivots) + xp.log(scale)))

    row_image = ops.matmul(matrix, row_space.mT)
    overlap = ops.matmul(row_image.mT, null_image)
    theta_to_x = row_space - ops.matmul(overlap, null_image_to_x)
    projected = row_image - ops.matmul(null_image, overlap.mT)
    # If `null_image` spans the range of `matrix`, the projection is only rounding error.
    is_nonzero = xp.max(abs(projected)) > 30 * tolerance * xp.max(abs(row_image))
    form = StandardForm(theta_to_x, null_image, null_image_to_x, is_determined, log_determinant)
    return xp.where(is_nonzero, projected, 0.0), form


class PenalisedSolver:
    """Fits the null space of the penalty by least squares, and the remainder with `solver`."""

    def __init__(self, solver: Solver, form: StandardForm) -> None:
        self._solver = solver
        self._form = form
        self.valid = form.is_determined > 0
        self.unit = solver.unit
        self.workspace = solver.workspace

    def __call__(self, y: Array, noise: Array | None, normals: Array | None) -> Solution:
        xp = ops.get_namespace(y)
        null_image = self._form.null_image
        to_x = self._form.null_image_to_x * self.unit
        null_coefficients = ops.matmul(y, null_image)
        solution = self._solver(y - ops.matmul(null_coefficients, null_image.mT), noise, normals)
        draws = solution.centred_draws
        if normals is not None:
            null_draws = ops.matmul(normals[..., -to_x.shape[0] :], to_x)
            draws = draws + null_draws * solution.noise.variance[..., None] ** 0.5
        return solution._replace(
            estimate=solution.estimate + ops.matmul(null_coefficients, to_x),
            variance=solution.variance + solution.noise.variance * xp.sum(to_x**2, axis=0),
            dof=solution.dof + ops.sum_last_axis(xp.sum(null_image**2, axis=0)),
            log_evidence=solution.log_evidence - self._form.log_determinant,
            centred_draws=draws,
        )
