"""`pinsker.torch.ShrinkLayer`, and PyTorch's generators."""

import numpy as np
import pytest
from catalogue import ENTRY_POINTS, NOISE, RULES
from monte_carlo import assert_std_matches

import pinsker as pk

torch = pytest.importorskip("torch")
ShrinkLayer = pytest.importorskip("pinsker.torch").ShrinkLayer
_, Y, SPECTRUM = ENTRY_POINTS["shrink"]


@pytest.mark.parametrize("name", RULES)
def test_layer_matches_shrink(name):
    layer = ShrinkLayer(RULES[name], noise=NOISE, spectrum=SPECTRUM)
    expected = pk.shrink(Y, noise=NOISE, spectrum=SPECTRUM, rule=RULES[name]).estimate
    np.testing.assert_allclose(layer(torch.tensor(Y)).detach(), expected, rtol=1e-4, atol=1e-5)


def test_training_keeps_fields_valid_and_state_round_trips():
    layer = ShrinkLayer(noise=NOISE)
    y = torch.tensor(Y, dtype=torch.float32)
    optimiser = torch.optim.Adam(layer.parameters(), lr=0.5)
    for _ in range(5):
        optimiser.zero_grad()
        (-layer.fit(y).dof.sum()).backward()
        optimiser.step()
    assert 0 < layer.rule.alpha < pk.ALPHA_STAR / 2
    restored = ShrinkLayer(noise=1.0)
    restored.load_state_dict(layer.state_dict())
    assert torch.equal(restored(y), layer(y))


def test_repeated_and_integer_fields():
    families = pk.filters.Pinsker([4.0], [1.0]), pk.filters.Tikhonov([5.0], [2.0])
    pooled = pk.filters.Pooled(*families, pk.filters.Projection([3]))
    layer = ShrinkLayer(pk.rules.ExponentialWeights(pooled))
    values = [parameter.exp().item() for parameter in layer.parameters()]
    assert values == pytest.approx([4, 1, 5, 2])
    assert [name for name, _ in layer.named_buffers()] == ["cutoffs"]


def test_layer_compiles_and_exports():
    layer = ShrinkLayer(noise=NOISE)
    y = torch.tensor(Y, dtype=torch.float32)
    torch.compiler.reset()
    compiled = torch.compile(layer, backend="eager", fullgraph=True)
    gradients = [torch.autograd.grad(f(y).sum(), layer.log_alpha) for f in (compiled, layer)]
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(torch.export.export(layer, (y,)).module()(y), layer(y))


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_draws_accept_torch_generator(convert):
    def draw(seed):
        rng = torch.Generator().manual_seed(seed)
        fit = pk.shrink(convert(Y), noise=NOISE, draws=4000, rng=rng)
        return fit, np.asarray(pk.posterior(convert(Y), NOISE).draw(rng, 2))

    fit, posterior_draws = draw(0)
    assert_std_matches(np.asarray(fit.draws), np.asarray(fit.stderr))
    assert (draw(0)[1] == posterior_draws).all()
    assert (draw(1)[1] != posterior_draws).any()
