"""Bound the noise of an image by the sharpness of its histogram.

Additive normal noise of variance σ² multiplies the characteristic function of the pixel values by
exp(−σ² t² / 2). A halftone or a matrix code has a spectrum as flat as noise, but its histogram has
narrow peaks, which that much noise would have merged.
"""

import math

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._images.fourier import flatten_images, select_maximum
from pinsker._images.noise.model import ImageNoiseModel

# The values of σ t that are tested. Normal noise leaves a modulus of at most 0.14 at any of them.
_SCALED_FREQUENCIES = np.linspace(2.0, 10.0, 24)
_SAMPLE_SIZE = 4096


def bound_noise_level(
    model: ImageNoiseModel, images: Array, pixel_weights: Array | None, step: Array
) -> ImageNoiseModel:
    """Return `model`, with its level lowered where the histogram of `images` refutes it.

    `images` and `pixel_weights` are (rows, *frame), and `step` is the (rows, 1) quantisation step.
    """
    xp = ops.get_namespace(images)
    stride = 1 + 2 * (math.prod(images.shape[1:]) // _SAMPLE_SIZE // 2)
    values = flatten_images(images)[:, 1::stride]
    # A constant region has no noise, and would be a peak of the histogram.
    weights = ops.cast_mask(values != flatten_images(images)[:, :-1:stride], values)
    if pixel_weights is not None:
        weights = weights * flatten_images(pixel_weights)[:, 1::stride]
    weights = weights / (ops.sum_last_axis(weights) + 1)
    centred = values - ops.dot(weights, values)
    level = model.level + ops.get_epsilon(images)
    # The bound matters only if the noise is much of the image. Otherwise a peak may be a dark sky
    # with little shot noise.
    noise_fraction = level**2 / (ops.dot(weights, centred**2) + level**2)

    def apply_bound() -> ImageNoiseModel:
        scaled_frequencies = ops.constant(_SCALED_FREQUENCIES, values)
        frequencies = scaled_frequencies / level
        phases = frequencies[..., None] * centred[:, None, :]
        power = sum(ops.dot(f(phases), weights[:, None, :])[..., 0] ** 2 for f in (xp.cos, xp.sin))
        # Quantisation makes the characteristic function periodic.
        power = power * ops.smooth_step(2 - frequencies * step)
        evidence = ops.smooth_step(4 * power - 2) * ops.smooth_step(20 * noise_fraction - 1)
        # Each t gives the bound σ² ≤ −log(power) / t², which is here relative to `level`.
        bounds = ops.safe_sqrt(-xp.log(ops.clip_min(power, 0.5))) / scaled_frequencies
        weight = select_maximum(evidence)
        return model._replace(
            level=model.level * (1 - select_maximum(evidence * (1 - bounds))),
            level_weight=xp.maximum(model.level_weight, weight),
            ambiguous_variance=(1 - weight) * model.ambiguous_variance,
            shot_fraction=(1 - weight) * model.shot_fraction,
        )

    return ops.cond(xp.any(noise_fraction > 0.05), apply_bound, lambda: model)
