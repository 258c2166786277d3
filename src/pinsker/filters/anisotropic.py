"""Pinsker's filters for a field whose smoothness differs between its two axes."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker.filters.family import Family, FilterBank, select_high_snr_squares
from pinsker.filters.grids import as_grid


@dataclass(frozen=True)
class Anisotropic(Family):
    """The filters (1 − √(|k/W₁|^(2β₁) + |l/W₂|^(2β₂)))₊ of section 6 of Cavalier et al.

    The signal is a field of Fourier coefficients, with frequency 0 at the centre as
    `numpy.fft.fftshift` leaves it, flattened by rows. Each axis combines every width with
    every order. A filter's label is its index, which unravels to (W₁, β₁, W₂, β₂).

    Parameters
    ----------
    shape
        The shape of the field.
    widths, orders
        The values of W and of β.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), section 6.

    Examples
    --------
    >>> from pinsker.theory import filter_matrix
    >>> filter_matrix(Anisotropic((3, 3), [2], [1]), [1.0] * 9).reshape(3, 3).round(2)
    array([[0.29, 0.5 , 0.29],
           [0.5 , 1.  , 0.5 ],
           [0.29, 0.5 , 0.29]])
    """

    shape: tuple[int, int] = field(metadata={"static": True})
    widths: ArrayLike
    orders: ArrayLike
    reaches: tuple[int, ...] | None = field(
        init=False, repr=False, compare=False, default=None, metadata={"static": True}
    )
    ranges: ClassVar[dict[str, ops.Range]] = {"widths": ops.POSITIVE, "orders": ops.POSITIVE}

    def __post_init__(self) -> None:
        if len(self.shape) != 2:
            raise ValueError(f"`shape` is {self.shape}; pass the two dimensions of the field.")
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        # Most filters vanish over most of the field. `reaches` is the support of each width,
        # rounded up so that there are few array shapes, and small changes do not recompile.
        widths = ops.get_host_values(self.widths)
        if widths is not None and np.all(widths > 0) and np.all(np.isfinite(widths)):
            reaches = 2 ** np.ceil(np.log2(np.clip(widths, 16, max(self.shape))))
            object.__setattr__(self, "reaches", tuple(map(int, reaches.ravel())))

    @classmethod
    def grid(cls, shape: tuple[int, int], noise: float) -> "Anisotropic":
        """Return the paper's finite family Λ_δ, with δ = 1 / log(1/noise)."""
        if not 0 < noise <= 0.0729:
            raise ValueError(f"`noise` is {noise}; the grid has filters only between 0 and 0.0729.")
        delta = -1 / math.log(noise)
        ends = np.log([1 / delta, 1 / noise]) / math.log1p(delta)
        widths = (1 + delta) ** np.arange(math.ceil(ends[0]), math.floor(ends[1]) + 1)
        steps = np.arange(1, math.floor((1 - math.sqrt(delta)) / delta) + 1)
        return cls(shape, widths, 1 / (1 - delta * steps))

    def bank(self, spectrum: Array) -> FilterBank:
        if math.prod(self.shape) != spectrum.shape[0]:
            raise ValueError(
                f"`shape` is {self.shape}, but a signal has {spectrum.shape[0]} coordinates; "
                "flatten each field into the last axis."
            )
        widths = as_grid("widths", self.widths)
        orders = as_grid("orders", self.orders)
        reaches = self.reaches or (max(self.shape),) * widths.shape[0]
        rows, columns = (_make_axis(size, widths, orders, reaches) for size in self.shape)
        return _AnisotropicBank(rows, columns)


