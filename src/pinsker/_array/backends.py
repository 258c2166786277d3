"""Backend detection, and the operations that the array API standard leaves to each library."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import array_api_compat as compat
import numpy as np

# The array libraries share a standard but no static type.
Array = Any
ArrayLike = Any
Namespace = Any

_NUMPY_TYPES = (np.ndarray, np.generic)

TRACED_FOR: ContextVar[str | None] = ContextVar("traced_for", default=None)
"""During tracing, the platform of the kernel's JAX arrays, or "torch"; otherwise None."""


@contextlib.contextmanager
def set_trace_platform(platform: str) -> Iterator[None]:
    """Set `TRACED_FOR` to `platform` inside the context."""
    token = TRACED_FOR.set(platform)
    try:
        yield
    finally:
        TRACED_FOR.reset(token)


def is_numpy(x: object) -> bool:
    """Return whether `x` is a NumPy array or scalar."""
    return isinstance(x, _NUMPY_TYPES)


def is_jax(x: object) -> bool:
    """Return whether `x` is a JAX array or tracer, without importing JAX."""
    return not isinstance(x, _NUMPY_TYPES) and bool(compat.is_jax_array(x))


def is_tracer(x: object) -> bool:
    """Return whether `x` is a JAX tracer."""
    return is_jax(x) and isinstance(x, sys.modules["jax"].core.Tracer)


def is_torch(x: object) -> bool:
    """Return whether `x` is a PyTorch tensor, without importing PyTorch."""
    return not isinstance(x, _NUMPY_TYPES) and bool(compat.is_torch_array(x))


def get_namespace(x: Array) -> Namespace:
    """Return the array API namespace of `x`."""
    # NumPy implements the standard natively, and its wrapper is slow to import and to call.
    return np if isinstance(x, _NUMPY_TYPES) else compat.array_namespace(x)


def get_device(x: Array) -> Any:
    """Return the `device=` argument for arrays to be combined with `x`; None for NumPy and JAX."""
    return None if isinstance(x, _NUMPY_TYPES) or is_jax(x) else compat.device(x)


def get_platform(x: Array | None = None) -> str:
    """Return the platform ("cpu", "gpu") of a JAX array; the default one for a tracer or None."""
    import jax

    if x is not None and not is_tracer(x):
        return str(next(iter(x.devices())).platform)
    default = TRACED_FOR.get() or jax.default_device.value or jax.default_backend()
    return str(getattr(default, "platform", default))


def is_on_cpu(x: Array) -> bool:
    """Return whether operations on `x` run on a CPU."""
    if is_jax(x):
        return get_platform(x) == "cpu"
    return bool(x.is_cpu) if is_torch(x) else not compat.is_cupy_array(x)


def is_torch_compiling() -> bool:
    """Return whether PyTorch is tracing the current kernel, so that values are not concrete."""
    return TRACED_FOR.get() == "torch"


def as_tensor(values: ArrayLike, dtype: Any, device: Any) -> Array:
    """Return host `values` as a PyTorch tensor on `device`, without synchronising with it."""
    import torch

    if isinstance(values, float):
        return torch.full((), values, dtype=dtype, device=device)
    tensor = torch.asarray(values, dtype=dtype, device=device if is_torch(values) else "cpu")
    # CUDA copies pageable host memory before this returns, so the caller may reuse it.
    return tensor.to(device, non_blocking=device.type == "cuda")


def constant(values: ArrayLike, like: Array) -> Array:
    """Return host `values` with the backend, dtype and device of `like`."""
    if is_torch(like):
        return as_tensor(values, like.dtype, like.device)
    return get_namespace(like).asarray(values, dtype=like.dtype, device=get_device(like))


def arange(start: int, stop: int, like: Array) -> Array:
    """Return `start, ..., stop - 1` with the backend, dtype and device of `like`."""
    return get_namespace(like).arange(start, stop, dtype=like.dtype, device=get_device(like))


def full(length: int, value: float, like: Array) -> Array:
    """Return `length` copies of `value` with the backend, dtype and device of `like`."""
    return get_namespace(like).full((length,), value, dtype=like.dtype, device=get_device(like))


def copy_array(x: Array) -> Array:
    """Return a copy of `x` that keeps its gradient; JAX arrays are immutable and are not copied."""
    if is_jax(x):
        return x
    return x.clone() if is_torch(x) else get_namespace(x).asarray(x, copy=True)


def is_transformed(tensor: Array) -> bool:
    """Return whether `tensor` is a `torch.func` wrapper, which has no storage."""
    try:
        tensor.untyped_storage()
    except NotImplementedError:
        return True
    return False


def get_concrete_int(scalar: Array) -> int | None:
    """Return the value of an integer or boolean scalar, or None under `jit` or `vmap`."""
    if is_torch_compiling():
        return None
    try:
        return int(scalar)
    except (TypeError, RuntimeError):
        # Under `grad` alone the value is concrete, which only the conversion can show.
        if is_tracer(scalar) or (is_torch(scalar) and is_transformed(scalar)):
            return None
        raise
