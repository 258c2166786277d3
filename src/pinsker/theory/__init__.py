"""Exact risks, oracles, bounds and test problems, for a known θ.

These run on NumPy, in float64. The risks, `oracle` and `admissible_set` also accept JAX tracers.
"""

from pinsker.theory.bounds import Constants, Diagnostics, constants, diagnostics
from pinsker.theory.classes import Ellipsoid, Hyperrectangle, Minimax, TailClass, minimax_filter
from pinsker.theory.earth import Earth
from pinsker.theory.examples import integral_equations, signals
from pinsker.theory.oracles import (
    AdmissibleSet,
    Oracle,
    admissible_set,
    cutoff_risks,
    filter_matrix,
    filter_risks,
    oracle,
)

__all__ = [
    "AdmissibleSet",
    "Constants",
    "Diagnostics",
    "Earth",
    "Ellipsoid",
    "Hyperrectangle",
    "Minimax",
    "Oracle",
    "TailClass",
    "admissible_set",
    "constants",
    "cutoff_risks",
    "diagnostics",
    "filter_matrix",
    "filter_risks",
    "integral_equations",
    "minimax_filter",
    "oracle",
    "signals",
]
