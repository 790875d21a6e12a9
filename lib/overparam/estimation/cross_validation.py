"""Score a penalty on samples that its fit has not seen: by leave-one-out, or on folds."""

from collections import defaultdict
from typing import Any

import numpy as np

from overparam._checks import Array
from overparam._progress import track_progress
from overparam.estimation.families import Poisson, Softmax
from overparam.estimation.glm import FULL_TOLERANCE, NoEstimatorError, interpolate_start
from overparam.estimation.problems import Problem, RidgeProblem

FIT_ERRORS = (NoEstimatorError, RuntimeError, np.linalg.LinAlgError)

# Fits that are only scored stop at these gains. Each changes the loss by under 1e-4 of itself.
SCORING_TOLERANCE, FOLD_TOLERANCE = 1e-5, 1e-3
# The Newton step is checked if it accounts for over half of the loss, by refitting without this
# many samples. It passes if it is within this fraction of the loss, or half a standard error.
CHECKED_SAMPLE_COUNT, STEP_TOLERANCE = 5, 0.1


class Validation:
    """Each sample's left-out outputs and loss at any penalty, with a cache.

    This class does leave-one-out from the fit to all samples: exactly for ridge regression, and
    else by one Newton step. `Folds` refits instead.
    """

    def __init__(self, problem: Any) -> None:
        self.problem, self.sample, self.family = problem, problem.sample, problem.family
        self.is_exact, self.training_size = isinstance(problem, RidgeProblem), len(self.sample.y)
        self.method = "leave-one-out" + (", exact" if self.is_exact else " by one Newton step")
        self.memberships = get_memberships(problem)
        self.is_unscored = self.memberships[:, self.memberships.sum(0) == 1].any(1)
        self.weightings: Any = {None: self.sample.weights}  # by fold, where None is all samples
        self.fits: dict[int | None, dict[float, Array]] = defaultdict(dict)
        self.cache: dict[float, tuple[Array, Array]] = {}

    def get_outputs(self, tau: float, fold: int | None = None) -> Array:
        """Return every sample's η in a cached fit, which starts from those at nearby penalties."""
        if tau not in (fits := self.fits[fold]):
            tolerance = SCORING_TOLERANCE if fold is None else FOLD_TOLERANCE
            start = interpolate_start(fits, tau)
            fits[tau] = self.problem.fit_parameters(tau, self.weightings[fold], start, tolerance)
        return self.problem.compute_outputs(fits[tau])

    def predict_left_out(self, tau: float) -> tuple[Array, Array]:
        """Return each sample's left-out outputs and loss."""
        outputs = self.problem.predict_left_out(self.get_outputs(tau), tau)
        return outputs, self.family.compute_score(outputs, self.sample.y)

    def get_left_out(self, tau: float) -> tuple[Array, Array]:
        """Return the cached `predict_left_out`. It raises if a fit does not exist.

        A sample whose class is absent from the fits without it is scored by the intercept alone.
        """
        if tau not in self.cache:
            outputs, losses = self.cache[tau] = self.predict_left_out(tau)
            if (rows := self.is_unscored).any():
                outputs[rows] = self.get_outputs(np.inf)[rows]
                losses[rows] = self.family.compute_score(outputs[rows], self.sample.y[rows])
        return self.cache[tau]

    def get_losses(self, tau: float) -> Array:
        """Return each sample's left-out loss, or inf where a fit does not exist."""
        try:
            return np.fmin(self.get_left_out(tau)[1], np.inf)  # NaN becomes inf
        except FIT_ERRORS:
            return np.full(len(self.sample.y), np.inf)

    def compute_loss(self, tau: float) -> float:
        return float(self.sample.weights @ self.get_losses(tau))

    def compute_dof(self, tau: float) -> float:
        """Return the degrees of freedom of a scored fit, for a problem with a `max_dof`."""
        fold = next(fold for fold, fits in self.fits.items() if tau in fits)
        return self.problem.compute_dof(self.get_outputs(tau, fold), tau)

    def compute_accuracy(self, tau: float) -> float:
        """Return a classifier's left-out accuracy.

        Leaving out a sample shifts the intercepts against its class, which alone would make every
        prediction of a weak classifier wrong. That shift is taken out.
        """
        y, shift = self.sample.y, self.get_left_out(np.inf)[0] - self.get_outputs(np.inf)
        logits, is_softmax = self.get_left_out(tau)[0] - shift, isinstance(self.family, Softmax)
        is_correct = logits.argmax(-1) == y.argmax(-1) if is_softmax else (logits > 0) == y
        return float(np.average(is_correct.reshape(len(y), -1).mean(1), 0, self.sample.weights))

    def fit_all_samples(self, tau: float) -> Array:
        """Return the fit to the whole sample, started from the best of the scored fits."""
        problem, weights = self.problem, self.sample.weights
        starts = [fits[tau] for fits in self.fits.values() if tau in fits]
        start = min(starts, key=lambda parameters: weights @ problem.compute_losses(parameters))
        return problem.fit_parameters(tau, weights, start, FULL_TOLERANCE)

    def is_accurate(self, tau: float, standard_error: float) -> bool:
        """Return whether a few refits agree with the Newton step, where it matters to the loss."""
        if self.is_exact:
            return True
        if (loss := self.compute_loss(tau)) == np.inf:
            return False
        problem, weights, losses = self.problem, self.sample.weights, self.get_losses(tau)
        start = self.fits[None][tau]
        rises = (losses - problem.compute_losses(start)).clip(0) * ~self.is_unscored
        if (total_rise := weights @ rises) <= loss / 2:
            return True
        # The samples are picked in proportion to the rise in their loss.
        order, error = rises.argsort(), 0.0
        levels = total_rise * (np.arange(CHECKED_SAMPLE_COUNT) + 0.5) / CHECKED_SAMPLE_COUNT
        for index in order[(weights * rises)[order].cumsum().searchsorted(levels)]:
            others = weights * (np.arange(len(weights)) != index)
            try:
                refit = problem.fit_parameters(tau, others, start, SCORING_TOLERANCE)
            except FIT_ERRORS:
                return False
            error += (problem.compute_losses(refit)[index] - losses[index]) / rises[index]
        bias = abs(error) / CHECKED_SAMPLE_COUNT * total_rise
        return bool(bias <= max(STEP_TOLERANCE * loss, standard_error / 2))


