"""The entry point for blurred signals, images and volumes."""

import math
import operator
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.entry import keep_half_precision, report_invalid_input, run_kernel
from pinsker._core.observations import fill_nan_at_gaps, prepare_observations
from pinsker._core.result import Fit
from pinsker._images.kernel import restore_images
from pinsker._images.options import MIN_PIXEL_COUNT, Boundary, Family, ImageOptions
from pinsker._images.psf import centre_psf, find_support, infer_origin
from pinsker.rules import Rule
from pinsker.rules.rule import check_rule

_MAX_CHANNEL_COUNT = 4
# A filter family stores each of its filters at every frequency.
_MAX_PIXELS_WITH_RULE = 2**21


@ops.disable_torch_compile
@keep_half_precision
def deconvolve(
    y: ArrayLike,
    psf: ArrayLike,
    *,
    noise: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    saturation: ArrayLike | None = None,
    origin: int | Sequence[int] | None = None,
    boundary: Boundary = "extend",
    nonnegative: bool | None = None,
    family: Family | None = None,
    robust: bool | None = None,
    axes: int | Sequence[int] | None = None,
    rule: Rule | None = None,
    draws: int = 0,
    rng: Any = None,
) -> Fit:
    """Estimate a scene x from y = psf ∗ x + noise, in any number of dimensions.

    The noise is estimated too: its dependence on the intensity, its spatial correlation, and its
    outliers. Each of these models is used only if the data support it.

    Parameters
    ----------
    y
        A blurred signal, image or volume, or a stack of them. Each image, and each colour channel,
        is fitted separately. NaN marks a missing pixel, which is imputed.
    psf
        The point spread function, of any size. It need not be symmetric or sum to 1.
    noise
        Standard deviation of a pixel whose weight is 1; broadcasts against `y`. One number for an
        image is its root mean square. By default it is estimated.
    weights
        Relative inverse variances; they broadcast against `y`. A weight of 0 masks a pixel.
    saturation
        The level at which the detector clips. A pixel at or above it is only a lower bound. By
        default it is the maximum of an image, if values accumulate there; `inf` turns that off.
    origin
        The index of the element of `psf` at lag 0. It is 0 for a causal response, and for a PSF
        in FFT order. By default it is (size − 1) // 2, as in
        ``scipy.signal.convolve(x, psf, mode="same")``.
    boundary
        The scene beyond the border: unknown (``"extend"``), its opposite side (``"periodic"``),
        or its reflection, with the edge repeated (``"mirror"``). With an asymmetric PSF,
        ``"mirror"`` is the same as ``"extend"``.
    nonnegative
        Keep the estimate, its bands and its draws at or above 0. By default an image or volume is
        kept so unless the data are negative by more than their noise.
    family
        "poisson" for a variance proportional to the intensity, in any units; "normal" for one
        that does not depend on it. By default the dependence is estimated.
    robust
        Whether to detect hot and dead pixels, constant borders and saturation. By default each is
        discounted if there is evidence of it.
    axes
        The axes of `y` that the PSF blurs. By default they are the last, but for a last axis of up
        to 4 colour channels beside two or more others.
    rule
        A rule to choose one linear filter, under a penalty on the scene's gradient. The noise is
        then assumed to be white and homoscedastic.
    draws, rng
        How many draws from the posterior to put in `fit.draws`, and their source: a seed, a NumPy
        generator or a JAX key.

    Returns
    -------
    Fit
        `noise` has one level for each image, unless more were given, and `outliers` is shaped as
        `y`. By default `choice` is the exponent q of the scene's power spectrum, 1/|ω|^2q.

    Examples
    --------
    >>> import numpy as np
    >>> blurred = np.convolve([1, 1, 1, 5, 1, 1, 3, 1, 1, 1], [0.75, 0.25], mode="same")
    >>> deconvolve(blurred, [0.75, 0.25], noise=1e-4).estimate.round(1)[2:8]
    array([1., 5., 1., 1., 3., 1.])
    """
    _check_options(boundary, family, nonnegative, robust, rule)
    original_y = y
    y, psf, noise, weights, saturation, rule = ops.coerce(
        {"y": y}, psf=psf, noise=noise, weights=weights, saturation=saturation, rule=rule
    )
    _check_arrays(y, psf, saturation, original_y, axes)
    psf, axes = _resolve_axes(y, psf, axes)
    psf = _prepare_psf(psf, origin)
    frame_shape = ops.StaticTuple(y.shape[axis] for axis in axes)
    _check_pixel_count(frame_shape, rule)

    options = ImageOptions(frame_shape, boundary, family, robust, nonnegative, rule is not None)
    return run_kernel(
        restore_images,
        prepare_observations(y, noise, weights, *axes),
        report_errors=_report_errors,
        draws=draws,
        draw_width=options.get_max_grid_size(psf.shape),
        rng=rng,
        slow_to_compile=True,
        psf=psf,
        saturation=saturation,
        rule=rule,
        options=options,
    )


def _check_options(
    boundary: str, family: str | None, nonnegative: object, robust: object, rule: Rule | None
) -> None:
    if boundary not in get_args(Boundary):
        raise ValueError(f"`boundary` is {boundary!r}; it must be one of {get_args(Boundary)}.")
    if family not in (None, *get_args(Family)):
        raise ValueError(f"`family` is {family!r}; it must be one of {get_args(Family)}, or None.")
    ops.check_optional_bool("nonnegative", nonnegative)
    ops.check_optional_bool("robust", robust)
    if rule is not None:
        check_rule(rule)


