"""Families of densities, and their derivatives in θ."""

# ruff: noqa: F401
from overparam.likelihood.models.families import Classification, Regression
from overparam.likelihood.models.likelihood import (
    BoundModel,
    Likelihood,
    bind_inputs,
    bind_model,
    check_model,
)
from overparam.likelihood.models.network import BoundNetwork
from overparam.likelihood.models.penalty import Penalty
