"""The plan of a sweep, and its partition into jobs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from math import isclose, prod
from os import PathLike
from typing import Any

from overparam._checks import as_choice, as_int
from overparam.experiment._jobs.output_directory import OutputDirectory, check_same_settings
from overparam.experiment._jobs.storage import read_metadata
from overparam.experiment._training.hardware import Backend
from overparam.experiment._training.networks import Architecture, ModelProfile, profile_model
from overparam.experiment._training.packing import Job
from overparam.experiment.data import load_images
from overparam.experiment.settings import PRESETS, PairKey, create_grid

WORKER_BYTES = 500_000_000  # an interpreter with torch loaded
BYTES_PER_PARAMETER = 24  # a weight, its gradient and momentum, and their copies in a checkpoint
TEMPORARY_FACTOR = 4 / 3  # memory for activations, relative to those saved for the backward pass
RESNET_ACTIVATIONS = 18  # saved for each pixel and unit of width
RESNET_PARAMETERS = 2_800  # for each squared unit of width
RESNET_STRIDE = 8  # smaller images are one pixel in the last stage
FINGERPRINT_TOLERANCE = 1e-4  # relative; float32 round-off differs between processors


class SweepPlan:
    """The options of `sweep`, validated against each other and against the directory `out`.

    It holds everything that a worker needs to train the pairs `keys`, and writes nothing. With
    `dry_run`, placeholder images replace CIFAR-10.
    """

    def __init__(
        self,
        out: str | PathLike,
        dry_run: bool = False,
        *,
        preset: str | None = None,
        data: Any = None,
        channel_axis: int | None = None,
        model: Architecture = None,
        widths: Iterable[int] | None = None,
        branches: Iterable[int] = (1, 3),
        pairs: int | None = None,
        save_weights: bool = False,
        **overrides: Any,
    ) -> None:
        base = PRESETS[as_choice("preset", preset or ("smoke" if data is None else "cpu"), PRESETS)]
        settings = base.override_settings(**overrides)
        widths = base.widths if widths is None else widths
        self.keys = create_grid(widths, branches, base.pairs if pairs is None else pairs)
        self.directory, self.model, self.save_weights = OutputDirectory(out), model, save_weights
        self.images = images = load_images(data, base.test_images, channel_axis, dry_run)
        if not isinstance(data, str | PathLike | None):
            settings = base.override_settings(**{"n": len(images.train) // 2, **overrides})
        as_int("n (for each of two disjoint samples)", settings.n, at_most=len(images.train) // 2)
        if settings.n % settings.batch_size == 1 and max(images.train.shape[1:3]) <= RESNET_STRIDE:
            raise ValueError(
                f"n = {settings.n} leaves a last batch of one image, which BatchNorm cannot "
                "normalise at this image size: change n or batch_size"
            )
        # A partial has no __name__.
        name = None if model is None else getattr(model, "__name__", type(model).__name__)
        self.settings = settings
        self.stored_settings = {**images.description, **asdict(settings), "model": name}
        self._profiles: dict[int, ModelProfile] = {}
        self.directory.check_settings(self.stored_settings)
        for record in self.directory.read_records():
            self._check_stored(record["width"], record)

    def get_profile(self, width: int) -> ModelProfile | None:
        """Return the measurements of the user's model at `width`, or None for the ResNet."""
        if self.model is not None and width not in self._profiles:
            self._profiles[width] = profile_model(self.images, self.model, width)
        return self._profiles.get(width)

    def _check_stored(self, width: int, stored: dict[str, Any]) -> None:
        """Raise unless the record or checkpoint `stored` has this plan's settings and model."""
        check_same_settings(self.directory.path, stored["settings"], self.stored_settings)
        profile, fingerprint = self.get_profile(width), stored.get("model_fingerprint", 0)
        if profile and not isclose(profile.fingerprint, fingerprint, rel_tol=FINGERPRINT_TOLERANCE):
            raise ValueError(
                f"model({width}) differs from the model of that name in {self.directory.path}: "
                "restore its definition, or use another output directory"
            )

    def count_branches(self, keys: Sequence[PairKey]) -> int:
        return self.settings.networks_per_pair * sum(key.branches for key in keys)

    def count_activations(self, job: Job) -> int:
        """Return the number of first-layer outputs in all of a job's training steps."""
        pixel_count = self.settings.epochs * self.settings.n * prod(self.images.train.shape[1:3])
        return pixel_count * job.padded_width * self.count_branches(job.keys)

    def estimate_memory(self, keys: Sequence[PairKey], backend: Backend) -> int:
        """Return an upper estimate of the bytes needed to train `keys` together."""
        width, train = self._create_job(keys, backend).padded_width, self.images.train
        image_bytes = RESNET_ACTIVATIONS * width * prod(train.shape[1:3]) * backend.dtype.itemsize
        resnet = ModelProfile(0, RESNET_PARAMETERS * width**2, image_bytes)
        _, parameter_count, activation_bytes = self.get_profile(keys[0].width) or resnet
        activation_bytes *= TEMPORARY_FACTOR * min(self.settings.batch_size, self.settings.n)
        branch_bytes = activation_bytes + BYTES_PER_PARAMETER * parameter_count
        if backend.device.type == "cuda":
            branch_bytes *= 2  # CUDA graphs have their own memory pools
        image_count = len(train) + 2 * self.settings.n * len({key.pair for key in keys})
        data_bytes = image_count * train[0].nbytes + 2 * self.images.test.nbytes
        return WORKER_BYTES + data_bytes + round(self.count_branches(keys) * branch_bytes)

    def list_missing(self, keys: Sequence[PairKey] = ()) -> list[PairKey]:
        """Return those of `keys`, or of all pairs, that have no record."""
        return [k for k in keys or self.keys if not self.directory.get_record_path(k).exists()]

    def _read_started_jobs(self) -> dict[Job, int]:
        """Return the jobs that have a checkpoint, with the step that each has reached."""
        steps = {}
        for path in sorted(self.directory.path.glob("checkpoints/w*.safetensors")):
            with suppress(FileNotFoundError):  # its job has just finished
                metadata = read_metadata(path)
                keys = tuple(PairKey(*key) for key in metadata["units"])
                self._check_stored(keys[0].width, metadata)
                steps[Job(keys, metadata["stack"], metadata["channels"])] = metadata["step"]
        return steps

    def list_jobs(self, backend: Backend, memory: int) -> dict[Job, int]:
        """Return the unfinished jobs that fit in `memory` bytes, each with its last saved step.

        Round-off depends on a pack's shape. So a started job keeps its shape and comes first, and
        the grouping of the other pairs does not depend on which of them have finished.
        """
        missing = set(self.list_missing())
        started = {j: step for j, step in self._read_started_jobs().items() if missing & {*j.keys}}
        pending = missing.difference(*(job.keys for job in started))
        branch_count = self.settings.networks_per_pair * sum({key.branches for key in self.keys})
        groups = defaultdict(list)
        for key in self.keys:
            stack_size = backend.get_stack_size(key.width) if self.model is None else 1
            pairs_per_job = max(1, stack_size // branch_count)
            separator = key.branches if stack_size <= 2 else None  # one pair fills a small stack
            groups[key.width, key.pair // pairs_per_job, separator].append(key)
        parts = [
            [key for key in part if key in pending]
            for keys in groups.values()
            for part in self._split_by_memory(keys, backend, memory)
        ]
        return started | {self._create_job(keys, backend): 0 for keys in parts if keys}

    def _create_job(self, keys: Sequence[PairKey], backend: Backend) -> Job:
        stack_size = backend.get_stack_size(keys[0].width)
        branch_count = min(stack_size, self.count_branches(keys))
        return Job(tuple(keys), stack_size, backend.get_padded_width(keys[0].width, branch_count))

    def _split_by_memory(self, keys: list[PairKey], backend: Backend, memory: int) -> list:
        """Halve `keys` recursively until each part fits in `memory` bytes."""
        if len(keys) == 1 or self.estimate_memory(keys, backend) <= memory:
            return [keys]
        halves = keys[: len(keys) // 2], keys[len(keys) // 2 :]
        return [part for half in halves for part in self._split_by_memory(half, backend, memory)]
