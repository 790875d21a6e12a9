"""A torch module as a model, with log f = −loss(g_θ(x), y), and its derivatives in θ."""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor, nn

from overparam._checks import EPS, Array, as_choice
from overparam._memory import check_memory
from overparam.likelihood._autodiff import derivatives, functional, jacobian, module_inputs
from overparam.likelihood._autodiff.derivatives import compute_gradient
from overparam.likelihood._autodiff.functional import FunctionalModule
from overparam.likelihood._inputs.datasets import ValidatedData
from overparam.likelihood._inputs.tensors import as_parameter_vector, split_batches, to_numpy
from overparam.likelihood.models.likelihood import Binding, BoundModel, Likelihood
from overparam.likelihood.models.penalty import Penalty, find_intercepts

MAX_INTERCEPT_SAMPLES = 256  # on which an intercept's gradient must be constant
MIN_HOOKED_BRANCH_SIZE = 512  # smaller branches of a `Parallel` are faster as one batch


class Network(Likelihood):
    """log f_θ(y | x) = −loss(g_θ(x), y), where θ* is the module's current parameters."""

    def __init__(self, module: nn.Module, *, penalise_intercept: bool = False) -> None:
        if not isinstance(module, nn.Module):
            raise ValueError(f"module must be a torch.nn.Module, got {type(module).__name__}")
        self.module = module
        self.penalise_intercept = as_choice("penalise_intercept", penalise_intercept)
        self._get_parameters()

    def at(self, theta: ArrayLike) -> Self:
        vector = as_parameter_vector("theta", theta, self.p, self.device)
        model = copy.copy(self)
        model.module = functional.copy_module(self.module)
        nn.utils.vector_to_parameters(vector, model._get_parameters())
        return model

    def log_density(self, theta: Tensor, x: Tensor, y: Tensor) -> Tensor:
        outputs = FunctionalModule(self.module)(theta, x)
        loss, _ = self._create_loss(outputs.shape[1:], None)
        return -loss.compute_value(outputs.reshape(len(x), -1), y)

    def _create_loss(self, shape: torch.Size, y: Any) -> tuple[Any, Any]:
        """Return the loss for one sample's outputs of this shape, and y in the form it takes."""
        raise NotImplementedError

    def _check_outputs(self, function: FunctionalModule, theta: Tensor, x: Tensor) -> None:
        """Raise ValueError if the outputs for these samples are not what the loss expects."""

    def _get_parameters(self) -> list[Tensor]:
        if not (parameters := functional.get_trainable(self.module)):
            raise ValueError("module has no trainable parameters")
        if any(nn.parameter.is_lazy(value) or value.is_complex() for value in parameters):
            raise ValueError("module must have real, initialised parameters: run it once first")
        return parameters

    def _bind(self, data: ValidatedData, split_backbone: bool) -> Binding:
        model = BoundNetwork(self, data, split_backbone)
        return model, model.x, model.y


