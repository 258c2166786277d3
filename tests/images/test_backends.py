"""Batches of images that take different branches of `deconvolve`, on every backend.

The batches have one shape, so JAX compiles them once.
"""

import numpy as np
import pytest
from suite.photographs import NOISES, SCENES, make_gaussian_psf, make_star_field, simulate_image

import pinsker as pk

PSF = make_gaussian_psf(1.5)
_, NOISELESS = simulate_image(SCENES["astronaut"]()[30:190, 150:310], PSF, 0.0)


def make_mixed_batch(rng):
    """Return one image each with lines, padding, saturation, and stars with hot pixels."""
    rows, columns = np.indices((68, 68))
    grating = 100 + 40 * np.sin(0.9 * rows + 0.45 * columns)
    photograph = 255 * SCENES["coins"]()[20:88, 20:88]
    highlights = 0.6 * photograph
    highlights[20:23, 25:28] = 9000
    stars = rng.poisson(simulate_image(1e4 * make_star_field(68, rng), PSF, 0.0)[1]).astype(float)
    stars[[4, 50], [33, 7]] = 30_000
    return np.stack(
        [
            simulate_image(grating, PSF, 1.0)[1],
            np.pad(simulate_image(photograph, PSF, 2.0)[1][2:-2, 2:-2], 2),
            np.minimum(simulate_image(highlights, PSF, 1.5)[1], 255),
            stars,
        ]
    )


def test_backends_agree_on_a_batch_of_noise_models(xp, rng):
    if xp.name == "jax":
        pytest.skip("eager calls run on NumPy")
    noiseless = NOISELESS[40:100, 40:100]
    field = simulate_image(make_star_field(68, rng), PSF, 0.0)[1]
    y = np.stack(
        [NOISES[k](noiseless, rng) for k in ("white", "grain", "hot pixels")]
        + [NOISES["photons"](field, rng)]
    )
    y[0, 10:20, 10:20] = np.nan
    fit = xp(pk.deconvolve, y, PSF)
    for index, image in enumerate(y):
        expected = pk.deconvolve(image, PSF)
        # The many conjugate gradient steps for a wide hole amplify rounding error.
        tolerance = 0.01 * expected.stderr.max() if index == 0 else 1e-6
        for name in ("estimate", "stderr", "noise", "correlation"):
            np.testing.assert_allclose(
                getattr(fit, name)[index], getattr(expected, name), atol=tolerance
            )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.on_jax({"dtype": np.float64})
def test_backends_agree_on_a_mixed_batch(xp, dtype, rng):
    y = make_mixed_batch(rng)
    fit = xp(pk.deconvolve, y.astype(dtype), PSF.astype(dtype))
    for index, image in enumerate(y):
        expected = pk.deconvolve(image, PSF)
        np.testing.assert_array_equal(fit.outliers[index], expected.outliers)
        assert np.mean(abs(fit.estimate[index] - expected.estimate) < 0.25 * expected.stderr) > 0.99
        assert fit.noise[index].item() == pytest.approx(expected.noise.item(), rel=0.02)


@pytest.mark.parametrize("index", range(4), ids=["lines", "padding", "saturation", "stars"])
def test_torch_gradient_matches_finite_difference(index, rng):
    torch = pytest.importorskip("torch")
    y = make_mixed_batch(rng)[index]
    # Padded and saturated pixels are defined by their equal values, so they are not perturbed.
    is_free = (y != 0) & (y < y.max())
    # The fit is not differentiable at ties, which this removes from the counts.
    y = y - is_free * rng.uniform(size=y.shape)
    direction, cotangent = rng.normal(size=(2, *y.shape))
    direction *= is_free
    tensor = torch.tensor(y, requires_grad=True)
    (pk.deconvolve(tensor, PSF).estimate * torch.tensor(cotangent)).sum().backward()
    # The imputation of a wide hole amplifies rounding error, which a smaller step would measure.
    upper, lower = (pk.deconvolve(y + step * direction, PSF).estimate for step in (0.01, -0.01))
    terms = tensor.grad.numpy() * direction
    expected = np.sum((upper - lower) * cotangent) / 0.02
    assert terms.sum() == pytest.approx(expected, abs=0.05 * np.linalg.norm(terms))


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_torch_gradient_is_finite_for_a_constant_image(value):
    torch = pytest.importorskip("torch")
    y = torch.full((60, 60), value, requires_grad=True)
    pk.deconvolve(y, PSF).estimate.sum().backward()
    assert y.grad.isfinite().all()
