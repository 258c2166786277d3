"""Functions of host arrays only: studies, the command line, the regressor, theory and plots."""

import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import RidgeCV

import pinsker as pk
from pinsker import plot, theory
from pinsker.filters import Pinsker
from pinsker.sklearn import Regressor

from .interfaces import SMOKE, bind_interface, measure_median_seconds, measure_seconds


def make_decaying_signal(length, dtype=float):
    return 1 / np.arange(1, (100 if SMOKE else length) + 1, dtype=dtype)


class Simulate:
    params = (["numpy", "jax"], ["float32", "float64"], [(100, 100), (4099, 2003), (37, 100_003)])
    param_names = ["backend", "dtype", "length and replications"]

    def setup(self, backend, dtype, size):
        theta = make_decaying_signal(size[0], dtype)
        replications = 8 if SMOKE else size[1]
        self.call = lambda: pk.simulate(theta, backend=backend, replications=replications).risk
        self.first_call_seconds = measure_seconds(self.call)

    def time_simulate(self, *case):
        self.call()

    def peakmem_simulate(self, *case):
        self.call()

    def track_first_call(self, *case):
        return self.first_call_seconds

    track_first_call.unit = "seconds"


class Draws:
    params = (["draw", "draw_cutoff", "credible_radius"], ["numpy", "jax"], [100, 10_007])
    param_names = ["method", "interface", "length"]

    def setup(self, method, interface, length):
        rng = np.random.default_rng(0) if interface == "numpy" else jax.random.key(0)
        self.call = bind_interface(
            interface,
            lambda x: getattr(pk.posterior(x, 0.01), method)(rng),
            make_decaying_signal(length),
        )
        self.call()

    def time_call(self, *case):
        self.call()


class Study:
    def setup(self):
        self.directory = tempfile.TemporaryDirectory()
        replications = 8 if SMOKE else 100_003
        self.study = pk.simulate(
            make_decaying_signal(37), backend="numpy", replications=replications
        )

    def teardown(self):
        self.directory.cleanup()

    def time_summaries(self):
        self.study.quantile(0.99), self.study.difference(*self.study.rules[:2]), self.study.data(3)

    def time_tables(self):
        self.study.to_pandas(), self.study.to_xarray(), repr(self.study)

    def time_save_and_load(self):
        self.study.save(path := Path(self.directory.name, "study.npz"))
        pk.Study.load(path)


class Processes:
    """Each case starts an interpreter."""

    params = ["--help", "--backend numpy --length 100", "--length 100", "--replications 100003"]
    param_names = ["options"]

    def time_command_line(self, options):
        command = [sys.executable, "-m", "pinsker", "simulate", *options.split()]
        subprocess.run(command + SMOKE * ["--replications", "8"], check=True, capture_output=True)


def track_import():
    program = "import time; start = time.time(); import pinsker; print(time.time() - start)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


track_import.unit = "seconds"


def make_regression_data(row_count, column_count, target_count, dtype=float):
    row_count, column_count = (40, 5) if SMOKE else (row_count, column_count)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count)).cumsum(axis=1)
    y = X @ rng.normal(size=(column_count, target_count)) / column_count + rng.normal(
        size=(row_count, target_count)
    )
    return X.astype(dtype), y.astype(dtype)


def make_ridge_cv():
    return RidgeCV(np.logspace(-6, 6, 50), alpha_per_target=True)


class Regression:
    params = ([(100, 7, 1), (100_003, 37, 1), (251, 4099, 3), (1009, 101, 997)], ["f4", "f8"])
    param_names = ["samples, features and targets", "dtype"]

    def setup(self, shape, dtype):
        self.X, self.y = make_regression_data(*shape, dtype)
        self.model = Regressor().fit(self.X, self.y)

    def time_fit(self, *case):
        Regressor().fit(self.X, self.y)

    def peakmem_fit(self, *case):
        Regressor().fit(self.X, self.y)

    def time_predict(self, *case):
        self.model.predict(self.X, return_std=True)

    def track_ratio_to_ridge_cv(self, *case):
        times = measure_median_seconds(
            {m: lambda m=m: m().fit(self.X, self.y) for m in (Regressor, make_ridge_cv)}, 3
        )
        return times[Regressor] / times[make_ridge_cv]

    track_ratio_to_ridge_cv.unit = "ratio"


