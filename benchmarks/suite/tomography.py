"""Parallel-beam tomography and an inverse Laplace transform, with their baseline solvers."""

import numpy as np
from scipy import optimize, sparse
from skimage import data, transform


def make_radon_matrix(size, angle_count):
    """Return the projector that splits each pixel between the two nearest of `size` detectors."""
    rows, columns = np.indices((size, size)).reshape(2, -1) - size // 2
    pixels = np.tile(np.arange(size**2), 2)
    projections = []
    for angle in np.pi * np.arange(angle_count) / angle_count:
        position = columns * np.cos(angle) - rows * np.sin(angle) + size // 2
        lower = np.floor(position).astype(np.int32)
        detectors = np.r_[lower, lower + 1]
        weights = np.r_[lower + 1 - position, position - lower]
        is_inside = (detectors >= 0) & (detectors < size)
        indices = detectors[is_inside], pixels[is_inside].astype(np.int32)
        projections.append(sparse.csr_array((weights[is_inside], indices), (size, size**2)))
    return sparse.vstack(projections, format="csr")


def make_scan(size, angle_count, relative_noise=0.01, seed=0):
    """Return the Radon matrix, the (size, size) Shepp–Logan phantom and its noisy sinogram."""
    A = make_radon_matrix(size, angle_count)
    x = transform.resize(data.shepp_logan_phantom(), (size, size))
    exact = A @ x.ravel()
    noise = relative_noise * np.sqrt(np.mean(exact**2))
    return A, x, exact + noise * np.random.default_rng(seed).normal(size=exact.shape)


def compute_back_projection_error(y, x):
    """Return the minimum error of filtered back-projection, over scikit-image's filters."""
    sinogram = y.reshape(-1, len(x)).T
    filters = "ramp", "shepp-logan", "cosine", "hann"
    return min(np.linalg.norm(transform.iradon(sinogram, filter_name=f) - x) for f in filters)


def compute_oracle_lsqr_error(A, y, x, step_count=60):
    """Return the minimum error over the iterates of CGLS, which equal those of LSQR."""
    estimate = np.zeros(A.shape[1])
    residual = y.copy()
    direction = gradient = A.T @ residual
    errors = []
    for _ in range(step_count):
        product = A @ direction
        squared_gradient = gradient @ gradient
        step_size = squared_gradient / (product @ product)
        estimate = estimate + step_size * direction
        residual = residual - step_size * product
        gradient = A.T @ residual
        direction = gradient + gradient @ gradient / squared_gradient * direction
        errors.append(np.linalg.norm(estimate - x.ravel()))
    return min(errors)


def make_decay(width, relative_noise, seed=0):
    """Return the Laplace matrix, two peaks over 80 time constants, the noisy decay and its σ."""
    u = np.linspace(0, 1, 80)
    A = np.exp(-np.logspace(-2.5, 1.5, 200)[:, None] / 10 ** (3 * u - 2))
    x = np.exp(-0.5 * ((u - 0.35) / width) ** 2) + 0.6 * np.exp(-0.5 * ((u - 0.7) / width) ** 2)
    noise = relative_noise * (A @ x).max()
    return A, x, A @ x + noise * np.random.default_rng(seed).normal(size=len(A)), noise


def solve_nnls_by_discrepancy(A, y, noise):
    """Return SciPy's NNLS solution, with a ridge penalty set by the discrepancy principle."""
    n = A.shape[1]
    lower = -12.0
    upper = 6.0
    for _ in range(18):
        log_mu = (lower + upper) / 2
        stacked = np.r_[A, np.exp(log_mu) * np.eye(n)]
        x, _ = optimize.nnls(stacked, np.r_[y, np.zeros(n)], maxiter=9999)
        if np.sum((A @ x - y) ** 2) < len(y) * noise**2:
            lower = log_mu
        else:
            upper = log_mu
    return x
