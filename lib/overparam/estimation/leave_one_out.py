"""How a GLM's output for each sample would change, had that sample been left out (chapter 11).

Everything is in the coordinates of a `Design`, where η = Zc and the penalty is Σ dⱼcⱼ²/2.
"""

from itertools import combinations_with_replacement

import numpy as np

from overparam._checks import Array
from overparam.estimation.design import Design
from overparam.estimation.glm import assemble_hessian

EXACT_COMPONENT_COUNT = 32  # leading components that take the exact Newton step
FIXED_POINT_TOLERANCE = 5e-3  # on the total rise in the loss, far below its standard error
MAX_FIXED_POINT_ITERATIONS = 100


def compute_newton_step(u: Array, d: Array, g: Array, w: Array) -> Array:
    """Return Hᵢ(I − WᵢHᵢ)⁻¹gᵢ, the change in ηᵢ from one Newton step without sample i.

    gᵢ and Wᵢ are the gradient and Hessian of its loss in its k outputs, u = √weights · Z, and
    Hᵢ = uᵢᵀ(Σ Wᵢ ⊗ uᵢuᵢᵀ + D)⁻¹uᵢ. With r coordinates this costs about n(rk)².
    """
    rank, k = len(d), g.shape[1]
    inverse = np.linalg.inv(assemble_hessian(u, d, w)).reshape(k, rank, k, rank)
    leverage = np.empty_like(w)
    for a, b in combinations_with_replacement(range(k), 2):
        leverage[:, a, b] = leverage[:, b, a] = np.einsum("ij,ij->i", u @ inverse[a, :, b], u)
    return (leverage @ np.linalg.solve(np.eye(k) - w @ leverage, g[..., None]))[..., 0]


@np.errstate(divide="ignore", invalid="ignore")  # at a leverage of 1, the loss becomes infinite
def approximate_newton_step(design: Design, d: Array, g: Array, w: Array) -> Array:
    """Return the same step at a cost of about nk(r + k²) for each of a few iterations.

    Along most components, the other samples act on sample i as if they all had one Hessian Ω. That
    is a ridge regression along each eigenvector of Ω, whose step is Gᵢgᵢ. Like the paper's h, Ω is
    a fixed point: a mean of the Wᵢ in which a sample counts less, the higher its leverage.

        Hᵢ = Σⱼ uᵢⱼ²/(Ω + dⱼ),    Gᵢ = Hᵢ/(1 − ΩHᵢ),    Σᵢ (I + WᵢGᵢ)⁻¹(Wᵢ − Ω) = 0.

    That fails along the few components that separate the classes, where a sample's neighbours have
    Hessians like its own. So the leading components take the exact step, with the Hessians
    (I + WᵢGᵢ)⁻¹Wᵢ that the other components leave.
    """
    count, terms = EXACT_COMPONENT_COUNT, design.leverage_terms
    leading = design.root_weights * design.basis[:, :count], d[:count]
    if len(d) <= count:
        return compute_newton_step(*leading, g, w)
    identity, omega, rise = np.eye(g.shape[1]), w.mean(0), 0.0
    for _ in range(MAX_FIXED_POINT_ITERATIONS):
        values, vectors = np.linalg.eigh(omega)
        rotated_g, rotated_w = g @ vectors, vectors.T @ w @ vectors  # Ω and Gᵢ are now diagonal
        inverse = 1 / (values + d[:, None])
        complement = design.leverage_complement[:, None] + terms @ (d[:, None] * inverse)
        gains = terms @ inverse / complement
        rise, previous_rise = np.vdot(gains, rotated_g**2), rise
        if abs(rise - previous_rise) <= FIXED_POINT_TOLERANCE * rise:
            break
        discounts = np.linalg.inv(identity + rotated_w * gains[:, None])
        omega = np.linalg.solve(discounts.sum(0), (discounts @ rotated_w).sum(0))
        omega = vectors @ (omega + omega.T) @ vectors.T / 2
    else:
        raise np.linalg.LinAlgError("the fixed point for the mean Hessian did not converge")
    trailing_gains = terms[:, count:] @ inverse[count:] / complement
    remaining_w = np.linalg.solve(identity + rotated_w * trailing_gains[:, None], rotated_w)
    step = gains * rotated_g + compute_newton_step(*leading, rotated_g, remaining_w)
    for a, mean_w in enumerate((values / (1 + values * trailing_gains)).T):  # counted twice above
        step[:, [a]] -= compute_newton_step(*leading, rotated_g[:, [a]], mean_w[:, None, None])
    return step @ vectors.T
