"""Input containers and dtypes, and the errors for invalid input."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import pinsker as pk
from pinsker.filters import Pinsker, Projection, Ridge

Y = np.array([[90, 40, 22, 9, 3, 1], [70, 50, 2, 1, 0, 2]])
A = np.tri(6, 4)


@pytest.mark.parametrize(
    "y",
    [Y[0], Y[0].astype("u1"), Y[0].tolist(), tuple(Y[0]), Y[0].astype(object), Y[0].astype(">f8"),
     pd.Series(Y[0]), pd.Series(Y[0], dtype="Int64"), np.ma.array(Y[0])],
)  # fmt: skip
def test_containers_match_float_array(y):
    expected = pk.solve(A, Y[0].astype(float)).estimate
    np.testing.assert_array_equal(pk.solve(pd.DataFrame(A), y).estimate, expected)


def test_integers_become_floats(xp):
    fit = xp(lambda y: pk.shrink(y, noise=2), Y)
    np.testing.assert_allclose(fit.estimate, pk.shrink(Y, noise=2.0).estimate, rtol=1e-5, atol=1e-5)


def test_axis_moves_the_data_the_noise_and_the_estimate():
    noise = np.array([5.0, 9.0])
    by_column = pk.solve(A, pd.DataFrame(Y.T), noise=noise, axis=0)
    by_row = pk.solve(A, Y, noise=noise[:, None])
    for actual, expected_field in zip(by_column, by_row, strict=True):
        if actual is not by_column.draws:
            np.testing.assert_allclose(actual, expected_field.T)


def test_any_argument_sets_the_backend():
    fit = pk.shrink(Y, noise=2, rule=pk.rules.PosteriorMean(alpha=jnp.float32(0.3)))
    assert isinstance(fit.estimate, jax.Array)


def test_mixing_jax_and_torch_raises():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="`y` is a jax array but `noise` is a torch array"):
        pk.shrink(jnp.ones(3), noise=torch.ones(3))


def test_constant_is_validated_under_jit():
    with pytest.raises(ValueError, match="`noise` must be positive"):
        jax.jit(lambda x: pk.posterior(x, -1.0).mean)(jnp.ones(3))


def test_invalid_values_raise_on_every_backend(xp):
    if xp.traced:
        pytest.skip("values cannot be read under a trace")
    with pytest.raises(ValueError, match="`A` holds NaN"):
        xp(lambda A: pk.solve(A, Y), A * np.nan)
    with pytest.raises(ValueError, match="`noise` must be positive"):
        xp(lambda noise: pk.shrink(Y, noise=noise), [[1.0], [-1.0]])


INVALID_CALLS = [
    (lambda: pk.solve(A, Y.T), "`A` has 6 rows.*axis=0"),
    (lambda: pk.solve(A.T, Y), "transpose `A`"),
    (lambda: pk.solve(A[0], Y), "`A` has shape"),
    (lambda: pk.solve(None, Y), "`A` must be an array"),
    (lambda: pk.solve(A, Y, axis=2), "`axis` is 2"),
    (lambda: pk.solve(A, pd.DataFrame(Y)), "DataFrame.*axis=0"),
    (lambda: pk.solve(A, Y, rule=pk.rules.Map), "with its brackets"),
    (lambda: pk.solve(A, Y, noise=[1, 1, 0, 1, 1, 1]), "zero for a whole signal"),
    (lambda: pk.smooth(1j * Y), "`y` is complex"),
    (lambda: pk.posterior(Y, 1, prior=[1, 2]), "`prior` has shape"),
    (lambda: pk.posterior(Y, 1, prior=[0] * 6), "`prior` must be weights"),
    (lambda: pk.posterior(Y, 1).draw(0), "`rng` must be"),
    (lambda: pk.choose_smoother(A, Y, noise=1), "`smoothers` has shape"),
    (lambda: pk.shrink([]), "`y` is empty"),
    (lambda: pk.shrink(3.0), "`y` is a scalar"),
    (lambda: pk.shrink(Y), "too few.*`noise=`"),
    (lambda: pk.shrink(["a", "b"]), "`y` must hold numbers"),
    (lambda: pk.shrink([[1, 2], [3]]), "`y` must be numbers in a rectangular array"),
    (lambda: pk.shrink([1, np.nan], noise=1), "`y` holds NaN"),
    (lambda: pk.shrink(np.ma.array([1, 2], mask=[0, 1]), noise=1), "`y` holds NaN"),
    (lambda: pk.shrink(pd.Series([1, None], dtype="Int64"), noise=1), "`y` holds NaN"),
    (lambda: pk.shrink([1, -np.inf], noise=1), "`y` holds infinite"),
    (lambda: pk.shrink(Y, noise=np.nan), "`noise` holds NaN"),
    (lambda: pk.shrink(Y, noise="auto"), "`noise` must be a number"),
    (lambda: pk.shrink(Y, noise=[1, 2]), r"`noise` has shape \(2,\).*\(2, 1\)"),
    (lambda: pk.shrink(Y, spectrum=[1, 2]), "`spectrum` has shape"),
    (lambda: pk.shrink(Y, noise=1, rule=pk.rules.Map(alpha=-1)), "`alpha` must be positive"),
    (lambda: pk.shrink(Y, noise=1, rule=pk.rules.Map(alpha=[1, 2])), "`alpha` has shape"),
    (lambda: pk.posterior(Y, 0), "`noise` must be positive"),
    (lambda: pk.posterior(Y, None), "`noise` must be a number"),
    (lambda: pk.posterior(Y, 1, prior_ratio=0), "`prior_ratio` must be positive"),
    (lambda: pk.log_marginal_likelihood([np.nan], 1), "`x` holds NaN"),
    (lambda: pk.risk_estimate(Y, 1, np.ones((3, 5))), r"`family` has shape.*\(K, 6\)"),
    (lambda: pk.risk_estimate(Y, 1, Pinsker), "`family` must be"),
    (lambda: pk.risk_estimate(Y, 1, Pinsker([-1.0], [1])), "`widths` must be positive"),
    (lambda: pk.risk_estimate(Y, 1, Ridge([])), "`mus` has shape"),
    (lambda: pk.risk_estimate(Y, 1, Projection([1.5])), "`cutoffs` must be whole"),
    (lambda: pk.shrink(Y, noise=1).interval(95), "`level` is 95"),
    (lambda: pk.shrink(Y, noise=1).interval(prediction=True), "needs a curve"),
    (lambda: pk.shrink(Y, noise=1, lengths=[2, 7]), "`lengths` must be whole numbers from 1 to 6"),
    (lambda: pk.posterior(Y, 1, lengths=[0, 3]), "`lengths` must be whole"),
    (lambda: pk.posterior(Y, 1, lengths=[1, 2, 3]), r"`lengths` has shape \(3,\)"),
    (lambda: pk.posterior(Y, 1, lengths=2, prior=[1] * 6), "either `lengths` or `prior`"),
    (lambda: pk.posterior(Y, 1, alpha=[1, 2]), r"`alpha` has shape \(2,\).*\(2, 1\)"),
    (lambda: pk.shrink(Y, noise=1, rule=pk.rules.PosteriorMean([[1], [-1]])), "`alpha` must be"),
]


@pytest.mark.parametrize(
    ("call", "message"), INVALID_CALLS, ids=[message for _, message in INVALID_CALLS]
)
def test_errors_name_the_argument_and_the_fix(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
