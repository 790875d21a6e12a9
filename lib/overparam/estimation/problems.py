"""A model on a sample, in the form that cross-validation and the penalty search need."""

from abc import ABC, abstractmethod
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from sklearn.utils import gen_batches

from overparam._checks import Array
from overparam.estimation import glm
from overparam.estimation.design import Design
from overparam.estimation.families import Family, Normal
from overparam.estimation.leave_one_out import approximate_newton_step
from overparam.estimation.sample import Sample

# Past these, a k × k Hessian for each sample costs more than refitting on folds.
MAX_STEP_OUTPUTS, MAX_STEP_ELEMENTS = 31, 2e7
NEGLIGIBLE_PENALTY = 1e-30  # times the smallest eigenvalue, it gives the minimum-norm limit
BOUND_TAIL_PROBABILITY = 0.01  # of the upper confidence bound on ridge regression's loss
GRID_MARGIN_DECADES = (-4, 3)  # from the ends of the spectrum, past which the fit hardly changes
GRID_BATCH_ELEMENTS = 2**22


class Problem(ABC):
    """A model that can be fitted to any weighting of `sample`, and scored on all of it."""

    fold_count = 5
    refinement_count = 1  # parabolic steps of the penalty search
    supports_leave_one_out = False
    max_dof = 0  # the degrees of freedom at τ = 0, without the intercepts, or 0 if they are unknown
    initial_tau: float  # where the penalty search starts
    sample: Sample
    family: Family

    @abstractmethod
    def fit_parameters(self, tau: float, weights: Array, start: Any, tolerance: float) -> Array:
        """Return the minimiser for these sample weights, which sum to 1."""

    @abstractmethod
    def compute_outputs(self, parameters: Array) -> Array:
        """Return η for every sample."""

    def compute_losses(self, parameters: Array) -> Array:
        return self.family.compute_score(self.compute_outputs(parameters), self.sample.y)

    def compute_bound_factor(self, tau: Any) -> Any:
        """Return the ratio of the χ² upper bound to the left-out loss, where it is known."""
        return 1.0

    def export_fit(self, parameters: Array) -> Any:
        """Return the fit in the form that its task predicts with."""
        return parameters

    def compute_variance_inflation(self, tau: float) -> float:
        """Return the factor by which the fit's own variance raises the loss, where it is known."""
        return 1.0


class GlmProblem(glm.GlmSolver, Problem):
    """A generalised linear model. Its parameters are the coordinates c of `design`."""

    refinement_count = 3

    def __init__(self, sample: Sample, family: Family, design: Design) -> None:
        super().__init__(design, family, sample.y, sample.offset)
        self.sample, (n, k) = sample, sample.y.shape
        self.max_dof = design.is_orthonormal * len(design.eigenvalues) * self.output_basis.shape[1]
        is_small = k <= MAX_STEP_OUTPUTS and n * k**2 <= MAX_STEP_ELEMENTS
        if design.is_orthonormal and (is_small or isinstance(family, Normal)):
            self.fold_count, self.supports_leave_one_out = 10, sample.group_count == n

    @cached_property
    def initial_tau(self) -> float:  # type: ignore[override]
        """The best penalty for the quadratic approximation at the intercept-only fit."""
        if not len(eigenvalues := self.design.eigenvalues):
            return np.inf
        sample = copy(self.sample)
        outputs = self.compute_outputs(self.fit_intercepts(sample.weights))
        sample.y, variances = self.family.compute_derivatives(outputs, sample.y)
        curvature = self.family.average_hessians(variances, sample.weights).diagonal().mean()
        if not self.design.is_orthonormal:  # the best penalty at a signal-to-noise ratio of 1
            return curvature * eigenvalues.sum() / self.design.n
        tau = RidgeProblem(sample, Normal(), self.design).initial_tau
        return float(curvature * np.clip(tau, eigenvalues[-1] / 100, eigenvalues[0] * 10))

    def fit_parameters(self, tau: float, weights: Array, start: Any, tolerance: float) -> Array:
        if not tau and np.count_nonzero(weights) < self.design.basis.shape[1]:
            raise glm.NoEstimatorError(glm.NO_ESTIMATOR_MESSAGE)
        return self.minimise(tau, weights, start, tolerance)[0]

    def compute_dof(self, outputs: Array, tau: float) -> float:
        """Return Σ s/(s + τ), over the eigenvalues s of the Hessian with each W set to the mean."""
        variances = self.family.compute_derivatives(outputs, self.y)[1]
        curvatures = np.linalg.eigvalsh(
            self.family.average_hessians(variances, self.sample.weights)
        )
        values = np.outer(
            curvatures[-self.output_basis.shape[1] :].clip(0), self.design.eigenvalues
        )
        return float((values / (values + tau)).sum())

    def export_fit(self, parameters: Array) -> Any:
        return self.design.compute_coefficients(parameters)

    def predict_left_out(self, outputs: Array, tau: float) -> Array:
        """Return each sample's `outputs` after one Newton step without it."""
        gradient, variances = self.family.compute_derivatives(outputs, self.y)
        hessians, basis = self.compute_sample_hessians(variances), self.output_basis
        penalties = self.design.compute_penalties(tau)
        step = approximate_newton_step(self.design, penalties, gradient @ basis, hessians)
        return outputs + step @ basis.T


