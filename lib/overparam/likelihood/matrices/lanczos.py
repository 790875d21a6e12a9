"""The spectrum of a curvature matrix that is too large to form, by block Lanczos quadrature."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from numpy.typing import ArrayLike

from overparam._checks import Array, as_float, as_grid, as_int
from overparam._memory import check_memory
from overparam._progress import track_progress
from overparam.likelihood._autodiff.derivatives import LinearMap
from overparam.likelihood._inputs import Data, Inputs, check_finite, create_rng
from overparam.likelihood.matrices.exact import Kind, bind_arguments
from overparam.likelihood.matrices.products import create_product
from overparam.likelihood.models import Likelihood
from overparam.theory import Spectrum, stieltjes

MAX_STEP_COUNT = 150
DEFAULT_PENALTIES = np.geomspace(1e-6, 1, 7)  # times the largest eigenvalue
STANDARD_ERRORS = 3
# Two passes make a block orthogonal. A third is needed where part of the Krylov space is invariant,
# because the first then leaves only round-off.
ORTHOGONALISATION_PASSES = 3
RITZ_TOLERANCE = 0.1  # a converged Ritz pair's residual, over the gap that one block spans
MIN_ROUND_OFF = 1e-14  # of the largest node, from the eigensolver
LARGE_NODE_ROUND_OFF = 100  # times the bound for small nodes, giving 12 ε‖A‖ in float32
RESTART_FACTOR = 4  # in the number of probes

# The nodes, the number of eigenvalues that each stands for in the Gauss and in the Gauss–Radau rule
# as (2, nodes), and the variance of the mean of those two counts.
Rules = tuple[Array, Array, Array]


def iterate_lanczos(
    multiply_block: LinearMap, like: torch.Tensor, probe_count: int, rng: np.random.Generator
) -> Iterator[Rules]:
    """Yield the rules after each product of a symmetric matrix A with a block of vectors.

    `like` has a vector's length, dtype and device. If the Krylov space becomes invariant, some
    eigenvalue repeats more often than there are probes, and the iteration restarts with more.
    """
    p, probe_count = len(like), min(probe_count, len(like))
    # check_memory allows for four float64 copies, so this is a float32 basis of 24 steps.
    check_memory("the Lanczos basis", (3 * probe_count, p), like.device)
    probes = torch.from_numpy(rng.standard_normal((probe_count, p))).to(like)
    basis, projection = [torch.linalg.qr(probes.T)[0].T], np.zeros((0, 0))
    while True:
        products = check_finite("derivatives", multiply_block(basis[-1]))
        rows = torch.cat([products @ block.T for block in basis], 1).cpu().numpy()
        projection = np.pad(projection, (0, len(rows)))  # T = QAQᵀ for the basis Q
        projection[-len(rows) :], projection[:, -len(rows) :] = rows, rows.T
        new_block = products[: p - len(projection)].clone()
        for _ in range(ORTHOGONALISATION_PASSES):
            for block in basis:
                new_block.addmm_(new_block @ block.T, block, alpha=-1)
            new_block = torch.linalg.qr(new_block.T)[0].T.contiguous()
        basis.append(new_block)
        coupling = (new_block @ products.T).cpu().numpy()
        yield _compute_rules(projection, coupling, probe_count, p)
        if np.linalg.norm(coupling) <= 8 * torch.finfo(like.dtype).eps * np.linalg.norm(projection):
            yield from iterate_lanczos(multiply_block, like, RESTART_FACTOR * probe_count, rng)


def _compute_rules(projection: Array, coupling: Array, probe_count: int, p: int) -> Rules:
    """Return the Gauss rule of T, and the Gauss–Radau rule that has a node at zero."""
    nodes, vectors = np.linalg.eigh(projection)
    order = np.argsort(-abs(nodes))
    nodes, vectors, norm = nodes[order], vectors[:, order], abs(nodes).max()
    # The round-off of small nodes is far below ε‖A‖, and a negative one shows its size. Any more
    # would bias the many tiny eigenvalues of a large float32 network.
    max_round_off = norm * max(np.finfo(coupling.dtype).eps / 8, MIN_ROUND_OFF)
    round_off = np.clip(-2 * nodes.min(), norm * MIN_ROUND_OFF, max_round_off)
    nodes[abs(nodes) <= round_off] = 0
    if not (coupling.size and norm):  # T is similar to A, or A is zero
        return nodes, np.full((2, len(nodes)), p / len(nodes)), np.zeros(len(nodes))

    # A block finds at most `probe_count` copies of an eigenvalue, so that many equal nodes may
    # stand for more, and do not count as converged.
    residuals = coupling @ vectors[-coupling.shape[1] :]
    gaps = abs(nodes) - np.pad(abs(nodes)[probe_count - 1 :], (0, probe_count - 1), "edge")
    errors = np.linalg.norm(residuals, axis=0) + LARGE_NODE_ROUND_OFF * max_round_off
    count = int(np.argmin(errors < RITZ_TOLERANCE * gaps))
    gauss, components, border = nodes[count:], vectors[:probe_count, count:], residuals[:, count:]

    corner = border / (gauss + np.copysign(round_off, gauss)) @ border.T  # makes it singular
    radau, rotation = np.linalg.eigh(np.block([[np.diag(gauss), border.T], [border, corner]]))
    radau = np.where(abs(radau) > 2 * round_off, radau.clip(-norm, norm), 0)
    weights = np.square(np.hstack([components, components @ rotation[: len(gauss)]])).sum(0)
    # A converged node counts once. The others' mean counts m are χ², with variance 2m/probes.
    means = np.pad(weights * (p - count) / weights.sum(), (count, 0))
    is_gauss, is_converged = (np.arange(len(means)) < stop for stop in (len(nodes), count))
    counts = 2 * means * [is_gauss, ~is_gauss] + is_converged
    return np.append(nodes, radau), counts, 2 * means / probe_count


def _estimate_error(rules: Rules, gamma: Array, tau: Array) -> float:
    """Return the largest relative error in the ridge variance, from quadrature and the probes.

    With u = s/(s + κ) and Dₖ = γ mean uᵏ, the variance is D₂/(1 − D₂).
    """
    (nodes, counts, variances), logarithms = rules, []
    for weights in (*counts, counts.mean(0)):
        h = stieltjes(Spectrum(abs(nodes), weights, exact=True), gamma=gamma, tau=tau)
        u = abs(nodes) / (abs(nodes) + np.asarray(tau * (1 + h))[..., None])
        d2, d3 = (gamma * np.average(u**k, -1, weights) for k in (2, 3))
        logarithms.append(np.log(np.maximum([h, d2 / (1 - d2)], 1e-300)))
    # The rules bracket h. The variance is not monotone in the spectrum, so that the two rules can
    # agree on it by chance, while both are 70% too low.
    quadrature_error = abs(logarithms[0] - logarithms[1]).max(0) / 2

    # Through κ as well, a node's count moves D₂ by `influence`, relative to the other nodes, since
    # the counts have a fixed sum.
    influence = u**2 - 2 * np.asarray((d2 - d3) / (1 - d2))[..., None] * u
    influence -= np.average(influence, -1, variances + 1e-300, keepdims=True)
    deviation = gamma * np.sqrt(influence**2 @ variances) / weights.sum()
    standard_error = deviation / (d2 * (1 - d2) + 1e-300)
    return float(np.hypot(quadrature_error, STANDARD_ERRORS * standard_error).max())


def estimate_spectrum(
    model: Likelihood,
    data: Data | Inputs,
    *,
    kind: Kind,
    seed: int = 0,
    gamma: ArrayLike | None = None,
    tau: ArrayLike | None = None,
    tolerance: float = 0.05,
    probes: int = 16,
) -> Spectrum:
    """The spectrum of F, F̂ or ∇²Mₙ as a quadrature rule, without forming the matrix (chapter 12).

    For the matrix A, a random vector z with E zzᵀ = I, and any smooth f,

        tr f(A) = E zᵀf(A)z ≈ p Σⱼ wⱼ f(sⱼ),

    where the nodes sⱼ and weights wⱼ come from the Lanczos iteration on z. A block of `probes`
    vectors is iterated together. Eigenvalues that have converged get their exact weight 1/p, and
    the rest is the mean of the Gauss rule and the Gauss–Radau rule at zero, which bracket
    zᵀ(A + κ)⁻¹z and hence `stieltjes`. The iteration stops when half their relative difference, in
    that and in `ridge_risk`'s variance, is within `tolerance` together with three standard errors
    of the probes. It raises `ValueError` if 150 steps do not achieve that. A Hessian is judged by
    its absolute eigenvalues.

    Each step is one pass over the data, in the module's own dtype and on its device, or in float64
    if a layer has no forward-mode derivative. Memory holds the data, one batch, and `probes`
    vectors of length p for each step. The result does not give the rank or the smallest
    eigenvalue: use it with tau > 0.

    Parameters
    ----------
    model, data, kind, seed
        As for `curvature`.
    gamma, tau : float or array, optional
        Where the variance must converge. They broadcast, and naming the few values that you need
        saves steps. The default is a grid, with γ from 0.1 to p, and τ from 1e-6 to 1 times the
        largest eigenvalue. A narrow interpolation peak can fall between its points.
    tolerance : float
        The relative error allowed in the variance.
    probes : int
        The number of random vectors, from 2 to 256. Fewer make each step cheaper and the standard
        error larger, so raise `tolerance` with them.

    Returns
    -------
    Spectrum
        The nodes, largest first, and their weights.

    Examples
    --------
    >>> from torch import nn
    >>> from overparam.likelihood import Regression
    >>> model = Regression(nn.Linear(1000, 1, bias=False), sigma=1.0)
    >>> x = np.diag(1000**0.5 / np.arange(1, 1001))  # F has the eigenvalues 1/j²
    >>> estimate_spectrum(model, x, kind="fisher").eigenvalues[:3].round(4)
    array([1.    , 0.25  , 0.1111])
    """
    tolerance = as_float("tolerance", tolerance, above=0)
    probes, rng = as_int("probes", probes, at_least=2, at_most=256), create_rng(seed, 1)
    bound, x, y, diagonal = bind_arguments(model, data, kind, seed, split_backbone=False)
    gammas = as_grid("gamma", np.geomspace(0.1, bound.p, 20) if gamma is None else gamma, above=0)
    taus = as_grid("tau", DEFAULT_PENALTIES if tau is None else tau, above=0)
    if gamma is None or tau is None:
        gammas, taus = gammas.reshape(-1, 1), taus.ravel()
    if diagonal is not None:
        return Spectrum(diagonal.sort(descending=True).values, exact=True)

    multiply_block, dtype = create_product(bound, x, y, kind, seed)
    iteration = iterate_lanczos(multiply_block, bound.theta.to(dtype), probes, rng)
    for rules in track_progress(islice(iteration, MAX_STEP_COUNT), "Lanczos step"):
        nodes = rules[0] if kind == "hessian" else abs(rules[0])
        scale = (abs(nodes).max() or 1.0) if tau is None else 1.0
        if (error := _estimate_error(rules, gammas, scale * taus)) <= tolerance:
            order = np.argsort(nodes)[::-1]
            return Spectrum(nodes[order], rules[1].mean(0)[order], exact=True)
    raise ValueError(
        f"the ridge variance has an estimated error of {error:.1%} after {MAX_STEP_COUNT} Lanczos"
        " steps. Pass more probes, a larger tolerance, or only the gamma and tau that you need"
    )
