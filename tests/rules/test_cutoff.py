"""The rules based on the posterior over the cut-off."""

import numpy as np
import pytest
from scipy import special

import pinsker as pk

K = np.arange(1.0, 201)
XI = np.random.default_rng(0).normal(size=(1000, 200))
Y = 1 / K + 0.05 * XI
MALLOWS_ALPHA = (1 - np.log(2)) / 2


def test_default_rule_is_the_posterior_mean():
    post = pk.posterior(Y, 0.05)
    np.testing.assert_allclose(pk.shrink(Y, noise=0.05).estimate, post.mean, atol=1e-12)
    np.testing.assert_array_equal(pk.shrink(Y, noise=0.05, rule=pk.rules.Map()).choice, post.map)


def test_one_alpha_gives_mallows_cp_and_exponential_weights():
    risks = pk.risk_estimate(Y, 0.05, pk.filters.Projection())
    mode = pk.shrink(Y, noise=0.05, rule=pk.rules.Map(alpha=MALLOWS_ALPHA)).choice
    np.testing.assert_array_equal(mode, risks.argmin(axis=-1) + 1)
    pmf = pk.posterior(Y, 0.05, alpha=MALLOWS_ALPHA, truncate=True).pmf
    np.testing.assert_allclose(pmf, special.softmax(-risks / (4 * 0.05**2), axis=-1), atol=1e-12)


@pytest.mark.parametrize("noise", [1e-4 * K**2, 0.01 * K**0.5, 1e-4 * np.exp(K / 8)])
@pytest.mark.parametrize("theta", [1 / K, np.exp(-K / 5), 1.0 * (K < 20)])
def test_default_rule_is_robust_to_increasing_noise(noise, theta):
    fit = pk.shrink(theta + noise * XI, noise=noise)
    risk = np.sum((fit.estimate - theta) ** 2, axis=-1).mean()
    assert risk < 1.5 * pk.theory.cutoff_risks(theta, noise).min()


def test_noise_is_estimated_despite_outliers():
    y = 1 / K**2 + 0.05 * XI
    y[:, 150] = 1e4
    noise = pk.shrink(y).noise
    assert noise.mean() == pytest.approx(0.05, rel=0.01)
    assert noise.std() < 0.1 * 0.05


def test_noiseless_tail_sets_the_undetermined_status():
    with pytest.warns(pk.DataWarning, match="pass `noise=`"):
        fit = pk.shrink(np.exp(-K / 10) + 1e-12 * XI[0])
    assert fit.status & pk.Status.NOISE_UNDETERMINED
    assert (abs(fit.estimate - np.exp(-K / 10)) < 1.96 * fit.stderr).all()


@pytest.mark.parametrize(
    "rule", [None, pk.rules.Map(), pk.rules.UnbiasedRisk(pk.filters.Pinsker())]
)
def test_bands_cover_dropped_coordinates_too(rule):
    lower, upper = pk.shrink(Y, noise=0.05, rule=rule).interval(0.95)
    assert np.mean((lower <= 1 / K) & (upper >= 1 / K)) > 0.9


@pytest.mark.on_jax({"xp": "jax"})
def test_zero_noise_and_zero_signal(xp):
    np.testing.assert_allclose(xp(lambda y: pk.shrink(y, noise=0), Y[0]).estimate, Y[0])
    fit = xp(pk.shrink, np.zeros(64))
    assert not np.any([fit.estimate, fit.stderr])
    assert fit.noise == 0
