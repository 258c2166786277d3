"""The noise model that `smooth` estimates, against fits that are given it."""

import jax
import numpy as np
import pytest
from suite import noises
from suite.curves import compute_coverage, compute_error

import pinsker as pk

T = np.linspace(0, 1, 600)
WAVE = np.sin(7 * T)


@pytest.mark.parametrize("kind", noises.KINDS)
def test_error_is_near_oracle_spline_for_each_noise(kind):
    ratios, coverages = np.transpose(
        [noises.score_smooth(kind, name, 500, draws=6) for name in noises.TRUTHS]
    )
    assert np.exp(np.log(ratios).mean()) < 1.5
    assert np.median(coverages) > 0.88


def test_white_noise_adopts_no_noise_model(rng):
    y = WAVE + 0.3 * rng.normal(size=(200, 600))
    fit = pk.smooth(y)
    assert np.mean(fit.outliers.any(axis=1) | (np.ptp(fit.noise, axis=1) > 0)) < 0.03
    assert compute_error(fit, WAVE) < 1.02 * compute_error(
        pk.smooth(y, noise=0.3, robust=False, correlation=0), WAVE
    )


@pytest.mark.parametrize("deviation", [0.05 + 0.5 * T**2, 0.1 * (WAVE + 1.3)])
def test_the_noise_is_reported_for_each_value(deviation, rng):
    fit = pk.smooth(WAVE + deviation * rng.normal(size=(30, 600)))
    assert np.median(abs(np.log(fit.noise / deviation))) < 0.1


def test_isolated_value_is_outlier_and_narrow_peak_is_not(rng):
    peak = 5 * np.exp(-0.5 * (np.arange(600) - 400.3) ** 2)
    y = WAVE + peak + 5 * (np.arange(600) == 100) + 0.1 * rng.normal(size=(20, 600))
    fit = pk.smooth(y)
    assert fit.outliers[:, 100].all()
    assert not fit.outliers[:, 395:406].any()
    assert abs(fit.estimate - WAVE - peak).max() < 0.7
    non_robust = pk.smooth(y, robust=False)
    assert not non_robust.outliers.any()
    assert (non_robust.estimate[:, 100] > WAVE[100] + 4).all()


def test_drop_outs_are_found(rng):
    is_outlier = rng.uniform(size=(20, 600)) < 0.15
    fit = pk.smooth(
        WAVE
        + 0.1 * rng.normal(size=is_outlier.shape)
        - is_outlier * rng.uniform(0.6, 2, is_outlier.shape)
    )
    assert np.mean(fit.outliers != is_outlier) < 0.005


def test_robust_detects_isolated_pair(rng):
    y = WAVE + 0.1 * rng.normal(size=600) + 3 * np.isin(np.arange(600), [300, 301])
    assert list(np.flatnonzero(pk.smooth(y, robust=True).outliers)) == [300, 301]


def test_outlier_among_sorted_replicates(rng):
    x = np.repeat([0, 1, 2, 4, 8.0], 12)
    y = np.sort(np.sqrt(x).reshape(5, 12) + 0.1 * rng.normal(size=(5, 12))).ravel()
    assert not pk.smooth(y, x=x).outliers.any()
    y[35] += 3
    assert list(np.flatnonzero(pk.smooth(y, x=x).outliers)) == [35]


def test_skewed_noise_keeps_its_mean(rng):
    mean = 1 + 20 * np.linspace(0, 1, 5000)
    fit = pk.smooth(rng.negative_binomial(3, 3 / (3 + mean), (4, 5000)))
    assert np.mean(fit.estimate / mean) == pytest.approx(1, abs=0.025)


@pytest.mark.parametrize("rate", [2000 * np.exp(-10 * T) + 1, 0.02 + 0 * T])
def test_counts_have_their_own_variance_and_range(rate, rng):
    fit = pk.smooth(rng.poisson(rate, (20, 600)))
    assert np.median(fit.noise / np.sqrt(rate)) == pytest.approx(1, abs=0.15)
    assert np.mean((fit.estimate - rate) ** 2 / rate) < 0.05
    assert fit.interval()[0].min() >= 0


