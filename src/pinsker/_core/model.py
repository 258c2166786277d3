"""The input and output types of a rule.

Rules see the model y_k = gain_k · θ_k + noise · ξ_k in units where the largest gain and the
largest datum are about 1, and with noise that is the same for every coordinate.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array


class Status(enum.IntFlag):
    """Flags that qualify one signal's fit.

    `Fit.status` holds their bitwise or for each signal, as a plain integer that is 0 if there is
    nothing to report. Test a flag as ``fit.status & Status.EDGE``.

    Examples
    --------
    >>> from pinsker import shrink
    >>> fit = shrink([[5.0, 0.1, -0.1, 0.0, 0.1], [5.0, -3.0, 4.0, 2.0, 3.0]], noise=0.2)
    >>> (fit.status & Status.EDGE) != 0
    array([False,  True])
    >>> Status(int(fit.status[1])).name
    'EDGE'
    """

    EDGE = 1
    """The chosen parameter is at an end of its grid, so a better one may lie outside."""
    NOISE_UNDETERMINED = 2
    """The data do not identify the noise level, and `stderr` allows for that. Pass `noise`."""
    NOISE_REPLACED = 4
    """The residuals reject the given noise, or any x ≥ 0 under `nonnegative`, so it was raised."""
    BAD_DATA = 8
    """The input contains an invalid value, and the results are NaN."""
    TOO_FEW = 16
    """Too few values are present to fit a curve, and the results are NaN."""


def make_status_flag(condition: Array, status: Status) -> Array:
    """Return `status` as an integer where `condition` holds, and 0 elsewhere."""
    xp = ops.get_namespace(condition)
    return xp.astype(condition, xp.int32) * int(status)


class SequenceModel(NamedTuple):
    """The parameters of the Gaussian sequence model that all signals of a batch share."""

    spectrum: Array
    """(d,): b in the input's units, on which families evaluate their filters."""
    gain: Array
    """(d,): |b| over the relative noise of its coordinate, scaled to at most 1."""
    unit: Array
    """The |b| that has gain 1."""
    counts: Array
    """(d,): the number of observations pooled in each coordinate."""
    length: int
    """The number of coordinates before any pooling."""
    resolution: int
    """The number of coordinates before truncation, which sets the spacing of the priors."""
    residual_dof: float
    """The number of residual observations, which are pure noise."""
    is_direct: bool
    """Whether b = 1, so that only the order of the coordinates carries prior information."""
    noise_given: bool
    masked_count: Array | int = 0
    """The number of residual observations or zero-gain coordinates that are masked out."""
    sensitivity: Array | None = None
    """(d,): the gain per unit of the solution, where the solution is not θ itself. At most 1."""
    collinearity: Array | None = None
    """The mean variance inflation factor of a tall matrix's columns."""


class CoefficientBlock(NamedTuple):
    """A block of signals in a basis. A rule depends only on the squared coefficients."""

    coefficients: Array
    """(rows, d): y."""
    squared_coefficients: Array
    """(rows, d): y²."""
    residual_sum_squares: Array
    """(rows, 1): the sum of squares of the residual observations."""
    noise: Array | None
    """(rows, 1): the given noise level, or None."""


class Noise(NamedTuple):
    """The noise in a block of signals. Each field is (rows, 1)."""

    level: Array
    """The standard deviation for which the filters are chosen."""
    variance: Array
    """The posterior mean of its square, which error bars use."""
    status: Array

    @classmethod
    def from_given(cls, given: Array) -> "Noise":
        """Return the `Noise` of a known (rows, 1) standard deviation."""
        xp = ops.get_namespace(given)
        return cls(given, given**2, xp.zeros_like(given, dtype=xp.int32))


class Choice(NamedTuple):
    """The filters that a rule chose for a block of signals, in one basis."""

    filter: Array
    """(rows, d): λ."""
    selected_parameter: Array
    """(rows, 1): the cut-off, width or other parameter of the filter."""
    at_edge: Array
    """(rows, 1): whether that parameter is at an end of its grid."""
    filter_variance: Array | None = None
    """(rows, d): the mean square of λ about `filter`, if there is a posterior over filters."""
    filtered_noise_variance: Array | None = None
    """(rows, d): the posterior mean of λ · noise², if the two are uncertain together."""
    filter_at: Callable[[Array], Array] | None = None
    """λ as a function of the singular value, if that function does not depend on the data."""
    by_order: bool = True
    """Whether λ follows the order of the coordinates, and not their singular values."""
    log_evidence: Callable[[], Array] | None = None
    """Computes the (rows, 1) log marginal likelihood, if the rule has a prior."""
    estimate_weight: Array = 1.0
    """(rows, 1): this basis's weight in the estimate, if there are several."""
    band_weight: Array = 1.0
    """(rows, 1): its weight in the error bars."""


class Decision(NamedTuple):
    """A rule's `Choice` for each basis that has weight, keyed by its index, and the noise."""

    choices: dict[int, Choice]
    noise: Noise


def get_noise_floor(like: Array) -> float:
    """Return the noise level that represents 0 in the dtype of `like`, and is safe to divide by."""
    return float(ops.get_smallest_normal(like) ** 0.27)
