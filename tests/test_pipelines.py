"""The usual idioms of JAX and PyTorch: pytrees, meshes, autocast and higher derivatives."""

import contextlib
import dataclasses
import importlib
import os
import subprocess
import sys

import equinox as eqx
import jax
import numpy as np
import pytest
from catalogue import ENTRY_POINTS, NOISE, RULES
from scipy import stats

import pinsker as pk

_, Y, B = ENTRY_POINTS["shrink"]


@pytest.mark.parametrize("name", [name for name in RULES if RULES[name] is not None])
def test_rule_survives_partition_and_combine(name):
    rule = eqx.combine(*eqx.partition(jax.tree.map(np.asarray, RULES[name]), eqx.is_array))
    expected = pk.shrink(Y, noise=NOISE, spectrum=B, rule=RULES[name]).estimate
    np.testing.assert_array_equal(
        pk.shrink(Y, noise=NOISE, spectrum=B, rule=rule).estimate, expected
    )


def test_rule_passes_jit_and_grad():
    def loss(rule):
        return pk.shrink(Y, noise=NOISE, rule=rule).estimate.sum()

    def rule(width):
        return pk.rules.ExponentialWeights(pk.filters.Pinsker([width, 12], [1]))

    gradient = jax.jit(jax.grad(loss))(rule(8.5))
    assert gradient.family.widths[0] == pytest.approx(
        (loss(rule(8.500001)) - loss(rule(8.499999))) / 2e-6, 1e-5
    )


def run_program(program, **environment):
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | environment)


def test_rule_created_before_jax_import_is_pytree():
    run_program(
        "import pinsker; r = pinsker.rules.Map(2); import jax; assert jax.tree.leaves(r) == [2, 1]"
    )


def test_sharded_batch_stays_sharded():
    program = """
import jax, numpy as np, pinsker as pk
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
jax.config.update("jax_disable_most_optimizations", True)
y = np.random.default_rng(0).normal(size=(4000, 40)).astype("f4")
f = lambda y: pk.shrink(y, rule=pk.rules.Map()).stderr + pk.posterior(y, 0.5).mean
for kind in (AxisType.Explicit, AxisType.Auto):
    with jax.set_mesh(mesh := jax.make_mesh((4,), ("rows",), (kind,))):
        parts = jax.device_put(y, NamedSharding(mesh, P("rows")))
        for g in (f, jax.shard_map(f, in_specs=P("rows"), out_specs=P("rows"))):
            program = jax.jit(g).lower(parts).compile()
            assert not any(word in program.as_text() for word in ("all-", "collective-"))
            assert program(parts).sharding.is_equivalent_to(parts.sharding, 2)
            assert np.mean(abs(np.asarray(program(parts)) - f(y)) < 1e-3) > 0.999
"""
    run_program(program, XLA_FLAGS="--xla_force_host_platform_device_count=4", JAX_PLATFORMS="cpu")


def test_kernels_accept_spectrum(xp):
    y = Y[0, :6]
    b = -B[:6]
    scales = NOISE * np.sqrt(1 + 2 * np.tri(6))
    actual = xp(lambda y, b: pk.log_marginal_likelihood(y, NOISE, spectrum=b, prior_ratio=2), y, b)
    np.testing.assert_allclose(actual, stats.norm.logpdf(y, scale=scales).sum(axis=1))
    mean = xp(lambda y, b: pk.posterior(y, NOISE, spectrum=b).mean, Y, B)
    np.testing.assert_allclose(mean, pk.posterior(Y, NOISE).mean / B)
    with pytest.raises(ValueError, match="`spectrum` must be other than 0"):
        pk.posterior(y, NOISE, spectrum=0 * b)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("level", [0.0, 2.0])
@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
def test_constant_row_has_finite_torch_gradient(entry_point, dtype, level, monkeypatch):
    torch = pytest.importorskip("torch")
    # Every branch is then taken, as it is under `vmap`.
    monkeypatch.setattr("pinsker._array.control.get_concrete_int", lambda scalar: None)
    call, y, operator = ENTRY_POINTS[entry_point]
    y = torch.tensor(np.stack([y[0], 0 * y[0] + level]).astype(dtype))
    gain = torch.ones((), requires_grad=True)
    fit = call(gain * y, None, operator, None)
    (fit.estimate.sum() + fit.stderr.sum() + fit.noise.sum()).backward()
    assert gain.grad.isfinite()


def test_torch_autocast_does_not_change_result():
    torch = pytest.importorskip("torch")
    _, y, A = ENTRY_POINTS["solve"]
    expected = pk.solve(A, y := torch.tensor(y, dtype=torch.float32))
    with torch.autocast("cpu"):
        assert torch.equal(pk.solve(A, y).estimate, expected.estimate)


def test_third_matrix_derivative_raises_in_torch():
    torch = pytest.importorskip("torch")
    _, y, A = ENTRY_POINTS["solve"]
    gain = torch.ones((), dtype=torch.float64, requires_grad=True)
    value = total = pk.solve(gain * torch.tensor(A), y).estimate.sum()
    for _ in range(2):
        (value,) = torch.autograd.grad(value, gain, create_graph=True)
    assert value.item() == pytest.approx(2 * total.item())
    with pytest.raises(NotImplementedError, match="2 derivatives"):
        torch.autograd.grad(value, gain)


