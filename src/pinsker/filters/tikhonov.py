"""Tikhonov–Phillips filters."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker.filters.family import DenseBank, Family, FilterBank
from pinsker.filters.grids import resolve_widths_and_orders

# Up to this order, 24 nodes interpolate half an octave to about 1e-14; higher orders are summed
# directly. So are the first coordinates, of which there are too few in an octave.
_MAX_INTERPOLATED_ORDER = 8.0
_HEAD_LENGTH = 64
_ANGLES = np.pi * (np.arange(24) + 0.5) / 24
_NODES = np.cos(_ANGLES)
_BARYCENTRIC_WEIGHTS = (-1.0) ** np.arange(24) * np.sin(_ANGLES)


@dataclass(frozen=True)
class Tikhonov(Family):
    """The filters 1 / (1 + (k/w)^a), which for even a behave as smoothing splines.

    There is one for each width and order, and the widths vary fastest.

    Parameters
    ----------
    widths
        The values of w; by default eight to the octave from 1.5 to 8d.
    orders
        The values of a; by default 4, 6 and 8. For a spectrum k^−β the oracle inequality
        needs a > 2β + ½.

    Notes
    -----
    For the numerical analysts' Tikhonov regularisation, which depends on b, see `Ridge`.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), (24).

    Examples
    --------
    >>> from pinsker.theory import filter_matrix
    >>> filter_matrix(Tikhonov([2], [4]), [1.0] * 3).round(2)
    array([[0.94, 0.5 , 0.16]])
    """

    widths: ArrayLike | None = None
    orders: ArrayLike | None = None
    ranges: ClassVar[dict[str, ops.Range]] = {"widths": ops.POSITIVE, "orders": ops.POSITIVE}

    gentle: bool = field(init=False, repr=False, compare=False, default=False)
    """Whether every order is known to be low enough to interpolate. Pickles store this name."""

    def __post_init__(self) -> None:
        orders = ops.get_host_values(
            _MAX_INTERPOLATED_ORDER if self.orders is None else self.orders
        )
        object.__setattr__(
            self, "gentle", orders is not None and bool(np.all(orders <= _MAX_INTERPOLATED_ORDER))
        )

    def bank(self, spectrum: Array) -> FilterBank:
        widths, orders = resolve_widths_and_orders(
            self.widths, self.orders, spectrum, [4.0, 6.0, 8.0]
        )
        return _TikhonovBank(spectrum, widths, orders, self.gentle)


def _compute_filters(index: Array, widths: Array, orders: Array) -> tuple[Array, Array]:
    """Return λ and 1 − λ, with a row for each width and its order."""
    xp = ops.get_namespace(index)
    log_odds = orders[:, None] * xp.log(index / widths[:, None])
    odds = ops.clipped_exp(ops.clip_max(log_odds, -math.log(ops.get_smallest_normal(index)) / 2))
    weights = 1 / (1 + odds)
    return weights, odds * weights


def _compute_lagrange_weights(points: Array) -> Array:
    """Return the weights that interpolate from the Chebyshev nodes to `points` in [−1, 1]."""
    xp = ops.get_namespace(points)
    distances = points[:, None] - ops.constant(_NODES, points)
    terms = ops.constant(_BARYCENTRIC_WEIGHTS, points) / xp.where(distances == 0, 1e-20, distances)
    return terms / ops.sum_last_axis(terms)


class _TikhonovBank(DenseBank):
    """The filters are smooth in log k, so each half octave is summed through a few nodes."""

    def __init__(self, spectrum: Array, widths: Array, orders: Array, interpolates: bool) -> None:
        xp = ops.get_namespace(spectrum)
        length = spectrum.shape[0]
        self._index = ops.arange(1, length + 1, spectrum)
        self._orders = xp.reshape(orders[:, None] + xp.zeros_like(widths), (-1,))
        self._head_length = start = (
            _HEAD_LENGTH if interpolates and length > 2 * _HEAD_LENGTH else length
        )
        self._panels: list[tuple[slice, Array]] = []
        nodes = [self._index[:start]]
        while start < length:
            stop = min(round(start * math.sqrt(2)), length)
            half_log_width = math.log(stop / start) / 2
            points = xp.log(self._index[start:stop] / start) / half_log_width - 1
            self._panels.append((slice(start, stop), _compute_lagrange_weights(points)))
            nodes.append(ops.constant(start * np.exp(half_log_width * (_NODES + 1)), spectrum))
            start = stop
        labels = xp.tile(widths, orders.shape)
        super().__init__(
            *_compute_filters(xp.concat(nodes), labels, self._orders), labels, widths.shape[0]
        )

    def get_filters(self, index: Array) -> Array:
        widths = ops.take(self.labels, index)
        return _compute_filters(self._index, widths, ops.take(self._orders, index))[0]

    def _reduce_to_columns(self, values: Array) -> Array:
        panels = [ops.matmul(values[:, span], weights) for span, weights in self._panels]
        return ops.get_namespace(values).concat([values[:, : self._head_length], *panels], axis=-1)
