"""The candidate model x = a few atoms + a polynomial, as a Bayesian linear regression.

The atoms are spikes, steps and kinks, or else one sinusoid. Every coefficient has the same normal
prior, and the degree of the polynomial is averaged by its evidence.
"""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.noise import has_excess_residual
from pinsker._systems.dictionary import AtomDictionary
from pinsker._systems.filter_path import get_rounding_variance
from pinsker._systems.support_search import Support, find_local_atoms, find_tone
from pinsker._systems.trends import compute_log_density, make_polynomials

MIN_UNKNOWNS = 16


class SparseFit(NamedTuple):
    """The posterior of the sparse model, for a block of signals."""

    estimate: Array
    """(rows, n)."""
    variance: Array
    """(rows, n)."""
    atom_sum: Array
    """(rows, n): the part of `estimate` that the atoms contribute."""
    outlier_weight: Array
    """(rows, m): the posterior probability of an outlier."""
    centred_draws: Array | None
    """(rows, draws, n)."""
    dof: Array
    """(rows, 1), as are the fields below."""
    noise_variance: Array
    log_evidence: Array
    log_atom_cost: Array
    """The log prior probability and Occam factor of the atoms, which `log_evidence` includes."""
    is_adequate: Array
    """Whether the atoms explain all the structure. If not, the noise would include signal."""


