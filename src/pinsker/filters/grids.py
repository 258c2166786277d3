"""The parameter grids of the families."""

import math

from pinsker import _array as ops
from pinsker._array import Array

POSITIVE_INTEGER = ops.Range("whole numbers from 1", lambda n: (n >= 1) & (n % 1 == 0))

_WIDTHS_PER_OCTAVE = 8


def as_grid(name: str, values: Array) -> Array:
    """Return the scalar or 1-D argument `name` as a 1-D array."""
    ops.check_array(name, values)
    if values.ndim > 1 or 0 in values.shape:
        raise ValueError(f"`{name}` has shape {tuple(values.shape)}; pass a list of numbers.")
    return ops.get_namespace(values).reshape(values, (-1,))


def resolve_block_ends(name: str, ends: Array | None, spectrum: Array) -> Array:
    """Return the last coordinate of each block, in order; by default 1, 2, 4, ... and d."""
    if ends is not None:
        return ops.get_namespace(spectrum).sort(as_grid(name, ends))
    length = spectrum.shape[0]
    return ops.constant([min(2**j, length) for j in range((length - 1).bit_length() + 1)], spectrum)


def make_geometric_grid(low: Array | float, high: Array | float, count: int, like: Array) -> Array:
    """Return `count` geometrically spaced numbers from `low` to `high`, in the dtype of `like`."""
    return low * (high / low) ** (ops.arange(0, count, like) / (count - 1))


def resolve_widths_and_orders(
    widths: Array | None, orders: Array | None, spectrum: Array, default_orders: list[float]
) -> tuple[Array, Array]:
    """Return the 1-D `widths` and `orders` of a family that decays with k, or their defaults."""
    if widths is None:
        # Far beyond d, so that some filters are close to 1 at every coordinate.
        max_width = 8.0 * spectrum.shape[0]
        width_count = round(_WIDTHS_PER_OCTAVE * math.log2(max_width))
        widths = make_geometric_grid(1.5, max_width, width_count, spectrum)
    if orders is None:
        orders = ops.constant(default_orders, spectrum)
    return as_grid("widths", widths), as_grid("orders", orders)
