"""Matrix products in full precision."""

from pinsker._array.backends import Array, is_jax, is_torch
from pinsker._array.indexing import find_columns_above, select_indices
from pinsker._array.numerics import clip_min, get_epsilon


def matmul(a: Array, b: Array) -> Array:
    """Return `a @ b`, never rounding float32 to TF32 or bfloat16."""
    if is_jax(a) or is_jax(b):
        import jax.numpy as jnp

        return jnp.matmul(a, b, precision="highest")
    if is_torch(a) and a.element_size() == 4 and (a.is_cuda or a.is_cpu):
        import torch

        backend = torch.backends.cuda if a.is_cuda else torch.backends.mkldnn
        if backend.matmul.fp32_precision in ("tf32", "bf16"):
            return (a.double() @ b.double()).float()
    return a @ b


def row_matmul(rows: Array, matrices: Array) -> Array:
    """Multiply each of the (rows, d) `rows` by its own (rows, d, k) matrix, or by a shared one."""
    if matrices.ndim == 2:
        return matmul(rows, matrices)
    if matrices.shape[0] == 1:
        return matmul(rows, matrices[0, ...])
    return matmul(rows[..., None, :], matrices)[..., 0, :]


def compute_mixture_moments(weights: Array, table: Array) -> tuple[Array, Array]:
    """Return the (rows, d) mean and variance of the K rows of `table` under (rows, K) `weights`."""
    # Most rows of the table have negligible weight for every signal of a block.
    active_indices = find_columns_above(weights, get_epsilon(weights) ** 3)
    weights = select_indices(weights, active_indices)
    table = select_indices(table, active_indices, -2)
    mean = row_matmul(weights, table)
    second_moment = row_matmul(weights, table**2)
    # A variance at the level of rounding error is set to 0, as a strong signal would magnify it.
    return mean, clip_min(second_moment - mean**2 * (1 + 16 * get_epsilon(mean)), 0.0)
