"""Pool the coordinates of a long spectrum, so that the cost of a filter search is bounded."""

from pinsker import _array as ops
from pinsker._array import Array

_NODE_COUNT = 2048


class Pooling:
    """Linear binning of a (d,) `gain` onto a fixed number of nodes, equally spaced in log gain.

    In a short spectrum only the trailing zeros are pooled, which is exact. `self.gain` holds the
    gains of the nodes.
    """

    def __init__(self, gain: Array, length: int) -> None:
        self.gain = gain
        self._lower_node: Array | None = None
        self._length = gain.shape[0]
        if length <= 2 * _NODE_COUNT:
            self.gain = gain[: min(ops.get_trimmed_length(gain) + 1, self._length)]
            return
        xp = ops.get_namespace(gain)
        is_observed = gain > 0
        log_gain = ops.clip_min(xp.log(xp.where(is_observed, gain, 1.0)), -40.0)
        step = ops.stop_gradient(ops.clip_max(xp.min(log_gain), -1.0)) / (1 - _NODE_COUNT)
        position = ops.clip_min(log_gain / step + (_NODE_COUNT - 1), 0.0)
        lower = ops.clip_max(xp.floor(ops.stop_gradient(position)), _NODE_COUNT - 2)
        # Node 0 holds the coordinates with zero gain.
        self.gain = ops.pad(xp.exp(step * ops.arange(1 - _NODE_COUNT, 1, gain)), 1, 0)
        self._lower_node = ops.to_index(xp.where(is_observed, lower + 1, 0.0))
        self._upper_weight = xp.where(is_observed, position - lower, 0.0)

    def sum_to_nodes(self, values: Array) -> Array:
        """Return the (rows, nodes) binned sums of (rows, d) values."""
        if self._lower_node is None:
            last = self.gain.shape[0] - 1
            if last == self._length - 1:
                return values
            return ops.get_namespace(values).concat(
                [values[:, :last], ops.sum_last_axis(values[:, last:])], axis=-1
            )
        lower = ops.sum_by_bin(values * (1 - self._upper_weight), self._lower_node, _NODE_COUNT + 1)
        return lower + ops.sum_by_bin(
            values * self._upper_weight, self._lower_node + 1, _NODE_COUNT + 1
        )

    def interpolate(self, values: Array) -> Array:
        """Interpolate (rows, nodes) values to (rows, d)."""
        if self._lower_node is None:
            return ops.pad(values, 0, self._length - values.shape[-1])
        lower = ops.take(values, self._lower_node)
        return lower + self._upper_weight * (ops.take(values, self._lower_node + 1) - lower)
