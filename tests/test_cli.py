"""`pinsker simulate`: options, multiple devices and processes, and signal handling."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import pinsker as pk
from pinsker._cli import main
from pinsker._simulation.engines.devices import describe_devices

SMALL_STUDY = ["--length", "64", "--replications", "1001", "--rules", "map", "posterior-mean"]
# Ten launches, so that the study cannot end before a signal reaches it.
LONG_STUDY = ["--length", "2048", "--replications", "3e5", "--rules", "map"]


# By default, the processes would exchange results on the address of the host's name.
LOOPBACK_LAUNCHER = """
import functools, runpy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
from jaxlib.xla_client import _xla
gloo = _xla.make_gloo_tcp_collectives
_xla.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
runpy.run_module("pinsker", run_name="__main__")
"""


def start_simulation(*arguments, device_count=1):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(device_count)}
    command = [sys.executable, "-c", LOOPBACK_LAUNCHER, "simulate", "--json", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def wait_for_json(process, expected_status=0):
    try:
        output = process.communicate(timeout=200)[0]
    finally:
        process.kill()
    assert process.returncode == expected_status
    return json.loads(output[output.index("{") :]) if "{" in output else None


@pytest.fixture(scope="module")
def single_device_results():
    return wait_for_json(start_simulation(*SMALL_STUDY))


def assert_same_results(study, expected):
    assert study["results"] == [
        {
            key: pytest.approx(value, rel=1e-10) if isinstance(value, float) else value
            for key, value in row.items()
        }
        for row in expected["results"]
    ]


def test_default_study_prints_a_table(capsys):
    assert main(["simulate"]) == 0
    heading, columns, *rows = capsys.readouterr().out.splitlines()
    assert heading == f"10,000 replications on {describe_devices('jax')}"
    assert columns.split()[:3] == ["rule", "risk", "ratio"]
    assert [row.split()[0] for row in rows] == ["posterior-mean", "map", "pinsker"]


@pytest.mark.parametrize("noise", [["0.1"], ["0.1", "0.01"]])
def test_signal_file_and_plot(tmp_path, capsys, noise):
    np.savetxt(tmp_path / "$a^.txt", theta := 1 / np.arange(1.0, 9))
    options = ["--signal", str(tmp_path / "$a^.txt"), "--plot", str(tmp_path / "plot.png")]
    main(["simulate", *options, "--noise", *noise, "--backend", "numpy", "--json", *SMALL_STUDY])
    expected = pk.simulate(theta, 0.1, replications=1001, backend="numpy").risk["map"]
    assert json.loads(capsys.readouterr().out)["results"][0]["risk"] == pytest.approx(expected)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--noise", "-1"], "`noise` must be positive"),
        (["--signal", "wave"], "power:P"),
        (["--signal", "power:x"], "The parameter of power:x is not a number"),
        (["--processes", "2"], "all three"),
        (["--rules", "nothing"], "unknown rule 'nothing'"),
    ],
)
def test_invalid_arguments_exit_with_a_message(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(["simulate", *arguments])
    assert message in capsys.readouterr().err


def test_study_options_reach_simulate(capsys):
    options = ["--metrics", "contraction", "--contraction-factor", "1.2", "--control-variates"]
    main(["simulate", *SMALL_STUDY, *options, "--backend", "numpy", "--json"])
    study = pk.simulate(
        1 / np.arange(1.0, 65),
        rules={"map": pk.rules.Map(), "mean": pk.rules.PosteriorMean()},
        replications=1001,
        metrics=["contraction"],
        contraction_factor=1.2,
        control_variates=True,
        backend="numpy",
    )
    actual = json.loads(capsys.readouterr().out)["results"][1]
    assert actual["risk_se"] == pytest.approx(study.risk_se["mean"])
    assert actual["contraction"] == pytest.approx(study.metric("contraction")["mean"].value)


def test_four_devices_match_one_device(single_device_results):
    study = wait_for_json(start_simulation(*SMALL_STUDY, device_count=4))
    assert single_device_results["device"] == "CPU"
    assert study["device"] == "4 × CPU"
    assert study["shares"] == [251, 251, 251, 248]
    assert_same_results(study, single_device_results)


def test_two_processes_match_one_process(single_device_results, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    cluster = ["--coordinator", address, "--processes", 2, "--checkpoint", tmp_path / "study.npz"]
    first, second = (
        start_simulation(*SMALL_STUDY, *cluster, "--process-id", index) for index in (0, 1)
    )
    try:
        study = wait_for_json(first)
        second_output = wait_for_json(second)
    finally:
        second.kill()
    assert second_output is None
    assert study["shares"] == [501, 500]
    assert_same_results(study, single_device_results)
    assert pk.Study.load(tmp_path / "study.npz").replications == 1001


def test_sigterm_saves_and_stops_two_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    path = tmp_path / "study.npz"
    cluster = ["--coordinator", address, "--processes", 2, "--checkpoint", path, "--no-losses"]
    processes = [
        start_simulation(*LONG_STUDY, "--replications", 1e9, *cluster, "--process-id", k)
        for k in (0, 1)
    ]
    try:
        while processes[0].poll() is None and not path.exists():
            time.sleep(0.01)
        processes[1].terminate()
        assert (
            wait_for_json(processes[0], expected_status=130)["replications"]
            == pk.Study.load(path).replications
        )
        processes[1].communicate(timeout=60)
    finally:
        for process in processes:
            process.kill()


def test_custom_rule_on_an_ascii_console(tmp_path):
    (tmp_path / "custom.py").write_text("def half(y, noise):\n    return y / 2\n")
    arguments = ["simulate", "--backend", "numpy", "--replications", "20", "--json"]
    command = [sys.executable, "-m", "pinsker", *arguments, "out.json", "--rules", "custom.py:half"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True)
    assert b"custom.py:half" in result.stdout
    (row,) = json.loads((tmp_path / "out.json").read_text())["results"]
    assert row["risk"] == pytest.approx((np.pi**2 / 6 + 1024e-4) / 4, rel=0.02)


def test_checkpoint_survives_sigkill_sigterm_and_sigint(tmp_path):
    path = tmp_path / "study.npz"

    def stop_after_progress(signal_number):
        initial_count = pk.Study.load(path).replications if path.exists() else 0
        process = start_simulation(*LONG_STUDY, "--checkpoint", path, "--checkpoint-interval", 0)
        while process.poll() is None and not (
            path.exists() and pk.Study.load(path).replications > initial_count
        ):
            time.sleep(0.01)
        process.send_signal(signal_number)
        return process

    wait_for_json(stop_after_progress(signal.SIGKILL), expected_status=-signal.SIGKILL)
    (tmp_path / f".study.npz.{'0' * 32}").touch()
    wait_for_json(stop_after_progress(signal.SIGTERM), expected_status=130)
    assert {each.name for each in tmp_path.iterdir()} == {"study.npz", ".study.npz.lock"}
    partial = wait_for_json(stop_after_progress(signal.SIGINT), expected_status=130)
    assert 0 < partial["replications"] == pk.Study.load(path).replications < 300_000
    assert wait_for_json(start_simulation(*LONG_STUDY, "--checkpoint", path)) == wait_for_json(
        start_simulation(*LONG_STUDY)
    )
