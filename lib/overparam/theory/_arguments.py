"""The arguments that several formulas share, validated and in the form that solvers take."""

from fractions import Fraction
from typing import Any

import numpy as np

from overparam._checks import MAX_GRID_POINTS, Array, as_array, as_grid, as_numpy
from overparam.theory._numerics.measures import DiscreteMeasure
from overparam.theory.spectrum import MAX_EIGENVALUES, Spectrum

MAX_RATIO = 1e30  # of γ, φ and M, and of their reciprocals
MAX_TAU_RATIO = 1e100  # of τ to the maximum eigenvalue, either way; beyond it d₂ underflows
MAX_CONDITION = 1e300  # of the positive eigenvalues, so that their reciprocals are finite
MIN_POSITIVE_FRACTION = 1e-100  # below it no γ is near the threshold, and squares underflow
CLOSED_FORM_RADIUS = 1 / 4  # of |κ|/min s: inside it the quadrature rules are exact to round-off


def as_ratio(name: str, value: Any, at_most: float = MAX_RATIO) -> Array:
    """Return a ratio of two sizes, such as γ = p/n."""
    return as_grid(name, value, at_least=1 / MAX_RATIO, at_most=at_most)


def as_members(members: Any) -> Array:
    """Return the sizes of ensembles: integers, or infinity."""
    sizes = as_numpy("members", members, MAX_GRID_POINTS)
    if (as_ratio("members", np.where(sizes == np.inf, 1, sizes)) % 1).any():
        raise ValueError("members must hold integers, or inf")
    return sizes.astype(np.float64)


@np.errstate(over="ignore")
def as_multiple(name: str, array: Array, unit: float, max_ratio: float = MAX_TAU_RATIO) -> Array:
    """Return `array`/`unit`, unless a value is neither 0 nor within `max_ratio` of `unit`."""
    ratios = np.where(array == 0, 1, abs(array) / unit)
    as_array(f"{name} / {unit:g} in magnitude", ratios, at_least=1 / max_ratio, at_most=max_ratio)
    return array / unit


class Fisher(DiscreteMeasure):
    """The positive eigenvalues of F. They, τ and κ are in units of `scale`, the maximum.

    A direction with no Fisher information is never fitted and adds no risk, so a singular F acts
    as its positive part does at the effective ratio γ × `positive_fraction`.
    """

    def __init__(self, spectrum: Any, name: str = "spectrum") -> None:
        """Validate a `Spectrum` or a list of eigenvalues, which an error calls `name`."""
        try:
            self.spectrum = spectrum if isinstance(spectrum, Spectrum) else Spectrum(spectrum)
        except ValueError as error:
            raise ValueError(f"{name} must be a Spectrum or its eigenvalues: {error}") from None
        s, w = self.spectrum.eigenvalues, self.spectrum.weights
        if s.min() < 0:
            raise ValueError(
                f"{name} has the negative eigenvalue {s.min():g}, and a Fisher matrix has none. "
                "If it is float32 round-off, pass the eigenvalues with that dtype"
            )
        mask = (s > 0) & (w > 0)
        # For F = 0 any atom will do, since the effective γ is 0.
        s, w = (s[mask], w[mask]) if mask.any() else np.ones((2, 1))
        self.scale, self.positive_fraction = float(s.max()), self.spectrum.positive_share
        as_grid(f"{name} condition number", self.scale / float(s.min()), at_most=MAX_CONDITION)
        super().__init__(s / self.scale, w / w.sum())
        support = self.spectrum.support if self.spectrum.law else (s.min(), s.max())
        self.low, self.high = np.divide(support, self.scale)

    def scale_gamma(self, gamma: Array) -> tuple[Array, Array]:
        """Return the effective γ and 1 minus it, the second to full precision even when tiny.

        The float nearest to the interpolation threshold counts as the threshold itself.
        """
        fraction = float(self.positive_fraction)
        if fraction < MIN_POSITIVE_FRACTION:
            return gamma * fraction, 1.0 - gamma * fraction
        threshold = float(1 / self.positive_fraction)
        remainder = float(1 / self.positive_fraction - Fraction(threshold))
        return gamma * fraction, (threshold - gamma + remainder * (gamma != threshold)) * fraction

    def compute_sums(self, kappa: Array, max_power: int) -> Array:
        """Return the sums of `DiscreteMeasure`. Unless κ ≥ 0, `max_power` must be 2."""
        sums, distribution = super().compute_sums(kappa, max_power), self.spectrum.law
        # Quadrature is exact at κ ≥ 0 and close to κ = 0, which is where closed forms cancel.
        mask = (abs(kappa) > CLOSED_FORM_RADIUS * self.low) & (kappa != abs(kappa))
        if distribution and mask.any():
            d1, d2 = distribution.compute_moments(kappa[mask] * self.scale)
            sums[:, mask] = d1, (1 - d1) / kappa[mask], d2, (d1 - d2) / kappa[mask]
        return sums

    def compute_tau(self, kappa: Array, gamma: Array, one_minus_gamma: Array) -> tuple[Array, ...]:
        """Return τ = κ(1 − γd₁), its derivative 1 − γd₂, and the magnitude of their terms.

        `gamma` is the effective γ. Below 2, 1 − γd₁ has less cancellation as 1 − γ + γ(1 − d₁).
        """
        d1, complement, _, difference = self.compute_sums(kappa, 2)
        first = np.where(gamma < 2, one_minus_gamma, 1)
        second = gamma * np.where(gamma < 2, kappa * complement, -d1)
        factor, third = first + second, gamma * kappa * difference
        return kappa * factor, factor + third, abs(first) + abs(second) + abs(third)


