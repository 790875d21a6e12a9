"""Assumptions 1 to 4 along a family of models whose size grows."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy.stats import linregress

from overparam._checks import Array, as_choice, as_float, as_int
from overparam._memory import check_memory
from overparam._progress import track_progress
from overparam.display import Result, estimate
from overparam.likelihood._inputs import create_rng
from overparam.likelihood.assumptions.quantities import QUANTITIES, Assumptions, check_assumptions
from overparam.likelihood.error_decomposition import compute_influences, sum_pairs
from overparam.likelihood.matrices.exact import compute_factor_eigenvalues
from overparam.likelihood.problems import Problem
from overparam.likelihood.sampling import read_population

MAX_PROBLEM_COUNT = 100
SLOPE_TOLERANCE = 0.2  # a smaller log–log slope is not distinguished from a constant
TRACY_WIDOM_MEDIAN = -1.27  # of the distribution for real matrices


@dataclass(frozen=True, eq=False)
class Trend:
    """A quantity against p, its log–log slope, and what that says of its assumption (chapter 2).

    Attributes
    ----------
    values : array
        The quantity at each size.
    slope, se : float or None
        The slope and its standard error, or None where a value is zero or infinite.
    verdict : str
        "holds", "fails" or "unclear": numerical evidence, never a proof.

    Examples
    --------
    >>> from overparam.likelihood import linear
    >>> trend = check_family([linear(p) for p in (2, 4, 8)], gamma=0.5).trends["lambda_max"]
    >>> trend.slope, trend.verdict
    (0.0, 'holds')
    """

    values: Array
    slope: float | None
    se: float | None
    verdict: str

    def __str__(self) -> str:
        if self.slope is None or self.se is None:
            return f"{self.verdict}: {'infinite' if np.isinf(self.values).any() else 'zero'}"
        return f"{self.verdict}: slope {estimate(round(self.slope, 6), max(self.se, 0.01))}"


class Family(Result, eq=False):
    """The trends of the assumptions as a model grows, from `check_family` (chapter 2).

    Attributes
    ----------
    p : array
        The number of parameters at each size.
    trends : dict of Trend
        By the field names of `Assumptions`.
    reports : tuple of Assumptions
        The full report at each size.

    Examples
    --------
    >>> from overparam.likelihood import linear
    >>> family = check_family([linear(p) for p in (2, 4, 8)], gamma=0.5, repeats=2)
    >>> family.trends["lambda_max"].values, family.reports[-1].n
    (array([1., 1., 1.]), 16)
    """

    p: Array
    trends: dict[str, Trend]
    reports: tuple[Assumptions, ...]

    def verdict(self, assumption: int | str) -> str:
        """The verdict on the measurable parts of an assumption (chapter 2).

        Parameters
        ----------
        assumption : int or str
            A whole assumption, such as 2, or a part, such as "1(iv)".

        Returns
        -------
        str
            "holds", "fails" or "unclear".
        """
        labels = {name: (texts[0][0], texts[0]) for name, texts in QUANTITIES.items()}
        key = as_choice("assumption", str(assumption), sorted(set().union(*labels.values())))
        verdicts = (self.trends[name].verdict for name in labels if key in labels[name])
        return min(verdicts, key=["fails", "unclear", "holds"].index)

    def _list_rows(self) -> list[tuple[str, Trend]]:
        items = QUANTITIES.items()
        return [(f"{label} `{name}` {rule}", self.trends[name]) for name, (label, _, rule) in items]


def fit_trend(p: Array, values: Array, requirement: str, drift: Array | float = 1.0) -> Trend:
    """Judge a requirement by whether the slope is two standard errors from its threshold.

    `drift` is a factor that is known to converge to a positive limit, and is divided out first.
    """
    if np.isinf(values).any():
        return Trend(values, None, None, "fails")
    if not values.all():
        verdict = "fails" if requirement == "away from zero" else "holds"
        return Trend(values, None, None, "unclear" if values[-1] else verdict)
    series = values, values / drift, p / np.log(p)
    raw, adjusted, limit = (linregress(np.log(p), np.log(terms)) for terms in series)
    margin = {
        "bounded": SLOPE_TOLERANCE - adjusted.slope,
        "away from zero": SLOPE_TOLERANCE + adjusted.slope,
        "o(1)": -SLOPE_TOLERANCE / 2 - adjusted.slope,
        "o(p/log p)": limit.slope - SLOPE_TOLERANCE / 2 - adjusted.slope,
    }[requirement]
    is_unclear = abs(margin) <= 2 * np.nan_to_num(adjusted.stderr)
    verdict = "unclear" if is_unclear else "holds" if margin > 0 else "fails"
    return Trend(values, float(raw.slope), float(np.nan_to_num(raw.stderr)), verdict)


def compute_gaussian_edge(n: Array, p: Array) -> Array:
    """Return the approximate median of λ⁺(F̂) for N(0, I) scores and n ≠ p. Its limit is (1 − √γ)².

    Its logarithm has a reflected Tracy–Widom distribution, with this centre and scale.
    """
    low, high = np.sqrt(np.minimum(n, p) - 0.5), np.sqrt(np.maximum(n, p) - 0.5)
    scale = np.cbrt(1 / low - 1 / high) / (high - low)
    return (high - low) ** 2 * np.exp(-TRACY_WIDOM_MEDIAN * scale) / n


def check_family(
    problems: Iterable[Problem],
    *,
    gamma: float,
    tau: float = 0.01,
    repeats: int = 20,
    points: int = 8,
    spread: float = 1.0,
    seed: int = 0,
) -> Family:
    """Assumptions 1 to 4 as p grows with n = p/γ: slopes in p, and verdicts (chapters 2 and 7).

    Assumption 4 is judged by the root mean square of (5) over several samples, and 1(v) by the
    median of λ⁺(F̂), taken as zero where F̂ is rank-deficient. For γ ≠ 1 that median falls slowly
    to a positive limit even for Gaussian scores, so it is judged against theirs. A slope over a
    finite range is evidence about a limit, and not a proof.

    Parameters
    ----------
    problems : list of Problem
        From 3 to 100 members of one family, in order of size.
    gamma : float
        p/n.
    repeats : int
        The number of samples to draw at each size.
    tau, points, spread, seed
        As for `check_assumptions`, which each member goes through.

    Returns
    -------
    Family
        A trend and a verdict for each quantity.

    Examples
    --------
    >>> from overparam.likelihood import linear
    >>> family = check_family([linear(p) for p in (8, 16, 32)], gamma=0.5, repeats=2)
    >>> family.verdict("1(iv)"), family.verdict(2), family.verdict(3)
    ('holds', 'fails', 'holds')
    """
    gamma = as_float("gamma", gamma, at_least=1e-30)
    tau, repeats = as_float("tau", tau, above=0), as_int("repeats", repeats, at_most=1_000_000)
    problems = [*islice(problems, MAX_PROBLEM_COUNT + 1)] if isinstance(problems, Iterable) else []
    p: Any = np.array([item.model.p if isinstance(item, Problem) else 0 for item in problems])
    if not 3 <= len(p) <= MAX_PROBLEM_COUNT or np.diff(p, prepend=1).min() <= 0:
        raise ValueError(f"problems must be 3 to {MAX_PROBLEM_COUNT} Problems with growing p > 1")
    sizes = np.maximum(2, np.round(p / gamma))
    check_memory("the scores", (max(sizes[-1], p[-1]), p[-1]), problems[-1].model.device)
    reports, rng = [], create_rng(seed, 6)
    off_diagonal, lambda_plus = np.zeros((2, repeats, len(p)))
    for index, problem in enumerate(track_progress(problems, "size")):
        n, population = int(sizes[index]), read_population(problem.model, problem.inputs)
        options: dict = {"tau": tau, "points": points, "spread": spread, "seed": seed}
        options |= {"inputs": problem.inputs, "fisher": problem.known_fisher}
        reports.append(check_assumptions(problem.model, problem.sample(n, seed=seed), **options))
        model, F = population.model, population.model.theta.new_tensor(problem.fisher)
        for repeat in range(repeats):
            x = population.draw_inputs(n, rng)
            J = model.compute_scores(model.theta, x, model.sample_responses(model.theta, x, rng))
            u = compute_influences(J, model.penalty, tau)
            spectrum = compute_factor_eigenvalues(model, J)
            off_diagonal[repeat, index] = sum_pairs(u, u @ F)[1]
            lambda_plus[repeat, index] = spectrum[-1] / n if len(spectrum) == min(J.shape) else 0
    values = {name: np.array([getattr(r, name).value for r in reports]) for name in QUANTITIES}
    values["off_diagonal"] = np.sqrt(np.mean(off_diagonal**2, 0))
    values["lambda_plus"] = np.median(lambda_plus, 0)
    drifts = {} if (p == sizes).any() else {"lambda_plus": compute_gaussian_edge(sizes, p)}
    trends = {
        name: fit_trend(p, values[name], requirement, drifts.get(name, 1.0))
        for name, (_, _, requirement) in QUANTITIES.items()
    }
    return Family(p, trends, tuple(reports))
