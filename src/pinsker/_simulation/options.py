"""The options of `simulate` that control how a study runs."""

from dataclasses import dataclass

from pinsker._simulation.checks import check_count
from pinsker._simulation.oracles import Oracle


@dataclass(frozen=True)
class StudyOptions:
    """Checked arguments of `simulate`, under the same names."""

    limit: int
    """The number of replications, or its upper limit if there is a `precision`."""
    precision: float | None = None
    oracle: Oracle = "cutoff"
    tau: float = 2.0
    contraction_factor: float = 2.0
    keep_losses: bool = True
    window: bool = True
    block_size: int | None = None
    importance_sampling: bool = True
    """False in a study that was stored with plain estimates of false selection."""


def make_options(
    replications: int | None,
    precision: float | None,
    oracle: Oracle,
    tau: float,
    contraction_factor: float,
    keep_losses: bool,
    window: bool,
    block_size: int | None,
) -> StudyOptions:
    """Check the options and fill in their defaults."""
    if precision is not None and not precision > 0:
        raise ValueError(f"`precision` is {precision}; pass a positive fraction, like 0.01.")
    if not contraction_factor > 0:
        raise ValueError(f"`contraction_factor` is {contraction_factor}; pass a positive number.")
    if replications is None:
        replications = 10_000 if precision is None else 10_000_000
    return StudyOptions(
        limit=check_count("replications", replications, 1),
        precision=None if precision is None else float(precision),
        oracle=oracle,
        tau=float(tau),
        contraction_factor=float(contraction_factor),
        keep_losses=bool(keep_losses),
        window=bool(window),
        block_size=None if block_size is None else check_count("block_size", block_size, 1),
    )
