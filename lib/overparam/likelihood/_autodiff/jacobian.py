"""The rows cᵀ∇g(xᵢ) of a network's Jacobian, layer by layer, from ordinary backward passes.

For one sample, the gradient of a linear layer's weight is the outer product δaᵀ of the gradient at
the layer's output with its input, and it is stored as those two factors. A convolution's is the sum
of such products over the positions. Any other parameter needs per-sample gradients, which are 2 to
11 times slower.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from overparam._memory import check_memory
from overparam.likelihood._autodiff import derivatives
from overparam.likelihood._autodiff.functional import FunctionalModule
from overparam.likelihood._inputs.tensors import split_batches

HOOKED_BATCH_SIZE = 2**19  # activations in one batch, so that they stay in the cache
ALIGNMENT_RTOL = 1e-12  # far above the round-off of one backward pass
CONVOLUTIONS = functional.conv1d, functional.conv2d, functional.conv3d


class JacobianBlock(NamedTuple):
    """The Jacobian's columns at `indices` of θ: δ (n, r, w) ⊗ inputs (n, d), or δ alone."""

    indices: Tensor
    output_gradients: Tensor
    inputs: Tensor | None = None

    @property
    def column_count(self) -> int:
        return len(self.indices)

    def to_dense(self) -> Tensor:
        """Return the columns as (n, r, column_count)."""
        if self.inputs is None:
            return self.output_gradients
        return (self.output_gradients[..., None] * self.inputs[:, None, None]).flatten(2)


def _is_supported_call(func: Callable, args: tuple) -> bool:
    """Return whether this is a linear map or an ungrouped convolution of a batch."""
    if func is functional.linear and len(args) == 3:
        has_full_bias = args[2] is None or args[2].shape == args[1].shape[:1]
        return args[1].ndim == 2 <= args[0].ndim and has_full_bias
    is_convolution = func in CONVOLUTIONS and args[6:] == (1,) and args[0].ndim == args[1].ndim
    return is_convolution and all(
        isinstance(value, str) or np.shape(value) == (args[0].ndim - 2,) for value in args[3:6]
    )


