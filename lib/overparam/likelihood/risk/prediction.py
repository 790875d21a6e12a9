"""Predict a model's risk from its Fisher spectrum, and check the prediction by real refits.

The refits are fixed in advance: one sample size for each band of sizes, the requested penalties and
a grid around the best, and a repeat count that follows from the formula. All penalties share their
samples, so their differences are more precise than their levels. `benchmarks.prediction` set the
constants.
"""

from dataclasses import field

import numpy as np
from numpy.typing import ArrayLike

from overparam._checks import Array, Values, as_choice, as_int, unwrap_scalar
from overparam.display import Result
from overparam.estimation.glm import NoEstimatorError
from overparam.likelihood._inputs import Data, Inputs
from overparam.likelihood._inputs.distributions import IndependentInputs
from overparam.likelihood.fitting import StoppingRule
from overparam.likelihood.matrices.exact import check_loader_size
from overparam.likelihood.models import BoundNetwork, Likelihood
from overparam.likelihood.risk.linearisation import Linearisation, linearise_model
from overparam.likelihood.risk.simulation import Simulation, broadcast_sizes
from overparam.likelihood.sampling import read_population
from overparam.theory import Spectrum

MAX_MOVEMENT = 0.2  # relative change in the formula on half of the samples
PROVEN_SIZE = 10  # the limit has a relative error of about (1 + variance)/n, here a tenth
SIZE_BAND = 1.3  # one refitted n stands for those within this factor
MIN_SIZE_LIMIT, SAMPLES_PER_PARAMETER, TRAINING_FRACTION = 2000, 5, 0.8  # bound the refitted n
MAX_TAUS, MIN_REPEATS = 12, 4
TARGET_ERROR, MAX_ERROR = 0.05, 0.15  # relative standard errors of the refits' mean
MAX_DISPERSION = 1.2  # a repeat's standard deviation over its mean; 1 for one normal direction
MAX_UNCORRECTED_RATIO = 1.25  # between the formula and refits that cannot correct it
MIN_RATIO, MAX_RATIO = 0.25, 2.5  # of a correction. Far above, rare samples dominate the mean
MAX_REGRET = 1.05  # the formula's best τ is kept unless another lowers the risk by this factor
REFIT_RULE = StoppingRule(tolerance=1e-4)
# The penalties as multiples of the formula's best, the maximum repeat count, and the factor within
# which the formula is not corrected. A linear model's fits are cheap, and its formula accurate.
CONVEX_PLAN = 2.0 ** np.arange(-4, 5), 64, 1.25
NON_CONVEX_PLAN = 2.0 ** np.arange(-1, 3), 12, 1.1
ADVICE = "Use estimate_risk(model, (x, y)) on real labels, or linearised=True to skip this check"


class PredictedRisk(Result, eq=False):
    """The risk of refitting a model on n new samples, from `predict_risk` (chapter 11).

    The risks and `movement` have the broadcast shape of n and tau, and the other arrays that of n.

    Attributes
    ----------
    method : str
        Whether the formula was used alone, was checked by refits, or was corrected by them.
    total, bias, variance : float or array
        The risk and its two parts: the squared error over σ², or twice the KL divergence.
    best_tau : float or array
        For each n, the penalty of minimum risk among all τ ≥ 0.
    nonlinearity : float or array
        ‖g(θ* + δ) − g(θ*) − ∇gᵀδ‖ / ‖∇gᵀδ‖, for errors δ typical of the fit at the best penalty
        that was given. It is 0 for a linear model.
    distortion : float or array
        The true divergence of those errors, over their Fisher norm. It is 1 for squared loss on a
        linear model.
    movement : float or array
        The larger relative change in the formula's total, on either half of the samples.
    spectrum : Spectrum
        The Gauss–Newton matrix in the penalised directions.
    signal : array
        θ*'s squared norm along each of its eigenvectors, per unit of noise.
    gamma : float or array
        The penalised directions for each observation: p/(nr), if all of θ is penalised.
    scale : float
        With all of θ penalised, the formula is `scale` times `ridge_risk` of the three above.

    Examples
    --------
    >>> from overparam.likelihood import linear
    >>> problem = linear(10)
    >>> risk = predict_risk(problem.model, problem.inputs, n=20, tau=0)
    >>> round(risk.total, 6), risk.gamma, risk.nonlinearity
    (1.0, 0.5, 0.0)
    """

    method: str
    total: Values
    bias: Values
    variance: Values
    best_tau: Values
    nonlinearity: Values
    distortion: Values
    movement: Values
    spectrum: Spectrum = field(repr=False)
    signal: Array = field(repr=False)
    gamma: Values = field(repr=False)
    scale: float = field(repr=False)


