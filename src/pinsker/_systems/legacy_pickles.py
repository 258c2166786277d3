"""Resolve the class paths in the pickles of a `Factorisation` or a `Regressor` from 0.3.0.

These classes are named tuples, which pickle by position: a field may be renamed, but a new one must
come last and have a default.
"""

import sys
import types

from pinsker._systems.covariances import StructuredPriors
from pinsker._systems.factorisation import ComplexFactorisation, Factorisation, Svd
from pinsker._systems.penalty import StandardForm
from pinsker._systems.regression import CoefficientCovariance

_CLASSES_BY_LEGACY_PATH: dict[str, type] = {
    "pinsker._bases.covariances.Structured": StructuredPriors,
    "pinsker._bases.factorisation.ComplexFactorisation": ComplexFactorisation,
    "pinsker._bases.factorisation.Factorisation": Factorisation,
    "pinsker._bases.factorisation.Svd": Svd,
    "pinsker._bases.penalty.StandardForm": StandardForm,
    "pinsker._solvers.regression.Covariance": CoefficientCovariance,
}


def register_legacy_modules() -> None:
    """Add each legacy module and its parent package to `sys.modules`, where `pickle` looks."""
    for path, cls in _CLASSES_BY_LEGACY_PATH.items():
        module_name, _, class_name = path.rpartition(".")
        for name in (module_name.rpartition(".")[0], module_name):
            sys.modules.setdefault(name, types.ModuleType(name))
        setattr(sys.modules[module_name], class_name, cls)
