"""Common kinds of modules and data, which must be accepted and must not be modified."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.data import DataLoader

import overparam as op
from likelihood import dense
from likelihood.dense import Apply, create_mlp, create_seeded, draw_inputs
from overparam import likelihood as lk
from overparam.likelihood._inputs.tensors import get_working_device

X, Y, LABELS = draw_inputs(12), draw_inputs(12, 1, seed=1)[:, 0], np.arange(12) % 2
TOKENS = np.random.default_rng(0).integers(5, size=(12, 3))
CALLS = {
    "curvature": lambda *arguments: op.curvature(*arguments, kind="empirical").eigenvalues,
    "fit": lambda *arguments: op.fit(*arguments, tau=0.5).theta,
    "terms": lambda *arguments: op.error_terms(*arguments, tau=0.5).V1,
    "check": lambda *arguments: op.check_assumptions(*arguments, points=1).lambda_max.value,
    "predict": lambda *arguments: op.predict_risk(*arguments, n=9, tau=1, linearised=True).total,
    "simulate": lambda *arguments: op.simulate_risk(*arguments, n=6, tau=1, repeats=2).total,
}


def create_regression(module):
    return op.Regression(module, sigma=1.0)


def compute_density_in_place(theta, x, y):
    return -((y.mul_(2) - x.neg_() @ theta) ** 2)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "model",
    [
        create_regression(nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 1))),
        create_regression(Apply(lambda x, layer: layer(x.mul_(2)).tanh(), nn.Linear(4, 1))),
        create_regression(Apply(lambda x, layer: layer(x.mul_(2)), nn.Linear(4, 1))),
        op.Likelihood(
            compute_density_in_place,
            lambda t, x, rng: rng.normal((x.neg_() @ t).numpy()),
            theta=X[0],
        ),
    ],
    ids=["perceptron", "module", "frozen backbone", "density"],
)
def test_no_call_changes_its_arguments(call, model):
    data, theta = (X.copy(), torch.tensor(Y)), model.theta
    if call != "predict" or hasattr(model, "module"):
        CALLS[call](model, data)
    for after, before in zip((*data, model.theta), (X, Y, theta), strict=True):
        assert_array_equal(after, before)


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize(
    "options", [{"scale_grad_by_freq": True}, {"sparse": True}, {"max_norm": 1}]
)
def test_embeddings_have_the_derivatives_of_their_function(layer, options):
    module = create_seeded(
        lambda: nn.Sequential(layer(5, 2, **options), nn.Flatten(), nn.LazyLinear(1))
    )
    copy.copy(module)(torch.tensor(TOKENS))
    module[0].weight.data *= 1.5
    model, derivatives = create_regression(module), []
    for step in 1e-6 * np.eye(model.p):
        sides = [model.at(model.theta + s).module(torch.tensor(TOKENS)) for s in (step, -step)]
        derivatives.append((sides[0] - sides[1]).detach().numpy()[:, 0] / 2e-6)
    before, expected = (
        model.theta,
        np.linalg.eigvalsh(np.inner(derivatives, derivatives) / 12)[::-1],
    )
    assert_allclose(op.curvature(model, TOKENS, kind="fisher").eigenvalues, expected, atol=1e-7)
    assert_array_equal(model.theta, before)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_padded_bag_matches_torch(mode):
    bag = create_seeded(nn.EmbeddingBag, 5, 1, mode=mode, padding_idx=0).double()
    x = np.r_[TOKENS, [[0, 0, 0]]]
    y = bag(torch.tensor(x)).detach()
    assert abs(lk.scores(create_regression(bag), (x, y))).max() < 1e-15
    assert lk.scores(create_regression(bag), (x, y + 1)).any()


def test_an_lstm_that_creates_its_initial_state():
    def call_with_state(x, cell, head):
        state = torch.zeros(1, len(x), 2), torch.zeros(1, len(x), 2)
        return head(cell(x[..., None], state)[0][:, -1])

    parts = create_seeded(lambda: (nn.LSTM(1, 2, batch_first=True), nn.Linear(2, 1)))
    implicit = Apply(lambda x, cell, head: head(cell(x[..., None])[0][:, -1]), *parts)
    result = CALLS["curvature"](create_regression(Apply(call_with_state, *parts)), (X, Y))
    assert_allclose(result, CALLS["curvature"](create_regression(implicit), (X, Y)))
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("keys", [("x", "y"), ("pixel_values", "labels")])
def test_dictionaries_and_their_batches(keys):
    model = create_regression(create_seeded(create_mlp, 4, 2, 1))
    items = [
        dict(zip(keys, row, strict=True)) | {"file": "a.png"} for row in zip(X, Y, strict=True)
    ]
    for data in (DataLoader(items, batch_size=5), dict(zip(keys, (X, Y), strict=True))):
        assert_allclose(CALLS["fit"](model, data), CALLS["fit"](model, (X, Y)))


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 2)

    def forward(self, input_ids, attention_mask):
        return {"logits": (self.table(input_ids) * attention_mask[..., None]).sum(1)}


def test_several_inputs_go_to_the_arguments_that_name_them():
    module, inputs = create_seeded(Masked), {"attention_mask": TOKENS > 0, "input_ids": TOKENS}
    plain = Apply(lambda x, inner: inner(x, x > 0)["logits"], module)
    data = inputs | {"index": np.arange(12), "labels": LABELS}
    result = CALLS["fit"](op.Classification(module), data)
    assert_allclose(result, CALLS["fit"](op.Classification(plain), (TOKENS, LABELS)), atol=1e-9)
    with pytest.raises(ValueError, match=r"data.*module"):
        CALLS["fit"](op.Classification(plain), data)


@pytest.mark.parametrize("logits", [1, 3])
def test_logits_for_each_token_match_one_sample_per_token(logits):
    model, x = op.Classification(create_seeded(create_mlp, 2, 2, logits)), X.reshape(12, 2, 2)
    y = np.arange(24).reshape(12, 2) % max(2, logits)
    flat = x.reshape(24, 2), y.ravel()
    for kind in ("fisher", "hessian"):
        expected = 2 * lk.curvature_matrix(model, flat, kind=kind)
        assert_allclose(lk.curvature_matrix(model, (x, y), kind=kind), expected, atol=1e-12)
    assert_allclose(
        op.fit(model, (x, y), tau=0.2).theta, op.fit(model, flat, tau=0.1).theta, atol=1e-7
    )
    assert lk.sample(model, x, n=5)[1].shape == (5, 2)
    assert all(np.isfinite(call(model, (x, y))).all() for call in CALLS.values())


@pytest.mark.parametrize(
    "y",
    [
        LABELS + 1,
        2.0 * LABELS - 1,
        LABELS > 0,
        np.array(["cat", "dog"])[LABELS],
        ["cat", "dog"] * 6,
        pd.Series(["cat", "dog"] * 6, dtype="category"),
    ],
)
@pytest.mark.parametrize("logits", [1, 2])
def test_labels_map_to_the_logits_in_sorted_order(y, logits):
    model = op.Classification(nn.Linear(4, logits))
    expected = CALLS["fit"](model, (X, LABELS))
    assert_array_equal(CALLS["fit"](model, (X, y)), expected)
    loader = DataLoader(list(zip(X, np.asarray(y).tolist(), strict=True)), batch_size=5)
    assert_array_equal(CALLS["fit"](model, loader), expected)


def test_mps_uses_the_cpu_for_float64():
    assert [get_working_device(torch.device(name)).type for name in ("mps", "cuda")] == [
        "cpu",
        "cuda",
    ]


class CountingLinear(nn.Linear):
    sample_count = 0

    def forward(self, x):
        CountingLinear.sample_count += len(x)
        return super().forward(x).tanh()


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("nested", [False, True])
def test_frozen_layers_run_once(call, nested):
    backbone, head = (
        create_seeded(CountingLinear, 4, 3).requires_grad_(False).double(),
        create_seeded(nn.Linear, 3, 2),
    )
    module = (
        Apply(lambda x, a, b: b(a(x)), backbone, head) if nested else nn.Sequential(backbone, head)
    )
    x, y = draw_inputs(200), np.arange(200) % 2
    expected = CALLS[call](op.Classification(head), (backbone(torch.tensor(x)), y))
    CountingLinear.sample_count = 0
    assert_allclose(CALLS[call](op.Classification(module), (x, y)), expected, atol=1e-12)
    assert CountingLinear.sample_count < 230


@pytest.mark.parametrize("after", [torch.relu, lambda u: u.clamp(-50, 50), lambda u: u.flip(1)])
def test_a_head_is_not_split_from_what_follows_it(after):
    module = create_seeded(lambda: Apply(lambda x, layer: after(layer(x) + 1), nn.Linear(4, 2)))
    x, y = np.r_[np.zeros((4, 4)), 100 * X], np.zeros((16, 2))
    expected = dense.compute_matrices(create_regression(module), x, y, hessian=False)["empirical"]
    assert_allclose(
        lk.curvature_matrix(create_regression(module), (x, y), kind="empirical"), expected
    )


@pytest.mark.parametrize(
    "create_module",
    [
        create_mlp,
        dense.Bare,
        dense.create_training_mlp,
        lambda: op.Parallel(create_mlp(width=1), create_mlp(width=1)),
    ],
)
def test_log_density_can_be_differentiated_with_torch_func(create_module):
    model, data = op.Classification(create_seeded(create_module)), (X, LABELS)
    x, y = model.observations(data)
    hessian = torch.func.jacrev(torch.func.grad(lambda t: -model.log_density(t, x, y).mean()))
    expected = lk.curvature_matrix(model, data, kind="hessian")
    assert_allclose(hessian(model.truth()), expected, atol=1e-12)


def test_an_estimate_for_a_module_can_be_pickled():
    result = op.estimate_risk(create_regression(nn.Linear(4, 1)), (X, Y))
    assert_array_equal(pickle.loads(pickle.dumps(result)).predict(X), result.predict(X))
