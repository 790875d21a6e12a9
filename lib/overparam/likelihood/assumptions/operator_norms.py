"""The operator norms in Assumptions 2 and 3, by power iteration on automatic derivatives.

No p × p matrix is formed. Each problem has its own copy of θ, so that one backward pass multiplies
every problem's matrix by its own vector. Every iterate is a lower bound on the norm. The public
functions need gradients to be enabled.
"""

from functools import partial

import torch
from numpy.random import Generator
from torch import Tensor
from torch.linalg import vecdot

from overparam.likelihood._autodiff.derivatives import LinearMap, compute_gradient
from overparam.likelihood._inputs import check_finite, draw_normal, split_batches
from overparam.likelihood.models import BoundModel

BATCH_ELEMENTS = 2**18  # in each of the dozens of arrays that a fourth derivative stores
POWER_TOLERANCE = 1e-3  # relative gain at which the iteration stops: within 3% of the dense norms
MAX_POWER_STEPS, FOURTH_DERIVATIVE_STEPS = 60, 12
RESIDUAL_ROUND_OFF = 1e-12  # of ‖J‖²: a smaller ‖w‖ is cancellation error
RANKING_PROBE_COUNT = 4
# A norm that grows by this factor at a response 1e15 σ away grows with y, and has no supremum.
UNBOUNDED_GROWTH = 1e4

compute_gradient_graph = partial(compute_gradient, create_graph=True)


def _run_power_iteration(
    multiply: LinearMap, vectors: Tensor, max_steps: int = MAX_POWER_STEPS
) -> tuple[Tensor, Tensor]:
    """Return the largest ‖multiply(v)‖ found for each unit row v, and the last such rows.

    `vectors` is (..., rows, p). Each group of rows stops when its own norms have converged.
    """
    vectors = vectors / vectors.norm(dim=-1, keepdim=True)
    best = torch.zeros_like(vectors[..., :1])
    is_active = torch.ones_like(best, dtype=torch.bool)
    for _ in range(max_steps):
        norms = (images := multiply(vectors)).norm(dim=-1, keepdim=True)
        best += (gain := (norms - best).clamp(min=0).where(is_active, 0.0))
        images = images * norms.clamp(min=1e-300).reciprocal()
        vectors = images if is_active.all() else images.where(is_active, vectors)
        is_active = (gain.norm(dim=-2) > POWER_TOLERANCE * best.norm(dim=-2))[..., None]
        if not is_active.any():
            break
    return best[..., 0], vectors


def _split_samples(model: BoundModel, x: Tensor, copy_count: int = 1) -> list[slice]:
    return split_batches(len(x), copy_count * max(model.p, x[0].numel()), BATCH_ELEMENTS)


