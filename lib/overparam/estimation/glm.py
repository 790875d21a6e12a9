"""The solver for generalised linear models: Newton's method in the coordinates of a `Design`."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from overparam._checks import EPS, Array, Values
from overparam._progress import track_progress
from overparam.estimation.design import Design
from overparam.estimation.families import Family
from overparam.estimation.labels import create_class_targets

# A tolerance is the fraction of the objective that the last Newton step may still gain.
FULL_TOLERANCE = 1e-14  # that step is taken too, which leaves only rounding error
UNPENALISED_TOLERANCE = 1e-12  # at τ = 0, small enough to tell convergence from divergence
MAX_FINAL_OUTPUT_STEP = 0.3  # on a divergent path each step moves some output by about 1
ARMIJO_FRACTION = 1e-4  # Nocedal and Wright's sufficient decrease
OBJECTIVE_PRECISION = 1e-13  # a relative change of the objective below this is rounding error
MAX_STEP_HALVINGS = 60
MAX_CG_TOLERANCE = 0.1
MAX_CG_ITERATIONS = 500
# Below this, float32 rounds a confident softmax's 1 − π away, and its Hessian becomes indefinite.
MIN_SINGLE_PRECISION_CURVATURE = 1e-4
# n·(parameters)² up to which the Hessian is factorised. That halves the time for a small table.
MAX_DIRECT_COST = 3e6
NO_ESTIMATOR_MESSAGE = (
    "no unique finite estimator exists at tau=0. Possible causes: separable classes, all-zero"
    " counts in a group, or more features than training samples. Pass tau > 0"
)


class NoEstimatorError(ValueError):
    """The objective has no unique finite minimum."""


class GlmSolver:
    """Minimises Σ weightᵢ loss(zᵢᵀc + offsetᵢ, yᵢ) + Σ dⱼ‖cⱼ‖²/2, where `weights` sum to 1."""

    def __init__(self, design: Design, family: Family, y: Array, offset: Values = 0.0) -> None:
        self.design, self.family, self.y, self.offset = design, family, y, offset
        self.output_basis = family.create_output_basis(y.shape[1])

    def compute_outputs(self, parameters: Array) -> Array:
        """Return η for every sample."""
        return multiply_column_major(self.design.basis, parameters) + self.offset

    def fit_intercepts(self, weights: Array) -> Array:
        """Return the minimiser at τ = ∞. Only a Poisson model may have an offset."""
        coordinates = np.zeros((self.design.basis.shape[1], self.y.shape[1]))
        if self.design.intercept_count:
            mean_exposure = np.sum(weights[:, None] * np.exp(self.offset))
            coordinates[0] = self.family.compute_link(weights @ self.y / mean_exposure)
        return coordinates

    def minimise(
        self, tau: float, weights: Array, start: Any, tolerance: float, max_iterations: int = 200
    ) -> tuple[Array, int]:
        """Return the minimiser c and the number of Newton steps, with a backtracking search."""
        if tau == np.inf:
            return self.fit_intercepts(weights), 0
        coordinates = self.fit_intercepts(weights) if start is None else start
        penalties = self.design.compute_penalties(tau)[:, None]

        def evaluate_objective(coordinates: Array, outputs: Array) -> float:
            loss = weights @ self.family.compute_loss(outputs, self.y)
            return float(loss + np.vdot(coordinates, penalties * coordinates) / 2)

        outputs = self.compute_outputs(coordinates)
        value, relative_gain = evaluate_objective(coordinates, outputs), 1.0
        for iteration in range(1, max_iterations + 1):
            output_gradient, variances = self.family.compute_derivatives(outputs, self.y)
            gradient = self.design.basis.T @ (weights[:, None] * output_gradient)
            gradient += penalties * coordinates
            cg_tolerance = min(MAX_CG_TOLERANCE, relative_gain**0.25)
            step = self._solve_newton_system(weights, variances, penalties, gradient, cg_tolerance)
            output_step = multiply_column_major(self.design.basis, step)
            decrement = -np.vdot(gradient, step)
            relative_gain = abs(decrement) / value if value else 0.0
            is_stationary = abs(output_step[weights > 0]).max() < MAX_FINAL_OUTPUT_STEP
            is_flat = not tau and not min(relative_gain, value) > UNPENALISED_TOLERANCE
            if is_stationary and (relative_gain <= tolerance if tau else is_flat):
                return coordinates + step, iteration
            if is_flat:
                raise NoEstimatorError(NO_ESTIMATOR_MESSAGE)
            for length in 0.5 ** np.arange(MAX_STEP_HALVINGS):
                trial = coordinates + length * step, outputs + length * output_step
                trial_value = evaluate_objective(*trial)
                sufficient_value = value - ARMIJO_FRACTION * length * decrement
                if trial_value <= sufficient_value + OBJECTIVE_PRECISION * (value + 1):
                    break
            (coordinates, outputs), value = trial, trial_value
        raise RuntimeError(f"the fit at {tau=:g} did not converge in {max_iterations=}: raise tau")

    def compute_sample_hessians(self, variances: Array) -> Array:
        """Return each sample's W in the coordinates `output_basis`, of shape (n, k, k)."""
        multiply_hessians = self.family.create_hessian_product(variances[:, None], 1.0)
        return multiply_hessians(self.output_basis.T) @ self.output_basis

    def _solve_newton_system(
        self, weights: Array, variances: Array, penalties: Array, gradient: Array, tolerance: float
    ) -> Array:
        """Solve (ZᵀWZ + D) step = −gradient, by a factorisation if it is small and else by CG."""
        design, output_basis = self.design, self.output_basis
        if design.is_orthonormal and 0 < design.n * gradient.size**2 <= MAX_DIRECT_COST:
            hessians = self.compute_sample_hessians(variances) * weights[:, None, None]
            matrix = assemble_hessian(design.basis, penalties[:, 0], hessians)
            _, step, failure = linalg.lapack.dposv(matrix, -(gradient @ output_basis).T.ravel())
            if not failure:
                return (output_basis @ step.reshape(output_basis.shape[1], -1)).T

        # The preconditioner is the Hessian with every W replaced by their mean. It is diagonal
        # in the eigenvectors of that mean.
        mean_hessian = self.family.average_hessians(variances, weights)
        values, vectors = np.linalg.eigh(output_basis.T @ mean_hessian @ output_basis)
        vectors, size = output_basis @ vectors, max(values[-1], np.finfo(float).tiny)
        scale = (np.maximum(values / size, EPS) + penalties / size) ** -0.5
        is_single_precision = penalties.any() and size > MIN_SINGLE_PRECISION_CURVATURE
        basis = design.single_precision_basis if is_single_precision else design.basis
        relative_weights, penalties = weights[:, None] / size, penalties / size
        multiply = self.family.create_hessian_product(variances, relative_weights, basis.dtype)

        def multiply_hessian(vector: Array) -> Array:
            direction = scale * vector.reshape(scale.shape) @ vectors.T
            curvature = multiply(multiply_column_major(basis, direction.astype(basis.dtype)))
            return np.ravel(scale * ((basis.T @ curvature + penalties * direction) @ vectors))

        hessian = LinearOperator((scale.size, scale.size), multiply_hessian, dtype=float)
        right_side = -(scale * (gradient / size @ vectors)).ravel()
        norm = np.linalg.norm(right_side) or 1  # factored out, to stay within float32's range
        solution, _ = cg(hessian, right_side / norm, rtol=tolerance, maxiter=MAX_CG_ITERATIONS)
        return norm * scale * solution.reshape(scale.shape) @ vectors.T


