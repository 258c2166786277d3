"""Embed a complex system in a real one of twice the size: real parts first, then imaginary."""

import math
import operator

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.observations import Observations, is_per_observation
from pinsker._core.result import Fit


def embed_matrix(real: Array, imaginary: Array | None) -> Array:
    """Return the (2m, 2n) real matrix of an (m, n) complex one. `imaginary` None means zero."""
    xp = ops.get_namespace(real)
    imaginary = xp.zeros_like(real) if imaginary is None else imaginary
    rows = [xp.concat([real, -imaginary], axis=-1), xp.concat([imaginary, real], axis=-1)]
    return xp.concat(rows, axis=0)


def embed_observations(real: Observations, imaginary: Array | None) -> Observations:
    """Append the `imaginary` part of y to `real`. Each part gets half the noise variance."""
    y, noise, weights, layout = real
    xp = ops.get_namespace(y)
    imaginary = xp.zeros_like(y) if imaginary is None else layout.flatten(imaginary)
    noise = None if noise is None else repeat_per_observation(noise / math.sqrt(2))
    y = xp.concat([y, imaginary], axis=-1)
    return Observations(y, noise, repeat_per_observation(weights), layout)


def repeat_per_observation(values: Array | None) -> Array | None:
    """Repeat (..., m) `values` to (..., 2m). Return None or a per-signal value unchanged."""
    if not is_per_observation(values):
        return values
    return ops.get_namespace(values).concat([values, values], axis=-1)


def restore_complex_fit(fit: Fit, axis: int) -> Fit:
    """Convert the `fit` of the embedded system, whose parts lie along a negative `axis`."""
    xp = ops.get_namespace(fit.estimate)

    def split_parts(values: Array) -> tuple[Array, Array]:
        length = values.shape[axis]
        index = axis % values.ndim
        return (
            ops.slice_axis(values, 0, length // 2, index),
            ops.slice_axis(values, length // 2, length, index),
        )

    def join_parts(values: Array) -> Array:
        real, imaginary = (ops.as_complex(part, part) for part in split_parts(values))
        return real + 1j * imaginary

    real_stderr, imaginary_stderr = split_parts(fit.stderr)
    # Scaling before squaring prevents overflow.
    scale = xp.where(real_stderr + imaginary_stderr == 0, 1.0, real_stderr + imaginary_stderr)
    stderr = scale * ops.safe_sqrt((real_stderr / scale) ** 2 + (imaginary_stderr / scale) ** 2)
    noise = fit.noise if fit.noise.shape[axis] == 1 else split_parts(fit.noise)[0]
    outliers = fit.outliers
    if outliers.shape[axis] > 1:
        outliers = operator.or_(*split_parts(outliers))
    return fit._replace(
        estimate=join_parts(fit.estimate),
        stderr=stderr,
        noise=noise * math.sqrt(2),
        dof=fit.dof / 2,
        outliers=outliers,
        draws=join_parts(fit.draws),
    )
