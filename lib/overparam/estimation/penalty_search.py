"""Choose the penalty, with few fits."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

from overparam._checks import EPS, Array
from overparam._progress import track_progress
from overparam.estimation.cross_validation import Validation
from overparam.estimation.interval import compute_loss_se

# Jeffreys's half count: the mistakes that a classifier is charged beyond those that it made.
UNSEEN_MISTAKE_COUNT = 0.5
MAX_MARGIN_RATIO = 5  # to the median, so that one mistyped cell cannot set the mean margin
SEARCH_TOLERANCE = 0.003  # a gain of this many standard errors is not worth another fit
MAX_SEARCH_STEPS = 40
MAX_EXPLORATION_STEPS = 12  # that are taken while no penalty is significantly better than another
HALF_DECADE_STEP_COUNT = 3  # later steps are whole decades
# A penalty has no weight this many temperatures above the minimum, or in this much of a tail of df.
MAX_WEIGHTED_EXCESS, MIN_WEIGHTED_DOF = 2, 0.05
MIN_LOG_STEP, MIN_REFINEMENT_GAIN = 0.1, 0.1  # in log τ, and in temperatures, for another fit
DOF_ROUND_OFF = 1e-9
POINTS_PER_INTERVAL, MAX_INTERPOLATED_EXCESS = 32, 1000  # between two scored penalties


class Selection(NamedTuple):
    """A penalty, the validation that selected it, and the criterion by which to compare it."""

    validation: Validation
    tau: float
    criterion: float


def compute_criterion(validation: Validation, tau: float) -> float:
    """Return the upper bound on the loss by which the search weighs a penalty.

    It adds two margins to the left-out loss, in quadrature. One is the standard error of the gain
    over the intercept alone, which discounts a gain that rests on a few observations. The other
    is for errors that the sample cannot show. For ridge regression that is the χ² bound. A
    classifier is charged for half a further mistake, made with its mean logit margin, because a
    separable sample drives the loss to 0 with τ, but cannot show that mistakes are below 1 in n.
    """
    if (loss := validation.compute_loss(tau)) == np.inf:
        return loss
    sample, (outputs, losses) = validation.sample, validation.get_left_out(tau)
    gains = np.nan_to_num(validation.get_losses(np.inf), posinf=0) - losses
    margins = validation.family.compute_margins(outputs).reshape(len(losses), -1).sum(1)
    margin = sample.weights @ np.minimum(margins, MAX_MARGIN_RATIO * np.median(margins))
    unseen_loss = UNSEEN_MISTAKE_COUNT * margin / len(losses)
    unseen_loss += loss * (validation.problem.compute_bound_factor(tau) - 1)
    return float(loss + np.hypot(sample.compute_standard_error(gains), unseen_loss))


def compute_paired_se(validation: Validation, first: Array, second: Array) -> float:
    """Return the standard error of the difference of two losses, or 0 if either is infinite."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(validation.sample.compute_standard_error(first - second), posinf=0)


def select_penalty(validation: Validation, candidates: Array | None = None) -> Selection:
    """Return the one of `candidates` that has the least criterion, or else search from 0 to ∞."""
    if candidates is not None or validation.problem.initial_tau == np.inf:
        taus = [np.inf] if candidates is None else np.unique(candidates)[::-1].tolist()
        criteria = [compute_criterion(validation, tau) for tau in track_progress(taus, "penalties")]
        return Selection(validation, taus[np.argmin(criteria)], min(criteria))
    search = PenaltySearch(validation)
    search.bracket_minimum()
    search.refine_minimum()
    return search.average_penalties()


