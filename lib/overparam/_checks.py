"""Validate numeric arguments, or raise a ValueError that names the argument and the cause.

Lists, arrays and tensors of any real dtype are accepted, without importing torch.
"""

import math
import operator
import reprlib
from collections.abc import Collection
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Values = float | Array  # a result: a float where every argument was a scalar

MAX_GRID_POINTS = 4_000_000
MAX_MAGNITUDE = 1e30  # of data and parameters, so that their fourth powers can be summed
EPS = float(np.finfo(np.float64).eps)
LIMIT_COMPARISONS = {"above": operator.gt, "at_least": operator.ge, "at_most": operator.le}


def as_numpy(name: str, value: Any, max_size: int | None = None) -> NDArray[Any]:
    """Return `value` as a real array, keeping its dtype where numpy has it. Rarely copies."""
    # The size of a tensor or nested list is checked before the conversion allocates it.
    size, first, depth = 1, value, 0
    while isinstance(first, list | tuple | range) and first and depth < 64:
        size, first, depth = size * len(first), first[0], depth + 1
    check_size(name, size * math.prod(getattr(first, "shape", ())), max_size)
    if getattr(value, "mask", None) is not None and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; drop or fill them first")
    try:
        if hasattr(value, "numel"):
            is_half = value.is_floating_point() and value.element_size() < 4
            value = (value.float() if is_half else value).detach().cpu()  # numpy has no bfloat16
        elif hasattr(first, "numel"):
            value = [as_numpy(name, item) for item in value]
        array = np.asarray(value)
        if array.dtype.kind == "O" and value is not None:  # fractions, sympy numbers
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ValueError(f"{name} must be a number or a rectangular array of numbers") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {reprlib.repr(value)}")
    return array


def check_size(name: str, size: int, max_size: int | None) -> None:
    """Raise ValueError if `size` exceeds `max_size`."""
    if max_size is not None and size > max_size:
        raise ValueError(f"{name} has {size:,} entries, and the limit is {max_size:,}")


def _check_limits(name: str, values: Collection[float], **limits: float | None) -> None:
    """Raise ValueError unless all `values` meet the limits `above`, `at_least` and `at_most`."""
    for (key, limit), value in product(limits.items(), values):
        if limit is not None and not LIMIT_COMPARISONS[key](value, limit):
            raise ValueError(f"{name} must be {key.replace('_', ' ')} {limit:,.10g}, not {value:,}")


def as_array(
    name: str, value: Any, *, ndim: int | None = None, max_size: int | None = None, **limits: Any
) -> Array:
    """Return a non-empty, finite float64 array within the limits `above`, `at_least` and `at_most`.

    The result may share memory with `value`: copy it before writing to it.
    """
    array = as_numpy(name, value, max_size)
    if ndim is not None and array.ndim != ndim:
        expected = "a single number" if ndim == 0 else f"{ndim}-dimensional"
        raise ValueError(f"{name} must be {expected}, but has shape {array.shape}")
    if array.size == 0:
        raise ValueError(f"{name} is empty")
    array = array.astype(np.float64, copy=False)
    low, high = float(array.min()), float(array.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError(f"{name} must be finite, but holds NaN or an infinite value")
    _check_limits(name, (low, high), **limits)
    return array


def as_grid(name: str, value: Any, **limits: Any) -> Array:
    """Return `as_array` of an argument that broadcasts, with at most `MAX_GRID_POINTS` entries."""
    return as_array(name, value, max_size=MAX_GRID_POINTS, **limits)


def as_float(name: str, value: Any, **limits: float | None) -> float:
    """Return `value` as one finite float within the limits `above`, `at_least` and `at_most`."""
    return float(as_grid(name, value, ndim=0, **limits))


def as_int(name: str, value: Any, *, at_least: int = 1, at_most: int | None = None) -> int:
    """Return `value` as one integer that lies within the given limits. 1e3 counts as 1000."""
    if not isinstance(value, int | np.integer) and (value := as_float(name, value)) % 1:
        raise ValueError(f"{name} must be an integer, not {value:g}")
    _check_limits(name, [int(value)], at_least=at_least, at_most=at_most)
    return int(value)


def as_choice[T](name: str, value: T, choices: Collection[Any] = (True, False)) -> T:
    """Return `value` if it is one of `choices`, which are strings, booleans, integers or None."""
    if not isinstance(value, str | int | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} must be one of {[*choices]}, not {reprlib.repr(value)}")
    return value


def broadcast_arguments(**arrays: Array) -> list[Array]:
    """Broadcast named arrays to one shape of at most `MAX_GRID_POINTS` points."""
    shapes = " and ".join(f"{name} of shape {a.shape}" for name, a in arrays.items() if a.ndim)
    try:
        grid = np.broadcast(*arrays.values())
    except ValueError:
        raise ValueError(f"{shapes} do not broadcast; for a grid, index one [:, None]") from None
    check_size(f"the grid of {shapes}", grid.size, MAX_GRID_POINTS)
    return [a if a.shape == grid.shape else np.full(grid.shape, a) for a in arrays.values()]


def unwrap_scalar(array: Any) -> Values:
    """Return a result as a Python float if it is a scalar, and otherwise as it is."""
    return array if np.ndim(array) else float(array)


def compute_rank_tolerance(size: int, eps: float = EPS) -> float:
    """Return the fraction of a matrix's norm below which an eigenvalue is numerically zero.

    LAPACK's error is a few times the precision `eps`, and grows slowly with the matrix's `size`.
    """
    return (32 + math.sqrt(size)) * eps
