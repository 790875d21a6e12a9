"""Measure the risk of the estimator (3) by drawing samples and fitting them."""

from dataclasses import field
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

from overparam._checks import (
    Array,
    Values,
    as_choice,
    as_grid,
    as_int,
    broadcast_arguments,
    unwrap_scalar,
)
from overparam._memory import check_memory
from overparam._progress import track_progress
from overparam.display import Result, estimate
from overparam.estimation.ridge import solve_ridge_path
from overparam.likelihood import fitting
from overparam.likelihood._inputs import Data, Inputs, check_finite, create_rng, to_numpy
from overparam.likelihood._inputs.checks import MAX_COUNT, as_penalties
from overparam.likelihood.matrices import exact
from overparam.likelihood.models import BoundModel, BoundNetwork, Likelihood
from overparam.likelihood.risk.linearisation import project_out
from overparam.likelihood.sampling import Population, read_population

TEST_SAMPLE_COUNT = 2000  # drawn anew in each repeat, so that the standard error includes them
MAX_REDRAWS = 200  # of a sample in which some class does not occur
BIAS_ROUND_OFF = 1e-12  # of the total: a smaller bias is displayed as zero


class SimulatedRisk(Result, eq=False):
    """Means over the repeats and their standard errors (chapters 1 and 11).

    Attributes
    ----------
    total, bias, variance : float or array
        The risk and its two parts, in the broadcast shape of n and tau.
    total_se, bias_se, variance_se : float or array
        Their standard errors.
    measure : str
        "fisher" or "function", as `simulate_risk` defines them.
    start : str
        The starting point of each fit.
    totals : array
        The error in each repeat, along the first axis.

    Examples
    --------
    >>> from overparam.likelihood import linear
    >>> problem = linear(3)
    >>> risk = simulate_risk(problem.model, problem.inputs, n=[10, 20], tau=0.1, repeats=5)
    >>> risk.total.shape, risk.totals.shape, risk.measure
    ((2,), (5, 2), 'fisher')
    """

    total: Values
    bias: Values
    variance: Values
    total_se: Values
    bias_se: Values
    variance_se: Values
    measure: str
    start: str
    totals: Array = field(repr=False)

    def _list_rows(self) -> list[tuple[str, Any]]:
        rows = super()._list_rows()
        if np.ndim(self.total):
            return rows
        means = [mean * (abs(mean) > BIAS_ROUND_OFF * self.total) for _, mean in rows[:3]]
        texts = map(estimate, means, (standard_error for _, standard_error in rows[3:6]))
        return [*zip(("total", "bias", "variance"), texts, strict=True), *rows[6:]]


def broadcast_sizes(n: ArrayLike, tau: ArrayLike) -> list[Array]:
    """Return the validated sample sizes and penalties, broadcast together."""
    if ((sizes := as_grid("n", n, at_least=1, at_most=MAX_COUNT)) % 1).any():
        raise ValueError("n must hold integers")
    return [*map(np.array, broadcast_arguments(n=sizes, tau=as_penalties(tau)))]


def _split_inputs(population: Population, n: int, rng: Generator) -> tuple[Tensor, Tensor | None]:
    """Return n training inputs. From a sample they are distinct, and come with test inputs."""
    if population.is_exhaustive:
        return population.draw_inputs(n, rng), None
    if n >= len(population.x):
        raise ValueError(
            f"data has {len(population.x):,} samples, too few to fit on n={n:,} and test on others."
            " estimate_risk(model, (x, y)).curve(n) predicts the loss at a larger n"
        )
    order = torch.from_numpy(rng.permutation(len(population.x)))
    return population.x[order[:n]], population.x[order[n : n + TEST_SAMPLE_COUNT]]


