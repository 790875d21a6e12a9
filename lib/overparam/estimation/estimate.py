"""From a sample to the best penalty and the loss on new data, as a function and as estimators.

They share a module because each returns the other: an estimator's `risk_` is an estimate, and an
estimate's `estimator` is one of these classes.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.pipeline import make_pipeline
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from overparam._checks import Array, Values, unwrap_scalar
from overparam._memory import check_memory
from overparam.estimation import inputs
from overparam.estimation.interval import compute_interval, compute_loss_se
from overparam.estimation.result import EstimatedRisk
from overparam.estimation.selection import select_fit
from overparam.estimation.tasks import read_sample


def estimate_risk(
    model: Any,
    data: Any,
    *,
    tau: ArrayLike | None = None,
    standardise: bool | str = "auto",
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    seed: int = 0,
) -> EstimatedRisk:
    """Choose the penalty, and estimate the loss on new data, from one sample (chapter 11).

    The fit minimises the mean negative log-likelihood plus τ/2 ‖θ‖², with an unpenalised intercept.
    Each observation is scored by a fit that has not seen it. If its outputs are ηᵢ, its leverage is
    Hᵢ, and its loss ℓ has gradient gᵢ and Hessian Wᵢ in ηᵢ, the estimate is

        loss(τ) = Σ weightᵢ ℓ(ηᵢ + Hᵢ(I − WᵢHᵢ)⁻¹gᵢ, yᵢ).

    For a linear regression this is exact. For other linear models it is one Newton step, which is
    checked by refitting without a few observations. The model is refitted on folds if that check
    fails, or with `groups`, a network, over 31 classes or a large sparse x.

    Penalties are judged by an upper bound on that loss. Its margin includes one standard error of
    the gain over the intercept alone. For a linear regression it also includes a χ² bound with
    ν = n − df₂, which avoids the interpolation peak. For a classifier it includes half a further
    mistake, which avoids overconfidence on a sample that happens to be separable. The chosen τ has
    the mean degrees of freedom of all penalties, under weights that fall exponentially with the
    bound. Among given penalties, and for a network or a large sparse x, it minimises the bound.

    Parameters
    ----------
    model : str or Likelihood
        "linear", "logistic" or "poisson", or any `Regression`, `Classification` or `Likelihood`.
        A network's trainable weights are initialised afresh, since they may have seen this data.
    data : tuple, dict, Bunch or DataLoader
        `(x, y)` as arrays, data frames, tensors or lists. For a named model x may be sparse, and a
        frame's string and category columns are one-hot encoded. y may have several outputs. For
        "logistic" it holds integer or string labels, or columns of 0s and 1s. Copies of an
        observation are left out together, unless there are no more than chance would give.
    tau : float or array_like, optional
        Penalties to score, from 0 to `inf`. By default one is chosen as above.
    standardise : "auto" or bool
        Whether the penalty applies to standardised columns. "auto" tries both and keeps the better,
        judged on a subsample if the data is large and the difference clear. With "auto", a given
        `tau` keeps the columns' own units. A torch model always does.
    groups : array_like, optional
        A label for each observation. Those that share one are left out together.
    sample_weight : array_like, optional
        Each observation's weight in the fit and in the loss, for a model that is linear in θ.
    exposure : array_like, optional
        For "poisson", a positive number that multiplies each observation's mean.
    seed : int
        Random seed for the folds and for a network's initial weights.

    Returns
    -------
    EstimatedRisk
        The best penalty and its loss, the fitted model, and a learning curve on request.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> result = estimate_risk("logistic", load_wine(return_X_y=True))
    >>> round(result.loss, 2), round(result.accuracy, 2), result.standardised
    (0.05, 0.98, True)
    """
    taus = None if tau is None else inputs.read_penalties(tau)
    columns = {"groups": groups, "sample_weight": sample_weight, "exposure": exposure}
    task, sample = read_sample(model, data, seed, **columns)
    check_memory("the left-out outputs at each tau", (getattr(taus, "size", 1), sample.y.size))

    # The scaling of the columns, and the τ, that the upper bound on loss(τ) favours.
    validation, best_tau, standardised = select_fit(task, sample, standardise, taus)

    def map_taus(function: Any) -> Values:
        return unwrap_scalar(np.vectorize(function, [float])(best_tau if taus is None else taus))

    # loss(τ) = Σ weightᵢ ℓᵢ, where ℓᵢ is the loss of observation i's left-out outputs.
    problem, (outputs, losses) = validation.problem, validation.get_left_out(best_tau)
    return EstimatedRisk(
        loss=map_taus(lambda tau: sample.weights @ validation.get_left_out(tau)[1]),
        loss_se=map_taus(lambda tau: compute_loss_se(validation, tau)),
        accuracy=map_taus(validation.compute_accuracy) if task.family.is_classifier else None,
        tau=map_taus(float),
        best_tau=best_tau,
        loss_interval=compute_interval(validation, best_tau),
        baseline_loss=validation.compute_loss(np.inf),
        standardised=standardised,
        alpha=None if standardised else task.alpha_factor * best_tau,
        weight_decay=None if standardised else task.decay_factor * best_tau,
        measure=task.family.measure,
        method=validation.method,
        sample_losses=sample.restore_order(losses),
        loo_predictions=task.compute_predictions(sample.restore_order(outputs)),
        n=len(sample.y),
        classes=task.classes,
        _task=task,
        _fit=problem.export_fit(validation.fit_all_samples(best_tau)),
        _sigma=np.sqrt(abs(sample.weights @ losses) / problem.compute_variance_inflation(best_tau)),
        _is_tau_given=taus is not None,
        _validation=validation,
        _export_estimator=export_estimator,
    )


class _LooEstimator(BaseEstimator):
    """What the three estimators share."""

    _model_name: str

    def __init__(self, tau: Any = None, standardise: bool | str = "auto", seed: int = 0) -> None:
        self.tau, self.standardise, self.seed = tau, standardise, seed

    def _fit(self, X: Any, y: Any, **options: Any) -> Self:
        inputs.check_indexes(X=X, y=y, **options)
        is_multi_output = self.__sklearn_tags__().target_tags.multi_output
        X, y = validate_data(self, X, y, accept_sparse="csr", multi_output=is_multi_output)
        if self._model_name == "logistic":
            check_classification_targets(y)
        options |= self.get_params()
        return self._set_result(estimate_risk(self._model_name, (X, y), **options))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalty and fit. The arguments are those of `estimate_risk`."""
        return self._fit(X, y, sample_weight=sample_weight, groups=groups)

    def _set_result(self, result: EstimatedRisk) -> Self:
        self.risk_, (self.coef_, self.intercept_) = result, result._fit
        if result.classes is not None:
            self.classes_ = result.classes
        elif not result._task.response_shape:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
        return self

    def _compute_outputs(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        return X @ self.coef_.T + self.intercept_

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"risk_": remove_training_data(self.risk_)} if "risk_" in state else state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._model_name == "linear"
        tags.target_tags.positive_only = self._model_name == "poisson"
        return tags


