"""Modules for which torch alone would be silently wrong, or would raise an obscure error."""

import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.checkpoint import checkpoint

import overparam as op
from likelihood.dense import Apply, create_mlp, create_seeded, draw_inputs
from overparam import likelihood as lk


def create_model_and_data(module):
    model = op.Regression(module, sigma=1.0, bound=1.0)
    return model, lk.sample(model, draw_inputs(30), n=30)


@pytest.mark.parametrize("n", [3, 30], ids=["gram", "square"])
@pytest.mark.parametrize(
    "call",
    [
        lambda model, data: op.curvature(model, data, kind="fisher"),
        lambda model, data: op.fit(model, data, tau=0.1),
        lambda model, data: op.predict_risk(model, data, n=20, tau=0.1, linearised=True),
        lambda model, data: op.simulate_risk(model, data, n=2, tau=0.1, repeats=2),
    ],
)
def test_inference_mode_raises(call, n):
    model, (x, y) = create_model_and_data(create_seeded(create_mlp))
    with torch.inference_mode(), pytest.raises(ValueError, match="inference_mode"):
        call(model, (x[:n], y[:n]))


def test_data_made_in_inference_mode_is_ordinary_data():
    model, (x, y) = create_model_and_data(create_seeded(create_mlp))
    with torch.inference_mode():
        inference_data = torch.as_tensor(x).clone(), torch.as_tensor(y).clone()
    assert_allclose(
        op.fit(model, inference_data, tau=0.1).theta, op.fit(model, (x, y), tau=0.1).theta
    )


@pytest.mark.parametrize("last", [torch.sigmoid, lambda u: u.sigmoid().squeeze(-1)])
def test_a_sigmoid_inside_forward_is_not_read_as_logits(last):
    model = op.Classification(nn.Sequential(nn.Linear(4, 1), Apply(last)))
    with torch.no_grad(), pytest.raises(ValueError, match=r"module.*logits"):
        op.curvature(model, (draw_inputs(8), [0, 1] * 4), kind="fisher")


def test_attention_can_be_fitted():
    def create_attention():
        block = nn.TransformerEncoderLayer(2, 1, 2, activation="gelu", batch_first=True)
        return nn.Sequential(
            nn.Linear(4, 6), nn.Unflatten(1, (3, 2)), block, nn.Flatten(), nn.Linear(6, 1)
        )

    assert op.fit(*create_model_and_data(create_seeded(create_attention)), tau=1.0).stationary


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_raises(reentrant):
    inner = Apply(lambda x, part: checkpoint(part, x, use_reentrant=reentrant), create_mlp())
    with pytest.raises(ValueError, match=r"module .*checkpoint"):
        create_model_and_data(nn.Sequential(nn.Linear(4, 4), inner))


def test_a_layer_with_no_second_derivative_is_named():
    model, data = create_model_and_data(
        create_seeded(lambda: create_mlp(activation=nn.Hardsigmoid))
    )
    with pytest.raises(RuntimeError, match="hardsigmoid"):
        op.curvature(model, data, kind="hessian")


@pytest.mark.parametrize(
    "layer", [nn.LayerNorm(4, elementwise_affine=False), nn.InstanceNorm1d(1, affine=True)]
)
def test_normalisation_has_the_third_derivative_of_its_formula(layer):
    def normalise_features(u):
        return (u - u.mean(2, True)) / (u.var(2, correction=0, keepdim=True) + 1e-5).sqrt()

    def compute_beta2(norm):
        first, last = create_seeded(lambda: (nn.Linear(4, 4), nn.Linear(4, 1)))
        module = nn.Sequential(first, nn.Unflatten(1, (1, 4)), norm, nn.Flatten(), last)
        return op.check_assumptions(*create_model_and_data(module), points=2).beta2.value

    expected = compute_beta2(Apply(normalise_features))
    assert compute_beta2(layer.requires_grad_(False)) == pytest.approx(expected, rel=1e-6)
