"""Studies of systems, curves and images: their data, their fits, and their diagonal forms."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._api import Fit, deconvolve, factorise, smooth, solve
from pinsker._array import Array
from pinsker._images.fourier import FourierBasis
from pinsker.rules import Rule


@dataclass(frozen=True)
class Design:
    """The `matrix`, the points `x` or the `psf` through which the signals are observed."""

    kind: str
    """The name of that argument."""
    values: Array
    shape: tuple[int, ...]
    """The shape of one signal."""

    @classmethod
    def from_argument(cls, kind: str, values: Any, theta: Array) -> "Design":
        """Check the argument of `simulate` named `kind` against the signals `theta`."""
        _, values = ops.coerce({"theta": theta}, **{kind: ops.to_host(ops.densify(kind, values))})
        axis_count = values.ndim if kind == "psf" else 1
        expected = {"matrix": (*values.shape[:1], theta.shape[-1]), "x": theta.shape[-1:]}
        if values.shape != expected.get(kind, values.shape) or not 0 < axis_count <= theta.ndim:
            raise ValueError(
                f"`{kind}` has shape {values.shape}, which does not fit "
                f"the shape {theta.shape} of `theta`."
            )
        if not np.isfinite(values).all():
            raise ValueError(f"`{kind}` must be finite, with no NaN or infinite values.")
        return cls(kind, values.copy(), theta.shape[-axis_count:])

    @property
    def observation_count(self) -> int:
        """The number of observations of one signal."""
        return len(self.values) if self.kind == "matrix" else math.prod(self.shape)

    def apply_operator(self, theta: Array) -> Array:
        """Return the noiseless (..., observations) data of flattened (..., d) signals."""
        if self.kind != "psf":
            return theta @ self.values.T if self.kind == "matrix" else theta
        basis = FourierBasis(self.shape, self.values)
        images = theta.reshape(-1, *self.shape)
        return basis.filter(images, basis.adjoint.conj()).reshape(theta.shape)

    @cached_property
    def _factorisation(self) -> Any:
        return factorise(self.values)

    def fit(self, y: Array, noise: Array | None, rule: Rule | None) -> Fit:
        """Fit (rows, observations) data by the design's entry point."""
        if self.kind == "matrix":
            return solve(self._factorisation, y, noise=noise, rule=rule)
        if self.kind == "x":
            return smooth(y, x=self.values, noise=noise, rule=rule)
        images = y.reshape(-1, *self.shape)
        axes = range(1, images.ndim)
        return deconvolve(
            images, self.values, noise=noise, boundary="periodic", axes=axes, rule=rule
        )

    def diagonalise(self, theta: Array) -> tuple[Array, Array]:
        """Return θ's (..., d) coefficients up to sign, and the (d,) spectrum, in the eigenbasis."""
        theta = theta.astype(float)
        if self.kind == "matrix":
            _, values, right = np.linalg.svd(self.values.astype(float))
            values = np.where(values > 1e-14 * values[0], values, 0.0)
            return theta @ right.T, np.pad(values, (0, len(right) - len(values)))
        if self.kind == "x":
            # The cosine transform over the points' ranks is the FFT of the even extension.
            length = len(self.values)
            ordered = theta[..., np.argsort(self.values, kind="stable")]
            extension = np.concatenate([ordered, ordered[..., ::-1]], -1)
            moduli = abs(np.fft.rfft(extension)[..., :length])
            return moduli / np.sqrt(length * np.where(np.arange(length), 2, 4)), np.ones(length)
        impulse = np.eye(1, theta.shape[-1], dtype=self.values.dtype)
        axes = tuple(range(-len(self.shape), 0))
        moduli, gains = (
            abs(np.fft.fftn(x.reshape(*x.shape[:-1], *self.shape), axes=axes)).reshape(x.shape)
            for x in (theta, self.apply_operator(impulse)[0].astype(float))
        )
        squares = sum(np.meshgrid(*(np.fft.fftfreq(n) ** 2 for n in self.shape), indexing="ij"))
        order = np.argsort(-gains / np.sqrt(np.ravel(squares) + 1e-12), kind="stable")
        return moduli[..., order] / math.sqrt(len(order)), gains[order]
