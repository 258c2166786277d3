"""Run an entry point's kernel, and report invalid input and status flags."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Status
from pinsker._core.observations import Observations
from pinsker._core.result import Fit, fill_default_fields

_PER_SIGNAL_FIELDS = ("dof", "choice", "status", "log_evidence")
_PER_VALUE_FIELDS = [name for name in Fit._fields if name not in _PER_SIGNAL_FIELDS]
_STATUS_WARNINGS = {
    Status.NOISE_UNDETERMINED: (
        "The noise cannot be told from the signal in {} of the signals, so their estimates are "
        "uncertain and `stderr` is large; pass `noise=`."
    ),
    Status.NOISE_REPLACED: (
        "In {} of the signals, the residuals are too large for the noise level (with "
        "`nonnegative=True`, for any x ≥ 0), so it was raised; see `fit.noise`, and check the "
        "model."
    ),
}


def _is_valid_noise(noise: Array) -> Array:
    # Noise-free observations among noisy ones would need infinite weights.
    xp = ops.get_namespace(noise)
    is_noise_free = xp.all(noise == 0, axis=-1, keepdims=True) if noise.ndim else noise == 0
    return (noise > 0) | is_noise_free


NOISE = ops.Range("positive, or zero for a whole signal", _is_valid_noise)
CONSTRAINTS = ops.Constraints(
    "A",
    "smoothers",
    "psf",
    "penalty",
    y=ops.FINITE,
    A=ops.FINITE,
    spectrum=ops.FINITE,
    smoothers=ops.FINITE,
    psf=ops.FINITE,
    penalty=ops.FINITE,
    weights=ops.NON_NEGATIVE,
    noise=NOISE,
)


def report_invalid_input(fit: Fit, **arguments: Any) -> None:
    """Raise or warn about the invalid `arguments`, if `fit.status` has `BAD_DATA`."""
    xp = ops.get_namespace(fit.status)
    CONSTRAINTS.report_errors(xp.all(fit.status != int(Status.BAD_DATA)), **arguments)


def warn_about_status(fit: Fit, status: Status) -> None:
    """Warn with the number of signals that have `status`, if it is concrete and positive."""
    if count := ops.get_concrete_int(ops.count_true((fit.status & int(status)) != 0)):
        ops.warn(_STATUS_WARNINGS[status].format(count))


def keep_half_precision[**P](entry_point: Callable[P, Fit]) -> Callable[P, Fit]:
    """Make `entry_point` return float16 or bfloat16 if its argument `y` has that dtype.

    `dof`, `choice` and `log_evidence` stay in float32: they would lose integers, or overflow.
    """
    y_index = list(inspect.signature(entry_point).parameters).index("y")

    @functools.wraps(entry_point)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Fit:
        fit = entry_point(*args, **kwargs)
        y = args[y_index] if y_index < len(args) else kwargs["y"]
        if not ops.is_half_precision(y):
            return fit
        fields = {name: getattr(fit, name) for name in _PER_VALUE_FIELDS}
        return fit._replace(**ops.map_leaves(lambda _, x: ops.restore_half_precision(x, y), fields))

    return wrapper


def run_kernel(
    kernel: Callable[..., Fit],
    observations: Observations,
    report_errors: Callable[..., None] = report_invalid_input,
    draws: int = 0,
    draw_width: int = 0,
    rng: Any = None,
    slow_to_compile: bool = False,
    **shared: Any,
) -> Fit:
    """Run `kernel`, report its status, and move the results to the axes of the input.

    The kernel receives `y`, `noise`, `weights`, `normals` and `shared` as keywords. `normals` is
    (..., `draws`, `draw_width`), or None without draws. `report_errors` is called with the fit and
    those arguments if any status needs reporting.
    """
    y, noise, weights, layout = observations
    arguments = {"y": y, "noise": noise, "weights": weights, **shared}
    if isinstance(draws, bool) or not hasattr(draws, "__index__") or draws < 0:
        raise ValueError(f"`draws` is {draws!r}; pass a non-negative integer, such as 1000.")
    shape = (*y.shape[:-1], operator.index(draws), draw_width)
    normals = ops.draw_standard_normals(rng, shape, arguments) if draws else None
    run = _run_jitted_unless_eager_cpu if slow_to_compile else _run_jitted
    fit, all_valid = run(kernel, normals=normals, **arguments)
    if not ops.get_concrete_int(all_valid):
        report_errors(fit, **arguments)
        for status in _STATUS_WARNINGS:
            warn_about_status(fit, status)
    return fit._replace(**{name: layout.restore(getattr(fit, name)) for name in _PER_VALUE_FIELDS})


def _run_with_status(kernel: Callable[..., Fit], **arguments: Any) -> tuple[Fit, Array]:
    """Return the completed fit, and whether no signal has a flag other than `EDGE`."""
    fit = fill_default_fields(kernel(**arguments))
    reportable_flags = fit.status & ~int(Status.EDGE)
    return fit, ops.get_namespace(reportable_flags).all(reportable_flags == 0)


_run_jitted = ops.jit_kernel(_run_with_status)
_run_jitted_unless_eager_cpu = ops.jit_unless_eager_cpu(_run_with_status)
