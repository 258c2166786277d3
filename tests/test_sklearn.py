"""The regressor, against scikit-learn's checks, its `RidgeCV` and dense algebra."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn import datasets
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from statsmodels.datasets import longley

import pinsker as pk
from pinsker.sklearn import Regressor

RNG = np.random.default_rng(0)
X, Y = datasets.load_diabetes(return_X_y=True)


def make_ridge_cv():
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-10, 6, 65)))


@parametrize_with_checks([Regressor(), Regressor(fit_intercept=False, standardize=False)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("sample_count", [442, 5])
def test_fixed_rule_matches_ridge_and_its_posterior(sample_count):
    X, Y = (values[:sample_count] for values in datasets.load_diabetes(return_X_y=True))
    weights = RNG.uniform(0.5, 2, len(Y))
    rule = pk.rules.UnbiasedRisk(pk.filters.Ridge([0.5]))
    actual = Regressor(standardize=False, noise=50, rule=rule).fit(X + 3, Y, weights)
    reference = Ridge(0.25).fit(X + 3, Y, weights)
    np.testing.assert_allclose(actual.coef_, reference.coef_)
    assert actual.intercept_ == pytest.approx(reference.intercept_)
    Z = np.column_stack([X, np.ones(len(Y))])
    covariance = np.linalg.inv(Z.T * weights @ Z + np.diag([0.25] * 10 + [0]))
    expected = 50 * np.sqrt(np.diag(Z @ covariance @ Z.T) + 1 / weights.mean())
    np.testing.assert_allclose(actual.predict(X + 3, return_std=True)[1], expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["diabetes", "digits", "wine", "linnerud", "longley"])
def test_error_matches_ridge_cv(name):
    if name == "longley":
        X = longley.load_pandas().exog
        y = longley.load_pandas().endog
    else:
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    folds = KFold(8, shuffle=True, random_state=0)
    actual, reference = (
        cross_val_score(model, X, y, cv=folds, scoring="neg_mean_squared_error").mean()
        for model in (Regressor(), make_ridge_cv())
    )
    assert actual / reference < 1.02


def test_invariance_to_units_and_constant_columns():
    rescaled = np.column_stack(
        [X * 10.0 ** np.arange(-15, 15, 3) + 10.0 ** np.arange(-15, 15, 3), 0.1 + 0 * Y]
    )
    fitted = Regressor().fit(rescaled, 1e6 + Y / 1e3, np.full(len(Y), 1e-9)).predict(rescaled)
    np.testing.assert_allclose(1e3 * (fitted - 1e6), Regressor().fit(X, Y).predict(X), rtol=1e-5)


def test_targets_are_fitted_independently():
    targets = np.column_stack([Y, RNG.normal(size=len(Y))])
    joint = Regressor().fit(X, targets)
    for column, actual in enumerate(np.moveaxis(joint.predict(X, return_std=True), -1, 0)):
        expected = Regressor().fit(X, targets[:, column]).predict(X, return_std=True)
        np.testing.assert_allclose(actual, expected)
    assert joint.dof_[0] > 2 * joint.dof_[1]


@pytest.mark.parametrize("feature_count", [10, 300])
def test_predictive_bands(feature_count):
    X = RNG.normal(size=(600, feature_count))
    y = X @ RNG.normal(size=(feature_count, 50)) / feature_count**0.5 + RNG.normal(size=(600, 50))
    mean, std = Regressor().fit(X[:60], y[:60]).predict(X[60:], return_std=True)
    assert 0.91 < np.mean(abs(mean - y[60:]) < 1.96 * std) < 0.98


def test_replicates_are_not_merged():
    X = RNG.integers(2, size=(4000, 2))
    y = 1.0 * (RNG.uniform(size=4000) < 0.4 + 0.2 * X[:, 0])
    assert Regressor().fit(X, y).noise_ == pytest.approx(0.49, abs=0.01)


def test_million_float32_rows_with_a_large_mean(rng):
    X = np.column_stack([rng.integers(2000, 2021, 10**6), rng.normal(size=10**6)]).astype("f4")
    y = (X @ [0.2, 1.0] + 0.1 * rng.normal(size=10**6)).astype("f4")
    fitted = Regressor().fit(X, y)
    np.testing.assert_allclose(fitted.coef_, [0.2, 1.0], rtol=1e-3)
    assert fitted.predict(X[:3]).dtype == np.float32


def test_float32_features_do_not_round_the_targets():
    expected = Regressor().fit(X, Y).score(X, Y)
    assert Regressor().fit(X.astype("f4"), Y + 1e9).score(X, Y + 1e9) == pytest.approx(expected)


def test_noiseless_replicates_of_discrete_features_are_not_merged(rng):
    X = rng.integers(2, size=(5000, 2))
    y = X.prod(axis=1)
    fitted = Regressor().fit(X, y)
    least_squares = LinearRegression().fit(X, y)
    assert fitted.score(X, y) == pytest.approx(least_squares.score(X, y), abs=1e-4)
    np.testing.assert_allclose(fitted.predict(X[:4], return_std=True)[1], 0.25, rtol=0.05)


def test_invariance_to_duplicated_rows():
    once, copied = (Regressor().fit(X[:40].repeat(k, 0), Y[:40].repeat(k)) for k in (1, 25))
    np.testing.assert_allclose(*(m.predict(X[40:], return_std=True) for m in (once, copied)))


def test_centred_data_imply_an_intercept(rng):
    X = rng.normal(size=(60, 200))
    y = X[:, :5].sum(axis=1) + 2 * rng.normal(size=60)
    fitted = Regressor().fit(X, y)
    precentred = Regressor(fit_intercept=False).fit(X - X.mean(axis=0), y - y.mean())
    np.testing.assert_allclose(precentred.coef_, fitted.coef_, atol=1e-6)
    assert (precentred.noise_, precentred.intercept_) == (pytest.approx(fitted.noise_), 0)


@pytest.mark.parametrize(("components", "noise"), [(4, 1e-3), (10, 1e-4), (20, 1e-5)])
def test_spectra_with_little_noise(components, noise, rng):
    t = np.linspace(0, 1, 268)
    errors = np.zeros(2)
    for _ in range(15):
        centres, widths = rng.uniform(size=(2, components, 4, 1))
        pure = np.exp(-(((t - centres) / (0.03 + 0.12 * widths)) ** 2)).sum(axis=1)
        amounts = rng.uniform(size=(228, components)) * 0.6 ** np.arange(components)
        X = amounts @ pure + noise * rng.normal(size=(228, 268))
        y = amounts[:, 2] + 10 * noise * rng.normal(size=228)
        for k, model in enumerate([Regressor(), make_ridge_cv()]):
            errors[k] += np.mean((model.fit(X[:28], y[:28]).predict(X[28:]) - y[28:]) ** 2)
    assert errors[0] < 1.05 * errors[1]


def test_column_target_has_the_shapes_of_ridge_cv():
    actual, reference = (model.fit(X, Y[:, None]) for model in (Regressor(), RidgeCV()))
    assert actual.intercept_.shape == reference.intercept_.shape
    assert actual.predict(X).shape == actual.predict(X, return_std=True)[1].shape == (len(Y),)
    assert actual.coef_.shape == (10,)


@pytest.mark.parametrize("rule", [None, pk.rules.Evidence()])
def test_grid_search_over_a_rule_parameter(rule):
    search = GridSearchCV(Regressor(rule=rule), {"rule__caution": [0.0, 3.0]}).fit(X[:50], Y[:50])
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_.rule.caution == search.best_params_["rule__caution"]
    assert search.estimator.rule is rule


def test_threads_do_not_modify_the_warning_filters(rng):
    initial_filters = list(warnings.filters)
    wide = rng.normal(size=(20, 50))
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda _: Regressor().fit(wide, wide[:, 0]), range(40)))
    # scikit-learn's own validation is not thread-safe, and can leave its filter for complex data.
    added_filters = [each for each in warnings.filters if each not in initial_filters]
    assert all(each[2] is np.exceptions.ComplexWarning for each in added_filters)
    assert all(each in warnings.filters for each in initial_filters)
    assert {fit.status_ for fit in fits} == {pk.Status.NOISE_UNDETERMINED}


@pytest.mark.parametrize("decay", [0.0, 1.0])
def test_wide_model_is_small_and_its_bands_cover(decay, rng):
    X = rng.normal(size=(600, 400)) / np.arange(1, 401) ** decay @ rng.normal(size=(400, 5000))
    signal = X @ rng.normal(size=(5000, 5))
    y = signal / signal.std(axis=0) + 0.3 * rng.normal(size=(600, 5))
    stored = pickle.dumps(Regressor().fit(X[:300], y[:300]))
    mean, std = pickle.loads(stored).predict(X[300:], return_std=True)
    assert len(stored) < 0.06 * X[:300].nbytes
    assert 0.9 < np.mean(abs(mean - y[300:]) < 1.96 * std) < 0.995


def test_invariance_to_feature_order(rng):
    order = rng.permutation(10)
    np.testing.assert_allclose(
        Regressor().fit(X[:, order], Y).coef_, Regressor().fit(X, Y).coef_[order]
    )
