"""Each executor of the sweep, compared with the rules' filters on the same draws."""

import functools

import numpy as np
import pytest

import pinsker as pk
from pinsker._array import backends
from pinsker._simulation import plan
from pinsker._simulation.engines import jax_engine
from pinsker._simulation.sweep import pallas, selection
from pinsker.filters import Pinsker, Projection
from pinsker.rules import (
    Delta,
    ExponentialWeights,
    Map,
    PosteriorMean,
    RiskHull,
    UnbiasedRisk,
    sweeps,
)

DEFAULT_RULES = {"mean": PosteriorMean(), "map": Map(), "pinsker": UnbiasedRisk(Pinsker())}
ALL_RULES = DEFAULT_RULES | {
    "mean": PosteriorMean(0.3, 2.0),
    "truncated": PosteriorMean(truncate=True),
    "risk": UnbiasedRisk(Projection()),
    "weights": ExponentialWeights(Projection()),
    "hull": RiskHull(),
    "unsorted": UnbiasedRisk(Pinsker([30, 0.5, 7, 7.5, 2, 1e4], [0.7, 40])),
}


@pytest.fixture
def compare_with_filters(monkeypatch):
    """Return the function that gives a swept study, a filtered one, and the swept rules' names."""
    for name in ("_MIN_CPU_LANES", "_MIN_PALLAS_LANES", "_MIN_GPU_LANES"):
        monkeypatch.setattr(selection, name, 1)

    def run(*args, replications=300, **options):
        selections = []

        def record_selection(*arguments):
            selections.append(selection.select_sweep(*arguments))
            return selections[-1]

        simulate = functools.partial(pk.simulate, *args, replications=replications, **options)
        monkeypatch.setattr(plan, "select_sweep", record_selection)
        swept = simulate()
        monkeypatch.setattr(plan, "select_sweep", lambda *_: (None, []))
        return swept, simulate(), selections[-1][1]

    return run


@pytest.fixture(params=["default", "xla"])
def executor(request, monkeypatch):
    """On a card that supports Pallas, run the test with each executor."""
    if request.param == "xla":
        if not pallas.supports_pallas():
            pytest.skip("XLA is the default executor")
        monkeypatch.setattr(selection, "supports_pallas", lambda: False)


@pytest.fixture
def gpu_platform(monkeypatch):
    monkeypatch.setattr(backends, "get_platform", lambda x=None: "gpu")


@pytest.mark.usefixtures("executor")
def test_losses_and_choices_match_the_filters_on_a_grid(compare_with_filters):
    k = np.arange(1.0, 44)
    signals = {"decaying": 1 / k, "zero": 0 * k, "late": 1e4 * (k == 1) + 3 * (k == 43)}
    spectra = {"flat": k**0, "mild": (-1) ** k / k, "zeros": np.where(k % 7 == 1, 0, k**-0.5)}
    swept, filtered, names = compare_with_filters(
        signals, 0.05 * k**0.1, spectrum=spectra, rules=ALL_RULES, metrics=["choice"]
    )
    assert names == list(ALL_RULES)
    np.testing.assert_allclose(swept.losses, filtered.losses, rtol=1e-8)
    np.testing.assert_allclose(
        swept.statistics.differences[:3], filtered.statistics.differences[:3], 1e-6, 1e-12
    )
    np.testing.assert_allclose(swept.statistics.metrics.mean, filtered.statistics.metrics.mean)


@pytest.mark.usefixtures("executor")
@pytest.mark.parametrize("length", [1, 2, 1031])
def test_any_length_in_blocks_of_cases(compare_with_filters, length):
    theta = 1 / np.arange(1.0, length + 1)
    levels = np.geomspace(1, 1e-4, 5)[:, None]
    swept, filtered, names = compare_with_filters(theta, levels, replications=300, block_size=600)
    assert len(names) == 3
    np.testing.assert_allclose(swept.losses, filtered.losses, rtol=1e-8, atol=1e-16)


def test_cases_with_different_windows_keep_their_order(compare_with_filters):
    theta = 1 / np.arange(1.0, 1025)
    rules = {"map": Map()}
    swept, filtered, _ = compare_with_filters(theta, [[1e-4], [0.1], [1e-5]], rules=rules)
    assert swept.window.tolist() == [1024, 512, 1024]
    np.testing.assert_allclose(swept.losses, filtered.losses, rtol=1e-10)
    for case, y in enumerate(swept.data(5)):
        fit = pk.shrink(y, noise=swept.config.noise[case], rule=Map())
        assert swept.loss["map"][case, 5] == pytest.approx(np.sum((fit.estimate - theta) ** 2))


@pytest.mark.usefixtures("executor")
def test_control_variates_match_those_of_the_filters(compare_with_filters):
    k = np.arange(1.0, 22)
    swept, filtered, names = compare_with_filters(1 / k, [[0.1], [0.3]], control_variates=True)
    assert len(names) == 3
    np.testing.assert_allclose(swept.statistics.metrics, filtered.statistics.metrics, rtol=1e-6)


@pytest.mark.usefixtures("gpu_platform")
def test_other_rules_keep_their_filters_and_their_order(compare_with_filters):
    rules = {
        "delta": Delta(),
        "mean": PosteriorMean(),
        "raw": lambda y, noise: y,
        "pinsker": UnbiasedRisk(Pinsker([3, 9], [2])),
        "map": Map(),
    }
    swept, filtered, names = compare_with_filters(
        1 / np.arange(1.0, 17), 0.1, rules=rules, block_size=128
    )
    assert names == ["mean", "pinsker", "map"]
    np.testing.assert_allclose(swept.losses, filtered.losses, rtol=1e-9)


