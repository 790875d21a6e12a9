"""Select the scaling of the columns, the penalty, and the way that samples are left out."""

from copy import copy
from typing import Any

import numpy as np
from scipy import sparse

from overparam._checks import Array, as_choice
from overparam.estimation.cross_validation import Validation, create_validation
from overparam.estimation.design import compute_column_moments
from overparam.estimation.families import Normal
from overparam.estimation.interval import compute_loss_se
from overparam.estimation.penalty_search import Selection, compute_paired_se, select_penalty
from overparam.estimation.sample import Sample
from overparam.estimation.tasks import Task

# Columns whose standard deviations are within this ratio are not tried standardised. Sampling
# alone gives a ratio of 2 among 30 standard normal columns of 30 observations.
MAX_SIMILAR_SCALE_RATIO = 2
MIN_SCREENED_COST = 1e8  # n·min(n, p)² at which a second decomposition takes about 30 ms
SCREENING_STRIDES, MIN_SCREENING_SIZE = (32, 16, 8, 4), 100
MAX_RELATED_SPREAD = 1.0  # above this standard deviation of log(scale), the units are unrelated
MAX_REQUIRED_ERRORS = 2.0  # the most standard errors by which the raw columns must be better


def select_fit(
    task: Task, sample: Sample, standardise: bool | str, taus: Array | None
) -> tuple[Validation, float, bool]:
    """Return the validation of the better scaling, its best τ, and whether it is standardised."""
    if as_choice("standardise", standardise, ("auto", True, False)) == "auto":
        standardise = "auto" if task.is_named and taus is None else False
    elif standardise and not task.is_named:
        raise ValueError("standardise=True needs a named model: a torch model is never rescaled")
    scales = screen_scales(task, sample, list_scales(task, sample, standardise))
    validations = [create_validation(task.create_problem(sample, s), task.seed) for s in scales]
    selections = [select_penalty(validation, taus) for validation in validations]
    validation, best_tau, _ = select_scaling(selections, scales[-1])
    standardised = np.ndim(scales[validations.index(validation)]) > 0
    taus = np.array(best_tau) if taus is None else taus
    checked = {best_tau, taus.min()}
    if not all(validation.is_accurate(tau, compute_loss_se(validation, tau)) for tau in checked):
        folds = create_validation(validation.problem, task.seed, refit=True)
        validation, best_tau, _ = select_penalty(folds, taus)
    return validation, best_tau, standardised


def select_scaling(selections: list[Selection], scales: Array) -> Selection:
    """Return the raw or the standardised selection, where `scales` divide the columns.

    A small sample can underestimate the raw columns' loss, by much if their units are unrelated. So
    they must be better by a number of standard errors that grows with the spread of log(scales).
    """
    raw, standardised = selections[0], selections[-1]  # the same, if only one was tried
    error_count = min(np.log(scales).std(), MAX_REQUIRED_ERRORS)
    losses = (validation.get_losses(tau) for validation, tau, _ in (raw, standardised))
    margin = error_count * compute_paired_se(raw.validation, *losses)
    return raw if raw.criterion + margin < standardised.criterion else standardised


def list_scales(task: Task, sample: Sample, standardise: bool | str) -> list[Any]:
    """Return the divisors of the columns to try: 1, their scales, or both.

    A column's scale is (m₄/3)^¼, for its fourth central moment m₄. For a normal column that is the
    standard deviation. For a rare indicator or a heavy tail it is larger, which limits the effect
    of an extreme new value.
    """
    if not standardise:
        return [1.0]
    x, (mean, deviations) = sample.x, compute_column_moments(sample.x, sample.weights)
    is_varying = deviations > 2 * task.column_epsilon * abs(mean)
    varying = deviations[is_varying] if is_varying.any() else np.ones(1)
    if standardise == "auto" and varying.max() <= MAX_SIMILAR_SCALE_RATIO * varying.min():
        return [1.0]
    # m₄ = Var (x − mean)² + deviation⁴. A sparse x omits the constant term of that square.
    squares = x * x - x * (2 * mean) if sparse.issparse(x) else (x - mean) ** 2
    root_moments = np.hypot(compute_column_moments(squares, sample.weights)[1], deviations**2)
    # A constant column has no effect at any scale, so it takes a typical one.
    scales = np.where(is_varying, np.sqrt(root_moments / 3**0.5), np.median(varying))
    return [1.0, scales] if standardise == "auto" else [scales]


def screen_scales(task: Task, sample: Sample, scales: list[Any]) -> list[Any]:
    """Return the likelier of two scalings alone, if a subsample of a large problem confirms it.

    The raw columns are likelier if their units are related, and else the standardised ones. The
    test is ridge regression on at most a quarter of the samples, by two paired standard errors.
    """
    n, p = sample.x.shape
    if len(scales) < 2 or sample.group_count < n or n * min(n, p) ** 2 < MIN_SCREENED_COST:
        return scales
    ranked = scales if np.log(scales[1]).std() < MAX_RELATED_SPREAD else scales[::-1]
    ridge = copy(task)
    ridge.family = Normal()
    for stride in (stride for stride in SCREENING_STRIDES if n >= stride * MIN_SCREENING_SIZE):
        rows = np.arange(0, n, stride)
        x, y, weights = sample.x[rows], sample.y[rows], sample.weights[rows]
        subsample = Sample(x, y, weights, np.zeros((len(rows), 1)), groups=rows)
        first, second = (compute_tuned_losses(ridge, subsample, scale) for scale in ranked)
        gains = second - first
        if subsample.weights @ gains > 2 * subsample.compute_standard_error(gains):
            return ranked[:1]
    return scales


def compute_tuned_losses(task: Task, sample: Sample, scale: Any) -> Array:
    """Return the left-out losses near the best τ, which exact leave-one-out has from its grid."""
    validation = create_validation(problem := task.create_problem(sample, scale), task.seed)
    tau = problem.initial_tau if validation.is_exact else select_penalty(validation).tau
    return validation.get_losses(tau)
