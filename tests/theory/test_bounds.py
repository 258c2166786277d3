"""The papers' constants, and their bounds by simulation."""

import numpy as np
import pytest
from scipy import optimize

import pinsker as pk
from pinsker import theory

SIGNALS = theory.signals(400)
RULES = {"mean": pk.rules.PosteriorMean(), "map": pk.rules.Map()}


def test_constants_of_remarks_18_and_20():
    tau = theory.constants().tau_minus
    assert (tau, theory.constants().tau_plus) == pytest.approx((2.21651952, 2.21651952))
    remark_18 = theory.constants(pk.ALPHA_STAR, tau + 7)
    remark_20 = theory.constants(pk.ALPHA_STAR, tau + 2)
    assert (remark_18.k1, remark_18.k2) == pytest.approx((18.433039, 310.904028))
    assert (remark_20.b1, remark_20.b2, remark_20.b3) == pytest.approx(
        (44.8728439, 0.836432623, 0.0790541421)
    )
    with pytest.raises(ValueError, match="must exceed"):
        theory.constants(0.25, 2.0)


def test_theorems_1_to_4_of_babenko_and_belitser():
    noise = np.array([[0.1], [0.01], [0.003]])
    bounds = theory.constants(tau=4.2)
    metrics = ["false_selection", "posterior_risk"]
    study = pk.simulate(
        SIGNALS, noise[..., None], rules=RULES, metrics=metrics, tau=4.2, replications=1000
    )
    assert (study.risk["mean"] < bounds.risk_bound(study.oracle_risk, noise)).all()
    assert (
        study.metric("posterior_risk")["mean"].value < bounds.risk_bound(study.oracle_risk, noise)
    ).all()
    for name, rate in study.metric("false_selection").items():
        bound = bounds.false_selection_bound(study.oracle_risk, noise, of_map=name == "map")
        assert bound.min() < 0.01
        assert (rate.value <= bound + 4 * rate.se).all()


def test_diagnostics_reference():
    actual = theory.diagnostics(pk.filters.Projection([2, 4, 8]), 1 / np.arange(1.0, 11))
    assert (actual.rho, actual.c1, actual.s, actual.m, actual.l) == pytest.approx(
        (0.9701425, 1, 16, 0.8967048, 10.5484268)
    )
    assert (actual.omega(2), actual.omega(0.5)) == pytest.approx((16, 0))


@pytest.mark.parametrize("power", [1.0, 1.5, 2.0])
def test_oracle_ratio_tends_to_one(power):
    k = np.arange(1.0, 2001)
    ratios = []
    for noise in (1e-2, 1e-5):
        best = theory.cutoff_risks(k**-power, noise, spectrum=k**-0.5).argmin() + 1
        family = pk.filters.Projection(np.unique(np.round(np.geomspace(best / 2 + 1, 2000, 50))))
        rules = {"selected": pk.rules.UnbiasedRisk(family)}
        study = pk.simulate(
            k**-power, noise, spectrum=k**-0.5, rules=rules, replications=1000, backend="numpy"
        )
        ratios.append(
            study.risk["selected"] / theory.oracle(k**-power, noise, family, spectrum=k**-0.5).risk
        )
    assert 0.98 < ratios[1] < min(ratios[0], 1.1)


def test_minimax_reference_of_section_6():
    best = theory.Earth().minimax(1e-3)
    assert (best.mu, best.risk) == pytest.approx((0.0194806393081, 5.55312274e-4))
    assert np.count_nonzero(best.filter) == 39
    assert np.sum((theory.Earth().weights * best.worst) ** 2) == pytest.approx(1)
    assert theory.Earth().gamma == pytest.approx(4 / 13)


def test_pinskers_filter_against_a_numerical_minimax():
    a = np.arange(1.0, 9) ** 1.5 / 2

    def compute_worst_risk(bias):
        return bias**2 + 0.2**2 * np.sum(np.maximum(1 - bias * a, 0) ** 2)

    best = optimize.minimize_scalar(compute_worst_risk, bounds=(0, 1), method="bounded")
    assert theory.Ellipsoid(1.5, radius=4).minimax(0.2, 8).risk == pytest.approx(best.fun)


@pytest.mark.parametrize(
    ("smoothness_class", "slope"),
    [
        (theory.Ellipsoid(2), 1.6),
        (theory.Hyperrectangle(2), 1.5),
        (theory.TailClass(3), 1.5),
        (theory.Ellipsoid(1, exponential=True), 1.94),
    ],
)
def test_rates(smoothness_class, slope):
    assert np.log10(smoothness_class.rate(1e-7) / smoothness_class.rate(1e-8)) == pytest.approx(
        slope, abs=0.01
    )
    assert 0.5 < smoothness_class.cutoff(1e-7) * 1e-14 / smoothness_class.rate(1e-7) < 1


def test_anisotropic_selection_approaches_the_minimax_risk():
    earth = theory.Earth(size=33)
    rng = np.random.default_rng(0)
    best = earth.minimax(1e-4)
    field = earth.field(best.worst)
    y = earth.coefficients(earth.observe(np.stack([field] * 200), 1e-4, rng))
    minimax_loss = np.mean((earth.field(best.filter * y / earth.spectrum) - field) ** 2)
    assert minimax_loss == pytest.approx(best.risk, rel=0.05)
    rule = pk.rules.UnbiasedRisk(
        pk.filters.Anisotropic((33, 33), np.geomspace(1.5, 30, 12), [1, 2])
    )
    fit = pk.shrink(y.reshape(200, -1), noise=1e-4, spectrum=earth.spectrum.ravel(), rule=rule)
    assert np.mean((earth.field(fit.estimate.reshape(y.shape)) - field) ** 2) < 2 * best.risk
