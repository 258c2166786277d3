"""Save a running study, and resume it."""

import dataclasses
import operator
import os
import time
from functools import cached_property
from pathlib import Path

import numpy as np

from pinsker._simulation import archive
from pinsker._simulation.study import Study

_CONFIG_FIELDS = ("theta", "noise", "spectrum", "signal_names", "spectrum_names", "seed", "backend")
# These may grow, derive from other entries, or depend on the machine.
_UNCOMPARED_ENTRIES = {
    "replications",
    "precision",
    "window",
    "window_bound",
    "cutoff_rules",
    "traces",
}


class Checkpoint:
    """A locked file that is saved at most every `interval` seconds and a tenth of the time."""

    def __init__(self, path: str | os.PathLike[str], interval: float, is_writer: bool) -> None:
        self._path = Path(path).resolve()
        self._interval = interval
        self._is_writer = is_writer
        self._next_save_time = 0.0
        if not self._path.parent.is_dir():
            raise FileNotFoundError(
                f"`checkpoint` is in {self._path.parent}; create that directory."
            )

    def __enter__(self) -> "Checkpoint":
        """Acquire the lock, and remove the temporary files of killed writes."""
        from filelock import FileLock, Timeout

        self._lock = FileLock(self._path.with_name(f".{self._path.name}.lock"), blocking=False)
        if self._is_writer:
            try:
                self._lock.acquire()
            except Timeout:
                raise ValueError(
                    f"Another study is writing {self._path}; use another path."
                ) from None
            archive.remove_temporary_files(self._path)
        return self

    def __exit__(self, *_: object) -> None:
        # The lock file stays: after an unlink, two studies could lock different files of one name.
        if self._is_writer:
            self._lock.release()

    @cached_property
    def saved(self) -> Study | None:
        """The study that the file held when it was first read, if it existed."""
        return Study.load(self._path) if self._path.exists() else None

    def resume(self, fresh: Study) -> Study:
        """Return `fresh` with the saved replications. Raise if the file holds another study.

        `fresh` may ask for more replications, or for another precision.
        """
        if (saved := self.saved) is None:
            return fresh
        if revised := _list_revised_rules(saved, fresh):
            raise ValueError(
                f"{self._path} was made by a release in which {', '.join(revised)} gave other "
                "results, so it cannot be resumed. `Study.load` still opens it; use another path."
            )
        if differences := _list_differences(saved, fresh):
            raise ValueError(
                f"{self._path} belongs to a study with different {', '.join(differences)}; "
                "rename or delete it, or use another path."
            )
        return dataclasses.replace(fresh, statistics=saved.statistics, losses=saved.losses)

    def save(self, study: Study, *, force: bool = False) -> None:
        """Save `study` if the interval has passed, or if `force` is set."""
        start = time.monotonic()
        # A study that runs its replications again, for a further rule, first has to catch up.
        is_behind = self.saved is not None and study.replications < self.saved.replications
        if self._is_writer and not is_behind and (force or start >= self._next_save_time):
            study.save(self._path)
            self._next_save_time = start + max(self._interval, 10 * (time.monotonic() - start))


def _list_revised_rules(saved: Study, fresh: Study) -> list[str]:
    """Return the quoted names of the rules whose revisions differ between the studies."""
    if saved.description["estimate_noise"] != fresh.description["estimate_noise"]:
        return []
    old, new = (
        {name: text.partition(" revision ")[2] for name, text in definitions.items()}
        for definitions in (saved.description["definitions"], fresh.description["definitions"])
    )
    return [repr(name) for name in new if old.get(name, new[name]) != new[name]]


def _list_differences(saved: Study, fresh: Study) -> list[str]:
    """Return the names of the arguments in which the studies differ."""
    names = [
        name
        for name in _CONFIG_FIELDS
        if not np.array_equal(getattr(saved.config, name), getattr(fresh.config, name))
    ]
    designs = (study.config.design for study in (saved, fresh))
    if operator.ne(*(design and (design.kind, design.values.tolist()) for design in designs)):
        names.append("matrix, x or psf")
    if saved.replications > fresh.description["replications"]:
        names.append(f"replications ({saved.replications:,} are done)")
    # An older format lacks some entries.
    entries = saved.description.keys() & fresh.description.keys() - _UNCOMPARED_ENTRIES
    names += [
        name
        for name, value in fresh.description.items()
        if name in entries and saved.description[name] != value
    ]
    traces = [study.description.get("traces", {}) for study in (saved, fresh)]
    if any(traces[0][key] != traces[1][key] for key in traces[0].keys() & traces[1].keys()):
        names.append("traced functions")
    if names:
        return names
    if not np.allclose(saved.oracle_risks, fresh.oracle_risks, 1e-6, 0):
        return ["oracle"]
    rtol = np.sqrt(np.finfo(fresh.config.theta.dtype).eps)
    if not np.allclose(saved.reference_losses, fresh.reference_losses, rtol, 0, equal_nan=True):
        return ["results (a function, the distribution or the library's draws have changed)"]
    return []
