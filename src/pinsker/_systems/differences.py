"""Finite-difference penalties, as matrices or as linear operators."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array


def differences(shape: int | Sequence[int], order: int = 1) -> Array:
    """Return the finite-difference matrix of a vector, or of a flattened grid along every axis.

    As a `penalty`, order 1 favours a constant x and order 2 a linear one. Above 25 million entries
    the result is an operator with `shape`, `matvec` and `rmatvec`, which `solve` also accepts.

    Parameters
    ----------
    shape
        The length of x, or the shape of its grid.
    order
        The order of the differences. 0 gives the identity.

    Returns
    -------
    Array
        (p, n) matrix, with one row for each difference and one column for each element of x.

    Examples
    --------
    >>> differences(4, order=2)
    array([[ 1., -2.,  1.,  0.],
           [ 0.,  1., -2.,  1.]])
    """
    sizes = [operator.index(size) for size in np.atleast_1d(shape)]
    if not sizes or min(sizes) < 1 or not 0 <= operator.index(order) < max(sizes):
        raise ValueError(f"A grid of shape {shape} has no differences of order {order}.")
    penalty = DifferenceOperator(tuple(sizes), order)
    is_small = len(sizes) * penalty.shape[1] ** 2 <= ops.MAX_DENSE_ENTRIES
    return penalty.toarray() if is_small else penalty


class DifferenceOperator:
    """The finite differences L on a grid, with the interface of SciPy's `LinearOperator`."""

    dtype = np.dtype(float)

    def __init__(self, grid_shape: tuple[int, ...], order: int) -> None:
        column_count = math.prod(grid_shape)
        self._grid_shape = grid_shape
        self._order = order
        self._axes = [axis for axis, n in enumerate(grid_shape) if n > order] if order else [0]
        self._row_counts = [
            column_count // grid_shape[axis] * (grid_shape[axis] - order) for axis in self._axes
        ]
        self.shape = sum(self._row_counts), column_count

    def matvec(self, x: Array) -> Array:
        """Return L x, for `x` of shape (n,) or (n, k)."""
        batch_shape = np.shape(x)[1:]
        grids = np.reshape(x, (*self._grid_shape, *batch_shape))
        return np.concatenate(
            [np.diff(grids, self._order, axis).reshape(-1, *batch_shape) for axis in self._axes]
        )

    __matmul__ = matvec

    def rmatvec(self, u: Array) -> Array:
        """Return Lᵀ u, for `u` of shape (p,)."""
        order = self._order
        result = np.zeros(self._grid_shape)
        blocks = np.split(u, np.cumsum(self._row_counts)[:-1])
        for axis, block in zip(self._axes, blocks, strict=True):
            shape = [n - order * (k == axis) for k, n in enumerate(self._grid_shape)]
            padded = ops.pad(block.reshape(shape), order, order, axis)
            result += (-1) ** order * np.diff(padded, order, axis)
        return result.ravel()

    def toarray(self) -> Array:
        """Return L as a dense (p, n) matrix."""
        return self.matvec(np.eye(self.shape[1]))
