import numpy as np
import pytest
import torch
from torchvision.transforms import functional as transforms

from overparam.experiment import data
from overparam.experiment._training.batches import (
    Batches,
    crop_and_flip,
    draw_noisy_labels,
    draw_sample_indices,
)
from overparam.experiment._training.hardware import Backend
from overparam.experiment.settings import PRESETS, Settings


def create_batches(images, pairs=(0,), **settings):
    chosen = Settings(n=40, epochs=2, batch_size=16, **settings)
    return Batches(images, chosen, pairs, Backend(torch.device("cpu"), "float64"))


def test_a_pair_trains_on_disjoint_subsets_that_change_with_pair_and_seed(images):
    first = draw_sample_indices(images, Settings(n=40, epochs=1), 0)
    assert len(np.unique(first)) == 80
    assert not np.array_equal(first, draw_sample_indices(images, Settings(n=40, epochs=1), 1))
    assert not np.array_equal(
        first, draw_sample_indices(images, Settings(n=40, epochs=1, seed=1), 0)
    )


def test_each_epoch_shows_every_image_once_with_its_label(images):
    made = create_batches(images)
    steps = list(made.iterate_training())
    assert [len(y) for _, y in steps] == [16, 16, 8] * 2
    index = {image.tobytes(): row for row, image in enumerate(images.train)}
    for half, subset in enumerate(draw_sample_indices(images, made.settings, 0)):
        pixels = torch.cat([x[:, :, :, half] for x, _ in steps]).numpy() * images.std + images.mean
        rows = [index[image.tobytes()] for image in pixels.round().astype(np.uint8)]
        assert sorted(rows[:40]) == sorted(rows[40:]) == sorted(subset)
        assert rows[:40] != rows[40:]
        assert torch.cat([y[:, half] for _, y in steps]).tolist() == list(images.train_labels[rows])


def test_crop_and_flip_agree_with_torchvision(images):
    pixels = torch.tensor(images.train[:4])
    moves = torch.tensor([[0, 8, 4, 3], [0, 8, 4, 7], [0, 1, 1, 0]])
    moved = crop_and_flip(pixels, *moves, pad=4)
    for image, ours, (top, left, flip) in zip(pixels, moved, moves.T.tolist(), strict=True):
        theirs = transforms.crop(transforms.pad(image.permute(2, 0, 1), 4), top, left, 16, 12)
        assert torch.equal(ours.permute(2, 0, 1), transforms.hflip(theirs) if flip else theirs)


def test_augmentation_pads_by_four_black_pixels_before_standardising():
    pixels = np.random.default_rng(0).integers(1, 256, size=(80, 32, 32, 3))
    images = data.from_arrays(pixels, np.arange(80) % 2, pixels[:2], [0, 1])
    x = torch.cat([x for x, _ in create_batches(images, augment=True).iterate_training()]).numpy()
    black = np.isclose(x, -images.mean / images.std)
    assert set(black.all(axis=(2, 4)).sum(axis=1).ravel()) == {0, 1, 2, 3, 4}
    assert black[:, :4].all(axis=(1, 2, 4)).any()
    assert black[:, -4:].all(axis=(1, 2, 4)).any()


def test_label_noise_redraws_the_stated_fraction():
    labels = np.arange(20_000) % 4
    images = data.from_arrays(np.zeros((20_000, 1, 1)), labels, np.zeros((1, 1, 1)), [0])
    changed = draw_noisy_labels(images, Settings(n=2, epochs=1, label_noise=0.2)) != labels
    assert changed.mean() == pytest.approx(0.2 * 3 / 4, abs=0.01)


def test_the_papers_schedule_falls_after_200_and_400_epochs():
    paper = PRESETS["paper"].settings
    rates = [
        paper.get_learning_rate(196 * epoch + shift) for epoch in (200, 400) for shift in (-1, 0)
    ]
    assert rates == pytest.approx([0.1, 0.01, 0.01, 0.001])
