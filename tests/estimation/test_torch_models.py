"""`estimate_risk` with torch's data and models, and a named fit as a torch model."""

import copy
import pickle

import numpy as np
import pytest
import torch
from sklearn import datasets
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import overparam as op
from estimation.helpers import CASES, create_data, create_peer, predict_with


def test_tensors_and_loaders_give_the_same_result_as_arrays():
    x, y = create_data("logistic", 60, 3)
    expected, state = op.estimate_risk("logistic", (x, y)), torch.get_rng_state()
    tensors = torch.tensor(x, requires_grad=True), torch.tensor(y)
    for data in (tensors, DataLoader(TensorDataset(*tensors), 7, shuffle=True)):
        result = op.estimate_risk("logistic", data)
        assert result.predict(tensors[0]) == pytest.approx(expected.predict(x))
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(("name", "class_count"), CASES)
def test_a_named_fit_is_the_minimiser_for_its_model(name, class_count):
    data = create_data(name, 60, 5, class_count=class_count)
    model = op.estimate_risk(name, data, tau=0.1).model
    tau = 0.1 / getattr(model, "sigma", 1) ** 2
    assert op.fit(model, data, tau=tau).theta == pytest.approx(model.theta, abs=1e-5)


def test_the_model_carries_the_estimated_noise_and_takes_raw_units():
    x, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    result = op.estimate_risk("linear", (x, y), standardise=True)
    assert result.model.sigma == pytest.approx(54.2, rel=0.01)
    outputs = result.model.module(torch.tensor(x)).detach().numpy()
    assert outputs[:, 0] == pytest.approx(result.predict(x))


@pytest.mark.parametrize(
    ("output_count", "name"),
    [(1, "linear"), (2, "linear"), (1, "logistic"), (3, "logistic"), (2, "poisson")],
)
def test_weight_decay_makes_the_fit_stationary_for_torch(output_count, name):
    x, y = create_data(name, 50, 4, class_count=max(output_count, 2))
    y = np.column_stack([y, y[::-1]]) if output_count == 2 else y
    result = op.estimate_risk(name, (x, y), tau=0.2)
    theta = torch.tensor(result.model.theta, requires_grad=True)
    weights, x, y = theta[:-output_count], torch.tensor(x), torch.tensor(y)
    eta = (x @ weights.view(output_count, 4).T + theta[-output_count:]).squeeze(1)
    loss = {"linear": nn.MSELoss, "logistic": nn.BCEWithLogitsLoss, "poisson": nn.PoissonNLLLoss}
    value = nn.CrossEntropyLoss()(eta, y) if output_count == 3 else loss[name]()(eta, y.double())
    (value + result.weight_decay / 2 * weights @ weights).backward()
    assert theta.grad.abs().max() < 1e-7


@pytest.mark.parametrize("penalise_intercept", [False, True])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("logit_count", [0, 1, 2, 3])
def test_a_linear_module_is_fitted_as_fit_does(logit_count, bias, penalise_intercept):
    name = "logistic" if logit_count else "linear"
    x, y = create_data(name, 50, 4, class_count=max(logit_count, 2))
    layer, options = (
        nn.Linear(4, logit_count or 1, bias),
        {"penalise_intercept": penalise_intercept},
    )
    model = (
        op.Classification(layer, **options)
        if logit_count
        else op.Regression(layer, sigma=3, **options)
    )
    original = copy.deepcopy(layer)
    result = op.estimate_risk(model, (x, y), tau=0.05)
    assert "leave-one-out" in result.method
    assert layer.weight.equal(original.weight)
    assert result.model.theta == pytest.approx(op.fit(model, (x, y), tau=0.05).theta, abs=1e-6)
    assert result.predict(x).shape == ((50, max(logit_count, 2)) if logit_count else (50,))
    if bias and not penalise_intercept:
        expected = predict_with(create_peer(name, result.alpha).fit(x, y), x)
        assert result.predict(x) == pytest.approx(expected, rel=1e-6)


def test_a_network_is_refitted_and_cannot_profit_from_having_seen_the_data():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (1080, 1))
    y = np.sin(2 * x[:, 0]) + 0.3 * rng.normal(size=1080)
    network = nn.Sequential(nn.Linear(1, 3), nn.Tanh(), nn.Linear(3, 1))
    data = x[:80], y[:80]
    result = op.estimate_risk(op.Regression(network, sigma=1), data)
    held_out_loss = np.mean((result.predict(x[80:]) - y[80:]) ** 2)
    assert result.method == "refitted on 5 folds"
    assert held_out_loss < 0.13
    assert abs(result.loss - held_out_loss) < 3 * result.loss_se
    repeated = op.estimate_risk(result.model, data, tau=result.best_tau)
    assert repeated.loss == pytest.approx(result.loss)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_result_for_a_network_can_be_pickled(is_frozen):
    x, y = create_data("logistic", 30, 2)
    network = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2))
    network[0].requires_grad_(not is_frozen)
    result = op.estimate_risk(op.Classification(network), (x, y), tau=0.1)
    restored = pickle.loads(pickle.dumps(result))
    assert np.array_equal(restored.predict(x), result.predict(x))
    assert np.array_equal(restored.model.theta, result.model.theta)
    assert pickle.loads(pickle.dumps(result)).loss == result.loss  # now with its cached model


def test_a_likelihood_agrees_with_the_named_model():
    data = create_data("poisson", 100, 3)
    expected = op.estimate_risk("poisson", data)
    result = op.estimate_risk(expected.model.at(np.zeros(4)), data, tau=expected.best_tau)
    assert result.loss == pytest.approx(expected.loss, rel=0.03)
    assert result.model.theta == pytest.approx(expected.model.theta, abs=1e-4)
    assert result.loo_predictions is None


def test_a_head_on_frozen_layers_is_a_logistic_regression():
    x, y = create_data("logistic", 60, 4, class_count=3)
    network = nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, 3)).double()
    features = network[:2].requires_grad_(False)(torch.tensor(x - 3))
    result = op.estimate_risk(op.Classification(network), (x - 3, y), tau=0.1)
    expected = op.estimate_risk("logistic", (features, y), tau=0.1)
    assert result.loss == pytest.approx(expected.loss)
    probabilities = result.model.module(torch.tensor(x - 3)).softmax(1).detach().numpy()
    assert probabilities == pytest.approx(expected.predict(features))
    assert result.predict(x - 3) == pytest.approx(probabilities)


def test_a_classifier_of_tokens():
    (x, y), model = create_data("logistic", 60, 3), op.Classification(nn.Linear(3, 2))
    result = op.estimate_risk(model, (x.reshape(20, 3, 3), y.reshape(20, 3)), tau=0.3)
    flat = op.estimate_risk(model, (x, y), tau=0.1)
    probabilities = result.predict(x.reshape(20, 3, 3)).reshape(60, 2)
    assert probabilities == pytest.approx(flat.predict(x), rel=1e-4)
    assert result.weight_decay == pytest.approx(flat.weight_decay)
    assert result.loss == pytest.approx(3 * flat.loss, rel=0.2)


def test_what_a_torch_model_cannot_do_is_named():
    data, network = create_data("linear", 20, 2), nn.Sequential(nn.Linear(2, 1), nn.Tanh())
    with pytest.raises(ValueError, match="Regression"):
        op.estimate_risk(network, data)
    for options in ({"standardise": True}, {"sample_weight": np.arange(20)}):
        with pytest.raises(ValueError, match=next(iter(options))):
            op.estimate_risk(op.Regression(network, sigma=1), data, **options)
