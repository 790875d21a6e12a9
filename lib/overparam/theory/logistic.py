"""The exact limiting risk of penalised logistic regression, for x ~ N(0, I).

The estimate is αθ* plus an orthogonal part of squared norm q. An observation that was left out of
the fit has the margin αU + √q G, where U = yθ*ᵀx and G is standard normal. Its fitted margin η
is the proximal map of that with step v: η − vψ(η) = αU + √q G, where ψ is the sigmoid of −η.
Self-consistency of α, q and v gives the three equations below.
"""

from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import ArrayLike

from overparam._checks import Array, Values, as_grid, broadcast_arguments, unwrap_scalar
from overparam.display import Result
from overparam.theory._arguments import as_ratio
from overparam.theory._numerics import quadrature, roots

BLOCK_SIZE = 128  # points that are solved together, so that their nodes stay in cache
SIGNAL_LIMITS = {"at_least": 0, "at_most": 1e6}
TOLERANCES = {"xatol": 1e-6, "xrtol": 1e-6}  # of the t that minimises; the minimum has their square
TAIL_QUANTILES = np.array([[-7.0], [0], [7]])  # the normal mass beyond 7 is 1e-12
NODES_PER_COMPONENT = 5  # a coarse rule in η needs only a coarse mixture for the sigmoid
MAX_MARGIN_OFFSET = 26  # from the median margin; ψ has then decreased by a factor of 5e-12


class LogisticRisk(Result):
    """The limiting risk of a logistic fit, and the solution of its equations (chapter 10).

    Attributes
    ----------
    total : float or ndarray
        ‖θ̂ − θ*‖² in the Fisher norm: `fisher_along` × (α − 1)² ‖θ*‖² + `fisher_across` × q.
    alpha : float or ndarray
        The inflation α. The estimate is αθ* plus a part orthogonal to θ*.
    q : float or ndarray
        The squared norm of that part.
    v : float or ndarray
        The step of the proximal map: tr(H + τ)⁻¹/n, for the Hessian H at θ̂.
    fisher_along, fisher_across : float or ndarray
        The eigenvalue of F along θ*, and its other p − 1 eigenvalues.
    test_error : float or ndarray
        The probability that the sign of θ̂ᵀx is not the label of a new observation.
    log_loss : float or ndarray
        The mean negative log-likelihood of a new observation, in nats.

    Examples
    --------
    >>> risk = logistic_risk(gamma=0.1, tau=0, signal=0)
    >>> round(risk.fisher_across, 6), round(risk.total / risk.q, 6), round(risk.test_error, 6)
    (0.25, 0.25, 0.5)
    """

    total: Values
    alpha: Values
    q: Values
    v: Values
    fisher_along: Values
    fisher_across: Values
    test_error: Values
    log_loss: Values


