"""The exact limiting risk of penalised M-estimation, for Gaussian covariates of any covariance.

Let ψ be the derivative of the loss, and q the squared error in the norm of Cov(x). An observation
that was left out of the fit has the residual ε + √q G, with G standard normal. Its fitted residual
is the proximal map of that: η + vψ(η) = ε + √q G. With A = E[ψ′/(1 + vψ′)] and κ = τ/A,

    vA = γ d₁(κ),    q = γ d₂(κ) E[ψ²]/A² + κ² Σⱼ sⱼθⱼ²/(sⱼ + κ)².

So the loss enters through two means, and the spectrum through the sums of ridge regression.
"""

from functools import partial
from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike

from overparam._checks import Array, Values, as_choice, as_float, broadcast_arguments, unwrap_scalar
from overparam.display import Result
from overparam.theory._arguments import Fisher, Signal, as_ratio, as_tau
from overparam.theory._numerics import quadrature, roots
from overparam.theory.noise import SCALE_LIMITS, Noise
from overparam.theory.ridge import solve_ridge
from overparam.theory.spectrum import Spectrum

CACHE_BLOCK_SIZE = 2**15  # about the points × components × nodes that are solved together
DEFAULT_DELTA = 1.345  # 95% efficient for standard normal noise
SERIES_THRESHOLD = 1e-4  # below it, the closed form of Huber's E[ψ²] loses half its digits


class RobustRisk(Result):
    """The limit of ‖θ̂ − θ*‖² in two norms, which differ by the noise's information (chapter 10).

    Attributes
    ----------
    total : float or ndarray
        The risk in the Fisher norm.
    squared_error : float or ndarray
        q, the risk in the norm of Cov(x): the mean of (θ̂ᵀx − θ*ᵀx)² over a new x.

    Examples
    --------
    >>> risk = robust_risk([1.0], gamma=0.5, tau=0.1, signal=1, noise=Noise.normal(2))
    >>> round(risk.total / risk.squared_error, 6)
    0.25
    """

    total: Values
    squared_error: Values


@np.errstate(all="ignore")  # a start that overflows does not converge, and raises there
def robust_risk(
    covariance: Spectrum | ArrayLike,
    *,
    gamma: ArrayLike,
    tau: ArrayLike,
    signal: ArrayLike,
    loss: Literal["logistic", "huber"] = "logistic",
    delta: float | None = None,
    noise: Noise | float | None = None,
) -> RobustRisk:
    """q = γd₂ E[ψ²]/A² + κ² Σⱼ sⱼθⱼ²/(sⱼ + κ)², the risk of a robust regression (chapter 10).

    The data are y = θ*ᵀx + ε, and θ̂ minimises the mean of ρ(y − θᵀx) plus τ‖θ‖²/2. The loss ρ has
    the derivative ψ, A is the curvature that an observation adds on average, and κ = τ/A.

    Parameters
    ----------
    covariance : Spectrum or array_like
        The eigenvalues of Cov(x). Those of F are `noise.information` times as large.
    gamma : float or array_like
        γ = p/n, the parameters per observation. It broadcasts with `tau`.
    tau : float or array_like
        The penalty τ ≥ 0. At 0 the fit is the minimum-norm one.
    signal : float or array_like
        ‖θ*‖² spread evenly, or its part along each eigenvalue, as in `ridge_risk`.
    loss : {"logistic", "huber"}, default "logistic"
        The first is ρ = 2 log cosh(ε/2), the likelihood of standard logistic noise. The second
        is ε²/2 up to |ε| = `delta`, and linear beyond.
    delta : float, optional
        Where Huber's loss becomes linear. The default is 1.345.
    noise : Noise or float, optional
        The distribution of ε, or the variance of a normal ε. The default is standard logistic noise
        for the logistic loss, and standard normal noise for Huber's.

    Returns
    -------
    RobustRisk
        The risk in the Fisher norm, and in the norm of Cov(x).

    Examples
    --------
    >>> round(robust_risk([3.0], gamma=0.5, tau=0, signal=1).total, 3)
    1.079
    >>> outliers = Noise([1, 10], [9, 1])
    >>> risk = robust_risk([1.0], gamma=0.2, tau=0, signal=1, loss="huber", noise=outliers)
    >>> round(risk.squared_error, 3)
    0.403
    """
    delta, noise = _validate_loss(loss, delta, noise)
    cov = Fisher(covariance, "covariance")
    theta = Signal(signal, cov)
    grid = broadcast_arguments(gamma=as_ratio("gamma", gamma), tau=as_tau(tau, cov))
    gamma, tau = np.reshape(grid, (2, -1))
    effective_gamma, one_minus_gamma, _ = parameters = np.array([*cov.scale_gamma(gamma), tau])

    # The start is a ridge regression with the loss's curvature at a typical residual. Its noise
    # variance increases with h, up to the true one for a fit that interpolates. Such a fit is the
    # same whatever the loss, so for it the start is exact.
    max_curvature, max_psi = (1, delta) if delta else (0.5, 1)
    curvature = 1 / (1 / max_curvature + noise.information**-0.5 / max_psi / 2)
    gamma_d2, one_minus_gamma_d2, shrinkage, h = solve_ridge(cov, theta, gamma, tau / curvature)
    variance = np.minimum(np.sqrt(1 + h) / noise.information, noise.variance)
    q = np.where(effective_gamma > 0, (gamma_d2 * variance + shrinkage) / one_minus_gamma_d2, 0)

    if (mask := ((tau > 0) | (one_minus_gamma > 0)) & (effective_gamma > 0)).any():
        equations = partial(_evaluate_equations, delta, noise, cov, theta)
        block_size = 4 + CACHE_BLOCK_SIZE // (noise.weights.size * (1 if delta else 32))
        start = np.array([h / curvature, q])
        solution = roots.solve_system(equations, start[:, mask], parameters[:, mask], block_size)
        solution[:, one_minus_gamma_d2[mask] * roots.MAX_CONDITION < 1] = np.nan
        roots.check_converged(solution, gamma=gamma[mask], tau=tau[mask] * cov.scale)
        q[mask] = solution[1]
    q = q.reshape(grid[0].shape)
    return RobustRisk(unwrap_scalar(noise.information * q), unwrap_scalar(q))


