"""The hybrid method: apply a rule to the Golub–Kahan projection until the estimate converges.

A rule needs the sums Σ f(b) y² and Σ f(b) over the singular values b. Bidiagonalisation from the
data gives the first, and from Rademacher probes the second, as in Hutchinson's trace estimator.
"""

import math
from collections.abc import Sequence

import numpy as np

from pinsker._array import Array
from pinsker._core.model import Choice, CoefficientBlock, SequenceModel
from pinsker._linear.basis import make_model
from pinsker._systems.iterative.golub_kahan import Bidiagonalisation, Quadrature
from pinsker._systems.iterative.operator import Operator
from pinsker._systems.iterative.tikhonov import IterativeFit
from pinsker.rules import Evidence, Rule
from pinsker.rules.rule import make_noise_estimator

_MAX_STEPS = 600
_MAX_BASIS_BYTES = 2**30
# The estimate has converged once 25% more steps change it by less than this fraction of its norm.
_RELATIVE_TOLERANCE = 0.002


def fit_hybrid(
    operator: Operator, y: Array, probes: Array, noise: Array | None, rule: Rule
) -> IterativeFit:
    """Fit one (m,) signal `y`. `probes` are (k, m) random signs, with 0 at masked rows."""
    process = Bidiagonalisation(operator, np.vstack([y, probes]))
    max_rank = min(operator.shape)
    max_steps = min(_MAX_STEPS, max(_MAX_BASIS_BYTES // (8 * operator.shape[1]), 50))
    # Other rules are discontinuous in the data, so `Evidence` decides convergence for them too.
    stopping_rule = rule if isinstance(rule, Evidence) else Evidence(np.ones(()))
    previous_estimate = np.zeros(0)
    step_count = 0
    converged_count = 0
    while step_count < max_steps and converged_count < 2:
        for _ in range(max(4, step_count // 4)):
            process.take_step()
        step_count = len(process.right_vectors)
        quadrature, *probe_quadratures = map(process.compute_quadrature, range(1 + len(probes)))
        fit = _fit_projected(quadrature, probe_quadratures, noise, stopping_rule, max_rank)
        previous_estimate = np.pad(previous_estimate, (0, step_count - len(previous_estimate)))
        change = np.linalg.norm(fit.estimate - previous_estimate)
        is_converged = change <= _RELATIVE_TOLERANCE * np.linalg.norm(fit.estimate)
        converged_count = converged_count + 1 if is_converged else 0
        previous_estimate = fit.estimate
    if rule is not stopping_rule:
        fit = _fit_projected(quadrature, probe_quadratures, noise, rule, max_rank)
    return fit._replace(
        estimate=process.apply_right_vectors(fit.estimate),
        is_converged=fit.is_converged and converged_count > 0,
    )


def _fit_projected(
    quadrature: Quadrature,
    probes: Sequence[Quadrature],
    given_noise: Array | None,
    rule: Rule,
    max_rank: int,
) -> IterativeFit:
    """Apply `rule` to the data and probe quadratures. The estimate is in the basis V."""
    node_count = len(quadrature.nodes)
    nodes = np.concatenate([quadrature.nodes, *(probe.nodes for probe in probes)])
    probe_counts = (probe.coefficients**2 / len(probes) for probe in probes)
    counts = np.concatenate([np.zeros(node_count), *probe_counts])
    squares = np.pad(quadrature.coefficients**2, (0, len(nodes) - node_count))[None, :]
    model = make_model(nodes, nodes, noise_given=given_noise is not None)._replace(
        counts=counts,
        resolution=max_rank,
        residual_dof=float(np.mean([probe.residual_sum_squares for probe in probes])),
    )
    residual_sum_squares = np.full((1, 1), quadrature.residual_sum_squares)
    block = CoefficientBlock(None, squares, residual_sum_squares, given_noise)
    if isinstance(rule, Evidence):
        choices, noise = rule.bind([model])([block])
        choice = choices[0]
    else:
        noise = make_noise_estimator(model)(block)
        choice = _select_on_interpolated_spectrum(rule, model, block._replace(noise=noise.level))
    filters = np.broadcast_to(choice.filter, squares.shape)[0]
    dof = float(counts @ filters)
    coefficients = filters[:node_count] * quadrature.coefficients / quadrature.nodes
    return IterativeFit(
        estimate=coefficients @ quadrature.right,
        mu=_find_ridge_parameter(dof, nodes, counts),
        dof=dof,
        selected_parameter=choice.selected_parameter.item(),
        is_converged=not choice.at_edge.item(),
        noise=noise,
        log_evidence=choice.log_evidence().item() if choice.log_evidence else math.nan,
    )


def _select_on_interpolated_spectrum(
    rule: Rule, model: SequenceModel, block: CoefficientBlock
) -> Choice:
    """Apply a rule that needs one coordinate for each singular value, by interpolating nodes."""
    order = np.argsort(-model.spectrum)
    counts = model.counts[order]
    squares = block.squared_coefficients[0, order]
    positions = np.cumsum(counts) - counts / 2
    length = max(round(counts.sum()), 1)
    spectrum = np.exp(np.interp(np.arange(length) + 0.5, positions, np.log(model.spectrum[order])))
    # Each squared coefficient is distributed uniformly between the midpoints to adjacent nodes.
    data_positions = positions[squares > 0]
    midpoints = (data_positions[1:] + data_positions[:-1]) / 2
    edges = np.r_[0, midpoints, length][: len(data_positions) + 1]
    cumulative_squares = np.r_[0, np.cumsum(squares[squares > 0])]
    squares = np.diff(np.interp(np.arange(length + 1), edges, cumulative_squares))
    sequence_model = make_model(spectrum, spectrum)._replace(residual_dof=round(model.residual_dof))
    sequence_block = block._replace(squared_coefficients=squares[None, :])
    choice = rule.bind([sequence_model])([sequence_block]).choices[0]
    filters = np.interp(-np.log(model.spectrum), -np.log(spectrum), choice.filter[0])
    return choice._replace(filter=filters[None, :])


def _find_ridge_parameter(dof: float, nodes: Array, counts: Array) -> float:
    """Return the largest μ on a grid whose ridge filter has `dof` degrees of freedom."""
    mus = nodes.max(initial=1e-100) * np.logspace(1, -10, 221)
    dofs = (nodes**2 / (nodes**2 + mus[:, None] ** 2)) @ counts
    return float(mus[min(np.searchsorted(dofs, 0.999 * dof), len(mus) - 1)])