def _extract_patches(x: Tensor, kernel: tuple, stride: Any, padding: Any, dilation: Any) -> Tensor:
    """Return a convolution's input at each position, as (n, channels × kernel, *positions)."""
    spans = [gap * (size - 1) for size, gap in zip(kernel, dilation, strict=True)]
    named = {"same": spans, "valid": [0] * len(spans)}
    totals = named[padding] if isinstance(padding, str) else [2 * width for width in padding]
    x = functional.pad(x, [side for total in totals[::-1] for side in (total // 2, -(-total // 2))])
    axes = tuple(range(2, x.ndim))
    for axis, span, step, gap in zip(axes, spans, stride, dilation, strict=True):
        x = x.unfold(axis, span + 1, step)[..., ::gap]
    return x.movedim(axes, [axis + len(axes) for axis in axes]).flatten(1, axes[-1])


class LayerHooks(torch.overrides.TorchFunctionMode):
    """Records the first linear map or convolution that takes each parameter as weight or bias.

    That call receives the parameter detached, so a gradient that still reaches it shows a second
    use. The dictionaries are keyed by the parameter's index.
    """

    def __init__(self, parameters: list[Tensor], n: int) -> None:
        self.parameters, self.n = parameters, n
        self.unused = {id(parameter): index for index, parameter in enumerate(parameters)}
        self.outputs: dict[int, Tensor] = {}  # of the layer, as (n, w, ...)
        self.patches: dict[int, Tensor] = {}  # (n, d, positions), for a weight at several positions
        self.inputs: dict[int, Tensor] = {}  # (n, d), for a weight at one position

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_first_use = any(id(value) in self.unused for value in args[1:3])
        if not (is_first_use and _is_supported_call(func, args) and len(args[0]) == self.n):
            return func(*args, **kwargs or {})
        x, weight, bias, *options = args  # only a convolution has options
        values = [value.detach() if id(value) in self.unused else value for value in (weight, bias)]
        channel_axis = 1 if options else -1
        output = func(x, *values, *options).requires_grad_().movedim(channel_axis, 1)
        if (index := self.unused.get(id(weight))) is not None:
            x = _extract_patches(x, weight.shape[2:], *options[:3]) if options else x.movedim(-1, 1)
            inputs = x.detach()[..., None].flatten(2).squeeze(2)
            (self.inputs if inputs.ndim == 2 else self.patches)[index] = inputs
        self.outputs |= {self.unused.pop(id(v)): output for v in args[1:3] if id(v) in self.unused}
        return output.movedim(1, channel_axis).clone()  # an in-place activation may overwrite it

    def compute_gradients(self, outputs: Tensor, cotangent: Tensor) -> dict[int, Tensor]:
        """Return each sample's gradient, or its factor δ, for each parameter that is used once."""
        if not (self.outputs and outputs.requires_grad):
            return {}
        targets = [*self.outputs.values(), *(self.parameters[index] for index in self.outputs)]
        total = (outputs * cotangent).sum()
        gradients = torch.autograd.grad(total, targets, retain_graph=True, allow_unused=True)
        other_uses = gradients[len(self.outputs) :]
        result: dict[int, Tensor] = {}
        for index, delta, other_use in zip(self.outputs, gradients, other_uses, strict=False):
            if delta is not None and other_use is None:
                delta, patches = delta[..., None].flatten(2), self.patches.get(index)
                result[index] = delta.sum(2) if patches is None else (delta @ patches.mT).flatten(1)
        return result

    def find_aligned(self, outputs: Tensor, cotangents: Tensor) -> list[int]:
        """Return the parameters whose layer's i-th input affects only the i-th sample's outputs.

        For those, scaling each sample's cotangent by a different factor scales its δ likewise.
        """
        scales, weights = (outputs.new_ones(n).cumsum(0).cos() + 2 for n in cotangents.shape[::2])
        scaled = self.compute_gradients(outputs, cotangents @ weights * scales[:, None])
        plain = self.compute_gradients(outputs, cotangents @ weights)
        errors = {index: scaled[index].dist(plain[index] * scales[:, None]) for index in plain}
        return [index for index in plain if errors[index] <= ALIGNMENT_RTOL * plain[index].norm()]


@torch.enable_grad()
def compute_jacobian_blocks(
    function: FunctionalModule, theta: Tensor, x: Tensor, get_cotangents: Callable
) -> list[JacobianBlock]:
    """Return a block for each parameter that the hooks record, and one block for all the others.

    `get_cotangents(outputs, batch_slice)` returns a batch's c, as (n, k, r).
    """
    parameters = [parameter.requires_grad_() for parameter in function.split_parameters(theta)]
    hooked, cotangents, gradients, inputs = [*range(len(parameters))], [], [], []
    is_spatial = x.ndim > 2 or any(parameter.ndim > 2 for parameter in parameters)
    input_count = x[0].numel() * (derivatives.ACTIVATIONS_PER_INPUT if is_spatial else 1)
    for batch in split_batches(len(x), input_count + 2 * function.unit_count, HOOKED_BATCH_SIZE):
        with LayerHooks(parameters, len(x[batch])) as hooks:
            outputs = function.call_with_parameters(parameters, x[batch]).reshape(hooks.n, -1)
        cotangents.append(c := get_cotangents(outputs.detach(), batch))
        if batch.start == 0:
            width = function.unit_count + sum(parameters[index].numel() for index in hooks.patches)
            check_memory("the Jacobian", (len(x), c.shape[2], width), x.device)
        columns = [hooks.compute_gradients(outputs, column) for column in c.unbind(2)]
        valid = columns[0] if function.is_builtin else hooks.find_aligned(outputs, c)
        hooked = [index for index in hooked if index in valid]
        gradients.append({i: torch.stack([column[i] for column in columns], 1) for i in hooked})
        inputs.append(hooks.inputs)

    indices = torch.arange(len(theta), device=theta.device).split(function.sizes)
    blocks = []
    for i in hooked:
        batches = [gradients, inputs] if i in inputs[0] else [gradients]
        factors = [torch.cat([batch.pop(i) for batch in factor]) for factor in batches]
        blocks.append(JacobianBlock(indices[i], *factors))
    if not (others := [i for i in range(len(parameters)) if i not in hooked]):
        return blocks

    def call_sample(values: Tensor, sample: Tensor) -> Tensor:
        parts = dict(zip(others, values.split([function.sizes[i] for i in others]), strict=True))
        merged = [parts.get(i, old.detach()).view_as(old) for i, old in enumerate(parameters)]
        return function.call_with_parameters(merged, sample[None])

    rest, c = torch.cat([indices[i] for i in others]), torch.cat(cotangents)
    call = partial(derivatives.map_samples, call_sample)
    dense = derivatives.compute_sample_gradients(call, theta[rest], c, x)
    return [*blocks, JacobianBlock(rest, dense)]
