"""Validation and atomic writing of output files."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pinsker._simulation.archive import open_atomically


def check_output_paths(outputs: Iterable[Path | None], inputs: Iterable[str | Path]) -> None:
    """Raise ValueError if an output is not writable, or is also an input or another output."""
    used_paths = list(map(Path, inputs))
    for path in filter(None, outputs):
        directory = path.resolve().parent
        if path.is_dir():
            raise ValueError(f"The output {path} is a directory; pass a file name.")
        if not path.exists() and not directory.is_dir():
            raise ValueError(f"The directory of the output {path} does not exist; create it.")
        if path.exists() and not os.access(path, os.W_OK):
            raise ValueError(f"The output {path} is read-only.")
        if not _is_special_file(path) and not os.access(directory, os.W_OK):
            raise ValueError(f"The directory of the output {path} is read-only.")
        if any(_is_same_file(path, other) for other in used_paths):
            raise ValueError(f"{path} is named twice, and would be overwritten; use another name.")
        used_paths.append(path)


def _is_same_file(first: Path, second: Path) -> bool:
    both_exist = first.exists() and second.exists()
    return first.samefile(second) if both_exist else first.resolve() == second.resolve()


def _is_special_file(path: Path) -> bool:
    """Return whether `path` is a pipe or a device, which cannot be replaced by renaming."""
    return path.exists() and not path.is_file()


def write_output(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically: after a failure, the previous file is intact."""
    if _is_special_file(path):
        path.write_bytes(content)
        return
    try:
        with open_atomically(path) as file:
            file.write(content)
    except OSError as error:
        raise OSError(f"Writing {path} failed, and it is unchanged: {error.strerror}.") from None


def check_plot_path(path: Path) -> None:
    """Raise an error unless matplotlib is installed and supports the extension of `path`."""
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError:
        raise ImportError('--plot needs matplotlib; run `pip install "pinsker[plot]"`.') from None
    extensions = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in extensions:
        raise ValueError(
            f"--plot: unsupported file extension {path.suffix!r}; expected one of "
            f"{', '.join(extensions)}."
        )


def write_figure(path: Path, figure: Any) -> None:
    """Write a matplotlib figure atomically, in the format that the extension of `path` names."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:].lower(), dpi=150, bbox_inches="tight")
    write_output(path, buffer.getvalue())
