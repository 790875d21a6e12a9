"""The paper's function h and the bounds built on it (its section 3.2)."""

import numpy as np
from numpy.typing import ArrayLike

from overparam._checks import Array, Values, as_grid, broadcast_arguments, unwrap_scalar
from overparam.theory._arguments import Fisher, as_multiple, as_ratio, as_tau
from overparam.theory._numerics.roots import find_positive_root
from overparam.theory.spectrum import Spectrum


def stieltjes(
    spectrum: Spectrum | ArrayLike, *, gamma: ArrayLike, tau: ArrayLike, a: ArrayLike = 0
) -> Values:
    """h = ∫ dξ(λ) / (τλ/γ − a + 1/(γ(1 + h))), the paper's function h (chapter 3).

    ξ is the distribution of the eigenvalues λ of F⁻¹. At a = 0, h is the limit of
    tr F(F̂ + τ)⁻¹/n, where F̂ is the sample covariance of n vectors whose true covariance is F.

    Parameters
    ----------
    spectrum : Spectrum or array_like
        The eigenvalues of F.
    gamma : float or array_like
        γ = p/n, the parameters per observation. It broadcasts with `tau` and `a`.
    tau : float or array_like
        The penalty τ ≥ 0.
    a : float or array_like, default 0
        The argument of the Stieltjes transform, at most 0.

    Returns
    -------
    float or ndarray
        h. It is infinite if a = τ = 0 and γ ≥ 1, where γ counts only the positive eigenvalues.
        `double_descent` then gives the finite part.

    Examples
    --------
    >>> round(stieltjes(Spectrum([1.0]), gamma=1, tau=1), 6)
    0.618034
    >>> stieltjes(Spectrum([1.0, 4.0]), gamma=[0.5, 2], tau=0)
    array([ 1., inf])
    """
    F, a = Fisher(spectrum), as_multiple("a", as_grid("a", a, at_most=0), 1.0)
    gamma, tau, a = broadcast_arguments(gamma=as_ratio("gamma", gamma), tau=as_tau(tau, F), a=a)
    shift = -gamma * a
    gamma, one_minus_gamma = F.scale_gamma(gamma)  # zero eigenvalues add nothing to the integral

    def compute_ratio(h: Array, *parameters: Array) -> Array:
        """The paper's equation is h = γ ∫ dξ/(τλ + b) = γd₁(τ/b)/b, with b = 1/(1 + h) − γa."""
        gamma, one_minus_gamma, tau, shift = parameters
        b = 1 / (1 + h) + shift
        d1, complement = F.compute_sums(tau / b, 1)
        # Next to γ = 1, hb − γd₁ cancels. This is (1 + h) times it, split into positive terms.
        left = h * (tau / b * complement + np.maximum(one_minus_gamma, 0) * d1 + shift * (1 + h))
        return left / (d1 * (gamma - np.minimum(one_minus_gamma, 0) * h))

    # b ≤ 1 − γa bounds h below. Each term of the denominator alone bounds it above.
    low = gamma * F.compute_sums(tau / (1 + shift), 1)[0] / (1 + shift) / 2
    with np.errstate(divide="ignore"):
        high = 2 * gamma / abs(np.max([tau, shift, one_minus_gamma], axis=0))
    h = find_positive_root(compute_ratio, low, high, gamma, one_minus_gamma, tau, shift)
    return unwrap_scalar(h)


def double_descent(gamma: ArrayLike) -> Values:
    """γ/(1 − γ) below γ = 1 and 1/(γ − 1) above it: Proposition 1's curve (chapter 3).

    Above γ = 1 this is the finite part of h at τ = 0, and the variance of minimum-norm least
    squares when F is a multiple of the identity. `ridge_risk` gives the variance for any other F.

    Parameters
    ----------
    gamma : float or array_like
        γ = p/n, the parameters per observation.

    Returns
    -------
    float or ndarray
        The height of the curve, which is infinite at γ = 1.

    Examples
    --------
    >>> double_descent([0.5, 1, 3])
    array([1. , inf, 0.5])
    """
    gamma = as_ratio("gamma", gamma)
    with np.errstate(divide="ignore"):
        return unwrap_scalar(np.minimum(gamma, 1) / abs(1 - gamma))


def variance_bound(spectrum: Spectrum | ArrayLike, *, gamma: ArrayLike, tau: ArrayLike) -> Values:
    """2 (1 + √λ*)² C h, Theorem 2's bound on the variance in the Fisher norm (chapter 4).

    λ* is the condition number of F. At τ = 0, h is `double_descent(gamma)`, and C = λ* if also
    γ > 1. Otherwise C = 1.

    Parameters
    ----------
    spectrum : Spectrum or array_like
        The eigenvalues of F.
    gamma : float or array_like
        γ = p/n, the parameters per observation. It broadcasts with `tau`.
    tau : float or array_like
        The penalty τ ≥ 0.

    Returns
    -------
    float or ndarray
        The bound, which is infinite if F is singular.

    Examples
    --------
    >>> variance_bound(Spectrum([1.0, 4.0]), gamma=[0.5, 2], tau=0)
    array([18., 72.])
    """
    return risk_bound(spectrum, gamma=gamma, tau=tau, radius=0)


def risk_bound(
    spectrum: Spectrum | ArrayLike, *, gamma: ArrayLike, tau: ArrayLike, radius: ArrayLike
) -> Values:
    """2 (1 + √λ*)² (C h + λ̄ r²), Theorem 3's bound on the risk in the Fisher norm (chapter 4).

    λ̄ is the maximum eigenvalue of F, and the rest is as in `variance_bound`.

    Parameters
    ----------
    spectrum : Spectrum or array_like
        The eigenvalues of F.
    gamma : float or array_like
        γ = p/n, the parameters per observation. It broadcasts with `tau` and `radius`.
    tau : float or array_like
        The penalty τ ≥ 0.
    radius : float or array_like
        r, a bound on ‖θ*‖. As printed, the theorem has r bound the estimate too, and then says
        nothing new. It still holds when the estimate only stays in some fixed ball.

    Returns
    -------
    float or ndarray
        The bound, which is infinite if F is singular.

    Examples
    --------
    >>> risk_bound(Spectrum([1.0]), gamma=0.5, tau=0, radius=1)
    16.0
    """
    F = Fisher(spectrum)
    gamma, tau = as_ratio("gamma", gamma), as_grid("tau", tau)
    r = broadcast_arguments(gamma=gamma, tau=tau, radius=as_grid("radius", radius, at_least=0))[2]
    h = stieltjes(F.spectrum, gamma=gamma, tau=tau)
    if F.positive_fraction < 1:
        return unwrap_scalar(np.full(r.shape, np.inf))
    condition, maximum = F.high / F.low, F.spectrum.support[1]
    with np.errstate(over="ignore"):
        ridgeless = np.where(gamma > 1, condition, 1) * double_descent(gamma)
        variance = np.where(tau == 0, ridgeless, h)
        return unwrap_scalar(2 * (1 + condition**0.5) ** 2 * (variance + maximum * r * r))
