"""The terms into which the paper splits the error θ* − θ̂."""

from dataclasses import field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from overparam._checks import EPS, Array, Values
from overparam._memory import check_memory
from overparam._progress import track_progress
from overparam.display import Result
from overparam.estimation.ridge import solve_ridge_path
from overparam.likelihood._inputs import Data, check_finite, create_rng, to_numpy
from overparam.likelihood._inputs.checks import as_penalties, reshape_like
from overparam.likelihood.fitting import Start, get_initial_parameters, minimise_objective
from overparam.likelihood.matrices import exact, gram
from overparam.likelihood.models import BoundModel, Likelihood, Penalty, bind_model, check_model

MAX_CONDITION = 1e13  # of F̂ + τ at a unit diagonal, which leaves 3 digits in its inverse
NULL_SPACE_TOLERANCE = 1e-6  # a smaller relative image of F's null space is round-off


class ErrorTerms(Result, eq=False):
    """Equations (4) and (7) on one sample (chapters 1 and 5).

    Capitals are vectors and matrices: θ* − θ̂ = V + B = V0 (V1 + V2 + B0). Small letters are their
    sizes. Given several penalties, each field has tau's shape in front.

    Attributes
    ----------
    risk, variance, bias : float
        The squared Fisher norms of θ* − θ̂, V and B.
    v0 : float
        The operator norm ‖F^½ V₀ F^−½‖ of Lemma 3.
    v1, v2, b0 : float
        The squared Fisher norms of V1, V2 and B0.
    v11, v12 : float
        The parts of v1 from each sample with itself, and from pairs of different samples.
    trace : float
        tr F(F̂ + τ)⁻¹/n, which bounds v11 in Lemma 5.
    theta, error : array
        θ̂, and θ* − θ̂.
    V, B : array
        The parts of the error that are due to the noise and to the penalty.
    R : array
        The remainder of Taylor's expansion of the gradient.
    V0, V1, V2, B0 : array
        The matrix and the three vectors of (7).

    Examples
    --------
    >>> from overparam.likelihood import linear
    >>> problem = linear(3)
    >>> terms = error_terms(problem.model, problem.sample(10), tau=0.1)
    >>> terms.V0.shape, bool(np.allclose(terms.V + terms.B, terms.error))
    ((3, 3), True)
    """

    risk: Values
    variance: Values
    bias: Values
    v0: Values
    v1: Values
    v11: Values
    v12: Values
    v2: Values
    b0: Values
    trace: Values
    theta: Array = field(repr=False)
    error: Array = field(repr=False)
    V: Array = field(repr=False)
    B: Array = field(repr=False)
    R: Array = field(repr=False)
    V0: Array = field(repr=False)
    V1: Array = field(repr=False)
    V2: Array = field(repr=False)
    B0: Array = field(repr=False)

    def _list_rows(self) -> list[tuple[str, Any]]:
        floor = EPS * self.risk  # a linear model's R is zero, and is computed as round-off
        return [
            (name, np.where(abs(value) > floor, value, 0.0)) for name, value in super()._list_rows()
        ]


def compute_influences(scores: Tensor, penalty: Penalty, tau: float) -> Tensor:
    """Return the rows uᵢ = (F̂ + τP)⁻¹Jᵢ/n, whose sum is −V₁. QR avoids squaring the scores."""
    n, p = scores.shape
    if n <= p and penalty.mask.all():  # uᵢ is the ridge fit to the i-th unit vector
        arguments = to_numpy(scores), np.eye(n), np.array([n * tau])
        return scores.new_tensor(solve_ridge_path(*arguments, fit_intercept=False)[0][0])
    q, r = torch.linalg.qr(torch.cat([scores, (n * tau) ** 0.5 * penalty.to_matrix()]))
    return check_finite("scores", torch.linalg.solve_triangular(r, q[:n].T, upper=True).T)


def sum_pairs(rows: Tensor, images: Tensor) -> tuple[float, float]:
    """Return the sums of uᵢ·vⱼ over i = j and over i ≠ j, for the `rows` u and `images` v."""
    diagonal = (rows * images).sum().item()
    return diagonal, rows.sum(0).dot(images.sum(0)).item() - diagonal


def _compute_operator_norm(matrix: Tensor, fisher: Tensor) -> float:
    """Return sup ‖Av‖_F / ‖v‖_F, which is infinite unless A preserves the null space of F."""
    scales, values, vectors = exact.decompose_equilibrated(fisher)
    roots = values.clamp(min=0).sqrt()
    image = roots[:, None] * (vectors.T @ (scales[:, None] * matrix / scales) @ vectors)
    if image[:, roots == 0].norm() > NULL_SPACE_TOLERANCE * image.norm():
        return np.inf
    image = check_finite("derivatives", image / roots.where(roots > 0, np.inf))
    return torch.linalg.eigvalsh(gram.multiply_columns(image))[-1].sqrt().item()


def _compute_scores_and_fisher(
    model: BoundModel, x: Tensor, y: Tensor, fisher: Array | None, seed: int
) -> tuple[Tensor, Tensor]:
    """Return the scores at θ*, and F as given or else on the sample's own x."""
    J, rng = check_finite("scores", model.compute_scores(model.theta, x, y)), create_rng(seed)
    if fisher is None:
        return J, gram.compute_fisher(model, x, None, rng)
    return J, exact.as_fisher_matrix(model, fisher)


