"""`noise=` has the same meaning in every entry point."""

import numpy as np
import pytest
from catalogue import ENTRY_POINTS, NOISE
from scipy import stats
from scipy.linalg import toeplitz
from scipy.ndimage import gaussian_filter1d

import pinsker as pk

K = np.arange(1.0, 257)
T = (K - 0.5) / 256
GAUSSIAN_PSF = np.exp(-0.5 * (np.arange(-12, 13) / 3) ** 2)
GAUSSIAN_PSF /= GAUSSIAN_PSF.sum()
BLUR = toeplitz(np.pad(GAUSSIAN_PSF[12:], (0, 243)))
SINUSOID = np.sin(7 * T)

# Each entry is (call, noise-free data).
WITH_SIGNAL_FREE_OBSERVATIONS = {
    "shrink": (lambda y, noise: pk.shrink(y, noise=noise, spectrum=0.8**K), 0.7**K),
    "solve": (lambda y, noise: pk.solve(BLUR, y, noise=noise), BLUR @ SINUSOID),
    "tall": (lambda y, noise: pk.solve(np.vander(T, 3), y, noise=noise), T**2),
    "penalised": (
        lambda y, noise: pk.solve(BLUR, y, noise=noise, penalty=pk.differences(256, 2)),
        BLUR @ SINUSOID,
    ),
    "smooth": (lambda y, noise: pk.smooth(y, x=K // 4, noise=noise), np.sin(K // 4 / 9)),
    "deconvolve": (
        lambda y, noise: pk.deconvolve(y, GAUSSIAN_PSF, noise=noise),
        gaussian_filter1d(SINUSOID, 3),
    ),
}
# In these problems any data could be signal.
WITHOUT_SIGNAL_FREE_OBSERVATIONS = {
    "shrink": lambda y, noise: pk.shrink(y, noise=noise),
    "spectrum": lambda y, noise: pk.shrink(y, noise=noise, spectrum=K**-0.5),
    "solve": lambda y, noise: pk.solve(np.eye(256), y, noise=noise),
    "penalised": lambda y, noise: pk.solve(
        np.eye(256), y, noise=noise, penalty=pk.differences(256, 2)
    ),
    "smooth": lambda y, noise: pk.smooth(y, noise=noise),
    "deconvolve": lambda y, noise: pk.deconvolve(y, [1.0], noise=noise),
}


@pytest.mark.parametrize("name", WITH_SIGNAL_FREE_OBSERVATIONS)
@pytest.mark.parametrize("factor", [1, 3, 1000])
def test_given_noise_is_never_lowered(name, factor, rng):
    call, exact = WITH_SIGNAL_FREE_OBSERVATIONS[name]
    fit = call(exact + 0.01 * rng.normal(size=(100, 256)), 0.01 * factor)
    assert (fit.noise == 0.01 * factor).all()
    assert not (fit.status & pk.Status.NOISE_REPLACED).any()


@pytest.mark.parametrize("name", WITH_SIGNAL_FREE_OBSERVATIONS)
def test_given_noise_is_raised_by_signal_free_observations(name, rng):
    call, exact = WITH_SIGNAL_FREE_OBSERVATIONS[name]
    with pytest.warns(pk.DataWarning, match="In 20 of the signals.*so it was raised"):
        fit = call(exact + 0.01 * rng.normal(size=(20, 256)), 0.003)
    # Each problem has at least 150 signal-free observations, so log σ has this standard error.
    standard_error = (2 * 150) ** -0.5
    np.testing.assert_allclose(np.log(fit.noise / 0.01), 0, atol=4 * standard_error)
    assert abs(np.log(fit.noise / 0.01).mean()) < 4 * standard_error / 20**0.5


@pytest.mark.parametrize("name", WITHOUT_SIGNAL_FREE_OBSERVATIONS)
def test_given_noise_is_kept_without_signal_free_observations(name, rng):
    fit = WITHOUT_SIGNAL_FREE_OBSERVATIONS[name](SINUSOID + 0.1 * rng.normal(size=(20, 256)), 1e-3)
    assert (fit.noise == 1e-3).all()


@pytest.mark.parametrize("y", [[0, 1, 3, 8, 3, 1, 0, 0], np.tile([0, 1, 0, -1], 50)])
def test_curve_keeps_features_above_given_noise(y):
    np.testing.assert_allclose(pk.smooth(y, noise=0.01).estimate, y, atol=0.03)


@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_stderr_is_finite_for_any_data(entry_point, rng):
    call, y, operator = ENTRY_POINTS[entry_point]
    fit = call(np.stack([y[0], rng.normal(size=40), 1.0 * (K[:40] == 3)]), None, operator, None)
    assert np.isfinite([*fit.stderr.ravel(), *fit.noise.ravel(), *fit.log_evidence]).all()


def test_noise_vector_follows_signal_axis(rng):
    _, y, A = ENTRY_POINTS["solve"]
    noise = NOISE * np.geomspace(1, 3, 40)
    y = y[:1] + NOISE * rng.normal(size=(40, 40))
    expected = pk.solve(A, y, noise=noise).estimate
    np.testing.assert_allclose(pk.solve(A, y.T, noise=noise, axis=0).estimate.T, expected)


def test_slowly_decaying_coefficients_keep_their_given_noise(rng):
    b = K**-0.5
    theta = K**-2
    fit = pk.shrink(b * theta + 1e-5 * rng.normal(size=(50, 256)), noise=1e-5, spectrum=b)
    assert (fit.noise == 1e-5).all()
    assert np.mean(abs(fit.estimate - theta) < 1.96 * fit.stderr) > 0.9


@pytest.mark.parametrize(("power", "length"), [(1.0, 256), (0.8, 1000), (1.5, 100)])
def test_slow_decay_is_not_estimated_as_noise(power, length, rng):
    theta = np.arange(1.0, length + 1) ** -power
    noise = 0.03 * length**-power
    with pytest.warns(pk.DataWarning, match="cannot be told"):
        fit = pk.shrink(theta + noise * rng.normal(size=(20, length)))
    assert np.sqrt(np.mean((fit.estimate - theta) ** 2)) < 1.2 * noise
    assert np.mean(abs(fit.estimate - theta) < 1.96 * fit.stderr) > 0.9


@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
@pytest.mark.parametrize("name", WITH_SIGNAL_FREE_OBSERVATIONS)
def test_log_evidence_is_that_of_given_noise_even_if_replaced(name, rng):
    call, exact = WITH_SIGNAL_FREE_OBSERVATIONS[name]
    y = exact + 0.01 * rng.normal(size=256)
    fits = [call(y, noise) for noise in (0.001, 0.003, 0.006, 0.01)]
    assert fits[1].status & pk.Status.NOISE_REPLACED
    assert (np.diff([fit.log_evidence for fit in fits]) > 10).all()


@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
def test_log_evidence_of_replaced_noise_matches_normal_density(rng):
    # With a spectrum of 0 every prior predicts pure noise.
    y = rng.normal(size=50)
    fit = pk.shrink(y, noise=0.1, spectrum=np.zeros(50))
    assert fit.status & pk.Status.NOISE_REPLACED
    assert fit.log_evidence == pytest.approx(stats.norm.logpdf(y, scale=0.1).sum(), rel=1e-6)
