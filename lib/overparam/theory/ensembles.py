"""The exact limiting risk of the mean of M ridge fits, each of which has randomness of its own.

Let the members have the effective penalty κ, and write B = κ² Σⱼ sⱼθⱼ²/(sⱼ + κ)². Infinitely many
of them make ridge regression with that κ. One alone has the same form of risk, with more of each
term:

    R∞ = (B + σ²γd₂)/(1 − γd₂),    R₁ = (B + β + σ²q)/(1 − q),    q = γd₂ + δ.

Given the data the members are independent, so M of them have the risk R∞ + (R₁ − R∞)/M. Bagging
and random features differ only in κ, β and δ.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from overparam._checks import Array, Values, as_array, as_float, broadcast_arguments, unwrap_scalar
from overparam.display import Result
from overparam.theory._arguments import Fisher, Signal, as_members, as_ratio, as_tau
from overparam.theory.noise import Noise, as_variance
from overparam.theory.ridge import divide_terms, solve_fixed_point, solve_ridge
from overparam.theory.spectrum import Spectrum

ACTIVATIONS = {"relu": lambda z: np.maximum(z, 0), "tanh": np.tanh}
# The midpoint rule on |z| < 12. Its error is 1e-9 at a kink of the activation, and 2e-5 at a jump.
STEP, HALF_NODE_COUNT = 1e-4, 120_000
# A part of the variance below this fraction is round-off. It is also the floor on μ₁², which is 0
# for an even activation: the risk is continuous there, and the equations divide by μ₁².
MIN_VARIANCE_FRACTION = 1e-20
MIN_VARIANCE, MAX_OUTPUT = 1e-20, 1e10  # so that τ/μ₁² stays within double precision


class EnsembleRisk(Result):
    """The limit of ‖θ̂ − θ*‖² in the Fisher norm, split by what it comes from (chapter 7).

    The variance is that between whole repeats of the training, as in the paper's Figure 6.
    `RidgeRisk` holds the inputs fixed, so its variance corresponds to `from_noise` alone.

    Attributes
    ----------
    bias : float or ndarray
        The risk of the mean of θ̂ over all repeats. It is the same for any number of members.
    variance : float or ndarray
        The mean squared distance of θ̂ from that mean, which is the sum of the last three fields.
    total : float or ndarray
        The bias plus the variance.
    from_noise : float or ndarray
        The variance that the noise in y adds.
    from_sample : float or ndarray
        The variance, without noise and with infinitely many members, due to the draw of the inputs.
    from_weights : float or ndarray
        The variance, without noise, due to the members' own randomness: their matrices S, or the
        weights of 0 and 1 that bagging puts on the samples. It is proportional to 1/M.

    Examples
    --------
    >>> risk = random_features_risk([1.0], gamma=2, tau=0, signal=1, features=0.5)
    >>> [round(part, 3) for part in (risk.from_noise, risk.from_sample, risk.from_weights)]
    [1.0, 0.08, 0.857]
    """

    bias: Values
    variance: Values
    total: Values
    from_noise: Values
    from_sample: Values
    from_weights: Values


def random_features_risk(
    spectrum: Spectrum | ArrayLike,
    *,
    gamma: ArrayLike,
    tau: ArrayLike,
    signal: ArrayLike,
    features: ArrayLike,
    members: ArrayLike = 1,
    noise: ArrayLike | Noise = 1,
    activation: Literal["relu", "tanh"] | Callable[[Array], Array] | None = None,
) -> EnsembleRisk:
    """R∞ + (R₁ − R∞)/M, the risk of the mean of M ridge fits on random features (chapter 7).

    Each member draws a p × k matrix S of N(0, 1/k) entries, and fits û by ridge regression on xᵀS.
    The estimate θ̂ is the mean of Sû over the members. With φ = k/n, and d₁, d₂, sⱼ and θⱼ as in
    `ridge_risk`, the effective penalty κ and the two risks are given by

        τ/μ₁² = κ(1 − ν)(1 − ν/φ)
        ν = γd₁ + ω/κ
        R∞ = (B + σ²γd₂)/(1 − γd₂)
        R₁ = (B + β + σ²q)/(1 − q)
        B = κ² Σⱼ sⱼθⱼ²/(sⱼ + κ)²
        β = ℓκ Σⱼ sⱼ²θⱼ²/(sⱼ + κ)²
        q = γd₂ + ℓ(ν − γd₂)
        ℓ = (ν − γd₂)/(φ − γd₂)

    Linear features have μ₁ = 1 and ω = 0. With an `activation` f, feature j is f(xᵀwⱼ/√tr F),
    centred and multiplied by √(tr F/k), for a standard normal vector wⱼ. By Gaussian equivalence it
    acts as μ₁ times the linear feature plus independent noise. For standard normal Z,

        μ₁ = E[Zf(Z)]
        μ∗² = Var f(Z) − μ₁²
        ω = (μ∗/μ₁)² tr F/n

    The risk is then the mean squared distance of the prediction from xᵀθ*. That limit needs x to be
    Gaussian with a large effective rank (tr F)²/tr F², so that ‖x‖² is close to tr F.

    Branches that are trained jointly are one member, with M times the features and the penalty.

    Parameters
    ----------
    spectrum : Spectrum or array_like
        The eigenvalues of F = Cov(x).
    gamma : float or array_like
        γ = p/n, the inputs per observation. All but `spectrum` and `signal` broadcast together.
    tau : float or array_like
        The penalty τ ≥ 0 on each member's u. At 0 a member is minimum-norm least squares.
    signal : float or array_like
        ‖θ*‖² spread evenly, or its part along each eigenvalue, as in `ridge_risk`.
    features : float or array_like
        φ = k/n, the feature ratio: one member's features per observation.
    members : int or array_like, default 1
        M, the ensemble size, which may be `inf`.
    noise : float, array_like or Noise, default 1
        The variance σ² of y given x, or a `Noise` with that variance.
    activation : {"relu", "tanh"}, callable or None, default None
        The function f, which maps a NumPy array elementwise. None gives linear features.

    Returns
    -------
    EnsembleRisk
        The bias, and the variance with its three sources.

    Examples
    --------
    >>> setting = {"gamma": 2, "tau": 0, "signal": 1, "features": 1}
    >>> random_features_risk([1.0], **setting, members=[1, float("inf")]).total
    array([inf, 1.5])
    >>> setting = {"gamma": 1 / 3, "tau": 0, "signal": 1, "features": 0.8, "noise": 0.25}
    >>> round(random_features_risk([1.0], **setting).total, 3)
    0.125
    >>> round(random_features_risk([1.0], **setting, activation="relu").total, 3)
    1.932
    """
    F, M, noise = Fisher(spectrum), as_members(members), as_variance(noise)
    gamma, tau, phi = as_ratio("gamma", gamma), as_tau(tau, F), as_ratio("features", features)
    grid = broadcast_arguments(gamma=gamma, tau=tau, features=phi, members=M, noise=noise)
    gamma, tau, phi, M, noise = grid
    mu_1_squared, mu_star_squared = _compute_activation_moments(activation)
    effective_gamma, theta = F.scale_gamma(gamma)[0], Signal(signal, F)
    omega = mu_star_squared / mu_1_squared * effective_gamma * (F.weights @ F.values)
    # a = 1 − ν and b = 1 − ν/φ, without cancellation.
    kappa, a, b = solve_fixed_point(F, gamma, tau / mu_1_squared, phi, omega)
    _, _, d2, difference = F.compute_sums(kappa, 2)
    B, retained = theta.compute_sums(kappa)  # retained = κ Σⱼ sⱼ²θⱼ²/(sⱼ + κ)²

    excess = effective_gamma * (kappa * difference) + divide_terms(omega, kappa)  # ν − γd₂
    ell = divide_terms(excess, phi * b + excess)
    beta, delta, one_minus_q = multiply_terms(ell, retained), ell * excess, a + ell * phi * b
    return _combine_members(M, noise, B, effective_gamma * d2, beta, delta, one_minus_q)


def bagging_risk(
    spectrum: Spectrum | ArrayLike,
    *,
    gamma: ArrayLike,
    tau: ArrayLike,
    signal: ArrayLike,
    share: ArrayLike,
    members: ArrayLike,
    noise: ArrayLike | Noise = 1,
) -> EnsembleRisk:
    """R∞ + (R₁ − R∞)/M, the risk of the mean of M ridge fits on subsamples (chapter 7).

    Each member draws its own fraction c of the n samples, without replacement (subagging), and so
    is ridge regression at the ratio γ/c. With d₁, d₂, sⱼ and θⱼ as in `ridge_risk`, the effective
    penalty κ and the two risks are given by

        τ = κ(1 − γd₁/c)
        R∞ = (B + σ²γd₂)/(1 − γd₂)
        R₁ = (B + σ²γd₂/c)/(1 − γd₂/c)
        B = κ² Σⱼ sⱼθⱼ²/(sⱼ + κ)²

    Parameters
    ----------
    spectrum : Spectrum or array_like
        The eigenvalues of F = Cov(x).
    gamma : float or array_like
        γ = p/n, for all n samples. All but `spectrum` and `signal` broadcast together.
    tau : float or array_like
        The penalty τ ≥ 0, which each member adds to the mean loss on its own samples.
    signal : float or array_like
        ‖θ*‖² spread evenly, or its part along each eigenvalue, as in `ridge_risk`.
    share : float or array_like
        c, the sample fraction of each member: above 0, and at most 1.
    members : int or array_like
        M, the ensemble size, which may be `inf`.
    noise : float, array_like or Noise, default 1
        The variance σ² of y given x, or a `Noise` with that variance.

    Returns
    -------
    EnsembleRisk
        The bias, and the variance with its three sources.

    Examples
    --------
    >>> setting = {"gamma": 1, "tau": 0, "signal": 1, "share": 0.5}
    >>> bagging_risk([1.0], **setting, members=[1, 3, float("inf")]).total.round(3)
    array([1.5  , 0.944, 0.667])
    """
    F, M, noise = Fisher(spectrum), as_members(members), as_variance(noise)
    gamma, tau, c = as_ratio("gamma", gamma), as_tau(tau, F), as_ratio("share", share, at_most=1)
    grid = broadcast_arguments(gamma=gamma, tau=tau, share=c, members=M, noise=noise)
    gamma, tau, c, M, noise = grid
    q, one_minus_q, B, _ = solve_ridge(F, Signal(signal, F), gamma / c, tau)
    return _combine_members(M, noise, B, c * q, np.zeros(q.shape), (1 - c) * q, one_minus_q)


@np.errstate(over="ignore")
def _combine_members(
    M: Array, noise: Array, B: Array, gamma_d2: Array, beta: Array, delta: Array, one_minus_q: Array
) -> EnsembleRisk:
    """Split R∞ + (R₁ − R∞)/M. The difference is expanded, so that nothing cancels."""
    one_minus_gamma_d2 = one_minus_q + delta
    # R∞ = B + (B + σ²) × shared, and individual = (q/(1 − q) − shared)/M.
    shared = divide_terms(gamma_d2, one_minus_gamma_d2)
    individual = divide_terms(divide_terms(delta / M, one_minus_q), one_minus_gamma_d2)

    from_noise, from_sample = multiply_terms(noise, shared + individual), multiply_terms(B, shared)
    from_weights = multiply_terms(B, individual)
    from_weights += divide_terms(multiply_terms(beta, 1 / M), one_minus_q)
    variance = from_noise + from_sample + from_weights
    parts = B, variance, B + variance, from_noise, from_sample, from_weights
    return EnsembleRisk(*map(unwrap_scalar, parts))


@np.errstate(all="ignore")
def multiply_terms(first: Array, second: Array) -> Array:
    """Return the product, with 0 × inf as 0."""
    return np.where((first == 0) | (second == 0), 0.0, first * second)


def _compute_activation_moments(activation: Any) -> tuple[float, float]:
    """Return μ₁² = E[Zf(Z)]² and μ∗² = Var f(Z) − μ₁², for standard normal Z."""
    if activation is None:
        return 1.0, 0.0
    function: Any = ACTIVATIONS.get(activation) if isinstance(activation, str) else activation
    z = STEP * np.arange(0.5 - HALF_NODE_COUNT, HALF_NODE_COUNT)
    try:
        outputs = np.reshape(function(z.copy()), z.shape)
    except (TypeError, ValueError) as error:
        raise ValueError('activation must be "relu", "tanh" or elementwise on arrays') from error
    outputs = as_array("activation(z)", outputs, at_least=-MAX_OUTPUT, at_most=MAX_OUTPUT)
    weights = STEP * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    centred = outputs - weights @ outputs
    mu_1 = weights @ (z * centred)
    variance = as_float("activation's output variance", weights @ centred**2, at_least=MIN_VARIANCE)
    nonlinear, floor = weights @ (centred - mu_1 * z) ** 2, MIN_VARIANCE_FRACTION * variance
    return max(mu_1**2, floor), nonlinear if nonlinear > floor else 0.0
