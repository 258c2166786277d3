"""A scikit-learn regressor with no parameter to tune. It needs the extra ``sklearn``."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from pinsker import _array as ops
from pinsker._array import Array, ArrayLike
from pinsker._core.entry import CONSTRAINTS, warn_about_status
from pinsker._core.model import Status
from pinsker._systems.regression import fit_regression
from pinsker.rules import Evidence, Rule
from pinsker.rules.rule import check_rule

__all__ = ["Regressor"]

_VALIDATION_OPTIONS: dict[str, Any] = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}
# Weak directions contribute little to a prediction, so noise amplification is not penalised.
_DEFAULT_RULE = Evidence(0.0, "regression")


class Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression that chooses its own shrinkage for each target; replaces `RidgeCV`.

    Parameters
    ----------
    fit_intercept
        Whether to fit a constant, which is never shrunk.
    standardize
        Whether to shrink the columns as if each had unit variance, so that their units do not
        matter. Turn it off if they share a unit, as pixels do. `coef_` is in the units of X.
    noise
        Standard deviation of a target whose weight is 1. By default it is estimated.
    rule
        As for `pinsker.solve`; by default ``Evidence(0, "regression")``. Its fields can be
        searched, as ``rule__caution``. The order of the features never matters.

    Attributes
    ----------
    coef_, intercept_
        As in `RidgeCV`.
    noise_, dof_, status_
        For each target, as in `pinsker.Fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> mean, std = Regressor().fit(X, y).predict(X[:1], return_std=True)
    >>> print(mean.round(-1), std.round(-1))
    [200.] [50.]
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        standardize: bool = True,
        noise: float | None = None,
        rule: Rule | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.noise = noise
        self.rule = rule

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the coefficients, choosing the shrinkage of each target separately.

        Parameters
        ----------
        X
            (n, p) features. A sparse matrix is made dense.
        y
            (n,) or (n, targets) values.
        sample_weight
            (n,) relative inverse variances. A weight of 0 drops its sample.

        Returns
        -------
        Regressor
            This estimator, fitted.

        Notes
        -----
        Rows that are exact copies, as from oversampling, are merged, since they would suggest that
        there is no noise.
        """
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **_VALIDATION_OPTIONS)
        X = ops.densify("X", X)
        y = ops.densify("y", y)
        input_epsilon = ops.get_epsilon(X)
        dtype = np.result_type(X, y if y.dtype.kind == "f" else X)
        # Sums over a million rows, or about a large mean, need float64.
        X = X.astype(float, copy=False)
        targets = y.reshape(len(X), -1).astype(float, copy=False)
        X, targets, weights = _merge_duplicate_rows(X, targets, _validate_weights(sample_weight, X))
        check_rule(rule := self.rule or _DEFAULT_RULE)
        targets, noise, rule = ops.coerce({"y": targets}, noise=self.noise, rule=rule)
        if noise is not None:
            ops.check_scalar("noise", noise)
        CONSTRAINTS.report_errors(np.False_, noise=noise, rule=rule)

        probabilities = weights / weights.sum()
        is_centred = self.fit_intercept or (
            _is_centred(X, probabilities) and _is_centred(targets, probabilities)
        )
        feature_means, target_means = (
            probabilities @ values * is_centred for values in (X, targets)
        )
        X = self._fit_scaling(X, feature_means, probabilities, input_epsilon)

        slopes, self._covariance, fit = fit_regression(
            X, (targets - target_means).T, weights, is_centred, noise, rule
        )
        warn_about_status(fit, Status.NOISE_REPLACED)
        coef = np.zeros((len(slopes), len(feature_means)))
        coef[:, self._columns] = slopes * self._scale
        # The factor on the noise variance in a prediction: a new sample's, plus the intercept's.
        self._noise_share = 1 / weights.mean() + self.fit_intercept / weights.sum()
        # As in `RidgeCV`, which keeps a single target's axis only in `intercept_`.
        target_index = 0 if len(coef) == 1 else slice(None)
        intercept = (target_means - coef @ feature_means) * self.fit_intercept
        self.coef_ = coef[target_index].astype(dtype)
        self.intercept_ = intercept[0 if y.ndim == 1 else slice(None)].astype(dtype)
        self.noise_ = fit.noise[target_index, 0].astype(dtype)
        self.status_ = fit.status[target_index]
        self.dof_ = (fit.dof[target_index] + self.fit_intercept).astype(dtype)
        return self

    def _fit_scaling(self, X: Array, means: Array, probabilities: Array, epsilon: float) -> Array:
        """Store the centre and scale of the non-constant columns, and return those columns scaled.

        `probabilities` are the (n,) normalised weights, and `epsilon` is that of the input's dtype.
        """
        X = X - means
        stds = np.sqrt(np.einsum("i,ij,ij->j", probabilities, X, X))
        is_varying = stds > (epsilon + 4 * ops.get_epsilon(X) * np.sqrt(len(X))) * abs(means)
        # If every column is constant, one column of zeros represents the empty model.
        self._columns = np.flatnonzero(is_varying) if is_varying.any() else np.arange(1)
        scale = is_varying / np.where(is_varying & self.standardize, stds, 1.0)
        self._centre = means[self._columns]
        self._scale = scale[self._columns]
        return (X if is_varying.all() else X[:, self._columns]) * self._scale

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Predict the targets of new samples.

        Parameters
        ----------
        X
            (n, p) features.
        return_std
            Whether to return the predictive standard deviation too.

        Returns
        -------
        mean : Array
            (n,) predictions, or (n, targets) if there are several targets.
        std : Array
            Only with `return_std`: the standard deviation of a new observation about `mean`. It
            includes the coefficients' uncertainty, and the noise of a sample of mean weight.
        """
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
        mean = X @ self.coef_.T + self.intercept_
        if not return_std:
            return mean
        scaled = (ops.densify("X", X)[:, self._columns] - self._centre) * self._scale
        variance = self._covariance.compute_prediction_variance(scaled).reshape(mean.shape)
        return mean, np.sqrt(variance + self.noise_**2 * self._noise_share).astype(mean.dtype)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, and if `deep` the fields of a given rule too.

        Parameters
        ----------
        deep
            Whether to include the rule's fields, as ``rule__name``.

        Returns
        -------
        dict
            The values by name.
        """
        fields = vars(self.rule) if deep and isinstance(self.rule, Rule) else {}
        params: dict[str, Any] = super().get_params(deep)
        return params | {f"rule__{name}": value for name, value in fields.items()}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A rule is frozen, so ``rule__name`` replaces it with a changed copy.

        Parameters
        ----------
        **params
            New values, by the names that `get_params` gives.

        Returns
        -------
        Regressor
            This estimator.
        """
        nested = [name for name in params if name.startswith("rule__")]
        fields = {name.removeprefix("rule__"): params.pop(name) for name in nested}
        super().set_params(**params)
        if fields:
            self.rule = dataclasses.replace(self.rule or _DEFAULT_RULE, **fields)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _is_centred(values: Array, probabilities: Array) -> bool:
    """Return whether every column has mean 0, which a fit would take as evidence of no noise."""
    return bool(np.all((probabilities @ values) ** 2 <= 1e-10 * (probabilities @ values**2)))


def _validate_weights(sample_weight: ArrayLike | None, X: Array) -> Array:
    """Return the (n,) non-negative weights of the rows of `X`; by default all 1."""
    values = 1.0 if sample_weight is None else sample_weight
    if np.isscalar(values):
        values = np.full(X.shape[0], values)
    weights = check_array(
        values, ensure_2d=False, dtype=X.dtype, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != X.shape[:1]:
        raise ValueError(f"`sample_weight` has shape {weights.shape}; expected {X.shape[:1]}.")
    if not weights.any():
        raise ValueError("Every sample weight is zero; at least one must be positive.")
    return weights


def _merge_duplicate_rows(X: Array, y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return `X`, `y` and `weights` without rows of weight 0, and with duplicate rows merged.

    Duplicates, as from oversampling, would be evidence of no noise. They are kept as replicates if
    equal features have unequal targets, or if discrete features could collide by chance.
    """
    if not weights.all():
        X = X[weights > 0]
        y = y[weights > 0]
        weights = weights[weights > 0]
    if len(np.unique(y[:, 0])) == len(y):
        return X, y, weights
    rows = np.ascontiguousarray(X).view(f"V{X.shape[1] * X.itemsize}").ravel()
    _, first_index, inverse = np.unique(rows, return_index=True, return_inverse=True)
    if len(first_index) == len(X) or (y[first_index][inverse] != y).any():
        return X, y, weights
    if _estimate_collision_count(X[first_index]) > 0.25:
        return X, y, weights
    # The rescaling preserves the mean weight, and so the meaning of `noise`.
    return (
        X[first_index],
        y[first_index],
        np.bincount(inverse, weights) * (len(first_index) / len(X)),
    )


def _estimate_collision_count(X: Array) -> float:
    """Return the expected number of rows equal to a new one, if the columns were independent."""
    probabilities = (np.unique(column, return_counts=True)[1] / len(X) for column in X.T)
    return len(X) * math.prod(float(p @ p) for p in probabilities)
