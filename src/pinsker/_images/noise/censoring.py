"""Find the pixels whose value is a constant and not a measurement: padding and saturation.

Both are recognised by exactly equal values, which noise does not produce.
"""

import functools
import itertools

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import (
    FourierBasis,
    compute_inner_product,
    expand_rows,
    flatten_images,
    select_maximum,
)
from pinsker._images.padding import crop_to_frame, pad_with_zeros
from pinsker._images.psf import compute_marginal

# Fewer equal values than this can be a coincidence of rounding.
_MIN_TIE_COUNT = 6
# A blurred edge rises no faster in its first pixel than in its second. Padding needs this ratio of
# the mean squares of the two differences.
_MIN_STEP_RATIO = 6.0
# A difference between adjacent pixels indicates a highlight if it exceeds this fraction of the
# largest that a scene within the range of the image can produce.
_MAX_CONTRAST = 0.7
# A pixel is masked if the estimated glare is this fraction of that range.
_MAX_GLARE = 0.003


def find_padding(images: Array, is_observed: Array, psf: Array) -> Array:
    """Return the mask of a constant border or aperture of (rows, *frame) `images`.

    That is the region which has the value of a corner and is connected to the border along some
    axis, provided that it ends in a step which `psf` would have blurred. Pixels where `is_observed`
    is false are ignored.
    """
    xp = ops.get_namespace(images)
    is_constant = xp.zeros_like(is_observed & (images == 0))
    max_count: Array = _MIN_TIE_COUNT - 1
    for corner in itertools.product((slice(0, 1), slice(-1, None)), repeat=images.ndim - 1):
        is_equal = is_observed & (images == images[(slice(None), *corner)])
        count = _count_pixels(is_equal)
        is_constant = xp.where(count > max_count, is_equal, is_constant)
        max_count = xp.where(count > max_count, count, max_count)

    def test_border() -> Array:
        runs = (_find_end_runs(is_constant, axis) for axis in range(1, images.ndim))
        is_border = functools.reduce(xp.logical_or, runs)
        has_step = _has_unblurred_step(images, is_border, is_observed & ~is_constant, psf)
        return is_border & has_step & (_count_pixels(is_border) >= _MIN_TIE_COUNT)

    return ops.cond(xp.any(is_constant), test_border, lambda: is_constant)


def _find_end_runs(mask: Array, axis: int) -> Array:
    """Return the runs of true values in `mask` that touch either end of `axis`."""
    xp = ops.get_namespace(mask)
    false_count = xp.cumulative_sum(xp.astype(~mask, xp.int32), axis=axis)
    total = ops.slice_axis(false_count, mask.shape[axis] - 1, mask.shape[axis], axis)
    return mask & ((false_count == 0) | (false_count == total))


