"""The data-generating process of a study: its signals, operator, noise and random streams."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._simulation.checks import check_choice, check_count
from pinsker._simulation.designs import Design
from pinsker._simulation.streams import (
    DISTRIBUTIONS,
    Distribution,
    NoiseStream,
    Prior,
    draw_prior_sample,
)

NamedArrays = ArrayLike | Mapping[str, ArrayLike]


@dataclass(frozen=True)
class StudyConfig:
    """What a study simulates. The leading axes of its arrays broadcast to a grid of cases."""

    theta: Array
    """(..., d). For a random signal, the root mean square of its prior."""
    noise: Array
    """(..., 1) or (..., d)."""
    spectrum: Array | None
    """(..., d)."""
    signal_names: tuple[str, ...] | None
    spectrum_names: tuple[str, ...] | None
    seed: int
    backend: str
    stream: NoiseStream
    design: Design | None
    priors: tuple[Prior | str | None, ...] | None
    """For each signal, the function that draws it, or None. A file stores only "custom"."""

    @cached_property
    def grid_shape(self) -> tuple[int, ...]:
        """The shape of the grid of cases."""
        arrays = (self.theta, self.noise, self.spectrum)
        return tuple(np.broadcast_shapes(*(x.shape[:-1] for x in arrays if x is not None)))

    @property
    def observation_count(self) -> int:
        """The number of observations in one replication."""
        return int(self.theta.shape[-1]) if self.design is None else self.design.observation_count

    def flatten_grid(self, values: Array) -> Array:
        """Broadcast (..., n) `values` over the grid, and return them as (cases, n)."""
        width = values.shape[-1]
        return np.broadcast_to(values, (*self.grid_shape, width)).reshape(-1, width)

    def list_case_priors(self) -> list[Any]:
        """Return for each case the function that draws θ, or None."""
        indices = np.arange(self.theta[..., 0].size).reshape(*self.theta.shape[:-1], 1)
        return [self.priors and self.priors[k] for k in self.flatten_grid(indices)[:, 0].tolist()]

    def make_labels(self) -> dict[str, Array]:
        """Return the signal's name, the noise level and any spectrum's name, over the grid."""

        def label_rows(values: Array, names: tuple[str, ...] | None) -> Array:
            labels = np.arange(values[..., 0].size) if names is None else np.array(names)
            return labels.reshape(values.shape[:-1])

        if self.noise.shape[-1] == 1:
            level = self.noise[..., 0]
        else:
            level = np.sqrt((self.noise.astype(float) ** 2).mean(-1))
        labels = {"signal": label_rows(self.theta, self.signal_names), "noise": level}
        if self.spectrum is not None and self.spectrum.ndim > 1:
            labels["spectrum"] = label_rows(self.spectrum, self.spectrum_names)
        return labels


def make_config(
    theta: NamedArrays | Callable[..., Any],
    noise: ArrayLike,
    operators: dict[str, Any],
    seed: int,
    backend: str | None,
    distribution: str | Distribution,
) -> StudyConfig:
    """Check the arguments of `simulate` that describe the data, and copy them to the host.

    `operators` holds `spectrum`, `matrix`, `x` and `psf` by name; at most one is not None.
    """
    given = {name: value for name, value in operators.items() if value is not None}
    if len(given) > 1:
        raise ValueError(f"{' and '.join(f'`{name}`' for name in given)} are given; pass only one.")
    spectrum = given.pop("spectrum", None)
    backend = backend or ("numpy" if given else "jax")
    check_choice("backend", backend, ("numpy",) if given else ("jax", "numpy"))
    if not callable(distribution):
        check_choice("distribution", distribution, DISTRIBUTIONS)
    seed = check_count("seed", seed, 0)
    if seed >= 2**64:
        raise ValueError(f"`seed` is {seed}; pass one below 2**64.")

    signal_names, theta, priors = _resolve_signals(theta, seed, backend, has_design=bool(given))
    spectrum_names, spectrum = _split_names("spectrum", spectrum)
    theta, noise, spectrum = ops.coerce(
        {"theta": theta}, noise=ops.to_host(noise), spectrum=spectrum
    )
    ops.check_signals("theta", theta)
    ops.check_array("noise", noise)
    noise = np.atleast_1d(noise)
    design = None
    for kind, values in given.items():
        design = Design.from_argument(kind, values, theta)
        theta = theta.reshape(*theta.shape[: -len(design.shape)], -1)
    if spectrum_names is not None:
        spectrum = np.expand_dims(spectrum, tuple(range(1, max(theta.ndim, noise.ndim))))
    _check_shapes(theta, noise, spectrum, design)
    _check_values(theta, noise, spectrum)
    return StudyConfig(
        theta=theta.copy(),
        noise=noise.copy(),
        spectrum=None if spectrum is None else spectrum.copy(),
        signal_names=signal_names,
        spectrum_names=spectrum_names,
        seed=seed,
        backend=backend,
        stream=NoiseStream(distribution),
        design=design,
        priors=priors,
    )


def _split_names(name: str, values: Any) -> tuple[tuple[str, ...] | None, Any]:
    """Return the keys of a mapping, or None for an array, and the values on the host."""
    ops.check_not_dataframe(name, values, f"pass `dict({name})` for its columns")
    if isinstance(values, Mapping):
        return tuple(map(str, values)), [ops.to_host(each) for each in values.values()]
    return None, ops.to_host(values)


def _resolve_signals(theta: Any, seed: int, backend: str, has_design: bool) -> tuple[Any, Any, Any]:
    """Return the names, the signals and the priors. A prior's signal is its root mean square."""
    names, signals = _split_names("theta", theta)
    entries = [signals] if names is None else signals
    if not any(map(callable, entries)):
        return names, signals, None
    if has_design:
        raise ValueError("A random `theta` needs the sequence model; pass fixed signals.")
    priors = tuple(entry if callable(entry) else None for entry in entries)
    entries = [
        _compute_root_mean_square(draw_prior_sample(entry, seed, backend))
        if callable(entry)
        else entry
        for entry in entries
    ]
    return names, entries[0] if names is None else entries, priors


