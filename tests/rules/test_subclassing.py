"""The subclasses of `Rule` and `Family` that docs/choosing.md defines."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest

import pinsker as pk

PAGE = Path(__file__).parents[2] / "docs" / "choosing.md"
K = np.arange(1.0, 21)
SPECTRUM = 2 / K
Y = SPECTRUM / K + 0.05 * np.random.default_rng(0).normal(size=20)
TIMES = np.geomspace(0.1, 100, 8)


@pytest.fixture(scope="module")
def definitions():
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    (block,) = (block for block in blocks if "class Showalter" in block)
    namespace = {"np": np, "pk": pk}
    exec(block.partition("\nrules = ")[0], namespace)
    return namespace


def test_family_subclass_matches_its_matrix(definitions, xp):
    def shrink_with(family, y):
        return pk.shrink(y, noise=0.05, spectrum=SPECTRUM, rule=pk.rules.GCV(family)).estimate

    actual = xp(lambda y: shrink_with(definitions["Showalter"](TIMES), y), Y)
    np.testing.assert_allclose(actual, shrink_with(1 - np.exp(-np.outer(TIMES, SPECTRUM**2)), Y))


def test_rule_subclass_matches_its_formula(definitions, xp):
    rule = definitions["DampedWiener"](3.0)
    expected = Y**2 / (Y**2 + 3 * (2 - 1 / K) * 0.05**2) * Y / SPECTRUM
    actual = xp(lambda y: pk.shrink(y, noise=0.05, spectrum=SPECTRUM, rule=rule).estimate, Y)
    np.testing.assert_allclose(actual, expected)
    fit = pk.solve(np.diag(SPECTRUM), Y, noise=0.05, rule=rule)
    np.testing.assert_allclose(fit.estimate, expected)


def test_risk_is_differentiable_in_a_subclass_field(definitions):
    def compute_risk(rule):
        return pk.simulate_risk(jax.random.key(0), 1 / K, 0.2, rule=rule, replications=20)

    make_rule = definitions["DampedWiener"]
    expected = (compute_risk(make_rule(3.0001)) - compute_risk(make_rule(2.9999))) / 2e-4
    assert jax.grad(compute_risk)(make_rule(3.0)).scale == pytest.approx(expected)
