"""F, F̂ and ∇²Mₙ as sums over batches of samples. y=None selects F, and a given y F̂.

F and F̂ are Gram matrices BᵀB of a Jacobian B, whose columns for a linear layer are δ ⊗ a and are
not multiplied out. Their part of BBᵀ is (δᵢ·δⱼ)(aᵢ·aⱼ), which costs the sum of the layer's two
widths and not their product. Their part of BᵀB is Σᵢ (δᵢᵀδᵢ) ⊗ aᵢaᵢᵀ, which costs no more for r
outputs than for one.
"""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement

import torch
from numpy.random import Generator
from torch import Tensor

from overparam._memory import check_memory
from overparam._progress import track_progress
from overparam.likelihood._autodiff.derivatives import ACTIVATIONS_PER_INPUT
from overparam.likelihood._autodiff.jacobian import JacobianBlock
from overparam.likelihood._inputs import check_finite, create_rng, split_batches
from overparam.likelihood._inputs.tensors import BATCH_ELEMENTS
from overparam.likelihood.models import BoundModel, Likelihood

MIN_DRAWS, MIN_DRAWS_PER_PARAMETER = 50_000, 100  # for a sampled F: errors of 1% and 10%
MIN_BATCH_ROWS = 512  # with fewer, updating a p × p matrix costs more than computing the update
MAX_SQUARE_SIZE = 2**14  # beyond this p, a batch stays at 64 MB
STRIP_ROWS = 128  # of one triangle of a Gram matrix: fewer are too few for BLAS
MIN_FACTORED_GAIN = 100  # r·min(w, d)², below which δ ⊗ a is faster as dense columns
MAX_FACTORED_BLOCKS = 16  # each pair of them is multiplied separately
OUTER_PRODUCT_ELEMENTS = 2**19  # in one batch, so that it stays in the cache


def check_matrix_memory(model: Likelihood | BoundModel, size: int) -> None:
    """Raise ValueError unless a square matrix of this size fits in memory."""
    check_memory("the matrix (which estimate_spectrum does not form)", (size, size), model.device)


def count_draws(model: BoundModel, x: Tensor, y: Tensor | None) -> int:
    """Return the number of samples to average over. A sampled F cycles through x repeatedly."""
    minimum = max(MIN_DRAWS, MIN_DRAWS_PER_PARAMETER * model.p)
    return len(x) * (math.ceil(minimum / len(x)) if y is None and not model.has_exact_fisher else 1)


def iterate_batches(model: BoundModel, x: Tensor, y: Tensor | None, size: int) -> Iterator[tuple]:
    """Yield those samples in batches (x, y), given the `size` of each sample's derivatives."""
    limit = max(BATCH_ELEMENTS, MIN_BATCH_ROWS * min(model.p, MAX_SQUARE_SIZE))
    for batch in track_progress(split_batches(count_draws(model, x, y), size, limit), "batch"):
        indices = torch.arange(batch.start, batch.stop, device=x.device) % len(x)
        yield x[indices], None if y is None else y[indices]


def iterate_factors(
    model: BoundModel, x: Tensor, y: Tensor | None, rng: Generator
) -> Iterator[Tensor]:
    """Yield dense matrices B whose BᵀB sum to F or F̂."""
    for batch in iterate_batches(model, x, y, model.p * model.output_count):
        if y is None:
            factor = model.compute_fisher_factor(model.theta, batch[0], rng)
        else:
            factor = model.compute_scores(model.theta, *batch)
        yield check_finite("derivatives", factor) / count_draws(model, x, y) ** 0.5


def compute_factor(model: BoundModel, x: Tensor, y: Tensor | None, rng: Generator) -> Tensor:
    """Return B with at most p rows, such that BᵀB is F or F̂."""
    factor = model.theta.new_zeros(0, model.p)
    for rows in iterate_factors(model, x, y, rng):
        check_memory("the Jacobian", (len(factor) + len(rows), model.p), x.device)
        factor = torch.cat([factor, rows])
        factor = torch.linalg.qr(factor, mode="r")[1] if len(factor) > model.p else factor
    return factor


