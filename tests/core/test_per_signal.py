"""Lengths and hyperparameters that differ by signal, against one call for each signal."""

import jax
import numpy as np
import pytest
from monte_carlo import assert_std_matches

import pinsker as pk

pytestmark = pytest.mark.filterwarnings("ignore::pinsker.DataWarning")

LENGTHS = np.array([40, 33, 48, 33])
IS_PADDING = np.arange(48) >= LENGTHS[:, None]
SPECTRUM = 0.95 ** np.arange(48)
ALPHA = np.array([[0.1], [0.3], [1.0], [0.2]])
PRIOR_RATIO = np.array([[1.0], [9.0], [0.5], [2.0]])
DECAY = np.array([[1.0], [0.3], [2.0], [1.5]])
Y = np.arange(1.0, 49) ** -DECAY + 0.05 * np.random.default_rng(0).normal(size=(4, 48))
PADDED = np.where(IS_PADDING, np.nan, Y)
NOISE_BY_VALUE = np.where(IS_PADDING, np.nan, 0.05 + 0.01 * np.cos(Y))


def assert_row_matches(actual, expected):
    """Compare the fields of one padded signal with those of the signal alone."""
    for padded, alone in zip(actual, expected, strict=True):
        if np.ndim(alone):
            alone = np.pad(alone, (0, len(padded) - len(alone)))
        np.testing.assert_allclose(padded, alone, rtol=1e-9, atol=1e-12)


def get_fit_fields(fit):
    return fit.estimate, fit.stderr, fit.noise, fit.dof, fit.choice, fit.status, fit.log_evidence


def summarise_posterior(post, theta):
    summaries = post.mean, post.pmf, post.tail, post.inclusion, post.map, post.delta()
    return *summaries, *post.moments("shifted"), post.risk(theta), post.smoothness()


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.on_jax({"xp": "jax-jit", "truncate": False})
def test_ragged_posterior_matches_each_signal(xp, truncate):
    def compute(y, noise, lengths, alpha, ratio):
        options = {"spectrum": SPECTRUM, "lengths": lengths, "prior_ratio": ratio}
        post = pk.posterior(y, noise, alpha=alpha, truncate=truncate, **options)
        return summarise_posterior(post, y), pk.log_marginal_likelihood(y, noise, **options)

    summaries, log_likelihoods = xp(compute, PADDED, NOISE_BY_VALUE, LENGTHS, ALPHA, PRIOR_RATIO)
    for row, length in enumerate(LENGTHS):
        y = Y[row, :length]
        noise = NOISE_BY_VALUE[row, :length]
        options = {"spectrum": SPECTRUM[:length], "prior_ratio": PRIOR_RATIO[row, 0]}
        post = pk.posterior(y, noise, alpha=ALPHA[row, 0], truncate=truncate, **options)
        assert_row_matches([each[row] for each in summaries], summarise_posterior(post, y))
        expected = np.pad(pk.log_marginal_likelihood(y, noise, **options), (0, 48 - length), "edge")
        np.testing.assert_allclose(log_likelihoods[row], expected)


def test_ragged_draws_match_moments_and_tail(rng):
    post = pk.posterior(PADDED, 0.05, lengths=LENGTHS)
    mean, variance = post.moments()
    draws = post.draw(rng, 4000)
    assert not draws[:, IS_PADDING].any()
    assert (abs(draws.mean(axis=0) - mean) <= 4.5 * np.sqrt(variance / 4000)).all()
    tail_fraction = np.mean(post.draw_cutoff(rng, 4000) > LENGTHS, axis=0)
    np.testing.assert_allclose(tail_fraction, post.tail, atol=4 * 0.5 / 4000**0.5)


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.on_jax({"xp": "jax-jit", "truncate": False})
def test_ragged_posterior_mean_rule_matches_each_signal(xp, truncate):
    def compute(y, lengths, alpha, ratio):
        rule = pk.rules.PosteriorMean(alpha, ratio, truncate)
        return get_fit_fields(pk.shrink(y, noise=0.05, lengths=lengths, rule=rule))

    fields = xp(compute, PADDED, LENGTHS, ALPHA, PRIOR_RATIO)
    for row, length in enumerate(LENGTHS):
        rule = pk.rules.PosteriorMean(ALPHA[row, 0], PRIOR_RATIO[row, 0], truncate)
        expected = pk.shrink(Y[row, :length], noise=0.05, rule=rule)
        assert_row_matches([field[row] for field in fields], get_fit_fields(expected))


