"""The kernel of `deconvolve`, and of `smooth` on a grid: validation, weights and blocking."""

import dataclasses
import functools

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.batching import fit_block, map_fits
from pinsker._core.entry import CONSTRAINTS
from pinsker._core.observations import compute_whitening, fill_nan_at_gaps, is_per_observation
from pinsker._core.result import Fit
from pinsker._images.options import MIN_PIXEL_COUNT, Boundary, ImageOptions
from pinsker._images.psf import is_asymmetric
from pinsker._images.solver import ImageSolver
from pinsker.rules import Rule


def restore_images(
    y: Array,
    noise: Array | None,
    weights: Array | None,
    normals: Array | None,
    psf: Array,
    saturation: Array | None,
    rule: Rule | None,
    options: ImageOptions,
) -> Fit:
    """Fit each flattened image of (..., pixels) `y`. `noise` and `weights` broadcast against it."""
    xp = ops.get_namespace(y)
    is_valid = CONSTRAINTS.compute_valid_mask(psf=psf, rule=rule) & xp.any(psf != 0)
    if saturation is not None:
        is_valid = is_valid & ~xp.isnan(saturation)
    psf = ops.optimisation_barrier(xp.where(is_valid, psf, 1.0))
    max_magnitude = ops.max_last_axis(xp.reshape(abs(psf), (-1,)))[0]
    psf_norm = max_magnitude * xp.sum(abs(psf / max_magnitude))

    def fit_images(boundary: Boundary) -> Fit:
        solver = ImageSolver(psf / psf_norm, dataclasses.replace(options, boundary=boundary), rule)
        kernel = functools.partial(_fit_image_block, solver, is_valid, psf_norm, saturation)
        block_rows = ops.get_block_rows(y, 2 * y.shape[-1])
        return map_fits(kernel, y, noise, weights, normals=normals, rows=block_rows)

    if options.boundary != "mirror":
        return fit_images(options.boundary)
    # Under an asymmetric PSF the blurred reflection is not the reflection of the data.
    return ops.cond(
        is_asymmetric(psf / psf_norm), lambda: fit_images("extend"), lambda: fit_images("mirror")
    )


def _fit_image_block(
    solver: ImageSolver,
    is_valid: Array,
    psf_norm: Array,
    saturation: Array | None,
    y: Array,
    noise: Array | None,
    weights: Array | None,
    normals: Array | None,
) -> Fit:
    """Combine NaN, `weights` and per-pixel `noise` into pixel weights, and fit one block."""
    xp = ops.get_namespace(y)
    is_saturated = None if saturation is None else y >= saturation
    is_uniform = weights is None and saturation is None and not is_per_observation(noise)
    if is_uniform and not ops.may_be_true(xp.isnan(y)):
        is_valid = CONSTRAINTS.compute_valid_mask(y=y, noise=noise) & is_valid
        return fit_block(
            functools.partial(solver, None, None), y, noise, normals, is_valid, psf_norm
        )
    noise = fill_nan_at_gaps(noise, y)
    weights = fill_nan_at_gaps(weights, y)
    is_valid = CONSTRAINTS.compute_valid_mask(noise=noise, weights=weights) & is_valid
    level, scale, profile = compute_whitening(y, noise, weights)
    scale = xp.where(xp.isnan(y) | ~xp.isfinite(scale), 0.0, scale)
    y = xp.where(scale > 0, y, 0.0)
    typical_scale = _compute_typical_scale(scale)
    is_measured = scale > 0 if is_saturated is None else (scale > 0) & ~is_saturated
    pixel_count = ops.sum_last_axis(ops.cast_mask(is_measured, y))
    is_valid = is_valid & CONSTRAINTS.compute_valid_mask(y=y) & (pixel_count >= MIN_PIXEL_COUNT)
    level = None if level is None else level / typical_scale
    weighted_solver = functools.partial(solver, (scale / typical_scale) ** 2, is_saturated)
    fit = fit_block(weighted_solver, y, level, normals, is_valid, psf_norm)
    return fit._replace(noise=fit.noise * typical_scale * profile)


def _compute_typical_scale(scale: Array) -> Array:
    """Return a (rows, 1) weighted geometric mean that resists tiny values and a few huge ones."""
    xp = ops.get_namespace(scale)
    max_scale = ops.clip_min(ops.max_last_axis(scale), ops.get_smallest_normal(scale))
    relative = xp.where(scale > 0, scale / max_scale, 1.0)
    weights = xp.sqrt(relative) * ops.cast_mask(scale > 0, scale)
    mean_log = ops.dot(weights, xp.log(relative)) / ops.clip_min(ops.sum_last_axis(weights), 1.0)
    return max_scale * xp.exp(mean_log)
