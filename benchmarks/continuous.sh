#!/usr/bin/env bash
# Compare two commits, by default HEAD~1 and HEAD, on the quick benchmarks. It fails on a slowdown.
#
# The commits' rounds alternate, so that a change in the machine's load affects both. With recorded
# samples asv applies a Mann-Whitney test at p = 0.002, and the medians must also differ by --factor.
set -euo pipefail
cd "$(dirname "$0")"
asv continuous --bench Quick --interleave-rounds --record-samples --factor 1.25 "${1:-HEAD~1}" "${2:-HEAD}"
