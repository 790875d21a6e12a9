"""The ridge and GLM solvers against 150-digit arithmetic and scikit-learn."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from overparam.estimation.glm import NoEstimatorError, solve_glm_path
from overparam.estimation.ridge import solve_ridge_path

SEEDED = settings(max_examples=25, derandomize=True, deadline=None, database=None)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4))
Y = X @ [1, -1, 0.5, 0] + RNG.normal(size=60)
POWERS = st.lists(st.sampled_from([-12, -5, 0, 3, 8, 15]), min_size=4, max_size=4)
SCALES = POWERS.map(lambda powers: 10.0 ** np.array(powers))
SHIFTS = st.lists(st.sampled_from([0, 1, 1e3, -1e6]), min_size=4, max_size=4).map(np.array)


def append_ones(x):
    return np.column_stack([x, np.ones(len(x))])


@mpmath.workdps(150)
def solve_exactly(x, y, penalties):
    x = mpmath.matrix(x.tolist())
    solution = mpmath.lu_solve(x.T * x + mpmath.diag(list(penalties)), x.T * mpmath.matrix(y))
    return np.array(solution.tolist(), float)[:, 0]


@SEEDED
@given(SCALES, SHIFTS, st.sampled_from([3, 60]), st.booleans(), st.booleans())
def test_ridge_is_the_exact_minimiser_in_any_units(scale, shift, n, fit_intercept, is_collinear):
    x, taus = ((X + shift) * scale)[:n], np.array([1e-30, 1e-3, 1e9])
    if is_collinear:
        x[:, 1] = 4 * x[:, 0]
    inputs = x if fit_intercept else append_ones(x)
    path = solve_ridge_path(inputs, Y[:n, None], n * taus, fit_intercept=fit_intercept)
    for coefficients, intercept, tau in zip(*path, taus, strict=True):
        theta = np.append(coefficients, intercept)[:5]
        penalties = n * tau * np.array([1, 1, 1, 1, not fit_intercept])
        sizes = np.sqrt((append_ones(x) ** 2).mean(0) + tau)
        expected = solve_exactly(append_ones(x), Y[:n], penalties) * sizes
        assert_allclose(theta * sizes, expected, atol=1e-7 * (1 + abs(expected).max()))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("offset", [0, 20])
def test_a_sum_of_columns_is_collinear_up_to_its_precision(dtype, offset):
    x, clean = (X + offset).astype(dtype), X.copy()
    x[:, 3], clean[:, 3] = x[:, 0] + x[:, 1], X[:, 0] + X[:, 1]
    options = {"fit_intercept": True, "column_epsilon": float(np.finfo(dtype).eps)}
    coefficients, _ = solve_ridge_path(x.astype(float), Y[:, None], np.zeros(1), **options)
    assert_allclose(coefficients[0, 0], np.linalg.lstsq(clean - clean.mean(0), Y)[0], atol=0.01)


@SEEDED
@given(SCALES, SHIFTS, st.sampled_from([1e-6, 1.0]), st.booleans())
def test_a_logistic_fit_is_a_fixed_point_of_reweighted_least_squares(
    scale, shift, tau, fit_intercept
):
    x, y = append_ones((X + shift) * scale), (Y > 0).astype(int)
    inputs = x[:, :4] if fit_intercept else x
    fit = solve_glm_path(inputs, y, 1, np.array([tau]), fit_intercept=fit_intercept)
    theta = np.append(*fit[:2])[:5]
    probabilities = expit(x @ theta)
    roots = np.sqrt(probabilities * (1 - probabilities))
    working_response = roots * (x @ theta) + (y - probabilities) / roots
    penalties = 60 * tau * np.array([1, 1, 1, 1, not fit_intercept])
    expected = solve_exactly(roots[:, None] * x, working_response, penalties)
    assert_allclose(x @ theta, x @ expected, atol=1e-6)
    assert_allclose(theta * tau**0.5, expected * tau**0.5, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize(("n", "p", "logit_count"), [(60, 4, 3), (200, 150, 1), (80, 120, 4)])
def test_a_path_agrees_with_scikit_learn(n, p, logit_count):
    x, y = np.random.default_rng(1).normal(size=(n, p)), np.arange(n) % max(logit_count, 2)
    taus = np.array([0.01, 10, 1e-4])
    path = solve_glm_path(x, y, logit_count, taus, fit_intercept=True)
    for coefficients, intercepts, _, tau in zip(*path, taus, strict=True):
        peer = LogisticRegression(alpha=n * tau, solver="newton-cholesky", tol=1e-13).fit(x, y)
        assert_allclose(coefficients, peer.coef_, atol=1e-8)
        assert_allclose(intercepts, peer.intercept_, atol=1e-8)


@pytest.mark.parametrize("logit_count", [1, 3])
def test_separable_classes_have_a_fit_only_with_a_penalty(logit_count):
    labels = (X[:, 0] > 0) * (1 + np.arange(60) % max(logit_count - 1, 1))
    with pytest.raises(NoEstimatorError, match="tau=0"):
        solve_glm_path(X, labels, logit_count, np.zeros(1), fit_intercept=True)
    taus = np.array([1e100, 1e-6, 1e-12])
    coefficients, *_ = solve_glm_path(X, labels, logit_count, taus, fit_intercept=True)
    assert np.all(np.diff(np.linalg.norm(coefficients, axis=(1, 2))) > 0)


def test_a_well_penalised_fit_without_a_decomposition_agrees_with_scikit_learn():
    x, y = np.random.default_rng(1).normal(size=(300, 200)) + 0.5, np.arange(300) % 3
    x[:, 0] = 1
    coefficients, intercepts, _ = solve_glm_path(x, y, 3, np.array([0.1]), fit_intercept=True)
    peer = LogisticRegression(alpha=30, solver="newton-cg", tol=1e-13).fit(x, y)
    assert_allclose(coefficients[0], peer.coef_, atol=1e-8)
    assert_allclose(intercepts[0], peer.intercept_, atol=1e-8)


@pytest.mark.parametrize("p", [20, 39, 40, 70])
def test_a_long_ridge_path_agrees_with_scikit_learn(p):
    x, penalties = np.random.default_rng(1).normal(size=(40, p)), np.geomspace(1e-6, 100, 12)
    path = solve_ridge_path(x, Y[:40, None], penalties, fit_intercept=True)
    for coefficients, intercept, penalty in zip(*path, penalties, strict=True):
        peer = Ridge(penalty, solver="svd").fit(x, Y[:40])
        assert_allclose(np.append(coefficients, intercept), [*peer.coef_, peer.intercept_], 1e-6)


def test_a_softmax_fit_converges_where_float32_cannot_resolve_its_probabilities():
    rng, labels = np.random.default_rng(0), np.arange(90) % 7
    x = 3 * rng.normal(size=(7, 300))[labels] + rng.normal(size=(90, 300))
    taus = np.logspace(-2, -9, 8)
    coefficients, intercepts, iterations = solve_glm_path(
        x, labels, 7, taus, fit_intercept=True, tolerance=1e-3, max_iterations=30
    )
    assert ((x @ coefficients[-1].T + intercepts[-1]).argmax(1) == labels).all()
    assert iterations.max() < 30
