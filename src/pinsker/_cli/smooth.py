"""The command ``pinsker smooth``."""

import argparse
import math
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np

from pinsker import plot
from pinsker._api import Fit, smooth
from pinsker._array import Array
from pinsker._cli.numeric_columns import format_numbers
from pinsker._cli.outputs import check_output_paths, check_plot_path, write_figure, write_output
from pinsker._cli.series import SeriesTable, read_series
from pinsker._cli.table import add_table_arguments, normalise_name
from pinsker._core.model import Status
from pinsker._curves.options import Family

SUMMARY = "Smooth columns of a CSV file, and add their estimates, bands, noise and outliers to it."
_RESULT_NAMES = ("estimate", "lower", "upper", "noise", "outlier")
_FIT_OPTIONS = ("family", "robust", "noise", "derivative", "period", "bandwidth", "nonnegative")
# Groups of unequal size are split into several batches only beyond this many padding values.
_MAX_PADDING = 100_000
# A batch is at least this long, so that short groups get a status instead of raising an error.
_MIN_BATCH_LENGTH = 4
_MAX_REPORTED_GROUPS = 20
_MAX_PLOTTED_GROUPS = 36


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    add = parser.add_argument_group("data").add_argument
    add("file", type=Path, help="a table with a header, delimited by , ; | or tabs")
    add("--y", nargs="+", required=True, metavar="COLUMN", help="values; an empty cell is a gap")
    add("--x", metavar="COLUMN", help="numbers, or times measured in days (default: row index)")
    add("--weights", metavar="COLUMN", help="inverse variances, exposures or trials")
    add("--by", nargs="+", default=[], metavar="COLUMN", help="smooth each group of rows apart")
    add("--date-format", metavar="PATTERN", help="such as %%d/%%m/%%Y (default: inferred)")
    add_table_arguments(add)

    add = parser.add_argument_group("fit").add_argument
    add("--family", choices=get_args(Family), help="noise distribution (default: inferred)")
    add(
        "--robust",
        action=argparse.BooleanOptionalAction,
        help="downweight outliers (default: if there are any)",
    )
    add("--correlation", type=float, help="lag-1 autocorrelation of the noise (default: estimated)")
    add("--noise", type=float, help="standard deviation of the noise (default: estimated)")
    add("--derivative", type=int, choices=[0, 1, 2], default=0, help="order of the derivative")
    add("--period", type=float, help="period of the curve, in the units of x")
    add("--bandwidth", type=float, help="half-width of the smoothing, in the units of x")
    add("--nonnegative", action="store_true", help="constrain the curve to be at least 0")

    add = parser.add_argument_group("output").add_argument
    add("--level", type=float, default=0.95, help="probability of the bands (default: 0.95)")
    add("--output", type=Path, metavar="FILE", help="write the table here instead of printing it")
    add("--plot", type=Path, metavar="FILE", help="plot the fits (needs matplotlib)")


def run_command(args: argparse.Namespace) -> int:
    """Smooth each column, write the extended table, and return the exit status."""
    check_output_paths([args.output, args.plot], [args.file])
    if args.plot:
        check_plot_path(args.plot)
    series = read_series(args)
    _check_series(series, args)
    fits = {name: _fit_column(name, series, args) for name in series.y}
    text = _format_table(series, fits, args.level)
    if args.output:
        # Without a byte-order mark, Excel reads UTF-8 as the local encoding.
        write_output(args.output, text.encode("ascii" if text.isascii() else "utf-8-sig"))
    else:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    if args.plot:
        write_figure(args.plot, _plot_fits(series, fits, args))
    return 0


def _check_series(series: SeriesTable, args: argparse.Namespace) -> None:
    """Raise ValueError, before any fit, if the outputs could not be built from `series`."""
    header = set(map(normalise_name, series.table.header))
    for name in (f"{y_name}_{suffix}" for y_name in series.y for suffix in _RESULT_NAMES):
        if normalise_name(name) in header:
            raise ValueError(f"{args.file} already has a column {name!r}; rename or delete it.")
    if args.plot and len(series.groups) > _MAX_PLOTTED_GROUPS:
        raise ValueError(
            f"--plot draws at most {_MAX_PLOTTED_GROUPS} groups, but --by gives "
            f"{len(series.groups)}."
        )


def _split_into_batches(groups: dict[str, Array]) -> Iterator[dict[str, Array]]:
    """Yield the groups as one batch, or as several if padding them to one length is wasteful."""
    batch: dict[str, Array] = {}
    padding = 0
    labels = sorted(groups, key=lambda label: -len(groups[label]))
    for label in labels:
        padding += len(next(iter(batch.values()), groups[label])) - len(groups[label])
        # Alone in a batch, a group with too few values would raise an error.
        if padding > _MAX_PADDING and label != labels[-1]:
            yield batch
            batch = {}
            padding = 0
        batch[label] = groups[label]
    yield batch


