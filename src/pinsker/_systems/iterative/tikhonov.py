"""Minimise ‖A x − y‖² + μ² ‖L x − z‖² iteratively, and choose μ by maximising the evidence."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Noise, get_noise_floor
from pinsker._linear.conjugate_gradient import ConjugateGradientState, solve_conjugate_gradient
from pinsker._systems.iterative.operator import Operator
from pinsker._systems.mackay import update_mu_squared

_MAX_STEPS = 1000
_MAX_EVIDENCE_UPDATES = 30


class IterativeFit(NamedTuple):
    """The fit of one signal by an iterative method."""

    estimate: Array
    mu: float
    """The μ of the Tikhonov solution that has the same degrees of freedom."""
    dof: float
    selected_parameter: float
    is_converged: bool
    noise: Noise
    log_evidence: float


class TikhonovProblem:
    """The Tikhonov problem for an (m, n) `operator` A and a (p, n) `penalty` L."""

    def __init__(self, operator: Operator, penalty: Operator) -> None:
        self.operator = operator
        self.penalty = penalty

    def _apply_hessian(self, x: Array, mu: float) -> Array:
        """Return (AᵀA + μ² LᵀL) x for each row of `x`."""
        A = self.operator
        L = self.penalty
        return A.apply_adjoint(A(x)) + mu**2 * L.apply_adjoint(L(x))

    def solve(self, y: Array, z: Array, mu: float, x: Array, rtol: float) -> Array:
        """Return the (rows, n) minimisers by conjugate gradients, starting from `x`.

        `y` is (rows, m), and `z` broadcasts to (rows, p). Each row stops once five steps
        together reduce its objective by less than the fraction `rtol`.
        """
        A = self.operator
        L = self.penalty
        data_residual = y - A(x)
        penalty_residual = mu * (z - L(x))
        objective = ops.dot(data_residual, data_residual)
        objective = objective + ops.dot(penalty_residual, penalty_residual)
        residual = A.apply_adjoint(data_residual) + mu * L.apply_adjoint(penalty_residual)
        decreases = deque([objective], maxlen=5)

        def is_converged(state: ConjugateGradientState[Array]) -> Array:
            nonlocal objective
            objective = objective - state.objective_decrease
            decreases.append(state.objective_decrease)
            return sum(decreases) <= rtol * abs(objective)

        return solve_conjugate_gradient(
            lambda direction: self._apply_hessian(direction, mu),
            lambda residual: residual,
            ops.dot,
            x,
            residual,
            _MAX_STEPS,
            is_converged,
        )

    def maximise_evidence(self, y: Array, probes: Array, given_noise: Array | None) -> IterativeFit:
        """Fit one (m,) signal, with μ from MacKay's fixed-point iteration.

        `probes` are (k, m) random signs, with 0 at masked rows, which estimate the degrees of
        freedom.
        """
        A = self.operator
        L = self.penalty
        targets = np.vstack([y, probes])
        observation_count = probes[0] @ probes[0]
        x = np.zeros((len(targets), A.shape[1]))
        norm_ratio = A.estimate_norm() / L.estimate_norm()
        mu = norm_ratio / 3
        log_change = math.inf
        for _ in range(_MAX_EVIDENCE_UPDATES):
            x = self.solve(targets, 0.0, mu, x, 1e-6 if abs(log_change) < 0.2 else 1e-4)
            fitted = A(x)
            dof = float(np.mean(np.vecdot(probes, fitted[1:])))
            if given_noise is None:
                variance = np.sum((y - fitted[0]) ** 2) / max(observation_count - dof, 1e-3)
                variance = variance + get_noise_floor(y) ** 2
            else:
                variance = given_noise.item() ** 2
            # The null space of L is assumed to contain the constants.
            penalised_dof = max(dof - 1, dof / 10)
            penalty = np.sum(L(x[:1]) ** 2) / variance
            new_mu = math.sqrt(update_mu_squared(mu**2, penalised_dof, penalty, max_factor=100))
            new_mu = min(max(new_mu, norm_ratio * 1e-6), norm_ratio * 1e4)
            if abs(log_change := math.log(new_mu / mu)) < 0.01:
                break
            mu = new_mu
        noise = Noise.from_given(np.full((1, 1), math.sqrt(variance)))
        is_converged = abs(log_change) < 0.01 and 1e-6 < mu / norm_ratio < 1e4
        return IterativeFit(x[0], mu, dof, mu, is_converged, noise, math.nan)

    def draw_deviations(self, normals: Array, mu: float) -> Array:
        """Map (draws, m + p) standard normals to (draws, n) centred posterior draws at noise 1."""
        m, n = self.operator.shape
        p = self.penalty.shape[0]
        zeros = np.zeros((len(normals), n))
        return self.solve(normals[:, :m], normals[:, m : m + p] / mu, mu, zeros, 1e-3)

    def project_nonnegative(self, estimate: Array, mu: float) -> Array:
        """Project the (n,) `estimate` onto x ≥ 0 in the norm of the Hessian.

        The method is Nesterov's accelerated projected gradient, with adaptive restarts.
        """
        lipschitz = self.operator.estimate_norm() ** 2 + (mu * self.penalty.estimate_norm()) ** 2
        step_size = 0.9 / lipschitz
        x = extrapolated = estimate.clip(0)
        steps_since_restart = 0
        max_displacement = 0.0
        for _ in range(_MAX_STEPS):
            gradient = self._apply_hessian((extrapolated - estimate)[None, :], mu)[0]
            new_x = (extrapolated - step_size * gradient).clip(0)
            step = new_x - x
            # Restart when the momentum is an ascent direction.
            steps_since_restart = (
                0 if (extrapolated - new_x) @ step > 0 else steps_since_restart + 1
            )
            x = new_x
            extrapolated = x + steps_since_restart / (steps_since_restart + 3) * step
            displacement = np.linalg.norm(step) * steps_since_restart
            max_displacement = max(max_displacement, displacement)
            if steps_since_restart > 5 and displacement <= 0.03 * max_displacement:
                break
        return x
