"""The accuracy of `solve` on systems where a single penalty or noise estimate fails."""

import numpy as np
import polars as pl
import pytest
from scipy.linalg import toeplitz
from suite.problems import compute_ridge_error_ratio, make_noisy_data

import pinsker as pk
from pinsker._systems.covariances import make_covariance_factors

pytestmark = pytest.mark.filterwarnings("ignore:The noise cannot be")


def compute_rms(x):
    return np.sqrt(np.mean(x**2))


def compute_coverage(fit, x):
    return np.mean(abs(fit.estimate - x) < 1.96 * fit.stderr)


@pytest.mark.parametrize(("n", "is_complex"), [(1, False), (2, False), (90, False), (14, True)])
def test_covariance_factor_matches_its_transpose_and_variances(n, is_complex):
    for factor in make_covariance_factors(n, is_complex):
        matrix = factor.apply_transpose(np.eye(n))
        np.testing.assert_allclose(factor.apply(np.eye(matrix.shape[1])), matrix.T, atol=1e-12)
        np.testing.assert_allclose(np.sum(matrix**2, axis=1), factor.variances)
        assert np.linalg.norm(matrix, 2) == pytest.approx(1)


def test_laplacian_matches_exact_solution():
    A = toeplitz(np.pad([2.0, -1], (0, 48)))
    x = np.sin(np.pi * np.linspace(0, 1, 50))
    y, noise = make_noisy_data(A, x, 0.01, 100)
    fit = pk.solve(A, y, noise=noise)
    assert (fit.noise == noise).all()
    assert compute_rms(fit.estimate - x) < 1.01 * compute_rms(np.linalg.solve(A, y.T).T - x)


@pytest.mark.parametrize("index", [13, 20, 29])
def test_step_under_mild_blur_is_near_exact_solution(index):
    A = toeplitz(1.0 * (np.arange(40) < 2)) / 3
    x = 1.0 * (np.arange(40) >= index)
    y, _ = make_noisy_data(A, x, 1e-4, 50)
    assert compute_rms(pk.solve(A, y).estimate - x) < 3 * compute_rms(np.linalg.solve(A, y.T).T - x)


def test_noise_and_coverage_for_causal_filter():
    A = np.tril(toeplitz(np.exp(-np.arange(200) / 3)))
    x = np.exp(-(((np.linspace(0, 1, 200) - 0.5) / 0.1) ** 2))
    y, noise = make_noisy_data(A, x, 0.01, 50)
    fit = pk.solve(A, y)
    np.testing.assert_allclose(fit.noise, noise, rtol=0.2)
    assert compute_coverage(fit, x) > 0.9


def test_abel_inversion_is_accurate_at_origin(rng):
    r = np.arange(150)
    edges = np.r_[0, np.arange(150) + 0.5]
    A = 2 * np.diff(np.sqrt(np.maximum(edges**2 - r[:, None] ** 2, 0)), axis=1)
    fit = pk.solve(A, A @ np.exp(-((r / 45) ** 2)) + 0.8 * rng.normal(size=(50, 150)))
    np.testing.assert_allclose(fit.estimate[:, 0], 1, atol=0.15)


@pytest.mark.parametrize("noise", [0.1, 10.0])
@pytest.mark.parametrize(("start", "year", "dtype"), [(2000, 1, "f4"), (9.5e8, 3.156e7, "f8")])
@pytest.mark.on_jax
def test_rank_is_independent_of_column_units(xp, start, year, dtype, noise, rng):
    years = np.linspace(0, 20, 100)
    A = np.column_stack([np.ones(100), start + year * years])
    y = 2 * years + noise * rng.normal(size=100)
    fit = xp(pk.solve, A.astype(dtype), y.astype(dtype))
    (slope, _), covariance = np.polyfit(years, y, 1, cov=True)
    assert fit.estimate[1] * year == pytest.approx(slope, rel=0.01)
    assert fit.stderr[1] * year == pytest.approx(covariance[0, 0] ** 0.5, rel=0.1)


def test_ridge_is_permutation_equivariant(rng):
    A = rng.normal(size=(20, 40))
    order = rng.permutation(40)
    y = A @ np.linspace(0, 1, 40)
    ridge = {"noise": 0.01, "penalty": pk.differences(40, 0)}
    fit = pk.solve(A, y, **ridge)
    np.testing.assert_allclose(pk.solve(A[:, order], y, **ridge).estimate, fit.estimate[order])
    assert compute_rms(pk.solve(A, y, noise=0.01).estimate - np.linspace(0, 1, 40)) < 0.01


def test_discrepancy_principle_rarely_diverges():
    A, x = pk.theory.integral_equations(128)["foxgood"]
    y, noise = make_noisy_data(A, x, 0.01, 500)
    fit = pk.solve(A, y, noise=noise, rule=pk.rules.Discrepancy(pk.filters.Ridge()))
    assert np.mean(np.linalg.norm(fit.estimate - x, axis=-1) > np.linalg.norm(x)) < 0.02


@pytest.mark.parametrize("name", ["phillips", "gravity"])
def test_l_curve_is_independent_of_grid(name):
    A, x = pk.theory.integral_equations(128)[name]
    y, _ = make_noisy_data(A, x, 0.01, 30)
    errors = [
        compute_ridge_error_ratio(
            A, x, y, pk.solve(A, y, rule=pk.rules.LCurve(pk.filters.Ridge(mus))).estimate
        )
        for mus in (None, np.geomspace(1e-8, 30, 2000), np.geomspace(1e-4, 10, 20_000))
    ]
    np.testing.assert_allclose(errors[1:], errors[0], rtol=0.15)


def test_exponential_weights_are_continuous_in_spectrum(rng):
    y = rng.normal(size=30) + 9 / np.arange(1, 31)
    rule = pk.rules.ExponentialWeights(pk.filters.Projection())
    spectra = 1 - np.outer(np.arange(0, 0.4, 1e-3), np.arange(30) == 29)
    choices = [pk.shrink(y, noise=1, spectrum=b, rule=rule).choice for b in spectra]
    assert abs(np.diff(choices)).max() < 0.02 * np.ptp(choices)


def test_masked_array_list_and_polars_nulls_are_missing_values(rng):
    y = np.sin(np.arange(50) / 8) + 0.1 * rng.normal(size=(2, 50))
    masked = [np.ma.masked_array(row + 1e9 * (row > 0.9), row > 0.9) for row in y]
    expected = pk.smooth(np.where(y > 0.9, np.nan, y)).estimate
    np.testing.assert_allclose(pk.smooth(masked).estimate, expected)
    frame = pl.DataFrame(np.where(y > 0.9, np.nan, y).T).fill_nan(None)
    np.testing.assert_allclose(pk.smooth(frame, axis=0).estimate.T, expected)
    with pytest.raises(TypeError, match="pass `axis=0`"):
        pk.smooth(frame)
