"""Distinguish a minimum from a point so far along an unbounded ray that the gradient underflows.

The samples whose loss keeps decreasing along that ray have scores too small to affect the mean, but
each score is accurate on its own. Beyond the range of float64 their scores are zero, and they look
like samples that are fitted exactly.
"""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from overparam.estimation.glm import NoEstimatorError
from overparam.likelihood._autodiff.derivatives import expand_function

MAX_TESTED_SAMPLES = 16
NEGLIGIBLE_SCORE = 1e-6  # a squared score, in the inverse Hessian, below which it is tested
# On an exponential tail each Newton step divides the curvature by e, and at a minimum it does not.
TEST_STEPS, CURVATURE_DECAY = 32, 1e-3
FAR_STEPS, FAR_TOLERANCE = 1000, 1e-10  # so far along the ray, the objective must not have risen


def check_minimum_exists(
    objective: Callable, compute_loss: Callable, theta: Tensor, scores: Tensor, rays: Tensor
) -> None:
    """Raise if a sample's loss flattens along an unpenalised ray that raises no other's loss.

    `compute_loss(index, theta)` is one sample's loss. `rays` are the `scores` times the inverse
    Hessian, and both are zero where θ is penalised.
    """
    sizes, order = (scores * rays).sum(1).sort()
    indices = order[(sizes > 0) & (sizes < NEGLIGIBLE_SCORE)].tolist()
    for index in indices[:: len(indices) // MAX_TESTED_SAMPLES + 1]:
        loss, ray = partial(compute_loss, index), rays[index] / rays[index].abs().max()
        if not (curvature := ray @ expand_function(loss, theta)[2](ray)) > 0:
            continue
        step = ray * (ray @ scores[index] / curvature)  # this sample's own Newton step
        _, gradient, multiply_hessian = expand_function(loss, theta + TEST_STEPS * step)
        is_flat = abs(ray @ multiply_hessian(ray)) < CURVATURE_DECAY * curvature
        increase = objective(theta + FAR_STEPS * step) - objective(theta)
        if is_flat and ray @ gradient < 0 and increase <= FAR_TOLERANCE:
            raise NoEstimatorError(
                "data has no estimator at this tau: the likelihood increases without bound along an"
                " unpenalised direction, as for separable classes or all-zero counts in a group."
                " Pass tau > 0, and penalise the intercept if that is not enough"
            )
