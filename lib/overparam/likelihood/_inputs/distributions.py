"""Seeded random numbers, and distributions of covariates."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import gammainc
from torch import Tensor

from overparam._checks import MAX_MAGNITUDE, Array, as_array, as_int
from overparam._memory import check_memory
from overparam.likelihood._inputs.checks import MAX_COUNT, as_scale


def create_rng(seed: int, *stream: int) -> np.random.Generator:
    """Return a seeded generator. Different streams of one seed are independent."""
    sequence = np.random.SeedSequence(as_int("seed", seed, at_least=0), spawn_key=stream)
    return np.random.default_rng(sequence)


def draw_normal(shape: tuple[int, ...], rng: np.random.Generator, like: Tensor) -> Tensor:
    """Draw standard normal numbers on the device of `like`. They are the same on every device."""
    return torch.from_numpy(rng.standard_normal(shape)).to(like.device)


def draw_truncated_normal(shape: tuple[int, ...], rng: np.random.Generator, bound: float) -> Tensor:
    """Draw from N(0, 1) conditioned on (−bound, bound), by inverse transform sampling."""
    mass = math.erf(bound / math.sqrt(2))
    return math.sqrt(2) * torch.erfinv(torch.from_numpy(rng.uniform(-mass, mass, shape)))


def compute_truncated_variance(bound: float) -> float:
    """Return the variance of N(0, 1) conditioned on (−b, b): P(χ²₃ < b²) / P(χ²₁ < b²)."""
    return float(gammainc(1.5, bound**2 / 2) / gammainc(0.5, bound**2 / 2))


def _as_sample_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    shape = tuple(as_int("shape", size, at_most=MAX_COUNT) for size in shape)
    check_memory("one sample", shape)
    return shape


def _as_variances(variances: ArrayLike) -> Array:
    return as_array("variances", variances, at_least=0, at_most=MAX_MAGNITUDE)


@dataclass(frozen=True, eq=False)
class Inputs:
    """A distribution of covariates, from which new samples can be drawn (chapter 1).

    Attributes
    ----------
    draw : function
        `draw(n, rng)` returns n independent samples, using a numpy generator.
    variances : array, optional
        Declares the coordinates centred and uncorrelated, with these variances. The Fisher matrix
        of a linear regression is then exact.

    Examples
    --------
    >>> Inputs.normal(3, variances=[1, 2, 4]).draw(5, np.random.default_rng(0)).shape
    (5, 3)
    >>> Inputs.truncated(2).variances.round(6)
    array([0.291125, 0.291125])
    """

    draw: Callable[[int, np.random.Generator], ArrayLike | Tensor]
    variances: Array | None = None

    def __post_init__(self) -> None:
        if not callable(self.draw):
            raise ValueError("draw must be a function of (n, rng)")
        if self.variances is not None:
            object.__setattr__(self, "variances", _as_variances(self.variances).copy())

    @classmethod
    def normal(cls, *shape: int, variances: ArrayLike = 1.0) -> "Inputs":
        """Independent N(0, variances) coordinates (chapter 1).

        Parameters
        ----------
        *shape : int
            The shape of one sample.
        variances : float or array
            One variance, or one for each coordinate.

        Returns
        -------
        Inputs
        """
        shape, values = _as_sample_shape(shape), _as_variances(variances)
        if values.shape not in ((), shape):
            raise ValueError(f"variances must have shape () or {shape}, not {values.shape}")
        deviations = np.sqrt(values)
        return IndependentInputs(
            lambda n, rng: operator.imul(rng.standard_normal((n, *shape)), deviations),
            np.full(shape, values),
        )

    @classmethod
    def truncated(cls, *shape: int, bound: float = 1.0) -> "Inputs":
        """Independent coordinates from the paper's TN_bound(0, 1) (chapter 1).

        Parameters
        ----------
        *shape : int
            The shape of one sample.
        bound : float
            Each coordinate is N(0, 1), conditioned to be smaller than this in absolute value.

        Returns
        -------
        Inputs
        """
        shape, bound = _as_sample_shape(shape), as_scale("bound", bound)
        return IndependentInputs(
            lambda n, rng: draw_truncated_normal((n, *shape), rng, bound).numpy(),
            np.full(shape, compute_truncated_variance(bound)),
        )


class IndependentInputs(Inputs):
    """Independent, light-tailed coordinates, for which the ridge formula is proved."""
