"""The sequence model of a case, in the units in which rules work."""

from pinsker import _array as ops
from pinsker._core.observations import compute_whitening
from pinsker._linear.basis import DiagonalBasis
from pinsker._simulation.cases import StudyCase


class WhitenedSequence:
    """The data gain · θ + ξ. Coordinates after `width` are not observed, and are estimated by 0.

    Attributes
    ----------
    theta
        (1, width).
    gain
        (width,): b / noise.
    unit
        The unit of θ in `basis`.
    scale
        (width,): the factors that turn the coefficients of `basis` into estimates of θ.
    unobserved_loss
        Σ θ² after `width`, in squared loss units.
    """

    def __init__(self, case: StudyCase, width: int, noise_given: bool = True) -> None:
        xp = ops.get_namespace(case.theta)
        spectrum = None if case.spectrum is None else case.spectrum[:width]
        noise = xp.broadcast_to(case.noise, case.theta.shape)
        level, weights, _ = compute_whitening(case.theta, noise, None)
        self.basis = DiagonalBasis(spectrum, weights[:width], noise_given)
        self.theta = case.theta[None, :width]
        self.gain = (1.0 if spectrum is None else spectrum) * (weights[:width] / level)
        self.unit = level / self.basis.model.unit
        self.scale = ops.safe_divide(self.unit, self.basis.model.gain)
        self.unobserved_loss = xp.sum((case.theta[width:] / case.loss_unit) ** 2)
