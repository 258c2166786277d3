"""Propose the atoms of the sparse model: a few local ones, or one sinusoid.

The searches are not differentiated. `SparseModel` fits their proposals and computes the evidence.
"""

import math
from typing import NamedTuple

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._systems.dictionary import MIN_RESOLUTION, AtomDictionary
from pinsker._systems.filter_path import get_rounding_variance

_MAX_ATOMS = 12
# A longer run of outliers could imitate a wave packet in x. `RobustSolver` finds any number.
_MAX_OUTLIERS = 2
# The Occam factor of one coefficient, as a deviance.
_COEFFICIENT_COST = 4.0
_FREQUENCY_STEPS = 4


class Support(NamedTuple):
    """The atoms proposed for each signal of a block."""

    atoms: Array
    """(rows, slots, n): their parts in x, of magnitude about 1. Unused slots are zero."""
    outliers: Array
    """(rows, slots, m): a unit vector for each atom that is an outlier in y."""
    count: Array
    """(rows, 1), as are the fields below."""
    log_prior: Array
    """The log prior probability of their indices or frequency."""
    amplitude: Array
    """An estimate of their largest coefficient."""
    is_complete: Array
    """Whether the atoms are resolved, and no longer list would fit much better."""


class _Prefix(NamedTuple):
    """The first `count` selected atoms. Each field is (rows, 1)."""

    count: Array
    deviance: Array
    amplitude: Array


class _SearchState(NamedTuple):
    residuals: Array
    """(rows, m)."""
    directions: Array
    """(rows, slots, m): the orthonormalised images of the selected atoms, then zeros."""
    correlations: Array
    """(rows, 3n + m): of `residuals` with the image of each atom."""
    squared_norms: Array
    """(rows, 3n + m): of the image of each atom, orthogonal to `directions`."""
    indices: Array
    """(rows, slots): the selected atoms, then −1."""
    min_resolution: Array
    min_deviance: Array
    current: _Prefix
    best: _Prefix