@pytest.mark.parametrize(
    ("library", "dtype"),
    [("numpy", "float16"), ("jax.numpy", "bfloat16"), ("torch", "bfloat16"), ("torch", "float16")],
)
def test_half_precision_is_computed_in_float32_and_restored(library, dtype):
    module = pytest.importorskip(library)
    y = module.asarray(Y, dtype=getattr(module, dtype))

    def compute(y):
        fit = pk.shrink(y, noise=NOISE, draws=1, rng=0)
        post = pk.posterior(y, NOISE)
        draws = post.draw(np.random.default_rng(0))
        return [fit.estimate, fit.stderr, fit.draws, post.mean, post.pmf, *post.moments(), draws]

    expected = compute(module.asarray(y, dtype=module.float32))
    for half, single in zip(compute(y), expected, strict=True):
        assert half.dtype == y.dtype
        assert (half == module.asarray(single, dtype=y.dtype)).all()
    fit = pk.shrink(y, noise=NOISE)
    assert fit.interval()[0].dtype == y.dtype
    assert fit.log_evidence.dtype == pk.log_marginal_likelihood(y, NOISE).dtype == module.float32


@contextlib.contextmanager
def use_strict_jax_settings():
    with (
        jax.debug_nans(True),
        jax.debug_infs(True),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        yield


def test_kernels_pass_strict_jax_settings():
    def compute_loss(y):
        post = pk.posterior(y, NOISE)
        risks = pk.risk_estimate(y, NOISE, pk.filters.Projection())
        terms = post.mean, post.pmf, risks, pk.shrink(y, noise=NOISE).interval()[0]
        return sum(term.sum() for term in terms)

    y = jax.numpy.asarray(Y)
    with use_strict_jax_settings():
        assert compute_loss(y) == pytest.approx(compute_loss(Y))
        assert np.isfinite(jax.jit(jax.grad(compute_loss))(y)).all()


@pytest.mark.parametrize("name", ["solve", "smooth", "deconvolve"])
def test_entry_points_pass_strict_jax_settings(name):
    _, y, operator = ENTRY_POINTS[name]
    arguments = {"solve": (operator, y), "smooth": (y,), "deconvolve": (y, operator)}[name]
    with use_strict_jax_settings():
        fit = getattr(pk, name)(*map(jax.numpy.asarray, arguments))
    np.testing.assert_allclose(fit.estimate, getattr(pk, name)(*arguments).estimate, atol=1e-7)


@pytest.mark.on_jax({"xp": "jax-jit"})
def test_complex_kernels_match_shrink(xp):
    y = Y + 1j * Y[::-1]
    spectrum = B * np.exp(1j * np.arange(40))
    rule = pk.rules.PosteriorMean()

    def compute(y, spectrum):
        post = pk.posterior(y, NOISE, spectrum=spectrum)
        return post.mean, post.pmf, post.moments()[1], pk.log_marginal_likelihood(y, NOISE)

    mean, pmf, variance, log_likelihoods = xp(compute, y, spectrum)
    real_post = pk.posterior(abs(y), NOISE, spectrum=B)
    np.testing.assert_allclose(mean, pk.shrink(y, noise=NOISE, rule=rule).estimate / spectrum)
    np.testing.assert_allclose([pmf, variance], [real_post.pmf, real_post.moments()[1]])
    np.testing.assert_allclose(log_likelihoods, pk.log_marginal_likelihood(abs(y), NOISE))


def test_complex_posterior_draws_have_its_risk(rng):
    theta = 1j / np.arange(1.0, 9)
    post = pk.posterior(theta + 0.1, 0.3)
    losses = np.sum(abs(post.draw(rng, 20_000) - theta) ** 2, axis=-1)
    assert losses.mean() == pytest.approx(post.risk(theta), abs=4 * stats.sem(losses))


@pytest.mark.parametrize("annotation", [str | None, "str | None", "bool"])
def test_user_rule_has_static_field(annotation):
    fields = [("mode", annotation, "fast")]
    rule = dataclasses.make_dataclass("Rule", fields, bases=(pk.rules.Map,), frozen=True)(2.0)
    assert jax.tree.leaves(rule) == [2.0, 1.0]
    assert jax.jit(lambda rule: rule)(rule).mode == "fast"


def test_torch_matmul_precision_does_not_change_result(request, rng):
    torch = pytest.importorskip("torch")
    x = torch.tensor(rng.normal(size=(64, 256)), dtype=torch.float32)
    expected = pk.risk_estimate(x, 1.0, pk.filters.Tikhonov())
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("medium")
    actual = pk.risk_estimate(x, 1.0, pk.filters.Tikhonov())
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-3)


@pytest.mark.exhaustive
def test_numpyro_example_recovers_noise_and_width():
    pytest.importorskip("numpyro")
    example = importlib.import_module("numpyro_model")
    samples = example.sample_posterior(sample_count=100)
    for name, true_value in (("noise", example.TRUE_NOISE), ("width", example.TRUE_WIDTH)):
        assert samples[name].std() < 0.15 * true_value
        assert abs(samples[name].mean() - true_value) < 3 * samples[name].std()


@pytest.mark.parametrize("library", ["jax.numpy", "torch"])
def test_simulate_accepts_bfloat16_signal(library):
    module = pytest.importorskip(library)
    options = {"replications": 10, "backend": "numpy"}
    study = pk.simulate(module.asarray([9.0, 8.0], dtype=module.bfloat16), 0.5, **options)
    assert study.risk == pk.simulate(np.float32([9, 8]), 0.5, **options).risk
