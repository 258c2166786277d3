"""The path of `solve` for functions, linear operators and large sparse matrices."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._api.shapes import check_penalty, check_real, check_row_count
from pinsker._api.solve_options import SolveOptions
from pinsker._array import Array, ArrayLike
from pinsker._core.entry import report_invalid_input, run_kernel
from pinsker._core.observations import prepare_observations
from pinsker._core.result import Fit
from pinsker._systems.complex_parts import embed_observations, restore_complex_fit
from pinsker._systems.factorisation import Factorisation
from pinsker._systems.iterative.kernel import solve_operator_systems
from pinsker._systems.iterative.operator import Operator, check_linearity
from pinsker._systems.nonnegative import MAX_DENSE_UNKNOWNS
from pinsker.rules import Evidence, Rule

# Up to this many columns, factorising an operator is faster than iterating with it.
_MAX_DENSE_COLUMNS = 1024
_TRACING_MESSAGE = (
    "An operator this large is solved by a data-dependent number of iterations, so `solve` has no "
    "derivatives and cannot run under `jit` or `vmap`; call it outside them, without gradients."
)


def convert_operator(
    A: Any, solution_shape: tuple[int, ...] | None, y: ArrayLike
) -> tuple[Any, tuple[int, ...]]:
    """Convert a function to a matrix or `Operator`, and a small operator to a matrix.

    Also return the shape of one signal of `y` if `A` defines it, and otherwise ().
    """
    if callable(A) and not hasattr(A, "matvec"):
        return _convert_function(A, solution_shape, y)
    # PyLops operators store the shape of their output in `dimsd`.
    return densify_small_operator(A), tuple(getattr(A, "dimsd", ()))


def _convert_function(
    function: Callable[[Array], Array], input_shape: tuple[int, ...] | None, y: ArrayLike
) -> tuple[Any, tuple[int, ...]]:
    """Return the matrix of `function`, or its `Operator` if large, and its output shape."""
    if input_shape is None:
        raise TypeError("`A` is a function, so pass the `shape` of its argument.")
    if not ops.is_non_numpy_array(y):
        raise TypeError(
            "`A` is a function, whose adjoint requires JAX or PyTorch; pass `y` as an array of "
            "that library, or wrap `A` and its adjoint in a SciPy `LinearOperator`."
        )
    (reference,) = ops.coerce({"y": ops.split_real_imaginary(y)[0]})
    x = ops.constant(np.random.default_rng(0).standard_normal(input_shape), reference)
    output = function(x)
    if ops.split_real_imaginary(output)[1] is not None:
        raise TypeError(
            "`A` returns complex numbers; stack the real and imaginary parts in its output and `y`."
        )
    shape = math.prod(output.shape), math.prod(input_shape)
    zeros = ops.get_namespace(x).zeros_like(x)
    if _is_small(shape):
        matrix = ops.compute_jacobian(function, zeros)
        if not (ops.may_require_grad(matrix) or ops.may_require_grad(output)):
            expected = ops.to_host(matrix) @ np.ravel(ops.to_host(x))
            check_linearity("A", expected, np.ravel(ops.to_host(output)))
        return matrix, tuple(output.shape)
    if ops.may_require_grad(output):
        raise NotImplementedError(_TRACING_MESSAGE)
    operator = Operator.from_matvecs(shape, *ops.make_host_matvecs(function, zeros))
    return operator, tuple(output.shape)


def _is_small(shape: Sequence[int]) -> bool:
    return shape[1] <= _MAX_DENSE_COLUMNS and math.prod(shape) <= ops.MAX_DENSE_ENTRIES


def densify_small_operator(value: Any) -> Any:
    """Return the matrix of a small linear operator, and any other `value` unchanged."""
    if hasattr(value, "matvec") and _is_small(value.shape):
        return Operator.from_object(value).to_dense()
    return value


def needs_iterative_solver(A: Any, penalty: Any, nonnegative: bool) -> bool:
    """Return whether the problem is matrix-free, or too large for the dense solvers."""
    if isinstance(A, Factorisation):
        return False
    is_large = nonnegative and max(np.shape(A)[1:], default=0) > MAX_DENSE_UNKNOWNS
    return is_large or _is_matrix_free(A) or _is_matrix_free(penalty)


def _is_matrix_free(value: Any) -> bool:
    """Return whether `value` is an operator, or a sparse matrix too large to densify."""
    is_large_sparse = hasattr(value, "toarray") and math.prod(value.shape) > ops.MAX_DENSE_ENTRIES
    return is_large_sparse or hasattr(value, "matvec") or isinstance(value, Operator)


def solve_iteratively(
    A: Any,
    y: ArrayLike,
    noise: ArrayLike | None,
    penalty: Any,
    weights: ArrayLike | None,
    options: SolveOptions,
) -> Fit:
    """Solve on the host in float64, and return arrays with the backend and precision of `y`."""
    _check_iterative_options(options, penalty, (A, y, noise, penalty, weights))
    real, imaginary = ops.split_real_imaginary(y)
    y, imaginary, noise, weights, rule = ops.coerce(
        {"y": real}, imaginary=imaginary, noise=noise, weights=weights, rule=options.rule
    )
    host = ops.map_leaves(
        lambda _, value: np.asarray(ops.to_host(value), float),
        {"y": y, "imaginary": imaginary, "noise": noise, "weights": weights, "rule": rule},
    )
    observations = prepare_observations(host["y"], host["noise"], host["weights"], options.axis)
    if weights is not None and not np.any(host["weights"]):
        raise ValueError("`weights` are all zero, so there are no data.")
    A, penalty = _make_validated_operators(A, penalty)
    check_row_count(A.shape[0], A.shape[1], y, options.axis)
    has_complex_operator = A.is_complex or (penalty is not None and penalty.is_complex)
    if is_complex := imaginary is not None or has_complex_operator:
        check_real(options.nonnegative)
        observations = embed_observations(observations, host["imaginary"])
        A = A.embed_in_reals()
        penalty = penalty and penalty.embed_in_reals()

    fit = run_kernel(
        solve_operator_systems,
        observations,
        report_errors=_report_errors,
        draws=options.draws,
        draw_width=A.shape[0] + (A.shape[1] if penalty is None else penalty.shape[0]),
        rng=options.rng,
        A=A,
        penalty=penalty,
        rule=host["rule"],
        nonnegative=options.nonnegative,
    )
    if is_complex:
        fit = restore_complex_fit(fit, options.axis % y.ndim - y.ndim)
    return Fit(*(_convert_to_backend(np.asarray(field), y) for field in fit))


def _check_iterative_options(options: SolveOptions, penalty: Any, arrays: Sequence[Any]) -> None:
    """Raise for the options and derivatives that the iterative solvers do not support."""
    if options.robust:
        raise ValueError("`robust` needs a matrix that can be factorised; pass `weights`.")
    rule_leaves = [leaf for _, leaf in ops.list_leaves(options.rule)]
    if any(map(ops.may_require_grad, [*arrays, *rule_leaves])):
        raise NotImplementedError(_TRACING_MESSAGE)
    if penalty is not None and not isinstance(options.rule, Evidence):
        raise ValueError(
            "With a `penalty`, a large operator takes no `rule`; pass only one of them."
        )


def _make_validated_operators(A: Any, penalty: Any) -> tuple[Operator, Operator | None]:
    A = Operator.from_object(A)
    if A.validate("A") == 0:
        raise ValueError("`A` is all zeros, so `y` does not depend on x.")
    if penalty is not None:
        penalty = Operator.from_object(penalty)
        check_penalty(penalty.shape, A.shape[1])
        if penalty.validate("penalty") == 0:
            raise ValueError("`penalty` is all zeros; omit it.")
    return A, penalty


def _convert_to_backend(values: Array, reference: Array) -> Array:
    """Convert NumPy `values` to the backend, device and precision of `reference`."""
    if values.dtype.kind in "bi":
        return ops.get_namespace(reference).asarray(values, device=ops.get_device(reference))
    if values.dtype.kind == "c":
        return ops.as_complex(values, reference)
    return ops.constant(values, reference)


def _report_errors(
    fit: Fit, y: Array, weights: Array | None, noise: Array | None, rule: Rule, **_: Any
) -> None:
    """Report invalid input, ignoring the values of `y` that have zero weight."""
    y = y if weights is None else np.where(weights == 0, 0.0, y)
    report_invalid_input(fit, y=y, weights=weights, noise=noise, rule=rule)
