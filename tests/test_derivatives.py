"""Every derivative against finite differences of the NumPy result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import to_numpy
from catalogue import ENTRY_POINTS, NOISE, RULES, is_slow_to_compile
from suite.problems import make_noisy_data

import pinsker as pk
from pinsker.filters import Pinsker, Ridge, Tikhonov

RNG = np.random.default_rng(1)
X = 1 / np.arange(1.0, 13) + 0.2 * RNG.normal(size=(2, 12))


class JaxAutodiff:
    name = "jax"
    asarray = staticmethod(jnp.asarray)

    def grad(self, f):
        return jax.grad(f)

    def jvp(self, f, x, v):
        return jax.jvp(f, (x,), (v,))[1]

    wrap = staticmethod(jax.jit)


class TorchAutodiff:
    name = "torch"

    def __init__(self):
        self.torch = pytest.importorskip("torch")

    def asarray(self, x):
        return self.torch.asarray(
            np.array(x), device="cuda" if self.torch.cuda.is_available() else "cpu"
        )

    def grad(self, f):
        return self.torch.func.grad(f)

    def jvp(self, f, x, v):
        return self.torch.func.jvp(f, (x,), (v,))[1]

    def wrap(self, f):
        return f


@pytest.fixture(params=[JaxAutodiff, TorchAutodiff])
def ad(request):
    return request.param()


def reduce_to_scalar(*outputs):
    """Reduce outputs to one number that depends on every element, nonlinearly."""
    return sum((x.reshape(-1)[::2] ** 2).sum() + x.reshape(-1)[1::2].sum() for x in outputs)


def assert_derivatives_match(ad, f, *arguments, second_rtol=None, step=1e-6, rtol=2e-5):
    """Compare directional derivatives in each argument with central differences.

    A nonzero `second_rtol` also checks the second derivative along the sum of the directions.
    """
    rng = np.random.default_rng(2)
    arguments = [np.asarray(a, float) for a in arguments]
    scales = [abs(a).max() if a.ndim == 2 else a for a in arguments]
    directions = [
        rng.normal(size=a.shape) * scale for a, scale in zip(arguments, scales, strict=True)
    ]

    def evaluate_at_offset(t, convert=np.asarray):
        return f(
            *(
                convert(a) + t[i] * convert(v)
                for i, (a, v) in enumerate(zip(arguments, directions, strict=True))
            )
        )

    def evaluate_on_backend(t):
        return evaluate_at_offset(t, ad.asarray)

    zero = np.zeros(len(arguments))
    ones = np.ones(len(arguments))
    finite_differences = [
        (evaluate_at_offset(step * e) - evaluate_at_offset(-step * e)) / (2 * step)
        for e in np.eye(len(zero))
    ]
    gradient = to_numpy(ad.wrap(ad.grad(evaluate_on_backend))(ad.asarray(zero)))
    np.testing.assert_allclose(
        gradient, finite_differences, rtol=rtol, atol=1e-7 * abs(evaluate_at_offset(zero))
    )
    if second_rtol:
        compute_jvps = ad.wrap(
            lambda t, v: (
                ad.jvp(evaluate_on_backend, t, v),
                ad.jvp(ad.grad(evaluate_on_backend), t, v).sum(),
            )
        )
        forward, curvature = map(to_numpy, compute_jvps(ad.asarray(zero), ad.asarray(ones)))
        h = 30 * step
        assert forward == pytest.approx(sum(finite_differences), rel=10 * rtol)
        expected = (
            evaluate_at_offset(h * ones)
            - 2 * evaluate_at_offset(zero)
            + evaluate_at_offset(-h * ones)
        ) / h**2
        assert curvature == pytest.approx(expected, rel=second_rtol)


def test_posterior(ad):
    def f(x, noise, alpha, ratio):
        post = pk.posterior(x, noise, alpha=alpha, prior_ratio=ratio)
        likelihood = pk.log_marginal_likelihood(x, noise, prior_ratio=ratio)
        return reduce_to_scalar(post.mean, post.pmf, post.tail, post.inclusion, likelihood / 20)

    assert_derivatives_match(ad, f, X, 0.2, 0.3, 1.5, second_rtol=2e-3)


@pytest.mark.parametrize("family", [Pinsker, Tikhonov, lambda w, a: Ridge(w / 10)])
def test_risk_estimate(ad, family, monkeypatch):
    # Force the method for long signals. The tests of rules differentiate the dense one.
    monkeypatch.setattr("pinsker.filters.pinsker._MAX_DENSE_LENGTH", 0)

    def f(x, noise, b, widths, orders):
        return reduce_to_scalar(pk.risk_estimate(x, noise, family(widths, orders), spectrum=b))

    assert_derivatives_match(
        ad, f, X, 0.2, np.linspace(1, 0.3, 12), [2.5, 9.3, 20.0], [1.0, 2.5], second_rtol=2e-3
    )


@pytest.mark.parametrize(
    ("rule", "noise_given"),
    [(rule, True) for rule in RULES] + [(rule, False) for rule in ("default", "mean", "ridge")],
)
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.on_jax(
    {"entry_point": "solve"},
    {"entry_point": "smooth"},
    {"entry_point": "deconvolve"},
    {"rule": "default", "noise_given": True},
    {"rule": "mean", "noise_given": True},
    {"rule": "pinsker", "noise_given": True},
    {"rule": "weights", "noise_given": True},
    {"rule": "sparse", "noise_given": True},
)
def test_every_entry_point_and_rule(ad, entry_point, rule, noise_given):
    is_slow = is_slow_to_compile(entry_point, ad.name)
    if is_slow and (rule, noise_given) != ("default", False):
        pytest.skip("compiled through the other entry points")
    call, y, operator = ENTRY_POINTS[entry_point]

    def f(y, noise, operator):
        fit = call(y, noise if noise_given else None, operator, RULES[rule])
        evidence = [fit.log_evidence / 30] * (rule == "default")
        return reduce_to_scalar(fit.estimate, fit.stderr, fit.noise, fit.dof / 10, *evidence)

    assert_derivatives_match(
        ad, f, y, NOISE, operator, second_rtol=2e-3 * (rule == "default" and not is_slow)
    )


@pytest.mark.on_jax
def test_rule_fields_and_heteroscedastic_noise(ad):
    _, y, A = ENTRY_POINTS["solve"]

    def f(alpha, ratio, widths, noise):
        mean = pk.shrink(X, noise=0.2, rule=pk.rules.PosteriorMean(alpha, ratio))
        chosen = pk.shrink(X, noise=0.2, rule=pk.rules.UnbiasedRisk(Pinsker(widths, [2.0])))
        return reduce_to_scalar(
            mean.estimate, chosen.estimate, pk.solve(A, y, noise=noise).estimate
        )

    assert_derivatives_match(ad, f, 0.3, 1.5, [3.5, 7.5], np.linspace(0.04, 0.07, 40))


@pytest.mark.on_jax
def test_direct_coefficients_with_estimated_noise(ad):
    assert_derivatives_match(
        ad,
        lambda y: reduce_to_scalar(*pk.shrink(y)[:3]),
        ENTRY_POINTS["shrink"][1],
        second_rtol=2e-3,
    )


def make_matrix_with_singular_values(values, m, n):
    left, right = (np.linalg.qr(RNG.normal(size=(k, len(values))))[0] for k in (m, n))
    return left * values @ right.T


DEGENERATE_MATRICES = {
    "repeated": np.diag([2.0, 2.0, 1.0, 0.5]),
    "identity": np.eye(5),
    "zero": np.diag([2.0, 1.0, 0.0, 0.0]),
    "tall": make_matrix_with_singular_values([1.0, 1.0, 0.3, 0.3 + 1e-7, 0.0], 12, 5),
    "wide": make_matrix_with_singular_values([1.0, 1.0, 0.3, 0.2], 4, 9),
}


@pytest.mark.parametrize("rule", ["default", "ridge"])
@pytest.mark.parametrize("name", DEGENERATE_MATRICES)
@pytest.mark.on_jax({"name": "repeated", "rule": "ridge"})
def test_repeated_and_zero_singular_values(ad, name, rule):
    A = DEGENERATE_MATRICES[name]
    rule = pk.rules.UnbiasedRisk(Ridge([0.3])) if rule == "ridge" else None
    y = A @ np.linspace(1, 2, A.shape[1]) + 0.2 * np.cos(np.arange(len(A)))
    second_rtol = 5e-3 * (ad.name == "torch" or name in ("repeated", "wide"))
    assert_derivatives_match(
        ad,
        lambda A, y: reduce_to_scalar(pk.solve(A, y, noise=0.2, rule=rule).estimate),
        A,
        y,
        second_rtol=second_rtol,
    )


@pytest.mark.parametrize("name", ["shaw", "gravity", "deriv2"])
@pytest.mark.on_jax
def test_severely_ill_posed_matrix(ad, name):
    A, x = pk.theory.integral_equations(48)[name]
    y, _ = make_noisy_data(A, x, 0.01, 2)
    second_rtol = 2e-3 * (ad.name == "torch" or name == "shaw")
    assert_derivatives_match(
        ad,
        lambda A: reduce_to_scalar(pk.solve(A, y).estimate),
        A,
        second_rtol=second_rtol,
        step=1e-7,
    )


@pytest.mark.on_jax
def test_float32_gradient_of_a_blur_width_matches_float64(ad):
    t = np.linspace(0, 1, 64)
    squared_distances = np.subtract.outer(t, t) ** 2
    y, _ = make_noisy_data(np.exp(-squared_distances / 0.005), np.sin(7 * t), 0.01, 4)

    def gradient(dtype):
        squares = ad.asarray(squared_distances.astype(dtype))
        data = ad.asarray(y.astype(dtype))
        grad_function = ad.grad(
            lambda w: reduce_to_scalar(pk.solve(2.718281828 ** (-squares / w), data).estimate)
        )
        return to_numpy(grad_function(ad.asarray(dtype(0.005))))

    assert gradient(np.float32) == pytest.approx(gradient(np.float64), rel=1e-2)


@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("rule", ["default", "mean", "ridge"])
@pytest.mark.on_jax({"entry_point": "shrink", "rule": "mean"})
def test_finite_at_zeros_and_huge_signal(ad, entry_point, rule, dtype):
    if is_slow_to_compile(entry_point, ad.name) and (rule, dtype) != ("default", np.float32):
        pytest.skip("compiled through the other entry points")
    call, y, operator = ENTRY_POINTS[entry_point]
    y = np.stack([0 * y[0], 1e7 * y[1], np.where(np.arange(y.shape[-1]) % 2, 0, y[2])])
    operator = operator * (np.arange(operator.shape[-1]) != 3)

    def f(arguments):
        return reduce_to_scalar(*call(*arguments, RULES[rule])[:2])

    arguments = [ad.asarray(np.asarray(a, dtype)) for a in (y, NOISE, operator)]
    assert all(np.isfinite(to_numpy(g)).all() for g in ad.wrap(ad.grad(f))(arguments))


def test_gradient_through_overlapping_blocks():
    x = jnp.asarray(RNG.normal(size=(263, 1000)))
    gradient = jax.grad(
        lambda x, noise: reduce_to_scalar(pk.posterior(x, noise).mean), argnums=(0, 1)
    )
    batch_gradient, noise_gradient = gradient(x, 0.7)
    row_gradients, row_noise_gradients = jax.vmap(gradient, (0, None))(x, 0.7)
    np.testing.assert_allclose(batch_gradient, row_gradients, rtol=1e-8, atol=1e-10)
    assert noise_gradient == pytest.approx(row_noise_gradients.sum())


def test_torch_backward_and_vmap_reach_the_matrix():
    torch = pytest.importorskip("torch")
    _, y, A = ENTRY_POINTS["solve"]
    matrix = torch.tensor(A, requires_grad=True)
    y = torch.tensor(y)
    torch.vmap(lambda A: pk.solve(A, y).estimate)(matrix[None]).sum().backward()
    expected = torch.func.grad(lambda A: pk.solve(A, y).estimate.sum())(torch.tensor(A))
    np.testing.assert_allclose(matrix.grad, expected, rtol=1e-6, atol=1e-8)


def test_invalid_signal_has_nan_gradient():
    x = jnp.asarray(X).at[0, 3].set(jnp.inf)
    gradient = jax.jit(jax.grad(lambda x: pk.shrink(x, noise=0.2).estimate.sum()))(x)
    assert np.isnan(gradient[0]).all()
    assert np.isfinite(gradient[1]).all()


def test_matrix_derivative_of_averaged_ridge_filters_raises(ad):
    _, y, A = ENTRY_POINTS["solve"]
    rule = pk.rules.ExponentialWeights(Ridge())
    with pytest.raises(NotImplementedError, match="has 0 derivatives in `A`"):
        ad.grad(lambda A: pk.solve(A, y, rule=rule).estimate.sum())(ad.asarray(A))


def test_third_matrix_derivative_raises():
    def f(t):
        return pk.solve(t * jnp.eye(2), jnp.ones(2), noise=0.1, rule=RULES["ridge"]).estimate.sum()

    with pytest.raises(NotImplementedError, match="has 2 derivatives"):
        jax.make_jaxpr(jax.jacfwd(jax.jacfwd(jax.jacfwd(f))))(1.0)
