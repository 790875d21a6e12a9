"""The exact limiting risk of ridge regression, for any spectrum.

The effective penalty κ solves τ = κ(1 − γd₁). The right-hand side is convex in κ, with derivative
1 − γd₂. Its minimum is minus the lower edge of the sample's non-zero eigenvalues, and a fit exists
for any τ above that.

Next to γ = 1, 1 − γd₁ is computed as (1 − d₁) + (1 − γ)d₁, which avoids cancellation.
"""

import numpy as np
from numpy.typing import ArrayLike

from overparam._checks import Array, Values, broadcast_arguments, check_size, unwrap_scalar
from overparam.display import Result
from overparam.theory._arguments import Fisher, Signal, as_ratio, as_tau
from overparam.theory._numerics.roots import find_positive_root, find_root
from overparam.theory.noise import Noise, as_variance
from overparam.theory.spectrum import Spectrum

MAX_WORK = 10**9  # points × eigenvalues at κ < 0, where compression does not apply
RIDGE_PHI = 1e300  # ridge regression is the limit of random features as φ → ∞
POLE_MARGIN = 1e-12  # relative distance of the bracket from the pole at κ = −min s


class RidgeRisk(Result):
    """The limit of ‖θ̂ − θ*‖² in the Fisher norm, and its two parts (chapter 10).

    Attributes
    ----------
    bias : float or ndarray
        The risk that would remain without noise, from the same inputs.
    variance : float or ndarray
        The risk that the noise adds.
    total : float or ndarray
        Their sum. The mean squared error on new data is this plus the variance of the noise.

    Examples
    --------
    >>> ridge_risk([1.0], gamma=0.5, tau=0, signal=1)
    RidgeRisk(bias=0.0, variance=1.0, total=1.0)
    """

    bias: Values
    variance: Values
    total: Values


def ridge_risk(
    spectrum: Spectrum | ArrayLike,
    *,
    gamma: ArrayLike,
    tau: ArrayLike,
    signal: ArrayLike,
    noise: ArrayLike | Noise = 1,
) -> RidgeRisk:
    """Variance σ²γd₂/(1 − γd₂) and bias κ² Σⱼ sⱼθⱼ²/(sⱼ + κ)² / (1 − γd₂) (chapters 4 and 10).

    The data are y = xᵀθ* + ε, and θ̂ minimises the mean of (y − xᵀθ)²/2 plus τ‖θ‖²/2. Here dₖ is
    the mean of sᵏ/(s + κ)ᵏ over the eigenvalues s of F = Cov(x). The effective penalty κ solves
    τ = κ(1 − γd₁), and is τ(1 + h).

    Parameters
    ----------
    spectrum : Spectrum or array_like
        The eigenvalues of F.
    gamma : float or array_like
        γ = p/n, the parameters per observation. It broadcasts with `tau` and `noise`.
    tau : float or array_like
        The penalty τ. At 0 the fit is minimum-norm least squares. A negative τ gives the same
        formula Xᵀ(XXᵀ + nτ)⁻¹y, and is allowed while −τ stays below the sample covariance's
        smallest non-zero eigenvalue.
    signal : float or array_like
        ‖θ*‖², spread evenly over all p directions. Or else, for each eigenvalue in the spectrum's
        order, the squared norm θⱼ² of the part of θ* that lies along it.
    noise : float, array_like or Noise, default 1
        The variance σ² of ε, or a `Noise` with that variance. In a misspecified model it includes
        whatever part of y the inputs leave out.

    Returns
    -------
    RidgeRisk
        The bias, the variance and their sum. Without a penalty the variance is infinite where n is
        the rank of F.

    Examples
    --------
    >>> ridge_risk(Spectrum([1.0]), gamma=2, tau=0, signal=3)
    RidgeRisk(bias=1.5, variance=1.0, total=2.5)
    >>> ridge_risk([1.0], gamma=2, tau=0, signal=3, noise=0.25).variance
    0.25
    """
    F = Fisher(spectrum)
    gamma, tau = as_ratio("gamma", gamma), as_tau(tau, F, at_least=None)
    gamma, tau, noise = broadcast_arguments(gamma=gamma, tau=tau, noise=as_variance(noise))
    # Next to the peak, subtracting γd₂ from 1 would cancel, so the solver returns the difference.
    gamma_d2, one_minus_gamma_d2, shrinkage, _ = solve_ridge(F, Signal(signal, F), gamma, tau)

    with np.errstate(over="ignore"):
        variance = divide_terms(noise * gamma_d2, one_minus_gamma_d2)
        bias = divide_terms(shrinkage, one_minus_gamma_d2)  # shrinkage = κ² Σⱼ sⱼθⱼ²/(sⱼ + κ)²
        return RidgeRisk(*map(unwrap_scalar, (bias, variance, bias + variance)))


