"""Plots of a simulation study."""

import itertools
import math
from typing import Any

import numpy as np

from pinsker._simulation import Study
from pinsker.plot.arguments import Axes, resolve_axes

Record = dict[str, Any]
"""One item of `Study.records`."""

_BOX_QUANTILES = {"whislo": 0.01, "q1": 0.25, "med": 0.5, "q3": 0.75, "whishi": 0.99}


def losses(study: Study, ax: Axes | None = None) -> Axes:
    """Draw each rule's losses divided by the oracle's risk: quartiles, 1% to 99%, and the mean.

    Parameters
    ----------
    study
        The result of `pinsker.simulate`.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import pinsker as pk
    >>> study = pk.simulate([1.0, 0.5, 0.1], [[0.1], [0.2]], replications=100, backend="numpy")
    >>> ax = pk.plot.losses(study)
    >>> plt.close()
    """
    ax = resolve_axes(ax)
    records = study.records()
    quantiles = {
        key: np.stack([estimate.value for estimate in study.quantile(level).values()], -1).ravel()
        for key, level in _BOX_QUANTILES.items()
    }
    boxes = [
        {
            **{key: values[index] / record["oracle_risk"] for key, values in quantiles.items()},
            "mean": record["ratio"],
            "label": _label_record(records, record, "signal", "spectrum", "noise"),
        }
        for index, record in enumerate(records)
    ]
    ax.bxp(boxes[::-1], orientation="horizontal", showmeans=True, showfliers=False)
    ax.axvline(1, color="grey", linestyle=":")
    spans_decade = max(box["whishi"] for box in boxes) > 10 * min(box["whislo"] for box in boxes)
    ax.set(
        xscale="log" if spans_decade else "linear",
        xlabel=f"loss / risk of the {study.description['oracle']}",
    )
    return ax


def risk_against_noise(study: Study, ax: Axes | None = None) -> Axes:
    """Draw each rule's risk, with two standard errors, and the oracle's, on log axes.

    Parameters
    ----------
    study
        The result of `pinsker.simulate`, at several levels of noise.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import pinsker as pk
    >>> study = pk.simulate([1.0, 0.5, 0.1], [[0.1], [0.2]], replications=100, backend="numpy")
    >>> ax = pk.plot.risk_against_noise(study)
    >>> plt.close()
    """
    ax = resolve_axes(ax)
    records = study.records()
    for index, case in enumerate(_group_by_case(records).values()):
        labels = {each["rule"]: _label_record(records, each, "signal", "spectrum") for each in case}
        _plot_against_noise(
            ax, case, "risk", labels, None if index else study.description["oracle"]
        )
    ax.set(xlabel="noise", ylabel="risk", yscale="log")
    ax.legend()
    return ax


def study(study: Study, column: str = "ratio") -> Any:
    """Return a figure of one column of a study against the noise, with two standard errors.

    It has a panel for each signal and spectrum, and a line for each rule.

    Parameters
    ----------
    study
        The result of `pinsker.simulate`.
    column
        A column of `Study.records` that has a standard error, such as "risk". The default is the
        risk divided by the oracle's.

    Returns
    -------
    Figure
        A new matplotlib figure.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import pinsker as pk
    >>> study = pk.simulate([1.0, 0.5, 0.1], [[0.1], [0.2]], replications=100, backend="numpy")
    >>> figure = pk.plot.study(study, "risk")
    >>> plt.close()
    """
    import matplotlib.pyplot as plt

    records = study.records()
    if f"{column}_se" not in records[0]:
        valid_columns = [name for name in records[0] if f"{name}_se" in records[0]]
        raise ValueError(f"`column` is {column!r}; it must be one of {valid_columns}.")
    cases = _group_by_case(records)
    signal_count = len({record["signal"] for record in records})
    column_count = min(signal_count if signal_count > 1 else len(cases), 5)
    row_count = math.ceil(len(cases) / column_count)
    size = (max(2.7 * column_count, 5), 2.2 * row_count + 0.8)
    figure, axes = plt.subplots(
        row_count, column_count, figsize=size, sharex=True, squeeze=False, layout="constrained"
    )
    oracle_name = study.description["oracle"]
    labels = {rule: _escape_label(rule) for rule in study.rules}
    for ax, (title, case) in zip(axes.flat, cases.items(), strict=False):
        _plot_against_noise(ax, case, column, labels, oracle_name)
        ax.set_title(_escape_label(*title), fontsize="medium")
    for ax in axes.flat[len(cases) :]:
        ax.remove()
    figure.supxlabel("noise", fontsize="medium")
    y_label = f"risk / that of the {oracle_name}" if column == "ratio" else column
    figure.supylabel(_escape_label(y_label), fontsize="medium")
    legend_entries = axes[0, 0].get_legend_handles_labels()
    figure.legend(*legend_entries, loc="outside upper center", ncols=min(2 * column_count, 6))
    return figure


def _escape_label(*parts: object) -> str:
    """Join `parts` into a label that matplotlib neither parses as maths nor hides for a `_`."""
    return " " + ", ".join(map(str, parts)).replace("$", r"\$")


def _label_record(records: list[Record], record: Record, *keys: str) -> str:
    """Label `record` by its rule, and by those of `keys` that vary among `records`."""
    varying_keys = [key for key in keys if len({each.get(key) for each in records}) > 1]
    return _escape_label(record["rule"], *(record[key] for key in varying_keys))


def _group_by_case(records: list[Record]) -> dict[tuple[Any, ...], list[Record]]:
    """Group `records` by signal and spectrum, each group sorted by noise."""
    cases: dict[tuple[Any, ...], list[Record]] = {}
    for record in records:
        case = tuple(record[key] for key in ("signal", "spectrum") if key in record)
        cases.setdefault(case, []).append(record)
    return {case: sorted(group, key=lambda each: each["noise"]) for case, group in cases.items()}


def _plot_against_noise(
    ax: Axes, records: list[Record], column: str, labels: dict[str, str], oracle_label: str | None
) -> None:
    """Draw `column` of one case for each rule in `labels`, and the oracle's risk if it applies."""
    for (rule, label), marker in zip(labels.items(), itertools.cycle("os^vD<>"), strict=False):
        noise, values, errors, oracle_risk = (
            np.array([record[key] for record in records if record["rule"] == rule])
            for key in ("noise", column, f"{column}_se", "oracle_risk")
        )
        ax.errorbar(noise, values, 2 * errors, marker=marker, markersize=4, label=label)
    ax.set(xscale="log")
    if column in ("risk", "ratio"):
        reference = oracle_risk if column == "risk" else np.ones_like(oracle_risk)
        ax.plot(noise, reference, "k:", label=oracle_label, zorder=3)
        ax.set(yscale="log" if ax.dataLim.ymax > 10 * ax.dataLim.ymin else "linear")
