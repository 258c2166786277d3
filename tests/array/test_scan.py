import functools

import jax
import numpy as np
import pytest

from pinsker import _array as ops


@pytest.mark.parametrize("length", [1, 64, 1000, 1031])
def test_cumulative_sum_matches_numpy(xp, length):
    x = np.random.default_rng(length).normal(size=(5, length))
    forwards = np.cumsum(x, axis=-1)
    backwards = np.cumsum(x[:, ::-1], axis=-1)[:, ::-1]
    options = [(False, False), (False, True), (True, False), (True, True)]
    sums = xp(
        lambda x: [ops.cumulative_sum(x, x[:, :1], reverse=r, exclusive=e) for r, e in options], x
    )
    expected = np.array([forwards, forwards - x, backwards, backwards - x]) + x[:, :1]
    np.testing.assert_allclose(sums, expected, atol=1e-11)


@pytest.mark.parametrize("length", [1, 1000, 1031])
@pytest.mark.parametrize("reverse", [False, True])
def test_gpu_path_matches_numpy(monkeypatch, length, reverse):
    x = np.random.default_rng(length).normal(size=(5, length))
    monkeypatch.setattr("pinsker._array.scan.is_on_cpu", lambda x: False)
    for exclusive in (False, True):
        scan = functools.partial(ops.cumulative_sum, reverse=reverse, exclusive=exclusive)
        np.testing.assert_allclose(jax.jit(scan)(x, x[:, :1]), scan(x, x[:, :1]), atol=1e-11)


def test_large_term_does_not_affect_other_sums(xp):
    x = np.ones((3, 1024), np.float32)
    x[:, 0] = 1e30
    sums = xp(lambda x: ops.cumulative_sum(x, reverse=True, exclusive=True), x)
    assert (sums == np.arange(1023, -1, -1)).all()
