"""The static options of `deconvolve`."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from pinsker._array import StaticTuple
from pinsker._images.fourier import find_fast_length

Boundary = Literal["extend", "periodic", "mirror"]
Family = Literal["normal", "poisson"]

MIN_PIXEL_COUNT = 8
EXTRA_MARGIN = 8
"""Pixels of margin beyond the support of the PSF, which decorrelate opposite edges of the frame."""


@dataclass(frozen=True)
class ImageOptions:
    """The arguments of `deconvolve` that are not traced, and the shape of one image."""

    frame_shape: StaticTuple
    boundary: Boundary
    family: Family | None
    robust: bool | None
    nonnegative: bool | None
    has_rule: bool

    def get_grid_shape(self, psf_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of the periodic grid that holds one image and its margins."""
        if self.boundary != "extend":
            return tuple(n * (2 if self.boundary == "mirror" else 1) for n in self.frame_shape)
        return tuple(
            find_fast_length(length + size - 1 + EXTRA_MARGIN) if length * size > 1 else 1
            for length, size in zip(self.frame_shape, psf_shape, strict=True)
        )

    def get_max_grid_size(self, psf_shape: tuple[int, ...]) -> int:
        """Return the size of the grid, or of that for "extend", to which "mirror" may fall back."""
        candidates = self, replace(self, boundary="extend")
        return max(math.prod(options.get_grid_shape(psf_shape)) for options in candidates)