def logistic_risk(*, gamma: ArrayLike, tau: ArrayLike, signal: ArrayLike) -> LogisticRisk:
    """(α − 1)² E[Z²ρ″(Z)] + q E[ρ″(Z)], the risk of penalised logistic regression (chapter 10).

    The model is P(y = 1 | x) = ρ′(Z), where ρ′ is the sigmoid, Z = θ*ᵀx and x ~ N(0, I). The
    estimate is αθ* plus an orthogonal part of squared norm q. Let U = yZ for y = ±1, let G be
    standard normal, and let ψ(η) = ρ′(−η). Then α, q and a third unknown v solve

        α = v E[ψ(U) ψ(η)]/γ
        q = v² E[ψ(η)²]/γ
        v = γ/(τ + E[ρ″(η)/(1 + vρ″(η))])

    where η − vψ(η) = αU + √q G. The risk is good to about six figures, or to 1e-14 if it is tiny.
    The chapter has the first equation as E[Uψ(η)] = ταr², with r = ‖θ*‖. Integrating that by parts
    in U, and using the third, gives the form above, which still fixes α when τ or r is 0.

    Parameters
    ----------
    gamma : float or array_like
        γ = p/n, the parameters per observation. It broadcasts with `tau` and `signal`.
    tau : float or array_like
        The penalty τ ≥ 0. At 0 no estimator exists from `separability_threshold` on, and a
        ValueError says so.
    signal : float or array_like
        ‖θ*‖², which is the variance of Z, up to 1e6.

    Returns
    -------
    LogisticRisk
        The risk, the test error and the log loss, with the solution of the equations.

    Examples
    --------
    >>> risk = logistic_risk(gamma=0.1, tau=0, signal=5)
    >>> round(risk.alpha, 4), round(risk.total, 4)
    (1.1678, 0.1652)
    """
    tau, r2 = as_grid("tau", tau, at_least=0), as_grid("signal", signal, **SIGNAL_LIMITS)
    grid = broadcast_arguments(gamma=as_ratio("gamma", gamma), tau=tau, signal=r2)
    gamma, tau, r2 = parameters = np.reshape(grid, (3, -1))
    _check_not_separable(gamma[tau == 0], r2[tau == 0])
    # F has the eigenvalue E[Z²ρ″(Z)]/E[Z²] along θ*, and E[ρ″(Z)] in every other direction.
    along = _average_over_noise(lambda s: s / (s + r2) / np.sqrt(2 * np.pi * (s + r2)))
    across = _average_over_noise(lambda s: 1 / np.sqrt(2 * np.pi * (s + r2)))

    start = _approximate_solution(gamma, tau, r2, across)
    alpha, q, v = solution = roots.solve_system(_evaluate_equations, start, parameters, BLOCK_SIZE)
    roots.check_converged(solution, gamma=gamma, tau=tau, signal=r2)
    total = along * (alpha - 1) ** 2 * r2 + across * q

    # The label is the sign of Z plus logistic noise, which is a normal scale mixture. At variance
    # s, two normal variables differ in sign with probability (angle between them)/π.
    fitted = alpha**2 * r2 + q  # the variance of θ̂ᵀx
    angle = _average_over_noise(lambda s: np.arctan2(np.sqrt(s * fitted + q * r2), alpha * r2))
    # The log loss is E ρ(θ̂ᵀx) − E[ρ′(Z) θ̂ᵀx], where ρ(m) is the mean of (m + the noise)₊.
    mean_rho = _average_over_noise(lambda s: np.sqrt((fitted + s) / (2 * np.pi)))

    results = total, alpha, q, v, along, across, angle / np.pi, mean_rho - alpha * r2 * across
    return LogisticRisk(*(unwrap_scalar(result.reshape(grid[0].shape)) for result in results))


def separability_threshold(signal: ArrayLike) -> Values:
    """minₜ E (G − tV)₊², the γ above which a hyperplane separates the classes (chapter 10).

    The model is that of `logistic_risk`. V = yθ*ᵀx/‖θ*‖ is the standardised true margin, for
    y = ±1, and G is standard normal. With γ = p/n above the threshold, a large sample is linearly
    separable with high probability, so the maximum-likelihood estimate does not exist.

    The classes are separable if some θ gives all n observations a positive margin. Its part along
    θ* adds a multiple of V to the margins, and the rest adds any vector of a random subspace of
    dimension p − 1. That subspace meets the cone of vectors that are at least −tV for some t once
    its dimension exceeds the squared distance from a normal vector to the cone, which is n times
    this minimum. The result is due to Candès and Sur, whom the chapter cites.

    Parameters
    ----------
    signal : float or array_like
        ‖θ*‖², up to 1e6.

    Returns
    -------
    float or ndarray
        The threshold in γ = p/n. With no signal it is Cover's, n = 2p.

    Examples
    --------
    >>> separability_threshold([0, 5]).round(3)
    array([0.5  , 0.326])
    """
    r = np.sqrt(as_grid("signal", signal, **SIGNAL_LIMITS))
    from scipy.optimize.elementwise import find_minimum  # slower to import than this package

    bracket = -1, 0.39 * r, 1 + r  # the minimum is at t = 0.38 r to 0.40 r
    minimum = find_minimum(_compute_squared_distance, bracket, args=(r,), tolerances=TOLERANCES)
    return unwrap_scalar(np.where(r == 0, 0.5, minimum.f_x))


def _compute_squared_distance(t: Array, r: Array) -> Array:
    """Return E (G − tV)₊² for ‖θ*‖ = r.

    With Z standard normal, y is the sign of rZ plus logistic noise, and V = yZ. So this is twice
    the mean of (G − tZ)₊² over the event that rZ + noise > 0. The noise is a mixture of normals.
    Given its variance s, that mean is (1 + t²)(a − sin a cos a)/2π, where cos a is the correlation
    of tZ − G with rZ + noise.
    """

    def compute_given_variance(s: float) -> Array:
        a = np.arctan2(np.sqrt(r * r + s * (1 + t * t)), t * r)
        return (1 + t * t) * (a - np.sin(a) * np.cos(a)) / np.pi

    return _average_over_noise(compute_given_variance)


def _check_not_separable(gamma: Array, signal: Array) -> None:
    threshold = np.array(separability_threshold(signal) if signal.size else [])
    if (mask := gamma >= threshold).any():
        raise ValueError(
            f"no estimator exists at tau=0, gamma={gamma[mask][0]:g}, signal={signal[mask][0]:g}: "
            f"the classes are separable from gamma={threshold[mask][0]:.4g} on. Use tau > 0"
        )


