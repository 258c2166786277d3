"""The input of ``pinsker smooth``: the columns of a table, and its groups of rows."""

import argparse
import re
from typing import NamedTuple

import numpy as np

from pinsker._array import Array
from pinsker._cli.cells import DECIMAL_MARKS
from pinsker._cli.numeric_columns import NumericColumn, choose_output_mark, parse_numeric_columns
from pinsker._cli.table import HeaderNotFoundError, Rows, Table, normalise_name, read_table
from pinsker._cli.time_columns import is_time_column, parse_time_column

_TOTAL_LABEL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)


class SeriesTable(NamedTuple):
    """A table, and its parsed columns as (row_count,) arrays with NaN for missing values."""

    table: Table
    y: dict[str, Array]
    x: Array
    """Offsets from the first x, in days for times. By default the index within the group."""
    x_labels: Array
    """The original numbers or times, for the axis of a plot."""
    weights: Array | None
    groups: dict[str, Array]
    """The row indices of each group, by its label. Without --by there is one, labelled ""."""
    percentage_names: set[str]
    """The names in `y` whose cells are percentages."""
    decimal_mark: str


def read_series(args: argparse.Namespace) -> SeriesTable:
    """Read the columns of `args.file` that --y, --x, --weights and --by name."""
    table = _read_named_table(args)
    has_times = args.x is not None and (
        args.date_format is not None or is_time_column(table.find_column(args.x))
    )
    numeric_names = list(filter(None, [*args.y, args.weights, None if has_times else args.x]))
    columns = parse_numeric_columns(
        table, list(map(table.find_column, numeric_names)), DECIMAL_MARKS.get(args.decimal)
    )
    numeric = dict(zip(numeric_names, columns, strict=True))
    groups = _group_rows(table, args.by)
    if has_times:
        x, x_labels = parse_time_column(table.find_column(args.x), args.date_format)
    elif args.x is not None:
        x = _subtract_origin(numeric[args.x])
        x_labels = np.array(numeric[args.x].values, float)
    else:
        _check_no_total_row(table)
        x = x_labels = np.empty(len(table.rows))
        for indices in groups.values():
            x[indices] = np.arange(len(indices))
    return SeriesTable(
        table=table,
        y={name: np.array(numeric[name].values, float) for name in args.y},
        x=x,
        x_labels=x_labels,
        weights=np.array(numeric[args.weights].values, float) if args.weights else None,
        groups=groups,
        percentage_names={name for name in args.y if numeric[name].is_percentage},
        decimal_mark=choose_output_mark(table, columns),
    )


def _read_named_table(args: argparse.Namespace) -> Table:
    """Read the table whose header is the first row with all the column names in `args`."""
    names = [name for name in (*args.y, args.x, args.weights, *args.by) if name is not None]
    required_names = set(map(normalise_name, names))

    def find_header(rows: Rows) -> int | None:
        return next(
            (line for line, row in rows.items() if required_names <= set(map(normalise_name, row))),
            None,
        )

    try:
        table = read_table(args.file, args.encoding, find_header)
    except HeaderNotFoundError as first_line:
        raise ValueError(
            f"No row of {args.file} has all the column names {names}; its first line is "
            f"{str(first_line)!r}."
        ) from None
    # If the table holds only values, a blank row is a gap in each. Otherwise it is spacing.
    value_names = {"", *(normalise_name(name) for name in (*args.y, args.weights) if name)}
    if not value_names.issuperset(map(normalise_name, table.header)):
        table = table.drop_blank_rows()
    if not table.rows:
        raise ValueError(f"{args.file} has no rows below its header.")
    return table


def _subtract_origin(column: NumericColumn) -> Array:
    """Subtract the first value before rounding: Unix nanoseconds have more digits than float64."""
    origin = next((value for value in column.values if not value.is_nan()), 0)
    return np.array([value - origin for value in column.values], float)


def _group_rows(table: Table, names: list[str]) -> dict[str, Array]:
    """Return the row indices of each distinct combination of cells in the columns `names`."""
    columns = list(map(table.find_column, names))
    groups: dict[str, list[int]] = {}
    for index, line in enumerate(table.rows):
        for column in columns:
            if not column.cells[line]:
                raise column.make_error(line, "but --by needs a group label in every row")
        label = ", ".join(f"{column.name}={column.cells[line]!r}" for column in columns)
        groups.setdefault(label, []).append(index)
    return {label: np.array(indices) for label, indices in groups.items()}


def _check_no_total_row(table: Table) -> None:
    """Raise ValueError if only the last row is labelled as a total, which would pass for data."""
    last_line = next(reversed(table.rows))
    for index, cell in enumerate(table.rows[last_line]):
        if _TOTAL_LABEL.fullmatch(cell.strip()):
            column = table.get_column(index)
            if list(column.cells.values()).count(cell.strip()) == 1:
                raise column.make_error(last_line, "so it is not an observation; delete the row")
