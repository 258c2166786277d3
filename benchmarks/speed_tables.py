"""The tables of speed and memory that `compare.py` prints.

Each function yields a header, and then the rows whose names pass `is_selected`.
"""

import jax
import numpy as np
from matplotlib.figure import Figure
from suite import growth, hand_written
from suite.arrays import prepare_call
from suite.calls import CALLS, SHAPES
from suite.comparisons import COMPARISONS, select_baselines
from suite.interfaces import ON_CPU, measure_median_seconds, measure_seconds

LIBRARY_NAMES = {"numpy": "NumPy", "jax": "JAX", "torch": "PyTorch", "cupy": "CuPy"}
INTERFACES = [name for name in LIBRARY_NAMES if name != ("cupy" if ON_CPU else "numpy")]


def format_ms(seconds):
    return f"{1e3 * seconds:.2g}" if seconds < 0.01 else f"{1e3 * seconds:.0f}"


def tabulate_comparisons(is_selected):
    yield [
        "Workload",
        *(f"{LIBRARY_NAMES[name]}, ms (speed-up)" for name in INTERFACES),
        "Other JAX variants, ms (speed-up)",
        "One pass over memory, ms",
        "First JAX call, ms",
    ]
    for workload in filter(is_selected, COMPARISONS):
        comparison = COMPARISONS[workload]()
        ours = comparison.ours
        jax.clear_caches()
        first_call = format_ms(measure_seconds(ours["jax"])) if "jax" in ours else ""
        baselines = {("baseline", name): call for name, call in comparison.baselines.items()}
        memory_pass = {"pass": comparison.memory_pass} if comparison.memory_pass else {}
        times = measure_median_seconds(ours | baselines | memory_pass, 5 if ON_CPU else 15)
        cells = {}
        for name in ours:
            baseline = min(times["baseline", each] for each in select_baselines(name, comparison))
            speed_up = comparison.baseline_multiplier * baseline / times[name]
            cells[name] = f"{format_ms(times[name])} ({speed_up:.1f}×)"
        main_cells = [cells.pop(name, "") for name in INTERFACES]
        variants = "; ".join(f"{name.removeprefix('jax, ')} {cell}" for name, cell in cells.items())
        pass_cell = format_ms(times["pass"]) if memory_pass else ""
        yield [workload, *main_cells, variants, pass_cell, first_call]


def tabulate_hand_written(is_selected):
    methods = ["Default", "With GCV", "Hand-written", "`whittaker_henderson`"]
    yield ["Workload", *(f"{method}, ms" for method in methods)]
    for workload in hand_written.WORKLOADS:
        if not is_selected(f"by hand: {workload}"):
            continue
        results = hand_written.measure_workload(workload)
        baseline_errors = results[methods.index("Hand-written")][1]
        cells = [
            f"{format_ms(seconds)}; error {np.mean(errors) / np.mean(baseline_errors):.2g} / "
            f"{np.median(errors) / np.median(baseline_errors):.2g}"
            for seconds, errors in results
        ]
        yield [workload, *cells, *[""] * (len(methods) - len(cells))]


def tabulate_calls(is_selected):
    yield ["Call", *(f"{shape.capitalize()}, ms" for shape in SHAPES), "First JAX call, ms"]
    interfaces = INTERFACES if ON_CPU else ["jax, gpu"]
    for name in filter(is_selected, CALLS):
        jax.clear_caches()
        cells = []
        first_call = None
        for shape in SHAPES:
            try:
                calls = {each: prepare_call(name, each, "float64", shape)[0] for each in interfaces}
            except NotImplementedError:
                cells.append("")
                continue
            first_call = first_call or measure_seconds(calls["jax" if ON_CPU else "jax, gpu"])
            times = measure_median_seconds(calls, 9 if shape == "one short" else 1)
            cells.append(" / ".join(map(format_ms, times.values())))
        yield [name, *cells, format_ms(first_call)]


def tabulate_growth(is_selected):
    yield [
        "Workload",
        "Values, n",
        "Time, ms",
        "Time ÷ time at n/10",
        "Peak memory, MB",
        "Memory ÷ memory at n/10",
    ]
    for name in growth.WORKLOADS:
        if is_selected(f"growth of {name}"):
            size, seconds, peak_bytes = growth.measure_growth(name)
            yield [
                name,
                f"{size:,}",
                format_ms(seconds[1]),
                f"{seconds[1] / seconds[0]:.1f}×",
                f"{peak_bytes[1] / 1e6:.0f}",
                f"{peak_bytes[1] / peak_bytes[0]:.1f}×",
            ]


def plot_speed_ups(table, path):
    """Save a chart of the speed-ups in a `table` from `tabulate_comparisons`."""
    rows = table[1:]
    figure = Figure(figsize=(8, 1 + 0.24 * len(rows)), layout="constrained")
    ax = figure.subplots()
    for column, (name, marker) in enumerate(zip(INTERFACES, "os^", strict=True), 1):
        values = [float(row[column].partition("(")[2].removesuffix("×)") or "nan") for row in rows]
        ax.plot(values, [row[0] for row in rows], marker, label=LIBRARY_NAMES[name], alpha=0.8)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", xlabel="speed-up over the baseline", ylim=(len(rows) - 0.4, -0.6))
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.grid(alpha=0.3)
    ax.legend()
    figure.savefig(path, dpi=100)