class Signal:
    """θ* outside F's null space: Σⱼ θⱼ² δ(sⱼ) is `mass` times `measure`, F's if isotropic."""

    @np.errstate(over="ignore")  # only an eigenvalue of zero weight can exceed the scale
    def __init__(self, signal: Any, fisher: Fisher) -> None:
        """Validate ‖θ*‖², or a squared norm for each eigenvalue."""
        signal = as_array("signal", signal, at_least=0, max_size=MAX_EIGENVALUES)
        s, self.scale = fisher.spectrum.eigenvalues, fisher.scale
        self.measure: DiscreteMeasure = fisher
        if signal.ndim == 0:
            self.mass = float(signal) * float(fisher.positive_fraction)
            return
        if signal.shape != s.shape:
            raise ValueError(f"signal must be a number or of shape {s.shape}, not {signal.shape}")
        s = np.minimum(s / self.scale, MAX_CONDITION)
        mask = (s >= 1 / MAX_CONDITION) & (signal > 0)
        self.mass = float(signal[mask].max(initial=0))
        if self.mass and not fisher.positive_fraction:
            raise ValueError("signal lies on eigenvalues of no weight, and all the others are zero")
        if self.mass:
            self.measure = DiscreteMeasure(s[mask], signal[mask] / self.mass)

    @np.errstate(over="ignore")
    def compute_sums(self, kappa: Array) -> Array:
        """Return κ² Σⱼ sⱼθⱼ²/(sⱼ + κ)² and κ Σⱼ sⱼ²θⱼ²/(sⱼ + κ)²."""
        _, _, d2, difference = self.measure.compute_sums(kappa, 2)
        return kappa * np.array([kappa * difference, d2]) * self.mass * self.scale


def as_tau(tau: Any, fisher: Fisher, at_least: float | None = 0) -> Array:
    """Return `tau` in units of the maximum eigenvalue."""
    tau = as_grid("tau", tau, at_least=at_least)
    # F = 0 has no scale to measure τ by, and no τ changes its result.
    return as_multiple("tau", tau, fisher.scale) if fisher.positive_fraction else np.sign(abs(tau))
