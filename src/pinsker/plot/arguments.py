"""Arguments that the plots have in common."""

from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike

Axes = Any


def resolve_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1] if ax is None else ax


def to_host_signal(name: str, values: ArrayLike) -> Array:
    """Return the argument `name` as a 1-D NumPy array. A batch raises ValueError."""
    values = np.asarray(ops.to_host(values))
    if values.ndim != 1:
        raise ValueError(f"`{name}` holds a batch, of shape {values.shape}; draw one signal.")
    return values