class _Axis(NamedTuple):
    """The terms |k/W|^(2β) along one axis, indexed by width and then by order."""

    size: int
    widths: Array
    orders: Array
    groups: list[Array]
    """For each run of terms with the same support, their (terms, support) values at k ≥ 0."""

    def compute_terms(self, index: Array, frequencies: Array) -> Array:
        """Return the (rows, n) terms at the (rows,) `index` and n `frequencies`, clipped at 1."""
        xp = ops.get_namespace(frequencies)
        order_count = self.orders.shape[0]
        widths = ops.take(self.widths, index // order_count)[:, None]
        orders = ops.take(self.orders, index % order_count)[:, None]
        ratio = ops.clip_max(abs(frequencies) / widths, 1.0)
        terms = xp.where(ratio > 0, ratio, 1.0) ** (2 * orders)
        # The floor is positive, so that the square root has a derivative at the origin.
        floor = ops.get_smallest_normal(terms)
        return xp.where(ratio > 0, ops.clip_min(terms, floor), floor)


def _make_axis(size: int, widths: Array, orders: Array, reaches: tuple[int, ...]) -> _Axis:
    axis = _Axis(size, widths, orders, [])
    # A support that ends just before the edge is extended to it, which saves one group.
    supports = [size // 2 + 1 if reach >= size // 2 else reach for reach in reaches]
    start = 0
    for support, run in itertools.groupby(supports):
        stop = start + len(list(run)) * orders.shape[0]
        index = ops.to_index(ops.arange(start, stop, widths))
        axis.groups.append(axis.compute_terms(index, ops.arange(0, support, widths)))
        start = stop
    return axis


def _fold_frequencies(field: Array) -> Array:
    """Add the value at frequency −k to that at k, along the last axis, and return k ≥ 0."""
    xp = ops.get_namespace(field)
    centre = field.shape[-1] // 2
    positive = ops.pad(field[..., centre:], 0, 2 * centre + 1 - field.shape[-1])
    return positive + ops.pad(xp.flip(field[..., :centre], axis=-1), 1, 0)


class _AnisotropicBank(FilterBank):
    """Sums run over one folded quadrant, and only over the rectangle that supports each filter.

    With t = min(1, |k/W₁|^(2β₁) + |l/W₂|^(2β₂)), a filter is 1 − √t, and (1 − λ)² is t.
    """

    min_block_rows = 32

    def __init__(self, rows: _Axis, columns: _Axis) -> None:
        self._xp = ops.get_namespace(rows.widths)
        self._rows = rows
        self._columns = columns
        self._term_count = rows.widths.shape[0] * rows.orders.shape[0]
        self.labels = ops.arange(0, self._term_count**2, rows.widths)
        self.run_length = 1

    def get_filters(self, index: Array) -> Array:
        def compute_terms(axis: _Axis, term_index: Array) -> Array:
            frequencies = ops.arange(0, axis.size, self.labels) - axis.size // 2
            return axis.compute_terms(term_index, frequencies)

        u = compute_terms(self._rows, index // self._term_count)
        v = compute_terms(self._columns, index % self._term_count)
        t = ops.clip_max(u[:, :, None] + v[:, None, :], 1.0)
        return self._xp.reshape(1 - self._xp.sqrt(t), (index.shape[0], -1))

    def is_at_edge(self, index: Array) -> Array:
        order_count = self._rows.orders.shape[0]
        last = self._rows.widths.shape[0] - 1
        row_width = index // self._term_count // order_count
        column_width = index % self._term_count // order_count
        return (row_width == 0) | (row_width == last) | (column_width == 0) | (column_width == last)

    def _fold_to_quadrant(self, values: Array) -> Array:
        """Reshape (rows, d) values to fields, and fold both axes onto non-negative frequencies."""
        field = self._xp.reshape(values, (-1, self._rows.size, self._columns.size))
        return _fold_frequencies(_fold_frequencies(field).mT).mT

    def _sum_over_supports(
        self,
        transform: Callable[[Array], Array],
        quadrant: Array,
        compute_offset: Callable[[int, int], Array],
    ) -> Array:
        """Return the (rows, K) sums Σ transform(t) · quadrant over each filter's support.

        `compute_offset` maps the height and width of a support to a (rows,) term that is added.
        """
        xp = self._xp
        signal_count = quadrant.shape[0]

        def sum_group_pair(u: Array, v: Array) -> Array:
            support = xp.reshape(quadrant[:, : u.shape[1], : v.shape[1]], (signal_count, -1))

            def sum_block(u: Array) -> tuple[Array]:
                t = ops.clip_max(u[:, None, :, None] + v[:, None, :], 1.0)
                sums = ops.matmul(xp.reshape(transform(t), (-1, support.shape[1])), support.mT)
                return (xp.reshape(sums, (u.shape[0], v.shape[0], signal_count)),)

            block_rows = ops.get_block_rows(u, v.shape[0] * support.shape[1])
            (sums,) = ops.map_blocks(sum_block, u, rows=block_rows)
            return sums + compute_offset(u.shape[1], v.shape[1])

        sums_by_row_group = [
            xp.concat([sum_group_pair(u, v) for v in self._columns.groups], axis=1)
            for u in self._rows.groups
        ]
        return xp.reshape(xp.concat(sums_by_row_group), (-1, signal_count)).mT

    def _sum_inside(self, quadrant: Array, height: int, width: int) -> Array:
        return self._xp.sum(quadrant[:, :height, :width], axis=(1, 2))

    def _sum_outside(self, quadrant: Array, height: int, width: int) -> Array:
        # Two slices each, because the array API forbids a slice that starts at the end of an axis.
        below = quadrant[:, height - 1 :, :][:, 1:, :]
        beside = quadrant[:, :height, width - 1 :][:, :, 1:]
        return self._xp.sum(below, axis=(1, 2)) + self._xp.sum(beside, axis=(1, 2))

    def trace(self, values: Array) -> Array:
        quadrant = self._fold_to_quadrant(values)
        return self._sum_over_supports(
            self._xp.sqrt, -quadrant, lambda *support: self._sum_inside(quadrant, *support)
        )

    def _sum_complement_minus_retained(self, first: Array, second: Array) -> Array:
        """Return `sum_squared_complement(first) - sum_retained(second)`, in one pass."""
        first = self._fold_to_quadrant(first)
        second = self._fold_to_quadrant(second)
        return self._sum_over_supports(
            lambda t: t,
            first + second,
            lambda *shape: self._sum_outside(first, *shape) - self._sum_inside(second, *shape),
        )

    def sum_retained(self, values: Array) -> Array:
        return -self._sum_complement_minus_retained(0 * values, values)

    def sum_squared_complement(self, values: Array) -> Array:
        return self._sum_complement_minus_retained(values, 0 * values)

    def compute_excess_loss(self, squares: Array, variance: Array) -> Array:
        high_snr = select_high_snr_squares(squares, variance)
        return self._sum_complement_minus_retained(high_snr, squares - high_snr)
