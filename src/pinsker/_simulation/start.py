"""Start a study: with no replications, or from those of a checkpoint."""

import dataclasses
from typing import Any

import numpy as np

from pinsker import _array as ops
from pinsker._simulation.checkpoint import Checkpoint
from pinsker._simulation.config import StudyConfig
from pinsker._simulation.cutoffs import may_select_cutoff
from pinsker._simulation.driver import REFERENCE_COUNT, attach_reference_losses, complete_study
from pinsker._simulation.engines import check_process_agreement, describe_devices
from pinsker._simulation.fingerprints import fingerprint_functions, fingerprint_rule
from pinsker._simulation.methods import Methods
from pinsker._simulation.options import StudyOptions
from pinsker._simulation.oracles import describe_oracle
from pinsker._simulation.plan import Plan
from pinsker._simulation.statistics import LaunchSummary, RunningStatistics
from pinsker._simulation.streams import NoiseStream
from pinsker._simulation.study import Study
from pinsker._simulation.tracing import label_digest
from pinsker.rules import PosteriorMean


def start_study(
    config: StudyConfig, methods: Methods, options: StudyOptions, checkpoint: Checkpoint | None
) -> tuple[Study, Plan]:
    """Return the study with the replications that `checkpoint` contributes, and its plan."""
    if checkpoint is None or (saved := checkpoint.saved) is None:
        study, plan = _make_empty_study(config, methods, options)
    else:
        # A stored study continues with its own draws.
        stream = NoiseStream(config.stream.distribution, saved.config.stream.version)
        config = dataclasses.replace(config, stream=stream)
        is_tilted = saved.description.get("importance_sampling", False)
        options = dataclasses.replace(options, importance_sampling=is_tilted)
        adds_rules = set(saved.rules) < set(methods.names)
        stored_methods = methods.select(saved.rules) if adds_rules else methods
        study, plan = _make_empty_study(config, stored_methods, options)
        first_launch = plan.launch(0, saved.reference_losses.shape[-1] or 1)()
        study = checkpoint.resume(attach_reference_losses(study, first_launch))
        if adds_rules:
            study, plan = _add_rules(study, methods, options)
            checkpoint.save(study, force=True)
    if checkpoint:
        check_process_agreement(config.backend, study.replications)
    return study, plan


def _make_empty_study(
    config: StudyConfig, methods: Methods, options: StudyOptions
) -> tuple[Study, Plan]:
    plan = Plan(config, methods, options)
    case_count, _, rule_count = plan.shape
    study = Study(
        config=config,
        description=_describe_study(config, methods, options, plan),
        statistics=RunningStatistics.make_empty(
            plan.shape, plan.cutoff_count, bins_losses=not options.keep_losses
        ),
        losses=np.empty((case_count, rule_count, 0)) if options.keep_losses else None,
        reference_losses=np.empty(0),
        oracle_risks=plan.oracle_risks,
        device=describe_devices(config.backend),
    )
    return study, plan


def _add_rules(stored: Study, methods: Methods, options: StudyOptions) -> tuple[Study, Plan]:
    """Return the study of all `methods`, with the replications of `stored` if they can be reused.

    Paired errors need the stored rules' values in each replication, and only losses are stored.
    """
    study, plan = _make_empty_study(stored.config, methods, options)
    if stored.losses is None or methods.metrics != ("loss",) or not stored.replications:
        return study, plan
    names = [name for name in methods.names if name not in stored.rules]
    catch_up = dataclasses.replace(options, limit=stored.replications, precision=None)
    added = complete_study(
        *_make_empty_study(stored.config, methods.select(names), catch_up), None, False
    )
    assert added.losses is not None
    order = [[*stored.rules, *names].index(name) for name in methods.names]
    losses = np.concatenate([stored.losses, added.losses], axis=1)[:, order]
    with np.errstate(all="ignore"):
        summary = LaunchSummary.from_values(losses[:, None], None, None, 0)
    return dataclasses.replace(
        study,
        statistics=study.statistics.add(summary, stored.shares),
        losses=losses,
        reference_losses=losses[..., :REFERENCE_COUNT],
    ), plan


def _describe_study(
    config: StudyConfig, methods: Methods, options: StudyOptions, plan: Plan
) -> dict[str, Any]:
    """Return the JSON values that identify the rules, metrics and options in a stored study."""
    rules = methods.rules
    samplers = enumerate([config.stream.distribution, *(config.priors or ())])
    functions = [[*methods.functions, *methods.losses, *samplers], ops.list_callables(rules)]
    return {
        "rules": list(methods.names),
        "definitions": {n: fingerprint_rule(r, methods.estimate_noise) for n, r in rules.items()},
        "functions": fingerprint_functions(functions),
        "function attributes": fingerprint_functions(functions, reads_attributes=True),
        "traces": label_digest(plan.code_digest),
        "oracle": describe_oracle(options.oracle),
        "cutoff_rules": [n for n, r in rules.items() if may_select_cutoff(r) and not config.design],
        "posteriors": {
            name: {key: np.asarray(value).tolist() for key, value in vars(rule).items()}
            for name, rule in rules.items()
            if type(rule) is PosteriorMean
        },
        "metrics": list(methods.metrics),
        "estimate_noise": methods.estimate_noise,
        "dtype": config.theta.dtype.name,
        "window": plan.windows.tolist(),
        "window_bound": plan.window_bounds.tolist(),
        "replications": options.limit,
        "precision": options.precision,
        "tau": options.tau,
        "contraction_factor": options.contraction_factor,
        "importance_sampling": options.importance_sampling,
        "keep_losses": options.keep_losses,
    }
