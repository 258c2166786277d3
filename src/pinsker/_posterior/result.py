"""The posterior over N, and the four posteriors over θ that share it."""

import math
from typing import Any, NamedTuple

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._posterior.lengths import make_length_mask
from pinsker._posterior.summaries import compute_summary, find_first_plausible_cutoff

KINDS = ("plain", "empirical", "rescaled", "shifted")


@ops.register_for_export
class Posterior(NamedTuple):
    """The posterior over the cut-off N and over θ, for each signal of a batch.

    Read it by attribute: the order and number of its fields are not promised. It holds the mean
    and its own copy of the data; each property makes one pass over that copy.

    Given N, the coordinates up to N are normal. With s = prior_ratio / (1 + prior_ratio), `kind`
    selects their mean and variance:

    * "plain", (14) of the paper: s x and s noise². It concentrates at sθ, not θ.
    * "empirical", (15): x and s noise².
    * "rescaled", (19): x and noise² / s.
    * "shifted", Corollary 1: the plain one, with every coordinate moved by (1 − s) `mean`.
    """

    mean: Array
    """(..., d): the empirical Bayes mean, `inclusion` · x."""
    x: Array
    noise: Array
    alpha: Array
    prior_ratio: Array
    prior: Array
    lengths: Array = None
    """(..., 1) for a ragged batch. Otherwise it is empty, as `torch.vmap` cannot return None."""

    def _get_lengths(self) -> Array | None:
        return None if self.lengths is None or not self.lengths.shape[-1] else self.lengths

    def _is_complex(self) -> bool:
        return bool(self.x.dtype != self.noise.dtype)

    def _get_working_mean(self) -> Array:
        """Return `mean` in the dtype of `x`, which is never stored in half precision."""
        return ops.get_namespace(self.mean).astype(self.mean, self.x.dtype, copy=False)

    def _restore_dtype(self, values: Array) -> Array:
        return ops.restore_half_precision(values, self.mean)

    @ops.allow_in_torch_graph()
    def _compute_summary(self, name: str, restore_dtype: bool = True) -> Array:
        x = abs(self.x) if self._is_complex() else self.x
        fields = self.noise, self.alpha, self.prior_ratio, self.prior, self._get_lengths()
        summary = compute_summary(name, x, *fields)[0]
        return self._restore_dtype(summary) if restore_dtype else summary

    def _clear_padding(self, values: Array) -> Array:
        if (lengths := self._get_lengths()) is None:
            return values
        return ops.get_namespace(self.mean).where(make_length_mask(lengths, self.x), values, 0.0)

    @property
    def pmf(self) -> Array:
        """(..., d): P(N = k | x) for k = 1..d."""
        return self._compute_summary("pmf")

    @property
    def tail(self) -> Array:
        """(...): P(N > d | x), which is 0 with ``truncate=True``."""
        return self._compute_summary("tail")

    @property
    def inclusion(self) -> Array:
        """(..., d): P(N ≥ i | x), the tail included."""
        return self._compute_summary("inclusion")

    @property
    def map(self) -> Array:
        """(...): the most probable N, counted from 1; 0 for a signal with invalid values."""
        return self._compute_summary("map")

    @ops.allow_in_torch_graph()
    def delta(self, threshold: float = 0.5) -> Array:
        """Return the first N with probability `threshold` / `map`, or else `map` (Remark 13)."""
        xp = ops.get_namespace(self.mean)
        cutoff = find_first_plausible_cutoff(self._compute_summary("pmf", False), threshold)
        return xp.where(xp.isnan(self.mean[..., 0]), 0, cutoff)

    @ops.allow_in_torch_graph()
    def smoothness(self, scale: float = 1.0) -> Array:
        """Return the Sobolev smoothness β whose cut-off, scale · noise^(−2/(2β+1)), is `map`.

        This is Remark 14. It is infinite if `map` is at most `scale`, and depends on the units.
        """
        xp = ops.get_namespace(self.mean)
        log_noise = self._clear_padding(xp.log(self.noise + 0 * abs(self._get_working_mean())))
        log_n = -2 * xp.mean(log_noise, axis=-1)
        if (lengths := self._get_lengths()) is not None:
            log_n = log_n * (self.x.shape[-1] / lengths[..., 0])
        log_cutoff = xp.log(xp.astype(self.map, log_n.dtype) / scale)
        return xp.where(
            log_cutoff <= 0,
            xp.inf + log_n,
            log_n / xp.where(log_cutoff <= 0, 1.0, 2 * log_cutoff) - 0.5,
        )

    def _get_conditional_moments(self, kind: str) -> tuple[Array, Array, Array]:
        """Return the mean and variance of θ_i given N ≥ i, and the shift of every coordinate."""
        if kind not in KINDS:
            raise ValueError(f"`kind` must be one of {', '.join(KINDS)}, not {kind!r}.")
        shrinkage = self.prior_ratio / (1 + self.prior_ratio)
        centre = self.x * (shrinkage if kind in ("plain", "shifted") else 1)
        variance = self.noise**2 * (1 / shrinkage if kind == "rescaled" else shrinkage)
        shift = self._get_working_mean() * (1 - shrinkage if kind == "shifted" else 0)
        return centre, variance, shift

    def _compute_moments(self, kind: str) -> tuple[Array, Array]:
        centre, variance, shift = self._get_conditional_moments(kind)
        inclusion = self._compute_summary("inclusion", False)
        total_variance = inclusion * (variance + (1 - inclusion) * abs(centre) ** 2)
        return inclusion * centre + shift, total_variance

    @ops.allow_in_torch_graph()
    def moments(self, kind: str = "empirical") -> tuple[Array, Array]:
        """Return the mean and variance of each coordinate of θ."""
        mean, variance = self._compute_moments(kind)
        return self._restore_dtype(mean), self._restore_dtype(variance)

    @ops.allow_in_torch_graph()
    def risk(self, theta: ArrayLike, kind: str = "empirical") -> Array:
        """Return the posterior mean of the squared distance from `theta`, over 1..d."""
        mean, variance = self._compute_moments(kind)
        real, imaginary = ops.split_real_imaginary(theta)
        _, theta, imaginary = ops.coerce({"x": variance}, theta=real, imaginary=imaginary)
        ops.check_broadcasts("theta", theta, "x", mean)
        if imaginary is not None:
            theta = theta + 1j * ops.as_complex(imaginary, variance)
        return ops.sum_last_axis(abs(self._clear_padding(mean - theta)) ** 2 + variance)[..., 0]

    def _make_sampler(self, rng: Any) -> ops.RandomSampler:
        return ops.RandomSampler(rng, abs(self._get_working_mean()[..., :1]))

    def _sample_cutoffs(self, sampler: ops.RandomSampler, size: tuple[int, ...]) -> Array:
        """Return (*size, ..., 1) draws of N, as floating-point numbers, by inverse transform."""
        xp = ops.get_namespace(self.mean)
        lengths = self._get_lengths()
        length = self.mean.shape[-1] if lengths is None else lengths
        uniform = sampler("uniform", (*size, *self.mean.shape[:-1], 1))
        inclusion = self._compute_summary("inclusion", False)
        cutoffs = ops.sum_last_axis(ops.cast_mask(inclusion[..., 1:] > uniform, uniform)) + 1
        tail = self._compute_summary("tail", False)[..., None]
        # In the tail N − d is geometric, and is drawn from the same uniform number.
        is_in_tail = uniform < tail
        log_tail_ratio = xp.log(
            xp.where(is_in_tail, tail, 1.0) / xp.where(is_in_tail & (uniform > 0), uniform, 1.0)
        )
        excess = xp.floor(abs(log_tail_ratio) / self.alpha) if self.prior.shape[-1] == 1 else 0.0
        return xp.where(is_in_tail, length + 1 + excess + 0 * cutoffs, cutoffs)

    def _sample_theta(self, rng: Any, size: tuple[int, ...], kind: str) -> Array:
        """Return (*size, ..., d) draws of θ, in the dtype of `x`."""
        xp = ops.get_namespace(self.mean)
        sampler = self._make_sampler(rng)
        centre, variance, shift = self._get_conditional_moments(kind)
        cutoffs = self._sample_cutoffs(sampler, size)
        is_included = ops.arange(1, self.mean.shape[-1] + 1, cutoffs) <= cutoffs
        normals = sampler("normal", (*size, *self.mean.shape))
        if self._is_complex():
            imaginary = ops.as_complex(sampler("normal", normals.shape), normals)
            normals = (normals + 1j * imaginary) / math.sqrt(2)
        values = xp.where(is_included, normals * variance**0.5 + centre, 0.0)
        return self._clear_padding(values) + shift

    @ops.disable_torch_compile
    def draw_cutoff(self, rng: Any, size: int | None = None) -> Array:
        """Draw N, the randomised selector (17), from a JAX key or a NumPy or PyTorch generator.

        It may exceed d; under a user's prior d + 1 stands for all of the tail. `size` adds a
        first axis of that many draws.
        """
        sampler = self._make_sampler(rng)
        cutoffs = self._sample_cutoffs(sampler, () if size is None else (size,))[..., 0]
        xp = ops.get_namespace(cutoffs)
        return xp.where(xp.isnan(self.mean[..., 0]), 0, ops.to_index(cutoffs))

    @ops.disable_torch_compile
    def draw(self, rng: Any, size: int | None = None, kind: str = "empirical") -> Array:
        """Draw the first d coordinates of θ, from a JAX key or a NumPy or PyTorch generator."""
        return self._restore_dtype(self._sample_theta(rng, () if size is None else (size,), kind))

    @ops.disable_torch_compile
    def credible_radius(self, rng: Any, multiple: float = 2.5, size: int = 101) -> Array:
        """Return the radius of a credible ball about `mean`.

        It is `multiple` times the median distance of `size` draws. No ball that adapts its size
        covers every signal: this one misses those with much energy spread below the noise.
        """
        xp = ops.get_namespace(self.mean)
        offsets = self._sample_theta(rng, (size,), "empirical") - self._get_working_mean()
        squared_distances = ops.sum_last_axis(abs(offsets) ** 2)[..., 0]
        return multiple * xp.sqrt(xp.sort(squared_distances, axis=0)[math.floor(size / 2), ...])
