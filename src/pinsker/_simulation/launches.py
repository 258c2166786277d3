"""Join the tables of a launch's tasks, and reduce them to summaries."""

from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._simulation.statistics import LaunchSummary


class LaunchResult(NamedTuple):
    """Completed replications."""

    summary: LaunchSummary
    device_counts: Array
    """(devices,): the number of replications that each device ran."""
    losses: Array
    """(cases, rules, devices, rows), which stay on the devices until they are copied."""

    def copy_losses(self, output: Array) -> None:
        """Fill the (cases, rules, n) `output` with the first n losses."""
        losses = np.asarray(self.losses)
        start = 0
        for device, count in enumerate(self.device_counts):
            target = output[..., start : (start := start + count)]
            target[...] = losses[..., device, : target.shape[-1]]


class TableLayout(NamedTuple):
    """How the tables of the tasks form the table of the study."""

    case_order: Array
    """(cases,): the position of each case among the concatenated groups."""
    rule_order: Array
    """(groups, rules): the position of each rule among the concatenated tasks of a group."""
    units: Array
    """(cases, measurements): the factors that convert from loss units to those of θ."""
    oracle_risks: Array | None
    """(cases,), if the losses are binned."""
    choice_bins: ops.StaticTuple | None
    """The index of the measurement "choice" and the number of its bins, if it is binned."""


@ops.jit_kernel
def summarise_tables(groups: ops.TupleNode, layout: TableLayout) -> tuple[LaunchSummary, Array]:
    """Return the summary and the losses, from the tables of each group of cases."""
    xp = ops.get_namespace(groups[0][0])
    tables = [
        xp.take(xp.concat(tables, axis=2), rule_order, axis=2)
        for tables, rule_order in zip(groups, layout.rule_order, strict=True)
    ]
    values = tables[0] if len(tables) == 1 else xp.concat(tables)[layout.case_order]
    values = values * layout.units[..., None, None, None]
    values = xp.where(xp.isfinite(values[:, :1]), values, xp.nan)
    flat = values.reshape(*values.shape[:3], -1)
    choices = None
    bin_count = 0
    if layout.choice_bins is not None:
        index, bin_count = layout.choice_bins
        choices = flat[:, index]
    return LaunchSummary.from_values(flat, layout.oracle_risks, choices, bin_count), values[:, 0]
