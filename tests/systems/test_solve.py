"""`solve` on matrices of every shape and rank."""

import numpy as np
import pytest
from suite.interfaces import measure_peak_bytes
from suite.problems import make_noisy_data

import pinsker as pk

RNG = np.random.default_rng(0)
MATRICES = {
    "tall": RNG.normal(size=(30, 8)),
    "square": RNG.normal(size=(12, 12)),
    "wide": RNG.normal(size=(8, 30)),
    "deficient": RNG.normal(size=(20, 4)) @ RNG.normal(size=(4, 10)),
    "zero": np.zeros((5, 3)),
    "single": np.array([[2.0]]),
}


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.on_jax({"xp": "jax"})
def test_ridge_matches_the_normal_equations(xp, name):
    A = MATRICES[name]
    y = np.cos(np.arange(len(A)))
    rule = pk.rules.UnbiasedRisk(pk.filters.Ridge([0.7]))
    fit = xp(lambda A, y: pk.solve(A, y, noise=0.1, rule=rule), A, y)
    inverse = np.linalg.inv(A.T @ A + 0.49 * np.eye(A.shape[1]))
    np.testing.assert_allclose(fit.estimate, inverse @ A.T @ y, atol=1e-10)
    assert fit.dof == pytest.approx(np.trace(A @ inverse @ A.T))
    if name in ("tall", "square"):
        np.testing.assert_allclose(fit.stderr, 0.1 * np.sqrt(np.diag(inverse)))


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.on_jax
def test_zero_noise_gives_pseudo_inverse(xp, name):
    if xp.traced and name != "deficient":
        pytest.skip("the same kernel is compiled without the caller's jit")
    A = MATRICES[name]
    y = np.cos(np.arange(len(A)))
    fit = xp(lambda A, y: pk.solve(A, y, noise=0), A, y)
    np.testing.assert_allclose(fit.estimate, np.linalg.pinv(A) @ y, atol=1e-10)
    assert (fit.noise, fit.status) == (0, 0)


@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
@pytest.mark.parametrize("shape", [(3, 3), (10, 10), (100, 100), (40, 10)])
def test_noiseless_data_is_solved(shape):
    rng = np.random.default_rng(1)
    for _ in range(10):
        A = rng.normal(size=shape)
        x = rng.normal(size=shape[1])
        assert np.linalg.norm(pk.solve(A, A @ x).estimate - x) < 1e-3 * np.linalg.norm(x)


def test_noise_is_undetermined_for_identity():
    y = RNG.normal(size=50)
    with pytest.warns(pk.DataWarning, match="pass `noise=`"):
        fit = pk.solve(np.eye(50), y)
    assert fit.status == pk.Status.NOISE_UNDETERMINED
    assert 0.5 < fit.noise < 1.2
    np.testing.assert_allclose(fit.estimate, y)


def test_estimate_is_small_for_pure_noise():
    A, _ = pk.theory.integral_equations(64)["deriv2"]
    y = np.random.default_rng(2).normal(size=(200, 64))
    assert np.linalg.norm(pk.solve(A, y).estimate, axis=-1).max() < 100 / np.linalg.norm(A, 2)


def test_bands_of_wide_matrix_cover_null_space():
    rng = np.random.default_rng(3)
    A = rng.normal(size=(40, 120))
    x = rng.normal(size=(50, 120))
    lower, upper = pk.solve(A, x @ A.T + 0.1 * rng.normal(size=(50, 40)), noise=0.1).interval()
    assert 0.9 < np.mean((lower < x) & (x < upper)) < 0.98


def test_noise_per_observation_weights_the_rows():
    A = MATRICES["tall"]
    noise = np.geomspace(0.01, 1, 30)
    y = A @ np.ones(8) + noise * np.random.default_rng(4).normal(size=30)
    whitened = pk.solve(A / noise[:, None], y / noise, noise=1.0)
    fit = pk.solve(A, y, noise=noise)
    np.testing.assert_allclose(fit[:2], whitened[:2])
    np.testing.assert_allclose(fit.noise, noise)


@pytest.mark.parametrize("name", ["gravity", "deriv2"])
def test_peak_memory(name):
    A, x = pk.theory.integral_equations(256)[name]
    y, _ = make_noisy_data(A, x, 0.01, 8400)
    ridge = pk.factorise(A, penalty=pk.differences(256, 0))
    assert (
        measure_peak_bytes(lambda: pk.solve(ridge, y[:4000])) < 3 * y[:4000].nbytes + y[:4000].size
    )
    # Six priors need more memory for a block, but each further signal adds only its results.
    increase = measure_peak_bytes(lambda: pk.solve(A, y)) - measure_peak_bytes(
        lambda: pk.solve(A, y[:4200])
    )
    assert increase < 2.1 * y[4200:].nbytes + y[4200:].size  # `outliers` takes 1 byte per value


def test_float32_stderr_at_high_snr():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(2000, 8))
    y = A @ rng.normal(size=8) + 0.003 * rng.normal(size=(50, 2000))
    fit = pk.solve(A.astype("f4"), y.astype("f4"), noise=0.003)
    least_squares = fit.noise * np.sqrt(np.diag(np.linalg.inv(A.T @ A)))
    np.testing.assert_allclose(fit.stderr, least_squares, rtol=0.01)
