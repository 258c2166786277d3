"""Plots of results. Each function except `study` takes and returns matplotlib axes.

They need the extra: ``pip install ".[plot]"``.
"""

from pinsker.plot.diagnostics import l_curve, picard, risk_curve
from pinsker.plot.estimates import fit, posterior
from pinsker.plot.studies import losses, risk_against_noise, study

__all__ = [
    "fit",
    "l_curve",
    "losses",
    "picard",
    "posterior",
    "risk_against_noise",
    "risk_curve",
    "study",
]
