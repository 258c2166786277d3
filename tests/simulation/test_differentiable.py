"""`simulate_risk` against `simulate`, closed forms and finite differences."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats

import pinsker as pk
from pinsker import filters, rules

K = np.arange(1.0, 13)
THETA = 1 / K
SPECTRUM = K**-0.3
NOISE = 0.15
KEY = jax.random.key(0)
KEY_COUNT = 32


def estimate_gradient(compute_risk, point):
    """Return the mean and the standard error of the gradient over independent keys."""
    keys = jax.random.split(KEY, KEY_COUNT)
    gradients = jax.jit(jax.vmap(jax.grad(compute_risk, 1), (0, None)))(keys, point)
    return gradients.mean(axis=0), gradients.std(axis=0, ddof=1) / np.sqrt(KEY_COUNT)


@pytest.mark.parametrize("rule", [rules.Map(), rules.UnbiasedRisk(filters.Ridge([0.1, 0.5]))])
def test_value_matches_a_study_with_the_same_seed(rule):
    spectrum = SPECTRUM * np.where(K == 3, 0, (-1) ** K)
    noise = NOISE * (1 + K / 20)
    # The last of the two blocks is incomplete.
    options = {"spectrum": spectrum, "replications": 12_001}
    expected = pk.simulate(THETA, noise, rules={"rule": rule}, seed=5, **options).risk["rule"]
    actual = pk.simulate_risk(jax.random.key(5), THETA, noise, rule=rule, **options)
    assert actual == pytest.approx(expected, rel=1e-10)


def test_gradient_of_hard_thresholding_matches_its_closed_form():
    rule = rules.Custom(lambda squares, variance: squares > 4 * variance)

    def compute_exact_risk(point):
        mean = point[1:] / point[0]
        lower, upper = -2 - mean, 2 - mean
        drop_probability = stats.norm.cdf(upper) - stats.norm.cdf(lower)
        boundary_terms = upper * stats.norm.pdf(upper) - lower * stats.norm.pdf(lower)
        return point[0] ** 2 * (1 + (mean**2 - 1) * drop_probability + boundary_terms).sum()

    point = jnp.array([0.5, 1e4, 4.2, -1.0, 0.6, 0.0])
    actual, standard_error = estimate_gradient(
        lambda key, p: pk.simulate_risk(key, p[1:], p[0], rule=rule, replications=2000), point
    )
    expected = jax.grad(compute_exact_risk)(point)
    np.testing.assert_array_less(abs(actual - expected), 4 * standard_error + 1e-6)
    # The coordinate of 1e4 must not inflate the variance of the derivative in the noise.
    assert standard_error[0] < 0.01 * abs(expected[0])


@pytest.mark.parametrize(
    "rule",
    [
        rules.Map(),
        rules.PosteriorMean(),
        rules.UnbiasedRisk(filters.Projection()),
        rules.UnbiasedRisk(filters.Ridge([0.1, 0.3, 0.6])),
    ],
)
def test_gradient_matches_finite_differences_of_studies(rule):
    def make_arguments(steps):
        """Move θ, the noise and the spectrum by (..., 3) `steps`."""
        theta_step, noise_step, spectrum_step = (steps[..., i, None] for i in range(3))
        return THETA + theta_step * NOISE, NOISE * (1 + noise_step), SPECTRUM * K**spectrum_step

    def compute_risk(key, steps):
        theta, noise, b = make_arguments(steps)
        return pk.simulate_risk(key, theta, noise, spectrum=b, rule=rule, replications=2000)

    actual, standard_error = estimate_gradient(compute_risk, jnp.zeros(3))
    step = 0.02
    theta, noise, b = make_arguments(step * np.stack([np.eye(3), -np.eye(3)]))
    study = pk.simulate(
        theta, noise, spectrum=b, rules={"rule": rule}, replications=60_000, backend="numpy"
    )
    differences = (study.loss["rule"][0] - study.loss["rule"][1]) / (2 * step)
    expected = differences.mean(axis=-1)
    combined_error = np.hypot(standard_error, differences.std(axis=-1) / np.sqrt(60_000))
    np.testing.assert_array_less(abs(actual - expected), 4 * combined_error)
    np.testing.assert_array_less(combined_error, 0.05 * abs(expected))


def test_gradient_in_the_filters_of_unbiased_risk_matches_its_closed_form():
    def compute_exact_risk(weight):
        # Of the filters 0 and `weight`, the second is selected where y² > 2 / (2 − weight).
        lower, upper = np.array([-1, 1]) * jnp.sqrt(2 / (2 - weight)) - 1.5
        probability = stats.norm.cdf(lower) + stats.norm.sf(upper)
        first_moment = stats.norm.pdf(upper) - stats.norm.pdf(lower)
        second_moment = probability + upper * stats.norm.pdf(upper) - lower * stats.norm.pdf(lower)
        bias = 1.5 * (weight - 1)
        kept = bias**2 * probability + 2 * bias * weight * first_moment + weight**2 * second_moment
        return kept + 1.5**2 * (1 - probability)

    def compute_risk(key, weight):
        rule = rules.UnbiasedRisk(weight * np.array([[0.0], [1.0], [1.0]]))
        return pk.simulate_risk(key, [1.5], 1.0, rule=rule, replications=5000)

    actual, standard_error = estimate_gradient(compute_risk, 0.6)
    assert abs(actual - jax.grad(compute_exact_risk)(0.6)) < 4 * standard_error < 0.04


@pytest.mark.parametrize(
    ("make_rule", "continuous"),
    [
        (lambda value: rules.PosteriorMean(alpha=value), None),
        (lambda value: rules.ExponentialWeights(filters.Ridge([0.1, 0.5]), 10 * value), None),
        (lambda value: rules.Custom(lambda s, v, c: s / (s + c * v), parameters=value), True),
    ],
)
def test_continuous_rule_has_the_derivative_of_its_value(make_rule, continuous):
    def compute_risk(point):
        return pk.simulate_risk(
            KEY,
            THETA * point[0],
            NOISE * K ** point[1],
            spectrum=point[2] * SPECTRUM,
            rule=make_rule(point[3]),
            replications=50,
            continuous=continuous,
        )

    point = jnp.array([1.0, 0.1, 2.0, 0.4])
    steps = 1e-5 * np.eye(4)
    compute = jax.jit(jax.value_and_grad(compute_risk))
    expected = [(compute(point + step)[0] - compute(point - step)[0]) / 2e-5 for step in steps]
    np.testing.assert_allclose(compute(point)[1], expected, rtol=1e-6)


def compute_small_risk(theta=THETA, noise=NOISE, rule=None, spectrum=None, replications=8):
    rule = rule or rules.GCV(filters.Projection())
    return pk.simulate_risk(
        KEY, theta, noise, rule=rule, spectrum=spectrum, replications=replications
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: compute_small_risk(rule=rules.Map(alpha=x)), "its parameters"),
        (lambda x: compute_small_risk(spectrum=K**-x), "`spectrum`"),
        (lambda x: compute_small_risk(noise=K**x), r"a \(d,\) `noise`"),
        (jax.grad(lambda x: compute_small_risk(theta=x * THETA)), "second derivative"),
    ],
)
def test_biased_derivative_is_refused(function, message):
    with pytest.raises(NotImplementedError, match=message):
        jax.make_jaxpr(jax.grad(jax.jit(function)))(0.3)


def test_traced_arguments_that_are_not_differentiated_are_accepted():
    compute = jax.jit(lambda *arguments: compute_small_risk(*arguments))
    rule = rules.GCV(filters.Ridge([0.1, 0.5]))
    assert jax.eval_shape(jax.grad(compute), THETA, NOISE * K, rule, SPECTRUM).shape == K.shape


@pytest.mark.parametrize("rule", [rules.Map(), rules.PosteriorMean()])
def test_memory_of_the_gradient_does_not_grow(rule):
    def get_largest_size(jaxpr):
        sizes = [variable.aval.size for equation in jaxpr.eqns for variable in equation.outvars]
        return max([0, *sizes, *map(get_largest_size, jax.extend.core.subjaxprs(jaxpr))])

    gradient = jax.grad(lambda theta: compute_small_risk(theta, rule=rule, replications=2**31))
    assert get_largest_size(jax.make_jaxpr(gradient)(THETA).jaxpr) < 2**18


def test_float32_keeps_the_noise_beside_a_huge_signal():
    theta = np.array([1e9, 1e8, 1e7], np.float32)
    with jax.numpy_dtype_promotion("strict"):
        risk, gradient = jax.value_and_grad(compute_small_risk, 1)(
            theta, np.float32(1), rules.Map(), None, 10_000
        )
    assert risk.dtype == np.float32
    assert risk == pytest.approx(3, abs=4 * np.sqrt(6 / 10_000))
    assert gradient == pytest.approx(6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"theta": np.ones((2, 3))}, "jax.vmap"),
        ({"noise": 0.0}, "`noise` must be positive"),
        ({"noise": np.ones(5)}, "does not broadcast"),
        ({"replications": 0.5}, "`replications` is 0.5"),
        ({"rule": rules.Map(alpha=-1.0)}, "`alpha` must be positive"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        compute_small_risk(**arguments)


def test_invalid_tracer_gives_nan():
    assert np.isnan(jax.jit(compute_small_risk)(THETA, -1.0))