def _compare_refits(
    simulation: Simulation, formula: Linearisation, n: int, requested: Array, is_capped: bool
) -> tuple[Array, Array | None, float]:
    """Return the refitted τ, their risk corrections if any, and a better τ than the formula's or 0.

    The corrections (2, taus) are the refits' bias and variance over the formula's total. If
    `is_capped`, n is far below the requested size, and no correction would carry over.
    """
    model, best = formula.model, formula.clip_tau(formula.compute_best_tau(n))
    multiples, max_repeats, accepted_ratio = CONVEX_PLAN if model.is_linear else NON_CONVEX_PLAN
    grid, taus = best * multiples, np.union1d(requested, best * multiples)
    expected = formula.compute_risk(n, taus).sum(0) + 1e-300
    # A repeat's error is about χ², with 2n·variance degrees of freedom from its two fits.
    degrees = 1 + n * min(1, formula.compute_risk(n, best)[1])
    repeats = int(np.clip(1 / (degrees * TARGET_ERROR**2), MIN_REPEATS, max_repeats))
    try:
        totals, variances = simulation.measure_errors(n, taus, repeats)
    except (NoEstimatorError, RuntimeError) as error:
        raise ValueError(f"model has no estimator at n={n:,}: {error}. {ADVICE}") from None

    risks = totals.mean(0) + 1e-300
    ratios, dispersions = risks / expected, totals.std(0, ddof=1) / risks
    lowest = np.where(np.isin(taus, grid), risks, np.inf).argmin()
    better = taus[lowest] if risks[taus == best] > MAX_REGRET * risks[lowest] else 0.0
    is_reported, factors = np.isin(taus, [*requested, better or best]), np.exp(abs(np.log(ratios)))
    is_precise = dispersions < MAX_ERROR * repeats**0.5
    is_correctable = is_precise & (ratios > MIN_RATIO) & (ratios < MAX_RATIO) & (not is_capped)
    is_valid = (dispersions < MAX_DISPERSION) & (is_correctable | (factors < MAX_UNCORRECTED_RATIO))
    is_valid[lowest] &= not (better and (is_capped or better in grid[[0, -1]]))
    if (is_invalid := is_reported & ~is_valid).any():
        index = is_invalid.argmax()
        raise ValueError(
            f"{_describe_mismatch(simulation, is_capped)}: refits at n={n:,} and"
            f" tau={taus[index]:.3g} have a risk of {risks[index]:.3g} ±"
            f" {dispersions[index] / repeats**0.5:.0%}, and the formula gives {expected[index]:.3g}"
            f" and a best tau of {best:.3g}. {ADVICE}"
        )
    parts = np.stack([risks - variances.mean(0), variances.mean(0)]).clip(0, risks) / expected
    needs_correction = is_reported & is_correctable & (factors > accepted_ratio)
    return taus, parts if needs_correction.any() else None, better


def _describe_mismatch(simulation: Simulation, is_capped: bool) -> str:
    if is_capped and not (population := simulation.population).is_exhaustive:
        return f"data has too few samples, {len(population.x):,}, to refit at the requested n"
    if simulation.population.model.is_quadratic:
        return "n is too near the rank of x, or a few samples of x carry whole directions"
    if simulation.population.model.is_linear:
        return "model has nearly separable classes, so its loss is far from quadratic"
    return "model is far from linear in θ, or its loss from quadratic, over the fit's error"


