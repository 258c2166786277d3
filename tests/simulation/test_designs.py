"""Studies with priors, spectra, matrices, curves and images, and what they report."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import fft, ndimage, stats

import pinsker as pk

K = np.arange(1.0, 41)
MAP = {"map": pk.rules.Map()}
on_both_backends = pytest.mark.parametrize("backend", ["jax", "numpy"])


def draw_normal(source, shape):
    return (
        jax.random.normal(source, shape)
        if isinstance(source, jax.Array)
        else source.normal(size=shape)
    )


def estimate_bayes(y, noise):
    """Return the posterior mean and band for θ_k ~ N(0, 1/k²)."""
    shrinkage = 1 / (1 + (K * noise) ** 2)
    half_width = stats.norm.ppf(0.975) * noise * shrinkage**0.5
    return shrinkage * y, shrinkage * y - half_width, shrinkage * y + half_width


@on_both_backends
def test_a_random_theta_gives_the_bayes_risk_and_exact_bands(backend, tmp_path):
    metrics = ["coverage", "coverage_by_coordinate", "width", "ball"]
    study = pk.simulate(
        lambda source: draw_normal(source, (40,)) / K, 0.1,
        rules={"bayes": estimate_bayes}, metrics=metrics,
        losses={"first": lambda estimate, theta: abs(estimate - theta)[0]}, oracle="ideal",
        replications=4000, backend=backend,
    )  # fmt: skip
    variances = 0.01 / (1 + 0.01 * K**2)
    assert abs(study.risk["bayes"] - variances.sum()) < 3.5 * study.risk_se["bayes"]
    assert study.oracle_risk == pytest.approx(variances.sum(), rel=0.01)
    actual = {name: study.metric(name)["bayes"].value for name in [*metrics, "first"]}
    assert [actual["coverage"], actual["ball"]] == pytest.approx([0.95, 0.95], abs=0.012)
    np.testing.assert_allclose(actual["coverage_by_coordinate"], np.full(40, 0.95), atol=0.015)
    assert actual["width"] == pytest.approx(2 * 1.959964 * np.sqrt(variances).mean())
    assert actual["first"] == pytest.approx(np.sqrt(2 / np.pi * variances[0]), rel=0.05)

    error = estimate_bayes(study.data(3210), 0.1)[0] - study.signals(3210)
    assert error @ error == pytest.approx(study.loss["bayes"][3210])
    study.save(tmp_path / "study")
    loaded = pk.Study.load(tmp_path / "study")
    assert loaded.to_xarray().identical(study.to_xarray())
    with pytest.raises(ValueError, match="cannot hold the function"):
        loaded.data(0)


def test_standard_errors_match_the_spread_over_seeds():
    options = {"rules": MAP, "replications": 200, "backend": "numpy"}
    studies = [
        pk.simulate(lambda rng: rng.normal(size=40) / K, [[0.2], [0.1], [0.05]], seed=s, **options)
        for s in range(60)
    ]
    risks = np.array([(s.risk["map"], s.risk_se["map"]) for s in studies])
    rates = np.array([s.rates()["map"][:2] for s in studies])
    for actual in (risks, rates):
        # The standard deviation of 60 values has a relative standard error of 1 / √118.
        spread = actual[:, 0].std(axis=0)
        np.testing.assert_allclose(spread, actual[:, 1].mean(axis=0), rtol=2.7 / 118**0.5)


def test_spectra_are_an_axis_of_the_grid(tmp_path):
    k = np.arange(1.0, 4001)
    levels = np.array([3e-2, 1e-2, 3e-3])
    signals = {"power": 1 / k, "exponential": 0.9**k}
    spectra = {"direct": k**0, "mild": k**-0.5}
    options = {"rules": MAP, "replications": 200, "backend": "numpy", "metrics": ["status"]}
    study = pk.simulate(signals, levels[:, None, None], spectrum=spectra, **options)
    single_case = pk.simulate(1 / k, 3e-3, spectrum=k**-0.5, **options)
    study.save(tmp_path / "study")
    data = pk.Study.load(tmp_path / "study").to_xarray()
    assert data.risk.dims == ("spectrum", "noise", "signal", "rule")
    cell = data.sel(spectrum="mild", noise=3e-3, signal="power", rule="map")
    assert cell.risk == single_case.risk["map"]
    assert cell.loss_quantile.sel(quantile=0.95) == np.quantile(single_case.loss["map"], 0.95)
    assert {"spectrum", "quantile_0.05", "status_edge"} <= set(study.to_pandas())
    rate = study.rates()["map"]
    np.testing.assert_allclose(rate.theory, [[1, np.nan], [2 / 3, np.nan]])
    np.testing.assert_allclose([rate.value[:, 0], rate.oracle[:, 0]], [[1, 2 / 3]] * 2, atol=0.1)
    assert [ax.get_title().strip() for ax in pk.plot.study(study).axes][1] == "exponential, direct"
    with pytest.raises(ValueError, match="several levels"):
        single_case.rates()


def test_a_family_as_the_oracle_and_counts_of_statuses():
    family = pk.filters.Pinsker()
    rules = {"map": pk.rules.Map(), "bare": lambda y, noise: y}
    study = pk.simulate(
        K**0, 0.01, rules=rules, oracle=family, metrics=["status"], backend="numpy", replications=50
    )
    assert study.oracle_risk == pk.theory.oracle(K**0, 0.01, family).risk
    assert study.status_counts["EDGE"]["map"] == 50
    assert study.status_counts["NOISE_REPLACED"]["map"] == 0
    assert np.isnan(study.status_counts["EDGE"]["bare"])


A = np.tri(30, 40) / 10
X = np.random.default_rng(0).permutation(K)
PSF = np.outer([1, 2, 1], [1, 6, 3]) / 40
IMAGE = np.add.outer(np.sin(K[:12] / 2), K[:14] > 7)
DESIGNS = {
    "matrix": (np.sin(K / 9), A, lambda y, s: pk.solve(A, y, noise=s)),
    "x": (np.sin(X / 9), X, lambda y, s: pk.smooth(y, x=X, noise=s)),
    "psf": (IMAGE, PSF, lambda y, s: pk.deconvolve(y, PSF, noise=s, boundary="periodic")),
}


@pytest.mark.parametrize("kind", DESIGNS)
def test_a_study_of_each_entry_point(kind, tmp_path):
    theta, values, fit = DESIGNS[kind]
    options = {
        "rules": {"default": None, "own": fit},
        "metrics": ["coverage", "choice"],
        kind: values,
    }
    study = pk.simulate(
        {"a": theta, "b": -theta}, 0.05, replications=20, checkpoint=tmp_path / "s", **options
    )
    np.testing.assert_allclose(study.loss["default"], study.loss["own"], rtol=1e-6)
    y = pk.Study.load(tmp_path / "s").data(7)[0]
    assert np.sum((fit(y, 0.05).estimate - theta) ** 2) == pytest.approx(study.loss["own"][0, 7])
    noiseless = {
        "matrix": lambda: A @ theta,
        "x": lambda: theta,
        "psf": lambda: ndimage.convolve(theta, PSF, mode="wrap"),
    }
    assert np.std(y - noiseless[kind]()) == pytest.approx(0.05, rel=2.3 / np.sqrt(2 * y.size))
    with pytest.raises(ValueError, match="different matrix, x or psf"):
        pk.simulate(
            {"a": theta, "b": -theta},
            0.05,
            replications=20,
            checkpoint=tmp_path / "s",
            **options | {kind: 2 * values},
        )


@pytest.mark.parametrize("kind", DESIGNS)
def test_the_ideal_filter_of_each_design(kind):
    theta, values, _ = DESIGNS[kind]
    if kind == "matrix":
        squares, vectors = np.linalg.eigh(A.T @ A)
        energies = (theta @ vectors) ** 2
    elif kind == "x":
        squares, energies = 1, fft.dct(theta[np.argsort(X)], norm="ortho") ** 2
    else:
        squares, energies = (
            abs(fft.fft2(PSF, theta.shape)) ** 2,
            abs(fft.fft2(theta, norm="ortho")) ** 2,
        )
    study = pk.simulate(theta, 0.05, oracle="ideal", replications=2, **{kind: values})
    assert study.oracle_risk == pytest.approx(np.sum(energies / (1 + squares * energies / 0.05**2)))


THRESHOLD = 3.0


def apply_hard_threshold(y, noise):
    return y * (abs(y) > THRESHOLD * noise)


def test_a_changed_global_is_detected(monkeypatch, tmp_path):
    rule = pk.rules.Custom(lambda squares, variance: squares > THRESHOLD**2 * variance)

    def compute_results(backend):
        study = pk.simulate(
            1 / K,
            0.1,
            rules={"f": apply_hard_threshold, "rule": rule},
            replications=2000,
            backend=backend,
        )
        return *study.risk.values(), float(pk.shrink(jnp.asarray(1 / K), noise=0.1, rule=rule).dof)

    before = compute_results("jax")
    monkeypatch.setitem(globals(), "THRESHOLD", 1.3)
    assert compute_results("jax") == pytest.approx(compute_results("numpy"), rel=0.03)
    assert all(
        abs(new / old - 1) > 0.1 for new, old in zip(compute_results("jax"), before, strict=True)
    )


def test_a_checkpoint_refuses_a_threshold_that_changes_no_reference_loss(monkeypatch, tmp_path):
    options = {
        "rules": {"f": apply_hard_threshold},
        "backend": "numpy",
        "checkpoint": tmp_path / "s",
    }
    first = pk.simulate([9.0, 0.0], 1.0, **options)
    assert pk.simulate([9.0, 0.0], 1.0, **options).risk == first.risk
    monkeypatch.setitem(globals(), "THRESHOLD", 3.5)
    with pytest.raises(ValueError, match="different functions"):
        pk.simulate([9.0, 0.0], 1.0, **options)


def test_results_do_not_depend_on_jax_options_or_units():
    theta = 1 / np.arange(1, 1025, dtype="f4")
    plain = pk.simulate(theta, 0.1, rules=MAP, replications=50)
    with jax.threefry_partitionable(False), jax.set_mesh(jax.make_mesh((1,), ("rows",))):
        rescaled = pk.simulate(
            theta * np.float32(2.0**-76), 0.1 * 2.0**-76, rules=MAP, replications=50
        )
    np.testing.assert_allclose(rescaled.loss["map"] * 4.0**76, plain.loss["map"], rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"matrix": A, "x": X}, "pass only one"),
        ({"matrix": A.T}, "does not fit"),
        ({"x": X, "backend": "jax"}, "must be one of numpy"),
        ({"x": X, "metrics": ["false_selection"]}, "needs a fixed θ"),
        ({"theta": lambda rng: rng.normal()}, "return one signal"),
        ({"spectrum": {"short": K[:5]}}, "`spectrum` has shape"),
        ({"oracle": "best"}, "`oracle` cannot be"),
        ({"losses": {"risk": max}}, "rename that key"),
        ({"losses": {"all": np.subtract}}, "return a number"),
        ({"rules": {"default": None}}, "must be a rule"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pk.simulate(**{"theta": 1 / K, "backend": "numpy", "replications": 4} | arguments)
