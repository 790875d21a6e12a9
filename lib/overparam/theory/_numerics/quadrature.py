"""Quadrature rules, among them those that write a distribution as a mixture of centred normals."""

from functools import cache

import numpy as np

from overparam._checks import Array, Values

MAX_LOGISTIC_COMPONENTS = 12  # of the normal mixture that gives the sigmoid to within 1e-9
WEIGHT_CUTOFF = 1e-15  # of a node, relative to the maximum


def create_sinh_rule(low: Values, high: Values, width: Array, count: int) -> tuple[Array, Array]:
    """Return `count` nodes and weights on [low, high], dense within `width` of 0 and sparse beyond.

    This is the midpoint rule in t, for x = width × sinh t. Its error falls exponentially if the
    integrand is smooth, and at each end either vanishes or is even. Axis 0 runs over the nodes.
    """
    first = np.arcsinh(low / width)
    step = (np.arcsinh(high / width) - first) / count
    t = np.arange(0.5, count)[:, None] * step + first
    return width * np.sinh(t), width * step * np.cosh(t)


def create_gamma_rule(shape: float) -> tuple[Array, Array]:
    """Return the trapezoidal rule, in log x, for a gamma variable x of mean one."""
    logs = np.arange(-250, 30) * min(0.3, 0.5 / shape**0.5)
    weights = np.exp(shape * (logs - np.expm1(logs)))
    mask = weights > WEIGHT_CUTOFF
    return np.exp(logs[mask]), weights[mask] / weights[mask].sum()


@cache
def create_logistic_mixture(size: int = MAX_LOGISTIC_COMPONENTS) -> tuple[Array, Array]:
    """A logistic variable is 2K times a standard normal one, where K has Kolmogorov's distribution.

    Lanczos's recurrence turns a fine grid for log K into a Gauss rule of min(size, 12) nodes. The
    result is their variances and weights.
    """
    logs, k = np.linspace(-1.5, 1.6, 200), np.arange(1, 40)[:, None]
    squares = 2 * k**2 * np.exp(2 * logs)
    density = np.abs(((-1) ** k * squares * np.exp(-squares)).sum(0))
    basis = np.sqrt(density / density.sum())[:, None]
    for _ in range(min(size, MAX_LOGISTIC_COMPONENTS) - 1):
        basis = np.linalg.qr(np.column_stack([basis, logs * basis[:, -1]]))[0]
    nodes, vectors = np.linalg.eigh(basis.T * logs @ basis)
    return 4 * np.exp(2 * nodes), vectors[0] ** 2 / (vectors[0] ** 2).sum()


def compute_information(variances: Array, weights: Array) -> float:
    """Return ∫ f′²/f for a mixture's density f, by the trapezoidal rule in log |ε|."""
    step, ends = 0.01, np.log([variances.min(), variances.max()]) / 2
    x = np.exp(np.arange(ends[0] - 12, ends[1] + 2.5, step))
    terms = np.exp(-(x[:, None] ** 2) / (2 * variances)) * weights / np.sqrt(2 * np.pi * variances)
    derivative = x * (terms @ (1 / variances))
    return float(2 * step * (x * derivative**2 / (terms.sum(1) + 1e-300)).sum())
