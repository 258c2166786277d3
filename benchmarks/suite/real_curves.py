"""Held-out error of `smooth` on real data from statsmodels, relative to SciPy's GCV spline.

Run `python -m suite.real_curves` in `benchmarks` to print the table.
"""

import importlib
import warnings

import numpy as np
from scipy.interpolate import make_smoothing_spline

import pinsker as pk

FOLD_COUNT = 10
# Each entry is the data set, its x column or None for a time series, and its y column.
DATA_SETS = {
    "Electrical equipment orders": ("elec_equip", None, "STS.M.I7.W.TOVT.NS0016.4.000"),
    "German inflation": ("interest_inflation", None, "Dp"),
    "Sunspots": ("sunspots", None, "SUNACTIVITY"),
    "Nile flow": ("nile", None, "volume"),
    "US unemployment": ("macrodata", None, "unemp"),
    "US inflation": ("macrodata", None, "infl"),
    "US Treasury bill rate": ("macrodata", None, "tbilrate"),
    "Food spending by income": ("engel", "income", "foodexp"),
    "Card spending by income": ("ccard", "INCOME", "AVGEXP"),
    "Strike duration by production": ("strikes", "iprod", "duration"),
    "Town population by age": ("anes96", "age", "popul"),
    "Travel cost by time": ("modechoice", "invt", "invc"),
}


def load_data(name):
    """Return the (n,) arrays x and y of an entry of `DATA_SETS`."""
    module, x_column, y_column = DATA_SETS[name]
    table = importlib.import_module(f"statsmodels.datasets.{module}.data").load_pandas().data
    y = table[y_column].to_numpy(float)
    return np.arange(float(y.size)) if x_column is None else table[x_column].to_numpy(float), y


def predict_by_spline(x, y, new_x):
    """Return SciPy's GCV spline at `new_x`, with ties merged, and constant outside the data."""
    points, indices, counts = np.unique(x, return_inverse=True, return_counts=True)
    # SciPy's search for the penalty assumes a spacing near 1.
    scale = points.size / np.ptp(points)
    spline = make_smoothing_spline(points * scale, np.bincount(indices, y) / counts, counts)
    return spline(np.clip(new_x, points[0], points[-1]) * scale)


def score_data_set(name):
    """Return the error ratio, the bias in SDs of y, and the 95% prediction interval's coverage."""
    x, y = load_data(name)
    folds = np.random.default_rng(0).permutation(y.size) % FOLD_COUNT
    is_held_out = folds == np.arange(FOLD_COUNT)[:, None]
    with warnings.catch_warnings(action="ignore", category=pk.DataWarning):
        fit = pk.smooth(np.where(is_held_out, np.nan, y), x=x)
        bias = np.mean(pk.smooth(y, x=x).estimate - y) / y.std()
    spline_error = sum(
        np.sum((predict_by_spline(x[~mask], y[~mask], x[mask]) - y[mask]) ** 2)
        for mask in is_held_out
    )
    lower, upper = fit.interval(prediction=True)
    coverage = ((lower <= y) & (y <= upper))[is_held_out].mean()
    return np.sum((fit.estimate - y)[is_held_out] ** 2) / spline_error, bias, coverage


if __name__ == "__main__":
    print("| Data | Error ratio | Bias, in SDs | Coverage |\n|---|---|---|---|")
    for name in DATA_SETS:
        ratio, bias, coverage = score_data_set(name)
        print(f"| {name} | {ratio:.2f} | {abs(bias):.2f} | {coverage:.2f} |")
