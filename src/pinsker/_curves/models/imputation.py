"""Condition an autoregression on its observed values, by its banded precision matrix Q."""

from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.models.block_tridiagonal import solve_block_tridiagonal
from pinsker._curves.models.burg import Autoregression


class Imputation(NamedTuple):
    """The Gaussian posterior of a series on its grid, for innovations of variance 1."""

    values: Array
    """(rows, size): z, with the conditional mean at gaps."""
    variance: Array
    """(rows, size): the conditional variance, which is 0 at observed values."""
    precision_product: Array
    """(rows, size): Q z."""
    log_determinant: Array
    """(rows, 1): that of the precision matrix of the observed values."""


def impute_gaps(z: Array, observed: Array, process: Autoregression) -> Imputation:
    """Condition the `process` on the (rows, size) values `z` where `observed` is 1.

    `size` is a multiple of the maximum order, and at least twice it.
    """
    xp = ops.get_namespace(z)
    row_count, size = z.shape
    order = process.reflections.shape[1]
    diagonal, lower = _make_precision_blocks(process.coefficients, size // order)

    def apply_precision(values: Array) -> Array:
        blocks = xp.reshape(values, (row_count, -1, order, 1))
        from_previous = ops.matmul(lower[:, 1:, ...], blocks[:, :-1, ...])
        from_next = ops.matmul(lower[:, 1:, ...].mT, blocks[:, 1:, ...])
        product = ops.matmul(diagonal, blocks) + ops.pad(from_previous, 1, 0, axis=1)
        return xp.reshape(product + ops.pad(from_next, 0, 1, axis=1), z.shape)

    # The system is Q restricted to the gaps, and the identity at observed values.
    is_gap = xp.reshape(1 - observed, (observed.shape[0], -1, order, 1))
    was_gap = ops.pad(is_gap[:, :-1, ...], 1, 0, axis=1)
    identity = ops.constant(np.eye(order), z)
    result = solve_block_tridiagonal(
        diagonal * (is_gap * is_gap.mT) + identity * (1 - is_gap),
        lower * (is_gap * was_gap.mT),
        -is_gap * xp.reshape(apply_precision(z * observed), (row_count, -1, order, 1)),
    )
    values = z * observed + xp.reshape(result.solution, z.shape)
    variance = xp.reshape(xp.sum(result.inverse_diagonal * identity, axis=-1), z.shape)
    return Imputation(
        values,
        variance * (1 - observed),
        apply_precision(values),
        process.compute_log_determinant() - result.log_determinant,
    )


def _make_precision_blocks(coefficients: Array, block_count: int) -> tuple[Array, Array]:
    """Return the (rows, block_count, p, p) diagonal and subdiagonal blocks of Q.

    The innovations of block i are L z_i + U z_(i−1), with triangular Toeplitz L and U. The first
    diagonal block follows from stationarity, by the Gohberg–Semencul formula.
    """
    xp = ops.get_namespace(coefficients)
    order = coefficients.shape[1] - 1
    lags = np.subtract.outer(np.arange(order), np.arange(order))

    def make_toeplitz(indices: Array) -> Array:
        in_range = (indices >= 0) & (indices <= order)
        indices = ops.constant(np.where(in_range, indices, order + 1).ravel(), coefficients)
        entries = ops.take(ops.pad(coefficients, 0, 1), ops.to_index(indices))
        return xp.reshape(entries, (-1, 1, order, order))

    current = make_toeplitz(lags)
    previous = make_toeplitz(lags + order)
    positions = ops.arange(0, block_count, coefficients)[:, None, None]
    has_next = ops.cast_mask(positions < block_count - 1, coefficients)
    diagonal = xp.where(
        positions > 0,
        ops.matmul(current.mT, current) + has_next * ops.matmul(previous.mT, previous),
        ops.matmul(current, current.mT),
    )
    # A ridge at the level of rounding keeps Q definite when a root is near the unit circle.
    ridge = 8 * ops.get_epsilon(coefficients) * ops.dot(coefficients, coefficients)
    diagonal = diagonal + ridge[..., None, None] * ops.constant(np.eye(order), coefficients)
    return diagonal, ops.cast_mask(positions > 0, coefficients) * ops.matmul(current.mT, previous)
