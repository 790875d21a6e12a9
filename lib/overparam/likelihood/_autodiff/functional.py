"""A torch module as a function g(θ, x) of one flat float64 vector. The module is never modified."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from overparam.likelihood._autodiff.derivatives import map_samples
from overparam.likelihood._autodiff.layer_overrides import LayerOverrideMode
from overparam.likelihood._inputs.tensors import get_working_device
from overparam.parallel import Parallel

BARE_PARAMETER_SCALE = 0.1  # standard deviation for a parameter that has no initialiser
# Elementwise layers whose repr determines their function.
ACTIVATIONS = (nn.Identity, nn.Tanh, nn.Sigmoid, nn.ReLU, nn.GELU, nn.SiLU, nn.ELU, nn.Softplus)


def get_trainable(module: nn.Module) -> list[Tensor]:
    """Return the parameters that make up θ. Frozen ones are excluded, and tied ones appear once."""
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def flatten_parameters(parameters: Iterable[Tensor]) -> Tensor:
    """Return θ as a new float64 vector."""
    theta = torch.cat([parameter.detach().flatten() for parameter in parameters])
    return theta.to(get_working_device(theta.device)).double()


def copy_module(module: nn.Module) -> nn.Module:
    """Return a float64 copy in evaluation mode: no dropout, and stored BatchNorm statistics."""
    # The memo does the conversion. `Module.double` would skip plain tensor attributes, and both it
    # and deepcopy's own copy of a tensor fail inside a torch.func transform.
    attributes = [value for layer in module.modules() for value in vars(layer).values()]
    memo = {}
    for value in (*module.parameters(), *module.buffers(), *attributes):
        if isinstance(value, Tensor):
            tensor = value.detach().to(get_working_device(value.device)).clone()
            tensor = tensor.double() if tensor.is_floating_point() else tensor
            is_parameter = isinstance(value, nn.Parameter)
            memo[id(value)] = nn.Parameter(tensor, value.requires_grad) if is_parameter else tensor
    return copy.deepcopy(module, memo).eval()


def reinitialise_parameters(module: nn.Module, rng: np.random.Generator) -> Tensor:
    """Return a θ drawn on the CPU by the initialisers of the module's layers."""
    module = copy_module(module).cpu()
    previous = flatten_parameters(get_trainable(module))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        for layer in module.modules():
            getattr(layer, "reset_parameters", lambda: None)()
    theta = flatten_parameters(get_trainable(module))
    # A bare parameter has no initialiser, and must not keep its trained value.
    is_unchanged = (theta == previous) & (theta != 0) & (theta != 1)
    return theta.where(~is_unchanged, torch.tensor(rng.normal(0, BARE_PARAMETER_SCALE, len(theta))))


def has_hooks(module: nn.Module) -> bool:
    """Return whether a hook may change the module's outputs. torch has no public accessor."""
    return any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules())


def has_only_builtin_layers(module: nn.Module) -> bool:
    """Return whether no user code runs, so that the layers' types determine the computation."""
    return not has_hooks(module) and all(
        (type(layer).__module__.startswith("torch.nn.modules.") or type(layer) is Parallel)
        and "forward" not in vars(layer)
        for layer in module.modules()
    )


@contextmanager
def _use_float64(module: nn.Module, x: Tensor) -> Iterator[None]:
    """Make float64 the default dtype, and disable the kernels that lack higher derivatives."""
    is_cuda_rnn = x.is_cuda and any(isinstance(layer, nn.RNNBase) for layer in module.modules())
    cudnn = torch.backends.cudnn.flags(enabled=False) if is_cuda_rnn else nullcontext()
    was_fastpath, dtype = torch.backends.mha.get_fastpath_enabled(), torch.get_default_dtype()
    torch.backends.mha.set_fastpath_enabled(False)
    torch.set_default_dtype(torch.float64)
    try:
        with sdpa_kernel(SDPBackend.MATH), cudnn:
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fastpath)
        torch.set_default_dtype(dtype)


def get_logits(result: Any) -> Tensor:
    """Return a module's outputs, which some modules put in a dictionary under "logits"."""
    return result.get("logits", result) if isinstance(result, Mapping) else result


