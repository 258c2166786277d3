"""Outlier detection in `solve`."""

import numpy as np
import pytest

import pinsker as pk


def compute_mse(fit, truth):
    return np.mean((fit.estimate - truth) ** 2)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("name", ["gravity", "deriv2", "foxgood"])
def test_outliers_are_detected_and_imputed(name, given, rng):
    A, x = pk.theory.integral_equations(128)[name]
    noise = 0.01 * (A @ x).std()
    y = A @ x + noise * rng.normal(size=(20, 128))
    is_outlier = rng.uniform(size=(20, 128)) < 0.03
    is_outlier[:, [0, -1]] = False
    clean = pk.solve(A, y, noise=noise if given else None)
    fit = pk.solve(
        A, y + is_outlier * noise * rng.uniform(10, 300, y.shape), noise=noise if given else None
    )
    assert not clean.outliers.any()
    assert np.mean(fit.outliers != is_outlier) < 0.002
    assert compute_mse(fit, x) < 1.3 * compute_mse(clean, x)


@pytest.mark.on_jax
def test_regression_outlier_on_every_backend(xp, rng):
    A = rng.normal(size=(60, 3)) * [1, 1e3, 1e-3]
    y = A @ [1, 1e-3, 1e3] + 0.1 * rng.normal(size=(6, 60))
    y[0, 7] += 50
    fit = xp(lambda y: pk.solve(A, y), y)
    assert np.argwhere(fit.outliers).tolist() == [[0, 7]]
    expected = np.linalg.lstsq(np.delete(A, 7, axis=0), np.delete(y[0], 7))[0]
    np.testing.assert_allclose(fit.estimate[0], expected, rtol=5e-3)
    assert not pk.solve(A, y, robust=False).outliers.any()


def test_blurred_spikes_are_not_outliers(rng):
    k = np.arange(128)
    A = np.exp(-(np.subtract.outer(k, k) ** 2) / 4)
    assert not pk.solve(A, A @ (k % 23 == 5) + 0.01 * rng.normal(size=(20, 128))).outliers.any()


def make_system_with_outlier(name, index, rng, size=30):
    """Return A, x, 20 noisy signals, and a copy with an outlier of `size` σ in row `index`."""
    A, x = pk.theory.integral_equations(40)[name]
    noise = 1e-3 * np.sqrt(np.mean((A @ x) ** 2))
    clean = A @ x + noise * rng.normal(size=(20, 40))
    return A, x, clean, clean + size * noise * (np.arange(40) == index)


@pytest.mark.parametrize("size", [30, 3000])
@pytest.mark.parametrize("index", [0, 39])
@pytest.mark.parametrize("name", ["foxgood", "gravity", "shaw"])
def test_outlier_in_first_or_last_row(name, index, size, rng):
    A, x, clean, corrupted = make_system_with_outlier(name, index, rng, size)
    fit = pk.solve(A, corrupted)
    assert not np.delete(fit.outliers, index, axis=1).any()
    assert compute_mse(fit, x) < 4 * compute_mse(pk.solve(A, clean), x)


@pytest.mark.parametrize("order", [None, 2])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.on_jax({"xp": "jax", "dtype": "f4", "order": 2})
def test_outliers_are_independent_of_backend_and_precision(xp, dtype, order, rng):
    A, _, _, y = make_system_with_outlier("foxgood", 7, rng)
    penalty = None if order is None else pk.differences(40, order).astype(dtype)
    fit = xp(lambda y: pk.solve(A.astype(dtype), y, penalty=penalty), y.astype(dtype))
    np.testing.assert_array_equal(fit.outliers, np.tile(np.arange(40) == 7, (20, 1)))


@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
@pytest.mark.parametrize("noise", [1e-2, 1e-5])
def test_jump_in_integrated_data_is_not_an_outlier(noise, rng):
    y = 1.0 * (np.arange(200) > 70) + noise * rng.normal(size=(10, 200))
    assert not pk.solve(np.tri(200), y).outliers.any()


@pytest.mark.parametrize("noise", [1e-4, 1e-6])
def test_point_load_does_not_refute_given_noise(noise, rng):
    A = 2 * np.eye(200) - np.eye(200, k=1) - np.eye(200, k=-1)
    x = np.interp(np.arange(200), [-1, 60, 200], [0, 1, 0])
    y = A @ x + noise * rng.normal(size=(10, 200))
    fit = pk.solve(A, y, noise=noise)
    assert not fit.outliers.any()
    assert (fit.noise == noise).all()
    assert compute_mse(fit, x) < 2 * np.mean((np.linalg.solve(A, y.T).T - x) ** 2)


def test_many_outliers_do_not_mask_each_other(rng):
    A = rng.normal(size=(120, 40))
    x = rng.normal(size=40)
    clean = A @ x + 0.01 * rng.normal(size=(20, 120))
    is_outlier = rng.uniform(size=clean.shape) < 0.08
    fit = pk.solve(
        A, clean + is_outlier * rng.choice([-1, 1], clean.shape) * rng.uniform(0.1, 1, clean.shape)
    )
    assert np.mean(fit.outliers != is_outlier) < 0.005
    assert compute_mse(fit, x) < 2 * compute_mse(pk.solve(A, clean), x)
