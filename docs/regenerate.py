"""Redraw the figures and rewrite the tables of the docs: ``python docs/regenerate.py [PAGE ...]``.

`GENERATORS[name]` gives the text between ``<!-- name -->`` and ``<!-- end -->`` in a page. An image
that has the name of its page is the `figure` that the page's Python blocks create.
"""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pinsker as pk
from pinsker import filters, rules, theory

DOCS_DIRECTORY = Path(__file__).parent
MEAN_AND_MAP = {"mean": rules.PosteriorMean(), "map": rules.Map()}
K = np.arange(1.0, 1001)


def format_table(header, rows):
    def format_row(cells):
        return (
            "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |"
        )

    return "\n".join([format_row(header), "|---" * len(header) + "|", *map(format_row, rows)])


def format_probability(value, standard_error):
    is_resolved = standard_error < 2 * value
    return f"{value:.3g} ± {standard_error:.1g}" if is_resolved else "not resolved"


def save_figure(figure, name, caption):
    figure.savefig(DOCS_DIRECTORY / "images" / f"{name}.png", dpi=100)
    plt.close(figure)
    return f"![{caption}](images/{name}.png)"


def tabulate_constants():
    min_tau = theory.constants().tau_minus
    results = [theory.constants(tau=min_tau + step) for step in (2, 7)]
    return format_table(
        ["τ", "K₁", "K₂", "B₁", "B₂", "B₃"],
        [[f"{v:.6g}" for v in (c.tau, c.k1, c.k2, c.b1, c.b2, c.b3)] for c in results],
    )


def tabulate_risk_bounds():
    signals = theory.signals(1000)
    bounds = theory.constants(tau=9.2165)
    study = pk.simulate(
        signals, 0.01, rules=MEAN_AND_MAP, metrics=["posterior_risk"], replications=4000
    )
    columns = [
        study.risk["mean"],
        study.risk["map"],
        study.metric("posterior_risk")["mean"].value,
        bounds.risk_bound(study.oracle_risk, 0.01),
    ]
    rows = zip(signals, study.oracle_cutoff, *(c / study.oracle_risk for c in columns), strict=True)
    return format_table(
        [
            "Signal",
            "Oracle cut-off",
            "Risk ratio, posterior mean",
            "Risk ratio, MAP",
            "Posterior risk ratio",
            "Bound of Theorem 1",
        ],
        rows,
    )


def tabulate_contraction():
    noise = np.geomspace(1e-3, 1e-1, 7)
    signals = {"1/k": 1 / np.arange(1.0, 4001), "1/k²": np.arange(1.0, 4001) ** -2}
    study = pk.simulate(
        signals,
        noise[:, None, None],
        rules={"mean": rules.PosteriorMean()},
        metrics=["posterior_risk"],
        replications=1000,
    )
    posterior_risk = study.metric("posterior_risk")["mean"].value
    slopes = [
        np.polyfit(np.log(noise), np.log(risk), 1)[0]
        for risk in (posterior_risk, study.oracle_risk)
    ]
    ax = pk.plot.risk_against_noise(study, plt.subplots(figsize=(5, 3.2), layout="constrained")[1])
    rows = zip(signals, *slopes, [1.0, 1.5], strict=True)
    header = ["θ", "Slope of the posterior risk", "Slope of the oracle risk", "Asymptotic slope"]
    return (
        format_table(header, rows)
        + "\n\n"
        + save_figure(ax.figure, "contraction", "Risk against noise")
    )


def tabulate_false_selection():
    signals = theory.signals(1000)
    bounds = theory.constants(tau=4.2165)
    rows = []
    for noise in (0.1, 0.003):
        study = pk.simulate(
            signals,
            noise,
            rules=MEAN_AND_MAP,
            metrics=["false_selection"],
            tau=4.2165,
            replications=10_000,
        )
        rates = study.metric("false_selection")
        limits = [
            bounds.false_selection_bound(study.oracle_risk, noise, of_map=m) for m in (False, True)
        ]
        rows += zip(
            signals,
            [noise] * 6,
            map(format_probability, *rates["mean"]),
            limits[0],
            map(format_probability, *rates["map"]),
            limits[1],
            strict=True,
        )
    return format_table(
        [
            "Signal",
            "Noise",
            "Probability, randomised",
            "Bound of Theorem 3",
            "Probability, MAP",
            "Bound of Theorem 4",
        ],
        rows,
    )


