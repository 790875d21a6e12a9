"""The two distributions of y given a module's outputs (n, k): normal and categorical.

Each is a public model and a loss, which holds the derivatives in the outputs. The two losses have
the same methods, which `SquaredError` documents.
"""

import math
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from overparam._checks import as_choice
from overparam._memory import check_memory
from overparam.estimation.inputs import as_labels
from overparam.estimation.labels import encode_labels, is_one_hot
from overparam.likelihood._inputs import check_finite, distributions, draw_normal, to_tensor
from overparam.likelihood._inputs.checks import as_scale
from overparam.likelihood.models.network import Network

EXTREME_SIGMAS = 8  # the noise at which suprema are evaluated: exceeded with probability 1e-15
TAIL_SIGMAS = 1e15  # the noise at which a quantity that is unbounded in y shows it
LOGIT_TEST_SCALES = (1, 1, 3, 3, 10, 10, 30, 30) * 2  # of the random θ at which outputs are tested


class SquaredError(NamedTuple):
    """‖y − g‖²/2σ², with noise drawn as `Regression` describes."""

    sigma: float
    bound: float
    noise: str
    information: float
    hessian_rank: int  # r, which is the number of outputs
    classes: None = None

    def compute_value(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Return the negative log-density of each sample."""
        return (y - outputs).square().sum(-1) / (2 * self.sigma**2)

    def compute_gradient(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Return the gradient in the outputs, as (n, k)."""
        return (outputs - y) / self.sigma**2

    def compute_hessian_factor(self, outputs: Tensor) -> Tensor:
        """Return C, of shape (n, k, r) and rank r, such that CCᵀ is the Hessian in the outputs."""
        return torch.full_like(outputs[0], 1 / self.sigma).diag().expand(len(outputs), -1, -1)

    def compute_divergence(self, true: Tensor, other: Tensor) -> Tensor:
        """Return each sample's error in function space: to second order, the Fisher norm."""
        return 2 * self.information * self.compute_value(other, true)

    def sample_responses(self, outputs: Tensor, rng: Generator) -> Tensor:
        """Draw one y for each sample."""
        if self.noise == "normal" and self.bound < math.inf:
            noise = distributions.draw_truncated_normal(outputs.shape, rng, self.bound / self.sigma)
        else:
            noise = draw_normal(outputs.shape, rng, outputs)
        return outputs + self.sigma * (noise.sign() if self.noise == "sign" else noise).to(outputs)

    def get_extreme_responses(self, outputs: Tensor, rng: Generator) -> list[Tensor]:
        """Return the responses at which the loss's derivatives are extreme."""
        signs = draw_normal(outputs.shape, rng, outputs).sign()
        noise = min(self.bound, EXTREME_SIGMAS * self.sigma) * signs
        return [outputs + noise, outputs - noise] + ([] if self.noise == "sign" else [outputs])

    def get_tail_response(self, outputs: Tensor) -> Tensor | None:
        """Return a response far in the tail, if the support is unbounded."""
        noise = TAIL_SIGMAS * self.sigma * torch.ones_like(outputs).cumsum(1)
        return None if self.bound < math.inf else outputs + noise


class Regression(Network):
    """Equation (9): y = g_θ(x) + ε, with log f = −‖y − g_θ(x)‖²/2σ² (chapters 1, 6 and 7).

    θ is every trainable parameter of the module. The module is reread at each call and never
    modified; the work is done on a float64 copy in evaluation mode.

    Whatever the distribution of the noise, the fit is by least squares, as in (10), whose τ is σ²
    times the τ of (3) that is used here. F is the covariance of the score ε∇g/σ², so under
    truncation it is `information` = Eε²/σ² times the mean Hessian.

    Parameters
    ----------
    module : torch.nn.Module
        g_θ, which maps a batch of samples to one or more outputs for each.
    sigma : float
        σ, the standard deviation of the noise on each output before any truncation.
    bound : float
        Truncates the noise to the paper's TN_bound(0, σ²).
    noise : {"normal", "sign"}
        The distribution of ε: N(0, σ²), or ±σ with equal probabilities, which takes no `bound`.
    penalise_intercept : bool
        True gives the paper's (3), which penalises all of θ. By default the output layer's bias is
        not penalised, so that adding a constant to y changes nothing else.

    Attributes
    ----------
    module : torch.nn.Module
        g_θ. After `at`, it is a float64 copy that holds the new parameters.
    information : float
        ρ = Eε²/σ², which is 1 unless the noise is truncated.

    Examples
    --------
    >>> model = Regression(nn.Linear(3, 1), sigma=1.0, bound=1.0)
    >>> model.p, round(model.information, 6)
    (4, 0.291125)
    """

    def __init__(
        self,
        module: nn.Module,
        *,
        sigma: float,
        bound: float = math.inf,
        noise: str = "normal",
        penalise_intercept: bool = False,
    ) -> None:
        super().__init__(module, penalise_intercept=penalise_intercept)
        is_truncated = not (isinstance(bound, float) and bound == math.inf)
        self.noise = as_choice("noise", noise, ["normal"] if is_truncated else ["normal", "sign"])
        self.sigma = as_scale("sigma", sigma)
        self.bound = self.sigma if noise == "sign" else math.inf
        if is_truncated:
            self.bound = as_scale("bound", bound)
            self.information = distributions.compute_truncated_variance(self.bound / self.sigma)

    def _create_loss(self, shape: torch.Size, y: Any) -> tuple[SquaredError, Any]:
        loss = SquaredError(self.sigma, self.bound, self.noise, self.information, shape.numel())
        if y is None:
            return loss, None
        y = to_tensor("y", y, self.device).double()
        if y[0].squeeze().shape != tuple(size for size in shape if size != 1):
            raise ValueError(f"y has shape {(*y.shape,)}, but module gives {(*shape,)} per sample")
        return loss, y.reshape(len(y), -1)


class CrossEntropy(NamedTuple):
    """−log softmax(g)_y, summed over the tokens. A single logit is that of the second class."""

    token_shape: tuple[int, ...]  # of one sample's labels
    classes: np.ndarray  # the label of each class in the data

    def compute_log_probabilities(self, outputs: Tensor) -> Tensor:
        """Return the log-probability of each class, as (..., tokens, K)."""
        logits = outputs.unflatten(-1, (math.prod(self.token_shape), -1))
        if logits.shape[-1] == 1:
            return nn.functional.logsigmoid(torch.cat([-logits, logits], -1))
        return logits.log_softmax(-1)

    def compute_value(self, outputs: Tensor, y: Tensor) -> Tensor:
        labels = y.reshape(len(y), -1, 1)
        return -self.compute_log_probabilities(outputs).gather(2, labels).sum((1, 2))

    def compute_gradient(self, outputs: Tensor, y: Tensor) -> Tensor:
        # π − 1 at the label is minus the sum of the other π, which avoids cancellation.
        labels = y.reshape(len(y), -1, 1)
        others = self.compute_log_probabilities(outputs).exp().scatter(2, labels, 0)
        gradient = others.scatter(2, labels, -others.sum(2, keepdim=True))
        return gradient[..., -outputs.shape[1] // labels.shape[1] :].flatten(1)

    def compute_hessian_factor(self, outputs: Tensor) -> Tensor:
        """diag(π) − ππᵀ = diag(√π) QQᵀ diag(√π), where Q spans the complement of √π.

        Q is the last K − 1 columns of the Householder reflection that maps the first axis to −√π.
        Each token has one such block.
        """
        check_memory("the loss's Hessian", (*outputs.shape, outputs.shape[1]), outputs.device)
        roots = (self.compute_log_probabilities(outputs) / 2).exp()[..., None]
        if outputs.shape[1] == roots.shape[1]:
            blocks = roots.prod(2, keepdim=True)
        else:
            identity = outputs.new_ones(len(self.classes)).diag()
            normal = roots + identity[:, :1]
            blocks = roots * (identity[:, 1:] - normal * normal[:, :, 1:].mT / normal[:, :, :1])
        return blocks.movedim(1, -1).diag_embed(dim1=1, dim2=3).flatten(3).flatten(1, 2)

    @property
    def hessian_rank(self) -> int:
        return math.prod(self.token_shape) * (len(self.classes) - 1)

    def compute_divergence(self, true: Tensor, other: Tensor) -> Tensor:
        log_p, log_q = map(self.compute_log_probabilities, (true, other))
        return 2 * (log_p.exp() * (log_p - log_q)).sum((-1, -2))

    def sample_responses(self, outputs: Tensor, rng: Generator) -> Tensor:
        logs = self.compute_log_probabilities(check_finite("outputs", outputs))
        cumulative = logs.exp().view(len(outputs), *self.token_shape, -1).cumsum(-1)[..., :-1]
        uniform = torch.from_numpy(rng.random((*cumulative.shape[:-1], 1))).to(outputs)
        return (uniform > cumulative).sum(-1)

    def get_extreme_responses(self, outputs: Tensor, rng: Generator) -> list[Tensor]:
        logs = self.compute_log_probabilities(outputs).view(len(outputs), *self.token_shape, -1)
        return [logs.argmin(-1), logs.argmax(-1)]

    def get_tail_response(self, outputs: Tensor) -> Tensor | None:
        return None


class Classification(Network):
    """f_θ(y | x) = softmax(g_θ(x))_y, the likelihood of section 5 (chapters 10 and 11).

    θ is every trainable parameter of the module. The module is reread at each call and never
    modified; the work is done on a float64 copy in evaluation mode.

    Labels are 0 to K − 1, or one-hot, or any K numbers or strings, which are matched to the
    logits in sorted order.

    Parameters
    ----------
    module : torch.nn.Module
        g_θ, which gives K logits for each sample, or one logit for the second class against the
        first. Logits of shape (n, tokens, K) take a label for each token, and a sample's
        log-density is the sum over its tokens.
    penalise_intercept : bool
        True gives the paper's (3), which penalises all of θ. By default the output layer's bias is
        not penalised, so that at a large τ the model predicts the class frequencies.

    Attributes
    ----------
    module : torch.nn.Module
        g_θ. After `at`, it is a float64 copy that holds the new parameters.

    Examples
    --------
    >>> Classification(nn.Linear(4, 3))
    Classification(p=15)
    """

    def _create_loss(self, shape: torch.Size, y: Any) -> tuple[CrossEntropy, Any]:
        token_shape, class_count = tuple(shape[:-1]), max((2, *shape[-1:]))
        if y is None:
            return CrossEntropy(token_shape, np.arange(class_count)), None
        labels, expected = as_labels("y", y), (len(y), *token_shape)
        if labels.shape == (*expected, class_count) and is_one_hot(labels):
            labels = labels.argmax(-1)
        if labels.squeeze().shape != tuple(size for size in expected if size != 1):
            raise ValueError(
                f"y has shape {labels.shape}, but module gives logits {tuple(shape)} per sample,"
                f" with the classes last: pass labels of shape {expected}, or one-hot"
            )
        indices, classes = encode_labels(labels.reshape(expected), class_count)
        return CrossEntropy(token_shape, classes), torch.tensor(indices, device=self.device).long()

    @torch.no_grad()
    def _check_outputs(self, function: Any, theta: Tensor, x: Tensor) -> None:
        """Logits leave [0, 1] at some θ, and probabilities never do."""
        rng = distributions.create_rng(0)
        thetas = (scale * draw_normal(theta.shape, rng, theta) for scale in LOGIT_TEST_SCALES)
        outputs = (function(point, x) for point in chain([theta], thetas))
        is_bounded = all(((values >= 0) & (values <= 1)).all() for values in outputs)
        if is_bounded and not function.is_linear_layer and function(theta, x).any():
            raise ValueError("module gives probabilities, not logits: drop its softmax or sigmoid")
