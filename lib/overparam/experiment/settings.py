"""The settings, random streams, presets and grid of a sweep."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import islice, product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from overparam._checks import as_array, as_choice, as_float, as_int

MAX_WIDTH = 512
MAX_BRANCHES = 1024
MAX_PAIRS = 1000
MAX_REPLICATES = 100
MAX_GRID_SIZE = 100_000
PRIOR_PRECISION = 12.5  # nτ in the paper
# Just above the `cpu` preset's 12.5/2560. At 12.5/24, SGD leaves a network at chance accuracy.
MAX_DEFAULT_WEIGHT_DECAY = 5e-3
MAX_NARROW_WIDTH = 16  # the widths up to here contain the peak, and the wider ones most of the cost
PRECISIONS = ("auto", "float32", "bfloat16")


class Purpose(IntEnum):
    """The first key of a random stream."""

    SPLIT = 0
    LABEL_NOISE = 1
    EPOCH = 2
    WEIGHTS = 3
    DROPOUT = 4


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The training settings that all records of one output directory share.

    Each sample of `n` images is trained `replicates` times, from different initial weights. A
    fraction `label_noise` of the labels is redrawn uniformly.
    """

    n: int
    epochs: int
    augment: bool = False
    label_noise: float = 0.0
    batch_size: int = 128
    learning_rate: float = 0.1
    momentum: float = 0.9
    weight_decay: float = 5e-4
    precision: str = "auto"
    seed: int = 0
    replicates: int = 1

    def __post_init__(self) -> None:
        values = vars(self)  # the instance is frozen, so converted values are stored directly
        for name, minimum in {"n": 2, "epochs": 1, "batch_size": 2, "seed": 0}.items():
            values[name] = as_int(name, values[name], at_least=minimum)
        values["replicates"] = as_int("replicates", self.replicates, at_most=MAX_REPLICATES)
        maxima = {"label_noise": 1, "learning_rate": None, "momentum": 1, "weight_decay": None}
        for name, maximum in maxima.items():
            values[name] = as_float(name, values[name], at_least=0, at_most=maximum)
        values["augment"] = bool(as_choice("augment", self.augment))
        as_choice("precision", self.precision, PRECISIONS)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.n // self.batch_size)

    @property
    def step_count(self) -> int:
        return self.epochs * self.steps_per_epoch

    @property
    def networks_per_pair(self) -> int:
        """Network i of a pair is replicate i // 2 on sample i % 2."""
        return 2 * self.replicates

    def get_learning_rate(self, step: int) -> float:
        """Return the rate at a zero-based step. It falls tenfold at 40% and 80% of the steps."""
        return self.learning_rate * 0.1 ** min(2, 5 * step // (2 * self.step_count))

    def create_generator(self, purpose: Purpose, *key: int) -> np.random.Generator:
        """Return the random stream of `seed` for one `purpose` and `key`.

        No generator is reused, so a network's data and initial weights depend neither on the other
        networks in its pack nor on the step at which training was interrupted.
        """
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(purpose, *key)))

    def draw_weight_seeds(self, key: "PairKey") -> list[int]:
        """Return each network's initialisation seed. More replicates change no earlier seed."""
        generator = self.create_generator(Purpose.WEIGHTS, *key)
        return generator.integers(2**31, size=self.networks_per_pair).tolist()


class PairKey(NamedTuple):
    """The key of one record: networks of one shape, trained on two disjoint samples."""

    width: int
    branches: int
    pair: int

    def __str__(self) -> str:
        return f"w{self.width}-m{self.branches}-pair{self.pair}"


def _parse_integers(name: str, values: Iterable[int] | int, maximum: int) -> list[int]:
    """Return the distinct integers in `values`, in descending order."""
    if isinstance(values, Iterable) and getattr(values, "shape", None) != ():
        values = list(islice(values, MAX_GRID_SIZE))
    array = as_array(name, values if isinstance(values, list) else [values])
    return sorted({as_int(name, value, at_most=maximum) for value in array}, reverse=True)


def create_grid(widths: Iterable[int], branches: Iterable[int], pairs: int) -> list[PairKey]:
    """Return the keys of a sweep, in an order that completes a curve through the peak early.

    Each pair covers the narrow widths before the next starts, widest first so that workers finish
    together. The wide networks follow, cheapest first.
    """
    axes = (
        range(as_int("pairs", pairs, at_most=MAX_PAIRS)),
        _parse_integers("widths", widths, MAX_WIDTH),
        _parse_integers("branches", branches, MAX_BRANCHES),
    )
    if (size := prod(map(len, axes))) > MAX_GRID_SIZE:
        raise ValueError(f"widths × branches × pairs is {size:,}, above {MAX_GRID_SIZE:,}")
    return sorted(
        (PairKey(width, branch_count, pair) for pair, width, branch_count in product(*axes)),
        key=lambda key: (key.width > MAX_NARROW_WIDTH, key.pair, max(key.width, MAX_NARROW_WIDTH)),
    )


@dataclass(frozen=True)
class Preset:
    """A named sweep. It uses `test_images` of CIFAR-10's, or the 8×8 digits if that is None."""

    settings: Settings
    widths: tuple[int, ...]
    pairs: int
    test_images: int | None

    def override_settings(self, **overrides: Any) -> Settings:
        """Return the settings with `overrides`. On CIFAR-10's presets the decay depends on n."""
        settings = replace(self.settings, **overrides)
        if self.test_images and "weight_decay" not in overrides:
            weight_decay = min(PRIOR_PRECISION / settings.n, MAX_DEFAULT_WEIGHT_DECAY)
            return replace(settings, weight_decay=weight_decay)
        return settings


_FULL = Settings(n=25_000, epochs=60)
_SMALL = Settings(n=2_560, epochs=60, weight_decay=PRIOR_PRECISION / 2_560)
PRESETS = {
    "smoke": Preset(Settings(n=640, epochs=10), (1, 2, 4, 8), 2, None),
    "cpu": Preset(_SMALL, (1, 2, 3, 4, 8, 16), 3, 2_000),
    "full": Preset(_FULL, (1, 2, 4, 6, 8, 16), 1, 10_000),
    "gpu": Preset(_FULL, (1, 2, 3, 4, 6, 8, 12, 16, 32, 64), 3, 10_000),
    "paper": Preset(replace(_FULL, epochs=500, augment=True), tuple(range(1, 65)), 10, 10_000),
}
