"""The reader and the writer of delimited text, for both commands."""

import argparse
import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pinsker._cli.cells import DECIMAL_MARKS, escape_formula

# In order of precedence: commas and spaces also occur inside numbers.
DELIMITERS = ";\t|,"
_SAMPLE_ROW_COUNT = 1000
# A spreadsheet's error values, such as #N/A and ####, have no lower case and are not comments.
_COMMENT = re.compile(r"(?:^\s*|\s+)(?:#(?: |$)|#+ ?[A-Z]?[a-z]).*")

Rows = dict[int, list[str]]
"""Rows of cells, by the number of the line on which each starts."""


class Column(NamedTuple):
    """The cells of one column, by line number."""

    path: Path
    name: str
    cells: dict[int, str]

    def make_error(self, line: int, reason: str) -> ValueError:
        """Return an error that locates and quotes the cell on `line`, followed by `reason`."""
        return ValueError(
            f"Line {line} of {self.path} has {self.cells[line]!r} in column {self.name!r}, "
            f"{reason}."
        )


@dataclass(frozen=True)
class Table:
    """The cells of a file as text. Every row is as wide as the header."""

    path: Path
    delimiter: str
    header: list[str]
    """Empty strings if the file has no header."""
    rows: Rows

    def get_column(self, index: int) -> Column:
        """Return the column at `index`. An unnamed one is named by its position, from 1."""
        cells = {line: row[index].strip() for line, row in self.rows.items()}
        return Column(self.path, self.header[index].strip() or str(index + 1), cells)

    def find_column(self, name: str) -> Column:
        """Return the only column called `name`, ignoring case and white space."""
        names = list(map(normalise_name, self.header))
        if names.count(normalise_name(name)) > 1:
            raise ValueError(
                f"Several columns of {self.path} are named {name!r}; rename all but one."
            )
        return self.get_column(names.index(normalise_name(name)))

    def drop_blank_rows(self) -> "Table":
        """Return the table without the rows whose cells are all empty."""
        rows = {line: row for line, row in self.rows.items() if not is_blank(row)}
        return Table(self.path, self.delimiter, self.header, rows)

    def format_with_columns(self, columns: dict[str, list[str]], decimal_mark: str) -> str:
        """Return the table as delimited text, with the formatted `columns` appended."""
        is_clash = len(self.header) == 1 and decimal_mark == self.delimiter
        buffer = io.StringIO()
        writer = csv.writer(
            buffer, delimiter=";" if is_clash else self.delimiter, lineterminator="\n"
        )
        writer.writerow(map(escape_formula, [*self.header, *columns]))
        for row, *cells in zip(self.rows.values(), *columns.values(), strict=True):
            writer.writerow([*map(escape_formula, row), *cells])
        return buffer.getvalue()


def add_table_arguments(add_argument: Callable[..., argparse.Action]) -> None:
    """Add the options that control how text files are read."""
    add_argument("--decimal", choices=DECIMAL_MARKS, help="the decimal mark (default: inferred)")
    add_argument("--encoding", default="utf-8-sig", help="such as cp1252 (default: UTF-8)")


def normalise_name(name: str) -> str:
    """Return a column name in the form in which names are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_blank(row: Sequence[str]) -> bool:
    """Return whether every cell of `row` is empty or white space."""
    return not "".join(row).strip()


def read_table(
    path: Path,
    encoding: str,
    find_header: Callable[[Rows], int | None],
    *,
    delimiters: str = DELIMITERS,
    strip_comments: bool = False,
) -> Table:
    """Read a delimited text file.

    `find_header` takes the first rows, as split by one of `delimiters`. It returns the line number
    of the header, 0 if the data start without one, or None if the rows hold no table. Lines above
    the header are skipped. Malformed quoting and rows wider than the header raise ValueError.
    """
    lines = _read_lines(path, encoding, strip_comments)
    delimiter, header_line = _detect_layout(lines, find_header, delimiters)
    rows: Rows = {}
    table_lines = {line: text for line, text in lines.items() if line >= header_line}
    for line, row in _iterate_rows(table_lines, delimiter):
        if isinstance(row, csv.Error):
            raise ValueError(
                f"Line {line} of {path} starts a row with an unbalanced quote ({row}); enclose "
                "the cell in quotes, and double the quotes inside it."
            )
        rows[line] = row
    while rows and is_blank(rows[next(reversed(rows))]):
        rows.popitem()
    if header_line:
        header = rows.pop(header_line)
    else:
        rows = dict(itertools.dropwhile(lambda item: is_blank(item[1]), rows.items()))
        header = [""] * len(next(iter(rows.values()), []))
    return Table(path, delimiter, header, _pad_rows(path, rows, len(header)))


def _read_lines(path: Path, encoding: str, strip_comments: bool) -> dict[int, str]:
    """Return the lines of a file by line number, optionally without `#` comments."""
    try:
        text = path.read_text(encoding)
    except (UnicodeError, LookupError):
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text; save it as CSV UTF-8, or pass "
            "--encoding, such as cp1252 or utf-16."
        ) from None
    lines = dict(enumerate(io.StringIO(text), 1))
    if not strip_comments:
        return lines
    return {
        line: _COMMENT.sub("", text) for line, text in lines.items() if not _COMMENT.match(text)
    }


def _iterate_rows(
    lines: dict[int, str], delimiter: str
) -> Iterator[tuple[int, list[str] | csv.Error]]:
    """Yield the first line number of each row, with its cells or the error in its quoting."""
    line_numbers = list(lines)
    reader = csv.reader(lines.values(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while reader.line_num < len(line_numbers):
        line = line_numbers[reader.line_num]
        try:
            yield line, next(reader)
        except csv.Error as error:
            yield line, error


def _detect_layout(
    lines: dict[int, str], find_header: Callable[[Rows], int | None], delimiters: str
) -> tuple[str, int]:
    """Return the first delimiter that splits both the header and the data, and the header's line.

    If none does, the table has one column.
    """
    header_lines = {}
    for delimiter in delimiters:
        first_rows = itertools.islice(_iterate_rows(lines, delimiter), _SAMPLE_ROW_COUNT)
        sample = {line: row for line, row in first_rows if isinstance(row, list)}
        header_line = find_header(sample)
        if header_line is None:
            continue
        header_lines[delimiter] = header_line
        widths = [len(r) for line, r in sample.items() if line >= header_line and not is_blank(r)]
        if widths and widths[0] > 1 and max(widths[1:], default=2) > 1:
            return delimiter, header_line
    if not header_lines:
        first_line = next((text.strip() for text in lines.values() if text.strip()), "")
        raise HeaderNotFoundError(first_line[:200])
    # In a single column, commas are decimal marks or digit separators.
    has_commas = any("," in text for line, text in lines.items() if line > header_lines.get(",", 0))
    delimiter = "," if "," in header_lines and not has_commas else next(iter(header_lines))
    return delimiter, header_lines[delimiter]


class HeaderNotFoundError(ValueError):
    """No delimiter gives a header. The message is the first line of the file."""


def _pad_rows(path: Path, rows: Rows, width: int) -> Rows:
    """Give each row `width` cells. An empty line is a row only in a table of one column."""
    for line, row in rows.items():
        if not is_blank(row[width:]):
            raise ValueError(
                f"Line {line} of {path} has more cells than the header or first row, which has "
                f"{width}; quote any cell that contains the delimiter."
            )
    return {
        line: (row + [""] * width)[:width]
        for line, row in rows.items()
        if width == 1 or len(row) > 1 or not is_blank(row)
    }
