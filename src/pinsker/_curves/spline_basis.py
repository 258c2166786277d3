"""Cubic splines on [0, 1], in Demmler and Reinsch's basis.

The basis is orthonormal over the weighted points and orthogonal in roughness, which is the sum of
squared second differences of the B-spline coefficients. So data become coefficients with white
noise whatever the spacing and the gaps, and a smoothing spline is a filter.
"""

from collections.abc import Callable, Iterable

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array

Terms = Iterable[tuple[int, Array]]

# The pairs of B-splines that overlap in one segment.
_OVERLAPPING_PAIRS = [(first, second) for first in range(4) for second in range(first, 4)]


class SparseEvaluator:
    """A sparse linear map from `size` coefficients to values at m points.

    `terms` yields pairs of an offset from `first_index` and the (1 or rows, m) weights of the
    coefficient at that offset.
    """

    def __init__(
        self, first_index: Array, terms: Callable[[], Terms], size: int, row_count: int
    ) -> None:
        self._first_index = first_index
        self._terms = terms
        self._size = size
        self._matrix: Array | None = None
        # For a batch, a product with a small dense matrix beats gathering.
        if row_count >= 16 and first_index.shape[0] == 1 and size * first_index.shape[1] <= 2**19:
            xp = ops.get_namespace(first_index)
            offsets = xp.arange(size, device=ops.get_device(first_index))[:, None] - first_index
            self._matrix = sum(xp.where(offsets == k, w, 0.0) for k, w in terms())

    def __call__(self, coefficients: Array) -> Array:
        """Map (rows, size) coefficients to the points."""
        if self._matrix is not None:
            return ops.matmul(coefficients, self._matrix)
        return sum(ops.gather(coefficients[:, k:], self._first_index) * w for k, w in self._terms())

    def apply_to_draws(self, coefficients: Array) -> Array:
        """Map (rows, draws, size) `coefficients` to (rows, draws, m) values."""
        return sum(
            ops.gather_draws(coefficients, self._first_index + k) * w[:, None, :]
            for k, w in self._terms()
        )

    def apply_transpose(self, values: Array) -> Array:
        """Apply the transpose of the map to (rows, points) values."""
        if self._matrix is not None:
            return ops.matmul(values, self._matrix.mT)
        return sum(
            ops.pad(ops.sum_by_bin(values * w, self._first_index, self._size - k), k, 0)
            for k, w in self._terms()
        )


class BSplines:
    """Cubic B-splines on equal segments, or their `derivative`, at (1 or rows, n) points `x`.

    They extend linearly outside [0, 1]. `row_count` is the expected batch size, and affects only
    the speed.
    """

    def __init__(self, x: Array, segments: int, row_count: int, derivative: int = 0) -> None:
        xp = ops.get_namespace(x)
        self.size = segments + 3
        position = ops.clip_max(ops.clip_min(x, 0.0), 1.0) * segments
        segment = ops.clip_max(xp.floor(ops.stop_gradient(position)), segments - 1)
        t = position - segment
        first_index = ops.to_index(segment)
        s = 1 - t
        overshoot = x * segments - position
        if derivative == 2:
            curvature_scale = xp.astype(overshoot == 0, x.dtype) * segments**2
            weights = [w * curvature_scale for w in (s, 3 * t - 2, 3 * s - 2, t)]
        else:
            slopes = [s * s / -2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2]
            if derivative:
                weights = [slope * segments for slope in slopes]
            else:
                values = [s * s * s, 4 + t * t * (3 * t - 6), 4 + s * s * (3 * s - 6), t * t * t]
                weights = [
                    v / 6 + overshoot * slope for v, slope in zip(values, slopes, strict=True)
                ]

        def iter_products() -> Terms:
            """Evaluate products of two B-splines, indexed by the diagonals of a banded matrix."""
            return (
                (a + (b - a) * (segments + 3), weights[a] * weights[b])
                for a, b in _OVERLAPPING_PAIRS
            )

        self.values = SparseEvaluator(first_index, lambda: enumerate(weights), self.size, row_count)
        self.products = SparseEvaluator(first_index, iter_products, 4 * self.size, row_count)
        """The same for products of two, indexed by the diagonals of a banded matrix."""


