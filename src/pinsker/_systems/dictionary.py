"""The atoms of the sparse model, and their correlations with the data of a system.

Atoms 0 to 3n − 1 are the spikes, steps and kinks of x at each index. The next m are outliers in
each row of y. Sinusoids are handled by their periodogram. All correlations are taken orthogonally
to the images of the polynomials, and none is differentiated.
"""

import math

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Noise
from pinsker._noise.model_selection import MIN_RESIDUAL_COUNT
from pinsker._systems.filter_path import get_rounding_variance
from pinsker._systems.singular_basis import MIN_DOMINANT_GAIN

# An atom is significant if it lowers the deviance by this much more than its index costs.
_DEVIANCE_MARGIN = 10.0
# The data must tell an atom from its neighbours by this squared z-score. Otherwise a narrow smooth
# feature would be replaced by a spike of much larger norm.
MIN_RESOLUTION = 25.0


class AtomDictionary:
    """The atoms for an (m, n) `matrix`.

    Parameters
    ----------
    polynomial_images
        (m, k): the product of `matrix` and the polynomials.
    count
        (1, 1): the number of rows that are not masked.
    allows_outliers
        (1, 1): whether outliers compete with the atoms of x, which could otherwise imitate one.
    """

    def __init__(
        self, matrix: Array, polynomial_images: Array, count: Array, allows_outliers: Array
    ) -> None:
        xp = ops.get_namespace(matrix)
        self._smooth_basis, _ = xp.linalg.qr(polynomial_images)
        self.matrix = self.remove_polynomials(matrix.mT).mT
        """(m, n): orthogonal to `polynomial_images`."""
        self.dof = count - polynomial_images.shape[1]
        self.has_residual_dof = self.dof > MIN_RESIDUAL_COUNT - 0.5
        self.index_cost = 2 * math.log(3 * matrix.shape[1])
        """Minus twice the log prior probability of one atom."""

        # The floor gives a zero score to an atom whose image is rounding error.
        floor = (100 * ops.get_epsilon(matrix)) ** 2 * xp.sum(matrix**2)
        floor = floor + ops.get_smallest_normal(matrix) ** 0.5
        images = _correlate_solution(self.matrix)
        squared_norms = xp.sum(images**2, axis=0)[None, :] + floor
        row_norms = ops.clip_min(1 - xp.sum(self._smooth_basis**2, axis=1), 1e-3)[None, :]
        # An outlier loses a tie with an atom of x.
        row_norms = xp.where(allows_outliers, 1.001 * row_norms, 1e30)
        # An atom on columns that are nearly zero would fit an outlier with an enormous coefficient.
        column_norms = xp.sum(matrix**2, axis=0)[None, :]
        tail_norms = ops.cumulative_sum(column_norms, reverse=True)
        visibility = xp.concat(
            [column_norms, tail_norms, ops.shift_columns(tail_norms, -1)], axis=-1
        )
        is_visible = visibility > MIN_DOMINANT_GAIN**2 * xp.mean(column_norms)
        self.squared_norms = xp.concat(
            [xp.where(is_visible, squared_norms, 1e30), row_norms], axis=-1
        )
        """(1, 3n + m): of the image of each atom."""
        curvature = images[:, 1:-1] - (images[:, 2:] + images[:, :-2]) / 2
        sharpness = ops.pad(xp.sum(curvature**2, axis=0), 1, 1) / squared_norms
        self.sharpness = xp.concat([ops.clip_max(sharpness, 1.0), xp.ones_like(row_norms)], axis=-1)
        """(1, 3n + m): the relative squared distance of each image from its neighbours' mean."""
        self._tone_norms = xp.sum(_compute_periodogram(self.matrix), axis=0) / 2 + floor

    def remove_polynomials(self, y: Array) -> Array:
        """Return the residuals of (rows, m) data from a polynomial solution."""
        return y - ops.matmul(ops.matmul(y, self._smooth_basis), self._smooth_basis.mT)

    def correlate_atoms(self, residuals: Array) -> Array:
        """Return the (rows, 3n + m) inner products of `residuals` with the image of each atom."""
        products = _correlate_solution(ops.matmul(residuals, self.matrix))
        return ops.get_namespace(residuals).concat([products, residuals], axis=-1)

    def score_tones(self, correlations: Array) -> Array:
        """Return the sum of squares that a sinusoid explains, at each frequency π j / n.

        `correlations` is the result of `correlate_atoms`. The result has j = 1, ..., n − 1.
        """
        periodogram = _compute_periodogram(correlations[:, : self.matrix.shape[1]])
        return periodogram * (1 / self._tone_norms)

    def make_atoms(self, indices: Array) -> tuple[Array, Array]:
        """Return the (..., n) parts in x and (..., m) parts in y. The index −1 gives zeros."""
        xp = ops.get_namespace(indices)
        m, n = self.matrix.shape
        indices = indices[..., None]
        kind = xp.floor((indices + 0.5) / n)
        offset = ops.arange(0, n, indices) - (indices - kind * n)
        step = ops.cast_mask((offset >= 0) & (kind >= 0) & (kind < 3), indices)
        atoms = xp.where(kind == 0, ops.cast_mask(offset == 0, indices), step)
        atoms = xp.where(kind == 2, step * offset / n, atoms)
        return atoms, ops.cast_mask(ops.arange(3 * n, 3 * n + m, indices) == indices, indices)

    def may_have_atoms(self, y: Array, noise: Noise) -> Array:
        """Return a (rows, 1) mask of the signals that are worth a search, given a pilot `noise`."""
        atom_score, sharpness, tone_score, sum_squares = self._score_best_atoms(y, y)
        # With few rows, several atoms of equal size each explain too little to be significant.
        threshold = ops.clip_max(self._get_threshold(self.dof), 0.25) * sum_squares
        may_be_resolved = atom_score * sharpness > MIN_RESOLUTION / 4 * noise.level**2
        may_explain_rest = 2 * tone_score > sum_squares - 1.5 * self.dof * noise.variance
        has_atom = (atom_score > threshold) & may_be_resolved
        return has_atom | ((tone_score > threshold) & may_explain_rest)

    def is_white(self, y: Array, fitted: Array, atom_count: Array) -> Array:
        """Return a (rows, 1) mask of the fits whose residuals hold no significant atom."""
        atom_score, _, tone_score, sum_squares = self._score_best_atoms(y - fitted, y)
        threshold = self._get_threshold(self.dof - atom_count) * sum_squares
        return (atom_score < threshold) & (tone_score < threshold)

    def _get_threshold(self, dof: Array) -> Array:
        """Return the fraction of the residual variance that a significant atom explains."""
        deviance = self.index_cost + _DEVIANCE_MARGIN
        return 1 - ops.get_namespace(dof).exp(-deviance / ops.clip_min(dof, 1.0))

    def _score_best_atoms(self, residuals: Array, y: Array) -> tuple[Array, Array, Array, Array]:
        """Return four (rows, 1) statistics of the `residuals` of `y`.

        They are the sum of squares that the best atom explains, that atom's sharpness, the sum of
        squares that the best sinusoid explains, and the total sum of squares.
        """
        residuals = self.remove_polynomials(residuals)
        correlations = self.correlate_atoms(residuals)
        scores = correlations * correlations * (-1 / self.squared_norms)
        index = ops.argmin(scores)[:, None]
        return (
            -ops.gather(scores, index),
            ops.gather(self.sharpness, index),
            ops.max_last_axis(self.score_tones(correlations)),
            ops.dot(residuals, residuals) + self.dof * get_rounding_variance(y),
        )


def _correlate_solution(x: Array) -> Array:
    """Return the (rows, 3n) inner products of (rows, n) `x` with each spike, step and kink."""
    steps = ops.cumulative_sum(x, reverse=True)
    kinks = (ops.cumulative_sum(steps, reverse=True) - steps) * (1 / x.shape[1])
    return ops.get_namespace(x).concat([x, steps, kinks], axis=-1)


def _compute_periodogram(x: Array) -> Array:
    """Return the squared Fourier transform of (rows, n) `x` at π j / n, for j = 1, ..., n − 1."""
    xp = ops.get_namespace(x)
    transform = xp.fft.rfft(x, n=2 * x.shape[1], axis=-1)[:, 1:-1]
    return xp.real(transform) ** 2 + xp.imag(transform) ** 2
