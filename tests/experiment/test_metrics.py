"""A record's scores, against their definitions."""

import numpy as np
import pytest
import torch

import overparam as op
from overparam.experiment import metrics
from overparam.experiment._training.batches import draw_noisy_labels, draw_sample_indices
from overparam.experiment._training.hardware import Backend
from overparam.experiment._training.networks import create_networks
from overparam.experiment._training.trainer import Job, Trainer
from overparam.experiment.settings import PairKey, Settings


def test_the_squared_error_is_split_and_disagreement_counted():
    pi = np.array([[[0.8, 0.2], [0.6, 0.4]], [[0.4, 0.6], [0.6, 0.4]]])
    actual = metrics.compute_test_scores(np.log(pi)[None], np.array([0, 1]))
    assert actual["probability_variance"] == pytest.approx((0.4**2 + 0) / 2)
    errors = [2 * 0.2**2, 2 * 0.6**2, 2 * 0.6**2, 2 * 0.6**2]
    assert actual["probability_bias"] == pytest.approx(np.mean(errors) - 0.08)
    assert (actual["disagreement"], actual["accuracy"]) == (0.5, 0.25)


def test_blocks_average_to_the_variance_and_give_its_standard_error():
    random, labels = np.random.default_rng(0), np.zeros(400, int)
    tests = random.normal(size=(100, 1, 2, 400, 3))
    blocks = np.array([metrics.compute_block_variances(logits, labels) for logits in tests])
    assert blocks[0].mean() == pytest.approx(
        metrics.compute_test_scores(tests[0], labels)["variance"]
    )
    error = np.sqrt(blocks.var(axis=1, ddof=1).mean() / metrics.BLOCK_COUNT)
    assert error == pytest.approx(blocks.mean(axis=1).std(), rel=0.25)


def test_replicates_separate_the_two_sources_of_variance():
    rng, labels = np.random.default_rng(0), np.zeros(20_000, int)
    from_sample = 0.1 * rng.normal(size=(1, 2, 20_000, 2))
    logits = from_sample + 0.2 * rng.normal(size=(3, 2, 20_000, 2))
    scores = metrics.compute_test_scores(logits, labels)
    # With two equally likely classes, logits of variance σ² have a variance of σ²/4 nats.
    expected = {
        "variance": 0.05,
        "same_sample_variance": 0.04,
        "ensemble_variance": 0.01 + 0.04 / 3,
    }
    assert {name: 4 * scores[name] for name in expected} == pytest.approx(expected, rel=0.05)
    single = metrics.compute_test_scores(logits[:1], labels)
    assert single["same_sample_variance"] is None
    assert single["plug_in_variance"] == pytest.approx(
        op.bias_variance(logits[0], labels, correction=None).variance
    )


def test_temperature_scaling_undoes_overconfidence():
    rng = np.random.default_rng(0)
    true_logits = 2 * rng.normal(size=(20_000, 4))
    labels = (true_logits + rng.gumbel(size=true_logits.shape)).argmax(axis=1)
    scores = metrics.compute_test_scores(np.array([[2 * true_logits, 4 * true_logits]]), labels)
    assert scores["temperature"] == pytest.approx(3, rel=0.03)
    true_risk = op.bias_variance([true_logits] * 2, labels).total
    assert scores["calibrated_risk"] == pytest.approx(true_risk, rel=1e-3)
    assert scores["calibrated_variance"] < 1e-6 < 0.01 < scores["variance"]


def test_no_image_is_scored_with_a_temperature_fitted_to_it():
    logits, labels = np.tile([1.0, 0.0], (40, 1)), np.zeros(40, int)
    labels[0:8:2], labels[1:16:2] = 1, 1  # 4 errors among the even images, 8 among the odd
    expected = np.tile([1 / np.log(12 / 8), 1 / np.log(16 / 4)], 20)
    assert metrics.cross_fit_temperatures(logits, labels) == pytest.approx(expected, rel=1e-4)


def test_training_accuracy_is_each_networks_own(images):
    settings = Settings(n=40, epochs=1, batch_size=16, label_noise=0.5)
    keys = [PairKey(2, 3, 2), PairKey(2, 1, 0)]
    backend = Backend(torch.device("cpu"), "float64")
    trainer = Trainer(images, settings, Job(keys, 4, 2), backend, None)
    pixels = torch.tensor((images.train - images.mean) / images.std).permute(0, 3, 1, 2)
    labels, expected = draw_noisy_labels(images, settings), []
    for key in keys:
        networks = create_networks(images, settings, key)
        for network, rows in zip(
            networks, draw_sample_indices(images, settings, key.pair), strict=True
        ):
            predicted_labels = network.double().eval()(pixels[rows]).argmax(dim=1).numpy()
            expected.append((predicted_labels == labels[rows]).mean())
    assert trainer.compute_train_accuracy().tolist() == expected
