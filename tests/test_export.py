"""`jax.export` and `torch.export` with a dynamic batch, and the serialisation of their results."""

import io

import jax
import numpy as np
import pytest
from catalogue import ENTRY_POINTS, NOISE

import pinsker as pk

_, Y, SPECTRUM = ENTRY_POINTS["shrink"]
LARGER_BATCH = np.concatenate([Y, -Y[:2]])
CALLS = {
    "posterior": lambda y: pk.posterior(y, NOISE),
    "log_marginal_likelihood": lambda y: pk.log_marginal_likelihood(y, NOISE),
    "risk_estimate": lambda y: pk.risk_estimate(y, NOISE, pk.filters.Pinsker()),
    "shrink": lambda y: pk.shrink(y, noise=NOISE),
    "shrink_estimated_noise": pk.shrink,
    "shrink_spectrum": lambda y: pk.shrink(y, noise=NOISE, spectrum=SPECTRUM),
}
for_each_call = pytest.mark.parametrize("name", CALLS)


def assert_results_close(actual, expected):
    assert type(actual) is type(expected) or isinstance(expected, np.ndarray)
    for pair in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(*(np.asarray(x, float) for x in pair), rtol=1e-7, atol=1e-9)


@for_each_call
def test_jax_export_round_trips(name):
    pytest.importorskip("flatbuffers")
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 40"), Y.dtype)
    exported = jax.export.export(jax.jit(CALLS[name]))(shape)
    restored = jax.export.deserialize(exported.serialize())
    assert_results_close(restored.call(LARGER_BATCH), CALLS[name](LARGER_BATCH))


@for_each_call
def test_torch_export_round_trips(name):
    torch = pytest.importorskip("torch")

    class Layer(torch.nn.Module):
        def forward(self, y):
            return CALLS[name](y)

    dynamic_shapes = [{0: torch.export.Dim("batch")}]
    exported = torch.export.export(Layer(), (torch.tensor(Y),), dynamic_shapes=dynamic_shapes)
    torch.export.save(exported, file := io.BytesIO())
    restored = torch.export.load(file).module()
    assert_results_close(restored(torch.tensor(LARGER_BATCH)), CALLS[name](LARGER_BATCH))


def test_torch_export_rejects_draws():
    torch = pytest.importorskip("torch")

    class Layer(torch.nn.Module):
        def forward(self, y):
            return pk.shrink(y, noise=NOISE, draws=2).draws

    with pytest.raises(ValueError, match="`draws` as constants"):
        torch.export.export(Layer(), (torch.tensor(Y),))
