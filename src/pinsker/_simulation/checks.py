"""Validation of scalar options."""

import operator
from collections.abc import Sequence
from typing import Any


def check_count(name: str, value: Any, minimum: int) -> int:
    """Return `value` as an integer of at least `minimum`. A float such as 1e6 is accepted."""
    is_whole_float = isinstance(value, float) and value.is_integer()
    is_integer = is_whole_float or hasattr(value, "__index__")
    if isinstance(value, bool) or not is_integer or value < minimum:
        raise ValueError(f"`{name}` is {value!r}; pass an integer of at least {minimum}.")
    return int(value) if is_whole_float else operator.index(value)


def check_choice(name: str, value: object, options: Sequence[str]) -> None:
    """Raise ValueError unless `value` is one of `options`."""
    if value not in options:
        raise ValueError(f"`{name}` cannot be {value!r}; it must be one of {', '.join(options)}.")
