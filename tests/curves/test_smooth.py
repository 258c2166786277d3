"""`smooth`, against dense algebra, SciPy's spline, and input as users hold it."""

import datetime

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy.interpolate import make_smoothing_spline
from scipy.signal import lfilter
from suite import curves
from suite.curves import compute_coverage, compute_error

import pinsker as pk
from pinsker._curves.design import DesignPoints
from pinsker._curves.local_fit import NULL_ENERGY, LocalSmoother
from pinsker._curves.local_polynomials import Pyramid
from pinsker._curves.noise.correlation import Correlation

T = np.linspace(0, 1, 200)
SINE = np.sin(2 * np.pi * T)
NOISE = np.random.default_rng(0).normal(size=(100, 200))
Y = SINE + 0.3 * NOISE[0]
STEP = SINE + 2 * (T > 0.6) + 0.1 * NOISE[1]


def assert_same(fit, expected, atol=1e-7):
    np.testing.assert_allclose(fit.estimate, expected.estimate, atol=atol)
    np.testing.assert_allclose(fit.stderr, expected.stderr, atol=atol)


def select_values(fit, index):
    return fit._replace(estimate=fit.estimate[index], stderr=fit.stderr[index])


def test_window_fit_equals_weighted_least_squares():
    rng = np.random.default_rng(1)
    x = np.sort(rng.uniform(size=70))
    weights = rng.uniform(0.1, 2, 70)
    y = rng.normal(size=70)
    pyramid = Pyramid(x[None], weights[None])
    details, top = pyramid.analyse((weights * y)[None])
    triangle = np.maximum(1 - abs(np.arange(70) - 32) / 16, 0)
    expected = np.polyfit((x - x[32]) * 70**0.5, y, 2, w=np.sqrt(weights * triangle))[::-1]
    np.testing.assert_allclose([power[0, 2] for power in top], expected, rtol=1e-9)
    np.testing.assert_allclose(pyramid.synthesise(top, details, [1.0] * 3)[0], y, atol=1e-7)


@pytest.mark.parametrize("even", [True, False])
def test_the_tabulated_energy_of_noise(even):
    x, _, _ = curves.make_noisy_curves(np.sin, 1, 1, n=4096, even=even)
    noise = np.random.default_rng(2).normal(size=(100, 4096))
    details, _ = Pyramid(x[None], np.ones((1, 4096))).analyse(noise)
    np.testing.assert_allclose([d.energy.mean() for d in details[:4]], NULL_ENERGY, rtol=0.04)


@pytest.mark.parametrize("rho", [-0.5, 0.3, 0.9])
def test_the_energy_of_correlated_noise_at_each_level(rho, rng):
    noise = lfilter([(1 - rho**2) ** 0.5], [1, -rho], rng.normal(size=(100, 4296)))[:, 200:]
    smoother = LocalSmoother(DesignPoints(np.linspace(0, 1, 4096)[None], np.ones((1, 4096)), True))
    energies = [each.mean() for each in smoother.analyse(noise).energies[:5]]
    np.testing.assert_allclose(
        energies, Correlation(*np.full((2, 1), rho)).compute_level_spectrum(5), rtol=0.12
    )


def test_local_covariance_dof_matches_simulation(rng):
    noise = rng.normal(size=(100, 10_000))
    one = np.ones((1, 1))
    smoother = LocalSmoother(
        DesignPoints(np.linspace(0, 1, 10_000)[None], np.ones((1, 10_000)), True)
    )
    fit = smoother(smoother.analyse(noise), one, Correlation(0 * one, 0 * one))
    assert fit.covariance_dof.mean() == pytest.approx(
        (fit.curve * noise).sum(axis=1).mean(), rel=0.1
    )


@pytest.mark.parametrize(
    "truth", [np.linspace(-3, 3, 10_000) ** 2, 0.1 * np.sin(np.arange(100_000) / 3000)]
)
def test_long_curves_have_no_false_spikes(truth, rng):
    fit = pk.smooth(truth + rng.normal(size=(5, truth.size)))
    assert abs(fit.estimate - truth).max() < 0.3


def test_a_ridge_rule_gives_the_cubic_smoothing_spline():
    x = np.sort(np.random.default_rng(3).uniform(size=200))
    weights = 1 + x
    fit = pk.smooth(Y, x=x, weights=weights, rule=pk.rules.GCV(pk.filters.Ridge()))
    splines = [make_smoothing_spline(x, Y, weights, lam)(x) for lam in np.geomspace(1e-4, 1, 300)]
    assert abs(splines - fit.estimate).max(axis=1).min() < 2e-3


