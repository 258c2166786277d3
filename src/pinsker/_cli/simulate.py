"""The command ``pinsker simulate``."""

import argparse
import importlib
import json
import math
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np

from pinsker import filters, plot, rules
from pinsker._cli.cells import DECIMAL_MARKS
from pinsker._cli.outputs import check_output_paths, check_plot_path, write_figure, write_output
from pinsker._cli.sequences import load_sequences
from pinsker._cli.table import add_table_arguments
from pinsker._simulation import Interrupted, Study, simulate
from pinsker._simulation.engines import is_first_process
from pinsker._simulation.metrics import METRICS
from pinsker._simulation.streams import DISTRIBUTIONS

SUMMARY = "Compare rules on replications of y = b θ + noise · ξ."
_INTERRUPTED_STATUS = 130
_RULES: dict[str, rules.Rule] = {
    "posterior-mean": rules.PosteriorMean(),
    "map": rules.Map(),
    "projection": rules.UnbiasedRisk(filters.Projection()),
    "pinsker": rules.UnbiasedRisk(filters.Pinsker()),
    "tikhonov": rules.UnbiasedRisk(filters.Tikhonov()),
    "ridge": rules.UnbiasedRisk(filters.Ridge()),
    "evidence": rules.Evidence(),
    "risk-hull": rules.RiskHull(),
    "exponential-weights": rules.ExponentialWeights(filters.Pinsker()),
    "stein": rules.BlockStein(),
    "sparse": rules.Sparse(),
    "gcv": rules.GCV(filters.Ridge()),
    "discrepancy": rules.Discrepancy(filters.Projection()),
    "l-curve": rules.LCurve(filters.Ridge()),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    add = parser.add_argument_group("problem").add_argument
    add(
        "--signal",
        nargs="+",
        default=["power:1"],
        metavar="SPEC",
        help="power:P for k^-P, exponential:R for exp(-Rk), flat:C, or a .npy or text file "
        "(default: power:1)",
    )
    add("--length", type=int, default=1024, help="number of coordinates (default: 1024)")
    add("--noise", nargs="+", type=float, default=[0.01], help="noise levels (default: 0.01)")
    add("--spectrum", nargs="+", action="extend", default=[], metavar="SPEC", help="values of b")
    add(
        "--decay",
        dest="spectrum",
        action="append",
        type="power:{}".format,
        metavar="BETA",
        help="short for --spectrum power:BETA",
    )
    add("--distribution", choices=DISTRIBUTIONS, default="normal", help="noise distribution")
    add("--estimate-noise", action="store_true", help="make the rules estimate the noise level")
    add_table_arguments(add)

    add = parser.add_argument_group("study").add_argument
    add("--rules", nargs="+", metavar="RULE", help=f"FILE.py:NAME, or from {', '.join(_RULES)}")
    add("--oracle", choices=["cutoff", "ideal"], default="cutoff", help="denominator of the ratio")
    add("--metrics", nargs="+", choices=METRICS[1:], default=[], help="metrics beside the loss")
    add("--tau", type=float, default=2.0, help="tolerance of false selection (default: 2)")
    add(
        "--contraction-factor",
        type=float,
        default=2.0,
        metavar="M",
        help="squared radius of the contraction metric, in oracle risks (default: 2)",
    )
    add("--replications", type=float, help="such as 1e6 (default: 10000)")
    add("--precision", type=float, help="stop at this relative standard error")
    add("--control-variates", action="store_true", help="reduce the standard errors of the risks")
    add("--seed", type=int, default=0)

    add = parser.add_argument_group("execution").add_argument
    add("--backend", choices=["jax", "numpy"], default="jax")
    add("--dtype", choices=["float64", "float32"], default="float64")
    add("--block-size", type=int, help="replications that a device holds at once")
    add("--no-window", action="store_true", help="draw every coordinate")
    add("--no-losses", action="store_true", help="keep summaries only, in constant memory")
    add("--checkpoint", type=Path, metavar="FILE", help="save the study here, and resume from it")
    add("--checkpoint-interval", type=float, default=10.0, metavar="SECONDS")

    add = parser.add_argument_group("output").add_argument
    add(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write JSON to FILE, or print it instead of the table",
    )
    add("--plot", type=Path, metavar="FILE", help="plot the results (needs matplotlib)")

    add = parser.add_argument_group("several hosts").add_argument
    add("--slurm", action="store_true", help="find the other processes through Slurm")
    add("--coordinator", metavar="HOST:PORT", help="the only address on which process 0 listens")
    add("--processes", type=int, help="number of processes")
    add("--process-id", type=int, help="index of this process, from 0")


def run_command(args: argparse.Namespace) -> int:
    """Run the study, write its results, and return the exit status."""
    exit_status = 0
    try:
        study = _run_study(args)
    except Interrupted as interruption:
        study = interruption.study
        exit_status = _INTERRUPTED_STATUS
        print(f"pinsker: {interruption}", file=sys.stderr)
    if study.replications and is_first_process(args.backend):
        _write_results(study, args)
    return exit_status


def _run_study(args: argparse.Namespace) -> Study:
    signals, spectra = load_sequences(
        [args.signal, args.spectrum], args.length, args.encoding, DECIMAL_MARKS.get(args.decimal)
    )
    default_rules = ["evidence", "pinsker"] if spectra else ["posterior-mean", "map", "pinsker"]
    named_rules = {spec: _load_rule(spec) for spec in args.rules or default_rules}
    rule_files = [spec.rpartition(":")[0] for spec in named_rules]
    check_output_paths(
        [args.plot, _get_json_path(args), args.checkpoint],
        [*args.signal, *args.spectrum, *rule_files],
    )
    if args.plot:
        check_plot_path(args.plot)
    if args.slurm or args.coordinator or args.processes or args.process_id is not None:
        _join_cluster(args)
    return simulate(
        {name: values.astype(args.dtype) for name, values in signals.items()},
        np.reshape(args.noise, (-1, 1, 1)),
        spectrum=spectra if len(spectra) > 1 else next(iter(spectra.values()), None),
        rules=named_rules,
        replications=args.replications,
        seed=args.seed,
        backend=args.backend,
        distribution=args.distribution,
        estimate_noise=args.estimate_noise,
        metrics=args.metrics,
        oracle=args.oracle,
        tau=args.tau,
        contraction_factor=args.contraction_factor,
        precision=args.precision,
        control_variates=args.control_variates,
        keep_losses=not args.no_losses,
        window=not args.no_window,
        block_size=args.block_size,
        checkpoint=args.checkpoint,
        checkpoint_interval=args.checkpoint_interval,
        progress=True,
    )


def _load_rule(spec: str) -> Any:
    """Return a built-in rule, or the object that ``file.py:name`` or ``module:name`` refers to."""
    if spec in _RULES:
        return _RULES[spec]
    module_path, _, name = spec.rpartition(":")
    if not module_path:
        raise ValueError(
            f"--rules: unknown rule {spec!r}; expected FILE.py:NAME or one of {', '.join(_RULES)}."
        )
    if module_path.endswith(".py"):
        definitions = runpy.run_path(module_path)
    else:
        definitions = vars(importlib.import_module(module_path))
    if name not in definitions:
        raise ValueError(f"--rules: {module_path} does not define {name!r}.")
    return definitions[name]


def _join_cluster(args: argparse.Namespace) -> None:
    import jax

    if args.slurm:
        jax.distributed.initialize(cluster_detection_method="slurm")
    elif None in (args.coordinator, args.processes, args.process_id):
        raise ValueError("Pass all three of --coordinator, --processes and --process-id.")
    else:
        jax.distributed.initialize(
            args.coordinator,
            args.processes,
            args.process_id,
            coordinator_bind_address=args.coordinator,
            cluster_detection_method="deactivate",
        )


def _get_json_path(args: argparse.Namespace) -> Path | None:
    return None if args.json in (None, "-") else Path(args.json)


def _format_json(study: Study) -> str:
    """Return the study's records as JSON, with null for NaN and infinity."""
    results = [
        {
            key: None if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in record.items()
        }
        for record in study.records()
    ]
    summary = {
        "replications": study.replications,
        "device": study.device,
        "shares": study.shares.tolist(),
    }
    return json.dumps(summary | {"results": results}, indent=2)


def _write_results(study: Study, args: argparse.Namespace) -> None:
    """Write the output files, and print the results even if that fails."""
    try:
        if json_path := _get_json_path(args):
            write_output(json_path, _format_json(study).encode())
        if args.plot:
            figure = plot.study(study, "risk") if len(args.noise) > 1 else plot.losses(study).figure
            write_figure(args.plot, figure)
    finally:
        print(_format_json(study) if args.json == "-" else study)
