"""Filters that are functions of the singular value, and so ignore the coordinates' order."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker.filters.family import DenseBank, Family, FilterBank
from pinsker.filters.grids import as_grid, make_geometric_grid

FilterFunction = Callable[[Array, Array], tuple[Array, Array]]
"""Maps a (d,) spectrum and (K,) parameter values to the (K, d) arrays λ and 1 − λ."""


class _SpectralBank(DenseBank):
    def __init__(self, filter_function: FilterFunction, spectrum: Array, labels: Array) -> None:
        super().__init__(*filter_function(spectrum, labels), labels, labels.shape[0])
        self._filter_function = filter_function

    def make_spectral_filter(self, index: Array) -> Callable[[Array], Array]:
        return lambda spectrum: self._filter_function(spectrum, ops.take(self.labels, index))[0]


def _compute_ridge_filters(spectrum: Array, mus: Array) -> tuple[Array, Array]:
    ratio = ops.clip_max((spectrum / mus[:, None]) ** 2, 1 / ops.get_smallest_normal(spectrum))
    complement = 1 / (1 + ratio)
    return ratio * complement, complement


@dataclass(frozen=True)
class Ridge(Family):
    """The filters b² / (b² + μ²), which minimise ‖Ax − y‖² + μ²‖x‖².

    Parameters
    ----------
    mus
        The values of μ, in the units of the spectrum; by default 120 from a hundredth of its
        smallest magnitude, or 1e-14 of its largest, to ten times its largest.

    Notes
    -----
    This is what numerical analysts call Tikhonov regularisation. `Tikhonov` here is the
    statisticians' family, which depends on k and not on b.

    References
    ----------
    Tikhonov (1963).

    Examples
    --------
    >>> from pinsker.theory import filter_matrix
    >>> filter_matrix(Ridge([0.5]), [1.0, 0.5, 0.1]).round(2)
    array([[0.8 , 0.5 , 0.04]])
    """

    mus: ArrayLike | None = None
    ranges: ClassVar[dict[str, ops.Range]] = {"mus": ops.POSITIVE}

    def bank(self, spectrum: Array) -> FilterBank:
        if self.mus is not None:
            return _SpectralBank(_compute_ridge_filters, spectrum, as_grid("mus", self.mus))
        xp = ops.get_namespace(spectrum)
        magnitudes = abs(spectrum)
        largest = ops.clip_min(xp.max(magnitudes), ops.get_smallest_normal(magnitudes) ** 0.5)
        smallest = xp.min(xp.where(magnitudes > 0, magnitudes / largest, 1.0))
        grid = make_geometric_grid(ops.clip_min(smallest / 100, 1e-14), 10.0, 120, spectrum)
        return _SpectralBank(_compute_ridge_filters, spectrum, largest * grid)


@dataclass(frozen=True)
class Landweber(Family):
    """The filters 1 − (1 − step · b²/max b²)^n, of n steps of gradient descent from zero.

    Parameters
    ----------
    iterations
        The values of n; by default 200 geometrically spaced from 1 to 1e12.
    step
        The step size, at most 1, in units of 1/max b².

    References
    ----------
    Landweber (1951).

    Examples
    --------
    >>> from pinsker.theory import filter_matrix
    >>> filter_matrix(Landweber([1, 10], step=1), [1.0, 0.5, 0.1]).round(2)
    array([[1.  , 0.25, 0.01],
           [1.  , 0.94, 0.1 ]])
    """

    iterations: ArrayLike | None = None
    step: ArrayLike = 0.9
    ranges: ClassVar[dict[str, ops.Range]] = {
        "iterations": ops.POSITIVE,
        "step": ops.Range("above 0 and at most 1", lambda step: (step > 0) & (step <= 1)),
    }

    def bank(self, spectrum: Array) -> FilterBank:
        xp = ops.get_namespace(spectrum)
        ops.check_scalar("step", self.step)
        largest = ops.clip_min(xp.max(abs(spectrum)), math.sqrt(ops.get_smallest_normal(spectrum)))

        def compute_filters(b: Array, iterations: Array) -> tuple[Array, Array]:
            rate = ops.clip_max(self.step * (b / largest) ** 2, 1 - ops.get_epsilon(b))
            log_complement = iterations[:, None] * xp.log1p(-rate)
            return -xp.expm1(log_complement), ops.clipped_exp(log_complement)

        if self.iterations is None:
            iterations = xp.round(make_geometric_grid(1.0, 1e12, 200, spectrum))
        else:
            iterations = as_grid("iterations", self.iterations)
        return _SpectralBank(compute_filters, spectrum, iterations)
