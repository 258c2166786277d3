"""Convert the coordinates of a curve, which may be numbers, times or durations, to numbers."""

import datetime

import numpy as np

from pinsker._array.backends import Array, ArrayLike, get_device, get_namespace
from pinsker._array.coercion import get_host_values, is_non_numpy_array

_KIND_NAMES = {"M": "times", "m": "durations"}
_TIMEZONE_AWARE = "times with a zone"
_SECOND = np.timedelta64(1, "s")


def _as_numpy_time(time: object) -> Array:
    """Convert a Python or pandas time or duration to NumPy, in UTC and with any nanoseconds."""
    if hasattr(time, "asm8"):
        return time.asm8
    if isinstance(time, datetime.datetime) and time.tzinfo is not None:
        time = time.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(time, datetime.timedelta):
        return np.timedelta64(time)
    return np.datetime64(time, "us")  # type: ignore[call-overload]


def _classify_coordinates(name: str, value: ArrayLike) -> tuple[Array, str]:
    """Return `value` as numbers, `datetime64` or `timedelta64`, and the name of that kind."""
    if value is None or is_non_numpy_array(value):
        return value, "numbers"
    dtype = getattr(value, "dtype", None)
    if str(dtype).startswith("period"):
        value = value.array.to_timestamp()
    if getattr(dtype, "tz", None) is not None:
        # pandas returns timezone-aware times as objects, unless a UTC dtype is requested.
        value = value.to_index() if hasattr(value, "to_index") else value
        return value.to_numpy(dtype=dtype.base), _TIMEZONE_AWARE  # type: ignore[union-attr]
    array = np.atleast_1d(np.asarray(value))
    first = next((v for v in array.flat if v is not None), None) if array.dtype == object else None
    if isinstance(first, datetime.date | datetime.timedelta):
        array = np.reshape([_as_numpy_time(time) for time in array.flat], array.shape)
    if array.dtype.kind in _KIND_NAMES:
        return array, _KIND_NAMES[array.dtype.kind] if getattr(
            first, "tzinfo", None
        ) is None else _TIMEZONE_AWARE
    numbers: Array = get_host_values(value, name)
    dtype_64 = np.int64 if numbers.dtype.kind in "biu" else np.result_type(numbers, np.float64)
    return np.atleast_1d(numbers).astype(dtype_64, copy=False), "numbers"


def _compute_elapsed_seconds(times: Array, origin: Array) -> Array:
    """Return `times` − `origin` in seconds.

    Whole seconds and fractions are subtracted separately, as 293 years overflow in nanoseconds.
    """
    whole_times, whole_origin = (
        value.astype(f"{value.dtype.kind}8[s]") for value in (times, origin)
    )
    return (whole_times - whole_origin) / _SECOND + (
        (times - whole_times) - (origin - whole_origin)
    ) / _SECOND


def centre_coordinates(x: ArrayLike, at: ArrayLike | None) -> tuple[Array, Array | None, bool]:
    """Return `x` and `at` relative to the median of `x`, and whether they were times or durations.

    Centring precedes any conversion of dtype: in float32 a day of Unix seconds would have only some
    700 distinct values. Times and durations are returned in seconds.
    """
    points, kind = _classify_coordinates("x", x)
    output_points, output_kind = _classify_coordinates("at", at)
    if at is not None and kind != output_kind:
        raise TypeError(f"`x` holds {kind} but `at` holds {output_kind}; convert one of them.")
    if 0 in points.shape:
        raise ValueError("`x` is empty; pass a point for each value.")
    if is_non_numpy_array(points):
        xp = get_namespace(points)
        if at is not None and not is_non_numpy_array(output_points):
            output_points = xp.asarray(output_points.copy(), device=get_device(points))
        # Floating-point coordinates are already rounded, so centring would gain nothing.
        origin = xp.min(points) if xp.isdtype(points.dtype, "integral") else 0
        return points - origin, None if at is None else output_points - origin, False
    finite_points = points[np.isfinite(points)] if np.isfinite(points).any() else points.ravel()
    origin = np.partition(finite_points, finite_points.size // 2)[finite_points.size // 2]
    if kind != "numbers":
        return (
            _compute_elapsed_seconds(points, origin),
            None if at is None else _compute_elapsed_seconds(output_points, origin),
            True,
        )
    origin = np.nan_to_num(origin).item()
    return points - origin, None if at is None else output_points - origin, False


def convert_duration(name: str, value: ArrayLike) -> tuple[ArrayLike, bool]:
    """Return a duration in seconds or a number unchanged, and whether `value` was a duration."""
    array, kind = _classify_coordinates(name, value)
    if kind == "numbers":
        return value, False
    if kind != "durations" or np.datetime_data(array.dtype)[0] in ("Y", "M"):
        raise TypeError(
            f"`{name}` must be a fixed length of time, such as `timedelta(days=365.25)`."
        )
    return np.reshape(array / _SECOND, np.shape(value)), True