class Folds(Validation):
    """Fits to the samples in each of `masks`. A sample's loss is its mean over the fits without it.

    A mask that lacks a class is given one sample of it, and scores no sample of that class.
    """

    def __init__(self, problem: Problem, masks: np.ndarray) -> None:
        super().__init__(problem)
        self.is_exact, self.training_size = False, masks.sum(1).mean()
        self.method, memberships = f"refitted on {len(masks)} folds", self.memberships
        is_absent = ~(masks @ memberships)  # (folds, classes)
        is_first = np.arange(len(memberships))[:, None] == memberships.argmax(0)
        self.is_scored = ~masks & ~(is_absent @ memberships.T)
        self.is_unscored = ~self.is_scored.any(0)
        if self.is_unscored.all():
            raise ValueError(
                "no class of y occurs in two groups or observations, so none can be left out"
            )
        weights = self.sample.weights * (masks | is_absent @ is_first.T)
        self.weightings |= enumerate(weights / weights.sum(1, keepdims=True))

    def predict_left_out(self, tau: float) -> tuple[Array, Array]:
        counts, y = self.is_scored.sum(0), self.sample.y
        outputs, losses = np.zeros(y.shape), np.zeros(len(y))
        for fold in track_progress(np.flatnonzero(self.is_scored.any(1)).tolist(), "folds"):
            rows = self.is_scored[fold]
            outputs[rows] = self.get_outputs(tau, fold)[rows]
            losses[rows] += self.family.compute_score(outputs[rows], y[rows]) / counts[rows]
        return outputs, losses

    def is_accurate(self, tau: float, standard_error: float) -> bool:
        """Return True, since folds are refits and have no Newton step to check."""
        return True


def get_memberships(problem: Problem) -> np.ndarray:
    """Return (samples, classes) booleans. The intercepts are finite if a fit sees every class.

    A column of binary labels has two classes, and a column of counts has one: its positive entries.
    """
    family, y = problem.family, problem.sample.y.reshape(len(problem.sample.y), -1)
    if family.is_classifier and not isinstance(family, Softmax):
        y = np.column_stack([y, 1 - y])
    return y[:, y.any(0) & (family.is_classifier or isinstance(family, Poisson))] > 0


def get_strata(problem: Problem) -> np.ndarray:
    """Return the class by which each sample is stratified: of several outputs, the rarest's."""
    family, y = problem.family, problem.sample.y.reshape(len(problem.sample.y), -1)
    if isinstance(family, Softmax):
        return y.argmax(1)
    is_event = y[:, (y > 0).sum(0).argmin()] > 0
    return is_event & (
        family.is_classifier or (isinstance(family, Poisson) and is_event.mean() < 0.5)
    )


def split_folds(groups: np.ndarray, strata: np.ndarray, fold_count: int, seed: Any) -> np.ndarray:
    """Return a mask for each fold. Groups stay whole, and are spread evenly over `strata`."""
    group_strata = strata[np.unique(groups, return_index=True)[1]]
    order = np.random.default_rng(seed).permutation(len(group_strata))
    positions = order[group_strata[order].argsort(kind="stable")].argsort()
    return positions[groups] % fold_count == np.arange(min(fold_count, len(order)))[:, None]


def create_validation(problem: Problem, seed: int, *, refit: bool = False) -> Validation:
    """Return leave-one-out if the problem supports it, and else stratified cross-validation."""
    if problem.supports_leave_one_out and not refit:
        return Validation(problem)
    masks = split_folds(problem.sample.groups, get_strata(problem), problem.fold_count, seed)
    return Folds(problem, ~masks)
