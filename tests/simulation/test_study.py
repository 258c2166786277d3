import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import RULES
from scipy import stats

import pinsker as pk

K = np.arange(1.0, 65)
MEAN_AND_MAP = {"mean": pk.rules.PosteriorMean(), "map": pk.rules.Map()}
on_both_backends = pytest.mark.parametrize("backend", ["jax", "numpy"])


def is_within_errors(estimate, expected, errors=4):
    return np.all(abs(estimate.value - expected) <= errors * estimate.se)


@on_both_backends
@pytest.mark.parametrize("estimate_noise", [False, True])
def test_each_loss_is_that_of_shrink_on_the_regenerated_data(backend, estimate_noise):
    rules = {name: rule for name, rule in RULES.items() if rule}
    theta = K**-1.5
    b = np.where(K == 5, 0, (-1) ** K / K)
    noise = 0.01 if estimate_noise else 0.01 * K**0.25
    study = pk.simulate(
        theta,
        noise,
        spectrum=b,
        rules=rules,
        replications=1100,
        backend=backend,
        estimate_noise=estimate_noise,
    )
    for index in (0, 1099):
        for name, rule in rules.items():
            fit = pk.shrink(
                study.data(index), noise=None if estimate_noise else noise, spectrum=b, rule=rule
            )
            assert study.loss[name][index] == pytest.approx(np.sum((fit.estimate - theta) ** 2))


