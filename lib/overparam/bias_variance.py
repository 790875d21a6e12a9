"""The bias–variance decomposition of the cross-entropy (chapter 12)."""

from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from overparam._checks import Array, as_array, as_choice, as_numpy
from overparam.display import Result

MAX_LOGITS = 4_000_000_000
LOGIT_LIMITS: dict[str, Any] = {"at_least": -1e100, "at_most": 1e100}  # so that no sum overflows
CACHE_BLOCK_SIZE = 2**16  # logits that are converted to float64 at a time


class BiasVariance(Result):
    """A cross-entropy, split in two (chapter 12). All three are means over examples, in nats.

    Attributes
    ----------
    bias : float
        The loss of the models' centre, which more models would not remove.
    variance : float
        The mean Kullback–Leibler divergence from the centre to a model.
    total : float
        The models' mean cross-entropy, which is `bias` + `variance`.
    """

    bias: float
    variance: float
    total: float


def bias_variance(
    logits: ArrayLike, labels: ArrayLike, *, correction: Literal["jackknife"] | None = "jackknife"
) -> BiasVariance:
    """Split the mean cross-entropy of several classifiers into bias and variance (chapter 12).

    Model j gives the classes probabilities πⱼ. With their centre π̄ = softmax(meanⱼ log πⱼ),

        meanⱼ −log πⱼ(y) = −log π̄(y) + meanⱼ KL(π̄ ‖ πⱼ).

    The first term on the right is the bias, and the second the variance.

    Parameters
    ----------
    logits : array of shape (models, examples, classes)
        Log probabilities up to a constant, from at least two models trained on independent samples.
        There may be up to 4 billion.
    labels : array of shape (examples,)
        Each example's class, counted from 0.
    correction : "jackknife" or None
        With m models the plug-in estimate (None) finds only about (m − 1)/m of the variance,
        since π̄ is fitted to those same models. The jackknife removes that bias to first order,
        and subtracts the same amount from the bias.

    Returns
    -------
    BiasVariance
        The two terms and their sum, each averaged over the examples.

    Examples
    --------
    >>> result = bias_variance([[[2.0, 0.0]], [[0.0, 0.0]]], [0])
    >>> round(result.bias, 3), round(result.variance, 3), round(result.total, 3)
    (0.216, 0.194, 0.41)
    """
    jackknife = as_choice("correction", correction, ("jackknife", None)) is not None
    z, y = _validate_inputs(logits, labels)
    step, sums = CACHE_BLOCK_SIZE // z[:, 0].size + 1, np.zeros(2)
    for start in range(0, y.size, step):
        block = as_array("logits", z[:, start : start + step], **LOGIT_LIMITS)
        sums += _decompose_loss(block, y[start : start + step], jackknife=jackknife)
    total, variance = np.maximum(sums / y.size, 0).tolist()
    return BiasVariance(bias=total - variance, variance=variance, total=total)


def _decompose_loss(z: Array, y: NDArray[np.intp], *, jackknife: bool) -> tuple[float, float]:
    """Return the cross-entropy and its variance, summed over examples, from logits z.

    The centre has the logits meanⱼ zⱼ, and the variance is the models' loss minus the centre's.
    """

    def sum_loss(logits: Array) -> float:
        log_pi = scipy.special.log_softmax(logits, axis=2)
        return -log_pi[:, np.arange(len(y)), y].mean(axis=0).sum()

    m, centre = len(z), z.mean(axis=0, keepdims=True)
    total, bias = sum_loss(z), sum_loss(centre)
    if jackknife:
        leave_one_out = (m * centre - z) / (m - 1)
        bias = m * bias - (m - 1) * sum_loss(leave_one_out)
    return total, total - bias


def _validate_inputs(logits: ArrayLike, labels: ArrayLike) -> tuple[NDArray, NDArray[np.intp]]:
    z, y = as_numpy("logits", logits, MAX_LOGITS), as_numpy("labels", labels, MAX_LOGITS)
    if z.ndim != 3 or np.less(z.shape, (2, 1, 2)).any():
        raise ValueError(f"logits must have shape (models > 1, examples, classes > 1): {z.shape}")
    if y.shape not in (z.shape[1:2], (z.shape[1], 1)):
        raise ValueError(f"labels must have shape {z.shape[1:2]} to match logits, not {y.shape}")
    if (as_array("labels", y, at_least=0, at_most=z.shape[2] - 1) % 1).any():
        raise ValueError("labels must be integers")
    return z, y.ravel().astype(np.intp)
