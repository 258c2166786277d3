"""Check an entry point's data, noise and weights, and move each signal to the last axis."""

import operator
from dataclasses import dataclass
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike


@dataclass(frozen=True)
class AxisLayout:
    """The `shape` of the input array, and the `axes` that one signal occupies."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    """Negative indices, so that a leading axis of draws does not change them."""

    @property
    def signal_shape(self) -> tuple[int, ...]:
        """The shape of one signal."""
        return tuple(self.shape[axis] for axis in self.axes)

    def flatten(self, values: Array | None) -> Array | None:
        """Merge the signal axes of `values`, which broadcasts to `shape`, into one last axis."""
        if values is None or not values.ndim or self.axes == (-1,):
            return values
        xp = ops.get_namespace(values)
        axis_count = len(self.axes)
        values = xp.reshape(values, (1,) * (len(self.shape) - values.ndim) + tuple(values.shape))
        values = ops.moveaxis(values, self.axes, tuple(range(-axis_count, 0)))
        batch_shape = tuple(values.shape[:-axis_count])
        if any(size > 1 for size in values.shape[-axis_count:]):
            values = xp.broadcast_to(values, (*batch_shape, *self.signal_shape))
        return xp.reshape(values, (*batch_shape, -1))

    def restore(self, values: Array) -> Array:
        """Invert `flatten`. With a single signal axis, its length may differ from the input's."""
        axis_count = len(self.axes)
        if axis_count > 1:
            signal_shape = (1,) * axis_count if values.shape[-1] == 1 else self.signal_shape
            values = ops.get_namespace(values).reshape(values, (*values.shape[:-1], *signal_shape))
        last_axes = tuple(range(-axis_count, 0))
        return values if self.axes == last_axes else ops.moveaxis(values, last_axes, self.axes)


class Observations(NamedTuple):
    """Validated arrays with each signal on the last axis."""

    y: Array
    noise: Array | None
    weights: Array | None
    layout: AxisLayout


def resolve_signal_axis(y: ArrayLike, axis: int | None) -> int:
    """Return `axis`, or −1 if it is None; a DataFrame `y` requires an explicit one."""
    if axis is None:
        ops.check_not_dataframe("y", y, "pass `axis=0` for columns or `axis=1` for rows")
    return -1 if axis is None else operator.index(axis)


def prepare_observations(
    y: Array, noise: Array | None, weights: Array | None, *axes: int
) -> Observations:
    """Check the shapes, and move the signal `axes` of each array to the end.

    A vector of `noise` or `weights` with the length of a signal is aligned with the signal axis.
    """
    ops.check_signals("y", y)
    for axis in axes:
        if not -y.ndim <= axis < y.ndim:
            raise ValueError(
                f"`axis` is {axis}, but `y` has shape {tuple(y.shape)}; pass one of its axes."
            )
    layout = AxisLayout(tuple(y.shape), tuple(axis % y.ndim - y.ndim for axis in axes))

    def align_with_data(name: str, values: Array | None) -> Array | None:
        if values is None or (
            len(axes) == 1 and getattr(values, "shape", None) == layout.signal_shape
        ):
            return values
        ops.check_broadcasts(name, values, "y", y)
        return layout.flatten(values)

    noise = align_with_data("noise", noise)
    weights = align_with_data("weights", weights)
    return Observations(layout.flatten(y), noise, weights, layout)


def is_per_observation(noise: Array | None) -> bool:
    """Return whether `noise` has a value for each observation of a signal."""
    return noise is not None and noise.ndim > 0 and noise.shape[-1] > 1


def fill_nan_at_gaps(values: Array | None, y: Array) -> Array | None:
    """Replace NaN in `values` by the row maximum wherever `y` is NaN."""
    if values is None or not values.ndim or values.shape[-1] == 1:
        return values
    xp = ops.get_namespace(values if ops.get_host_values(y) is not None else y)
    is_gap = ops.get_namespace(y).isnan(y)
    is_unused = (
        xp.all(xp.reshape(is_gap, (-1, y.shape[-1])), axis=0) if ops.is_shared(values) else is_gap
    )
    is_nan = xp.isnan(values)
    return xp.where(is_unused & is_nan, ops.max_last_axis(xp.where(is_nan, 0.0, values)), values)


class Whitening(NamedTuple):
    """A factor `scale` for the data that leaves one noise `level` per signal."""

    level: Array | None
    scale: Array
    """(..., n): 0 for an observation of weight 0."""
    profile: Array | float
    """The given noise divided by `level`."""


def compute_whitening(y: Array, noise: Array | None, weights: Array | None) -> Whitening:
    """Return the `Whitening` of (..., n) data `y` for this `noise` and these `weights`."""
    xp = ops.get_namespace(y)
    scale = ops.full(y.shape[-1], 1.0, y)
    scale = scale if weights is None else scale * ops.safe_sqrt(weights)
    if noise is None or not is_per_observation(noise):
        return Whitening(noise, scale, 1.0)
    max_noise = ops.max_last_axis(noise)
    relative = xp.where(max_noise > 0, noise / xp.where(max_noise > 0, max_noise, 1.0), 1.0)
    rms = xp.sqrt(ops.sum_last_axis(relative**2, 1 / y.shape[-1]))
    return Whitening(max_noise * rms, scale * rms / relative, relative / rms)
