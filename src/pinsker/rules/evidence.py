"""The default rule for ill-posed problems."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.evidence import FilterPosterior
from pinsker._core.model import Choice, CoefficientBlock, Decision, SequenceModel, get_noise_floor
from pinsker._core.noise import (
    NoiseExcess,
    has_excess_in_weak_modes,
    has_excess_residual,
    resolve_noise,
)
from pinsker.rules.priors.operators import (
    LOG10_MU_RANGE,
    PRIOR_SHAPES,
    OperatorPriors,
    compute_log_norm,
    get_bank_size,
)
from pinsker.rules.rule import BoundRule, Rule

# The log Bayes factor at which a smoothness prior has the same weight in the estimate as ridge's.
# It extrapolates into the operator's null space, where ridge regression gives zero.
_STRUCTURED_PRIOR_LOG_PENALTY = 7.0
# Its weak directions are rough, and contribute less to the solution, so `caution` is reduced.
_STRUCTURED_CAUTION_FACTOR = 2 / 3


@dataclass(frozen=True)
class Evidence(Rule):
    """Average the filters of a bank of Gaussian priors, each weighted by its evidence.

    A filter is also less likely the more it amplifies noise, which removes the rare, enormous
    errors that unbiased risk and cross-validation make on severely ill-posed problems. In `solve`
    with no `penalty`, the average is over priors of several smoothnesses too.

    The rule is continuous in all its inputs, except where a given noise level is rejected.
    Its choice is the regularisation parameter μ, in the units of the spectrum.

    Parameters
    ----------
    caution
        The power of the noise amplification by which a filter's weight is divided. 0 suits a
        prediction, to which the weak directions contribute little.
    priors
        The bank of priors. ``"operator"`` concentrates the solution in the strong directions, as
        for a smooth solution. ``"regression"`` allows it in the weak directions too.

    Notes
    -----
    A prior specifies the signal-to-noise ratio r at each singular value. Its filter is
    λ = r / (1 + r), and its log likelihood is −½ Σ log(1 + r) − Σ (1 − λ) y² / (2 noise²).

    References
    ----------
    MacKay (1992); Hoeting, Madigan, Raftery and Volinsky (1999).

    Examples
    --------
    >>> from pinsker import shrink
    >>> y, b = [4.0, -1.5, 0.6, 0.1, -0.2], [1.0, 0.5, 0.2, 0.1, 0.01]
    >>> shrink(y, noise=0.2, spectrum=b, rule=Evidence()).estimate.round(2)
    array([ 3.99, -2.94,  1.97,  0.19, -0.02])
    """

    caution: ArrayLike = 1.0
    priors: Literal["operator", "regression"] = "operator"
    ranges: ClassVar[dict[str, ops.Range]] = {"caution": ops.NON_NEGATIVE}
    revision: ClassVar[int] = 1
    is_continuous: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.priors not in PRIOR_SHAPES:
            raise ValueError(
                f"`priors` is {self.priors!r}; it must be one of {tuple(PRIOR_SHAPES)}."
            )

    def workspace(self, model: SequenceModel) -> tuple[int, int]:
        # Small matrix products are slow, but on a long spectrum pooling dominates the time.
        min_block_rows = 100 if model.length <= 4096 else 1
        return max(model.length, 3 * get_bank_size(model, self.priors)), min_block_rows

    def bind(self, models: Sequence[SequenceModel]) -> BoundRule:
        ops.check_scalar("caution", self.caution)
        base_model, *structured_models = models
        xp = ops.get_namespace(base_model.gain)
        log_norm = compute_log_norm(base_model)
        banks = [OperatorPriors(base_model, log_norm, self.priors, self.caution)]
        for model in structured_models:
            caution = self.caution * _STRUCTURED_CAUTION_FACTOR
            bank = OperatorPriors(model, log_norm, self.priors, caution)
            bank.log_estimate_weight = bank.log_estimate_weight - _STRUCTURED_PRIOR_LOG_PENALTY
            banks.append(bank)

        def decide_block(data: Sequence[CoefficientBlock]) -> Decision:
            given_noise = data[0].noise
            residuals = [
                bank.compute_residuals(block.squared_coefficients, block.residual_sum_squares)
                for bank, block in zip(banks, data, strict=True)
            ]
            excess = None if given_noise is None else _test_noise_excess(base_model, data[0])
            average, noise = resolve_noise(banks, residuals, given_noise, excess)
            log_mu = average.mean([bank.log_mu for bank in banks])
            log10_relative_mu = (log_mu - log_norm) / math.log(10)
            common = Choice(
                filter=None,
                selected_parameter=xp.exp(log_mu) * base_model.unit,
                at_edge=(log10_relative_mu < LOG10_MU_RANGE[0] + 0.5) | (log10_relative_mu > 0),
                by_order=False,
                log_evidence=average.log_evidence,
            )
            is_noiseless = given_noise is not None and given_noise <= get_noise_floor(given_noise)
            may_be_noiseless = (
                given_noise is not None and ops.get_concrete_int(xp.any(is_noiseless)) != 0
            )
            active = [index for index in range(len(banks)) if average.is_active(index)]
            choices = {
                index: _interpolate_choice(common, banks[index], average.average_filters(index))
                for index in sorted({0, *active} if may_be_noiseless or not active else active)
            }
            if may_be_noiseless:
                choices = _use_pseudo_inverse(is_noiseless, choices, base_model)
            return Decision(choices, noise)

        return decide_block


def _test_noise_excess(model: SequenceModel, data: CoefficientBlock) -> NoiseExcess:
    """Test whether the observations that cannot contain signal exceed the given noise."""
    xp = ops.get_namespace(model.gain)
    null_counts = xp.where(model.gain > 0, 0.0, model.counts)
    null_sum_squares = ops.matmul(data.squared_coefficients, null_counts[:, None])
    residual_dof = model.residual_dof - model.masked_count + ops.sum_last_axis(null_counts)
    gain = model.gain if model.sensitivity is None else model.sensitivity
    return NoiseExcess(
        in_residuals=has_excess_residual(
            data.noise, data.residual_sum_squares + null_sum_squares, residual_dof
        ),
        in_weak_modes=has_excess_in_weak_modes(
            data.noise, data.squared_coefficients, gain, model.counts - null_counts
        ),
    )


def _interpolate_choice(common: Choice, bank: OperatorPriors, posterior: FilterPosterior) -> Choice:
    """Return `common` with the fields of `posterior`, interpolated from the nodes to (rows, d)."""
    fields = posterior._asdict()
    for name in ("filter", "filter_variance", "filtered_noise_variance"):
        fields[name] = bank.pooling.interpolate(fields[name])
    return common._replace(**fields)


def _use_pseudo_inverse(
    row_mask: Array, choices: dict[int, Choice], model: SequenceModel
) -> dict[int, Choice]:
    """Return `choices` with the pseudo-inverse in basis 0 for the signals in `row_mask`."""
    xp = ops.get_namespace(row_mask)

    def replace_rows(index: int, choice: Choice) -> Choice:
        weight = float(index == 0)
        values = {"estimate_weight": weight, "band_weight": weight, "selected_parameter": 0.0}
        if index == 0:
            values["filter"] = xp.astype(model.gain > 0, model.gain.dtype)
            values["filter_variance"] = 0.0
        fields = {
            name: xp.where(row_mask, value, getattr(choice, name)) for name, value in values.items()
        }
        return choice._replace(**fields, at_edge=choice.at_edge & ~row_mask)

    return {index: replace_rows(index, choice) for index, choice in choices.items()}
