"""Each rule against its definition, written out for one signal at a time."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special, stats
from suite.problems import compute_ridge_error_ratio, make_noisy_data

import pinsker as pk
from pinsker.filters import Projection, Ridge
from pinsker.rules.risk_hull import compute_risk_hull
from pinsker.rules.stein import make_weakly_geometric_ends

K = np.arange(1.0, 61)
Y = K**-2 + 0.01 * np.random.default_rng(0).normal(size=(20, 60))
A, X = pk.theory.integral_equations(64)["phillips"]


@pytest.mark.parametrize(
    ("power", "expected"), [(0, [2.2699, 5.5200, 18.5043]), (2, [196.188, 1231.388, 70952.23])]
)
@pytest.mark.parametrize(("dtype", "rtol"), [("f8", 3e-5), ("f4", 1e-3)])
@pytest.mark.on_jax({"xp": "jax"})
def test_reference_hulls(xp, power, expected, dtype, rtol):
    np.testing.assert_allclose(
        xp(compute_risk_hull, (K**power).astype(dtype))[[4, 9, 49]], expected, rtol=rtol
    )


@pytest.mark.parametrize("n", [4, 100, 777, 5000])
def test_risk_hull_solves_its_equation_for_equal_variances(n):
    limit = n + compute_risk_hull(np.ones(5000))[n - 1]
    assert n * (stats.chi2.sf(limit, n + 2) - stats.chi2.sf(limit, n)) == pytest.approx(1, rel=2e-3)


def test_risk_hull_removes_the_heavy_tail_of_unbiased_risk():
    rules = {"hull": pk.rules.RiskHull(), "plain": pk.rules.UnbiasedRisk(Projection())}
    study = pk.simulate(0 * K, 1.0, spectrum=1 / K, rules=rules, replications=200_000)
    assert abs(study.risk["hull"] - 1.30) < 4 * study.risk_se["hull"] + 0.05
    assert abs(study.risk["plain"] - 2327) < 4 * study.risk_se["plain"] + 100


def test_gcv_and_discrepancy_on_a_tall_matrix():
    tall = A[:, ::3]
    mus = np.geomspace(3, 1e-3, 40)
    y, noise = make_noisy_data(tall, X[::3], 0.05, 10)
    hat_matrices = np.array(
        [tall @ np.linalg.solve(tall.T @ tall + mu**2 * np.eye(22), tall.T) for mu in mus]
    )
    rss = np.sum((y @ hat_matrices - y) ** 2, axis=-1).T
    gcv = rss / (64 - np.trace(hat_matrices, axis1=1, axis2=2)) ** 2
    np.testing.assert_array_equal(
        pk.solve(tall, y, rule=pk.rules.GCV(Ridge(mus))).choice, mus[gcv.argmin(axis=1)]
    )
    fit = pk.solve(tall, y, noise=noise, rule=pk.rules.Discrepancy(Ridge(mus)))
    np.testing.assert_array_equal(
        fit.choice, mus[np.argmax(rss <= 64 * (1.2 * noise) ** 2, axis=1)]
    )


@pytest.mark.parametrize("name", ["shaw", "phillips", "gravity"])
@pytest.mark.parametrize("order", [1, -1])
def test_l_curve_finds_the_corner(name, order):
    matrix, x = pk.theory.integral_equations(64)[name]
    y, _ = make_noisy_data(matrix, x, 0.05, 50)
    rule = pk.rules.LCurve(Ridge(np.geomspace(1e-9, 30, 120)[::order]))
    assert compute_ridge_error_ratio(matrix, x, y, pk.solve(matrix, y, rule=rule).estimate) < 4


def test_block_stein():
    fit = pk.shrink(Y, noise=0.01, spectrum=1 / K, rule=pk.rules.BlockStein())
    for start, stop in itertools.pairwise([0, *make_weakly_geometric_ends(60)]):
        x = (Y * K)[:, start:stop]
        v = (0.01 * K[start:stop]) ** 2
        limit = (1 + (v.max() / v.sum()) ** 0.25) * v.sum()
        expected = np.maximum(1 - limit / np.sum(x**2, axis=-1, keepdims=True), 0) * x
        np.testing.assert_allclose(fit.estimate[:, start:stop], expected, atol=1e-12)


def test_nested_blocks_and_all_subsets_against_enumeration():
    y = 100 * Y[0, 4:12]
    subsets = np.array(list(itertools.product([0, 1], repeat=8)))
    log_likelihood = stats.norm.logpdf(y, scale=np.sqrt(1 + 3 * subsets)).sum(axis=1)
    log_posterior = log_likelihood - 0.7 * subsets.sum(axis=1)
    sparse = pk.shrink(y, noise=1, rule=pk.rules.Sparse(0.7, 3.0))
    np.testing.assert_allclose(sparse.estimate, special.softmax(log_posterior) @ subsets * y)
    nested = [0b11000000, 0b11111000, 0b11111111]
    blocks = pk.shrink(y, noise=1, rule=pk.rules.NestedBlocks(0.7, 3.0, ends=[2, 5, 8]))
    np.testing.assert_allclose(
        blocks.estimate, special.softmax(log_posterior[nested]) @ subsets[nested] * y
    )


@pytest.mark.parametrize("support_size", [5, 100])
def test_sparse_estimates_the_support_size(support_size):
    theta = np.random.default_rng(1).permutation(7.0 * (np.arange(1000) < support_size))
    study = pk.simulate(theta, 1.0, rules={"sparse": pk.rules.Sparse()}, replications=300)
    assert study.risk["sparse"] < 3 * support_size


@pytest.mark.parametrize(
    ("support_size", "amplitude"), [(5, 4), (50, 4), (50, 7), (500, 3), (500, 7)]
)
def test_sparse_matches_the_posterior_median_under_a_laplace_slab(support_size, amplitude, rng):
    theta = amplitude * (np.arange(1000) < support_size)
    y = theta + rng.normal(size=(40, 1000))
    actual = pk.shrink(y, noise=1, rule=pk.rules.Sparse()).estimate
    reference = np.array([estimate_laplace_median(each) for each in y])
    assert np.sum((actual - theta) ** 2) < 1.02 * np.sum((reference - theta) ** 2)


def estimate_laplace_median(y):
    """Johnstone and Silverman's estimate, with the weight and the rate by maximum likelihood."""

    def compute_log_density(weight, rate):
        tails = (special.log_ndtr(-z) - stats.norm.logpdf(z) for z in (rate - y, rate + y))
        return np.logaddexp(np.log1p(-weight), np.log(weight * rate / 2) + np.logaddexp(*tails))

    bounds = (1e-3, 0.999), (0.04, 3)
    weight, rate = optimize.minimize(
        lambda p: -compute_log_density(*p).sum(), [0.1, 0.5], bounds=bounds
    ).x
    probability = (
        stats.norm.pdf(abs(y) - rate) * np.exp(compute_log_density(weight, rate)) / (weight * rate)
    )
    return np.sign(y) * (abs(y) - rate - special.ndtri(probability.clip(0, 1))).clip(0)


