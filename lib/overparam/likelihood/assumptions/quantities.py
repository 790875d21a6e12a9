"""The quantities behind Assumptions 1 to 4, for one model at one size."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from numpy.random import Generator

from overparam._checks import Array, as_float, as_int
from overparam._memory import check_memory
from overparam.display import Result, estimate, number
from overparam.likelihood._autodiff.layer_overrides import LayerOverrideMode
from overparam.likelihood._inputs import Data, Inputs, check_finite, create_rng, to_numpy
from overparam.likelihood._inputs.datasets import count_samples
from overparam.likelihood._inputs.tensors import get_canonical_order
from overparam.likelihood.assumptions import operator_norms
from overparam.likelihood.error_decomposition import compute_influences, sum_pairs
from overparam.likelihood.matrices import exact, gram
from overparam.likelihood.models import Likelihood, bind_model, check_model
from overparam.likelihood.sampling import Population

EXACT, LOWER_BOUND = "exact", "estimated from below"
SEARCH_SAMPLE_COUNT = 512  # for a supremum over x
# ν² uses as many samples as fit in this many elements, within these limits.
VARIANCE_ELEMENTS, MIN_VARIANCE_SAMPLES, MAX_VARIANCE_SAMPLES = 2**20, 256, 20_000

# For each quantity: its assumption, its description, and what the assumption requires of it.
QUANTITIES = {
    "radius": ("1(iii)", "‖θ∗‖", "bounded"),
    "lambda_min": ("1(iv)", "least eigenvalue of F", "away from zero"),
    "lambda_max": ("1(iv)", "greatest eigenvalue of F", "bounded"),
    "lambda_plus": ("1(v)", "least positive eigenvalue of F̂", "away from zero"),
    "nu2": ("2(i)", "ν²", "o(p/log p)"),
    "kappa": ("2(ii)", "κ", "o(p/log p)"),
    "beta2": ("3(i)", "Σβ²", "o(1)"),
    "alpha2": ("3(ii)", "Σα²", "o(1)"),
    "off_diagonal": ("4", "off-diagonal sum", "o(1)"),
}


@dataclass(frozen=True)
class Quantity:
    """A number and what is known of it (chapter 2). `float(quantity)` is the value.

    Attributes
    ----------
    value : float
        The number.
    status : str
        "exact", "infinite", "estimated", "estimated from below" or "not decidable at one size".
    se : float
        Its standard error, or 0 if it has none.

    Examples
    --------
    >>> print(Quantity(2.5, "estimated", se=0.25))
    2.50 ± 0.25 (estimated)
    """

    value: float
    status: str
    se: float = 0.0

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{estimate(self.value, self.se) if self.se else number(self.value)} ({self.status})"


class Assumptions(Result, eq=False):
    """Each quantity that the assumptions restrict, from `check_assumptions` (chapter 2).

    The assumptions are limits, so there is no verdict here. Below, w = ∇²f/f, and Uʲ is the
    matrix of third derivatives ∂ⱼ∇² log f.

    Attributes
    ----------
    p, n : int
        The numbers of parameters and of observations.
    radius : Quantity
        1(iii): ‖θ*‖.
    lambda_min, lambda_max : Quantity
        1(iv): the extreme eigenvalues of F.
    rank, lambda_plus : Quantity
        1(v): the rank of F̂, and its smallest positive eigenvalue.
    nu2 : Quantity
        2(i): ν² = ‖E w²‖.
    kappa : Quantity
        2(ii): κ = sup ‖w‖.
    beta2, alpha2 : Quantity
        3(i) and 3(ii): Σⱼ βⱼ² and Σⱼ αⱼ², where βⱼ bounds ‖Uʲ‖ and αⱼ is its Lipschitz constant.
    off_diagonal : Quantity
        4: the sum (5) over all i ≠ j, which is twice `cross_term`.
    mean_eigenvalue : float
        tr F / p.
    beta, alpha : array
        The largest βⱼ and αⱼ that were found, finite even where the supremum is not.

    Examples
    --------
    >>> from overparam.likelihood import linear
    >>> problem = linear(3, noise="sign")
    >>> report = check_assumptions(problem.model, problem.sample(10))
    >>> float(report.rank), report.s_p
    (3.0, 0.0)
    """

    p: int
    n: int
    radius: Quantity
    lambda_min: Quantity
    lambda_max: Quantity
    rank: Quantity
    lambda_plus: Quantity
    nu2: Quantity
    kappa: Quantity
    beta2: Quantity
    alpha2: Quantity
    off_diagonal: Quantity
    mean_eigenvalue: float
    beta: Array = field(repr=False)
    alpha: Array = field(repr=False)

    @property
    def s_p(self) -> float:
        """Theorem 2's s_p, which τ² must dominate (chapter 4)."""
        rate = math.log(max(self.p, 2)) / self.p
        terms = self.nu2.value * rate, self.kappa.value * rate * self.kappa.value * rate
        return max(*terms, self.beta2.value, self.alpha2.value)

    def _list_rows(self) -> list[tuple[str, Any]]:
        rows = [(" ".join(texts[:2]), getattr(self, name)) for name, texts in QUANTITIES.items()]
        rank = "1(v) rank of F̂", f"{self.rank.value:,.0f} of {min(self.n, self.p):,} ({EXACT})"
        return [("p, n", f"{self.p:,}, {self.n:,}"), *rows[:3], rank, *rows[3:]]


