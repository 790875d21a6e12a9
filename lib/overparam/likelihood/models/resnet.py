"""A parallel network, written exactly as a residual network."""

from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from overparam._memory import check_memory
from overparam.likelihood._autodiff.functional import has_hooks
from overparam.likelihood._inputs.checks import wrap_user_errors
from overparam.parallel import Parallel


class ResNet(nn.Module):
    """Section 4.4's η₀ᵀ(ρ_M + id)∘…∘(ρ₁ + id), applied to x padded with zeros to its width.

    `embed_in_resnet` builds one (chapter 8).

    Parameters
    ----------
    blocks : list of torch.nn.Sequential
        The residual maps ρ₁ to ρ_M.
    readout : torch.nn.Linear
        η₀, whose number of inputs is the `width` of the state.

    Examples
    --------
    >>> resnet = embed_in_resnet(Parallel(nn.Linear(3, 1) for _ in range(2)))
    >>> [tuple(state.shape) for state in resnet.states(torch.zeros(4, 3))]
    [(4, 5), (4, 5), (4, 5)]
    """

    def __init__(self, blocks: list[nn.Sequential], readout: nn.Linear) -> None:
        super().__init__()
        self.blocks, self.readout, self.width = nn.ModuleList(blocks), readout, readout.in_features

    def states(self, x: Tensor) -> list[Tensor]:
        """Return the state before the first block, and after each (chapter 8).

        Parameters
        ----------
        x : Tensor
            The inputs, one row for each sample.

        Returns
        -------
        list of Tensor
            M + 1 states, each of shape (n, width).
        """
        states = [pad(x, (0, self.width - x.shape[-1]))]
        for block in self.blocks:
            states.append(states[-1] + block(states[-1]))
        return states

    def forward(self, x: Tensor) -> Tensor:
        return self.readout(self.states(x)[-1])


def _parse_branch(branch: nn.Module) -> tuple[list[nn.Linear], list[type[nn.Module]]]:
    """Return the linear layers of a branch, and the activations that follow them."""
    children = list(branch) if type(branch) is nn.Sequential else [branch]
    layers = [child for child in children[::2] if type(child) is nn.Linear]
    activations = [type(child) for child in children[1::2] if type(child) in (nn.ReLU, nn.Tanh)]
    if not layers or len(layers) + len(activations) != len(children):
        raise ValueError("network must have branches that alternate nn.Linear with ReLU or Tanh")
    if len(activations) < len(layers) and nn.Tanh in activations:
        raise ValueError(
            "network has a tanh branch with a linear output, which no tanh block equals exactly:"
            " end the branch with nn.Tanh(), or use nn.ReLU()"
        )
    return layers, activations


def _pad_layer(weight: Tensor, bias: Tensor | None, shape: tuple, row: int = 0) -> nn.Linear:
    """Return a linear layer that is zero except for this weight and bias, starting at `row`."""
    layer = nn.Linear(shape[1], shape[0], bias=bias is not None, device="meta")
    bottom = shape[0] - row - len(weight)
    layer.weight = nn.Parameter(pad(weight, (0, shape[1] - weight.shape[1], row, bottom)))
    if bias is not None:
        layer.bias = nn.Parameter(pad(bias, (row, bottom)))
    return layer


@torch.no_grad()
def embed_in_resnet(network: Parallel) -> ResNet:
    """Return the ResNet of section 4.4 that computes the same function as (11) (chapter 8).

    The state is x followed by extra coordinates. Block m reads x, runs branch m, and adds its
    output to the extra coordinates; σ(0) = 0 leaves x as it was. Every block must end in σ, so a
    ReLU branch with a linear output u writes σ(u) and σ(−u), and the readout is (1, −1)/M. A branch
    that itself ends in ReLU or tanh needs one extra coordinate for each output, not two.

    Parameters
    ----------
    network : Parallel
        Its branches alternate `nn.Linear` with `nn.ReLU` or `nn.Tanh`.

    Returns
    -------
    ResNet
        A new module with one block for each branch.

    Examples
    --------
    >>> branch = lambda: nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))
    >>> network, x = Parallel(branch() for _ in range(6)), torch.randn(10, 3)
    >>> resnet = embed_in_resnet(network)
    >>> resnet.width, torch.allclose(resnet(x), network(x), atol=1e-6)
    (5, True)
    """
    if not isinstance(network, Parallel):
        raise ValueError(f"network must be a Parallel, got {type(network).__name__}")
    if has_hooks(network):
        raise ValueError("network has a forward hook, which the ResNet would lose")
    branches = [_parse_branch(branch) for branch in network.branches]
    d, first = branches[0][0][0].in_features, next(network.parameters())
    with wrap_user_errors("network"):  # its layers may differ in size, dtype or device
        k = network(first.new_zeros(1, d)).shape[1]
    extra = k * (2 if any(len(layers) > len(after) for layers, after in branches) else 1)
    width = max(d + extra, *(layer.out_features for layers, _ in branches for layer in layers))
    depth = sum(len(layers) for layers, _ in branches)
    check_memory("the ResNet of network", (depth, width, width), first.device)

    blocks = []
    for layers, activations in branches:
        padded = [_pad_layer(layer.weight, layer.bias, (width, width)) for layer in layers[:-1]]
        weight: Tensor = layers[-1].weight
        bias: Tensor | None = layers[-1].bias
        if len(activations) < len(layers):
            weight = torch.cat([weight, -weight])
            bias = None if bias is None else torch.cat([bias, -bias])
            activations = [*activations, nn.ReLU]
        padded.append(_pad_layer(weight, bias, (width, width), row=d))
        pairs = zip(padded, (activation() for activation in activations), strict=True)
        blocks.append(nn.Sequential(*chain.from_iterable(pairs)))
    mean = first.new_ones(k).diag() / len(blocks)
    readout = pad(torch.cat([mean, -mean], 1)[:, :extra], (d, 0))
    return ResNet(blocks, _pad_layer(readout, None, (k, width)))
