"""The parameters of a custom rule, against the closed form of its estimate."""

import jax
import numpy as np
import pytest

import pinsker as pk

Y = np.array([5.0, -1.0, 0.3, 2.0])
SCALES = np.array([1.0, 2.0, 3.0, 4.0])
# The derivative of Σ y³ / (y² + scale) in each scale, at noise 1.
EXPECTED_GRADIENT = -(Y**3) / (Y**2 + SCALES) ** 2


def compute_filter(squares, variance, parameters):
    return squares / (squares + parameters["scales"] * variance)


def shrink_with_scales(y, scales):
    rule = pk.rules.Custom(compute_filter, {"scales": scales})
    return pk.shrink(y, noise=1.0, rule=rule).estimate


def test_host_parameters_are_converted_to_the_backend(xp):
    actual = xp(lambda y: shrink_with_scales(y, SCALES.tolist()), Y)
    np.testing.assert_allclose(actual, Y**3 / (Y**2 + SCALES))


def test_jax_differentiates_the_rule_as_a_pytree():
    def sum_estimate(rule):
        return pk.shrink(Y, noise=1.0, rule=rule).estimate.sum()

    gradient = jax.jit(jax.grad(sum_estimate))(pk.rules.Custom(compute_filter, {"scales": SCALES}))
    np.testing.assert_allclose(gradient.parameters["scales"], EXPECTED_GRADIENT)


def test_torch_differentiates_the_parameters():
    torch = pytest.importorskip("torch")
    scales = torch.tensor(SCALES, requires_grad=True)
    shrink_with_scales(torch.tensor(Y), scales).sum().backward()
    np.testing.assert_allclose(scales.grad, EXPECTED_GRADIENT)