def _validate_loss(loss: str, delta: float | None, noise: Any) -> tuple[float | None, Noise]:
    """Return Huber's δ, or None for the logistic loss, and the distribution of the noise."""
    if not isinstance(noise, Noise | None):
        noise = Noise.normal(as_float("noise", noise, at_least=1e-59, at_most=1e59) ** 0.5)
    if as_choice("loss", loss, ("logistic", "huber")) == "huber":
        delta = as_float("delta", DEFAULT_DELTA if delta is None else delta, **SCALE_LIMITS)
        return delta, noise or Noise.normal()
    if delta is not None:
        raise ValueError('delta belongs to loss="huber"; the logistic loss has none')
    return None, noise or Noise.logistic()


def _evaluate_equations(
    delta: float | None, noise: Noise, cov: Fisher, theta: Signal, nodes: int, *variables: Array
) -> list[tuple[Array, Array]]:
    """Return the two sides of both equations. γ counts only the positive eigenvalues."""
    v, q, gamma, one_minus_gamma, tau = variables
    mixture = noise.variances[:, None] + q, noise.weights  # the distribution of ε + √q G
    if delta:
        vA, one_minus_vA, psi_squared = _compute_huber_means(v, *mixture, delta)
    else:
        vA, one_minus_vA, psi_squared = _compute_logistic_means(v, *mixture, nodes)
    A = vA / v
    kappa = tau / A
    d1, complement, d2, _ = cov.compute_sums(kappa, 2)
    shrinkage, _ = theta.compute_sums(kappa)
    # Next to γ = 1 both sides of vA = γd₁ are close to 1. So each is divided by its distance from
    # max(γ, 1), which keeps the root and improves its conditioning.
    left = one_minus_vA - np.minimum(one_minus_gamma, 0)
    right = gamma * kappa * complement + np.maximum(one_minus_gamma, 0)
    return [(vA / left, gamma * d1 / right), (q, gamma * d2 * psi_squared / A**2 + shrinkage)]


def _compute_huber_means(v: Array, variances: Array, weights: Array, delta: float) -> list[Array]:
    """Return vA, 1 − vA and E[ψ²] in closed form: ψ(η) is (ε + √q G)/(1 + v) clipped at ±δ."""
    edge = delta * (1 + v) / np.sqrt(2 * variances)
    inside, square = scipy.special.erf(edge), edge * edge
    moment = (inside * (np.pi**0.5 / 2) - edge * np.exp(-square)) / square  # √π E[ψ²; inside]/δ²
    moment = np.where(edge < SERIES_THRESHOLD, edge * (2 / 3), moment)
    A, outside = weights.dot(inside) / (1 + v), weights.dot(1.0 - inside)
    return [v * A, A + outside, delta**2 * (weights.dot(moment) / np.pi**0.5 + outside)]


def _compute_logistic_means(v: Array, variances: Array, weights: Array, count: int) -> list[Array]:
    """Return vA, 1 − vA and E[ψ²] for ψ(η) = tanh(η/2).

    The `count` nodes run over η > 0, in which ε + √q G is explicit.
    """
    sigmas = np.sqrt(variances)
    tail, width = 8 * sigmas.max(0), sigmas.min(0) / (1 + v / 2)
    end = np.fmin(tail, 2 * np.arctanh(tail / v))
    eta, rule = quadrature.create_sinh_rule(0, end, width / (1 + width), count)
    psi, curvature = np.tanh(eta / 2), v / (1 + np.cosh(eta))  # the second is vψ′
    exponents = (-0.5 / variances)[:, None] * (eta + v * psi) ** 2
    peaks = weights[:, None] * (2 / np.pi) ** 0.5 / sigmas
    rule *= np.einsum("kn,kjn->jn", peaks, np.exp(exponents, out=exponents))
    return [(rule * curvature).sum(0), rule.sum(0), (rule * psi * psi * (1 + curvature)).sum(0)]
