"""Random numbers that depend only on the seed and the index of the replication.

The first w coordinates of a normal draw are the same for every length, so a window changes no draw.
"""

import contextlib
import enum
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pinsker._array import Array
from pinsker._simulation import normals

Distribution = Callable[[Any, tuple[int, ...]], Array]
Prior = Callable[[Any], Array]

DISTRIBUTIONS = ("normal", "laplace", "uniform")

STREAM_VERSION = 2
"""The version of JAX's normal draws. A stored study keeps its own: 1 hashes twice for each pair."""

_PRIOR_SAMPLE_SIZE = 4096
# An index that no replication or group reaches.
_PRIOR_SAMPLE_INDEX = 2**62
_UNIFORM_BOUND = math.sqrt(3)
_LAPLACE_SCALE = math.sqrt(0.5)


class Purpose(enum.IntEnum):
    """The independent streams of a replication."""

    NOISE = 0
    PRIOR = 1
    AUXILIARY = 2
    """Normal numbers for importance sampling and for draws from the posterior."""
    FUNCTION = 3
    """The key that a user's function may take."""


class BlockDraws(NamedTuple):
    """The random inputs of a block of replications."""

    xi: Array
    """(rows, n)."""
    theta: Array | None = None
    """(rows, d), if θ is random."""
    auxiliary: Array | None = None
    """(rows, count) normal numbers, if the metrics need any."""
    get_key: Callable[[Array], Any] | None = None
    """Returns the JAX key or NumPy generator for a row's index, if a function takes one."""


class Counters(NamedTuple):
    """The uint32 words from which JAX draws consecutive replications."""

    keys: Array
    """(4, 2): the Threefry key of each `Purpose`."""
    first: Array
    """The low word of the first replication's index. The keys hold the high word."""

    @classmethod
    def from_seed(cls, seed: int, first: int) -> "Counters":
        """Return the counters of the replications from index `first` to the next 2³²."""
        high, low = divmod(first, 2**32)
        words = np.array(divmod(seed, 2**32), np.uint32)
        # This is `jax.random.fold_in`. Splitting the key would repeat the bits of the noise.
        folded = np.array([high ^ bit for bit in (0, 2**31, 2**30, 2**29)], np.uint32)
        keys = normals.hash_threefry((words[:1], words[1:]), 0 * folded, folded)
        return cls(np.stack(keys, axis=1), np.asarray(low, np.uint32))

    @property
    def noise_key(self) -> normals.Key:
        """The key of the noise."""
        return self.keys[0, 0], self.keys[0, 1]

    def make_jax_keys(self, offsets: Array, purpose: Purpose = Purpose.NOISE) -> Array:
        """Return a JAX key for each replication at (rows,) `offsets`."""
        import jax

        key = jax.random.wrap_key_data(self.keys[int(purpose)], impl="threefry2x32")
        return jax.vmap(jax.random.fold_in, (None, 0))(key, self.first + offsets)

    def draw_auxiliary(self, offsets: Array, count: int, dtype: Any) -> Array:
        """Return (rows, count) normal numbers that are independent of the noise."""
        key = self.keys[int(Purpose.AUXILIARY)]
        return normals.draw_normal_rows((key[0], key[1]), self.first + offsets, count, dtype)


def make_numpy_generator(seed: int, index: int, purpose: Purpose) -> np.random.Generator:
    """Return the generator of a group of replications, or of one for `Purpose.FUNCTION`."""
    spawn_key = (index, int(purpose)) if purpose else (index,)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))


