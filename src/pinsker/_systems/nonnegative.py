"""Non-negative solutions, with the regularisation parameter chosen under the constraint.

For a prior with precision μ² P, a primal–dual interior-point method finds the posterior mode over
x ≥ 0. With Lagrange multipliers s, the posterior precision is about H = AᵀA + μ² P + diag(s / x),
whose last term removes the active constraints. Each Newton step also updates μ by MacKay's
fixed-point iteration. Laplace's approximation gives the evidence that weights the priors.
"""

from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.batching import Solver
from pinsker._core.model import Noise, Status, make_status_flag
from pinsker._core.noise import has_excess_residual
from pinsker._core.result import Solution, rescale_variance
from pinsker._systems.mackay import update_mu_squared

MAX_DENSE_UNKNOWNS = 1024
# With the first barrier weight, x and H⁻¹ approximate the moments of the truncated posterior.
_MOMENT_BARRIER = 1.0
_MOMENT_STEPS = 16
_MODE_BARRIER = 0.01
_MODE_STEPS = 8
# An extra log penalty for each degree of freedom, because the active set is fitted to the noise.
_DOF_PENALTY = 0.5
# The constrained fit has weight 1 once the negative part of the unconstrained estimate is this
# fraction of its ℓ₁ norm.
_FULL_WEIGHT_VIOLATION = 0.01
# A cut starts at this multiple of the usual squared distance between adjacent columns.
_CUT_DISTANCE_RATIO = 16.0


def _make_prior_precisions(matrix: Array) -> tuple[Array, Array]:
    """Return the (3, n, n) precisions of white noise, a random walk and its integral.

    Each prior has a marginal variance near 1. The walks are cut where adjacent columns of `matrix`
    differ far more than usual. An unknown that is cut off on both sides, such as an offset, has a
    nearly flat prior. Also return the number of those.
    """
    xp = ops.get_namespace(matrix)
    n = matrix.shape[1]
    identity = xp.eye(n, dtype=matrix.dtype, device=ops.get_device(matrix))
    squared_norms = xp.sum(matrix**2, axis=0) + ops.get_epsilon(matrix) ** 2
    distances = xp.sum((matrix[:, 1:] - matrix[:, :-1]) ** 2, axis=0)
    distances = distances / (squared_norms[1:] + squared_norms[:-1])
    typical = (xp.sum(ops.safe_sqrt(distances)) / n) ** 2
    # Each distance is compared with the typical one, and with the two on either side of it.
    padded = ops.pad(distances - typical, 2, 2) + typical
    pairs = xp.maximum(padded[1:], padded[:-1])
    reference = xp.minimum(xp.minimum(pairs[:-3], pairs[3:]), typical) + 1e-6
    is_linked = 1 - ops.smooth_step(distances / (_CUT_DISTANCE_RATIO * reference) - 1)
    is_isolated = (1 - ops.pad(is_linked, 1, 0)) * (1 - ops.pad(is_linked, 0, 1))
    if n == 1:
        is_isolated = xp.zeros_like(is_isolated)
    differences = identity[1:, :] - identity[:-1, :]
    white = identity * (1 - is_isolated)
    walk = ops.matmul(differences.mT * is_linked, differences) + (3 / n) ** 2 * white
    precisions = xp.stack([white, walk * (n / 5), ops.matmul(walk, walk) * (n**3 / 70)])
    return precisions + 1e-6 * identity * is_isolated, xp.sum(is_isolated)


class _Fit(NamedTuple):
    estimate: Array
    variance: Array
    dof: Array


class _Iterate(NamedTuple):
    """The state of the interior-point method. The leading axes are (rows, priors)."""

    x: Array
    multipliers: Array
    mu_squared: Array
    variance: Array
    dof: Array