class SparseModel:
    """The sparse model for an (m, n) `matrix`. It is usable only if x `is_sequence`.

    The other arguments are as in `AtomDictionary`.
    """

    def __init__(
        self, matrix: Array, count: Array, allows_outliers: Array, is_sequence: Array
    ) -> None:
        xp = ops.get_namespace(matrix)
        n = matrix.shape[1]
        self._matrix = matrix
        self._count = count
        self._polynomials = ops.constant(make_polynomials(n) * math.sqrt(n), matrix)
        self._polynomial_images = ops.matmul(self._polynomials, matrix.mT)
        constant_images = ops.stop_gradient(self._polynomial_images.mT)
        self.dictionary = AtomDictionary(
            ops.stop_gradient(matrix), constant_images, count, allows_outliers
        )
        self.is_usable = is_sequence & self.dictionary.has_residual_dof
        # A white part of x is undetectable up to about this multiple of the noise variance.
        self._detection_limit = 2 / xp.sqrt(xp.sum(ops.matmul(matrix.mT, matrix) ** 2) + 1e-9)

    def fit(self, y: Array, noise: Array | None, scale: Array, normals: Array | None) -> SparseFit:
        """Fit (rows, m) data `y`. `scale` is a constant (rows, 1) estimate of the largest |x|."""
        xp = ops.get_namespace(y)
        constant_y = ops.stop_gradient(y)
        supports = (find(self.dictionary, constant_y) for find in (find_local_atoms, find_tone))
        # The two supports are fitted together, on a new leading axis.
        support = Support(*map(xp.stack, zip(*supports, strict=True)))
        fits = self._fit_support(support, y, noise, scale, normals)
        log_evidences = fits.log_evidence[..., 0].mT
        weights = ops.softmax(log_evidences).mT[..., None]

        def average(values: Array) -> Array:
            return xp.sum(weights * values, axis=0)

        estimate = average(fits.estimate)
        noise_variance = average(fits.noise_variance)
        variance = average(fits.variance + (fits.estimate - estimate) ** 2)
        outlier_weight = average(fits.outlier_weight)
        fitted = xp.where(outlier_weight > 0.5, y, ops.matmul(estimate, self._matrix.mT))
        is_white = self.dictionary.is_white(
            constant_y, *map(ops.stop_gradient, (fitted, average(support.count)))
        )
        band_variance = variance + noise_variance * self._detection_limit
        draws = fits.centred_draws
        if draws is not None:
            inflation = ops.safe_sqrt(ops.safe_divide(band_variance, variance))
            draws = xp.sum(weights[..., None] * draws, axis=0) * inflation[:, None, :]
        return SparseFit(
            estimate=estimate,
            variance=band_variance,
            atom_sum=average(fits.atom_sum),
            outlier_weight=outlier_weight,
            centred_draws=draws,
            dof=average(fits.dof),
            noise_variance=noise_variance,
            log_evidence=ops.logsumexp(log_evidences),
            log_atom_cost=average(fits.log_atom_cost),
            is_adequate=is_white & (average(ops.cast_mask(fits.is_adequate, y)) > 0.5),
        )

    def _fit_support(
        self, support: Support, y: Array, noise: Array | None, scale: Array, normals: Array | None
    ) -> SparseFit:
        """Regress `y` on the atoms and the polynomials. The leading axes are (supports, rows)."""
        xp = ops.get_namespace(y)
        slot_count = support.atoms.shape[-2]
        basis = _append_rows(support.atoms, self._polynomials)
        images = ops.matmul(support.atoms, self._matrix.mT) + support.outliers
        design = _append_rows(images, self._polynomial_images).mT

        rounding_variance = get_rounding_variance(y)
        prior_std = xp.maximum(support.amplitude, scale) + 1e-3
        variance = None if noise is None else noise**2
        if variance is None:
            pilot = map(ops.stop_gradient, (design, y, xp.sqrt(rounding_variance) / prior_std))
            variance = _solve_ridge(*pilot)[2] / self._count
        # A rounded μ is locally constant in the data, so omitting its derivative is exact.
        log_mu = xp.log(ops.stop_gradient(variance + rounding_variance)) / 2 - xp.log(prior_std)
        mu = xp.exp(xp.round(8 * log_mu) / 8)
        R, coefficients, sum_squares = _solve_ridge(design, y, mu)

        # The first j columns of the factorisation are that of the model with j coefficients.
        squares = coefficients**2
        omitted_squares = ops.cumulative_sum(squares, reverse=True, exclusive=True)
        sum_squares = sum_squares + omitted_squares[..., slot_count - 1 :]
        if noise is None:
            sum_squares = sum_squares + self._count * rounding_variance
        log_pivots = xp.log(abs(xp.linalg.diagonal(R)) / mu)
        log_occam = -ops.cumulative_sum(log_pivots)[..., slot_count - 1 :]
        log_likelihoods = log_occam + compute_log_density(sum_squares, self._count, noise)
        weights = ops.softmax(log_likelihoods)
        inclusion = ops.cumulative_sum(ops.pad(weights, slot_count - 1, 0), reverse=True)
        is_adequate = support.is_complete
        if noise is None:
            noise_variance = ops.dot(weights, sum_squares) / ops.clip_min(self._count - 2, 1.0)
        else:
            noise_variance = xp.broadcast_to(noise**2, mu.shape)
            is_rejected = has_excess_residual(noise, ops.dot(weights, sum_squares), self._count)
            is_adequate = is_adequate & ~is_rejected

        inverse = xp.linalg.inv(R)
        solution = ops.matmul((inclusion * coefficients)[..., None, :], inverse.mT)
        vectors = ops.matmul(inverse.mT, basis)
        # The bands include two more degrees, whose coefficients may be just below the noise.
        band_inclusion = xp.concat([inclusion[..., :2], inclusion[..., :-2]], axis=-1)
        selection_variance = inclusion * ops.clip_min(1 - inclusion, 0.0) * squares
        variances = band_inclusion * noise_variance + selection_variance
        draws = None
        if normals is not None:
            deviations = normals[..., : R.shape[-1]] * ops.safe_sqrt(variances)[..., None, :]
            draws = ops.matmul(deviations, vectors)
        outlier_weight = xp.sum(support.outliers, axis=-2)
        dof = ops.dot(inclusion, 1 - xp.sum((mu[..., None] * inverse) ** 2, axis=-2))
        log_prior = support.log_prior - math.log(2 * log_likelihoods.shape[-1])
        return SparseFit(
            estimate=ops.matmul(solution, basis)[..., 0, :],
            variance=ops.matmul(variances[..., None, :], vectors**2)[..., 0, :],
            atom_sum=ops.matmul(solution[..., :slot_count], support.atoms)[..., 0, :],
            outlier_weight=outlier_weight,
            centred_draws=draws,
            dof=dof - ops.sum_last_axis(outlier_weight),
            noise_variance=noise_variance,
            log_evidence=ops.logsumexp(log_likelihoods) + log_prior,
            log_atom_cost=support.log_prior + log_occam[..., :1],
            is_adequate=is_adequate,
        )


def _append_rows(matrices: Array, shared: Array) -> Array:
    """Append the (k, d) rows `shared` to each of the (..., j, d) `matrices`."""
    xp = ops.get_namespace(matrices)
    shape = (*matrices.shape[:-2], *shared.shape)
    return xp.concat([matrices, xp.broadcast_to(shared, shape)], axis=-2)


def _solve_ridge(design: Array, y: Array, mu: Array) -> tuple[Array, Array, Array]:
    """Factorise the (..., m, k) `design`, with the rows `mu` · I appended, as Q R.

    Return R, the (..., k) coefficients Qᵀ y, and the (..., 1) penalised sum of squares.
    """
    xp = ops.get_namespace(y)
    m, k = design.shape[-2:]
    identity = xp.eye(k, dtype=y.dtype, device=ops.get_device(y))
    Q, R = xp.linalg.qr(xp.concat([design, mu[..., None] * identity], axis=-2))
    coefficients = ops.matmul(y[:, None, :], Q[..., :m, :])
    residuals = ops.pad(y, 0, k) - ops.matmul(coefficients, Q.mT)[..., 0, :]
    return R, coefficients[..., 0, :], ops.dot(residuals, residuals)
