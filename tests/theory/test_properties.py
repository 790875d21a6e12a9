"""What must hold for every spectrum. Floating-point warnings count as failures."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import overparam as op

pytestmark = pytest.mark.filterwarnings("error")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)


def log_uniform(low, high):
    return st.floats(low, high).map(lambda power: 10.0**power)


eigenvalues = st.lists(log_uniform(-4, 4) | st.just(0.0), min_size=1, max_size=8).map(np.array)
gammas = log_uniform(-3, 3) | st.sampled_from([1 - 1e-9, 1, 1 + 1e-9, 1.5, 2])
taus = log_uniform(-12, 6) | st.just(0.0)
TOLERANCE_FACTOR = 1 + 1e-10


@seeded
@given(eigenvalues, gammas, taus, log_uniform(-6, 2))
def test_h_falls_in_tau_and_rises_in_gamma_and_a(values, gamma, tau, step):
    steps = step * np.eye(3, 4)
    result = op.stieltjes(values, gamma=gamma + steps[0], tau=tau + steps[1], a=-steps[2])
    larger_gamma, larger_tau, smaller_a, h = result
    assert max(larger_tau, smaller_a) <= h * TOLERANCE_FACTOR
    assert larger_gamma * TOLERANCE_FACTOR >= h


@seeded
@given(eigenvalues, gammas, taus, log_uniform(-150, 150))
@example(np.zeros(1), 1.0, 1.0, 1e101)
def test_rescaling_f_and_tau_together_changes_nothing(values, gamma, tau, scale):
    scaled = op.stieltjes(values * scale, gamma=gamma, tau=tau * scale)
    assert_allclose(scaled, op.stieltjes(values, gamma=gamma, tau=tau), rtol=1e-10)


@seeded
@given(eigenvalues, gammas, taus, st.integers(0, 99))
def test_order_and_duplication_change_nothing(values, gamma, tau, seed):
    rng = np.random.default_rng(seed)
    counts, signal = rng.integers(1, 4, values.size), rng.random(values.size)
    index = rng.permutation(np.repeat(np.arange(values.size), counts))
    weighted = op.ridge_risk(op.Spectrum(values, counts), gamma=gamma, tau=tau, signal=signal)
    listed = op.ridge_risk(values[index], gamma=gamma, tau=tau, signal=(signal / counts)[index])
    assert_allclose([listed.bias, listed.variance], [weighted.bias, weighted.variance], 1e-10)
    h = op.stieltjes(op.Spectrum(values, counts), gamma=gamma, tau=tau)
    assert_allclose(op.stieltjes(values[index], gamma=gamma, tau=tau), h, rtol=1e-10)


@seeded
@given(eigenvalues, gammas, taus)
def test_the_exact_risk_is_within_h_and_the_bounds(values, gamma, tau):
    risk = op.ridge_risk(values, gamma=gamma, tau=tau, signal=4)
    assert 0 <= risk.variance <= op.stieltjes(values, gamma=gamma, tau=tau) * TOLERANCE_FACTOR
    assert 8 * risk.variance <= op.variance_bound(values, gamma=gamma, tau=tau) * TOLERANCE_FACTOR
    assert risk.total <= op.risk_bound(values, gamma=gamma, tau=tau, radius=2)


@seeded
@given(eigenvalues, gammas, log_uniform(-3, 3))
def test_h_is_the_risk_of_optimally_tuned_ridge(values, gamma, signal):
    risk = op.ridge_risk(values, gamma=gamma, tau=gamma / signal, signal=signal)
    assert_allclose(risk.total, op.stieltjes(values, gamma=gamma, tau=gamma / signal), rtol=1e-10)


@settings(seeded, max_examples=30)
@given(st.integers(2, 40), st.integers(1, 20), st.sampled_from([np.float32, np.float64]), gammas)
def test_eigenvalues_as_eigvalsh_returns_them_act_as_the_true_ones(rank, nulls, dtype, gamma):
    rng = np.random.default_rng([rank, nulls])
    true = np.append(np.zeros(nulls), rng.uniform(0.1, 10, rank))
    basis = np.linalg.qr(rng.standard_normal((true.size, true.size)))[0]
    computed = np.linalg.eigvalsh((basis * true @ basis.T).astype(dtype))
    actual, expected = (op.stieltjes(values, gamma=gamma, tau=0.5) for values in (computed, true))
    assert_allclose(actual, expected, rtol=1e-3)


@settings(seeded, max_examples=15)
@given(st.floats(0, 12), gammas, taus, st.booleans())
def test_many_repeated_eigenvalues_act_as_a_few_weighted_ones(spread, gamma, tau, shuffle):
    rng = np.random.default_rng(0)
    few, counts = 10 ** (spread * np.linspace(-1, 0, 7)), [3000, 1, 2000, 5, 900, 100, 2]
    many = np.repeat(few, counts)
    actual = op.stieltjes(rng.permutation(many) if shuffle else many, gamma=gamma, tau=tau)
    assert_allclose(
        actual, op.stieltjes(op.Spectrum(few, counts), gamma=gamma, tau=tau), rtol=1e-10
    )
