"""Errors of `deconvolve` by noise type, of `smooth` on images, and of `solve` on operators."""

import time

import numpy as np
from skimage import restoration

import pinsker as pk

from . import photographs, tomography
from .accuracy import compute_coverage
from .interfaces import SMOKE, measure_peak_bytes
from .photographs import compute_psnr


def compute_image_gains(kind):
    """Return, by scene, the dB gain over oracle Richardson–Lucy and the input, and the coverage."""
    rng = np.random.default_rng(7)
    psf = photographs.make_gaussian_psf(1.3)
    size = 50 if SMOKE else 256
    results = {}
    scenes = {name: scene()[-size:, -size:] for name, scene in photographs.SCENES.items()}
    for name, scene in (scenes | {"stars": photographs.make_star_field(size, rng)}).items():
        truth, clean = photographs.simulate_image(scene, psf, 0.0)
        y = photographs.NOISES[kind](clean, rng)
        # The baseline gets its input with hot pixels removed and the border padded.
        baseline_input = np.where(abs(y - clean) > 1, clean, y) if kind == "hot pixels" else y
        padded = np.pad(baseline_input.clip(0), 16, "symmetric")
        baselines = [
            restoration.richardson_lucy(padded, psf, k, clip=False)
            for k in (1, 2, 4, 8, 16, 40, 100)
        ]
        fit = pk.deconvolve(y, psf)
        best = max(compute_psnr(p[16:-16, 16:-16], truth) for p in baselines)
        estimate_psnr = compute_psnr(fit.estimate, truth)
        results[name] = (
            estimate_psnr - best,
            estimate_psnr - compute_psnr(baseline_input, truth),
            compute_coverage(fit, truth),
        )
    return results


def compute_denoising_gain(name):
    """Return the dB gain at σ = 0.1 over non-local means with the true σ."""
    truth = photographs.SCENES[name]()[: 50 if SMOKE else None, : 50 if SMOKE else None]
    y = truth + 0.1 * np.random.default_rng(7).normal(size=truth.shape)
    settings = (5, 6, 0.08), (7, 11, 0.06)
    best = max(
        compute_psnr(restoration.denoise_nl_means(y, *setting, sigma=0.1), truth)
        for setting in settings
    )
    return compute_psnr(pk.smooth(y, axis=(0, 1)).estimate, truth) - best


SCAN_OPTIONS = {
    "default": lambda shape: {},
    "non-negative": lambda shape: {"nonnegative": True},
    "first differences": lambda shape: {"penalty": pk.differences(shape)},
}


def compute_scan_errors(name):
    """Return the error ratios to LSQR and back-projection, the coverage, seconds and bytes."""
    A, x, y = tomography.make_scan(*((24, 30) if SMOKE else (256, 180)))
    fits = []
    start = time.perf_counter()
    peak_bytes = measure_peak_bytes(
        lambda: fits.append(pk.solve(A, y, shape=x.shape, **SCAN_OPTIONS[name](x.shape)))
    )
    seconds = time.perf_counter() - start
    error = np.linalg.norm(fits[0].estimate - x)
    baselines = (
        tomography.compute_oracle_lsqr_error(A, y, x),
        tomography.compute_back_projection_error(y, x),
    )
    return (
        *(error / baseline for baseline in baselines),
        compute_coverage(fits[0], x),
        seconds,
        peak_bytes,
    )


def compute_decay_errors(width, relative_noise):
    """Return the mean and median ratio of squared error to that of NNLS, and the coverage."""
    errors = []
    nnls_errors = []
    coverages = []
    for seed in range(2 if SMOKE else 30):
        A, x, y, noise = tomography.make_decay(width, relative_noise, seed)
        fit = pk.solve(A, y, nonnegative=True)
        errors.append(np.sum((fit.estimate - x) ** 2))
        nnls_errors.append(np.sum((tomography.solve_nnls_by_discrepancy(A, y, noise) - x) ** 2))
        coverages.append(compute_coverage(fit, x))
    median_ratio = np.median(np.divide(errors, nnls_errors))
    return np.mean(errors) / np.mean(nnls_errors), median_ratio, np.mean(coverages)


def track_gain_in_photon_noise():
    return np.mean([gains[0] for gains in compute_image_gains("photons").values()])


def track_gain_on_non_local_means():
    return compute_denoising_gain("camera")


def track_error_of_a_scan():
    return compute_scan_errors("default")[0]


def track_error_of_a_decay():
    return compute_decay_errors(0.04, 1e-3)[0]
