"""Standard normal numbers as an elementwise function of a key, a replication and a coordinate.

The hash is written out for Pallas, which cannot lower JAX's primitive, and for NumPy. Under XLA the
primitive is quicker, because it is not fused into each of its consumers.
"""

import math
from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._array.backends import is_jax

Key = tuple[Array, Array]
"""The two 32-bit words of a Threefry key."""

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)


def hash_threefry(key: Key, first: Array, second: Array) -> tuple[Array, Array]:
    """Return Threefry-2x32 with 20 rounds of the uint32 counters `first` and `second`."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    first = first + schedule[0]
    second = second + schedule[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            first = first + second
            second = ((second << np.uint32(bits)) | (second >> np.uint32(32 - bits))) ^ first
        first = first + schedule[group % 3]
        second = second + (schedule[(group + 1) % 3] + np.uint32(group))
    return first, second


def apply_box_muller(uniform: Array, half_angle: Array) -> tuple[Array, Array]:
    """Return two normal numbers from `uniform` in (0, 1] and `half_angle` in [−π/2, π/2]."""
    xp = ops.get_namespace(uniform)
    # XLA's sine and cosine do not vectorise. Up to π/2 these Taylor series are exact to rounding.
    square = half_angle * half_angle
    sine = cosine = 0.0 * square
    for k in reversed(range(11 if uniform.dtype == np.float64 else 7)):
        sine = sine * square + (-1) ** k / math.factorial(2 * k + 1)
        cosine = cosine * square + (-1) ** k / math.factorial(2 * k)
    sine = sine * half_angle
    radius = xp.sqrt(-2 * xp.log(uniform))
    return 2 * sine * cosine * radius, (1 - 2 * (sine * sine)) * radius


def convert_bits_to_normals(high: Array, low: Array, dtype: Any) -> tuple[Array, Array]:
    """Return two normal numbers from two uint32 words. The radius takes 40 bits, to reach 7.5."""
    fraction = ((low & np.uint32(255)).astype(dtype) + 0.5) * 2.0**-8
    uniform = (high.astype(dtype) + fraction) * 2.0**-32
    half_angle = ((low >> np.uint32(8)).astype(dtype) - (2**23 - 0.5)) * (math.pi / 2**24)
    return apply_box_muller(uniform, half_angle)


def draw_normal_pair(
    key: Key, replications: Array, pair: Array, dtype: Any, *, in_pallas: bool = False
) -> tuple[Array, Array]:
    """Return ξ at the indices 2·pair and 2·pair + 1. The uint32 counters broadcast."""
    if in_pallas or not is_jax(replications):
        high, low = hash_threefry(key, replications, pair)
    else:
        import jax.numpy as jnp
        from jax.extend.random import threefry2x32_p

        high, low = threefry2x32_p.bind(*jnp.broadcast_arrays(*key, replications, pair))
    return convert_bits_to_normals(high, low, dtype)


def interleave_pairs(pairs: tuple[Array, Array], length: int) -> Array:
    """Merge the (rows, ⌈length/2⌉) even and odd coordinates into (rows, length) values."""
    xp = ops.get_namespace(pairs[0])
    # Without the barrier XLA stores the radius and the angle, and computes each half separately.
    merged = xp.stack(ops.optimisation_barrier(pairs), axis=-1)
    return merged.reshape(len(merged), -1)[:, :length]


def draw_normal_rows(key: Key, replications: Array, length: int, dtype: Any) -> Array:
    """Return (rows, length) values of ξ for the (rows,) uint32 `replications`."""
    xp = ops.get_namespace(replications)
    pairs = xp.arange((length + 1) // 2, dtype=xp.uint32)
    return interleave_pairs(draw_normal_pair(key, replications[:, None], pairs, dtype), length)
