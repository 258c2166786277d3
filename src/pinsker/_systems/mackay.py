"""MacKay's fixed-point update of a regularisation parameter, which maximises the evidence."""

from pinsker import _array as ops
from pinsker._array import Array


def update_mu_squared(mu_squared: Array, dof: Array, penalty: Array, max_factor: float) -> Array:
    """Return μ² = σ² · `dof` / ‖L x‖², within a factor `max_factor` of `mu_squared`.

    `penalty` is ‖L x‖² / σ² for the solution x at `mu_squared`, and `dof` counts its penalised
    degrees of freedom. The arrays broadcast.
    """
    ratio = dof / (penalty * mu_squared + ops.get_epsilon(penalty))
    return mu_squared * ops.clip_max(ops.clip_min(ratio, 1 / max_factor), max_factor)
