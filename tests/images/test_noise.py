"""The noise models of `deconvolve`, its masks and weights, and `smooth` on grids."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import restoration
from suite.photographs import (
    NOISES,
    SCENES,
    compute_psnr,
    make_gaussian_psf,
    make_star_field,
    simulate_image,
)

import pinsker as pk

PSF = make_gaussian_psf(1.5)
TRUTH, NOISELESS = simulate_image(SCENES["astronaut"]()[30:190, 150:310], PSF, 0.0)


@pytest.mark.parametrize("kind", NOISES)
def test_each_noise_model_is_estimated_and_error_is_reduced(kind, rng):
    y = NOISES[kind](NOISELESS, rng)
    fit = pk.deconvolve(y, PSF)
    is_inlier = abs(y - NOISELESS) < 0.5
    assert compute_psnr(fit.estimate, TRUTH) > compute_psnr(y[is_inlier], TRUTH[is_inlier]) + 1
    assert fit.noise.item() == pytest.approx(np.std((y - NOISELESS)[is_inlier]), rel=0.35)
    assert np.mean(abs(fit.estimate - TRUTH) < 1.96 * fit.stderr) > 0.88
    np.testing.assert_array_equal(fit.outliers, ~is_inlier)
    if kind != "JPEG":
        errors = np.where(is_inlier, y - NOISELESS, 0)
        assert fit.correlation.item() == pytest.approx(
            np.mean(errors[1:] * errors[:-1]) / errors.var(), abs=0.1
        )


def test_two_bright_stars_do_not_ring(rng):
    x = np.full((72, 72), 100.0)
    x[20, 20] = x[45, 50] = 100_100
    fit = pk.deconvolve(
        rng.poisson(ndimage.convolve(x, make_gaussian_psf(2.0))), make_gaussian_psf(2.0)
    )
    assert fit.estimate.min() > 90
    for star in (np.s_[16:25, 16:25], np.s_[41:50, 46:55]):
        assert (fit.estimate[star] - 100).sum() == pytest.approx(1e5, rel=0.15)
    assert not fit.outliers.any()


def test_stars_outperform_richardson_lucy_with_oracle_stopping():
    rng = np.random.default_rng(2115850974)
    truth, noiseless = simulate_image(make_star_field(128, rng), PSF, 0.0)
    y = NOISES["photons"](noiseless, rng)
    baselines = (
        restoration.richardson_lucy(y, PSF, steps, clip=False) for steps in (5, 15, 50, 150)
    )
    interior = np.s_[10:-10, 10:-10]
    best = max(compute_psnr(result[interior], truth[interior]) for result in baselines)
    assert compute_psnr(pk.deconvolve(y, PSF).estimate[interior], truth[interior]) > best


def test_family_and_robust_override_the_noise_model(rng):
    truth, noiseless = simulate_image(SCENES["camera"]()[60:200, 160:300], PSF, 0.0)
    y = rng.poisson(200 * noiseless)

    def compute_stderr_ratio(**options):
        stderr = pk.deconvolve(y, PSF, **options).stderr
        return np.median(stderr[truth > 0.75]) / np.median(stderr[truth < 0.1])

    # The noise's standard deviations differ about threefold.
    assert min(
        compute_stderr_ratio(), compute_stderr_ratio(family="poisson")
    ) > 2 * compute_stderr_ratio(family="normal")
    hot = NOISES["hot pixels"](noiseless, rng)
    assert not pk.deconvolve(hot, PSF, robust=False).outliers.any()
    assert pk.deconvolve(hot, PSF, robust=True, rule=pk.rules.Evidence()).outliers.sum() > 10


def test_salt_and_pepper_noise_is_removed_without_blur(rng):
    y = TRUTH + 0.03 * rng.normal(size=TRUTH.shape)
    corrupted = np.choose(rng.choice(3, y.shape, p=[0.96, 0.02, 0.02]), [y, 0.0, 1.2])
    plain, robust = (
        compute_psnr(pk.smooth(v, axis=(0, 1)).estimate, TRUTH) for v in (y, corrupted)
    )
    assert robust > plain - 1.5


@pytest.mark.parametrize("boundary", ["extend", "periodic", "mirror"])
def test_nan_masks_and_tiny_weights_agree(boundary, rng):
    y = NOISES["white"](NOISELESS, rng)[:60, :70]
    missing = rng.uniform(size=(60, 70)) < 0.2
    missing[20:26, 30:40] = True
    with_nan = pk.deconvolve(np.where(missing, np.nan, y), PSF, boundary=boundary)
    for data, weights in [
        (np.ma.array(y, mask=missing), None),
        (np.where(missing, np.inf, y), ~missing),
    ]:
        fit = pk.deconvolve(data, PSF, weights=weights, boundary=boundary)
        np.testing.assert_allclose(fit.estimate, with_nan.estimate)
    downweighted = pk.deconvolve(
        y + missing, PSF, weights=np.where(missing, 1e-9, 1), boundary=boundary
    )
    assert np.mean(abs(downweighted.estimate - with_nan.estimate) < with_nan.stderr) > 0.99


@pytest.mark.parametrize("noise", [0.0, 1e-4])
def test_holes_in_nearly_noiseless_data_are_imputed(noise, rng):
    missing = rng.uniform(size=NOISELESS.shape) < 0.1
    y = np.where(missing, np.nan, NOISELESS + noise * rng.normal(size=NOISELESS.shape))
    fit = pk.deconvolve(y, PSF, noise=np.where(missing, np.nan, noise))
    assert compute_psnr(fit.estimate, TRUTH) > compute_psnr(NOISELESS, TRUTH) + 8


def test_per_pixel_noise_reduces_error(rng):
    noise = np.where(rng.uniform(size=NOISELESS.shape) < 0.3, 0.1, 0.005)
    y = NOISELESS + noise * rng.normal(size=NOISELESS.shape)
    given = pk.deconvolve(y, PSF, noise=noise)
    weighted = pk.deconvolve(y, PSF, weights=noise**-2)
    np.testing.assert_allclose(given.noise, noise)
    assert weighted.noise.item() == pytest.approx(1, rel=0.2)
    unweighted = compute_psnr(pk.deconvolve(y, PSF, robust=False).estimate, TRUTH)
    assert (
        min(compute_psnr(result.estimate, TRUTH) for result in (given, weighted)) > unweighted + 2
    )


def test_all_nan_image_does_not_affect_its_batch(rng):
    y = NOISES["white"](NOISELESS, rng)[:40, :40]
    with pytest.warns(pk.DataWarning, match="1 of the images have too few values"):
        fit = pk.deconvolve(np.stack([y, np.nan * y]), PSF)
    assert list(fit.status) == [0, pk.Status.BAD_DATA]
    np.testing.assert_allclose(fit.estimate[0], pk.deconvolve(y, PSF).estimate, atol=1e-7)


def test_torch_gradient_through_estimated_noise_matches_finite_difference(rng):
    torch = pytest.importorskip("torch")
    y = NOISES["hot pixels"](NOISES["grain"](NOISELESS[40:100, 40:100], rng), rng)
    y[5, 5] = np.nan
    step = rng.normal(size=y.shape)

    def compute_loss(y):
        fit = pk.deconvolve(y, PSF)
        return (fit.estimate[:30] ** 2).sum() + fit.stderr.sum()

    derivative = (torch.func.grad(compute_loss)(torch.tensor(y)).numpy() * step).sum()
    assert derivative == pytest.approx(
        (compute_loss(y + 1e-8 * step) - compute_loss(y - 1e-8 * step)) / 2e-8, rel=1e-3
    )


def test_denoising_outperforms_non_local_means(rng):
    truth = SCENES["astronaut"]()[:256, 100:356]
    y = truth + 0.1 * rng.normal(size=truth.shape)
    baseline = restoration.denoise_nl_means(y, 5, 6, h=0.08, sigma=0.1)
    assert compute_psnr(pk.smooth(y, axis=(0, 1)).estimate, truth) > compute_psnr(baseline, truth)


@pytest.mark.parametrize("missing_fraction", [0.0, 0.5, 0.85])
@pytest.mark.parametrize("shape", [(100, 110), (24, 26, 28)])
def test_field_with_holes_outperforms_normalised_convolution(shape, missing_fraction, rng):
    truth = ndimage.gaussian_filter(rng.normal(size=shape), 4)
    truth /= truth.std()
    missing = rng.uniform(size=shape) < missing_fraction
    y = np.where(missing, np.nan, truth + 0.1 * rng.normal(size=shape))
    fit = pk.smooth(y, axis=tuple(range(len(shape))))
    sums = [
        [ndimage.gaussian_filter(v, w) for v in (np.nan_to_num(y), 1.0 - missing)]
        for w in (1, 1.5, 2, 3)
    ]
    assert compute_psnr(fit.estimate, truth) > max(
        compute_psnr(a / (b + 1e-12), truth) for a, b in sums
    )
    assert fit.noise.item() == pytest.approx(0.1, rel=0.3)
    assert np.mean(abs(fit.estimate - truth) < 1.96 * fit.stderr) > 0.85


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"derivative": 1}, "`derivative` is for curves"),
        ({"x": np.arange(150)}, "`x` is for curves"),
        ({"family": "binomial"}, "is for curves"),
        ({"axis": (0, -2)}, "pass different axes"),
        ({"axis": (0, 2)}, "pass different axes"),
    ],
)
def test_grid_rejects_curve_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        pk.smooth(NOISELESS, **{"axis": (0, 1)} | arguments)
