"""Columns of dates and times."""

import functools
import itertools
import re
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from pinsker._array import Array
from pinsker._cli.cells import is_missing, parse_number
from pinsker._cli.table import Column

_NANOSECONDS_PER_DAY = 86_400 * 10**9
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
# A two-digit year beside a numeric month is left to --date-format: 01/02/03 has three readings.
_DATE_FORMATS = [
    *(mark.join(("%Y", "%m", "%d")) for mark in "-/."),
    *(mark.join(("%d", "%m", "%Y")) for mark in "-/."),
    *(mark.join(("%m", "%d", "%Y")) for mark in "-/."),
    *("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %Y", "%B %Y"),
]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_ISO_8601 = "ISO 8601"


class Timestamp(NamedTuple):
    """A time, with the nanoseconds below the resolution of `datetime`."""

    time: datetime
    nanoseconds: int = 0


def is_time_column(column: Column) -> bool:
    """Return whether `column` starts with text, or consists of dates such as 20240131."""
    cells = [cell for cell in column.cells.values() if not is_missing(cell)]
    return all(map(_COMPACT_DATE.fullmatch, cells)) or parse_number(cells[0]) is None


def parse_time_column(column: Column, date_format: str | None) -> tuple[Array, Array]:
    """Return the (n,) days since the first time, and the (n,) local times as `datetime64`.

    Missing cells give NaN and NaT. If `date_format` is None, it is inferred from the cells.
    """
    cells = {line: cell for line, cell in column.cells.items() if not is_missing(cell)}
    if not cells:
        raise ValueError(f"The column {column.name!r} of {column.path} is empty.")
    timestamps = _parse_timestamps(column, cells, date_format)
    origin = next(iter(timestamps.values())).time
    days = dict.fromkeys(column.cells, np.nan)
    local_times: dict[int, datetime | None] = dict.fromkeys(column.cells)
    for line, (time, nanoseconds) in timestamps.items():
        if (time.tzinfo is None) != (origin.tzinfo is None):
            raise column.make_error(line, "but either all times or none must have a time zone")
        microseconds = (time - origin) // timedelta(microseconds=1)
        days[line] = (1000 * microseconds + nanoseconds) / _NANOSECONDS_PER_DAY
        local_times[line] = time.replace(tzinfo=None)
    return np.array(list(days.values())), np.array(list(local_times.values()), "datetime64[us]")


def _parse_timestamps(
    column: Column, cells: dict[int, str], date_format: str | None
) -> dict[int, Timestamp]:
    """Parse `cells` with `date_format`, or with the only known format that matches them all."""
    if date_format is not None:
        readings = {date_format: _parse_until_mismatch(cells, date_format)}
    else:
        readings = {_ISO_8601: _parse_until_mismatch(cells, _ISO_8601)}
        if len(readings[_ISO_8601]) < len(cells):
            formats = map("".join, itertools.product(_DATE_FORMATS, _TIME_FORMATS))
            readings |= {each: _parse_until_mismatch(cells, each) for each in formats}
    best_format = max(readings, key=lambda each: len(readings[each]))
    timestamps = readings[best_format]
    if len(timestamps) < len(cells):
        raise column.make_error(
            list(cells)[len(timestamps)],
            f"which is not a time in the format {best_format}; correct it, or pass --date-format, "
            "such as %d/%m/%y",
        )
    for other_format, others in readings.items():
        if len(others) == len(cells) and others != timestamps:
            raise column.make_error(
                next(line for line in cells if others[line] != timestamps[line]),
                f"which is ambiguous; pass --date-format '{best_format}' or '{other_format}'",
            )
    return timestamps


def _parse_until_mismatch(cells: dict[int, str], date_format: str) -> dict[int, Timestamp]:
    """Parse the cells that precede the first one that does not match `date_format`."""

    # In a long table, each group repeats the same times.
    @functools.cache
    def parse_cell(cell: str) -> Timestamp:
        if date_format == _ISO_8601:
            return _parse_iso_timestamp(cell)
        return Timestamp(datetime.strptime(cell, date_format))

    timestamps = {}
    for line, cell in cells.items():
        try:
            timestamps[line] = parse_cell(cell)
        except ValueError:
            break
    return timestamps


def _parse_iso_timestamp(cell: str) -> Timestamp:
    """Parse an ISO 8601 time to the nanosecond. A month stands for its first day."""
    text = re.sub(r"^(\d{4}-\d\d)$", r"\1-01", cell.replace("/", "-"))
    extra_digits = re.search(r"[.,]\d{6}(\d{1,3})", text)
    nanoseconds = int(extra_digits[1].ljust(3, "0")) if extra_digits else 0
    return Timestamp(datetime.fromisoformat(text.replace(" UTC", "Z")), nanoseconds)
