"""Confidence intervals for scores of a sweep (chapter 12)."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

import scipy


@dataclass(frozen=True)
class Interval:
    """A mean and its confidence interval (chapter 12).

    Attributes
    ----------
    mean : float
        The sample mean.
    low, high : float
        The ends of the interval.
    """

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.3f} ({self.low:+.3f} to {self.high:+.3f})".replace("-", "−")


def difference(
    first: Mapping[int, float], second: Mapping[int, float], confidence: float = 0.95
) -> Interval:
    """The paired t interval for the mean of first − second (chapter 12).

    Parameters
    ----------
    first, second : dict
        Scores by pair or by block, from `Report.by_pair` or `Report.by_block`. They must have at
        least two keys in common, and other keys are ignored.
    confidence : float
        The confidence level.

    Returns
    -------
    Interval
        The mean difference and its interval.

    Examples
    --------
    >>> print(difference({0: 1.0, 1: 2.0, 2: 3.0}, {0: 0.9, 1: 1.8, 2: 2.7}))
    +0.200 (−0.048 to +0.448)
    """
    values = [first[key] - second[key] for key in sorted(first.keys() & second.keys())]
    if len(values) < 2:
        raise ValueError(f"first and second must have two keys in common, not {len(values)}")
    low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval(confidence)
    return Interval(fmean(values), float(low), float(high))
