"""Random numbers from the caller's generator or key."""

import sys
from typing import Any

import numpy as np

from pinsker._array.backends import Array, constant, is_jax, is_numpy, is_torch
from pinsker._array.coercion import to_host
from pinsker._array.trees import list_leaves


def _is_torch_generator(rng: object) -> bool:
    return "torch" in sys.modules and isinstance(rng, sys.modules["torch"].Generator)


class RandomSampler:
    """Samples from a JAX key or a generator, with the backend, dtype and device of `like`."""

    def __init__(self, rng: Any, like: Array) -> None:
        if not (is_jax(rng) or isinstance(rng, np.random.Generator) or _is_torch_generator(rng)):
            raise TypeError(
                "`rng` must be a JAX key, a `torch.Generator` or `numpy.random.default_rng(seed)`, "
                f"not {rng!r}."
            )
        self._rng = rng
        self._like = like

    def __call__(self, distribution: str, shape: tuple[int, ...]) -> Array:
        """Return an array of `shape` from the standard "normal" or "uniform" `distribution`."""
        if _is_torch_generator(self._rng):
            import torch

            sample = torch.randn if distribution == "normal" else torch.rand
            dtype = self._like.dtype if is_torch(self._like) else torch.float64
            draws = sample(shape, generator=self._rng, dtype=dtype, device=self._rng.device)
            return constant(draws if is_torch(self._like) else to_host(draws), self._like)
        if not is_jax(self._rng):
            return constant(getattr(self._rng, distribution)(size=shape), self._like)
        import jax

        self._rng, key = jax.random.split(self._rng)
        draws = getattr(jax.random, distribution)(key, shape)
        return constant(draws if is_jax(self._like) else np.array(draws), self._like)


def draw_standard_normals(rng: Any, shape: tuple[int, ...], arguments: Any) -> Array:
    """Return normals of `shape` like the arrays in `arguments`. `rng` may also be a seed."""
    arrays = [array for _, array in list_leaves(arguments)]
    like = next((array for array in arrays if not is_numpy(array)), arrays[0])
    if not (is_jax(rng) or _is_torch_generator(rng)):
        rng = np.random.default_rng(rng)
    return RandomSampler(rng, like)("normal", shape)
