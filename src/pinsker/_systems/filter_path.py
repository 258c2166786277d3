"""Leave-one-out residuals of a factorised system, along a grid of spectral filters.

A filter λ corresponds to data with covariance σ² K, where K⁻¹ = I − U diag(λ) Uᵀ. The leave-one-out
residual of row i is (K⁻¹ y)_i / (K⁻¹)_ii, and its variance is σ² / (K⁻¹)_ii.
"""

from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import get_noise_floor
from pinsker._noise.model_selection import MIN_RESIDUAL_COUNT
from pinsker._systems.factorisation import Factorisation, get_rank_bound
from pinsker._systems.singular_basis import MIN_DOMINANT_GAIN

# The grid of μ, relative to the largest singular value. Larger singular values count as signal.
_MUS = np.geomspace(MIN_DOMINANT_GAIN, 3e-13, 34)
# A smaller μ may multiply ‖x̂‖² by at most this, a discrete Picard condition. Trailing singular
# vectors concentrate at the first and last rows, and would fit an outlier there.
_MAX_NORM_GROWTH = 5.0
# Without spare rows, this fraction of the spectrum must be below μ. The few weak modes of a
# differential operator hold most of the solution, and are not noise.
_MIN_RESIDUAL_FRACTION = 0.4


class FilterFit(NamedTuple):
    """The fit of a block, with one filter for each signal."""

    filters: Array
    """(rows, k): λ for each left singular vector."""
    residuals: Array
    """(rows, m): K⁻¹ y."""
    diagonal: Array
    """(rows, m): the diagonal of K⁻¹, which is 1 minus the leverage."""


class FilterPath:
    """The filters r / (1 + r), with r = (b/μ)² and then r = (b/μ)⁴, for each μ of a grid.

    If `has_mixed_units`, the small singular values reflect only the units of the columns, and
    none is filtered.
    """

    def __init__(self, factorisation: Factorisation, has_mixed_units: Array) -> None:
        xp = ops.get_namespace(factorisation.matrix)
        rank = get_rank_bound(factorisation.svd)
        values = factorisation.svd.values[:rank]
        gain = values * ops.safe_divide(1.0, values[:1])
        left = factorisation.svd.left[:, :rank] * ops.cast_mask(gain > 0, gain)
        inverse_gain = ops.safe_divide(1.0, ops.clip_min(gain, _MUS[-1].item()))
        self._mus = ops.constant(_MUS[None, :], gain)
        ratio = (gain / self._mus.mT) ** 2
        # The upper bound prevents overflow in float32.
        ratio = xp.concat([ratio, ops.clip_max(ratio, 1e16) ** 2])
        self._log_determinant = ops.sum_last_axis(xp.log1p(ratio)).mT
        complement = 1 / (1 + ratio)
        filters = ratio * complement
        complement = xp.where(has_mixed_units, 0.0, complement)
        filters = xp.where(has_mixed_units, 1.0, filters)
        self._squared_inverse = (filters * inverse_gain) ** 2
        if (form := factorisation.standard_form) is not None:
            null_image = ops.stop_gradient(form.null_image)
            nullity = null_image.shape[1]
            # Rounding leaves the trailing singular vectors far from orthogonal to `null_image`.
            left = left - ops.matmul(null_image, ops.matmul(null_image.mT, left))
            left = xp.concat([null_image, left], axis=-1)
            complement = ops.pad(complement, nullity, 0)
            filters = 1 - complement
            self._squared_inverse = ops.pad(self._squared_inverse, nullity, 0)
        self.left = left
        self.mask = ops.cast_mask(factorisation.row_scale != 0, left)[None, :]
        self.count = ops.sum_last_axis(self.mask)
        self._complement = complement
        self._filters = filters
        leverage = ops.matmul(filters, (left**2).mT)
        # The lower bound keeps the rounding error of `leverage` out of the diagonal.
        self._diagonal = ops.clip_min(1 - leverage, 1e-3)
        residual_dof = self.count - ops.sum_last_axis(leverage)
        has_spare_rows = self.count - xp.sum(left**2) > MIN_RESIDUAL_COUNT - 0.5
        min_dof = ops.clip_min(_MIN_RESIDUAL_FRACTION * self.count, MIN_RESIDUAL_COUNT)
        self.has_residual_dof = has_spare_rows | (residual_dof > min_dof)
        """(filters, 1): whether the fit leaves enough degrees of freedom to test its residuals."""

    def select_filter(self, y: Array, coefficients: Array) -> tuple[Array, Array, Array]:
        """Maximise the evidence of (rows, m) data `y`, whose `coefficients` are y @ `left`.

        Return the (rows,) index of the best filter whose solution has a bounded norm, its
        (rows, 1) log evidence up to a constant, and the highest log evidence of any filter.
        """
        xp = ops.get_namespace(y)
        squares = coefficients**2
        outside = y - ops.matmul(coefficients, self.left.mT)
        floor = ops.dot(outside, outside) + self.count * get_rounding_variance(y)
        sum_squares = ops.matmul(squares, self._complement.mT) + floor
        deviance = self.count * xp.log(sum_squares) + self._log_determinant
        norms = ops.matmul(squares, self._squared_inverse.mT)
        index = ops.argmin(xp.where(norms <= _MAX_NORM_GROWTH * norms[:, :1], deviance, xp.inf))
        both = ops.gather(deviance, xp.stack([index, ops.argmin(deviance)], axis=-1)) / -2
        return index, both[:, :1], both[:, 1:]

    def select_ridge(self, coefficients: Array, index: Array, bound: Array) -> Array:
        """Return the (rows,) index of the ridge filter with μ nearest to `bound` / ‖x̂‖.

        x̂ is the solution under the filter at (rows,) `index`, and `bound` is (rows, 1).
        """
        xp = ops.get_namespace(bound)
        squared_norm = ops.dot(ops.take(self._squared_inverse, index, axis=0), coefficients**2)
        return ops.argmin(abs(xp.log(self._mus * xp.sqrt(squared_norm / bound**2 + 1))))

    def apply_filter(self, y: Array, coefficients: Array, index: Array) -> FilterFit:
        """Fit (rows, m) data `y` with the filters at (rows,) `index`."""
        filters = ops.take(self._filters, index, axis=0)
        residuals = y - ops.matmul(filters * coefficients, self.left.mT)
        return FilterFit(filters, residuals, ops.take(self._diagonal, index, axis=0))

    def apply_inverse_covariance(self, fit: FilterFit, v: Array) -> Array:
        """Return K⁻¹ v for (rows, m) vectors `v`, under the filters of `fit`."""
        return v - ops.matmul(fit.filters * ops.matmul(v, self.left), self.left.mT)


def get_rounding_variance(y: Array) -> Array:
    """Return the (rows, 1) variance below which residuals of (rows, m) data are rounding error."""
    mean_square = ops.dot(y, y) / y.shape[-1]
    return (30 * ops.get_epsilon(y)) ** 2 * mean_square + get_noise_floor(y) ** 2