class PenaltySearch:
    """The ascending penalties `taus` that have been scored, and the steps that add to them."""

    def __init__(self, validation: Validation) -> None:
        self.validation, self.problem = validation, validation.problem
        self.get_criterion = cache(partial(compute_criterion, validation))
        self.get_dof = cache(validation.compute_dof)
        self.taus = [(start := self.problem.initial_tau) / 10**0.5, start]
        errors = (compute_loss_se(validation, tau) for tau in (start, np.inf))
        self.tolerance = SEARCH_TOLERANCE * min(errors)

    @property
    def best_tau(self) -> float:
        return min(self.taus[::-1], key=self.get_criterion)

    @property
    def temperature(self) -> float:
        """The T in the weights exp(−criterion/T)."""
        sample, loss = self.validation.sample, self.validation.compute_loss(self.best_tau)
        scale = self.validation.family.compute_temperature(loss, sample.y.shape[-1])
        return float(max(scale / len(sample.y), np.finfo(float).tiny))

    def is_worse(self, tau: float) -> bool:
        """Return whether the criterion at `tau` is a paired standard error above the minimum."""
        losses = map(self.validation.get_losses, (tau, self.best_tau))
        margin = compute_paired_se(self.validation, *losses)
        return self.get_criterion(tau) > self.get_criterion(self.best_tau) + margin

    def has_weight_beyond(self, tau: float, limit_dof: float) -> bool:
        """Return whether the fits between `tau` and that with `limit_dof` affect the mean."""
        if not self.problem.max_dof:
            return False
        excess = self.get_criterion(tau) - self.get_criterion(self.best_tau)
        has_weight = excess < MAX_WEIGHTED_EXCESS * self.temperature
        return has_weight and abs(limit_dof - self.get_dof(tau)) > MIN_WEIGHTED_DOF

    def bracket_minimum(self) -> None:
        """Step outward until the minimum is enclosed, or the criterion is flat."""
        criterion, taus = self.get_criterion, self.taus
        for step in track_progress(range(MAX_SEARCH_STEPS), "penalties"):
            factor = 10**0.5 if step < HALF_DECADE_STEP_COUNT else 10
            is_flat = not (self.is_worse(taus[0]) or self.is_worse(np.inf))
            is_steep = len(taus) < 3 or criterion(taus[2]) - criterion(taus[0]) > self.tolerance
            is_falling = self.best_tau == taus[0] and is_steep
            is_open = is_flat or self.has_weight_beyond(taus[0], self.problem.max_dof)
            # In a noisy curve, a small rise may hide a lower valley.
            is_at_baseline = abs(criterion(taus[-1]) - criterion(np.inf)) <= self.tolerance
            is_enclosed = is_at_baseline or self.is_worse(taus[-1])
            if is_falling or (is_open and step < MAX_EXPLORATION_STEPS):
                taus.insert(0, taus[0] / factor)
            elif not is_enclosed or self.has_weight_beyond(taus[-1], 0):
                taus.append(taus[-1] * factor)
            else:
                break

    def refine_minimum(self) -> None:
        """Score the vertex of the parabola through the best penalty and its neighbours."""
        for _ in range(self.problem.refinement_count):
            index = self.taus.index(best := self.best_tau)
            neighbours = self.taus[max(index - 1, 0) : index + 2]
            values = [*map(self.get_criterion, neighbours)]
            if len(values) < 3 or np.inf in values:
                break
            curvature, slope, _ = np.polyfit(np.log(np.divide(neighbours, best)), values, 2)
            min_gain = max(self.tolerance, MIN_REFINEMENT_GAIN * self.temperature)
            if not slope**2 > 4 * curvature * min_gain > 0:  # the gain is slope²/(4 curvature)
                break
            self.taus = sorted([*self.taus, float(best * np.exp(-slope / (2 * curvature)))])

    def average_penalties(self) -> Selection:
        """Return the penalty whose degrees of freedom are the mean under exponential weights.

            df = ∫ df w d(df) / ∫ w d(df),    w = exp(−criterion/T).

        Where the criterion is flat its minimum is set by noise, and often lies at a far smaller
        penalty than the best. The mean varies less. Its criterion is −T log ∫ w d(df).
        The result is 0 or ∞ if that limit is as good, and the minimum if df is not known.
        """
        criterion, tau, temperature = self.get_criterion, self.best_tau, self.temperature
        minimum = value = criterion(tau)
        if criterion(np.inf) <= minimum + self.tolerance:
            return Selection(self.validation, np.inf, criterion(np.inf))
        if self.problem.max_dof:
            taus = [other for other in self.taus if criterion(other) < np.inf]
            knots = np.log([*taus, 100 * taus[-1]])  # τ = ∞ stands two decades above the others
            rises = np.array([*map(criterion, taus), criterion(np.inf)]) - minimum
            excesses = rises.clip(max=MAX_INTERPOLATED_EXCESS * temperature) / temperature
            dofs = np.minimum.accumulate([*map(self.get_dof, taus), 0])
            grid = np.linspace(knots[:-1], knots[1:], POINTS_PER_INTERVAL).T.ravel()
            excess, dof = PchipInterpolator(knots, [excesses, dofs], axis=1)(grid)
            index, total_weight = find_mean_dof(dof, excess)
            tau = (
                tau if abs(grid[index] - np.log(tau)) < MIN_LOG_STEP else np.exp(grid[index]).item()
            )
            value = minimum - temperature * np.log(total_weight)
        is_unpenalised = tau < self.taus[1] and criterion(0.0) <= criterion(tau) + self.tolerance
        return Selection(self.validation, 0.0 if is_unpenalised else tau, value)


def find_mean_dof(dof: Array, excess: Array) -> tuple[int, float]:
    """Return the first index whose `dof` is nearest ∫ df w d(df)/∫ w d(df), and that denominator.

    w = exp(−excess). Both arrays follow ascending penalties, along which df may be constant.
    """
    weights = np.exp(-excess) * (abs(np.gradient(dof)) + EPS)
    distances = abs(dof - np.average(dof, weights=weights))
    return int(np.argmax(distances <= distances.min() + DOF_ROUND_OFF)), weights.sum()
