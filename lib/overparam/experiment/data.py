"""Labelled images: CIFAR-10, scikit-learn's digits, or the user's arrays."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPException
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from overparam._checks import as_choice, as_int, as_numpy

CIFAR_DIRECTORY = Path("~/.cache/overparam")
# Yang et al.'s constants, which they give on the scale where a pixel is at most 1.
CIFAR_MEAN, CIFAR_STD = 255 * np.array([(0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)])
MAX_CHANNELS = 4
MAGNITUDE_RANGE = (1e-30, 1e30)  # of the largest pixel, for standardisation in float32
MAX_SCALE_RATIO = 100  # between train and test; catches a division by 255 applied to only one


@dataclass(frozen=True, eq=False)
class Images:
    """A pool of training images and a test set, as (images, rows, columns, channels).

    Build one with `load_cifar10`, `load_digits` or `from_arrays`.
    """

    name: str
    train: NDArray
    train_labels: NDArray[np.int64]
    test: NDArray
    test_labels: NDArray[np.int64]
    mean: NDArray[np.float64]
    std: NDArray[np.float64]

    @cached_property
    def classes(self) -> int:
        return int(max(self.train_labels.max(), self.test_labels.max())) + 1

    @cached_property
    def description(self) -> dict[str, Any]:
        """The fields that identify the data in a record."""
        digest = hashlib.sha256()
        for array in (self.train, self.train_labels, self.test, self.test_labels):
            digest.update(np.ascontiguousarray(array).data)
        return {"data": self.name, "test_images": len(self.test), "digest": digest.hexdigest()[:16]}

    def standardise_pixels(self, pixels: NDArray) -> NDArray[np.float32]:
        """Return a subset of `train` or `test` as a network's input: (images, channels, …)."""
        return np.moveaxis((pixels - self.mean) / self.std, 3, 1).astype(np.float32, order="C")


def _get_max_abs(images: NDArray) -> float:
    return max(-float(images.min()), float(images.max()))


def _parse_pixels(name: str, values: ArrayLike, channel_axis: int | None) -> NDArray:
    images = as_numpy(name, values)
    if images.ndim not in (3, 4) or images.size == 0:
        raise ValueError(
            f"{name} must be numbers of shape (images, rows, columns), with or without a channel "
            f"axis, not {images.shape}"
        )
    if images.ndim == 3:
        images, channel_axis = images[..., None], 3
    candidate_axes = [axis for axis in (1, 3) if images.shape[axis] <= MAX_CHANNELS]
    if channel_axis is None and len(candidate_axes) != 1:
        raise ValueError(
            f"{name} has shape {images.shape}, so its channels could come first or last: "
            "pass channel_axis=1 or channel_axis=3"
        )
    images = np.moveaxis(images, channel_axis or candidate_axes[0], 3)
    if (max_abs := _get_max_abs(images)) and not MAGNITUDE_RANGE[0] < max_abs < MAGNITUDE_RANGE[1]:
        raise ValueError(f"{name} must have a magnitude in {MAGNITUDE_RANGE}, but has {max_abs:g}")
    is_uint8 = images.min() >= 0 and max_abs <= 255 and (images == images.astype(np.uint8)).all()
    return np.ascontiguousarray(images, dtype=np.uint8 if is_uint8 else np.float32)


def _parse_labels(name: str, values: ArrayLike, image_count: int) -> NDArray:
    entries = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
    if entries.size and all(isinstance(entry, str | bytes) for entry in entries.flat):
        labels = np.vectorize(os.fsdecode)(entries)
    else:
        labels = as_numpy(name, values)
    if labels.shape not in ((image_count,), (image_count, 1)):
        raise ValueError(f"{name} must have shape ({image_count},), not {labels.shape}")
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ValueError(f"{name} must be classes (integers or strings), not fractions or NaN")
    return labels.ravel()