def _expand_bands(bands: Array) -> Array:
    """Return the (rows, size, size) symmetric matrices with the (rows, 4, size) upper `bands`."""
    xp = ops.get_namespace(bands)
    size = bands.shape[-1]
    i = ops.to_index(ops.optimisation_barrier(ops.arange(0, size, bands)))
    index = xp.clip(abs(i - i[:, None]), max=4) * size + xp.minimum(i, i[:, None])
    flat = ops.pad(xp.reshape(bands, (-1, 4 * size)), 0, size)
    return xp.reshape(ops.take(flat, xp.reshape(index, (-1,))), (-1, size, size))


def _make_difference_matrix(size: int, periodic: bool) -> Array:
    """Return the second-difference matrix for the independent coefficients of a spline."""
    rows = (
        np.diff(_make_periodic_extension(size).T, 2, axis=0)[:-1]
        if periodic
        else np.diff(np.eye(size), 2, axis=0)
    )
    # Symmetry gives pairs of equal eigenvalues: the two ends, or a sine and a cosine. Their
    # eigenvectors would depend on rounding and have no derivative in the weights, so a small
    # perturbation splits them.
    perturbation = (0.01 if periodic else 1e-4) * np.sin(np.arange(len(rows)) ** 2)
    return rows * (1 + perturbation[:, None])


def _make_periodic_extension(size: int) -> Array:
    """Return the (size − 3, size) matrix that repeats the first three coefficients at the end."""
    return np.eye(size - 3)[:, np.arange(size) % (size - 3)]


def _make_null_space_basis(gram: Array, count: int) -> Array:
    """Return the (rows, count, size) constant and linear splines, orthonormal under `gram`."""
    xp = ops.get_namespace(gram)
    size = gram.shape[-1]

    def compute_inner_product(a: Array, b: Array) -> Array:
        return ops.sum_last_axis(ops.matmul(a, gram) * b)

    ones = xp.ones_like(gram[:, :1, :])
    ramp = ops.arange(0, size, gram) / size + xp.zeros_like(gram[:, :1, :])
    constant = ones * ops.safe_sqrt(ops.safe_divide(1.0, compute_inner_product(ones, ones)))
    ramp = ramp - compute_inner_product(ramp, constant) * constant
    return xp.concat(
        [constant, ramp * ops.safe_sqrt(ops.safe_divide(1.0, compute_inner_product(ramp, ramp)))][
            :count
        ],
        axis=-2,
    )


