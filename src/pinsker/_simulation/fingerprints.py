"""Digests by which a checkpoint identifies its rules and functions."""

import contextlib
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._array.backends import is_jax
from pinsker.rules import Rule
from pinsker.rules.rule import NOISE_REVISION

_MAX_DEPTH = 12


def compute_digest(content: bytes) -> str:
    """Return 16 hexadecimal digits that identify `content`."""
    return hashlib.sha256(content).hexdigest()[:16]


def fingerprint_rule(rule: Rule | None, estimate_noise: bool) -> str:
    """Return the class names of `rule`, a digest of its values, and its revision."""
    if rule is None:
        return "default"
    nodes = list(ops.iter_dataclasses(rule))
    class_names = " ".join(type(node).__name__ for node in nodes)
    options = [x for node in nodes for x in vars(node).values() if isinstance(x, bool | str)]
    numbers = b"".join(value.tobytes() for _, value in ops.list_leaves(rule))
    revision = rule.revision + NOISE_REVISION * estimate_noise
    suffix = f" revision {revision}" if revision else ""
    return f"{class_names} {compute_digest(repr(options).encode() + numbers)}{suffix}"


def fingerprint_functions(functions: Any, reads_attributes: bool = False) -> str:
    """Return a digest of the numbers that nested lists of functions hold or read.

    A change to such a number, a threshold for example, may affect none of the reference losses.
    `reads_attributes` adds the attributes that the functions' code names, of objects that it reads.
    """
    visited: set[int] = set()

    def iterate_bytes(node: Any, depth: int, names: frozenset[str]) -> Iterator[bytes]:
        children: Any = ()
        # An array class passes the test for arrays too.
        is_array = not isinstance(node, type) and ops.is_non_numpy_array(node)
        if is_array or isinstance(node, int | float | np.generic | np.ndarray):
            yield _encode_number(node)
        elif isinstance(node, list | tuple | dict) and depth < _MAX_DEPTH:
            children = node.values() if isinstance(node, dict) else node
        elif isinstance(node, functools.partial):
            children = node.func, node.args, node.keywords
        elif isinstance(node, types.CodeType):
            children = node.co_consts
        elif id(node) not in visited:
            visited.add(id(node))
            children = _list_referenced_values(node)
            if reads_attributes and isinstance(node, types.FunctionType):
                names = frozenset(_list_names(node.__code__))
            elif not (_is_library_code(node) or _is_standard_module(node)):
                attributes = (inspect.getattr_static(node, name, None) for name in sorted(names))
                children += [value for value in attributes if not isinstance(value, list)]
        for child in children:
            yield from iterate_bytes(child, depth + 1, names)

    return compute_digest(b"".join(iterate_bytes(functions, 0, frozenset())))


def _encode_number(value: Any) -> bytes:
    if is_jax(value):
        import jax

        if jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
    array = np.asarray(value if isinstance(value, int) else ops.to_host(value))
    return b"" if array.dtype.hasobject else array.tobytes()


def _is_library_code(node: Any) -> bool:
    """Return whether `node` is a function or module of pinsker or of an installed package."""
    if isinstance(node, types.ModuleType):
        module, path = node.__name__, str(getattr(node, "__file__", ""))
    elif isinstance(node, types.FunctionType):
        module, path = str(node.__module__), node.__code__.co_filename
    else:
        return False
    is_installed = "site-packages" in path or "dist-packages" in path
    return is_installed or module.partition(".")[0] in ("pinsker", "jax", "numpy")


def _is_standard_module(node: Any) -> bool:
    is_module = isinstance(node, types.ModuleType)
    return is_module and node.__name__.partition(".")[0] in sys.stdlib_module_names


def _list_referenced_values(node: Any) -> list[Any]:
    """Return the values that a user's function or callable object can read, except lists."""
    node = inspect.unwrap(node) if callable(node) else node
    if isinstance(node, types.MethodType):
        return [node.__func__, getattr(node.__self__, "__dict__", {})]
    if isinstance(node, types.FunctionType):
        if _is_library_code(node):
            return []
        values = [node.__globals__.get(name) for name in _list_names(node.__code__)]
        for cell in node.__closure__ or ():
            # The cell of a variable that is not yet assigned is empty.
            with contextlib.suppress(ValueError):
                values.append(cell.cell_contents)
        # A list is more often a log of the calls than a parameter.
        values = [value for value in values if not isinstance(value, list)]
        return [node.__code__, node.__defaults__, node.__kwdefaults__, *values]
    is_callable_instance = callable(node) and not isinstance(node, type)
    return list(getattr(node, "__dict__", {}).values()) if is_callable_instance else []


def _list_names(code: types.CodeType) -> list[str]:
    """Return the global and attribute names that `code` and its nested functions use."""
    nested = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*code.co_names, *(name for each in nested for name in _list_names(each))]