@pytest.mark.parametrize(
    ("kinds", "limit", "even"),
    [(curves.ROUGH, 0.5, True), (curves.ROUGH, 0.5, False), (curves.SMOOTH, 1.0, True)],
)
def test_error_and_coverage_against_gcv_spline(kinds, limit, even):
    ratios = []
    coverages = []
    for seed, curve in enumerate(kinds.values()):
        x, truth, y = curves.make_noisy_curves(
            curve, [0.05, 0.3][seed % 2], 2, even=even, seed=seed
        )
        fit = pk.smooth(y, x=x)
        ratios.append(
            compute_error(fit, truth) / curves.compute_spline_error(x, y, truth, spans=[30])
        )
        coverages.append(compute_coverage(fit, truth))
    assert np.exp(np.log(ratios).mean()) < limit
    assert 0.9 < np.median(coverages) < 0.99


def test_linear_trend_is_unbiased_at_boundaries():
    fit = pk.smooth(5 * T + 0.3 * NOISE)
    # Four standard errors of the mean of a least-squares line's end.
    np.testing.assert_allclose(fit.estimate.mean(axis=0)[[0, -1]], [0, 5], atol=0.017)


START = np.datetime64("2024-03-30T00:00:00")
TIMES = START + np.arange(200) * np.timedelta64(20, "m")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "x",
    [
        1e-6 * T,
        1e60 * T,
        1.7e9 + np.arange(200),
        1_700_000_000 * 10**9 + np.arange(200),
        np.arange(200, dtype=np.uint8),
        TIMES,
        TIMES - START,
        TIMES.tolist(),
        pd.Series(TIMES),
        pd.DatetimeIndex(TIMES, tz="UTC").tz_convert("Europe/Paris"),
        [time.replace(tzinfo=datetime.UTC) for time in TIMES.tolist()],
        pd.period_range("2020-01-01", periods=200, freq="D"),
    ],
    ids=lambda x: type(x).__name__,
)
def test_fit_is_invariant_to_units_of_x(x, dtype):
    assert_same(pk.smooth(STEP.astype(dtype), x=x), pk.smooth(STEP), atol=3e-4)


@pytest.mark.parametrize(
    "x",
    [
        pd.date_range("1700", "2008", periods=200).as_unit("ns"),
        FINE_TIMES := pd.date_range("2020", periods=200, freq="10ns", tz="Europe/Paris"),
        list(FINE_TIMES),
        xr.DataArray(STEP, coords={"time": FINE_TIMES}).time,
    ],
    ids=["centuries", "nanoseconds", "objects", "xarray"],
)
def test_times_keep_their_range_and_precision(x):
    assert_same(pk.smooth(STEP, x=x), pk.smooth(STEP))


