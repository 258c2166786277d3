import shutil
from pathlib import Path

import numpy as np
import pytest

import pinsker as pk
from pinsker._simulation import archive
from pinsker._simulation.statistics import RunningStatistics

K = np.arange(1.0, 2049)
# With a precision to reach, a study takes several launches on any device.
OPTIONS = {"theta": 1 / K[:16], "rules": {"map": pk.rules.Map()}, "precision": 0.003}


def test_a_saved_study_loads_unchanged(tmp_path):
    signals = {"=α,β": 1 / K[:8], "b": K[:8] ** -2}
    study = pk.simulate(
        signals,
        0.1,
        spectrum=1 / K[:8],
        metrics=["choice"],
        replications=50,
        rules=OPTIONS["rules"],
    )
    study.save(tmp_path / "study")
    loaded = pk.Study.load(tmp_path / "study")
    assert loaded.records() == study.records()
    np.testing.assert_array_equal(loaded.loss["map"], study.loss["map"])
    np.testing.assert_array_equal(loaded.data(7), study.data(7))
    np.testing.assert_array_equal(
        loaded.cutoff_distribution("map"), study.cutoff_distribution("map")
    )


def test_format_version_1_still_opens():
    study = pk.Study.load(Path(__file__).with_name("study-v1.npz"))
    theta = 1 / K[:8]
    assert (study.rules, study.replications, study.oracle_cutoff) == (["map"], 20, 8)
    assert study.risk["map"] == pytest.approx(study.loss["map"].mean())
    fit = pk.shrink(study.data(3), noise=0.1, rule=pk.rules.Map())
    assert study.loss["map"][3] == pytest.approx(np.sum((fit.estimate - theta) ** 2))
    assert study.cutoff_distribution("map").value.sum() == pytest.approx(1)


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    path = shutil.copy(Path(__file__).with_name("checkpoint-v1-unchanged.npz"), tmp_path)
    rules = {"mean": pk.rules.PosteriorMean(), "hull": pk.rules.RiskHull()}
    options = {"spectrum": 1 / K[:8], "rules": rules, "replications": 20, "backend": "numpy"}
    assert pk.Study.load(path).replications == 20
    resumed = pk.simulate(1 / K[:8], 0.1, checkpoint=path, **options)
    assert resumed.risk == pytest.approx(pk.simulate(1 / K[:8], 0.1, **options).risk)


def test_a_checkpoint_of_format_1_resumes_with_its_own_draws(tmp_path):
    path = shutil.copy(Path(__file__).with_name("checkpoint-v1-jax.npz"), tmp_path)
    assert pk.Study.load(path).replications == 1024
    rules = {"mean": pk.rules.PosteriorMean()}
    pk.simulate(1 / K[:8], 0.1, rules=rules, precision=0.01, checkpoint=path)
    study = pk.Study.load(path)
    # These are what version 0.2.0 gives without the interruption.
    assert (study.replications, study.risk["mean"]) == (4096, pytest.approx(0.07954685751314, 1e-9))
    assert study.data(3000)[:2] == pytest.approx([0.96923838679781, 0.44881959831795], 1e-12)


def test_a_checkpoint_of_a_rule_that_has_changed_loads_but_does_not_resume(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("checkpoint-v1.npz"), tmp_path))
    rules = {"evidence": pk.rules.Evidence(), "hull": pk.rules.RiskHull()}
    stored = path.read_bytes()
    options = {"spectrum": 1 / K[:8], "rules": rules, "replications": 20, "backend": "numpy"}
    with pytest.raises(ValueError, match="a release in which 'evidence' gave other results"):
        pk.simulate(1 / K[:8], 0.1, checkpoint=path, **options)
    assert path.read_bytes() == stored
    study = pk.Study.load(path)
    assert study.risk["evidence"] == pytest.approx(study.loss["evidence"].mean())


def test_ctrl_c_saves_completed_replications_and_the_study_resumes(tmp_path, monkeypatch):
    add = RunningStatistics.add
    path = tmp_path / "study.npz"

    def add_once(self, *arguments):
        if self.replication_count:
            raise KeyboardInterrupt
        return add(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(RunningStatistics, "add", add_once)
        with pytest.raises(pk.Interrupted) as interruption:
            pk.simulate(**OPTIONS, checkpoint=path)
    assert 0 < interruption.value.study.replications == pk.Study.load(path).replications
    resumed, uninterrupted = pk.simulate(**OPTIONS, checkpoint=path), pk.simulate(**OPTIONS)
    assert interruption.value.study.replications < uninterrupted.replications
    np.testing.assert_array_equal(resumed.loss["map"], uninterrupted.loss["map"])
    assert resumed.records() == uninterrupted.records() == pk.Study.load(path).records()


SMALL = {
    "theta": 1 / K[:8],
    "rules": {"map": pk.rules.Map(), "own": lambda y, noise: y},
    "replications": 20,
    "backend": "numpy",
}


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"noise": 0.02},
        {"theta": 2 / K[:8]},
        {"replications": 10},
        {"spectrum": np.ones(8)},
        {"distribution": "laplace"},
        {"rules": SMALL["rules"] | {"map": pk.rules.Map(alpha=0.2256)}},
        {"rules": SMALL["rules"] | {"own": lambda y, noise: 0.999 * y}},
    ],
)
def test_another_study_is_refused_and_unmodified(tmp_path, change):
    path = tmp_path / "study.npz"
    pk.simulate(**SMALL, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="belongs to a study with different"):
        pk.simulate(**SMALL | change, checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b"notes",
        lambda b: b[: len(b) // 2],
        lambda b: b[:300] + b"\x07" + b[301:],
    ],
)
def test_a_damaged_file_is_refused_and_unmodified(tmp_path, damage):
    path = tmp_path / "study.npz"
    pk.simulate(**SMALL).save(path)
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        pk.simulate(**SMALL, checkpoint=path)
    assert path.read_bytes() == damaged


def test_a_saved_study_serves_as_its_checkpoint(tmp_path):
    study = pk.simulate(**SMALL)
    study.save(tmp_path / "study.npz")
    assert pk.simulate(**SMALL, checkpoint=tmp_path / "study.npz").records() == study.records()


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    archive.write_archive(tmp_path / "study", {"version": 99}, {})
    with pytest.raises(ValueError, match="upgrade pinsker"):
        pk.Study.load(tmp_path / "study")


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    study = pk.simulate(**SMALL)
    path = tmp_path / "study.npz"
    path.write_text("old")

    def raise_disk_full(descriptor):
        raise OSError("no space")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        study.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_two_studies_cannot_share_a_file(tmp_path):
    def start_second_study(y, noise):
        return pk.simulate(y, backend="numpy", checkpoint=tmp_path / "study")

    with pytest.raises(ValueError, match="Another study is writing"):
        pk.simulate(
            [1.0], rules={"f": start_second_study}, backend="numpy", checkpoint=tmp_path / "study"
        )


def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    target = tmp_path / "target"
    link = tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    pk.simulate([1.0], backend="numpy", replications=3).save(link)
    assert link.is_symlink()
    assert (target.stat().st_mode & 0o777, pk.Study.load(target).replications) == (0o600, 3)


def test_format_version_2_still_opens():
    data = pk.Study.load(Path(__file__).with_name("study-v2.npz")).to_xarray()
    cell = data.sel(spectrum="mild", signal="fixed", rule="map")
    assert [cell.risk, cell.oracle_risk] == pytest.approx([0.352761356, 0.173534084])
    assert cell.coverage_by_coordinate.shape == (5,)
