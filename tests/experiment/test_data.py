from http.client import IncompleteRead
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torchvision.datasets import cifar

from overparam.experiment import data
from overparam.experiment._jobs.scheduler import SweepPlan


@pytest.mark.parametrize(
    ("pixels", "labels"),
    [
        (lambda x: x.tolist(), lambda y: y.tolist()),
        (lambda x: x.astype(np.float32), lambda y: y[:, None].astype(float)),
        (lambda x: torch.tensor(x).permute(0, 3, 1, 2), torch.tensor),
        (lambda x: list(torch.tensor(x)), lambda y: 10 * y - 1),
        (np.asfortranarray, lambda y: np.array(["ant", "bee", "cat", "dog"])[y]),
        (np.asarray, lambda y: np.array([b"ant", b"bee", b"cat", "dög".encode()])[y]),
        (np.asarray, lambda y: np.array(["ant", "bee", "cat", "dog"], object)[y, None]),
    ],
)
def test_arrays_as_people_have_them_are_the_same_data(images, pixels, labels):
    train, test = pixels(images.train), pixels(images.test)
    again = data.from_arrays(train, labels(images.train_labels), test, labels(images.test_labels))
    assert again.description == images.description


def test_the_scale_of_pixels_does_not_matter(images):
    scaled = data.from_arrays(
        images.train / 255, images.train_labels, images.test / 255, images.test_labels
    )
    np.testing.assert_allclose(
        (scaled.test - scaled.mean) / scaled.std,
        (images.test - images.mean) / images.std,
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": np.zeros((4, 64))}, "train must be numbers of shape"),
        ({"train": np.zeros((4, 3, 8, 3))}, "channels could come first or last"),
        ({"train": np.full((4, 8, 8), np.nan)}, "train must have a magnitude .* nan"),
        ({"train": [np.zeros((8, 8)), np.zeros((9, 8))]}, "train must be .* rectangular"),
        ({"test": np.zeros((2, 9, 8))}, "train has images of shape"),
        ({"train": np.full((4, 8, 8), 0.5), "test": np.full((2, 8, 8), 200)}, "different scales"),
        ({"train_labels": np.eye(4)}, "train_labels must have shape"),
        ({"train_labels": [0.5, 1, 1, 0]}, "train_labels must be classes"),
        ({"train_labels": [1, 1, 1, 1]}, "at least two classes"),
        ({"test_labels": [0, 7]}, "test_labels has a class that train_labels lacks: 7"),
    ],
)
def test_bad_arrays(change, message):
    good = {"train": np.zeros((4, 8, 8)), "test": np.zeros((2, 8, 8))}
    with pytest.raises(ValueError, match=message):
        data.from_arrays(**{**good, "train_labels": [0, 1, 0, 1], "test_labels": [0, 1], **change})


def test_a_sweep_takes_the_channel_axis_that_its_error_advises(tmp_path):
    arrays = (np.zeros((4, 3, 9, 4)), [0, 1, 0, 1]) * 2
    with pytest.raises(ValueError, match="pass channel_axis=1"):
        SweepPlan(tmp_path, data=arrays)
    assert SweepPlan(tmp_path, data=arrays, channel_axis=1).images.train.shape == (4, 9, 4, 3)


@pytest.mark.parametrize("error", [OSError("network is unreachable"), IncompleteRead(b"")])
def test_a_failed_download_says_where_to_put_cifar10(tmp_path, monkeypatch, error):
    monkeypatch.setattr(cifar, "download_and_extract_archive", Mock(side_effect=error))
    with pytest.raises(FileNotFoundError, match=r"Put cifar-10-python\.tar\.gz") as caught:
        data.load_cifar10(tmp_path)
    assert str(tmp_path) in str(caught.value)
