"""The scores of a pair of trained networks (chapter 12)."""

from statistics import fmean
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from overparam.bias_variance import bias_variance

SCORES = {  # and their labels in a figure
    "accuracy": "test accuracy",
    "risk": "cross-entropy (nats)",
    "bias": "bias (nats)",
    "variance": "variance (nats)",
    "plug_in_variance": "plug-in variance (nats)",
    "probability_bias": "bias of probabilities",
    "probability_variance": "variance of probabilities",
    "disagreement": "disagreement",
    "same_sample_variance": "same-sample variance (nats)",
    "ensemble_variance": "ensemble variance (nats)",
    "temperature": "temperature",
    "calibrated_risk": "calibrated cross-entropy (nats)",
    "calibrated_variance": "calibrated variance (nats)",
    "train_loss": "training loss (nats)",
    "train_accuracy": "training accuracy",
}
BLOCK_COUNT = 20  # subsets of the test set, whose spread measures its sampling error
MAX_LOSS = 25.0  # nats. A uniform prediction over K classes costs log K, which is 2.3 for ten
# The optimum is at 0 if every label is predicted correctly, and infinite for uninformative logits.
TEMPERATURE_BOUNDS = (0.1, 100.0)
DIVERGED: dict[str, Any] = {"diverged": True, "scores": None, "block_variances": None}


def fit_temperature(logits: NDArray, labels: NDArray) -> float:
    """Return the T that minimises the cross-entropy of softmax(z/T), for z (images, classes)."""
    z = (logits - logits.max(axis=1, keepdims=True)).T.copy()
    label_logits = z[labels, np.arange(len(labels))].sum()

    def compute_loss(log_temperature: float) -> float:
        beta = np.exp(-log_temperature)
        return np.log(np.exp(beta * z).sum(axis=0)).sum() - beta * label_logits

    result = scipy.optimize.minimize_scalar(compute_loss, bounds=np.log(TEMPERATURE_BOUNDS))
    return float(np.exp(result.x))


def cross_fit_temperatures(logits: NDArray, labels: NDArray) -> NDArray:
    """Return a temperature for each image, fitted on the images of the other index parity."""
    if len(labels) == 1:
        return np.ones(1)
    temperatures = [fit_temperature(logits[start::2], labels[start::2]) for start in (1, 0)]
    return np.resize(temperatures, len(labels))


def _score_replicate(logits: NDArray, labels: NDArray) -> dict[str, float]:
    """Return the scores of two networks, from logits of shape (2, images, classes).

    The squared error of the probabilities π is decomposed as by Yang et al.: the variance is
    Σⱼ ‖πⱼ − π̄‖²/(m − 1), and the bias is the remainder.
    """
    cross_entropy = bias_variance(logits, labels)
    pi = scipy.special.softmax(logits, axis=2)
    squared_error = ((pi - (labels[:, None] == np.arange(pi.shape[2]))) ** 2).sum(axis=2).mean()
    probability_variance = pi.var(axis=0, ddof=1).sum(axis=1).mean()
    predicted_labels = logits.argmax(axis=2)
    temperatures = np.stack([cross_fit_temperatures(z, labels) for z in logits])
    calibrated = bias_variance(logits / temperatures[:, :, None], labels)
    return {
        "accuracy": (predicted_labels == labels).mean(),
        "risk": cross_entropy.total,
        "bias": cross_entropy.bias,
        "variance": cross_entropy.variance,
        "plug_in_variance": cross_entropy.variance / 2,  # the jackknife doubles it for a pair
        "probability_bias": squared_error - probability_variance,
        "probability_variance": probability_variance,
        "disagreement": (predicted_labels[0] != predicted_labels[1]).mean(),
        "temperature": temperatures.mean(),
        "calibrated_risk": calibrated.total,
        "calibrated_variance": calibrated.variance,
    }


def _average_variance(pairs: list[NDArray] | NDArray, labels: NDArray) -> float:
    return fmean(bias_variance(pair, labels).variance for pair in pairs)


def compute_test_scores(logits: NDArray, labels: NDArray) -> dict[str, Any]:
    """Return a pair's test scores, from logits of shape (replicates, 2, images, classes).

    Every variance is between two networks, so all have the same jackknife correction.
    `same_sample_variance` compares consecutive replicates of one sample.
    """
    replicates = [_score_replicate(pair, labels) for pair in logits]
    scores: dict[str, Any] = {name: fmean(r[name] for r in replicates) for name in replicates[0]}
    if len(logits) == 1:
        return scores | {"same_sample_variance": None, "ensemble_variance": scores["variance"]}
    same_sample = [logits[r : r + 2, i] for r in range(len(logits) - 1) for i in (0, 1)]
    scores["same_sample_variance"] = _average_variance(same_sample, labels)
    return scores | {"ensemble_variance": bias_variance(logits.mean(axis=0), labels).variance}


def compute_block_variances(logits: NDArray, labels: NDArray) -> list[float]:
    """Return the variance on each of up to `BLOCK_COUNT` interleaved subsets of the test set."""
    count = min(BLOCK_COUNT, len(labels))
    return [_average_variance(logits[:, :, b::count], labels[b::count]) for b in range(count)]


def has_diverged(scores: dict[str, Any]) -> bool:
    """Return whether the test or training loss exceeds `MAX_LOSS`."""
    return max(scores["risk"], scores["train_loss"]) > MAX_LOSS