def tabulate_credible_ball():
    rng = np.random.default_rng(0)
    rows = []
    for name, theta in (
        theory.signals(300) | {"flat, below the noise": np.full(300, 0.03)}
    ).items():
        post = pk.posterior(theta + 0.05 * rng.normal(size=(400, 300)), 0.05)
        radius = post.credible_radius(rng)
        error = np.linalg.norm(post.mean - theta, axis=-1)
        rows.append([name, np.mean(error <= radius), np.median(radius / error)])
    return format_table(["Signal", "Coverage", "Median radius over error"], rows)


def tabulate_oracle_ratio():
    k = np.arange(1.0, 5001)
    rows = []
    for noise in (1e-2, 1e-3, 1e-4, 1e-5):
        family = filters.Pinsker(np.geomspace(np.log(1 / noise) ** 2 / 4, 5000, 60), [1, 2])
        selected = {"selected": rules.UnbiasedRisk(family)}
        study = pk.simulate(k**-2, noise, spectrum=k**-0.5, rules=selected, replications=4000)
        oracle_risk = theory.oracle(k**-2, noise, family, spectrum=k**-0.5).risk
        diagnostics = theory.diagnostics(family, k**-0.5)
        risk, standard_error = study.metric("loss")["selected"]
        ratio = f"{risk / oracle_risk:.3f} ± {standard_error / oracle_risk:.3f}"
        rows.append(
            [noise, ratio, diagnostics.rho, diagnostics.l, diagnostics.rho * diagnostics.l**0.5]
        )
    return format_table(["Noise", "Risk ÷ oracle risk, ± standard error", "ρ", "L", "ρ√L"], rows)


def tabulate_earth():
    earth_model = theory.Earth(size=65)
    rng = np.random.default_rng(0)
    rows = []
    b = earth_model.spectrum
    for noise in (1e-2, 1e-3, 1e-4):
        minimax = earth_model.minimax(noise)
        family = filters.Anisotropic.grid(b.shape, noise)
        field = earth_model.field(minimax.worst)
        y = earth_model.coefficients(earth_model.observe(np.stack([field] * 64), noise, rng))
        rule = rules.UnbiasedRisk(family)
        fit = pk.shrink(y.reshape(64, -1), noise=noise, spectrum=b.ravel(), rule=rule)
        loss = np.mean((earth_model.field(fit.estimate.reshape(y.shape)) - field) ** 2, axis=(1, 2))
        rows.append(
            [noise, minimax.risk, loss.mean() / minimax.risk, np.median(loss) / minimax.risk]
        )

    noise = 3e-6
    theta = earth_model.coefficients(rng.normal(size=b.shape)) / (30 + earth_model.weights) ** 2
    field = earth_model.field(theta / np.linalg.norm(earth_model.weights * theta))
    y = earth_model.coefficients(measured := earth_model.observe(field, noise, rng))
    rule = rules.UnbiasedRisk(filters.Anisotropic(b.shape, np.geomspace(2, 60, 20), [1, 1.5, 2]))
    estimate = pk.shrink(y.ravel(), noise=noise, spectrum=b.ravel(), rule=rule).estimate.reshape(
        b.shape
    )
    panels = {
        "temperature": field,
        "measured": measured,
        "unbiased risk": earth_model.field(estimate),
        "minimax filter": earth_model.field(earth_model.minimax(noise).filter * y / b),
    }
    figure, axes = plt.subplots(1, 4, figsize=(9, 2.5), layout="constrained")
    for ax, (title, values) in zip(axes, panels.items(), strict=True):
        ax.imshow(values, cmap="RdBu_r", vmin=values.min(), vmax=values.max())
        ax.set(title=title, xticks=[], yticks=[])
    header = ["Noise", "Minimax risk", "Mean loss ÷ minimax risk", "Median loss ÷ minimax risk"]
    return format_table(header, rows) + "\n\n" + save_figure(figure, "earth", "A field restored")


