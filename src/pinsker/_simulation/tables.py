"""A study's summaries as records, as text and as an xarray Dataset."""

from typing import Any

import numpy as np

from pinsker._array import Array
from pinsker._simulation.config import StudyConfig


def make_records(
    config: StudyConfig, rules: list[str], columns: dict[str, Array]
) -> list[dict[str, Any]]:
    """Return a dictionary for each case and rule, from (*grid, rules) `columns`."""
    labels = {name: values[..., None] for name, values in config.make_labels().items()}
    table = labels | {"rule": np.array(rules)} | columns
    shape = (*config.grid_shape, len(rules))
    flat = [np.broadcast_to(values, shape).ravel().tolist() for values in table.values()]
    return [dict(zip(table, row, strict=True)) for row in zip(*flat, strict=True)]


def format_table(records: list[dict[str, Any]]) -> str:
    """Return `records` as aligned text, with each standard error beside its estimate."""

    def format_cell(record: dict[str, Any], name: str) -> str:
        value = record[name]
        if f"{name}_se" in record:
            return "-" if np.isnan(value) else f"{value:.4g} ± {record[f'{name}_se']:.2g}"
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    def is_informative(name: str) -> bool:
        values = {record[name] for record in records}
        if name in ("signal", "noise", "spectrum"):
            return len(values) > 1
        return values != {0} if name == "failures" else not name.endswith("_se")

    names = list(filter(is_informative, records[0]))
    lines = [[name.replace("_", " ") for name in names]]
    lines += [[format_cell(record, name) for name in names] for record in records]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def make_dataset(
    config: StudyConfig,
    rules: list[str],
    columns: dict[str, Array],
    vector_columns: dict[str, tuple[str, Array]],
    replication_count: int,
) -> Any:
    """Return a Dataset whose grid dimensions are named after what varies along them.

    Each of `vector_columns` is the name of a last dimension and (*grid, rules, n) values.
    """
    import xarray

    axis_count = len(config.grid_shape)
    labels = {
        name: values.reshape((1,) * (axis_count - values.ndim) + values.shape)
        for name, values in config.make_labels().items()
    }
    axes = {name: np.flatnonzero(np.array(values.shape) > 1) for name, values in labels.items()}
    dims = []
    for axis in range(axis_count):
        varying = [name for name in labels if axis in axes[name]]
        is_exclusive = len(varying) == 1 and len(axes[varying[0]]) == 1
        dims.append(varying[0] if is_exclusive else f"case_{axis}")
    coords = {name: ([dims[a] for a in axes[name]], x.squeeze()) for name, x in labels.items()}
    variables = {name: ([*dims, "rule"], values) for name, values in columns.items()}
    for name, (last_dim, values) in vector_columns.items():
        variables[name] = [*dims, "rule", last_dim], values
    return xarray.Dataset(variables, coords | {"rule": rules}, {"replications": replication_count})
