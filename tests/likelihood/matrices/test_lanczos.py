"""`estimate_spectrum` against the exact eigenvalues from `curvature`."""

from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn

import overparam as op
from likelihood import dense
from overparam.likelihood import Inputs, estimate_spectrum
from overparam.likelihood.matrices import lanczos

GAMMA, TAU = np.array([[0.2], [0.7], [2], [20]]), np.array([1e-4, 1e-3, 1e-2, 0.1, 1])


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def create_lstm():
    layers = nn.LSTM(1, 2, batch_first=True), nn.Linear(2, 2)
    return dense.Apply(lambda x, lstm, head: head(lstm(x[..., None])[0][:, -1]), *layers)


def compute_variance(spectrum, gamma=GAMMA, tau=TAU):
    magnitudes = op.Spectrum(abs(spectrum.eigenvalues), spectrum.weights, exact=True)
    return op.ridge_risk(magnitudes, gamma=gamma, tau=tau, signal=0).variance


def assert_matches_curvature(model, data, kind="fisher", rtol=0.05):
    estimate = estimate_spectrum(model, data, kind=kind)
    expected = compute_variance(op.curvature(model, data, kind=kind))
    np.testing.assert_allclose(compute_variance(estimate), expected, rtol=rtol)
    return estimate


@pytest.mark.parametrize("kind", ["fisher", "empirical", "hessian"])
def test_ridge_variance_is_within_five_percent(kind):
    inputs = 8 if kind == "hessian" else 24
    model = op.Classification(nn.Sequential(nn.Linear(inputs, 24), nn.Tanh(), nn.Linear(24, 4)))
    data = torch.randn(200, inputs), torch.randint(4, (200,))
    estimate = assert_matches_curvature(model, data, kind)
    assert (estimate.eigenvalues.min() < 0) == (kind == "hessian")


def test_parallel_resnet_uses_stored_statistics_and_is_left_unchanged():
    network, x = op.Parallel(op.resnet18(1), op.resnet18(1)), torch.randn(12, 3, 8, 8)
    network(3 * x + 1)
    state = {name: value.clone() for name, value in network.state_dict().items()}
    assert_matches_curvature(op.Classification(network), x)
    assert network.training
    torch.testing.assert_close(network.state_dict(), state, rtol=0, atol=0)


def test_eigenvalues_that_repeat_more_often_than_there_are_probes():
    model = op.Regression(nn.Linear(50, 20), sigma=1.0)
    assert_matches_curvature(model, torch.randn(4, 50))


def test_small_float64_model_is_exact():
    model = op.Regression(nn.Linear(20, 1).double(), sigma=0.5, bound=1.0)
    assert_matches_curvature(model, torch.randn(50, 20), rtol=1e-9)


def test_custom_density_samples_its_responses():
    model = op.Likelihood(
        lambda theta, x, y: y * (x @ theta) - torch.exp(x @ theta),
        lambda theta, x, rng: rng.poisson(torch.exp(x @ theta).cpu()),
        theta=[0.5, -0.5, 0.1],
    )
    assert_matches_curvature(model, Inputs.normal(3))


@pytest.mark.parametrize("kind", ["fisher", "hessian"])
@pytest.mark.parametrize(
    "create_module",
    [dense.Bare, dense.create_tied_mlp, dense.create_partly_frozen_mlp, create_lstm],
)
def test_unusual_modules(create_module, kind):
    data = torch.randn(6, 4), torch.arange(6) % 2
    assert_matches_curvature(op.Classification(create_module()), data, kind)


def test_zero_matrix():
    model = op.Regression(nn.Linear(40, 1, bias=False), sigma=1.0)
    assert not estimate_spectrum(model, torch.zeros(5, 40), kind="fisher").eigenvalues.any()


def test_two_probes_do_not_stop_where_both_rules_agree_by_chance():
    """On a power law, the two rules' variances cross long before either has converged."""
    eigenvalues = 300 * np.arange(1, 1501) ** -1.7
    scales = torch.tensor(eigenvalues).sqrt().float()
    model = op.Likelihood(
        lambda theta, x, y: -(scales * theta).square().sum().expand(len(x)) / 2, theta=[0] * 1500
    )
    grid = {"gamma": 2, "tau": 5e-4}
    estimate = estimate_spectrum(
        model, (None, [0.0]), kind="hessian", probes=2, tolerance=0.25, **grid
    )
    assert len(estimate.eigenvalues) < 300
    expected = compute_variance(op.Spectrum(eigenvalues), **grid)
    assert compute_variance(estimate, **grid) == pytest.approx(expected, rel=0.15)


def test_seed_selects_the_probes():
    model, x = op.Regression(nn.Linear(200, 1), sigma=1.0), torch.randn(400, 200)
    first, repeat, other = (
        estimate_spectrum(model, x, kind="fisher", gamma=1, tau=1, seed=seed) for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.weights, repeat.weights)
    assert not np.array_equal(first.weights, other.weights)


@pytest.mark.parametrize("grid", [{"gamma": [1, 2, 3]}, {"tau": [0.1, 1]}, {"gamma": 2, "tau": 1}])
def test_gamma_and_tau_can_each_be_given(grid):
    model, x = op.Regression(nn.Linear(100, 1), sigma=1.0), torch.randn(200, 100)
    actual = compute_variance(estimate_spectrum(model, x, kind="fisher", **grid), 2, 1)
    expected = compute_variance(op.curvature(model, x, kind="fisher"), 2, 1)
    assert actual == pytest.approx(expected, rel=0.05)


def test_failure_to_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(lanczos, "MAX_STEP_COUNT", 2)
    model = op.Regression(nn.Linear(200, 1), sigma=1.0)
    with pytest.raises(ValueError, match="tolerance"):
        estimate_spectrum(model, torch.randn(200, 200), kind="fisher")


@pytest.mark.parametrize(
    ("name", "value"),
    [("kind", "gauss"), ("probes", 1), ("tolerance", 0), ("tau", 0), ("gamma", -1), ("seed", -1)],
)
def test_invalid_argument_is_named(name, value):
    model = op.Regression(nn.Linear(2, 1), sigma=1.0)
    with pytest.raises(ValueError, match=name):
        estimate_spectrum(model, torch.randn(5, 2), **{"kind": "fisher", name: value})


def test_many_tiny_eigenvalues_of_a_float32_model_are_not_rounded_to_zero():
    """A fifth of the degrees of freedom come from eigenvalues at 1e-8 of the largest."""
    eigenvalues = torch.cat([0.5 ** torch.arange(8), torch.full((200_000,), 1e-8)])
    iteration = lanczos.iterate_lanczos(eigenvalues.mul, eigenvalues, 4, np.random.default_rng(0))
    nodes, counts, _ = next(islice(iteration, 2, None))
    estimate = op.Spectrum(abs(nodes), counts.mean(0), exact=True)
    expected = op.Spectrum(eigenvalues.double(), exact=True)
    actual, exact = (op.stieltjes(s, gamma=1000, tau=1e-3) for s in (estimate, expected))
    assert actual == pytest.approx(exact, rel=0.08)  # float32 resolves them to about 1e-9