def _fit_linearised(model: BoundModel, x: Tensor, taus: Array, rng: Generator) -> Tensor:
    """Return two fits of the linear regression whose features are the model's gradients at θ*."""
    B = model.compute_fisher_factor(model.theta, x, rng) / model.information**0.5
    y = B @ model.theta + model.information**0.5 * B.new_tensor(rng.standard_normal((len(B), 2))).T
    intercepts, epsilon = model.penalty.unpenalised_basis, model.column_epsilon.max().item()
    features = project_out(B, B @ intercepts.T) * model.penalty.mask
    arguments = to_numpy(features), to_numpy(y.T), len(x) * taus
    fits = solve_ridge_path(*arguments, fit_intercept=False, column_epsilon=epsilon)[0]
    theta = B.new_tensor(fits).transpose(0, 1)
    return theta + (y[:, None] - theta @ B.T) @ torch.linalg.pinv(intercepts @ B.T) @ intercepts


class Simulation(NamedTuple):
    """A simulation's settings. A repeat's draws depend only on the seed, on n and on its index."""

    population: Population
    seed: int
    measure: str
    start: fitting.Start = "current"
    is_linearised: bool = False
    fisher: Tensor | None = None
    rule: fitting.StoppingRule = fitting.DEFAULT_STOPPING_RULE

    def measure_errors(self, n: int, taus: Array, repeat_count: int) -> Array:
        """Return the errors and their variance parts, as (2, repeats, taus)."""
        check_memory("tau", (3 * len(taus), self.population.model.p), self.population.x.device)
        errors = np.empty((2, repeat_count, len(taus)))
        for repeat in track_progress(range(repeat_count), "repeat"):
            rng = create_rng(self.seed, 3, n, repeat)
            distances = self._measure_distances(*self._fit_pair(n, taus, rng), rng)
            first, second, between = to_numpy(check_finite("errors", distances)).reshape(3, -1)
            errors[:, repeat] = (first + second) / 2, between / 2
        return errors

    def _fit_pair(self, n: int, taus: Array, rng: Generator) -> tuple[Tensor, Tensor | None]:
        """Return the fits (2, taus, p) to two draws of y on one x, and any test inputs."""
        model = self.population.model
        for _ in range(MAX_REDRAWS):
            x, test_x = _split_inputs(self.population, n, rng)
            if self.is_linearised:
                return _fit_linearised(model, x, taus, rng), test_x
            ys = [model.sample_responses(model.theta, x, rng) for _ in range(2)]
            if all(map(model.has_estimator, ys)):
                break
        starts = [fitting.get_initial_parameters(model, self.start, rng) for _ in ys]
        return fitting.fit_responses(model, x, ys, taus, starts, self.rule), test_x

    def _measure_distances(self, fits: Tensor, x: Tensor | None, rng: Generator) -> Tensor:
        """Return the squared distances from each fit to θ*, and between the two, in that order."""
        model = self.population.model
        steps = torch.cat([*(fits - model.theta), fits[0] - fits[1]])
        if self.fisher is not None:
            return (steps @ self.fisher * steps).sum(1)
        if (diagonal := exact.compute_exact_diagonal(self.population)) is not None:
            return steps**2 @ diagonal
        x = exact.draw_reference_inputs(self.population, rng, TEST_SAMPLE_COUNT) if x is None else x
        if self.measure == "fisher" or not isinstance(model, BoundNetwork):
            return model.compute_fisher_norms(steps, x, rng)
        true, distances = model.predict_outputs(model.theta, x), []
        for pair in fits.transpose(0, 1):
            a, b = (model.predict_outputs(theta, x) for theta in pair)
            divergences = map(model.loss.compute_divergence, (true, true, a, b), (a, b, b, a))
            first, second, forward, backward = (values.mean() for values in divergences)
            distances.append(torch.stack([first, second, (forward + backward) / 2]))
        return torch.stack(distances, 1)


