"""Regularisation chosen from the data, on any array backend."""

from pinsker import filters, plot, rules, theory
from pinsker._api import Fit, choose_smoother, deconvolve, factorise, shrink, smooth, solve
from pinsker._array import DataWarning
from pinsker._core.model import Status
from pinsker._posterior import ALPHA_STAR, Posterior, log_marginal_likelihood, posterior
from pinsker._simulation import Interrupted, Study, simulate, simulate_risk
from pinsker._systems.differences import differences
from pinsker._systems.factorisation import Factorisation
from pinsker._systems.legacy_pickles import register_legacy_modules as _register_legacy_modules
from pinsker.filters.risk import risk_estimate

__all__ = [
    "ALPHA_STAR",
    "DataWarning",
    "Factorisation",
    "Fit",
    "Interrupted",
    "Posterior",
    "Status",
    "Study",
    "choose_smoother",
    "deconvolve",
    "differences",
    "factorise",
    "filters",
    "log_marginal_likelihood",
    "plot",
    "posterior",
    "risk_estimate",
    "rules",
    "shrink",
    "simulate",
    "simulate_risk",
    "smooth",
    "solve",
    "theory",
]

_register_legacy_modules()
