import jax
import numpy as np
import pytest

import pinsker as pk

INDEX = np.arange(1.0, 10_001)


@pytest.mark.parametrize(
    ("theta", "cutoff", "risk"),
    [
        (5 * np.exp(-0.1 * INDEX), 43, 0.115389),
        (5000 * abs(np.sin(0.01 * INDEX)) * INDEX**-1.6, 504, 18.6665),
    ],
)
def test_best_cutoffs_of_blanchard_hoffmann_and_reiss(theta, cutoff, risk):
    fixed = pk.rules.UnbiasedRisk(pk.filters.Projection([cutoff]))
    study = pk.simulate(
        theta, 0.01, spectrum=INDEX**-0.5, rules={"fixed": fixed}, replications=1000
    )
    assert study.oracle_cutoff == cutoff
    assert study.oracle_risk == pytest.approx(risk, rel=1e-5)
    assert abs(study.risk["fixed"] - risk) < 4 * study.risk_se["fixed"]


def test_admissible_set_may_have_gaps_and_extend_beyond_the_data():
    theta = [2, 0, 0, 0, 2, 0]
    assert pk.theory.admissible_set(theta, 1, 1.2).within.tolist() == [1, 1, 0, 0, 1, 1]
    assert pk.theory.admissible_set(theta, 1, 2.0).beyond == 4


ORACLE_RISKS = {
    "cutoff": lambda theta, noise, b: pk.theory.cutoff_risks(theta, noise, spectrum=b).min(),
    "filters": lambda theta, noise, b: pk.theory.filter_risks(
        theta, noise, pk.filters.Pinsker([3.5, 9.5], [2.0]), spectrum=b
    ).sum(),
    "oracle": lambda theta, noise, b: (
        pk.theory.oracle(theta, noise, pk.filters.Ridge([0.1, 0.5]), spectrum=b).risk
    ),
}


@pytest.mark.parametrize("name", ORACLE_RISKS)
def test_traced_risk_and_gradient_match_numpy(name):
    k = np.arange(1.0, 13)

    def compute_risk(point):
        return ORACLE_RISKS[name](k ** -point[0], point[1], (k != 4) * k ** -point[2])

    point = np.array([1.0, 0.1, 0.3])
    risk, gradient = jax.jit(jax.value_and_grad(compute_risk))(point)
    expected = [
        (compute_risk(point + h) - compute_risk(point - h)) / 2e-6 for h in 1e-6 * np.eye(3)
    ]
    assert risk == pytest.approx(compute_risk(point))
    np.testing.assert_allclose(gradient, expected, rtol=1e-6)


def test_family_parameters_and_admissible_sets_can_be_traced():
    theta = 1 / np.arange(1.0, 13)

    def compute(width, noise):
        oracle = pk.theory.oracle(theta, 0.1, pk.filters.Pinsker(width, 2.0))
        return oracle.filter, *pk.theory.admissible_set(theta, noise, 1.5)

    for actual, expected in zip(jax.jit(compute)(7.5, 0.1), compute(7.5, 0.1), strict=True):
        np.testing.assert_allclose(actual, expected)
