"""The basis of singular vectors of a matrix, for each prior covariance of the solution."""

from collections.abc import Callable

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import CoefficientBlock, SequenceModel
from pinsker._core.posterior import CoefficientPosterior
from pinsker._linear.basis import make_model
from pinsker._systems.covariances import CovarianceFactor
from pinsker._systems.factorisation import Factorisation, Svd, get_rank_bound

MIN_DOMINANT_GAIN = 0.03
"""Modes above this fraction of the largest singular value are well-conditioned."""


class SingularBasis:
    """The `Basis` that diagonalises y = B θ + noise · ξ by B = U diag(b) Vᵀ.

    Parameters
    ----------
    svd, model
        The SVD of B and its sequence model. Singular values beyond `model.length` must be zero.
    theta_to_x
        The linear map from θ to the solution x, on the last axis.
    prior_variances
        (n,) or scalar: the variance of x when θ is white with unit variance.
    """

    def __init__(
        self,
        svd: Svd,
        model: SequenceModel,
        theta_to_x: Callable[[Array], Array],
        prior_variances: Array | float,
    ) -> None:
        xp = ops.get_namespace(svd.values)
        rank = model.length
        self.svd = svd
        self.model = model
        self.theta_to_x = theta_to_x
        self._left = svd.left[:, :rank]
        self._right = svd.right[:rank, :]
        self.solution_vectors = theta_to_x(self._right)
        """(rank, n): `theta_to_x` of each right singular vector."""
        self._squared_vectors = self.solution_vectors**2
        # If every residual degree of freedom is masked, the residual is only rounding error.
        zero_gain_count = xp.sum(xp.where(model.gain > 0, 0.0, model.counts))
        residual_dof = model.residual_dof - model.masked_count + zero_gain_count
        self._has_residual = xp.astype(residual_dof > 0.5, model.gain.dtype)
        self._null_space_variances = None
        if rank < svd.right.shape[1]:
            row_space_variances = xp.sum(self._squared_vectors, axis=0)
            self._null_space_variances = ops.clip_min(prior_variances - row_space_variances, 0.0)

    def analyse(self, y: Array, noise: Array | None) -> CoefficientBlock:
        """Project (rows, m) data onto the left singular vectors."""
        m, rank = self._left.shape
        coefficients = ops.matmul(y, self._left)
        # ‖y‖² − ‖coefficients‖² would lose its precision when the noise is small.
        residuals = y - ops.matmul(coefficients, self._left.mT) if rank < m else 0 * y[:, :1]
        residual_sum_squares = ops.sum_last_axis(residuals**2) * self._has_residual
        return CoefficientBlock(coefficients, coefficients**2, residual_sum_squares, noise)

    def evaluate(self, posterior: CoefficientPosterior) -> tuple[Array, Array, Array]:
        """Return the (rows, n) mean and variance of x, and the (rows, 1) degrees of freedom."""
        variance, null_variance = posterior.variances(self._null_space_variances is not None)
        variance = ops.matmul(variance, self._squared_vectors)
        if self._null_space_variances is not None:
            variance = variance + null_variance * self._null_space_variances
        return ops.matmul(posterior.mean(), self.solution_vectors), variance, posterior.dof()

    def draw_deviations(self, posterior: CoefficientPosterior, normals: Array) -> Array:
        """Map (rows, draws, width) standard normals to (rows, draws, n) centred draws of x."""
        variances = posterior.variances(self._null_space_variances is not None)
        row_space_std, null_space_std = (ops.safe_sqrt(v)[:, None, :] for v in variances)
        theta = normals[..., : self._right.shape[1]]
        coefficients = ops.matmul(theta, self._right.mT)
        draws = ops.matmul(row_space_std * coefficients, self.solution_vectors)
        if self._null_space_variances is None:
            return draws
        null_component = theta - ops.matmul(coefficients, self._right)
        return draws + null_space_std * self.theta_to_x(null_component)


