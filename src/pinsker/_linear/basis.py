"""The protocol of a diagonalising basis, and the identity basis."""

from typing import Protocol

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import CoefficientBlock, SequenceModel
from pinsker._core.posterior import CoefficientPosterior
from pinsker.rules.rule import PlugInRule, Rule


class Basis(Protocol):
    """Maps data to coefficients gain · θ + noise · ξ, and a posterior of θ to the solution."""

    model: SequenceModel

    def analyse(self, y: Array, noise: Array | None) -> CoefficientBlock:
        """Return the coefficients of (rows, m) data `y`, with the given `noise` or None."""

    def evaluate(self, posterior: CoefficientPosterior) -> tuple[Array, Array, Array]:
        """Return the solution's (rows, n) mean and variance, and its (rows, 1) dof."""

    def draw_deviations(self, posterior: CoefficientPosterior, normals: Array) -> Array:
        """Map (rows, draws, width) `normals` to (rows, draws, n) centred posterior draws."""


def make_model(
    spectrum: Array,
    magnitudes: Array,
    *,
    is_direct: bool = False,
    noise_given: bool = True,
    cutoff: float = 0.0,
    unit: Array | None = None,
) -> SequenceModel:
    """Return the model whose gains are (d,) `magnitudes` over `unit`, by default their maximum.

    Gains below `cutoff` are set to 0.
    """
    xp = ops.get_namespace(magnitudes)
    if unit is None:
        unit = xp.where(
            ops.max_last_axis(magnitudes) < ops.get_smallest_normal(magnitudes),
            1.0,
            ops.max_last_axis(magnitudes),
        )[0]
    # Below the second bound, sums of 1/b² overflow.
    gain = xp.where(
        magnitudes > max(cutoff, ops.get_smallest_normal(magnitudes) ** 0.4) * unit,
        magnitudes / unit,
        0.0,
    )
    length = gain.shape[0]
    return SequenceModel(
        spectrum, gain, unit, xp.ones_like(gain), length, length, 0, is_direct, noise_given
    )


def make_penalised_model(rule: Rule, spectrum: Array, gain: Array) -> SequenceModel:
    """Return the model for coordinates with this (d,) `gain` and penalised (d,) `spectrum`.

    `Evidence` depends on the penalty only through the singular values, so `spectrum` serves as its
    gain. Plug-in rules evaluate their filters on `spectrum`, but estimate risk with `gain`.
    """
    magnitudes = gain if isinstance(rule, PlugInRule) else spectrum
    return make_model(spectrum, magnitudes, cutoff=10 * ops.get_epsilon(gain))


class DiagonalBasis:
    """The model y_k = b_k θ_k + noise · ξ_k / scale_k, for data multiplied by the scale."""

    def __init__(self, spectrum: Array | None, scale: Array, noise_given: bool) -> None:
        xp = ops.get_namespace(scale)
        b = xp.ones_like(scale) if spectrum is None else spectrum
        self._sign = None if spectrum is None else xp.where(b < 0, -1.0, xp.ones_like(b))
        self.model = make_model(
            b, abs(b) * scale, is_direct=spectrum is None, noise_given=noise_given
        )

    def analyse(self, y: Array, noise: Array | None) -> CoefficientBlock:
        residual = ops.get_namespace(y).zeros_like(y[:, :1])
        return CoefficientBlock(y if self._sign is None else y * self._sign, y**2, residual, noise)

    def evaluate(self, posterior: CoefficientPosterior) -> tuple[Array, Array, Array]:
        return posterior.mean(), posterior.variances()[0], posterior.dof()

    def draw_deviations(self, posterior: CoefficientPosterior, normals: Array) -> Array:
        return ops.safe_sqrt(posterior.variances()[0])[:, None, :] * normals
