"""The entry points, which validate their arguments and run a kernel."""

from pinsker._api.deconvolve import deconvolve
from pinsker._api.shrink import shrink
from pinsker._api.smooth import smooth
from pinsker._api.smoothers import choose_smoother
from pinsker._api.solve import factorise, solve
from pinsker._core.result import Fit

__all__ = ["Fit", "choose_smoother", "deconvolve", "factorise", "shrink", "smooth", "solve"]
