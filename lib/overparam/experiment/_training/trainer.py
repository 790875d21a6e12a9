"""Stochastic gradient descent for every network of a job at once."""

from collections.abc import Iterable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.sgd import sgd

from overparam.experiment._training.batches import Batches
from overparam.experiment._training.cuda import Step, wrap_in_graph
from overparam.experiment._training.hardware import Backend
from overparam.experiment._training.networks import Architecture, UnpackedNetworks, create_networks
from overparam.experiment._training.packing import Job, Pack
from overparam.experiment.data import Images
from overparam.experiment.settings import Purpose, Settings
from overparam.parallel import Parallel

# cuDNN benchmarks its kernels for each shape, and does not round float32 to TensorFloat-32.
_cudnn_flags = partial(torch.backends.cudnn.flags, enabled=True, benchmark=True, allow_tf32=False)


class Trainer:
    """Trains the networks of `job`. Results are ordered by pair, then replicate, then sample.

    ResNets are packed. A user's `model` runs eagerly, one network at a time.
    """

    def __init__(
        self, images: Images, settings: Settings, job: Job, backend: Backend, model: Architecture
    ) -> None:
        self.settings, self.job, self.device = settings, job, (device := backend.device)
        self.batches = Batches(images, settings, sorted({key.pair for key in job.keys}), backend)
        self.networks = [n for k in job.keys for n in create_networks(images, settings, k, model)]
        indices = range(settings.networks_per_pair)
        samples = [self.batches.samples.index((k.pair, i % 2)) for k in job.keys for i in indices]
        self.module: nn.Module = (
            Pack(self.networks, samples, job, backend)
            if model is None
            else UnpackedNetworks(self.networks, samples)
        ).to(device, self.batches.weight_dtype)
        self.samples = torch.tensor(samples, device=device)
        self.weights: list[Tensor] = [w for w in self.module.parameters() if w.requires_grad]
        self.momenta: list = [torch.zeros_like(weight) for weight in self.weights]
        self.step = torch.tensor(0)
        self.epoch_loss = torch.zeros(len(samples), dtype=self.batches.weight_dtype, device=device)

    def get_state(self) -> dict[str, Tensor]:
        """Return every tensor that training modifies. Copying saved values into them resumes it."""
        momenta = {f"momentum.{index}": value for index, value in enumerate(self.momenta)}
        return {**self.module.state_dict(), **momenta, "step": self.step, "loss": self.epoch_loss}

    def is_finite(self) -> bool:
        """Return False after an overflow. The loss is not enough: oneDNN's ReLU maps NaN to 0."""
        statistics = [value for name, value in self.module.named_buffers() if "running_" in name]
        tensors = [self.epoch_loss, *self.weights, *statistics]
        return bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all())

    def run_steps(self, *, compiled: bool = False) -> Iterator[int]:
        """Train, yielding the count of finished steps. Stop early if a network overflows.

        With `compiled`, a pack's full batches use `torch.compile`.
        """
        settings, step, learning_rate = self.settings, int(self.step), None
        is_packed = isinstance(self.module, Pack)
        for x, y in self.batches.iterate_training(step):
            if step % settings.steps_per_epoch == 0:
                if not self.is_finite():
                    return
                self.epoch_loss.zero_()
            if learning_rate != settings.get_learning_rate(step):  # it is a constant in a graph
                learning_rate = settings.get_learning_rate(step)
                take_step: Step = partial(self._take_step, learning_rate, compiled)
                take_step = wrap_in_graph(take_step, self.device) if is_packed else take_step
            if not is_packed:  # random layers must draw the same values after a restart
                rng = settings.create_generator(Purpose.DROPOUT, *self.job.keys[0], step)
                torch.manual_seed(rng.integers(2**31))
            take_step(x, y)
            step += 1
            self.step.fill_(step)
            yield step

    @_cudnn_flags()
    def _take_step(self, learning_rate: float, compiled: bool, x: Tensor, y: Tensor) -> None:
        is_full_batch = len(x) == self.settings.batch_size  # the last batch is too rare to compile
        logits = self.module(x, compiled=compiled and is_full_batch).transpose(1, 2)
        losses = functional.cross_entropy(logits, y[:, self.samples], reduction="none")
        # No weight is shared, so the gradient of the sum is each network's own.
        total_loss = losses.mean(dim=0).sum()
        gradients = torch.autograd.grad(total_loss, self.weights, materialize_grads=True)
        with torch.no_grad():
            self.epoch_loss += losses.sum(dim=0) / self.settings.n
            # The fused update iterates over memory, so each gradient needs its weight's strides.
            aligned_gradients = [
                g if g.stride() == w.stride() else torch.empty_like(w).copy_(g)
                for g, w in zip(gradients, self.weights, strict=True)
            ]
            sgd(
                self.weights,
                aligned_gradients,
                self.momenta,
                fused=True,
                lr=learning_rate,
                momentum=self.settings.momentum,
                weight_decay=self.settings.weight_decay,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )

    @torch.no_grad()
    @_cudnn_flags()
    def _compute_logits(self, batches: Iterable[Tensor]) -> Tensor:
        self.module.eval()
        logits = torch.cat([self.module(x) for x in batches])
        self.module.train()
        return logits.transpose(0, 1).cpu()

    def compute_test_logits(self) -> Tensor:
        """Return the logits on the test images, as (networks, images, classes)."""
        return self._compute_logits(self.batches.iterate_test())

    def compute_train_accuracy(self) -> Tensor:
        """Return each network's accuracy on its own training images, without augmentation."""
        predicted_labels = self._compute_logits(self.batches.iterate_unaugmented()).argmax(dim=2)
        return (predicted_labels == self.batches.labels[self.samples].cpu()).double().mean(dim=1)

    def export_networks(self) -> list[Parallel]:
        """Return the networks with their current weights, as plain modules."""
        if isinstance(self.module, Pack):
            for tensor, view in self.module.iterate_views():
                tensor.copy_(view)
        return self.networks
