"""Derivatives of functions of AᵀA that are correct at repeated and zero singular values.

Singular vectors are not differentiable where singular values coincide, and their derivatives are
ill-conditioned where the values are close, as the small values of an ill-posed problem are. A
matrix function f(AᵀA) is smooth there. So A is written as a constant SVD plus a perturbation whose
value is zero, and the perturbation is expanded to second order:

* between well-separated eigenvalues s of AᵀA, it rotates the singular vectors;
* between close eigenvalues it remains as a matrix, and f is replaced by its quadratic interpolant
  at three nodes around s. This is the limit of the Daleckii–Krein divided differences.

Then f(AᵀA) = V Σ_p diag(f(node_p)) L_p Vᵀ, where only V and the Lagrange matrices L_p depend on A.
"""

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._systems.factorisation import Svd


class SvdPerturbation:
    """The second-order expansion of the SVD of a matrix.

    Parameters
    ----------
    matrix, svd
        The (m, n) matrix, scaled to spectral norm 1, and its constant SVD with a square Vᵀ.
    solution_vectors
        (n, outputs): the solution x that corresponds to each row of Vᵀ.
    resolution
        The eigenvalue below which the functions f are nearly linear.
    cluster_labels
        Optionally, one number for each singular value. Values with different labels are treated
        as separated unless they are equal.
    """

    def __init__(
        self,
        matrix: Array,
        svd: Svd,
        solution_vectors: Array,
        resolution: Array,
        cluster_labels: Array | None,
    ) -> None:
        xp = ops.get_namespace(matrix)
        left, gain, right = svd
        n = matrix.shape[1]
        nullity = n - gain.shape[0]
        identity = xp.eye(n, dtype=matrix.dtype, device=ops.get_device(matrix))
        columns = ops.pad(left * gain, 0, nullity)
        delta = ops.matmul(matrix - ops.stop_gradient(matrix), right.mT)
        s = ops.pad(gain, 0, nullity) ** 2
        cross_term = ops.matmul(columns.mT, delta)
        gram = identity * s + cross_term + cross_term.mT + ops.matmul(delta.mT, delta)

        # This spacing balances interpolation error against rounding in the second differences.
        spacing = ops.get_epsilon(s) ** 0.25 * (s + resolution)
        gap = s - s[:, None]
        self.is_resolved = s >= resolution / 2
        """(n,): whether s is so far above `spacing` that the interpolant of 1/s is accurate."""
        is_close = abs(gap) <= xp.maximum(spacing, spacing[:, None])
        is_close = is_close & (self.is_resolved == self.is_resolved[:, None])
        if cluster_labels is not None:
            labels = ops.pad(cluster_labels, 0, nullity)
            tolerance = 100 * ops.get_epsilon(s)
            is_equal = abs(gap) <= tolerance * xp.sqrt(s + s[:, None])
            is_close = is_close & (is_equal | (abs(labels - labels[:, None]) <= tolerance))
        inverse_gap = xp.where(is_close, 0.0, 1 / xp.where(is_close, 1.0, gap))

        # Each iteration removes one more order of the coupling between separated eigenvalues.
        angles = 0 * gram
        rotated_gram = gram
        for _ in range(2):
            angles = angles + inverse_gap * rotated_gram
            rotation = identity + angles + ops.matmul(angles, angles) / 2
            rotated_gram = ops.matmul(rotation.mT, ops.matmul(gram, rotation))
        self.solution_vectors = ops.matmul(rotation.mT, solution_vectors)
        """(n, outputs): the rotated `solution_vectors`."""
        self.columns = ops.matmul(columns + delta, rotation)
        """(m, n): A V."""

        centre = xp.maximum(s, 2 * spacing)
        self.nodes = xp.stack([centre - spacing, centre, centre + spacing])
        """(3, n): the interpolation nodes of each eigenvalue."""
        offset = xp.where(is_close, rotated_gram, 0.0) - identity * centre
        linear = offset / spacing[:, None]
        quadratic = ops.matmul(offset, offset) + offset * (centre - centre[:, None])
        quadratic = quadratic / spacing[:, None] / spacing[:, None]
        self.lagrange_matrices = xp.stack(
            [(quadratic - linear) / 2, identity - quadratic, (quadratic + linear) / 2]
        )
        """(3, n, n): L_p."""
        self.node_weights = xp.sum(self.lagrange_matrices * identity, axis=-1)
        """(3, n): the diagonal of each L_p."""
        self.eigenvalues = xp.where(s < centre, s, xp.sum(rotated_gram * identity, axis=-1))
        """(n,): s. It is constant below the lowest node, where no result depends on it."""
        self._off_diagonal = self.lagrange_matrices * (1 - identity)

    def apply_lagrange_matrices(self, z: Array) -> Array:
        """Return L_p z, of shape (rows, 3, n), for `z` of shape (rows, n)."""
        xp = ops.get_namespace(z)
        n = z.shape[-1]
        stacked = xp.reshape(self.lagrange_matrices, (-1, n))
        return xp.reshape(ops.matmul(z, stacked.mT), (-1, 3, n))

    def compute_coupling_diagonal(self, node_values: Array) -> Array:
        """Return the (rows, outputs) contribution of close pairs to the diagonal of f(AᵀA).

        `node_values` holds f at the nodes, with shape (rows, 3, n).
        """
        xp = ops.get_namespace(node_values)
        n = node_values.shape[-1]
        products = ops.matmul(self._off_diagonal, self.solution_vectors) * self.solution_vectors
        return ops.matmul(xp.reshape(node_values, (-1, 3 * n)), xp.reshape(products, (3 * n, -1)))
