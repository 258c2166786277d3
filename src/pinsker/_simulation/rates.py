"""The rate at which a risk falls with the noise."""

from typing import NamedTuple

import numpy as np

from pinsker._array import Array
from pinsker._simulation.config import StudyConfig


class Rate(NamedTuple):
    """The exponent in risk ∝ noise^rate."""

    value: Array
    se: Array
    oracle: Array
    """The exponent of the oracle over the same levels."""
    theory: Array
    """The limit 4s / (2s + 2β + 1) for θ ∝ k^−(s + ½) and b ∝ k^−β; NaN for other shapes."""


def find_noise_axis(config: StudyConfig) -> tuple[int, Array]:
    """Return the negative axis of the grid along which only the noise varies, and its levels."""
    labels = config.make_labels()
    axes = {
        name: [axis - values.ndim for axis, size in enumerate(values.shape) if size > 1]
        for name, values in labels.items()
    }
    noise_axes = axes.pop("noise")
    if len(noise_axes) != 1 or any(noise_axes[0] in others for others in axes.values()):
        raise ValueError("A rate needs several levels of `noise`, on a separate axis of the grid.")
    return noise_axes[0], np.ravel(labels["noise"]).astype(float)


def fit_log_slope(
    levels: Array, axis: int, risks: Array, errors: Array = 0.0, losses: Array | None = None
) -> tuple[Array, Array]:
    """Return the least-squares slope of log `risks` on log `levels`, and its standard error.

    The error comes from the (*grid, replications) `losses`, or else from the `errors` of the risks.
    """
    centred = np.log(levels) - np.log(levels).mean()
    weights = (centred / (centred @ centred)).reshape(-1, *[1] * (-1 - axis))
    slope = np.sum(weights * np.log(risks), axis)
    if losses is None:
        return slope, np.sqrt(np.sum((weights * errors / risks) ** 2, axis))
    # The levels share their random numbers, so the terms of each replication are summed first.
    influence = np.sum((weights / risks)[..., None] * losses, axis - 1)
    return slope, np.nanstd(influence, axis=-1) / np.sqrt(np.isfinite(influence).sum(axis=-1))


def compute_minimax_exponent(config: StudyConfig) -> Array:
    """Return `Rate.theory` on the grid."""
    if config.design is not None:
        return np.full(config.grid_shape, np.nan)
    # The root mean square of a prior is known only from a sample.
    decay = _fit_power_law(config.theta, 0.1 if config.priors else 1e-4)
    beta = 0.0 if config.spectrum is None else _fit_power_law(config.spectrum, 1e-4)
    exponent = np.where(decay > 0.5, (2 * decay - 1) / (decay + beta + 1e-300), np.nan)
    return np.broadcast_to(exponent, config.grid_shape)


def _fit_power_law(values: Array, tolerance: float) -> Array:
    """Return p if log |values| is within `tolerance` of log(c k^−p), and otherwise NaN."""
    log_index = np.log(np.arange(1, values.shape[-1] + 1))
    log_index = log_index - log_index.mean()
    with np.errstate(all="ignore"):
        logs = np.log(abs(values.astype(float)))
        logs = logs - logs.mean(axis=-1, keepdims=True)
        power = -(logs @ log_index) / (log_index @ log_index)
        misfit = abs(logs + power[..., None] * log_index).max(axis=-1)
        return np.where(misfit < tolerance, power, np.nan)