@pytest.mark.parametrize("case", ["estimated_noise", "spectrum", "noise_by_value"])
@pytest.mark.on_jax({"xp": "jax", "case": "spectrum"}, {"xp": "jax-jit", "case": "noise_by_value"})
def test_ragged_shrink_matches_each_signal(xp, case):
    def get_options(rows, length):
        return {
            "estimated_noise": {"rule": pk.rules.PosteriorMean(ALPHA[rows].squeeze()[..., None])},
            "spectrum": {"noise": 0.05, "spectrum": SPECTRUM[:length]},
            "noise_by_value": {"noise": NOISE_BY_VALUE[rows, :length], "rule": pk.rules.Map()},
        }[case]

    options = get_options(slice(None), 48)
    fields = xp(lambda y: get_fit_fields(pk.shrink(y, lengths=LENGTHS, **options)), PADDED)
    for row, length in enumerate(LENGTHS):
        expected = pk.shrink(Y[row, :length], **get_options(row, length))
        assert_row_matches([field[row] for field in fields], get_fit_fields(expected))


@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("noise", [None, 0.05])
def test_per_signal_alpha_along_axis(lengths, noise):
    rule = pk.rules.PosteriorMean(ALPHA.T)
    fit = pk.shrink(Y.T, noise=noise, lengths=lengths, rule=rule, axis=0)
    for row, y in enumerate(Y):
        y = y if lengths is None else y[: lengths[row]]
        expected = pk.shrink(y, noise=noise, rule=pk.rules.PosteriorMean(ALPHA[row, 0]))
        assert_row_matches(
            [field.T[row] for field in get_fit_fields(fit)], get_fit_fields(expected)
        )


@pytest.mark.parametrize("noise", [None, 0.05])
def test_ragged_draws_are_zero_in_padding(noise):
    fit = pk.shrink(PADDED, noise=noise, lengths=LENGTHS, draws=2000, rng=0)
    assert_std_matches(fit.draws, fit.stderr)
    assert not fit.draws[:, IS_PADDING].any()


@pytest.mark.parametrize(
    "function",
    [
        lambda y: pk.posterior(y, 0.05, lengths=LENGTHS).mean,
        lambda y: pk.log_marginal_likelihood(y, 0.05, lengths=LENGTHS),
        lambda y: pk.shrink(y, noise=0.05, lengths=LENGTHS).stderr,
        lambda y: pk.shrink(y, lengths=LENGTHS).estimate,
    ],
)
def test_torch_gradient_is_zero_in_padding(function, rng):
    torch = pytest.importorskip("torch")
    y = torch.tensor(PADDED, requires_grad=True)
    function(y).sum().backward()
    assert not y.grad[IS_PADDING].any()
    step = 1e-7 * rng.normal(size=Y.shape)
    expected = (function(Y + step) - function(Y - step)).sum() / 2
    assert (y.grad.numpy() * step).sum() == pytest.approx(expected, rel=1e-4)


def test_traced_lengths_raise_where_shapes_depend_on_them():
    with pytest.raises(ValueError, match="Traced `lengths`"):
        jax.make_jaxpr(lambda lengths: pk.shrink(Y, lengths=lengths))(LENGTHS)


def test_invalid_traced_length_gives_nan():
    mean = jax.jit(lambda lengths: pk.posterior(Y, 0.05, lengths=lengths).mean)(LENGTHS + 1)
    assert np.isnan(mean).all(axis=1).tolist() == [False, False, True, False]