def test_rates_with_exposures_and_proportions_with_trials(rng):
    size = rng.integers(1, 30, 600)
    p = 0.5 + 0.49 * WAVE
    rates = pk.smooth(rng.poisson(size * p, (9, 600)) / size, weights=size, family="poisson")
    proportions = pk.smooth(rng.binomial(size, p, (9, 600)) / size, weights=size, family="binomial")
    assert np.median(rates.noise**2 / p) == pytest.approx(1, abs=0.15)
    assert np.median(proportions.noise**2 / (p * (1 - p))) == pytest.approx(1, abs=0.2)
    assert min(compute_coverage(rates, p), compute_coverage(proportions, p)) > 0.88
    assert (proportions.interval(0.9999)[0].min(), proportions.interval(0.9999)[1].max()) == (0, 1)


def test_all_zero_counts_have_positive_upper_bound():
    fit = pk.smooth(np.zeros(100), family="poisson")
    assert (fit.estimate == 0).all()
    assert 0.003 < fit.interval()[1].mean() < 0.05


def test_normal_family_overrides_count_detection(rng):
    assert pk.smooth(rng.poisson(0.1, 600), family="normal").lowest == -np.inf


@pytest.mark.parametrize(("truth", "limit"), [(4 * WAVE, 0.005), (1.0 * (T < 0.1), 0.03)])
def test_repeated_values_are_smoothed(truth, limit, rng):
    y = np.round(truth) if truth.min() < 0 else truth * (1 + rng.normal(size=(10, 600)))
    fit = pk.smooth(y)
    assert compute_error(fit, truth) < limit
    assert compute_coverage(fit, truth) > 0.88


@pytest.mark.parametrize("rho", [-0.5, 0.6])
def test_the_correlation_is_reported(rho, rng):
    fit = pk.smooth(WAVE + 0.3 * noises.draw_arma_noise([1], [1, -rho], rng, (20, 600)))
    assert np.median(fit.correlation) == pytest.approx(rho, abs=0.08)
    assert pk.smooth(WAVE, noise=0.1, correlation=rho).correlation == rho


@pytest.mark.parametrize("pattern", [[1, 1, 1, 1, 1, 0, 0], [0, 1, 0, -1], [0] * 23 + [3]])
def test_a_short_season_is_signal(pattern, rng):
    truth = np.resize(pattern, 630) + np.linspace(0, 2, 630)
    y = np.where(rng.uniform(size=600) < 0.1, np.nan, truth[:600] + 0.05 * rng.normal(size=600))
    fit = pk.smooth(y, at=np.arange(630))
    is_observed = ~np.isnan(y)
    assert compute_error(fit, truth) < 0.15 * 0.05**2
    assert not fit.outliers.any()
    absent = pk.smooth(y[is_observed], x=np.flatnonzero(is_observed), at=np.arange(630))
    np.testing.assert_allclose(absent.estimate, fit.estimate, atol=0.01)


@pytest.mark.parametrize("correlation", [None, "auto"])
def test_a_wave_is_not_correlated_noise(correlation, rng):
    truth = 10 * np.sin(np.pi * np.arange(240) / 6)
    assert (
        compute_error(
            pk.smooth(truth + 2 * rng.normal(size=(20, 240)), correlation=correlation), truth
        )
        < 2
    )


def test_rule_estimates_only_requested_noise_features(rng):
    y = WAVE[::3] + 0.1 * rng.normal(size=200) + 5 * (np.arange(200) == 50)
    rule = pk.rules.Evidence()
    assert not pk.smooth(y, rule=rule).outliers.any()
    assert pk.smooth(y, rule=rule, robust=True).outliers[50]


