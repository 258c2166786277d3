"""The entry point for a user's own linear smoothers."""

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.batching import map_fits
from pinsker._core.entry import CONSTRAINTS, run_kernel
from pinsker._core.model import Status, make_status_flag
from pinsker._core.observations import prepare_observations, resolve_signal_axis
from pinsker._core.result import Fit


@ops.disable_torch_compile
def choose_smoother(
    smoothers: ArrayLike, y: ArrayLike, *, noise: ArrayLike, axis: int | None = None
) -> Fit:
    """Estimate f from y = f + noise · ξ by the smoother S with the minimum estimated risk.

    This is Remark 3 of Cavalier, Golubev, Picard and Tsybakov: Mallows' Cp, ‖y − S y‖² plus twice
    the trace of S weighted by noise². The smoothers need be neither symmetric nor ordered. The
    choice is the smoother's index. `stderr` is that of S y for a fixed S, without its bias.

    Parameters
    ----------
    smoothers
        (K, n, n) matrices.
    y
        (..., n) data.
    noise
        Standard deviation of the noise; broadcasts against `y`.
    axis
        The axis along which each signal lies; by default the last.

    Returns
    -------
    Fit
        `dof` is the trace of the chosen smoother.

    References
    ----------
    Cavalier, Golubev, Picard and Tsybakov (2002), Remark 3.

    Examples
    --------
    >>> mean, identity = [[0.5, 0.5], [0.5, 0.5]], [[1.0, 0.0], [0.0, 1.0]]
    >>> choose_smoother([mean, identity], [1.0, 1.2], noise=0.5).estimate
    array([1.1, 1.1])
    """
    axis = resolve_signal_axis(y, axis)
    y, smoothers, noise = ops.coerce({"y": y, "smoothers": smoothers}, noise=noise)
    ops.check_array("noise", noise)
    observations = prepare_observations(y, noise, None, axis)
    n = y.shape[axis]
    if smoothers.ndim != 3 or tuple(smoothers.shape[1:]) != (n, n) or not smoothers.shape[0]:
        raise ValueError(f"`smoothers` has shape {tuple(smoothers.shape)}; pass (K, {n}, {n}).")
    return run_kernel(_choose_smoother, observations, smoothers=smoothers)


def _choose_smoother(y: Array, noise: Array, weights: None, normals: None, smoothers: Array) -> Fit:
    """Return the fit of each row of `y` by the one of (K, n, n) `smoothers` with minimum Cp."""
    xp = ops.get_namespace(y)
    smoother_count, n, _ = smoothers.shape
    stacked = xp.reshape(smoothers, (-1, n)).mT
    diagonals = xp.linalg.diagonal(smoothers)
    squares = stacked**2
    ones = ops.full(n, 1.0, y)[None, :]
    shared_is_valid = CONSTRAINTS.compute_valid_mask(smoothers=smoothers)

    def kernel(y: Array, noise: Array, normals: None) -> Fit:
        valid = CONSTRAINTS.compute_valid_mask(y=y, noise=noise) & shared_is_valid
        unit = ops.mask_invalid(
            ops.clip_min(ops.max_last_axis(abs(y) + noise), ops.get_smallest_normal(y)), valid
        )
        level = (
            noise
            if noise.shape[1] == 1
            else ops.clip_min(ops.max_last_axis(noise), ops.get_smallest_normal(y))
        )
        # A noise profile that all signals share stays a single row.
        scaled = y / unit
        relative_variance = (noise / level if noise.shape[1] > 1 else 1.0) ** 2 * ones
        fits = xp.reshape(ops.matmul(scaled, stacked), (-1, smoother_count, n))
        residuals = xp.sum((fits - scaled[:, None, :]) ** 2, axis=-1)
        index = xp.argmin(
            residuals + 2 * (level / unit) ** 2 * ops.matmul(relative_variance, diagonals.mT),
            axis=-1,
        )

        def select_chosen(values: Array) -> Array:
            values = xp.broadcast_to(values, fits.shape)
            return xp.take_along_axis(values, index[:, None, None], axis=1)[:, 0, :]

        variances = xp.reshape(ops.matmul(relative_variance, squares), (-1, smoother_count, n))
        valid = valid[:, 0]
        return Fit(
            estimate=select_chosen(fits) * unit,
            stderr=ops.safe_sqrt(select_chosen(variances))
            * ops.mask_invalid(level, valid[:, None]),
            noise=ops.mask_invalid(noise, valid[:, None]),
            dof=ops.mask_invalid(ops.take(xp.sum(diagonals, axis=-1), index), valid),
            choice=ops.mask_invalid(xp.astype(index, y.dtype), valid),
            status=make_status_flag(~valid, Status.BAD_DATA),
            log_evidence=xp.full_like(y[:, 0], xp.nan),
        )

    return map_fits(
        kernel, y, noise, normals=None, rows=ops.get_block_rows(y, n * smoother_count, 128)
    )