def _parse_perceptron(module: nn.Module) -> list[nn.Module]:
    """Return the layers of a perceptron, or of one branch of a `Parallel` of identical ones.

    Every parameter must be trainable and untied. For any other module the list is empty.
    """
    branches = module.branches if type(module) is Parallel else [module]
    named = [item for branch in branches for item in branch.named_modules(remove_duplicate=False)]
    layers = [layer for _, layer in named if type(layer) is not nn.Sequential]
    if not all(type(layer) in (nn.Linear, *ACTIVATIONS) for layer in layers):
        return []
    slots = [getattr(layer, name, None) for layer in layers for name in ("weight", "bias")]
    slot_ids = [id(parameter) for parameter in slots if parameter is not None]
    is_ordered = slot_ids == [*map(id, get_trainable(module))]
    is_uniform = len(branches) == 1 or len(set(map(repr, branches))) == 1
    return layers[: len(layers) // len(branches)] if is_uniform and is_ordered else []


class FunctionalModule:
    """g(θ, x), evaluated on a float64 copy so that the user's module is never modified.

    A perceptron, or a parallel network of perceptrons, is evaluated directly from its `layers`.
    That needs no copy and runs all branches as one batch, which is about five times faster.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module, self.is_builtin = module, has_only_builtin_layers(module)
        self.layers = _parse_perceptron(module) if self.is_builtin else []
        self.branch_count = len(module.branches) if self.layers and type(module) is Parallel else 1
        self.shapes = [parameter.shape for parameter in get_trainable(module)]
        self.sizes = [shape.numel() for shape in self.shapes]
        self.unit_count = sum(len(weight) for weight in module.parameters() if weight.ndim > 1)
        self.is_linear_layer = self.branch_count == len(self.layers) == 1
        self._needs_overrides = True  # the first call shows whether it does

    @cached_property
    def module_copy(self) -> nn.Module:
        return copy_module(self.module)

    @cached_property
    def _parameter_indices(self) -> dict[str, int]:
        """The index in `shapes` of each attribute, once even if modules or weights are shared."""
        indices = {id(value): i for i, value in enumerate(get_trainable(self.module))}
        return {
            name: indices[id(parameter)]
            for prefix, layer in self.module.named_modules()
            for name, parameter in layer.named_parameters(prefix, False, remove_duplicate=False)
            if id(parameter) in indices
        }

    def __call__(self, theta: Tensor, x: Tensor) -> Tensor:
        if self.branch_count == 1:
            return self.call_with_parameters(self.split_parameters(theta), x)
        return torch.vmap(self._call_layers, (0, None))(self._stack_branches(theta), x).mean(0)

    def split_parameters(self, theta: Tensor) -> list[Tensor]:
        """Return θ as views with the shapes of the module's trainable tensors."""
        return [*map(torch.reshape, theta.split(self.sizes), self.shapes)]

    def call_with_parameters(self, parameters: list[Tensor], x: Tensor) -> Tensor:
        """Return the module's outputs, with `parameters` in place of its trainable tensors."""
        if self.layers and self.branch_count == 1:
            return self._call_layers(parameters, x)
        values = {name: parameters[index] for name, index in self._parameter_indices.items()}
        module, mode = self.module_copy, LayerOverrideMode()
        with _use_float64(module, x), mode if self._needs_overrides else nullcontext():
            # x is copied, since a module may modify its input in place.
            result = torch.func.functional_call(module, values, (x.clone(),), tie_weights=False)
        self._needs_overrides = mode.was_used
        return get_logits(result)

    def call_per_sample(self, thetas: Tensor, x: Tensor) -> Tensor:
        """Return g(θᵢ, xᵢ), with a separate θᵢ for each sample, as (n, k)."""
        if not self.layers or x.ndim != 2:
            return map_samples(lambda theta, sample: self(theta, sample[None]).flatten(), thetas, x)

        # Samples lie on the last axis, which vectorises well however narrow a layer is.
        def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
            outputs = (weight * inputs[:, None]).sum(2)
            return outputs if bias is None else outputs + bias

        parameters = self._stack_branches(thetas.T)
        return self._call_layers(parameters, x.T.contiguous()[None], apply_linear).mean(0).T

    def _call_layers(
        self, parameters: Iterable[Tensor], x: Tensor, apply_linear: Callable = nn.functional.linear
    ) -> Tensor:
        """Evaluate one branch of the perceptron."""
        values = iter(parameters)
        for layer in self.layers:
            if isinstance(layer, nn.Linear):
                x = apply_linear(x, next(values), None if layer.bias is None else next(values))
            else:
                x = layer.forward(x.clone() if getattr(layer, "inplace", False) else x)
        return x

    def _stack_branches(self, theta: Tensor) -> list[Tensor]:
        """Split θ of shape (p, ...) into one branch's tensors, each of shape (M, *shape, ...)."""
        sizes = self.sizes[: len(self.sizes) // self.branch_count]
        parts = theta.unflatten(0, (self.branch_count, -1)).split(sizes, 1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self.shapes, strict=False)]