def make_mixed_batch():
    """One curve under each kind of noise, then one for each component and model."""
    rng = np.random.default_rng(7)
    t = np.linspace(0, 1, 120)
    rows = [kind(np.sin(7 * t), t, rng)[0] for kind in noises.KINDS.values()]
    shapes = [np.arange(120) % 7 > 4, t > 0.5, np.where(abs(t - 0.5) < 0.05, np.nan, t), t]
    index = np.arange(120)
    peaks = sum(9 * np.exp(-1.6 * (index - centre) ** 2) for centre in (20, 41.2, 77, 99.9))
    shapes += [np.cos(2.3 * index), np.where(index % 11 == 3, np.nan, np.cos(1.1 * index)), peaks]
    rows += [np.exp(t + rng.normal(size=120)), index % 37 < 15]
    return np.array([*rows, *(shape + 0.05 * rng.normal(size=120) for shape in shapes)], float)


def test_every_noise_model_on_every_backend(xp):
    y = make_mixed_batch()
    fit = xp(lambda y: pk.smooth(y), y)
    expected = pk.smooth(y)
    separate = np.array([pk.smooth(row).estimate for row in y])
    np.testing.assert_allclose(expected.estimate, separate, atol=1e-8)
    for name in ("estimate", "stderr", "noise", "correlation", "outliers"):
        np.testing.assert_allclose(getattr(fit, name), getattr(expected, name), atol=1e-7)


def test_every_noise_model_in_float32():
    single = pk.smooth(make_mixed_batch().astype("f4"))
    double = pk.smooth(make_mixed_batch())
    assert (abs(single.estimate - double.estimate) < 0.2 * double.stderr).all()


def test_gradient_through_noise_model_in_torch(rng):
    torch = pytest.importorskip("torch")
    y = make_mixed_batch()
    weights = rng.uniform(0.8, 1.2, 120)
    # Moving values off their quantisation grid would change the noise model.
    is_continuous = np.array([len(np.unique(row)) > 100 for row in y])[:, None]
    data_direction = is_continuous * rng.normal(size=y.shape)
    weight_direction = rng.normal(size=120)

    def compute_loss(t, convert=np.asarray):
        fit = pk.smooth(
            convert(y) + t[0] * convert(data_direction),
            weights=convert(weights) + t[1] * convert(weight_direction),
        )
        # In these units no curve's rounding error swamps the differences.
        unit = convert(np.nanstd(y, axis=1, keepdims=True))
        return ((fit.estimate / unit) ** 2 + fit.stderr / unit).sum()

    gradient = torch.func.grad(compute_loss)(torch.zeros(2, dtype=torch.float64), torch.tensor)
    slopes = [(compute_loss(step) - compute_loss(-step)) / 2e-7 for step in 1e-7 * np.eye(2)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-3)


def test_eager_jax_arrays_on_a_cpu_need_no_compiling(caplog):
    y = jax.device_put(make_mixed_batch()[:3, :77], jax.devices("cpu")[0])
    with jax.log_compiles():
        assert isinstance(pk.smooth(y).estimate, jax.Array)
    assert "_run_with_status" not in caplog.text


def test_zero_noise_rules_out_outliers():
    y = WAVE + 5 * (np.arange(600) == 100)
    np.testing.assert_allclose(pk.smooth(y, noise=0).estimate, y, atol=1e-9)
    assert not pk.solve(np.vander(T, 9), y, noise=0).outliers.any()


@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_unused_branches_keep_gradient_finite_in_torch(dtype, monkeypatch):
    torch = pytest.importorskip("torch")
    # Under `vmap` no flag can be read, so every curve takes every branch.
    monkeypatch.setattr("pinsker._array.control.get_concrete_int", lambda flag: None)
    flat = np.array([np.zeros(120), np.full(120, 3), np.arange(120) > 50])
    y = torch.tensor(np.r_[make_mixed_batch(), flat].astype(dtype), requires_grad=True)
    fit = pk.smooth(y)
    (fit.estimate + fit.stderr).sum().backward()
    assert y.grad.isfinite().all()
