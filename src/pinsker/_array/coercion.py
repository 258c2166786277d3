"""Convert a call's arguments to one backend, one floating dtype and one device."""

import contextlib
import math
from typing import Any

import array_api_compat as compat
import numpy as np

from pinsker._array.backends import (
    Array,
    ArrayLike,
    as_tensor,
    get_device,
    get_namespace,
    is_jax,
    is_numpy,
    is_torch,
)
from pinsker._array.derivatives import stop_gradient
from pinsker._array.torch_compile import is_dynamo_tracing
from pinsker._array.trees import list_leaves, map_leaves

MAX_DENSE_ENTRIES = 25_000_000
"""The maximum number of entries in a matrix that is made dense implicitly."""


def is_dataframe(value: object) -> bool:
    """Return whether `value` is a table of named columns, as of pandas, Polars or Arrow."""
    return hasattr(type(value), "columns")


def is_non_numpy_array(value: object) -> bool:
    """Return whether `value` is an array of a library other than NumPy."""
    return not (is_numpy(value) or isinstance(value, float)) and compat.is_array_api_obj(value)


def _fill_masked_with_nan(value: ArrayLike) -> ArrayLike:
    """Replace masked values by NaN, in nested lists too, as `np.asarray` would drop the mask."""
    if isinstance(value, list | tuple) and value and not isinstance(value[0], float | int):
        return [_fill_masked_with_nan(item) for item in value]
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and value.dtype.kind in "biufc":
        return np.where(value.mask, np.nan, value.data)
    return value


def _as_numpy(name: str, value: ArrayLike) -> Array:
    """Return a list, a number, a masked array or a pandas object as a NumPy array."""
    try:
        array = np.asarray(_fill_masked_with_nan(value))
        if array.dtype == object and hasattr(value, "to_numpy"):
            # The missing value of pandas' nullable columns has no float conversion.
            array = value.astype("Float64").to_numpy(dtype=float, na_value=np.nan)
        elif array.dtype == object:
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"`{name}` must be numbers in a rectangular array: {error}") from None
    if array.dtype.kind not in "biufc":
        raise TypeError(f"`{name}` must hold numbers, not {array.dtype}; convert it first.")
    return array


def _as_real_array(name: str, value: ArrayLike) -> Array:
    """Return `value` as an array of its own backend; raise `TypeError` if it is complex."""
    array = value if is_non_numpy_array(value) else _as_numpy(name, value)
    if get_namespace(array).isdtype(array.dtype, "complex floating"):
        raise TypeError(f"`{name}` is complex, but must be real; pass each part separately.")
    return array


def _find_reference_array(named_arrays: list[tuple[str, Array]]) -> Array:
    """Return the first non-NumPy array, or else the first; raise if backends or devices differ."""
    non_numpy = [(name, array) for name, array in named_arrays if not is_numpy(array)]
    reference_name, reference = (non_numpy or named_arrays)[0]
    for name, array in non_numpy[1:]:
        if get_namespace(array) is not get_namespace(reference):
            raise TypeError(
                f"`{reference_name}` is a {_get_library_name(reference)} array but `{name}` is a "
                f"{_get_library_name(array)} array; convert one of them."
            )
        if array.ndim and get_device(array) != get_device(reference):
            raise ValueError(
                f"`{reference_name}` is on {get_device(reference)} but `{name}` is on "
                f"{get_device(array)}; move one of them."
            )
    return reference


def _get_library_name(array: Array) -> str:
    return str(get_namespace(array).__name__).removeprefix("array_api_compat.").split(".")[0]


def _get_floating_dtype(data: list[Array], reference: Array) -> Any:
    """Return the widest floating dtype in `data`, at least float32, or the backend's default."""
    xp = get_namespace(reference)
    bits = [
        xp.finfo(array.dtype).bits
        for array in data
        if get_namespace(array) is xp and xp.isdtype(array.dtype, "real floating")
    ]
    if bits:
        return xp.float64 if max(bits) > 32 else xp.float32
    if not is_numpy(reference) and xp.isdtype(reference.dtype, "real floating"):
        return _get_floating_dtype([reference], reference)
    default_dtypes = xp.__array_namespace_info__().default_dtypes(device=get_device(reference))
    return default_dtypes["real floating"]


