"""`torch.compile` against eager calls, forward and backward."""

import numpy as np
import pytest
from catalogue import ENTRY_POINTS, NOISE, RULES

import pinsker as pk

torch = pytest.importorskip("torch")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_, Y, B = ENTRY_POINTS["shrink"]


def make_tensor(values):
    return torch.tensor(values, dtype=torch.float64, device=DEVICE, requires_grad=True)


def assert_compiled_matches_eager(function, *calls, backend="aot_eager", fullgraph=True):
    torch.compiler.reset()
    compiled = torch.compile(function, backend=backend, fullgraph=fullgraph)
    for arguments in calls:
        inputs = [x for x in arguments if torch.is_tensor(x)]
        results = [f(*arguments) for f in (compiled, function)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad((r**2).sum(), inputs) for r in results))


def compute_summaries(x, noise):
    post = pk.posterior(x, noise, spectrum=B, alpha=noise)
    return post.mean + post.moments()[1]


def compute_risks(x, noise):
    family = pk.filters.Pooled(pk.filters.Pinsker(), pk.filters.Tikhonov([2, 5.0], [4]))
    return pk.risk_estimate(x, noise, family)


@pytest.mark.parametrize(
    "function",
    [
        compute_summaries,
        pk.log_marginal_likelihood,
        compute_risks,
        lambda x, s: pk.shrink(x, noise=s).interval()[0],
    ],
)
def test_kernel_compiles_to_one_graph(function):
    assert_compiled_matches_eager(function, (make_tensor(Y), make_tensor(NOISE)))


def test_long_signals(rng):
    assert_compiled_matches_eager(
        compute_risks, (make_tensor(rng.normal(size=(3, 300))), NOISE), backend="eager"
    )


def test_each_call_makes_new_draws():
    torch.compiler.reset()
    draw = torch.compile(lambda y: pk.shrink(y, noise=1.0, draws=2).draws, backend="aot_eager")
    y = make_tensor(Y).detach()
    assert not torch.equal(draw(y), draw(y))


def test_posterior_methods():
    def sum_summaries(x):
        post = pk.posterior(x, NOISE)
        return post.risk(x) + post.tail + post.map + post.delta() + post.pmf[:, 0]

    assert_compiled_matches_eager(sum_summaries, [make_tensor(Y)], backend="eager")


def test_dynamic_shapes_and_scalars():
    calls = [(make_tensor(Y), 0.1), (make_tensor(Y[:2]), 0.2), (make_tensor(Y[:, :33]), 0.3)]
    assert_compiled_matches_eager(
        lambda y, noise: pk.shrink(y, noise=noise).estimate, *calls, backend="eager"
    )


@pytest.mark.parametrize("name", [name for name in RULES if name != "custom"])
def test_every_rule_in_one_graph(name):
    # A rule can only break the tracing here. Its gradient is tested elsewhere.
    call = ENTRY_POINTS["shrink"][0]
    rule = RULES[name]
    assert_compiled_matches_eager(
        lambda y: call(y, NOISE, B, rule).estimate, [make_tensor(Y)], backend="eager"
    )


# PyTorch hides this warning of its own, unless warnings are errors.
@pytest.mark.filterwarnings("ignore:The .grad attribute")
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_other_calls_run_between_graphs(entry_point):
    call, y, operator = ENTRY_POINTS[entry_point]
    rule = RULES["custom"] if entry_point == "shrink" else None
    assert_compiled_matches_eager(
        lambda y: call(2 * y, None, operator, rule).estimate + 1, [make_tensor(y)], fullgraph=False
    )


@pytest.mark.skipif(DEVICE == "cpu", reason="for a CPU this builds C++, which takes half a minute")
def test_generated_code_gives_nan_for_invalid_signal():
    torch.compiler.reset()
    mean = torch.compile(lambda y: pk.posterior(y, NOISE).mean, fullgraph=True)
    actual = mean(make_tensor(Y * [[1], [np.nan], [1]]).detach()).cpu().numpy()
    assert np.isnan(actual[1]).all()
    np.testing.assert_allclose(actual[::2], pk.posterior(Y[::2], NOISE).mean, atol=1e-12)
