"""Replacements for the torch layers whose derivatives are not those of their function.

The kernels for layer and instance normalisation hold the mean and variance constant in the graph of
their second derivative, so the third is wrong. An embedding may rescale its gradient, make it
sparse, or renormalise its weights in place.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

RENORM_EPSILON = 1e-7  # what torch's embedding_renorm_ adds to a norm


def _normalise_axes(x: Tensor, axes: range, shape: Sequence[int], options: dict) -> Tensor:
    centred = x - x.mean(tuple(axes), keepdim=True)
    result = centred * (centred.square().mean(tuple(axes), keepdim=True) + options["eps"]).rsqrt()
    result = result if options["weight"] is None else result * options["weight"].view(shape)
    return result if options["bias"] is None else result + options["bias"].view(shape)


def _apply_layer_norm(x: Tensor, shape: Sequence[int], **options: Any) -> Tensor:
    return _normalise_axes(x, range(-len(shape), 0), shape, options)


def _apply_instance_norm(x: Tensor, **options: Any) -> Tensor:
    if not options["use_input_stats"]:
        return functional.instance_norm(x, **options)
    return _normalise_axes(x, range(2, x.ndim), (-1, *[1] * (x.ndim - 2)), options)


def _apply_embedding(indices: Tensor, weight: Tensor, **options: Any) -> Tensor:
    vectors = functional.embedding(indices, weight, options["padding_idx"])
    if (max_norm := options["max_norm"]) is None:
        return vectors
    # Vectors within max_norm are masked, since the norm is not differentiable at zero.
    is_long = vectors.detach().norm(options["norm_type"], -1, keepdim=True) > max_norm
    norms = vectors.where(is_long, 1.0).norm(options["norm_type"], -1, keepdim=True)
    return vectors.where(~is_long, vectors * max_norm / (norms + RENORM_EPSILON))


def _apply_embedding_bag(indices: Tensor, weight: Tensor, **options: Any) -> Tensor:
    if indices.ndim != 2:
        raise ValueError("EmbeddingBag needs one bag per sample: pad the bags, and set padding_idx")
    vectors, padding = _apply_embedding(indices, weight, **options), options["padding_idx"]
    mask = (indices != (-1 if padding is None else padding % len(weight)))[..., None]
    if options["per_sample_weights"] is not None:
        vectors = vectors * options["per_sample_weights"][..., None]
    if options["mode"] == "max":
        return vectors.where(mask, -torch.inf).amax(1).where(mask.any(1), 0.0)
    total = (vectors * mask).sum(1)
    return total / mask.sum(1).clamp(min=1) if options["mode"] == "mean" else total


OVERRIDES: dict[Callable, Callable] = {
    functional.layer_norm: _apply_layer_norm,
    functional.instance_norm: _apply_instance_norm,
    functional.embedding: _apply_embedding,
    functional.embedding_bag: _apply_embedding_bag,
}


class LayerOverrideMode(torch.overrides.TorchFunctionMode):
    """A context in which the layers in `OVERRIDES` are replaced."""

    was_used = False

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.was_used = self.was_used or func in OVERRIDES
        return OVERRIDES.get(func, func)(*args, **kwargs or {})
