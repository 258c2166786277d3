"""Validation of argument shapes, types and values."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pinsker._array.backends import Array, get_concrete_int, get_namespace, is_numpy, is_on_cpu
from pinsker._array.coercion import is_dataframe
from pinsker._array.numerics import count_true, sum_last_axis
from pinsker._array.trees import iter_dataclasses


class DataWarning(UserWarning):
    """Some signals contain invalid values, or do not determine a requested quantity."""


def warn(message: str) -> None:
    """Issue a `DataWarning`, attributed to the first stack frame outside this package."""
    package = str(Path(__file__).parents[1])
    level = 1
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        level += 1
        frame = frame.f_back
    warnings.warn(message, DataWarning, stacklevel=level)


def check_not_dataframe(name: str, value: object, fix: str) -> None:
    """Raise `TypeError`, suggesting `fix`, if `value` is a DataFrame, which has no signal axis."""
    if is_dataframe(value):
        raise TypeError(f"`{name}` is a DataFrame, whose signals may be rows or columns; {fix}.")


def check_signals(name: str, x: Array) -> None:
    """Raise `ValueError` if `x` is a scalar or is empty."""
    if x.ndim == 0:
        raise ValueError(f"`{name}` is a scalar; pass an array whose last axis is the signal.")
    if 0 in x.shape:
        raise ValueError(f"`{name}` is empty, with shape {tuple(x.shape)}; pass some values.")


def check_array(name: str, value: object) -> None:
    """Raise `TypeError` unless the coerced `value` is an array, rather than None or a string."""
    if not hasattr(value, "shape"):
        raise TypeError(f"`{name}` must be a number or an array of numbers, not {value!r}.")


def check_optional_bool(name: str, value: object) -> None:
    """Raise `TypeError` unless `value` is True, False or None."""
    if not isinstance(value, bool | None):
        raise TypeError(f"`{name}` is {value!r}; pass True, False or None.")


def check_scalar(name: str, value: Array) -> None:
    """Raise unless `value` is a 0-dimensional array."""
    check_array(name, value)
    if value.ndim:
        raise ValueError(f"`{name}` has shape {tuple(value.shape)}; pass a single number.")


def check_per_signal(name: str, value: Array, data: Array, axis: int = -1) -> None:
    """Raise unless `value` broadcasts to `data`, and is constant along the signal `axis`."""
    check_array(name, value)
    target = list(data.shape)
    target[axis] = 1
    pairs = zip(reversed(value.shape), reversed(target), strict=False)
    if value.ndim > data.ndim or any(size not in (1, full) for size, full in pairs):
        raise ValueError(
            f"`{name}` has shape {tuple(value.shape)}; pass a single number, or {tuple(target)} "
            "for one per signal."
        )


def check_broadcasts(name: str, value: Array, data_name: str, data: Array) -> None:
    """Raise unless `value` broadcasts to the shape of `data`."""
    check_array(name, value)
    shape = tuple(value.shape)
    target = tuple(data.shape)
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(size not in (1, full) for size, full in pairs):
        raise ValueError(
            f"`{name}` has shape {shape}, which does not broadcast to the shape {target} of "
            f"`{data_name}`; pass a scalar, {target[-1:]} for one value per coordinate, or "
            f"{(*target[:-1], 1)} for one per signal."
        )


class Range(NamedTuple):
    """The valid values of an argument: those that are finite and satisfy `predicate`."""

    description: str
    predicate: Callable[[Array], Array] | None = None

    def contains(self, x: Array) -> Array:
        """Return a boolean mask of the valid elements of `x`."""
        finite = get_namespace(x).isfinite(x)
        return finite if self.predicate is None else finite & self.predicate(x)


FINITE = Range("finite")
POSITIVE = Range("positive", lambda x: x > 0)
NON_NEGATIVE = Range("zero or positive", lambda x: x >= 0)


class Constraints:
    """The ranges of a function's arguments, tested inside its kernel and reported outside it.

    A call with valid input then reads one flag from the device, however many arguments it has. A
    dataclass argument gives the ranges of its fields in a `ranges` attribute. The leading axes of
    an argument are batch axes, unless it is named in `matrices`.
    """

    def __init__(self, *matrices: str, **ranges: Range) -> None:
        self._matrices = matrices
        self._ranges = ranges

    def _list_constrained(self, arguments: dict[str, Any]) -> list[tuple[str, Array, Range, bool]]:
        """Return (name, value, range, has batch axes) for each constrained argument and field."""
        constrained = [
            (name, value, self._ranges[name], name not in self._matrices)
            for name, value in arguments.items()
            if name in self._ranges
        ]
        for instance in iter_dataclasses(arguments):
            for name, valid_range in getattr(instance, "ranges", {}).items():
                constrained.append((name, getattr(instance, name), valid_range, False))
        return [entry for entry in constrained if entry[1] is not None]

    def compute_valid_mask(self, **arguments: Any) -> Array:
        """Return a (..., 1) or scalar mask of the signals whose arguments are all in range."""
        valid: Array = True
        for _, value, valid_range, is_batched in self._list_constrained(arguments):
            xp = get_namespace(value)
            if not is_batched or value.ndim == 0:
                valid = xp.all(valid_range.contains(value)) & valid
            elif valid_range.predicate is None:
                # A mean is finite only if every term is, and is much faster than testing each.
                weight = 0.5 / value.shape[-1]
                valid = xp.isfinite(sum_last_axis(value, weight)) & valid
            else:
                valid = xp.all(valid_range.contains(value), axis=-1, keepdims=True) & valid
        return valid

    def report_errors_without_sync(self, all_valid: Array, **arguments: Any) -> None:
        """Call `report_errors`, but check only host arrays if `all_valid` is on an accelerator."""
        self._report(get_concrete_int(all_valid) if is_on_cpu(all_valid) else None, arguments)

    def report_errors(self, all_valid: Array, **arguments: Any) -> None:
        """Raise for an invalid shared argument or single signal; warn of invalid batch rows."""
        self._report(get_concrete_int(all_valid), arguments)

    def _report(self, concrete_all_valid: int | None, arguments: dict[str, Any]) -> None:
        if concrete_all_valid:
            return
        messages = []
        for name, value, valid_range, is_batched in self._list_constrained(arguments):
            if concrete_all_valid is None and (
                not is_numpy(value) or valid_range.contains(value).all()
            ):
                continue
            xp = get_namespace(value)
            finite = xp.isfinite(value)
            if get_concrete_int(xp.any(finite & ~valid_range.contains(value))):
                raise ValueError(f"`{name}` must be {valid_range.description}; correct its values.")
            if get_concrete_int(xp.all(finite)) != 0:
                continue
            invalid_kind = "NaN" if get_concrete_int(xp.any(xp.isnan(value))) else "infinite values"
            if not is_batched or all(size == 1 for size in value.shape[:-1]):
                raise ValueError(f"`{name}` holds {invalid_kind}; remove or replace them.")
            count = get_concrete_int(count_true(~xp.all(finite, axis=-1)))
            messages.append(f"`{name}` holds {invalid_kind} in {count} of its signals")
        if messages:
            warn(f"{' and '.join(messages)}; their results are NaN.")


def mask_invalid(x: Array, valid: Array) -> Array:
    """Return `x` with NaN where `valid` is false. It multiplies, so that gradients are NaN too."""
    xp = get_namespace(x)
    one = xp.ones_like(valid, dtype=x.dtype)
    return x * xp.where(valid, one, xp.nan)
