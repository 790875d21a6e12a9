"""Training and test batches for a pack, created on the device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from overparam.experiment._training.hardware import Backend
from overparam.experiment.data import Images
from overparam.experiment.settings import Purpose, Settings


def draw_sample_indices(images: Images, settings: Settings, pair: int) -> np.ndarray:
    """Return a pair's two disjoint samples as indices (2, n). They serve every width and M."""
    order = settings.create_generator(Purpose.SPLIT, pair).permutation(len(images.train))
    return order[: 2 * settings.n].reshape(2, settings.n)


def draw_noisy_labels(images: Images, settings: Settings) -> np.ndarray:
    """Return the training labels, each redrawn uniformly with probability `label_noise`."""
    rng, size = settings.create_generator(Purpose.LABEL_NOISE), len(images.train)
    is_redrawn = rng.random(size) < settings.label_noise
    return np.where(is_redrawn, rng.integers(images.classes, size=size), images.train_labels)


def crop_and_flip(images: Tensor, top: Tensor, left: Tensor, flip: Tensor, pad: int) -> Tensor:
    """Pad (images, rows, columns, channels) with zeros, crop each at its own offset, and mirror."""
    size, rows, columns, _ = images.shape
    padded = functional.pad(images, (0, 0, pad, pad, pad, pad))
    windows = padded.unfold(1, rows, 1).unfold(2, columns, 1).movedim(3, 5)
    cropped = windows[torch.arange(size, device=images.device), top, left]
    return torch.where(flip.bool()[:, None, None, None], cropped.flip(2), cropped)


class Batches:
    """The two samples of each of `pairs`, in batches (batch, rows, columns, samples, channels)."""

    def __init__(self, images: Images, settings: Settings, pairs: list, backend: Backend) -> None:
        device, dtype = backend.device, backend.dtype
        self.settings, self.device, self.dtype = settings, device, dtype
        self.samples = [(pair, half) for pair in pairs for half in (0, 1)]
        indices = np.concatenate([draw_sample_indices(images, settings, pair) for pair in pairs])
        self.train = torch.as_tensor(images.train[indices], device=device)
        self.labels = torch.as_tensor(draw_noisy_labels(images, settings)[indices], device=device)
        self.test = torch.tensor(images.test, device=device)
        self.pad = min(images.train.shape[1:3]) // 8  # 4 pixels on CIFAR-10
        self.weight_dtype = torch.promote_types(dtype, torch.float32)
        # One value for each entry of a row of pixels, so that standardisation is vectorised.
        moments = np.tile([images.mean, images.std], images.train.shape[2])
        self.mean, self.std = torch.tensor(moments, dtype=self.weight_dtype, device=device)

    def _standardise_pixels(self, pixels: Tensor) -> Tensor:
        return ((pixels.flatten(-2) - self.mean) / self.std).to(self.dtype).view(pixels.shape)

    def _draw_epoch(self, epoch: int, pair: int, half: int) -> np.ndarray:
        """Return one sample's order, crop offsets and flips for an epoch, as (4, n)."""
        rng = self.settings.create_generator(Purpose.EPOCH, pair, half, epoch)
        order = rng.permutation(n := self.settings.n)
        offsets = rng.integers(2 * self.pad + 1, size=(2, n))
        return np.vstack([order, offsets, rng.integers(2, size=n)])

    def iterate_training(self, start_step: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield images and labels (batch, samples) for every step from `start_step` on."""
        start_epoch, start_batch = divmod(start_step, self.settings.steps_per_epoch)
        sample_indices = torch.arange(len(self.samples), device=self.device)
        for epoch in range(start_epoch, self.settings.epochs):
            draws = np.stack([self._draw_epoch(epoch, *sample) for sample in self.samples], axis=2)
            batches = torch.as_tensor(draws, device=self.device).split(self.settings.batch_size, 1)
            for indices, *transforms in batches[start_batch if epoch == start_epoch else 0 :]:
                pixels = self.train[sample_indices, indices]
                if self.settings.augment:
                    top, left, flip = (transform.flatten() for transform in transforms)
                    pixels = crop_and_flip(pixels.flatten(0, 1), top, left, flip, self.pad)
                    pixels = pixels.unflatten(0, indices.shape)
                labels = self.labels[sample_indices, indices]
                yield self._standardise_pixels(pixels).movedim(1, 3), labels

    def iterate_unaugmented(self) -> Iterator[Tensor]:
        """Yield each sample's training images once, in the order of `labels`."""
        for pixels in self.train.split(self.settings.batch_size, dim=1):
            yield self._standardise_pixels(pixels).movedim(0, 3)

    def iterate_test(self) -> Iterator[Tensor]:
        """Yield the test images, repeated for every sample."""
        for pixels in self.test.split(self.settings.batch_size):
            x = self._standardise_pixels(pixels)
            yield x.unsqueeze(3).expand(-1, -1, -1, len(self.samples), -1)
