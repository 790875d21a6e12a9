"""Checks for the chapters' `assert` statements, which explain themselves when they fail.

Each takes the claim in words and then the values. It returns True, or raises an `AssertionError`
that gives the claim, the values and the tolerance. Arrays are compared entry by entry, and NaN
always fails. `book=True` marks a claim that holds only for the book's settings.

>>> from overparam import check
>>> assert check.close("the risk is 4", 4.5, 4, rtol=0.1, book=True)
Traceback (most recent call last):
AssertionError: Not confirmed: the risk is 4.
Found 4.5 and expected 4. They differ by 0.5, and the tolerance is 0.4.
This claim holds only for the book's settings. If you changed one, nothing is wrong.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

BOOK_NOTE = "This claim holds only for the book's settings. If you changed one, nothing is wrong."
GENERAL_NOTE = "This claim should hold at any settings that meet the conditions in the text."
DIFFERENCE = "Found {:.8g} and expected {:.8g}. They differ by {:.3g}, and the tolerance is {:.3g}"


@np.errstate(invalid="ignore")  # inf − inf
def close(
    claim: str,
    found: ArrayLike,
    expected: ArrayLike,
    *,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    book: bool = False,
) -> bool:
    """Check that |found − expected| ≤ atol + rtol·|expected|, as `numpy.allclose` does."""
    __tracebackhide__ = True  # IPython and pytest then end the traceback at the caller's line
    found, expected, rtol, atol = _broadcast_floats(found, expected, rtol, atol)
    passed = np.isclose(found, expected, rtol=rtol, atol=atol)
    entries = found, expected, abs(found - expected), atol + rtol * abs(expected)
    return _verify_claim(claim, book, passed, DIFFERENCE + ".", *entries)


def agrees(
    claim: str,
    mean: ArrayLike,
    expected: ArrayLike,
    error: ArrayLike,
    *,
    slack: ArrayLike = 0,
    sigmas: float = 4,
    book: bool = False,
) -> bool:
    """Check a simulation: |mean − expected| < sigmas·error + slack.

    `error` is the standard error of `mean`, and `slack` allows for the finite size of the problem.
    """
    __tracebackhide__ = True
    mean, expected, error, slack = _broadcast_floats(mean, expected, error, slack)
    difference, tolerance = abs(mean - expected), sigmas * error + slack
    passed = (difference < tolerance) & np.isfinite(tolerance)
    template = DIFFERENCE + ": {:g} standard errors of {:.3g}, plus {:.3g} for finite size."
    entries = mean, expected, difference, tolerance, sigmas, error, slack
    return _verify_claim(claim, book, passed, template, *entries)


def ordered(claim: str, *values: ArrayLike, strict: bool = True, book: bool = False) -> bool:
    """Check that each value is less than the next, or with `strict=False` no greater."""
    __tracebackhide__ = True
    if len(values) < 2:
        raise ValueError("ordered needs two values or more: write *values to pass a sequence")
    for position, pair in enumerate(pairwise(values), start=1):
        low, high = _broadcast_floats(*pair)
        passed, sign = (low < high, "<") if strict else (low <= high, "≤")
        template = "It needs {:.8g} {} {:.8g} (values {} and {}), with no tolerance."
        _verify_claim(claim, book, passed, template, low, sign, high, position, position + 1)
    return True


def equal(claim: str, found: Any, expected: Any, *, book: bool = False) -> bool:
    """Check exact equality, of counts, words, arrays or sympy expressions.

    sympy compares forms, so write an identity as `equal(claim, sp.simplify(left - right), 0)`.
    """
    __tracebackhide__ = True
    return _verify_claim(claim, book, found == expected, "Found {}, not {}.", found, expected)


def holds(claim: str, condition: Any, *, book: bool = False) -> bool:
    """Check a fact with no two sides to show, such as `surplus.is_positive`."""
    __tracebackhide__ = True
    return _verify_claim(claim, book, bool(condition), "Found {}, not True.", condition)


def _broadcast_floats(*values: Any) -> tuple[NDArray[np.float64], ...]:
    lists = [value.tolist() if hasattr(value, "tolist") else value for value in values]  # tensors
    return np.broadcast_arrays(*(np.asarray(value, dtype=float) for value in lists))


def _verify_claim(claim: str, book: bool, passed: Any, template: str, *values: Any) -> bool:
    """Return True if every entry `passed`, or raise with `values` formatted into `template`.

    If `passed` is an array, the message has the `values` of its first failing entry.
    """
    __tracebackhide__ = True
    if not (passed := np.asarray(passed)).size:
        raise ValueError("there is nothing to compare: an array is empty")
    if passed.all():
        return True
    if passed.ndim:
        index = np.argwhere(~passed)[0].tolist()
        values = tuple(np.broadcast_to(value, passed.shape)[*index] for value in values)
        template += f" That is entry {index}; {np.sum(~passed)} of {passed.size} entries fail."
    note = BOOK_NOTE if book else GENERAL_NOTE
    raise AssertionError(f"Not confirmed: {claim}.\n{template.format(*values)}\n{note}")
