import itertools

import pytest
import torch
from torch import nn

from overparam import Parallel


@pytest.mark.parametrize(
    "build", [lambda b: Parallel(*b), Parallel, lambda b: Parallel(nn.ModuleList(b))]
)
def test_is_the_mean_of_its_branches(build):
    branches = [nn.Sequential(nn.Linear(3, 2), nn.Tanh()) for _ in range(3)]
    x = torch.randn(5, 3)
    torch.testing.assert_close(build(branches)(x), sum(branch(x) for branch in branches) / 3)


def test_one_sequential_is_one_branch():
    assert len(Parallel(nn.Sequential(nn.Linear(3, 2), nn.Tanh())).branches) == 1


@pytest.mark.parametrize("branches", [[], [3], 3, torch.tensor(1), itertools.repeat(nn.ReLU())])
def test_bad_branches(branches):
    with pytest.raises(ValueError, match="branches"):
        Parallel(branches)


@pytest.mark.parametrize("other", [nn.Linear(3, 1), nn.GRU(3, 2)])
def test_branches_must_give_tensors_of_one_shape(other):
    with pytest.raises(ValueError, match="one shape"):
        Parallel(nn.Linear(3, 2), other)(torch.zeros(5, 3))
