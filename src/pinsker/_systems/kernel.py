"""The kernel of `solve` for a dense matrix: it composes the solvers and fits a batch."""

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.batching import Solver, fit_batch
from pinsker._core.entry import CONSTRAINTS
from pinsker._core.model import SequenceModel
from pinsker._core.result import Fit
from pinsker._linear.solver import LinearSolver
from pinsker._noise.model_selection import MIN_RESIDUAL_COUNT
from pinsker._systems.candidates import CandidateSolver
from pinsker._systems.covariances import make_covariance_factors
from pinsker._systems.factorisation import Factorisation, add_structured_svds, factorise_matrix
from pinsker._systems.filter_path import FilterPath
from pinsker._systems.matrix_derivative import MatrixDerivativeSolver, get_max_derivative_order
from pinsker._systems.noiseless_model import NoiselessModel, is_invertible
from pinsker._systems.nonnegative import NonNegativeSolver
from pinsker._systems.outliers import RobustSolver
from pinsker._systems.penalty import PenalisedSolver, PenaltySubspaces
from pinsker._systems.singular_basis import has_mixed_units, make_structured_basis, make_white_basis
from pinsker._systems.sparse_model import MIN_UNKNOWNS, SparseModel
from pinsker.rules import Evidence, Rule


def solve_dense_systems(
    y: Array,
    noise: Array | None,
    weights: Array | None,
    normals: Array | None,
    A: Array | Factorisation,
    penalty: Array | None,
    subspaces: PenaltySubspaces | None,
    rule: Rule,
    is_complex: bool,
    matrix_requires_grad: bool,
    robust: bool | None,
    nonnegative: bool,
) -> Fit:
    """Fit each signal of the (..., m) array `y`. Other arguments are as in `solve`.

    Parameters
    ----------
    normals
        (..., draws, width) standard normals for the posterior draws, or None.
    subspaces
        The decomposition of `penalty`.
    is_complex
        Whether the system is the real embedding of a complex one.
    matrix_requires_grad
        Whether a derivative with respect to the weighted matrix may be requested.
    """
    if isinstance(A, Factorisation):
        is_valid = CONSTRAINTS.compute_valid_mask(rule=rule, A=A.row_scale)
        weights = A.row_scale**2
    else:
        is_valid = CONSTRAINTS.compute_valid_mask(rule=rule, A=A, penalty=penalty)

    def make_solver(row_scale: Array) -> Solver:
        factorisation = A
        if not isinstance(factorisation, Factorisation):
            factorisation = factorise_matrix(A, row_scale, subspaces, matrix_requires_grad)
            if penalty is None and isinstance(rule, Evidence):
                factorisation = add_structured_svds(factorisation, is_complex, matrix_requires_grad)
        order = None
        if matrix_requires_grad:
            factorisation, order = _limit_derivatives(factorisation, rule, normals is not None)
        solver = _make_unconstrained_solver(
            factorisation, noise is not None, rule, is_complex, bool(order), robust
        )
        if nonnegative:
            matrix = factorisation.matrix if penalty is None else A * row_scale[:, None]
            count = ops.sum_last_axis(ops.cast_mask(row_scale != 0, y))
            solver = NonNegativeSolver(solver, matrix, penalty, count)
        if order == 0:
            # Every result must depend on the matrix, so that differentiating it raises the error.
            solver.unit = solver.unit + 0 * factorisation.matrix[0, 0]
        return solver

    return fit_batch(y, noise, weights, normals, make_solver, is_valid)


def _make_unconstrained_solver(
    factorisation: Factorisation,
    noise_given: bool,
    rule: Rule,
    is_complex: bool,
    differentiate_matrix: bool,
    robust: bool | None,
) -> Solver:
    """Compose the spectral filter with the solvers for derivatives, the penalty and outliers."""
    m, n = factorisation.matrix.shape
    uses_evidence = isinstance(rule, Evidence)
    white_basis = make_white_basis(factorisation, noise_given, truncate=uses_evidence)
    bases = [white_basis]
    factors = []
    if uses_evidence and factorisation.structured_svds is not None:
        factors = list(make_covariance_factors(n, is_complex))
        for svd, factor in zip(factorisation.structured_svds, factors, strict=True):
            bases.append(make_structured_basis(white_basis.model, svd, factor))
    linear_solver = LinearSolver(bases, rule)
    solver: Solver = linear_solver
    if differentiate_matrix:
        solver = MatrixDerivativeSolver(linear_solver, factorisation.matrix, factors)
    path = None
    if (uses_evidence if robust is None else robust) and m > MIN_RESIDUAL_COUNT:
        path = FilterPath(factorisation, has_mixed_units(white_basis.model))
    if factors:
        sparse = None if is_complex else _make_sparse_model(factorisation, white_basis.model, path)
        noiseless = None
        if not noise_given and m >= n and ops.may_be_true(is_invertible(factorisation)):
            noiseless = NoiselessModel(factorisation, solver.unit, is_complex, differentiate_matrix)
        solver = CandidateSolver(solver, sparse, noiseless)
    if factorisation.standard_form is not None:
        solver = PenalisedSolver(solver, factorisation.standard_form)
    return solver if path is None else RobustSolver(solver, path, force_screening=bool(robust))


def _make_sparse_model(
    factorisation: Factorisation, model: SequenceModel, path: FilterPath | None
) -> SparseModel | None:
    """Return the sparse model, or None if the system is too small. No `path` means no outliers."""
    matrix = factorisation.matrix
    if min(matrix.shape) < MIN_UNKNOWNS:
        return None
    count = ops.full(1, matrix.shape[0], matrix)[None, :] - factorisation.masked_count
    allows_outliers = count < 0 if path is None else path.has_residual_dof[:1, :]
    # Unknowns in different units form no sequence, which could be smooth or have a step.
    sparse = SparseModel(matrix / model.unit, count, allows_outliers, ~has_mixed_units(model))
    return sparse if ops.may_be_true(sparse.is_usable) else None


def _limit_derivatives(
    factorisation: Factorisation, rule: Rule, has_draws: bool
) -> tuple[Factorisation, int]:
    """Make unsupported derivatives in the matrix raise, and return the highest supported order."""
    order = get_max_derivative_order(rule)
    message = (
        f"With this {type(rule).__name__} rule, `solve` has {order} derivatives in `A`; "
        "`Evidence` has 2."
    )
    if factorisation.svd.right.shape[0] < factorisation.svd.right.shape[1]:
        order = 0
        message = "To differentiate in a wide `A`, call `factorise` inside the traced function."
    if has_draws:
        order = 0
        message = "`solve` has no derivative in `A` with `draws=`; draw in a separate call."
    matrix = ops.limit_derivative_order(order, factorisation.matrix, message)
    return factorisation._replace(matrix=matrix), order
