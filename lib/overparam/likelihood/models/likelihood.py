"""A family of densities, given by a log-density and a sampler, and its derivatives in θ."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

from overparam._checks import Array, as_int
from overparam.likelihood._autodiff import derivatives, functional, jacobian
from overparam.likelihood._inputs import Inputs, create_rng, tensors
from overparam.likelihood._inputs.checks import wrap_user_errors
from overparam.likelihood._inputs.datasets import Data, ValidatedData, read_data
from overparam.likelihood.models.penalty import Penalty

MIN_FISHER_DRAWS = 2000  # responses for a sampled Fisher norm: a standard error of about 3%

Binding = tuple["BoundModel", Tensor, Any]  # a bound model, x, and y or None


class Likelihood:
    """A family of densities f_θ(y | x), with a true parameter θ* (section 2.1, chapter 1).

    For a density without covariates, pass data as `(None, y)`: x then has shape (n, 0).

    Parameters
    ----------
    log_density : function
        `log_density(theta, x, y)`, written in torch, takes n samples and returns n values.
    sample : function, optional
        `sample(theta, x, rng)` draws one y for each sample, using a numpy generator. The Fisher
        matrix and every simulation need it.
    theta : array
        θ*, a vector of p numbers.
    intercepts : list of int
        The indices of θ that are not penalised. By default all of θ is penalised.

    Attributes
    ----------
    p : int
        The number of parameters.
    information : float
        ρ, the variance of the score over the mean curvature. It is 1 by Bartlett's identity, unless
        the data are drawn from another distribution than the one fitted, as for truncated noise.

    Examples
    --------
    >>> poisson = Likelihood(
    ...     lambda theta, x, y: y * (x @ theta) - torch.exp(x @ theta),
    ...     lambda theta, x, rng: rng.poisson(torch.exp(x @ theta).cpu()),
    ...     theta=[0.5, -0.5],
    ... )
    >>> poisson.p
    2
    """

    information = 1.0

    def __init__(
        self,
        log_density: Callable[[Tensor, Tensor, Tensor], Tensor],
        sample: Callable[[Tensor, Tensor, Generator], ArrayLike] | None = None,
        *,
        theta: ArrayLike,
        intercepts: Sequence[int] = (),
    ) -> None:
        if not callable(log_density) or not (sample is None or callable(sample)):
            raise ValueError("log_density must be a function, and sample a function or None")
        self._log_density, self._sample = log_density, sample
        self._theta = tensors.to_tensor("theta", theta).double().clone()
        if self._theta.ndim != 1 or not len(self._theta):
            raise ValueError(f"theta must be a vector, got shape {tuple(self._theta.shape)}")
        self._mask = torch.ones_like(self._theta)
        for index in tensors.to_tensor("intercepts", intercepts).flatten().tolist():
            self._mask[as_int("intercepts", index, at_least=-self.p, at_most=self.p - 1)] = 0

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p={self.p})"

    @property
    def p(self) -> int:
        return sum(parameter.numel() for parameter in self._get_parameters())

    @property
    def device(self) -> torch.device:
        return tensors.get_working_device(self._get_parameters()[0].device)

    @property
    def theta(self) -> Array:
        """θ*, as an array of p numbers (chapter 1)."""
        return tensors.to_numpy(self.truth())

    def truth(self) -> Tensor:
        """Return θ* as a float64 tensor (chapter 1).

        Returns
        -------
        Tensor
            A copy of the p parameters.
        """
        return functional.flatten_parameters(self._get_parameters())

    def at(self, theta: ArrayLike) -> Self:
        """Return the same family with another true parameter, such as a fitted one (chapter 1).

        Parameters
        ----------
        theta : array
            The new θ*.

        Returns
        -------
        Likelihood
            A new model. This one is not changed.
        """
        model = copy.copy(self)
        model._theta = tensors.as_parameter_vector("theta", theta, self.p, self.device)
        return model

    def log_density(self, theta: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Return log f_θ(yᵢ | xᵢ) up to a constant, differentiable in θ (chapter 7).

        Parameters
        ----------
        theta : Tensor
            The p parameters, in float64.
        x, y : Tensor
            The data, as `observations` returns them.

        Returns
        -------
        Tensor
            One value for each sample.
        """
        # The user's function receives copies, since it may modify its arguments.
        return self._log_density(theta.clone(), x.clone(), y.clone())

    def observations(self, data: Data) -> tuple[Tensor, Tensor]:
        """Return the x and y of `data` in the form that `log_density` takes (chapter 7).

        Parameters
        ----------
        data : (x, y) or DataLoader
            The observations.

        Returns
        -------
        x, y : Tensor
            Validated tensors on the model's device. Class labels become indices.
        """
        return bind_model(self, data, split_backbone=False)[1:]

    def _get_parameters(self) -> Sequence[Tensor]:
        return [self._theta]

    def _bind(self, data: ValidatedData, split_backbone: bool) -> Binding:
        """Return the bound model, and x and y in its form, after checking them together."""
        model = BoundModel(self, data)
        x, y = model.convert_inputs(data), data.y
        if y is not None:
            self._check_log_density(x, y := tensors.to_tensor("y", y, self.device).double())
        elif self._sample is not None:
            draws = model.sample_responses(model.theta, x[:4], create_rng(0))
            self._check_log_density(x[:4], draws)
        return model, x, y

    @torch.enable_grad()
    def _check_log_density(self, x: Tensor, y: Tensor) -> None:
        with wrap_user_errors(f"log_density, on x of shape {tuple(x.shape)},"):
            values = self.log_density(self.truth().requires_grad_(), x, y)
        if not (getattr(values, "requires_grad", False) or torch.is_inference_mode_enabled()):
            raise ValueError("log_density must be written in torch, and have a gradient in theta")
        if values.shape != (len(x),):
            raise ValueError(f"log_density must return shape ({len(x)},), not {(*values.shape,)}")
        tensors.check_finite("values of log_density", values)


