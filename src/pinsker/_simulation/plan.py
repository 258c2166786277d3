"""Divide a study into tasks, and launch them."""

import contextlib
import dataclasses
import math
from collections.abc import Callable

import numpy as np

from pinsker import _array as ops
from pinsker._array import Array
from pinsker._simulation.capacity import check_memory, compute_capacity
from pinsker._simulation.cases import StudyCase, make_cases, select_cases
from pinsker._simulation.config import StudyConfig
from pinsker._simulation.controls import PILOT_INDEX, PILOT_SIZE, fit_controls
from pinsker._simulation.cutoffs import make_selection_sets
from pinsker._simulation.engines import Engine, JaxEngine, NumpyEngine, Task, has_accelerator
from pinsker._simulation.launches import LaunchResult, TableLayout, summarise_tables
from pinsker._simulation.methods import Methods
from pinsker._simulation.metrics import (
    CONTROLLED_LOSS,
    UNIT_EXPONENTS,
    count_measurements,
    get_metric_slices,
)
from pinsker._simulation.options import StudyOptions
from pinsker._simulation.oracles import compute_oracle_risks
from pinsker._simulation.streams import Counters, override_jax_config
from pinsker._simulation.sweep import SweepReference, select_sweep
from pinsker._simulation.tracing import UNTRACEABLE, digest_user_code
from pinsker._simulation.window import select_windows


def _prepare_cases(config: StudyConfig, methods: Methods, options: StudyOptions) -> StudyCase:
    """Return the batch of cases, with the fields that the metrics need. The controls are 0."""
    cases = make_cases(config)
    dtype = cases.theta.dtype
    if methods.measures_selection:
        is_tilted = options.importance_sampling and config.stream.distribution == "normal"
        sets = make_selection_sets(cases.theta, cases.noise, cases.spectrum, options.tau, is_tilted)
        cases = cases._replace(selection_sets=sets)
    if "contraction" in methods.metrics:
        risks = compute_oracle_risks(config, "cutoff", config.backend)
        radius = options.contraction_factor * risks / cases.loss_unit.astype(float) ** 2
        cases = cases._replace(contraction_radius=radius.astype(dtype))
    if CONTROLLED_LOSS in methods.metrics:
        zeros = np.zeros((cases.count_cases(), 2, cases.theta.shape[1]), dtype)
        cases = cases._replace(controls=dict.fromkeys(methods.names, zeros))
    return cases


