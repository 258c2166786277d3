"""The accelerator code paths of the kernels, run on any device and compared with NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pinsker as pk
from pinsker import _array as ops


@pytest.fixture
def accelerated(monkeypatch):
    monkeypatch.setattr(ops.backends, "get_platform", lambda x=None: "gpu")


@pytest.mark.usefixtures("accelerated")
@pytest.mark.parametrize(
    ("length", "options"),
    [(1, {}), (64, {"alpha": 30.0}), (61, {"truncate": True}), (1003, {"prior_ratio": 5.0})],
)
def test_two_sweeps_give_the_mean_and_its_gradient(rng, length, options):
    k = np.arange(1, length + 1)
    x = rng.normal(size=(4, length)) + np.stack([0 * k, 30 / k, 1e9 * (k < 4), 9 * (k == length)])
    noise = np.linspace(0.9, 1.1, length)
    direction = rng.normal(size=x.shape)

    def inclusion(x):
        return pk.posterior(x, noise, **options).inclusion

    np.testing.assert_allclose(inclusion(jnp.asarray(x)), inclusion(x), rtol=1e-10, atol=1e-200)
    gradient = jax.grad(lambda x: (inclusion(x) * direction).sum())(jnp.asarray(x))
    finite_difference = (inclusion(x + 1e-6 * direction) - inclusion(x - 1e-6 * direction)) / 2e-6
    assert (gradient * direction).sum() == pytest.approx(
        (finite_difference * direction).sum(), 1e-6, 1e-8
    )


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-9), ("float32", 1e-3)])
def test_custom_jvp_matches_autodiff(rng, monkeypatch, dtype, rtol):
    trailing = rng.normal(size=10) * np.linspace(4, 1, 10)

    def mean(values):
        noise, alpha, prior_ratio = values[-3:]
        return pk.posterior(values[:-3], noise, alpha=alpha, prior_ratio=prior_ratio).mean

    def compute_derivatives(platform, leading, dtype):
        monkeypatch.setattr(ops.backends, "get_platform", lambda x=None: platform)
        jacobian_and_hessian = jax.jit(
            lambda v: (jax.jacrev(mean)(v), jax.hessian(lambda v: mean(v)[-4])(v))
        )
        return jacobian_and_hessian(jnp.asarray([*[leading] * 11, *trailing, 0.9, 0.1, 2.0], dtype))

    # Values with λ = 1 do not affect the result, but large ones magnify any rounding of λ.
    pairs = zip(
        compute_derivatives("gpu", 1e6, dtype),
        compute_derivatives("cpu", 30.0, "float64"),
        strict=True,
    )
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol / 100)


@pytest.mark.usefixtures("accelerated")
@pytest.mark.parametrize("length", [20_000, 1_000_003])
def test_two_sweeps_are_accurate_in_float32(rng, length):
    k = np.arange(1, length + 1)
    x = np.float32(np.stack([0 * k, 30 / k, 1e6 / k**2]) + rng.normal(size=(3, length)))
    actual = pk.posterior(jnp.asarray(x), 1.0)
    exact = pk.posterior(x.astype(float), 1.0)
    np.testing.assert_allclose(actual.inclusion, exact.inclusion, atol=1e-5)


@pytest.mark.usefixtures("accelerated")
@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, noise: pk.posterior(x, noise).mean,
        pk.log_marginal_likelihood,
        lambda x, noise: pk.risk_estimate(x, noise, pk.filters.Projection()),
    ],
)
def test_kernel_gives_nan_without_synchronising(kernel, monkeypatch):
    x = jnp.array([[1.0, 2.0, 3.0], [1.0, np.inf, 3.0]])
    with pytest.raises(ValueError, match="`noise` must be"):
        kernel(x, -1.0)
    monkeypatch.setattr(
        ops.checks, "get_concrete_int", lambda flag: pytest.fail("waited for the device")
    )
    assert np.isnan(kernel(x, 1.0)).tolist() == [[False] * 3, [True] * 3]
    assert np.isnan(kernel(x, jnp.array(-1.0))).all()


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("invalid_value", [np.nan, -np.inf])
def test_invalid_value_at_any_index_affects_only_its_signal(monkeypatch, platform, invalid_value):
    monkeypatch.setattr(ops.backends, "get_platform", lambda x=None: platform)
    x = np.where(np.eye(20, 19), invalid_value, 1.0)
    is_nan = np.isnan(jax.jit(lambda x: pk.posterior(x, 1.0).mean)(x))
    assert is_nan[:-1].all()
    assert not is_nan[-1].any()


def test_array_device_selects_code_path(monkeypatch):
    x = jax.device_put(np.ones(2), jax.devices("cpu")[0])
    cpu_flags = []
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    ops.jit_kernel(lambda x: cpu_flags.append(ops.backends.is_on_cpu(x)))(x)
    jax.jit(lambda x: cpu_flags.append(ops.backends.is_on_cpu(x)))(x)
    assert cpu_flags == [True, False]


def test_host_values_follow_torch_tensor_device(rng):
    torch = pytest.importorskip("torch")
    x = rng.normal(size=(2, 300))
    family = pk.filters.Tikhonov([3.0, 9.0])
    tensor = torch.asarray(x)
    with torch.device("meta"):
        actual = pk.risk_estimate(tensor, 1.0, family)
    np.testing.assert_allclose(actual, pk.risk_estimate(x, 1.0, family))
