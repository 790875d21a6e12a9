"""The penalised maximum-likelihood estimator."""

from collections.abc import Callable
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from overparam._checks import Array, Values, as_choice, as_float, as_int
from overparam._memory import check_memory
from overparam._progress import track_progress
from overparam.display import Result
from overparam.estimation.glm import NoEstimatorError, solve_glm_path
from overparam.estimation.ridge import solve_ridge_path
from overparam.likelihood._autodiff import derivatives
from overparam.likelihood._inputs import Data, check_finite, checks, create_rng, tensors, to_numpy
from overparam.likelihood._solvers import preconditioners
from overparam.likelihood._solvers.boundedness import check_minimum_exists
from overparam.likelihood._solvers.quasi_newton import Solution, StoppingRule, find_minimum
from overparam.likelihood.models import BoundModel, Likelihood, bind_model

Start = str | ArrayLike

DEFAULT_STOPPING_RULE = StoppingRule()
SEPARATED_LOSS = 1e-9  # a mean cross-entropy this small needs every sample classified correctly


class Fit(Result, eq=False):
    """θ̂ and how it was computed (chapter 1). Along a path, tau's axes come first in each field.

    Attributes
    ----------
    theta : array
        θ̂. `model.at(theta)` is the fitted model.
    tau : float or array
        The penalty.
    objective : float or array
        The penalised mean negative log-likelihood at θ̂.
    gradient_norm : float or array
        The norm of its gradient at θ̂.
    iterations : int or array
        The number of iterations, as `fit` counts them, or 0 for a closed form.
    stationary : bool or array
        True at a smooth minimum. False at a kink, as of a ReLU, where the objective has stopped
        decreasing but the gradient is discontinuous.
    start : str
        The starting point.

    Examples
    --------
    >>> from overparam.likelihood import Regression
    >>> model = Regression(torch.nn.Linear(2, 1, bias=False), sigma=1.0)
    >>> result = fit(model, ([[1, 1]], [4]), tau=2)
    >>> result.theta.round(12), round(result.objective, 12), result.stationary
    (array([1., 1.]), 4.0, True)
    """

    theta: Array
    tau: Values
    objective: Values
    gradient_norm: Values = field(repr=False)
    iterations: int | NDArray[np.int64] = field(repr=False)
    stationary: bool | NDArray[np.bool_]
    start: str


def fit(
    model: Likelihood,
    data: Data,
    *,
    tau: ArrayLike,
    start: Start = "current",
    seed: int = 0,
    tolerance: float = DEFAULT_STOPPING_RULE.tolerance,
    max_iterations: int = DEFAULT_STOPPING_RULE.max_iterations,
) -> Fit:
    """Compute the estimator of equation (3), for one penalty or a path of them (chapter 1).

        θ̂ = argmin Mₙ(θ) + τ/2 ‖θ‖²,    Mₙ(θ) = −mean log f_θ(yᵢ | xᵢ).

    The norm excludes the intercept, unless the model has `penalise_intercept=True`. A linear
    regression is solved in closed form, a linear classifier by Newton's method, and any other model
    by preconditioned L-BFGS. It raises if that does not converge, or if no minimum exists,
    as for separable classes at τ = 0. If a linear model has many minima at τ = 0, θ̂ is the one of
    minimum norm.

    Parameters
    ----------
    model : Likelihood
        The family to fit. It is not changed.
    data : (x, y) or DataLoader
        The observations, in any units.
    tau : float or array
        The penalty: 0, or between 1e-100 and 1e100.
    start : {"current", "zero", "fresh"} or array
        The starting point of a non-convex fit, which determines its local minimum: the model's
        parameters, zero, the module's own initialisation, or a vector.
    seed : int
        Random seed, for `start="fresh"`.
    tolerance : float
        Stop when one more Newton step would lower the objective by a fraction of about
        tolerance². That does not depend on the units of x or θ. At a kink, stop when an iteration
        lowers it by a fraction below max(tolerance, 1e-7).
    max_iterations : int
        The maximum number of iterations. One is a Newton step for a linear classifier, and for any
        other model a new preconditioner and up to 160 steps of L-BFGS.

    Returns
    -------
    Fit
        θ̂ is its `theta`.

    Examples
    --------
    >>> from overparam.likelihood import Regression
    >>> model = Regression(torch.nn.Linear(2, 1, bias=False), sigma=1.0)
    >>> fit(model, ([[1, 1]], [4]), tau=[0, 2]).theta.round(12)
    array([[2., 2.],
           [1., 1.]])
    """
    taus = checks.as_penalties(tau)
    tolerance = as_float("tolerance", tolerance, above=0, at_most=1)
    rule = StoppingRule(tolerance, as_int("max_iterations", max_iterations))
    bound, x, y = bind_model(model, data)
    check_memory("the fits at each tau", (taus.size, bound.p), x.device)

    # θ̂ = argmin Mₙ(θ) + τ/2 ‖θ‖², which is `compute_objective`, at each τ.
    initial = get_initial_parameters(bound, start, create_rng(seed))
    theta, iterations, is_stationary = minimise_objective(bound, x, y, taus.ravel(), initial, rule)

    # Whichever solver found θ̂, the reported objective and gradient are those of (3) as written.
    activation_count = len(x) * bound.output_count if bound.is_linear else x.numel() * bound.p
    evaluate_objective = partial(compute_objective, bound, x, y)
    objective, gradient_norm = _evaluate_path(evaluate_objective, theta, taus, activation_count)
    fields = to_numpy(theta), taus.ravel(), objective, gradient_norm, iterations, is_stationary
    shaped = [checks.reshape_like(values, taus) for values in fields]
    return Fit(*shaped, start=describe_start(bound, start))  # type: ignore[misc]