class Plan:
    """The tasks of a study and the engine that runs them.

    Attributes
    ----------
    shape
        (cases, measurements, rules).
    capacity
        The maximum number of replications in one launch.
    cutoff_count
        The number of bins of the metric "choice", or 0.
    oracle_risks, windows, window_bounds
        (cases,).
    code_digest
        The result of `digest_user_code`.
    """

    def __init__(self, config: StudyConfig, methods: Methods, options: StudyOptions) -> None:
        self._config = config
        self._methods = methods
        self._options = options
        self._cases = _prepare_cases(config, methods, options)
        length = config.theta.shape[-1]
        measurement_count = count_measurements(methods.metrics, length)
        self.shape = self._cases.count_cases(), measurement_count, len(methods.names)
        stops_early = options.precision is not None
        self.capacity = compute_capacity(config, methods, self.shape, options.limit, stops_early)
        block_bytes = min(options.block_size or 1, self.capacity) * length * config.theta.itemsize
        check_memory(self.shape, self.capacity, block_bytes, options.limit * options.keep_losses)

        self.cutoff_count = length + 1 if "choice" in methods.metrics and not config.design else 0
        self.oracle_risks = compute_oracle_risks(config, options.oracle, config.backend)
        self.windows, self.window_bounds = select_windows(
            config, methods, self._cases, options.window
        )
        self.code_digest = digest_user_code(config, methods) if config.backend == "jax" else None
        self._engine = self._make_engine()
        self._may_sweep = config.backend == "jax"
        self._groups, self._layout = self._make_tasks()
        self._is_verified = False
        if CONTROLLED_LOSS in methods.metrics:
            controls = fit_controls(config, self._cases, self.windows, self._run_pilot())
            controls_by_rule = dict(zip(methods.names, controls, strict=True))
            self._cases = self._cases._replace(controls=controls_by_rule)
            self._groups, self._layout = self._make_tasks()
            self._is_verified = False

    def _run_pilot(self) -> Array:
        """Return the (cases, rules, replications) losses to which the controls are fitted."""
        losses = np.empty((self.shape[0], self.shape[2], PILOT_SIZE))
        for start in range(0, PILOT_SIZE, self.capacity):
            output = losses[..., start : start + self.capacity]
            self.launch(PILOT_INDEX + start, output.shape[-1])().copy_losses(output)
        return losses

    def _make_engine(self) -> Engine:
        config = self._config
        block_size = self._options.block_size
        if config.backend == "numpy":
            return NumpyEngine(config.stream, config.observation_count, block_size, config.design)
        token = object() if self.code_digest == UNTRACEABLE else self.code_digest
        return JaxEngine(config.stream, self.capacity, block_size, has_accelerator("jax"), token)

    def _make_tasks(self) -> tuple[list[list[Task]], TableLayout]:
        """Group the cases by window and prior, and split each group's rules by executor."""
        priors = self._config.list_case_priors()
        indices_by_key: dict[tuple[int, int], list[int]] = {}
        for index, key in enumerate(zip(self.windows.tolist(), map(id, priors), strict=True)):
            indices_by_key.setdefault(key, []).append(index)

        groups = []
        rule_orders = []
        row_count = math.ceil(min(self._options.limit, self.capacity) / self._engine.device_count)
        for (width, _), indices in indices_by_key.items():
            methods = dataclasses.replace(self._methods, prior=priors[indices[0]])
            cases = self._cases
            if len(indices_by_key) > 1:
                cases = select_cases(cases, np.array(indices))
            executor = None
            swept: list[str] = []
            if self._may_sweep:
                executor, swept = select_sweep(
                    methods, self._config.stream, len(indices), row_count
                )
            filtered = [name for name in methods.names if name not in swept]
            parts = [(swept, executor), (filtered, None)]
            prior_index = list(map(id, self._config.priors or [None])).index(id(methods.prior))
            groups.append(
                [Task(methods.select(n), cases, width, run, prior_index) for n, run in parts if n]
            )
            rule_orders.append([(swept + filtered).index(name) for name in methods.names])
        case_order = np.argsort(np.concatenate(list(indices_by_key.values())))
        return groups, self._make_layout(case_order, np.array(rule_orders))

    def _make_layout(self, case_order: Array, rule_order: Array) -> TableLayout:
        slices = get_metric_slices(self._methods.metrics, self._config.theta.shape[-1])
        units = np.ones(self.shape[:2])
        for name in UNIT_EXPONENTS.keys() & slices:
            exponent = UNIT_EXPONENTS[name]
            units[:, slices[name]] = self._cases.loss_unit[:, None].astype(float) ** exponent
        choice_bins = None
        if self.cutoff_count:
            choice_bins = ops.StaticTuple((slices["choice"].start, self.cutoff_count))
        oracle_risks = None if self._options.keep_losses else self.oracle_risks
        return TableLayout(case_order, rule_order, units, oracle_risks, choice_bins)

    def launch(self, first: int, count: int) -> Callable[[], LaunchResult]:
        """Start `count` replications from index `first`, and return the function that waits."""
        engine = self._engine
        groups = self._groups
        layout = self._layout
        seed = self._config.seed
        pending = [[engine.launch(task, seed, first, count) for task in tasks] for tasks in groups]

        def summarise() -> tuple[ops.TupleNode, Array]:
            tables = ops.TupleNode(ops.TupleNode(f() for f in group) for group in pending)
            with self._enter_engine():
                return tables, summarise_tables(tables, layout)

        # An accelerator summarises this launch before it starts the next one.
        queued = summarise() if engine.keeps_results else None
        # The host computes the references while the devices work.
        references = {} if self._is_verified else self._make_references(first, count)
        self._is_verified = True

        def wait() -> LaunchResult:
            tables, (summary, losses) = queued or summarise()
            if groups is self._groups:
                self._verify_sweeps(references, tables)
            if groups is not self._groups:
                return self.launch(first, count)()
            summary = ops.map_leaves(lambda _, x: np.asarray(x), summary)
            row_count = math.ceil(count / engine.device_count)
            device_counts = np.clip(
                count - row_count * np.arange(engine.device_count), 0, row_count
            )
            return LaunchResult(summary, device_counts, losses)

        return wait

    def _enter_engine(self) -> contextlib.AbstractContextManager[None]:
        """Return the context for float64 operations on the engine's tables."""
        is_on_device = self._engine.keeps_results
        return override_jax_config(np.float64) if is_on_device else contextlib.nullcontext()

    def _make_references(self, first: int, count: int) -> dict[int, SweepReference]:
        """Return the reference for each group of cases, by index, whose first task is a sweep."""
        counters = Counters.from_seed(self._config.seed, first)
        row_count = math.ceil(count / self._engine.device_count)
        return {
            index: SweepReference(task.methods, task.cases, task.width, counters, row_count)
            for index, (task, *_) in enumerate(self._groups)
            if task.sweep_executor
        }

    def _verify_sweeps(self, references: dict[int, SweepReference], tables: ops.TupleNode) -> None:
        """Replace the sweeps by the filters, with a warning, if they disagree."""
        with self._enter_engine():
            names = {
                name
                for index, reference in references.items()
                for name in reference.find_mismatched_rules(tables[index][0])
            }
        if names:
            ops.warn(
                f"The one-pass kernel disagrees with the filters of {sorted(names)}, so this study "
                "applies the filters instead, which is slower."
            )
            self._may_sweep = False
            self._groups, self._layout = self._make_tasks()
