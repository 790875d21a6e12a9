import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from scipy.special import ndtr

from overparam import Noise, Spectrum, ridge_risk, robust_risk

VALUES, SIGNAL = np.array([0.2, 0, 5, 1]), np.array([3, 9, 0.1, 1])
DISTRIBUTIONS = {
    "normal": (Noise.normal(2), stats.norm(scale=2)),
    "logistic": (Noise.logistic(), stats.logistic()),
    "laplace": (Noise.laplace(0.5), stats.laplace(scale=0.5)),
    "cauchy": (Noise.student(1), stats.cauchy()),
    "student": (Noise.student(5, 3), stats.t(5, scale=3)),
}
DERIVATIVES = {"logistic": lambda r: np.tanh(r / 2), "huber": lambda r: np.clip(r, -1.345, 1.345)}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_each_mixture_is_the_distribution_that_it_names(name):
    noise, distribution = DISTRIBUTIONS[name]
    x = distribution.ppf(np.linspace(1e-4, 1 - 1e-4, 100))
    assert_allclose(
        ndtr(x[:, None] / noise.variances**0.5) @ noise.weights, distribution.cdf(x), 0, 1e-9
    )
    assert noise.variance == (np.inf if name == "cauchy" else pytest.approx(distribution.var()))
    general = Noise(noise.variances**0.5, noise.weights)
    assert general.information == pytest.approx(noise.information, rel=1e-6)


def solve_by_fsolve(loss, distribution, gamma, tau):
    """Solve for R by fsolve. Means over ε use its own density, and over G a plain grid in η."""
    psi = DERIVATIVES[loss]
    t = np.linspace(0, 12, 3001)
    noise, mass = np.sinh(t), distribution.pdf(np.sinh(t)) * np.cosh(t)
    nodes, weights = np.polynomial.legendre.leggauss(60)
    edge = 1.345 if loss == "huber" else 30
    eta, weights = edge * (1 + nodes) / 2, edge * weights  # twice the half-line
    curvature = 1.0 if loss == "huber" else (1 - psi(eta) ** 2) / 2

    def residual(logs):
        v, error = np.exp(logs)
        before = (eta + v * psi(eta))[:, None]
        kernel = sum(stats.norm.pdf(before + sign * noise, scale=error**0.5) for sign in (1, -1))
        density = integrate.simpson(kernel * mass, x=t) * weights
        a = (density * curvature).sum()
        top = psi(np.inf) ** 2
        power = top - (density * (1 + v * curvature) * (top - psi(eta) ** 2)).sum()
        inverse = 1 / (tau + a * VALUES)
        risk = gamma * power * np.mean((VALUES * inverse) ** 2)
        risk += tau**2 * (VALUES * SIGNAL * inverse**2).sum()
        return np.log([v / (gamma * np.mean(VALUES * inverse)), error / risk])

    return np.exp(optimize.fsolve(residual, [0, 0], xtol=1e-10)[1])


@pytest.mark.parametrize("loss", DERIVATIVES)
@pytest.mark.parametrize(
    ("name", "gamma", "tau"),
    [("logistic", 0.5, 0.01), ("laplace", 3, 0.3), ("cauchy", 1, 0.1), ("student", 0.1, 1)],
)
def test_against_independent_quadrature(loss, name, gamma, tau):
    noise, distribution = DISTRIBUTIONS[name]
    risk = robust_risk(VALUES, gamma=gamma, tau=tau, signal=SIGNAL, loss=loss, noise=noise)
    assert risk.squared_error == pytest.approx(
        solve_by_fsolve(loss, distribution, gamma, tau), rel=1e-6
    )
    assert risk.total == pytest.approx(noise.information * risk.squared_error)


@pytest.mark.parametrize(("loss", "name"), [("logistic", "logistic"), ("huber", "cauchy")])
@pytest.mark.parametrize("n", [80, 400])
def test_against_simulated_fits(loss, name, n):
    rng, (noise, distribution), errors = np.random.default_rng(0), DISTRIBUTIONS[name], []
    s, truth = np.repeat(VALUES, 30), np.repeat(np.sqrt(SIGNAL / 30), 30)
    for _ in range(30):
        x = rng.standard_normal((n, 120)) * np.sqrt(s)
        y, theta = x @ truth + distribution.rvs(n, random_state=rng), np.zeros(120)
        step = np.linalg.inv(x.T @ x / n + 0.1 * np.eye(120))  # ψ′ ≤ 1, so each step descends
        for _ in range(400):
            theta += step @ (x.T @ DERIVATIVES[loss](y - x @ theta) / n - 0.1 * theta)
        errors.append(s @ (theta - truth) ** 2)
    risk = robust_risk(VALUES, gamma=120 / n, tau=0.1, signal=SIGNAL, loss=loss, noise=noise)
    assert abs(np.mean(errors) - risk.squared_error) < 4 * stats.sem(errors)