def _evaluate_equations(node_count: int, *variables: Array) -> list[tuple[Array, Array]]:
    """Return the two sides of each of the three equations."""
    alpha, q, v, gamma, tau, signal = variables
    psi, curvature, rule, psi_u_rule = _create_margin_rule(node_count, alpha, q, v, signal)
    return [
        (alpha, v * (psi_u_rule * psi).sum(0) / gamma),
        (q, v**2 * (rule * psi**2).sum(0) / gamma),
        (v, gamma / (tau + (rule * curvature / (1 + v * curvature)).sum(0))),
    ]


def _create_margin_rule(count: int, alpha: Array, q: Array, v: Array, signal: Array) -> list[Array]:
    """Return ψ(η) and ρ″(η) at `count` nodes, and the weights for E[f(η)] and E[ψ(U) f(η)].

    The fitted margin η solves η − vψ(η) = αU + √q G. The rule runs over η, in which the right-hand
    side is explicit. It is for functions f that vanish with ψ(η). Axis 0 runs over the nodes.
    """
    variance = alpha * alpha * signal + q
    sigma = np.sqrt(variance)
    low, median, high = _solve_proximal_map(TAIL_QUANTILES * sigma, v)
    width = np.sqrt(q + alpha**2 * np.minimum(signal, 1)) / (1 + median / (1 + np.exp(-median)))
    offsets = low - median, np.minimum(high - median, MAX_MARGIN_OFFSET)
    eta, weights = quadrature.create_sinh_rule(*offsets, 3 * width / (1 + width), count)
    eta += median
    psi = 1 / (1 + np.exp(eta))
    curvature = psi / (1 + np.exp(-eta))
    standardised = (eta - v * psi) / sigma
    weights *= np.exp(-0.5 * standardised**2) * ((2 / np.pi) ** 0.5 / sigma) * (1 + v * curvature)

    # Given αZ + √q G, Z is normal. The weights take the conditional means of ρ′(Z) and ρ″(Z).
    variances, masses = quadrature.create_logistic_mixture(count // NODES_PER_COMPONENT)
    inverse_width = 1 / np.sqrt(2 * (variances[:, None] + signal * q / variance))
    z = (alpha * signal / sigma * inverse_width)[:, None] * standardised
    mean_sigmoid = np.einsum("k,kjn->jn", masses / 2, scipy.special.erfc(-z))
    peaks = masses[:, None] * inverse_width / np.sqrt(np.pi)
    mean_curvature = np.einsum("kn,kjn->jn", peaks, np.exp(-z * z))
    return [psi, curvature, weights * mean_sigmoid, weights * mean_curvature]


@np.errstate(all="ignore")  # a start that overflows does not converge, and raises there
def _approximate_solution(gamma: Array, tau: Array, signal: Array, curvature: Array) -> Array:
    """Return α, q and v for a quadratic loss of this `curvature`."""
    t, b = tau / curvature, tau / curvature + gamma - 1
    h = gamma / (t + (np.hypot(b, 2 * t**0.5) - b) / 2)  # the paper's Example 1
    alpha = h / (1 + h) / gamma
    q = gamma * alpha**2 * (1 / curvature + signal * (1 - alpha))
    return np.array([alpha, q, h / curvature])


def _average_over_noise(function: Callable[[float], Array]) -> Array:
    """Return a mean over logistic noise, given the mean over normal noise of each variance."""
    terms = (w * function(s) for s, w in zip(*quadrature.create_logistic_mixture(), strict=True))
    return sum(terms, start=np.zeros(()))


def _solve_proximal_map(margin: Array, v: Array) -> Array:
    """Solve η − vψ(η) = margin, accurately enough to position a quadrature rule.

    The equation is symmetric about η = 0. For η > 0, Wright's ω solves it with e^−η in place of ψ,
    and three Newton steps correct that. With scipy's `find_root` here, `logistic_risk` took 1.5
    times as long on 1,000 points, and 8 times on one.
    """
    sign = np.where(margin < -v / 2, -1, 1)
    margin = np.maximum(margin, -v - margin)
    omega = scipy.special.wrightomega(np.log(v) - margin)
    eta = np.where(omega > 1, np.log(v / omega), margin + omega)
    for _ in range(3):
        psi = scipy.special.expit(-eta)
        eta -= (eta - v * psi - margin) / (1 + v * psi * (1 - psi))
    return sign * eta
