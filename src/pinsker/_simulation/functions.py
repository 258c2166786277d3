"""Call an estimator that the user gave as a function of one replication."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.result import Fit
from pinsker._simulation.metrics import Z_95, encode_status

Estimator = Callable[..., Any]


class EstimatorOutput(NamedTuple):
    """The output of a function or an entry point. What it did not return is NaN."""

    estimate: Array
    lower: Array
    upper: Array
    stderr: Array
    status_indicators: Array


def list_requested_arguments(function: Estimator) -> list[str]:
    """Return which of "spectrum" and "key" are required parameters after `y` and `noise`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[2:]
    except ValueError:
        # Some built-in functions have no signature.
        return []
    return [p.name for p in parameters if p.name in ("spectrum", "key") and p.default is p.empty]


def apply_function(
    name: str,
    function: Estimator,
    shape: tuple[int, ...],
    y: Array,
    noise: Array,
    spectrum: Array | None,
    noise_factor: Array | None,
    get_key: Callable[[Array], Any] | None,
) -> EstimatorOutput:
    """Apply `function` to each of the (rows, ...) replications `y`, expecting estimates of `shape`.

    The function receives the (1,) or (d,) `noise`, times any estimated (rows, 1) `noise_factor`.
    `get_key` returns the random key of a row's index.
    """
    xp = ops.get_namespace(y)
    noise = noise[0] if noise.shape == (1,) else noise
    # The index and the factor are prepended to each row, because `map_rows` takes one matrix.
    indices = ops.arange(0, len(y), y)[:, None]
    factors = xp.ones_like(indices) * (1 if noise_factor is None else noise_factor)
    rows = xp.concat([indices, factors, xp.reshape(y, (len(y), -1))], axis=1)

    requested = list_requested_arguments(function)

    def apply_to_row(row: Array) -> EstimatorOutput:
        data = xp.reshape(row[2:], y.shape[1:])
        given_noise = noise if noise_factor is None else row[1] * noise
        extras = {"spectrum": spectrum} if "spectrum" in requested else {}
        if get_key and "key" in requested:
            extras["key"] = get_key(ops.to_index(row[0]))
        return normalise_output(name, function(data, given_noise, **extras), shape, row)

    return EstimatorOutput(*ops.map_rows(apply_to_row, rows))


def normalise_output(
    name: str, result: Any, shape: tuple[int, ...], like: Array
) -> EstimatorOutput:
    """Convert an estimate, a `Fit` or (estimate, lower, upper) to arrays like `like`."""
    xp = ops.get_namespace(like)
    bounds = None
    if type(result) is tuple and len(result) == 3 and xp.asarray(result[0]).ndim:
        result, *bounds = result
    estimate = xp.asarray(getattr(result, "estimate", result), dtype=like.dtype)
    if estimate.shape != shape:
        raise ValueError(
            f"`rules[{name!r}]` returned shape {estimate.shape}; return an estimate of θ "
            f"with shape {shape}, or (estimate, lower, upper)."
        )
    stderr = getattr(result, "stderr", estimate * xp.nan)
    indicators = encode_status(xp.reshape(xp.asarray(getattr(result, "status", 0)), (1,)), like)
    if isinstance(result, Fit):
        return EstimatorOutput(estimate, *result.interval(), stderr, indicators)
    bounds = bounds or [estimate - Z_95 * stderr, estimate + Z_95 * stderr]
    lower, upper = (xp.broadcast_to(xp.asarray(x, dtype=like.dtype), shape) for x in bounds)
    return EstimatorOutput(estimate, lower, upper, stderr, indicators * xp.nan)
