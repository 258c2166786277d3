"""The command line: ``pinsker simulate`` and ``pinsker smooth``."""

import argparse
import io
import sys
from collections.abc import Sequence

from pinsker._cli import simulate, smooth


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line with the arguments `argv`, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The console's encoding may lack characters such as θ and ±.
        sys.stdout.reconfigure(errors="replace")
    parser = argparse.ArgumentParser(prog="pinsker", description="Regularisation chosen from data.")
    subparsers = parser.add_subparsers(required=True)
    for name, module in {"simulate": simulate, "smooth": smooth}.items():
        subparser = subparsers.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run_command)
    args = parser.parse_args(argv)
    try:
        return int(args.run_command(args))
    except (ValueError, TypeError, MemoryError, OSError, ImportError) as error:
        parser.exit(2, f"pinsker: {error}\n")