class RidgeProblem(GlmProblem):
    """Least squares on an orthonormal design, where the fit and leave-one-out are exact."""

    def __init__(self, sample: Sample, family: Family, design: Design) -> None:
        super().__init__(sample, family, design)
        self.smallest_tau = NEGLIGIBLE_PENALTY * design.eigenvalues.min(initial=1)
        self.projections = (sample.weights * sample.y.T) @ design.basis
        self.unexplained = sample.y.T - self.projections @ design.basis.T

    def compute_shrinkage(self, tau: Any) -> Array:
        """Return s = d/(1 + d), the fraction of each coordinate that the penalty removes."""
        penalties = self.design.compute_penalties(np.maximum(tau, self.smallest_tau))
        return penalties / (1 + penalties)

    def compute_residual_dof(self, tau: Any) -> Any:
        """Return ν = n − df₂ = (Σ s)²/Σ s², with s = 1 for directions outside the span of x."""
        shrinkage = self.compute_shrinkage(tau)
        outside_count = self.design.n - len(shrinkage)
        return (outside_count + shrinkage.sum(0)) ** 2 / (outside_count + (shrinkage**2).sum(0))

    def compute_bound_factor(self, tau: Any) -> Any:
        """Return ν/χ²_ν(0.01), which is large where the loss rests on few directions."""
        dof = self.compute_residual_dof(tau)
        return dof / special.chdtri(dof, 1 - BOUND_TAIL_PROBABILITY)

    def compute_variance_inflation(self, tau: float) -> float:
        return self.design.n / self.compute_residual_dof(tau)

    def compute_residuals(self, taus: Any) -> Array:
        """Return the exact left-out residuals (yᵢ − ηᵢ)/(1 − Hᵢ), of shape (τ, outputs, n).

        y − η and 1 − H are what least squares leaves, plus what the penalty removes. As sums, they
        avoid cancellation when the fit almost interpolates.
        """
        design, shrinkage = self.design, self.compute_shrinkage(taus).T
        residuals = np.tensordot(shrinkage[:, None] * self.projections, design.basis.T, 1)
        residuals += self.unexplained * (design.leverage_complement > 0)
        residuals /= (design.leverage_complement + shrinkage @ design.leverage_terms.T)[:, None]
        return residuals

    def compute_mean_losses(self, taus: Array) -> Array:
        """Return the leave-one-out loss at each of `taus`."""
        batches = gen_batches(len(taus), 1 + GRID_BATCH_ELEMENTS // self.y.size)
        residuals = (self.compute_residuals(taus[batch]) for batch in batches)
        return np.concatenate([(batch**2 @ self.sample.weights).mean(1) for batch in residuals])

    def create_tau_grid(self, points_per_decade: int) -> Array:
        """Return 0, penalties from far below the spectrum to far above it, and ∞."""
        ends = self.design.eigenvalues[[-1, 0]] if len(self.design.eigenvalues) else [1, 1]
        low, high = np.log10(ends) + GRID_MARGIN_DECADES
        return np.concatenate([[0], 10 ** np.arange(low, high, 1 / points_per_decade), [np.inf]])

    @cached_property
    def initial_tau(self) -> float:  # type: ignore[override]
        """The best of a coarse grid. ∞ wins if it is worse only by rounding error."""
        taus = self.create_tau_grid(2)[1:]
        bounds = self.compute_mean_losses(taus) * self.compute_bound_factor(taus)
        return np.inf if bounds[-1] <= bounds.min() * (1 + 1e-9) else float(taus[bounds.argmin()])

    def fit_parameters(self, tau: float, weights: Array, start: Any, tolerance: float) -> Array:
        if weights is not self.sample.weights or tau == np.inf:
            return super().fit_parameters(tau, weights, start, tolerance)
        return (self.projections / (1 + self.design.compute_penalties(tau))).T

    def predict_left_out(self, outputs: Array, tau: float) -> Array:
        return self.y - self.compute_residuals([tau])[0].T
