"""Penalties, weights, complex and sparse input, and factorisations, against dense algebra."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, stats
from scipy.signal import lfilter

import pinsker as pk

RNG = np.random.default_rng(0)
MU = 0.7
RIDGE = pk.rules.UnbiasedRisk(pk.filters.Ridge([MU]))
A = RNG.normal(size=(30, 12)) / np.arange(1, 13)
X = np.cumsum(RNG.normal(size=12))
Y = A @ X + 0.1 * RNG.normal(size=(3, 30))
WEIGHTS = RNG.uniform(0.2, 5, 30)


def solve_tikhonov(A, y, L, weights):
    covariance = np.linalg.inv(A.conj().T * weights @ A + MU**2 * L.conj().T @ L)
    return (covariance @ (A.conj().T * weights) @ y.T).T, np.sqrt(np.diag(covariance).real)


@pytest.mark.parametrize(
    "L",
    [pk.differences(12, 2), pk.differences((3, 4)), np.diag(np.arange(12.0)), 3 * np.eye(12)],
    ids=["second", "grid", "diagonal", "identity"],
)
@pytest.mark.on_jax({"xp": "jax-jit"})
def test_ridge_filter_matches_general_tikhonov(xp, L):
    fit = xp(lambda A, L: pk.solve(A, Y, noise=0.1, penalty=L, weights=WEIGHTS, rule=RIDGE), A, L)
    estimate, stderr = solve_tikhonov(A, Y, L, WEIGHTS)
    np.testing.assert_allclose(fit.estimate, estimate, atol=1e-9)
    np.testing.assert_allclose(fit.stderr[0], 0.1 * stderr)
    hat = A @ solve_tikhonov(A, np.eye(30), L, WEIGHTS)[0].T
    np.testing.assert_allclose(fit.dof, np.trace(hat))


def test_the_null_space_is_not_shrunk():
    L = pk.differences(12, 2)
    line = 1e4 * np.arange(12.0) - 3e4
    plain, shifted = (pk.solve(A, y, penalty=L) for y in (Y, Y + A @ line))
    np.testing.assert_allclose(shifted.estimate - line, plain.estimate, atol=1e-6)
    np.testing.assert_allclose(shifted.noise, plain.noise)
    np.testing.assert_allclose(pk.solve(A, Y, penalty=1e8 * L).estimate, plain.estimate)


def test_penalty_interpolates_null_space_of_wide_matrix():
    truth = np.sin(np.linspace(0, 5, 90))
    y = truth[::3] + 0.02 * RNG.normal(size=(100, 30))
    fit = pk.solve(np.eye(90)[::3], y, penalty=pk.differences(90, 2), noise=0.02)
    assert np.mean((fit.estimate - truth) ** 2) < 0.02**2
    assert np.mean(abs(fit.estimate - truth) < 1.96 * fit.stderr) > 0.9


def test_bands_cover_a_long_gap():
    walks = lfilter([1], [1, -1.5, 0.5], np.random.default_rng(1).normal(size=(200, 120)))
    A = (np.eye(120) + np.eye(120, k=1))[:-1]
    is_observed = np.arange(119) // 12 != 5
    y = walks @ A.T + 0.03 * np.random.default_rng(2).normal(size=(200, 119))
    fit = pk.solve(A, y, penalty=pk.differences(120), weights=is_observed, noise=0.03)
    assert np.mean((abs(fit.estimate - walks) < 1.96 * fit.stderr)[:, 62:71]) > 0.8


@pytest.mark.parametrize("rows", [30, 13])
def test_zero_weight_excludes_observation(rows):
    weights = np.where(np.arange(30) < rows - 5, WEIGHTS, 0)
    is_observed = weights > 0
    y = np.where(weights > 0, Y, np.nan)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pinsker._array.warn", lambda message: None)
        expected = pk.solve(A[is_observed], Y[:, is_observed], weights=WEIGHTS[is_observed])
        for shared_or_batched in (weights, np.stack([weights] * 3)):
            fit = pk.solve(A, y, weights=shared_or_batched)
            assert not fit.outliers.any()
            for actual_field, expected_field in zip(
                fit._replace(outliers=expected.outliers), expected, strict=True
            ):
                np.testing.assert_allclose(actual_field, expected_field, rtol=1e-5, atol=1e-7)


def test_signal_with_zero_weights_does_not_affect_batch():
    options = {"penalty": pk.differences(12)}
    with pytest.warns(pk.DataWarning, match="weights of 1 of the signals leave too few"):
        fit = pk.solve(A, Y[:2], weights=[WEIGHTS, 0 * WEIGHTS], **options)
    np.testing.assert_allclose(
        fit.estimate[0], pk.solve(A, Y[0], weights=WEIGHTS, **options).estimate
    )
    assert np.isnan(fit.estimate[1]).all()


def test_empty_penalised_subspace_gives_least_squares():
    fit = pk.solve(A, Y[0], penalty=np.zeros((1, 12)))
    np.testing.assert_allclose(fit.estimate, np.linalg.lstsq(A, Y[0])[0])
    student = stats.t.std(30 - 12, scale=fit.noise * np.sqrt(np.diag(np.linalg.inv(A.T @ A))))
    np.testing.assert_allclose(fit.stderr, student)
    with pytest.warns(pk.DataWarning, match="noise cannot be told"):
        fit = pk.solve(A[:2], Y[0, :2], penalty=pk.differences(12, 2))
    np.testing.assert_allclose(A[:2] @ fit.estimate, Y[0, :2])


def test_weights_are_relative():
    fit = pk.solve(A, Y, weights=WEIGHTS)
    scaled = pk.solve(A, Y.T, weights=1e6 * WEIGHTS, axis=0)
    np.testing.assert_allclose(scaled.estimate.T, fit.estimate)
    np.testing.assert_allclose(scaled.noise.T, 1e3 * fit.noise)


@pytest.mark.on_jax({"xp": "jax-jit"})
def test_complex_systems(xp):
    Z = A + 1j * A[::-1]
    y = Y + 1j * Y[::-1]
    L = pk.differences(12)
    noise = 0.1 / np.sqrt(WEIGHTS)
    fit = xp(lambda Z, y: pk.solve(Z, y, noise=0.1, weights=WEIGHTS, penalty=L, rule=RIDGE), Z, y)
    estimate, stderr = solve_tikhonov(Z, y, L, WEIGHTS)
    np.testing.assert_allclose(fit.estimate, estimate, atol=1e-9)
    np.testing.assert_allclose(fit.stderr[0], 0.1 * stderr)
    np.testing.assert_allclose(
        pk.solve(Z, y.T, noise=noise[:, None], axis=0, rule=RIDGE).noise[:, 0], noise
    )


def test_complex_noise_and_bands():
    Z = A + 1j * A[::-1]
    x = X * np.exp(1j * X)
    y = Z @ x + 0.01 * (RNG.normal(size=(400, 30)) + 1j * RNG.normal(size=(400, 30))) / np.sqrt(2)
    fit = pk.solve(Z, y)
    assert fit.noise.mean() == pytest.approx(0.01, rel=0.03)
    np.testing.assert_allclose(pk.solve(Z, 1j * y).estimate, 1j * fit.estimate)
    lower, upper = fit.interval(0.9)
    assert np.mean((lower.imag < x.imag) & (x.imag < upper.imag)) == pytest.approx(0.9, abs=0.03)


def test_sparse_matrices():
    L = pk.differences(12)
    fit = pk.solve(sparse.csr_array(A), Y, penalty=sparse.coo_matrix(L))
    np.testing.assert_allclose(fit.estimate, pk.solve(A, Y, penalty=L).estimate)


@pytest.mark.parametrize("matrix", [A, A[:8], A + 1j * A[::-1]], ids=["tall", "wide", "complex"])
@pytest.mark.parametrize("penalty", [None, pk.differences(12)], ids=["plain", "penalised"])
@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
def test_factorisation_gives_same_fit_without_svd(matrix, penalty, monkeypatch):
    options = {"penalty": penalty, "weights": WEIGHTS[: len(matrix)]}
    y = Y[:, : len(matrix)]
    expected = pk.solve(matrix, y, noise=0.1, **options)
    factorisation = pickle.loads(pickle.dumps(pk.factorise(matrix, **options)))
    monkeypatch.delattr(np.linalg, "svd")
    for actual_field, expected_field in zip(
        pk.solve(factorisation, y, noise=0.1), expected, strict=True
    ):
        np.testing.assert_allclose(actual_field, expected_field, atol=1e-10)


def test_factorisation_supports_jit_and_grad():
    factorisation = pk.factorise(jnp.asarray(A[:8]), penalty=pk.differences(12))
    fit = jax.jit(lambda factorisation: pk.solve(factorisation, Y[:, :8], noise=0.1))(factorisation)
    np.testing.assert_allclose(fit.estimate, pk.solve(factorisation, Y[:, :8], noise=0.1).estimate)
    torch = pytest.importorskip("torch")
    direct, staged = (
        torch.func.grad(lambda A, f=f: pk.solve(f(A), Y).estimate.sum())(torch.tensor(A))
        for f in (lambda A: A, pk.factorise)
    )
    np.testing.assert_allclose(staged, direct)


CENTRED_ROWS = A - A.mean(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pk.solve(A, Y, penalty=np.eye(11)), r"pinsker.differences\(12\)"),
        (lambda: pk.solve(A, Y, penalty=np.nan * np.eye(12)), "`penalty` holds NaN"),
        (lambda: pk.solve(CENTRED_ROWS, Y, penalty=pk.differences(12)), "null spaces .* intersect"),
        (
            lambda: pk.factorise(CENTRED_ROWS, penalty=pk.differences(12)),
            "null spaces .* intersect",
        ),
        (lambda: pk.solve(A, Y, weights=-WEIGHTS), "`weights` must be zero or positive"),
        (lambda: pk.solve(A, Y, weights=0 * WEIGHTS), "`weights` are all zero"),
        (lambda: pk.solve(A, Y, weights=WEIGHTS[1:]), "`weights` has shape"),
        (lambda: pk.factorise(A, weights=2), "one value for each of the 30 rows"),
        (lambda: pk.factorise(np.nan * A), "`A` holds NaN"),
        (lambda: pk.solve(pk.factorise(A), Y, weights=WEIGHTS), "factorised already"),
        (lambda: pk.solve(pk.factorise(A), 1j * Y), r"factorise `A \+ 0j`"),
        (lambda: pk.solve(pk.factorise(A), Y[:, 1:]), "`A` has 30 rows"),
        (lambda: pk.factorise(sparse.eye_array(10**5)), "25,000,000 entries"),
        (lambda: pk.differences(3, 3), "no differences of order 3"),
        (lambda: pk.factorise(A, penalty=pk.differences((500, 500))), "25,000,000 entries"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