def multiply_rows(factors: list[tuple[Tensor, Tensor | None]]) -> Tensor:
    """Return BBᵀ for blocks of columns δ (n, r, w) ⊗ a (n, d), or δ alone, from one triangle."""
    n, rank, _ = factors[0][0].shape
    total = factors[0][0].new_zeros(n, rank, n, rank)
    for strip in split_batches(n, rank, STRIP_ROWS):
        for deltas, inputs in factors:
            products = torch.tensordot(deltas[strip], deltas[: strip.stop], ([2], [2]))
            if inputs is not None:
                products *= (inputs[strip] @ inputs[: strip.stop].T)[:, None, :, None]
            total[strip, :, : strip.stop] += products
        total[: strip.start, :, strip] = total[strip, :, : strip.start].permute(2, 3, 0, 1)
    return total.view(n * rank, n * rank)


def multiply_columns(matrix: Tensor) -> Tensor:
    """Return AᵀA."""
    return multiply_rows([(matrix.T[:, None], None)])


def _list_pairs(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct pairs of a column of each, and every pair's index among them."""
    pairs = torch.arange(left.shape[-1] * right.shape[-1], device=left.device)
    pairs = pairs.view(left.shape[-1], -1)
    return (pairs.minimum(pairs.T) if left is right else pairs).unique(return_inverse=True)


def _multiply_blocks(left: JacobianBlock, right: JacobianBlock) -> Tensor:
    """Return LᵀR. If R is dense, L must be the same block."""
    if right.inputs is None:
        return multiply_columns(right.output_gradients.flatten(0, 1))
    inputs = right.inputs.new_ones(len(right.inputs), 1) if left.inputs is None else left.inputs
    units, unit_indices = _list_pairs(left.output_gradients, right.output_gradients)
    features, feature_indices = _list_pairs(inputs, right.inputs)
    first, second, size = inputs.T.contiguous(), right.inputs.T.contiguous(), right.inputs.shape[1]
    total = inputs.new_zeros(len(features), len(units))
    limit = max(OUTER_PRODUCT_ELEMENTS, total.numel())
    for batch in split_batches(len(inputs), unit_indices.numel() + len(features), limit):
        deltas = (left.output_gradients[batch].mT @ right.output_gradients[batch]).flatten(1)
        products = first[:, batch].index_select(0, features // size)
        products *= second[:, batch].index_select(0, features % size)
        total.addmm_(products, deltas[:, units] if left is right else deltas)
    entries = total[feature_indices[:, None], unit_indices[:, None, :, None]]
    return entries.reshape(left.column_count, right.column_count)


def _merge_small_blocks(blocks: list[JacobianBlock], p: int) -> list[JacobianBlock]:
    """Return one dense block, followed by the blocks that are faster in factored form."""

    def is_large(block: JacobianBlock) -> bool:
        _, rank, width = block.output_gradients.shape
        gain = 0 if block.inputs is None else rank * min(width, block.inputs.shape[1]) ** 2
        return gain >= MIN_FACTORED_GAIN and block.column_count >= p / MAX_FACTORED_BLOCKS

    if dense := [block for block in blocks if not is_large(block)]:
        indices = torch.cat([block.indices for block in dense])
        dense = [JacobianBlock(indices, torch.cat([block.to_dense() for block in dense], 2))]
    return [*dense, *filter(is_large, blocks)]


def compute_fisher(model: BoundModel, x: Tensor, y: Tensor | None, rng: Generator) -> Tensor:
    """Return F or F̂."""
    check_matrix_memory(model, model.p)
    total = model.theta.new_zeros(model.p, model.p)
    size = model.p * math.ceil(model.factor_rank / MAX_FACTORED_BLOCKS)
    for inputs, responses in iterate_batches(model, x, y, size):
        blocks = _merge_small_blocks(model.compute_factor_blocks(inputs, responses, rng), model.p)
        for left, right in combinations_with_replacement(blocks, 2):
            product = _multiply_blocks(left, right)
            total.index_put_((left.indices[:, None], right.indices), product, accumulate=True)
            if left is not right:
                total.index_put_((right.indices, left.indices[:, None]), product, accumulate=True)
    return check_finite("derivatives", total.div_(count_draws(model, x, y)))


def compute_hessian(model: BoundModel, x: Tensor, y: Tensor) -> Tensor:
    """Return ∇²Mₙ(θ*). That of a linear model is F/ρ, for any y."""
    if model.is_linear:
        return compute_fisher(model, x, None, create_rng(0)).div_(model.information)
    check_matrix_memory(model, model.p)
    total = model.theta.new_zeros(model.p, model.p)
    size = max(model.p * model.output_count, ACTIVATIONS_PER_INPUT * x[0].numel())
    for batch in iterate_batches(model, x, y, size):
        total.add_(model.compute_hessian(model.theta, *batch), alpha=len(batch[0]) / len(x))
    return check_finite("derivatives", total)
