"""The result of every entry point."""

import math
from statistics import NormalDist
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Noise


@ops.register_for_export
class Fit(NamedTuple):
    """An estimate for each signal of a batch, with its uncertainty.

    Read it by attribute: the order and number of its fields are not promised.

    Notes
    -----
    `shrink`, `solve`, `smooth` and `deconvolve` return it. Its arrays are of the same library as
    the data. In the shapes of the attributes, ... stands for the axes of the batch.

    Examples
    --------
    >>> from pinsker import shrink
    >>> fit = shrink([[5.0, -3.0, 0.1], [4.0, 0.2, -0.1]], noise=0.2)
    >>> fit.estimate.shape, fit.stderr.shape, fit.dof.shape
    ((2, 3), (2, 3), (2,))
    """

    estimate: Array
    """(..., n): the estimated signal, coefficients or solution."""
    stderr: Array
    """The posterior standard deviation of each value of `estimate`."""
    noise: Array
    """The level given or estimated. It broadcasts against the data, so it can be passed back."""
    dof: Array
    """(...): the effective degrees of freedom, Σ λ."""
    choice: Array
    """(...): the cut-off, width or other parameter that the rule chose."""
    status: Array
    """(...): integers made of the flags in `pinsker.Status`; 0 if there is nothing to report."""
    log_evidence: Array
    """(...): log p(y | noise) for the noise passed, or else log p(y); NaN without a prior."""
    # A kernel may leave these fields as None; `fill_default_fields` sets their defaults.
    draws: Array = None
    """(draws, ...): draws from the posterior, each shaped as `estimate`."""
    outliers: Array = None
    """True for each value that was discounted. It broadcasts against the data."""
    correlation: Array = None
    """(..., 1): the correlation of the noise at neighbouring points."""
    bandwidth: Array = None
    """(..., 1): the bandwidth of a smoothing spline with the same `dof`; NaN except for curves."""
    lowest: Array = None
    """(..., 1): a known lower bound, such as 0 for a rate, or −∞. Bands stop there."""
    highest: Array = None
    """(..., 1): a known upper bound, such as 1 for a probability, or ∞."""
    prediction_stderr: Array = None
    """The standard deviation of a new observation of weight 1 about `estimate`; only for curves."""

    @ops.allow_in_torch_graph()
    def interval(self, level: float = 0.95, *, prediction: bool = False) -> tuple[Array, Array]:
        """Return the lower and upper ends of a pointwise credible band.

        Parameters
        ----------
        level
            The probability of each interval, strictly between 0 and 1.
        prediction
            Cover a new observation instead of the true value, by using `prediction_stderr`.

        Returns
        -------
        lower : Array
            The lower ends, shaped as `estimate`.
        upper : Array
            The upper ends.

        Notes
        -----
        The band is `estimate` ± z · `stderr` for the normal quantile z, cut off at `lowest` and
        `highest`. It is not simultaneous; `draws` can give a band that is. For a complex estimate
        it bounds the real and imaginary parts separately, each with half the variance.

        Examples
        --------
        >>> from pinsker import shrink
        >>> lower, upper = shrink([5.0, -3.0, 0.1, -0.2, 0.1], noise=0.2).interval(0.95)
        >>> print(lower[0].round(1), upper[0].round(1))
        4.6 5.4
        """
        if not 0 < level < 1:
            raise ValueError(f"`level` is {level}; pass a probability between 0 and 1, like 0.95.")
        stderr = self.prediction_stderr if prediction else self.stderr
        if stderr is None or stderr.shape != self.stderr.shape:
            raise ValueError("`prediction=True` needs a curve from `smooth`, with `derivative=0`.")
        half_width = NormalDist().inv_cdf((1 + level) / 2) * stderr
        if self.estimate.dtype != half_width.dtype:
            half_width = ops.as_complex(half_width, half_width) * ((1 + 1j) / math.sqrt(2))
            return self.estimate - half_width, self.estimate + half_width
        xp = ops.get_namespace(half_width)
        lower = self.estimate - half_width
        upper = self.estimate + half_width
        return xp.maximum(lower, self.lowest), xp.minimum(upper, self.highest)


def fill_default_fields(fit: Fit) -> Fit:
    """Set the fields of `fit` that are None to their defaults, and move the draws to axis 0."""
    xp = ops.get_namespace(fit.dof)
    zero = 0 * fit.dof[..., None]
    draws = (
        fit.estimate[None, ...][:0, ...] if fit.draws is None else ops.moveaxis(fit.draws, -2, 0)
    )
    defaults = {
        "outliers": xp.zeros_like(zero, dtype=xp.bool),
        "correlation": zero,
        "bandwidth": zero + math.nan,
        "lowest": zero - math.inf,
        "highest": zero + math.inf,
        "prediction_stderr": zero + math.nan,
    }
    missing = {name: value for name, value in defaults.items() if getattr(fit, name) is None}
    return fit._replace(draws=draws, **missing)


class Solution(NamedTuple):
    """The fit of a block, in normalised units. Fields are (rows, n) or (rows, 1), as in `Fit`."""

    estimate: Array
    variance: Array
    dof: Array
    selected_parameter: Array
    at_edge: Array
    noise: Noise
    log_evidence: Array
    observation_count: Array | float
    """The number of observations in the density `log_evidence`."""
    centred_draws: Array | None = None
    """(rows, draws, n): draws from the posterior, minus `estimate`."""
    outliers: Array | None = None
    correlation: Array | None = None
    bandwidth: Array | None = None
    lower_bound: Array | None = None
    """(rows, 1): 0 or −∞, which do not depend on the units."""


def rescale_variance(solution: Solution, variance: Array) -> Solution:
    """Return `solution` with this (rows, n) `variance`, and its draws rescaled to match.

    The draws keep their correlations. They are 0 wherever the previous variance was 0.
    """
    draws = solution.centred_draws
    if draws is not None:
        draws = draws * ops.safe_sqrt(ops.safe_divide(variance, solution.variance))[:, None, :]
    return solution._replace(variance=variance, centred_draws=draws)