def _measure_fisher(
    population: Population, fisher: Array | None, u: torch.Tensor, rng: Generator, seed: int
) -> tuple[Array, float, str]:
    """Return F's eigenvalues but for some zeros, the sum of uᵢᵀFuⱼ over i ≠ j, and a status."""
    model = population.model
    if fisher is not None:
        given = exact.as_fisher_matrix(model, fisher)
        return exact.compute_symmetric_eigenvalues(given).clip(0), sum_pairs(u, u @ given)[1], EXACT
    if (diagonal := exact.compute_exact_diagonal(population)) is not None:
        return to_numpy(diagonal), sum_pairs(u, u * diagonal)[1], EXACT
    status = "estimated" if population.distribution or not model.has_exact_fisher else EXACT
    arguments = model, exact.draw_reference_inputs(population, rng), None, create_rng(seed, 9)
    if (F := exact.compute_gram(*arguments)) is not None and len(F) == model.p:
        return exact.compute_symmetric_eigenvalues(F).clip(0), sum_pairs(u, u @ F)[1], status
    images = u @ (B := gram.compute_factor(*arguments)).T
    return exact.compute_factor_eigenvalues(model, B), sum_pairs(images, images)[1], status


@torch.enable_grad()
def check_assumptions(
    model: Likelihood,
    data: Data,
    *,
    tau: float = 0.01,
    inputs: Inputs | None = None,
    fisher: Array | None = None,
    points: int = 8,
    spread: float = 1.0,
    seed: int = 0,
) -> Assumptions:
    """Assumptions 1 to 4 in numbers: λ(F), λ⁺(F̂), ν², κ, Σβ², Σα² and (5) (chapters 2 and 7).

    A supremum is searched for over up to 512 inputs and the extremes of the noise, so it is
    estimated from below, or found to be infinite. For α and β the search keeps the `points`
    observations with the largest derivatives, half at θ* and half at a distance `spread` from it.
    Smoothness and log-concavity, 1(i) and 1(ii), are not numbers and are not checked. For the
    limits, see `check_family`.

    Parameters
    ----------
    model : Likelihood
        The model, whose parameters are θ*.
    data : (x, y) or DataLoader
        A sample, which gives F̂ and (5).
    tau : float
        The penalty, which enters only (5).
    inputs : Inputs, optional
        The distribution of x. By default it is uniform on the sample's own x.
    fisher : array, optional
        F, where it is known. By default it is computed from the distribution of x.
    points : int
        The number of observations that the search for α and β keeps.
    spread : float
        The distance from θ* at which half of that search runs.
    seed : int
        Random seed for the searches.

    Returns
    -------
    Assumptions
        Each quantity, with what is known of it.

    Examples
    --------
    >>> from overparam.likelihood import linear
    >>> problem = linear(4)
    >>> report = check_assumptions(problem.model, problem.sample(30), inputs=problem.inputs)
    >>> print(report.lambda_min, report.kappa, report.beta2, sep="; ")
    1.00 (exact); ∞ (infinite); 0 (exact)
    """
    check_model(model)
    check_memory("the scores", (max(model.p, count_samples(data)), model.p), model.device)
    tau, spread = as_float("tau", tau, above=0), as_float("spread", spread, at_least=0)
    points, rng = as_int("points", points), create_rng(seed, 5)
    if not isinstance(inputs, Inputs | None):
        raise ValueError(f"inputs must be an Inputs, got {type(inputs).__name__}")
    bound, x, y = bind_model(model, data)
    population = Population(bound, x[get_canonical_order(x)], inputs)

    # Assumptions 1 and 4.
    J = check_finite("scores", bound.compute_scores(bound.theta, x, y))
    empirical = exact.compute_factor_eigenvalues(bound, J) / len(x)
    influences = compute_influences(J, bound.penalty, tau)
    values, off_diagonal, status = _measure_fisher(population, fisher, influences, rng, seed)

    # Assumption 2(i). A sample is repeated in order, so that its two halves share few inputs.
    count = min(MAX_VARIANCE_SAMPLES, VARIANCE_ELEMENTS // max(bound.p, x[0].numel()))
    indices = torch.arange(count := max(MIN_VARIANCE_SAMPLES, count)) * len(x) // count
    draws = population.draw_inputs(count, rng) if inputs else population.x[indices]
    nu2, nu2_se = operator_norms.estimate_nu2(bound, draws, rng)
    check_finite("derivatives", J.new_tensor([*empirical[-1:], nu2, nu2_se, off_diagonal]))

    # The suprema. One seed gives the same inputs at every size, so that a family's are comparable.
    draws = exact.draw_reference_inputs(population, create_rng(seed, 8), SEARCH_SAMPLE_COUNT)
    draws, taylor_status = draws[:SEARCH_SAMPLE_COUNT], EXACT if bound.is_quadratic else LOWER_BOUND
    with LayerOverrideMode():
        beta2, alpha2, norms = operator_norms.search_taylor_norms(bound, draws, points, spread, rng)
    kappa = operator_norms.search_kappa(bound, draws, rng)
    return Assumptions(
        p=bound.p,
        n=len(x),
        radius=Quantity(bound.theta.norm().item(), EXACT),
        lambda_min=Quantity(float(values.min()) if len(values) == bound.p else 0.0, status),
        lambda_max=Quantity(float(values.max(initial=0)), status),
        rank=Quantity(float(len(empirical)), EXACT),
        lambda_plus=Quantity(float(empirical[-1:].sum()), EXACT),
        nu2=Quantity(nu2, LOWER_BOUND, nu2_se),
        kappa=Quantity(kappa, "infinite" if math.isinf(kappa) else LOWER_BOUND),
        beta2=Quantity(beta2, "infinite" if math.isinf(beta2) else taylor_status),
        alpha2=Quantity(alpha2, "infinite" if math.isinf(alpha2) else taylor_status),
        off_diagonal=Quantity(off_diagonal, "not decidable at one size"),
        mean_eigenvalue=float(values.sum() / bound.p),
        beta=to_numpy(norms[0]),
        alpha=to_numpy(norms[1]),
    )