@on_both_backends
@pytest.mark.parametrize("distribution", ["normal", "laplace", "uniform"])
def test_a_linear_estimator_has_its_exact_risk(backend, distribution):
    rules = {"half": lambda y, noise: y / 2}
    study = pk.simulate(1 / K, 0.2, rules=rules, backend=backend, distribution=distribution)
    assert is_within_errors(study.metric("loss")["half"], (np.sum(K**-2) + 64 * 0.04) / 4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_normal_draws_are_normal_and_independent(dtype):
    study = pk.simulate(
        np.zeros(200_001, dtype), 1.0, rules={"raw": lambda y, noise: y}, replications=1
    )
    first, second = study.data(0), study.data(1)
    assert stats.kstest(first, "norm").pvalue > 1e-3
    assert stats.kstest(first[:-1:2] ** 2 + first[1::2] ** 2, "chi2", [2]).pvalue > 1e-3
    for a, b in ((first[:-1], first[1:]), (first[:-1] ** 2, first[1:] ** 2), (first, second)):
        assert abs(np.corrcoef(a, b)[0, 1]) < 4 / np.sqrt(a.size)


def test_noise_from_a_function():
    def draw_student_t(key, shape):
        return jax.random.t(key, 8, shape)

    study = pk.simulate(0 * K, 1.0, rules={"raw": lambda y, noise: y}, distribution=draw_student_t)
    assert is_within_errors(study.metric("loss")["raw"], 64 * 8 / 6)


@on_both_backends
def test_draws_depend_on_the_seed_alone(backend):
    def compute_losses(**options):
        return pk.simulate(1 / K, rules=MEAN_AND_MAP, backend=backend, **options).loss["mean"]

    reference = compute_losses(replications=700)
    np.testing.assert_allclose(
        compute_losses(replications=2000, block_size=37)[:700], reference, rtol=1e-12
    )
    assert not np.isin(compute_losses(replications=700, seed=2**32), reference).any()
    study = pk.simulate(1 / K, rules=MEAN_AND_MAP, backend=backend, replications=1)
    assert not np.isin(study.data(2**32 + 5), study.data(5)).any()


def test_summaries_match_the_losses():
    options = {"rules": MEAN_AND_MAP, "replications": 300_000}
    study = pk.simulate(1 / K[:8], 0.2, **options)
    summarised = pk.simulate(1 / K[:8], 0.2, keep_losses=False, **options)
    loss = study.loss["map"]
    paired = study.loss["map"] - study.loss["mean"]
    assert np.unique(loss).size > 0.9999 * loss.size
    assert summarised.risk["map"] == pytest.approx(loss.mean(), rel=1e-12)
    assert summarised.risk_se["map"] == pytest.approx(loss.std(ddof=1) / loss.size**0.5, rel=1e-10)
    assert summarised.difference("map", "mean") == pytest.approx(
        (paired.mean(), paired.std(ddof=1) / loss.size**0.5)
    )
    exact, binned = study.quantile(0.9)["map"], summarised.quantile(0.9)["map"]
    assert exact.value == np.quantile(loss, 0.9)
    assert binned.value == pytest.approx(exact.value, rel=2e-3)
    assert binned.se == pytest.approx(exact.se, rel=0.3)
    with pytest.raises(ValueError, match="keep_losses=True"):
        _ = summarised.loss


@on_both_backends
def test_false_selection_matches_reference_values(backend):
    study = pk.simulate(
        [2, 0, 0, 0, 2] + [0] * 95,
        1,
        rules=MEAN_AND_MAP,
        metrics=["false_selection"],
        tau=1.2,
        replications=40_000,
        backend=backend,
    )
    probabilities = study.metric("false_selection")
    # The references are themselves Monte Carlo estimates, to three places.
    assert abs(probabilities["mean"].value - 0.449) < 4 * probabilities["mean"].se + 0.002
    assert abs(probabilities["map"].value - 0.090) < 4 * probabilities["map"].se + 0.002


def test_other_metrics_match_the_entry_point():
    theta = 1 / K[:16]
    rules = MEAN_AND_MAP | {"own": lambda y, noise: pk.shrink(y, noise=noise)}
    study = pk.simulate(
        theta, 0.2, rules=rules, metrics=["choice", "coverage", "posterior_risk"], replications=40
    )
    y = np.stack([study.data(i) for i in range(40)])
    posterior = pk.posterior(y, 0.2)
    lower, upper = pk.shrink(y, noise=0.2).interval()
    p = posterior.inclusion
    risk = np.sum(p * ((y - theta) ** 2 + 0.02) + (1 - p) * theta**2, axis=-1)
    assert study.metric("posterior_risk")["mean"].value == pytest.approx(risk.mean())
    for name in ("mean", "own"):
        assert study.metric("coverage")[name].value == pytest.approx(
            np.mean((lower <= theta) & (theta <= upper))
        )
    np.testing.assert_allclose(
        study.cutoff_distribution("map").value, np.bincount(posterior.map, minlength=17)[1:] / 40
    )


def test_a_grid_matches_its_single_cases_and_converts_to_tables():
    signals = {"rough": 1 / K, "smooth": np.exp(-K / 4)}
    study = pk.simulate(
        signals, [[[0.1]], [[0.03]], [[0.01]]], rules=MEAN_AND_MAP, replications=200
    )
    single_case = pk.simulate(signals["smooth"], 0.03, rules=MEAN_AND_MAP, replications=200)
    np.testing.assert_allclose(study.loss["map"][1, 1], single_case.loss["map"])
    cell = study.to_xarray().sel(signal="smooth", noise=0.03, rule="map")
    row = study.to_pandas().set_index(["signal", "noise", "rule"]).loc["smooth", 0.03, "map"]
    assert (
        float(cell.ratio)
        == row.ratio
        == pytest.approx(single_case.risk["map"] / single_case.oracle_risk)
    )
    assert len(str(study).splitlines()) == 2 + 12


def test_stops_at_the_requested_precision():
    study = pk.simulate(1 / K, 0.1, rules=MEAN_AND_MAP, precision=0.003)
    worst = max(study.risk_se[name] / study.risk[name] for name in study.rules)
    assert 0.003 / 1.5 < worst <= 0.003
    with pytest.warns(pk.DataWarning, match="did not reach"):
        pk.simulate(1 / K, 0.1, rules=MEAN_AND_MAP, precision=1e-6, replications=2000)


@on_both_backends
def test_failures_are_counted_and_left_out(backend):
    with pytest.warns(pk.DataWarning, match="of 'fragile'"):
        study = pk.simulate(
            [1.0], 1, rules={"fragile": lambda y, noise: y**0.5} | MEAN_AND_MAP, backend=backend
        )
    loss = study.loss["fragile"]
    assert study.failures == {"fragile": np.isnan(loss).sum(), "mean": 0, "map": 0}
    assert study.failures["fragile"] == pytest.approx(1587, abs=4 * 37)
    assert study.risk["fragile"] == pytest.approx(np.nanmean(loss))
    assert "failures" in str(study)


@on_both_backends
def test_the_window_does_not_change_the_losses(backend):
    theta = 1 / np.arange(1.0, 4097)
    options = {"rules": MEAN_AND_MAP, "replications": 300, "backend": backend}
    windowed, full = pk.simulate(theta, **options), pk.simulate(theta, window=False, **options)
    assert (windowed.window, full.window) == (512, 4096)
    assert 0 < windowed.window_bound < 1e-12 * windowed.oracle_risk
    for name in windowed.rules:
        np.testing.assert_allclose(windowed.loss[name], full.loss[name], rtol=1e-11)


def test_the_window_bound_holds_where_the_change_is_measurable(monkeypatch):
    monkeypatch.setattr("pinsker._simulation.window._TOLERANCE", np.inf)
    theta = 1.0 * (np.arange(1024) < 500)
    options = {"rules": MEAN_AND_MAP, "replications": 2000, "backend": "numpy"}
    windowed, full = (
        pk.simulate(theta, 0.1, **options),
        pk.simulate(theta, 0.1, window=False, **options),
    )
    assert 0 < abs(windowed.loss["mean"] - full.loss["mean"]).mean() < windowed.window_bound


@pytest.mark.parametrize(
    "options",
    [{"theta": np.eye(1024)[-1]}, {"distribution": "laplace"}, {"estimate_noise": True},
     {"rules": {"pinsker": RULES["pinsker"]}}, {"metrics": ["coverage"]}],
)  # fmt: skip
def test_no_window_where_the_bound_does_not_apply(options):
    defaults = {
        "theta": np.eye(1024)[0],
        "rules": MEAN_AND_MAP,
        "replications": 2,
        "backend": "numpy",
    }
    assert pk.simulate(**defaults).window == 512
    assert pk.simulate(**defaults | options).window == 1024


def test_float64_needs_no_global_setting():
    with jax.enable_x64(False):
        study = pk.simulate([1e9], 1.0, rules=MEAN_AND_MAP)
        assert jnp.ones(1).dtype == np.float32
        float32_study = pk.simulate(jnp.ones(1), 0.01, rules=MEAN_AND_MAP)
    assert is_within_errors(study.metric("loss")["map"], 1.0)
    assert is_within_errors(float32_study.metric("loss")["map"], 1e-4)
    assert float32_study.data(0).dtype == np.float32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replications": 10**13}, r"[\d,]+\.\d GB to keep the losses; pass `keep_losses=False`"),
        ({"replications": 0}, "`replications` is 0"),
        ({"noise": [0.1, 0.2]}, r"grid of L levels pass shape \(L, 1\)"),
        ({"noise": -1}, "`noise` must be positive"),
        ({"theta": [np.nan]}, "`theta` must be finite"),
        ({"backend": "torch"}, "`backend` cannot be"),
        ({"metrics": ["speed"]}, "`metrics` cannot be"),
        ({"rules": [pk.rules.Map()]}, "`rules` must map names"),
        ({"rules": {"a": pk.rules.Map}}, "with its brackets"),
        ({"rules": {"a": pk.rules.Map(alpha=-1)}}, "`alpha` must be positive"),
        ({"rules": {"a": lambda y, noise: y[:3]}}, "returned shape"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises((TypeError, ValueError, MemoryError), match=message):
        pk.simulate(**{"theta": 1 / K} | options)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_a_function_gets_the_estimate_of_the_noise(backend):
    rules = {
        "rule": pk.rules.Map(),
        "function": lambda y, noise: pk.shrink(y, noise=noise, rule=rules["rule"]),
    }
    theta = np.arange(1.0, 65) ** -2
    study = pk.simulate(
        theta, 0.05, rules=rules, estimate_noise=True, replications=200, backend=backend
    )
    np.testing.assert_allclose(study.loss["function"], study.loss["rule"])
