"""Derivatives, periods, bandwidths, draws and points of each series' own."""

import datetime

import numpy as np
import pytest
from scipy.interpolate import make_smoothing_spline
from suite.curves import compute_coverage

import pinsker as pk

T = np.linspace(0, 1, 400)
WAVE = np.sin(7 * T)


@pytest.mark.parametrize("noise", [0.01, 0.2])
@pytest.mark.parametrize(("order", "truth"), [(1, 7 * np.cos(7 * T)), (2, -49 * WAVE)])
def test_derivatives_against_gcv_spline(order, truth, noise, rng):
    y = WAVE + noise * rng.normal(size=(6, 400))
    x = 100 * T
    fit = pk.smooth(y, x=x, derivative=order)
    truth = truth / 100**order
    spline = np.array([make_smoothing_spline(x, row).derivative(order)(x) for row in y])
    assert np.mean((fit.estimate - truth) ** 2) < np.mean((spline - truth) ** 2)
    assert compute_coverage(fit, truth) > 0.9


def test_a_second_derivative_has_no_false_bursts(rng):
    x = np.linspace(0, 1, 20_000)
    fit = pk.smooth(np.sin(7 * x) + 0.1 * rng.normal(size=(8, x.size)), x=x, derivative=2)
    assert abs(fit.estimate + 49 * np.sin(7 * x))[:, 1000:-1000].max() < 10


def test_the_slope_of_a_narrow_peak(rng):
    u = (T - 0.5) / 0.012
    fit = pk.smooth(np.exp(-(u**2) / 2) + 0.005 * rng.normal(size=400), x=T, derivative=1)
    truth = -u * np.exp(-(u**2) / 2) / 0.012
    assert abs(fit.estimate - truth).max() < 0.15 * truth.max()


def test_time_unit_is_seconds():
    days = np.datetime64("2024-01-01") + np.arange(30, dtype="m8[D]")
    fit = pk.smooth(
        86_400.0 * np.arange(30),
        x=days,
        derivative=1,
        at=days[[3]] + np.timedelta64(40, "D"),
        noise=1,
    )
    assert fit.estimate == pytest.approx(1)


def test_a_period_joins_the_ends_and_pools_the_cycles(rng):
    x = rng.uniform(0, 30, 400)
    truth = np.sin(2 * np.pi * x / 7)
    y = truth + 0.3 * rng.normal(size=(20, 400))
    fit = pk.smooth(y, x=x, period=7)
    folded = pk.smooth(y, x=x % 7)
    assert np.mean((fit.estimate - truth) ** 2) < 0.8 * np.mean((folded.estimate - truth) ** 2)
    assert compute_coverage(fit, truth) > 0.9
    for values in (y[0], y[0] + 4 * (x % 7 > 5)):
        ends = pk.smooth(values, x=x, period=7, at=[-1e-5, 0, 7, 70 + 1e-5]).estimate
        assert np.ptp(ends) < 0.01


def test_a_period_of_times(rng):
    hours = np.arange(240)
    y = np.sin(np.pi * np.arange(240) / 12) + 0.3 * rng.normal(size=240)
    fit = pk.smooth(
        y,
        x=np.datetime64("2024-01-01T00") + hours.astype("m8[h]"),
        period=datetime.timedelta(days=1),
    )
    np.testing.assert_allclose(fit.estimate, pk.smooth(y, period=24).estimate, atol=0.02)
    np.testing.assert_allclose(fit.estimate[24:], fit.estimate[:-24])


def test_nonnegative_holds_for_bands_and_draws(rng):
    truth = np.maximum(WAVE, 0)
    y = truth + 0.2 * rng.normal(size=400)
    fit = pk.smooth(y, nonnegative=True, draws=20, rng=0)
    free = pk.smooth(y)
    assert fit.estimate.min() == fit.interval()[0].min() == fit.draws.min() == 0
    assert np.mean((fit.estimate - truth) ** 2) < np.mean((free.estimate - truth) ** 2)


@pytest.mark.parametrize("bandwidth", [0.08, 0.5, 3])
def test_a_bandwidth_gives_scipys_spline(bandwidth, rng):
    y = WAVE + 0.1 * rng.normal(size=400)
    x = 10 * T
    expected = make_smoothing_spline(x, y, lam=bandwidth**4 * 400 / 10)(x)
    np.testing.assert_allclose(pk.smooth(y, x=x, bandwidth=bandwidth).estimate, expected, atol=3e-3)


