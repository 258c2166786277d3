"""Traverse nested arguments, separating their numeric leaves from their static structure.

Dictionaries, `TupleNode`s, dataclasses and this package's named tuples are internal nodes.
`get_children` and `build_node` define them for every traversal, JAX's and PyTorch's included.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any


class TupleNode(tuple[Any, ...]):
    """A tuple whose elements are traversed. A plain tuple is one leaf: a list of numbers."""


class StaticTuple(tuple[int, ...]):
    """A tuple that is static structure, such as a shape."""


def _is_dataclass_type(cls: type) -> bool:
    return hasattr(cls, "__dataclass_fields__")


def _is_result_type(cls: type) -> bool:
    """Return whether `cls` is one of this package's named tuples."""
    return hasattr(cls, "_fields") and cls.__module__.startswith("pinsker.")


@functools.lru_cache
def _is_leaf_type(cls: type) -> bool:
    is_container = issubclass(cls, (dict, TupleNode))
    return not (is_container or _is_dataclass_type(cls) or _is_result_type(cls))


@functools.lru_cache
def _get_static_field_names(cls: type) -> frozenset[str]:
    fields = dataclasses.fields(cls) if _is_dataclass_type(cls) else ()
    return frozenset(field.name for field in fields if field.metadata.get("static"))


def _is_static(leaf: object) -> bool:
    return leaf is None or isinstance(leaf, (bool, str, StaticTuple)) or callable(leaf)


def get_children(node: Any) -> dict[Any, Any] | None:
    """Return the children of `node` by key, field name or index, or None if it is a leaf."""
    if isinstance(node, dict):
        return node
    if isinstance(node, TupleNode):
        return dict(enumerate(node))
    if isinstance(node, tuple) and _is_result_type(type(node)):
        return dict(zip(node._fields, node, strict=True))  # type: ignore[attr-defined]
    if _is_dataclass_type(type(node)):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return None


def build_node(cls: Any, children: dict[Any, Any]) -> Any:
    """Return the node of type `cls` with these `children`: the inverse of `get_children`."""
    if issubclass(cls, dict):
        return children
    if issubclass(cls, tuple):
        return tuple.__new__(cls, children.values())
    # Bypass `__init__`, whose validation would reject placeholders.
    node = object.__new__(cls)
    for name, child in children.items():
        object.__setattr__(node, name, child)
    return node


def map_leaves[T](function: Callable[[str, Any], Any], node: T, name: str = "") -> T:
    """Return a copy of `node` with each number or array replaced by `function(name, leaf)`.

    `name` is the innermost dictionary key or dataclass field above the leaf. None, booleans,
    strings, callables and fields with ``metadata={"static": True}`` are left unchanged.
    """
    cls: type = node.__class__
    if _is_leaf_type(cls):
        return node if _is_static(node) else function(name, node)
    static_names = _get_static_field_names(cls)
    is_tuple = isinstance(node, tuple)
    # A dataclass keeps any attributes that are not fields.
    children = dict(getattr(node, "__dict__", ())) if _is_dataclass_type(cls) else {}
    for key, child in (get_children(node) or {}).items():
        child_name = name if is_tuple else key
        children[key] = child if key in static_names else map_leaves(function, child, child_name)
    result: T = build_node(cls, children)
    return result


def list_leaves(node: object) -> list[tuple[str, Any]]:
    """Return the (name, leaf) pairs that `map_leaves` visits in `node`, in order."""
    leaves: list[tuple[str, Any]] = []
    map_leaves(lambda name, leaf: leaves.append((name, leaf)), node)
    return leaves


def iter_dataclasses(node: Any) -> Iterator[Any]:
    """Yield every dataclass instance in `node`, outermost first."""
    if _is_dataclass_type(type(node)):
        yield node
    for child in (get_children(node) or {}).values():
        if not _is_leaf_type(child.__class__):
            yield from iter_dataclasses(child)


def list_callables(node: Any) -> list[Callable[..., Any]]:
    """Return the callables that the dataclasses in `node` hold as attributes."""
    instances = iter_dataclasses(node)
    return [value for item in instances for value in vars(item).values() if callable(value)]


def _make_hashable(node: Any) -> Any:
    """Return nested tuples that identify the types, keys and leaves of `node`."""
    if _is_leaf_type(node.__class__):
        return node
    children = get_children(node) or {}
    return type(node), *children, *map(_make_hashable, children.values())


class TreeDefinition:
    """The static structure of nested arguments, hashable as a key of the compilation cache."""

    def __init__(self, node: object) -> None:
        self._template = map_leaves(lambda name, leaf: ..., node)
        self._key = _make_hashable(self._template)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TreeDefinition) and self._key == other._key

    def unflatten(self, leaves: list[Any]) -> Any:
        """Return the tree with these `leaves`, in the order of `list_leaves`."""
        remaining = iter(leaves)
        return map_leaves(lambda name, placeholder: next(remaining), self._template)