def _has_unblurred_step(images: Array, is_border: Array, is_data: Array, psf: Array) -> Array:
    """Return (rows, 1, ...) whether Σ d₁² > `_MIN_STEP_RATIO` Σ d₂² on the edge of `is_border`.

    d₁ and d₂ are the first two differences on leaving the border. Each axis is weighted by the
    fraction of `psf` that lies off its peak, so an axis with no blur does not count.
    """
    xp = ops.get_namespace(images)
    statistic = vote = 0 * compute_inner_product(images, images)
    for axis, length in enumerate(images.shape[1:], 1):
        # An isolated source under a flat PSF has a step too, but it ends within the PSF's width.
        # Most edges must be of another kind.
        depth = max(min(psf.shape[axis - 1] + 1, length // 4), 2)
        if psf.shape[axis - 1] == 1 or length <= depth:
            continue
        marginal = compute_marginal(psf, axis - 1)
        weight = xp.sum(marginal) - xp.max(marginal)
        for offsets in ((0, 1, 2, depth), (depth, depth - 1, depth - 2, 0)):
            outside, first, second, deep = (
                functools.partial(ops.slice_axis, start=k, stop=length - depth + k, axis=axis)
                for k in offsets
            )
            is_edge = outside(is_border) & first(is_data)
            first_difference = first(images) - outside(images)
            second_difference = second(images) - first(images)
            excess = first_difference**2 - _MIN_STEP_RATIO * second_difference**2
            edge_weights = weight * ops.cast_mask(is_edge, images)
            is_deep = ops.cast_mask(second(is_data) & deep(is_data), images)
            statistic = statistic + compute_inner_product(edge_weights, is_deep * excess)
            vote = vote + compute_inner_product(edge_weights, 2 * is_deep - 1)
    return (statistic > 0) & (vote > 0)


def find_saturation(images: Array, is_observed: Array) -> Array:
    """Return the mask of the maxima of (rows, *frame) `images`, if they have accumulated there.

    That is, if the maximum is over twice as frequent as the next value, in an image that is not
    piecewise constant. Pixels where `is_observed` is false are ignored.
    """
    xp = ops.get_namespace(images)

    def find_maxima(mask: Array) -> Array:
        maximum = ops.max_last_axis(flatten_images(xp.where(mask, images, -xp.inf)))
        return mask & (images == expand_rows(maximum, images))

    is_maximum = find_maxima(is_observed)
    count = _count_pixels(is_maximum)

    def test_maxima() -> Array:
        is_lower = is_observed & ~is_maximum
        has_accumulated = count >= _MIN_TIE_COUNT + 2 * _count_pixels(find_maxima(is_lower))
        values = flatten_images(images)
        is_tied = flatten_images(is_lower)[:, 1:] & (values[:, 1:] == values[:, :-1])
        is_noisy = 2 * expand_rows(_count_pixels(is_tied), images) < _count_pixels(is_lower)
        return is_maximum & has_accumulated & is_noisy

    return ops.cond(xp.any(count >= _MIN_TIE_COUNT), test_maxima, lambda: xp.zeros_like(is_maximum))


def compute_glare_weights(
    basis: FourierBasis, psf: Array, images: Array, is_observed: Array, pixel_weights: Array
) -> Array:
    """Return (rows, *frame) weights that fall from 1 to 0 around a hole that hides a highlight.

    A stationary prior cannot represent a source that is far brighter than the rest of the scene, so
    the light that it spreads beyond its hole is masked too. Such a source shows as a difference
    between adjacent pixels that no scene within the range of `images` can produce.
    """
    xp = ops.get_namespace(images)
    frame_shape = images.shape[1:]

    # A source can be hidden where a hole covers much more of the PSF than of a window four times as
    # wide. That excludes scattered missing pixels.
    window = basis.squared_gain**8 * xp.exp(-8 * basis.squared_frequency)
    holes = pad_with_zeros(ops.cast_mask(pixel_weights == 0, images), basis.shape)
    support = ops.clip_min(2 * basis.filter(holes, basis.adjoint * (1 - window)) - 0.5, 0.0)

    def compute_weights() -> Array:
        # The images are scaled to [−1, 1].
        maximum = select_maximum(xp.where(is_observed, images, -1.0))
        minimum = -select_maximum(xp.where(is_observed, -images, -1.0))
        value_range = abs(maximum - minimum) + ops.get_epsilon(images)
        excess = 0 * images
        for axis, length in enumerate(frame_shape, 1):
            first, second = (
                functools.partial(ops.slice_axis, start=k, stop=length - 1 + k, axis=axis)
                for k in (0, 1)
            )
            max_step = value_range * xp.max(compute_marginal(psf, axis - 1))
            contrast = abs(second(images) - first(images)) / max_step
            contrast = xp.where(first(is_observed) & second(is_observed), contrast, 0.0)
            contrast = ops.clip_min(contrast - _MAX_CONTRAST, 0.0)
            excess = excess + ops.pad(contrast, 0, 1, axis) + ops.pad(contrast, 1, 0, axis)
        source = support * basis.filter(pad_with_zeros(excess, basis.shape), basis.adjoint)
        glare = crop_to_frame(basis.filter(source, basis.transfer), frame_shape)
        return 1 - ops.smooth_step(glare / _MAX_GLARE - 0.1)

    return ops.cond(xp.any(support > 0), compute_weights, lambda: xp.ones_like(images))


def _count_pixels(mask: Array) -> Array:
    """Return the (rows, 1, ...) number of true values in each image of `mask`."""
    return expand_rows(ops.count_true(flatten_images(mask), axis=-1), mask)
