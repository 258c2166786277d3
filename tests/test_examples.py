"""The worked examples, and every Python block in the README and the docs."""

import importlib
import pkgutil
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import psutil
import pytest

import pinsker as pk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run_and_links_resolve(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    namespace = {}
    for target in re.findall(r"\]\(([\w./-]+)(?:#.*?)?\)", text):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, namespace)


def test_api_reference_lists_every_public_name():
    listed = re.findall(r"::: pinsker\.(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert set(listed) == {*pk.__all__, "sklearn", "torch"}


def test_architecture_names_existing_modules_and_symbols():
    text = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    names = re.findall(r"`((?:_\w+|ops|rules|filters)(?:\.\w+)+)`", text)
    assert names
    for name in names:
        pkgutil.resolve_name("pinsker." + re.sub(r"^ops\.", "_array.", name))


def test_calibration_recovers_the_width(tmp_path):
    example = importlib.import_module("calibrate")
    assert example.main(tmp_path / "figure.png") == pytest.approx(example.TRUE_WIDTH, rel=0.03)


def test_torch_posterior_layer_outperforms_every_fixed_cutoff(tmp_path):
    pytest.importorskip("torch")
    errors = importlib.import_module("torch_layer").main(tmp_path / "figure.png")
    assert errors.pop("posterior mean") < 0.7 * min(errors.values())


def test_rule_trains_inside_an_equinox_module():
    model, initial_loss, final_loss = importlib.import_module("equinox_layer").train_model()
    assert isinstance(model.rule, pk.rules.PosteriorMean)
    assert final_loss < 0.7 * initial_loss


def test_tuned_alpha_minimises_the_risk():
    example = importlib.import_module("tune_alpha")
    alpha = example.tune_alpha()
    rules = {str(factor): pk.rules.PosteriorMean(factor * alpha) for factor in (1, 0.7, 1.4)}
    study = pk.simulate(example.THETA, example.NOISE, rules=rules, backend="numpy")
    assert min(study.risk, key=study.risk.get) == "1"


def test_ascent_increases_the_oracle_ratio():
    example = importlib.import_module("least_favourable_signal")
    signals = {"initial": example.INITIAL_THETA, "final": example.find_least_favourable_signal()}
    study = pk.simulate(signals, 1.0, rules={"map": example.RULE}, backend="numpy")
    initial_ratio, final_ratio = study.ratio["map"]
    assert final_ratio > 1.3 * initial_ratio


def test_dask_matches_the_in_memory_result():
    pytest.importorskip("distributed")
    example = importlib.import_module("larger_than_memory")
    A = np.exp(-np.outer(np.linspace(0, 8, 40), np.linspace(0, 1, 10)))
    data = example.simulate_measurements(A, 16, 150)
    lazy = example.solve_lazily(A, data)
    assert lazy.estimate.chunks[0] == (8, 8)
    with example.start_local_cluster():
        result = lazy.compute()
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    expected = pk.solve(A, data.to_numpy())
    np.testing.assert_allclose(result.estimate, expected.estimate, atol=1e-9)
    np.testing.assert_allclose(result.stderr, expected.stderr, atol=1e-9)
