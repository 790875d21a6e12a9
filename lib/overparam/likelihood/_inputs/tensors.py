"""Conversion to and from finite float64 tensors, and the batching and ordering of samples."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from overparam._checks import MAX_MAGNITUDE, Array, as_numpy
from overparam._memory import check_memory

CPU = torch.device("cpu")
BATCH_ELEMENTS = 2**22  # in one temporary array: large enough for BLAS, and only 32 MB
MAX_RESULT_MAGNITUDE = 1e150  # of a model's outputs and derivatives, so that they can be squared


def get_max_abs(values: Tensor) -> float:
    """Return the maximum absolute value, or NaN if any value is NaN."""
    return max(abs(bound.item()) for bound in values.aminmax()) if values.numel() else 0.0


def check_finite(description: str, values: Tensor) -> Tensor:
    """Return the values that a model computed, or raise ValueError on overflow or NaN."""
    if not get_max_abs(values) < MAX_RESULT_MAGNITUDE:
        raise ValueError(f"model has {description} that overflow, or are NaN, on this data")
    return values


def get_working_device(device: torch.device) -> torch.device:
    """Return the device for float64 work. Apple's MPS has no float64, so it maps to the CPU."""
    return CPU if device.type == "mps" else device


def to_numpy(tensor: Tensor) -> Array:
    """Return a copy of the tensor as an array."""
    return tensor.detach().cpu().numpy().copy()


def to_tensor(name: str, value: Any, device: torch.device | None = None) -> Tensor:
    """Return finite numbers as a detached float64 or int64 tensor, copying only if necessary."""
    if not isinstance(value, Tensor):
        array = as_numpy(name, value)
        array_dtype = np.int64 if np.can_cast(array.dtype, np.int64) else np.float64
        if array.dtype != array_dtype or not array.flags.carray:
            check_memory(f"a copy of {name}", array.shape)
        value = torch.from_numpy(np.require(array, array_dtype, ["C", "A", "W"]))
    if value.is_complex() or value.is_meta or value.is_nested or value.layout != torch.strided:
        raise ValueError(f"{name} must be a dense tensor of real numbers")
    dtype = torch.float64 if value.is_floating_point() else torch.int64
    device = get_working_device(device or value.device)
    if (value.dtype, value.device) != (dtype, device) or not value.is_contiguous():
        check_memory(f"a copy of {name}", value.shape, device)
    value = value.detach().to(device).to(dtype)
    if not np.isfinite(magnitude := get_max_abs(value)):
        raise ValueError(f"{name} contains NaN or infinity")
    if magnitude > MAX_MAGNITUDE:
        raise ValueError(f"{name} holds {magnitude:g}, above {MAX_MAGNITUDE:g}: rescale it")
    return value.clone() if value.is_inference() else value


def as_parameter_vector(name: str, value: Any, p: int, device: torch.device) -> Tensor:
    """Return a float64 copy of `value`, which must be a vector of p numbers."""
    vector = to_tensor(name, value, device).double().clone()
    if vector.shape != (p,):
        raise ValueError(f"{name} must have shape ({p},), got {tuple(vector.shape)}")
    return vector


def split_batches(count: int, item_elements: int, limit: int = BATCH_ELEMENTS) -> list[slice]:
    """Split range(count) into slices of about `limit` elements, at `item_elements` per item."""
    size = max(1, limit // max(1, item_elements))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def get_canonical_order(x: Tensor) -> Tensor:
    """Return a pseudo-random order of the samples that does not depend on their order in x.

    It sorts the samples by a hash of their bits, then applies a fixed permutation. Every seeded
    result that resamples a data set depends on it.
    """
    bits = x.double().flatten().contiguous().cpu().view(torch.int32).view(len(x), 2 * x[0].numel())
    generator = torch.Generator().manual_seed(0)
    multipliers = torch.randint(2**31, bits.shape[1:], generator=generator, device="cpu")
    hashes = torch.cat([(batch * multipliers).sum(1) for batch in bits.split(4096)])
    return hashes.argsort()[torch.randperm(len(x), generator=generator, device="cpu")].to(x.device)
