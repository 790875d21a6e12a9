"""The penalty that minimises the exact risk."""

import numpy as np
from numpy.typing import ArrayLike

from overparam._checks import Array, Values, as_float, unwrap_scalar
from overparam.theory._arguments import Fisher, Signal, as_ratio
from overparam.theory._numerics.roots import RANGE_ERROR, find_root
from overparam.theory.noise import Noise, as_variance
from overparam.theory.ridge import solve_fixed_point
from overparam.theory.spectrum import Spectrum

GRID_SPACING = 0.02  # in log κ; each term of the risk changes over a distance of about 1
MAX_SIGNAL_TO_NOISE = 1e24  # Σⱼ sⱼθⱼ²/σ²; beyond it, round-off hides the minimum next to γ = 1
MIN_POLE_DISTANCE = 1e-13  # a smaller 1 − γd₂ is round-off
MIN_KAPPA, MAX_KAPPA_RATIO = 1e-300, 1e90  # beyond this κ/s, (s/κ)³ underflows


@np.errstate(all="ignore")  # a search that overflows finds no minimum, and raises
def optimal_tau(
    spectrum: Spectrum | ArrayLike,
    *,
    gamma: ArrayLike,
    signal: ArrayLike,
    noise: float | Noise = 1,
    negative: bool = False,
) -> Values:
    """argmin over τ of `ridge_risk(spectrum, ...).total`, the best penalty (chapter 10).

    For an isotropic signal it is γσ²/‖θ*‖², whatever the spectrum. Otherwise the risk can have
    several local minima, and this is the lowest.

    Parameters
    ----------
    spectrum : Spectrum or array_like
        The eigenvalues of F = Cov(x).
    gamma : float or array_like
        γ = p/n, the parameters per observation.
    signal : float or array_like
        ‖θ*‖² spread evenly, or its part along each eigenvalue, as in `ridge_risk`. An anisotropic
        signal's squared Fisher norm may be up to 1e24 times the noise.
    noise : float or Noise, default 1
        The variance σ² > 0 of y given x, or a `Noise` with that variance.
    negative : bool, default False
        Whether to search the negative penalties too, as far as a fit exists. One can be best
        above γ = 1, if θ* lies along the large eigenvalues. By default the result is then 0.

    Returns
    -------
    float or ndarray
        The best τ for each γ. It is `inf` if θ* is in the null space of F, where θ̂ = 0 is exact.

    Examples
    --------
    >>> optimal_tau(Spectrum([1.0, 4.0]), gamma=[0.5, 2], signal=4)
    array([0.125, 0.5  ])
    >>> spiked = Spectrum([100.0, 1.0], [1, 99])
    >>> optimal_tau(spiked, gamma=10, signal=[10, 0])
    0.0
    >>> round(optimal_tau(spiked, gamma=10, signal=[10, 0], negative=True), 2)
    -4.25
    """
    F, gamma = Fisher(spectrum), as_ratio("gamma", gamma)
    theta, noise = Signal(signal, F), as_float("noise", as_variance(noise), above=0)
    if theta.measure is F:  # θ* is isotropic, or has no part in the range of F
        return unwrap_scalar(gamma / (as_float("signal", signal) if theta.mass else 0) * noise)

    indices, kappa = _find_local_minima(F, theta, noise, F.scale_gamma(gamma.ravel())[0])
    gammas = gamma.ravel()[indices]
    taus, derivative, _ = F.compute_tau(kappa, *F.scale_gamma(gammas))
    if np.unique(indices).size < gamma.size or not abs(derivative).min() > MIN_POLE_DISTANCE:
        raise ValueError(RANGE_ERROR)
    if not negative:  # a minimum below 0 means that the risk is already rising at τ = 0
        kappa = np.maximum(kappa, solve_fixed_point(F, gammas, np.zeros(taus.size))[0])
        taus, derivative = np.maximum(taus, 0), F.compute_tau(kappa, *F.scale_gamma(gammas))[1]
    gamma_d2 = F.scale_gamma(gammas)[0] * F.compute_sums(kappa, 2)[2]
    risks = (noise * gamma_d2 + theta.compute_sums(kappa)[0]) / abs(derivative)
    order = np.lexsort((risks, indices))  # for each γ in turn, its minima from the lowest up
    lowest = order[np.searchsorted(indices[order], np.arange(gamma.size))]
    return unwrap_scalar(F.scale * taus[lowest].reshape(gamma.shape))


def _find_local_minima(
    fisher: Fisher, theta: Signal, noise: float, gamma: Array
) -> tuple[np.ndarray, Array]:
    """Return the index in the effective `gamma` of each local minimum of the risk, and its κ > 0.

    Each is bracketed on a grid in log κ and then refined. One grid serves all values of γ.
    """
    signal, mass = theta.measure, theta.mass / noise * fisher.scale
    grid = _create_grid(fisher, signal.values, mass * signal.weights, gamma)

    def compute_stationary_gamma(kappa: Array) -> Array:
        """Return the γ at which the risk is stationary at κ. For a smaller γ it increases there."""
        _, _, d2, _, _, cubes = fisher.compute_sums(kappa, 3)
        _, _, _, signal_squares, _, signal_cubes = signal.compute_sums(kappa, 3)
        growth = signal_cubes / (1 / (mass * kappa) + kappa * signal_squares)
        return growth / (growth * d2 + cubes)

    # A cell of the grid holds a minimum for each γ that the stationary γ crosses upwards in it.
    levels, order = compute_stationary_gamma(grid), np.argsort(gamma)
    if not np.isfinite(levels).all():
        raise ValueError(RANGE_ERROR)
    ranks = np.searchsorted(gamma[order], levels)
    cells = np.repeat(np.arange(grid.size - 1), np.maximum(np.diff(ranks), 0))
    indices = order[ranks[cells] + np.arange(cells.size) - np.searchsorted(cells, cells)]
    problem = grid[cells], grid[cells + 1], gamma[indices]
    return indices, find_root(lambda x, gamma: compute_stationary_gamma(x) / gamma - 1, *problem)


def _create_grid(fisher: Fisher, s: Array, squares: Array, gamma: Array) -> Array:
    """Return a grid in κ, such that the risk decreases before it and increases after it.

    `squares` holds θⱼ²/σ² along the eigenvalues `s`.
    """
    as_float("signal × eigenvalues / noise", squares @ s, at_most=MAX_SIGNAL_TO_NOISE)
    min_s, max_s = min(fisher.values.min(), s.min()), max(1, s.max())
    low = gamma.min() * (fisher.weights @ (min_s / fisher.values)) / (8 * squares @ (min_s / s))
    high = 8 * gamma.max() * (1 + squares @ s) / (squares @ s**2)
    first, last = np.min([low, min_s]) / 2, 2 * np.max([high, max_s, np.sqrt(gamma.max())])
    if not (first > MIN_KAPPA and last < MAX_KAPPA_RATIO * min_s):
        raise ValueError(RANGE_ERROR)
    return np.exp(np.arange(np.log(first), np.log(last), GRID_SPACING))
