"""The learning curve: the loss at other sample sizes, estimated from one sample."""

from dataclasses import field
from functools import cache
from typing import Any

import numpy as np
from scipy import optimize

from overparam._checks import EPS, Array, Values, unwrap_scalar
from overparam._progress import track_progress
from overparam.display import Result, table
from overparam.estimation.cross_validation import Folds, Validation, split_folds
from overparam.estimation.interval import compute_interval
from overparam.estimation.penalty_search import select_penalty
from overparam.estimation.problems import RidgeProblem
from overparam.theory import ridge_risk

MAX_DISPLAYED_SIZES = 12
MAX_POINT_ESTIMATE_RATIO = 2  # past this multiple of the sample size, only the range is displayed
# Nearer to interpolation than this fraction of the best penalty's ν, the loss is too noisy to use.
MIN_DOF_FRACTION = 0.75
MAX_SUBSAMPLE_COUNT = 8
GAIN_RATIO_LIMITS = 0.5, 0.9  # of one doubling's gain to the last; 0.5 is a loss that falls as 1/n
TAU_EXPONENT_LIMITS = -1, -0.5  # of the best penalty as a power of n


class LearningCurve(Result, eq=False):
    """The loss on new data, and the penalty, at each sample size (chapter 11).

    `EstimatedRisk.curve` makes it. All but the last two fields have the shape of n.

    Attributes
    ----------
    n : float or ndarray
        The sample sizes.
    loss : float or ndarray
        The expected loss of a fit to n observations. Past twice the sample size it is a rough
        extrapolation, and the table and the plot show the range alone.
    low, high : float or ndarray
        The range that the sample leaves open. At the size of the estimate's own fits it is
        `loss_interval`. Beyond, it widens, because a small sample cannot tell noise from signal
        that it has yet to learn.
    best_tau : float or ndarray
        An estimate of the best penalty for n observations, or the fixed one.
    rows : int
        The sample size.
    measure : str
        What the loss is.

    Examples
    --------
    >>> from overparam.estimation import estimate_risk
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 20))
    >>> estimate = estimate_risk("linear", (x, x.sum(1) + rng.normal(size=100)))
    >>> estimate.curve([50, 100, 200]).loss.round(1)
    array([1.7, 1.3, 1.1])
    """

    n: Values
    loss: Values
    low: Values
    high: Values
    best_tau: Values
    rows: int = field(repr=False)
    measure: str = field(repr=False)

    @property
    def _has_point_estimate(self) -> Any:
        return np.ravel(self.n) <= MAX_POINT_ESTIMATE_RATIO * self.rows

    def _repr_markdown_(self) -> str:
        columns = {name: np.ravel(values) for name, values in self._list_rows()}
        columns["n"] = columns["n"].astype(int)
        columns["loss"] = np.where(self._has_point_estimate, columns["loss"], np.array(None))
        shown = np.linspace(0, np.size(self.n) - 1, min(np.size(self.n), MAX_DISPLAYED_SIZES))
        return repr(table({name: values[shown.astype(int)] for name, values in columns.items()}))

    def plot(self, axes: Any = None) -> Any:
        """Draw the loss against n, in its range, on matplotlib axes.

        Parameters
        ----------
        axes : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        from overparam.plots.estimates import plot_learning_curve

        return plot_learning_curve(self, self._has_point_estimate, axes)


def are_interior(*taus: float) -> bool:
    """Return whether none of the penalties is 0 or ∞."""
    return all(0 < tau < np.inf for tau in taus)


@np.errstate(divide="ignore", invalid="ignore")
def rescale_ridge_loss(problem: RidgeProblem, taus: Any, m: float) -> tuple[Array, Array]:
    """Return ridge regression's loss with m observations, and its penalty, for each of `taus`.

    At a fixed effective penalty κ = τ(1 + h), the sample size enters the loss through one factor:

        loss(m, κ) = loss(n, κ) (1 − df₂/n)/(1 − df₂/m),    τ(m) = κ (1 − df₁/m).

    A negative τ(m) marks a κ that m observations cannot reach.
    """
    n, taus = problem.design.n, np.maximum(taus, problem.smallest_tau)
    shrinkage, dof = problem.compute_shrinkage(taus), problem.compute_residual_dof(taus)
    residual_count = n - len(shrinkage) + shrinkage.sum(0)  # n − df₁, without cancellation
    factor = (dof / n) / np.maximum((m - n + dof) / m, 0)
    new_taus = taus * n / residual_count * (m - n + residual_count) / m
    return problem.compute_mean_losses(taus) * factor, new_taus


def estimate_tuned_ridge_loss(problem: RidgeProblem, tau: float, m: float) -> tuple[float, float]:
    """Return the loss with m observations and its penalty, given the sample's own `tau`.

    It minimises the χ² bound, which the sample's own search does not. So df₁ is offset by their
    difference, which fades out at n/2 and 2n, and the curve passes through the sample's estimate.
    """
    n, taus = problem.design.n, np.append(tau, problem.create_tau_grid(8))
    dof, df1 = problem.compute_residual_dof(taus), (1 - problem.compute_shrinkage(taus)).sum(0)
    factors = np.where(dof >= MIN_DOF_FRACTION * dof[0], problem.compute_bound_factor(taus), np.nan)
    losses, new_taus = rescale_ridge_loss(problem, taus, m)
    is_usable = (new_taus > 0) & (factors > 0)
    best = np.argmin(np.where(is_usable, losses * factors, np.inf))
    offset = df1[0] - df1[np.nanargmin(problem.compute_mean_losses(taus) * factors)]
    if offset := offset * max(0, 1 - abs(np.log2(m / n))):
        best = np.argmin(np.where(is_usable, abs(df1 - df1[best] - offset), np.inf))
    return losses[best], new_taus[best] if taus[best] else 0.0


def estimate_fixed_ridge_loss(problem: RidgeProblem, tau: float, m: float) -> float:
    """Return the loss with m observations at the penalty `tau`, which peaks where m nears p."""
    design, smallest_tau = problem.design, problem.smallest_tau

    def compute_excess_tau(log_tau: float) -> float:
        return rescale_ridge_loss(problem, np.exp([log_tau]), m)[1][0] - tau

    # The penalty that gives the sample itself the same κ, or 0 if none does.
    own_tau = tau if tau == np.inf else 0
    if not own_tau and compute_excess_tau(np.log(smallest_tau)) < 0:
        upper = 2 * (tau + design.n * design.eigenvalues.sum())
        own_tau = np.exp(optimize.brentq(compute_excess_tau, np.log(smallest_tau), np.log(upper)))
    n, p = design.n, len(design.mean) + design.intercept_count
    if own_tau or design.basis.shape[1] < n or p <= n:
        return rescale_ridge_loss(problem, [own_tau], m)[0][0]
    # The sample is interpolated before κ is small enough. Continue with p equal eigenvalues that
    # give the same κ there, and with the signal-to-noise ratio that the best penalty implies.
    eigenvalue = n / (1 / design.eigenvalues).sum() * n / (p - n)
    signal = p * eigenvalue / (n * problem.initial_tau)
    setting = {"gamma": p / np.array([m, n]), "tau": [tau / eigenvalue, 0], "signal": signal}
    new_loss, own_loss = 1 + np.asarray(ridge_risk([1.0], **setting).total)
    return problem.compute_mean_losses(np.zeros(1))[0] * new_loss / own_loss


def estimate_learning_curve(
    validation: Validation, sizes: Array, fixed_tau: float | None, seed: int
) -> LearningCurve:
    """Return the curve through the sample's own estimate, at `fixed_tau` or the best penalties."""
    problem, n = validation.problem, len(validation.sample.y)
    candidates = None if fixed_tau is None else np.array([fixed_tau])
    own_tau = select_penalty(validation, candidates).tau

    @cache
    def refit_on_fraction(halvings: int) -> tuple[float, float]:
        """Return the loss and the penalty of fits to random subsamples of n/2^halvings."""
        if not halvings:
            return validation.compute_loss(own_tau), own_tau
        masks = split_folds(problem.sample.groups, np.zeros(n), 2**halvings, [seed, halvings])
        folds, tau, _ = select_penalty(Folds(problem, masks[:MAX_SUBSAMPLE_COUNT]), candidates)
        return folds.compute_loss(tau), tau

    @cache  # every extrapolated size has the same three anchors
    def interpolate_point(m: float) -> tuple[float, float]:
        """Return the loss and the penalty at a size that needs no extrapolation."""
        if m == validation.training_size:
            return refit_on_fraction(0)
        if validation.is_exact and fixed_tau is not None:
            return estimate_fixed_ridge_loss(problem, fixed_tau, m), fixed_tau
        if validation.is_exact:
            return estimate_tuned_ridge_loss(problem, own_tau, m)
        halvings = max(1, int(np.ceil(np.log2(n / m))))
        small_size = n / min(2**halvings, problem.sample.group_count)  # groups stay whole
        if m < small_size * (1 - EPS**0.5):
            raise ValueError(
                f"n needs a fit to {m:.3g} observations, but groups are left out whole and average"
                f" {small_size:.3g}: pass a larger n, or more groups"
            )
        large_size = min(n / 2 ** (halvings - 1), validation.training_size)
        weight = np.log(m / small_size) / np.log(large_size / small_size)
        losses, taus = np.transpose([refit_on_fraction(halvings), refit_on_fraction(halvings - 1)])
        tau = np.prod(taus ** [1 - weight, weight]) if are_interior(*taus) else taus[round(weight)]
        return np.interp(weight, [0, 1], losses), tau

    own_loss, points = validation.compute_loss(own_tau), []
    margins = np.subtract(compute_interval(validation, own_tau), own_loss)
    limit = MAX_POINT_ESTIMATE_RATIO * n if validation.is_exact else validation.training_size
    for m in track_progress(sizes.ravel(), "sample sizes"):
        if m <= limit or (validation.is_exact and fixed_tau is not None):
            loss, tau = interpolate_point(m)
            ends = np.array([loss, loss])
        else:
            anchors = [interpolate_point(limit / divisor) for divisor in (4, 2, 1)]
            # More data cannot beat the training loss at a far smaller penalty.
            outputs = validation.get_outputs(min(own_tau, problem.initial_tau) / 100)
            floor = problem.sample.weights @ problem.family.compute_score(outputs, problem.sample.y)
            loss, ends, tau = extrapolate_point(anchors, m / limit, floor)
        # The curve inherits the relative uncertainty of the sample's own estimate.
        ends = ends * np.maximum(1 + margins / own_loss, EPS) if own_loss > 0 else ends + margins
        points.append((m, loss, *ends, tau if fixed_tau is None else fixed_tau))
    columns = np.transpose(points).reshape(5, *sizes.shape)
    ms, losses, lows, highs, taus = map(unwrap_scalar, columns)
    return LearningCurve(ms, losses, lows, highs, taus, n, validation.family.measure)


def extrapolate_point(
    anchors: list[tuple[float, float]], growth: float, floor: float
) -> tuple[float, Array, float]:
    """Return the loss, its range and the penalty at `growth` times the last anchor's size.

    `anchors` holds the loss and the penalty at three sizes, each twice the one before. Each further
    doubling gains a fixed ratio of what the previous one did. At best, all that lies above `floor`
    falls as 1/n, and at worst nothing does.
    """
    (first, first_tau), (middle, _), (last, tau) = anchors
    gain, excess = np.nan_to_num(max(middle - last, 0), posinf=0), max(last - floor, 0)
    ratio = np.clip(gain / (first - middle), *GAIN_RATIO_LIMITS) if first > middle else 0.5
    ratio = min(ratio, excess / (excess + gain)) if gain else ratio  # more would pass the floor
    loss = last - gain * ratio * (1 - ratio ** np.log2(growth)) / (1 - ratio)
    exponent = np.log2(tau / first_tau) / 2 if are_interior(tau, first_tau) else -1
    low = min(loss, last - excess * (1 - 1 / growth))
    return loss, np.array([low, last]), tau * growth ** np.clip(exponent, *TAU_EXPONENT_LIMITS)