@pytest.mark.parametrize("spectrum", [Spectrum(VALUES), Spectrum(np.geomspace(1e-4, 50, 3000))])
def test_a_wide_huber_loss_is_ridge_regression(spectrum):
    grid = {"gamma": np.array([[0.01], [0.9], [1], [4 / 3], [20]]), "signal": 2}
    taus = np.array([0, 1e-4, 0.1, 10])
    risk = robust_risk(spectrum, **grid, tau=taus, loss="huber", delta=1e9, noise=Noise.normal(3))
    ridge = ridge_risk(Spectrum(spectrum.eigenvalues / 9), **grid, tau=taus / 9)
    assert_allclose(risk.total, ridge.total, rtol=1e-7)


def test_a_number_is_the_variance_of_normal_noise():
    problem = {"covariance": VALUES, "gamma": 0.5, "tau": 0.1, "signal": SIGNAL}
    assert robust_risk(**problem, noise=9) == robust_risk(**problem, noise=Noise.normal(3))


def test_with_much_data_the_likelihood_is_efficient_and_huber_nearly_so():
    assert robust_risk([2], gamma=1e-8, tau=0, signal=1).total == pytest.approx(1e-8, rel=1e-6)
    huber = robust_risk([2], gamma=1e-8, tau=0, signal=1, loss="huber")
    assert 1e-8 / huber.total == pytest.approx(0.95, abs=1e-4)


def test_interpolation_is_the_limit_of_small_penalties_whatever_the_loss():
    risk = robust_risk(VALUES, gamma=3, tau=[0, 1e-9], signal=SIGNAL).total
    assert risk[0] == pytest.approx(risk[1], rel=1e-6)
    assert robust_risk([1], gamma=3, tau=0, signal=1, noise=Noise.student(2)).total == np.inf
    assert robust_risk([0], gamma=3, tau=[0, 1], signal=1).total.tolist() == [0, 0]


@pytest.mark.parametrize("loss", DERIVATIVES)
@pytest.mark.parametrize("noise", [None, Noise.student(1), Noise([0.1, 30], [9, 1])])
@pytest.mark.parametrize("signal", [0, 1e3])
def test_it_converges_over_the_whole_range(loss, noise, signal):
    gamma, tau = np.append(np.geomspace(0.01, 20, 9), 1), np.geomspace(1e-4, 10, 7)
    options = {"signal": signal, "loss": loss, "noise": noise}
    for spectrum in ([1], np.geomspace(1e-3, 100, 20)):
        grid = robust_risk(spectrum, gamma=gamma[:, None], tau=tau, **options).total
        assert ((grid > 0) & (grid < np.inf)).all()
        assert robust_risk(spectrum, gamma=1, tau=1e-4, **options).total == pytest.approx(
            grid[-1, 0]
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"covariance": np.eye(2)}, "^covariance"),
        ({"covariance": [1, -1]}, "negative eigenvalue"),
        ({"signal": [1, 2, 3]}, "^signal"),
        ({"tau": -1}, "^tau"),
        ({"loss": "l1"}, "^loss"),
        ({"delta": 1}, "^delta"),
        ({"loss": "huber", "delta": 0}, "^delta"),
        ({"noise": "cauchy"}, "^noise"),
    ],
)
def test_bad_input_is_rejected(change, message):
    with pytest.raises(ValueError, match=message):
        robust_risk(**{"covariance": [1, 2], "gamma": 1, "tau": 1, "signal": 1, **change})


@pytest.mark.parametrize(
    ("create_noise", "message"),
    [
        (lambda: Noise([1, 0]), "^sigmas"),
        (lambda: Noise([1, 2], [1]), "^weights"),
        (lambda: Noise.student(0.5), "^df"),
        (lambda: Noise.laplace(-1), "^scale"),
    ],
)
def test_a_bad_noise_distribution_is_rejected(create_noise, message):
    with pytest.raises(ValueError, match=message):
        create_noise()


def test_next_to_the_pole_the_result_is_right_or_rejected():
    risk = robust_risk([1], gamma=1 - 1e-6, tau=0, signal=1)
    assert risk.squared_error == pytest.approx(1e6 * Noise.logistic().variance, rel=1e-4)
    with pytest.raises(ValueError, match="gamma"):
        robust_risk([1], gamma=1 - 1e-10, tau=0, signal=1)
