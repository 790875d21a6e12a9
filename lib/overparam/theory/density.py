"""The Marchenko–Pastur law of a sample covariance matrix, for any population spectrum."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from overparam._checks import Array, Values, as_grid, broadcast_arguments, check_size, unwrap_scalar
from overparam.display import Result
from overparam.theory._arguments import Fisher, as_ratio
from overparam.theory._numerics.roots import map_blocks
from overparam.theory.spectrum import Spectrum

MAX_WORK = 10**10  # points × positive eigenvalues
RESIDUAL_TOLERANCE = 1e-12  # relative to the equation's terms, so 5,000 times their round-off
INITIAL_CONTRACTION = 0.3  # of Im x in one step
MAX_ITERATIONS = 3000  # about twelve are usual
BLOCK_SIZE = 2048


class SpectralDensity(Result):
    """A distribution of eigenvalues, as a density and a point mass at zero (chapter 3).

    Attributes
    ----------
    density : float or ndarray
        The density of the non-zero eigenvalues, at the broadcast of `x` and `gamma`. It is zero
        outside their range, and at x = 0 unless n = rank F, when it is infinite.
    atom : float or ndarray
        The fraction of eigenvalues that are zero, 1 − min(n, rank F)/p, in the shape of `gamma`.

    Examples
    --------
    >>> spectral_density([1.0], 100, gamma=4)
    SpectralDensity(density=0.0, atom=0.75)
    """

    density: Values
    atom: Values


def spectral_density(
    spectrum: Spectrum | ArrayLike, x: ArrayLike, *, gamma: ArrayLike
) -> SpectralDensity:
    """Im w/(πγ|w|²), the limiting density of a sample covariance's eigenvalues (chapter 3).

    The matrix is F^½ZZᵀF^½/n, for p × n white noise Z. Here w is the root of x = w(1 − γd₁(−w))
    in the upper half-plane, where d₁(κ) is the mean of s/(s + κ) over the eigenvalues s of F.
    That is the equation of `ridge_risk`, at τ = −x and κ = −w.

    Parameters
    ----------
    spectrum : Spectrum or array_like
        The eigenvalues of F.
    x : float or array_like
        Where to evaluate the density. The points times the positive eigenvalues may reach 1e10.
    gamma : float or array_like
        γ = p/n, the parameters per observation. It broadcasts with `x`.

    Returns
    -------
    SpectralDensity
        The density at `x`, and the mass at zero.

    Examples
    --------
    >>> limit = spectral_density(Spectrum([1.0]), [0, 1, 9], gamma=2)
    >>> limit.density.round(4), limit.atom
    (array([0.    , 0.1592, 0.    ]), 0.5)
    """
    F, gamma = Fisher(spectrum), as_ratio("gamma", gamma)
    atom = np.maximum(float(1 - F.positive_fraction), (gamma - 1) / gamma)
    x, gamma = broadcast_arguments(x=as_grid("x", x), gamma=gamma)
    check_size("x × gamma × eigenvalues", x.size * F.values.size, MAX_WORK)
    effective_gamma, one_minus_gamma = F.scale_gamma(gamma)
    edge = (1 + effective_gamma**0.5) ** 2  # the upper edge for F = I, whose lower is (1 − γ)²/edge
    density = np.where((x == 0) & (one_minus_gamma == 0), np.inf, 0.0)

    # A step that reaches a pole is rejected, and a subnormal F has an infinite density.
    with np.errstate(all="ignore"):
        problem = np.array([x / F.scale, effective_gamma, one_minus_gamma])
        mask = (problem[0] > F.low * one_minus_gamma**2 / edge) & (problem[0] < F.high * edge)
        mask &= effective_gamma > 0
        w = map_blocks(lambda block: _solve_by_continuation(F, block), BLOCK_SIZE, problem[:, mask])
        density[mask] = w.imag / abs(w) / abs(w) / (np.pi * gamma[mask]) / F.scale
    return SpectralDensity(unwrap_scalar(density), unwrap_scalar(atom))


def _solve_by_continuation(fisher: Fisher, problem: Array) -> Array:
    """Return w for each column (x, γ, 1 − γ) of `problem`. It is real outside the support.

    The equation has many roots, but exactly one in the upper half-plane when x is there too. So the
    imaginary part of x decreases from a large value, with one Newton step for each decrease.

    scipy has no adaptive continuation. `scipy.optimize.newton` at fixed heights was 3 to 7 times
    slower in `make bench-library`, and cannot reject a step to another root.
    """

    def evaluate_state(w: Array, problem: Array) -> Array:
        """Return w, x(w), its derivative, and the tolerance on x."""
        tau, derivative, magnitude = fisher.compute_tau(-w, *problem[1:])
        return np.array([w, -tau, derivative, RESIDUAL_TOLERANCE * abs(w) * magnitude])

    state = evaluate_state(problem[0] + 4j * (1 + problem[1]), problem)
    roots, indices = np.empty_like(state[0]), np.arange(problem.shape[1])
    contraction = np.full(indices.size, INITIAL_CONTRACTION)
    for _ in range(MAX_ITERATIONS):
        x, (w, z, derivative, tolerance) = problem[0], state
        distance = abs(z - x) / tolerance.real
        factor = np.maximum(contraction, INITIAL_CONTRACTION / distance)
        target = np.where(distance <= 1, x, x + factor * (factor * (z.real - x) + 1j * z.imag))
        trial = w + (target - z) / derivative
        # The last step, to the real line, barely changes the imaginary part of a root that has one.
        roots[indices] = np.where(trial.imag > 0.75 * w.imag, trial, w.real)
        if not (is_active := ~(distance <= 1)).any():
            return roots
        arrays: Any = indices, problem, state, factor, target, trial
        indices, problem, state, factor, target, trial = (a.compress(is_active, -1) for a in arrays)
        trial_state = evaluate_state(trial, problem)
        is_accepted = (trial.imag > 0) & (abs(trial_state[1] - target) < 0.5 * target.imag)
        np.copyto(state, trial_state, where=is_accepted)
        contraction = factor ** np.where(is_accepted, 1.5, 0.4)
    raise ValueError("spectrum, x and gamma span too many orders of magnitude to find the density")
