"""The choice among complete models: skewed noise, any spectrum, peaks and exact states."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from scipy.stats import multivariate_normal
from statsmodels.tsa.arima_process import arma_acovf
from suite.curves import compute_coverage, compute_error

import pinsker as pk
from pinsker._curves.models.block_tridiagonal import solve_block_tridiagonal
from pinsker._curves.models.burg import fit_autoregression
from pinsker._curves.models.imputation import impute_gaps

INDEX = np.arange(480)
MEAN = 3 + 2 * np.cos(INDEX / 70)
SKEWED_LAWS = {
    "lognormal": lambda mean, rng: mean * rng.lognormal(-0.4, 0.8**0.5, mean.shape),
    "gamma": lambda mean, rng: rng.gamma(0.8, mean / 0.8),
    "zero-inflated": lambda mean, rng: rng.gamma(rng.poisson(mean / 8), 8.0),
    "overdispersed": lambda mean, rng: rng.negative_binomial(0.6, 0.6 / (0.6 + mean)),
    "left-skewed": lambda mean, rng: mean + 1 - rng.lognormal(-0.4, 0.8**0.5, mean.shape),
}


def make_cycle(rng):
    return lfilter([1], [1, 0.5, 0.9], rng.normal(size=580))[100:]


def make_peaks(rng):
    centres = np.arange(20, 470, 37) + rng.uniform(-12, 12, 13)
    return rng.uniform(40, 300, 13) @ np.exp(-1.6 * (INDEX - centres[:, None]) ** 2)


# Each maps a generator to a signal that resembles noise or outliers.
SIGNALS = {
    "tone": lambda rng: 20 * np.cos(2.3 * INDEX),
    "two tones": lambda rng: 9 * np.cos(0.9 * INDEX) + 6 * np.sin(2.71 * INDEX) + INDEX / 20,
    "cycle": lambda rng: 3 * make_cycle(rng),
    "random walk": lambda rng: np.cumsum(3 * rng.normal(size=480)),
    "growing season": lambda rng: np.resize([0, 9, 2, 30, 4], 480) * np.exp(INDEX / 250),
    "narrow peaks": make_peaks,
    "regular pulses": lambda rng: 60.0 * (INDEX % 30.4 < 1),
}


@pytest.mark.parametrize("block_count", [1, 2, 5, 8])
def test_cyclic_reduction_matches_dense_algebra(block_count, rng):
    size = 3 * block_count
    blocks = np.arange(size) // 3
    factor = rng.normal(size=(size, size)) * np.isin(blocks[:, None] - blocks, [0, 1])
    matrix = factor @ factor.T + np.eye(size)
    rhs = rng.normal(size=size)

    def get_blocks(dense, offset):
        tiles = dense.reshape(block_count, 3, block_count, 3)
        return np.array([[tiles[i, :, i - offset] * (i >= offset) for i in range(block_count)]])

    result = solve_block_tridiagonal(
        get_blocks(matrix, 0), get_blocks(matrix, 1), rhs.reshape(1, -1, 3, 1)
    )
    inverse = np.linalg.inv(matrix)
    np.testing.assert_allclose(result.solution.ravel(), inverse @ rhs)
    np.testing.assert_allclose(result.inverse_diagonal, get_blocks(inverse, 0), atol=1e-12)
    np.testing.assert_allclose(result.inverse_lower, get_blocks(inverse, 1), atol=1e-12)
    assert result.log_determinant.item() == pytest.approx(np.linalg.slogdet(matrix)[1])


def test_imputation_matches_dense_gaussian_conditioning(rng):
    z = make_cycle(rng)[None]
    process = fit_autoregression(z, np.ones_like(z), np.ones_like(z), 4)
    np.testing.assert_allclose(process.coefficients[0], [1, 0.5, 0.9, 0, 0], atol=0.08)
    covariance = toeplitz(arma_acovf(process.coefficients[0], [1], 40))
    is_observed = rng.uniform(size=40) < 0.6
    values = z[0, :40][is_observed]
    observed_covariance = covariance[is_observed][:, is_observed]
    gain = np.linalg.solve(observed_covariance, covariance[is_observed]).T

    result = impute_gaps(z[:, :40], 1.0 * is_observed[None], process)
    np.testing.assert_allclose(result.values[0], gain @ values, atol=1e-8)
    expected_variance = np.diag(covariance - gain @ covariance[is_observed])
    np.testing.assert_allclose(result.variance[0], expected_variance, atol=1e-8)
    quadratic_form = np.sum(result.values * result.precision_product)
    log_density = (result.log_determinant - quadratic_form - values.size * np.log(2 * np.pi)) / 2
    assert log_density.item() == pytest.approx(
        multivariate_normal.logpdf(values, cov=observed_covariance)
    )


@pytest.mark.parametrize("law", SKEWED_LAWS)
def test_skewed_data_keep_their_total(law, rng):
    y = SKEWED_LAWS[law](np.tile(MEAN, (8, 1)), rng)
    fit = pk.smooth(y)
    np.testing.assert_allclose(fit.estimate.sum(axis=1), y.sum(axis=1), rtol=0.02)
    assert fit.outliers.mean() < 0.001
    # A spline with 12 degrees of freedom would have this error.
    assert compute_error(fit, MEAN) < 12 / 480 * np.mean((y - MEAN) ** 2)
    assert compute_coverage(fit, MEAN) > 0.85


def test_rare_events_keep_their_total(rng):
    y = rng.poisson(0.03, (30, 300))
    assert pk.smooth(y, family="poisson").estimate.sum() == pytest.approx(y.sum(), rel=0.03)


@pytest.mark.parametrize("name", SIGNALS)
def test_signal_that_resembles_noise_is_preserved(name, rng):
    truth = np.array([SIGNALS[name](rng) for _ in range(4)])
    fit = pk.smooth(truth + rng.normal(size=truth.shape))
    # The data themselves have the error 1.
    assert compute_error(fit, truth) < 1.1
    assert compute_coverage(fit, truth) > 0.88
    assert not fit.outliers.any()


def test_values_that_recur_at_a_lag_are_not_outliers(rng):
    truth = 20.0 * (INDEX[:400] % 9.3 < 4)
    fit = pk.smooth(truth + rng.normal(size=(4, 400)))
    assert not fit.outliers.any()
    assert compute_error(fit, truth) < 1.1


@pytest.mark.parametrize(("ma", "ar"), [([1, 0.6], [1]), ([1, 1], [1]), ([1, 0.5], [1, -0.4])])
def test_filtered_noise_on_a_long_curve_is_not_signal(ma, ar, rng):
    truth = np.sin(np.arange(3000) / 300)
    noise = lfilter(ma, ar, rng.normal(size=(3, 3000))) / 5
    assert compute_error(pk.smooth(truth + noise), truth) < 0.05 * noise.var()


def test_gaps_and_forecasts_continue_a_tone(rng):
    truth = SIGNALS["tone"](rng)
    is_gap = (abs(INDEX - 200) < 10) | (rng.uniform(size=480) < 0.1)
    y = np.where(is_gap, np.nan, truth + rng.normal(size=480))[:465]
    fit = pk.smooth(y, at=INDEX, draws=1000, rng=0)
    # Interpolation would have an error of about the tone's variance, 200.
    assert np.mean((fit.estimate - truth)[is_gap | (INDEX >= 465)] ** 2) < 4
    assert compute_coverage(fit, truth) > 0.9
    np.testing.assert_allclose(fit.draws.std(axis=0), fit.stderr, rtol=0.12)
    omitted = pk.smooth(y[~is_gap[:465]], x=np.flatnonzero(~is_gap[:465]), at=INDEX)
    np.testing.assert_allclose(omitted.estimate, fit.estimate, atol=1e-6)


def test_sunspot_gaps_beat_interpolation():
    y = sm.datasets.sunspots.load_pandas().data.SUNACTIVITY.to_numpy()
    index = np.arange(y.size)
    is_held_out = index % 9 == 4
    error = (pk.smooth(np.where(is_held_out, np.nan, y)).estimate - y)[is_held_out]
    interpolated = np.interp(index, index[~is_held_out], y[~is_held_out])
    assert np.sum(error**2) < 0.8 * np.sum((interpolated - y) ** 2)


@pytest.mark.parametrize("width", [1.5, 3])
def test_peaks_on_a_clipped_baseline_are_preserved(width, rng):
    truth = 200 * np.exp(-(((INDEX - np.array([[70], [205.3], [290], [411]])) / width) ** 2) / 2)
    y = np.maximum(truth.sum(axis=0) + rng.normal(size=(6, 480)), 0)
    assert compute_error(pk.smooth(y), truth.sum(axis=0)) < 1.1


def test_frequent_sentinel_values_are_discounted(rng):
    is_sentinel = rng.uniform(size=480) < 0.08
    fit = pk.smooth(np.where(is_sentinel, 1e9, MEAN + 0.2 * rng.normal(size=480)))
    assert (fit.outliers == is_sentinel).all()
    assert compute_error(fit, MEAN) < 0.1 * 0.2**2


@pytest.mark.parametrize("levels", [[0, 1], [0.3, 2.17, -1.1]])
def test_exact_states_are_preserved(levels, rng):
    y = np.repeat(np.resize(levels, 30), rng.integers(3, 25, 30))
    np.testing.assert_allclose(pk.smooth(y).estimate, y, atol=1e-6)


@pytest.mark.parametrize("size", [30, 1e9])
@pytest.mark.parametrize("burst_length", [1, 2])
def test_glitches_are_discounted(size, burst_length, rng):
    is_glitch = np.isin(INDEX, [40, 90, 101, 260, 295, 430])
    is_glitch |= np.isin(INDEX - burst_length + 1, [90, 295])
    fit = pk.smooth(MEAN + 0.2 * rng.normal(size=480) + size * is_glitch)
    assert (fit.outliers == is_glitch).all()
    assert compute_error(fit, MEAN) < 0.1 * 0.2**2


def test_tiny_perturbation_does_not_switch_the_model(rng):
    y = np.array([rng.uniform(size=480) < MEAN / 6, np.round(MEAN + 0.2 * rng.normal(size=480))])
    perturbed = pk.smooth(y + 1e-10 * rng.normal(size=y.shape))
    np.testing.assert_allclose(perturbed.estimate, pk.smooth(y).estimate, atol=1e-5)


@pytest.mark.parametrize(("family", "power"), [("gamma", 2), ("tweedie", 1.5)])
def test_family_recovers_mean_variance_and_derivatives(family, power, rng):
    t = np.linspace(0, 1, 800)
    mean = np.tile(np.exp(3 * t), (12, 1))
    # Both laws have the variance mean**power / 2.
    events = rng.poisson(4 * np.sqrt(mean))
    y = rng.gamma(2, mean / 2) if family == "gamma" else rng.gamma(events, np.sqrt(mean) / 4)
    fit = pk.smooth(y, x=t, family=family)
    assert np.mean((fit.estimate / mean - 1) ** 2) < 0.005
    assert np.median(fit.noise**2 / mean**power) == pytest.approx(0.5, rel=0.1)
    assert compute_coverage(fit, mean) > 0.9
    assert (fit.lowest == 0).all()
    for order in (1, 2):
        derivative = pk.smooth(y, x=t, family=family, derivative=order).estimate
        assert np.median(derivative / (3**order * mean)) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("length", [11, 12, 24, 25])
@pytest.mark.parametrize("options", [{}, {"family": "gamma"}, {"x": INDEX // 2}])
@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
def test_short_series_with_gaps_and_ties_are_finite(length, options, rng):
    y = np.array([3 + np.cos(2.3 * INDEX), rng.lognormal(0, 2, 480), 1 + (INDEX % 9 < 4)])
    y[1, 5] = np.nan
    options = {name: value[:length] if name == "x" else value for name, value in options.items()}
    fit = pk.smooth(y[:, :length], **options)
    assert np.isfinite([fit.estimate, fit.stderr, fit.noise]).all()


@pytest.mark.on_jax
def test_family_on_every_backend(xp, rng):
    y = SKEWED_LAWS["zero-inflated"](MEAN[None, ::8], rng)

    def fit_tweedie(y):
        return pk.smooth(y, family="tweedie", at=[3.5, 70])

    fit = xp(fit_tweedie, y)
    for name in ("estimate", "stderr", "noise", "prediction_stderr"):
        np.testing.assert_allclose(getattr(fit, name), getattr(fit_tweedie(y), name), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"at": INDEX + 0.01}, {"bandwidth": 20}])
def test_prediction_interval_covers_new_observations(options, rng):
    deviation = 0.1 * MEAN
    y, new_y = MEAN + deviation * rng.normal(size=(2, 10, 480))
    lower, upper = pk.smooth(y, **options).interval(0.9, prediction=True)
    is_covered = (lower < new_y) & (new_y < upper)
    for is_selected in (MEAN < 2, MEAN > 4):
        assert is_covered[:, is_selected].mean() == pytest.approx(0.9, abs=0.04)


def test_band_between_sparse_samples_stays_within_data_range(rng):
    x = np.r_[np.arange(200), np.geomspace(260, 6000, 9)]
    y = 50 * np.exp(-(((x - 30) / 6) ** 2)) + 8 * np.exp(-x / 900) + 0.5 * rng.normal(size=209)
    lower, upper = pk.smooth(y, x=x, at=np.arange(0, 6000, 20)).interval()
    assert (upper - lower).max() < 2 * np.ptp(y)


def test_log_evidence_is_that_of_the_given_noise(rng):
    x = INDEX // 4
    y = np.sin(x / 9) + 0.1 * rng.normal(size=480)
    levels = np.geomspace(0.02, 0.5, 15)
    with pytest.warns(pk.DataWarning, match="so it was raised"):
        log_evidence = pk.smooth(np.tile(y, (15, 1)), x=x, noise=levels[:, None]).log_evidence
    assert levels[log_evidence.argmax()] == pytest.approx(0.1)
    assert log_evidence[0] < log_evidence[2] - 100


def test_coarse_trial_basis_matches_full_basis(rng, monkeypatch):
    signals = [MEAN, np.cos(1.94 * INDEX), np.cos(0.5 * INDEX), 4.0 * (abs(INDEX - 200) < 2)]
    y = signals + 0.2 * rng.normal(size=(4, 480))
    rule = pk.rules.GCV(pk.filters.Ridge())
    fit = pk.smooth(y, rule=rule)
    monkeypatch.setattr("pinsker._curves.kernel._TRIAL_SEGMENTS", 480)
    expected = pk.smooth(y, rule=rule)
    assert (abs(fit.estimate - expected.estimate) < 0.2 * expected.stderr).all()
    assert (fit.estimate[0] != expected.estimate[0]).any()