def _get_slot_count(dictionary: AtomDictionary) -> int:
    return min(_MAX_ATOMS, int(dictionary.matrix.shape[1]) // 4)


def find_local_atoms(dictionary: AtomDictionary, y: Array) -> Support:
    """Select spikes, steps, kinks or outliers for (rows, m) data, by orthogonal least squares."""
    xp = ops.get_namespace(y)
    n = dictionary.matrix.shape[1]
    slot_count = _get_slot_count(dictionary)
    slots = ops.arange(0, slot_count, y)
    floor = dictionary.dof * get_rounding_variance(y)
    initial_residuals = dictionary.remove_polynomials(y)
    initial_sum_squares = ops.dot(initial_residuals, initial_residuals) + floor
    # The norm of an atom that is nearly in the span of the selected ones is rounding error.
    min_norms = 100 * ops.get_epsilon(y) * dictionary.squared_norms

    def select_atom(state: _SearchState) -> _SearchState:
        index = ops.argmin(state.correlations**2 / -xp.maximum(state.squared_norms, min_norms))
        atom, outlier = dictionary.make_atoms(xp.astype(index, y.dtype))
        image = ops.matmul(atom, dictionary.matrix.mT) + dictionary.remove_polynomials(outlier)
        # Gram–Schmidt is applied twice, as the atoms are strongly correlated.
        for _ in range(2):
            overlap = ops.matmul(state.directions, image[..., None])
            image = image - ops.matmul(overlap.mT, state.directions)[:, 0, :]
        inverse_norm = ops.safe_divide(1.0, xp.sqrt(ops.dot(image, image)))
        direction = image * inverse_norm
        coefficient = ops.dot(state.residuals, direction)
        residuals = state.residuals - coefficient * direction
        overlaps = dictionary.correlate_atoms(direction)
        is_slot = slots == state.current.count
        indices = xp.where(is_slot, xp.astype(index[:, None], y.dtype), state.indices)

        count = state.current.count + 1
        dof = ops.clip_min(dictionary.dof - count, 1.0)
        sum_squares = ops.dot(residuals, residuals) + floor
        cost = count * (dictionary.index_cost + _COEFFICIENT_COST)
        deviance = dof * xp.log(sum_squares / initial_sum_squares) + cost
        amplitude = xp.maximum(state.current.amplitude, abs(coefficient) * inverse_norm)
        current = _Prefix(count, deviance, amplitude)

        resolution = coefficient**2 * ops.gather(dictionary.sharpness, index[:, None])
        min_resolution = xp.minimum(state.min_resolution, resolution)
        is_resolved = min_resolution * dof > MIN_RESOLUTION * sum_squares
        # Outliers beside a spike could imitate its width, so the two kinds are not mixed.
        outlier_count = ops.sum_last_axis(ops.cast_mask(indices >= 3 * n, y))
        is_pure = (outlier_count == 0) | ((outlier_count == count) & (count <= _MAX_OUTLIERS))
        is_better = (deviance < state.best.deviance) & is_resolved & is_pure & (dof > count + 4)
        return _SearchState(
            residuals=residuals,
            directions=xp.where(is_slot[..., None], direction[:, None, :], state.directions),
            correlations=state.correlations - coefficient * overlaps,
            squared_norms=state.squared_norms - overlaps**2,
            indices=indices,
            min_resolution=min_resolution,
            min_deviance=xp.minimum(state.min_deviance, deviance),
            current=current,
            best=ops.where_rows(is_better, current, state.best),
        )

    zero = xp.zeros_like(floor)
    state = _SearchState(
        residuals=initial_residuals,
        directions=xp.zeros_like(y[:, None, :] + slots[:, None]),
        correlations=dictionary.correlate_atoms(initial_residuals),
        squared_norms=dictionary.squared_norms + zero,
        indices=xp.full_like(zero + slots, -1.0),
        min_resolution=zero + math.inf,
        min_deviance=zero,
        current=_Prefix(zero, zero, zero),
        best=_Prefix(zero, zero, zero),
    )
    state = ops.fori_loop(slot_count, select_atom, state)
    count, deviance, amplitude = state.best
    atoms, outliers = dictionary.make_atoms(xp.where(slots < count, state.indices, -1.0))
    log_prior = xp.where(count > 0, count * dictionary.index_cost / -2, -1e9)
    is_complete = (deviance < state.min_deviance + 6) & (count > 0) & (count < slot_count)
    return Support(atoms, outliers, count, log_prior, amplitude, is_complete)


def find_tone(dictionary: AtomDictionary, y: Array) -> Support:
    """Fit one sinusoid to (rows, m) data, by Gauss–Newton steps from the periodogram's peak.

    The atoms are its cosine and sine, and their products with a line, which absorb the remaining
    error of the frequency.
    """
    xp = ops.get_namespace(y)
    n = dictionary.matrix.shape[1]
    residuals = dictionary.remove_polynomials(y)
    scores = dictionary.score_tones(dictionary.correlate_atoms(residuals))
    peak_index = xp.astype(ops.argmin(-scores)[:, None], y.dtype)
    t = (ops.arange(0, n, y) - (n - 1) / 2) / n
    identity = xp.eye(4, dtype=y.dtype, device=ops.get_device(y))
    floor = get_rounding_variance(y)[..., None] + ops.get_epsilon(y) ** 2

    def make_atoms(frequency: Array) -> Array:
        cosine = xp.cos(frequency * t)
        sine = xp.sin(frequency * t)
        return xp.stack([cosine, sine, t * cosine, t * sine], axis=1)

    def update_frequency(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Return the next frequency, the squared amplitude, and `dof` times its variance."""
        frequency = state[0]
        images = ops.matmul(make_atoms(frequency), dictionary.matrix.mT)
        gram = ops.matmul(images, images.mT)
        covariance = xp.linalg.inv(gram + identity * (100 * ops.get_epsilon(y) * gram + floor))
        solution = ops.matmul(covariance, ops.matmul(images, residuals[..., None]))
        a, b, c, d = (solution[:, k, :] for k in range(4))
        power = a * a + b * b
        step = ops.clip_max(ops.clip_min(ops.safe_divide(b * c - a * d, power), -2.0), 2.0)
        misfit = residuals - ops.matmul(solution.mT, images)[:, 0, :]
        error = ops.dot(misfit, misfit) * (covariance[:, 0, :1] + covariance[:, 1, 1:2])
        return frequency + step, power, error

    state = math.pi * (peak_index + 1), 0 * peak_index, 0 * peak_index
    frequency, power, error = ops.fori_loop(_FREQUENCY_STEPS, update_frequency, state)
    # A sinusoid that the matrix blocks is seen only through its ends, and is not identified.
    is_resolved = power * dictionary.dof > MIN_RESOLUTION * error
    # A rounded frequency is locally constant in the data, so omitting its derivative is exact.
    atoms = make_atoms(xp.round(frequency * 2048) / 2048)
    atoms = ops.pad(atoms, 0, _get_slot_count(dictionary) - 4, axis=1)
    outliers = xp.zeros_like(atoms[..., :1] + y[:, None, :])
    log_prior = xp.where(is_resolved, xp.full_like(power, -math.log(n)), -1e9)
    return Support(atoms, outliers, xp.full_like(power, 4), log_prior, xp.sqrt(power), is_resolved)