class SplineBasis:
    """The Demmler–Reinsch basis for (1 or rows, n) `weights`.

    The last `null_space_size` basis functions span the null space of the penalty: the linear
    functions, or the constant if `periodic`.
    """

    def __init__(self, splines: BSplines, weights: Array, periodic: bool) -> None:
        xp = ops.get_namespace(weights)
        size = splines.size
        self._splines = splines
        self._weights = weights
        self.null_space_size = 1 if periodic else 2
        weight_scale = ops.clip_min(ops.sum_last_axis(weights), 1.0)[..., None] / size
        gram = _expand_bands(
            xp.reshape(splines.products.apply_transpose(weights), (-1, 4, size)) / weight_scale
        )
        if periodic:
            extension = ops.constant(_make_periodic_extension(size), gram)
            gram = ops.matmul(extension, ops.matmul(gram, extension.mT))
        # This scale of the penalty lets float32 resolve both ends of the spectrum.
        self.penalty_scale = (size / 32) ** 2
        basis_size = gram.shape[-1]
        differences = _make_difference_matrix(size, periodic)
        penalised_gram = gram + ops.constant(self.penalty_scale * differences.T @ differences, gram)
        identity = xp.eye(basis_size, dtype=gram.dtype, device=ops.get_device(gram))
        # The margin keeps the sum definite where there are no data, even in float32.
        margin = (
            4 * ops.get_epsilon(gram) * penalised_gram + ops.get_smallest_normal(gram) ** 0.3
        ) * identity
        whiten = xp.linalg.inv(xp.linalg.cholesky(penalised_gram + margin))
        # Rounding would mix the null space into the smoothest basis functions, and shrink a steep
        # line. So the null space is built exactly, and its eigenvalue is doubled to separate it.
        null_space = _make_null_space_basis(gram, self.null_space_size)
        gram_null_space = ops.matmul(null_space, gram)
        shifted_gram = gram + ops.matmul(gram_null_space.mT, gram_null_space)
        eigenvalues, rotation = ops.eigh(ops.matmul(whiten, ops.matmul(shifted_gram, whiten.mT)))

        # Order the basis from smooth to rough, with the null space last.
        order = ops.to_index(
            ops.constant(np.arange(basis_size - self.null_space_size)[::-1].copy(), eigenvalues)
        )
        eigenvalues = ops.take(eigenvalues, order)
        vectors = ops.take(ops.matmul(rotation.mT, whiten), order, axis=-2)
        vectors = vectors - ops.matmul(ops.matmul(vectors, gram_null_space.mT), null_space)
        vectors = xp.concat([vectors, null_space], axis=-2)
        eigenvalues = xp.concat(
            [eigenvalues, xp.ones_like(eigenvalues[:, : self.null_space_size])], axis=-1
        )
        """(1 or rows, size): its mean square over the design; 0 if its support has no data."""
        second_differences = ops.matmul(vectors, ops.constant(differences.T, vectors))
        self.penalty_norms = (
            self.penalty_scale * ops.dot(second_differences, second_differences)[..., 0]
        )
        """(1 or rows, size): the roughness penalty of each basis function."""
        self.design_norms = xp.where(
            eigenvalues > max(100 * ops.get_epsilon(eigenvalues), 1e-9), eigenvalues, 0.0
        )
        """Its mean square over the design, in the same units; 0 if it lies in their gaps."""
        self.roughness_unit = 1 / (self.penalty_scale * weight_scale[:, 0, :])
        """The squared second difference of a curve with roughness 1."""
        vectors = ops.matmul(vectors, extension) if periodic else vectors
        self._vectors = vectors / xp.sqrt(weight_scale)
        self._scale = ops.safe_sqrt(ops.safe_divide(1.0, self.design_norms))

    def analyse(self, y: Array) -> tuple[Array, Array]:
        """Return the (rows, size) coefficients of (rows, n) `y`, and its (rows, n) residuals."""
        sums = self._splines.values.apply_transpose(y * self._weights)
        coefficients = ops.row_matmul(sums, self._vectors.mT) * self._scale
        return coefficients, y - self.synthesise(coefficients, self._splines)

    def synthesise(self, coefficients: Array, at: BSplines) -> Array:
        """Return the (rows, m) values at `at` of the curves with (rows, size) `coefficients`."""
        return at.values(ops.row_matmul(coefficients * self._scale, self._vectors))

    def synthesise_variance(self, variance: Array, at: BSplines) -> Array:
        """Return the (rows, m) variance at `at`, from coefficient variances over `design_norms`."""
        xp = ops.get_namespace(variance)
        vectors = self._vectors
        size = vectors.shape[-1]
        bands = [
            ops.row_matmul(variance, vectors[..., k:] * vectors[..., : size - k]) for k in range(4)
        ]
        # An off-diagonal product occurs twice in the quadratic form.
        bands = [ops.pad(band * (2 if k else 1), 0, k) for k, band in enumerate(bands)]
        return at.products(xp.concat(bands, axis=-1))

    def draw(self, variance: Array, normals: Array, at: BSplines) -> Array:
        """Map (rows, draws, size) `normals` to (rows, draws, m) curves with this `variance`."""
        coefficients = ops.matmul(normals * ops.safe_sqrt(variance)[:, None, :], self._vectors)
        return at.values.apply_to_draws(coefficients)
