"""`log_evidence` against Gaussian densities and quadrature, and `draws` against the error bars."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import ENTRY_POINTS, NOISE
from monte_carlo import assert_mean_matches, assert_std_matches
from scipy import integrate, signal, special, stats

import pinsker as pk

T = np.linspace(0, 1, 60)


def make_blur_matrix(width):
    return np.exp(-0.5 * (np.subtract.outer(T, T) / width) ** 2)


@pytest.mark.parametrize("noise", [0.3, None])
def test_evidence_matches_normal_mixture(noise, rng, monkeypatch):
    monkeypatch.setitem(pk.rules.priors.operators.PRIOR_SHAPES, "ridge", [(1.0, 1, 2.0)])
    A = rng.normal(size=(9, 4)) / [1, 2, 5, 20]
    weights = rng.uniform(0.5, 2, 9)
    y = A @ rng.normal(size=4) + 0.3 * rng.normal(size=9)
    rule = pk.rules.Evidence(priors="ridge")
    fit = pk.solve(A, y, noise=noise, weights=weights, penalty=np.eye(4), rule=rule)
    matrix_norm = np.linalg.norm(np.linalg.svd(A * weights[:, None] ** 0.5)[1], 32)
    # Smaller values of μ have no weight, and their covariances are too ill-conditioned for SciPy.
    mus = matrix_norm * 10 ** np.arange(0.5, -4, -0.25)
    count = 55
    distributions = [
        stats.multivariate_normal(cov=A @ A.T / mu**2 + np.diag(1 / weights)) for mu in mus
    ]

    def compute_density(sigma):
        return sum(distribution.pdf(y / sigma) for distribution in distributions) / sigma**9 / count

    expected = (
        compute_density(noise)
        if noise
        else integrate.quad(lambda s: compute_density(s) / s, 0.01, 30)[0]
    )
    assert fit.log_evidence == pytest.approx(np.log(expected), abs=1e-4)


def test_cutoff_prior_evidence_matches_enumeration(rng):
    y = 1 / np.arange(1.0, 21) + 0.2 * rng.normal(size=20)
    k = np.arange(1, 400)
    variances = 0.04 * (1 + (np.arange(1, 21) <= k[:, None]))
    log_likelihoods = stats.norm.logpdf(y, scale=variances**0.5).sum(axis=1)
    expected = special.logsumexp(log_likelihoods, b=special.softmax(-pk.ALPHA_STAR * k))
    assert pk.shrink(y, noise=0.2).log_evidence == pytest.approx(expected)


def test_unpenalised_direction_has_flat_prior(rng):
    A = rng.normal(size=(7, 1))
    y = rng.normal(size=7)
    expected = integrate.quad(lambda x: stats.norm.pdf(y, A[:, 0] * x, 2).prod(), -30, 30)[0]
    fit = pk.solve(A, y, noise=2, penalty=[[0.0]])
    assert fit.log_evidence == pytest.approx(np.log(expected))


@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
@pytest.mark.parametrize("width", [0.02, 0.035])
def test_evidence_recovers_blur_width(width, rng):
    y = rng.normal(size=(30, 60)) @ make_blur_matrix(width) + 0.01 * rng.normal(size=(30, 60))
    widths = width * np.geomspace(0.5, 2, 29)
    scores = [pk.solve(make_blur_matrix(w), y).log_evidence.sum() for w in widths]
    # The true width is at index 14, and the grid steps by 5%.
    assert abs(np.argmax(scores) - 14) <= 2


def test_evidence_recovers_psf_radius(rng):
    def make_disc(radius):
        return np.clip(radius + 0.5 - np.hypot(*np.mgrid[-6:7, -6:7]), 0, 1)

    scene = rng.normal(size=(92, 92)).cumsum(axis=0).cumsum(axis=1) / 30 + rng.normal(size=(92, 92))
    y = signal.convolve(scene, make_disc(3.2) / make_disc(3.2).sum(), "valid") + 0.01 * rng.normal(
        size=(80, 80)
    )
    radii = np.arange(2.0, 4.5, 0.2)
    scores = [pk.deconvolve(y, make_disc(radius)).log_evidence for radius in radii]
    assert radii[np.argmax(scores)] == pytest.approx(3.2)


@pytest.mark.parametrize(
    "entry_point", [entry_point for entry_point in ENTRY_POINTS if entry_point != "smooth"]
)
@pytest.mark.parametrize("noise", [NOISE, None])
def test_draws_match_estimate_and_stderr(entry_point, noise, monkeypatch):
    call, y, operator = ENTRY_POINTS[entry_point]
    for name in ("shrink", "solve", "deconvolve"):
        function = getattr(pk, name)
        monkeypatch.setattr(pk, name, lambda *a, f=function, **k: f(*a, **k, draws=20_000, rng=0))
    fit = call(y, noise, operator, None)
    assert fit.draws.shape == (20_000, *fit.estimate.shape)
    assert_mean_matches(fit.draws, fit.estimate)
    assert_std_matches(fit.draws, fit.stderr)


@pytest.mark.parametrize("rows", [30, 6])
def test_draws_have_the_covariance_of_tikhonov(rows, rng):
    A = rng.normal(size=(rows, 8))
    L = pk.differences(8)
    rule = pk.rules.UnbiasedRisk(pk.filters.Ridge([2.0]))
    fit = pk.solve(A, A.sum(axis=1), noise=1, penalty=L, rule=rule, draws=40_000, rng=rng)
    # In the null space of a wide matrix, the variance comes from the data and not from μ.
    expected = A @ np.linalg.inv(A.T @ A + 4 * L.T @ L) @ A.T
    centred = (fit.draws - fit.estimate) @ A[:6].T
    assert_mean_matches(centred[:, :, None] * centred[:, None, :], expected[:6, :6])


def test_draws_cover_linear_functional(rng):
    x = rng.normal(size=(200, 60)).cumsum(axis=1)
    A = make_blur_matrix(0.05)[::2]
    fit = pk.solve(A, x @ A.T + rng.normal(size=(200, 30)), draws=200, rng=rng)
    lower, upper = np.quantile(fit.draws[..., 20:35].sum(axis=-1), [0.05, 0.95], axis=0)
    area = x[:, 20:35].sum(axis=-1)
    assert_mean_matches(1.0 * ((lower < area) & (area < upper)), 0.9, standard_errors=3)


def test_complex_draws_along_an_axis(rng):
    _, y, A = ENTRY_POINTS["solve"]
    options = {"noise": 2 * NOISE, "axis": 0, "draws": 5000, "rng": rng}
    for fit in pk.solve(A + 0j, (1 + 1j) * y.T, **options), pk.shrink((1 + 1j) * y.T, **options):
        deviations = fit.draws - fit.estimate
        assert_std_matches(deviations.imag, fit.stderr / 2**0.5)


def test_draws_on_every_backend(xp):
    _, y, b = ENTRY_POINTS["shrink"]
    fit = xp(lambda y: pk.shrink(y, spectrum=b, draws=4, rng=7), y)
    np.testing.assert_allclose(fit.draws, pk.shrink(y, spectrum=b, draws=4, rng=7).draws, atol=1e-8)


def test_draws_accept_traced_key_but_not_matrix_gradient():
    _, y, A = ENTRY_POINTS["solve"]
    draw = jax.jit(lambda key: pk.solve(jnp.asarray(A), y, draws=2, rng=key).draws)
    assert (draw(jax.random.key(0)) != draw(jax.random.key(1))).all()
    with pytest.raises(NotImplementedError, match="with `draws=`"):
        jax.make_jaxpr(jax.grad(lambda A: pk.solve(A, y, draws=2).draws.sum()))(A)


@pytest.mark.parametrize("draws", [-1, 2.5, True])
def test_invalid_draw_count_raises(draws):
    with pytest.raises(ValueError, match="`draws` is"):
        pk.shrink([1.0, 2.0], noise=1, draws=draws)