def _track_scores(model: BoundModel, theta: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return a copy of θ for each sample, and that sample's score as a function of it."""
    thetas = theta.expand(len(x), -1).requires_grad_()
    log_densities = model.compute_log_density_per_sample(thetas, x, y)
    return thetas, compute_gradient_graph(log_densities, thetas)


def create_residual_product(model: BoundModel, x: Tensor, y: Tensor) -> LinearMap:
    """Return the map to the rows w(zᵢ)vᵢ, with w = ∇² log f + JJᵀ. All samples may share one v."""
    thetas, scores = _track_scores(model, model.theta, x, y)
    J = scores.detach()
    round_off = RESIDUAL_ROUND_OFF * vecdot(J, J)

    def multiply_rows(v: Tensor) -> Tensor:
        rows = compute_gradient(scores, thetas, v.expand_as(J)).addcmul(J, vecdot(J, v)[:, None])
        return rows.mul_((rows.norm(dim=1) > round_off * v.norm(dim=1))[:, None])

    return multiply_rows


def estimate_nu2(model: BoundModel, x: Tensor, rng: Generator) -> tuple[float, float]:
    """Return ν² = ‖E w²‖ and its standard error, with y drawn from the model.

    The top eigenvalue of a sample mean is far too large unless there are many more samples than
    parameters. So one half of the samples selects the direction v, and the other estimates E‖wv‖².
    """
    halves = []
    for half in x.tensor_split([len(x) // 2]):
        y, batches = model.sample_responses(model.theta, half, rng), _split_samples(model, half, 2)
        halves.append([create_residual_product(model, half[batch], y[batch]) for batch in batches])
    start, zero = draw_normal((1, model.p), rng, x), model.theta.new_zeros(1, model.p)
    top = _run_power_iteration(lambda v: sum((w(w(v)).sum(0) for w in halves[0]), zero), start)[1]
    squares = torch.cat([w(top).square().sum(1) for w in halves[1]])
    return squares.mean().item(), squares.std().item() / len(squares) ** 0.5


def search_kappa(model: BoundModel, x: Tensor, rng: Generator) -> float:
    """Return κ = sup ‖w‖."""

    def compute_norms(y: Tensor) -> Tensor:
        norms = x.new_empty(len(x), dtype=torch.float64)
        for batch in _split_samples(model, x):
            w = create_residual_product(model, x[batch], y[batch])
            norms[batch] = _run_power_iteration(w, draw_normal((len(x[batch]), model.p), rng, x))[0]
        return norms

    norms = torch.cat([*map(compute_norms, model.get_extreme_responses(model.theta, x, rng))])
    kappa, tail = check_finite("derivatives", norms).max(), model.get_tail_response(model.theta, x)
    is_unbounded = tail is not None and compute_norms(tail).max() > UNBOUNDED_GROWTH * kappa
    return torch.inf if is_unbounded else kappa.item()


def _rank_samples(model: BoundModel, theta: Tensor, x: Tensor, y: Tensor, rng: Generator) -> list:
    """Return the samples' indices, ranked in turn by their third and their fourth derivatives.

    The rough norms of the two can peak far apart, as sine and cosine do.
    """
    sizes = theta.new_zeros(len(x), 2)
    probes = draw_normal((RANKING_PROBE_COUNT, 2, 1, model.p), rng, theta)
    for batch in _split_samples(model, x):
        thetas, scores = _track_scores(model, theta, x[batch], y[batch])
        for u, v in probes.expand(-1, -1, len(thetas), -1):
            third = compute_gradient_graph(compute_gradient_graph(scores, thetas, u), thetas, v)
            derivatives = torch.stack([third.detach(), compute_gradient(third, thetas, v)], 1)
            sizes[batch] += vecdot(derivatives, derivatives)
    ranking = sizes.nan_to_num(-1.0).argsort(dim=0, descending=True, stable=True)
    return [*dict.fromkeys(ranking.flatten().tolist())]


def _compute_batch_norms(
    model: BoundModel, theta: Tensor, x: Tensor, y: Tensor, j: slice, rng: Generator
) -> Tensor:
    """Return ‖Uʲ‖ and its Lipschitz constant for a slice of j, as (n, 2, coordinates).

    The fourth derivative is symmetric, so Uʲ changes fastest along the vector that it acts on.
    """
    shape = len(x), (count := j.stop - j.start), model.p
    thetas, scores = _track_scores(model, theta, *(z.repeat_interleave(count, 0) for z in (x, y)))
    columns = compute_gradient_graph(scores.view(shape).diagonal(j.start, 1, 2), thetas)

    def multiply_third(v: Tensor) -> Tensor:  # Uʲvⱼ
        return compute_gradient(columns, thetas, v.flatten(0, 1)).view(shape)

    def multiply_fourth(v: Tensor) -> Tensor:  # (vⱼ·∇)Uʲvⱼ
        third = compute_gradient_graph(columns, thetas, v.flatten(0, 1))
        return compute_gradient(third, thetas, v.flatten(0, 1)).view(shape)

    start = draw_normal(shape, rng, theta) / model.p**0.5
    start.diagonal(j.start, 1, 2).add_(1.0)
    beta, top = _run_power_iteration(multiply_third, start)
    alpha = _run_power_iteration(multiply_fourth, top + start / 2, FOURTH_DERIVATIVE_STEPS)[0]
    return torch.stack([beta, alpha], 1)


def search_taylor_norms(
    model: BoundModel, x: Tensor, sample_count: int, radius: float, rng: Generator
) -> tuple[float, float, Tensor]:
    """Return Σβ², Σα² and (β, α), over the samples with the largest derivatives, ignoring NaN."""
    if model.is_quadratic:
        return 0.0, 0.0, model.theta.new_zeros(2, model.p)
    norms, tail_norms = model.theta.new_full((2, 2, model.p), torch.nan)

    def update_maxima(maxima: Tensor, theta: Tensor, x: Tensor, y: Tensor) -> None:
        for batch in _split_samples(model, x, model.p):
            for j in split_batches(model.p, max(model.p, x[0].numel()), BATCH_ELEMENTS):
                for sample_norms in _compute_batch_norms(model, theta, x[batch], y[batch], j, rng):
                    maxima[:, j] = maxima[:, j].fmax(sample_norms)

    x, y = torch.cat([x, x]), torch.cat(model.get_extreme_responses(model.theta, x, rng)[:2])
    direction = draw_normal(model.theta.shape, rng, x)
    displaced = model.theta + radius * direction / direction.norm()
    for theta, count in ((model.theta, sample_count // 2), (displaced, (sample_count + 1) // 2)):
        if top := _rank_samples(model, theta, x, y, rng)[:count]:
            update_maxima(norms, theta, x[top], y[top])
    if not (sums := norms.square().sum(1)).isfinite().all():
        raise ValueError(f"model has derivatives that overflow or are NaN within spread={radius:g}")
    if (tail := model.get_tail_response(model.theta, x[top[-1:]])) is not None:
        update_maxima(tail_norms, displaced, x[top[-1:]], tail)
        sums[tail_norms.square().sum(1) > UNBOUNDED_GROWTH * sums] = torch.inf
    return *sums.tolist(), norms