def _compute_root_mean_square(sample: Array) -> Array:
    if sample.ndim != 2:
        raise ValueError(f"`theta` drew the shape {sample.shape[1:]}; return one signal, (d,).")
    dtype = np.float32 if sample.dtype == np.float32 else float
    return np.sqrt(np.mean(sample.astype(float) ** 2, axis=0)).astype(dtype)


def _can_broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


def _check_shapes(
    theta: Array, noise: Array, spectrum: Array | None, design: Design | None
) -> None:
    lengths = (1, theta.shape[-1]) if design is None else (1,)
    has_valid_length = noise.size and noise.shape[-1] in lengths
    if not (has_valid_length and _can_broadcast(noise.shape[:-1], theta.shape[:-1])):
        raise ValueError(
            f"`noise` has shape {noise.shape}, which does not broadcast against the shape "
            f"{theta.shape} of `theta`; for a grid of L levels pass shape (L{', 1' * theta.ndim})."
        )
    if spectrum is not None:
        ops.check_array("spectrum", spectrum)
        shape = np.broadcast_shapes(theta.shape, noise.shape)
        if spectrum.shape[-1:] != shape[-1:] or not _can_broadcast(spectrum.shape, shape):
            raise ValueError(
                f"`spectrum` has shape {spectrum.shape}; pass one value for each of the "
                f"{shape[-1]} coordinates, or a dictionary of such spectra."
            )


def _check_values(theta: Array, noise: Array, spectrum: Array | None) -> None:
    for name, values, allowed in (
        ("theta", theta, ops.FINITE),
        ("noise", noise, ops.POSITIVE),
        ("spectrum", spectrum, ops.FINITE),
    ):
        if values is not None and not allowed.contains(values).all():
            raise ValueError(
                f"`{name}` must be {allowed.description}, with no NaN or infinite values."
            )
