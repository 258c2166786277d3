"""Fit stationary autoregressions by Burg's method, averaged over their order."""

from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.models.candidate import DOF_PENALTY


class Autoregression(NamedTuple):
    """The process with Σ a_j z_(t−j) equal to white noise."""

    coefficients: Array
    """(rows, p + 1): a, with a_0 = 1."""
    reflections: Array
    """(rows, p): its reflection coefficients, all in (−1, 1)."""
    order: Array
    """(rows, 1): the posterior mean of the order."""

    def compute_log_determinant(self) -> Array:
        """Return the (rows, 1) log determinant of the precision matrix, for unit innovations."""
        xp = ops.get_namespace(self.reflections)
        lags = ops.arange(1, self.reflections.shape[1] + 1, self.reflections)
        return ops.sum_last_axis(lags * xp.log1p(-(self.reflections**2)))


def fit_autoregression(
    z: Array, observed: Array, in_range: Array, max_order: int
) -> Autoregression:
    """Fit the (rows, n) series `z`, which has mean 0 and its gaps imputed.

    `observed` is 1 at observed values, and `in_range` is 1 from the first to the last of them.
    """
    xp = ops.get_namespace(z)
    count = ops.sum_last_axis(observed)
    # This floor on the prediction errors keeps the precision matrix well conditioned.
    floor = ops.get_epsilon(z) ** 0.75 * ops.dot(z, z) + ops.get_smallest_normal(z) ** 0.25

    def raise_order(state: tuple[Array, ...]) -> tuple[Array, ...]:
        forward, *lagged, reflections = state
        backward, lagged_observed, lagged_in_range = (ops.shift_columns(v, 1) for v in lagged)
        weights = observed * lagged_in_range + lagged_observed * in_range
        energy = ops.dot(weights, forward**2 + backward**2) + floor
        reflection = -2 * ops.dot(weights, forward * backward) / energy
        return (
            forward + reflection * backward,
            backward + reflection * forward,
            lagged_observed,
            lagged_in_range,
            xp.concat([reflections[:, 1:], reflection], axis=-1),
        )

    zeros = xp.zeros_like(z)
    state = z, z, observed + zeros, in_range + zeros, zeros[:, :max_order]
    reflections = ops.fori_loop(max_order, raise_order, state)[-1]

    # Each reflection coefficient is scaled by the probability that the order reaches it.
    orders = ops.arange(1, max_order + 1, z)
    gains = -(count - orders) / 2 * xp.log1p(-(reflections**2)) - DOF_PENALTY
    gains = xp.where(4 * orders <= count, gains, -100.0)
    order_weights = ops.softmax(ops.pad(ops.cumulative_sum(gains), 1, 0))[:, 1:]
    inclusion = ops.cumulative_sum(order_weights, reverse=True)
    reflections = reflections * inclusion
    return Autoregression(
        _convert_reflections(reflections), reflections, ops.sum_last_axis(inclusion)
    )


def _convert_reflections(reflections: Array) -> Array:
    """Return the (rows, p + 1) coefficients for (rows, p) `reflections`, by Levinson's steps."""

    def raise_order(state: tuple[Array, ...]) -> tuple[Array, ...]:
        forward, backward, remaining = state
        backward = ops.shift_columns(backward, 1)
        reflection = remaining[:, :1]
        return (
            forward + reflection * backward,
            backward + reflection * forward,
            ops.shift_columns(remaining, -1),
        )

    order = reflections.shape[1]
    impulse = ops.pad(ops.get_namespace(reflections).ones_like(reflections[:, :1]), 0, order)
    return ops.fori_loop(order, raise_order, (impulse, impulse, reflections))[0]
