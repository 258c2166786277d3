"""The calls that Dynamo does not trace into. This module is imported only while it is tracing."""

import dataclasses
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pinsker._array.backends import set_trace_platform
from pinsker._array.pytrees import Pytree
from pinsker._array.trees import TupleNode, build_node, get_children

_GRAPH_LEAF_TYPES = (torch.Tensor, np.ndarray, np.generic, int, float, str, type(None))


def _get_graph_children(node: Any) -> dict[Any, Any] | None:
    """Return `get_children(node)`, but with the elements of any plain sequence as children."""
    if isinstance(node, (list, tuple, range)) and not hasattr(node, "_fields"):
        return dict(enumerate(node))
    # Dynamo cannot inspect the type of a NumPy array, as `get_children` would.
    return get_children(node) if isinstance(node, (dict, tuple, Pytree)) else None


def _list_graph_leaves(node: Any) -> list[Any]:
    """Return every leaf of `node`, including the static ones."""
    if (children := _get_graph_children(node)) is None:
        return [node]
    return [leaf for child in children.values() for leaf in _list_graph_leaves(child)]


def find_device(arguments: Any) -> Any:
    """Return the first tensor's device; None without one, or if a leaf cannot enter a graph."""
    leaves = _list_graph_leaves(arguments)
    devices = [leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor)]
    is_traceable = all(isinstance(leaf, _GRAPH_LEAF_TYPES) for leaf in leaves)
    return devices[0] if devices and is_traceable else None


def _as_tensor(array: Any, device: Any) -> Any:
    tensor = torch.as_tensor(array)
    # MPS has no float64.
    if device.type == "mps" and tensor.is_floating_point():
        tensor = tensor.float()
    return tensor.to(device)


def encode_tree(node: Any, device: Any) -> Any:
    """Return `node` as plain dictionaries and lists, with NumPy arrays as tensors on `device`."""
    if (children := _get_graph_children(node)) is None:
        return _as_tensor(node, device) if isinstance(node, (np.ndarray, np.generic)) else node
    encoded = {key: encode_tree(child, device) for key, child in children.items()}
    if isinstance(node, Pytree) or (isinstance(node, tuple) and hasattr(node, "_fields")):
        return {"class": f"{type(node).__module__}:{type(node).__qualname__}", **encoded}
    return encoded if isinstance(node, dict) else list(encoded.values())


def _decode_tree(node: Any) -> Any:
    """Invert `encode_tree`, and replace symbolic numbers by tensors or integers."""
    if isinstance(node, torch.SymFloat):
        return torch.zeros((), dtype=torch.float64) + node
    if isinstance(node, torch.SymInt):
        return int(node)
    if isinstance(node, list):
        items = list(map(_decode_tree, node))
        return TupleNode(items) if any(map(dataclasses.is_dataclass, items)) else items
    if not isinstance(node, dict):
        return node
    children = {key: _decode_tree(child) for key, child in node.items()}
    cls = pkgutil.resolve_name(children.pop("class")) if "class" in children else dict
    return build_node(cls, children)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call_in_graph(name: str, arguments: Any) -> Any:
    """Call the undecorated function with this qualified `name` on encoded (args, kwargs)."""
    args, kwargs = _decode_tree(arguments)
    with set_trace_platform("torch"):
        result = pkgutil.resolve_name(name).__wrapped__(*args, **kwargs)
    return tuple(result) if isinstance(result, tuple) else result


@torch.compiler.disable  # type: ignore[untyped-decorator]
def call_eagerly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function` with compilation disabled."""
    return function(*args, **kwargs)
