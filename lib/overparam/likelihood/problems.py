"""The models that the paper and the chapters study, each with its distribution of covariates."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from overparam._checks import MAX_MAGNITUDE, Array, as_choice, as_float, as_int
from overparam._memory import check_memory
from overparam.likelihood._inputs import Inputs, create_rng, to_numpy, to_tensor
from overparam.likelihood._inputs.checks import MAX_COUNT, as_scale, wrap_user_errors
from overparam.likelihood.matrices.exact import as_fisher_matrix, curvature_matrix
from overparam.likelihood.models import Classification, Likelihood, Regression, check_model
from overparam.likelihood.sampling import sample
from overparam.parallel import MAX_BRANCHES, Parallel

MAX_M2_THETA = 30  # exp(θⱼ) stays below about 1e13
QUADRATURE_NODE_COUNT = 64  # Gauss–Legendre nodes, exact to round-off up to that θⱼ
TANH_WEIGHT_NORM = 1.5  # of a teacher's units: large enough that tanh is not linear
WEIGHT_STREAM = 7  # of random numbers, independent of the data drawn with the same seed


class Problem:
    """A model at θ* and the distribution of x, which define section 2.1's risk (chapter 1).

    Parameters
    ----------
    model : Likelihood
        The model, whose parameters are θ*.
    inputs : Inputs
        The distribution of x.
    fisher : array, optional
        F, where it is known exactly.

    Examples
    --------
    >>> problem = Problem(Regression(nn.Linear(2, 1), sigma=1.0), Inputs.normal(2))
    >>> problem.sample(5)[0].shape, problem.fisher.shape
    ((5, 2), (3, 3))
    """

    def __init__(self, model: Likelihood, inputs: Inputs, fisher: Array | None = None) -> None:
        check_model(model)
        if not isinstance(inputs, Inputs):
            raise ValueError(f"inputs must be an Inputs, got {type(inputs).__name__}")
        self.model, self.inputs = model, inputs
        self.known_fisher = None if fisher is None else to_numpy(as_fisher_matrix(model, fisher))

    def __repr__(self) -> str:
        return f"Problem({self.model})"

    @cached_property
    def fisher(self) -> Array:
        """F as given, or exact for linear regression, or else over max(4000, 20p) draws of x."""
        if self.known_fisher is not None:
            return self.known_fisher
        return curvature_matrix(self.model, self.inputs, kind="fisher")

    def sample(self, n: int, *, seed: int = 0) -> tuple[Array, Array]:
        """Draw observations from the problem (chapter 1).

        Parameters
        ----------
        n : int
            The number of observations.
        seed : int
            Random seed.

        Returns
        -------
        x, y : array
            One row for each observation.
        """
        return sample(self.model, self.inputs, n=n, seed=seed)


class Additive(nn.Module):
    """Equation (11): g(x) = scale · Σₘ branch(θₘ, x), with all M branches in one batch (chapter 7).

    Parameters
    ----------
    branch : function
        `branch(theta, x)` returns (n, M). Its x is (n, 1, d) when the branches share inputs of
        shape (n, d); inputs (n, M, d) are private to each.
    theta : array
        The parameters, of shape (M, k).
    scale : float, optional
        The factor in front of the sum, by default 1/M.

    Examples
    --------
    >>> network = Additive(lambda theta, x: torch.sin((theta * x).sum(-1)), torch.ones(4, 3))
    >>> network(torch.zeros(5, 3)).shape
    torch.Size([5])
    """

    def __init__(
        self, branch: Callable[..., Tensor], theta: ArrayLike, *, scale: float | None = None
    ) -> None:
        super().__init__()
        if not callable(branch):
            raise ValueError("branch must be a function of (theta, x)")
        self.branch, self.theta = branch, nn.Parameter(to_tensor("theta", theta).double().clone())
        if self.theta.ndim != 2 or not self.theta.numel():
            raise ValueError(f"theta must have a row per branch, got {tuple(self.theta.shape)}")
        self.scale = 1 / len(self.theta) if scale is None else as_float("scale", scale)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.theta.dtype)
        return self.scale * self.branch(self.theta, x[:, None] if x.ndim == 2 else x).sum(1)


def _as_count(name: str, value: int, item_elements: int) -> int:
    """Return `value` as an integer, if there is memory for that many items of this size."""
    count = as_int(name, value, at_most=MAX_COUNT)
    check_memory(f"{name}={count:,}", (count, item_elements))
    return count


def _as_signal(signal: float) -> float:
    return as_float("signal", signal, at_least=0, at_most=MAX_MAGNITUDE)


def _create_layer(p: int, signal: float) -> nn.Linear:
    """Return x ↦ θᵀx with every θⱼ = √(signal/p)."""
    p, signal = _as_count("p", p, 2), _as_signal(signal)
    layer = nn.utils.skip_init(nn.Linear, p, 1, bias=False, dtype=torch.float64)
    nn.init.constant_(layer.weight, math.sqrt(signal / p))
    return layer


def linear(
    p: int,
    *,
    signal: float = 1.0,
    variances: ArrayLike = 1.0,
    sigma: float = 1.0,
    bound: float = math.inf,
    noise: str = "normal",
) -> Problem:
    """Equation (8): y = θᵀx + ε, with x ~ N(0, diag(variances)) and θ*ⱼ = √(signal/p) (chapter 6).

    Parameters
    ----------
    p : int
        The number of parameters.
    signal : float
        ‖θ*‖².
    variances : float or array
        The variance of each coordinate of x.
    sigma, bound, noise
        The distribution of ε, as for `Regression`.

    Returns
    -------
    Problem
        The model at θ*, and the distribution of x.

    Examples
    --------
    >>> linear(2, variances=[1, 4], sigma=2.0).fisher.diagonal()
    array([0.25, 1.  ])
    """
    model = Regression(_create_layer(p, signal), sigma=sigma, bound=bound, noise=noise)
    return Problem(model, Inputs.normal(p, variances=variances))


def logistic(p: int, *, signal: float = 1.0, variances: ArrayLike = 1.0) -> Problem:
    """P(y = 1 | x) = 1/(1 + exp(−θᵀx)), with x and θ* as in `linear` (chapters 2 and 10).

    Parameters
    ----------
    p : int
        The number of parameters.
    signal : float
        ‖θ*‖².
    variances : float or array
        The variance of each coordinate of x.

    Returns
    -------
    Problem
        The model at θ*, and the distribution of x.

    Examples
    --------
    >>> logistic(4, signal=4.0).model.theta
    array([1., 1., 1., 1.])
    """
    return Problem(Classification(_create_layer(p, signal)), Inputs.normal(p, variances=variances))


def m1(p: int, *, signal: float = 1.0) -> Problem:
    """Section 6.2's M1: y = θᵀx + ε, with xⱼ and ε from TN₁(0, 1), θ*ⱼ = √(signal/p) (chapter 9).

    Parameters
    ----------
    p : int
        The number of parameters.
    signal : float
        ‖θ*‖².

    Returns
    -------
    Problem
        The model at θ*, and the distribution of x.

    Examples
    --------
    >>> m1(1).fisher.round(4)
    array([[0.0848]])
    """
    return Problem(Regression(_create_layer(p, signal), sigma=1.0, bound=1.0), Inputs.truncated(p))


def m2(p: int, *, signal: float = 1.0) -> Problem:
    """Section 6.2's M2: y = (1/p) Σⱼ xⱼ exp(θⱼxⱼ) + ε, and otherwise as `m1` (chapter 9).

    Parameters
    ----------
    p : int
        The number of parameters.
    signal : float
        ‖θ*‖².

    Returns
    -------
    Problem
        The model at θ*, and the distribution of x.

    Examples
    --------
    >>> m2(3).fisher.shape
    (3, 3)
    """
    p = _as_count("p", p, as_int("p", p))  # F is dense
    theta = _create_layer(p, signal).weight.detach().T
    if theta[0] > MAX_M2_THETA:
        raise ValueError(f"signal must be at most {MAX_M2_THETA**2 * p:,}, as g grows like exp(θⱼ)")
    network = Additive(lambda theta, x: x[:, 0] * torch.exp(theta[:, 0] * x[:, 0]), theta)
    model = Regression(network, sigma=1.0, bound=1.0)
    # The coordinates xⱼ² exp(θⱼxⱼ)/p of ∇g are independent, so two integrals give F.
    nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODE_COUNT)
    gradients = nodes**2 * np.exp(theta[0].item() * nodes) / p
    weights = weights * np.exp(-(nodes**2) / 2)
    mean, square = (np.average(gradients**power, weights=weights) for power in (1, 2))
    fisher = model.information * (mean**2 + (square - mean**2) * np.eye(model.p))
    return Problem(model, Inputs.truncated(p), fisher)


def _apply_tanh_unit(theta: Tensor, x: Tensor) -> Tensor:
    return theta[:, -1] * torch.tanh((theta[:, :-1] * x).sum(-1))


def _draw_tanh_weights(branches: int, d: int, rng: np.random.Generator) -> Tensor:
    """Draw rows (vₘ, uₘ) with random directions and signs, and |vₘ| = |uₘ| = 1.5."""
    d = _as_count("d", d, 2)
    v = rng.standard_normal((_as_count("branches", branches, 2 * d), d))
    v /= np.linalg.norm(v, axis=1, keepdims=True)
    return TANH_WEIGHT_NORM * torch.from_numpy(np.hstack([v, rng.choice([-1.0, 1.0], (len(v), 1))]))


def tanh_units(
    branches: int,
    d: int = 5,
    *,
    private: bool = False,
    scale: float | None = None,
    sigma: float = 1.0,
    bound: float = 1.0,
    seed: int = 0,
) -> Problem:
    """Equation (11) with g = (1/M) Σₘ uₘ tanh(vₘ·x), so p = M(d + 1) (chapter 7).

    At θ*, |vₘ| = |uₘ| = 1.5. Inputs are TN₁(0, 1) and the noise is bounded, as (12) needs.

    Parameters
    ----------
    branches : int
        M, the number of tanh units.
    d : int
        The number of inputs to each.
    private : bool
        Whether each unit has inputs of its own.
    scale : float, optional
        Replaces 1/M.
    sigma, bound
        The distribution of ε, as for `Regression`.
    seed : int
        Random seed for the weights.

    Returns
    -------
    Problem
        The model at θ*, and the distribution of x.

    Examples
    --------
    >>> tanh_units(10, d=3).model
    Regression(p=40)
    """
    theta = _draw_tanh_weights(branches, d, create_rng(seed, WEIGHT_STREAM))
    network = Additive(_apply_tanh_unit, theta, scale=scale)
    inputs = Inputs.truncated(*((branches, d) if as_choice("private", private) else (d,)))
    return Problem(Regression(network, sigma=sigma, bound=bound), inputs)


def teacher_student(
    branches: int,
    d: int = 5,
    *,
    alpha: float = 0.3,
    signal: float = 1.0,
    private: bool = True,
    scale: float = 1.0,
    seed: int = 0,
) -> Problem:
    """g = (scale/α) Σₘ uₘ tanh(vₘ·xₘ) with (v, u) = θ₀ + αθ, and unit noise (chapter 10).

    The network is linear in θ as α → 0. At θ₀, |vₘ| = |uₘ| = 1.5; θ* has a random direction and
    squared norm `signal`; xₘ ~ N(0, I). It departs from (11) in three ways: there is no 1/M (pass
    `scale=1/M`), inputs are private (pass `private=False`), and the penalty is centred at θ₀.

    Parameters
    ----------
    branches : int
        M, the number of tanh units.
    d : int
        The number of inputs to each.
    private : bool
        Whether each unit has inputs of its own.
    alpha : float
        α, which sets how far the network is from linear.
    signal : float
        ‖θ*‖².
    scale : float
        The factor in front of the sum.
    seed : int
        Random seed for the weights.

    Returns
    -------
    Problem
        The model at θ*, and the distribution of x.

    Examples
    --------
    >>> teacher_student(50).model
    Regression(p=300)
    """
    alpha, signal = as_scale("alpha", alpha), _as_signal(signal)
    rng = create_rng(seed, WEIGHT_STREAM)
    centre = _draw_tanh_weights(branches, d, rng)
    theta = rng.standard_normal(centre.shape)
    network = Additive(
        lambda theta, x: _apply_tanh_unit(centre.to(theta.device) + alpha * theta, x),
        theta * math.sqrt(signal) / np.linalg.norm(theta),
        scale=as_float("scale", scale) / alpha,
    )
    inputs = Inputs.normal(branches, d) if as_choice("private", private) else Inputs.normal(d)
    return Problem(Regression(network, sigma=1.0), inputs)


def ensemble(learner: Callable[[], nn.Module], members: int, *, seed: int = 0) -> Parallel:
    """Section 4.3's mean of M weak learners, each built by `learner()` (chapter 7).

    Fitting it as a `Regression` is the joint training of (13).

    Parameters
    ----------
    learner : function
        Builds a new module at each call.
    members : int
        M, the number of learners.
    seed : int
        Random seed for the weights.

    Returns
    -------
    Parallel
        Their mean.

    Examples
    --------
    >>> Regression(ensemble(lambda: nn.Linear(3, 1), 5), sigma=1.0)
    Regression(p=20)
    """
    members = as_int("members", members, at_most=MAX_BRANCHES)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(as_int("seed", seed, at_least=0, at_most=2**64 - 1))
        with wrap_user_errors("learner()"):
            first = learner() if callable(learner) and not isinstance(learner, nn.Module) else None
        if not isinstance(first, nn.Module):
            raise ValueError("learner must be a function that builds a new module at each call")
        size = sum(value.numel() for value in first.parameters() if not nn.parameter.is_lazy(value))
        members = _as_count("members", members, size)
        return Parallel(first, *(learner() for _ in range(members - 1)))
