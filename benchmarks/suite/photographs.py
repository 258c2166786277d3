"""Blurred, then cropped photographs for `deconvolve`, and scikit-image's restoration of them."""

import io

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.signal import fftconvolve
from skimage import color, data, restoration


def make_gaussian_psf(width):
    profile = np.exp(-0.5 * (np.arange(-round(3 * width), round(3 * width) + 1) / width) ** 2)
    return np.outer(profile, profile) / profile.sum() ** 2


def make_motion_psf(length, angle, curvature=0.0):
    """Return the PSF of motion along a parabolic arc of `length` pixels."""
    t = np.linspace(-0.5, 0.5, 400)
    path = length * (t + 1j * curvature * t**2) * np.exp(1j * angle)
    pixels = np.arange(-(length // 2), length // 2 + 1)[:, None]
    rows, columns = (np.maximum(1 - abs(pixels - p), 0) for p in (path.imag, path.real))
    return rows @ columns.T / np.sum(rows @ columns.T)


BLURS = {
    "Gaussian": make_gaussian_psf(2.0),
    "box": np.full((7, 7), 1 / 49),
    "motion": make_motion_psf(11, 0.6),
    "shake": make_motion_psf(15, 2.0, curvature=1.0),
}
SCENES = {
    "camera": lambda: data.camera() / 255,
    "astronaut": lambda: color.rgb2gray(data.astronaut()),
    "coins": lambda: data.coins() / 255,
    "text": lambda: data.text() / 255,
    "moon": lambda: data.moon() / 255,
    "brick": lambda: data.brick() / 255,
}


def make_star_field(side, rng):
    """Return a (side, side) scene of point sources with lognormal fluxes, on a faint background."""
    scene = np.full((side, side), 0.005)
    count = side**2 // 400
    scene[tuple(rng.integers(side, size=(2, count)))] += rng.lognormal(0, 1, count)
    return gaussian_filter(scene, 0.7)


def _add_photon_noise(noiseless, rng, peak_count=400, read_noise=0.0):
    counts = rng.poisson(peak_count * noiseless.clip(0) / noiseless.max())
    return (counts + read_noise * rng.normal(size=noiseless.shape)) * noiseless.max() / peak_count


def _add_correlated_noise(noiseless, rng):
    noise = gaussian_filter(rng.normal(size=noiseless.shape), 0.7)
    return noiseless + 0.02 * noise / noise.std()


def _compress_as_jpeg(noiseless, rng):
    pixels = (240 * noiseless / noiseless.max() + 2 * rng.normal(size=noiseless.shape)).clip(0, 255)
    Image.fromarray(pixels.round().astype("u1")).save(file := io.BytesIO(), "JPEG", quality=80)
    return np.asarray(Image.open(file)) * noiseless.max() / 240


def _add_white_noise(noiseless, rng):
    return noiseless + 0.01 * rng.normal(size=noiseless.shape)


NOISES = {
    "white": _add_white_noise,
    "photons": _add_photon_noise,
    "photons and read noise": lambda noiseless, rng: _add_photon_noise(
        noiseless, rng, read_noise=4.0
    ),
    "grain": _add_correlated_noise,
    "JPEG": _compress_as_jpeg,
    "hot pixels": lambda noiseless, rng: (
        _add_white_noise(noiseless, rng) + 2 * (rng.random(noiseless.shape) < 0.003)
    ),
}


def simulate_image(scene, psf, noise, seed=0):
    """Return `scene` cropped to the valid convolution with `psf`, and that plus white `noise`."""
    blurred = fftconvolve(scene, psf, mode="valid")
    frame = tuple(slice(k // 2, k // 2 + n) for k, n in zip(psf.shape, blurred.shape, strict=True))
    return scene[frame], blurred + noise * np.random.default_rng(seed).normal(size=blurred.shape)


def restore_with_mirrored_wiener(y, psf, margin=None):
    """Apply `unsupervised_wiener` to `y`, reflected by `margin` on each side or else in full."""
    widths = [(margin, margin) if margin else (0, n) for n in y.shape]
    padded = np.pad(y, widths, mode="symmetric")
    restored, _ = restoration.unsupervised_wiener(padded, psf, clip=False, rng=0)
    return restored[tuple(slice(w[0], w[0] + n) for w, n in zip(widths, y.shape, strict=True))]


def compute_psnr(estimate, truth):
    return -10 * np.log10(np.mean((np.asarray(estimate) - truth) ** 2))
