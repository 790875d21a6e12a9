import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from overparam import Spectrum, optimal_tau, ridge_risk

TAUS = np.append(0, np.geomspace(1e-12, 1e16, 3000))


@pytest.mark.parametrize(
    "spectrum",
    [Spectrum([3]), Spectrum([0, 1e-3, 7], [5, 1, 2]), Spectrum(np.geomspace(1e-6, 10, 5000))],
)
def test_an_isotropic_signal_gives_gamma_over_r_squared(spectrum):
    gamma = np.array([[20, 0.01], [1, 1]])
    for signal in (4, 4 * spectrum.weights):  # the second has to be searched for
        assert_allclose(optimal_tau(spectrum, gamma=gamma, signal=signal), gamma / 4, rtol=1e-9)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(*[st.floats(-4, 4)] * 3), min_size=2, max_size=5), st.floats(-2, 1.3))
def test_no_penalty_does_better(atoms, log_gamma):
    values, weights, signal = 10 ** np.transpose(atoms)
    spectrum, problem = Spectrum(values, weights**0.3), {"gamma": 10**log_gamma, "signal": signal}
    best = ridge_risk(spectrum, tau=optimal_tau(spectrum, **problem), **problem).total
    assert best <= ridge_risk(spectrum, tau=TAUS, **problem).total.min() * (1 + 1e-12)
    unconstrained = ridge_risk(
        spectrum, tau=optimal_tau(spectrum, **problem, negative=True), **problem
    )
    assert unconstrained.total <= best * (1 + 1e-12)


def test_the_result_jumps_from_one_local_minimum_to_another():
    spectrum, gamma, signal = Spectrum([1, 1e-4]), np.linspace(0.2, 0.9, 50), [1, 5000]
    risks = ridge_risk(spectrum, gamma=gamma[:, None], tau=TAUS, signal=signal).total
    falls = np.diff(risks[:, 700:1600]) < 0
    assert ((falls[:, :-1] & ~falls[:, 1:]).sum(1) == 2).any()
    actual = optimal_tau(spectrum, gamma=gamma, signal=signal)
    assert_allclose(actual, TAUS[risks.argmin(1)], rtol=0.02)
    assert (actual[1:] / actual[:-1]).max() > 100


def test_the_best_penalty_can_be_zero_or_infinite():
    actual = optimal_tau(Spectrum([100, 1], [1, 99]), gamma=[0.5, 5], signal=[10, 0])
    assert actual[0] > 0
    assert actual[1] == 0
    for spectrum, signal in [([1, 2], 0), ([1, 0], [0, 5]), ([0], 1)]:
        assert optimal_tau(spectrum, gamma=[0.5, 2], signal=signal).tolist() == [np.inf] * 2


def test_on_request_the_best_penalty_is_negative():
    problem = {"spectrum": Spectrum([100, 1], [1, 99]), "signal": [10, 0]}
    actual = optimal_tau(**problem, gamma=[0.5, 10], negative=True)
    assert actual[0] == optimal_tau(**problem, gamma=0.5)
    taus = np.linspace(-4.5, 1, 5501)
    risks = ridge_risk(**problem, gamma=10, tau=taus).total
    assert actual[1] == pytest.approx(taus[risks.argmin()], abs=1e-3)


@pytest.mark.parametrize("signal", [3, np.array([1, 5000])])
def test_only_the_ratio_of_signal_to_noise_counts(signal):
    problem = {"spectrum": [1, 1e-4], "gamma": np.linspace(0.2, 0.9, 20)}
    noisy = optimal_tau(**problem, signal=signal * 7, noise=7)
    assert_allclose(noisy, optimal_tau(**problem, signal=signal), rtol=1e-9)


def test_signal_on_a_spike_of_no_weight():
    problem = {"spectrum": Spectrum([1, 50], [1, 0]), "gamma": 0.5, "signal": [0, 1]}
    best = TAUS[ridge_risk(tau=TAUS, **problem).total.argmin()]
    assert optimal_tau(**problem) == pytest.approx(best, rel=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": -1}, "^gamma"),
        ({"signal": [1, 2, 3]}, "^signal"),
        ({"signal": [1e30, 1]}, "^signal"),
        ({"spectrum": Spectrum([1e-120, 1], exact=True), "signal": [1, 1]}, "span too many orders"),
        ({"spectrum": [1, -1]}, "negative eigenvalue"),
    ],
)
def test_bad_input_is_rejected(change, message):
    with pytest.raises(ValueError, match=message):
        optimal_tau(**{"spectrum": [1, 2], "gamma": 1, "signal": 1, **change})
