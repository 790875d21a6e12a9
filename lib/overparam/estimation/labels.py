"""Class labels: the label encoder, and labels as the targets of a classifier."""

import numpy as np

from overparam._checks import Array
from overparam._memory import check_memory
from overparam.estimation.families import Bernoulli, Family, Softmax

IGNORE_INDEX = -100  # torch's marker of a label to skip, which is never taken for a class
MAX_SINGLETON_COUNT = 10  # integers with gaps are a continuous y if more than this occur only once


def is_one_hot(y: np.ndarray) -> bool:
    """Return whether the last axis of y holds a single 1 among 0s."""
    is_numeric_matrix = y.ndim > 1 and y.shape[-1] > 1 and y.dtype.kind in "biuf"
    return bool(is_numeric_matrix and np.isin(y, (0, 1)).all() and (y.sum(-1) == 1).all())


def encode_labels(y: np.ndarray, class_count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's class index, in the shape of y, and the sorted classes.

    If `class_count` is given, integers from 0 to `class_count` − 1 are their own indices even if
    some are absent, and any other labels must take exactly that many values.
    """
    classes, indices = np.unique(y, return_inverse=True)
    is_numeric = y.dtype.kind in "biuf"
    if class_count and is_numeric and np.isin(classes, np.arange(class_count)).all():
        return y.astype(np.intp), np.arange(class_count)
    if class_count and (len(classes) != class_count or (is_numeric and IGNORE_INDEX in classes)):
        raise ValueError(
            f"y has {len(classes)} different labels, from {classes[0]} to {classes[-1]}, and module"
            f" has {class_count} classes: number them from 0 to {class_count - 1}, ignoring none"
        )
    return indices, classes


def create_class_targets(indices: np.ndarray, logit_count: int) -> tuple[Family, Array]:
    """Return the family of a classifier with `logit_count` logits, and y in its form."""
    check_memory("the one-hot encoding of y", (indices.size, logit_count))
    if logit_count == 1:
        return Bernoulli(), indices[..., None].astype(float)
    return Softmax(), np.asfortranarray(indices[..., None] == np.arange(logit_count), dtype=float)


def read_labels(y: np.ndarray) -> tuple[Family, Array, np.ndarray | None]:
    """Return the family, the targets and the classes for labels, or for columns of 0s and 1s."""
    if is_one_hot(y):
        indices, classes = encode_labels(y.argmax(-1).ravel(), y.shape[-1])
    elif y.size == len(y):
        indices, classes = encode_labels(y.ravel())
    elif y.ndim == 2 and np.isin(y, (0, 1)).all():
        return Bernoulli(), y.astype(float), None
    else:
        raise ValueError("y must hold one label for each sample, or columns of 0s and 1s")
    if y.dtype.kind in "iuf" and is_continuous(classes, np.bincount(indices)):
        raise ValueError(
            f"y is continuous or holds proportions ({len(classes):,} values in {len(y):,} samples),"
            ' and "logistic" takes class labels: use "linear", or pass the labels as strings'
        )
    if len(classes) < 2:
        raise ValueError("y has only one class")
    return *create_class_targets(indices, len(classes) if len(classes) > 2 else 1), classes


def is_continuous(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether numbers that occur `counts` times are measurements, and not class labels."""
    has_gaps = np.diff(values).max(initial=0) > 1 or len(values) > counts.sum() / 2
    return bool((values % 1).any() or (has_gaps and np.sum(counts == 1) > MAX_SINGLETON_COUNT))
