"""The loop over launches, with its stopping rule, checkpoints and interruption."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from pinsker import _array as ops
from pinsker._simulation.capacity import MIN_PRECISION_COUNT
from pinsker._simulation.checkpoint import Checkpoint
from pinsker._simulation.launches import LaunchResult
from pinsker._simulation.metrics import CONTROLLED_LOSS, VECTOR_METRICS
from pinsker._simulation.plan import Plan
from pinsker._simulation.signals import catch_stop_signals
from pinsker._simulation.study import Study

REFERENCE_COUNT = 8
"""The number of leading losses by which a checkpoint identifies its study."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a simulation. `study` holds the completed replications."""

    def __init__(self, study: Study) -> None:
        super().__init__(f"stopped after {study.replications:,} replications")
        self.study = study


def complete_study(
    study: Study, plan: Plan, checkpoint: Checkpoint | None, progress: bool
) -> Study:
    """Run the remaining replications. On Ctrl-C, save and raise the last consistent state."""
    from tqdm import tqdm

    initial_count = study.replications
    bar = tqdm(
        total=study.description["replications"],
        initial=initial_count,
        unit_scale=True,
        leave=False,
        disable=None if progress else True,
    )
    with catch_stop_signals(study.config.backend) as raise_if_stopped:
        try:
            for study in _iterate_launches(study, plan):  # noqa: B020
                bar.update(study.replications - bar.n)
                if checkpoint:
                    checkpoint.save(study)
                raise_if_stopped()
        except KeyboardInterrupt:
            raise Interrupted(study) from None
        finally:
            bar.close()
            if checkpoint and study.replications > initial_count:
                checkpoint.save(study, force=True)
    return study


def _iterate_launches(study: Study, plan: Plan) -> Iterator[Study]:
    """Yield the study after each further launch."""
    limit = study.description["replications"]
    losses = None
    if study.losses is not None:
        losses = np.empty((*study.losses.shape[:-1], limit))
        losses[..., : study.replications] = study.losses

    def get_launch_size(first: int) -> int:
        stop = min(first - first % plan.capacity + plan.capacity, limit)
        if study.description["precision"] is not None:
            # With a precision to reach, launches start small and double.
            stop = min(stop, max(1 << first.bit_length(), MIN_PRECISION_COUNT))
        return int(stop - first)

    def is_finished() -> bool:
        # An extended study tests its precision after the same launches as a fresh one.
        count = study.replications
        is_launch_end = count % plan.capacity == 0 or count.bit_count() == 1
        return count >= limit or (is_launch_end and _is_precise(study))

    next_launch = None
    while not is_finished():
        first = study.replications
        wait = next_launch or plan.launch(first, get_launch_size(first))
        stop = first + get_launch_size(first)
        # The devices work on the next launch while this one is summarised.
        next_launch = plan.launch(stop, get_launch_size(stop)) if stop < limit else None
        if losses is not None:
            # The page faults of new memory are taken while the devices still work.
            losses[..., first:stop] = np.nan
        result = wait()
        if losses is not None:
            result.copy_losses(losses[..., first:stop])
        if first == 0:
            study = attach_reference_losses(study, result)
        study = dataclasses.replace(
            study,
            statistics=study.statistics.add(result.summary, result.device_counts),
            losses=None if losses is None else losses[..., :stop],
        )
        yield study


def attach_reference_losses(study: Study, result: LaunchResult) -> Study:
    """Return `study` with the leading losses of its first launch."""
    count = min(REFERENCE_COUNT, result.device_counts.sum())
    losses = np.empty((*result.losses.shape[:2], count))
    result.copy_losses(losses)
    return dataclasses.replace(study, reference_losses=losses)


def _is_precise(study: Study) -> bool:
    precision = study.description["precision"]
    if precision is None or study.replications < MIN_PRECISION_COUNT:
        return False
    names = [name for name in study.description["metrics"] if name not in VECTOR_METRICS]
    estimates = (study.estimate_metric(name) for name in names if name != CONTROLLED_LOSS)
    return not any(np.any(error > precision * abs(mean)) for mean, error in estimates)


def warn_about_study(study: Study) -> None:
    """Warn if replications failed, or if the requested precision was not reached."""
    failed = [f"{int(n.sum()):,} of {name!r}" for name, n in study.failures.items() if n.any()]
    if failed:
        ops.warn(f"Replications failed, and are left out of the risk: {', '.join(failed)}.")
    if study.description["precision"] is not None and not _is_precise(study):
        ops.warn(
            f"{study.replications:,} replications did not reach `precision`; raise `replications`."
        )
