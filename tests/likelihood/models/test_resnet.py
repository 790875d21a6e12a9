"""`embed_in_resnet` against the parallel network that it embeds."""

import pytest
import torch
from torch import nn

import overparam as op
from likelihood.dense import create_mlp, draw_inputs
from overparam import likelihood as lk


@pytest.mark.parametrize(
    ("branch", "width"),
    [
        (lambda: create_mlp(4, 3, 1, nn.ReLU), 6),
        (lambda: create_mlp(4, 9, 1, nn.ReLU), 9),
        (lambda: create_mlp(4, 3, 2, nn.ReLU), 8),
        (lambda: create_mlp(4, 3, 1).append(nn.Tanh()), 5),
        (lambda: create_mlp(4, 3, 2, nn.ReLU).extend([nn.ReLU(), nn.Linear(2, 1, bias=False)]), 6),
        (lambda: nn.Linear(4, 1), 6),
    ],
)
def test_the_resnet_computes_the_same_function_and_keeps_x(branch, width):
    network, x = lk.ensemble(branch, 5).double(), torch.tensor(draw_inputs(20))
    resnet = op.embed_in_resnet(network)
    torch.testing.assert_close(resnet(x), network(x), rtol=0, atol=1e-14)
    assert (resnet.width, len(resnet.blocks)) == (width, 5)
    assert all(torch.equal(state[:, :4], x) for state in resnet.states(x))
    assert all(isinstance(block[-1], nn.ReLU | nn.Tanh) for block in resnet.blocks)
    pointers = {weight.data_ptr() for weight in resnet.parameters()}
    assert not pointers & {weight.data_ptr() for weight in network.parameters()}


def create_hooked_layer():
    layer = nn.Linear(2, 1)
    layer.register_forward_hook(lambda _, x, output: 2 * output)
    return layer


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (create_mlp(), "must be a Parallel"),
        (op.Parallel(create_mlp()), "tanh branch with a linear output"),
        (op.Parallel(create_mlp(activation=nn.Sigmoid)), "alternate"),
        (op.Parallel(nn.Linear(2, 1), nn.Linear(3, 1)), "network"),
        (op.Parallel(nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(2, 1))), "network"),
        (op.Parallel(nn.Linear(2, 1), nn.Linear(2, 1).double()), "network"),
        (op.Parallel(create_hooked_layer()), "forward hook"),
    ],
)
def test_network_without_exact_embedding_is_rejected(network, message):
    with pytest.raises(ValueError, match=message):
        op.embed_in_resnet(network)
