"""Fit a batch in blocks, with each signal normalised and invalid signals masked."""

from collections.abc import Callable
from typing import Protocol

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.entry import CONSTRAINTS
from pinsker._core.model import Status, get_noise_floor, make_status_flag
from pinsker._core.observations import compute_whitening, is_per_observation
from pinsker._core.result import Fit, Solution

BlockSolver = Callable[[Array, Array | None, Array | None], Solution]
"""Maps (rows, n) data, the given noise or None, and normals for draws or None to a `Solution`."""


class Solver(Protocol):
    """A `BlockSolver` for one weighting of the observations."""

    valid: Array | bool
    """Whether the problem has a solution."""
    unit: Array
    """The factor by which the operator was divided."""
    workspace: tuple[int, int]
    """The size of the largest temporary per signal, and the minimum number of rows per block."""

    def __call__(self, y: Array, noise: Array | None, normals: Array | None) -> Solution: ...


def fit_batch(
    y: Array,
    noise: Array | None,
    weights: Array | None,
    normals: Array | None,
    make_solver: Callable[[Array], Solver],
    shared_is_valid: Array,
) -> Fit:
    """Fit each signal of the (..., n) `y`, and return a `Fit` with the same batch axes.

    `make_solver` takes the (n,) `scale` from `compute_whitening`. `shared_is_valid` is false if an
    argument that all signals share is invalid.
    """
    xp = ops.get_namespace(y)
    is_heteroscedastic = is_per_observation(noise)

    def make_block_kernel(
        noise: Array | None, weights: Array | None
    ) -> tuple[Callable[..., Fit], int]:
        noise_vector = xp.reshape(noise, (-1,)) if is_heteroscedastic else None
        weight_vector = None if weights is None else xp.reshape(weights, (-1,))
        level, scale, noise_profile = compute_whitening(y, noise_vector, weight_vector)
        scale = xp.reshape(scale, (-1,))
        solver = make_solver(scale)
        is_solvable = shared_is_valid & solver.valid & xp.any(scale != 0)
        is_weighted = is_heteroscedastic or weights is not None

        def kernel(y: Array, noise: Array | None, weights: Array | None, normals: Array) -> Fit:
            if is_weighted:
                y = xp.where(scale == 0, 0.0, y) * scale
            valid = CONSTRAINTS.compute_valid_mask(y=y, noise=noise, weights=weights) & is_solvable
            given_noise = noise if level is None else level[None, :]
            fit = fit_block(solver, y, given_noise, normals, valid, solver.unit)
            return undo_whitening(fit, scale, noise_profile) if is_weighted else fit

        width, min_rows = solver.workspace
        return kernel, ops.get_block_rows(y, max(width, y.shape[-1]), min_rows)

    def fit_single_row(y: Array, noise: Array | None, weights: Array | None, normals: Array) -> Fit:
        kernel, _ = make_block_kernel(noise, weights)
        return kernel(y, noise, weights, normals)

    if ops.is_shared(weights) and (not is_heteroscedastic or ops.is_shared(noise)):
        kernel, rows = make_block_kernel(noise, weights)
        return map_fits(kernel, y, noise, weights, normals=normals, rows=rows)
    # Each signal has its own weights, and therefore its own basis.
    return map_fits(fit_single_row, y, noise, weights, normals=normals, rows=1)


def map_fits(
    kernel: Callable[..., Fit], y: Array, *others: Array | None, normals: Array | None, rows: int
) -> Fit:
    """Apply `ops.map_blocks` to a `kernel` that returns a `Fit`.

    The kernel's last argument is its block of the (..., draws, width) `normals`, or None.
    """
    xp = ops.get_namespace(y)
    field_names = list[str]()
    flat_normals = None if normals is None else xp.reshape(normals, (*normals.shape[:-2], -1))

    def compute_fields(*block: Array) -> list[Array]:
        block_normals = (
            None if normals is None else xp.reshape(block[-1], (-1, *normals.shape[-2:]))
        )
        fit = kernel(*block[:-1], block_normals)
        field_names[:] = [name for name in Fit._fields if getattr(fit, name) is not None]
        return [getattr(fit, name) for name in field_names]

    results = ops.map_blocks(compute_fields, y, *others, flat_normals, rows=rows)
    return Fit(**dict(zip(field_names, results, strict=True)))


