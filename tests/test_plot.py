"""The plots draw the values that the library computes."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from catalogue import ENTRY_POINTS, NOISE

import pinsker as pk

_, (Y, *_), A = ENTRY_POINTS["solve"]


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


def test_fit_draws_the_estimate_and_band(ax):
    fit = pk.solve(A, Y)
    assert pk.plot.fit(fit, ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), fit.estimate)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == fit.interval()[1].max()
    with pytest.raises(ValueError, match="draw one signal"):
        pk.plot.fit(pk.solve(A, [Y, Y]), ax)


def test_fit_marks_outliers(ax, rng):
    y = np.sin(np.arange(100) / 10) + 0.1 * rng.normal(size=100) + 5 * (np.arange(100) == 30)
    pk.plot.fit(pk.smooth(y), ax, y=y)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), [[30, y[30]]])


def test_posterior_marks_the_mode(ax):
    post = pk.posterior(ENTRY_POINTS["shrink"][1][0], NOISE)
    assert pk.plot.posterior(post, ax).lines[0].get_xdata()[0] == post.map


def test_risk_curve_marks_the_selected_filter(ax):
    y, family = ENTRY_POINTS["shrink"][1][0], pk.filters.Pinsker()
    choice = pk.shrink(y, noise=NOISE, rule=pk.rules.UnbiasedRisk(family)).choice
    assert pk.plot.risk_curve(y, NOISE, family, ax).lines[-1].get_xdata()[0] == choice


def test_picard_draws_the_singular_values(ax):
    np.testing.assert_allclose(pk.plot.picard(A, Y, ax).lines[0].get_ydata(), np.linalg.svdvals(A))


def test_l_curve_marks_the_ridge_solution(ax):
    x = np.linalg.solve(A.T @ A + 0.01 * np.eye(10), A.T @ Y)
    marked = pk.plot.l_curve(A, Y, ax, mu=0.1).lines[-1].get_xydata()[0]
    np.testing.assert_allclose(marked, [np.linalg.norm(A @ x - Y), np.linalg.norm(x)])


def test_risk_against_noise_shows_each_rule(ax):
    study = pk.simulate(Y, [[0.1], [0.01]], replications=20, backend="numpy")
    curve = pk.plot.risk_against_noise(study, ax).containers[1].lines[0]
    np.testing.assert_array_equal(curve.get_ydata(), study.risk["map"][::-1])
