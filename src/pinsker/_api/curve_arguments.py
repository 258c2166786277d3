"""Validate and convert the arguments of `smooth`."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.model import Status
from pinsker._core.observations import (
    AxisLayout,
    Observations,
    fill_nan_at_gaps,
    prepare_observations,
    resolve_signal_axis,
)
from pinsker._core.result import Fit
from pinsker._curves.blend import get_local_draw_width
from pinsker._curves.geometry import ScaledPoints, standardise_points
from pinsker._curves.kernel import classify_gaps
from pinsker._curves.models.skewed import VARIANCE_POWERS
from pinsker._curves.options import CurveOptions, Family
from pinsker.rules import Rule
from pinsker.rules.rule import check_rule

_MIN_VALUES_MESSAGE = (
    "a curve needs values at 2 points, and 4 values in all unless `noise=` is given."
)
_DEFAULT_SEGMENTS = 64
# Without the local fit, the spline has as many segments as the dtype resolves.
_MAX_SEGMENTS = {"float32": 192, "float64": 1024}


def check_options(
    family: object,
    robust: object,
    nonnegative: object,
    derivative: object,
    noise: object,
    bandwidth: object,
    correlation: object,
    rule: Rule | None,
) -> None:
    """Raise if an option of `smooth` is invalid, or two options conflict."""
    if family not in (None, *get_args(Family)):
        raise ValueError(f"`family` is {family!r}; it must be one of {get_args(Family)}, or None.")
    if family not in (None, "normal") and noise is not None:
        raise ValueError(f"`family={family!r}` determines the variance; leave `noise` out.")
    ops.check_optional_bool("robust", robust)
    ops.check_optional_bool("nonnegative", nonnegative)
    if family in VARIANCE_POWERS:
        is_given = {
            "rule": rule is not None,
            "bandwidth": bandwidth is not None,
            "robust": bool(robust),
            "correlation": not _is_auto(correlation),
        }
        if name := next((name for name in is_given if is_given[name]), None):
            raise ValueError(f"`{name}` does not apply with `family={family!r}`; leave it out.")
    if not isinstance(derivative, int | np.integer) or derivative not in (0, 1, 2):
        raise ValueError(f"`derivative` is {derivative!r}; pass 0, 1 or 2.")
    if nonnegative and derivative:
        raise ValueError("`nonnegative` bounds the curve, not a derivative; pass only one of them.")
    if rule is not None:
        check_rule(rule)
        if bandwidth is not None:
            raise ValueError("`rule` and `bandwidth` both set the smoothness; pass only one.")


def check_grid_arguments(
    y: ArrayLike,
    axes: Sequence[int],
    x: object,
    at: object,
    period: object,
    bandwidth: object,
    derivative: int,
    correlation: object,
    family: object,
) -> None:
    """Raise if `axes` are not distinct axes of `y`, or an argument applies only to curves."""
    is_given = {
        "x": x is not None,
        "at": at is not None,
        "period": period is not None,
        "bandwidth": bandwidth is not None,
        "derivative": derivative != 0,
        "correlation": not _is_auto(correlation),
        f'family="{family}"': family not in (None, "normal", "poisson"),
    }
    for name, is_invalid in is_given.items():
        if is_invalid:
            raise ValueError(f"`{name}` is for curves; leave it out, or pass a single `axis`.")
    ndim = np.ndim(y)
    if not axes or len({axis % ndim for axis in axes if -ndim <= axis < ndim}) < len(axes):
        raise ValueError(f"`axis` is {axes}; pass different axes of `y`, which has {ndim}.")


def prepare_curves(
    y: ArrayLike,
    *,
    x: ArrayLike | None,
    noise: ArrayLike | None,
    weights: ArrayLike | None,
    at: ArrayLike | None,
    derivative: int,
    period: ArrayLike | None,
    nonnegative: bool,
    bandwidth: ArrayLike | None,
    family: Family | None,
    robust: bool | None,
    correlation: ArrayLike | Literal["auto"] | None,
    axis: int | None,
    rule: Rule | None,
) -> tuple[Observations, dict[str, Any], int]:
    """Convert the arguments of `smooth` to one backend and dtype, and check their shapes.

    Return the observations, the other arguments of `smooth_curves`, and the number of normal
    variates that one draw needs.
    """
    axis = resolve_signal_axis(y, axis)
    is_auto = _is_auto(correlation)
    if is_auto:
        correlation = None if rule is None else 0.0
    bandwidth = ops.convert_duration("bandwidth", bandwidth)[0]
    layout = prepare_observations(ops.coerce({"y": y})[0], None, None, axis).layout
    points, period, is_ordered = _prepare_points(x, at, period, layout)
    relative_bandwidth = _get_relative_bandwidth(bandwidth, points.unit)
    with np.errstate(over="ignore"):
        # The unit of x may overflow float32, and only some results need it.
        y, points, period, noise, weights, correlation, bandwidth, rule = ops.coerce(
            {"y": y},
            x=points,
            period=period,
            noise=noise,
            weights=weights,
            correlation=correlation,
            bandwidth=bandwidth,
            rule=rule,
        )
    observations = prepare_observations(y, noise, weights, axis)
    length = y.shape[axis]
    is_linear = rule is not None or bandwidth is not None
    options = CurveOptions(
        family=family,
        robust=robust,
        correlation="given" if correlation is not None else "auto" if is_auto else "estimate",
        nonnegative=bool(nonnegative),
        periodic=period is not None,
        has_noise=noise is not None,
        has_bandwidth=bandwidth is not None,
        ordered=is_ordered,
        gaps=classify_gaps(y, axis),
        derivative=operator.index(derivative),
        segments=_count_segments(y, length, relative_bandwidth) if is_linear else _DEFAULT_SEGMENTS,
    )
    if length < options.min_value_count:
        raise ValueError(f"`y` has too few values, {length}; {_MIN_VALUES_MESSAGE}")
    arguments = {
        "points": points,
        "period": period,
        "correlation": _flatten_per_series("correlation", correlation, y, layout),
        "bandwidth": _flatten_per_series("bandwidth", bandwidth, y, layout),
        "rule": rule,
        "options": options,
    }
    return observations, arguments, options.segments + 3 + get_local_draw_width(length)


def _is_auto(correlation: object) -> bool:
    return isinstance(correlation, str) and correlation == "auto"


def _count_segments(y: Array, length: int, relative_bandwidth: float | None) -> int:
    """Return the number of segments of a linear smoother: two per bandwidth, if that is known."""
    dtype = "float32" if ops.get_epsilon(y) > 1e-10 else "float64"
    maximum = min(max(length, _DEFAULT_SEGMENTS), _MAX_SEGMENTS[dtype])
    if relative_bandwidth is None:
        return maximum
    required = 1 << max(math.ceil(math.log2(2 / relative_bandwidth)), 0)
    return min(max(required, _DEFAULT_SEGMENTS), maximum)


def _prepare_points(
    x: ArrayLike | None, at: ArrayLike | None, period: ArrayLike | None, layout: AxisLayout
) -> tuple[ScaledPoints, Array | None, bool]:
    """Return the standardised points, the period, and whether `x` is known to increase.

    Host arrays stay in float64 until they are standardised, whatever the dtype of `y`.
    """
    (length,) = layout.signal_shape
    x, at, is_time = ops.centre_coordinates(np.arange(length) if x is None else x, at)
    period, is_duration = ops.convert_duration("period", period)
    if period is not None and is_time != is_duration:
        expected = "a duration, such as `timedelta(days=7)`" if is_time else "a number"
        raise TypeError(f"`period` must be {expected}, to match `x`.")
    x, at, period = ops.coerce({"x": x}, at=at, period=period)
    if tuple(x.shape) == layout.shape:
        x = layout.flatten(x)
    elif tuple(x.shape) != (length,):
        raise ValueError(
            f"`x` has shape {tuple(x.shape)}, but each series has {length} values; pass "
            f"({length},) points that all the series share, or the shape {layout.shape} of `y`."
        )
    if at is not None and (at.ndim != 1 or not at.shape[0]):
        raise ValueError(f"`at` has shape {tuple(at.shape)}; pass a non-empty 1-D array.")
    if period is not None:
        ops.check_scalar("period", period)
    is_ordered = period is None and _is_increasing(x)
    return standardise_points(x, at, period, is_ordered), period, is_ordered


def _is_increasing(x: Array) -> bool:
    return bool(ops.get_concrete_int(ops.get_namespace(x).all(x[..., 1:] > x[..., :-1])))


def _get_relative_bandwidth(bandwidth: ArrayLike | None, unit: Array) -> float | None:
    """Return the minimum `bandwidth` over the range of x, or None if it is traced or invalid."""
    if bandwidth is None or ops.may_require_grad(bandwidth) or ops.may_require_grad(unit):
        return None
    host_values: Array = ops.get_host_values(ops.to_host(bandwidth), "bandwidth")
    minimum = float(np.min(host_values) / np.max(ops.to_host(unit)))
    return minimum if 0 < minimum < math.inf else None


def _flatten_per_series(
    name: str, values: Array | None, y: Array, layout: AxisLayout
) -> Array | None:
    """Return `values` with the signal axis last, and raise unless they are constant along it."""
    if values is not None:
        ops.check_broadcasts(name, values, "y", y)
    values = layout.flatten(values)
    if values is not None and values.ndim and values.shape[-1] != 1:
        raise ValueError(f"`{name}` varies along a series; pass one number for each series.")
    return values


def report_curve_errors(
    fit: Fit,
    y: Array,
    noise: Array | None,
    weights: Array | None,
    points: ScaledPoints,
    options: CurveOptions,
    **shared: Any,
) -> None:
    """Raise or warn for the series whose `fit.status` is BAD_DATA or TOO_FEW."""
    xp = ops.get_namespace(fit.status)
    options.constraints.report_errors(
        xp.all(fit.status != int(Status.BAD_DATA)),
        **shared,
        y=_fill_nan(y),
        x=_fill_nan(points.x),
        at=points.at,
        noise=fill_nan_at_gaps(noise, y),
        weights=fill_nan_at_gaps(weights, y),
    )
    if count := ops.get_concrete_int(ops.count_true(fit.status == int(Status.TOO_FEW))):
        if math.prod(y.shape[:-1]) == 1:
            raise ValueError(
                f"`y` has too few values outside its gaps (NaN); {_MIN_VALUES_MESSAGE}"
            )
        ops.warn(
            f"{count} of the series have too few values, so their results are NaN; "
            f"{_MIN_VALUES_MESSAGE}"
        )


def _fill_nan(values: Array) -> Array:
    """Replace NaN in `values` by 1, which is valid in every family."""
    xp = ops.get_namespace(values)
    return xp.where(xp.isnan(values), 1.0, values)
