"""The state model: noiseless values that stay exactly constant between changes."""

import math

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import HermiteInterpolator
from pinsker._curves.models.candidate import DOF_PENALTY, Candidate, CurveData, make_candidate


def fit_state_model(data: CurveData, atom_width: Array, derivative: int) -> Candidate:
    """Return the data themselves, with the likelihood of a Markov chain with persistent states.

    A repeated value has the density 1 / `atom_width`.
    """
    xp = ops.get_namespace(data.y)
    design = data.get_design()
    count = ops.clip_min(design.count, 2.0)
    changes = data.mark_changes()
    change_count = ops.sum_last_axis(changes)
    rate = (change_count + 0.5) / count
    value_range = ops.max_last_axis(xp.where(design.present > 0, data.y, -1.0)) + ops.max_last_axis(
        xp.where(design.present > 0, -data.y, -1.0)
    )
    # A new state is uniform over the range, and lasts for a single value with probability 1%.
    value_range = xp.maximum(value_range, data.resolution)
    log_likelihood = (
        (change_count - count) * xp.log(atom_width)
        + change_count * xp.log(rate / value_range)
        + (count - change_count) * xp.log1p(-rate)
        + ops.dot(changes, ops.shift_columns(changes, 1)) * math.log(0.01)
    )
    interpolator = HermiteInterpolator(design, data.at)
    scale = 0.0 if derivative else 1.0
    return make_candidate(
        data,
        estimate=scale * interpolator.interpolate_linear(data.y),
        variance=scale * interpolator.compute_step_variance(data.y) + (1e-5 * value_range) ** 2,
        noise=xp.zeros_like(data.y),
        dof=change_count + 1,
        log_likelihood=log_likelihood - 2 * DOF_PENALTY,
    )
