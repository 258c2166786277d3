"""A high-breakdown initial set of inliers for the outlier search, from running medians."""

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._curves.design import DesignPoints
from pinsker._noise.robust_scale import estimate_robust_variance, median_of_five, median_of_three

# z-scores about a robust trend that make a value a candidate outlier, and an extreme one.
_CANDIDATE_Z = 2.5
_EXTREME_Z = 4.0
# The effective sample size of the triangular window in `_mark_trend_failures`.
_WINDOW = 12
# A run of candidates is signal if its expected count under independent outliers is below
# _MIN_EXPECTED_RUNS, plus _FEATURE_FRACTION times the number of runs that are clearly signal.
_MIN_EXPECTED_RUNS = 0.002
_FEATURE_FRACTION = 0.1
_MAX_RUN_LENGTH = 8


def _filter_median(values: Array, strides: tuple[int, ...]) -> Array:
    """Approximate a running median of (rows, n) `values` by medians of three at `strides`."""
    for stride in strides:
        values = median_of_three(
            ops.shift_columns(values, stride), values, ops.shift_columns(values, -stride)
        )
    return values


def _filter_mean(values: Array, present: Array, strides: tuple[int, ...]) -> Array:
    """Return the triangular running mean of (rows, n) `values` where `present` is 1."""
    sums = [values * present, present]
    for stride in strides:
        sums = [
            2 * each + ops.shift_columns(each, stride) + ops.shift_columns(each, -stride)
            for each in sums
        ]
    return sums[0] / (sums[1] + 1e-6)


def _subtract_robust_trend(
    y: Array, present: Array, medians: tuple[int, ...], means: tuple[int, ...]
) -> Array:
    """Return (rows, n) `y` minus a Tukey smooth: medians, then means, repeated on the residuals."""
    margin = sum(means) - 1
    inner = ops.shift_columns(present, margin) * ops.shift_columns(present, -margin)
    residuals = (y - _filter_mean(_filter_median(y, medians), inner, means)) * present
    return residuals - _filter_mean(_filter_median(residuals, medians), present, means[:1])


def _compute_run_lengths(marked: Array) -> Array:
    """Return the length of the run of ones around each entry of the (rows, n) mask `marked`."""
    length = marked
    left = marked
    right = marked
    for k in range(1, _MAX_RUN_LENGTH):
        left = left * ops.shift_columns(marked, k)
        right = right * ops.shift_columns(marked, -k)
        length = length + left + right
    return length


def _mark_short_runs(signed: Array, design: DesignPoints, min_rate: float) -> tuple[Array, Array]:
    """Return the mask of candidate outliers in runs plausible by chance, and the outlier rates.

    `signed` holds (k, rows, n) standardised residuals, of which only the positive ones count.
    """
    xp = ops.get_namespace(signed)
    present = design.get_mask(0)
    count = ops.clip_min(design.count, 1.0)
    is_candidate, is_extreme = (
        ops.cast_mask(signed > limit, signed) * present for limit in (_CANDIDATE_Z, _EXTREME_Z)
    )
    lengths = xp.reshape(
        _compute_run_lengths(xp.reshape(is_candidate, (-1, signed.shape[2]))), signed.shape
    )
    # At an outlier rate p, a fraction p (1 − p)² of values are isolated outliers. This inversion
    # overestimates p, which is the safer error.
    isolated_rate = (ops.dot(is_extreme, ops.cast_mask(lengths == 1, is_extreme)) + 0.5) / count
    # Pool slightly across signs and trends, to stabilise small counts.
    isolated_rate = isolated_rate + 0.05 * xp.sum(isolated_rate, axis=0)
    rates = ops.clip_max(ops.clip_min(isolated_rate * (1.2 + 6 * isolated_rate), min_rate), 0.5)
    expected_runs = count * xp.exp(xp.log(rates) * lengths)
    feature_count = ops.dot(
        is_extreme,
        ops.cast_mask(expected_runs < _MIN_EXPECTED_RUNS, is_extreme) / ops.clip_min(lengths, 1.0),
    )
    return is_candidate * ops.cast_mask(
        expected_runs > _MIN_EXPECTED_RUNS + _FEATURE_FRACTION * feature_count, is_extreme
    ), rates


def _mark_trend_failures(z: Array, design: DesignPoints, rate: Array) -> Array:
    """Return the (rows, n) mask of windows with too many extreme `z` of both signs."""
    xp = ops.get_namespace(z)
    present = design.get_mask(0)
    rate = ops.clip_max(rate + 0.02, 0.5)
    above, below = (
        _filter_mean(ops.cast_mask(sign * z > _CANDIDATE_Z, z), present, (1, 2, 4))
        for sign in (1, -1)
    )
    fraction = xp.maximum(0.999 * (above + below), rate)
    # Chernoff's bound on the binomial probability of this many candidates in a window.
    divergence = fraction * xp.log(fraction / rate) + (1 - fraction) * xp.log(
        (1 - fraction) / (1 - rate)
    )
    is_significant = design.count * xp.exp(-_WINDOW * divergence) < _MIN_EXPECTED_RUNS
    return ops.cast_mask(is_significant & (xp.minimum(above, below) > 0.15), z) * present


def find_initial_inliers(
    y: Array, design: DesignPoints, relative_variance: Array, min_rate: float
) -> Array:
    """Return the (rows, n) mask of values near a robust trend or in an improbably long run.

    The noise variance is proportional to `relative_variance`, and the outlier rate is at least
    `min_rate`.
    """
    xp = ops.get_namespace(y)
    present = design.get_mask(0)
    scale = (design.weights / relative_variance + 1e-30) ** 0.5
    narrow = _subtract_robust_trend(y, present, (1, 3), (1, 2)) * scale
    wide = _subtract_robust_trend(y, present, (1, 3, 9, 2, 5), (1, 2, 4)) * scale
    inverse_scale = (
        xp.minimum(*(estimate_robust_variance(r**2, present) for r in (narrow, wide))) ** -0.5
    )
    narrow, wide, scale = (each * inverse_scale for each in (narrow, wide, scale))

    marked, rates = _mark_short_runs(xp.stack([narrow, -narrow, wide, -wide]), design, min_rate)
    marked = [marked[k, ...] for k in range(4)]
    rates = [rates[0, ...], rates[1, ...]]
    # Where that trend fails, only a side that is likely to have outliers is searched.
    is_trend_failure = _mark_trend_failures(narrow, design, rates[0] + rates[1])
    z = (y - median_of_five(*(ops.shift_columns(y, k) for k in range(-2, 3)))) * scale
    above, below = (ops.sum_last_axis(is_trend_failure) * rate > 0.3 for rate in rates)
    is_extreme = ops.cast_mask(((z > _CANDIDATE_Z) & above) | ((z < -_CANDIDATE_Z) & below), y)
    is_candidate = xp.where(is_trend_failure > 0, is_extreme, marked[0] + marked[1])
    return present * (1 - xp.maximum(is_candidate, marked[2] + marked[3]))
