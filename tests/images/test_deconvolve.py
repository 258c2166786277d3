"""`deconvolve`, against dense algebra, scikit-image, and common input formats."""

import numpy as np
import pytest
from scipy import linalg, ndimage, signal
from skimage import data
from suite.photographs import (
    BLURS,
    SCENES,
    compute_psnr,
    make_motion_psf,
    restore_with_mirrored_wiener,
    simulate_image,
)

import pinsker as pk
from pinsker._images import refinement
from pinsker._images.fourier import FourierBasis, WienerFilter
from pinsker._images.imputation import Imputer
from pinsker._images.padding import crop_to_frame, pad_with_cosine_blend
from pinsker._images.toeplitz import ToeplitzInverse

RNG = np.random.default_rng(0)
SCENE = SCENES["camera"]()[::4, ::4][:127, :121]
ASYMMETRIC_PSF = RNG.uniform(size=(4, 4))
TRUTH, BLURRED = simulate_image(SCENE, BLURS["box"], 0.005)


def test_toeplitz_inverse_matches_dense_solve():
    columns = np.fft.ifft(RNG.uniform(0.01, 1, (3, 40)))[:, :9]
    values = RNG.normal(size=(3, 9)) + 1j * RNG.normal(size=(3, 9))
    expected = [linalg.solve(linalg.toeplitz(c), v) for c, v in zip(columns, values, strict=True)]
    np.testing.assert_allclose(ToeplitzInverse(columns)(values), expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_imputed_data_give_the_posterior_mean_of_the_cropped_problem(weighted, rng):
    frame = (9, 8)
    shape = (14, 15)
    basis = FourierBasis(shape, ASYMMETRIC_PSF / 8)
    y = rng.normal(size=(1, *frame))
    pixel_weights = rng.choice([0, 0.3, 1, 1], y.shape) if weighted else np.ones_like(y)
    wiener = WienerFilter(basis, 50 / (0.1 + basis.squared_frequency), 1.0)
    imputer = Imputer(wiener, y, pixel_weights if weighted else None)
    imputed = imputer.impute(
        pad_with_cosine_blend(y, shape), 1e-7 + 0 * y[:, :1, :1], max_steps=200
    )

    pixels = np.eye(210).reshape(210, *shape)
    is_observed = pixel_weights.ravel() > 0
    covariance = basis.filter(pixels, wiener.scene_spectrum).reshape(210, 210)
    A = crop_to_frame(basis.filter(pixels, basis.transfer), frame).reshape(210, -1).T[is_observed]
    noise = np.diag(1 / pixel_weights.ravel()[is_observed])
    expected = (
        covariance @ A.T @ np.linalg.solve(A @ covariance @ A.T + noise, y.ravel()[is_observed])
    )
    np.testing.assert_allclose(
        basis.filter(imputed, wiener.compute_gain()).ravel(), expected, atol=1e-6
    )


@pytest.mark.parametrize("blur", BLURS)
@pytest.mark.parametrize("noise", [0.003, 0.02])
def test_photographs_outperform_unsupervised_wiener(blur, noise):
    truth, y = simulate_image(SCENES["astronaut"]()[30:200, 140:310], BLURS[blur], noise)
    fit = pk.deconvolve(y, BLURS[blur])
    baseline = max(
        compute_psnr(restore_with_mirrored_wiener(y, BLURS[blur]), truth), compute_psnr(y, truth)
    )
    assert compute_psnr(fit.estimate, truth) > baseline + 1
    assert fit.noise == pytest.approx(noise, rel=0.15)
    assert 0.88 < np.mean(abs(fit.estimate - truth) < 1.96 * fit.stderr) < 0.995


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("blur", BLURS)
@pytest.mark.filterwarnings("ignore::pinsker.DataWarning")
def test_noiseless_zero_boundary_convolution_is_inverted(blur, dtype):
    y = signal.convolve(SCENE, BLURS[blur], "same").astype(dtype)
    assert compute_psnr(pk.deconvolve(y, BLURS[blur]).estimate, SCENE) > compute_psnr(y, SCENE) + 3


@pytest.mark.parametrize("shape", [(33,), (33, 41), (13, 16, 15)])
@pytest.mark.parametrize("boundary", ["extend", "periodic", "mirror"])
def test_even_asymmetric_psf_is_inverted(shape, boundary):
    psf = np.random.default_rng(1).uniform(size=(4,) * len(shape))
    impulse = np.zeros(shape)
    impulse[(6,) * len(shape)] = 1
    fit = pk.deconvolve(signal.convolve(impulse, psf, "same"), psf, noise=1e-7, boundary=boundary)
    np.testing.assert_allclose(fit.estimate, impulse, atol=1e-5 if boundary == "periodic" else 0.02)


@pytest.mark.parametrize(("boundary", "mode"), [("periodic", "wrap"), ("mirror", "reflect")])
def test_known_boundary_reduces_error(boundary, mode):
    y = ndimage.convolve(SCENE, BLURS["box"], mode=mode) + 1e-4 * RNG.normal(size=SCENE.shape)
    known, default = (
        pk.deconvolve(y, BLURS["box"], boundary=b, rule=pk.rules.Evidence())
        for b in (boundary, "extend")
    )
    assert compute_psnr(known.estimate, SCENE) > compute_psnr(default.estimate, SCENE) + 2


@pytest.mark.on_jax({"xp": "jax"})
def test_backends_agree_in_two_dimensions(xp):
    _, y = simulate_image(SCENE[30:60, 40:67], ASYMMETRIC_PSF, 0.1)
    for actual, expected in zip(
        xp(pk.deconvolve, y, ASYMMETRIC_PSF), pk.deconvolve(y, ASYMMETRIC_PSF), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


def test_torch_gradient_at_symmetric_psf_includes_antisymmetric_component():
    torch = pytest.importorskip("torch")
    psf = BLURS["box"]
    direction = np.outer(np.arange(7) - 3, np.ones(7)) / 49

    def compute_loss(psf):
        return (pk.deconvolve(BLURRED[:40, 30:70], psf).estimate[:20] ** 2).sum()

    derivative = (torch.func.grad(compute_loss)(torch.tensor(psf)).numpy() * direction).sum()
    assert derivative == pytest.approx(
        (compute_loss(psf + 1e-7 * direction) - compute_loss(psf - 1e-7 * direction)) / 2e-7, 1e-4
    )


def test_uint8_colour_channels_are_fitted_independently():
    psf = BLURS["box"]
    scene = data.astronaut()[40:120, 170:240]
    y = ndimage.convolve(scene, psf[..., None])
    fit = pk.deconvolve(y, psf)
    assert (fit.estimate.shape, fit.noise.shape, fit.choice.shape) == (y.shape, (1, 1, 3), (3,))
    assert compute_psnr(fit.estimate, scene) > compute_psnr(y.astype(float), scene) + 3
    green = pk.deconvolve(y[..., 1].astype(float), psf).estimate
    others = [
        fit.estimate[..., 1],
        pk.deconvolve(y, psf[..., None]).estimate[..., 1],
        pk.deconvolve(y, psf, noise=fit.noise).estimate[..., 1],
        pk.deconvolve(np.stack([y, 0 * y]), psf).estimate[0, ..., 1],
        pk.deconvolve(np.moveaxis(y, -1, 0), psf).estimate[1],
        pk.deconvolve(np.moveaxis(y, -1, 1), psf, axes=(0, 2)).estimate[:, 1],
    ]
    for other, tolerance in zip(others, [1e-7, 1e-7, 0.5, 1e-7, 1e-7, 1e-7], strict=True):
        np.testing.assert_allclose(other, green, atol=tolerance)


@pytest.mark.parametrize("width", [1, 3, 6])
def test_dct_shrinkage_does_not_degrade_gaussian_field(width, rng, monkeypatch):
    scene = ndimage.gaussian_filter(rng.normal(size=(120, 120)), width)
    truth, y = simulate_image(scene, BLURS["Gaussian"], 0.003)
    default = pk.deconvolve(y, BLURS["Gaussian"])
    monkeypatch.setattr(refinement, "fit_dct_shrinkage", lambda wiener, problem, linear: linear())
    linear = pk.deconvolve(y, BLURS["Gaussian"])
    assert compute_psnr(default.estimate, truth) > compute_psnr(linear.estimate, truth) - 0.01


def test_understated_noise_is_replaced_and_correct_noise_is_kept():
    right = pk.deconvolve(BLURRED, BLURS["box"], noise=0.005)
    with pytest.warns(pk.DataWarning, match="so it was raised"):
        low = pk.deconvolve(BLURRED, BLURS["box"], noise=0.0005)
    assert (right.noise, right.status, low.status) == (0.005, 0, pk.Status.NOISE_REPLACED)
    assert compute_psnr(low.estimate, TRUTH) == pytest.approx(
        compute_psnr(right.estimate, TRUTH), abs=0.2
    )


def test_white_noise_under_no_blur_is_undetermined(rng):
    with pytest.warns(pk.DataWarning, match="noise cannot be told from the signal"):
        fit = pk.deconvolve(rng.normal(size=(30, 30)), [[1.0]])
    assert np.mean(abs(fit.estimate) < 1.96 * fit.stderr) > 0.8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"psf": np.zeros((3, 3))}, "`psf` is all zeros"),
        ({"psf": np.full((3, 3), np.nan)}, "`psf` holds NaN"),
        ({"origin": (7, 0)}, "pass an index into `psf`"),
        ({"origin": (1, 2, 3)}, "pass an index into `psf`"),
        ({"family": "binomial"}, "`family` is 'binomial'"),
        ({"nonnegative": 1.5}, "pass True, False or None"),
        ({"weights": -1.0}, "`weights` must be zero or positive"),
        ({"weights": 0.0}, "masked nearly everywhere"),
        ({"psf": np.ones((3, 3, 3))}, "`psf` has shape"),
        ({"psf": None}, "`psf` must be"),
        ({"y": np.nan * BLURRED}, "`y` holds NaN"),
        ({"y": [1, 2, 3], "psf": [1]}, "too few values"),
        ({"y": np.inf * BLURRED}, "`y` holds infinite values"),
        ({"boundary": "zero"}, "`boundary` is 'zero'"),
        ({"axes": (0, 0)}, "pass 2 different axes"),
        ({"y": np.broadcast_to(0.0, (2000, 2000)), "rule": pk.rules.Map()}, "use the default"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pk.deconvolve(**{"y": BLURRED, "psf": BLURS["box"]} | arguments)


@pytest.mark.parametrize("size", [15, 16])
def test_every_origin_gives_the_centred_fit(size):
    psf = np.pad(BLURS["box"] * np.arange(1, 8) / 4, (5, size - 12))
    y = BLURRED[:40, :50]
    psf = ndimage.gaussian_filter(psf, 2) if size == 16 else psf
    expected = pk.deconvolve(y, np.pad(psf, (0, 17 - size)), origin=8).estimate
    for shifted, origin in [(psf, 8), (np.pad(psf, ((3, 0), (0, 2))), (11, 8)), (psf, 8 - size)]:
        np.testing.assert_allclose(pk.deconvolve(y, shifted, origin=origin).estimate, expected)


def test_psf_in_fft_or_fftshift_order_warns():
    profile = np.exp(-((np.arange(64) - 32) ** 2) / 8)
    psf = np.outer(profile, profile) / profile.sum() ** 2
    truth, y = simulate_image(SCENE[:80, :80], psf[24:41, 24:41], 0.003)
    for shifted, origin in [(psf, (32, 32)), (np.fft.ifftshift(psf), (0, 0))]:
        with pytest.warns(pk.DataWarning, match=rf"origin=\({origin[0]}, {origin[1]}\)"):
            pk.deconvolve(y, shifted)
        assert (
            compute_psnr(pk.deconvolve(y, shifted, origin=origin).estimate, truth)
            > compute_psnr(y, truth) + 1.5
        )


def test_causal_response_is_inverted():
    rng = np.random.default_rng(3395624425)
    response = 0.3 * 0.7 ** np.arange(20)
    x = np.repeat(rng.uniform(size=10), 20)
    y = signal.lfilter(response, 1, x) + 0.002 * rng.normal(size=200)
    with pytest.warns(pk.DataWarning, match=r"origin=\(0,\)"):
        pk.deconvolve(y, response, noise=0.002)
    assert compute_psnr(pk.deconvolve(y, response, noise=0.002, origin=0).estimate, x) > 38


@pytest.mark.parametrize(("boundary", "mode"), [("extend", "constant"), ("periodic", "wrap")])
def test_psf_may_have_more_planes_than_the_volume(boundary, mode, rng):
    psf = np.exp(-(np.arange(-4, 5) ** 2) / 3)[:, None, None] * BLURS["box"][2:5, 2:5]
    x = np.pad(
        SCENE[None, 20:60, 30:70] * np.array([0.2, 1, 0.3])[:, None, None], ((1, 1), (0, 0), (0, 0))
    )
    y = ndimage.convolve(x, psf / psf.sum(), mode=mode) + 0.002 * rng.normal(size=x.shape)
    fit = pk.deconvolve(y, psf / psf.sum(), boundary=boundary)
    assert compute_psnr(fit.estimate, x) > compute_psnr(y, x) + 6


def test_ramp_has_no_boundary_artefacts():
    ramp = np.add.outer(np.linspace(0, 1, 70), np.linspace(0, 0.5, 90))
    truth, y = simulate_image(ramp, np.eye(9) / 9, 3e-4)
    assert (
        compute_psnr(pk.deconvolve(y, np.eye(9) / 9).estimate, truth) > compute_psnr(y, truth) + 10
    )


@pytest.mark.parametrize("given_psf", [make_motion_psf(11, 0.7), make_motion_psf(12, 0.6)])
def test_approximate_psf_retains_most_of_the_gain(given_psf):
    truth, y = simulate_image(SCENES["camera"]()[60:300, 120:360], BLURS["motion"], 0.01)
    exact, approximate = (
        compute_psnr(pk.deconvolve(y, p).estimate, truth) for p in (BLURS["motion"], given_psf)
    )
    assert approximate - compute_psnr(y, truth) > 0.5 * (exact - compute_psnr(y, truth))


def test_nonnegativity_is_inferred_from_the_data(rng):
    truth, y = simulate_image(np.maximum(SCENE - 0.5, 0), BLURS["box"], 0.01)
    constrained, unconstrained = (
        pk.deconvolve(y, BLURS["box"], nonnegative=n, draws=2) for n in (None, False)
    )
    assert (
        min(constrained.estimate.min(), constrained.interval()[0].min(), constrained.draws.min())
        == 0
    )
    assert unconstrained.estimate.min() < 0
    assert compute_psnr(constrained.estimate, truth) > compute_psnr(unconstrained.estimate, truth)
    signed = pk.deconvolve(y - 0.03, BLURS["box"])
    assert np.median(signed.estimate[truth == 0]) == pytest.approx(-0.03, abs=0.005)
    assert pk.deconvolve(y - 0.03, BLURS["box"], nonnegative=True).estimate.min() == 0
