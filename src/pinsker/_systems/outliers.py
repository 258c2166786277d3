"""Detect the outliers of a system, and impute them by their leave-one-out predictions.

Under the ridge filter with parameter μ, a solution x contributes at most μ ‖x‖ to any standardised
leave-one-out residual, by the Cauchy–Schwarz inequality. The test chooses μ so that this bound is
below the threshold for an outlier. So a value that the operator can produce from a solution of the
estimated norm is kept, and rows of high leverage need no exemption.
"""

from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.batching import Solver
from pinsker._core.model import get_noise_floor
from pinsker._core.result import Solution, rescale_variance
from pinsker._noise.model_selection import compute_model_weight
from pinsker._noise.outlier_mixture import fit_outlier_mixture
from pinsker._noise.robust_scale import estimate_robust_variance
from pinsker._noise.variance_function import ResidualStatistics, fit_variance_function
from pinsker._systems.filter_path import FilterFit, FilterPath, get_rounding_variance

# The bound μ ‖x̂‖, in noise standard deviations.
_MAX_SIGNAL_Z = 3.0
_MAX_STEPS = 16
# Many outliers mask each other, so the first steps also impute every residual of low leverage above
# this many standard deviations. Later steps restore those that are not outliers.
_TRIMMING_STEPS = 5
_TRIMMING_Z = 2.5
# The imputation has converged once no value changes by this many noise standard deviations.
_TOLERANCE = 0.05


class _ImputationState(NamedTuple):
    imputed: Array
    """(rows, m)."""
    outlier_weight: Array
    """(rows, m): from 0 for an inlier to 1 for an outlier."""
    log_evidence: Array
    """(rows, 1): that of `imputed`, minus the log prior cost of its outliers."""
    step_count: Array
    is_converged: Array


