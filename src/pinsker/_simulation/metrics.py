"""The metrics of an estimate and its band, and their layout in a table of measurements."""

from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Status
from pinsker._simulation.checks import check_choice

Loss = Callable[[Array, Array], Array]

BAND_METRICS = ("coverage", "coverage_by_coordinate", "width", "ball")
SELECTION_METRICS = ("false_selection", "under_selection", "over_selection")
CUTOFF_METRICS = ("posterior", "randomised_risk", "contraction")
METRICS = (
    *("loss", "choice", *SELECTION_METRICS, *CUTOFF_METRICS),
    *("posterior_risk", *BAND_METRICS, "status"),
)
COORDINATE_METRICS = ("coverage_by_coordinate", "posterior")
VECTOR_METRICS = (*COORDINATE_METRICS, "status")
PROBABILITY_METRICS = (*SELECTION_METRICS, "contraction", "coverage", "ball")
CONTROLLED_LOSS = "controlled_loss"
"""The internal metric that holds the loss minus its control variate."""
UNIT_EXPONENTS = {
    "loss": 2,
    CONTROLLED_LOSS: 2,
    "posterior_risk": 2,
    "randomised_risk": 2,
    "width": 1,
}
"""The power of the unit of θ in each metric that has one."""
STATUSES = (Status.EDGE, Status.NOISE_UNDETERMINED, Status.NOISE_REPLACED)
Z_95 = NormalDist().inv_cdf(0.975)

_RESERVED_COLUMNS = {
    *METRICS,
    CONTROLLED_LOSS,
    *("risk", "ratio", "median", "rule", "signal", "noise", "spectrum", "failures", "quantile"),
}
_RESERVED_PREFIXES = ("oracle_", "quantile_", "status_")


def list_metrics(metrics: str | Sequence[str], losses: Mapping[str, Loss]) -> tuple[str, ...]:
    """Check `metrics` and the user's `losses`, and return their names after "loss"."""
    if not isinstance(losses, Mapping) or not all(
        isinstance(name, str) and callable(loss) for name, loss in losses.items()
    ):
        raise TypeError("`losses` must map names to functions `f(estimate, theta)`.")
    names = tuple(dict.fromkeys(["loss", *([metrics] if isinstance(metrics, str) else metrics)]))
    for name in names:
        check_choice("metrics", name, METRICS)
    for name in losses:
        if name in _RESERVED_COLUMNS or name.endswith("_se") or name.startswith(_RESERVED_PREFIXES):
            raise ValueError(f"{name!r} is a reserved column name; rename that key of `losses`.")
    return (*names, *losses)


def get_metric_slices(metrics: Sequence[str], length: int) -> dict[str, slice]:
    """Return the slice of each metric among the measurements, for θ of this `length`."""
    sizes = dict.fromkeys(COORDINATE_METRICS, length) | {"status": len(STATUSES)}
    slices = {}
    start = 0
    for name in metrics:
        slices[name] = slice(start, start := start + sizes.get(name, 1))
    return slices


def count_measurements(metrics: Sequence[str], length: int) -> int:
    """Return the number of values that are measured for one rule in one replication."""
    return int(get_metric_slices(metrics, length)[metrics[-1]].stop)


class Band(NamedTuple):
    """The (rows, d) bounds of pointwise 95% intervals."""

    lower: Array
    upper: Array

    def compute_metrics(self, theta: Array, loss: Array, unit: Array) -> dict[str, Array]:
        """Return the `BAND_METRICS`. The (rows, 1) `loss` and the width are in this `unit`."""
        length = self.lower.shape[-1]
        widths = (self.upper - self.lower) / unit
        # Adding 0 times a value propagates its NaN.
        is_covered = (self.lower <= theta) & (theta <= self.upper)
        covered = ops.cast_mask(is_covered, theta) + 0 * widths
        # ‖θ − estimate‖² has about a scaled χ² posterior, whose cube root is nearly normal.
        variances = (widths / (2 * Z_95)) ** 2
        mean = ops.sum_last_axis(variances)
        root_variance = ops.sum_last_axis((variances * ops.safe_divide(1.0, mean)) ** 2) * (2 / 9)
        root_quantile = 1 - root_variance + NormalDist().inv_cdf(0.95) * root_variance**0.5
        squared_radius = mean * root_quantile**3
        return {
            "coverage": ops.sum_last_axis(covered, 1 / length),
            "coverage_by_coordinate": covered,
            "width": ops.sum_last_axis(widths, 1 / length),
            "ball": ops.cast_mask(loss <= squared_radius, loss) + 0 * squared_radius,
        }


def encode_status(status: Array, like: Array) -> Array:
    """Return (rows, statuses) indicators of (rows, 1) flags, in the dtype of `like`."""
    indicators = [ops.cast_mask(status & int(flag) != 0, like) for flag in STATUSES]
    return ops.get_namespace(like).concat(indicators, axis=-1)


def compute_custom_losses(
    losses: Sequence[tuple[str, Loss]], estimate: Array, theta: Array
) -> dict[str, Array]:
    """Return by name the (rows, 1) values of the user's `losses` for (rows, d) estimates."""
    xp = ops.get_namespace(estimate)
    length = estimate.shape[-1]

    def evaluate_row(row: Array) -> list[Array]:
        values = []
        for name, loss in losses:
            value = xp.asarray(loss(row[:length], row[length:]), dtype=row.dtype)
            if value.shape != ():
                raise ValueError(
                    f"`losses[{name!r}]` returned shape {value.shape}; return a number."
                )
            values.append(value[None])
        return values

    pairs = xp.concat(xp.broadcast_arrays(estimate, theta), axis=-1)
    return dict(zip(dict(losses), ops.map_rows(evaluate_row, pairs), strict=True))
