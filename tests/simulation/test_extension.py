"""A checkpoint that is extended ends with the result of one fresh run."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pinsker as pk
from pinsker.rules import Map, PosteriorMean

THETA = 1 / np.arange(1.0, 9)
BASE = {"rules": {"map": Map(), "half": lambda y, noise: y / 2}, "backend": "numpy"}
MORE_RULES = {"mean": PosteriorMean(), "half": BASE["rules"]["half"], "map": Map()}


def assert_studies_match(actual, expected):
    assert (actual.rules, actual.replications) == (expected.rules, expected.replications)
    for name, values in expected.columns().items():
        np.testing.assert_allclose(actual.columns()[name], values, rtol=1e-10)
    np.testing.assert_allclose(actual.statistics.differences, expected.statistics.differences, 1e-8)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"replications": 5}, {"replications": 3000}),
        ({"precision": 0.02}, {"precision": 0.005}),
        ({"replications": 1500}, {"precision": 0.005}),
        ({"replications": 700}, {"replications": 900, "rules": MORE_RULES}),
    ],
)
@pytest.mark.parametrize(
    "shared", [{}, {"keep_losses": False, "metrics": ["false_selection"], "tau": 1.3}]
)
def test_an_extended_study_is_the_fresh_one(tmp_path, first, second, shared):
    path = tmp_path / "study.npz"
    pk.simulate(THETA, 0.3, checkpoint=path, **BASE | shared | first)
    fresh = pk.simulate(THETA, 0.3, **BASE | shared | second)
    for _ in range(2):
        extended = pk.simulate(THETA, 0.3, checkpoint=path, **BASE | shared | second)
        assert_studies_match(extended, fresh)
    assert_studies_match(pk.Study.load(path), fresh)


def test_a_further_rule_does_not_run_the_stored_ones_again(tmp_path):
    calls = []

    def record_call(y, noise):
        calls.append(y)
        return y

    options = {"replications": 100, "backend": "numpy", "checkpoint": tmp_path / "study.npz"}
    pk.simulate(THETA, rules={"raw": record_call}, **options)
    pk.simulate(THETA, rules={"raw": record_call, "map": Map()}, **options)
    # The first eight replications identify the study.
    assert len(calls) == 100 + 8
    assert pk.Study.load(options["checkpoint"]).rules == ["raw", "map"]


def test_an_interrupted_rerun_keeps_the_stored_replications(tmp_path):
    def interrupt_late(y, noise):
        calls.append(y)
        if len(calls) > 1100:
            raise KeyboardInterrupt
        return y

    calls = []
    path = tmp_path / "study.npz"
    options = BASE | {"keep_losses": False, "precision": 0.005, "checkpoint": path}
    pk.simulate(THETA, 0.3, **options)
    stored = path.read_bytes()
    with pytest.raises(pk.Interrupted):
        pk.simulate(THETA, 0.3, **options | {"rules": BASE["rules"] | {"new": interrupt_late}})
    assert path.read_bytes() == stored


def test_a_format_2_checkpoint_is_extended_with_its_plain_estimates(tmp_path):
    path = shutil.copy(Path(__file__).with_name("checkpoint-v2.npz"), tmp_path)
    rules = {"mean": PosteriorMean(), "map": Map()}
    options = {"rules": rules, "metrics": ["choice", "false_selection"], "tau": 1.3}
    assert pk.Study.load(path).replications == 50
    study = pk.simulate(THETA, 0.3, replications=120, checkpoint=path, **options)
    # Version 0.3.0 gives these for 120 replications.
    actual = [
        study.risk["mean"],
        study.metric("false_selection")["map"].value,
        *study.difference("map", "mean"),
    ]
    np.testing.assert_allclose(
        actual, [0.45488946838445743, 0.325, 0.17372476742250414, 0.011797982114079878], rtol=1e-10
    )
