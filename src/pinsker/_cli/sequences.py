"""The signals and spectra of ``pinsker simulate``, from formulas or files."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pinsker._array import Array
from pinsker._cli.cells import is_missing, parse_number
from pinsker._cli.numeric_columns import parse_numeric_columns
from pinsker._cli.table import DELIMITERS, Column, Rows, Table, is_blank, read_table

_FORMULAS: dict[str, Callable[[Array, float], Array]] = {
    "power": lambda k, p: k**-p,
    "exponential": lambda k, r: np.exp(-r * k),
    "flat": lambda k, c: np.full_like(k, c),
}
# The start of a mistyped number, an infinity, or a spreadsheet's error value.
_MALFORMED_VALUE = re.compile(r"[-+−.]*(\d|inf(inity)?$)|#.|err:", re.IGNORECASE)


def load_sequences(
    spec_groups: list[list[str]], default_length: int, encoding: str, decimal_mark: str | None
) -> list[dict[str, Array]]:
    """Return the (d,) sequences of each group of formulas and file names, by name.

    Formulas have the length of the sequences in files, or `default_length` if there are none.
    """
    files = {
        spec: _read_sequence_file(spec, encoding, decimal_mark)
        for specs in spec_groups
        for spec in specs
        if not _is_formula(spec)
    }
    lengths = {name: len(values) for file in files.values() for name, values in file.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The files hold sequences of different lengths: {lengths}.")
    length = next(iter(lengths.values()), default_length)
    groups: list[dict[str, Array]] = [{} for _ in spec_groups]
    for sequences, specs in zip(groups, spec_groups, strict=True):
        for spec in specs:
            sequences |= files.get(spec) or {spec: _evaluate_formula(spec, length)}
    return groups


def _is_formula(spec: str) -> bool:
    name, _, parameter = spec.partition(":")
    return name in _FORMULAS and bool(parameter)


def _evaluate_formula(spec: str, length: int) -> Array:
    name, _, parameter = spec.partition(":")
    try:
        return _FORMULAS[name](np.arange(1.0, length + 1), float(parameter))
    except ValueError:
        raise ValueError(f"The parameter of {spec} is not a number, as in {name}:1.5.") from None


def _read_sequence_file(spec: str, encoding: str, decimal_mark: str | None) -> dict[str, Array]:
    """Return the sequences of a file, named "file" if it has one and "file:column" otherwise."""
    path = Path(spec)
    if not path.is_file():
        raise ValueError(f"{spec} is not a file; pass one, or power:P, exponential:R or flat:C.")
    sequences = (
        _read_npy(path) if path.suffix == ".npy" else _read_text(path, encoding, decimal_mark)
    )
    if len(sequences) == 1:
        return {spec: next(iter(sequences.values()))}
    return {f"{spec}:{name}": values for name, values in sequences.items()}


def _read_npy(path: Path) -> dict[str, Array]:
    """Return the rows of an array, or its only column."""
    try:
        with path.open("rb") as file:
            array = np.atleast_2d(np.lib.format.read_array(file))
    except ValueError as error:
        raise ValueError(f"{path} is not a valid .npy file of numbers: {error}") from None
    if array.ndim != 2 or not array.size or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{path} holds no sequence of real numbers: its array has shape {array.shape} and "
            f"dtype {array.dtype}."
        )
    array = array.T if array.shape[1] == 1 else array
    sequences = {str(number): row for number, row in enumerate(array, 1)}
    if _has_index(list(array)):
        del sequences["1"]
    return sequences


def _read_text(path: Path, encoding: str, decimal_mark: str | None) -> dict[str, Array]:
    """Return the columns of a table other than a row index, or its only row."""
    delimiters = DELIMITERS.replace(",", "") if decimal_mark == "," else DELIMITERS
    table = read_table(
        path, encoding, _find_header, delimiters=delimiters + " ", strip_comments=True
    )
    has_header = not is_blank(table.header)
    if not has_header and decimal_mark is None:
        _check_comma_is_delimiter(table)
    columns = _get_value_columns(table.drop_blank_rows())
    if not columns or not columns[0].cells:
        raise ValueError(f"{path} holds no sequence of numbers.")
    parsed = parse_numeric_columns(table, columns, decimal_mark)
    arrays = [np.array(column.values, float) for column in parsed]
    is_single_row = not has_header and len(table.rows) == 1
    has_index = not is_single_row and _has_index(arrays)
    # Consecutive indices prove that blank rows do not stand for missing coordinates.
    _check_complete(columns if has_index else _get_value_columns(table))
    if is_single_row:
        _check_complete(list(map(table.get_column, range(int(columns[-1].name)))))
        return {"1": np.concatenate(arrays)}
    sequences = {column.name: values for column, values in zip(columns, arrays, strict=True)}
    if len(sequences) < len(columns):
        raise ValueError(f"Several columns of {path} have the same name; rename all but one.")
    if has_index:
        del sequences[columns[0].name]
    return sequences


def _find_header(rows: Rows) -> int:
    """Return the line number of the header that precedes the first value, or 0 if there is none."""
    text_lines = []
    for line, row in rows.items():
        if any(_is_value(cell.strip()) for cell in row):
            break
        if not is_blank(row):
            text_lines.append(line)
    # In a single column, text directly below the header is a corrupt value, not a header.
    while len(text_lines) > 1 and len(rows[text_lines[-1]]) == 1:
        if text_lines[-1] - text_lines[-2] > 1:
            break
        text_lines.pop()
    return text_lines[-1] if text_lines else 0


def _is_value(cell: str) -> bool:
    """Return whether `cell` stands for a value, valid or not, as opposed to a name."""
    return bool(cell and (is_missing(cell) or parse_number(cell) or _MALFORMED_VALUE.match(cell)))


def _get_value_columns(table: Table) -> list[Column]:
    """Return the columns other than empty unnamed ones and named ones that hold only text."""
    columns = []
    for index, name in enumerate(table.header):
        column = table.get_column(index)
        cells = list(filter(None, column.cells.values()))
        is_text = bool(name.strip() and cells) and not any(map(_is_value, cells))
        if (name.strip() or cells) and not is_text:
            columns.append(column)
    return columns


def _has_index(sequences: list[Array]) -> bool:
    """Return whether the first of several sequences increases in steps of 1."""
    return len(sequences) > 1 and bool(np.all(np.diff(sequences[0]) == 1))


def _check_complete(columns: list[Column]) -> None:
    for column in columns:
        for line, cell in column.cells.items():
            if is_missing(cell):
                raise column.make_error(line, "but a sequence needs a number for each coordinate")


def _check_comma_is_delimiter(table: Table) -> None:
    """Raise ValueError if each row, such as 4,5, could be one number or two."""
    rows = [",".join(row) for row in table.drop_blank_rows().rows.values()]
    if (
        table.delimiter == ","
        and len(rows) > 1
        and all(re.fullmatch(r"[-+]?\d+,\d+(e[-+]?\d+)?", row, re.IGNORECASE) for row in rows)
    ):
        raise ValueError(
            f"The commas in {table.path} may be decimal marks or delimiters; pass --decimal comma "
            "or --decimal point."
        )