def _check_arrays(
    y: Array, psf: Array, saturation: Array | None, original_y: ArrayLike, axes: object
) -> None:
    """Check the coerced arrays. `original_y` is `y` as the caller passed it."""
    ops.check_array("psf", psf)
    if axes is None and psf.ndim == 1:
        ops.check_not_dataframe("y", original_y, "pass `axes=0` for columns or `axes=1` for rows")
    ops.check_signals("y", y)
    if saturation is not None:
        ops.check_scalar("saturation", saturation)
    if not 0 < psf.ndim <= y.ndim or 0 in psf.shape:
        raise ValueError(
            f"`psf` has shape {tuple(psf.shape)}; pass a non-empty array with one axis for each "
            f"blurred axis of `y`, which has {y.ndim}."
        )


def _resolve_axes(
    y: Array, psf: Array, axes: int | Sequence[int] | None
) -> tuple[Array, tuple[int, ...]]:
    """Return `psf` without any singleton channel axis, and the blurred axes of `y`."""
    if axes is None:
        has_channels = y.shape[-1] <= _MAX_CHANNEL_COUNT and psf.ndim > 1 and y.ndim > 2
        if has_channels and psf.shape[-1] == 1 and psf.ndim > 2:
            psf = psf[..., 0]
        stop = y.ndim - (has_channels and psf.ndim < y.ndim)
        return psf, tuple(range(stop - psf.ndim, stop))
    indices = [operator.index(axis) for axis in (axes if isinstance(axes, Sequence) else [axes])]
    valid_axes = {axis % y.ndim for axis in indices if -y.ndim <= axis < y.ndim}
    if not len(indices) == len(valid_axes) == psf.ndim:
        raise ValueError(f"`axes` is {axes}; pass {psf.ndim} different axes of `y`, as `psf` has.")
    return psf, tuple(axis % y.ndim for axis in indices)


def _prepare_psf(psf: Array, origin: int | Sequence[int] | None) -> Array:
    """Return `psf` centred on `origin` and, if its values are concrete, cropped to its support."""
    if origin is not None:
        psf = centre_psf(psf, _resolve_origin(origin, tuple(psf.shape)))
    if ops.may_require_grad(psf) or not np.isfinite(values := ops.to_host(psf)).all():
        return psf
    if origin is None and (inferred := infer_origin(values)) is not None:
        centre = tuple((size - 1) // 2 for size in psf.shape)
        ops.warn(
            f"`psf` appears to have its origin at {inferred}, not at its centre {centre}, which "
            f"shifts or corrupts the estimate; pass `origin={inferred}`, or `origin={centre}`."
        )
    return psf[find_support(values)]


def _resolve_origin(origin: Any, psf_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return `origin` as one non-negative index for each axis of the PSF."""
    indices = [
        operator.index(k) for k in (origin if np.ndim(origin) else [origin] * len(psf_shape))
    ]
    pairs = list(zip(indices, psf_shape, strict=False))
    if len(indices) != len(psf_shape) or not all(-size <= index < size for index, size in pairs):
        raise ValueError(f"`origin` is {origin}; pass an index into `psf`, of shape {psf_shape}.")
    return tuple(index % size for index, size in pairs)


def _check_pixel_count(frame_shape: tuple[int, ...], rule: Rule | None) -> None:
    if math.prod(frame_shape) < MIN_PIXEL_COUNT:
        raise ValueError(
            f"An image of shape {frame_shape} has too few values; the minimum is {MIN_PIXEL_COUNT}."
        )
    if rule is not None and math.prod(frame_shape) > _MAX_PIXELS_WITH_RULE:
        raise ValueError(
            f"With `rule=`, an image may have at most {_MAX_PIXELS_WITH_RULE:,} values, and one of "
            f"shape {frame_shape} has more; use the default, which has no limit."
        )


def _report_errors(
    fit: Fit,
    y: Array,
    psf: Array,
    saturation: Array | None,
    noise: Array | None,
    weights: Array | None,
    **arguments: Any,
) -> None:
    """Raise or warn about the invalid values that caused a `Status.BAD_DATA` in `fit`."""
    xp = ops.get_namespace(fit.status)
    if ops.get_concrete_int(ops.get_namespace(psf).all(psf == 0)):
        raise ValueError("`psf` is all zeros, so `y` does not depend on the scene.")
    noise = fill_nan_at_gaps(noise, y)
    weights = fill_nan_at_gaps(weights, y)
    is_missing = xp.isnan(y) if weights is None else xp.isnan(y) | (weights == 0)
    report_invalid_input(
        fit, y=xp.where(is_missing, 0.0, y), psf=psf, noise=noise, weights=weights, **arguments
    )
    if saturation is not None:
        if ops.get_concrete_int(ops.get_namespace(saturation).isnan(saturation)):
            raise ValueError("`saturation` is NaN; pass the clipping level, or `inf` for none.")
        is_missing = is_missing | (y >= saturation)
    has_too_few = ops.count_true(~is_missing, axis=-1) < MIN_PIXEL_COUNT
    if image_count := ops.get_concrete_int(ops.count_true(has_too_few)):
        requirement = (
            f"an image needs {MIN_PIXEL_COUNT} values that are not NaN, masked or saturated."
        )
        if math.prod(y.shape[:-1]) == 1:
            raise ValueError(f"`y` holds NaN or is masked nearly everywhere; {requirement}")
        ops.warn(
            f"{image_count} of the images have too few values, so their results are NaN; "
            f"{requirement}"
        )