def simulate_risk(
    model: Likelihood,
    data: Data | Inputs,
    *,
    n: ArrayLike,
    tau: ArrayLike,
    repeats: int = 20,
    seed: int = 0,
    start: fitting.Start = "current",
    linearised: bool = False,
    population: bool = False,
    measure: Literal["fisher", "function"] | None = None,
    fisher: Array | None = None,
) -> SimulatedRisk:
    """The risk of (3) by simulation, with the model as the teacher (chapters 1, 6, 10 and 11).

    Each repeat draws n inputs x, draws y from the model twice, and fits both at every τ. With d the
    squared distance that `measure` names,

        total = E d(θ̂, θ*),    variance = E d(θ̂, θ̂′)/2,    bias = total − variance.

    That is the variance given x, as in `ridge_risk`. At tau=0 no mean exists next to n = p. A
    sample in which some class never occurs has no finite intercept, and is drawn again.

    Parameters
    ----------
    model : Likelihood
        The teacher, whose parameters are θ*.
    data : x, (x, y), DataLoader or Inputs
        The distribution of x, or more than n samples. A repeat then fits on n distinct ones, and
        measures its error on others. y is ignored.
    n, tau : number or array
        The sample size and the penalty. They broadcast, so a grid is `n=sizes[:, None]`.
    repeats : int
        The number of samples to draw at each n.
    seed : int
        Random seed.
    start : str or array
        Where every fit begins, as in `fit`. The default is θ* itself.
    linearised : bool
        True fits the linear model of `predict_risk`'s formula, in place of the model.
    population : bool
        True declares that x takes only the values in `data`. They are then drawn with replacement,
        and errors are measured on all of them.
    measure : {"function", "fisher"}, optional
        "function" is the squared error over σ², or twice the KL divergence, and is the default for
        a classifier or a network. "fisher" is the paper's ‖θ̂ − θ*‖²_F, which agrees with it to
        second order. Truncated noise scales both by Eε²/σ².
    fisher : array, optional
        The F of that norm, where it is known.

    Returns
    -------
    SimulatedRisk
        The risk is its `total`.

    Examples
    --------
    >>> from overparam.likelihood import linear
    >>> problem = linear(10)
    >>> risk = simulate_risk(problem.model, problem.inputs, n=51, tau=0, repeats=100)
    >>> bool(abs(risk.total - 10 / 40) < 4 * risk.total_se)
    True
    """
    sizes, taus = broadcast_sizes(n, tau)
    repeats = as_int("repeats", repeats, at_least=2, at_most=MAX_COUNT)
    check_memory("repeats", (repeats, 2 * taus.size))
    source = read_population(model, data, is_exhaustive=as_choice("population", population))
    bound, has_outputs = source.model, isinstance(source.model, BoundNetwork)
    fitting.get_initial_parameters(bound, start, create_rng(seed))  # validates it, even if unused
    if as_choice("linearised", linearised) and not has_outputs:
        raise ValueError("linearised needs a Regression or a Classification")
    allows_function = has_outputs and not linearised and fisher is None
    default = "function" if allows_function and not bound.is_quadratic else "fisher"
    measure_name = as_choice("measure", measure, (None, "fisher", "function")) or default
    if measure == "function" and not allows_function:
        raise ValueError('measure="function" needs a module, and neither linearised nor fisher')

    F = None if fisher is None else exact.as_fisher_matrix(bound, fisher)
    simulation = Simulation(source, seed, measure_name, start, linearised, F)
    errors = np.empty((2, repeats, *taus.shape))
    for size in track_progress(np.unique(sizes)[::-1], "n"):
        mask = sizes == size
        errors[:, :, mask] = simulation.measure_errors(int(size), taus[mask], repeats)
    parts, moments = {"total": errors[0], "bias": errors[0] - errors[1], "variance": errors[1]}, {}
    for name, values in parts.items():
        moments[name] = unwrap_scalar(values.mean(0))
        moments[f"{name}_se"] = unwrap_scalar(values.std(0, ddof=1) / repeats**0.5)
    origin = "any (linearised)" if linearised else fitting.describe_start(bound, start)
    origin = "the true parameter" if origin == "current" else origin
    return SimulatedRisk(**moments, measure=measure_name, start=origin, totals=errors[0])
