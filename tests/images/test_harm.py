"""`deconvolve` and `smooth` on signals that resemble noise, and on padded or saturated images."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data
from suite.photographs import make_gaussian_psf, simulate_image

import pinsker as pk

pytestmark = pytest.mark.filterwarnings("ignore:The noise cannot be:pinsker.DataWarning")

ROWS, COLUMNS = np.indices((72, 72))
PHOTOGRAPH = data.coffee()[110:182, 210:282, 1].astype(float)
IDENTITY = np.ones((1, 1))
PSF = make_gaussian_psf(1.3)
PATTERNS = {
    "grating": 100 + 40 * np.sin(1.1 * ROWS + 0.45 * COLUMNS),
    "chequerboard": 80.0 * ((ROWS // 2 + COLUMNS // 2) % 2),
    "rings": 100 + 40 * np.sin(1.1 * np.hypot(ROWS - 30, COLUMNS - 40)),
    "dots": 20 + 100.0 * ((ROWS % 7 == 0) & (COLUMNS % 7 == 0)),
}


def compute_error_ratio(fit, y, truth, mask=...):
    """Return the mean squared error of `fit` over that of `y`, within `mask`."""
    return np.mean((fit.estimate - truth)[mask] ** 2) / np.mean((y - truth)[mask] ** 2)


def compute_coverage(fit, truth, mask=...):
    lower, upper = fit.interval()
    return np.mean(((lower <= truth) & (truth <= upper))[mask])


def simulate_stars(psf, rng, count=10):
    """Return single-pixel stars on a background of 50, and their Poisson counts under `psf`."""
    scene = np.full((72, 72), 50.0)
    scene[tuple(rng.integers(10, 62, (2, count)))] += 10 ** rng.uniform(3, 4.5, count)
    truth, noiseless = simulate_image(scene, psf, 0.0)
    return truth, rng.poisson(noiseless).astype(float)


def simulate_highlights():
    """Return a photograph with two very bright sources, and its blurred image clipped at 255."""
    scene = 0.6 * PHOTOGRAPH
    scene[20:23, 25:28] = scene[48:50, 44:46] = 9000
    truth, y = simulate_image(scene, PSF, 1.5)
    return truth, np.minimum(y, 255)


@pytest.mark.parametrize("psf", [IDENTITY, make_gaussian_psf(0.7)], ids=["unblurred", "blurred"])
@pytest.mark.parametrize("name", PATTERNS)
def test_periodic_structure_is_signal(name, psf):
    truth, y = simulate_image(PATTERNS[name], psf, 1.0)
    fit = pk.deconvolve(y, psf)
    assert compute_error_ratio(fit, y, truth) < 0.7
    assert compute_coverage(fit, truth) > 0.85
    assert not fit.outliers.any()


def test_noise_is_measured_beside_a_grating():
    _, y = simulate_image(PATTERNS["grating"], IDENTITY, 1.0)
    fit = pk.smooth(y, axis=(0, 1))
    assert fit.noise.item() == pytest.approx(1, rel=0.2)
    assert fit.correlation.item() == 0


@pytest.mark.parametrize("boundary", ["extend", "periodic", "mirror"])
def test_blurred_tone_is_restored(boundary, rng):
    mode = {"extend": "wrap", "periodic": "wrap", "mirror": "reflect"}[boundary]
    truth = np.sin(1.2 * np.arange(600))
    psf = make_gaussian_psf(1.0).sum(axis=0)
    y = ndimage.convolve(truth, psf, mode=mode) + 0.02 * rng.normal(size=600)
    assert compute_error_ratio(pk.deconvolve(y, psf, boundary=boundary), y, truth) < 0.05


@pytest.mark.parametrize("kind", ["tone", "row banding"])
def test_interference_is_not_amplified(kind, rng):
    truth, y = simulate_image(PHOTOGRAPH, PSF, 1.0)
    rows, columns = np.indices(y.shape)
    tone = 10 * np.sin(2.6 * rows + 2.2 * columns)
    y = y + (tone if kind == "tone" else 3 * rng.normal(size=(len(y), 1)))
    assert compute_error_ratio(pk.deconvolve(y, PSF), y, truth) < 1


def test_lines_that_cross_the_zeros_of_the_psf_are_signal():
    psf = np.eye(9) / 9
    truth, y = simulate_image(data.brick()[:200, :200] / 255, psf, 0.003)
    assert compute_error_ratio(pk.deconvolve(y, psf), y, truth) < 0.2


@pytest.mark.parametrize("width", [0.6, 1.0])
def test_stationary_texture_is_kept_and_its_band_allows_for_noise(width, rng):
    texture = ndimage.gaussian_filter(rng.normal(size=(72, 72)), width)
    texture /= texture.std()
    y = texture + 0.05 * rng.normal(size=texture.shape)
    fit = pk.smooth(y, axis=(0, 1))
    assert compute_error_ratio(fit, y, texture) < 1.05
    assert compute_coverage(fit, texture) > 0.9
    assert compute_coverage(fit, 0 * texture) > 0.7


@pytest.mark.parametrize("level_count", [2, 4])
def test_matrix_code_is_not_white_noise(level_count, rng):
    code = 60.0 * rng.integers(level_count, size=(72, 72))
    y = code + rng.normal(size=code.shape)
    assert compute_error_ratio(pk.smooth(y, axis=(0, 1)), y, code) < 1.05


def test_sparse_counts_are_not_a_matrix_code(rng):
    rate = PHOTOGRAPH / 300
    y = rng.poisson(rate)
    assert compute_error_ratio(pk.smooth(y, axis=(0, 1)), y, rate) < 0.1


@pytest.mark.parametrize(
    "psf", [make_gaussian_psf(0.25), np.eye(9) / 9], ids=["undersampled", "streak"]
)
def test_stars_are_not_outliers(psf, rng):
    truth, y = simulate_stars(psf, rng)
    fit = pk.deconvolve(y, psf)
    assert not fit.outliers.any()
    assert fit.estimate[truth > 50].sum() == pytest.approx(truth[truth > 50].sum(), rel=0.15)
    assert compute_error_ratio(fit, y, truth) < 1


def test_hot_pixels_are_outliers_under_a_streak(rng):
    _, y = simulate_stars(np.eye(9) / 9, rng)
    y[[3, 3, 60], [30, 31, 4]] = 20_000
    outliers = pk.deconvolve(y, np.eye(9) / 9).outliers
    np.testing.assert_array_equal(outliers, y == 20_000)


def test_star_bands_cover_the_peaks(rng):
    truths, images = map(np.stack, zip(*(simulate_stars(PSF, rng) for _ in range(6)), strict=True))
    assert compute_coverage(pk.deconvolve(images, PSF), truths, truths > 50) > 0.85


@pytest.mark.parametrize("name", ["stars", "photograph"])
def test_transposing_the_data_transposes_the_fit(name, rng):
    y = simulate_stars(PSF, rng)[1] if name == "stars" else simulate_highlights()[1]
    y = y[:, :55].copy()
    y[[5, 40], [9, 3]] = 0
    fit = pk.deconvolve(y, PSF)
    transposed = pk.deconvolve(y.T, PSF)
    np.testing.assert_array_equal(transposed.outliers.T, fit.outliers)
    assert np.all(abs(transposed.estimate.T - fit.estimate) < 0.05 * fit.stderr)


@pytest.mark.parametrize("value", [0.0, 300.0])
@pytest.mark.parametrize("shape", ["letterbox", "aperture", "one pixel"])
def test_padding_is_masked_and_keeps_its_value(shape, value):
    truth, y = simulate_image(PHOTOGRAPH, PSF, 2.0)
    rows, columns = np.indices(y.shape)
    is_padding = {
        "letterbox": abs(rows - 31.5) > 25,
        "aperture": np.hypot(rows - 31.5, columns - 31.5) > 31,
        "one pixel": (rows == 0) | (columns == 63),
    }[shape]
    fit = pk.deconvolve(np.where(is_padding, value, y), PSF)
    masked = pk.deconvolve(np.where(is_padding, np.nan, y), PSF)
    np.testing.assert_array_equal(fit.outliers, is_padding)
    np.testing.assert_allclose(fit.estimate[is_padding], value)
    assert np.all(abs(fit.estimate - masked.estimate)[~is_padding] < 0.1 * fit.stderr[~is_padding])
    assert compute_error_ratio(fit, y, truth, ~is_padding) < 0.8


@pytest.mark.parametrize("psf", [PSF, np.full((5, 5), 1 / 25)], ids=["Gaussian", "box"])
def test_black_sky_is_not_padding(psf, rng):
    truth, _ = simulate_stars(IDENTITY, rng)
    y = rng.poisson(ndimage.convolve(truth - 50, psf))
    assert not pk.deconvolve(y, psf).outliers.any()


def test_saturation_may_be_detected_given_masked_or_disabled():
    truth, y = simulate_highlights()
    detected = pk.deconvolve(y, PSF)
    given = pk.deconvolve(y, PSF, saturation=255)
    masked = pk.deconvolve(np.where(y == 255, np.nan, y), PSF)
    disabled = pk.deconvolve(y, PSF, saturation=np.inf)
    np.testing.assert_allclose(given.estimate, detected.estimate)
    assert compute_error_ratio(detected, y, truth, y < 255) < 0.5
    assert compute_error_ratio(masked, y, truth, y < 255) < 0.5
    assert compute_error_ratio(disabled, y, truth, y < 255) > 1


@pytest.mark.parametrize("psf", [IDENTITY, PSF], ids=["unblurred", "blurred"])
def test_saturated_pixels_are_lower_bounds(psf):
    truth, y = simulate_image(200 * np.exp(-((ROWS - 36) ** 2 + (COLUMNS - 30) ** 2) / 200), psf, 1)
    fit = pk.deconvolve(np.minimum(y, 160), psf, saturation=160)
    assert ndimage.convolve(fit.estimate, psf)[y >= 160].min() > 158
    assert compute_error_ratio(fit, np.minimum(y, 160), truth, y >= 160) < 0.8


@pytest.mark.parametrize(
    ("saturation", "message"),
    [
        (np.nan, "`saturation` is NaN"),
        ([1.0, 2.0], "`saturation` has shape"),
        (-1.0, "masked or saturated"),
    ],
)
def test_invalid_saturation_raises(saturation, message):
    with pytest.raises(ValueError, match=message):
        pk.deconvolve(PHOTOGRAPH, PSF, saturation=saturation)
