import jax
import numpy as np
import pytest
from scipy import special, stats

import pinsker as pk

X = np.array([1.2, -0.7, 0.3, 0.05])
NOISE = 10**-0.5
TRUTH = np.array([1, -0.5, 0.2, 0.1])
RISKS = {
    "plain": 0.38392748,
    "empirical": 0.28258641,
    "rescaled": 0.73066533,
    "shifted": 0.22676565,
}
DRAW_COUNT = 100_000
for_each_rng = pytest.mark.parametrize(
    "rng", [lambda: np.random.default_rng(0), lambda: jax.random.key(0)]
)


def test_reference_risks_and_selectors(xp):
    def compute_summaries(x):
        post = pk.posterior(x, NOISE)
        return (
            [post.risk(TRUTH, kind) for kind in RISKS],
            post.delta(0.1),
            post.delta(0.5),
            post.smoothness(),
        )

    risks, low_threshold_cutoff, high_threshold_cutoff, smoothness = xp(compute_summaries, X)
    np.testing.assert_allclose(risks, list(RISKS.values()), atol=1e-8)
    assert (low_threshold_cutoff, high_threshold_cutoff) == (1, 2)
    assert 10 ** (1 / (2 * smoothness + 1)) == pytest.approx(2)
    assert pk.shrink(X, noise=NOISE, rule=pk.rules.Delta(threshold=0.1)).choice == 1


@for_each_rng
@pytest.mark.parametrize("kind", RISKS)
def test_draws_have_the_posterior_risk_and_mean(rng, kind):
    post = pk.posterior(X, NOISE)
    draws = post.draw(rng(), DRAW_COUNT, kind)
    values = np.column_stack([draws, np.sum((draws - TRUTH) ** 2, axis=-1)])
    expected = [*post.moments(kind)[0], RISKS[kind]]
    assert (abs(values.mean(axis=0) - expected) < 4 * stats.sem(values)).all()


@for_each_rng
def test_drawn_cutoffs_follow_the_posterior_into_its_tail(rng):
    post = pk.posterior(X, NOISE)
    counts = np.bincount(post.draw_cutoff(rng(), DRAW_COUNT))[1:13]
    tail_pmf = post.tail * stats.geom.pmf(np.arange(1, 9), -np.expm1(-pk.ALPHA_STAR))
    expected = DRAW_COUNT * np.append(post.pmf, tail_pmf)
    assert (abs(counts - expected) < 4 * np.sqrt(expected)).all()


def test_draws_stay_on_the_backend(xp):
    draws = xp(lambda x: pk.posterior(x, NOISE).draw(np.random.default_rng(0), 3), X)
    np.testing.assert_allclose(draws, pk.posterior(X, NOISE).draw(np.random.default_rng(0), 3))


@pytest.mark.parametrize("prior", [[1.0, 0, 3, 2], [1.0, 0, 3, 2, 5]])
def test_custom_prior(xp, prior):
    likelihood = special.softmax(pk.log_marginal_likelihood(X, NOISE))
    weights = np.append(likelihood, likelihood[-1])[: len(prior)] * prior
    pmf = xp(lambda x: pk.posterior(x, NOISE, prior=prior).pmf, X)
    np.testing.assert_allclose(pmf, weights[:4] / weights.sum())


def test_credible_ball_covers_decaying_but_not_flat_signals():
    rng = np.random.default_rng(1)
    k = np.arange(1.0, 301)

    def compute_coverage(theta):
        post = pk.posterior(theta + 0.05 * rng.normal(size=(200, 300)), 0.05)
        return np.mean(np.linalg.norm(post.mean - theta, axis=-1) <= post.credible_radius(rng))

    assert compute_coverage(1 / k) > 0.95
    assert compute_coverage(np.full(300, 0.03)) < 0.5
