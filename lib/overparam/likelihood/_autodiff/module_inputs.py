"""Pass data through a module to the layers that hold θ.

Several inputs are packed into one matrix, the module is checked on a few samples, and a frozen
backbone is split from the head that holds θ, so that it runs only once.
"""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from overparam._memory import check_memory
from overparam._progress import track_progress
from overparam.likelihood._autodiff.derivatives import ACTIVATIONS_PER_INPUT
from overparam.likelihood._autodiff.functional import FunctionalModule, get_trainable
from overparam.likelihood._inputs.checks import wrap_user_errors
from overparam.likelihood._inputs.datasets import ValidatedData
from overparam.likelihood._inputs.tensors import check_finite, get_max_abs, split_batches

MARKER_SCALE = 1e9  # of the marker outputs, so that a later clamp or activation changes them
BATCHING_RTOL = 1e-8  # batched against single outputs: far above round-off


class KeywordAdapter(nn.Module):
    """Calls a module that has several named inputs, given one matrix that concatenates them."""

    def __init__(self, module: nn.Module, inputs: dict[str, Tensor]) -> None:
        super().__init__()
        names = inspect.signature(module.forward).parameters
        self.module = module
        self.layouts = {key: (x.shape[1:], x.dtype) for key, x in inputs.items() if key in names}
        if not self.layouts:
            raise ValueError(f"data has inputs {[*inputs]}, and module.forward names none of them")

    def forward(self, x: Tensor) -> Any:
        parts = x.split([shape.numel() for shape, _ in self.layouts.values()], 1)
        pairs = zip(self.layouts.items(), parts, strict=True)
        inputs = {key: part.reshape(-1, *shape).to(dtype) for (key, (shape, dtype)), part in pairs}
        return self.module(**inputs)


def as_module_input(module: nn.Module, data: ValidatedData) -> Tensor:
    """Convert integers to floats unless the module embeds them, and a 1-d x to one feature."""
    if isinstance(module, KeywordAdapter):
        columns = [data.keyword_inputs[key][..., None].flatten(1) for key in module.layouts]
        return torch.cat([column.double() for column in columns], 1)
    x = data.x
    if any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules()):
        return x
    first = next((layer for layer in module.modules() if isinstance(layer, nn.Linear)), None)
    return (x[:, None] if x.ndim == 1 and first and first.in_features == 1 else x).double()


@torch.enable_grad()
def validate_module(function: FunctionalModule, theta: Tensor, x: Tensor) -> torch.Size:
    """Return the shape of one sample's outputs, or raise ValueError if the module is unusable."""
    samples, theta = x[:4], check_finite("parameters", theta).detach().requires_grad_()
    # A checkpoint reruns its layers in the backward pass, with the module's weights instead of θ.
    no_checkpoints = torch.autograd.graph.disable_saved_tensors_hooks("checkpointing is on")
    task = f"module must map x of shape {tuple(x.shape)} to one float64 tensor, but it"
    with wrap_user_errors(task), torch.random.fork_rng([x.device] * x.is_cuda), no_checkpoints:
        outputs = function(theta, samples)
        if outputs.requires_grad and not function.is_builtin:
            torch.autograd.grad(outputs.sum(), theta, allow_unused=True)
        batched = outputs.reshape(len(samples), -1)
        batches = [samples] if function.layers else samples.split(1)
        separate = torch.cat([function(theta, batch).flatten() for batch in batches])
    if not batched.numel() or batched.dtype != torch.float64:
        raise ValueError(f"module must return float64 outputs, not {outputs.dtype} {outputs.shape}")
    tolerance = BATCHING_RTOL * max(1.0, get_max_abs(check_finite("outputs", batched)))
    if len(separate) != batched.numel() or not separate.dist(batched.ravel()) <= tolerance:
        raise ValueError(
            "module is random, or mixes the samples of a batch, even in evaluation mode: look for"
            " dropout with training=True, or BatchNorm with track_running_stats=False"
        )
    return (outputs if outputs.ndim > 1 else batched).shape[1:]


def _trace_head(function: FunctionalModule, head: nn.Sequential, x: Tensor) -> list[Tensor]:
    """Return the module's outputs, followed by every argument that `head` received."""
    arguments: list = []

    def record_arguments(_: nn.Module, args: tuple, kwargs: dict) -> None:
        arguments.extend([*map(torch.clone, args), *kwargs])

    with head[0].register_forward_pre_hook(record_arguments, prepend=True, with_kwargs=True):
        return [function.call_with_parameters(get_trainable(head), x), *arguments]


@torch.no_grad()
def compute_features(function: FunctionalModule, head: nn.Sequential, x: Tensor) -> Tensor:
    """Return the head's input for each sample."""
    first = _trace_head(function, head, x[:1])[1]
    check_memory("the output of the frozen layers", (len(x), first.numel()), x.device)
    features = first.new_empty(len(x), *first.shape[1:])
    batches = split_batches(len(x), ACTIVATIONS_PER_INPUT * x[0].numel())
    for batch in track_progress(batches, "frozen layers"):
        features[batch] = _trace_head(function, head, x[batch])[1]
    return check_finite("frozen layers", features)


def _create_markers(outputs: Tensor) -> Tensor:
    indices = torch.arange(outputs.numel(), device=outputs.device).view(outputs.shape)
    return (-1) ** indices * MARKER_SCALE * (indices.double() + 1)


@torch.enable_grad()
def _is_valid_head(function: FunctionalModule, head: nn.Sequential, x: Tensor) -> bool:
    """Return whether the head takes one feature tensor per sample, and nothing follows it."""
    with head[-1].register_forward_hook(lambda _, args, outputs: _create_markers(outputs)):
        outputs, features = _trace_head(function, head, x)
    is_unchanged = torch.equal(outputs, _create_markers(outputs))
    return is_unchanged and len(features) == len(x) and not features.requires_grad


def _list_heads(module: nn.Module) -> Iterator[nn.Sequential]:
    """Yield the runs of layers that may hold all of θ, shortest first."""
    children = [child for child in module.children() if get_trainable(child)]
    if len(children) == 1:
        yield from _list_heads(children[0])
        yield nn.Sequential(*children)
    if type(module) is nn.Sequential and children and (start := [*module].index(children[0])):
        yield module[start:]


def find_head(function: FunctionalModule, x: Tensor) -> nn.Sequential | None:
    """Return the shortest run of layers that holds θ and ends the module, if there is one."""
    # Two batch sizes, so that no other axis is mistaken for that of the samples.
    batches = x[:4], x[:1].expand(5, *x.shape[1:])
    for head in [] if function.layers else _list_heads(function.module_copy):
        holds_theta = len(get_trainable(head)) == len(function.shapes)
        # A head that takes or returns anything but one tensor raises, and is not valid.
        with suppress(ValueError, TypeError, AttributeError, RuntimeError):
            if holds_theta and all(_is_valid_head(function, head, batch) for batch in batches):
                return head
    return None
