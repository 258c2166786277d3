"""Rules, which choose a filter from the coefficients, the noise and the spectrum."""

from pinsker.rules.classical import GCV, Discrepancy, LCurve
from pinsker.rules.custom import Custom
from pinsker.rules.cutoff import Delta, Map, NestedBlocks, PosteriorMean
from pinsker.rules.evidence import Evidence
from pinsker.rules.exponential_weights import ExponentialWeights
from pinsker.rules.risk_hull import RiskHull
from pinsker.rules.rule import Rule
from pinsker.rules.sparse import Sparse
from pinsker.rules.stein import BlockStein
from pinsker.rules.unbiased_risk import UnbiasedRisk

__all__ = [
    "GCV",
    "BlockStein",
    "Custom",
    "Delta",
    "Discrepancy",
    "Evidence",
    "ExponentialWeights",
    "LCurve",
    "Map",
    "NestedBlocks",
    "PosteriorMean",
    "RiskHull",
    "Rule",
    "Sparse",
    "UnbiasedRisk",
]
