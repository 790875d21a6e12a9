"""Reading and validating data and arguments, and random draws."""

# ruff: noqa: F401
from overparam.likelihood._inputs.datasets import Data
from overparam.likelihood._inputs.distributions import Inputs, create_rng, draw_normal
from overparam.likelihood._inputs.tensors import check_finite, split_batches, to_numpy, to_tensor
