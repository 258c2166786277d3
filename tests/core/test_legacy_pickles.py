"""Objects pickled by version 0.3.0, stored beside their inputs and the results that they gave."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pinsker as pk

PICKLE_PATH = Path(__file__).with_name("objects-0.3.0.pickle")

# The fixture records the version of scikit-learn that wrote it.
pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")


@pytest.fixture
def stored():
    return pickle.loads(PICKLE_PATH.read_bytes())


def test_fit_keeps_its_interval(stored):
    assert isinstance(stored["fit"], pk.Fit)
    np.testing.assert_allclose(stored["fit"].interval(), stored["interval"])


def test_posterior_keeps_its_pmf(stored):
    np.testing.assert_allclose(stored["posterior"].pmf, stored["pmf"])


@pytest.mark.parametrize("name", ["plain", "penalised", "complex"])
def test_factorisation_solves_like_its_matrix(stored, name):
    A = stored["A"] * (1 + 1j) if name == "complex" else stored["A"]
    penalty = pk.differences(4) if name == "penalised" else None
    expected = pk.solve(A, stored["y"], noise=0.1, penalty=penalty)
    actual = pk.solve(stored["factorisations"][name], stored["y"], noise=0.1)
    np.testing.assert_allclose(actual.estimate, expected.estimate, atol=0.1 * expected.stderr.min())


@pytest.mark.parametrize(("name", "features"), [("tall", "A"), ("wide", "W")])
def test_regressor_keeps_its_predictions(stored, name, features):
    actual = stored["regressors"][name].predict(stored[features], return_std=True)
    np.testing.assert_allclose(actual, stored["predictions"][name])


def test_legacy_class_resolves_before_pinsker_is_imported():
    program = r"import pickle; pickle.loads(b'cpinsker._bases.factorisation\nFactorisation\n.')"
    subprocess.run([sys.executable, "-c", program], check=True)
