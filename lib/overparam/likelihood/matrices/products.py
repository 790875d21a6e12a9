"""Products of F, F̂ or ∇²Mₙ with a block of vectors, without forming the matrix."""

import warnings
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, jvp, vjp, vmap

from overparam._memory import get_available_memory
from overparam.likelihood._autodiff.derivatives import LinearMap
from overparam.likelihood._autodiff.functional import copy_module, get_logits
from overparam.likelihood._autodiff.layer_overrides import LayerOverrideMode
from overparam.likelihood._inputs import create_rng, split_batches
from overparam.likelihood.matrices.gram import iterate_batches, iterate_factors
from overparam.likelihood.models import BoundModel, BoundNetwork

CPU_BATCH_ELEMENTS = 2**26  # activations times vectors in one batch
CUDA_BYTES_PER_ELEMENT = 64  # of available memory, which leaves room for cuDNN's workspace
MAX_CUDA_BATCH_SIZE = 2**15  # samples times vectors: some kernels index the batch with 16 bits


class AffineBatchNormMode(LayerOverrideMode):
    """Evaluates BatchNorm as x·scale + shift, and counts the elements that a module computes.

    torch's own derivatives make several more passes over x, and its CUDA backward kernel runs one
    thread block per channel, which leaves a GPU idle on a narrow network.
    """

    element_count = 0

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.batch_norm and kwargs and not kwargs["training"]:
            x, mean, variance = args
            weight, bias, shape = kwargs["weight"], kwargs["bias"], (-1, *[1] * (x.ndim - 2))
            scale = (variance + kwargs["eps"]).rsqrt() * (1 if weight is None else weight)
            shift = (0 if bias is None else bias) - mean * scale
            result = x * scale.view(shape) + shift.view(shape)
        else:
            result = super().__torch_function__(func, _, args, kwargs)
        self.element_count += result.numel() if isinstance(result, Tensor) else 0
        return result


def _create_network_product(
    model: BoundNetwork, x: Tensor, y: Tensor | None, kind: str, dtype: torch.dtype
) -> LinearMap:
    """Return V ↦ VA in `dtype`, by one forward-mode and one backward pass for each vector."""
    module, theta = copy_module(model.function.module).to(dtype), model.theta.to(dtype)
    names = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
    data = [z.to(dtype) if z.is_floating_point() else z for z in ([x] if y is None else [x, y])]
    mode = AffineBatchNormMode()

    def evaluate_batch(theta: Tensor, x: Tensor, y: Tensor | None = None) -> Tensor:
        """Return the loss of each sample, or without y the outputs."""
        parameters = dict(zip(names, model.function.split_parameters(theta), strict=True))
        with mode:
            outputs = get_logits(functional_call(module, parameters, x.clone())).reshape(len(x), -1)
        return outputs if y is None else model.loss.compute_value(outputs, y)

    def multiply_batch(vectors: Tensor, *batch: Tensor) -> Tensor:
        if kind == "hessian":
            return _push_forward(grad(lambda t: evaluate_batch(t, *batch).sum()), theta, vectors)
        tangents = _push_forward(lambda t: evaluate_batch(t, *batch), theta, vectors)
        outputs, pull_back = vjp(lambda t: evaluate_batch(t, *batch), theta)[:2]
        if kind == "fisher":  # the Hessian of half the divergence is the outputs' Fisher matrix
            gradient = grad(lambda other: model.loss.compute_divergence(outputs, other).sum() / 2)
            tangents = _push_forward(gradient, outputs, tangents)
        return vmap(pull_back)(tangents)[0]

    evaluate_batch(theta, data[0][:1])
    sample_elements, limit = mode.element_count, CPU_BATCH_ELEMENTS
    multiply_batch(theta[None], *(z[:2] for z in data))  # raises if torch.func cannot do it
    if x.is_cuda:
        limit = get_available_memory(x.device) // CUDA_BYTES_PER_ELEMENT
        limit = min(limit, MAX_CUDA_BATCH_SIZE * sample_elements)

    @torch.no_grad()
    def multiply_block(vectors: Tensor) -> Tensor:
        total = torch.zeros_like(vectors)
        # TensorFloat-32 has 10 bits of mantissa, and the eigenvalues that matter span 20.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            for batch in split_batches(len(x), len(vectors) * sample_elements, limit):
                total += multiply_batch(vectors, *(z[batch] for z in data))
        return total / len(x)

    return multiply_block


def _push_forward(function: LinearMap, point: Tensor, vectors: Tensor) -> Tensor:
    """Return the Jacobian-vector product of `function` at `point` for each of `vectors`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit.script`")  # from torch's forward mode
        return vmap(lambda vector: jvp(function, (point,), (vector,))[1])(vectors)


def create_product(
    model: BoundModel, x: Tensor, y: Tensor | None, kind: str, seed: int
) -> tuple[LinearMap, torch.dtype]:
    """Return V ↦ VA for the rows of V, which makes one pass over the data, and its dtype."""
    if isinstance(model, BoundNetwork):
        dtype = torch.promote_types(next(model.function.module.parameters()).dtype, torch.float32)
        with suppress(RuntimeError):  # some layers, such as an LSTM, have no forward mode
            return _create_network_product(model, x, y, kind, dtype), dtype

    def multiply_block(vectors: Tensor) -> Tensor:
        total = torch.zeros_like(vectors)
        if kind != "hessian":
            factors = iterate_factors(model, x, y, create_rng(seed))
            return sum((vectors @ B.T @ B for B in factors), total)
        for batch in iterate_batches(model, x, y, model.p):
            multiply_hessian = model.evaluate_loss(model.theta, *batch)[2]
            total += torch.stack([*map(multiply_hessian, vectors)]) * len(batch[0]) / len(x)
        return total

    return multiply_block, torch.float64