def coerce(data: dict[str, ArrayLike], **parameters: Any) -> list[Any]:
    """Return the values of `data`, then of `parameters`, as floating arrays of one backend.

    `data` determines the dtype. Rules and families are returned with their fields converted.
    """
    for name, value in data.items():
        if value is None or callable(value) or isinstance(value, str | bool | dict):
            raise TypeError(f"`{name}` must be an array of numbers, not {type(value).__name__}.")
    arguments = map_leaves(_as_real_array, data | parameters)
    reference = _find_reference_array(list_leaves(arguments))
    dtype = _get_floating_dtype(
        [x for name in data for _, x in list_leaves(arguments[name])], reference
    )
    xp = get_namespace(reference)
    device = get_device(reference)

    def convert(name: str, array: Array) -> Array:
        if is_torch(array):
            return array.to(device, dtype)
        if not is_numpy(array):
            return array if array.dtype == dtype else xp.astype(array, dtype)
        if is_jax(reference):
            # It stays on the host, where it can be validated even under the caller's `jit`.
            return np.asarray(array, dtype=dtype)
        if is_torch(reference):
            # PyTorch takes neither read-only memory nor negative strides.
            values = array.copy() if array.ndim else float(array.astype(f"f{dtype.itemsize}"))
            return as_tensor(values, dtype, device)
        return xp.asarray(array, dtype=dtype, device=device)

    return list(map_leaves(convert, arguments).values())


def is_half_precision(value: ArrayLike) -> bool:
    """Return whether `value` is an array of float16 or bfloat16."""
    dtype = getattr(value, "dtype", None)
    return getattr(dtype, "itemsize", 0) == 2 and str(dtype).endswith("float16")


def restore_half_precision(values: Array, original: ArrayLike) -> Array:
    """Return float32 `values` in the dtype of `original`, if that is float16 or bfloat16."""
    xp = get_namespace(values)
    if not is_half_precision(original) or values.dtype != xp.float32:
        return values
    return xp.astype(values, xp.bfloat16 if "bfloat" in str(original.dtype) else xp.float16)


def densify(name: str, value: ArrayLike) -> ArrayLike:
    """Return a SciPy sparse matrix as a dense array, and any other `value` unchanged."""
    if not hasattr(value, "toarray"):
        return value
    if math.prod(value.shape) > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"`{name}` has the shape {value.shape}, but it must be made dense, which is "
            f"done for up to {MAX_DENSE_ENTRIES:,} entries. Pass it to `solve` itself."
        )
    return value.toarray()


def _get_complex_array(value: ArrayLike) -> Array | None:
    """Return `value` as an array if it is complex, and None otherwise."""
    if type(value) in (list, tuple) or hasattr(value, "to_numpy"):
        with contextlib.suppress(ValueError):
            value = np.asarray(_fill_masked_with_nan(value))
    return value if "complex" in str(getattr(value, "dtype", "")) else None


def split_real_imaginary(value: ArrayLike) -> tuple[ArrayLike, Array | None]:
    """Return the real and imaginary parts of a complex `value`, and otherwise (`value`, None)."""
    if (array := _get_complex_array(value)) is None:
        return value, None
    return get_namespace(array).real(array), get_namespace(array).imag(array)


def split_modulus_phase(value: ArrayLike) -> tuple[ArrayLike, Array | None]:
    """Return the modulus and unit phase factor of a complex `value`, or else (`value`, None)."""
    if (array := _get_complex_array(value)) is None:
        return value, None
    xp = get_namespace(array)
    # The phase is finite even in the NaN padding of a ragged batch; the modulus keeps the NaN.
    has_phase = (array != 0) & xp.isfinite(array)
    nonzero = xp.where(has_phase, array, xp.ones_like(array))
    modulus = xp.where(has_phase, abs(nonzero), abs(stop_gradient(array)))
    return modulus, nonzero / abs(nonzero)


def as_complex(values: Array, like: Array) -> Array:
    """Return `values` as complex numbers with the backend, device and precision of `like`."""
    xp = get_namespace(like)
    dtype = xp.complex64 if like.dtype == xp.float32 else xp.complex128
    if is_numpy(values):
        return xp.asarray(values, dtype=dtype, device=get_device(like))
    return xp.astype(values, dtype)


def get_host_values(value: ArrayLike, name: str = "the grid") -> Array | None:
    """Return `value` as a NumPy array if it is on the host and concrete, and None otherwise."""
    return None if is_dynamo_tracing() or is_non_numpy_array(value) else _as_numpy(name, value)


def to_host(value: ArrayLike) -> ArrayLike:
    """Copy an array of another backend to NumPy, and return any other `value` unchanged.

    Half precision becomes float32, as NumPy has no bfloat16.
    """
    if is_half_precision(value) and is_non_numpy_array(value):
        xp = get_namespace(value)
        value = xp.astype(value, xp.float32)
    if is_torch(value):
        return value.detach().cpu().numpy()
    if compat.is_cupy_array(value):
        return value.get()
    if is_jax(value) or compat.is_dask_array(value):
        return np.asarray(value)
    return np.from_dlpack(value, device="cpu") if is_non_numpy_array(value) else value
