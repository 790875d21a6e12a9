"""The analogue of h for the scores of a regression, whose norms vary with the noise."""

import numpy as np
from numpy.typing import ArrayLike

from overparam._checks import Array, Values, as_array, as_grid, broadcast_arguments, unwrap_scalar
from overparam.display import Result
from overparam.theory._arguments import MIN_POSITIVE_FRACTION, Fisher, as_multiple
from overparam.theory._numerics.measures import DiscreteMeasure
from overparam.theory._numerics.roots import find_positive_root
from overparam.theory.noise import Noise, as_variance
from overparam.theory.spectrum import Spectrum

MAX_NOISE_VALUES = 1_000_000
MAX_RATIO = 1e12  # of γ and τ, within which the rule for the noise is accurate to 1e-9
MIN_SQUARED_NOISE = 1e-200  # relative to the maximum; a smaller value counts as zero


class ScoreLaw(Result):
    """The limits of the two fields of `ErrorTerms` that have these names (chapter 5).

    Attributes
    ----------
    trace : float or ndarray
        h̃, the limit of tr F(F̂ + τ)⁻¹/n.
    v11 : float or ndarray
        V₁,₁, the limit of tr F(F̂ + τ)⁻¹F̂(F̂ + τ)⁻¹/n, which is at most h̃.

    Examples
    --------
    >>> limit = score_law([1.0], gamma=1, tau=1, noise=[-1, 1])
    >>> round(limit.trace, 3), round(limit.v11, 3)
    (0.618, 0.171)
    """

    trace: Values
    v11: Values


def score_law(
    spectrum: Spectrum | ArrayLike,
    *,
    gamma: ArrayLike,
    tau: ArrayLike,
    noise: Noise | ArrayLike | None = None,
) -> ScoreLaw:
    """h̃ = γ ∫ dξ(λ) / (τλ + E[u/(1 + uh̃)]) and V₁,₁ = d(τh̃)/dτ, for scores εx (chapter 5).

    Here x is Gaussian, the noise ε is independent of it, and u = ε²/Eε². Noise of ±1 gives back
    the paper's h.

    Parameters
    ----------
    spectrum : Spectrum or array_like
        The eigenvalues of F.
    gamma : float or array_like
        γ = p/n, within 1e±12. It broadcasts with `tau`.
    tau : float or array_like
        The penalty τ, within a factor 1e±12 of the maximum eigenvalue.
    noise : Noise, float or array_like, optional
        The distribution of ε, whose scale does not matter. A number is the variance of normal
        noise, the default. A list holds up to a million equally likely values of ε.

    Returns
    -------
    ScoreLaw
        h̃ and V₁,₁.

    Examples
    --------
    >>> round(score_law(Spectrum([1.0]), gamma=0.5, tau=1e-9).trace, 2)
    2.67
    >>> round(score_law(Spectrum([1.0]), gamma=0.5, tau=1e-9, noise=[-1, 1]).trace, 2)
    1.0
    """
    F = Fisher(spectrum)
    gamma = as_grid("gamma", gamma, at_least=1 / MAX_RATIO, at_most=MAX_RATIO)
    tau = as_multiple("tau", as_grid("tau", tau, above=0), F.scale, MAX_RATIO)
    gamma, tau = broadcast_arguments(gamma=F.scale_gamma(gamma)[0], tau=tau)
    u, (d1, _, d2, _) = _as_squared_noise(noise), F.compute_sums(tau, 2)
    if F.positive_fraction < MIN_POSITIVE_FRACTION:  # the curvature is 1, and h̃² would underflow
        return ScoreLaw(unwrap_scalar(gamma * d1), unwrap_scalar(gamma * d2))

    def compute_ratio(h: Array, gamma: Array, tau: Array) -> Array:
        curvature = u.compute_sums(1 / h, 1)[0] / h  # E[u/(1 + uh̃)]
        integral = F.compute_sums(tau / curvature, 1)[0] / curvature  # ∫ dξ/(τλ + curvature)
        return h / (gamma * integral)

    # The curvature lies between 0 and 1, which brackets the root.
    h = find_positive_root(compute_ratio, gamma * d1 / 2, 2 * gamma / tau, gamma, tau)

    # With aₖ = E(uh̃/(1 + uh̃))ᵏ and κ = τh̃/a₁ the equation is a₁ = γd₁(κ). Differentiate that.
    a1, _, a2, a_difference = u.compute_sums(1 / h, 2)  # a₁ − a₂ is a_difference/h̃
    kappa = tau * h / a1
    d1, _, d2, difference = F.compute_sums(kappa, 2)  # d₁ − d₂ is κ × difference
    v11 = a_difference * d2 / (a_difference / h * d1 + kappa * difference * a2)
    return ScoreLaw(unwrap_scalar(h), unwrap_scalar(v11))


def _as_squared_noise(noise: Noise | ArrayLike | None) -> DiscreteMeasure:
    """Return the distribution of u = ε²/Eε², without any atom at zero."""
    if not isinstance(noise, Noise | None):
        values = as_array("noise", noise, max_size=MAX_NOISE_VALUES)
        if values.ndim == 1 and values.any():
            squares = (values / abs(values).max()) ** 2
            u = squares[squares > MIN_SQUARED_NOISE] / squares.mean()
            return DiscreteMeasure(u, np.full(u.size, 1 / values.size))
        if values.ndim or values <= 0:
            raise ValueError("noise must be a positive variance, or a list that is not all zero")
    noise = noise if isinstance(noise, Noise) else Noise.normal()
    variance = as_variance(noise)  # must be finite, or the scores have no covariance
    z = np.exp(np.arange(-70, 2.5, 0.15))  # the trapezoidal rule in log |ε|, for each component
    weights = z * np.exp(-(z**2) / 2)
    u = np.outer(noise.variances / variance, z**2)
    return DiscreteMeasure(u.ravel(), np.outer(noise.weights, weights / weights.sum()).ravel())
