"""The kernel of `solve` for a large operator."""

import math

import numpy as np

from pinsker._array import Array
from pinsker._core.batching import fit_batch
from pinsker._core.entry import CONSTRAINTS
from pinsker._core.result import Fit, Solution
from pinsker._systems.iterative.hybrid import fit_hybrid
from pinsker._systems.iterative.operator import Operator
from pinsker._systems.iterative.tikhonov import TikhonovProblem
from pinsker.rules import Rule

_PROBE_COUNT = 2
_VARIANCE_DRAW_COUNT = 8


class IterativeSolver:
    """The `Solver` for the operator diag(`row_scale`) A. It fits one signal at a time."""

    valid = True
    unit = 1.0
    # This width limits each block to one signal.
    workspace = 2**40, 1

    def __init__(
        self, A: Operator, row_scale: Array, penalty: Operator | None, rule: Rule, nonnegative: bool
    ) -> None:
        m, n = A.shape
        rng = np.random.default_rng(0)
        self._has_penalty = penalty is not None
        self._rule = rule
        self._nonnegative = nonnegative
        L = penalty or Operator((n, n), lambda x: x, lambda x: x)
        self._problem = TikhonovProblem(A.scale_rows(np.nan_to_num(row_scale)), L)
        self._probes = rng.choice([-1.0, 1.0], (_PROBE_COUNT, m)) * (row_scale > 0)
        self._normals = rng.standard_normal((_VARIANCE_DRAW_COUNT, m + L.shape[0]))

    def __call__(self, y: Array, noise: Array | None, normals: Array | None) -> Solution:
        problem = self._problem
        # The caller reports non-finite values, which must not make the iterations raise.
        y = np.nan_to_num(y[0])
        noise = None if noise is None else np.nan_to_num(noise, nan=1.0)
        if self._has_penalty:
            fit = problem.maximise_evidence(y, self._probes, noise)
        else:
            fit = fit_hybrid(problem.operator, y, self._probes, noise, self._rule)
        estimate = fit.estimate
        if self._nonnegative and estimate.min() < 0:
            estimate = problem.project_nonnegative(estimate, fit.mu)
        level = math.sqrt(fit.noise.variance.item())
        errors = problem.draw_deviations(self._normals, fit.mu) * level
        draws = None
        if normals is not None:
            draws = problem.draw_deviations(normals[0], fit.mu)[None] * level
        return Solution(
            estimate=estimate[None, :],
            variance=_shrink_sample_variances(np.mean(errors**2, axis=0))[None, :],
            dof=np.full((1, 1), fit.dof),
            selected_parameter=np.full((1, 1), fit.selected_parameter),
            at_edge=np.full((1, 1), not fit.is_converged),
            noise=fit.noise,
            log_evidence=np.full((1, 1), fit.log_evidence),
            observation_count=self._probes[0] @ self._probes[0],
            centred_draws=draws,
            lower_bound=np.zeros((1, 1)) if self._nonnegative else None,
        )


def _shrink_sample_variances(variances: Array) -> Array:
    """Shrink (n,) sample variances towards their geometric mean, by empirical Bayes."""
    logs = np.log(variances + 1e-300)
    # The mean and variance of log(χ²/ν), to second order in 1/ν.
    bias = -1 / _VARIANCE_DRAW_COUNT - 1 / (3 * _VARIANCE_DRAW_COUNT**2)
    sampling_variance = 2 / _VARIANCE_DRAW_COUNT + 2 / _VARIANCE_DRAW_COUNT**2
    weight = max(1 - sampling_variance / (logs.var() + 1e-9), 0.0)
    posterior_mean = logs.mean() - bias + weight * (logs - logs.mean())
    return np.exp(posterior_mean + weight * sampling_variance / 2)


def solve_operator_systems(
    y: Array,
    noise: Array | None,
    weights: Array | None,
    normals: Array | None,
    A: Operator,
    penalty: Operator | None,
    rule: Rule,
    nonnegative: bool,
) -> Fit:
    """Fit each signal of the (..., m) array `y`. After 2 s a terminal shows the product count."""
    from tqdm import tqdm

    with tqdm(desc="solve", unit=" products", delay=2, leave=False, disable=None) as progress_bar:

        def apply_and_count(x: Array) -> Array:
            progress_bar.update(len(x))
            return A(x)

        operator = Operator(A.shape, apply_and_count, A.apply_adjoint)
        return fit_batch(
            y,
            noise,
            weights,
            normals,
            lambda row_scale: IterativeSolver(operator, row_scale, penalty, rule, nonnegative),
            CONSTRAINTS.compute_valid_mask(rule=rule),
        )
