"""The arguments, the compilation cache and the fingerprints of the user's functions."""

import types

import jax
import numpy as np
import pytest

import pinsker as pk
from pinsker._simulation.engines import jax_engine

K = np.arange(1.0, 9)
on_both_backends = pytest.mark.parametrize("backend", ["jax", "numpy"])


@on_both_backends
def test_a_function_receives_the_spectrum_and_a_key_that_it_requires(backend):
    def invert_randomly(y, noise, spectrum, key):
        is_jax = backend == "jax"
        extra = jax.random.normal(key, y.shape) if is_jax else key.normal(size=y.shape)
        return (y + noise * extra) / spectrum

    rules = {"random": invert_randomly, "default": lambda y, noise, spectrum=2.0: y / spectrum}
    options = {"spectrum": 1 / K, "rules": rules, "backend": backend}
    study = pk.simulate(K, 0.5, replications=3000, **options)
    # A key that repeated the noise would give four times the variance, not twice.
    assert abs(study.risk["random"] - 0.5 * np.sum(K**2)) < 4 * study.risk_se["random"]
    assert study.loss["default"][7] == pytest.approx(np.sum((study.data(7) / 2 - K) ** 2))
    in_blocks = pk.simulate(K, 0.5, replications=50, block_size=7, **options)
    np.testing.assert_allclose(in_blocks.loss["random"], study.loss["random"][:50])


def test_an_unchanged_function_is_not_compiled_again():
    def count_compilations(threshold):
        rules = {
            "rule": pk.rules.Custom(lambda squares, variance: squares > 4 * variance),
            "function": lambda y, noise: y * (abs(y) > threshold * noise),
        }
        before = jax_engine._build_program.cache_info().misses
        pk.simulate(1 / K, 0.1, rules=rules, replications=20)
        return jax_engine._build_program.cache_info().misses - before

    thresholds = [np.full(8, 1.25), np.full(8, 1.25), 1.25 + (K == 5)]
    assert list(map(count_compilations, thresholds)) == [1, 0, 1]


@pytest.mark.parametrize(
    ("backend", "container"), [("numpy", types.SimpleNamespace), ("jax", lambda value: [value])]
)
def test_a_checkpoint_detects_a_threshold_in_an_object(backend, container, tmp_path):
    def get_threshold():
        return settings.value if backend == "numpy" else settings[0]

    rules = {"hard": lambda y, noise: y * (abs(y) > get_threshold() * noise)}
    options = {"rules": rules, "backend": backend, "checkpoint": tmp_path / "study"}
    settings = container(value=3.0)
    first = pk.simulate([9.0, 0.0], 1.0, replications=100, **options)
    assert pk.simulate([9.0, 0.0], 1.0, replications=100, **options).risk == first.risk
    settings = container(value=3.1)
    with pytest.raises(ValueError, match=r"different (function attributes|traced functions)"):
        pk.simulate([9.0, 0.0], 1.0, replications=100, **options)


def test_a_function_may_hold_a_jax_key():
    key = jax.random.key(0)
    mask = np.asarray(jax.random.bernoulli(key, 0.5, (8,)))
    rules = {"masked": lambda y, noise: y * jax.random.bernoulli(key, 0.5, y.shape)}
    study = pk.simulate(K, rules=rules, replications=2)
    assert study.loss["masked"][1] == pytest.approx(np.sum((mask * study.data(1) - K) ** 2))
