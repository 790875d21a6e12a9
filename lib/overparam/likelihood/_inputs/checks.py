"""Limits on numeric arguments, and the errors that name an argument."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from overparam._checks import MAX_GRID_POINTS, MAX_MAGNITUDE, Array, as_float, as_grid
from overparam.estimation.inputs import read_penalties

MAX_COUNT = 10**15  # of samples or dimensions, so that float64 represents it exactly


@contextmanager
def wrap_user_errors(description: str) -> Iterator[None]:
    """Convert an exception from the user's function to a ValueError that names the argument."""
    try:
        yield
    except Exception as error:  # the user's code may raise anything
        raise ValueError(f"{description} fails: {error}") from error


def as_scale(name: str, value: Any) -> float:
    """Return `value` as a positive float whose reciprocal is also within `MAX_MAGNITUDE`."""
    return as_float(name, value, at_least=1 / MAX_MAGNITUDE, at_most=MAX_MAGNITUDE)


def as_penalties(tau: Any) -> Array:
    """Return `tau` as an array of finite penalties, each 0 or within `TAU_LIMITS`."""
    return as_grid("tau", read_penalties(tau, MAX_GRID_POINTS))


def reshape_like(values: Any, reference: Array) -> Any:
    """Give the first axis of `values` the shape of `reference`. A 0-d result becomes a scalar."""
    array = np.array(values).reshape(reference.shape + np.shape(values)[1:])
    return array if array.ndim else array.item()
