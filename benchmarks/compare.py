"""Compare the backends and the peers: ``python benchmarks/compare.py``.

It prints tables of speed and accuracy. A full run on a CPU also redraws the chart and rewrites
the tables of docs/performance.md. Keywords given as arguments select the rows that contain them,
and ``--write`` then updates only those rows, and the chart.
"""

import argparse
import warnings
from pathlib import Path

import accuracy_tables
import jax
import numpy as np
import speed_tables
from markdown_tables import format_row, format_table, merge_tables, read_table, write_table
from suite.interfaces import ON_CPU

import pinsker as pk

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
# By the name in the marker ``<!-- measured name -->`` of docs/performance.md.
CPU_TABLES = {
    "races": speed_tables.tabulate_comparisons,
    "hand_written": speed_tables.tabulate_hand_written,
    "calls": speed_tables.tabulate_calls,
    "growths": speed_tables.tabulate_growth,
    "curves": accuracy_tables.tabulate_curves,
    "noises": accuracy_tables.tabulate_curve_noises,
    "pictures": accuracy_tables.tabulate_blurs,
    "image_noises": accuracy_tables.tabulate_image_noises,
    "denoising": accuracy_tables.tabulate_denoising,
    "textbook": accuracy_tables.tabulate_textbook_systems,
    "scorecard": accuracy_tables.tabulate_system_scorecard,
    "scans": accuracy_tables.tabulate_tomography,
    "decays": accuracy_tables.tabulate_decays,
    "regressions": accuracy_tables.tabulate_regressions,
}
GPU_TABLES = {name: CPU_TABLES[name] for name in ("races", "calls")}


def print_table(rows):
    """Print a table as its rows are measured, and return it. One with no rows is not printed."""
    table = [next(rows)]
    for row in rows:
        table.append(row)
        print(f"\n{format_table(table)}" if len(table) == 2 else format_row(row), flush=True)
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keywords", nargs="*")
    parser.add_argument("--chart", help="path of a chart of the selected rows")
    parser.add_argument("--write", action="store_true", help="update the selected rows in the docs")
    options = parser.parse_args()
    if options.write and not ON_CPU:
        parser.error("--write updates the CPU tables; set JAX_PLATFORMS=cpu.")

    def is_selected(name):
        return not options.keywords or any(keyword in name for keyword in options.keywords)

    warnings.simplefilter("ignore", pk.DataWarning)
    print(f"{jax.devices()[0].device_kind}; JAX {jax.__version__}; NumPy {np.__version__}")
    for name, tabulate in (CPU_TABLES if ON_CPU else GPU_TABLES).items():
        table = print_table(tabulate(is_selected))
        if len(table) == 1:
            continue
        if name == "races" and options.chart:
            speed_tables.plot_speed_ups(table, options.chart)
        if options.write or (ON_CPU and not options.keywords):
            table = merge_tables(read_table(PAGE, name), table) if options.keywords else table
            write_table(PAGE, name, table)
            if name == "races":
                speed_tables.plot_speed_ups(table, PAGE.parent / "images" / "speed.png")


if __name__ == "__main__":
    main()
