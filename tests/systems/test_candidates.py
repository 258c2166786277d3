"""The sparse and noiseless models that `solve` compares with its Gaussian priors."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import pinsker as pk
from pinsker._systems.trends import compute_log_density

pytestmark = pytest.mark.filterwarnings("ignore::pinsker.DataWarning")

N = 48
INDEX = np.arange(N)
LAGS = np.subtract.outer(INDEX, INDEX)
OPERATORS = {
    "mild blur": np.exp(-((LAGS / 0.65) ** 2) / 2),
    "integral": np.tri(N),
    "Laplacian": 2.0 * (LAGS == 0) - (abs(LAGS) == 1),
    "wide": np.random.default_rng(0).normal(size=(40, N)),
}
TRUTHS = {
    "spikes": np.cos(INDEX / 12) + 2.0 * np.isin(INDEX, [9, 30]),
    "steps": 1.0 * (INDEX > 14) - 2.0 * (INDEX > 33),
    "kink": abs(INDEX - 20.0) / 20,
    "tone": np.sin(1.7 * INDEX + 1),
}


def make_data(A, x, relative_noise, rng, signal_count=8):
    noise = relative_noise * np.sqrt(np.mean((A @ x) ** 2))
    return A @ x + noise * rng.normal(size=(signal_count, len(A))), noise


def compute_mse(estimate, truth):
    return np.mean((estimate - truth) ** 2)


@pytest.mark.parametrize("is_noise_given", [False, True])
@pytest.mark.parametrize("truth", TRUTHS)
@pytest.mark.parametrize("operator", OPERATORS)
def test_sparse_solution_is_as_accurate_as_pseudo_inverse(operator, truth, is_noise_given, rng):
    A = OPERATORS[operator]
    x = TRUTHS[truth]
    y, noise = make_data(A, x, 1e-4, rng)
    fit = pk.solve(A, y, noise=noise if is_noise_given else None)
    # With a given noise, the atoms must also remove most of it.
    factor = 0.7 if is_noise_given and operator != "Laplacian" else 1.3
    assert compute_mse(fit.estimate, x) < factor * compute_mse(y @ np.linalg.pinv(A).T, x)
    assert np.mean(abs(fit.estimate - x) < 1.96 * fit.stderr) > 0.85
    assert not fit.outliers.any()


@pytest.mark.parametrize("roughness", [1.0, 0.01])
def test_well_conditioned_system_gives_exact_solution(roughness, rng):
    A = rng.normal(size=(N, N)) + 20 * np.eye(N)
    x = np.cos(INDEX / 9) + roughness * rng.normal(size=(40, N))
    fit = pk.solve(A, x @ A.T)
    np.testing.assert_allclose(fit.estimate, x, atol=1e-8)
    assert (fit.status & pk.Status.NOISE_UNDETERMINED).all()


def test_clear_noise_is_removed_from_invertible_system(rng):
    A = OPERATORS["integral"]
    x = np.cos(INDEX / 9)
    y, _ = make_data(A, x, 0.05, rng, signal_count=100)
    errors = np.mean((pk.solve(A, y).estimate - x) ** 2, axis=1)
    assert np.quantile(errors, 0.9) < 0.1 * compute_mse(y @ np.linalg.inv(A).T, x)


def test_wave_packet_is_not_taken_for_noise(rng):
    A = np.tri(140)
    index = np.arange(140)
    x = np.cos(1.2 * index) * np.exp(-(((index - 70) / 6) ** 2))
    y, _ = make_data(A, x, 1e-5, rng)
    np.testing.assert_allclose(pk.solve(A, y).estimate, y @ np.linalg.inv(A).T, atol=1e-4)


def test_zero_column_does_not_absorb_an_outlier(rng):
    A = np.tril(np.exp(-((LAGS - 5.0) ** 2) / 2))
    y, noise = make_data(A, np.cos(INDEX / 9), 1e-4, rng)
    y[:, -1] += 50 * noise
    assert abs(pk.solve(A, y).estimate).max() < 3


def test_unresolved_peak_is_not_replaced_by_spike(rng):
    A = np.exp(-((LAGS / 4) ** 2) / 2)
    x = np.exp(-(((INDEX - 22) / 1.5) ** 2) / 2)
    y, _ = make_data(A, x, 0.02, rng)
    assert pk.solve(A, y).estimate.max() < 1.2


@pytest.mark.parametrize("noise", [0.4, None])
def test_log_density_matches_scipy(noise, rng):
    values = rng.normal(size=5)
    actual = compute_log_density(
        np.array(values @ values), np.array(5.0), None if noise is None else np.array(noise)
    )

    def compute_density(sigma):
        return stats.norm.pdf(values, scale=sigma).prod()

    if noise is None:
        expected = integrate.quad(lambda sigma: compute_density(sigma) / sigma, 0.01, 300)[0]
    else:
        expected = compute_density(noise)
    assert actual == pytest.approx(np.log(expected), abs=1e-6)


def make_mixed_batch(rng):
    """Return signals that take the sparse, tone, noiseless and Gaussian branches."""
    A = OPERATORS["integral"] + 0.3 * np.eye(N)
    truths = [TRUTHS["spikes"], TRUTHS["tone"], rng.normal(size=N), np.cos(INDEX / 9), 0 * INDEX]
    return A, np.concatenate([make_data(A, x, 2e-3, rng, 1)[0] for x in truths])


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.on_jax({"xp": "jax-jit", "dtype": "f8"})
def test_backends_agree(xp, dtype, rng):
    A, y = make_mixed_batch(rng)
    fit = xp(lambda y: pk.solve(A.astype(dtype), y), y.astype(dtype))
    expected = [pk.solve(A, row) for row in y]
    tolerance = 1e-7 if dtype == "f8" else 3e-3
    np.testing.assert_allclose(fit.estimate, [row.estimate for row in expected], atol=tolerance)
    np.testing.assert_allclose(fit.stderr, [row.stderr for row in expected], atol=tolerance)


def test_draws_match_stderr(rng):
    A, y = make_mixed_batch(rng)
    fit = pk.solve(A, y[:2], noise=0.05, draws=4000, rng=0)
    assert (fit.dof < 15).all()
    np.testing.assert_allclose(fit.draws.std(axis=0), fit.stderr, rtol=0.1)


@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.on_jax
def test_gradient_matches_finite_differences(library, rng):
    module = pytest.importorskip("jax.numpy" if library == "jax" else library)
    grad = jax.grad if library == "jax" else module.func.grad
    A, y = make_mixed_batch(rng)
    directions = 1e-2 * rng.normal(size=A.shape), rng.normal(size=y.shape) * y.std(axis=1)[:, None]

    def compute_loss(t, convert=np.asarray):
        matrix = convert(A) + t[0] * convert(directions[0])
        fit = pk.solve(matrix, convert(y) + t[1] * convert(directions[1]))
        return (fit.estimate**2).sum() + fit.stderr.sum() + fit.log_evidence[:4].sum() / 100

    actual = grad(lambda t: compute_loss(t, module.asarray))(module.asarray(np.zeros(2)))
    expected = [(compute_loss(step) - compute_loss(-step)) / 2e-8 for step in 1e-8 * np.eye(2)]
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
