"""Compare the Gaussian priors with the sparse and the noiseless model, by their evidence."""

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.batching import Solver
from pinsker._core.model import Noise, Status, get_noise_floor, make_status_flag
from pinsker._core.result import Solution, rescale_variance
from pinsker._noise.model_selection import compute_model_weight
from pinsker._systems.noiseless_model import NoiselessModel
from pinsker._systems.sparse_model import SparseFit, SparseModel

# The sparse model commits to one support, so it costs more than a Gaussian prior if it is wrong.
_SPARSE_LOG_PRIOR_ODDS = -3.0
_LOG_ZERO = -1e30


class CandidateSolver:
    """Moves the fit of `solver` towards each candidate model that has the higher evidence.

    A model that does not apply to the system is None.
    """

    def __init__(
        self, solver: Solver, sparse: SparseModel | None, noiseless: NoiselessModel | None
    ) -> None:
        self._solver = solver
        self._sparse = sparse
        self._noiseless = noiseless
        self.valid = solver.valid
        self.unit = solver.unit
        self.workspace = solver.workspace

    def __call__(self, y: Array, noise: Array | None, normals: Array | None) -> Solution:
        solution = self._solver(y, noise, normals)
        sparse_fit = None
        if self._sparse is not None:
            sparse_fit = _fit_sparse_model(self._sparse, solution, y, noise, normals)
        if sparse_fit is not None:
            solution = _blend_sparse_fit(solution, sparse_fit, noise)
        if self._noiseless is not None:
            solution = _blend_exact_solution(self._noiseless, solution, y, sparse_fit)
        return solution


def _fit_sparse_model(
    model: SparseModel, solution: Solution, y: Array, noise: Array | None, normals: Array | None
) -> SparseFit | None:
    """Fit the signals that pass the screening. Return None if it is known that none do."""
    xp = ops.get_namespace(y)
    row_mask = model.is_usable & model.dictionary.may_have_atoms(
        ops.stop_gradient(y), solution.noise
    )
    if noise is not None:
        # `noise=0` requests the pseudo-inverse.
        row_mask = row_mask & (noise > 2 * get_noise_floor(y))
    if not ops.may_be_true(row_mask):
        return None

    def make_empty_fit(*_: Array | None) -> SparseFit:
        zeros = xp.zeros_like(solution.estimate)
        zero = zeros[:, :1]
        draws = None if normals is None else xp.zeros_like(solution.centred_draws)
        log_zero = zero + _LOG_ZERO
        return SparseFit(
            zeros,
            zeros,
            zeros,
            xp.zeros_like(y),
            draws,
            zero,
            zero + 1,
            log_zero,
            log_zero,
            zero > 0,
        )

    scale = ops.max_last_axis(abs(solution.estimate))
    fit = ops.cond_rows(row_mask, model.fit, make_empty_fit, y, noise, scale, normals)
    is_usable = fit.is_adequate
    if noise is None:
        # Even an incomplete list of atoms is an improvement if it explains most of the noise.
        is_usable = is_usable | (2 * fit.noise_variance < solution.noise.level**2)
    is_usable = row_mask & is_usable
    return fit._replace(
        log_evidence=xp.where(is_usable, fit.log_evidence, _LOG_ZERO),
        log_atom_cost=xp.where(is_usable, fit.log_atom_cost, _LOG_ZERO),
    )


def _blend_sparse_fit(solution: Solution, fit: SparseFit, given_noise: Array | None) -> Solution:
    """Return the mixture of `solution` and `fit`, weighted by their evidence."""
    xp = ops.get_namespace(fit.estimate)
    log_evidence = fit.log_evidence + _SPARSE_LOG_PRIOR_ODDS
    # Deleting signal costs more than keeping noise, so a higher noise needs more evidence.
    log_noise_ratio = ops.clip_min(
        xp.log(fit.noise_variance) - xp.log(solution.noise.variance), 0.0
    )
    weight = compute_model_weight(log_evidence - solution.log_evidence - log_noise_ratio)

    def blend(start: Array, end: Array, weight: Array = weight) -> Array:
        return (1 - weight) * start + weight * end

    noise = solution.noise
    level = ops.safe_sqrt(fit.noise_variance) if given_noise is None else given_noise
    status = xp.where(weight > 0.5, xp.zeros_like(noise.status), noise.status)
    noise = Noise(blend(noise.level, level), blend(noise.variance, fit.noise_variance), status)
    draws = solution.centred_draws
    variance = blend(solution.variance, fit.variance)
    blended = solution._replace(
        estimate=blend(solution.estimate, fit.estimate),
        variance=variance,
        dof=blend(solution.dof, fit.dof),
        at_edge=solution.at_edge & (weight < 0.5),
        noise=noise,
        outliers=weight * fit.outlier_weight > 0.5,
        log_evidence=_add_log_probabilities(solution.log_evidence, log_evidence),
        centred_draws=None if draws is None else blend(draws, fit.centred_draws, weight[..., None]),
    )
    between = weight * (1 - weight) * (fit.estimate - solution.estimate) ** 2
    return rescale_variance(blended, variance + between)


def _blend_exact_solution(
    model: NoiselessModel, solution: Solution, y: Array, sparse_fit: SparseFit | None
) -> Solution:
    """Move `solution` to A⁻¹ y unless the evidence for noise is clear. The bands span both."""
    xp = ops.get_namespace(y)
    exact = model.solve(y)
    if sparse_fit is None:
        log_evidence = model.compute_log_evidence(exact)
        trend_log_evidence = model.compute_noisy_log_evidence(y)
    else:
        # What remains beside the atoms may be signal or noise, so both are tested on it too.
        atoms = xp.stack([xp.zeros_like(exact), sparse_fit.atom_sum])
        log_evidence, trend_log_evidence = (
            _add_log_probabilities(both[0, ...], both[1, ...] + sparse_fit.log_atom_cost)
            for both in (
                model.compute_log_evidence(exact - atoms),
                model.compute_noisy_log_evidence(y - ops.matmul(atoms, model.matrix.mT)),
            )
        )
    noisy_log_evidence = _add_log_probabilities(solution.log_evidence, trend_log_evidence)
    log_odds = log_evidence - noisy_log_evidence + model.log_prior_odds
    weight = xp.where(model.is_usable, compute_model_weight(log_odds), 0.0)
    change = exact - solution.estimate
    status = solution.noise.status | make_status_flag(weight > 0.5, Status.NOISE_UNDETERMINED)
    return rescale_variance(solution, solution.variance + weight * change**2)._replace(
        estimate=solution.estimate + weight * change,
        dof=solution.dof + weight * (exact.shape[1] - solution.dof),
        noise=solution.noise._replace(status=status),
    )


def _add_log_probabilities(first: Array, second: Array) -> Array:
    """Return `logaddexp` of (rows, 1) arrays. PyTorch's second derivative of that overflows."""
    return ops.logsumexp(ops.get_namespace(first).concat([first, second], axis=-1))
