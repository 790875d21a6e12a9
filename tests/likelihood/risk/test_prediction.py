"""The predicted risk and the simulated one, against closed forms and each other."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import overparam as op
from likelihood.dense import create_mlp, create_seeded, draw_inputs
from overparam import likelihood as lk


def assert_close(simulated, predicted, slack):
    for part in ("total", "bias", "variance"):
        gap = abs(getattr(simulated, part) - getattr(predicted, part))
        assert np.all(gap < 4 * getattr(simulated, f"{part}_se") + slack * predicted.total), part


@pytest.mark.parametrize(("outputs", "bound"), [(1, np.inf), (3, np.inf), (2, 1.0)])
def test_prediction_is_exact_for_linear_regression(outputs, bound):
    model = op.Regression(create_seeded(nn.Linear, 60, outputs, bias=False), sigma=0.7, bound=bound)
    inputs = lk.Inputs.normal(60, variances=np.geomspace(0.2, 5, 60))
    settings = {"n": np.array([[30], [120]]), "tau": [0.1, 3.0]}
    predicted = op.predict_risk(model, inputs, **settings)
    assert_close(op.simulate_risk(model, inputs, **settings, repeats=60), predicted, 0.03)
    assert not predicted.nonlinearity.any()
    assert_allclose(predicted.distortion, 1)
    again = op.ridge_risk(
        predicted.spectrum, gamma=predicted.gamma, tau=settings["tau"], signal=predicted.signal
    )
    assert_allclose(predicted.scale * again.total, predicted.total)


@pytest.mark.parametrize("tau", [None, 7.0, [0.05, 0.3, 4.0]])
def test_best_tau_is_the_best_of_all_penalties_whichever_were_given(tau):
    problem = lk.linear(40, signal=2.0)
    result = op.predict_risk(problem.model, problem.inputs, n=[[20], [200]], tau=tau)
    assert_allclose(result.best_tau, [[1.0], [0.1]])  # γ/r²
    assert "linearised" in result._repr_markdown_()


def test_without_tau_the_risk_is_the_minimum_over_penalties():
    model, x = op.Classification(create_seeded(create_mlp, outputs=3)), draw_inputs(80)
    best = op.predict_risk(model, x, n=30, linearised=True)
    path = op.predict_risk(model, x, n=30, tau=np.geomspace(1e-4, 100, 400), linearised=True)
    assert best.total <= path.total.min() < 1.001 * best.total
    with pytest.raises(ValueError, match="tau"):
        op.predict_risk(lk.linear(4, signal=0).model, x[:, :1] * np.ones(4), n=30)


@pytest.mark.parametrize("count", [6, 80], ids=["gram", "square"])
@pytest.mark.parametrize("wrap", [partial(op.Regression, sigma=0.5), op.Classification])
def test_the_signal_is_theta_projected_on_the_eigenvectors(count, wrap):
    model, x = (
        wrap(create_seeded(create_mlp, outputs=3), penalise_intercept=True),
        draw_inputs(count),
    )
    rank = 3 if isinstance(model, op.Regression) else 2
    values, vectors = np.linalg.eigh(lk.curvature_matrix(model, x, kind="fisher"))
    options = {"gamma": model.p / 10 / rank, "tau": 0.1, "signal": (model.theta @ vectors) ** 2}
    expected = op.ridge_risk(op.Spectrum(values), **options)
    result = op.predict_risk(model, x, n=10, tau=0.1, linearised=True)
    assert result.bias == pytest.approx(expected.bias)
    assert result.variance == pytest.approx(rank * expected.variance)
    assert result.signal.sum() * rank == pytest.approx(model.theta @ model.theta)


@pytest.mark.parametrize("wrap", [lambda m: op.Regression(m, sigma=0.5), op.Classification])
def test_prediction_matches_the_linearised_simulation(wrap):
    model, x = wrap(create_seeded(create_mlp, 6, 5, 3)), draw_inputs(400, 6)
    settings = {"n": 80, "tau": [0.02, 0.5]}
    simulated = op.simulate_risk(model, x, **settings, linearised=True, repeats=30)
    assert_close(simulated, op.predict_risk(model, x, **settings, linearised=True), 0.08)


def test_nonlinearity_grows_with_the_networks_curvature():
    result = []
    for alpha in (0.01, 0.1):
        problem = lk.teacher_student(4, alpha=alpha)
        result.append(
            op.predict_risk(problem.model, problem.inputs, n=60, tau=0.05, linearised=True)
        )
    assert result[1].nonlinearity / result[0].nonlinearity == pytest.approx(10, rel=0.2)
    assert result[0].distortion == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("count", [6, 80], ids=["gram", "square"])
def test_nonlinearity_does_not_depend_on_the_eigensolver_or_its_signs(count, monkeypatch):
    model, eigh = op.Regression(create_seeded(create_mlp, outputs=3), sigma=0.5), torch.linalg.eigh
    before = op.predict_risk(model, draw_inputs(count), n=20, linearised=True)
    monkeypatch.setattr(torch.linalg, "eigh", lambda a: (eigh(a)[0], -eigh(a)[1]))
    after = op.predict_risk(model, draw_inputs(count), n=20, linearised=True)
    assert after.nonlinearity == pytest.approx(before.nonlinearity, rel=1e-9)
    assert after.distortion == pytest.approx(before.distortion, rel=1e-9)
    assert after.movement == pytest.approx(before.movement, rel=1e-9)


def test_a_large_network_has_the_same_prediction_on_few_samples_and_on_their_copies():
    """With over 1,000 parameters, the samples use BBᵀ and their copies BᵀB."""
    model, x = op.Regression(create_seeded(create_mlp, 30, 30, 3), sigma=0.5), draw_inputs(50, 30)
    few, copies = (
        op.predict_risk(model, np.tile(x, (count, 1)), n=20, linearised=True) for count in (1, 8)
    )
    for name in ("bias", "variance", "best_tau", "nonlinearity", "distortion"):
        assert getattr(few, name) == pytest.approx(getattr(copies, name)), name


def test_a_nearly_linear_network_has_the_predicted_risk_when_refitted():
    problem = lk.teacher_student(5, alpha=0.05)
    simulated = op.simulate_risk(problem.model, problem.inputs, n=90, tau=0.1, repeats=12)
    assert (simulated.measure, simulated.start) == ("function", "the true parameter")
    assert_close(simulated, op.predict_risk(problem.model, problem.inputs, n=90, tau=0.1), 0.05)


def test_many_copies_of_a_few_samples_fall_in_both_halves():
    x = np.repeat(np.eye(3), 400, axis=0)
    assert op.predict_risk(lk.linear(3).model, x, n=30, tau=0.1).movement < 0.02
