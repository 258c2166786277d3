"""Compute the metrics of every estimator on whole rows of data, on NumPy or JAX."""

import warnings

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._simulation.cases import StudyCase
from pinsker._simulation.designs import Design
from pinsker._simulation.functions import EstimatorOutput, apply_function
from pinsker._simulation.methods import Methods
from pinsker._simulation.metrics import (
    BAND_METRICS,
    Band,
    compute_custom_losses,
    encode_status,
    get_metric_slices,
)
from pinsker._simulation.streams import BlockDraws

Metrics = dict[str, Array]
"""The (rows, n) values of each metric, by name."""


class MetricEvaluator:
    """Called on the `BlockDraws` of a block, it returns (measurements, rules, rows) values."""

    def __init__(self, methods: Methods, case: StudyCase) -> None:
        self._methods = methods
        self._case = case
        self._needs_band = not set(BAND_METRICS).isdisjoint(methods.metrics)

    def _stack_table(self, metrics: dict[str, Metrics], like: Array) -> Array:
        """Stack the metrics of each rule. One that does not apply to a rule is NaN."""
        xp = ops.get_namespace(like)
        slices = get_metric_slices(self._methods.metrics, self._case.theta.shape[-1])
        missing = like[:, :1] * xp.nan

        def concatenate_metrics(values: Metrics) -> Array:
            parts = [
                xp.broadcast_to(values.get(name, missing), (len(like), span.stop - span.start)).T
                for name, span in slices.items()
            ]
            return xp.concat(parts)

        return xp.stack([concatenate_metrics(metrics[n]) for n in self._methods.names], axis=1)

    def _evaluate_estimate(self, estimate: Array, theta: Array, band: Band | None) -> Metrics:
        unit = self._case.loss_unit
        metrics = {"loss": ops.sum_last_axis(((estimate - theta) * (1 / unit)) ** 2)}
        if band is not None and self._needs_band:
            metrics |= band.compute_metrics(theta, metrics["loss"], unit)
        if self._methods.losses:
            metrics |= compute_custom_losses(self._methods.losses, estimate, theta)
        return metrics

    def _evaluate_output(self, output: EstimatorOutput, theta: Array) -> Metrics:
        xp = ops.get_namespace(output.estimate)
        estimate, lower, upper, stderr, status = (xp.reshape(x, (len(x), -1)) for x in output)
        metrics = self._evaluate_estimate(estimate, theta, Band(lower, upper))
        variance = ops.sum_last_axis((stderr / self._case.loss_unit) ** 2)
        return metrics | {"posterior_risk": metrics["loss"] + variance, "status": status}

    def _evaluate_functions(
        self,
        y: Array,
        noise_factor: Array | None,
        theta: Array,
        shape: tuple[int, ...],
        draws: BlockDraws,
    ) -> dict[str, Metrics]:
        """Evaluate the user's functions; see `apply_function` for the arguments."""
        case = self._case
        ones = ops.get_namespace(y).ones_like(case.theta)
        spectrum = ones if case.spectrum is None else case.spectrum
        arguments = shape, y, case.noise, spectrum, noise_factor, draws.get_key
        return {
            name: self._evaluate_output(apply_function(name, function, *arguments), theta)
            for name, function in self._methods.functions
        }


class DesignEvaluator(MetricEvaluator):
    """Fits systems, curves or images by their entry point."""

    def __init__(self, methods: Methods, case: StudyCase, design: Design) -> None:
        super().__init__(methods, case)
        self._design = design
        self._mean = design.apply_operator(case.theta)

    def __call__(self, draws: BlockDraws) -> Array:
        methods = self._methods
        design = self._design
        y = self._mean + self._case.noise * draws.xi
        theta = self._case.theta[None, :]
        noise = self._case.noise[0]
        metrics = {}
        noise_factor = None
        # The "status" metric counts what these warnings would report.
        with warnings.catch_warnings(action="ignore", category=ops.DataWarning):
            for name, rule in methods.rules.items():
                fit = design.fit(y, None if methods.estimate_noise else noise, rule)
                status = encode_status(fit.status[:, None], y)
                output = EstimatorOutput(fit.estimate, *fit.interval(), fit.stderr, status)
                choice = fit.choice[:, None]
                metrics[name] = self._evaluate_output(output, theta) | {"choice": choice}
            if methods.functions and methods.estimate_noise:
                estimated_noise = design.fit(y, None, None).noise.reshape(len(y), -1)
                noise_factor = estimated_noise.mean(axis=1, keepdims=True) / noise
            data = y if design.kind == "matrix" else y.reshape(-1, *design.shape)
            metrics |= self._evaluate_functions(data, noise_factor, theta, design.shape, draws)
        return self._stack_table(metrics, y)
