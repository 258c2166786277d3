"""Solve symmetric positive definite block-tridiagonal systems by cyclic reduction."""

from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array


class TridiagonalSolution(NamedTuple):
    """The solution of M x = b, and the parts of M⁻¹ and det M that come with it."""

    solution: Array
    """(rows, blocks, p, 1): x."""
    inverse_diagonal: Array
    """(rows, blocks, p, p): the diagonal blocks of M⁻¹."""
    inverse_lower: Array
    """(rows, blocks, p, p): block (i, i − 1) of M⁻¹, and 0 for i = 0."""
    log_determinant: Array
    """(rows, 1): log det M."""


def solve_block_tridiagonal(diagonal: Array, lower: Array, rhs: Array) -> TridiagonalSolution:
    """Solve M x = `rhs` in O(log blocks) batched steps.

    `diagonal` and `lower` are (rows, blocks, p, p), and hold the blocks (i, i) and (i, i − 1) of M.
    The first block of `lower` is 0. `rhs` is (rows, blocks, p, 1).
    """
    xp = ops.get_namespace(diagonal)
    block_count = diagonal.shape[1]
    # Eliminate the even blocks. The odd blocks then form a system of the same kind.
    pivots = diagonal[:, ::2, ...]
    inverse = xp.linalg.inv(pivots)
    log_determinant = ops.sum_last_axis(xp.linalg.slogdet(pivots)[1])
    partial = ops.matmul(inverse, rhs[:, ::2, ...])
    if block_count == 1:
        return TridiagonalSolution(partial, inverse, lower, log_determinant)

    even_count = pivots.shape[1]
    odd_count = block_count // 2
    to_left = lower[:, ::2, ...]
    to_right = _slice_blocks(lower[:, 1::2, ...].mT, 0, even_count)
    left_gain = ops.matmul(inverse, to_left)
    right_gain = ops.matmul(inverse, to_right)

    def from_left(values: Array) -> Array:
        return _slice_blocks(ops.matmul(to_right.mT, values), 0, odd_count)

    def from_right(values: Array) -> Array:
        return _slice_blocks(ops.matmul(to_left.mT, values), 1, odd_count)

    odd = solve_block_tridiagonal(
        diagonal[:, 1::2, ...] - from_left(right_gain) - from_right(left_gain),
        -from_left(left_gain),
        rhs[:, 1::2, ...] - from_left(partial) - from_right(partial),
    )

    def apply_gains(left: Array, right: Array) -> Array:
        return ops.matmul(left_gain, left) + ops.matmul(right_gain, right)

    left_solution, right_solution = (_slice_blocks(odd.solution, k, even_count) for k in (-1, 0))
    left_block, right_block = (_slice_blocks(odd.inverse_diagonal, k, even_count) for k in (-1, 0))
    cross_block = _slice_blocks(odd.inverse_lower, 0, even_count)
    left_covariance = -apply_gains(left_block, cross_block)
    right_covariance = -apply_gains(cross_block.mT, right_block)
    even_parts = (
        partial - apply_gains(left_solution, right_solution),
        inverse - apply_gains(left_covariance.mT, right_covariance.mT),
        left_covariance,
    )
    odd_parts = (odd.solution, odd.inverse_diagonal, right_covariance.mT)
    solution, inverse_diagonal, inverse_lower = (
        _interleave_blocks(even_part, odd_part, block_count)
        for even_part, odd_part in zip(even_parts, odd_parts, strict=True)
    )
    return TridiagonalSolution(
        solution, inverse_diagonal, inverse_lower, log_determinant + odd.log_determinant
    )


def _slice_blocks(blocks: Array, start: int, count: int) -> Array:
    """Return `count` blocks from index `start` on axis 1, with zeros outside the array."""
    before = max(-start, 0)
    padded = ops.pad(blocks, before, max(start + count - blocks.shape[1], 0), axis=1)
    return padded[:, start + before : start + before + count, ...]


def _interleave_blocks(even: Array, odd: Array, count: int) -> Array:
    """Return `count` blocks that alternate between `even` and `odd` on axis 1."""
    xp = ops.get_namespace(even)
    pairs = xp.stack([even, _slice_blocks(odd, 0, even.shape[1])], axis=2)
    return xp.reshape(pairs, (even.shape[0], -1, *even.shape[2:]))[:, :count, ...]
