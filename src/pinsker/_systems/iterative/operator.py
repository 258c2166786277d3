"""Matrix-free linear operators, applied to batches of NumPy vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array

Matvec = Callable[[Array], Array]


class Operator:
    """A real or complex linear map A of `shape` (m, n).

    `apply` maps (rows, n) arrays to (rows, m), and `apply_adjoint` maps them back.
    """

    def __init__(
        self, shape: tuple[int, int], apply: Matvec, apply_adjoint: Matvec, is_complex: bool = False
    ) -> None:
        self.shape = shape
        self._apply = apply
        self.apply_adjoint = apply_adjoint
        self.is_complex = is_complex

    def __call__(self, x: Array) -> Array:
        """Return A x for each row of `x`. Being callable makes an operator a static argument."""
        return self._apply(x)

    @classmethod
    def from_object(cls, value: Any) -> "Operator":
        """Wrap a dense or sparse matrix, or an object with `shape`, `matvec` and `rmatvec`."""
        if isinstance(value, Operator):
            return value
        is_complex = "complex" in str(getattr(value, "dtype", ""))
        if hasattr(value, "matvec"):
            return cls.from_matvecs(value.shape, value.matvec, value.rmatvec, is_complex)
        matrix = value.tocsr() if hasattr(value, "tocsr") else np.asarray(ops.to_host(value))
        if matrix.ndim != 2:
            raise ValueError(f"A matrix must have two axes, not the shape {matrix.shape}.")
        return cls(
            matrix.shape,
            lambda x: (matrix @ x.T).T,
            lambda u: (matrix.T @ u.conj().T).T.conj(),
            is_complex,
        )

    @classmethod
    def from_matvecs(
        cls, shape: tuple[int, int], matvec: Matvec, rmatvec: Matvec, is_complex: bool = False
    ) -> "Operator":
        """Wrap the products of A and its adjoint with a single vector."""

        def map_rows(function: Matvec) -> Matvec:
            # `function` may modify its argument, or return the same buffer on every call.
            return lambda rows: np.stack([np.array(function(row.copy())).ravel() for row in rows])

        return cls((int(shape[0]), int(shape[1])), map_rows(matvec), map_rows(rmatvec), is_complex)

    def embed_in_reals(self) -> "Operator":
        """Return the (2m, 2n) real operator on the real parts followed by the imaginary parts."""

        def embed(function: Matvec) -> Matvec:
            def apply(rows: Array) -> Array:
                real, imaginary = np.split(rows, 2, axis=1)
                if not self.is_complex:
                    return np.hstack([function(real), function(imaginary)])
                result = function(real + 1j * imaginary)
                return np.hstack([result.real, result.imag])

            return apply

        m, n = self.shape
        return Operator((2 * m, 2 * n), embed(self), embed(self.apply_adjoint))

    def scale_rows(self, row_scale: Array) -> "Operator":
        """Return diag(`row_scale`) A."""
        return Operator(
            self.shape,
            lambda x: self(x) * row_scale,
            lambda u: self.apply_adjoint(u * row_scale),
        )

    def to_dense(self) -> Array:
        """Return the (m, n) matrix."""
        return self(np.eye(self.shape[1], dtype=complex if self.is_complex else float)).T

    def estimate_norm(self) -> float:
        """Estimate the largest singular value by 12 steps of the power method."""
        x = np.random.default_rng(0).uniform(-0.5, 1, (1, self.shape[1]))
        for _ in range(12):
            u, _ = normalise_rows(self(normalise_rows(x)[0]))
            x = self.apply_adjoint(u)
        return float(np.linalg.norm(x))

    def validate(self, name: str) -> float:
        """Raise unless the map is finite and linear with a correct adjoint, on random vectors.

        `name` is the argument's name in messages. Return the norm of the vectors' images.
        """
        x = np.random.default_rng(0).standard_normal((2, self.shape[1]))
        images = self(np.vstack([x, x[0] - 2 * x[1]]))
        if not np.isfinite(images).all():
            raise ValueError(f"`{name}` gives NaN or infinite values; remove or replace them.")
        check_linearity(name, images[0] - 2 * images[1], images[2])
        try:
            adjoint_image = self.apply_adjoint(images[:1])[0]
        except NotImplementedError:
            raise TypeError(f"`{name}` has no adjoint; give it an `rmatvec`.") from None
        forward_product = np.vdot(images[0], images[1] + images[0])
        adjoint_product = np.vdot(adjoint_image, x[1] + x[0])
        if not abs(forward_product - adjoint_product) <= 0.1 * np.vdot(images[0], images[0]).real:
            raise ValueError(
                f"The `rmatvec` of `{name}` is not the adjoint of its `matvec`: ⟨A x, u⟩ is "
                f"{forward_product:.4g}, but ⟨x, Aᵀ u⟩ is {adjoint_product:.4g}."
            )
        return float(np.linalg.norm(images))


def check_linearity(name: str, expected: Array, actual: Array) -> None:
    """Raise if the `actual` image of a vector is over 1% from the one `expected` by linearity."""
    if np.linalg.norm(expected - actual) > 0.01 * np.linalg.norm(actual):
        raise ValueError(f"`{name}` is not linear; subtract any constant offset from `y` instead.")


def normalise_rows(rows: Array, min_norm: Array | float = 0.0) -> tuple[Array, Array]:
    """Return `rows` divided by their norms, and the norms. Both are 0 for a norm ≤ `min_norm`."""
    norms = np.linalg.norm(rows, axis=1)
    norms = np.where(norms > min_norm, norms, 0.0)
    return rows * np.divide(1.0, norms, np.zeros_like(norms), where=norms > 0)[:, None], norms
