import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import rel_entr, softmax

from overparam import bias_variance


@pytest.mark.parametrize(("examples", "classes"), [(50, 5), (4000, 5), (300, 60)])
def test_plug_in_is_the_mean_divergence_from_the_geometric_mean(examples, classes):
    random = np.random.default_rng(0)
    logits, labels = (
        random.normal(size=(4, examples, classes)),
        random.integers(classes, size=examples),
    )
    p = softmax(logits, axis=2)
    centre = np.prod(p, axis=0) ** (1 / 4)
    centre /= centre.sum(axis=1, keepdims=True)
    result = bias_variance(logits, labels, correction=None)
    assert result.variance == pytest.approx(rel_entr(centre, p).sum(axis=2).mean(), rel=1e-12)
    assert result.bias == pytest.approx(
        -np.log(centre[np.arange(examples), labels]).mean(), rel=1e-12
    )


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(2, 5), st.sampled_from([1e-3, 1, 1e3]), st.sampled_from(["jackknife", None]))
def test_the_bias_is_the_centres_loss_and_the_variance_the_rest(models, scale, correction):
    random = np.random.default_rng(models)
    logits, labels = scale * random.normal(size=(models, 20, 3)), random.integers(3, size=20)
    expected = torch.nn.functional.cross_entropy(
        torch.tensor(logits).flatten(0, 1), torch.tensor(labels).repeat(models)
    )
    result = bias_variance(logits, labels, correction=correction)
    assert result.total == pytest.approx(expected.item(), rel=1e-13)

    def centre_loss(chosen):  # the mean of the logits is the centre, up to a constant
        mean = torch.tensor(chosen.mean(axis=0))
        return torch.nn.functional.cross_entropy(mean, torch.tensor(labels)).item()

    bias = centre_loss(logits)
    if correction:
        others = [centre_loss(np.delete(logits, model, axis=0)) for model in range(models)]
        bias = models * bias - (models - 1) * np.mean(others)
    assert result.bias == pytest.approx(bias, rel=1e-9)
    assert result.variance == pytest.approx(expected.item() - bias, rel=1e-6)


def test_confident_models_that_disagree():
    logits = np.array([[[0, 120]], [[120, 0]]], dtype=np.float32)
    result = bias_variance(logits, [0], correction=None)
    assert result.total == pytest.approx(60)
    assert result.bias == pytest.approx(np.log(2))


@pytest.mark.parametrize("models", [2, 3])
def test_jackknife_recovers_a_known_small_variance(models):
    # Logits z + σε have variance σ²(1 − Σp²)/2 to leading order, where p = softmax(z).
    random, sigma = np.random.default_rng(1), 0.2
    centre = random.normal(size=(20_000, 10))
    known = sigma**2 / 2 * (1 - (softmax(centre, axis=1) ** 2).sum(axis=1)).mean()
    logits = centre + sigma * random.normal(size=(models, *centre.shape))
    labels = centre.argmax(axis=1)
    assert bias_variance(logits, labels).variance == pytest.approx(known, rel=0.05)
    plug_in = bias_variance(logits, labels, correction=None).variance
    assert plug_in == pytest.approx(known * (models - 1) / models, rel=0.05)


def test_lists_and_tensors_give_the_same_result():
    logits = torch.randn(2, 6, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    labels = torch.tensor([0, 1, 2, 0, 1, 2])
    expected = bias_variance(logits.detach().double().numpy(), labels.numpy())
    assert bias_variance(logits, labels) == expected
    assert bias_variance(list(logits), labels[:, None].float()) == expected
    assert bias_variance(logits.tolist(), labels.tolist()) == expected


@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        (np.zeros((3, 2)), [0, 0, 0], "^logits"),
        (np.zeros((1, 2, 2)), [0, 0], "^logits"),
        (np.full((2, 1, 2), np.nan), [0], "logits must be finite"),
        (np.zeros((2, 2, 2)), [0], "^labels"),
        (np.zeros((2, 1, 2)), [2], "labels must be at most 1"),
        (np.zeros((2, 1, 2)), [-1], "labels must be at least 0"),
        (np.zeros((2, 1, 2)), [0.5], "^labels"),
    ],
)
def test_bad_input(logits, labels, message):
    with pytest.raises(ValueError, match=message):
        bias_variance(logits, labels)


def test_unknown_correction():
    with pytest.raises(ValueError, match="correction"):
        bias_variance(np.zeros((2, 1, 2)), [0], correction="bootstrap")
