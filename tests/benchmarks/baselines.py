"""Three ways to train the sweep's networks one at a time.

Each is a generator that, at every `next`, takes `steps` steps with each of its networks.
"""

import itertools
import os
from functools import cache, partial

import torch
from PIL import Image
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from overparam.experiment._training.batches import Batches
from overparam.experiment._training.compilation import call_compiled
from overparam.experiment._training.cuda import wrap_in_graph
from overparam.experiment._training.hardware import Backend
from overparam.experiment._training.networks import create_networks
from overparam.experiment.data import CIFAR_MEAN, CIFAR_STD


class AugmentedImages(Dataset):
    def __init__(self, images):
        self.images = images
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(32, padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(CIFAR_MEAN / 255, CIFAR_STD / 255),
            ]
        )

    def __len__(self):
        return len(self.images.train)

    def __getitem__(self, index):
        image = Image.fromarray(self.images.train[index])
        return self.transform(image), self.images.train_labels[index]


def _subsample_shortcuts(network):
    """Avoid the fault in oneDNN's float32 kernels that `StackedConv` avoids, in the same way."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d) and layer.kernel_size == (1, 1):
            layer.stride = (1, 1)
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :, ::2, ::2])


def _run_loop(plan, steps, batches, device, *, tuned, compiled=False):
    settings, total = plan.settings, torch.zeros((), device=device)
    is_bfloat16 = tuned and Backend(device).dtype == torch.bfloat16

    def create_step(network):
        if tuned and not is_bfloat16 and device.type == "cpu":
            _subsample_shortcuts(network)
        network.to(device, memory_format=torch.channels_last if tuned else torch.contiguous_format)
        optimiser = torch.optim.SGD(
            network.parameters(),
            lr=settings.learning_rate,
            momentum=settings.momentum,
            weight_decay=settings.weight_decay,
            fused=tuned or None,
        )

        def compute_logits(x):
            if compiled:  # branch by branch, so that every network of a width shares the code
                return torch.stack([call_compiled(branch, x) for branch in network.branches]).mean(
                    dim=0
                )
            return network(x)

        def take_step(x, y):
            optimiser.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, is_bfloat16, cache_enabled=False):
                loss = functional.cross_entropy(compute_logits(x), y)
            loss.backward()
            optimiser.step()
            total.add_(loss.detach())

        return wrap_in_graph(take_step, device) if tuned else take_step

    networks = (net for key in plan.keys for net in create_networks(plan.images, settings, key))
    step_functions = list(map(create_step, networks))
    while True:
        for take_step in step_functions:
            for x, y in itertools.islice(batches, steps):
                take_step(x.to(device), y.to(device))
        yield total.item()


@cache
def _cycle_data_loader(images, batch_size, device):
    """One loader serves every width, since starting its workers takes longer than a benchmark."""
    worker_count = min(8, os.cpu_count()) if device.type == "cuda" else 0
    loader = DataLoader(
        AugmentedImages(images),
        batch_size,
        shuffle=True,
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
        # This process was spawned, so by default its workers would import torch one by one.
        multiprocessing_context="fork" if worker_count else None,
    )
    return itertools.chain.from_iterable(itertools.repeat(loader))


def run_plain_loop(plan, steps, device):
    """What Yang et al.'s protocol implies: a DataLoader, torchvision's transforms and float32.

    On the CPU the cores go to torch's threads; beside a GPU they go to the loader.
    """
    batches = _cycle_data_loader(plan.images, plan.settings.batch_size, device)
    return _run_loop(plan, steps, batches, device, tuned=False)


def run_tuned_loop(plan, steps, device, compiled=False):
    """Data and augmentation on the device, channels-last, reduced precision, a fused update.

    On a GPU each step is replayed as a graph.
    """
    source = Batches(plan.images, plan.settings, [0], Backend(device))
    source.samples = source.samples[:1]
    batches = ((x[:, :, :, 0].permute(0, 3, 1, 2), y[:, 0]) for x, y in source.iterate_training())
    return _run_loop(plan, steps, batches, device, tuned=True, compiled=compiled)


run_compiled_loop = partial(run_tuned_loop, compiled=True)
