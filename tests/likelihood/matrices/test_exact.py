"""The curvature matrices and their eigenvalues against a dense reference."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from torch import nn

import overparam as op
from likelihood import dense
from likelihood.dense import create_mlp, create_seeded, draw_inputs
from overparam import likelihood as lk

MODULES = {
    "linear": lambda: nn.Linear(4, 3),
    "one output": lambda: nn.Linear(4, 1),
    "mlp": lambda: create_mlp(outputs=3),
    "bare parameter": dense.Bare,
    "frozen": dense.create_partly_frozen_mlp,
    "tied": dense.create_tied_mlp,
    "repeated layer": dense.create_repeated_mlp,
    "weight used outside its layer": dense.Reused,
    "convolutional": dense.create_convnet,
    "recurrent": dense.Recurrent,
    "batch norm and dropout in training": dense.create_training_mlp,
    "parallel": lambda: op.Parallel(create_mlp(width=2) for _ in range(2)),
    "unlike branches": lambda: op.Parallel(
        create_mlp(width=2), create_mlp(width=2, activation=nn.Sigmoid)
    ),
}


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize("wrap", [lambda m: op.Regression(m, sigma=0.7), op.Classification])
def test_float32_modules_match_the_dense_reference(name, wrap):
    """Three samples are fewer than the parameters, and their copies are more."""
    model = wrap(create_seeded(MODULES[name]))
    data = lk.sample(model, draw_inputs(50), n=3)
    copies = [np.repeat(part, model.p, axis=0) for part in data]
    for kind, matrix in dense.compute_matrices(model, *data).items():
        assert_allclose(lk.curvature_matrix(model, data, kind=kind), matrix, atol=1e-11)
        for sample in [data] if kind == "hessian" else [data, copies]:
            spectrum = op.curvature(model, sample, kind=kind)
            assert_allclose(spectrum.eigenvalues, np.linalg.eigvalsh(matrix)[::-1], atol=1e-11)


def test_each_output_has_the_covariance_over_sigma_squared():
    x = draw_inputs(30) * [1, 2, 3, 4]
    model = op.Regression(nn.Linear(4, 3, bias=False), sigma=2.0)
    expected = np.kron(np.eye(3), x.T @ x / 30 / 4)
    assert_allclose(lk.curvature_matrix(model, x, kind="fisher"), expected, atol=1e-12)


def test_exact_fisher_of_a_distribution_counts_the_bias():
    model = op.Regression(nn.Linear(2, 2), sigma=2.0)
    matrix = lk.curvature_matrix(model, lk.Inputs.normal(2, variances=[4, 8]), kind="fisher")
    assert_allclose(matrix, np.diag([1, 2, 1, 2, 0.25, 0.25]))


def test_the_null_space_is_exactly_zero():
    model = op.Classification(create_seeded(nn.Linear, 4, 3))
    assert (op.curvature(model, draw_inputs(40), kind="fisher").eigenvalues == 0).sum() == 5


def test_far_more_parameters_than_samples_needs_no_square_matrix():
    x = draw_inputs(20, 499)
    module = create_seeded(nn.Linear, 499, 400), nn.Tanh(), create_seeded(nn.Linear, 400, 1)
    model = op.Regression(nn.Sequential(*module), sigma=1.0)  # F itself would take 320 GB
    values = op.curvature(model, x, kind="fisher").eigenvalues
    outputs = model.module.double()(torch.tensor(x)).detach()
    gradients = lk.scores(model, (x, outputs + 1))
    assert len(values) == 200_401
    assert not values[20:].any()
    assert_allclose(values[:20], np.linalg.eigvalsh(gradients @ gradients.T / 20)[::-1])


@pytest.mark.parametrize("n", [5, 90], ids=["gram", "square"])
def test_factored_layers_match_the_dense_reference(n):
    """Two layers are wide enough to stay factored, and the first is merged into a dense block."""
    layers = nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, 21), nn.Tanh(), nn.Linear(21, 6)
    model = op.Classification(nn.Sequential(*layers))
    model = model.at(draw_inputs(1, model.p)[0] / 3)
    x, y = lk.sample(model, draw_inputs(n), n=n)
    expected = dense.compute_matrices(model, x[:5], y[:5], hessian=False)["fisher"]
    x = np.tile(x[:5], (n // 5, 1))
    assert_allclose(lk.curvature_matrix(model, x, kind="fisher"), expected, atol=1e-12)
    values = op.curvature(model, x, kind="fisher").eigenvalues
    assert_allclose(values, np.linalg.eigvalsh(expected)[::-1], atol=1e-11)


@pytest.mark.parametrize("n", [150, 1200], ids=["gram", "square"])
def test_a_large_network_matches_its_scores(n):
    """With over 1,000 parameters, both Gram matrices are built from the layers, strip by strip."""
    model = op.Classification(create_seeded(create_mlp, 30, 30, 3))
    data = lk.sample(model, draw_inputs(2 * n, 30), n=n)
    expected = np.linalg.eigvalsh((scores := lk.scores(model, data)).T @ scores / n)[::-1]
    assert model.p > 1000
    assert_allclose(op.curvature(model, data, kind="empirical").eigenvalues, expected, atol=1e-12)


def test_oversized_matrix_error_names_estimate_spectrum():
    with pytest.raises(ValueError, match="estimate_spectrum"):
        lk.curvature_matrix(lk.linear(10**6).model, np.ones((1, 10**6)), kind="fisher")


def test_scores_match_finite_differences():
    model = op.Classification(create_seeded(create_mlp, outputs=3))
    data = lk.sample(model, draw_inputs(9), n=5)
    x, y = model.observations(data)
    steps = 1e-6 * torch.eye(model.p, dtype=torch.float64)
    sides = [[model.log_density(model.truth() + s * h, x, y) for h in steps] for s in (1, -1)]
    differences = (torch.stack(sides[0]) - torch.stack(sides[1])).T / 2e-6
    assert_allclose(lk.scores(model, data), differences, atol=1e-8)


def test_fisher_residual_is_the_second_derivative_of_the_density_over_it():
    model = op.Regression(create_seeded(create_mlp, 2, 2, 1), sigma=0.8)
    data = lk.sample(model, draw_inputs(5, 2), n=1)
    x, y = model.observations(data)

    def density(theta):
        return model.log_density(theta, x, y)[0].exp()

    w = torch.autograd.functional.hessian(density, model.truth()) / density(model.truth())
    assert_allclose(lk.fisher_residual(model, data), w, atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"noise": "sign"}, {"bound": 1.0}])
def test_fisher_is_the_covariance_of_the_score_under_every_noise(options):
    problem = lk.linear(2, sigma=2.0, **options)
    empirical = lk.curvature_matrix(problem.model, problem.sample(40_000), kind="empirical")
    assert_allclose(empirical, problem.fisher, atol=0.06 * problem.fisher.max())


def test_truncated_noise_is_sampled_as_such():
    problem = lk.linear(1, signal=0, sigma=2.0, bound=1.0)
    distribution = stats.truncnorm(-0.5, 0.5, scale=2)
    assert stats.kstest(problem.sample(5000)[1], distribution.cdf).pvalue > 1e-3
    assert problem.model.information == pytest.approx(distribution.var() / 4)


def test_labels_are_sampled_from_the_softmax():
    model = op.Classification(nn.Linear(1, 3, bias=False)).at(np.log([0.2, 0.5, 0.3]))
    assert_allclose(
        np.bincount(lk.sample(model, np.ones(1), n=20_000)[1]) / 2e4, [0.2, 0.5, 0.3], atol=0.015
    )


def test_a_custom_density():
    model = op.Likelihood(
        lambda theta, x, y: y * (x @ theta) - torch.exp(x @ theta),
        lambda theta, x, rng: rng.poisson(torch.exp(x @ theta)),
        theta=[0.5, -0.3],
    )
    x, y = lk.sample(model, lk.Inputs.truncated(2), n=200)
    exact = x.T * np.exp(x @ model.theta) @ x / 200
    assert_allclose(lk.curvature_matrix(model, (x, y), kind="hessian"), exact)
    assert_allclose(lk.curvature_matrix(model, (x, y), kind="fisher"), exact, atol=0.015)


@pytest.mark.parametrize("make", [lk.m1, lk.m2])
def test_the_exact_fisher_matrices_of_m1_and_m2(make):
    problem = make(3)
    x, y = problem.sample(60_000)
    empirical = lk.curvature_matrix(problem.model, (x, y), kind="empirical")
    assert_allclose(empirical, problem.fisher, atol=0.05 * problem.fisher.max())
    mean = x.sum(1) / 3**0.5 if make is lk.m1 else (x * np.exp(x / 3**0.5)).mean(1)
    assert 0.999 < abs(y - mean).max() < 1