def from_arrays(
    train: ArrayLike,
    train_labels: ArrayLike,
    test: ArrayLike,
    test_labels: ArrayLike,
    *,
    name: str = "own images",
    channel_axis: int | None = None,
) -> Images:
    """Return the user's images, on any scale. Each channel is standardised over `train`.

    Images are (images, rows, columns), or have channels on axis 1 or 3. Labels are integers or
    strings.

    >>> pixels = np.random.default_rng(0).random((12, 3, 8, 8))
    >>> images = from_arrays(pixels[:8], ["cat", "dog"] * 4, pixels[8:], ["dog"] * 4)
    >>> images.train.shape, images.classes
    ((8, 8, 8, 3), 2)
    """
    as_choice("channel_axis", channel_axis, (None, 1, 3, -1))
    pool = _parse_pixels("train", train, channel_axis)
    test = _parse_pixels("test", test, channel_axis)
    if pool.shape[1:] != test.shape[1:]:
        raise ValueError(f"train has images of shape {pool.shape[1:]}, test of {test.shape[1:]}")
    low, high = sorted(map(_get_max_abs, (pool, test)))
    if high > MAX_SCALE_RATIO * low:
        raise ValueError(f"train and test are on different scales, up to {low:g} and {high:g}")
    train_labels = _parse_labels("train_labels", train_labels, len(pool))
    test_labels = _parse_labels("test_labels", test_labels, len(test))
    classes, codes = np.unique(train_labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError("train_labels must hold at least two classes")
    if (unseen := test_labels[~np.isin(test_labels, classes)]).size:
        raise ValueError(f"test_labels has a class that train_labels lacks: {unseen[0]}")
    channels = np.moveaxis(pool, 3, 0)
    mean = np.array([channel.mean(dtype=np.float64) for channel in channels])
    std = np.array([channel.std(dtype=np.float64) for channel in channels])
    std[std < np.finfo(np.float32).tiny] = 1  # a constant channel
    return Images(str(name), pool, codes, test, np.searchsorted(classes, test_labels), mean, std)


def load_digits() -> Images:
    """Return scikit-learn's 8×8 digits, shuffled: 1,300 for training and 497 for testing."""
    from sklearn import datasets, utils

    digits = datasets.load_digits()
    x, y = utils.shuffle(digits.images, digits.target, random_state=0)
    return from_arrays(x[:1300], y[:1300], x[1300:], y[1300:], name="digits")


def _create_noise(test_images: int) -> Images:
    """Return noise of CIFAR-10's shape, to plan and time a sweep without a download."""
    noise = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    pixels, labels = np.broadcast_to(noise, (50_000, *noise.shape)), np.arange(50_000) % 10
    test = pixels[:test_images], labels[:test_images]
    images = Images("CIFAR-10", pixels, labels, *test, CIFAR_MEAN, CIFAR_STD)
    del images.description["digest"]  # so that it matches a directory of real records
    return images


def load_cifar10(directory: str | PathLike | None = None, *, test_images: int = 10_000) -> Images:
    """Return CIFAR-10 (Krizhevsky, 2009) with its first `test_images` test images.

    It is read from `directory`, by default `~/.cache/overparam`, and downloaded if it is not there.
    """
    from torchvision.datasets import CIFAR10

    test_images = as_int("test_images", test_images, at_most=10_000)
    root = Path(directory or CIFAR_DIRECTORY).expanduser()
    if root.name == CIFAR10.base_folder:
        root = root.parent
    try:
        train = CIFAR10(root, train=True, download=True)
    except (OSError, RuntimeError, HTTPException) as error:
        raise FileNotFoundError(
            f"{root} has no complete copy of CIFAR-10, and the download failed ({error}). Put "
            f"{CIFAR10.filename} from {CIFAR10.url}, or the unpacked {CIFAR10.base_folder}, "
            "there, or pass its directory as --data"
        ) from error
    test = CIFAR10(root, train=False)
    pool = np.ascontiguousarray(train.data), np.array(train.targets)
    subset = np.ascontiguousarray(test.data[:test_images]), np.array(test.targets[:test_images])
    return Images("CIFAR-10", *pool, *subset, CIFAR_MEAN, CIFAR_STD)


def load_images(data: Any, test_images: int | None, axis: int | None, dry_run: bool) -> Images:
    """Return the images for a sweep's `data`, with `axis` as their `channel_axis`.

    A directory or None means `test_images` of CIFAR-10, or the digits if that is None.
    """
    if isinstance(data, Images):
        return data
    if not isinstance(data, str | PathLike | None):
        if not isinstance(data, Sequence) or len(data) != 4:
            raise ValueError("data must be a directory or (train, train_labels, test, test_labels)")
        return from_arrays(*data, channel_axis=axis)
    if test_images is None:
        return load_digits()
    return _create_noise(test_images) if dry_run else load_cifar10(data, test_images=test_images)