def solve_ridge(fisher: Fisher, theta: Signal, gamma: Array, tau: Array) -> tuple[Array, ...]:
    """Solve τ = κ(1 − γd₁), for τ of either sign.

    Return γd₂, 1 − γd₂, κ² Σⱼ sⱼθⱼ²/(sⱼ + κ)² and h = γd₁/(1 − γd₁).
    """
    if ((tau < 0) & (fisher.scale_gamma(gamma)[1] > 0)).any():
        check_size("negative tau × eigenvalues", tau.size * fisher.values.size, MAX_WORK)
    kappa, one_minus_gamma_d1, _ = solve_fixed_point(fisher, gamma, np.maximum(tau, 0))
    if (mask := tau < 0).any():
        kappa[mask] = _solve_negative(fisher, theta, gamma[mask], tau[mask], 2 * kappa[mask])
        one_minus_gamma_d1[mask] = tau[mask] / kappa[mask]
    (d1, _, d2, difference), gamma = fisher.compute_sums(kappa, 2), fisher.scale_gamma(gamma)[0]
    # Within round-off of the minimum τ, the derivative may be negative where it should vanish.
    derivative = np.maximum(one_minus_gamma_d1 + gamma * (kappa * difference), 0)
    h = divide_terms(gamma * d1, one_minus_gamma_d1)
    return gamma * d2, derivative, theta.compute_sums(kappa)[0], h


def solve_fixed_point(
    fisher: Fisher, gamma: Array, tau: Array, phi: Values = RIDGE_PHI, omega: Values = 0.0
) -> tuple[Array, Array, Array]:
    """Solve τ = κ(1 − ν)(1 − ν/φ), where ν = γd₁ + ω/κ and τ ≥ 0. Return κ and the two factors.

    With r = min(φ, 1/φ), the smaller factor a determines the larger, 1 − r + ra. So τ/κ gives a by
    a quadratic, and κ is where that a, which decreases, equals 1 − ν/min(φ, 1), which increases.
    """
    lower, upper = np.minimum(phi, 1), np.maximum(phi, 1)
    r, one_minus_r, omega = lower / upper, (upper - lower) / upper, omega / lower
    gamma, one_minus_gamma = fisher.scale_gamma(gamma / lower)

    def solve_quadratic(product: Array, r: Array, one_minus_r: Array) -> Array:
        return divide_terms(2 * product, one_minus_r + np.sqrt(one_minus_r**2 + 4 * r * product))

    def compute_ratio(kappa: Array, *parameters: Array) -> Array:
        one_minus_gamma, tau, omega, r, one_minus_r = parameters
        d1, complement = fisher.compute_sums(kappa, 1)
        left = kappa * complement + np.maximum(one_minus_gamma, 0) * d1
        right = solve_quadratic(tau / kappa, r, one_minus_r) + omega / kappa
        return left / (right - np.minimum(one_minus_gamma, 0) * d1)

    # d₁ lies between min s/(min s + κ) and 1/κ, which brackets the root.
    low = np.maximum(np.maximum(tau, omega), -one_minus_gamma * fisher.low) / 2
    bracket = low, 2 * tau + 4 * (gamma + omega)
    kappa = find_positive_root(compute_ratio, *bracket, one_minus_gamma, tau, omega, r, one_minus_r)
    smaller = solve_quadratic(divide_terms(tau, kappa), r, one_minus_r)
    smaller = np.where(kappa > 0, smaller, one_minus_gamma)
    larger = one_minus_r + r * smaller
    return kappa, np.where(phi > 1, smaller, larger), np.where(phi > 1, larger, smaller)


def _solve_negative(fisher: Fisher, theta: Signal, gamma: Array, tau: Array, high: Array) -> Array:
    """Return κ for τ < 0, given a κ = `high` at which the penalty is not negative."""
    gammas = np.array(fisher.scale_gamma(gamma))
    pole = min(fisher.low, theta.measure.values.min())
    low = np.where(gammas[1] > 0, -pole * (1 - POLE_MARGIN), 0.0)
    # The bracket starts at the minimum of τ(κ), if that comes before the pole.
    if (mask := fisher.compute_tau(low, *gammas)[1] < 0).any():
        problem = low[mask], high[mask], *gammas[:, mask]
        low[mask] = find_root(lambda *x: fisher.compute_tau(*x)[1], *problem)
    minimum_tau = fisher.compute_tau(low, *gammas)[0]
    if (is_invalid := tau <= minimum_tau).any():
        raise ValueError(
            f"tau must be greater than {minimum_tau[is_invalid][0] * fisher.scale + 0:.6g} at "
            f"gamma={gamma[is_invalid][0]:g}: a lower tau cancels an eigenvalue, and no fit exists"
        )
    return find_root(lambda *x: fisher.compute_tau(*x[:3])[0] / x[3] - 1, low, high, *gammas, tau)


@np.errstate(all="ignore")
def divide_terms(numerator: Array, denominator: Array) -> Array:
    """Return the quotient, with 0/0 as 0: a term that is absent adds no risk at a peak."""
    return np.where(numerator == 0, 0.0, numerator / denominator)
