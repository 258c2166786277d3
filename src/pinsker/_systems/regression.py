"""Ridge regression on NumPy, with the shrinkage chosen by a rule, and its posterior covariance."""

from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.batching import fit_batch
from pinsker._core.model import Status
from pinsker._core.result import Fit
from pinsker._linear.solver import LinearSolver
from pinsker._systems.factorisation import Factorisation, Svd, factorise_matrix
from pinsker._systems.singular_basis import SingularBasis, make_white_basis
from pinsker.rules import Rule

# The eigenvectors stored for a wide problem have at most this many entries in total, unless that
# leaves fewer than `_MIN_EIGENVECTORS`.
_MAX_COVARIANCE_ENTRIES = 2**15
_MIN_EIGENVECTORS = 8


class CoefficientCovariance(NamedTuple):
    """The posterior covariance of the coefficients: low rank, and isotropic on the complement."""

    eigenvectors: Array
    """(k, features), orthonormal rows."""
    variances: Array
    """(k + 1, targets): the eigenvalues, followed by the variance on the complement."""

    def compute_prediction_variance(self, X: Array) -> Array:
        """Return the (samples, targets) variance of `X` times the coefficients."""
        squared_projections = (X @ self.eigenvectors.T) ** 2
        complement = np.maximum(np.einsum("ij,ij->i", X, X) - squared_projections.sum(axis=1), 0)
        return np.column_stack([squared_projections, complement]) @ self.variances


def fit_regression(
    X: Array, y: Array, weights: Array, is_centred: bool, noise: Array | None, rule: Rule
) -> tuple[Array, CoefficientCovariance, Fit]:
    """Regress (targets, samples) values `y` on (samples, features) `X`.

    `is_centred` states that the means were subtracted, which uses one degree of freedom. Return
    the (targets, features) coefficients, their covariance, and the fit in the singular basis.
    """
    factorisation = _factorise_design(X, np.sqrt(weights))
    factorisation = factorisation._replace(masked_count=factorisation.masked_count + is_centred)
    svd = factorisation.svd

    def fit_at_noise(noise: Array | None) -> Fit:
        model = make_white_basis(factorisation, noise is not None, truncate=False).model
        # Solve in the basis of right singular vectors, where the errors are independent. One
        # extra coordinate represents the null space of X.
        rotated_svd = svd._replace(right=np.eye(model.length, model.length + 1))
        solver = LinearSolver([SingularBasis(rotated_svd, model, lambda theta: theta, 1.0)], rule)
        with np.errstate(all="ignore"):
            return fit_batch(y, noise, weights, None, lambda row_scale: solver, np.True_)

    fit = fit_at_noise(noise)
    is_undetermined = fit.status & Status.NOISE_UNDETERMINED > 0
    if is_undetermined.any():
        # With more features than samples an interpolating fit always exists, but it is seldom
        # correct. So refit at the noise of the error bars, which exceeds that of the filters.
        refit = fit_at_noise(fit.noise)._replace(status=fit.status)
        pairs = ((new, old) for new, old in zip(refit, fit, strict=True) if old is not None)
        fit = Fit(*(np.where(is_undetermined, new.T, old.T).T for new, old in pairs))
    covariance = _truncate_covariance(CoefficientCovariance(svd.right, fit.stderr.T**2), svd)
    return fit.estimate[:, :-1] @ svd.right, covariance, fit


def _factorise_design(X: Array, row_scale: Array) -> Factorisation:
    """Factorise diag(`row_scale`) X, through its Gram matrix if X is very wide."""
    if X.shape[1] < 2 * X.shape[0]:
        return factorise_matrix(X, row_scale, None, include_null_space=False)
    # This is much faster than an SVD. It loses singular values below 1e-7 of the largest, which
    # do not affect predictions.
    matrix = X * row_scale[:, None]
    eigenvalues, left = np.linalg.eigh(matrix @ matrix.T)
    eigenvalues = eigenvalues[::-1]
    left = left[:, ::-1]
    tolerance = len(X) * ops.get_epsilon(eigenvalues) * eigenvalues[0]
    values = np.sqrt(np.where(eigenvalues > tolerance, eigenvalues, 0.0))
    svd = Svd(left, values, ops.safe_divide(left, values).T @ matrix)
    return Factorisation(row_scale, matrix, svd, np.zeros(()), None, None)


def _truncate_covariance(covariance: CoefficientCovariance, svd: Svd) -> CoefficientCovariance:
    """Drop the trailing eigenvectors of a wide problem, which are as large as its design matrix.

    The complement gets their mean variance along a new sample from the training distribution.
    """
    rank = np.count_nonzero(svd.values)
    feature_count = svd.right.shape[1]
    kept_count = max(_MAX_COVARIANCE_ENTRIES // feature_count, _MIN_EIGENVECTORS)
    if feature_count <= len(svd.left) or rank <= kept_count:
        return covariance
    variances = covariance.variances
    squares = svd.values[:rank] ** 2
    dropped_sum = squares[kept_count:].sum()
    # The sum over samples of the squared distance from the span of the other samples.
    leave_one_out_sum = np.sum(ops.safe_divide(1.0, svd.left[:, :rank] ** 2 @ (1 / squares)))
    null_fraction = min(leave_one_out_sum, dropped_sum) / dropped_sum
    dropped_variance = np.average(variances[kept_count:rank], axis=0, weights=squares[kept_count:])
    complement_variance = null_fraction * variances[-1] + (1 - null_fraction) * dropped_variance
    return CoefficientCovariance(
        svd.right[:kept_count].copy(), np.vstack([variances[:kept_count], complement_variance])
    )
