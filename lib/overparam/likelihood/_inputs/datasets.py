"""Read the user's data, in any supported form, into validated tensors."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from overparam._checks import MAX_MAGNITUDE
from overparam._memory import check_memory
from overparam.estimation.inputs import RESPONSE_KEYS, get_column_epsilon
from overparam.likelihood._inputs.checks import wrap_user_errors
from overparam.likelihood._inputs.distributions import Inputs
from overparam.likelihood._inputs.tensors import get_max_abs, to_tensor

Data = ArrayLike | Tensor | Sequence[Any] | Mapping[str, Any] | DataLoader | Dataset


class ValidatedData(NamedTuple):
    """Float64 or int64 tensors. They may share memory with the user's, so they are read-only."""

    x: Tensor
    y: Any  # None, or n responses as the user gave them: each model converts its own kind
    column_epsilon: Tensor  # machine epsilon of x's original dtype: one value, or one per column
    keyword_inputs: dict[str, Tensor]  # empty unless there are several inputs


def read_data(data: Data | Inputs, device: torch.device) -> ValidatedData:
    """Return the covariates and responses of `data` on the device. Either may be None in a pair."""
    if isinstance(data, Inputs):
        raise ValueError("data must be observations: draw them with sample(model, inputs, n=...)")
    data = DataLoader(data, batch_size=1024) if isinstance(data, Dataset) else data
    fields = _concatenate_batches(data) if isinstance(data, DataLoader) else _name_fields(data)
    responses = {key: fields.pop(key) for key in RESPONSE_KEYS if key in fields}
    if len(responses) > 1 or not (responses or fields):
        raise ValueError(f"data must hold inputs, and y under at most one of {RESPONSE_KEYS}")
    # Beside arrays, the other fields are such things as file names.
    fields = {key: value for key, value in fields.items() if hasattr(value, "shape")} or fields
    inputs = {key: to_tensor(key, value, device) for key, value in fields.items()}
    with wrap_user_errors("counting the samples in data"):
        counts = {key: len(value) for key, value in (inputs | responses).items()}
    if not 0 < min(counts.values()) == max(counts.values()):
        raise ValueError(f"data must have one positive number of samples, but has {counts}")
    x, *others = inputs.values() or [to_tensor("x", np.zeros((*counts.values(), 0)), device)]
    if 0 < get_max_abs(x[:64]) < 1 / MAX_MAGNITUDE and get_max_abs(x) < 1 / MAX_MAGNITUDE:
        raise ValueError(f"x is all below {1 / MAX_MAGNITUDE:g} in absolute value: rescale it")
    epsilon = to_tensor("epsilon", get_column_epsilon(next(iter(fields.values()), x)), device)
    return ValidatedData(x, next(iter(responses.values()), None), epsilon, inputs if others else {})


def count_samples(data: Any) -> int:
    """Return the samples that a loader will yield, without reading them, or 0 if unknown."""
    try:
        return len(data.sampler) if data.batch_size else 0
    except (AttributeError, TypeError):
        return 0


def _name_fields(data: Any) -> dict[str, Any]:
    """Return a dictionary, a pair (x, y) or x alone as a new dictionary without None."""
    pair = data if isinstance(data, tuple | list) else (data, None)
    if len(pair) != 2:
        raise ValueError("data must be a pair (x, y), a DataLoader, or x as an array, not a list")
    fields = data if isinstance(data, Mapping) else {"x": pair[0], "y": pair[1]}
    return {key: value for key, value in fields.items() if value is not None}


def _concatenate_batches(loader: DataLoader) -> dict[str, Any]:
    """Return the fields of all the loader's batches."""
    batches, sample_count, expected_count = [], 0, count_samples(loader)
    with torch.random.fork_rng(devices=[]):  # shuffling must not advance the global generator
        for item in loader:
            batches.append(_name_fields(item[0] if type(item) is list and len(item) == 1 else item))
            tensors = [value for value in batches[-1].values() if isinstance(value, Tensor)]
            if not (tensors and all(tensor.ndim for tensor in tensors)):
                raise ValueError("data must yield batches of tensors: (x, y), or a dictionary")
            sample_count += len(tensors[0])
            if len(batches).bit_count() == 1:  # at each doubling, since a stream may never end
                sample_size = sum(tensor[0].numel() for tensor in tensors)
                check_memory("data", (expected_count or sample_count, sample_size))
    if loader.drop_last and sample_count < expected_count:
        raise ValueError("data drops the samples of its last batch: pass drop_last=False")
    with wrap_user_errors(f"concatenating the {len(batches)} batches of data"):
        return {key: _concatenate([batch[key] for batch in batches]) for key in batches[0]}


def _concatenate(parts: list[Any]) -> Tensor | list[Any]:
    """Join the batches of one field. A loader collates strings as tuples, and not as tensors."""
    return torch.cat(parts) if isinstance(parts[0], Tensor) else [*chain.from_iterable(parts)]
