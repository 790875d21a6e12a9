"""The result of `estimate_risk`, and the paired difference between two of them."""

from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from overparam._checks import Array, Values, as_array
from overparam.display import Result, estimate, number
from overparam.estimation import inputs
from overparam.estimation.interval import compute_loss_se
from overparam.estimation.learning_curve import LearningCurve, estimate_learning_curve
from overparam.estimation.sample import compute_standard_error

LIMIT_DESCRIPTIONS = {0: "none: any penalty does worse", np.inf: "infinite: the inputs do not help"}


class EstimatedRisk(Result, eq=False):
    """The best penalty for a sample, the fit with it, and its loss on new data (chapter 11).

    Attributes
    ----------
    loss, loss_se : float or ndarray
        The left-out loss at `tau`, and its standard error as a mean over observations or groups.
    accuracy : float, ndarray or None
        For a classifier, the fraction of new observations that it classifies correctly at `tau`.
    tau : float or ndarray
        The penalties that were given, or else `best_tau`. The fields below are at `best_tau`.
    best_tau : float
        The penalty that `estimate_risk` chose, among those given if any were. It is 0 if no
        penalty is best, and `inf` if the inputs do not help.
    loss_interval : tuple of float
        A 95% interval for the loss on new data. It is wider than two standard errors and skewed
        upward, because the left-out losses are dependent and heavy-tailed. It covers less if most
        of the loss comes from events too rare for the sample to contain.
    baseline_loss : float
        The left-out loss of the intercept alone.
    standardised : bool
        Whether the penalty applies to each column divided by (m₄/3)^¼, where m₄ is its fourth
        central moment. That is the standard deviation of a normal column, and more for a heavy
        tail.
    alpha : float or None
        `best_tau` as the `alpha` of scikit-learn's `Ridge`, `LogisticRegression` or
        `PoissonRegressor`. It is None if `standardised`: use `estimator`.
    weight_decay : float or None
        `best_tau` as the `weight_decay` of torch's `SGD`, on every parameter but the intercept,
        when the loss is torch's own with its default mean. With two classes, "logistic" has one
        logit. It is None if `standardised`.
    sample_losses, loo_predictions : ndarray
        Each observation's left-out loss and prediction, in the caller's order, and NaN where its
        weight is 0. A plain `Likelihood` has no predictions, and gives None.
    measure : str
        What the loss is: the mean squared error for a regression, averaged over its outputs, and
        otherwise the mean negative log-likelihood of an observation.
    method : str
        How observations were left out: exactly, by one Newton step, or by refitting on folds.
    n : int
        The number of observations, without copies and without those of weight 0.
    classes : ndarray or None
        A classifier's labels, in the order of the columns of `predict`.

    Examples
    --------
    >>> from overparam.estimation import estimate_risk
    >>> result = estimate_risk("linear", ([0, 1, 2, 3], [1, 3, 5, 7]))
    >>> result.best_tau, result.predict([10]).round(6)
    (0.0, array([21.]))
    """

    loss: Values
    loss_se: Values
    accuracy: Values | None
    tau: Values
    best_tau: float
    loss_interval: tuple[float, float]
    baseline_loss: float
    standardised: bool
    alpha: float | None
    weight_decay: float | None
    measure: str
    method: str
    sample_losses: Array = field(repr=False)
    loo_predictions: Array | None = field(repr=False)
    n: int = field(repr=False)
    classes: np.ndarray | None = field(repr=False)
    _task: Any = field(repr=False)
    _fit: Any = field(repr=False)
    _sigma: float = field(repr=False)
    _is_tau_given: bool = field(repr=False)
    _validation: Any = field(repr=False)
    _export_estimator: Any = field(repr=False)

    def _list_rows(self) -> list[tuple[str, Any]]:
        descriptions = {} if self._is_tau_given else LIMIT_DESCRIPTIONS
        best_tau = descriptions.get(self.best_tau, self.best_tau)
        rows = {
            self.measure: self.loss,
            "95% interval": " to ".join(map(number, self.loss_interval)),
            "intercept alone": self.baseline_loss,
            "accuracy": self.accuracy,
            "tau": self.tau if self._is_tau_given else None,
            "best tau": None if self._is_tau_given and np.size(self.tau) == 1 else best_tau,
            "standardised": self.standardised,
            "alpha": self.alpha,
            "weight decay": self.weight_decay,
            "method": self.method,
        }
        return [(name, value) for name, value in rows.items() if value is not None]

    def _get_validation(self) -> Any:
        if self._validation is None:
            raise ValueError("this estimate was saved without its data: call estimate_risk again")
        return self._validation

    @cached_property
    def model(self) -> Any:
        """The fit at `best_tau` as a torch model, for x in its raw units. It needs torch.

        "linear" gives a `Regression` whose sigma is the estimated noise level, and "logistic" a
        `Classification`. Their torch module is `model.module`. Counts and columns of labels give a
        `Likelihood`, whose `theta` is the weights and then the intercepts.
        """
        return self._task.create_model(self._fit, self._sigma)

    @cached_property
    def estimator(self) -> Any:
        """The fit of a named model as a scikit-learn estimator, which holds no training data.

        It takes raw rows. For a data frame with categories, it is a pipeline that encodes them.
        """
        return self._export_estimator(self)

    def predict(self, x: ArrayLike, exposure: ArrayLike | None = None) -> Array:
        """Predict new observations with the fit at `best_tau`.

        Parameters
        ----------
        x : array_like
            Inputs in the form of the sample's. A data frame's columns go by name, and a category
            that the sample lacks is encoded as all zeros.
        exposure : array_like, optional
            For "poisson", the exposure of each new observation. By default it is 1.

        Returns
        -------
        ndarray
            The means of y, or for a classifier the probability of each of `classes`.
        """
        outputs = self._task.compute_outputs(self._fit, x)
        if exposure is not None:
            outputs = outputs + self._task.read_offset(exposure, len(outputs))
        return self._task.compute_predictions(outputs)

    def curve(self, n: ArrayLike, tau: float | None = None) -> LearningCurve:
        """Estimate the loss with n observations in place of the sample's.

        A linear regression uses the formula of chapter 11, up to twice the sample size. Other
        models are refitted to halves and quarters of the sample. Past that, each doubling of n is
        taken to gain a fixed fraction of what the last one did.

        Parameters
        ----------
        n : float or array_like
            Sample sizes, each at least 4, and with `groups` at least a group's mean size.
        tau : float, optional
            A fixed penalty. By default it is the estimate's own if that was made for a single one,
            and otherwise the penalty is tuned for each size.

        Returns
        -------
        LearningCurve
            The loss at each size, with a range, and a `plot`.
        """
        sizes = as_array("n", n, at_least=4, at_most=1e15, max_size=inputs.MAX_POINT_COUNT)
        if tau is not None:
            tau = inputs.read_penalties(tau, max_size=1).item()
        elif self._is_tau_given and np.size(self.tau) == 1:
            tau = self.best_tau
        return estimate_learning_curve(self._get_validation(), sizes, tau, self._task.seed)

    def plot(self, axes: Any = None) -> Any:
        """Draw the loss against tau, in a band of one standard error.

        It is drawn at the penalties given, or else two decades to each side of the best.

        Parameters
        ----------
        axes : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        from overparam.plots.estimates import plot_penalty_curve

        validation, taus = self._get_validation(), np.unique(self.tau)
        if len(taus) == 1:
            candidates = self.best_tau, validation.problem.initial_tau, 1.0
            centre = next(tau for tau in candidates if 0 < tau < np.inf)
            taus = centre * np.logspace(-2, 2, 41 if validation.is_exact else 13)
        losses = np.array([*map(validation.compute_loss, taus)])
        errors = np.array([compute_loss_se(validation, tau) for tau in taus])
        return plot_penalty_curve(self, taus, losses, errors, axes)


class RiskComparison(Result):
    """The result of `compare_risks` (chapter 11).

    Attributes
    ----------
    difference, difference_se : float
        The first loss minus the second, and its paired standard error.

    Examples
    --------
    >>> RiskComparison(0.5, 0.25).difference
    0.5
    """

    difference: float
    difference_se: float

    def _list_rows(self) -> list[tuple[str, Any]]:
        return [("first loss − second", estimate(self.difference, self.difference_se))]


def compare_risks(first: EstimatedRisk, second: EstimatedRisk) -> RiskComparison:
    """Compare two estimates on the same observations, each at its `best_tau` (chapter 11).

        difference = Σ weightᵢ (first lossᵢ − second lossᵢ)

    An observation that is hard for one model is usually hard for the other, so the difference is
    known far better than either loss. Its standard error treats a group as one observation.

    Parameters
    ----------
    first, second : EstimatedRisk
        Estimates for the same y, in the same order and with the same weights and `measure`.

    Returns
    -------
    RiskComparison
        The `difference`, which is positive if `second` is better, and `difference_se`.

    Examples
    --------
    >>> from overparam.estimation import estimate_risk
    >>> x = np.random.default_rng(0).normal(size=(100, 3))
    >>> y = x.sum(1)
    >>> result = compare_risks(*(estimate_risk("linear", (x[:, :k], y)) for k in (1, 2)))
    >>> result.difference > 2 * result.difference_se
    True
    """
    if not (isinstance(first, EstimatedRisk) and isinstance(second, EstimatedRisk)):
        raise ValueError("first and second must be results of estimate_risk")
    if first.measure != second.measure:
        raise ValueError(f"first measures the {first.measure}, and second the {second.measure}")
    samples = [result._get_validation().sample for result in (first, second)]
    if samples[0].fingerprint != samples[1].fingerprint:
        raise ValueError("first and second must have the same y and weights, in the same order")
    rows = np.flatnonzero(samples[0].indices >= 0)
    differences = (first.sample_losses - second.sample_losses)[rows]
    weights = samples[0].row_weights[rows]
    # The estimates may differ in their groups and copies, so the larger standard error is taken.
    groupings = (sample.groups[sample.indices[rows]] for sample in samples)
    standard_error = max(compute_standard_error(differences, weights, g) for g in groupings)
    return RiskComparison(float(weights @ differences), standard_error)
