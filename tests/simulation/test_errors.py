"""Standard errors: their running moments, the stopping rule and control variates."""

import numpy as np
import pytest

import pinsker as pk
from pinsker._simulation.statistics import Moments

K = np.arange(1.0, 65)
MAP = {"map": pk.rules.Map()}


def test_merged_moments_are_those_of_the_whole_sample(rng):
    values = 1e100 * rng.lognormal(size=500)
    merged = Moments.from_values(values[:30]).merge(Moments.from_values(values[30:]))
    centred = (values - values.mean()) / 1e100
    sum_squares = np.sum(centred**2)
    ratios = np.sum(centred**3) / sum_squares**1.5, np.sum(centred**4) / sum_squares**2
    np.testing.assert_allclose(merged, [500, values.mean(), 1e200 * sum_squares, *ratios])


def test_precision_applies_to_the_metrics():
    options = {"rules": MAP, "precision": 0.03, "backend": "numpy"}
    study = pk.simulate(1 / K, 0.05, metrics=["false_selection"], **options)
    value, error = study.metric("false_selection")["map"]
    assert 0 < error <= 0.03 * value
    assert study.replications > pk.simulate(1 / K, 0.05, **options).replications


@pytest.mark.parametrize("options", [{"precision": 0.1}, {"replications": 2000}])
def test_intervals_cover_under_heavy_tails(options):
    # The loss ξ² exp(ξ²/4.5) has a variance, but no third moment.
    rules = {"heavy": pk.rules.Custom(lambda squares, variance: np.exp(squares / variance / 9))}
    exact = (1 - 2 / 4.5) ** -1.5
    studies = [
        pk.simulate([0.0], 1.0, rules=rules, seed=seed, backend="numpy", **options)
        for seed in range(100)
    ]
    values, errors = np.transpose([study.metric("loss")["heavy"] for study in studies])
    assert np.mean(abs(values - exact) < 1.96 * errors) >= 0.88


@pytest.mark.parametrize("distribution", ["normal", "laplace"])
def test_control_variates_remove_the_variance_of_a_linear_filter(distribution):
    rules = {"half": lambda y, noise: y / 2}
    options = {
        "rules": rules,
        "distribution": distribution,
        "backend": "numpy",
        "replications": 2000,
    }
    plain = pk.simulate(1 / K, 0.2, **options)
    controlled = pk.simulate(1 / K, 0.2, control_variates=True, **options)
    exact = (np.sum(K**-2) + 64 * 0.04) / 4
    assert abs(controlled.risk["half"] - exact) < 4 * controlled.risk_se["half"]
    assert controlled.risk_se["half"] < 0.05 * plain.risk_se["half"]
    np.testing.assert_array_equal(controlled.loss["half"], plain.loss["half"])
    assert list(controlled.columns()) == list(plain.columns())


def test_controlled_errors_match_the_spread_over_seeds():
    options = {"rules": MAP | {"mean": pk.rules.PosteriorMean()}, "backend": "numpy"}
    reference = pk.simulate(1 / K, 0.05, replications=300_000, seed=99, **options)
    studies = [
        pk.simulate(1 / K, 0.05, replications=500, seed=seed, control_variates=True, **options)
        for seed in range(40)
    ]
    for extract in (lambda s: s.metric("loss")["mean"], lambda s: s.difference("map", "mean")):
        values, errors = np.transpose(list(map(extract, studies)))
        expected = extract(reference)
        assert abs(values.mean() - expected.value) < 4 * np.hypot(
            errors.mean() / 40**0.5, expected.se
        )
        # The standard deviation of 40 values has a relative standard error of 1 / √78.
        assert abs(values.std(ddof=1) / errors.mean() - 1) < 3 / 78**0.5


def test_a_rule_with_failures_is_not_controlled():
    rules = {"fragile": lambda y, noise: y * (y[0] + 2.4) ** 0.5}
    options = {"rules": rules, "backend": "numpy"}
    with pytest.warns(pk.DataWarning, match="Replications failed"):
        studies = [pk.simulate([1.0], 1, control_variates=c, **options) for c in (False, True)]
    assert studies[0].risk == studies[1].risk


def test_control_variates_refuse_noise_of_unknown_moments():
    with pytest.raises(ValueError, match="`control_variates` needs"):
        pk.simulate([1.0], distribution=lambda key, shape: 0, control_variates=True)
