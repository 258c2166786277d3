"""Columns of numbers: inference of the decimal mark, parsing and formatting."""

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from pinsker._cli.cells import DECIMAL_MARKS, NumericCell, is_missing, parse_number
from pinsker._cli.table import Column, Table

# The decimal mark of the locales in which spreadsheets use each delimiter.
_CONVENTIONAL_MARKS = {",": ".", ";": ","}
_NAN = Decimal("NaN")


class NumericColumn(NamedTuple):
    """The exact values of a column, with NaN for missing ones, and how they were formatted."""

    values: list[Decimal]
    is_percentage: bool
    decimal_mark: str | None
    """None if the cells are the same under either mark."""


def parse_numeric_columns(
    table: Table, columns: list[Column], decimal_mark: str | None
) -> list[NumericColumn]:
    """Parse `columns` of `table`, which share one decimal mark.

    If `decimal_mark` is None, it is inferred from the cells. A cell that is not a number, or whose
    value depends on a mark that cannot be inferred, raises ValueError.
    """
    parsed = [_parse_cells(column) for column in columns]
    decimal_mark = decimal_mark or _infer_decimal_mark(
        number for numbers in parsed for number in numbers.values()
    )
    return [
        _convert_column(
            column, numbers, decimal_mark or _resolve_decimal_mark(table, column, numbers)
        )
        for column, numbers in zip(columns, parsed, strict=True)
    ]


def _parse_cells(column: Column) -> dict[int, NumericCell]:
    """Return the cells that are not missing, by line number."""
    numbers = {}
    for line, cell in column.cells.items():
        if is_missing(cell):
            continue
        if (number := parse_number(cell)) is None:
            raise column.make_error(line, "which is not a number; correct it")
        numbers[line] = number
    return numbers


def _infer_decimal_mark(numbers: Iterable[NumericCell]) -> str | None:
    """Return the mark of the first number that is valid under one mark only, such as 0.5."""
    for number in numbers:
        valid_marks = list(filter(number.is_valid, DECIMAL_MARKS.values()))
        if len(valid_marks) == 1:
            return valid_marks[0]
    return None


def _get_conventional_mark(table: Table) -> str | None:
    return _CONVENTIONAL_MARKS.get(table.delimiter) if len(table.header) > 1 else None


def _resolve_decimal_mark(
    table: Table, column: Column, numbers: dict[int, NumericCell]
) -> str | None:
    """Choose the mark of a column whose numbers, such as 1.234 and 987, are valid under both.

    Return None if the values do not depend on the mark.
    """
    ambiguous = {line: n for line, n in numbers.items() if "." in n.digits or "," in n.digits}
    if not ambiguous:
        return None
    conventional_mark = _get_conventional_mark(table)
    mark = conventional_mark or "."
    is_fixed_point = all(mark in number.digits for number in numbers.values())
    is_grouped_currency = conventional_mark is not None and all(
        number.unit not in ("", "%") and mark not in number.digits for number in ambiguous.values()
    )
    if is_fixed_point or is_grouped_currency:
        return mark
    line, number = next(iter(ambiguous.items()))
    raise column.make_error(
        line,
        f"which may be {number.to_decimal('.')} or {number.to_decimal(',')}; pass --decimal point "
        "or --decimal comma",
    )


def _convert_column(
    column: Column, numbers: dict[int, NumericCell], decimal_mark: str | None
) -> NumericColumn:
    mark = decimal_mark or "."
    unit = next((number.unit for number in numbers.values() if number.unit), "")
    values = dict.fromkeys(column.cells, _NAN)
    for line, number in numbers.items():
        if not number.is_valid(mark):
            raise column.make_error(
                line, f"but the file's decimal mark is {mark!r}; correct it, or pass --decimal"
            )
        values[line] = number.to_decimal(mark)
        # A plain 7 among percentages may mean 7% or 700%; among prices it has one meaning.
        if number.unit != unit and values[line] and (number.unit or unit == "%"):
            raise column.make_error(line, f"but other cells are in {unit.upper()}; use one unit")
    return NumericColumn(list(values.values()), unit == "%", decimal_mark)


def choose_output_mark(table: Table, columns: Iterable[NumericColumn]) -> str:
    """Return the decimal mark of `columns`, or else of the other cells or of the delimiter."""
    # Between commas, a comma in another column's cell more often separates a list.
    rows = () if table.delimiter == "," else table.rows.values()
    numbers = (parse_number(cell) for row in rows for cell in row)
    return (
        next((column.decimal_mark for column in columns if column.decimal_mark), None)
        or _infer_decimal_mark(filter(None, numbers))
        or _get_conventional_mark(table)
        or "."
    )


def format_numbers(values: Iterable[float], decimal_mark: str, as_percentage: bool) -> list[str]:
    """Format `values` as cells with 15 significant digits. NaN becomes an empty cell."""
    scale, suffix = (100, "%") if as_percentage else (1, "")
    return [
        "" if math.isnan(value) else f"{scale * value:.15g}{suffix}".replace(".", decimal_mark)
        for value in values
    ]
