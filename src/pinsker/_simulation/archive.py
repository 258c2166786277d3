"""The container of a stored study: a NumPy archive with a JSON header, and no pickle."""

import contextlib
import glob
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pinsker._array import Array

FORMAT = "pinsker-study"
VERSION = 3


@contextlib.contextmanager
def open_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` on success, so that a crash leaves the old or the new."""
    path = Path(path).resolve()
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_temporary_files(path: Path) -> None:
    """Remove the temporary files that killed writes of `path` left."""
    for temporary in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}"):
        temporary.unlink()


def write_archive(
    path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Any]
) -> None:
    """Write the JSON values of `header` and the named `arrays`, atomically."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **header, "arrays": list(arrays)})
    with open_atomically(path) as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_archive(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and the arrays. Raise ValueError for a damaged or a newer file."""
    with Path(path).open("rb") as file:
        try:
            header, arrays = _read_members(file)
        # A damaged archive raises many kinds of exception, depending on the damaged bytes.
        except Exception as error:
            raise ValueError(
                f"{path} is damaged, or is not a study; rename or delete it, or use another path."
            ) from error
    if header["version"] > VERSION:
        raise ValueError(f"{path} has format version {header['version']}; upgrade pinsker.")
    return header, arrays


def _read_members(file: BinaryIO) -> tuple[dict[str, Any], dict[str, Array]]:
    with np.lib.npyio.NpzFile(file) as members:
        assert members.zip is not None
        # A study is not compressed. The members are listed before any large one is allocated.
        if members.zip.getinfo("header.npy").file_size > os.fstat(file.fileno()).st_size:
            raise zipfile.BadZipFile("the header is larger than the file")
        header = json.loads(members["header"].tobytes())
        if header["format"] != FORMAT:
            raise zipfile.BadZipFile("another format")
        if header["version"] > VERSION:
            return header, {}
        if set(members) != {"header", *header["arrays"]} or members.zip.testzip():
            raise zipfile.BadZipFile("unlisted members or a wrong checksum")
        return header, {name: members[name] for name in header["arrays"]}