@pytest.mark.on_jax({"xp": "jax"})
def test_a_bandwidth_takes_the_same_knots_on_every_backend(xp, rng):
    y = WAVE + 0.2 * rng.normal(size=400)
    found = xp(lambda y, x: pk.smooth(y, x=x, bandwidth=0.05).estimate, y, T)
    # Under a trace the range of x is unknown, so there are as many knots as there can be.
    tolerance = 3e-3 if xp.traced else 1e-9
    np.testing.assert_allclose(found, pk.smooth(y, x=T, bandwidth=0.05).estimate, atol=tolerance)


def test_the_bandwidth_can_be_reused_or_widened(rng):
    y = np.sin(np.array([[7], [30]]) * T) + 0.1 * rng.normal(size=(2, 400))
    fit = pk.smooth(y)
    np.testing.assert_allclose(pk.smooth(y, bandwidth=fit.bandwidth).dof, fit.dof, rtol=0.05)
    wider = pk.smooth(y.T, bandwidth=3 * fit.bandwidth.T, axis=0)
    np.testing.assert_allclose(wider.dof - 1, (fit.dof - 1) / 3, rtol=0.1)


@pytest.mark.parametrize("options", [{}, {"at": [0.2, 0.5]}, {"derivative": 1}, {"period": 0.7}])
def test_each_series_has_its_own_x(options, rng):
    x = rng.uniform(size=(3, 80)) * [[1], [5], [1e3]]
    y = np.sin(7 * x / x.max(axis=1, keepdims=True)) + 0.1 * rng.normal(size=x.shape)
    x[1, 60:] = np.nan
    separate = [
        pk.smooth(row, x=points, **options).estimate for row, points in zip(y, x, strict=True)
    ]
    np.testing.assert_allclose(pk.smooth(y, x=x, **options).estimate, separate, atol=1e-7)
    np.testing.assert_allclose(
        pk.smooth(y.T, x=x.T, axis=0, **options).estimate.T, separate, atol=1e-7
    )


@pytest.mark.parametrize("truth", [WAVE, np.exp(-(((T - 0.5) / 0.006) ** 2))])
def test_draws_have_the_error_bars_and_the_variance_of_the_mean(truth, rng):
    fit = pk.smooth(truth + 0.05 * rng.normal(size=(2, 400)), draws=2000, rng=rng)
    np.testing.assert_allclose(fit.draws.std(axis=0), fit.stderr, rtol=0.08)
    assert (abs(fit.draws.mean(axis=0) - fit.estimate) < 0.12 * fit.stderr).all()
    # The mean of a curve is is_observed as well as that of its data.
    np.testing.assert_allclose(fit.draws.mean(axis=-1).std(axis=0), 0.05 / 20, rtol=0.35)


@pytest.mark.on_jax({"xp": "jax"})
def test_the_options_together_on_every_backend(xp, rng):
    x = rng.uniform(0, 3, (2, 30))
    y = np.sin(2 * np.pi * x) + 0.1 * rng.normal(size=x.shape)

    def call(y, x):
        return pk.smooth(y, x=x, period=1, derivative=1, at=[0.1, 2.5], draws=3, rng=0)

    fit = xp(call, y, x)
    expected = call(y, x)
    np.testing.assert_allclose(
        [fit.estimate, fit.stderr], [expected.estimate, expected.stderr], atol=1e-5
    )
    assert fit.draws.shape == (3, 2, 2)


@pytest.mark.parametrize("options", [{}, {"period": 20.5}, {"bandwidth": 3.0}])
def test_weight_gradient_in_torch(options, rng):
    torch = pytest.importorskip("torch")
    y = np.sin(np.arange(41) * 0.3065) + 0.2 * rng.normal(size=41)
    direction = rng.normal(size=41)

    def compute_loss(t, convert=np.asarray):
        fit = pk.smooth(convert(y), weights=1 + t * convert(direction), **options)
        return (fit.estimate**3 + fit.stderr).sum()

    slope = torch.func.grad(compute_loss)(torch.tensor(0.0, dtype=torch.float64), torch.tensor)
    assert slope.item() == pytest.approx(
        (compute_loss(1e-6) - compute_loss(-1e-6)) / 2e-6, rel=1e-3
    )
