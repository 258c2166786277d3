"""Compile a kernel, or run it eagerly, according to the backend of its arguments."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pinsker._array import backends
from pinsker._array.backends import Array, get_namespace, is_jax, is_numpy, is_torch
from pinsker._array.derivatives import may_require_grad
from pinsker._array.sharding import with_automatic_axes
from pinsker._array.trees import TreeDefinition, TupleNode, list_callables, list_leaves, map_leaves

# A program maps up to some 1,500 regions of memory, and Linux aborts a process that has 65,530.
_MAX_CACHED_PROGRAMS = 32


def _is_small_host_array(value: Any) -> bool:
    return is_numpy(value) and value.size <= 4096 and value.dtype.kind == "f"


def _make_program(
    kernel: Callable[..., Any],
    tree_definition: TreeDefinition,
    leaf_types: tuple[Any, ...],
    platform: str,
) -> Callable[[list[Any]], Any]:
    """Return `kernel` jitted as a function of its leaves; its executable is freed with it.

    `leaf_types` holds (shape, dtype, is a small host array) for each leaf. A transfer has a large
    fixed cost, so the small host arrays are packed into one.
    """
    import jax

    packed_indices = [index for index, (_, _, is_packed) in enumerate(leaf_types) if is_packed]
    other_indices = [index for index in range(len(leaf_types)) if index not in packed_indices]

    def call_kernel(values: list[Any]) -> Any:
        leaves = dict(zip(other_indices, values, strict=False))
        start = 0
        for index in packed_indices:
            shape, dtype, _ = leaf_types[index]
            flat = values[-1][start : (start := start + math.prod(shape))]
            leaves[index] = flat.reshape(shape).astype(jax.dtypes.canonicalize_dtype(dtype))
        args, kwargs = tree_definition.unflatten(
            [leaves[index] for index in range(len(leaf_types))]
        )
        with backends.set_trace_platform(platform):
            return kernel(*args, **kwargs)

    def run_program(values: list[Any]) -> Any:
        packed = (
            [np.concatenate([values[index] for index in packed_indices], axis=None)]
            if packed_indices
            else []
        )
        return program([values[index] for index in other_indices] + packed)

    call_kernel.__name__ = kernel.__name__
    program = jax.jit(with_automatic_axes(call_kernel))
    return run_program


def _disable_autocast(values: list[Any]) -> contextlib.AbstractContextManager[Any]:
    """Return a context that disables PyTorch's autocast, if `values` contains a tensor."""
    for tensor in filter(is_torch, values):
        import torch

        context: contextlib.AbstractContextManager[Any] = torch.autocast(
            tensor.device.type, enabled=False
        )
        return context
    return contextlib.nullcontext()


def is_jit_backend(x: Array) -> bool:
    """Return whether kernels on `x` are compiled, so that even untaken branches cost time."""
    return is_jax(x)


def optimisation_barrier[T](arrays: T) -> T:
    """Return an array or a tuple of arrays, which XLA may neither fuse across nor constant-fold."""
    if not is_jax(arrays[0] if isinstance(arrays, tuple) else arrays):
        return arrays
    import jax

    result: T = jax.lax.optimization_barrier(arrays)
    return result


def materialise(arrays: list[Array]) -> list[Array]:
    """Return `arrays`, all of one shape, forcing XLA to compute them together and only once.

    In a long chain of cheap operations XLA would duplicate each into all its consumers, and take
    several times as long to compile.
    """
    return (
        list(optimisation_barrier(get_namespace(arrays[0]).stack(arrays)))
        if is_jax(arrays[0])
        else arrays
    )


def jit_kernel[**P, R](kernel: Callable[P, R]) -> Callable[P, R]:
    """Wrap `kernel` so that JAX input compiles it, once for each recent shape and structure."""
    get_program = functools.lru_cache(_MAX_CACHED_PROGRAMS)(
        functools.partial(_make_program, kernel)
    )

    @functools.wraps(kernel)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        arguments = TupleNode((TupleNode(args), kwargs))
        values = [value for _, value in list_leaves(arguments)]
        if arrays := list(filter(is_jax, values)):
            if list_callables(arguments):
                # A user's closure may have changed since it was traced, so it is never cached.
                from jax.numpy import asarray

                jax_args, jax_kwargs = map_leaves(lambda _, x: asarray(x), arguments)
                return kernel(*jax_args, **jax_kwargs)
            leaf_types = tuple(
                (np.shape(leaf), getattr(leaf, "dtype", None), _is_small_host_array(leaf))
                for leaf in values
            )
            result: R = get_program(
                TreeDefinition(arguments), leaf_types, backends.get_platform(arrays[0])
            )(values)
            return result
        # Invalid signals propagate as NaN, and the entry point reports them once.
        with np.errstate(all="ignore"), _disable_autocast(values):
            return kernel(*args, **kwargs)

    return wrapper


def jit_unless_eager_cpu[**P, R](kernel: Callable[P, R]) -> Callable[P, R]:
    """Wrap `kernel` like `jit_kernel`, but run concrete JAX arrays on one CPU through NumPy.

    This suits a kernel that is slow to compile and no faster on a CPU afterwards. NumPy views the
    arrays without a copy.
    """
    jitted = jit_kernel(kernel)

    @functools.wraps(kernel)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        arguments = TupleNode((TupleNode(args), kwargs))
        arrays = [value for _, value in list_leaves(arguments) if is_jax(value)]
        if not arrays or any(map(may_require_grad, arrays)):
            return jitted(*args, **kwargs)
        device, *other_devices = set().union(*(x.devices() for x in arrays))
        if other_devices or device.platform != "cpu":
            return jitted(*args, **kwargs)
        import jax

        numpy_args, numpy_kwargs = map_leaves(lambda _, x: np.asarray(x), arguments)
        result: R = jax.device_put(jitted(*numpy_args, **numpy_kwargs), device)
        return result

    return wrapper
