"""`solve` with matrix-unconstrained operators and linear functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from suite.tomography import (
    compute_back_projection_error,
    compute_oracle_lsqr_error,
    make_scan,
)

import pinsker as pk
from pinsker._api import operators
from pinsker._systems.differences import DifferenceOperator
from pinsker._systems.iterative.golub_kahan import Bidiagonalisation
from pinsker._systems.iterative.operator import Operator
from pinsker._systems.iterative.tikhonov import TikhonovProblem

RADON, PHANTOM, SINOGRAM = make_scan(48, 60, 0.02)
LARGE = aslinearoperator(RADON)
_t = np.linspace(0, 1, 150)
BLUR = 1 / (1 + ((_t[:, None] - _t[::2]) / 0.03) ** 2)
CURVE = np.sin(9 * _t[::2]).clip(0)
DATA = BLUR @ CURVE + 0.05 * np.random.default_rng(0).normal(size=150)


@pytest.fixture
def force_iterative(monkeypatch):
    """Make `solve` use the iterative solvers for operators of any size."""
    monkeypatch.setattr(operators, "_MAX_DENSE_COLUMNS", 0)


def compute_error(fit, truth):
    return np.linalg.norm(np.asarray(fit.estimate).ravel() - truth.ravel())


def test_the_quadrature_sums_over_the_singular_values():
    process = Bidiagonalisation(Operator.from_object(BLUR), DATA[None])
    for _ in range(150):
        process.take_step()
    nodes, coefficients, residual_sum_squares, _ = process.compute_quadrature(0)
    left, values, _ = np.linalg.svd(BLUR, full_matrices=False)
    assert coefficients**2 @ (0.01 / (0.01 + nodes**2)) + residual_sum_squares == pytest.approx(
        DATA @ DATA - (DATA @ left) ** 2 @ (values**2 / (0.01 + values**2))
    )


@pytest.mark.parametrize("order", [0, 1, 2])
def test_differences_as_an_operator(order, rng):
    operator = DifferenceOperator((5, 2, 4), order)
    matrix = pk.differences((5, 2, 4), order)
    x = rng.normal(size=40)
    u = rng.normal(size=len(matrix))
    np.testing.assert_allclose(operator.matvec(x), matrix @ x)
    np.testing.assert_allclose(operator.rmatvec(u), u @ matrix)
    large = pk.differences((300, 400), order)
    assert (large @ np.ones(120_000)).any() == (order == 0)


def test_tomography_error_against_lsqr_and_back_projection():
    fit = pk.solve(LARGE, SINOGRAM, shape=(48, 48), draws=20, rng=0)
    assert (fit.estimate.shape, fit.draws.shape, fit.status) == ((48, 48), (20, 48, 48), 0)
    assert compute_error(fit, PHANTOM) < 1.1 * compute_oracle_lsqr_error(RADON, SINOGRAM, PHANTOM)
    assert compute_error(fit, PHANTOM) < compute_back_projection_error(SINOGRAM, PHANTOM)
    assert fit.noise.item() == pytest.approx(np.std(SINOGRAM - RADON @ PHANTOM.ravel()), rel=0.15)
    lower, upper = fit.interval()
    assert np.mean((lower < PHANTOM) & (upper > PHANTOM)) > 0.88
    assert np.std(fit.draws - fit.estimate) == pytest.approx(np.sqrt(np.mean(fit.stderr**2)), 0.15)
    constrained = pk.solve(LARGE, SINOGRAM, nonnegative=True, penalty=pk.differences((48, 48)))
    assert constrained.estimate.min() == constrained.interval()[0].min() == 0
    assert compute_error(constrained, PHANTOM) < 0.8 * compute_error(fit, PHANTOM)


@pytest.mark.parametrize("rule", [None, pk.rules.GCV(pk.filters.Ridge()), pk.rules.PosteriorMean()])
@pytest.mark.parametrize("noise", [None, 0.05])
def test_iterative_error_is_close_to_svd_error(rule, noise, force_iterative):
    iterative = pk.solve(aslinearoperator(BLUR), DATA, noise=noise, rule=rule)
    exact = pk.solve(BLUR, DATA, noise=noise, rule=rule, penalty=np.eye(75))
    assert compute_error(iterative, CURVE) < 1.3 * compute_error(exact, CURVE)
    assert iterative.noise == pytest.approx(exact.noise, rel=0.1)


def test_the_iterative_solvers_against_dense_algebra():
    L = pk.differences(75)
    problem = TikhonovProblem(Operator.from_object(BLUR), Operator.from_object(L))
    stacked = np.r_[BLUR, 2 * L]
    target = np.r_[DATA, np.zeros(74)]
    unconstrained = problem.solve(DATA[None], 0.0, 2.0, np.zeros((1, 75)), 1e-14)[0]
    np.testing.assert_allclose(unconstrained, np.linalg.lstsq(stacked, target)[0], atol=1e-7)
    np.testing.assert_allclose(
        problem.project_nonnegative(unconstrained, 2.0),
        optimize.nnls(stacked, target)[0],
        atol=2e-3,
    )


def test_batch_with_weights_axis_and_invalid_signal(force_iterative):
    weights = 1.0 * (np.arange(150) % 7 > 0)
    A = aslinearoperator(BLUR)
    y = np.stack([np.where(weights > 0, DATA, np.nan), 1e9 * DATA, np.nan * DATA], axis=1)
    with pytest.warns(pk.DataWarning, match="`y` holds NaN in 1 of its signals"):
        fit = pk.solve(A, y.astype("f4"), weights=weights, axis=0)
    assert (fit.estimate.shape, fit.estimate.dtype) == ((75, 3), np.float32)
    np.testing.assert_allclose(fit.estimate[:, 1] / 1e9, fit.estimate[:, 0], atol=5e-3)
    assert np.linalg.norm(fit.estimate[:, 0] - CURVE) < 0.1 * np.linalg.norm(CURVE)
    assert fit.status[2] == pk.Status.BAD_DATA


def test_complex_operator(force_iterative):
    phases = np.exp(1j * np.arange(150))
    fit = pk.solve(aslinearoperator(phases[:, None] * BLUR), phases * (DATA + 1j * DATA[::-1]))
    assert compute_error(fit, CURVE + 1j * CURVE[::-1]) < 0.15 * np.linalg.norm(CURVE)


def test_large_sparse_matrix_with_penalty(rng):
    truth = np.sin(np.arange(8000) / 60)
    A = sparse.eye_array(8000, format="csr")[::2]
    fit = pk.solve(A, A @ truth + 0.1 * rng.normal(size=4000), penalty=pk.differences(8000))
    assert np.std(fit.estimate - truth) < 0.06


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_small_function_is_densified_and_differentiable(library):
    module = jnp if library == "jax" else pytest.importorskip("torch")
    grad = jax.grad if library == "jax" else module.func.grad
    y = np.cumsum(DATA[:12]).reshape(3, 4)

    def compute_loss(gain):
        A = lambda x: gain * module.cumsum(x, 1)  # noqa: E731
        return (pk.solve(A, module.asarray(y), shape=(3, 4), noise=0.1).estimate ** 2).sum()

    squared_norm = (
        pk.solve(np.kron(np.eye(3), np.tri(4)), y.ravel(), noise=0.1).estimate ** 2
    ).sum()
    assert float(grad(compute_loss)(module.asarray(np.array(1.0)))) == pytest.approx(
        -2 * squared_norm
    )


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_large_function_is_solved_and_rejects_derivatives(library, force_iterative):
    module = jnp if library == "jax" else pytest.importorskip("torch")
    grad = jax.grad if library == "jax" else module.func.grad
    matrix = module.asarray(BLUR)
    y = module.asarray(DATA.reshape(10, 15))

    def solve_function(y):
        return pk.solve(lambda x: (matrix @ x).reshape(10, 15), y, shape=75)

    assert type(solve_function(y).estimate) is type(y)
    assert solve_function(y).noise.shape == (1, 1)
    np.testing.assert_allclose(
        solve_function(y).estimate, pk.solve(aslinearoperator(BLUR), DATA).estimate, atol=5e-3
    )
    with pytest.raises(NotImplementedError, match="has no derivatives"):
        grad(lambda y: solve_function(y).estimate.sum())(y)


def test_small_operator_is_densified():
    np.testing.assert_allclose(
        pk.solve(aslinearoperator(BLUR), DATA).estimate, pk.solve(BLUR, DATA).estimate
    )


@pytest.mark.parametrize(
    ("A", "arguments", "message"),
    [
        (LinearOperator(RADON.shape, RADON.dot), {}, "has no adjoint"),
        (LinearOperator(RADON.shape, RADON.dot, (2 * RADON.T).dot), {}, "is not the adjoint"),
        (LinearOperator(RADON.shape, lambda x: RADON @ x + 1, RADON.T.dot), {}, "is not linear"),
        (LARGE * np.nan, {}, "gives NaN"),
        (LARGE * 0, {}, "is all zeros"),
        (LARGE.T, {}, "transpose `A`"),
        (LARGE, {"robust": True}, "`robust` needs a matrix"),
        (LARGE, {"penalty": pk.differences(9)}, "`penalty` has shape"),
        (LARGE, {"shape": (5, 5)}, "`shape` is"),
        (LARGE, {"penalty": sparse.eye_array(2304), "rule": pk.rules.Map()}, "takes no `rule`"),
        (LARGE, {"weights": 0.0}, "`weights` are all zero"),
        (LARGE * 1j, {"nonnegative": True}, "needs a real solution"),
        (np.cumsum, {}, "pass the `shape`"),
        (np.cumsum, {"shape": 5}, "LinearOperator"),
        (RADON[:, :9], {"nonnegative": True, "rule": pk.rules.Map()}, "omit `rule`"),
    ],
)
def test_invalid_input_raises(A, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pk.solve(A, SINOGRAM, **arguments)
