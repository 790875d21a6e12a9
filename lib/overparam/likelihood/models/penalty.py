"""The directions of θ that are penalised, and the detection of a module's intercepts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from overparam.likelihood._autodiff.derivatives import LinearMap, compute_gradient

CONSTANT_RTOL = 1e-9  # gradients that agree this closely differ only by round-off
RANK_RTOL = 1e-10  # a smaller singular value is a combination that the likelihood ignores


class Penalty(NamedTuple):
    """The projection P in τ/2 θ·Pθ, which removes the intercepts.

    A combination of intercepts that the likelihood ignores, such as a common shift of all the
    logits, stays in P. That changes no prediction, and makes θ̂ unique.
    """

    mask: Tensor  # (p,): zero at the intercepts, and one elsewhere
    intercept_basis: Tensor  # (intercepts, q): orthonormal, and spans the unpenalised combinations

    @property
    def unpenalised_basis(self) -> Tensor:
        """The q unpenalised directions, as the rows of a (q, p) matrix."""
        basis = self.mask.new_zeros(self.intercept_basis.shape[1], len(self.mask))
        return basis.masked_scatter_(self.mask == 0, self.intercept_basis.T)

    def project(self, vectors: Tensor) -> Tensor:
        """Return Pv along the last axis."""
        indices, basis = (self.mask == 0).nonzero()[:, 0], self.intercept_basis
        return vectors.index_add(-1, indices, vectors[..., indices] @ basis @ basis.T, alpha=-1)

    def to_matrix(self) -> Tensor:
        """Return P."""
        return self.project(torch.ones_like(self.mask).diag())


@torch.enable_grad()
def find_intercepts(
    compute_outputs: Callable, shapes: list[torch.Size], theta: Tensor, x: Tensor, factor: Tensor
) -> Penalty:
    """Return the penalty that omits each vector parameter b for which g_θ(x) = h(x, rest) + Ab.

    The order of a module's layers does not show which bias that is, since `forward` is arbitrary
    code. So the definition is tested, with nothing random: b has the same non-zero gradient A at
    every θ and x. The gradient at the model's θ on the first sample is compared with those at θ = 1
    and θ = −1 on all of x, whose opposite signs expose a ReLU that never switches on the data. The
    likelihood depends on the outputs only along the columns of `factor`, which gives the
    combinations of b that matter.
    """

    def create_mean_vjp(theta: Tensor, x: Tensor) -> LinearMap:
        theta, weights = theta.detach().requires_grad_(), theta.new_ones(len(x)).cumsum(0)
        mean = weights @ compute_outputs(theta, x) / weights.sum()  # a plain mean could cancel
        return partial(compute_gradient, mean, theta)

    ones, cotangent = torch.ones_like(theta), theta.new_ones(len(factor)).cumsum(0).sqrt()
    vjp = create_mean_vjp(theta, x[:1])
    is_constant = (gradient := vjp(cotangent)) != 0
    for point in (ones, -ones):
        is_constant &= create_mean_vjp(point, x)(cotangent).isclose(gradient, CONSTANT_RTOL, 0)
    parts = zip(is_constant.split([shape.numel() for shape in shapes]), shapes, strict=True)
    is_intercept = torch.cat([part & (len(shape) < 2 and part.all()) for part, shape in parts])
    effects = torch.stack([vjp(column)[is_intercept] for column in factor.T])
    _, singular_values, basis = torch.linalg.svd(effects, full_matrices=False)
    return Penalty(ones * ~is_intercept, basis[singular_values > RANK_RTOL * effects.norm()].T)
