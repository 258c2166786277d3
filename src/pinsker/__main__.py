"""Run the command line as ``python -m pinsker``."""

from pinsker._cli import main

raise SystemExit(main())
