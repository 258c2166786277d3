"""Each family of filters against its dense (K, d) matrix."""

import numpy as np
import pytest
from scipy import special

import pinsker as pk
from pinsker.filters import KeepOrKill, Landweber, Pinsker, Pooled, Projection, Ridge, Tikhonov

WIDTHS = np.array([0.5, 1.0, 8.0, 17.3, 64.0, 202.9, 1e4])
ORDERS = np.array([0.5, 2.0, 30.0])


def make_family_and_matrix(name, b):
    k = np.arange(1.0, len(b) + 1)
    powers = ((k / WIDTHS[:, None]) ** ORDERS[:, None, None]).reshape(-1, len(b))
    explicit = np.random.default_rng(0).uniform(-1, 1, (4, len(b)))
    return {
        "projection": (Projection(), np.tri(len(b))),
        "cutoffs": (Projection([2, 9, 999]), k <= np.array([[2], [9], [999]])),
        "pinsker": (Pinsker(WIDTHS, ORDERS), np.maximum(1 - powers, 0)),
        "tikhonov": (Tikhonov(WIDTHS, ORDERS), 1 / (1 + powers)),
        "ridge": (Ridge([0.01, 0.3]), b**2 / (b**2 + np.array([[0.01], [0.3]]) ** 2)),
        "explicit": (explicit, explicit),
        "interpolated tikhonov": (Tikhonov(WIDTHS, 8.0), 1 / (1 + (k / WIDTHS[:, None]) ** 8)),
        "landweber": (Landweber([1, 40], 0.5), 1 - (1 - 0.5 * b**2) ** np.array([[1], [40]])),
        "blocks": (
            KeepOrKill([1, 5, 40]),
            (k <= 1) | np.stack([k < 0, k <= 5, (k > 5) & (k <= 40), k <= 40]),
        ),
        "pooled": (Pooled(Projection([2]), explicit), np.vstack([k <= 2, explicit])),
    }[name]


for_each_family = pytest.mark.parametrize(
    "name",
    [
        "projection",
        "cutoffs",
        "pinsker",
        "tikhonov",
        "ridge",
        "explicit",
        "interpolated tikhonov",
        "landweber",
        "blocks",
        "pooled",
    ],
)


def compute_reference_risks(y, noise, b, filters):
    inverse = np.divide(1, b, where=b != 0, out=np.zeros_like(b))
    filters = filters.astype(float)
    penalty = 2 * (noise * inverse) ** 2 @ filters.T
    return (y * inverse) ** 2 @ (filters**2 - 2 * filters).T + penalty


@for_each_family
@pytest.mark.parametrize("noise_shape", [(), (203,), (5, 1), (5, 203)])
@pytest.mark.on_jax({"xp": "jax"})
def test_risk_matches_its_definition(xp, name, noise_shape):
    rng = np.random.default_rng(1)
    b = rng.choice([-1, 1], 203) / np.sqrt(np.arange(1, 204))
    b[7] = 0
    y = rng.normal(size=(5, 203))
    noise = rng.uniform(0.5, 1, noise_shape)
    family, filters = make_family_and_matrix(name, b)
    risks = xp(lambda y, noise: pk.risk_estimate(y, noise, family, spectrum=b), y, noise)
    np.testing.assert_allclose(risks, compute_reference_risks(y, noise, b, filters), 1e-9, 1e-9)


@for_each_family
@pytest.mark.parametrize("length", [1, 3, 64, 203])
def test_unbiased_risk_selects_the_minimum(name, length):
    b = 1 / np.sqrt(np.arange(1.0, length + 1))
    y = 30 * b**4 + 0.1 * np.random.default_rng(2).normal(size=(40, length))
    family, filters = make_family_and_matrix(name, b)
    best = filters[compute_reference_risks(y, 0.1, b, filters).argmin(axis=-1)]
    fit = pk.shrink(y, noise=0.1, spectrum=b, rule=pk.rules.UnbiasedRisk(family))
    np.testing.assert_allclose(fit.estimate, best * y / b, rtol=1e-7, atol=1e-10)
    np.testing.assert_allclose(fit.dof, best.sum(axis=-1), atol=1e-10)


@pytest.mark.parametrize("noise_shape", [(), (2, 9)])
@pytest.mark.on_jax({"xp": "jax-jit", "noise_shape": ()})
def test_padding_adds_nothing_to_the_risk(xp, noise_shape, rng):
    lengths = np.array([4, 9])
    y = np.where(np.arange(9) < lengths[:, None], rng.normal(size=(2, 9)), np.nan)
    noise = rng.uniform(0.5, 1, noise_shape)
    b = np.geomspace(1, 0.2, 9)
    family, filters = make_family_and_matrix("pinsker", b)
    actual = xp(lambda y, n: pk.risk_estimate(y, noise, family, spectrum=b, lengths=n), y, lengths)
    for row, n in enumerate(lengths):
        row_noise = np.broadcast_to(noise, y.shape)[row, :n]
        expected = compute_reference_risks(y[row, :n], row_noise, b[:n], filters[:, :n])
        np.testing.assert_allclose(actual[row], expected, atol=1e-10)


def test_risk_estimate_is_unbiased():
    k = np.arange(1.0, 204)
    theta = 1 / k
    b = k**-0.5
    y = b * theta + 0.02 * np.random.default_rng(3).normal(size=(20_000, 203))
    family, filters = make_family_and_matrix("pinsker", b)
    risks = pk.risk_estimate(y, 0.02, family, spectrum=b)
    expected = (1 - filters) ** 2 @ theta**2 + filters**2 @ (0.02 / b) ** 2 - theta @ theta
    standard_error = risks.std(axis=0) / np.sqrt(len(y))
    assert (abs(risks.mean(axis=0) - expected) <= 4 * standard_error + 1e-12).all()


