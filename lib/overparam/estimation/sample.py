"""The distinct observations of a data set, in an order that does not depend on the caller's."""

from typing import Any

import numpy as np
from scipy import sparse

from overparam._checks import Array
from overparam.estimation.labels import encode_labels

# Identical rows are copies if they are this many times as frequent as independent columns would
# make them. Dependence among a few discrete columns gives less: up to e² for a one-hot encoding.
MIN_COPY_EXCESS = 10
MAX_FREQUENCY_SAMPLES = 1000  # from which the columns' frequencies are estimated


class Sample:
    """Observations of positive weight, sorted by a hash. Copies are merged into one's weight.

    `weights` sum to 1, and `offset` is the log exposure. `groups` numbers the units that are left
    out whole. `indices` gives each of the caller's rows its index here, or −1 if its weight is 0,
    and `row_weights` its own fraction of the weight. `fingerprint` is a hash of y and the weights
    in the caller's order.
    """

    def __init__(self, x: Any, y: Array, weights: Array, offset: Array, groups: Any = None) -> None:
        context = offset if groups is None else np.column_stack([offset, groups])
        x_keys = hash_rows(x, seed=0) + hash_rows(context, seed=1)
        y_keys = hash_rows(y.reshape(len(y), -1), seed=2)
        rows = np.lexsort((weights, keys := x_keys + y_keys))
        rows = rows[weights[rows] > 0]
        _, firsts, merged = np.unique(keys[rows], return_index=True, return_inverse=True)
        if not are_ties_copies(x, x_keys, y_keys, rows, merged):
            firsts = merged = np.arange(len(rows))
        distinct = rows[firsts]
        self.x, self.y, self.offset = x[distinct], np.asfortranarray(y[distinct]), offset[distinct]
        self.groups = encode_labels(firsts if groups is None else groups[distinct])[0]
        self.group_count, self.indices = int(self.groups.max()) + 1, np.full(len(y), -1)
        self.indices[rows] = merged
        self.row_weights = weights / weights.sum()
        self.weights = np.bincount(merged, self.row_weights[rows])
        is_redundant = y.shape[-1] == 2 and (y.sum(-1) == 1).all()
        labels = y[..., 1:] if is_redundant else y  # the same for one logit and for two
        self.fingerprint = hash_rows(np.append(labels, self.row_weights)[None], seed=3)[0]

    def compute_standard_error(self, values: Array) -> float:
        """Return the standard error of the weighted mean of `values`, clustered by group."""
        return compute_standard_error(values, self.weights, self.groups)

    def restore_order(self, values: Array) -> Array:
        """Return one of `values` for each of the caller's rows, and NaN where its weight is 0."""
        return np.concatenate([values, np.full_like(values[:1], np.nan)])[self.indices]


@np.errstate(over="ignore", invalid="ignore")
def compute_standard_error(values: Array, weights: Array, groups: np.ndarray) -> float:
    """Return the cluster-robust standard error of Σ weightᵢ valueᵢ, or inf if it overflows."""
    totals = np.bincount(groups, weights * (values - weights @ values))
    return float(np.fmin(np.sqrt(totals @ totals * len(totals) / (len(totals) - 1)), np.inf))


def hash_rows(matrix: Any, seed: int) -> np.ndarray:
    """Return a 64-bit hash of each row, which is the same for a dense and a sparse matrix."""
    multipliers = np.random.default_rng(seed).integers(2**64, size=matrix.shape[1], dtype=np.uint64)
    bits = ((matrix.data if sparse.issparse(matrix) else matrix) + 0.0).view(np.uint64)  # no −0
    bits ^= bits >> np.uint64(32)  # the low bits of a round number are all zero
    if sparse.issparse(matrix):
        bits = sparse.csr_array((bits, matrix.indices, matrix.indptr), shape=matrix.shape)
    return bits @ (multipliers | np.uint64(1))


def are_ties_copies(x: Any, x_keys: Any, y_keys: Any, rows: np.ndarray, merged: np.ndarray) -> bool:
    """Return whether identical rows are copies of one observation, and not ties by chance.

    Chance explains them if the columns' own frequencies predict about as many. It also does if
    the tied x and y each recur in other combinations, which covers strongly dependent columns.
    """
    tie_counts = count_occurrences(merged) - 1
    if not tie_counts.any():
        return False
    match_counts = np.minimum(count_occurrences(x_keys[rows]), count_occurrences(y_keys[rows])) - 1
    subset = rows[:: 1 + len(rows) // MAX_FREQUENCY_SAMPLES]
    cells = sparse.hstack([sparse.coo_array(x[subset]), encode_labels(y_keys[subset, None])[0]])
    # For each column, the ordered pairs of rows that agree in it: as nonzeros, or as zeros.
    columns, size = cells.col, len(subset)
    pairs = np.bincount(columns, count_occurrences(columns + 1j * cells.data) - 1, cells.shape[1])
    zero_counts = size - np.bincount(columns, minlength=cells.shape[1])
    probability = np.prod((pairs + zero_counts * (zero_counts - 1)) / (size * (size - 1)))
    is_excessive = tie_counts.mean() > MIN_COPY_EXCESS * (len(rows) - 1) * probability
    return bool(is_excessive and np.average(match_counts > tie_counts, weights=tie_counts) < 0.5)


def count_occurrences(values: np.ndarray) -> np.ndarray:
    """Return, for each of `values`, how many of them equal it."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse]
