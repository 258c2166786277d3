"""The entry point `simulate`."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from pinsker._array import ArrayLike
from pinsker._simulation.checkpoint import Checkpoint
from pinsker._simulation.config import NamedArrays, make_config
from pinsker._simulation.driver import complete_study, warn_about_study
from pinsker._simulation.engines import is_first_process
from pinsker._simulation.methods import NamedRules, make_default_rules, make_methods
from pinsker._simulation.metrics import Loss
from pinsker._simulation.options import make_options
from pinsker._simulation.oracles import Oracle
from pinsker._simulation.start import start_study
from pinsker._simulation.streams import Distribution, Prior
from pinsker._simulation.study import Study


def simulate(
    theta: NamedArrays | Prior,
    noise: ArrayLike = 0.01,
    *,
    spectrum: NamedArrays | None = None,
    matrix: ArrayLike | None = None,
    x: ArrayLike | None = None,
    psf: ArrayLike | None = None,
    rules: NamedRules | None = None,
    replications: int | None = None,
    seed: int = 0,
    backend: str | None = None,
    distribution: str | Distribution = "normal",
    estimate_noise: bool = False,
    metrics: Sequence[str] = (),
    losses: Mapping[str, Loss] | None = None,
    oracle: Oracle = "cutoff",
    tau: float = 2.0,
    contraction_factor: float = 2.0,
    precision: float | None = None,
    control_variates: bool = False,
    keep_losses: bool = True,
    window: bool = True,
    block_size: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_interval: float = 10.0,
    progress: bool = False,
) -> Study:
    """Compare rules on replications of y = b θ + noise · ξ, all with the same random numbers.

    Parameters
    ----------
    theta
        (..., d) true coefficients, or a dictionary of named signals. float32 stays float32. A
        function ``f(key)`` of a JAX key or a NumPy generator draws θ anew for each replication.
    noise
        Standard deviation of the noise. Its leading axes and those of `theta` broadcast to a
        grid of cases: shape (L, 1) is L levels for one signal, and (L, 1, 1) for each of many.
    spectrum
        (..., d) values of b; by default all 1. A dictionary of them adds a first axis to the grid.
    matrix, x, psf
        In place of `spectrum`, to study `solve` with this matrix, `smooth` at these points, or
        `deconvolve` with this periodic blur. θ is then the solution, the curve or the image.
    rules
        Rules by name. A function ``f(y, noise)`` of one replication, in the backend's arrays,
        may stand for a rule; it returns an estimate of θ, a `Fit`, or (estimate, lower, upper).
        It also receives `spectrum` and a random `key` if it has required parameters of those names.
        With `matrix`, `x` or `psf`, None stands for the entry point's default.
    replications
        By default 10,000. With `precision` it is an upper limit, by default 10,000,000.
    seed
        With the backend, its version and the dtype, it fixes every draw.
    backend
        "jax", the default, which uses every device, or "numpy", which `matrix`, `x` and `psf` need.
    distribution
        Of ξ: "normal", "laplace" or "uniform", each with variance 1, or a function
        ``f(key, shape)`` of a JAX key or a NumPy generator.
    estimate_noise
        Withhold the noise from the rules. A function is passed its estimate.
    metrics
        What to measure beside the loss: "choice", "false_selection", "under_selection",
        "over_selection", "posterior", "randomised_risk", "contraction", "posterior_risk",
        "coverage", "coverage_by_coordinate", "width", "ball", "status".
    losses
        Further metrics by name, each a function ``f(estimate, theta)`` of one replication.
    oracle
        What risks are divided by: that of the best "cutoff", of the best filter of a family or of
        a (K, d) array, or of the "ideal" filter.
    tau
        A selection is false if its cut-off has over `tau` times the oracle's risk.
    contraction_factor
        "contraction" is the posterior probability of a squared distance from θ of at least this
        many times the best cut-off's risk: M in Babenko and Belitser's Theorem 2.
    precision
        Stop once every risk and scalar metric has a standard error of at most this fraction of
        itself.
    control_variates
        Subtract from each loss a quadratic function of the noise with mean 0, fitted on separate
        replications. The risks stay unbiased, and usually have smaller errors.
    keep_losses
        Keep each replication's loss. Without them memory does not grow with `replications`.
    window
        Draw only the leading coordinates where a proven bound shows that the rest cannot matter.
    block_size
        Replications that a device holds at once; by default chosen from the device.
    checkpoint, checkpoint_interval
        A file in which to keep the state every so many seconds. The same call resumes from it,
        and one with more `replications`, a tighter `precision` or further `rules` extends it.
    progress
        Show a progress bar, if there is a terminal.

    Returns
    -------
    Study
        Risks, their standard errors and the other metrics, by rule and on the grid of cases.

    Raises
    ------
    Interrupted
        On Ctrl-C or SIGTERM, after saving the checkpoint. It carries the study so far.

    Examples
    --------
    >>> study = simulate([3.0, 0.5], 1.0, rules={"raw": lambda y, noise: y}, backend="numpy")
    >>> round(float(study.risk["raw"]), 1), float(study.oracle_risk)
    (2.0, 1.25)
    """
    operators = {"spectrum": spectrum, "matrix": matrix, "x": x, "psf": psf}
    config = make_config(theta, noise, operators, seed, backend, distribution)
    rules = make_default_rules(config) if rules is None else rules
    methods = make_methods(config, rules, metrics, losses or {}, estimate_noise, control_variates)
    options = make_options(
        replications, precision, oracle, tau, contraction_factor, keep_losses, window, block_size
    )

    is_writer = is_first_process(config.backend)
    with contextlib.ExitStack() as stack:
        store = None
        if checkpoint is not None:
            store = stack.enter_context(Checkpoint(checkpoint, checkpoint_interval, is_writer))
        study, plan = start_study(config, methods, options, store)
        study = complete_study(study, plan, store, progress and is_writer)
    warn_about_study(study)
    return study
