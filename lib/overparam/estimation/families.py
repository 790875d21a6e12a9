"""The response distributions, as functions of the outputs η. y has the shape of η."""

from typing import Any

import numpy as np
from scipy import linalg, special

from overparam._checks import Array

MAX_LOG_MEAN = 300.0  # a Poisson mean is capped here, so that sums and squares stay finite
# Set on the development tables. For squared error, Bayes's 2σ² averages too little.
TEMPERATURE_PER_VARIANCE, TEMPERATURE_PER_LOG_LOSS = 8, 2


class Family:
    """Normal noise of variance 1, and the base of the other canonical-link families.

    The loss has the gradient mean − y in η, and a Hessian W that is a function of `variances`.
    """

    measure = "mean negative log-likelihood"
    is_classifier = False
    loss_resolution = 1.0  # a total log loss is uncertain by at least this many nats

    def compute_loss(self, outputs: Array, y: Array) -> Array:
        """Return each sample's negative log-likelihood."""
        return ((y - outputs) ** 2).sum(-1) / 2

    def compute_score(self, outputs: Array, y: Array) -> Array:
        """Return each sample's loss in the reported `measure`."""
        return self.compute_loss(outputs, y).reshape(len(y), -1).sum(1)

    def compute_temperature(self, loss: float, output_count: int) -> float:
        """Return the T at which exp(−total loss/T) weighs fits. For a log loss it is Bayes's 1.

        It falls with a classifier's loss, since a nearly separable sample scores its fits with
        little noise, and their degrees of freedom no longer tell them apart.
        """
        return min(1.0, TEMPERATURE_PER_LOG_LOSS * loss) if self.is_classifier else 1.0

    def compute_mean(self, outputs: Array) -> Array:
        return outputs

    def compute_link(self, mean: Array) -> Array:
        return mean

    def compute_derivatives(self, outputs: Array, y: Array) -> tuple[Array, Array]:
        """Return the gradient of the loss in η, and the `variances` that define W."""
        return outputs - y, np.ones_like(y)

    def create_hessian_product(self, variances: Array, weights: Any, dtype: Any = float) -> Any:
        """Return the function vᵢ ↦ weightᵢ Wᵢvᵢ, which computes in `dtype`."""
        return (weights * variances).astype(dtype).__mul__

    def average_hessians(self, variances: Array, weights: Array) -> Array:
        """Return Σ weightᵢ Wᵢ."""
        return np.diag(weights @ variances)

    def create_output_basis(self, output_count: int) -> Array:
        """Return orthonormal columns that span the directions of η that the loss depends on."""
        return np.eye(output_count)

    def compute_margins(self, outputs: Array) -> Array:
        """Return the logit by which each predicted label leads the next, if there are labels."""
        return np.zeros(len(outputs))


class Normal(Family):
    """Least squares, reported as the mean squared error over the outputs."""

    measure = "mean squared error"
    loss_resolution = 0.0

    def compute_score(self, outputs: Array, y: Array) -> Array:
        return ((y - outputs) ** 2).mean(-1)

    def compute_temperature(self, loss: float, output_count: int) -> float:
        """Return a multiple of σ², for a loss that is a mean over the outputs."""
        return TEMPERATURE_PER_VARIANCE * loss / output_count


class Poisson(Family):
    """Independent counts with means e^η."""

    def compute_loss(self, outputs: Array, y: Array) -> Array:
        """Return e^η − yη + log y!, measured from η = log y to avoid cancellation at large y."""
        scale = np.where(y > 0, y, 1)
        log_ratio = np.minimum(outputs, MAX_LOG_MEAN) - np.log(scale)
        saturated = scale - special.xlogy(y, y) + special.gammaln(y + 1)
        return (scale * np.expm1(log_ratio) - y * log_ratio + saturated).sum(-1)

    def compute_mean(self, outputs: Array) -> Array:
        return np.exp(np.minimum(outputs, MAX_LOG_MEAN))

    def compute_link(self, mean: Array) -> Array:
        return np.log(mean)

    def compute_derivatives(self, outputs: Array, y: Array) -> tuple[Array, Array]:
        mean = self.compute_mean(outputs)
        return mean - y, mean


class Bernoulli(Family):
    """Independent labels of 0 or 1, each with one logit."""

    is_classifier = True

    def compute_loss(self, outputs: Array, y: Array) -> Array:
        return -special.log_expit((2 * y - 1) * outputs).sum(-1)

    def compute_mean(self, outputs: Array) -> Array:
        return special.expit(outputs)

    def compute_link(self, mean: Array) -> Array:
        return special.logit(mean)

    def compute_derivatives(self, outputs: Array, y: Array) -> tuple[Array, Array]:
        sign = 1 - 2 * y
        error_probability = special.expit(sign * outputs)
        return sign * error_probability, error_probability * special.expit(-sign * outputs)

    def compute_margins(self, outputs: Array) -> Array:
        return abs(outputs)


class Softmax(Family):
    """One of K classes, with K logits and a one-hot y. W = diag(π) − ππᵀ."""

    is_classifier = True

    def compute_loss(self, outputs: Array, y: Array) -> Array:
        shifted = outputs - outputs.max(-1, keepdims=True)
        return np.log(np.exp(shifted).sum(-1)) - (y * shifted).sum(-1)

    def compute_mean(self, outputs: Array) -> Array:
        return special.softmax(outputs, axis=-1)

    def compute_link(self, mean: Array) -> Array:
        return np.log(mean) - np.log(mean).mean()

    def compute_derivatives(self, outputs: Array, y: Array) -> tuple[Array, Array]:
        probabilities = self.compute_mean(outputs)
        others = probabilities * (1 - y)  # their sum is 1 − π at the label, without cancellation
        return others - y * others.sum(-1, keepdims=True), probabilities

    def create_hessian_product(self, variances: Array, weights: Any, dtype: Any = float) -> Any:
        probabilities, weighted = variances.astype(dtype), (weights * variances).astype(dtype)
        return lambda v: weighted * (v - np.einsum("...k,...k", probabilities, v)[..., None])

    def average_hessians(self, variances: Array, weights: Array) -> Array:
        return np.diag(weights @ variances) - (variances.T * weights) @ variances

    def create_output_basis(self, output_count: int) -> Array:
        return linalg.helmert(output_count).T  # a common shift of the logits has no effect

    def compute_margins(self, outputs: Array) -> Array:
        return np.diff(np.partition(outputs, -2)[..., -2:])
