import tracemalloc

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special, stats

import pinsker as pk

X = np.array([1.2, -0.7, 0.3, 0.05])
NOISE = 10**-0.5


def compute_summaries(x, noise, **options):
    post = pk.posterior(x, noise, **options)
    return post.pmf, post.tail, post.inclusion, post.mean, post.map


def enumerate_log_likelihoods(x, noise, ratio):
    is_included = np.tri(len(x))
    return stats.norm.logpdf(x, scale=noise * np.sqrt(1 + ratio * is_included)).sum(axis=-1)


def test_reference_values(xp):
    pmf, tail, inclusion, mean, mode = xp(lambda x: compute_summaries(x, NOISE), X)
    np.testing.assert_allclose(pmf, [0.12351948, 0.23728130, 0.16768612, 0.09522014], atol=1e-8)
    assert tail == pytest.approx(0.37629296, abs=1e-8)
    np.testing.assert_allclose(inclusion, np.cumsum(pmf[::-1])[::-1] + tail)
    np.testing.assert_allclose(mean, inclusion * X)
    assert mode == 2
    assert pytest.approx(0.225578884, abs=1e-9) == pk.ALPHA_STAR


@given(
    x=arrays(float, st.integers(1, 90), elements=st.floats(-8, 8)),
    alpha=st.floats(0.05, 2),
    ratio=st.floats(0.1, 50),
    truncate=st.booleans(),
)
def test_against_enumeration(x, alpha, ratio, truncate):
    noise = np.linspace(0.5, 2, len(x))
    log_weights = enumerate_log_likelihoods(x, noise, ratio)
    np.testing.assert_allclose(pk.log_marginal_likelihood(x, noise, prior_ratio=ratio), log_weights)
    log_weights = np.append(log_weights, [log_weights[-1]] * (0 if truncate else 2000))
    pmf = special.softmax(log_weights - alpha * np.arange(len(log_weights)))
    post = pk.posterior(x, noise, alpha=alpha, prior_ratio=ratio, truncate=truncate)
    np.testing.assert_allclose(post.pmf, pmf[: len(x)], rtol=1e-9, atol=1e-200)
    assert post.tail == pytest.approx(pmf[len(x) :].sum(), rel=1e-9, abs=1e-200)


def test_against_fifty_digits_with_a_huge_signal(xp):
    x = np.random.default_rng(0).normal(size=200)
    x[:20] *= 1e9
    with mpmath.workdps(50):
        alpha = mpmath.mpf(pk.ALPHA_STAR)
        log_weights = np.cumsum([mpmath.mpf(v) ** 2 / 4 - mpmath.log(2) / 2 - alpha for v in x])
        weights = [mpmath.exp(value - max(log_weights)) for value in log_weights]
        exact = [float(w / (sum(weights) + weights[-1] / mpmath.expm1(alpha))) for w in weights]
    np.testing.assert_allclose(xp(lambda x: pk.posterior(x, 1.0).pmf, x), exact, 1e-11, 1e-200)


@pytest.mark.parametrize("middle", [0.0, 1.51])
def test_float32_on_long_signals(xp, middle):
    x = np.random.default_rng(1).normal(size=(3, 50_000))
    x[:, :100] *= 1e7
    # A magnitude of 1.51 makes the posterior flat over thousands of cut-offs.
    x[:, 100:5000] = x[:, 100:5000] * (middle == 0) + middle
    x = x.astype("f4")
    pmf, log_weights = xp(
        lambda x: (pk.posterior(x, 1.0).pmf, pk.log_marginal_likelihood(x, 1.0)), x
    )
    assert pmf.dtype == log_weights.dtype == np.float32
    assert abs(pmf - pk.posterior(x.astype(float), 1.0).pmf).sum(axis=-1).max() / 2 < 1e-4
    np.testing.assert_allclose(
        log_weights, pk.log_marginal_likelihood(x.astype(float), 1.0), rtol=2e-6
    )


def test_signals_whose_squares_overflow(xp):
    x = np.array([1e30, -1e25, 1.0, 0.0], "f4")
    mean = xp(lambda x: pk.posterior(x, 1.0).mean, x)
    np.testing.assert_allclose(mean, pk.posterior(x.astype(float), 1.0).mean, rtol=1e-5)


@pytest.mark.parametrize("shape", [(301, 1000), (7, 5, 37), (3, 70_001)])
def test_blocks_and_noise_per_signal(xp, shape):
    rng = np.random.default_rng(2)
    x = rng.normal(size=shape)
    noise = rng.uniform(0.6, 1, (*shape[:-1], 1))
    mean = xp(lambda x, noise: pk.posterior(x, noise).mean, x, noise)
    log_weights = np.cumsum((x / noise) ** 2 / 4 - np.log(2) / 2 - pk.ALPHA_STAR, axis=-1)
    weights = special.softmax(
        np.append(log_weights, log_weights[..., -1:] - np.log(np.expm1(pk.ALPHA_STAR)), -1), -1
    )
    expected = np.cumsum(weights[..., ::-1], axis=-1)[..., :0:-1] * x
    np.testing.assert_allclose(mean, expected, atol=1e-8)


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_posterior_survives_vmap(library):
    module = pytest.importorskip(library)
    x = np.stack([X, 2 * X, -X])
    data = jnp.asarray(x) if library == "jax" else module.tensor(x)
    post = module.vmap(lambda x: pk.posterior(x, NOISE))(data)
    np.testing.assert_allclose(post.pmf, pk.posterior(x, NOISE).pmf)


def test_invalid_signals_give_nan():
    x = np.stack([X, X, X])
    x[0, 0] = np.nan
    x[2, 3] = np.inf
    post = jax.jit(lambda x: pk.posterior(x, NOISE))(x)
    for values in (post.mean, post.pmf, jax.jit(pk.log_marginal_likelihood)(x, NOISE)):
        assert (np.isnan(values) == np.array([[True], [False], [True]])).all()
    assert post.map.tolist() == [0, 2, 0]


def test_posterior_copies_its_input():
    x = X.copy()
    post = pk.posterior(x, NOISE)
    x[:] = 0
    assert post.map == 2


def test_numpy_makes_no_temporary_the_size_of_the_batch():
    x = np.random.default_rng(3).normal(size=(4096, 1024))
    tracemalloc.start()
    post = pk.posterior(x, 1.0)
    retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 1.01 * (post.mean.nbytes + x.nbytes)
    assert peak_bytes < retained_bytes + 0.2 * x.nbytes


def test_torch_derivatives_pass_gradcheck(rng):
    torch = pytest.importorskip("torch")

    def compute_mean(x, noise, alpha):
        return pk.posterior(x, noise, alpha=alpha).mean

    values = rng.normal(size=(2, 5)), 0.7, [[0.2], [0.5]]
    inputs = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values]
    assert torch.autograd.gradcheck(compute_mean, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(compute_mean, inputs, check_fwd_over_rev=True)