def multiply_column_major(basis: Any, coordinates: Array) -> Array:
    """Return the product in the memory order in which numpy sums over the classes fastest."""
    if isinstance(basis, np.ndarray):
        return (coordinates.T @ basis.T).T
    return np.asfortranarray(basis @ coordinates)


def assemble_hessian(basis: Array, penalties: Array, hessians: Array) -> Array:
    """Return Σ Wᵢ ⊗ zᵢzᵢᵀ + D, for `hessians` Wᵢ of shape (n, k, k)."""
    rank, k = basis.shape[1], hessians.shape[1]
    blocks = np.empty((k, rank, k, rank))
    for a, b in combinations_with_replacement(range(k), 2):
        blocks[a, :, b] = blocks[b, :, a] = (basis.T * hessians[:, a, b]) @ basis
    return blocks.reshape(k * rank, k * rank) + np.diag(np.tile(penalties, k))


def solve_glm_path(
    x: Array,
    labels: np.ndarray,
    logit_count: int,
    taus: Array,
    *,
    fit_intercept: bool,
    column_epsilon: Values = EPS,
    tolerance: float = 1e-10,
    max_iterations: int = 200,
) -> tuple[Array, Array, np.ndarray]:
    """Fit a logistic or softmax regression at each τ, each from the fit at the next larger one.

    Return the coefficients (taus, logits, p), the intercepts and the iteration counts. A fit stops
    once a further step would gain a fraction `tolerance`². With `fit_intercept`, every class
    must occur in `labels`. At τ = 0 the coefficients have minimum norm.
    """
    weights, epsilon = np.full(len(x), 1 / len(x)), EPS if taus.min() > 0 else column_epsilon
    # Without a decomposition, CG takes under √(trace/τ) steps. One costs about min(n, p) of them.
    decompose = len(taus) * np.linalg.norm(x) >= min(x.shape) * np.sqrt(len(x) * taus.min())
    options: dict = {"fit_intercept": fit_intercept, "column_epsilon": epsilon}
    design = Design(x, weights, decompose=decompose, **options)
    solver = GlmSolver(design, *create_class_targets(labels, logit_count))
    # The last step is taken, and converges superlinearly: a gain of ε leaves about ε^1.5.
    limits = max(tolerance ** (2 / 1.5), FULL_TOLERANCE), max_iterations
    fits: dict[float, Array] = {}
    iterations, shape = np.zeros(len(taus), int), (len(taus), logit_count)
    for tau in track_progress(np.unique(taus)[::-1].tolist(), "penalties"):
        start = interpolate_start(fits, tau)
        fits[tau], iterations[taus == tau] = solver.minimise(tau, weights, start, *limits)
    coefficients, intercepts = design.compute_coefficients(np.hstack([fits[tau] for tau in taus]))
    return coefficients.reshape(*shape, -1), intercepts.reshape(shape), iterations


def interpolate_start(fits: dict[float, Array], tau: float) -> Array | None:
    """Return a start for `tau` on the line, in log τ, through the two nearest of `fits`."""
    known = [other for other in fits if 0 < other < np.inf]
    if not (known and 0 < tau < np.inf):
        return fits[min(known)] if known else None
    known.sort(key=lambda other: abs(np.log(other) - np.log(tau)))
    near, far = known[0], known[:2][-1]
    fraction = np.clip(np.log(tau / near) / (np.log(near / far) or 1), -1, 1)
    return fits[near] + fraction * (fits[near] - fits[far])