def _fit_batch(
    name: str, series: SeriesTable, batch: dict[str, Array], args: argparse.Namespace
) -> dict[str, Fit]:
    """Smooth the groups of `batch` in one call, padded with NaN, and return the fit of each."""
    length = max(map(len, batch.values()))
    if args.by:
        length = max(length, _MIN_BATCH_LENGTH)

    def stack_groups(values: Array) -> Array:
        stacked = np.full((len(batch), length), np.nan)
        for row, indices in zip(stacked, batch.values(), strict=True):
            row[: len(indices)] = values[indices]
        return stacked

    x = stack_groups(series.x)
    fit = smooth(
        stack_groups(series.y[name]),
        x=x[0] if np.array_equal(x, np.broadcast_to(x[0], x.shape), equal_nan=True) else x,
        weights=None if series.weights is None else stack_groups(series.weights),
        correlation="auto" if args.correlation is None else args.correlation,
        **{option: getattr(args, option) for option in _FIT_OPTIONS},
    )
    return {
        label: _slice_fit(fit, row, len(indices))
        for row, (label, indices) in enumerate(batch.items())
    }


def _slice_fit(fit: Fit, row: int, length: int) -> Fit:
    """Return the fit of the series at index `row` of a batch, without its padding."""
    fields = {
        name: values[row] if values.ndim == 1 else values[row, :length]
        for name, values in fit._asdict().items()
        if name != "draws"
    }
    return fit._replace(**fields)


def _fit_column(name: str, series: SeriesTable, args: argparse.Namespace) -> dict[str, Fit]:
    """Return the fit of each group of the column `name`, and summarise them on standard error."""
    fits: dict[str, Fit] = {}
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            for batch in _split_into_batches(series.groups):
                fits |= _fit_batch(name, series, batch, args)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    fits = {label: fits[label] for label in series.groups}
    for index, (label, fit) in enumerate(fits.items()):
        if index < _MAX_REPORTED_GROUPS or fit.status & Status.TOO_FEW:
            print(f"{name} {label}".rstrip() + f": {_summarise_fit(fit)}", file=sys.stderr)
    if len(fits) > _MAX_REPORTED_GROUPS:
        print(f"{name}: {len(fits)} groups in all", file=sys.stderr)
    for warning in caught or []:
        print(f"{name}: {warning.message}", file=sys.stderr)
    return fits


def _summarise_fit(fit: Fit) -> str:
    if fit.status & Status.TOO_FEW:
        return "too few values; its results are empty"
    return (
        f"{fit.dof:.1f} degrees of freedom, bandwidth {fit.bandwidth.item():.3g}, noise "
        f"{np.nanmedian(fit.noise):.3g}, correlation {fit.correlation.item():.2f}, outliers "
        f"{fit.outliers.sum()}"
    )


def _format_table(series: SeriesTable, fits: dict[str, dict[str, Fit]], level: float) -> str:
    """Return the input table as text, with the result columns of each fit appended."""
    columns = {}
    for name, y in series.y.items():
        results = {suffix: np.empty(len(y)) for suffix in _RESULT_NAMES}
        for label, indices in series.groups.items():
            fit = fits[name][label]
            results["estimate"][indices] = fit.estimate
            results["lower"][indices], results["upper"][indices] = fit.interval(level)
            results["noise"][indices] = np.where(np.isnan(y[indices]), np.nan, fit.noise)
            results["outlier"][indices] = fit.outliers
        for suffix, values in results.items():
            as_percentage = name in series.percentage_names and suffix != "outlier"
            columns[f"{name}_{suffix}"] = format_numbers(
                values.tolist(), series.decimal_mark, as_percentage
            )
    return series.table.format_with_columns(columns, series.decimal_mark)


def _plot_fits(
    series: SeriesTable, fits: dict[str, dict[str, Fit]], args: argparse.Namespace
) -> Any:
    """Return a matplotlib figure with a panel for each column and group."""
    from matplotlib.figure import Figure

    panels = [(name, label) for name in fits for label in series.groups]
    column_count = math.isqrt(len(series.groups))
    row_count = math.ceil(len(panels) / column_count)
    size = (max(9, 4.5 * column_count), 0.6 + 3 * row_count)
    figure = Figure(figsize=size, layout="constrained")
    for position, (name, label) in enumerate(panels, 1):
        ax = figure.add_subplot(row_count, column_count, position)
        indices = series.groups[label]
        y = None if args.derivative else series.y[name][indices]
        plot.fit(fits[name][label], ax, x=series.x_labels[indices], y=y, level=args.level)
        ax.set_title(label, fontsize="medium", parse_math=False)
        ax.set_ylabel(name + "′" * args.derivative, parse_math=False)
        if series.x_labels.dtype.kind == "M":
            ax.tick_params("x", labelrotation=30)
    figure.supxlabel(args.x or "row", fontsize="medium", parse_math=False)
    return figure