def test_choose_smoother_is_mallows_cp(xp):
    kernels = np.exp(-0.5 * ((K[:, None] - K) / np.array([0.3, 1, 2, 4, 16])[:, None, None]) ** 2)
    smoothers = kernels / kernels.sum(axis=-1, keepdims=True)
    y = np.sin(K / 6) + 30 * (Y - K**-2)
    fit = xp(lambda s, y: pk.choose_smoother(s, y, noise=0.3), smoothers, y)
    for i, row in enumerate(y):
        best = np.argmin([np.sum((row - s @ row) ** 2) + 0.18 * np.trace(s) for s in smoothers])
        assert fit.choice[i] == best
        np.testing.assert_allclose(fit.estimate[i], smoothers[best] @ row)
        np.testing.assert_allclose(fit.stderr[i], 0.3 * np.linalg.norm(smoothers[best], axis=-1))


@pytest.mark.parametrize("spectrum", [None, 3 / K**0.2])
def test_exponential_weights_at_a_given_temperature(spectrum):
    b = np.ones(60) if spectrum is None else spectrum
    rule = pk.rules.ExponentialWeights(Projection(), temperature=1.5)
    study = pk.simulate(K**-2, 0.01, spectrum=spectrum, rules={"rule": rule}, replications=3)
    y = np.stack([study.data(index) for index in range(3)])
    risks = pk.risk_estimate(y, 0.01, Projection(), spectrum=b)
    weights = special.softmax(-risks / (1.5 * (0.01 / b.max()) ** 2), axis=-1)
    expected = weights @ np.tri(60) * y / b
    actual = pk.shrink(y, noise=0.01, spectrum=spectrum, rule=rule).estimate
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    np.testing.assert_allclose(study.loss["rule"], np.sum((expected - K**-2) ** 2, axis=-1))
