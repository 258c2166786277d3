"""Convert the fields of a `Study` to and from the keys of its file."""

import os
from typing import Any

import numpy as np

from pinsker._simulation import archive
from pinsker._simulation.config import StudyConfig
from pinsker._simulation.designs import Design
from pinsker._simulation.oracles import compute_oracle_risks
from pinsker._simulation.statistics import Moments, RunningStatistics
from pinsker._simulation.streams import NoiseStream


def write_fields(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    """Write the fields of a study, by name, to `path`."""
    config: StudyConfig = fields["config"]
    statistics: RunningStatistics = fields["statistics"]
    design = config.design
    distribution = config.stream.distribution
    header = {
        "signal_names": config.signal_names,
        "spectrum_names": config.spectrum_names,
        "design": design and [design.kind, design.shape],
        "priors": config.priors and [prior and "custom" for prior in config.priors],
        "seed": config.seed,
        "backend": config.backend,
        "distribution": "custom" if callable(distribution) else distribution,
        "stream": config.stream.version,
        "description": fields["description"],
        "device": fields["device"],
        "done": statistics.replication_count,
    }
    arrays = {
        "theta": config.theta,
        "noise": config.noise,
        "spectrum": config.spectrum,
        "design": design and design.values,
        "oracle_risks": fields["oracle_risks"],
        "losses": fields["losses"],
        "probe": fields["reference_losses"],
        "metrics": np.stack(statistics.metrics),
        "differences": np.stack(statistics.differences),
        "loss_counts": statistics.loss_counts,
        "cutoff_counts": statistics.cutoff_counts,
        "shares": statistics.device_counts,
    }
    archive.write_archive(path, header, {k: x for k, x in arrays.items() if x is not None})


def _migrate_moments(arrays: dict[str, Any]) -> None:
    """Convert formats 1 and 2, which have three moments, and differences of the loss alone."""
    _, case_count, measurement_count, rule_count = arrays["metrics"].shape
    first, second = np.triu_indices(rule_count, 1)
    differences = np.zeros((3, case_count, measurement_count, len(first)))
    differences[:, :, 0] = arrays["differences"][..., first, second]
    for name, moments in (("metrics", arrays["metrics"]), ("differences", differences)):
        arrays[name] = np.concatenate([moments, np.full_like(moments[:2], np.nan)])


def read_fields(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the fields of the study in a file of any format version, by name."""
    header, arrays = archive.read_archive(path)
    signal_names, spectrum_names, design, priors = (
        header.get(key) and tuple(header[key])
        for key in ("signal_names", "spectrum_names", "design", "priors")
    )
    config = StudyConfig(
        theta=arrays["theta"],
        noise=arrays["noise"],
        spectrum=arrays.get("spectrum"),
        signal_names=signal_names,
        spectrum_names=spectrum_names,
        seed=header["seed"],
        backend=header["backend"],
        stream=NoiseStream(header["distribution"], header.get("stream", 1)),
        design=Design(design[0], arrays["design"], tuple(design[1])) if design else None,
        priors=priors,
    )
    if header["version"] < 3:
        _migrate_moments(arrays)
    statistics = RunningStatistics(
        replication_count=header["done"],
        metrics=Moments(*arrays["metrics"]),
        differences=Moments(*arrays["differences"]),
        loss_counts=arrays["loss_counts"],
        cutoff_counts=arrays["cutoff_counts"],
        device_counts=arrays["shares"],
    )
    if header["version"] == 1:
        # Format 1 has only one oracle, and does not store it.
        header["description"]["oracle"] = "best cut-off"
        arrays["oracle_risks"] = compute_oracle_risks(config, "cutoff", "numpy")
    return {
        "config": config,
        "description": header["description"],
        "statistics": statistics,
        "losses": arrays.get("losses"),
        "reference_losses": arrays["probe"],
        "oracle_risks": arrays["oracle_risks"],
        "device": header.get("device"),
    }