def undo_whitening(fit: Fit, scale: Array, profile: Array | float) -> Fit:
    """Convert the `noise` and `log_evidence` of a fit of y · `scale` to those of y."""
    xp = ops.get_namespace(scale)
    log_jacobian = ops.sum_last_axis(xp.log(xp.where(scale > 0, scale, 1.0)))[..., 0]
    return fit._replace(noise=fit.noise * profile, log_evidence=fit.log_evidence + log_jacobian)


def fit_block(
    solver: BlockSolver,
    y: Array,
    noise: Array | None,
    normals: Array | None,
    valid: Array,
    gain: Array | float = 1.0,
) -> Fit:
    """Normalise a block, run a `solver` whose operator was divided by `gain`, and restore units."""
    scaler = BlockScaler(y, noise, valid)
    return scaler.restore(solver(scaler.y, scaler.noise, normals), gain)


class BlockScaler:
    """Divides each row of `y` by its largest magnitude, so that squares fit in float32.

    The divisor is at least the row's `noise` and `min_unit`. Rows that are not `valid` become NaN.
    """

    def __init__(
        self, y: Array, noise: Array | None, valid: Array, min_unit: Array | None = None
    ) -> None:
        xp = ops.get_namespace(y)
        unit = ops.max_last_axis(abs(y))
        if min_unit is not None:
            unit = xp.maximum(unit, ops.stop_gradient(min_unit))
        if noise is not None:
            unit = xp.maximum(unit, ops.stop_gradient(noise))
        self._given_noise = noise
        self._valid = valid
        self._is_zero = unit < ops.get_smallest_normal(y)
        self.unit = ops.mask_invalid(xp.where(self._is_zero, 1.0, unit), valid)
        """(rows, 1), and NaN for a signal that is not valid."""
        self.y = y * (1 / self.unit)
        self.noise = None if noise is None else ops.clip_min(noise / self.unit, get_noise_floor(y))

    def restore(self, solution: Solution, gain: Array | float = 1.0) -> Fit:
        """Convert `solution`, for an operator that was divided by `gain`, to the input's units."""
        xp = ops.get_namespace(self.y)
        resolved_noise = solution.noise
        unit = self.unit
        noise = self._given_noise
        valid = self._valid
        is_zero = self._is_zero
        # If the noise is undetermined, the level that chose the filters may be far too low.
        is_undetermined = (resolved_noise.status & int(Status.NOISE_UNDETERMINED)) != 0
        rms_level = ops.safe_sqrt(resolved_noise.variance)
        level = xp.where(is_undetermined, rms_level, resolved_noise.level) * unit
        if noise is not None:
            level = xp.where(resolved_noise.status == 0, ops.mask_invalid(noise, valid), level)
        scale = unit / gain
        # For an all-zero signal the variance is only the noise floor, so it is reported as 0.
        stderr_scale = xp.where(is_zero, 0.0, scale)
        estimate = solution.estimate * scale
        status = resolved_noise.status | make_status_flag(solution.at_edge, Status.EDGE)
        draws = solution.centred_draws
        lower_bound = solution.lower_bound
        if draws is not None:
            draws = estimate[:, None, :] + draws * stderr_scale[..., None]
            draws = draws if lower_bound is None else xp.maximum(draws, lower_bound[..., None])
        return Fit(
            estimate=estimate,
            stderr=ops.safe_sqrt(solution.variance) * stderr_scale,
            noise=xp.where(is_zero & valid, 0.0, level),
            dof=ops.mask_invalid(solution.dof, valid)[:, 0],
            choice=ops.mask_invalid(solution.selected_parameter, valid)[:, 0],
            status=xp.where(valid, status, int(Status.BAD_DATA))[:, 0],
            log_evidence=(solution.log_evidence - solution.observation_count * xp.log(unit))[:, 0],
            outliers=solution.outliers,
            correlation=None if solution.correlation is None else solution.correlation + 0 * unit,
            bandwidth=None if solution.bandwidth is None else solution.bandwidth + 0 * unit,
            lowest=None if lower_bound is None else lower_bound + 0 * unit,
            draws=draws,
        )
