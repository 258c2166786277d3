"""Rules based on the residual: cross-validation, the discrepancy principle and the L-curve.

Each takes a family from `pinsker.filters`, or a (K, d) array of filters. Its gradient is that of
the chosen filter; `Evidence` is the smooth counterpart.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.model import CoefficientBlock, SequenceModel
from pinsker.filters.family import FilterBank
from pinsker.rules.selection import Criterion, SelectionRule

# A filter with fewer residual degrees of freedom has a GCV score that is mostly rounding error.
_MIN_RESIDUAL_DOF = 0.99


def _prepare_residuals(
    bank: FilterBank, model: SequenceModel
) -> tuple[Callable[[CoefficientBlock], Array], Array, Array]:
    """Return the function from a block to its (rows, K) RSS, the (1, K) Σ λ, and the count m."""
    is_observed = ops.get_namespace(model.gain).astype(model.gain[None, :] > 0, model.gain.dtype)

    def compute_rss(data: CoefficientBlock) -> Array:
        squares = data.squared_coefficients
        outside_range = ops.sum_last_axis(squares * (1 - is_observed)) + data.residual_sum_squares
        return bank.sum_squared_complement(squares * is_observed) + outside_range

    observation_count = model.length + model.residual_dof - model.masked_count
    return compute_rss, bank.trace(is_observed), observation_count


@dataclass(frozen=True)
class GCV(SelectionRule):
    """Select the filter that minimises RSS / (m − Σ λ)², over m observations.

    The choice does not use the noise. Filters with less than one residual degree of freedom are
    excluded, as their score is mostly rounding error.

    Parameters
    ----------
    family
        A family from `pinsker.filters`, or a (K, d) array of filters.

    Notes
    -----
    RSS is Σ (1 − λ)² y², plus the squares of any data outside the range of the operator. Its choice
    is the filter's cut-off, width or μ.

    References
    ----------
    Golub, Heath and Wahba (1979).

    Examples
    --------
    >>> from pinsker import filters, shrink
    >>> y, b = [4.0, -1.5, 0.6, 0.1, -0.2], [1.0, 0.5, 0.2, 0.1, 0.01]
    >>> shrink(y, noise=0.2, spectrum=b, rule=GCV(filters.Ridge())).estimate.round(2)
    array([ 3.96, -2.89,  2.44,  0.52, -0.21])
    """

    def make_criterion(self, bank: FilterBank, model: SequenceModel) -> Criterion:
        xp = ops.get_namespace(model.gain)
        compute_rss, dof, observation_count = _prepare_residuals(bank, model)
        residual_dof = observation_count - dof

        def compute_scores(data: CoefficientBlock, noise: Array) -> Array:
            scores = compute_rss(data) / ops.clip_min(residual_dof, _MIN_RESIDUAL_DOF) ** 2
            return xp.where(residual_dof < _MIN_RESIDUAL_DOF, xp.inf, scores)

        return compute_scores


@dataclass(frozen=True)
class Discrepancy(SelectionRule):
    """Select the filter of minimum Σ λ with RSS ≤ m (τ noise)², or else that of minimum RSS.

    Parameters
    ----------
    family
        A family from `pinsker.filters`, or a (K, d) array of filters.
    safety
        Morozov's τ. At 1 the noise alone exceeds the limit in half of all draws, and the filter
        must then fit some of it.

    References
    ----------
    Morozov (1966).

    Examples
    --------
    >>> from pinsker import filters, shrink
    >>> y, b = [4.0, -1.5, 0.6, 0.1, -0.2], [1.0, 0.5, 0.2, 0.1, 0.01]
    >>> shrink(y, noise=0.2, spectrum=b, rule=Discrepancy(filters.Projection())).estimate.round(2)
    array([ 4., -3.,  3.,  0., -0.])
    """

    safety: ArrayLike = 1.2
    ranges: ClassVar[dict[str, ops.Range]] = {"safety": ops.POSITIVE}
    revision: ClassVar[int] = 1

    def make_criterion(self, bank: FilterBank, model: SequenceModel) -> Criterion:
        ops.check_scalar("safety", self.safety)
        xp = ops.get_namespace(model.gain)
        compute_rss, dof, observation_count = _prepare_residuals(bank, model)

        def compute_scores(data: CoefficientBlock, noise: Array) -> Array:
            rss = compute_rss(data)
            max_rss = observation_count * (self.safety * noise) ** 2
            # Filters within the bound have negative scores, and the others positive ones.
            return xp.where(rss <= max_rss, -1 / (1 + abs(dof)), rss)

        return compute_scores


@dataclass(frozen=True)
class LCurve(SelectionRule):
    """Select the corner of the curve (log RSS, log ‖θ̂‖²), its point of maximum curvature.

    The choice does not use the noise. The family must be smooth and ordered, such as `Ridge`.

    Parameters
    ----------
    family
        A family from `pinsker.filters`, or a (K, d) array of filters.

    References
    ----------
    Hansen (1992).

    Examples
    --------
    >>> from pinsker import filters, shrink
    >>> y, b = [4.0, -1.5, 0.6, 0.1, -0.2], [1.0, 0.5, 0.2, 0.1, 0.01]
    >>> shrink(y, noise=0.2, spectrum=b, rule=LCurve(filters.Ridge())).estimate.round(2)
    array([ 3.99, -2.98,  2.86,  0.84, -0.97])
    """

    revision: ClassVar[int] = 1

    def make_criterion(self, bank: FilterBank, model: SequenceModel) -> Criterion:
        if bank.run_length < 3:
            raise ValueError(
                "`LCurve` needs one ordered family of 3 or more filters, like `Ridge()`."
            )
        xp = ops.get_namespace(model.gain)
        compute_rss, dof, _ = _prepare_residuals(bank, model)
        variance = ops.safe_divide(1.0, model.gain**2)
        floor = ops.get_smallest_normal(model.gain)

        def compute_differences(values: Array) -> tuple[Array, Array]:
            """Return the backward and forward differences at the interior filters of each run."""
            runs = xp.reshape(values, (values.shape[0], -1, bank.run_length))
            return runs[..., 1:-1] - runs[..., :-2], runs[..., 2:] - runs[..., 1:-1]

        # The sign of the curvature depends on whether Σ λ increases or decreases along a run.
        direction = xp.sign(xp.sum(compute_differences(dof)[0], axis=-1, keepdims=True))

        def compute_scores(data: CoefficientBlock, noise: Array) -> Array:
            squared_norm = bank.sum_squared_filter(data.squared_coefficients * variance)
            x0, x1 = compute_differences(xp.log(ops.clip_min(compute_rss(data), floor)))
            y0, y1 = compute_differences(xp.log(ops.clip_min(squared_norm, floor)))
            step = ops.safe_sqrt((x0 + x1) ** 2 + (y0 + y1) ** 2) / 2
            # Damp the curvature where a step along the curve is below 1% of the mean step.
            step = xp.hypot(step, 0.01 * xp.mean(step, axis=-1, keepdims=True) + floor**0.3)
            curvature = direction * (x0 * y1 - y0 * x1) / step**3
            return xp.reshape(ops.pad(curvature, 1, 1), (curvature.shape[0], -1))

        return compute_scores
