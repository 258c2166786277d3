"""Skip the coordinates that the posterior over the cut-off almost never reaches.

Let w_k be the posterior weight of N = k, m = bθ/noise, and c the prior ratio. For normal noise,

    E[w_k / w_j] = exp(Ψ_k − Ψ_j),    Ψ_k = Σ_{i≤k} (c m_i²/2 − α),    j ≤ k.

Observing only the first W coordinates changes no λ_i, of `PosteriorMean` or of `Map`, by more
than D = (Σ_{k>W} w_k + odds · (w_W + w_d)) / w_j, for any j ≤ W, with odds = 1/expm1(α). It then
changes the loss by at most D · Σ (3X² + θ²). Weighting the noise by w_k/w_j leaves it normal,
with E X² ≤ (1+c)² θ² + (1+c) noise²/b². So the mean absolute change of the loss is at most

    E[D] · Σ (3 (1+c)² θ² + 3 (1+c) noise²/b² + θ²).
"""

import functools

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._simulation.cases import StudyCase
from pinsker._simulation.config import StudyConfig
from pinsker._simulation.engines import apply_to_cases
from pinsker._simulation.methods import Methods
from pinsker._simulation.metrics import CONTROLLED_LOSS
from pinsker.rules import Map, PosteriorMean
from pinsker.theory.oracles import compute_inverse_variances, cutoff_risks

# The largest bound that is accepted, as a fraction of the best cut-off's risk.
_TOLERANCE = 1e-12
# Each width is compiled separately, so there are few.
_WIDTHS = (512, 2048, 8192, 32768)


def select_windows(
    config: StudyConfig, methods: Methods, cases: StudyCase, is_enabled: bool
) -> tuple[Array, Array]:
    """Return for each case the smallest safe number of coordinates to draw, and its bound."""
    length = config.observation_count
    widths = [width for width in _WIDTHS if 2 * width <= length]
    bound_applies = (
        config.stream.distribution == "normal"
        and set(methods.metrics) <= {"loss", CONTROLLED_LOSS}
        and not (config.design or config.priors or methods.functions or methods.estimate_noise)
        and all(type(rule) in (PosteriorMean, Map) for rule in methods.rules.values())
    )
    if not (is_enabled and bound_applies and widths):
        return np.full(cases.count_cases(), length), np.zeros(cases.count_cases())
    parameters = np.array([(r.alpha, r.prior_ratio) for r in methods.rules.values()], float)
    arguments = parameters, ops.StaticTuple(widths)
    bounds, risks = apply_to_cases(_compute_bounds, config.backend, cases, *arguments)
    bounds = np.pad(bounds, ((0, 0), (0, 1)))
    indices = np.argmax(bounds <= _TOLERANCE * risks, axis=1)
    return np.array([*widths, length])[indices], bounds[np.arange(len(bounds)), indices]


@ops.jit_kernel
def _compute_bounds(
    theta: Array, noise: Array, spectrum: Array | None, parameters: Array, widths: ops.StaticTuple
) -> tuple[Array, Array]:
    """Return the (cases, widths) bounds, and the (cases, 1) risk of the best cut-off.

    `parameters` holds α and c for each rule.
    """
    xp = ops.get_namespace(theta)
    snr = (theta * (1.0 if spectrum is None else spectrum) / noise) ** 2
    signal_energy = ops.sum_last_axis(theta**2)
    total_variance = ops.sum_last_axis(compute_inverse_variances(theta, noise, spectrum))

    def compute_bound(width: int, alpha: Array, c: Array) -> Array:
        steps = c * snr / 2 - alpha
        # Ψ_W − Ψ_j at the best j, summed backwards so that huge leading terms cost no precision.
        drop = xp.cumsum(steps[:, width - 1 : 0 : -1], axis=1).min(axis=1, keepdims=True)
        drop = xp.minimum(drop, 0.0)
        ratios = xp.exp(drop + xp.cumsum(steps[:, width:], axis=1))
        change = ops.sum_last_axis(ratios) + (xp.exp(drop) + ratios[:, -1:]) / xp.expm1(alpha)
        return change * ((3 * (1 + c) ** 2 + 1) * signal_energy + 3 * (1 + c) * total_variance)

    bounds = [
        functools.reduce(xp.maximum, (compute_bound(width, *row) for row in parameters))
        for width in widths
    ]
    risks = cutoff_risks(theta, noise, spectrum=spectrum).min(axis=1, keepdims=True)
    return xp.concat(bounds, axis=1), risks
