"""Distributions of eigenvalues s, and their means dₖ(κ) of sᵏ/(s + κ)ᵏ at many κ at once.

`Uniform` and `Semicircle` are the continuous distributions ξ of the paper's Appendix A, for
λ = 1/s. For κ ≥ 0 the integrand is analytic in log λ, so a short quadrature rule there is exact to
round-off. The spectral density and a negative penalty take κ next to the poles, where only the
closed form will do.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from overparam._checks import Array

CACHE_BLOCK_SIZE = 2**14  # entries of the κ × s matrix that are formed at a time
DOT_LENGTH = 2048  # a longer dot product is summed in chunks, to limit its round-off
PANEL_WIDTH, NODE_COUNT = 3.5, 24  # in log s; Chebyshev interpolation is then exact to round-off
NODE_ANGLES = (np.arange(NODE_COUNT) + 0.5) * np.pi / NODE_COUNT
MIN_POINT_COUNT = 4  # for fewer values of κ, compressing the atoms costs more than it saves


class DiscreteMeasure:
    """The measure Σⱼ wⱼ δ(sⱼ), with positive `values` sⱼ."""

    def __init__(self, values: Array, weights: Array) -> None:
        self.values, self.weights = values, weights

    def compute_sums(self, kappa: Array, max_power: int) -> Array:
        """Return Σw rᵏ and Σw rᵏ/s for k = 1 to `max_power`, in that order, where r = s/(s + κ).

        For weights that sum to one these are d₁, (1 − d₁)/κ, d₂, (d₁ − d₂)/κ and so on. The
        differences have no cancellation, even at κ = 0.
        """
        flat = np.ravel(kappa)
        is_direct = np.iscomplexobj(flat) or (flat < 0).any() or flat.size < MIN_POINT_COUNT
        values, weights = (self.values, self.weights) if is_direct else self._compressed_atoms
        sums = np.zeros((max_power, 2, flat.size), flat.dtype)
        for first in range(0, values.size, DOT_LENGTH):
            s, w = values[first : first + DOT_LENGTH], weights[first : first + DOT_LENGTH]
            rows, step = np.array([w, w / s], flat.dtype), CACHE_BLOCK_SIZE // s.size
            for start in range(0, flat.size, step):
                ratio = s / (s + flat[start : start + step, None])
                for k in range(max_power):
                    sums[k, :, start : start + step] += rows @ (ratio ** (k + 1) if k else ratio).T
        return sums.reshape(2 * max_power, *np.shape(kappa))

    @cached_property
    def _compressed_atoms(self) -> tuple[Array, Array]:
        """The values and weights of a few atoms that have the same sums at all κ ≥ 0.

        As a function of log s, r has no pole within π of the real line, so on each panel it equals
        its Chebyshev interpolant to round-off. Summing the interpolant over the atoms moves their
        weight onto the nodes, where some of it may be slightly negative.
        """
        order = np.argsort(self.values)
        logs = np.log(self.values[order]) / PANEL_WIDTH
        panels, starts = np.unique(np.ceil(logs), return_index=True)
        if panels.size * NODE_COUNT >= logs.size:
            return self.values, self.weights
        x = 2 * (logs - np.ceil(logs)) + 1
        sums, two_x = np.empty((NODE_COUNT, panels.size)), 2 * x
        term, previous = self.weights[order], self.weights[order] * x
        for degree in range(NODE_COUNT):
            sums[degree] = np.add.reduceat(term, starts)
            term, previous = two_x * term - previous, term
        sums[0] /= 2
        weights = np.cos(NODE_ANGLES[:, None] * np.arange(NODE_COUNT)) @ sums * (2 / NODE_COUNT)
        nodes = np.exp(PANEL_WIDTH * (panels + (np.cos(NODE_ANGLES)[:, None] - 1) / 2))
        return nodes.ravel(), weights.ravel()


class Uniform(NamedTuple):
    """The uniform distribution on [low, high]."""

    low: float
    high: float

    def create_quadrature_rule(self) -> tuple[Array, Array]:
        """Return nodes λ and unnormalised weights: Gauss–Legendre on panels in log λ."""
        width = np.log(self.high) - np.log(self.low)
        panels = int(width / 2) + 1
        nodes, weights = np.polynomial.legendre.leggauss(16)
        position = (np.arange(panels)[:, None] + (1 + nodes) / 2) / panels
        fraction = np.exp(width * (position - 1))
        return (self.high * fraction).ravel(), (weights * fraction).ravel()

    def compute_moments(self, kappa: Array) -> tuple[Array, Array]:
        """Return d₁ and d₂ in closed form."""
        left, right = 1 + kappa * self.low, 1 + kappa * self.high
        ratio = right / left
        log_factor = np.divide(np.log(ratio), ratio - 1, out=np.ones_like(ratio), where=ratio != 1)
        return log_factor / left, 1 / (left * right)


class Semicircle(NamedTuple):
    """The semicircle distribution of radius 1, on [low, high]."""

    low: float
    high: float

    def create_quadrature_rule(self) -> tuple[Array, Array]:
        """Return nodes λ and unnormalised weights: the midpoint rule in φ, for log λ ∝ sin²φ."""
        width = np.log1p(2 / self.low)
        count = 24 + int(4 * width)
        angle = (np.arange(count) + 0.5) * np.pi / (2 * count)
        lower, upper = width * np.sin(angle) ** 2, width * np.cos(angle) ** 2
        height = np.sqrt(np.expm1(lower) / width) * np.sqrt(-np.expm1(-upper) / width)
        return self.low * np.exp(lower), height * np.exp(lower) * np.sin(2 * angle)

    def compute_moments(self, kappa: Array) -> tuple[Array, Array]:
        """Return d₁ and d₂ in closed form."""
        left, right = np.sqrt(1 + kappa * self.low), np.sqrt(1 + kappa * self.high)
        d1 = 4 / (left + right) ** 2
        return d1, d1 / (left * right)