def _validate_formula(
    simulation: Simulation, formula: Linearisation, n: Array, tau: ArrayLike | None
) -> tuple[Array, Array, str]:
    """Return the bias and variance, the best τ for each n, and a phrase that says what was done."""
    population, model = simulation.population, formula.model
    best_tau, outcome = formula.compute_best_tau(n), ""
    sizes, taus = (n, best_tau) if tau is None else broadcast_sizes(n, tau)
    risk = formula.compute_risk(sizes, taus)
    is_proven = model.is_quadratic and isinstance(population.distribution, IndependentInputs)
    is_proven &= not model.head
    is_open = (sizes < PROVEN_SIZE * (1 + risk[1] / formula.scale)) | (not is_proven)
    limit = max(MIN_SIZE_LIMIT, SAMPLES_PER_PARAMETER * model.p // model.factor_rank)
    if not population.is_exhaustive:
        limit = min(limit, int(TRAINING_FRACTION * len(population.x)))
    bands = np.log(np.minimum(sizes, limit)) // np.log(SIZE_BAND)
    for band in np.unique(bands[is_open]):
        is_member = is_open & (bands == band)
        size = int(min(limit, sizes[is_member][risk[1, is_member].argmax()]))  # the hardest
        is_finite = is_member & np.isfinite(risk[1])
        requested = np.unique([] if tau is None else (taus * (sizes / size))[is_finite])  # same nτ
        kept = np.linspace(0, len(requested) - 1, min(len(requested), MAX_TAUS), dtype=int)
        is_capped = sizes[is_member].max() > SIZE_BAND * size
        grid, parts, better = _compare_refits(simulation, formula, size, requested[kept], is_capped)
        outcome = "corrected" if better or parts is not None else outcome or "checked"
        if better:
            best_tau = np.where(np.isin(n, sizes[is_member]), better * size / n, best_tau)
        if better and tau is None:
            taus, risk = best_tau, np.where(is_member, formula.compute_risk(n, best_tau), risk)
        if parts is not None:
            x, xp = (np.log(z + 1e-300) for z in ((taus * sizes)[is_finite], grid * size))
            risk[:, is_finite] = [np.interp(x, xp, part) for part in parts] * risk.sum(0)[is_finite]
    return risk, best_tau, outcome and f", {outcome} by refits"


def predict_risk(
    model: Likelihood,
    data: Data | Inputs,
    *,
    n: ArrayLike,
    tau: ArrayLike | None = None,
    linearised: bool = False,
    population: bool = False,
    seed: int = 0,
) -> PredictedRisk:
    """The risk of refitting a model on n samples, with the model as the teacher (chapter 11).

    Near θ* the model is a linear regression on its gradients ∇g(x). If F has eigenvalues sⱼ, and θ*
    has coordinates θⱼ along its eigenvectors, `ridge_risk` then gives

        risk = (γd₂ + κ² Σⱼ sⱼθⱼ²/(sⱼ + κ)²) / (1 − γd₂).

    A sample with r outputs (K − 1 for K classes) counts as r observations. The formula is exact in
    the limit for linear regression on independent coordinates. Otherwise it is compared with real
    refits, at `tau` and on a grid around the best penalty. It is accepted within a factor of 1.25
    of them (1.1 for a network), and corrected if they are precise and lie between 0.25 and 2.5
    times the formula. Otherwise the call raises `ValueError` with the cause, as it does if `data`
    is too small.

    Parameters
    ----------
    model : Regression or Classification
        The teacher, whose parameters are θ*.
    data : x, (x, y), DataLoader or Inputs
        A sample of x, or its distribution. y is ignored.
    n : int or array
        The sample size. It broadcasts with `tau`, so a grid is `n=sizes[:, None]`.
    tau : float or array, optional
        The penalty. By default each n gets its best.
    linearised : bool
        True gives the formula alone, with no refits, however inaccurate it is.
    population : bool
        True declares that x takes only the values in `data`, so that samples repeat them.
    seed : int
        Random seed.

    Returns
    -------
    PredictedRisk
        The risk is its `total`, and the advice its `best_tau`.

    Examples
    --------
    >>> from overparam.likelihood import linear
    >>> problem = linear(10, signal=1.0)
    >>> predict_risk(problem.model, problem.inputs, n=[20, 100]).best_tau.round(6)
    array([0.5, 0.1])
    """
    check_loader_size(model, data)
    n, (sizes, taus) = broadcast_sizes(n, 0)[0], broadcast_sizes(n, 0 if tau is None else tau)
    linearised, seed = as_choice("linearised", linearised), as_int("seed", seed, at_least=0)
    source = read_population(model, data, is_exhaustive=as_choice("population", population))
    if not isinstance(bound := source.model, BoundNetwork):
        raise ValueError("model must be a Regression or a Classification: else use ridge_risk")

    # 1. The linearised model, on all the inputs and on each half of them.
    x, (formula, *halves) = linearise_model(bound, source, seed, is_exact=linearised)
    if not len(formula.values):
        raise ValueError("model has a Fisher matrix of zero on data: its outputs ignore θ")
    if formula.count_samples(n.min()) <= 0:
        raise ValueError("n must be at least 2, since the intercept uses one sample")

    # 2. The formula.
    best_tau = formula.compute_best_tau(n)
    if np.isinf(taus := best_tau if tau is None else taus).any():
        raise ValueError("tau must be given: θ is zero in the range of F, so the best is infinite")
    risk, movement, outcome = formula.compute_risk(sizes, taus), np.zeros(taus.shape), ""
    for other in (half.compute_risk(sizes, taus).sum(0) for half in halves):
        with np.errstate(invalid="ignore", divide="ignore"):  # 0/0 and ∞/∞ are no movement
            movement = np.fmax(movement, abs(other / risk.sum(0) - 1))

    # 3. Refits, which may correct the formula or raise ValueError.
    if not (linearised or source.is_exhaustive) and movement.max() > MAX_MOVEMENT:
        raise ValueError(
            f"data has too few samples to represent its population: on half of its {len(x):,}, the"
            f" prediction moves by {movement.max():.0%}. {ADVICE}"
        )
    if not linearised:
        simulation = Simulation(source, seed, "function", rule=REFIT_RULE)
        risk, best_tau, outcome = _validate_formula(simulation, formula, n, tau)
        taus = best_tau if tau is None else taus

    # 4. The distance of the model from its linearisation.
    total, errors = np.asarray(risk.sum(0)), np.empty((2, *n.shape))
    for size in np.unique(n):
        best = taus[sizes == size][total[sizes == size].argmin()]
        errors[:, n == size] = np.vstack(formula.measure_error(x, size, best, seed))
    values = {"total": total, "bias": risk[0], "variance": risk[1], "best_tau": best_tau}
    values |= {"nonlinearity": errors[0], "distortion": errors[1], "movement": movement}
    return PredictedRisk(
        method="ridge formula for the model linearised in θ" + outcome,
        spectrum=formula.spectrum,
        signal=formula.signal,
        gamma=unwrap_scalar(formula.compute_gamma(n)),
        scale=formula.scale,
        **{name: unwrap_scalar(value) for name, value in values.items()},
    )
