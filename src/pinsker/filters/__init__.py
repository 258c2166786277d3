"""Families of filters λ. The estimate of a coordinate is λ y / b."""

from pinsker.filters.anisotropic import Anisotropic
from pinsker.filters.family import Family
from pinsker.filters.keep_or_kill import KeepOrKill
from pinsker.filters.pinsker import Pinsker
from pinsker.filters.pooled import Pooled
from pinsker.filters.projection import Projection
from pinsker.filters.spectral import Landweber, Ridge
from pinsker.filters.tikhonov import Tikhonov

__all__ = [
    "Anisotropic",
    "Family",
    "KeepOrKill",
    "Landweber",
    "Pinsker",
    "Pooled",
    "Projection",
    "Ridge",
    "Tikhonov",
]
