"""Decorators for public functions, which add a whole call to a PyTorch graph or exclude it.

Dynamo, the front end of `torch.compile`, traces bytecode and would convert NumPy tables to tensors.
It is therefore given one opaque call on plain containers, which the back end then traces by running
it. Outside a PyTorch graph, both decorators apply `use_default_jax_settings`.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from pinsker._array.backends import set_trace_platform
from pinsker._array.jax_settings import use_default_jax_settings


def allow_in_torch_graph[**P, R](
    result_type: Callable[..., Any] | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that traces a function as one call; `result_type` is its named tuple."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        name = f"{function.__module__}:{function.__qualname__}"
        call_eagerly = use_default_jax_settings(function)

        @functools.wraps(function)
        def wrapper(*args: P.args, **kwargs: P.kwargs) -> Any:
            if is_dynamo_tracing():
                from pinsker._array import torch_graph_calls

                device = torch_graph_calls.find_device([args, kwargs])
                # A graph would repeat the first call's draws.
                if device is None or kwargs.get("draws"):
                    return torch_graph_calls.call_eagerly(function, *args, **kwargs)
                arguments = torch_graph_calls.encode_tree([args, kwargs], device)
                result = torch_graph_calls.call_in_graph(name, arguments)
                return result if result_type is None else result_type(*result)
            if not _is_torch_exporting():
                return call_eagerly(*args, **kwargs)
            if kwargs.get("draws"):
                raise ValueError("`torch.export` would store `draws` as constants; pass `draws=0`.")
            with set_trace_platform("torch"):
                return function(*args, **kwargs)

        return wrapper

    return decorate


def disable_torch_compile[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make `function`, whose control flow depends on the data, run eagerly between two graphs."""
    call_eagerly = use_default_jax_settings(function)

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Any:
        if not is_dynamo_tracing():
            return call_eagerly(*args, **kwargs)
        from pinsker._array import torch_graph_calls

        return torch_graph_calls.call_eagerly(function, *args, **kwargs)

    return wrapper


def is_dynamo_tracing() -> bool:
    """Return whether Dynamo is tracing the current call, without importing PyTorch."""
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def _is_torch_exporting() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_exporting()
