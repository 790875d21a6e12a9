"""From the caller's model and data to a `Problem`, and from its fit back to predictions."""

from importlib import import_module
from typing import Any

import numpy as np

from overparam._checks import EPS, Array, Values, as_choice, as_int
from overparam.estimation import inputs, labels
from overparam.estimation.design import Design
from overparam.estimation.families import Bernoulli, Family, Normal, Poisson
from overparam.estimation.problems import GlmProblem, Problem, RidgeProblem
from overparam.estimation.sample import Sample

MIN_OBSERVATION_COUNT = 3
# `likelihood` imports this package, which must work without torch. So this one dependency in the
# other direction is imported at run time: for a torch model, a DataLoader, or `.model`.
TORCH_ADAPTER = "overparam.likelihood.torch_estimation"


class Task:
    """A generalised linear model, without its data. Its fit is (coefficients, intercepts).

    `alpha_factor` is scikit-learn's alpha/τ, and `decay_factor` is torch's weight_decay/τ.
    """

    fit_intercept = True
    alpha_factor = decay_factor = 1.0
    column_epsilon: Values = EPS
    response_shape: tuple[int, ...] = ()
    classes: Any = None
    family: Family

    def __init__(self, model: Any, x: Any, seed: int) -> None:
        self.model, self.encoder = model, inputs.InputEncoder(x)
        self.is_named, self.seed = isinstance(model, str), as_int("seed", seed, at_least=0)

    def read_data(self, data: Any) -> tuple[Any, Array]:
        """Learn the form of y, and return x and y as matrices in the caller's order."""
        as_choice("model", self.model, ("linear", "logistic", "poisson"))
        if hasattr(data, "shape"):
            raise ValueError("data has no y: pass (x, y)")
        x, y = inputs.split_pair(data) or import_module(TORCH_ADAPTER).read_batches(data)
        matrix = self.encoder.encode(x)
        self.column_epsilon = EPS if self.encoder.transformer else inputs.get_column_epsilon(x)
        if self.model == "logistic":
            self.family, targets, self.classes = labels.read_labels(inputs.as_labels("y", y))
        else:
            self.family = Normal() if self.model == "linear" else Poisson()
            targets = inputs.as_matrix("y", y)
        if self.model == "poisson" and targets.min() < 0:
            raise ValueError(f'y must hold counts for "poisson", but holds {targets.min():g}')
        if matrix.shape[0] != len(targets):
            raise ValueError(f"x has {matrix.shape[0]} samples and y has {len(targets)}")
        if self.classes is None:  # torch's losses are means over the outputs
            self.response_shape = np.shape(y)[1:]
            self.decay_factor = (2 if self.model == "linear" else 1) / targets.shape[1]
        return matrix, targets

    def read_offset(self, exposure: Any, n: int) -> Array:
        """Return log(exposure) as a column."""
        if exposure is not None and self.model != "poisson":
            raise ValueError('exposure applies only to the model "poisson"')
        return np.log(inputs.as_sample_values("exposure", exposure, n, above=0))[:, None]

    def check_intercepts(self, y: Array) -> None:
        """Raise if a class or an event never occurs, so that its intercept would be infinite."""
        y, is_classifier = y.reshape(-1, y.shape[-1]), self.family.is_classifier
        absent = np.flatnonzero(~y.any(0) | (is_classifier & y.all(0)))
        if len(absent) and self.fit_intercept and (is_classifier or self.model == "poisson"):
            raise ValueError(f"y lacks a class, or has no count above zero, in output {absent[0]}")

    def create_problem(self, sample: Sample, scale: Values = 1.0) -> Problem:
        """Return the problem whose penalty applies to the coefficients of x/scale."""
        options: dict = {"fit_intercept": self.fit_intercept, "column_epsilon": self.column_epsilon}
        design = Design(sample.x, sample.weights, scale=scale, **options)
        is_ridge = isinstance(self.family, Normal) and design.is_orthonormal
        return (RidgeProblem if is_ridge else GlmProblem)(sample, self.family, design)

    def compute_outputs(self, fit: Any, x: Any) -> Array:
        """Return η for new samples."""
        (coefficients, intercepts), matrix = fit, self.encoder.encode(x)
        if matrix.shape[1] != coefficients.shape[1]:
            raise ValueError(f"x must have {coefficients.shape[1]} columns, not {matrix.shape[1]}")
        return matrix @ coefficients.T + intercepts

    def compute_predictions(self, outputs: Array) -> Array:
        """Return the means of y, or the probability of each of `classes`."""
        if self.classes is not None and isinstance(self.family, Bernoulli):
            outputs = np.concatenate([-outputs, outputs], -1)
        means = self.family.compute_mean(outputs)
        return means.reshape(len(means), *self.response_shape) if self.classes is None else means

    def create_model(self, fit: Any, sigma: float) -> Any:
        """Return the fit as a torch model."""
        return import_module(TORCH_ADAPTER).create_linear_model(self, *fit, sigma)


def read_sample(model: Any, data: Any, seed: int, **columns: Any) -> tuple[Task, Sample]:
    """Validate the model, the data, and the `columns`: groups, sample_weight and exposure."""
    x, y = (pair := inputs.split_pair(data)) or (None, None)
    inputs.check_indexes(x=x, y=y, **columns)
    task_class = Task if isinstance(model, str) else import_module(TORCH_ADAPTER).TorchTask
    task = task_class(model, x, seed)
    x, y = task.read_data(pair or data)
    weights = inputs.as_sample_values("sample_weight", columns["sample_weight"], len(y), at_least=0)
    if not weights.any():
        raise ValueError("sample_weight is zero for every sample")
    if (groups := columns["groups"]) is not None:
        groups = labels.encode_labels(inputs.as_labels("groups", groups))[0]
        groups = inputs.as_sample_values("groups", groups, len(y))
    sample = Sample(x, y, weights, task.read_offset(columns["exposure"], len(y)), groups)
    task.alpha_factor *= 1 if model == "poisson" else float(weights.sum())
    if sample.group_count < MIN_OBSERVATION_COUNT:
        raise ValueError(
            f"data has {sample.group_count} sample(s) or groups that are distinct and have nonzero"
            f" weight, and leaving them out takes at least {MIN_OBSERVATION_COUNT}"
        )
    task.check_intercepts(sample.y)
    return task, sample
