"""The default rule for operators, against the oracle's ridge parameter."""

import numpy as np
import pytest
from scipy import stats
from suite import systems
from suite.problems import compute_ridge_error_ratio, make_noisy_data

import pinsker as pk

RELATIVE_NOISES = (0.1, 0.01, 0.001)


def compute_error_ratios(problems, fit, draw_count=100):
    ratios = []
    for A, x in problems.values():
        for level in RELATIVE_NOISES:
            y, noise = make_noisy_data(A, x, level, draw_count, seed=5)
            ratios.append(compute_ridge_error_ratio(A, x, y, fit(A, y, noise).estimate))
    return np.array(ratios)


@pytest.mark.parametrize(
    "fit",
    [
        lambda A, y, noise: pk.solve(A, y),
        lambda A, y, noise: pk.solve(A.astype("f4"), y.astype("f4")),
        lambda A, y, noise: pk.solve(A, y, noise=noise),
        lambda A, y, noise: pk.solve(A, y, noise=noise / 2),
        lambda A, y, noise: pk.solve(A, y, penalty=pk.differences(256, 0)),
    ],
    ids=["unknown", "float32", "known", "understated", "ridge"],
)
@pytest.mark.filterwarnings("ignore:.*so it was raised")
def test_textbook_equations(fit):
    ratios = compute_error_ratios(pk.theory.integral_equations(256), fit)
    assert stats.gmean(ratios) < 1.25
    assert ratios.max() < 2.5


def test_scorecard_subset():
    cells = list(systems.compute_cells(sizes=[60], levels=[0.03, 1e-4], draws=6, seed=3))
    assert stats.gmean([cell.over_ridge for cell in cells]) < 0.5
    assert max(cell.over_ridge for cell in cells if cell.given) < 15
    assert np.median([cell.coverage for cell in cells]) == pytest.approx(0.95, abs=0.02)
    for cell in cells:
        assert cell.over_ridge < 30 or (cell.undetermined > 0.5 and cell.coverage > 0.8), cell


@pytest.mark.parametrize("name", ["shaw", "phillips", "gravity"])
@pytest.mark.parametrize("misspecification", ["heavy tails", "wrong matrix"])
def test_misspecified_model_raises_the_given_noise(name, misspecification):
    A, x = pk.theory.integral_equations(128)[name]
    rng = np.random.default_rng(0)
    y, noise = make_noisy_data(A, x, 0.01 if misspecification == "heavy tails" else 1e-4, 200)
    if misspecification == "heavy tails":
        y = A @ x + noise * rng.standard_t(3, y.shape)
    else:
        y += (0.01 * A * rng.normal(size=(200, *A.shape))) @ x
    with pytest.warns(pk.DataWarning, match="so it was raised"):
        fit = pk.solve(A, y, noise=noise, robust=False)
    # On 128 observations, 1.5 times the noise is 7 standard errors too much.
    is_understated = np.std(y - A @ x, axis=-1) > 1.5 * noise
    assert is_understated.mean() > 0.5
    assert (fit.status[is_understated] & pk.Status.NOISE_REPLACED > 0).mean() > 0.95
    assert compute_ridge_error_ratio(A, x, y, fit.estimate) < 3


def test_loss_is_bounded_and_bands_cover():
    coverage = []
    for A, x in pk.theory.integral_equations(128).values():
        y, noise = make_noisy_data(A, x, 0.01, 2000)
        fit = pk.solve(A, y, noise=noise)
        loss = np.sum((fit.estimate - x) ** 2, axis=-1)
        assert loss.max() < 0.5 * x @ x
        assert (fit.noise == noise).all()
        coverage.append(np.mean(abs(fit.estimate - x) <= 1.96 * fit.stderr))
    assert 0.9 < np.median(coverage) < 0.995


@pytest.mark.parametrize("is_noise_given", [True, False])
@pytest.mark.parametrize("weak_mode_count", [1, 3, 40])
def test_error_is_bounded_by_least_squares(weak_mode_count, is_noise_given):
    rng = np.random.default_rng(0)
    b = np.geomspace(1, 1e-3, 40)
    A = np.linalg.qr(rng.normal(size=(60, 40)))[0] * b
    x = (np.arange(40) >= 40 - weak_mode_count) / b
    y, noise = make_noisy_data(A, x, 0.01, 100)
    fit = pk.solve(A, y, noise=noise if is_noise_given else None)
    assert np.sum((fit.estimate - x) ** 2) < 1.5 * np.sum((y @ np.linalg.pinv(A).T - x) ** 2)


def test_pooled_long_spectrum_stays_accurate(xp):
    k = np.arange(1.0, 20_001)
    theta = 5 * np.exp(-0.01 * k)
    b = np.where(k % 1000, k**-0.5, 0)
    y = b * theta + 0.01 * np.random.default_rng(0).normal(size=(2, k.size))
    fit = xp(lambda y: pk.shrink(y, spectrum=b), y)
    np.testing.assert_allclose(fit.noise, 0.01, rtol=0.02)
    oracle_risk = pk.theory.cutoff_risks(theta, 0.01, spectrum=b).min()
    assert np.sum((fit.estimate - theta) ** 2, axis=-1).mean() < 2.5 * oracle_risk


def test_order_signs_and_zeros_of_the_spectrum():
    rng = np.random.default_rng(0)
    b = np.append(0.7 ** np.arange(50), np.zeros(10))
    y = b**1.5 + 1e-3 * rng.normal(size=60)
    order = rng.permutation(60)
    signs = rng.choice([-1, 1], 60)
    unshuffled = pk.shrink(y, spectrum=b)
    shuffled = pk.shrink(y[order], spectrum=(b * signs)[order])
    np.testing.assert_allclose(shuffled.estimate, (unshuffled.estimate * signs)[order], atol=1e-12)
    assert not unshuffled.estimate[50:].any()