class RobustSolver:
    """Imputes outliers, then calls `solver`. `force_screening` skips the tests for any."""

    def __init__(self, solver: Solver, path: FilterPath, force_screening: bool) -> None:
        self._solver = solver
        self._path = path
        self._force_screening = force_screening
        self.valid = solver.valid
        self.unit = solver.unit
        width, min_rows = solver.workspace
        # A block also holds its imputed copy and its residuals.
        self.workspace = width + width // 2, min_rows

    def __call__(self, y: Array, noise: Array | None, normals: Array | None) -> Solution:
        xp = ops.get_namespace(y)
        if not ops.may_be_true(self._path.has_residual_dof):
            solution = self._solver(y, noise, normals)
            return solution._replace(outliers=xp.zeros_like(y, dtype=xp.bool))
        row_mask, log_evidence = self._screen_signals(y)
        min_variance = get_rounding_variance(y)
        if noise is not None:
            # `noise=0` requests the pseudo-inverse.
            row_mask = row_mask & (noise > 2 * get_noise_floor(y))
            min_variance = min_variance + noise**2
        y, outliers, imputed_count = ops.cond_rows(
            row_mask,
            self._impute_outliers,
            lambda y, min_variance, *_: (y, xp.zeros_like(y, dtype=xp.bool), 0 * min_variance),
            *(y, min_variance, log_evidence, row_mask),
        )
        solution = self._solver(y, noise, normals)
        # Imputed values carry no noise and no information, so correct for their number.
        inflation = self._path.count / ops.clip_min(self._path.count - imputed_count, 1.0)
        fitted_noise = solution.noise
        if noise is None:
            fitted_noise = fitted_noise._replace(
                level=fitted_noise.level * xp.sqrt(inflation),
                variance=fitted_noise.variance * inflation,
            )
            inflation = inflation**2
        if solution.outliers is not None:
            outliers = outliers | solution.outliers
        solution = rescale_variance(solution, solution.variance * inflation)
        return solution._replace(noise=fitted_noise, outliers=outliers)

    def _screen_signals(self, y: Array) -> tuple[Array, Array]:
        """Return a (rows, 1) mask of the signals with a high kurtosis, and their log evidence."""
        xp = ops.get_namespace(y)
        path = self._path
        m = path.count
        coefficients = ops.matmul(y, path.left)
        index, _, log_evidence = path.select_filter(y, coefficients)
        row_mask = ops.take(path.has_residual_dof, index, axis=0)
        if self._force_screening:
            return row_mask, log_evidence
        fit = path.apply_filter(y, coefficients, index)
        squares = fit.residuals * fit.residuals / fit.diagonal
        # The kurtosis with one value at 4.8 standard deviations, or 4 standard errors above 3.
        threshold = xp.maximum(m * (3 * m + 530) / (m + 23) ** 2, 3 + 20 / xp.sqrt(m))
        is_heavy_tailed = (
            m * ops.dot(squares, squares) > threshold * ops.sum_last_axis(squares) ** 2
        )
        return row_mask & is_heavy_tailed, log_evidence

    def _impute_outliers(
        self, y: Array, min_variance: Array, log_evidence: Array, row_mask: Array
    ) -> tuple[Array, Array, Array]:
        """Return the (rows, m) imputed data and outlier mask, and the (rows, 1) outlier count."""
        xp = ops.get_namespace(y)

        def take_step(state: _ImputationState) -> _ImputationState:
            arguments = state, y, min_variance
            return ops.cond_rows(
                ~state.is_converged, self._refit, lambda state, *_: state, *arguments
            )

        state = _ImputationState(
            y, xp.zeros_like(y), log_evidence, xp.zeros_like(log_evidence), ~row_mask
        )
        state = ops.fori_loop(
            _MAX_STEPS, take_step, state, lambda state: xp.all(state.is_converged)
        )
        # The outliers must also beat a solution of any norm that explains the data unchanged.
        weight = compute_model_weight(state.log_evidence - log_evidence + 1)
        outlier_weight = weight * state.outlier_weight
        imputed = y + weight * (state.imputed - y)
        return imputed, outlier_weight > 0.5, ops.sum_last_axis(outlier_weight)

    def _refit(self, state: _ImputationState, y: Array, min_variance: Array) -> _ImputationState:
        """Classify the leave-one-out residuals of `y`, and update the imputed values."""
        xp = ops.get_namespace(y)
        path = self._path
        correction = state.imputed - y
        is_inlier = state.outlier_weight < 0.5
        inliers = path.mask * ops.cast_mask(is_inlier, y)

        def standardise_residuals(fit: FilterFit) -> Array:
            return (fit.residuals / fit.diagonal - correction) * xp.sqrt(fit.diagonal)

        coefficients = ops.matmul(state.imputed, path.left)
        index, log_evidence, _ = path.select_filter(state.imputed, coefficients)
        fit = path.apply_filter(state.imputed, coefficients, index)
        predicted = state.imputed - fit.residuals / fit.diagonal
        squares = standardise_residuals(fit) ** 2
        one = xp.ones_like(min_variance)
        statistics = ResidualStatistics(squares, squares, predicted, inliers, one)
        profile = fit_variance_function(statistics, path.count, 0 * one, one).factor
        variance = estimate_robust_variance(squares / profile, inliers)
        scale = xp.sqrt(xp.maximum(profile * variance, min_variance))

        bound = _MAX_SIGNAL_Z * xp.sqrt(xp.maximum(variance, min_variance))
        ridge_index = path.select_ridge(coefficients, index, bound)
        ridge_fit = path.apply_filter(state.imputed, coefficients, ridge_index)
        z = standardise_residuals(ridge_fit)
        mixture = fit_outlier_mixture(z / scale, path.mask)
        model_weight = 1.0 if self._force_screening else compute_model_weight(mixture.log_odds - 2)
        is_candidate = ~is_inlier | self._find_leading_residuals(ridge_fit, z * inliers, scale)
        outlier_weight = model_weight * ops.cast_mask(is_candidate, y) * (1 - mixture.inlier_weight)

        is_trimming = state.step_count < _TRIMMING_STEPS
        is_large = (abs(z) > _TRIMMING_Z * scale) & (ridge_fit.diagonal > 0.5)
        outlier_weight = xp.where(is_trimming & is_candidate & is_large, 1.0, outlier_weight)

        # A Jacobi step overshoots on correlated rows, so it is shortened by an exact line search.
        step = outlier_weight * (predicted - state.imputed)
        curvature = ops.dot(step, path.apply_inverse_covariance(fit, step))
        diagonal_curvature = ops.dot(step, fit.diagonal * step) + 1e-6 * bound**2
        step_size = diagonal_curvature / xp.maximum(curvature, diagonal_curvature)
        imputed = y + outlier_weight * correction + step_size * step

        # Each outlier pays for its index and its size.
        count = ops.sum_last_axis(state.outlier_weight)
        size_cost = ops.dot(state.outlier_weight, xp.log1p(squares / scale**2)) / 2
        log_evidence = log_evidence - count * xp.log(path.count / (count + 1)) - size_cost
        change = ops.max_last_axis(abs(imputed - state.imputed) / scale)
        is_converged = (change < _TOLERANCE) & ~is_trimming
        # Trimming ends early once it changes nothing.
        step_count = xp.where(change < _TOLERANCE, float(_TRIMMING_STEPS), state.step_count + 1)
        updated = _ImputationState(imputed, outlier_weight, log_evidence, step_count, is_converged)
        return ops.where_rows(state.is_converged, state, updated)

    def _find_leading_residuals(self, fit: FilterFit, z: Array, scale: Array) -> Array:
        """Return a (rows, m) mask of the largest |z| / `scale`, and the others over half its size.

        An outlier biases the residuals of correlated rows, so its effect is subtracted from them.
        """
        xp = ops.get_namespace(z)
        sizes = abs(z / scale)
        is_largest = ops.arange(0, z.shape[1], z) == xp.astype(ops.argmin(-sizes)[:, None], z.dtype)
        root = xp.sqrt(fit.diagonal)
        bias = self._path.apply_inverse_covariance(fit, xp.where(is_largest, z / root, 0.0)) / root
        return is_largest | (
            2 * xp.minimum(sizes, abs(z - bias) / scale) >= ops.max_last_axis(sizes)
        )
