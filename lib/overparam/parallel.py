"""The paper's parallel network."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

MAX_BRANCHES = 100_000


class Parallel(nn.Module):
    """Equation (11): g(x) = (1/M) Σₘ gₘ(x), the mean of M branches that see the same input.

    The paper's assumptions are tested on this network in chapter 7.

    Parameters
    ----------
    *branches : torch.nn.Module
        Up to 100,000 modules with outputs of one shape, one by one or as one list.

    Examples
    --------
    >>> network = Parallel(nn.Linear(4, 2) for _ in range(3))
    >>> len(network.branches), network(torch.zeros(5, 4)).shape
    (3, torch.Size([5, 2]))
    """

    def __init__(self, *branches: nn.Module | Iterable[nn.Module]) -> None:
        super().__init__()
        modules: list[Any] = []
        for item in branches:
            is_single = isinstance(item, nn.Module) and not isinstance(item, nn.ModuleList)
            is_single = is_single or not isinstance(item, Iterable) or isinstance(item, Tensor)
            modules += [item] if is_single else islice(item, MAX_BRANCHES + 1)  # type: ignore[arg-type]
        if not 1 <= len(modules) <= MAX_BRANCHES:
            raise ValueError(f"branches must number at least 1 and at most {MAX_BRANCHES:,}")
        if invalid := {type(item).__name__ for item in modules if not isinstance(item, nn.Module)}:
            raise ValueError(f"branches must be torch modules, got {min(invalid)}")
        self.branches = nn.ModuleList(modules)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [branch(x) for branch in self.branches]
        shapes = [getattr(output, "shape", None) for output in outputs]
        if shapes[0] is None or any(shape != shapes[0] for shape in shapes):
            raise ValueError(f"branches must each give a tensor, of one shape; got {set(shapes)}")
        return torch.stack(outputs).mean(dim=0)
