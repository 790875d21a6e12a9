"""Minimise a non-convex objective with scipy's L-BFGS, restarted with new preconditioners.

Each iteration factorises a positive approximation to the Hessian, and runs L-BFGS in the variables
in which that is the identity. Its first step is therefore a damped Gauss–Newton step. L-BFGS needs
no second derivative, so it also descends along a kink, where scipy's trust regions shrink to zero.

The gradient's norm in those variables is √(2 × the decrease that a Newton step predicts), which
makes the stopping rule independent of the units of θ. The constants that cite no source were set
on NIST's certified non-linear regressions and on the networks of chapters 10 and 11.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import optimize
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor

from overparam._checks import Array
from overparam.estimation.glm import NoEstimatorError
from overparam.likelihood._autodiff.derivatives import compute_gradient, expand_function
from overparam.likelihood._inputs.distributions import create_rng
from overparam.likelihood._solvers.preconditioners import Preconditioner, create_preconditioner

ROUND_OFF = 1e-13  # relative error of a computed objective: a few hundred machine epsilons
OUTPUT_NOISE_FRACTION = 0.01  # of that bound on the outputs, which is their typical error
STALL_TOLERANCE = 1e-7  # about √ε, which replaces a smaller tolerance once progress has stalled
MAX_DAMPING = 0.1  # as a fraction of the diagonal. It decreases with the gradient
MIN_DAMPING = 1e-9  # keeps the Cholesky factorisation of a singular matrix accurate
# An earlier curvature counts for at most this multiple of the present one. Without a limit, damping
# hides the gradient on NIST's MGH10, and the fit stops far from the minimum.
MAX_CURVATURE_RATIO = 1e6
TINY = 1e-100  # the minimum of a quantity that is divided by
STEP_COUNTS = (10, 20, 40, 80, 160)  # of L-BFGS, in the first iterations and in all later ones
# 50 line-search steps can shorten a step by 1e-8, as a start far from the minimum may need.
LBFGS_OPTIONS = {"maxcor": 20, "maxls": 50, "ftol": 0}
GRADIENT_REDUCTION = 1e-3  # times the relative gradient: the target of one run of L-BFGS
KINK_RATIO = 1e-3  # of the actual to the predicted decrease, below which a point is a kink
UNBOUNDED_RATIO = 1e9  # of a decrease to the initial scale. L-BFGS gives up at steps of 1e10
MAX_INCREASE = 10.0  # times the predicted decrease. A trial above it, or NaN, is replaced by it
SADDLE_RTOL, SADDLE_STEP_COUNT = 1e-4, 30  # of the search for negative curvature
SADDLE_STEPS = np.outer(0.1 ** np.arange(10), [1, -1]).ravel()  # tried along that direction
SADDLE_DECREASE = 1e-9  # the relative decrease there that cannot be round-off

Objective = Callable[[Tensor], Tensor]


class StoppingRule(NamedTuple):
    tolerance: float = 1e-10
    max_iterations: int = 200
    must_converge: bool = True  # if false, the last iterate is returned at `max_iterations`


class Point(NamedTuple):
    theta: Tensor
    value: float  # NaN if the gradient is not finite
    gradient: Tensor


class Solution(NamedTuple):
    """A minimiser, or one for each τ along the first axis."""

    theta: Tensor
    iterations: Any
    is_stationary: Any


@np.errstate(all="ignore")  # overflow in a trial step is expected, and rejects that step
def find_minimum(
    objective: Objective, factorise: Callable, penalties: Tensor, start: Tensor, rule: StoppingRule
) -> tuple[Solution, Preconditioner]:
    """Return a local minimum of `objective`, whose penalty has the Hessian diag(`penalties`).

    `factorise(theta)` returns B and the diagonal of BᵀB, which approximates the Hessian of the
    rest. A B with no rows means that only the diagonal is known.
    """
    point, curvatures = _evaluate_point(objective, start), torch.zeros_like(start)
    if not math.isfinite(start_value := abs(point.value)):
        raise ValueError("start gives an objective or gradient that is NaN or infinite")
    norm = decrease = first_norm = math.inf
    for iteration in range(rule.max_iterations + 1):
        # 1. Precondition. As in MINPACK, the damping follows the maximum curvature seen so far.
        factor, diagonal = factorise(point.theta)
        curvatures = curvatures.clamp(diagonal, MAX_CURVATURE_RATIO * (diagonal + penalties))
        units = (curvatures + penalties).where(curvatures + penalties > 0, 1.0).sqrt()
        diagonal_norm = (point.gradient / units).norm().item()
        first_norm = first_norm if iteration else diagonal_norm
        # The objective may contain a large constant, which must not loosen the tolerance.
        scale = min(math.sqrt(abs(point.value)), first_norm + 1) + TINY
        damping = MAX_DAMPING * min(1, diagonal_norm / scale) + TINY if len(factor) else 1
        shift = penalties + damping * curvatures + MIN_DAMPING * diagonal
        preconditioner = create_preconditioner(factor, shift.where(shift > 0, 1.0))
        previous_norm, norm = norm, preconditioner.multiply_transposed(point.gradient).norm().item()

        # 2. Stop if the gradient is small or is round-off, or at a kink.
        output_norm = ((diagonal + penalties).sqrt() * point.theta).norm().item()
        noise = ROUND_OFF * (output_norm + min(first_norm, 1))
        target = rule.tolerance * scale
        has_stalled = norm > previous_norm / 2 and decrease < (2 * previous_norm) ** 2
        if norm <= target or (has_stalled and norm <= STALL_TOLERANCE * scale + noise):
            if (lower := _escape_saddle(objective, point, preconditioner, scale)) is None:
                return Solution(point.theta, iteration, True), preconditioner
            point, norm, decrease = lower, math.inf, math.inf
            continue
        if decrease < min(max(STALL_TOLERANCE, rule.tolerance) * scale**2, KINK_RATIO * norm**2):
            return Solution(point.theta, iteration, False), preconditioner
        if iteration == rule.max_iterations:
            break

        # 3. Descend, no more accurately than the tolerance needs.
        reduction = max(GRADIENT_REDUCTION * min(1, norm / scale), target / norm)
        step_count = STEP_COUNTS[min(iteration, len(STEP_COUNTS) - 1)]
        options = {"maxiter": step_count, "gtol": reduction / len(start) ** 0.5}
        value_error = ROUND_OFF * abs(point.value) + OUTPUT_NOISE_FRACTION * noise * scale
        point, decrease = _run_lbfgs(objective, point, preconditioner, value_error, options)
        if decrease > UNBOUNDED_RATIO * (1 + start_value + first_norm**2):
            raise NoEstimatorError("data has no estimator: the objective is unbounded below")
    if rule.must_converge:
        raise RuntimeError(
            f"the fit did not converge in max_iterations={rule.max_iterations}: try a larger tau,"
            " another start or a larger max_iterations"
        )
    return Solution(point.theta, iteration, False), preconditioner


@torch.enable_grad()
def _evaluate_point(objective: Objective, theta: Tensor) -> Point:
    value = objective(variable := theta.detach().requires_grad_())
    gradient = compute_gradient(value, variable)
    return Point(theta, value.item() if math.isfinite(gradient.sum()) else math.nan, gradient)


def _run_lbfgs(
    objective: Objective, start: Point, whitening: Preconditioner, value_error: float, options: dict
) -> tuple[Point, float]:
    """Return the lowest point that L-BFGS finds, and the decrease of the objective there."""
    # scipy's first step has unit length, so z is scaled to make that a Newton step.
    norm = whitening.multiply_transposed(start.gradient).norm().item()
    best, best_change = start, 0.0

    def evaluate_change(z: Array) -> tuple[float, Array]:
        nonlocal best, best_change
        theta = start.theta + whitening.multiply(start.theta.new_tensor(norm * z))
        point = _evaluate_point(objective, theta) if z.any() else start
        # Near a minimum the difference of two values is round-off, and the gradients are accurate.
        difference = point.value - best.value
        trapezoid = (best.gradient + point.gradient).dot(theta - best.theta).item() / 2
        difference = trapezoid if abs(difference - trapezoid) <= value_error else difference
        if not -math.inf < (change := best_change + difference / norm**2) < MAX_INCREASE:
            return MAX_INCREASE, 2 * MAX_INCREASE * z / (z @ z)  # a parabola, to backtrack along
        if change < best_change:
            best, best_change = point, change
        return change, whitening.multiply_transposed(point.gradient).cpu().numpy() / norm

    origin, options = np.zeros(len(start.theta)), LBFGS_OPTIONS | options
    optimize.minimize(evaluate_change, origin, method="L-BFGS-B", jac=True, options=options)
    return best, -best_change * norm**2


def _escape_saddle(
    objective: Objective, point: Point, whitening: Preconditioner, scale: float
) -> Point | None:
    """Return a lower point, if conjugate gradients meet a direction of negative curvature."""
    multiply_hessian, p = expand_function(objective, point.theta)[2], len(point.theta)

    def multiply(z: Array) -> Array:
        step = whitening.multiply(point.theta.new_tensor(z))
        if not step @ (product := multiply_hessian(step)) > 0:
            raise StopIteration(step * max(scale, ROUND_OFF) / np.linalg.norm(z))
        return whitening.multiply_transposed(product).cpu().numpy()

    hessian = LinearOperator((p, p), multiply, dtype=float)
    try:
        cg(hessian, create_rng(0).normal(size=p), rtol=SADDLE_RTOL, maxiter=SADDLE_STEP_COUNT)
    except StopIteration as stop:
        trials = (_evaluate_point(objective, point.theta + t * stop.value) for t in SADDLE_STEPS)
        threshold = point.value - SADDLE_DECREASE * abs(point.value) - ROUND_OFF**2
        return next((trial for trial in trials if trial.value < threshold), None)
    return None
