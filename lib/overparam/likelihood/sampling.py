"""Draw observations from a model."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from overparam._checks import Array, as_int
from overparam._memory import check_memory
from overparam.likelihood._inputs import Data, Inputs, check_finite, create_rng, tensors, to_numpy
from overparam.likelihood._inputs.checks import MAX_COUNT, wrap_user_errors
from overparam.likelihood.models import BoundModel, Likelihood, Regression, bind_inputs

LAYOUT_SAMPLE_COUNT = 8  # drawn from a distribution to bind a model to its layout


class Population(NamedTuple):
    """The distribution of x, and a model that is bound to it.

    With a `distribution`, `x` holds a few draws from it. Without one, `x` is a sample of the
    population, or the whole population if `is_exhaustive`.
    """

    model: BoundModel
    x: Tensor
    distribution: Inputs | None
    is_exhaustive: bool = True

    def draw_inputs(self, n: int, rng: Generator) -> Tensor:
        """Draw n independent inputs: from the distribution, or from `x` with replacement."""
        check_memory(f"n={n:,}", (n, self.x[0].numel() + self.model.output_count), self.x.device)
        if self.distribution is None:
            return self.x[torch.from_numpy(rng.integers(len(self.x), size=n))]
        return self.model.encode_inputs(_draw_data(self.distribution, n, rng))


def _draw_data(distribution: Inputs, n: int, rng: Generator) -> Data:
    with wrap_user_errors("inputs.draw(n, rng)"):
        x, variances = distribution.draw(n, rng), distribution.variances
        shape = tuple(x.shape if isinstance(x, Tensor) else np.shape(x))
    if shape[:1] != (n,) or (variances is not None and variances.size * n != math.prod(shape)):
        raise ValueError(f"inputs must draw {n} samples that match any variances, not {shape}")
    return x, None


def read_population(
    model: Likelihood,
    data: Data | Inputs,
    *,
    is_exhaustive: bool = True,
    split_backbone: bool = True,
) -> Population:
    """Bind a model for a measurement that draws its own y. The samples' order does not matter."""
    distribution = data if isinstance(data, Inputs) else None
    data = _draw_data(distribution, LAYOUT_SAMPLE_COUNT, create_rng(0)) if distribution else data
    bound, x, _ = bind_inputs(model, data, split_backbone=split_backbone)
    is_exhaustive = is_exhaustive or distribution is not None or not x.numel()
    return Population(bound, x[tensors.get_canonical_order(x)], distribution, is_exhaustive)


def sample(
    model: Likelihood, inputs: Data | Inputs, *, n: int, seed: int = 0
) -> tuple[Array, Array]:
    """Draw n observations (x, y) from f_θ*, as section 2.1 supposes (chapter 1).

    Parameters
    ----------
    model : Likelihood
        The model, whose parameters are θ*.
    inputs : Inputs or array
        The distribution of x, or samples to draw from with replacement.
    n : int
        The number of observations.
    seed : int
        Random seed.

    Returns
    -------
    x, y : array
        One row for each observation. With one output, y has shape (n,).

    Examples
    --------
    >>> from overparam.likelihood import Regression
    >>> from torch import nn
    >>> model = Regression(nn.Linear(3, 1), sigma=0.5)
    >>> [part.shape for part in sample(model, Inputs.normal(3), n=10, seed=1)]
    [(10, 3), (10,)]
    """
    population, rng = read_population(model, inputs, split_backbone=False), create_rng(seed, 1)
    x = population.draw_inputs(as_int("n", n, at_most=MAX_COUNT), rng)
    y = check_finite("outputs", population.model.sample_responses(population.model.theta, x, rng))
    return to_numpy(x), to_numpy(y.squeeze(1) if isinstance(model, Regression) else y)