@pytest.mark.parametrize(("x", "missing"), [(T, np.nan), (TIMES, np.datetime64("NaT", "s"))])
def test_values_with_no_x_are_left_out(x, missing):
    is_observed = np.arange(200) % 50 != 0
    fit = pk.smooth(STEP, x=np.where(is_observed, x, missing))
    assert_same(select_values(fit, is_observed), pk.smooth(STEP[is_observed], x=x[is_observed]))
    assert np.isnan(fit.estimate[~is_observed]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rule", [None, pk.rules.GCV(pk.filters.Ridge())])
def test_one_extreme_x_has_little_effect(dtype, rule):
    y = (SINE + 0.1 * NOISE[:20]).astype(dtype)
    x = 1.7e9 + 60 * np.arange(200)
    near, far = (pk.smooth(y, x=each, rule=rule) for each in (x, np.r_[0, x[1:]]))
    assert compute_error(select_values(far, np.s_[:, 1:]), SINE[1:]) < 1.3 * compute_error(
        near, SINE
    )


def test_tight_clusters_keep_their_distances(rng):
    x = np.repeat([0, 1, 2, 4, 8, 9.0], 8) + 1e-4 * rng.normal(size=48)
    fit = pk.smooth(x + 0.01 * rng.normal(size=48), x=x, at=[3, 6], derivative=1)
    np.testing.assert_allclose(fit.estimate, 1, atol=0.02)


@pytest.mark.parametrize(("years", "step"), [(10, 5), (20, 8), (20, 1)])
def test_periodic_gaps_cause_no_overshoot(years, step, rng):
    days = np.arange(0, 365 * years, step)
    phase = days % 365
    truth = 0.2 + 0.6 / (1 + np.exp((130 - phase) / 10)) / (1 + np.exp((phase - 260) / 12))
    winter = (phase < 85) | (phase >= 280)
    fit = pk.smooth(np.where(winter, np.nan, truth + 0.02 * rng.normal(size=days.size)), x=days)
    assert 0 < fit.estimate.min() < fit.estimate.max() < 1
    assert (
        compute_coverage(
            fit._replace(estimate=fit.estimate[winter], stderr=fit.stderr[winter]), truth[winter]
        )
        > 0.9
    )


def test_jumps_do_not_ring(rng):
    truth = curves.ROUGH["Blocks"](np.linspace(0, 1, 2048))
    truth *= 7 / truth.std()
    fit = pk.smooth(truth + rng.normal(size=(20, 2048)))
    # Cycle-spun Haar thresholding has about 0.031.
    assert compute_error(fit, truth) < 0.04
    assert compute_coverage(fit, truth) > 0.9


def test_at_accepts_times():
    fit = pk.smooth(STEP, x=TIMES, at=pd.to_datetime(["2024-03-30 00:10", "2024-03-31 00:00"]))
    assert_same(fit, pk.smooth(STEP, at=[0.5, 72]))
    assert_same(pk.smooth(STEP, x=T, at=T), pk.smooth(STEP))


def test_fit_is_permutation_invariant():
    order = np.random.default_rng(4).permutation(200)
    expected = pk.smooth(STEP, x=T**2)
    for index in (order, np.arange(200)[::-1]):
        fit = pk.smooth(STEP[index], x=T[index] ** 2)
        np.testing.assert_allclose(fit.estimate, expected.estimate[index], atol=1e-9)


@pytest.mark.parametrize("noise", [None, 0.1])
def test_ties_equal_weighted_means(noise):
    pairs = STEP[:100] + np.repeat(3 * np.exp(-(((np.arange(50) - 20) / 4) ** 2)), 2)
    fit = pk.smooth(pairs, x=np.repeat(T[:50], 2), noise=noise)
    means = pk.smooth(pairs.reshape(50, 2).mean(axis=1), noise=noise, weights=np.full(50, 2))
    np.testing.assert_allclose(fit.estimate, np.repeat(means.estimate, 2), atol=1e-7)
    assert fit.noise[::2] == pytest.approx(means.noise)


def test_replicates_at_few_points_estimate_noise():
    x = np.repeat([0, 1, 4.0], 40)
    assert pk.smooth(x**2 + 0.2 * NOISE[:, :120], x=x).noise.mean() == pytest.approx(0.2, rel=0.03)


def test_gaps_are_filled_with_wider_bands():
    gap = np.zeros(200, bool)
    gap[[3, 50, 51]] = gap[120:150] = True
    y = np.where(gap, np.nan, STEP)
    fit = pk.smooth(y)
    assert_same(fit, pk.smooth(STEP[~gap], x=T[~gap], at=T))
    assert_same(fit, pk.smooth(np.ma.masked_array(STEP, gap)))
    assert_same(fit, pk.smooth(pd.Series(y, dtype="Float64")))
    assert_same(fit, pk.smooth(np.where(gap, 1e30, STEP), weights=~gap))
    assert_same(select_values(pk.smooth(np.c_[y, y], axis=0), np.s_[:, 0]), fit)
    assert_same(select_values(pk.smooth([y, STEP]), 0), fit)
    assert fit.stderr[135] > 2 * pk.smooth(STEP).stderr[135]
    assert (
        compute_coverage(pk.smooth(np.where(gap, np.nan, SINE + 0.3 * NOISE), at=[135]), SINE[135])
        > 0.88
    )


@pytest.mark.on_jax({"xp": "jax"})
def test_each_series_has_its_own_gaps_and_weights(xp):
    y = np.where(abs(NOISE[:3, :30]) > 1.5, np.nan, STEP[105:135] + 0.1 * NOISE[3:6, :30])
    x = T[:30].round(2)[::-1]
    weights = np.exp(NOISE[6:9, :30])
    at = np.array([-0.01, 0.055])
    fit = xp(lambda y, x, weights: pk.smooth(y, x=x, weights=weights, at=at), y, x, weights)
    for row in range(3):
        separate = pk.smooth(y[row], x=x, weights=weights[row], at=at)
        assert_same(select_values(fit, row), separate, atol=1e-5)


def test_noise_for_each_value_acts_as_weights():
    noise = 0.05 + 0.3 * T
    y = np.where(T[7] == T, np.nan, SINE + (0.05 + 0.3 * T) * NOISE[0])
    fit = pk.smooth(y, noise=np.where(np.isnan(y), np.nan, noise))
    assert_same(fit, pk.smooth(y, noise=1e3, weights=1e6 / noise**2))
    np.testing.assert_allclose(fit.noise[8:], noise[8:])
    batch = SINE + noise * NOISE
    assert compute_error(pk.smooth(batch, noise=noise), SINE) < compute_error(
        pk.smooth(batch), SINE
    )


@pytest.mark.parametrize(("correlation", "limit"), [(0.8, 1.15), (None, 1.35)])
def test_correlated_noise(correlation, limit):
    white = np.random.default_rng(5).normal(size=(100, 300))
    y = SINE + 0.3 * lfilter([0.6], [1, -0.8], white)[:, 100:]
    splines = (make_smoothing_spline(T, y.T, lam=lam)(T).T for lam in np.geomspace(1e-3, 1, 10))
    best = min(np.mean((spline - SINE) ** 2) for spline in splines)
    fit = pk.smooth(y, correlation=correlation)
    assert compute_error(fit, SINE) < limit * best
    assert compute_coverage(fit, SINE) > 0.9
    assert compute_error(pk.smooth(y, correlation=0), SINE) > 2 * best


def test_large_integer_coordinates_on_device(xp):
    x = 1_700_000_000 + np.arange(20)
    at = np.array([1_700_000_003])
    y = Y[:20].astype("f4")
    expected = pk.smooth(Y[:20], at=[3]).estimate
    if not xp.name.startswith("jax"):
        assert xp(lambda y, x: pk.smooth(y, x=x, at=at), y, x).estimate == pytest.approx(
            expected, 1e-2
        )
    if not xp.traced:
        assert xp(lambda y, at: pk.smooth(y, x=x, at=at), y, at).estimate == pytest.approx(
            expected, 1e-2
        )


@pytest.mark.parametrize("length", [2, 3])
def test_the_shortest_curves(length):
    np.testing.assert_allclose(
        pk.smooth(np.arange(length), noise=0.1).estimate, range(length), atol=1e-9
    )


def test_clustered_coordinates():
    x = np.geomspace(1, 1e6, 200)
    assert compute_error(pk.smooth(SINE + 0.1 * NOISE, x=x), SINE) < 0.15 * 0.1**2


def test_binary_outcomes_are_not_treated_as_noiseless():
    probability = 0.1 + 0.2 * T
    outcomes = np.random.default_rng(6).uniform(size=(50, 200)) < probability
    assert compute_error(pk.smooth(outcomes), probability) < 0.005


@pytest.mark.parametrize("exact", [0 * T, 3 + 0 * T, T, SINE, 1.0 * (T > 0.3)])
def test_noiseless_data_are_reproduced(exact):
    np.testing.assert_allclose(pk.smooth(exact).estimate, exact, atol=1e-5)
    np.testing.assert_allclose(pk.smooth(exact + Y, noise=0).estimate, exact + Y, atol=1e-9)


def test_real_series():
    co2 = sm.datasets.co2.load_pandas().data.co2
    is_held_out = np.arange(len(co2)) % 10 == 5
    fit = pk.smooth(co2.mask(is_held_out), x=co2.index)
    assert np.nanstd((co2 - fit.estimate)[is_held_out]) < 0.4
    engel = sm.datasets.engel.load_pandas().data
    fit = pk.smooth(engel.foodexp, x=engel.income, weights=engel.income**-2, at=[500, 1000, 2000])
    np.testing.assert_allclose(fit.estimate, [350, 640, 1150], rtol=0.1)
    elnino = sm.datasets.elnino.load_pandas().data.set_index("YEAR")
    by_column = pk.smooth(elnino, x=elnino.index, axis=0, weights=np.arange(61) + 50)
    separate = pk.smooth(elnino.MAY, weights=np.arange(61) + 50)
    np.testing.assert_allclose(by_column.estimate[:, 4], separate.estimate)


def test_series_with_too_few_values_does_not_affect_batch():
    y = np.stack([Y, np.full(200, np.nan), np.where(T < 0.012, Y, np.nan)])
    with pytest.warns(pk.DataWarning, match="2 of the series have too few values"):
        fit = pk.smooth(y)
    assert list(fit.status) == [0, pk.Status.TOO_FEW, pk.Status.TOO_FEW]
    assert np.isnan(fit.estimate[1:]).all()
    np.testing.assert_allclose(fit.estimate[0], pk.smooth(Y).estimate, atol=1e-9)


def test_short_oscillating_series_has_undetermined_noise():
    with pytest.warns(pk.DataWarning, match="noise cannot be told from the signal"):
        fit = pk.smooth(np.sin(np.arange(12.0)))
    assert fit.status == pk.Status.NOISE_UNDETERMINED
    assert compute_coverage(fit, np.sin(np.arange(12.0))) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.nan * Y}, "too few values outside its gaps"),
        ({"y": [1, 2, 3]}, "too few values, 3"),
        ({"x": 0 * T}, "values at 2 points"),
        ({"y": np.where(T == 0, np.inf, Y)}, "`y` holds infinite"),
        ({"x": T[1:]}, r"`x` has shape \(199,\)"),
        ({"x": np.where(T == 0, np.inf, T)}, "`x` holds infinite"),
        ({"x": np.nan * T}, "too few values"),
        ({"x": ["a"] * 200}, "`x` must hold numbers"),
        ({"x": TIMES, "at": [1.0]}, "`x` holds times but `at` holds numbers"),
        ({"x": np.stack([T, T])}, "`x` has shape"),
        ({"x": pd.DatetimeIndex(TIMES, tz="UTC"), "at": TIMES}, "times with a zone but"),
        ({"at": [np.inf]}, "`at` holds infinite"),
        ({"at": [[1.0]]}, "`at` has shape"),
        ({"weights": -T}, "`weights` must be zero or positive"),
        ({"weights": T[1:]}, "`weights` has shape"),
        ({"correlation": 1}, "`correlation` must be between"),
        ({"correlation": T / 2}, "`correlation` varies"),
        ({"correlation": "yes"}, "`correlation` must be a number"),
        ({"family": "weibull"}, "`family` is 'weibull'"),
        ({"family": "gamma"}, "`y` must be positive"),
        ({"family": "tweedie"}, "`y` must be zero or positive"),
        ({"y": 1 + T, "family": "gamma", "bandwidth": 3}, "`bandwidth` does not apply"),
        ({"family": "poisson"}, "`y` must be zero or positive"),
        ({"y": 2 * T, "family": "binomial"}, "with the trials as `weights`"),
        ({"y": T, "family": "poisson", "noise": 1}, "leave `noise` out"),
        ({"robust": "yes"}, "`robust` is 'yes'"),
        ({"derivative": 3}, "`derivative` is 3"),
        ({"derivative": 1, "nonnegative": True}, "not a derivative"),
        ({"period": 0}, "`period` must be positive"),
        ({"period": [1, 2]}, "`period` has shape"),
        ({"x": TIMES, "period": 7}, "`period` must be a duration"),
        ({"x": TIMES, "period": np.timedelta64(1, "Y")}, "a fixed length of time"),
        ({"bandwidth": -1}, "`bandwidth` must be positive"),
        ({"bandwidth": T + 1}, "`bandwidth` varies"),
        ({"bandwidth": 1, "rule": pk.rules.Evidence()}, "both set the smoothness"),
        ({"y": pd.DataFrame({"a": Y})}, "pass `axis=0`"),
    ],
)
def test_invalid_input_raises_named_error(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pk.smooth(**{"y": Y} | arguments)


def test_gradient_in_x_raises():
    with pytest.raises(NotImplementedError, match="no derivative in `x`"):
        jax.make_jaxpr(jax.grad(lambda x: pk.smooth(Y[:9], x=x).dof))(jnp.arange(9.0))


def test_gaps_have_zero_gradient_in_torch():
    torch = pytest.importorskip("torch")
    y = torch.tensor(np.where(T[9] == T, np.nan, STEP), requires_grad=True)
    pk.smooth(y).estimate.sum().backward()
    assert y.grad[9] == 0
    # Adding a constant to the data adds it to the estimate.
    assert y.grad.sum().item() == pytest.approx(200)
