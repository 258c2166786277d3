"""The singular value decompositions that `solve` computes once for each matrix."""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._systems.covariances import StructuredPriors, make_covariance_factors
from pinsker._systems.penalty import PenaltySubspaces, StandardForm, reduce_to_standard_form


class Svd(NamedTuple):
    """U diag(values) Vᵀ. Singular values at the level of rounding error are set to 0."""

    left: Array
    """(m, k): U."""
    values: Array
    """(k,), in decreasing order."""
    right: Array
    """(k, n): Vᵀ; or (n, n) if it includes the null space."""


class Factorisation(NamedTuple):
    """A matrix with its weights and penalty, which `solve` accepts in place of `A`.

    It can be passed through `jit` and pickled. Its fields are private.
    """

    row_scale: Array
    matrix: Array
    svd: Svd
    masked_count: Array
    standard_form: StandardForm | None
    structured_svds: StructuredPriors[Svd] | None


class ComplexFactorisation(Factorisation):
    """The factorisation of a complex system, stored as a real system of twice the size."""

    __slots__ = ()


def factorise_matrix(
    A: Array, row_scale: Array, subspaces: PenaltySubspaces | None, include_null_space: bool
) -> Factorisation:
    """Compute the SVD of diag(`row_scale`) A, in standard form if there is a penalty.

    Parameters
    ----------
    A, row_scale
        The (m, n) matrix, and the (m,) square roots of its weights.
    subspaces
        The subspaces of the penalty, or None for no penalty.
    include_null_space
        Whether Vᵀ must be square even if A is wide. The singular vectors are not differentiated;
        `SvdPerturbation` supplies the derivatives, and requires a square Vᵀ.
    """
    xp = ops.get_namespace(A)
    matrix = A * row_scale[:, None]
    # The caller reports non-finite values, which must not make the SVD raise.
    matrix = xp.where(xp.isfinite(matrix), matrix, 0.0)
    masked_count = xp.sum(xp.astype(row_scale == 0, A.dtype))
    standard_form = None
    if subspaces is not None:
        matrix, standard_form = reduce_to_standard_form(matrix, subspaces)
        nullity = xp.sum(xp.astype(xp.any(subspaces.null_space != 0, axis=-1), A.dtype))
        masked_count = masked_count + nullity
    constant_matrix = ops.stop_gradient(matrix)
    svd = _compute_svd(constant_matrix, include_null_space)
    is_nonzero = svd.values > _get_rank_tolerance(matrix) * svd.values[0]
    if subspaces is None:
        is_nonzero = is_nonzero | _verify_singular_triplets(constant_matrix, svd)
    svd = svd._replace(values=xp.where(is_nonzero, svd.values, 0.0))
    return Factorisation(row_scale, matrix, svd, masked_count, standard_form, None)


def add_structured_svds(
    factorisation: Factorisation, is_complex: bool, include_null_space: bool
) -> Factorisation:
    """Add the SVD of A R for each covariance factor R.

    Its left singular vectors are expressed in the basis of the left singular vectors of A.
    """
    xp = ops.get_namespace(factorisation.matrix)
    _, values, right = factorisation.svd
    rank = get_rank_bound(factorisation.svd)
    norm = ops.clip_min(values[0], ops.get_smallest_normal(values))
    reduced_matrix = right[:rank, :] * (values[:rank, None] / norm)
    tolerance = _get_rank_tolerance(factorisation.matrix)

    def decompose(matrix: Array) -> Svd:
        svd = _compute_svd(matrix, include_null_space)
        return svd._replace(values=xp.where(svd.values > tolerance, svd.values * norm, 0.0))

    factors = make_covariance_factors(right.shape[1], is_complex)
    svds = (decompose(factor.apply_transpose(reduced_matrix)) for factor in factors)
    return factorisation._replace(structured_svds=StructuredPriors(*svds))


def get_rank_bound(svd: Svd) -> int:
    """Return a positive upper bound on the rank: the rank on NumPy, and min(m, n) elsewhere."""
    return max(ops.get_trimmed_length(svd.values), 1)


def _compute_svd(matrix: Array, include_null_space: bool) -> Svd:
    is_wide = matrix.shape[1] > matrix.shape[0]
    xp = ops.get_namespace(matrix)
    return Svd(*xp.linalg.svd(matrix, full_matrices=include_null_space and is_wide))


def _get_rank_tolerance(matrix: Array) -> float:
    """Return the rounding error of a singular value, relative to the largest."""
    return 2 * math.sqrt(sum(matrix.shape)) * ops.get_epsilon(matrix)


def _verify_singular_triplets(matrix: Array, svd: Svd) -> Array:
    """Return a (k,) mask of the singular triplets that satisfy A v = b u to within 10%.

    A value that is small only because the columns have different units passes. Rounding error
    does not.
    """
    xp = ops.get_namespace(matrix)
    left, values, right = svd
    products = ops.matmul(matrix, right[: values.shape[0], :].mT)
    error = xp.max(abs(products - left * values), axis=0)
    return error < 0.1 * values * xp.max(abs(left), axis=0)