class BoundNetwork(BoundModel):
    """Its Fisher matrix is exact in y: F = ρ · mean ∇g CCᵀ ∇gᵀ, with CCᵀ the loss's Hessian.

    If the module has a frozen backbone, x is its output, and `function` is the `head` alone.
    """

    has_exact_fisher = True
    source: Network

    def __init__(self, source: Network, data: ValidatedData, split_backbone: bool) -> None:
        super().__init__(source, data)
        module, inputs = source.module, data.keyword_inputs
        module = module_inputs.KeywordAdapter(module, inputs) if inputs else module
        self.full_function = self.function = FunctionalModule(module)
        self.x = module_inputs.as_module_input(module, data)
        shape = module_inputs.validate_module(self.function, self.theta, self.x)
        source._check_outputs(self.function, self.theta, self.x[:4])
        self.loss, self.y = source._create_loss(shape, data.y)
        self.head = module_inputs.find_head(self.function, self.x) if split_backbone else None
        if self.head:
            self.function, self.x = FunctionalModule(self.head), self.convert_inputs(data)
            self.column_epsilon = data.column_epsilon.max()
        self.output_count, self.factor_rank = shape.numel(), self.loss.hessian_rank
        self.is_linear = self.function.is_linear_layer and self.x.ndim == 2
        self.is_quadratic = self.is_linear and self.loss.classes is None

    @cached_property
    def penalty(self) -> Penalty:
        if self.source.penalise_intercept or all(len(shape) > 1 for shape in self.function.shapes):
            return Penalty(torch.ones_like(self.theta), self.theta.new_zeros(0, 0))
        factor = self.loss.compute_hessian_factor(self.theta.new_zeros(1, self.output_count))[0]
        x = self.x[:: -(-len(self.x) // self.split_samples(self.x[:MAX_INTERCEPT_SAMPLES])[0].stop)]
        return find_intercepts(self.compute_outputs, self.function.shapes, self.theta, x, factor)

    @property
    def has_intercept(self) -> bool:
        return not self.penalty.mask.all()

    def convert_inputs(self, data: ValidatedData) -> Tensor:
        x = module_inputs.as_module_input(self.full_function.module, data)
        return module_inputs.compute_features(self.full_function, self.head, x) if self.head else x

    def log_density(self, theta: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return -self.loss.compute_value(self.compute_outputs(theta, x), y)

    def compute_log_density_per_sample(self, thetas: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return -self.loss.compute_value(self.function.call_per_sample(thetas, x), y)

    def sample_responses(self, theta: Tensor, x: Tensor, rng: Generator) -> Tensor:
        return self.loss.sample_responses(self.predict_outputs(theta, x), rng)

    def get_extreme_responses(self, theta: Tensor, x: Tensor, rng: Generator) -> list[Tensor]:
        return self.loss.get_extreme_responses(self.predict_outputs(theta, x), rng)

    def get_tail_response(self, theta: Tensor, x: Tensor) -> Tensor | None:
        return self.loss.get_tail_response(self.predict_outputs(theta, x))

    def has_estimator(self, y: Tensor) -> bool:
        if self.loss.classes is None or len(y.unique()) == len(self.loss.classes):
            return True
        return self.penalty.intercept_basis.shape[1] < len(self.loss.classes) - 1

    def initialise_parameters(self, rng: Generator) -> Tensor:
        return functional.reinitialise_parameters(self.function.module, rng).to(self.device)

    def compute_outputs(self, theta: Tensor, x: Tensor) -> Tensor:
        """Return g_θ(x), as (n, k)."""
        if not self.is_linear:
            return self.function(theta, x).reshape(len(x), -1)
        # With the weight on the left, vmap over a path of θ is one matrix product: 7 times faster.
        weight, *bias = self.function.split_parameters(theta)
        return sum(bias, (weight @ x.T).T)

    def split_samples(self, x: Tensor) -> list[slice]:
        """Return batches of samples that are small enough for wide inputs or for many units."""
        input_count = x[0].numel() * (1 if self.is_linear else derivatives.ACTIVATIONS_PER_INPUT)
        return split_batches(len(x), max(input_count, self.function.unit_count))

    @torch.no_grad()
    def predict_outputs(self, theta: Tensor, x: Tensor) -> Tensor:
        """Return `compute_outputs` for any number of samples, in batches and without a graph."""
        check_memory("the outputs", (len(x), self.output_count), x.device)
        # In a list, the small results would prevent the reuse of memory freed between them.
        outputs = theta.new_empty(len(x), self.output_count)
        for batch in self.split_samples(x):
            outputs[batch] = self.compute_outputs(theta, x[batch])
        return outputs

    @torch.enable_grad()
    def compute_jvp(self, theta: Tensor, x: Tensor, steps: Tensor) -> Tensor:
        """Return the first-order change ∇g(xᵢ)ᵀδ for each row δ of `steps`, as (steps, n, k)."""
        check_memory("the output changes", (len(steps), len(x), self.output_count), x.device)
        theta, changes = theta.detach().requires_grad_(), []
        for batch in self.split_samples(x):
            outputs = self.compute_outputs(theta, x[batch])
            cotangent = torch.zeros_like(outputs, requires_grad=True)
            vjp = compute_gradient(outputs, theta, cotangent, create_graph=True)
            changes.append(torch.stack([compute_gradient(vjp, cotangent, step) for step in steps]))
        return torch.cat(changes, 1)

    @torch.enable_grad()
    def compute_vjp(self, theta: Tensor, x: Tensor, cotangents: Tensor) -> Tensor:
        """Return Σᵢ ∇g(xᵢ) cᵢ for each c of `cotangents` (sums, n, k), as (sums, p)."""
        theta, sums = theta.detach().requires_grad_(), theta.new_zeros(len(cotangents), self.p)
        for batch in self.split_samples(x):
            outputs = self.compute_outputs(theta, x[batch])
            sums += torch.stack([compute_gradient(outputs, theta, c) for c in cotangents[:, batch]])
        return sums

    def compute_factor_blocks(self, x: Tensor, y: Any, rng: Generator) -> list:
        if self.function.branch_count > max(1, self.p / MIN_HOOKED_BRANCH_SIZE):
            return super().compute_factor_blocks(x, y, rng)

        def get_cotangents(outputs: Tensor, batch: slice) -> Tensor:
            return self._compute_cotangents(outputs, y if y is None else y[batch])

        return jacobian.compute_jacobian_blocks(self.function, self.theta, x, get_cotangents)

    def compute_fisher_norms(self, steps: Tensor, x: Tensor, rng: Generator) -> Tensor:
        factor = self._compute_cotangents(self.predict_outputs(self.theta, x), None)
        changes = self.compute_jvp(self.theta, x, steps)
        return torch.einsum("snk,nkr->snr", changes, factor).square().sum(2).mean(1)

    def compute_fisher_diagonal(self, variances: Tensor) -> Tensor | None:
        if not self.is_quadratic or self.head:
            return None
        moments = self.get_design_matrix(variances.view(1, -1))
        factor = self._compute_cotangents(self.theta.new_zeros(1, self.output_count), None)[0]
        return self.pack_weights(factor.square().sum(1, keepdim=True) * moments)

    def get_design_matrix(self, x: Tensor) -> Tensor:
        """For a linear model: return x, with a column of ones if the layer has a bias."""
        return torch.cat([x, x.new_ones(len(x), 1)], 1) if len(self.function.shapes) > 1 else x

    def get_penalised_columns(self, x: Tensor) -> tuple[Array, Array]:
        """For a linear model: return the penalised columns of the design matrix, and their ε."""
        columns = (x if self.has_intercept else self.get_design_matrix(x)).cpu().numpy()
        epsilon = np.broadcast_to(to_numpy(self.column_epsilon), x.shape[1])
        return columns, np.append(epsilon, EPS)[: columns.shape[1]]

    def pack_weights(self, weights: Tensor) -> Tensor:
        """For a linear model: return θ, from weights (..., k, columns of the design matrix)."""
        parts = weights.tensor_split([self.function.shapes[0][1]], -1)
        return torch.cat([part.flatten(-2) for part in parts], -1)

    def unpack_weights(self, theta: Tensor) -> Tensor:
        """For a linear model: return the weights (k, columns of the design matrix) in θ."""
        parts = self.function.split_parameters(theta)
        return torch.cat([part.view(self.output_count, -1) for part in parts], 1)

    def _compute_cotangents(self, outputs: Tensor, y: Tensor | None) -> Tensor:
        """Return the c for which cᵀ∇g are the scores, or a factor of nF if y is None."""
        if y is None:
            return self.loss.compute_hessian_factor(outputs) * self.information**0.5
        return -self.loss.compute_gradient(outputs, y)[..., None]

    def _compute_factor(self, theta: Tensor, x: Tensor, y: Any, rng: Any) -> Tensor:
        rank = self.factor_rank if y is None else 1
        check_memory("the Jacobian", (len(x), rank, self.p), x.device)
        cotangents = self._compute_cotangents(self.predict_outputs(theta, x), y)
        if self.is_linear:
            weights = cotangents.mT[..., None] * self.get_design_matrix(x)[:, None, None]
            return self.pack_weights(weights).flatten(0, 1)
        call = self.function.call_per_sample
        return derivatives.compute_sample_gradients(call, theta, cotangents, x).flatten(0, 1)
