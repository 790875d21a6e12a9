"""A model linearised in θ: its risk by the ridge formula, and its distance from the model.

The formula needs the eigenvalues of the Gauss–Newton matrix BᵀB in its penalised directions, and θ*
along their eigenvectors. An unpenalised intercept fits whatever it can, so its columns are
projected out of the Jacobian B first. For a linear regression that centres x.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from overparam._checks import Array, Values
from overparam.estimation import linalg
from overparam.likelihood._autodiff.derivatives import LinearMap
from overparam.likelihood._inputs import create_rng, draw_normal, to_numpy
from overparam.likelihood.matrices import exact, gram
from overparam.likelihood.models import BoundNetwork
from overparam.likelihood.sampling import Population
from overparam.theory import Spectrum, optimal_tau, ridge_risk, stieltjes

MAX_EXACT_SOFTMAX_SIZE = 1000  # above this, refits check a Kronecker approximation instead
TAU_MARGIN = 1e4  # a τ this far outside the spectrum acts as 0 or as infinity
# A larger signal-to-noise ratio in a direction changes no best τ, unless its risk is to overflow.
MAX_SIGNAL_RATIO, OVERFLOW_SIGNAL_RATIO = 1e20, 1e36
ERROR_DRAW_COUNT, MAX_ERROR_SAMPLES = 8, 512  # on which the linearisation error is measured
REMAINDER_ROUND_OFF = 1e-9  # a smaller relative remainder is reported as zero


class Linearisation:
    """Ridge regression on the gradients ∇g(x), with r observations for each sample.

    `values` are the positive eigenvalues, `coordinates` are θ* along their eigenvectors, and
    `to_parameters` maps rows of coordinates back. The q unpenalised intercepts use q observations,
    which leaves m = n − q/r samples for the rest.
    """

    def __init__(
        self, model: BoundNetwork, values: Tensor, coordinates: Tensor, to_parameters: LinearMap
    ) -> None:
        self.model, self.values, self.coordinates = model, values, coordinates
        self.r, self.q = model.factor_rank, len(model.penalty.unpenalised_basis)
        self.to_parameters, self.scale = to_parameters, self.r * model.information**2
        values, order = values.sort(descending=True, stable=True)
        squares, nullity = coordinates[order] ** 2, model.p - self.q - len(values)
        null_signal = (model.penalty.project(model.theta).square().sum() - squares.sum()).item()
        signal = np.append(to_numpy(squares), [max(null_signal, 0) / max(nullity, 1)] * nullity)
        self.signal = signal / (self.r * model.information)
        self.spectrum = Spectrum(np.pad(to_numpy(values), (0, nullity)), exact=True)

    def count_samples(self, n: Values) -> Values:
        """Return m."""
        return n - self.q / self.r

    def compute_gamma(self, n: Values) -> Values:
        """Return the number of penalised directions for each remaining observation."""
        return len(self.signal) / (self.count_samples(n) * self.r)

    def compute_risk(self, n: Values, tau: Values) -> Array:
        """Return the bias and the variance, along the first axis."""
        ratio, gamma = n / self.count_samples(n), self.compute_gamma(n)
        risk = ridge_risk(self.spectrum, gamma=gamma, tau=tau * ratio, signal=self.signal)
        return self.scale * np.array([risk.bias * ratio, risk.variance * ratio + (ratio - 1)])

    def compute_best_tau(self, n: Values) -> Array:
        """Return the τ of minimum risk, which may be 0 or infinite."""
        ratios = self.spectrum.eigenvalues * self.signal
        excess = (ratios / MAX_SIGNAL_RATIO).clip(1) if ratios.max() < OVERFLOW_SIGNAL_RATIO else 1
        best = optimal_tau(self.spectrum, gamma=self.compute_gamma(n), signal=self.signal / excess)
        return np.asarray(best * self.count_samples(n) / n)

    def clip_tau(self, tau: Values) -> float:
        """Return a positive, finite penalty that has the same effect as `tau`."""
        low, high = map(float, self.values.aminmax())
        return float(np.clip(tau, low / TAU_MARGIN, high * TAU_MARGIN))

    def measure_error(self, x: Tensor, n: float, tau: float, seed: int) -> tuple[float, float]:
        """Return the `nonlinearity` and the `distortion` of `PredictedRisk`.

        Along an eigenvector, the fit is distributed as (sθ* + √s·noise·Z)/(s + κ), for Z ~ N(0, 1).
        """
        if (model := self.model).is_quadratic:
            return 0.0, 1.0
        s, x, intercepts = self.values, x[:MAX_ERROR_SAMPLES], model.penalty.unpenalised_basis
        noise = np.sqrt(model.information * (1 + self.compute_risk(n, tau).sum() / self.scale) / n)
        tau = self.clip_tau(tau * n / self.count_samples(n))
        kappa = tau * (1 + float(stieltjes(self.spectrum, gamma=self.compute_gamma(n), tau=tau)))
        # The sign of an eigenvector is arbitrary, so each draw takes that of θ*'s coordinate.
        draws = draw_normal((ERROR_DRAW_COUNT, len(s)), create_rng(seed, 4), s)
        fits = s * self.coordinates + noise * draws * s.sqrt().copysign(self.coordinates)
        errors = self.to_parameters(fits / (s + kappa)) - model.theta

        true = model.predict_outputs(model.theta, x)
        factor = model.loss.compute_hessian_factor(true)
        steps = torch.cat([errors, intercepts])
        changes = _whiten_changes(model.compute_jvp(model.theta, x, steps), factor)
        tangents, columns = changes.tensor_split([ERROR_DRAW_COUNT])
        shifts = tangents @ torch.linalg.pinv(columns)  # which the intercepts absorb
        thetas, tangents = model.theta + errors - shifts @ intercepts, tangents - shifts @ columns
        outputs = torch.stack([model.predict_outputs(theta, x) for theta in thetas])
        if (norm := tangents.norm()) == 0:
            return 0.0, 1.0
        remainder = _whiten_changes(outputs - true, factor).dist(tangents) / norm
        divergence = model.loss.compute_divergence(true, outputs).sum() / model.information
        # NaN shows that errors of this size are infinite, or overflow the module.
        results = torch.stack([remainder, divergence / norm**2]).nan_to_num(np.inf, np.inf).tolist()
        return 0.0 if model.is_linear or remainder < REMAINDER_ROUND_OFF else results[0], results[1]


def _whiten_changes(changes: Tensor, factor: Tensor) -> Tensor:
    """Return the rows Bδ√n, from the changes (steps, n, k) that the steps δ make in the outputs."""
    return torch.einsum("snk,nkr->snr", changes, factor).flatten(1)


def project_out(matrix: Tensor, columns: Tensor) -> Tensor:
    """Return `matrix` minus its projection on `columns`. A second pass removes the round-off."""
    basis = torch.linalg.qr(columns)[0]
    for _ in range(2 if columns.numel() else 0):
        matrix = matrix.addmm(basis, basis.T @ matrix, alpha=-1)
    return matrix


def _compute_positive_pairs(matrix: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenpairs above the round-off of `scale`, the matrix's size before projection."""
    values, vectors = torch.linalg.eigh(matrix)
    first = int((exact.remove_round_off(values, scale) <= 0).sum())
    return values[first:], vectors[:, first:]


