"""The shapes of the arguments and results of `solve`, whether `A` is a matrix or an operator."""

import math
from collections.abc import Sequence

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.observations import Observations, prepare_observations
from pinsker._core.result import Fit


def check_real(nonnegative: bool) -> None:
    """Raise `ValueError` if `nonnegative` is requested for a complex system."""
    if nonnegative:
        raise ValueError("`nonnegative` needs a real solution, but the system is complex.")


def check_penalty(shape: Sequence[int], columns: int) -> None:
    """Raise `ValueError` unless `shape` is that of a non-empty matrix with `columns` columns."""
    if len(shape) != 2 or shape[1] != columns or not shape[0]:
        raise ValueError(
            f"`penalty` has shape {tuple(shape)}; pass a matrix with the "
            f"{columns} columns of `A`, such as `pinsker.differences({columns})`."
        )


def check_row_count(rows: int, columns: int | None, y: Array, axis: int) -> None:
    """Raise `ValueError` unless `y` has `rows` values along `axis`."""
    if y.shape[axis] != rows:
        if rows in y.shape:
            fix = f"pass `axis={y.shape.index(rows)}` if the signals lie along that axis"
        elif y.shape[axis] == columns:
            fix = "transpose `A` if its columns are the observations"
        else:
            fix = "pass one value for each row"
        raise ValueError(
            f"`A` has {rows} rows, but `y`, of shape {tuple(y.shape)}, has {y.shape[axis]} values "
            f"along axis {axis}; {fix}."
        )


def flatten_observations(
    y: ArrayLike, noise: ArrayLike, weights: ArrayLike, axis_count: int
) -> Observations:
    """Merge the last `axis_count` axes of `y`, `noise` and `weights` into one."""
    real_part, noise, weights = ops.coerce(
        {"y": ops.split_real_imaginary(y)[0]}, noise=noise, weights=weights
    )
    observations = prepare_observations(real_part, noise, weights, *range(-axis_count, 0))
    return observations._replace(
        y=observations.layout.flatten(y if hasattr(y, "ndim") else np.asarray(y))
    )


def reshape_to_grid(fit: Fit, grid: tuple[int, ...], axis: int) -> Fit:
    """Reshape the negative `axis` of each per-unknown field of `fit` to the shape `grid`."""
    xp = ops.get_namespace(fit.stderr)
    unknown_count = fit.estimate.shape[axis]
    if math.prod(grid) != unknown_count:
        raise ValueError(f"`shape` is {grid}, but `A` has {unknown_count} columns.")

    def reshape_field(values: Array) -> Array:
        shape = grid if values.shape[axis] == unknown_count else (1,) * len(grid)
        index = axis % values.ndim
        return xp.reshape(values, (*values.shape[:index], *shape, *values.shape[index + 1 :]))

    field_names = "estimate", "stderr", "draws", "lowest", "highest"
    return fit._replace(**{name: reshape_field(getattr(fit, name)) for name in field_names})