class BoundModel:
    """A model at θ*, for one layout of data: what every measurement is written against.

    `bind_model` creates it. The methods here need only the log-density and the sampler, and
    `BoundNetwork` replaces some with exact or faster ones. All tensors are float64 or int64, and
    are on `device`.
    """

    output_count = 1  # k, for each sample
    factor_rank = 1  # r, the rows of the Fisher factor for each sample
    is_linear = False  # the outputs are linear in θ, so the objective is convex
    is_quadratic = False  # the log-density is quadratic in θ
    has_exact_fisher = False  # the mean over y in F is known, and is not sampled

    def __init__(self, source: Likelihood, data: ValidatedData) -> None:
        self.source, self.theta, self.information = source, source.truth(), source.information
        self.p, self.device = len(self.theta), self.theta.device
        self.column_epsilon = data.column_epsilon

    @cached_property
    def penalty(self) -> Penalty:
        """The directions of θ that are penalised."""
        return Penalty(mask := self.source._mask, (1 - mask[mask == 0]).diag())

    def encode_inputs(self, data: Data) -> Tensor:
        """Return further x in the form that the methods take."""
        return self.convert_inputs(read_data(data, self.device))

    def convert_inputs(self, data: ValidatedData) -> Tensor:
        """As `encode_inputs`, for data that has been read."""
        if data.keyword_inputs:
            raise ValueError(f"data has inputs {[*data.keyword_inputs]}, and log_density takes one")
        return data.x.double()

    def log_density(self, theta: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Return log f_θ(yᵢ | xᵢ) for each sample, up to a constant."""
        return self.source.log_density(theta, x, y)

    def sample_responses(self, theta: Tensor, x: Tensor, rng: Generator) -> Tensor:
        """Draw one y from f_θ(· | xᵢ) for each sample."""
        if self.source._sample is None:
            raise ValueError("model has no sampler: pass Likelihood(log_density, sample, ...)")
        with wrap_user_errors(f"sample, on x of shape {tuple(x.shape)},"):
            draws = self.source._sample(theta.clone(), x.clone(), rng)
        y = tensors.to_tensor("sample", draws, self.device).double()
        if y.shape[:1] != x.shape[:1]:
            raise ValueError(f"sample must return {len(x)} responses, got shape {tuple(y.shape)}")
        return y

    def get_extreme_responses(self, theta: Tensor, x: Tensor, rng: Generator) -> list[Tensor]:
        """Return the responses at which to search for a supremum over y."""
        return [self.sample_responses(theta, x, rng) for _ in range(2)]

    def get_tail_response(self, theta: Tensor, x: Tensor) -> Tensor | None:
        """Return a response far in the tail, if the support is known to be unbounded."""
        return None

    def has_estimator(self, y: Tensor) -> bool:
        """Return False if y alone shows that (3) has no minimum at any τ."""
        return True

    def initialise_parameters(self, rng: Generator) -> Tensor:
        """Draw a θ from the model's own initialisers."""
        raise ValueError('start must be "current", "zero" or a vector: "fresh" needs a module')

    def compute_log_density_per_sample(self, thetas: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Return log f(yᵢ | xᵢ) at a separate θᵢ for each sample."""
        return derivatives.map_samples(self.log_density, thetas, x[:, None], y[:, None])[:, 0]

    def compute_scores(self, theta: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Return the rows Jᵢ = ∇ log f_θ(yᵢ | xᵢ)."""
        return self._compute_factor(theta, x, y, None)

    def compute_fisher_factor(self, theta: Tensor, x: Tensor, rng: Generator) -> Tensor:
        """Return B, of shape (n·r, p), with E BᵀB/n = F."""
        return self._compute_factor(theta, x, None, rng)

    def compute_factor_blocks(self, x: Tensor, y: Any, rng: Generator) -> list:
        """Return the columns of B at θ*, with BᵀB/n = F̂, or E BᵀB/n = F if y is None."""
        factor = self._compute_factor(self.theta, x, y, rng).unflatten(0, (len(x), -1))
        return [jacobian.JacobianBlock(torch.arange(self.p, device=self.device), factor)]

    def compute_fisher_norms(self, steps: Tensor, x: Tensor, rng: Generator) -> Tensor:
        """Return δᵀFδ for each row δ of `steps`, with F at θ* on these inputs."""
        x = x.repeat_interleave(-(-MIN_FISHER_DRAWS // len(x)), 0)
        return (steps @ self.compute_fisher_factor(self.theta, x, rng).T).square().mean(1)

    def compute_fisher_diagonal(self, variances: Tensor) -> Tensor | None:
        """Return F's diagonal, if F is diagonal for any centred, uncorrelated x."""
        return None

    def evaluate_loss(self, theta: Tensor, x: Tensor, y: Tensor) -> derivatives.Expansion:
        """Return Mₙ(θ), its gradient, and the map v ↦ ∇²Mₙ(θ) v."""
        return derivatives.expand_function(lambda t: -self.log_density(t, x, y).mean(), theta)

    def compute_hessian(self, theta: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Return ∇²Mₙ(θ)."""
        multiply_hessian = self.evaluate_loss(theta, x, y)[2]
        hessian = torch.ones_like(theta).diag()
        for batch in tensors.split_batches(self.p, len(x) * min(self.p, 32) + self.p):
            hessian[batch] = derivatives.map_samples(multiply_hessian, hessian[batch])
        return (hessian + hessian.T) / 2

    def _compute_factor(self, theta: Tensor, x: Tensor, y: Any, rng: Any) -> Tensor:
        """Return the scores, or the Fisher factor if y is None."""
        y = self.sample_responses(theta, x, rng) if y is None else y
        function, ones = self.compute_log_density_per_sample, theta.new_ones(len(x), 1, 1)
        scores = derivatives.compute_sample_gradients(function, theta, ones, x, y)
        return tensors.check_finite("scores", scores[:, 0])


def check_model(model: object) -> None:
    """Raise ValueError unless `model` is a `Likelihood`."""
    if not isinstance(model, Likelihood):
        raise ValueError(
            f"model must be a Likelihood, got {type(model).__name__}: wrap a module as"
            " Regression(module, sigma=...) or Classification(module)"
        )


def bind_inputs(model: Likelihood, data: Data | Inputs, *, split_backbone: bool = True) -> Binding:
    """As `bind_model`, for data that need not have a y."""
    check_model(model)
    return model._bind(read_data(data, model.device), split_backbone)


def bind_model(model: Likelihood, data: Data | Inputs, *, split_backbone: bool = True) -> Binding:
    """Validate a model with its data, and return the bound model and x and y in its form.

    With `split_backbone`, a module's frozen first layers run once, here, and x is their output.
    """
    bound, x, y = bind_inputs(model, data, split_backbone=split_backbone)
    if y is None:
        raise ValueError("data has no y: pass (x, y)")
    return bound, x, y
