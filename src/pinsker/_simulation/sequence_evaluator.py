"""Apply the rules' filters to replications of the sequence model, on NumPy or JAX."""

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._core.model import CoefficientBlock, Noise, Status, make_status_flag
from pinsker._core.posterior import CoefficientPosterior
from pinsker._simulation.cases import StudyCase
from pinsker._simulation.cutoffs import CutoffDistribution, may_select_cutoff
from pinsker._simulation.evaluators import MetricEvaluator, Metrics
from pinsker._simulation.importance import Proposal
from pinsker._simulation.methods import Methods
from pinsker._simulation.metrics import CONTROLLED_LOSS, CUTOFF_METRICS, Z_95, Band, encode_status
from pinsker._simulation.sequences import WhitenedSequence
from pinsker._simulation.streams import BlockDraws
from pinsker.rules import Rule
from pinsker.rules.cutoff import CutoffRule
from pinsker.rules.rule import make_noise_estimator


def _convert_to_uniform(normals: Array) -> Array:
    """Return (rows, 1) uniform numbers from (rows, 2) normal ones."""
    return ops.get_namespace(normals).exp(-ops.sum_last_axis(normals**2) / 2)


def _get_shrinkage(rule: Rule) -> Array | int:
    """Return the factor on the variance of a kept coordinate in the posterior (15)."""
    return rule.prior_ratio / (1 + rule.prior_ratio) if isinstance(rule, CutoffRule) else 1