def tabulate_rules():
    candidates = {
        "Evidence()": rules.Evidence(),
        "PosteriorMean()": rules.PosteriorMean(),
        "Map()": rules.Map(),
        "Delta()": rules.Delta(),
        "NestedBlocks()": rules.NestedBlocks(),
        "Sparse()": rules.Sparse(),
        "UnbiasedRisk(Projection())": rules.UnbiasedRisk(filters.Projection()),
        "UnbiasedRisk(Pinsker())": rules.UnbiasedRisk(filters.Pinsker()),
        "UnbiasedRisk(Tikhonov())": rules.UnbiasedRisk(filters.Tikhonov()),
        "UnbiasedRisk(KeepOrKill())": rules.UnbiasedRisk(filters.KeepOrKill()),
        "ExponentialWeights(Pinsker())": rules.ExponentialWeights(filters.Pinsker()),
        "RiskHull()": rules.RiskHull(),
        "BlockStein()": rules.BlockStein(),
        "GCV(Ridge())": rules.GCV(filters.Ridge()),
        "Discrepancy(Landweber())": rules.Discrepancy(filters.Landweber()),
        "LCurve(Ridge())": rules.LCurve(filters.Ridge()),
    }
    k = K[:200]
    cells = []
    for spectrum in (None, 1 / k, np.exp(-k / 10)):
        study = pk.simulate(
            k**-1.5,
            0.003,
            spectrum=spectrum,
            rules=candidates,
            replications=10_000,
            backend="numpy",
        )
        ratios = (loss / study.oracle_risk for loss in study.loss.values())
        cells.append([f"{np.median(r):.2g} / {r.mean():.2g} / {r.max():.2g}" for r in ratios])
    names = [f"`{name}`" for name in candidates]
    return format_table(
        ["Rule", "Direct, b = 1", "Mild, b = 1/k", "Severe, b = exp(−k/10)"],
        zip(names, *cells, strict=True),
    )


def draw_gallery():
    rng = np.random.default_rng(1)
    A, x = theory.integral_equations(128)["phillips"]
    y = A @ x + 0.05 * rng.normal(size=128)
    direct = 1 / K + 0.02 * rng.normal(size=K.size)
    figure, axes = plt.subplots(2, 3, figsize=(11, 6), layout="constrained")
    pk.plot.fit(pk.solve(A, y), axes[0, 0]).plot(x, "k:")
    pk.plot.picard(A, y, axes[0, 1])
    pk.plot.l_curve(A, y, axes[0, 2], mu=pk.solve(A, y, penalty=np.eye(128)).choice)
    pk.plot.posterior(pk.posterior(direct, 0.02), axes[1, 0])
    pk.plot.risk_curve(direct, 0.02, filters.Pinsker(), axes[1, 1])
    pk.plot.losses(pk.simulate(1 / K, 0.02, replications=2000), axes[1, 2])
    return save_figure(figure, "gallery", "The plots")


def draw_page_figure(page, text):
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, namespace)
    save_figure(namespace["figure"], page.stem, "")


GENERATORS = {
    "constants": tabulate_constants,
    "risk_bounds": tabulate_risk_bounds,
    "contraction": tabulate_contraction,
    "false_selection": tabulate_false_selection,
    "credible_ball": tabulate_credible_ball,
    "oracle_ratio": tabulate_oracle_ratio,
    "earth": tabulate_earth,
    "every_rule": tabulate_rules,
    "gallery": draw_gallery,
}


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]) if sys.argv[1:] else DOCS_DIRECTORY.glob("*.md"):
        text = re.sub(
            r"<!-- (?!end)(\w+) -->\n.*?<!-- end -->",
            lambda match: f"<!-- {match[1]} -->\n\n{GENERATORS[match[1]]()}\n\n<!-- end -->",
            page.read_text(encoding="utf-8"),
            flags=re.DOTALL,
        )
        page.write_text(text, encoding="utf-8")
        if f"(images/{page.stem}.png)" in text:
            draw_page_figure(page, text)