def compute_earth_field(theta):
    earth = theory.Earth(2 * int(theta.size**0.5 / 2) + 1)
    return earth.field(earth.minimax(0.01).worst)


THEORY_CALLS = {
    "constants": lambda theta: theory.constants(),
    "Constants": lambda theta: theory.Constants.risk_bound(theory.constants(), theta, 0.01),
    "Diagnostics": lambda theta: theory.Diagnostics.omega(theory.diagnostics(Pinsker(), theta), 9),
    "cutoff_risks": lambda theta: theory.cutoff_risks(theta, 0.01),
    "admissible_set": lambda theta: theory.admissible_set(theta, 0.01, 5.0),
    "filter_matrix": lambda theta: theory.filter_matrix(Pinsker(), theta),
    "filter_risks": lambda theta: theory.filter_risks(theta, 0.01, Pinsker()),
    "oracle": lambda theta: theory.oracle(theta, 0.01, Pinsker()),
    "diagnostics": lambda theta: theory.diagnostics(Pinsker(), theta),
    "minimax_filter": lambda theta: theory.minimax_filter(1 / theta, 0.01),
    "Ellipsoid": lambda theta: theory.Ellipsoid(1.0).minimax(0.01, theta.size),
    "Hyperrectangle": lambda theta: theory.Hyperrectangle(1.0).rate(1 / theta.size),
    "TailClass": lambda theta: theory.TailClass(1.0).cutoff(1 / theta.size),
    "Earth": compute_earth_field,
    "signals": lambda theta: theory.signals(theta.size),
    "integral_equations": lambda theta: theory.integral_equations(min(theta.size, 1009)),
}


STUDY_OPTIONS = {
    "drawn": lambda k: {"theta": lambda rng: rng.normal(size=k.size) * k},
    "matrix": lambda k: {"theta": k, "matrix": np.tri(k.size)},
    "curve": lambda k: {"theta": np.sin(9 * np.log(k)), "x": np.log(k)},
    "image": lambda k: {"theta": np.outer(k[:40], k[:40]) ** 0.2, "psf": np.ones((3, 3)) / 9},
}


class OtherStudies:
    params = list(STUDY_OPTIONS)
    param_names = ["study"]

    def time_simulate(self, name):
        options = STUDY_OPTIONS[name](make_decaying_signal(257))
        pk.simulate(**options, backend="numpy", replications=4 if SMOKE else 200)


class Theory:
    params = (list(THEORY_CALLS), [100, 100_003])
    param_names = ["function", "length"]

    def time_call(self, name, length):
        THEORY_CALLS[name](make_decaying_signal(length))


PLOTS = {
    "fit": lambda inputs, ax: plot.fit(pk.solve(inputs.A, inputs.y), ax),
    "picard": lambda inputs, ax: plot.picard(inputs.A, inputs.y, ax),
    "l_curve": lambda inputs, ax: plot.l_curve(inputs.A, inputs.y, ax),
    "posterior": lambda inputs, ax: plot.posterior(
        pk.posterior(make_decaying_signal(1009), 0.01), ax
    ),
    "risk_curve": lambda inputs, ax: plot.risk_curve(
        make_decaying_signal(1009), 0.01, Pinsker(), ax
    ),
    "losses": lambda inputs, ax: plot.losses(inputs.study, ax),
    "risk_against_noise": lambda inputs, ax: plot.risk_against_noise(inputs.study, ax),
    "study": lambda inputs, ax: plt.close(plot.study(inputs.study)),
}


class Plots:
    params = list(PLOTS)
    param_names = ["plot"]

    def setup(self, name):
        self.A, x = theory.integral_equations(101)["shaw"]
        self.y = self.A @ x + 0.01 * np.random.default_rng(0).normal(size=101)
        self.study = pk.simulate(
            make_decaying_signal(37), [[0.1], [0.01]], backend="numpy", replications=100
        )

    def time_plot(self, name):
        PLOTS[name](self, Figure().subplots())
