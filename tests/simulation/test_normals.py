import jax
import numpy as np
import pytest
from jax.extend.random import threefry2x32_p
from scipy import stats

from pinsker._simulation import normals
from pinsker._simulation.streams import Counters, NoiseStream


def test_hash_matches_jax(rng):
    key_high, key_low, first, second = rng.integers(2**32, size=(4, 100), dtype=np.uint32)
    np.testing.assert_array_equal(
        normals.hash_threefry((key_high, key_low), first, second),
        threefry2x32_p.bind(key_high, key_low, first, second),
    )


def test_counters_fold_the_high_word_into_the_seed():
    key = jax.random.wrap_key_data(np.uint32([3, 5]))
    expected = [jax.random.key_data(jax.random.fold_in(key, high)) for high in (7, 7 + 2**31)]
    counters = Counters.from_seed(3 * 2**32 + 5, 7 * 2**32 + 11)
    np.testing.assert_array_equal(counters.keys[:2], expected)
    assert counters.first == 11


def test_draws_match_those_of_stored_studies():
    xi = NoiseStream("normal").redraw(5, "jax", 2**32 + 9, 3, np.float64)
    np.testing.assert_allclose(
        xi, [0.2503963703210653, -0.91671002580501, 0.2470775325340227], rtol=1e-12
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_draws_reach_past_seven(dtype):
    high = np.uint32([0, 2**32 - 1])
    low = np.uint32([2**31, 2**32 - 1])
    _, (largest, smallest) = normals.convert_bits_to_normals(high, low, dtype)
    assert largest == pytest.approx(np.sqrt(-2 * np.log(2.0**-41)), 1e-6)
    assert abs(smallest) < 1e-5


def test_draws_are_normal_and_independent():
    offsets = np.arange(1000, dtype=np.uint32)
    xi = np.asarray(NoiseStream("normal").draw_jax(Counters.from_seed(5, 0), offsets, 200, float))
    assert stats.kstest(xi.ravel(), "norm").pvalue > 0.01
    pairs = [(xi[1:], xi[:-1]), (xi[:, ::2], xi[:, 1::2]), (xi[:, 2:], xi[:, :-2])]
    for power in (1, 2):
        for first, second in pairs:
            assert stats.pearsonr(first.ravel() ** power, second.ravel() ** power).pvalue > 1e-3