def compute_objective(model: BoundModel, x: Tensor, y: Tensor, theta: Tensor, tau: Any) -> Tensor:
    """Return Mₙ(θ) + τ/2 ‖θ‖², the objective of (3). The norm omits unpenalised intercepts."""
    mean_loss = -model.log_density(theta, x, y).mean()  # Mₙ(θ)
    return mean_loss + tau / 2 * theta.dot(model.penalty.mask * theta)


def minimise_objective(
    model: BoundModel,
    x: Tensor,
    y: Tensor,
    taus: Array,
    start: Tensor,
    rule: StoppingRule = DEFAULT_STOPPING_RULE,
) -> Solution:
    """Select the solver, and return the minimiser of (3) at each τ, along the first axis."""
    if not model.has_estimator(y):
        absent = np.setdiff1d(np.arange(int(y.max()) + 2), to_numpy(y))[0]
        raise NoEstimatorError(
            f"y has no sample of class {absent}, so its intercept has no finite estimate: remove"
            " that logit, or pass Classification(module, penalise_intercept=True)"
        )
    if model.is_linear:
        return _solve_linear(model, x, y, taus, rule)
    # Every fit begins at `start`, so that none depends on the rest of the path.
    path = track_progress(taus.tolist(), "penalties")
    minima = [_solve_nonconvex(model, x, y, tau, start, rule) for tau in path]
    thetas, iterations, is_stationary = zip(*minima, strict=True)
    return Solution(torch.stack(thetas), iterations, is_stationary)


def get_initial_parameters(model: BoundModel, start: Start, rng: np.random.Generator) -> Tensor:
    """Return `start` as a vector. A convex fit ignores it, and draws nothing from `rng`."""
    if not isinstance(start, str):
        return tensors.as_parameter_vector("start", start, model.p, model.device)
    if as_choice("start", start, ("current", "zero", "fresh")) == "zero" or model.is_linear:
        return torch.zeros_like(model.theta)
    return model.theta.clone() if start == "current" else model.initialise_parameters(rng)


def describe_start(model: BoundModel, start: Start) -> str:
    """Return the name of the starting point, as a result displays it."""
    if model.is_linear:
        return "any (the problem is convex)"
    return start if isinstance(start, str) else "given"


def fit_responses(
    model: BoundModel, x: Tensor, ys: list, taus: Array, starts: list, rule: StoppingRule
) -> Tensor:
    """Return θ̂ for several responses on the same x, as (responses, taus, p)."""
    if model.is_quadratic:  # the responses share one factorisation
        theta = minimise_objective(model, x, torch.cat(ys, 1), taus, starts[0], rule).theta
        return theta.view(len(taus), len(ys), -1).transpose(0, 1)
    problems = zip(ys, starts, strict=True)
    solutions = [minimise_objective(model, x, y, taus, start, rule) for y, start in problems]
    return torch.stack([solution.theta for solution in solutions])


