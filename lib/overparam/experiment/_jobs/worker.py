"""One worker: claims jobs in an output directory, trains them and writes their records."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from filelock import Timeout
from torch import nn

from overparam.experiment import metrics
from overparam.experiment._jobs import storage
from overparam.experiment._jobs.provenance import get_provenance
from overparam.experiment._jobs.scheduler import SweepPlan
from overparam.experiment._training import compilation
from overparam.experiment._training.hardware import Backend
from overparam.experiment._training.trainer import Job, Trainer
from overparam.experiment.settings import PairKey

CHECKPOINT_SECONDS = 45.0
POLL_SECONDS = 0.25
# Logarithmically spaced epochs, some of which coincide after rounding. A short run scores only
# about half of its epochs, since an evaluation can take a quarter of an epoch's time.
HISTORY_LENGTH = 13
Progress = tuple[tuple[PairKey, ...], int]  # a job's pairs, and the step that they have finished
History = dict[str, list[dict[str, Any]]]  # scores by epoch, for each pair of a job


@dataclass
class Worker:
    """Trains on `backend`, within `memory` bytes, until `time.time()` passes `deadline`.

    If `should_wait`, it stays while other workers hold the last jobs, to take over if one dies.
    """

    plan: SweepPlan
    backend: Backend
    memory: int
    deadline: float = float("inf")
    should_wait: bool = True

    def list_jobs(self) -> dict[Job, int]:
        return self.plan.list_jobs(self.backend, self.memory)

    def should_compile(self, job: Job) -> bool:
        count = self.plan.count_activations(job)
        return self.plan.model is None and compilation.should_compile(count, self.backend.device)

    def run_jobs(self) -> Iterator[Progress]:
        """Claim and train jobs, and yield after each step. While waiting, yield no pairs."""
        while time.time() < self.deadline and (jobs := self.list_jobs()):
            for job in jobs:
                with suppress(Timeout), ExitStack() as locks:
                    for key in job.keys:
                        locks.enter_context(self.plan.directory.create_lock(str(key), timeout=0))
                    if job in self.list_jobs():  # another worker may have just finished it
                        yield from self._train_job(job)
                    break
            else:
                if not self.should_wait:
                    return
                yield (), 0
                time.sleep(POLL_SECONDS)

    def _train_job(self, job: Job) -> Iterator[Progress]:
        settings, path = self.plan.settings, self.plan.directory.get_checkpoint_path(job.keys)
        trainer = Trainer(self.plan.images, settings, job, self.backend, self.plan.model)
        start_time = save_time = time.time()
        history: History = {}
        if path.exists():
            metadata, saved = storage.read_metadata(path), storage.read_tensors(path)
            start_time, history = start_time - metadata["seconds"], metadata["history"]
            for name, tensor in trainer.get_state().items():
                tensor.copy_(saved[name])
        history_length = min(HISTORY_LENGTH, ceil(settings.epochs / 2))
        history_epochs = set(np.geomspace(1, settings.epochs, history_length).round())
        for step in trainer.run_steps(compiled=self.should_compile(job)):
            is_last = step == settings.step_count
            if step / settings.steps_per_epoch in history_epochs and not is_last:
                self._extend_history(trainer, history)
            # Only a checkpoint preserves a pack's shape after a crash between two of its records.
            is_unsaved_pack = is_last and len(job.keys) > 1 and not path.exists()
            now = time.time()
            if is_unsaved_pack or now >= min(save_time + CHECKPOINT_SECONDS, self.deadline):
                metadata = dict(zip(("units", "stack", "channels"), job, strict=True))
                metadata |= {"step": step, "seconds": now - start_time, "history": history}
                storage.write_tensors(path, trainer.get_state(), metadata | self._describe_job(job))
                save_time = now
            yield job.keys, step
            if now >= self.deadline:
                return
        logits = self._extend_history(trainer, history)
        if logits is not None or len(job.keys) == 1:
            self._write_results(trainer, logits, history, start_time)
        del trainer
        path.unlink(missing_ok=True)
        # Only a pack that overflowed has pairs left. NaN propagates through the zeros of a
        # block-diagonal weight, so each is retrained alone to identify the one that caused it.
        for key in self.plan.list_missing(job.keys):
            if time.time() < self.deadline:
                yield from self._train_job(job._replace(keys=(key,)))

    def _describe_job(self, job: Job) -> dict[str, Any]:
        """Return the fields that identify the sweep in a checkpoint, record or weights file."""
        profile = self.plan.get_profile(job.keys[0].width)
        fingerprint = profile.fingerprint if profile else None
        return {"settings": self.plan.stored_settings, "model_fingerprint": fingerprint}

    def _extend_history(self, trainer: Trainer, history: History) -> np.ndarray | None:
        """Append each pair's current scores, and return the test logits, or None after overflow.

        The logits have shape (pairs, replicates, 2, images, classes).
        """
        keys, settings = trainer.job.keys, self.plan.settings
        logits = trainer.compute_test_logits().double().numpy()
        if not (trainer.is_finite() and np.isfinite(logits).all()):
            return None
        logits = logits.reshape(len(keys), settings.replicates, 2, *logits.shape[1:])
        losses = trainer.epoch_loss.view(len(keys), -1).mean(dim=1).tolist()
        for key, pair_logits, loss in zip(keys, logits, losses, strict=True):
            entry = {"epoch": int(trainer.step) // settings.steps_per_epoch, "train_loss": loss}
            entry |= metrics.compute_test_scores(pair_logits, self.plan.images.test_labels)
            history.setdefault(str(key), []).append(entry)
        return logits

    def _write_results(
        self, trainer: Trainer, logits: np.ndarray | None, history: History, start_time: float
    ) -> None:
        """Write the weights, if requested, and then the record of each pair that has none."""
        plan, job, size = self.plan, trainer.job, self.plan.settings.networks_per_pair
        accuracies = trainer.compute_train_accuracy().view(-1, size).mean(dim=1).tolist()
        all_networks = trainer.export_networks()
        for key in plan.list_missing(job.keys):
            index, result = job.keys.index(key), metrics.DIVERGED
            networks = nn.ModuleList(all_networks[index * size : (index + 1) * size])
            if logits is not None and not metrics.has_diverged(final := history[str(key)][-1]):
                scores = {name: final.get(name) for name in metrics.SCORES}
                scores["train_accuracy"] = accuracies[index]
                blocks = metrics.compute_block_variances(logits[index], plan.images.test_labels)
                result = {"diverged": False, "scores": scores, "block_variances": blocks}
            if plan.save_weights:
                path = plan.directory.get_weights_path(key)
                storage.write_tensors(path, networks.state_dict(), self._describe_job(job))
            record = {
                **key._asdict(),
                "parameters": sum(weight.numel() for weight in networks[0].parameters()),
                **result,
                **self._describe_job(job),
                "weight_seeds": plan.settings.draw_weight_seeds(key),
                "pack": list(map(str, job.keys)),
                "pack_seconds": round(time.time() - start_time, 2),
                "provenance": get_provenance(self.backend.device, self.backend.dtype),
                "history": history.get(str(key), []),
            }
            storage.write_json(plan.directory.get_record_path(key), record)
