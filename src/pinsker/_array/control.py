"""Loops and branches that run eagerly or under a JAX trace."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pinsker._array.backends import (
    Array,
    copy_array,
    get_concrete_int,
    get_namespace,
    is_jax,
    is_numpy,
    is_on_cpu,
    is_torch,
)
from pinsker._array.sharding import cast_to_varying
from pinsker._array.trees import TupleNode, list_leaves, map_leaves

_CHUNK_ROW_COUNT = 4


def map_rows(function: Callable[[Array], Sequence[Array]], x: Array) -> Sequence[Array]:
    """Apply `function` to each row of the NumPy or JAX matrix `x`, and stack its results."""
    if is_jax(x):
        import jax

        return jax.vmap(function)(x)
    return [np.stack(rows) for rows in zip(*map(function, x), strict=True)]


def apply_to_rows(
    row_mask: Array, function: Callable[..., Sequence[Array]], *arguments: Any
) -> Sequence[Array]:
    """Return `function(*arguments)`; rows where the (rows, 1) `row_mask` is false may be 0."""
    if not is_numpy(row_mask) or not 0 < 2 * row_mask.sum() < len(row_mask):
        return function(*arguments)
    rows = np.flatnonzero(row_mask)
    updates = function(*_select_rows(arguments, rows))
    results = [np.zeros((len(row_mask), update.shape[1]), update.dtype) for update in updates]
    for result, update in zip(results, updates, strict=True):
        result[rows] = update
    return results


def cond[T](condition: Array, true_branch: Callable[[], T], false_branch: Callable[[], T]) -> T:
    """Return `true_branch()` if the scalar `condition` is true, and `false_branch()` otherwise.

    `true_branch` must be correct in both cases: it is taken whenever `condition` is not concrete
    outside JAX.
    """
    concrete = get_concrete_int(condition)
    if concrete is None and is_jax(condition):
        import jax

        result: T = jax.lax.cond(
            condition,
            lambda: cast_to_varying(true_branch()),
            lambda: cast_to_varying(false_branch()),
        )
        return result
    return false_branch() if concrete == 0 else true_branch()


def may_be_true(condition: Array) -> bool:
    """Return whether any element of `condition` is true, or True if it is not concrete."""
    return get_concrete_int(get_namespace(condition).any(condition)) != 0


def where_rows[T](row_mask: Array, if_true: T, if_false: T) -> T:
    """Apply `where` with the (rows, 1) `row_mask` to each pair of leaves of two trees."""
    xp = get_namespace(row_mask)
    false_leaves = (value for _, value in list_leaves(if_false))
    return map_leaves(lambda _, value: xp.where(row_mask, value, next(false_leaves)), if_true)


def cond_rows[T](
    row_mask: Array, true_branch: Callable[..., T], false_branch: Callable[..., T], *arguments: Any
) -> T:
    """Apply `cond` to each row of a block, with the (rows, 1) `row_mask` as the condition.

    `true_branch` must also be correct where `row_mask` is false. Each array in the results has one
    row per signal; each in `arguments` has that, or a single row for all.
    """
    xp = get_namespace(row_mask)
    is_mutable = is_numpy(row_mask) or is_torch(row_mask)
    if is_mutable and get_concrete_int(xp.any(row_mask) & ~xp.all(row_mask)):
        (rows,) = xp.nonzero(row_mask[:, 0])
        selected_results = true_branch(*_select_rows(arguments, rows))
        results = false_branch(*arguments)
        updates = (update for _, update in list_leaves(_as_tree(selected_results)))

        def update_rows(_: str, result: Array) -> Array:
            result = copy_array(result)
            result[rows] = next(updates)
            return result

        merged: T = map_leaves(update_rows, _as_tree(results))
        return merged
    if is_jax(row_mask) and is_on_cpu(row_mask) and len(row_mask) > _CHUNK_ROW_COUNT:
        return _update_rows_in_chunks(
            row_mask[:, 0], true_branch, false_branch(*arguments), arguments
        )
    return cond(xp.any(row_mask), lambda: true_branch(*arguments), lambda: false_branch(*arguments))


def _update_rows_in_chunks[T](
    row_mask: Array, true_branch: Callable[..., T], results: T, arguments: Sequence[Any]
) -> T:
    """Overwrite the rows of `results` in `row_mask`, in chunks of a static size."""
    import jax
    import jax.numpy as jnp

    order = jnp.argsort(~row_mask)
    padded_order = jnp.pad(order, (0, -len(order) % _CHUNK_ROW_COUNT), "edge")
    chunks = padded_order.reshape(-1, _CHUNK_ROW_COUNT)

    def step(results: T, rows: Array) -> tuple[T, None]:
        def update_rows() -> Any:
            updates = true_branch(*_select_rows(arguments, rows))
            return jax.tree.map(
                lambda result, update: result.at[rows].set(update), results, updates
            )

        return cond(row_mask[rows[0]], update_rows, lambda: results), None

    return cond(
        row_mask.any(),
        lambda: jax.lax.scan(step, cast_to_varying(results), chunks)[0],
        lambda: results,
    )


def _as_tree(results: Any) -> Any:
    """Return a plain tuple as a `TupleNode`, so that its elements are leaves."""
    return TupleNode(results) if type(results) is tuple else results


def _select_rows(arguments: Sequence[Any], rows: Array) -> TupleNode:
    """Index each array in `arguments` by `rows`, unless it has a single shared row."""
    return map_leaves(lambda _, x: x[rows] if len(x) > 1 else x, TupleNode(arguments))


def fori_loop(
    step_count: int,
    step: Callable[[Any], Any],
    state: Any,
    is_converged: Callable[[Any], Array] | None = None,
) -> Any:
    """Apply `step` to `state`, an array or a tuple of arrays, `step_count` times.

    JAX traces `step` once. Steps may be skipped once the scalar `is_converged(state)` is true, so
    they must then leave `state` unchanged.
    """
    if is_jax(list_leaves(_as_tree(state))[0][1]):
        import jax

        body = step
        if is_converged is not None:
            # Rematerialisation keeps the gradient from storing residuals for skipped steps.
            body = jax.checkpoint(
                lambda state: cond(~is_converged(state), lambda: step(state), lambda: state),
                prevent_cse=False,
            )
        return jax.lax.fori_loop(
            0, step_count, lambda _, state: cast_to_varying(body(state)), cast_to_varying(state)
        )
    for _ in range(step_count):
        if is_converged and get_concrete_int(is_converged(state)):
            break
        state = step(state)
    return state
