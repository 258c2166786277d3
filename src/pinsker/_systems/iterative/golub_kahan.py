"""Golub–Kahan bidiagonalisation, A V = U B, from several starting vectors at once.

The singular values of B and the squared coefficients of a starting vector form a Gauss–Radau
quadrature for Σ f(b) ⟨u, start⟩², over all singular values b and left vectors u of A. It remains
valid when rounding destroys the orthogonality of U and V, so neither is reorthogonalised.
"""

from typing import NamedTuple

import numpy as np

from pinsker._array import Array
from pinsker._systems.iterative.operator import Operator, normalise_rows


class Quadrature(NamedTuple):
    """The Gauss–Radau quadrature of one starting vector, with k nodes."""

    nodes: Array
    """(k,): the non-zero singular values of B."""
    coefficients: Array
    """(k,): the coefficients of the starting vector, whose squares are the weights."""
    residual_sum_squares: float
    """The squared norm of the starting vector outside the range of B."""
    right: Array
    """(k, steps): the right singular vectors of B."""


class Bidiagonalisation:
    """One bidiagonalisation for each row of `start_vectors`. V is stored only for the first."""

    def __init__(self, operator: Operator, start_vectors: Array) -> None:
        self._operator = operator
        self._u, self._start_norms = normalise_rows(start_vectors)
        self._v = np.zeros((len(start_vectors), operator.shape[1]))
        self._alphas: list[Array] = []
        self._betas: list[Array] = []
        self.right_vectors: list[Array] = []

    def take_step(self) -> None:
        """Append one column to each B."""
        A = self._operator
        # A norm this small relative to ‖A‖ is rounding error, and indicates breakdown.
        min_norm = 1e-11 * float(np.max(self._alphas, initial=0.0))
        last_beta = self._betas[-1][:, None] if self._betas else 0.0
        self._v, alpha = normalise_rows(A.apply_adjoint(self._u) - last_beta * self._v, min_norm)
        min_norm = 1e-11 * max(alpha.max(), min_norm * 1e11)
        self._u, beta = normalise_rows(A(self._v) - alpha[:, None] * self._u, min_norm)
        self._alphas.append(alpha)
        self._betas.append(beta)
        self.right_vectors.append(self._v[0].copy())

    def compute_quadrature(self, index: int) -> Quadrature:
        """Return the quadrature of the starting vector at `index`."""
        alphas = np.array(self._alphas)[:, index]
        betas = np.array(self._betas)[:, index]
        k = len(alphas)
        left, values, right = np.linalg.svd(
            np.eye(k + 1, k) * alphas + np.eye(k + 1, k, -1) * betas
        )
        coefficients = self._start_norms[index] * left[0]
        is_nonzero = values > 1e-10 * values[0]
        in_range = np.r_[is_nonzero, False]
        residual_sum_squares = np.sum(coefficients[~in_range] ** 2)
        return Quadrature(
            values[is_nonzero], coefficients[in_range], residual_sum_squares, right[is_nonzero]
        )

    def apply_right_vectors(self, weights: Array) -> Array:
        """Return V `weights`, of shape (n,), for `weights` of shape (steps,)."""
        return sum(w * vector for w, vector in zip(weights, self.right_vectors, strict=True))