def make_white_basis(
    factorisation: Factorisation, noise_given: bool, truncate: bool
) -> SingularBasis:
    """Return the basis for a white prior on θ, where θ = x unless there is a penalty.

    `truncate` drops zero singular values. It requires a rule that does not count coordinates.
    """
    xp = ops.get_namespace(factorisation.matrix)
    m, n = factorisation.matrix.shape
    svd = factorisation.svd
    form = factorisation.standard_form
    values = svd.values[: get_rank_bound(svd)] if truncate else svd.values
    model = make_model(values, values, noise_given=noise_given)._replace(
        resolution=min(m, n),
        residual_dof=m - values.shape[0],
        masked_count=factorisation.masked_count,
    )
    if form is None:
        if m > n:
            collinearity = _compute_variance_inflation(factorisation.matrix / model.unit, svd)
            model = model._replace(collinearity=collinearity)
        if truncate and factorisation.structured_svds is not None:
            model = model._replace(sensitivity=_compute_sensitivity(model.gain, svd))
        return SingularBasis(svd, model, lambda theta: theta, 1.0)
    variances = xp.sum(form.theta_to_x**2, axis=0)
    basis = SingularBasis(svd, model, lambda theta: ops.matmul(theta, form.theta_to_x), variances)
    norms = xp.linalg.vector_norm(basis.solution_vectors, axis=-1)
    sensitivity = model.gain * ops.safe_divide(1.0, norms)
    sensitivity = sensitivity * ops.safe_divide(1.0, ops.max_last_axis(sensitivity))
    basis.model = model._replace(sensitivity=sensitivity)
    return basis


def make_structured_basis(
    white_model: SequenceModel, svd: Svd, factor: CovarianceFactor
) -> SingularBasis:
    """Return the basis for x = R θ, whose input is the coefficients in the white basis."""
    values = svd.values[: get_rank_bound(svd)]
    model = make_model(values, values, noise_given=white_model.noise_given, unit=white_model.unit)
    model = model._replace(
        resolution=white_model.resolution,
        residual_dof=white_model.residual_dof + white_model.length - model.length,
        masked_count=white_model.masked_count,
    )
    return SingularBasis(svd, model, factor.apply, ops.constant(factor.variances, svd.values))


def has_mixed_units(model: SequenceModel) -> Array:
    """Return whether a tall matrix is ill-conditioned only because its columns differ in scale."""
    xp = ops.get_namespace(model.gain)
    has_weak_modes = xp.min(model.gain) < MIN_DOMINANT_GAIN
    if model.collinearity is None:
        return xp.zeros_like(has_weak_modes)
    return has_weak_modes & (model.collinearity < MIN_DOMINANT_GAIN**-2)


def _compute_sensitivity(gain: Array, svd: Svd) -> Array:
    """Return the (rank,) relative gain for a white or for a smooth solution, whichever is larger.

    The weak modes of a differential operator are smooth, and so may hold most of the solution.
    """
    xp = ops.get_namespace(gain)
    right = svd.right[: gain.shape[0], :]
    roughness = xp.sum((right[:, 1:] - right[:, :-1]) ** 2, axis=-1) + (3 / right.shape[1]) ** 2
    smooth_gain = gain / roughness
    return xp.maximum(gain, smooth_gain * ops.safe_divide(1.0, ops.max_last_axis(smooth_gain)))


def _compute_variance_inflation(matrix: Array, svd: Svd) -> Array:
    """Return the mean over j of ‖column j‖² (AᵀA)⁻¹_jj, for a `matrix` of spectral norm 1.

    It is infinite if the matrix is rank deficient.
    """
    xp = ops.get_namespace(matrix)
    gain = svd.values * ops.safe_divide(1.0, ops.max_last_axis(svd.values))
    squared_norms = ops.matmul(svd.right**2, xp.sum(ops.stop_gradient(matrix) ** 2, axis=0))
    inflation = xp.mean(squared_norms * ops.safe_divide(1.0, gain) ** 2)
    return xp.where(xp.all(gain > 0), inflation, xp.inf)
