"""Many ResNets of one width, computed as one.

A narrow network leaves most of a processor's vector lanes idle. Stacking branches along the
channel axis fills them, and changes no branch's arithmetic: BatchNorm is per channel, and a
convolution whose weights are block diagonal never mixes two branches.

A stack that fills whole vectors can also stay in oneDNN's *blocked* layout from the images to the
head. BatchNorm, ReLU and sums are then oneDNN's kernels, which are faster than torch's own.
"""

from collections.abc import Iterator
from functools import partial
from itertools import batched
from math import ceil
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from overparam.experiment._training.compilation import call_compiled
from overparam.experiment._training.cuda import run_on_streams
from overparam.experiment._training.hardware import BLOCK_SIZE, Backend
from overparam.experiment.resnet import resnet18
from overparam.experiment.settings import PairKey


class Job(NamedTuple):
    """Pairs of one width that train together, `stack_size` branches of `padded_width` at a time."""

    keys: tuple[PairKey, ...]
    stack_size: int
    padded_width: int


class StackedConv(nn.Module):
    """Convolutions like `conv` as one grouped one. Branch b reads slot `slots[b]` of its group."""

    mask: Tensor

    def __init__(self, conv: Any, slots: list[int], groups: int) -> None:
        super().__init__()
        weight = torch.cat([torch.zeros_like(conv.weight)] * len(slots))
        self.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last))
        self.stride, self.padding, self.groups = conv.stride, conv.padding, groups
        mask = functional.one_hot(torch.tensor(slots)).repeat_interleave(conv.out_channels, 0)
        self.register_buffer("mask", mask.bool()[:, None, None, :, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight.to(x.dtype)
        if self.mask.shape[3] > 1:
            blocks = weight.permute(0, 2, 3, 1).unsqueeze(3) * self.mask
            weight = blocks.flatten(3).permute(0, 3, 1, 2)
        if x.is_mkldnn:  # `conv2d` rejects bfloat16 weights with blocked inputs
            return torch.mkldnn_convolution(
                x, weight.contiguous(), None, self.padding, self.stride, (1, 1), self.groups
            )
        unaligned = weight.shape[1] % BLOCK_SIZE and (self.groups == 1 or x.dtype == torch.float32)
        if x.is_cpu and weight.shape[2] == 1 and unaligned:
            # On a partial vector, oneDNN's gradient of a strided 1×1 convolution corrupts memory
            # (uxlfoundation/oneDNN#6035). Subsampling first is the same arithmetic. Groups in
            # bfloat16 use another kernel.
            subsampled = x[:, :, :: self.stride[0], :: self.stride[1]]
            return functional.conv2d(subsampled, weight, groups=self.groups)
        return functional.conv2d(x, weight, None, self.stride, self.padding, 1, self.groups)


class GlobalAveragePool(nn.Module):
    """The mean over an image's pixels, in torch's dense layout."""

    def forward(self, x: Tensor) -> Tensor:
        # Compiled, `to_dense` drops the gradient of a tensor that is dense already.
        return (x.to_dense() if x.is_mkldnn else x).mean(dim=(2, 3))


class StackedLinear(nn.Module):
    """Several linear heads as one. Returns (batch, branches, classes), in the weights' dtype."""

    def __init__(self, head: nn.Linear, count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(count, *head.weight.shape))
        self.bias = nn.Parameter(torch.zeros(count, *head.bias.shape))

    def forward(self, x: Tensor) -> Tensor:
        features = x.to(self.weight.dtype).unflatten(1, (len(self.weight), -1))
        return torch.einsum("nbf,bcf->nbc", features, self.weight) + self.bias


def _select_group_size(conv: nn.Conv2d, branch_count: int, backend: Backend) -> int:
    """Return the number of branches in one dense convolution that minimises the cost per branch."""
    if conv.in_channels == conv.out_channels == backend.group_multiple == 1:
        return 1  # a depthwise convolution, which has fast kernels of its own

    def estimate_cost(size: int) -> tuple[bool, float]:
        inputs, outputs = size * conv.in_channels, size * conv.out_channels
        vector_count = ceil(inputs / backend.lane_count) * ceil(outputs / backend.lane_count)
        return inputs % backend.group_multiple > 0, vector_count / size

    return min((m for m in range(branch_count, 0, -1) if branch_count % m == 0), key=estimate_cost)


def _create_stack(branch: Any, width: int, slots: list[int], backend: Backend) -> nn.Module:
    """Return a stack of ResNets like `branch` but of `width`, with every tensor set to zero.

    Branch b reads input image `slots[b]`. A channel that stays zero has no output and no gradient,
    so it pads a narrower branch without changing its training.
    """
    with torch.random.fork_rng(devices=[]):
        stack = resnet18(width, classes=branch[-1].out_features, channels=branch[0].in_channels)
    count = len(slots)
    for name, layer in list(stack.named_modules()):
        if name == "0":
            stack.set_submodule(name, StackedConv(layer, slots, groups=1))
        elif isinstance(layer, nn.Conv2d):
            size = _select_group_size(layer, count, backend)
            group_slots = [index % size for index in range(count)]
            stack.set_submodule(name, StackedConv(layer, group_slots, count // size))
        elif isinstance(layer, nn.BatchNorm2d):
            stack.set_submodule(name, nn.BatchNorm2d(layer.num_features * count))
        elif isinstance(layer, nn.AdaptiveAvgPool2d):
            stack.set_submodule(name, GlobalAveragePool())
        elif isinstance(layer, nn.Linear):
            stack.set_submodule(name, StackedLinear(layer, count))
    for tensor in stack.state_dict().values():
        tensor.zero_()
    return stack


class Pack(nn.Module):
    """Parallel ResNets of one width, each with its own weights, statistics and gradient.

    Network i reads the images of sample `samples[i]`. Branches are padded and stacked as `job`
    specifies, since one stack of them all would exceed the cache.
    """

    def __init__(self, networks: list, samples: list[int], job: Job, backend: Backend) -> None:
        super().__init__()
        self.branch_counts = [len(network.branches) for network in networks]
        branches = [branch for network in networks for branch in network.branches]
        inputs = [s for s, net in zip(samples, networks, strict=True) for _ in net.branches]
        self.branch_groups = list(batched(branches, job.stack_size))
        self.is_blocked = [backend.is_blocked(job.padded_width, len(g)) for g in self.branch_groups]
        self.stacks, self.sample_slices = nn.ModuleList(), []
        for indices in batched(inputs, job.stack_size):
            self.sample_slices.append(slice(min(indices), max(indices) + 1))
            slots = [index - min(indices) for index in indices]
            self.stacks.append(_create_stack(branches[0], job.padded_width, slots, backend))
        for tensor, view in self.iterate_views():
            view.copy_(tensor)

    def _run_stack(self, index: int, images: Tensor, compiled: bool) -> Tensor:
        x = images[:, :, :, self.sample_slices[index]].flatten(3).contiguous().permute(0, 3, 1, 2)
        stack, x = self.stacks[index], x.to_mkldnn() if self.is_blocked[index] else x
        return call_compiled(stack, x) if compiled else stack(x)

    def forward(self, images: Tensor, *, compiled: bool = False) -> Tensor:
        """Map (batch, rows, columns, samples, channels) to logits (batch, networks, classes)."""
        calls = [partial(self._run_stack, i, images, compiled) for i in range(len(self.stacks))]
        logits = torch.cat(run_on_streams(calls, images.device), dim=1)
        return torch.stack([z.mean(dim=1) for z in logits.split(self.branch_counts, dim=1)], dim=1)

    def iterate_views(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each tensor of the original networks, with the view of a stack that holds it."""
        for stack, branches in zip(self.stacks, self.branch_groups, strict=True):
            state = stack.state_dict()
            for index, branch in enumerate(branches):
                for key, tensor in branch.state_dict().items():
                    view = state[key].chunk(len(branches))[index] if tensor.ndim else state[key]
                    view = view[0] if view.ndim > tensor.ndim else view  # a linear head
                    yield tensor, view[tuple(map(slice, tensor.shape))]