class RidgeLOO(RegressorMixin, _LooEstimator):
    """Ridge regression, with the penalty and the scaling chosen by leave-one-out (chapter 11).

    `fit(X, y, sample_weight=None, groups=None)` calls `estimate_risk`.

    Parameters
    ----------
    tau, standardise, seed
        As in `estimate_risk`.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        The fit, in the raw units of X.
    risk_ : EstimatedRisk
        The estimate. A pickle drops its training data, and with it `sample_losses`,
        `loo_predictions`, `curve` and `plot`.

    Examples
    --------
    >>> RidgeLOO().fit([[0], [1], [2], [3]], [1, 3, 5, 7]).coef_.round(6)
    array([2.])
    """

    _model_name = "linear"

    def predict(self, X: Any) -> Array:
        """Return the mean of y."""
        return self._compute_outputs(X)


class LogisticRegressionLOO(ClassifierMixin, _LooEstimator):
    """Logistic or softmax regression, with the penalty chosen by leave-one-out (chapter 11).

    Its attributes are those of `RidgeLOO`, and `classes_`.

    Parameters
    ----------
    tau, standardise, seed
        As in `estimate_risk`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> LogisticRegressionLOO().fit(*load_wine(return_X_y=True)).coef_.shape
    (3, 13)
    """

    _model_name = "logistic"

    def decision_function(self, X: Any) -> Array:
        """Return the logits. With two classes there is one, that of the second class."""
        outputs = self._compute_outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of `classes_`."""
        outputs = self._compute_outputs(X)
        return self.risk_._task.compute_predictions(outputs)

    def predict(self, X: Any) -> Any:
        """Return the most probable class, or 0 or 1 for each column of labels."""
        probabilities = self.predict_proba(X)
        if self.risk_.classes is None:
            return probabilities.round().astype(int)
        return self.classes_[probabilities.argmax(1)]


class PoissonRegressorLOO(RegressorMixin, _LooEstimator):
    """Poisson regression, with the penalty chosen by leave-one-out (chapter 11).

    Its attributes are those of `RidgeLOO`, and its `fit` also takes `exposure`.

    Parameters
    ----------
    tau, standardise, seed
        As in `estimate_risk`.

    Examples
    --------
    >>> model = PoissonRegressorLOO(tau=0).fit([[0], [1], [2], [3]], [1, 2, 4, 8])
    >>> model.predict([[4]]).round(6)
    array([16.])
    """

    _model_name = "poisson"

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, exposure: Any = None
    ) -> Self:
        """Choose the penalty and fit. The arguments are those of `estimate_risk`."""
        return self._fit(X, y, sample_weight=sample_weight, groups=groups, exposure=exposure)

    def predict(self, X: Any) -> Array:
        """Return the mean count for an exposure of 1."""
        return np.exp(self._compute_outputs(X))


def remove_training_data(result: EstimatedRisk) -> EstimatedRisk:
    """Return the estimate without anything that has an entry for each observation."""
    empty: dict[str, Any] = dict.fromkeys(["sample_losses", "loo_predictions", "_validation"])
    return replace(result, **empty)


def export_estimator(result: EstimatedRisk) -> Any:
    """Return the fitted estimator for an estimate. Refitting it keeps the penalty and scaling."""
    task = result._task
    if not task.is_named:
        raise ValueError("only a named model has an estimator: for a torch model, use .model")
    kinds = {"linear": RidgeLOO, "logistic": LogisticRegressionLOO, "poisson": PoissonRegressorLOO}
    estimator = kinds[task.model](result.best_tau, result.standardised, task.seed)
    estimator._set_result(remove_training_data(result)).n_features_in_ = result._fit[0].shape[1]
    if task.encoder.transformer:
        return make_pipeline(task.encoder.transformer, estimator)
    if task.encoder.columns and all(isinstance(name, str) for name in task.encoder.columns):
        estimator.feature_names_in_ = np.array(task.encoder.columns, object)
    return estimator
