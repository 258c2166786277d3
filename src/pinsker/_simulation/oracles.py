"""The exact risks by which a study's risks are divided."""

from typing import Literal

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._simulation.cases import make_cases
from pinsker._simulation.checks import check_choice
from pinsker._simulation.config import StudyConfig
from pinsker._simulation.engines import apply_to_cases
from pinsker.filters import Family
from pinsker.filters.family import as_family
from pinsker.theory import cutoff_risks, filter_risks

Oracle = Literal["cutoff", "ideal"] | Family | ArrayLike

_DESCRIPTIONS = {"cutoff": "best cut-off", "ideal": "ideal filter"}


def _get_sequence(config: StudyConfig) -> tuple[Array, Array | None]:
    """Return the float64 coefficients, and the spectrum, on which fixed filters act."""
    if config.design is None:
        return config.theta.astype(float), config.spectrum
    return config.design.diagonalise(config.theta)


def compute_cutoff_risks(config: StudyConfig) -> Array:
    """Return the (*grid, d) risks of the cut-offs."""
    theta, spectrum = _get_sequence(config)
    risks = cutoff_risks(theta, config.noise, spectrum=spectrum)
    return np.broadcast_to(risks, (*config.grid_shape, risks.shape[-1]))


@ops.jit_kernel
def _minimise_cutoff_risk(theta: Array, noise: Array, spectrum: Array | None) -> Array:
    return cutoff_risks(theta, noise, spectrum=spectrum).min(axis=-1)


def compute_oracle_risks(config: StudyConfig, oracle: Oracle, backend: str) -> Array:
    """Return the (cases,) risks of the oracle, using any accelerator of `backend`."""
    if isinstance(oracle, str):
        check_choice("oracle", oracle, list(_DESCRIPTIONS))
    if isinstance(oracle, str) and oracle == "cutoff":
        if config.design is None:
            return apply_to_cases(_minimise_cutoff_risk, backend, make_cases(config))
        return np.ravel(compute_cutoff_risks(config).min(axis=-1))
    theta, spectrum = _get_sequence(config)
    spectrum = np.ones(theta.shape[-1]) if spectrum is None else spectrum
    theta, noise, spectrum = (
        config.flatten_grid(x).astype(float) for x in (theta, config.noise, spectrum)
    )
    if isinstance(oracle, str):
        return np.sum(theta**2 / (1 + ops.safe_divide(spectrum * theta, noise) ** 2), axis=-1)
    cases = zip(theta, noise, spectrum, strict=True)
    return np.array([filter_risks(t, s, oracle, spectrum=b).min() for t, s, b in cases])


def describe_oracle(oracle: Oracle) -> str:
    """Return the name of the oracle in figures."""
    if isinstance(oracle, str):
        return _DESCRIPTIONS[oracle]
    return f"best {type(as_family(oracle)).__name__} filter"