class SequenceEvaluator(MetricEvaluator):
    """Evaluates the estimators on the first `width` coordinates of y = b θ + noise · ξ."""

    def __init__(self, methods: Methods, case: StudyCase, width: int) -> None:
        super().__init__(methods, case)
        self._sequence = sequence = WhitenedSequence(case, width, not methods.estimate_noise)
        self._model = sequence.basis.model
        self._bound_rules = {name: rule.bind([self._model]) for name, rule in methods.rules.items()}
        needs_noise = methods.functions and methods.estimate_noise
        self._estimate_noise = make_noise_estimator(self._model) if needs_noise else None
        self._proposal = None
        if case.selection_sets and case.selection_sets.proposal is not None:
            self._proposal = Proposal(case.selection_sets.proposal, sequence.gain * case.theta)

    def __call__(self, draws: BlockDraws) -> Array:
        methods = self._methods
        xi = draws.xi
        theta = self._sequence.theta if draws.theta is None else draws.theta
        whitened = self._sequence.gain * theta + xi
        data = self._analyse(whitened)
        metrics = {name: self._evaluate_rule(name, data, theta, draws) for name in methods.rules}
        if methods.functions:
            noise_factor = self._estimate_noise(data).level if self._estimate_noise else None
            y = whitened * self._case.noise
            shape = self._case.theta.shape
            metrics |= self._evaluate_functions(y, noise_factor, theta, shape, draws)
        if methods.measures_selection:
            for name, values in self._evaluate_selection(draws).items():
                metrics[name] |= values
        if controls := self._case.controls:
            squares = xi * xi - 1
            for name, values in metrics.items():
                linear, quadratic = controls[name][:, : xi.shape[1], None]
                control = ops.matmul(xi, linear) + ops.matmul(squares, quadratic)
                values[CONTROLLED_LOSS] = values["loss"] - control
        return self._stack_table(metrics, xi)

    def _analyse(self, whitened: Array) -> CoefficientBlock:
        xp = ops.get_namespace(whitened)
        noise = None if self._methods.estimate_noise else xp.ones_like(whitened[:1, :1])
        return self._sequence.basis.analyse(whitened, noise)

    def _evaluate_rule(
        self, name: str, data: CoefficientBlock, theta: Array, draws: BlockDraws
    ) -> Metrics:
        rule = self._methods.rules[name]
        requested = self._methods.metrics
        sequence = self._sequence
        choices, noise = self._bound_rules[name]([data])
        choice = choices[0]
        estimate = choice.filter * data.coefficients * sequence.scale
        band = None
        if self._needs_band:
            variance, _ = CoefficientPosterior(self._model, data, choice, noise).variances()
            half_width = ops.safe_sqrt(variance) * (Z_95 * sequence.unit)
            band = Band(estimate - half_width, estimate + half_width)
        metrics = self._evaluate_estimate(estimate, theta, band)
        metrics["loss"] = metrics["loss"] + sequence.unobserved_loss
        metrics["choice"] = choice.selected_parameter
        if "status" in requested:
            status = noise.status | make_status_flag(choice.at_edge, Status.EDGE)
            metrics["status"] = encode_status(status, theta)
        if "posterior_risk" in requested:
            shrunk_noise = noise._replace(variance=noise.variance * _get_shrinkage(rule))
            posterior = CoefficientPosterior(self._model, data, choice, shrunk_noise)
            variance = ops.sum_last_axis(posterior.variances(truncation=False)[0])
            unit = sequence.unit / self._case.loss_unit
            metrics["posterior_risk"] = metrics["loss"] + variance * unit**2
        if may_select_cutoff(rule) and not set(CUTOFF_METRICS).isdisjoint(requested):
            cutoff = CutoffDistribution.from_rule(
                rule, self._model, data, noise.level, choice.filter
            )
            metrics |= self._evaluate_cutoff(rule, cutoff, data, noise, theta, draws)
        return metrics

    def _evaluate_cutoff(
        self,
        rule: Rule,
        cutoff: CutoffDistribution,
        data: CoefficientBlock,
        noise: Noise,
        theta: Array,
        draws: BlockDraws,
    ) -> Metrics:
        """Return the `CUTOFF_METRICS` that apply to `rule`."""
        xp = ops.get_namespace(theta)
        scale = self._sequence.scale / self._case.loss_unit
        theta = theta / self._case.loss_unit
        errors = data.coefficients * scale - theta
        pmf = cutoff.fold_tail()
        inclusion = ops.cumulative_sum(pmf, reverse=True)
        # 1 − inclusion would round to 0 or to the machine epsilon, which a large θ magnifies.
        exclusion = ops.cumulative_sum(pmf, exclusive=True) + cutoff.empty
        risk = ops.sum_last_axis(inclusion * errors**2 + exclusion * theta**2)
        metrics = {"posterior": pmf, "randomised_risk": risk}
        if self._case.contraction_radius is not None and isinstance(rule, CutoffRule):
            assert draws.auxiliary is not None
            is_kept = exclusion <= _convert_to_uniform(draws.auxiliary[:, 2:4])
            stderr = xp.sqrt(noise.variance * _get_shrinkage(rule)) * scale
            deviations = xp.where(is_kept, errors + stderr * draws.auxiliary[:, 4:], theta)
            is_outside = ops.sum_last_axis(deviations**2) >= self._case.contraction_radius
            metrics["contraction"] = ops.cast_mask(is_outside, theta)
        return metrics

    def _evaluate_selection(self, draws: BlockDraws) -> dict[str, Metrics]:
        """Return by rule the weighted probabilities of false selection, on the proposal's data."""
        sets = self._case.selection_sets
        assert sets is not None
        assert draws.auxiliary is not None
        xi = draws.xi
        weights = 1.0
        if self._proposal:
            xi, weights = self._proposal.resample(xi, _convert_to_uniform(draws.auxiliary[:, :2]))
        data = self._analyse(self._sequence.gain * self._sequence.theta + xi)
        metrics = {}
        for name, rule in self._methods.rules.items():
            if may_select_cutoff(rule):
                choices, noise = self._bound_rules[name]([data])
                cutoff = CutoffDistribution.from_rule(
                    rule, self._model, data, noise.level, choices[0].filter
                )
                under, over = (weights * p for p in cutoff.compute_false_selection(rule, sets))
                metrics[name] = {
                    "false_selection": under + over,
                    "under_selection": under,
                    "over_selection": over,
                }
        return metrics
