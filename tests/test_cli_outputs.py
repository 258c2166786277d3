"""The output files of both commands are validated first and replaced atomically."""

import errno
import os
import stat

import pytest

from pinsker._cli import main
from pinsker._cli.outputs import write_output

TABLE = "y\n1\n0.5\n0.4\n0.1\n0.2\n"
SMOOTH = ["smooth", "input.csv", "--y", "y"]
SIMULATE = ["simulate", "--signal", "input.csv", "--backend", "numpy", "--replications", "20"]
OUTPUT_OPTIONS = [
    [*SMOOTH, "--output"],
    [*SMOOTH, "--plot"],
    [*SIMULATE, "--json"],
    [*SIMULATE, "--plot"],
]
for_each_output = pytest.mark.parametrize(
    "command", OUTPUT_OPTIONS, ids=lambda command: command[0] + command[-1]
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "input.csv").write_text(TABLE)


@for_each_output
def test_failed_write_keeps_the_previous_file(command, tmp_path, monkeypatch, capsys):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "output.svg").write_text("previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(SystemExit, match="2"):
        main([*command, "output.svg"])
    captured = capsys.readouterr()
    assert "output.svg failed, and it is unchanged: No space left" in captured.err
    assert command[0] == "smooth" or "20 replications" in captured.out
    assert (tmp_path / "output.svg").read_text() == "previous"
    assert sorted(os.listdir()) == ["input.csv", "output.svg"]


@for_each_output
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("./input.csv", "would be overwritten"),
        ("link.png", "would be overwritten"),
        (".", "is a directory"),
        ("absent/output.png", "does not exist"),
    ],
)
def test_invalid_output_path_is_rejected(command, path, message, tmp_path, capsys):
    os.link("input.csv", "link.png")
    with pytest.raises(SystemExit, match="2"):
        main([*command, path])
    assert message in capsys.readouterr().err
    assert (tmp_path / "input.csv").read_text() == TABLE


def test_json_does_not_overwrite_the_checkpoint(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*SIMULATE, "--json", "study.npz", "--checkpoint", "study.npz"])
    assert "would be overwritten" in capsys.readouterr().err


@pytest.mark.parametrize("command", [SMOOTH, SIMULATE])
def test_unsupported_plot_extension_is_rejected_first(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*command, "--plot", "figure.docx"])
    captured = capsys.readouterr()
    assert "unsupported file extension '.docx'" in captured.err
    assert not captured.out


def test_write_keeps_symlink_and_permissions(tmp_path):
    target = tmp_path / "input.csv"
    target.chmod(0o600)
    (link := tmp_path / "link.csv").symlink_to(target)
    write_output(link, b"new")
    assert link.is_symlink()
    assert target.read_bytes() == b"new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_write_to_a_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_output(path, b"new")
        assert pipe.read() == b"new"
