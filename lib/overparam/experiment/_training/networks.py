"""Construction of a sweep's networks, and support for a user's own architecture."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import cloudpickle
import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from overparam.experiment.data import Images
from overparam.experiment.resnet import resnet18
from overparam.experiment.settings import PairKey, Settings
from overparam.parallel import Parallel

Architecture = Callable[[int], nn.Module] | None  # from a width to a branch; None is the ResNet
PROBE_BATCH_SIZE = 8


def _create_probe_batch(images: Images) -> Tensor:
    return torch.from_numpy(images.standardise_pixels(images.train[:PROBE_BATCH_SIZE]))


def create_networks(
    images: Images, settings: Settings, key: PairKey, model: Architecture = None
) -> list[Parallel]:
    """Return a pair's untrained networks. The branches are ResNets unless `model` is given."""

    def create_branch() -> nn.Module:
        if model is None:
            return resnet18(key.width, classes=images.classes, channels=images.train.shape[3])
        branch = model(key.width).float().eval()
        branch(_create_probe_batch(images))  # initialises lazy layers
        return branch.train()

    networks = []
    for seed in settings.draw_weight_seeds(key):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            networks.append(Parallel(create_branch() for _ in range(key.branches)))
    return networks


def restore_network(
    tensors: dict[str, Tensor], key: PairKey, index: int, model: Architecture
) -> Parallel:
    """Return network `index` of the saved `tensors` of a pair, in evaluation mode."""
    prefix = f"{index}."
    state = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
    if model is None:
        classes, channels = len(state["branches.0.13.bias"]), state["branches.0.0.weight"].shape[1]
        model = partial(resnet18, classes=classes, channels=channels)
    with torch.random.fork_rng(devices=[]):
        network = Parallel(model(key.width).float() for _ in range(key.branches))
    network.load_state_dict(state)
    return network.eval()


class ModelProfile(NamedTuple):
    """Measurements of one branch of a user's model.

    `fingerprint` is the norm of its seeded logits, which changes when the architecture is edited.
    """

    fingerprint: float
    parameter_count: int
    activation_bytes_per_image: float


def profile_model(images: Images, model: Callable, width: int) -> ModelProfile:
    """Measure `model(width)`, and raise `ValueError` unless it is a new, trainable classifier."""
    x, saved_bytes = _create_probe_batch(images), []

    def record_size(tensor: Tensor) -> None:
        saved_bytes.append(0 if tensor.is_leaf else tensor.nbytes)

    try:
        cloudpickle.dumps(model)  # as for a worker process
        key = PairKey(width, branches=1, pair=0)
        first, second = create_networks(images, Settings(n=2, epochs=1), key, model)
        with torch.random.fork_rng(devices=[]), saved_tensors_hooks(record_size, torch.tensor):
            torch.default_generator.manual_seed(0)
            logits = first(x)
    except Exception as error:
        raise ValueError(
            f"model must be a picklable function, and model({width}) a torch module that accepts "
            f"images of shape {tuple(x.shape)}, but this raised {error!r}"
        ) from error
    if logits.shape != (len(x), images.classes):
        raise ValueError(
            f"model({width}) must return logits of shape {(len(x), images.classes)} for "
            f"{len(x)} images, got {tuple(logits.shape)}"
        )
    if not logits.requires_grad or set(first.parameters()) & set(second.parameters()):
        raise ValueError(f"model({width}) must create new trainable parameters on every call")
    parameter_count = sum(parameter.numel() for parameter in first.parameters())
    return ModelProfile(logits.norm().item(), parameter_count, sum(saved_bytes) / len(x))


class UnpackedNetworks(nn.Module):
    """Networks of any architecture, computed one at a time, with the interface of `Pack`."""

    def __init__(self, networks: Sequence[Parallel], samples: Sequence[int]) -> None:
        super().__init__()
        self.networks, self.samples = nn.ModuleList(networks), samples

    def forward(self, images: Tensor, *, compiled: bool = False) -> Tensor:
        dtype = torch.promote_types(images.dtype, torch.float32)
        x = images.permute(3, 0, 4, 1, 2)[self.samples].to(dtype).contiguous()
        with torch.autocast(x.device.type, torch.bfloat16, images.dtype == torch.bfloat16):
            logits = [network(batch) for network, batch in zip(self.networks, x, strict=True)]
        return torch.stack(logits, dim=1).to(dtype)
