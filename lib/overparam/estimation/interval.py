"""The uncertainty of a left-out loss: its standard error, and an interval for new data."""

import numpy as np
from scipy import special

from overparam._checks import Array
from overparam.estimation.cross_validation import Validation

# Chosen so that the interval covers 90% on each problem of benchmarks/coverage.py.
INTERVAL_QUANTILE, CLASSIFIER_WORST_CASE_RATIO, MAX_TAIL_INDEX = 0.994, 8, 1.25
RETURN_PERIOD = 20  # the unseen worst case occurs in one sample out of this many


def compute_loss_se(validation: Validation, tau: float) -> float:
    """Return the standard error of the loss, which for a log loss is at least 1/n nats."""
    floor = validation.family.loss_resolution / len(validation.sample.y)
    return max(validation.sample.compute_standard_error(validation.get_losses(tau)), floor)


def estimate_worst_case_ratio(losses: Array) -> float:
    """Return the expected ratio of the largest of 20n losses to the largest of these n.

    For a Pareto tail of index ξ it is 20^ξ. ξ is Hill's estimate from the largest √n losses.
    """
    tail = np.sort(losses - min(losses.min(), 0))[-int(len(losses) ** 0.5) - 1 :]
    logs = np.log(tail + np.finfo(float).tiny)
    return RETURN_PERIOD ** min(logs[1:].mean() - logs[0], MAX_TAIL_INDEX)


def compute_interval(validation: Validation, tau: float) -> tuple[float, float]:
    """Return a 95% interval for the loss on new data.

    The left-out losses are dependent, which inflates their variance. They are also skewed: a
    sample that lacks the hard cases has both a low loss and a low standard error. So the upper
    end allows for one further observation that is worse than any in the sample. A classifier's
    loss grows only linearly with the logit, so it has no Pareto tail, and takes a fixed ratio.
    """
    sample, losses = validation.sample, validation.get_losses(tau)
    loss = sample.weights @ losses
    inflation = np.sqrt(validation.problem.compute_variance_inflation(tau))
    quantile = special.stdtrit(sample.group_count - 1, INTERVAL_QUANTILE)
    margin = quantile * inflation * compute_loss_se(validation, tau)
    worst_excess = np.bincount(sample.groups, sample.weights * (losses - loss)).max()
    is_classifier = validation.family.is_classifier
    ratio = CLASSIFIER_WORST_CASE_RATIO if is_classifier else estimate_worst_case_ratio(losses)
    low = max(loss - margin, 0 if losses.min() >= 0 else -np.inf)
    return float(low), float(loss + margin + ratio * inflation * worst_excess)