def _solve_linear(model: Any, x: Tensor, y: Tensor, taus: Array, rule: StoppingRule) -> Solution:
    """Call the ridge or the GLM solver for a linear `BoundNetwork`, on the CPU."""
    (columns, epsilon), targets, k = model.get_penalised_columns(x), to_numpy(y), model.output_count
    options = {"fit_intercept": model.has_intercept, "column_epsilon": epsilon}
    if model.is_quadratic:
        penalties, iterations = len(x) * model.loss.sigma**2 * taus, np.zeros(len(taus), int)
        weights, bias = solve_ridge_path(columns, targets, penalties, **options)
    else:
        options |= {"tolerance": rule.tolerance, "max_iterations": rule.max_iterations}
        weights, bias, iterations = solve_glm_path(columns, targets, k, taus, **options)
    weights = np.dstack([weights, bias]) if model.has_intercept else weights
    theta = model.pack_weights(torch.from_numpy(weights).unflatten(1, (-1, k))).flatten(1)
    return Solution(check_finite("estimates", theta.to(x.device)), iterations, [True] * len(taus))


def _solve_nonconvex(
    model: BoundModel, x: Tensor, y: Tensor, tau: float, start: Tensor, rule: StoppingRule
) -> Solution:
    """Find a local minimum, and raise if the objective turns out to have none."""
    saved_count = derivatives.count_saved_elements(model.log_density, start, x, y)
    check_memory("the fit", (len(x), saved_count), x.device)
    mask, may_separate = model.penalty.mask, not (tau or y.is_floating_point())

    def evaluate_objective(theta: Tensor) -> Tensor:
        value = compute_objective(model, x, y, theta, tau)
        if may_separate and value < SEPARATED_LOSS:
            raise NoEstimatorError("tau=0 has no estimator, as the classes are separable")
        return value

    def compute_sample_loss(index: int, theta: Tensor) -> Tensor:
        return -model.log_density(theta, x[[index]], y[[index]])[0]

    hessian, is_free = partial(_approximate_hessian, model, x, y), tau * mask == 0
    (theta, *status), whitening = find_minimum(evaluate_objective, hessian, tau * mask, start, rule)
    if is_free.any() and preconditioners.can_factorise_jacobian(len(x), model.p):
        scores = model.compute_scores(theta, x, y) * is_free
        rays = whitening.multiply(whitening.multiply_transposed(scores)) * is_free
        check_minimum_exists(evaluate_objective, compute_sample_loss, theta, scores, rays)
    # Of the intercepts that give the same likelihood, return those of minimum norm.
    return Solution(theta - (1 - mask) * model.penalty.project(theta), *status)


def _approximate_hessian(model: BoundModel, x: Tensor, y: Tensor, theta: Tensor) -> tuple:
    """Return B and the diagonal of BᵀB ≈ ∇²Mₙ(θ). For a large model, B has no rows."""
    row_count = len(x) * model.factor_rank if model.has_exact_fisher else model.p
    if not preconditioners.can_factorise_jacobian(row_count, model.p):
        diagonal = preconditioners.sketch_score_variances(model.log_density, theta, x, y)
        return theta.new_zeros(0, model.p), check_finite("derivatives", diagonal)
    if model.has_exact_fisher:  # the Gauss–Newton matrix
        factor = model.compute_fisher_factor(theta, x, create_rng(0))
        factor /= (len(x) * model.information) ** 0.5
    else:
        hessian = check_finite("derivatives", model.compute_hessian(theta, x, y))
        if (is_flat := hessian.diagonal() == 0).any():  # as for |y − θᵀx|: scores give the units
            hessian += (is_flat * model.compute_scores(theta, x, y).square().mean(0)).diag()
        factor = preconditioners.factorise_absolute_hessian(hessian)
    return factor, check_finite("derivatives", factor).square().sum(0)


@torch.enable_grad()
def _evaluate_path(objective: Callable, thetas: Tensor, taus: Array, element_count: int) -> Array:
    """Return `objective(theta, tau)` and the norm of its gradient along a path, in batches."""
    results = []
    for batch in tensors.split_batches(len(thetas), element_count):
        theta = thetas[batch].detach().requires_grad_()
        values = derivatives.map_samples(objective, theta, theta.new_tensor(taus.ravel()[batch]))
        gradients = derivatives.compute_gradient(values, theta)
        results.append(torch.stack([values, gradients.norm(dim=1)]))
    return to_numpy(torch.cat(results, 1))