@dataclass(frozen=True)
class NoiseStream:
    """The distribution of ξ, and the version of its normal draws under JAX."""

    distribution: str | Distribution
    version: int = STREAM_VERSION

    def draw_jax(self, counters: Counters, offsets: Array, length: int, dtype: Any) -> Array:
        """Return (rows, length) values of ξ for the replications at (rows,) uint32 `offsets`."""
        import jax
        import jax.numpy as jnp
        from jax import random

        if self == NoiseStream("normal"):
            replications = jnp.asarray(counters.first + offsets)
            return normals.draw_normal_rows(counters.noise_key, replications, length, dtype)

        def draw_row(key: Array) -> Array:
            if callable(self.distribution):
                return jnp.asarray(self.distribution(key, (length,)), dtype)
            if self.distribution == "laplace":
                return random.laplace(key, (length,), dtype) * _LAPLACE_SCALE
            if self.distribution == "uniform":
                return random.uniform(key, (length,), dtype, -_UNIFORM_BOUND, _UNIFORM_BOUND)
            return random.uniform(key, ((length + 1) // 2, 2), dtype)

        rows = jax.vmap(draw_row)(counters.make_jax_keys(offsets))
        if self.distribution != "normal":
            return rows
        pairs = normals.apply_box_muller(1 - rows[..., 0], math.pi * (rows[..., 1] - 0.5))
        return normals.interleave_pairs(pairs, length)

    def draw_numpy(self, seed: int, group: int, shape: tuple[int, int], dtype: Any) -> Array:
        """Return values of ξ with `shape` (group size, length) for one group of replications."""
        rng = make_numpy_generator(seed, group, Purpose.NOISE)
        if callable(self.distribution):
            rows = (self.distribution(rng, shape[1:]) for _ in range(shape[0]))
            return np.stack([np.asarray(row, dtype) for row in rows])
        if self.distribution == "laplace":
            return rng.laplace(0, _LAPLACE_SCALE, shape).astype(dtype)
        if self.distribution == "uniform":
            return rng.uniform(-_UNIFORM_BOUND, _UNIFORM_BOUND, shape).astype(dtype)
        return np.ascontiguousarray(rng.standard_normal(shape[::-1], dtype).T)

    def redraw(self, seed: int, backend: str, replication: int, length: int, dtype: Any) -> Array:
        """Return the (length,) values of ξ in one replication."""
        if backend == "numpy":
            group_size = get_numpy_group_size(length)
            group, row = divmod(replication, group_size)
            return self.draw_numpy(seed, group, (group_size, length), dtype)[row]
        counters = Counters.from_seed(seed, replication)
        with override_jax_config(dtype):
            return np.asarray(self.draw_jax(counters, np.zeros(1, np.uint32), length, dtype)[0])


@contextlib.contextmanager
def override_jax_config(dtype: Any) -> Iterator[None]:
    """Override the caller's JAX options that would change the draws or their devices.

    NaN marks a failed replication or a metric that does not apply, so it is not an error here.
    """
    import jax

    with (
        jax.enable_x64(dtype == np.float64),
        jax.threefry_partitionable(True),
        jax.set_mesh(None),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


def get_numpy_group_size(length: int) -> int:
    """Return the number of replications that share a NumPy generator, which is slow to seed."""
    return 1 << max(0, 16 - length.bit_length())


def draw_signals_jax(prior: Prior, counters: Counters, offsets: Array) -> Array:
    """Return (rows, d) values of θ for the replications at `offsets`, independent of the noise."""
    import jax

    keys = counters.make_jax_keys(offsets, Purpose.PRIOR)
    return jax.vmap(lambda key: jax.numpy.asarray(prior(key)))(keys)


def draw_signals_numpy(prior: Prior, seed: int, group: int, count: int) -> Array:
    """Return θ for the first `count` replications of a group, independent of the noise."""
    rng = make_numpy_generator(seed, group, Purpose.PRIOR)
    return np.stack([np.asarray(prior(rng)) for _ in range(count)])


def draw_prior_sample(prior: Prior, seed: int, backend: str) -> Array:
    """Return signals that no replication uses, from which to estimate the prior's mean squares."""
    if backend == "numpy":
        return draw_signals_numpy(prior, seed, _PRIOR_SAMPLE_INDEX, _PRIOR_SAMPLE_SIZE)
    counters = Counters.from_seed(seed, _PRIOR_SAMPLE_INDEX)
    offsets = np.arange(_PRIOR_SAMPLE_SIZE, dtype=np.uint32)
    with override_jax_config(np.float64):
        return np.asarray(draw_signals_jax(prior, counters, offsets))


def redraw_signal(
    prior: Prior, seed: int, backend: str, replication: int, length: int, dtype: Any
) -> Array:
    """Return the (length,) θ of one replication."""
    if backend == "numpy":
        group, row = divmod(replication, get_numpy_group_size(length))
        return draw_signals_numpy(prior, seed, group, row + 1)[row]
    counters = Counters.from_seed(seed, replication)
    with override_jax_config(dtype):
        return np.asarray(draw_signals_jax(prior, counters, np.zeros(1, np.uint32))[0])
