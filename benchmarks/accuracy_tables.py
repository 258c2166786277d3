"""The tables of accuracy that `compare.py` prints.

Each function yields a header, and then the rows whose names pass `is_selected`.
"""

import itertools

import numpy as np
from suite import accuracy, curves, inversions, noises, photographs, systems
from suite.accuracy import compute_geometric_mean

COVERAGE_HEADER = ["Median coverage", "Lowest coverage"]
GAIN_HEADER = [
    "Mean gain over the peer, dB",
    "Lowest gain over the peer, dB",
    "Lowest gain over the input, dB",
    *COVERAGE_HEADER,
]


def get_column(results, index):
    return {name: values[index] for name, values in results.items()}


def format_extremum(min_or_max, values):
    """Return the minimum or maximum of a dictionary's values, followed by its key."""
    name = min_or_max(values, key=values.get)
    return f"{values[name]:.2f}, {name}"


def format_ratio(value):
    return f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"


def format_geometric_mean(values):
    return format_ratio(compute_geometric_mean(list(values)))


def format_coverage(results):
    """Return the cells under `COVERAGE_HEADER`. Coverage is the last value of each result."""
    coverage = get_column(results, -1)
    return f"{np.median(list(coverage.values())):.2f}", format_extremum(min, coverage)


def format_gains(results):
    """Return the cells under `GAIN_HEADER`."""
    peer_gains = get_column(results, 0)
    return (
        f"{np.mean(list(peer_gains.values())):.2f}",
        format_extremum(min, peer_gains),
        format_extremum(min, get_column(results, 1)),
        *format_coverage(results),
    )


def tabulate_curves(is_selected):
    yield ["Curves", "Spacing of x", "Error ratio, geometric mean", "Worst ratio", *COVERAGE_HEADER]
    for kind, even in itertools.product(["rough", "smooth"], [True, False]):
        if is_selected(f"error on {kind} curves"):
            results = accuracy.compute_curve_errors(kind, even)
            ratios = get_column(results, 0)
            yield [
                kind,
                "even" if even else "random",
                format_geometric_mean(ratios.values()),
                format_extremum(max, ratios),
                *format_coverage(results),
            ]


def tabulate_curve_noises(is_selected):
    yield [
        "Noise",
        "Error ratio, smooth curves",
        "Error ratio, rough curves",
        "Worst ratio",
        *COVERAGE_HEADER,
    ]
    for kind in noises.KINDS:
        if is_selected(f"error in {kind} noise"):
            results = accuracy.compute_noise_errors(kind)
            ratios = get_column(results, 0)
            means = [
                format_geometric_mean(ratios[name] for name in ratios if name.startswith(names))
                for names in (tuple(curves.SMOOTH), tuple(curves.ROUGH))
            ]
            yield [kind, *means, format_extremum(max, ratios), *format_coverage(results)]


def tabulate_blurs(is_selected):
    yield ["Blur", *GAIN_HEADER]
    for blur in photographs.BLURS:
        if is_selected(f"error under {blur} blur"):
            yield [blur, *format_gains(accuracy.compute_photograph_gains(blur))]


def tabulate_image_noises(is_selected):
    yield ["Noise", *GAIN_HEADER]
    for kind in photographs.NOISES:
        if is_selected(f"restoration in {kind}"):
            yield [kind, *format_gains(inversions.compute_image_gains(kind))]


def tabulate_denoising(is_selected):
    yield ["Image", *photographs.SCENES]
    if is_selected("denoising"):
        gains = map(inversions.compute_denoising_gain, photographs.SCENES)
        yield ["Gain over the peer, dB", *(f"{gain:+.2f}" for gain in gains)]


def tabulate_tomography(is_selected):
    yield [
        "Options",
        "Error ÷ LSQR's",
        "Error ÷ back-projection's",
        "Coverage",
        "Time, s",
        "Peak memory, MB",
    ]
    for name in inversions.SCAN_OPTIONS if is_selected("tomography") else []:
        *ratios, seconds, peak_bytes = inversions.compute_scan_errors(name)
        ratio_cells = [f"{ratio:.2f}" for ratio in ratios]
        yield [name, *ratio_cells, f"{seconds:.0f}", f"{peak_bytes / 1e6:.0f}"]


def tabulate_decays(is_selected):
    yield ["Peak width", "Relative noise", "Mean error ÷ NNLS's", "Median ratio", "Coverage"]
    cases = itertools.product((0.015, 0.04), (1e-2, 1e-3, 1e-4))
    for width, noise in cases if is_selected("decays") else []:
        values = inversions.compute_decay_errors(width, noise)
        yield [f"{width:g}", f"{noise:g}", *map(format_ratio, values)]


def tabulate_textbook_systems(is_selected):
    yield ["Noise", "Error ratio, geometric mean", "Worst ratio"]
    noise_factors = {"unknown": None, "given": 1.0, "given as half its true value": 0.5}
    for name in noise_factors if is_selected("error on textbook systems") else []:
        ratios = accuracy.compute_textbook_errors(noise_factors[name])
        yield [name, format_geometric_mean(ratios.values()), format_extremum(max, ratios)]


def tabulate_system_scorecard(is_selected):
    yield [
        "Operator",
        "Error ÷ best penalty's",
        "Error ÷ best ridge's",
        "Cases over 3× ridge",
        "Worst error ÷ ridge's",
        "Median coverage",
        "Cases with coverage below 0.5",
    ]
    if not is_selected("scorecard of systems"):
        return
    cells = accuracy.compute_system_cells()
    groups = {name: [cell for cell in cells if cell.operator == name] for name in systems.OPERATORS}
    groups["all, noise given"] = [cell for cell in cells if cell.given]
    groups["all, noise unknown"] = [cell for cell in cells if not cell.given]
    for name, group in groups.items():
        worst = max(group, key=lambda cell: cell.over_ridge)
        yield [
            name,
            format_geometric_mean(cell.over_best for cell in group),
            format_geometric_mean(cell.over_ridge for cell in group),
            f"{sum(cell.over_ridge > 3 for cell in group)} of {len(group)}",
            f"{worst.over_ridge:.2g}, {worst.truth} at {worst.level:g}",
            f"{np.median([cell.coverage for cell in group]):.2f}",
            str(sum(cell.coverage < 0.5 for cell in group)),
        ]


def tabulate_regressions(is_selected):
    yield ["Data set", *accuracy.DATASETS]
    if is_selected("error of regressions"):
        ratios = map(accuracy.compute_regression_error, accuracy.DATASETS)
        yield ["Error ÷ `RidgeCV`'s", *(f"{ratio:.2f}" for ratio in ratios)]
