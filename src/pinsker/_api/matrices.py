"""The path of `solve` and `factorise` for dense matrices."""

from typing import Any

from pinsker import _array as ops
from pinsker._api.shapes import check_penalty, check_real, check_row_count
from pinsker._api.solve_options import SolveOptions
from pinsker._array import Array, ArrayLike
from pinsker._core.entry import CONSTRAINTS, report_invalid_input, run_kernel
from pinsker._core.model import Status
from pinsker._core.observations import is_per_observation, prepare_observations
from pinsker._core.result import Fit
from pinsker._linear.solver import MIXING_WIDTH
from pinsker._systems.complex_parts import (
    embed_matrix,
    embed_observations,
    repeat_per_observation,
    restore_complex_fit,
)
from pinsker._systems.factorisation import (
    ComplexFactorisation,
    Factorisation,
    add_structured_svds,
    factorise_matrix,
)
from pinsker._systems.kernel import solve_dense_systems
from pinsker._systems.penalty import PenaltySubspaces, decompose_penalty
from pinsker.rules import Evidence

_NOT_UNIQUE_MESSAGE = (
    "The null spaces of `A` and `penalty` intersect, so the solution is not unique. "
    "Append the rows `eps * eye({column_count})` to `penalty`, for a small `eps`."
)


def solve_directly(
    A: ArrayLike | Factorisation,
    y: ArrayLike,
    noise: ArrayLike | None,
    penalty: ArrayLike | None,
    weights: ArrayLike | None,
    options: SolveOptions,
) -> Fit:
    """Solve by the SVD of `A`, on the backend of the arguments."""
    is_factorised = isinstance(A, Factorisation)
    _check_nonnegative_options(A, options)
    y, y_imaginary = _split_dense("y", y)
    A, A_imaginary = _split_dense("A", A)
    penalty, penalty_imaginary = _split_dense("penalty", penalty)
    y, A, *imaginary_parts, noise, penalty, weights, rule = ops.coerce(
        {"y": y, "A": A},
        **{"y.imag": y_imaginary, "A.imag": A_imaginary, "penalty.imag": penalty_imaginary},
        noise=noise,
        penalty=penalty,
        weights=weights,
        rule=options.rule,
    )
    observations = prepare_observations(y, noise, weights, options.axis)
    axis = options.axis % y.ndim - y.ndim
    # Noise that is given per observation scales the rows of the matrix, as weights do.
    row_noise = noise if is_per_observation(observations.noise) else None
    is_complex = any(part is not None for part in imaginary_parts)
    is_complex = is_complex or isinstance(A, ComplexFactorisation)
    if is_factorised:
        _check_factorisation(A, (row_noise, penalty, weights), is_complex)
        check_row_count(A.row_scale.shape[0] // (1 + is_complex), None, y, axis)
    else:
        _check_matrices(A, penalty)
        check_row_count(A.shape[0], A.shape[1], y, axis)
    if is_complex:
        check_real(options.nonnegative)
        y_imaginary, A_imaginary, penalty_imaginary = imaginary_parts
        observations = embed_observations(observations, y_imaginary)
        A = A if is_factorised else embed_matrix(A, A_imaginary)
        penalty = None if penalty is None else embed_matrix(penalty, penalty_imaginary)

    matrix_inputs = [A.matrix] if is_factorised else [A, weights, row_noise]
    fit = run_kernel(
        solve_dense_systems,
        observations,
        report_errors=_report_errors,
        draws=options.draws,
        draw_width=_get_draw_width(A, penalty),
        rng=options.rng,
        A=A,
        penalty=penalty,
        subspaces=_decompose_constant_penalty(penalty),
        rule=rule,
        is_complex=is_complex,
        robust=options.robust,
        nonnegative=options.nonnegative,
        matrix_requires_grad=any(map(ops.may_require_grad, matrix_inputs)),
    )
    return restore_complex_fit(fit, axis) if is_complex else fit


def make_factorisation(
    A: ArrayLike, penalty: ArrayLike | None, weights: ArrayLike | None
) -> Factorisation:
    """Validate the arguments of `factorise`, and compute its result."""
    A, A_imaginary = _split_dense("A", A)
    penalty, penalty_imaginary = _split_dense("penalty", penalty)
    A, A_imaginary, penalty_imaginary, penalty, weights = ops.coerce(
        {"A": A},
        **{"A.imag": A_imaginary, "penalty.imag": penalty_imaginary},
        penalty=penalty,
        weights=weights,
    )
    _check_matrices(A, penalty)
    weights = ops.full(A.shape[0], 1.0, A) if weights is None else weights
    if tuple(getattr(weights, "shape", ())) != (A.shape[0],):
        raise ValueError(f"`weights` must have one value for each of the {A.shape[0]} rows of `A`.")
    if is_complex := A_imaginary is not None or penalty_imaginary is not None:
        A = embed_matrix(A, A_imaginary)
        weights = repeat_per_observation(weights)
        penalty = None if penalty is None else embed_matrix(penalty, penalty_imaginary)

    requires_grad = ops.may_require_grad(A) or ops.may_require_grad(weights)
    subspaces = _decompose_constant_penalty(penalty)
    factorisation, is_valid = _factorise(A, weights, penalty, subspaces, is_complex, requires_grad)
    CONSTRAINTS.report_errors(is_valid, A=A, weights=weights, penalty=penalty)
    form = factorisation.standard_form
    if form is not None and ops.get_concrete_int(form.is_determined == 0):
        raise ValueError(_NOT_UNIQUE_MESSAGE.format(column_count=A.shape[1] // (1 + is_complex)))
    return ComplexFactorisation(*factorisation) if is_complex else factorisation


@ops.jit_kernel
def _factorise(
    A: Array,
    weights: Array,
    penalty: Array | None,
    subspaces: PenaltySubspaces | None,
    is_complex: bool,
    requires_grad: bool,
) -> tuple[Factorisation, Array]:
    """Return the factorisation and whether the input is valid. If not, `row_scale` is NaN."""
    xp = ops.get_namespace(A)
    is_valid = xp.all(CONSTRAINTS.compute_valid_mask(A=A, weights=weights, penalty=penalty))
    factorisation = factorise_matrix(A, ops.safe_sqrt(weights), subspaces, requires_grad)
    if penalty is None:
        factorisation = add_structured_svds(factorisation, is_complex, requires_grad)
    row_scale = ops.mask_invalid(factorisation.row_scale, is_valid)
    return factorisation._replace(row_scale=row_scale), is_valid


def _split_dense(name: str, value: Any) -> tuple[Any, Any]:
    """Densify the argument called `name`. Return its real part, and its imaginary part or None."""
    return ops.split_real_imaginary(ops.densify(name, value))


def _decompose_constant_penalty(penalty: Array | None) -> PenaltySubspaces | None:
    if penalty is None:
        return None
    message = "`solve` has no derivative in `penalty`, because its null space is discontinuous."
    return decompose_penalty(ops.limit_derivative_order(0, penalty, message))


def _get_draw_width(A: Array | Factorisation, penalty: Array | None) -> int:
    """Return the number of standard normals that one posterior draw consumes."""
    if not isinstance(A, Factorisation):
        has_penalty = penalty is not None
        n: int = A.shape[1]
    else:
        has_penalty = A.standard_form is not None
        n = (A.matrix if A.standard_form is None else A.standard_form.theta_to_x).shape[1]
    # The null space of a penalty consumes up to n more.
    return n + max(n * has_penalty, MIXING_WIDTH)


def _report_errors(fit: Fit, y: Array, A: Any, weights: Array | None, **arguments: Any) -> None:
    """Raise or warn about the cause of each `Status.BAD_DATA` in `fit`."""
    xp = ops.get_namespace(fit.dof)
    row_weights = weights
    if isinstance(A, Factorisation):
        # `row_scale` is NaN if the matrix was invalid.
        A = row_weights = A.row_scale
    if row_weights is not None:
        y = xp.where(row_weights == 0, 0.0, y)
        if ops.get_concrete_int(xp.all(row_weights == 0)):
            raise ValueError("`weights` are all zero, so there are no data.")
    report_invalid_input(fit, y=y, A=A, weights=weights, **arguments)
    is_valid = CONSTRAINTS.compute_valid_mask(y=y, weights=weights, **arguments)[..., 0]
    is_underdetermined = is_valid & (fit.status == int(Status.BAD_DATA))
    if count := ops.get_concrete_int(ops.count_true(is_underdetermined)):
        if ops.is_shared(weights) and arguments["penalty"] is not None:
            column_count = A.shape[1] // (1 + arguments["is_complex"])
            raise ValueError(_NOT_UNIQUE_MESSAGE.format(column_count=column_count))
        ops.warn(
            f"The weights of {count} of the signals leave too few values; their results are NaN."
        )


def _check_nonnegative_options(A: Any, options: SolveOptions) -> None:
    if not options.nonnegative:
        return
    if not isinstance(options.rule, Evidence):
        raise ValueError("`nonnegative` chooses its regularisation by the evidence; omit `rule`.")
    if isinstance(A, Factorisation) and A.standard_form is not None:
        raise ValueError("`nonnegative` needs the penalty matrix; pass `A` unfactorised.")


def _check_factorisation(
    factorisation: Factorisation, matrix_arguments: tuple[Array | None, ...], is_complex: bool
) -> None:
    """Raise if any of `matrix_arguments` is given, or complex data meet a real factorisation."""
    if any(argument is not None for argument in matrix_arguments):
        raise ValueError(
            "`A` is factorised already, with its penalty and weights. Pass those to `factorise`, "
            "and any noise per observation too, as `weights=1 / noise**2`."
        )
    if is_complex and not isinstance(factorisation, ComplexFactorisation):
        raise TypeError("`y` is complex, but `A` was factorised as real; factorise `A + 0j`.")


def _check_matrices(A: Array, penalty: Array | None) -> None:
    if A.ndim != 2 or 0 in A.shape:
        raise ValueError(f"`A` has shape {tuple(A.shape)}; pass a matrix with rows and columns.")
    if penalty is not None:
        ops.check_array("penalty", penalty)
        check_penalty(penalty.shape, A.shape[1])