@pytest.mark.parametrize("family", [Projection(), Pinsker(), Tikhonov(), Ridge()])
@pytest.mark.parametrize("decay", [0.0, 1.0])
def test_float32_selects_as_well_as_float64(family, decay):
    k = np.arange(1.0, 50_001)
    theta = 1e7 / k**3
    b = k**-decay
    y = (b * theta + np.random.default_rng(4).normal(size=(4, k.size))).astype("f4")

    def compute_loss(y):
        fit = pk.shrink(y, noise=1.0, spectrum=b, rule=pk.rules.UnbiasedRisk(family))
        # The first coordinates are so large that their rounding error exceeds the noise.
        return np.sum((fit.estimate - theta)[:, 3:] ** 2)

    assert compute_loss(y) < 1.02 * compute_loss(y.astype(float))


@for_each_family
def test_exact_risks_and_averages(name):
    b = 1 / np.sqrt(np.arange(1.0, 204))
    family, filters = make_family_and_matrix(name, b)
    theta = b**3
    expected = (1 - filters) ** 2 @ theta**2 + filters**2 @ (0.01 / b) ** 2
    np.testing.assert_allclose(pk.theory.filter_risks(theta, 0.01, family, spectrum=b), expected)
    np.testing.assert_allclose(
        pk.theory.oracle(theta, 0.01, family, spectrum=b).filter,
        filters[expected.argmin()],
        atol=1e-12,
    )
    y = b * theta + 0.01 * np.random.default_rng(5).normal(size=203)
    weights = special.softmax(-compute_reference_risks(y, 0.01, b, filters) / (8 * 0.01**2 * 203))
    fit = pk.shrink(y, noise=0.01, spectrum=b, rule=pk.rules.ExponentialWeights(family))
    np.testing.assert_allclose(fit.estimate, weights @ filters * y / b, atol=1e-10)


def test_interpolated_tikhonov_sums_keep_the_working_precision():
    k = np.arange(1.0, 5001)
    widths = np.geomspace(2, 9000, 64)
    y = np.random.default_rng(6).normal(size=5000) / k
    filters = 1 / (1 + (k / widths[:, None]) ** 8)
    risks = pk.risk_estimate(y, 1e-3, Tikhonov(widths, 8), spectrum=1 / k)
    np.testing.assert_allclose(risks, compute_reference_risks(y, 1e-3, 1 / k, filters), rtol=1e-12)


def test_keep_or_kill_supports_any_number_of_blocks():
    y = np.random.default_rng(7).normal(size=300) * 2
    family = KeepOrKill(np.arange(1, 301))
    fit = pk.shrink(y, noise=1, rule=pk.rules.UnbiasedRisk(family))
    np.testing.assert_allclose(fit.estimate[1:], (y * (y**2 > 2))[1:])
    with pytest.raises(ValueError, match="too many to enumerate"):
        pk.risk_estimate(y, 1, family)


@pytest.mark.parametrize("shape", [(41, 41), (6, 70)])
@pytest.mark.on_jax({"xp": "jax"})
def test_anisotropic_filters_on_complex_coefficients(xp, shape):
    widths = np.array([2.5, 9.0, 17.0, 100.0])
    orders = np.array([1.0, 1.7])
    rng = np.random.default_rng(8)
    u, v = (
        (abs(np.arange(n) - n // 2) / widths[:, None, None]) ** (2 * orders[:, None]) for n in shape
    )
    t = u.reshape(8, 1, -1, 1) + v.reshape(1, 8, 1, -1)
    filters = np.maximum(1 - np.sqrt(t), 0).reshape(64, -1)
    b = rng.uniform(0.5, 1, t[0, 0].size) * np.exp(1j * rng.normal(size=t[0, 0].size))
    y = 30 * filters[10] + rng.normal(size=(2, b.size)) + 1j * rng.normal(size=(2, b.size))
    family = pk.filters.Anisotropic(shape, widths, orders)
    rule = pk.rules.UnbiasedRisk(family)
    risks, fit = xp(
        lambda y: (
            pk.risk_estimate(y, 1.4, family, spectrum=b),
            pk.shrink(y, noise=1.4, spectrum=b, rule=rule),
        ),
        y,
    )
    expected = compute_reference_risks(abs(y), 1.4, abs(b), filters)
    np.testing.assert_allclose(risks, expected, rtol=1e-9)
    np.testing.assert_allclose(fit.estimate, filters[expected.argmin(axis=-1)] * y / b, atol=1e-9)


@pytest.mark.parametrize(("noise", "filter_count"), [(1e-2, 1024), (1e-3, 21_904), (1e-4, 166_464)])
def test_size_of_the_papers_grid(noise, filter_count):
    family = pk.filters.Anisotropic.grid((3, 3), noise)
    assert (len(family.widths) * len(family.orders)) ** 2 == filter_count


def test_choice_at_the_edge_sets_the_status():
    y = np.array([[9.0, 9, 9, 9, 9], [9, 9, 9, 0, 0]])
    fit = pk.shrink(y, noise=1, rule=pk.rules.UnbiasedRisk(Projection([2, 3, 4])))
    assert fit.choice.tolist() == [4, 3]
    assert fit.status.tolist() == [pk.Status.EDGE, 0]
