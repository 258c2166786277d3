"""The metrics of the distribution of the cut-off, against closed forms and `posterior`."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import pinsker as pk
from pinsker.rules import Custom, Map, PosteriorMean

K = np.arange(1.0, 41)
MEAN_AND_MAP = {"mean": PosteriorMean(), "map": Map()}
THRESHOLD = 2 * np.log(2) + 4 * pk.ALPHA_STAR
SELECTION = ["false_selection", "under_selection", "over_selection"]


@pytest.mark.parametrize(("backend", "dtype"), [("numpy", "f8"), ("jax", "f4")])
def test_rare_under_selection_matches_the_closed_form(backend, dtype):
    # With two coordinates, N = 1 is the only false selection, and depends on z₂ alone.
    means = np.array([4.0, 8.5, 15.0])
    rules = {"map": Map(), "mean": PosteriorMean(truncate=True)}
    theta = np.stack([np.full(3, 20.0), means], axis=1).astype(dtype)
    study = pk.simulate(theta, 1.0, rules=rules, metrics=SELECTION, backend=backend)

    def integrate_posterior(mean):
        def integrand(z):
            return special.expit((THRESHOLD - z**2) / 4) * stats.norm.pdf(z - mean)

        return integrate.quad(integrand, -20, 30, epsabs=0, points=[0, mean / 1.5])[0]

    bound = np.sqrt(THRESHOLD)
    expected = {
        "map": stats.norm.cdf(bound - means) - stats.norm.cdf(-bound - means),
        "mean": np.array(list(map(integrate_posterior, means))),
    }
    assert expected["map"][1] < 2e-12
    assert expected["mean"][2] < 1e-15
    # In float32, 1e-41 is beyond the range.
    for name, cases in (("map", slice(2)), ("mean", slice(3))):
        value, error = (x[cases] for x in study.metric("under_selection")[name])
        assert np.all(abs(value - expected[name][cases]) < 4 * error)
        assert np.all(error < 0.15 * value)


def test_over_selection_agrees_with_plain_monte_carlo(rng):
    theta = np.r_[5.0, 5.0, np.zeros(38)]
    study = pk.simulate(theta, 1.0, rules=MEAN_AND_MAP, metrics=SELECTION, tau=5, backend="numpy")
    posterior = pk.posterior(theta + rng.normal(size=(200_000, 40)), 1.0)
    samples = {"map": posterior.map > 10, "mean": posterior.inclusion[:, 10]}
    for name, sample in samples.items():
        total, under, over = (study.metric(metric)[name] for metric in SELECTION)
        assert abs(over.value - sample.mean()) < 4 * np.hypot(over.se, stats.sem(sample))
        assert total.value == pytest.approx(under.value + over.value)


def test_an_event_that_was_not_seen_has_a_positive_error():
    options = {"rules": MEAN_AND_MAP, "replications": 500, "backend": "numpy"}
    study = pk.simulate([9.0, 9.0], 1.0, metrics=SELECTION, distribution="uniform", **options)
    assert study.metric("false_selection")["map"] == (0, 1.5 / 500)
    assert "0 ± 0 " not in str(study)


def test_a_custom_cutoff_rule_gets_the_metrics_of_the_built_in_one():
    def select_cutoff(squares, variance):
        return np.cumsum(THRESHOLD * variance - squares, -1).argmin(-1)[:, None] >= K - 1

    rules = {"map": Map(), "custom": Custom(select_cutoff), "hard": Custom(lambda s, v: s > 9 * v)}
    metrics = ["choice", "randomised_risk", *SELECTION]
    study = pk.simulate(K**-2, 0.1, rules=rules, metrics=metrics, backend="numpy")
    for metric in metrics[1:]:
        estimates = study.metric(metric)
        assert estimates["custom"] == pytest.approx(estimates["map"])
        assert np.isnan(estimates["hard"].value)
    np.testing.assert_array_equal(*map(study.cutoff_distribution, ("custom", "map")))


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_posterior_metrics_match_the_posterior(backend, rng, tmp_path):
    theta = 1 / K[:12]
    options = {"rules": MEAN_AND_MAP, "backend": backend}
    metrics = ["posterior", "randomised_risk", "choice"]
    study = pk.simulate(theta, 0.2, metrics=metrics, replications=30, **options)
    y = np.stack([study.data(index) for index in range(30)])
    posterior = pk.posterior(y, 0.2)
    pmf = posterior.pmf + np.eye(12)[-1] * posterior.tail[:, None]
    cutoff_losses = np.sum((np.tri(12) * y[:, None] - theta) ** 2, axis=-1)
    randomised = np.sum(pmf * cutoff_losses, axis=1)
    np.testing.assert_allclose(study.metric("posterior")["mean"].value, pmf.mean(axis=0))
    assert study.metric("randomised_risk")["mean"].value == pytest.approx(randomised.mean())
    paired = study.loss["map"] - randomised
    assert study.difference("map", "mean", "randomised_risk") == pytest.approx(
        (paired.mean(), stats.sem(paired))
    )
    assert study.to_xarray().posterior.dims == ("rule", "coordinate")

    pk.simulate(theta, 0.2, metrics=["choice"], replications=30, **options).save(tmp_path / "file")
    replayed = pk.Study.load(tmp_path / "file").cutoff_distribution("mean")
    np.testing.assert_allclose(replayed, study.cutoff_distribution("mean"))


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_contraction_matches_draws_from_the_posterior(backend, rng):
    theta = 1 / K[:12]
    rules = {"mean": PosteriorMean()}
    study = pk.simulate(theta, 0.2, rules=rules, metrics=["contraction"], backend=backend)
    y = theta + 0.2 * rng.normal(size=(50_000, 12))
    is_kept = pk.posterior(y, 0.2).inclusion > rng.uniform(size=(len(y), 1))
    draws = is_kept * (y + 0.2 * np.sqrt(0.5) * rng.normal(size=y.shape))
    is_outside = np.sum((draws - theta) ** 2, axis=1) >= 2 * study.oracle_risk
    value, error = study.metric("contraction")["mean"]
    assert 0.05 < value < 0.95
    assert abs(value - is_outside.mean()) < 4 * np.hypot(error, stats.sem(is_outside))