def cross_term(
    model: Likelihood, data: Data, *, tau: ArrayLike, fisher: Array | None = None, seed: int = 0
) -> Values:
    """The paper's cross term (15), a sum over the pairs i < j (chapter 9).

        Σ_{i<j} JᵢᵀSJⱼ/n²,    S = (F̂ + τ)⁻¹F(F̂ + τ)⁻¹.

    Assumption 4's off-diagonal sum (5) takes each pair in both orders, so it is twice this.

    Parameters
    ----------
    model, data, fisher, seed
        As for `error_terms`.
    tau : float or array
        The penalty, which must be positive.

    Returns
    -------
    float or array
        The sum, for each penalty.

    Examples
    --------
    >>> from overparam.likelihood import Regression
    >>> model = Regression(torch.nn.Linear(1, 1, bias=False), sigma=1.0).at([0])
    >>> round(cross_term(model, ([1, 1], [1, 1]), tau=1.0), 12)
    0.0625
    """
    if not (taus := as_penalties(tau)).all():
        raise ValueError("tau must be greater than 0")
    bound, x, y = bind_model(model, data)
    J, F = _compute_scores_and_fisher(bound, x, y, fisher, seed)
    influences = (compute_influences(J, bound.penalty, tau) for tau in taus.flat)
    return reshape_like([sum_pairs(u, u @ F)[1] / 2 for u in influences], taus)


def error_terms(
    model: Likelihood,
    data: Data,
    *,
    tau: ArrayLike,
    fisher: Array | None = None,
    start: Start = "current",
    seed: int = 0,
) -> ErrorTerms:
    """The terms of equation (7), measured on one sample (chapters 1 and 5).

    With H = ∇²Mₙ(θ*) and the remainder R = ∇Mₙ(θ̂) − ∇Mₙ(θ*) − H(θ̂ − θ*),

        θ* − θ̂ = V₀(V₁ + V₂ + B₀),    V₀ = (H + τ)⁻¹(F̂ + τ),
        V₁ = (F̂ + τ)⁻¹∇Mₙ(θ*),    V₂ = (F̂ + τ)⁻¹R,    B₀ = (F̂ + τ)⁻¹τθ*.

    Here τ omits an unpenalised intercept, as `fit` does. Where θ̂ lies at a kink, as of a ReLU,
    ∇Mₙ(θ̂) is the subgradient −τθ̂ that makes it a minimum.

    Parameters
    ----------
    model : Likelihood
        The model, whose parameters are θ*.
    data : (x, y) or DataLoader
        The sample.
    tau : float or array
        The penalty.
    fisher : array, optional
        The population's F, which gives the norms. By default it is that of the sample's own x.
    start : str or array
        Where the fit begins, as in `fit`.
    seed : int
        Random seed for a random start, and for an F that has to be sampled.

    Returns
    -------
    ErrorTerms
        Each term, and its size.

    Examples
    --------
    >>> from overparam.likelihood import linear
    >>> problem = linear(5)
    >>> terms = error_terms(problem.model, problem.sample(20), tau=0.1, fisher=problem.fisher)
    >>> bool(abs(terms.V0 @ (terms.V1 + terms.V2 + terms.B0) - terms.error).max() < 1e-12)
    True
    """
    check_model(model)
    taus = as_penalties(tau)
    check_memory("the matrices of (7)", (taus.size + 2, model.p, model.p), model.device)
    bound, x, y = bind_model(model, data)
    J, F = _compute_scores_and_fisher(bound, x, y, fisher, seed)
    n, P, H = len(x), bound.penalty.to_matrix(), gram.compute_hessian(bound, x, y)
    empirical, gradient = gram.multiply_columns(J) / n, -J.mean(0)
    initial = get_initial_parameters(bound, start, create_rng(seed))

    def compute_terms(tau: float) -> list[Any]:
        penalised = check_finite("scores", empirical + tau * P)
        factor, is_singular = torch.linalg.cholesky_ex(penalised)
        resolvent = factor if is_singular else torch.cholesky_inverse(factor)
        if is_singular or not (resolvent * penalised).diagonal().max() < MAX_CONDITION:
            raise ValueError(f"tau must be {'larger' if tau else 'positive'}: F̂ + τ is singular")
        [theta], _, is_stationary = minimise_objective(bound, x, y, np.array([tau]), initial)
        error = bound.theta - theta
        at_fit = bound.evaluate_loss(theta, x, y)[1] if np.all(is_stationary) else -tau * P @ theta
        R = at_fit - gradient + H @ error
        sources = torch.stack([gradient, R, tau * P @ bound.theta])
        solved, is_singular = torch.linalg.solve_ex(H + tau * P, torch.cat([sources, penalised]).T)
        if is_singular:
            raise ValueError(f"tau={tau:g} leaves ∇²Mₙ + τ singular, and (7) inverts it")
        V, B, V0 = solved[:, 0] + solved[:, 1], solved[:, 2], solved[:, 3:]
        V1, V2, B0 = sources @ resolvent
        risk, variance, bias, v1, v2, b0 = (v @ F @ v for v in (error, V, B, V1, V2, B0))
        v11, v12 = sum_pairs(influences := J @ resolvent / n, influences @ F)
        v0, trace = _compute_operator_norm(V0, F), (resolvent * F).sum() / n
        sizes = map(float, (risk, variance, bias, v0, v1, v11, v12, v2, b0, trace))
        return [*sizes, *map(to_numpy, (theta, error, V, B, R, V0, V1, V2, B0))]

    path = map(compute_terms, track_progress(taus.ravel().tolist(), "penalty"))
    return ErrorTerms(*(reshape_like(values, taus) for values in zip(*path, strict=True)))