@pytest.mark.usefixtures("executor")
@pytest.mark.parametrize("length", [4096, 40_001])
def test_float32_is_accurate_for_huge_and_long_signals(monkeypatch, length):
    monkeypatch.setattr(selection, "_MIN_CPU_LANES", 1)
    monkeypatch.setattr(selection, "_MIN_PALLAS_LANES", 1)
    monkeypatch.setattr(selection, "_MIN_GPU_LANES", 1)
    k = np.arange(1.0, length + 1)
    # In the last signal the weight of late cut-offs underflows, and then becomes the largest.
    signals = np.float32([0 * k, 1e9 / k**4, 3 + 0 * k, 1e3 * (k < 4) + 1e5 * (k == 3001)])
    study = pk.simulate(signals, 1.0, rules=DEFAULT_RULES, replications=32, block_size=128)
    stream = study.config.stream
    xi = np.stack([stream.redraw(0, "jax", index, length, np.float32) for index in range(4)])
    theta = signals.astype(float)[:, None]
    for name, rule in DEFAULT_RULES.items():
        estimate = pk.shrink(theta + xi, noise=1.0, rule=rule).estimate
        expected = np.sum((estimate - theta) ** 2, axis=-1)
        np.testing.assert_allclose(study.loss[name][:, :4], expected, rtol=1e-4)


def test_invalid_rule_parameters_raise_the_error_of_the_filter():
    with pytest.raises(ValueError, match="`alpha` has shape"):
        pk.simulate([1.0, 0.5], rules={"map": Map(alpha=[0.1, 0.2])})


def test_a_wrong_sweep_is_reported_and_replaced_by_the_filters(compare_with_filters, monkeypatch):
    def finish_wrongly(self, state):
        return 1.0001 * state.loss, state.choice

    monkeypatch.setattr(sweeps.CutoffSelection, "finish", finish_wrongly)
    monkeypatch.setattr(jax_engine, "_build_program", jax_engine._build_program.__wrapped__)
    rules = {"mean": PosteriorMean(), "map": Map()}
    with pytest.warns(pk.DataWarning, match=r"disagrees with the filters of \['map'\]"):
        swept, filtered, _ = compare_with_filters(
            [2.0, 1.0, 0.5], 1.0, rules=rules, replications=None, precision=0.02
        )
    assert swept.replications > 1024
    np.testing.assert_array_equal(swept.losses, filtered.losses)


def test_pallas_kernel_in_the_interpreter(compare_with_filters, monkeypatch):
    from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams
    from jax.experimental.pallas import mosaic_gpu

    interpreted = functools.partial(mosaic_gpu.kernel, interpret=InterpretGPUParams())
    monkeypatch.setattr(mosaic_gpu, "kernel", interpreted)
    monkeypatch.setattr(selection, "run_xla_sweep", pallas.run_pallas_sweep)
    monkeypatch.setattr(plan, "compute_capacity", lambda *_: 384)
    if backends.get_platform() != "cpu":
        pytest.skip("the other tests run the kernel itself")
    rules = DEFAULT_RULES | {"pinsker": UnbiasedRisk(Pinsker([1.5, 2.5, 9], [1, 2]))}
    swept, filtered, _ = compare_with_filters(
        [2.0, 1.0, 0.5], [[1.0], [0.3]], rules=rules, metrics=["choice"], replications=200
    )
    np.testing.assert_allclose(swept.losses, filtered.losses, rtol=1e-9)
    np.testing.assert_array_equal(swept.statistics.cutoff_counts, filtered.statistics.cutoff_counts)


@pytest.mark.filterwarnings("ignore:Replications failed")
def test_statistics_on_the_device_match_those_on_the_host(monkeypatch):
    studies = []
    for platform in ("cpu", "gpu"):
        monkeypatch.setattr(backends, "get_platform", lambda x=None, platform=platform: platform)
        studies.append(
            pk.simulate(
                np.float32([3, 1, 0.2, 0]),
                [[0.5], [1e-3]],
                rules={"map": Map(), "failing": lambda y, noise: y / (y[3] > 0)},
                metrics=["choice"],
                keep_losses=False,
                replications=300,
            )
        )
    host, device = studies
    assert 100 < device.failures["failing"][0] < 200
    np.testing.assert_allclose(device.statistics.metrics, host.statistics.metrics, rtol=1e-4)
    np.testing.assert_array_equal(device.statistics.cutoff_counts, host.statistics.cutoff_counts)
    np.testing.assert_allclose(device.quantile(0.9)["map"], host.quantile(0.9)["map"], rtol=1e-3)


def test_oracles_and_windows_of_a_large_grid_are_computed_on_the_device(monkeypatch):
    theta = np.arange(1.0, 1025) ** -np.linspace(0.1, 2, 130)[:, None]
    options = {"rules": {"map": Map()}, "replications": 2}
    host = pk.simulate(theta, 0.05, backend="numpy", **options)
    monkeypatch.setattr(backends, "get_platform", lambda x=None: "gpu")
    device = pk.simulate(theta, 0.05, **options)
    assert set(device.window) == {512, 1024}
    np.testing.assert_array_equal(device.window, host.window)
    np.testing.assert_allclose(device.oracle_risk, host.oracle_risk, rtol=1e-12)


def test_a_subclass_does_not_inherit_the_sweep():
    assert PosteriorMean().supports_sweep
    assert not Delta().supports_sweep
