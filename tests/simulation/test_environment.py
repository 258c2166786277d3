"""A study under the limits and settings of its process."""

import json
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import pytest

import pinsker as pk
from pinsker._simulation import capacity

MAP = {"map": pk.rules.Map()}


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/job/step", "job/memory.max"), ("5:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_study_beyond_a_cgroup_limit_is_refused(tmp_path, monkeypatch, membership, limit_file):
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{membership}\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / limit_file).parent.mkdir(parents=True)
    (tmp_path / limit_file).write_text("700000000\n")
    monkeypatch.setattr(capacity, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(capacity, "_CGROUP_ROOT", tmp_path)
    with pytest.raises(MemoryError, match=r"0\.8 GB to keep the losses"):
        pk.simulate([1.0], rules=MAP, replications=10**8)


def test_a_native_sigterm_handler_is_restored():
    # Like that of `jax.distributed`, the handler of `faulthandler` is not a Python function.
    program = """
import faulthandler, signal, pinsker
faulthandler.register(signal.SIGTERM)
pinsker.simulate([1.0], replications=2, backend="numpy")
signal.raise_signal(signal.SIGTERM)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert b"most recent call first" in result.stderr


def test_debug_nans():
    with jax.debug_nans(True):
        study = pk.simulate([9.0, 8.0], 0.5, rules=MAP, replications=400)
    assert abs(study.risk["map"] - 0.5) < 4 * study.risk_se["map"]


def test_an_unlisted_member_is_refused_before_it_is_read(tmp_path):
    header = json.dumps({"format": "pinsker-study", "version": 2, "arrays": []}).encode()
    path = tmp_path / "study.npz"
    np.savez_compressed(path, header=np.frombuffer(header, np.uint8), extra=np.zeros(2**21))
    tracemalloc.start()
    with pytest.raises(ValueError, match="damaged"):
        pk.Study.load(path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2**20
