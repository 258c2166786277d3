"""`solve` with `nonnegative=True`."""

import numpy as np
import pytest
from suite.tomography import make_decay, solve_nnls_by_discrepancy

import pinsker as pk

_t = np.linspace(0, 1, 150)
BLUR = 1 / (1 + ((_t[:, None] - _t[::2]) / 0.03) ** 2)
DATA = BLUR @ np.sin(9 * _t[::2]).clip(0) + 0.05 * np.random.default_rng(0).normal(size=150)


def compute_error(fit, truth):
    return np.linalg.norm(fit.estimate - truth)


@pytest.mark.parametrize("width", [0.02, 0.05])
@pytest.mark.parametrize("noise", [1e-2, 1e-3])
def test_two_peaks_have_lower_error_than_nnls(width, noise):
    total_error = 0.0
    total_nnls_error = 0.0
    for seed in range(5):
        A, x, y, sigma = make_decay(width, noise, seed)
        fit = pk.solve(A, y, nonnegative=True, draws=3, rng=0)
        lower, upper = fit.interval()
        assert min(fit.estimate.min(), lower.min(), fit.draws.min()) >= 0
        assert np.mean((lower <= x) & (x <= upper)) > 0.8
        total_error += compute_error(fit, x)
        total_nnls_error += np.linalg.norm(solve_nnls_by_discrepancy(A, y, sigma) - x)
    assert total_error < total_nnls_error


def test_inactive_constraint_leaves_estimate_unchanged():
    y = DATA + BLUR.sum(axis=1)
    np.testing.assert_allclose(
        pk.solve(BLUR, y, nonnegative=True).estimate, pk.solve(BLUR, y).estimate
    )


def test_sparse_solution_is_recovered(rng):
    A = rng.normal(size=(40, 60))
    x = rng.exponential(size=60) * (rng.uniform(size=60) < 0.15)
    y = A @ x + 0.05 * rng.normal(size=40)
    assert compute_error(pk.solve(A, y, noise=0.05, nonnegative=True), x) < 0.1 * np.linalg.norm(x)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_constraint_on_every_backend(xp, dtype):
    if xp.name.startswith("jax") and (xp.traced, dtype) != (True, np.float64):
        pytest.skip("compiled once")
    A = BLUR[::5, ::5]
    y = np.stack([DATA[::5] / 5, DATA[::5] / 5 + 1])
    options = {"nonnegative": True, "penalty": pk.differences(15), "robust": False}
    fit = xp(lambda A, y: pk.solve(A, y, **options), A.astype(dtype), y.astype(dtype))
    expected = [pk.solve(A, row, **options).estimate for row in y]
    np.testing.assert_allclose(fit.estimate, expected, atol=1e-6 if dtype == np.float64 else 5e-3)


def test_gradient_matches_finite_differences(rng):
    torch = pytest.importorskip("torch")
    direction = rng.normal(size=150)

    def compute_loss(y):
        return (pk.solve(BLUR, y, nonnegative=True).estimate ** 2).sum()

    derivative = torch.func.grad(compute_loss)(torch.tensor(DATA)).numpy() @ direction
    assert derivative == pytest.approx(
        (compute_loss(DATA + 1e-6 * direction) - compute_loss(DATA - 1e-6 * direction)) / 2e-6, 1e-3
    )


def make_relaxation():
    """Return the decays of 60 lifetimes at 100 times, and one peak over the lifetimes."""
    u = np.linspace(0, 1, 60)
    A = np.exp(-np.logspace(-2.5, 1, 100)[:, None] / 10 ** (3 * u - 2))
    return A, np.exp(-(((u - 0.4) / 0.1) ** 2))


@pytest.mark.parametrize("index", [0, 60])
def test_offset_column_is_not_smoothed_with_its_neighbours(index, rng):
    A, x = make_relaxation()
    y = A @ x + 0.02 * rng.normal(size=(4, 100))
    fit = pk.solve(np.insert(A, index, 1.0, axis=1), y + 5, nonnegative=True)
    reference_error = compute_error(pk.solve(A, y, nonnegative=True), x)
    assert np.linalg.norm(np.delete(fit.estimate, index, axis=1) - x) < 1.5 * reference_error
    np.testing.assert_allclose(fit.estimate[:, index], 5, rtol=0.01)


@pytest.mark.parametrize("noise", [None, 0.02])
def test_misfit_raises_noise_and_sets_status(noise, rng):
    A, x = make_relaxation()
    # No non-negative sum of decays has a negative tail.
    y = A @ x - np.array([[0.0], [0.5]]) * A[:, -1] + 0.02 * rng.normal(size=100)
    with pytest.warns(pk.DataWarning, match="1 of the signals"):
        fit = pk.solve(A, y, noise=noise, nonnegative=True)
    assert (fit.status & pk.Status.NOISE_REPLACED != 0).tolist() == [False, True]
    residual_rms = np.sqrt(np.mean((y - fit.estimate @ A.T) ** 2, axis=1))
    np.testing.assert_allclose(fit.noise[:, 0], residual_rms, rtol=0.2)