def _decompose_factor(model: BoundNetwork, B: Tensor, penalised: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenpairs of AᵀA, ascending like `eigh`, for the `penalised` part A of B."""
    svd = linalg.compute_svd(to_numpy(penalised), exact.estimate_factor_error(model, B))
    vectors = B.new_tensor(linalg.multiply_factors(*svd.right_factors))
    return B.new_tensor(svd.values**2).flip(0), vectors.flip(1)


def _linearise_layer(model: BoundNetwork, x: Tensor) -> Linearisation:
    """Decompose a linear layer's matrix as (the loss's mean Hessian) ⊗ (weighted moments of x).

    That is exact for a regression or for two classes, and approximate for more.
    """
    factor = model.loss.compute_hessian_factor(model.predict_outputs(model.theta, x))
    mean_hessian = torch.einsum("nkr,nlr->kl", factor, factor) / len(x)
    outer_values, axes = _compute_positive_pairs(mean_hessian, mean_hessian.max())
    norms, mask = factor.norm(dim=(1, 2)) + 1e-150, model.unpack_weights(model.penalty.mask)[0]
    B = model.get_design_matrix(x) * (norms / norms.norm())[:, None]
    values, vectors = _decompose_factor(model, B, project_out(B * mask, B[:, mask == 0]))
    coordinates = axes.T @ model.unpack_weights(model.theta) @ vectors

    def to_parameters(rows: Tensor) -> Tensor:
        return model.pack_weights(axes @ rows.unflatten(1, coordinates.shape) @ vectors.T)

    return Linearisation(model, outer_values.kron(values), coordinates.flatten(), to_parameters)


def _linearise_sample(model: BoundNetwork, x: Tensor, matrix: Tensor | None) -> Linearisation:
    """Return the linearisation on x, given its `matrix` from `compute_gram`, which is modified."""
    mask, intercepts, rho = model.penalty.mask, model.penalty.unpenalised_basis, model.information
    if matrix is None:
        B = gram.compute_factor(model, x, None, create_rng(0))
        values, V = _decompose_factor(model, B, project_out(B * mask, B @ intercepts.T))
    elif len(matrix) == model.p:  # the projection leaves the Schur complement
        scale, rows = matrix.max(), intercepts @ matrix
        matrix.addmm_(rows.T, torch.linalg.pinv(rows @ intercepts.T) @ rows, alpha=-1)
        values, V = _compute_positive_pairs(matrix, scale)
    else:
        return _linearise_wide(model, x, matrix.div_(rho))
    return Linearisation(model, values / rho, mask * model.theta @ V, lambda rows: rows @ V.T)


def _linearise_wide(model: BoundNetwork, x: Tensor, matrix: Tensor) -> Linearisation:
    """With B = Cᵀ∇g and `matrix` BBᵀ = US²Uᵀ, the eigenvectors are BᵀU/S, and are not formed."""
    C = model.loss.compute_hessian_factor(model.predict_outputs(model.theta, x)) / len(x) ** 0.5
    steps = torch.cat([model.theta[None] * model.penalty.mask, model.penalty.unpenalised_basis])
    images = _whiten_changes(model.compute_jvp(model.theta, x, steps), C)
    projected = project_out(project_out(matrix, images[1:].T).T, images[1:].T)
    values, vectors = _compute_positive_pairs(projected, matrix.trace())

    def to_parameters(rows: Tensor) -> Tensor:
        weights = (rows / values.sqrt() @ vectors.T).view(len(rows), len(x), 1, -1)
        return model.compute_vjp(model.theta, x, (C * weights).sum(3))

    return Linearisation(model, values, images[0] @ vectors / values.sqrt(), to_parameters)


def linearise_model(
    model: BoundNetwork, population: Population, seed: int, is_exact: bool
) -> tuple[Tensor, list[Linearisation]]:
    """Return inputs x, and the linearisations on all of x and, unless F is known, on each half.

    Unless `is_exact`, those of a large softmax regression are approximate.
    """
    if (diagonal := exact.compute_exact_diagonal(population)) is not None:
        indices = (diagonal * model.penalty.mask).nonzero()[:, 0]
        scatter = partial(diagonal.new_zeros(ERROR_DRAW_COUNT, model.p).index_copy, 1, indices)
        values = diagonal[indices] / model.information
        return population.x, [Linearisation(model, values, model.theta[indices], scatter)]
    if population.distribution and not model.is_linear:  # before 20p inputs are drawn
        gram.check_matrix_memory(model, model.p)
    if len(x := exact.draw_reference_inputs(population, create_rng(seed))) < 2:
        raise ValueError("data must have at least two samples")
    parts, rank = [x, *x.tensor_split([len(x) // 2])], model.factor_rank
    is_large = min(model.p, len(x) * rank) > MAX_EXACT_SOFTMAX_SIZE and not is_exact
    if model.is_linear and (model.is_quadratic or rank == 1 or is_large):
        return x, [_linearise_layer(model, part) for part in parts]
    first, second = (exact.compute_gram(model, part, None, create_rng(0)) for part in parts[1:])
    if first is not None and second is not None and len(first) == model.p:  # F is their mean
        whole: Tensor | None = first.lerp(second, len(parts[2]) / len(x))
    else:
        whole = exact.compute_gram(model, x, None, create_rng(0))
    return x, [*map(partial(_linearise_sample, model), parts, (whole, first, second))]
