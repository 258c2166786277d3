"""The entry point for curves."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from pinsker import _array as ops
from pinsker._api.curve_arguments import (
    check_grid_arguments,
    check_options,
    prepare_curves,
    report_curve_errors,
)
from pinsker._api.deconvolve import deconvolve
from pinsker._array import ArrayLike
from pinsker._core.entry import keep_half_precision, run_kernel
from pinsker._core.result import Fit
from pinsker._curves.kernel import smooth_curves
from pinsker._curves.options import Family
from pinsker.rules import Rule


@ops.disable_torch_compile
@keep_half_precision
def smooth(
    y: ArrayLike,
    *,
    x: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    at: ArrayLike | None = None,
    derivative: int = 0,
    period: ArrayLike | None = None,
    nonnegative: bool = False,
    bandwidth: ArrayLike | None = None,
    family: Family | None = None,
    robust: bool | None = None,
    correlation: ArrayLike | Literal["auto"] | None = "auto",
    axis: int | Sequence[int] | None = None,
    rule: Rule | None = None,
    draws: int = 0,
    rng: Any = None,
) -> Fit:
    """Estimate a curve f from y = f(x) + noise, as smooth at each point as the data allow.

    The target is the mean of `y` at each `x`. An adaptive spline, with an estimated variance,
    outliers and correlation, competes by penalised likelihood with models of skewed noise, of
    cycles and seasons, and of exact states.

    Parameters
    ----------
    y
        (..., n) values. NaN marks a gap, and each series may have its own.
    x
        Numbers, times or durations, in any order and with any ties: (n,), or shaped as `y` for
        each series. By default 0, 1, 2... A value whose `x` is NaN is left out. Times and
        durations count in seconds.
    noise
        Standard deviation of a value whose weight is 1; broadcasts against `y`. By default it is
        estimated for each value.
    weights
        Relative inverse variances; they broadcast against `y`. A weight of 0 marks a gap.
    at
        (m,) points at which to give the estimate, in the units of `x`. By default `x`.
    derivative
        1 or 2 gives that derivative of f, in the units of `x`, in place of f.
    period
        The distance in `x` after which f repeats.
    nonnegative
        Keep the estimate, its bands and its draws at or above 0.
    bandwidth
        Fit the cubic smoothing spline that averages over about this distance in `x` on each side:
        one number, or (..., 1) for each series. `3 * fit.bandwidth` gives a smoother trend.
    family
        "poisson" for counts, or rates with their exposures as `weights`; "binomial" for 0 and 1,
        or proportions with their trials as `weights`; "gamma" for positive values with a standard
        deviation proportional to their mean; "tweedie" for non-negative values with a variance
        proportional to their mean to the power 1.5; "normal" for none of these. By default the
        data decide.
    robust
        Whether to discount outliers. By default they are discounted if there is evidence of any.
    correlation
        That of the noise at neighbouring points, as in an AR(1) process: one number, or (..., 1)
        for each series. None estimates it, and "auto" does so if there is evidence of any.
    axis
        The axis along which each series lies, in `y` and in the estimate; by default the last.
        Several axes make each series an image, volume or gridded field, which is fitted as by
        `deconvolve` with no blur. The arguments that refer to `x` do not apply to those.
    rule
        A rule to choose one filter for the whole curve, in the basis of the cubic smoothing
        spline. The noise is then homoscedastic, white and normal, unless other arguments
        say otherwise.
    draws, rng
        How many draws from the posterior to put in `fit.draws`, and their source: a seed, a NumPy
        generator or a JAX key.

    Returns
    -------
    Fit
        `noise` and `outliers` are shaped as `y`. By default a spline is blended with a locally
        adaptive fit, and `choice` is the weight of the latter. `prediction_stderr` is for a
        new observation.

    Examples
    --------
    >>> smooth([1.0, float("nan"), 3.0, 4.0, 5.0], noise=0.1, at=[1, 5]).estimate.round(3)
    array([2., 6.])
    """
    check_options(family, robust, nonnegative, derivative, noise, bandwidth, correlation, rule)
    if isinstance(axis, Sequence) and len(axis) != 1:
        check_grid_arguments(y, axis, x, at, period, bandwidth, derivative, correlation, family)
        return deconvolve(
            y,
            np.ones((1,) * len(axis)),
            noise=noise,
            weights=weights,
            nonnegative=bool(nonnegative) or family == "poisson",
            family="poisson" if family == "poisson" else "normal" if family else None,
            robust=robust,
            axes=axis,
            rule=rule,
            draws=draws,
            rng=rng,
        )
    observations, arguments, draw_width = prepare_curves(
        y,
        x=x,
        noise=noise,
        weights=weights,
        at=at,
        derivative=derivative,
        period=period,
        nonnegative=nonnegative,
        bandwidth=bandwidth,
        family=family,
        robust=robust,
        correlation=correlation,
        axis=axis[0] if isinstance(axis, Sequence) else axis,
        rule=rule,
    )
    # `run_kernel` fits the curves, reports invalid input and builds the `Fit`.
    return run_kernel(
        smooth_curves,
        observations,
        report_errors=report_curve_errors,
        draws=draws,
        draw_width=draw_width,
        rng=rng,
        slow_to_compile=True,
        **arguments,
    )