class NonNegativeSolver:
    """Constrains the solution to x ≥ 0.

    Parameters
    ----------
    solver
        The unconstrained solver, which estimates the noise and detects the outliers.
    matrix, penalty
        The weighted (m, n) matrix, and the (p, n) penalty or None.
    count
        The number of rows that are not masked.
    """

    def __init__(self, solver: Solver, matrix: Array, penalty: Array | None, count: Array) -> None:
        xp = ops.get_namespace(matrix)
        n = matrix.shape[1]
        self._solver = solver
        self._count = count
        self._matrix = matrix / solver.unit
        self.valid = solver.valid
        self.unit = solver.unit
        self.workspace = max(3 * n * n, solver.workspace[0]), 1
        self._gram = ops.matmul(self._matrix.mT, self._matrix)
        self._identity = xp.eye(n, dtype=matrix.dtype, device=ops.get_device(matrix))
        if penalty is None:
            self._precisions, self._flat_count = _make_prior_precisions(self._matrix)
        else:
            self._flat_count = 0.0
            penalty = penalty / xp.max(abs(penalty))
            jitter = 30 * ops.get_epsilon(matrix) * self._identity
            self._precisions = (ops.matmul(penalty.mT, penalty) + jitter)[None, ...]

    def __call__(self, y: Array, noise: Array | None, normals: Array | None) -> Solution:
        xp = ops.get_namespace(y)
        solution = self._solver(y, noise, normals)
        if solution.outliers is not None:
            y = xp.where(solution.outliers, ops.matmul(solution.estimate, self._matrix.mT), y)
        floor = ops.get_smallest_normal(y) ** 0.4
        negative_norm = ops.sum_last_axis(ops.clip_min(-solution.estimate, 0.0))
        violation = negative_norm / (ops.sum_last_axis(abs(solution.estimate)) + floor)
        weight = ops.smooth_step(violation / _FULL_WEIGHT_VIOLATION)
        level = ops.clip_min(solution.noise.level, ops.get_epsilon(y) ** 0.4)
        fit = _Fit(solution.estimate, solution.variance, solution.dof)
        fit = self._blend_constrained_fit(fit, y, level, weight)

        # If no x ≥ 0 fits the data at this noise, the fit invents peaks, so refit at a higher one.
        residuals = y - ops.matmul(fit.estimate, self._matrix.mT)
        sum_squares = ops.dot(residuals, residuals)
        residual_dof = self._count - fit.dof
        fitted_noise = solution.noise
        max_level = xp.maximum(level, ops.safe_sqrt(fitted_noise.variance))
        is_misfit = (weight > 0) & has_excess_residual(max_level, sum_squares, residual_dof)
        raised_level = ops.safe_sqrt(sum_squares / ops.clip_min(residual_dof, 1.0))
        level = xp.where(is_misfit, raised_level, level)
        fit = self._blend_constrained_fit(fit, y, level, ops.cast_mask(is_misfit, y))
        raised_noise = Noise(level, level**2, make_status_flag(is_misfit, Status.NOISE_REPLACED))

        return rescale_variance(solution, fit.variance)._replace(
            estimate=ops.clip_min(fit.estimate, 0.0),
            dof=fit.dof,
            noise=ops.where_rows(is_misfit, raised_noise, fitted_noise),
            lower_bound=0 * fit.dof,
        )

    def _blend_constrained_fit(self, fit: _Fit, y: Array, level: Array, weight: Array) -> _Fit:
        """Move `fit` by the (rows, 1) `weight` towards the constrained fit at noise `level`."""

        def blend(fit: _Fit, y: Array, level: Array, weight: Array) -> _Fit:
            mean, variance, dof = self._fit_constrained(y / level)
            pairs = zip(fit, (mean * level, variance * level**2, dof), strict=True)
            return _Fit(*(start + weight * (end - start) for start, end in pairs))

        return ops.cond_rows(weight > 0, blend, lambda fit, *_: fit, fit, y, level, weight)

    def _fit_constrained(self, y: Array) -> tuple[Array, Array, Array]:
        """Return the estimate, variance and degrees of freedom, for (rows, m) data with noise 1."""
        xp = ops.get_namespace(y)
        gram = self._gram
        precisions = self._precisions
        n = gram.shape[0]
        epsilon = ops.get_epsilon(y)
        rhs = ops.matmul(y, self._matrix)[:, None, :]
        # Rounding error must not make H singular.
        jitter = 10 * epsilon * (xp.linalg.diagonal(gram) + epsilon)

        def compute_precision(iterate: _Iterate) -> Array:
            barrier_diagonal = iterate.multipliers / iterate.x + jitter
            prior_precision = iterate.mu_squared[..., None] * precisions
            return prior_precision + self._identity * barrier_diagonal[..., None]

        def take_newton_step(iterate: _Iterate, min_barrier: float) -> _Iterate:
            x, s, mu_squared = iterate[:3]
            covariance = xp.linalg.inv(gram + compute_precision(iterate))
            barrier = ops.clip_min(ops.sum_last_axis(x * s, 0.15 / n), min_barrier)
            residual = rhs - _matvec(gram, x) - mu_squared * _matvec(precisions, x) + barrier / x
            primal_step = _matvec(covariance, residual)
            dual_step = (barrier - s * primal_step) / x - s
            x = _step_inside_orthant(x, primal_step)
            s = _step_inside_orthant(s, dual_step)
            dof = ops.clip_min(ops.sum_last_axis(ops.dot(covariance, gram)[..., 0]), 0.01)
            penalty = ops.dot(x, _matvec(precisions, x))
            penalised_dof = ops.clip_min(dof - self._flat_count, 0.01)
            mu_squared = update_mu_squared(mu_squared, penalised_dof, penalty, max_factor=5)
            return _Iterate(x, s, mu_squared, abs(xp.linalg.diagonal(covariance)), dof)

        x = ops.safe_sqrt(ops.sum_last_axis(y * y) + 1)[:, None, :] / n**0.5
        x = x + 0 * precisions[:, 0, :]
        multipliers = 1 / x + ops.sum_last_axis(abs(rhs), 0.1 / n)
        initial = _Iterate(x, multipliers, 1 / x[..., :1] ** 2, x, x[..., :1])
        moments = ops.fori_loop(
            _MOMENT_STEPS, lambda it: take_newton_step(it, _MOMENT_BARRIER), initial
        )
        mode = ops.fori_loop(_MODE_STEPS, lambda it: take_newton_step(it, _MODE_BARRIER), moments)

        precision = compute_precision(mode)
        residuals = y[:, None, :] - ops.matmul(mode.x, self._matrix.mT)
        penalty = mode.mu_squared * ops.dot(mode.x, _matvec(precisions, mode.x))
        objective = (ops.dot(residuals, residuals) + penalty)[..., 0]
        log_determinant = xp.linalg.slogdet(gram + precision)[1] - xp.linalg.slogdet(precision)[1]
        log_evidence = (objective + log_determinant) / -2 - _DOF_PENALTY * mode.dof[..., 0]
        weights = ops.softmax(log_evidence)[..., None]
        mean = xp.sum(weights * mode.x, axis=1)
        second_moments = moments.variance + (moments.x - mean[:, None, :]) ** 2
        return mean, xp.sum(weights * second_moments, axis=1), xp.sum(weights * mode.dof, axis=1)


def _matvec(matrices: Array, vectors: Array) -> Array:
    """Multiply (..., n, n) matrices by (..., n) vectors."""
    return ops.matmul(matrices, vectors[..., None])[..., 0]


def _step_inside_orthant(x: Array, step: Array) -> Array:
    """Add `step` to the positive `x`, shortened to at most 98% of the distance to the boundary."""
    max_ratio = ops.get_namespace(x).max(-step / x, axis=-1, keepdims=True)
    return x + step * (1 / ops.clip_min(max_ratio * 1.02, 1.0))
