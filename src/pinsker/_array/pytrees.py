"""Register rules, families and results as pytrees, without importing JAX or PyTorch."""

import dataclasses
import functools
import sys
import types
import typing
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import wrapt

from pinsker._array.trees import TupleNode, build_node


class Pytree:
    """A dataclass whose numeric fields are leaves. Booleans, strings and callables are static."""

    def __init_subclass__(cls) -> None:
        wrapt.register_post_import_hook(functools.partial(_register_pytree, cls), "jax")


def _is_static_type(hint: Any) -> bool:
    origin = typing.get_origin(hint) or hint
    if origin in (typing.Union, types.UnionType):
        return all(map(_is_static_type, typing.get_args(hint)))
    return origin in (bool, str, Literal, Callable, types.NoneType)


def _is_static_field(cls: type, field: dataclasses.Field[Any]) -> bool:
    # Only the annotation can decide, as JAX replaces values by placeholders of any type.
    if field.metadata.get("static"):
        return True
    annotated = types.SimpleNamespace(__annotations__={"field": field.type})
    module_globals = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    try:
        return _is_static_type(typing.get_type_hints(annotated, module_globals)["field"])
    except NameError:
        # A postponed annotation may name an array type that only a type checker imports.
        return False


def _register_pytree(cls: Any, jax: Any) -> None:
    # Registration precedes the `dataclass` decorator, so the fields are read lazily.
    @functools.cache
    def get_names(static: bool) -> list[str]:
        fields = dataclasses.fields(cls)
        return [field.name for field in fields if _is_static_field(cls, field) == static]

    def flatten(node: Any) -> tuple[Any, Any]:
        children = [
            (jax.tree_util.GetAttrKey(name), _as_jax_child(getattr(node, name)))
            for name in get_names(static=False)
        ]
        return children, tuple(getattr(node, name) for name in get_names(static=True))

    def unflatten(static_values: Any, children: Any) -> Any:
        children = (TupleNode(child) if type(child) is tuple else child for child in children)
        names = get_names(static=True) + get_names(static=False)
        return build_node(cls, dict(zip(names, (*static_values, *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)


def _as_jax_child(value: Any) -> Any:
    """Return a sequence of numbers as one array, since JAX would make each number a leaf."""
    if isinstance(value, TupleNode):
        return tuple(value)
    return np.asarray(value, float) if isinstance(value, list | tuple | range) else value


def register_for_export[T: type](cls: T) -> T:
    """Let `jax.export` and `torch.export` serialise the named tuple `cls`, under a stable name."""
    name = f"pinsker.{cls.__name__}"

    def register_with_jax(jax: Any) -> None:
        jax.export.register_namedtuple_serialization(cls, serialized_name=name)

    def register_with_torch(torch: Any) -> None:
        torch.utils._pytree._register_namedtuple(cls, serialized_type_name=name)

    wrapt.register_post_import_hook(register_with_jax, "jax")
    wrapt.register_post_import_hook(register_with_torch, "torch")
    return cls
