"""What `estimate_risk` needs of torch: a caller's model as a task, and a named fit as a model."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from overparam._checks import MAX_MAGNITUDE, Array, Values
from overparam.estimation import families, labels, problems, tasks
from overparam.likelihood import models
from overparam.likelihood._inputs import create_rng, datasets, to_numpy
from overparam.likelihood.fitting import StoppingRule, minimise_objective

# A non-convex fit is only as precise as its choice of local minimum, so it stops early: 4
# iterations are about 180 gradient evaluations, and end within about 1% of the minimum.
SCORING_RULE = StoppingRule(tolerance=1e-3, max_iterations=4, must_converge=False)
FINAL_RULE = SCORING_RULE._replace(tolerance=1e-6, max_iterations=10)


class NegativeLogDensity(families.Family):
    """A `Likelihood` without outputs. Its η is the loss itself."""

    def compute_loss(self, outputs: Array, y: Array) -> Array:
        return outputs[:, 0]


class TorchTask(tasks.Task):
    """A caller's model. If it is linear in θ it is fitted as a named one is, and else by `fit`."""

    def read_data(self, data: Any) -> tuple[Array, Array]:
        bound: Any
        bound, x, y = models.bind_model(self.model, data)
        self.bound, self.x, self.y = bound, x.clone(), y.clone()
        self.model = self.model.at(self.model.theta)
        self.loss, self.fit_intercept = getattr(bound, "loss", None), not bound.penalty.mask.all()
        self.family, targets = NegativeLogDensity(), to_numpy(y).reshape(len(y), -1)
        if sigma := getattr(self.loss, "sigma", None):
            self.family, self.response_shape = families.Normal(), y.squeeze(1).shape[1:]
            self.alpha_factor, self.decay_factor = sigma**2, 2 * sigma**2 / y.shape[1]
        elif self.loss:
            logit_count = bound.output_count // y[0].numel()
            self.family, targets = labels.create_class_targets(to_numpy(y), logit_count)
            self.classes, self.decay_factor = self.loss.classes, 1 / y[0].numel()
            self.alpha_factor = 0.5 if logit_count == 2 else 1  # ±½ of scikit-learn's one logit
        if not bound.is_linear:
            return to_numpy(x.double()).reshape(len(x), x[0].numel()), targets
        columns, self.column_epsilon = bound.get_penalised_columns(x)
        return columns, targets

    def create_problem(self, sample: Any, scale: Values = 1.0) -> problems.Problem:
        if self.bound.is_linear:  # a penalty τσ² on w is a penalty τ on the coefficients of x/σ
            return super().create_problem(sample, getattr(self.loss, "sigma", 1.0))
        return NetworkProblem(sample, self)

    def get_theta(self, fit: Any) -> Tensor:
        if not self.bound.is_linear:
            return self.bound.theta.new_tensor(fit)
        weights = np.column_stack(fit) if self.fit_intercept else fit[0]
        return self.bound.pack_weights(self.bound.theta.new_tensor(weights))

    def predict_outputs(self, fit: Any, x: Tensor) -> Array:
        """Return η with the classes on the last axis, after any axes of tokens."""
        outputs = to_numpy(self.bound.predict_outputs(self.get_theta(fit), x))
        return outputs.reshape(len(x), *getattr(self.loss, "token_shape", ()), -1)

    def compute_outputs(self, fit: Any, x: Any) -> Array:
        if not self.loss:
            raise ValueError("a Likelihood gives no predictions: use the fitted result.model.theta")
        return self.predict_outputs(fit, self.bound.encode_inputs(self.encoder.select_columns(x)))

    def compute_predictions(self, outputs: Array) -> Any:
        return super().compute_predictions(outputs) if self.loss else None

    def create_model(self, fit: Any, sigma: float) -> Any:
        return self.model.at(self.get_theta(fit))


class NetworkProblem(problems.Problem):
    """Every scored fit has the same start, since a non-convex fit depends on it.

    For a module that is a fresh initialisation, because its weights may have seen this data.
    """

    def __init__(self, sample: Any, task: TorchTask) -> None:
        if np.ptp(sample.row_weights):
            raise ValueError("sample_weight needs a model that is linear in its parameters")
        self.sample, self.family, self.task, rng = sample, task.family, task, create_rng(task.seed)
        self.start = task.bound.initialise_parameters(rng) if task.loss else task.bound.theta
        # The best penalty if the true parameters had the start's norm, or at least 1.
        self.initial_tau = task.bound.p / (len(sample.y) * max(self.start.square().sum().item(), 1))

    def fit_parameters(self, tau: float, weights: Array, start: Any, tolerance: float) -> Array:
        task, order = self.task, self.sample.indices.argsort()
        rows, first, rule = order[weights[self.sample.indices[order]] > 0], self.start, SCORING_RULE
        if start is not None and weights is self.sample.weights:
            first, rule = task.get_theta(start), FINAL_RULE
        x, y, taus = task.x[rows], task.y[rows], np.array([min(tau, MAX_MAGNITUDE)])
        return to_numpy(minimise_objective(task.bound, x, y, taus, first, rule).theta[0])

    def compute_outputs(self, parameters: Array) -> Array:
        task, rows = self.task, np.unique(self.sample.indices, return_index=True)[1].tolist()
        if task.loss:
            return task.predict_outputs(parameters, task.x[rows])
        densities = task.bound.log_density(task.get_theta(parameters), task.x[rows], task.y[rows])
        return -to_numpy(densities)[:, None]


def read_batches(data: Any) -> tuple[Array, Any]:
    """Return the x and y of a DataLoader, a Dataset or a dictionary."""
    validated = datasets.read_data(data, torch.device("cpu"))
    if validated.keyword_inputs or validated.y is None:
        raise ValueError("data must hold one input x and a response y for a named model")
    return to_numpy(validated.x), validated.y


def create_linear_model(task: tasks.Task, weights: Array, bias: Array, sigma: float) -> Any:
    """Return a named model's fit as a `Regression`, a `Classification` or a `Likelihood`."""
    layer = nn.utils.skip_init(nn.Linear, *weights.T.shape, dtype=torch.float64)
    layer.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(bias)})
    if task.model == "linear":
        return models.Regression(layer, sigma=max(sigma, 1 / MAX_MAGNITUDE))
    if task.classes is not None:
        return models.Classification(layer)
    functions = partial(_compute_log_density, task.model), partial(_sample_responses, task.model)
    theta, intercepts = np.append(weights, bias), range(-len(bias), 0)
    return models.Likelihood(*functions, theta=theta, intercepts=intercepts)


def _compute_outputs(theta: Tensor, x: Tensor) -> Tensor:
    """Return η, where θ holds the weights, row by row, and then the intercepts."""
    count = len(theta) // (x[0].numel() + 1)
    return x.reshape(len(x), -1) @ theta[:-count].reshape(count, -1).T + theta[-count:]


def _compute_log_density(name: str, theta: Tensor, x: Tensor, y: Tensor) -> Tensor:
    eta, y = _compute_outputs(theta, x), y.reshape(len(y), -1)
    normaliser = eta.exp() + (y + 1).lgamma() if name == "poisson" else nn.functional.softplus(eta)
    return (y * eta - normaliser).sum(1)


def _sample_responses(name: str, theta: Tensor, x: Tensor, rng: np.random.Generator) -> Any:
    eta = _compute_outputs(theta, x).detach().cpu()
    return rng.poisson(eta.exp()) if name == "poisson" else rng.binomial(1, eta.sigmoid())
