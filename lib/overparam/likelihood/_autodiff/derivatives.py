"""Derivatives in θ, of a whole batch or of each sample."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from overparam._memory import check_memory
from overparam.likelihood._inputs.tensors import split_batches

LinearMap = Callable[[Tensor], Tensor]  # v ↦ Av, for a matrix A that is never formed
Expansion = tuple[float, Tensor, LinearMap]  # a value, its gradient and its Hessian
ACTIVATIONS_PER_INPUT = 16  # assumed for a module's intermediate results, to size its batches


def compute_gradient(
    value: Tensor, theta: Tensor, cotangent: Tensor | None = None, *, create_graph: bool = False
) -> Tensor:
    """Return ∇⟨value, cotangent⟩, which is zero if `value` does not depend on θ."""
    if torch.is_inference_mode_enabled():
        raise ValueError("model cannot be differentiated inside torch.inference_mode()")
    if not value.requires_grad:
        return torch.zeros_like(theta)
    cotangent = torch.ones_like(value) if cotangent is None else cotangent
    options = {"retain_graph": True, "create_graph": create_graph, "materialize_grads": True}
    return torch.autograd.grad(value, theta, cotangent, **options)[0]


@torch.enable_grad()
def expand_function(function: Callable[[Tensor], Tensor], theta: Tensor) -> Expansion:
    """Return a scalar function's value at θ, its gradient, and the product by its Hessian."""
    value = function(theta := theta.detach().requires_grad_())
    gradient = compute_gradient(value, theta, create_graph=True)
    return value.item(), gradient.detach(), lambda v: compute_gradient(gradient, theta, v)


def map_samples(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """Map a function over the first axis with `vmap`, or in a loop if torch cannot batch it."""
    try:
        return torch.vmap(function)(*arguments)
    except RuntimeError:
        return torch.stack([function(*sample) for sample in zip(*arguments, strict=True)])


@torch.enable_grad()
def compute_sample_gradients(function: Callable, theta: Tensor, c: Tensor, *data: Tensor) -> Tensor:
    """Return cᵀ∇g(zᵢ) for each sample and each column of the cotangents c (n, k, r), as (n, r, p).

    `function(thetas, *data)` evaluates g with a separate copy of θ for each sample, so that one
    backward pass gives the gradient of every sample.
    """
    check_memory("the Jacobian", (len(c), c.shape[2], len(theta)), theta.device)
    result = theta.new_empty(len(c), c.shape[2], len(theta))
    sample_elements = result[0].numel() + ACTIVATIONS_PER_INPUT * data[0][0].numel()
    for batch in split_batches(len(result), sample_elements):
        thetas = theta.expand(batch.stop - batch.start, -1).requires_grad_()
        outputs = function(thetas, *(values[batch] for values in data)).reshape(len(thetas), -1)
        for index, cotangent in enumerate(c[batch].unbind(2)):
            result[batch, index] = compute_gradient(outputs, thetas, cotangent)
    return result


@torch.enable_grad()
def count_saved_elements(function: Callable[..., Tensor], theta: Tensor, *data: Tensor) -> int:
    """Return the elements that autograd saves for each further sample of `function(θ, *data)`."""

    def count_for(sample_count: int) -> int:
        sizes: list[int] = []
        hooks = saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), torch.as_tensor)
        with suppress(RuntimeError), hooks:  # torch.func rejects the hooks, and is not measured
            function(theta.detach().requires_grad_(), *(values[:sample_count] for values in data))
        return sum(sizes)

    return count_for(3) - count_for(2)
