"""Measure the coverage of the 95% intervals of studies: ``python benchmarks/study_errors.py``.

Each row runs 100 seeds, and compares them with a far longer study of another seed. Keyword
arguments select rows by name.
"""

import sys

import numpy as np

import pinsker as pk

SEED_COUNT = 100
K = np.arange(1.0, 201)
RULES = {"mean": pk.rules.PosteriorMean(), "map": pk.rules.Map()}
ILL_POSED = {"theta": K[:60] ** -1.5, "noise": 0.003, "spectrum": np.exp(-K[:60] / 10)}
MILD = {"theta": K[:60] ** -1.5, "noise": 0.003, "spectrum": 1 / K[:60]}
DIRECT = {"theta": 1 / K, "noise": 0.02}


def make_selection_study(theta, noise, tau, **options):
    return {"theta": theta, "noise": noise, "tau": tau, "metrics": ["false_selection"]} | options


# The arguments of each study, those of its 100 seeds alone, and the replications of its reference.
STUDIES = {
    "Risk, θ = 1/k": (DIRECT, {}, 4e6),
    "Risk, b = 1/k": (MILD, {}, 1e7),
    "Risk, b = exp(−k/10)": (ILL_POSED, {}, 3e7),
    "Risk with `precision=0.02`, b = 1/k": (MILD, {"precision": 0.02}, 1e7),
    "Risk with `precision=0.02`, b = exp(−k/10)": (ILL_POSED, {"precision": 0.02}, 3e7),
    "Risk with control variates, θ = 1/k": (DIRECT, {"control_variates": True}, 2e7),
    "Risk with control variates, b = 1/k": (MILD, {"control_variates": True}, 1e7),
    "False selection, θ = 1/k": (make_selection_study(1 / K, 0.02, 2), {}, 1e6),
    "False selection, θ = 0.8^k": (make_selection_study(0.8 ** K[:100], 0.01, 4.2), {}, 1e6),
    "False selection, θ = sin(k)/k": (
        make_selection_study(np.sin(K[:100]) / K[:100], 0.04, 3),
        {},
        1e6,
    ),
    "False selection, b = k^−½": (
        make_selection_study(K[:80] ** -1.5, 0.005, 6, spectrum=K[:80] ** -0.5),
        {},
        1e6,
    ),
}


def measure_row(arguments, options, reference_count):
    """Return for each rule the reference value, the coverage and the median relative error."""
    metric = arguments.get("metrics", ["loss"])[0]

    def estimate(**options):
        return pk.simulate(**arguments, rules=RULES, keep_losses=False, **options).metric(metric)

    reference = estimate(seed=SEED_COUNT, replications=reference_count)
    estimates = [estimate(seed=seed, **options) for seed in range(SEED_COUNT)]
    for rule, (expected, _) in reference.items():
        values, errors = np.transpose([each[rule] for each in estimates])
        coverage = np.mean(abs(values - expected) < 1.96 * errors)
        yield f"{expected:.2g} ± {np.median(errors / expected):.1%}; {coverage:.0%}"


if __name__ == "__main__":
    columns = (f"`{rule}`: value ± relative error; coverage" for rule in ("PosteriorMean", "Map"))
    print(f"| Study | {' | '.join(columns)} |\n|---|---|---|")
    for name, study in STUDIES.items():
        if any(keyword in name for keyword in sys.argv[1:] or [""]):
            print(f"| {name} | {' | '.join(measure_row(*study))} |", flush=True)
