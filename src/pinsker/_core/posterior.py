"""The posterior of the coefficients, given the filters that a rule chose."""

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import Choice, CoefficientBlock, Noise, SequenceModel


class CoefficientPosterior:
    """Independent θ_k, for a block of signals in one basis.

    A filter λ gives the posterior mean λ y / b under one Gaussian prior, which leaves the variance
    λ noise²/b². An average of filters adds Var(λ) y²/b².
    """

    def __init__(
        self, model: SequenceModel, data: CoefficientBlock, choice: Choice, noise: Noise
    ) -> None:
        self.model = model
        self.data = data
        self.choice = choice
        self.noise = noise
        self._inverse_gain = ops.safe_divide(1.0, model.gain)

    def mean(self) -> Array:
        """Return the (rows, d) estimate."""
        return self.choice.filter * self.data.coefficients * self._inverse_gain

    def dof(self) -> Array:
        """Return the (rows, 1) Σ λ over the coordinates with nonzero gain."""
        return ops.matmul(self.choice.filter, (self.model.gain * self._inverse_gain)[:, None])

    def _compute_observed_variance(self) -> Array:
        """Return the (rows, d) variance of θ_k, or 0 where the gain is 0."""
        choice = self.choice
        variance = (
            abs(choice.filter) * self.noise.variance
            if choice.filtered_noise_variance is None
            else choice.filtered_noise_variance
        )
        if choice.filter_variance is not None:
            variance = choice.filter_variance * self.data.squared_coefficients + variance
        return variance * self._inverse_gain**2

    def _compute_truncation_variance(self) -> Array:
        """Return the (rows, d) variance to add beyond a filter's cut-off.

        The prior of such a filter sets θ to exactly 0 there, which is seldom true. θ is instead
        assumed to start at the noise level of the retained coordinates, and to decay as 1/k.
        """
        weights = abs(self.choice.filter)
        dof = ops.sum_last_axis(weights)
        mean_variance = (
            ops.safe_divide(ops.sum_last_axis((weights * self._inverse_gain) ** 2), dof)
            * self.noise.variance
        )
        decay = ops.clip_max(dof / ops.arange(1, weights.shape[-1] + 1, weights), 1.0)
        return mean_variance * ((1 - weights) * decay) ** 2

    def _compute_null_space_variance(self, variance: Array) -> Array:
        """Return the (rows, 1) variance of a direction with zero gain.

        It is the mean of E(θ_k²) over the observed coordinates, weighted by 1/b_k. If the mean
        filter is near 1, the direction is a gap and not the end of a decay, so the weights are
        equal.
        """
        xp = ops.get_namespace(variance)
        inverse_gain = self._inverse_gain
        filters = self.choice.filter
        is_observed = xp.astype(self.model.gain > 0, variance.dtype)
        weights = xp.stack(
            [
                inverse_gain * ops.safe_divide(1.0, ops.sum_last_axis(inverse_gain)),
                is_observed * ops.safe_divide(1.0, ops.sum_last_axis(is_observed)),
            ]
        )
        gap_weight = ops.smooth_step((ops.matmul(filters, weights[1:, :].mT) - 0.6) / 0.3)
        second_moments = ops.matmul(variance, weights.mT)
        second_moments = second_moments + ops.matmul(
            filters**2 * self.data.squared_coefficients, (weights * inverse_gain**2).mT
        )
        return (1 - gap_weight) * second_moments[:, :1] + gap_weight * second_moments[:, 1:]

    def variances(self, null_space: bool = False, truncation: bool = True) -> tuple[Array, Array]:
        """Return the (rows, d) variance of θ, and the (rows, 1) variance of a null direction.

        `null_space` says that null directions exist outside the d coordinates. `truncation` adds
        the variance beyond a cut-off.
        """
        xp = ops.get_namespace(self._inverse_gain)
        variance = self._compute_observed_variance()
        has_zero_gain = self.model.gain == 0
        null_variance = xp.zeros_like(variance[:, :1])
        if null_space or not (
            self.model.is_direct or ops.get_concrete_int(xp.any(has_zero_gain)) == 0
        ):
            null_variance = self._compute_null_space_variance(variance)
            variance = xp.where(has_zero_gain, null_variance, variance)
        if truncation and self.choice.by_order:
            variance = variance + self._compute_truncation_variance()
        return variance, null_variance
