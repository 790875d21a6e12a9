"""A singular value decomposition whose accuracy does not depend on the units of the columns."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from overparam._checks import EPS, Array, compute_rank_tolerance
from overparam._memory import check_memory

# An eigenvalue of a Gram matrix above this fraction of the largest has 8 correct digits.
GRAM_RESOLUTION = 1e-8
# A direction is null if the matrix maps it to this fraction of its smallest column, or less.
NULL_TOLERANCE = 1e-11
MAX_UNGRADED_RATIO = 1e6  # rows of R whose norms differ by more than this need Jacobi's method
GRAM_BATCH_SIZE = 64  # columns of a sparse matrix's Gram matrix that are computed together


class Svd(NamedTuple):
    """A = U diag(values) Vᵀ, with positive values in descending order.

    U is the product of `left_factors` and V that of `right_factors`: see `multiply_factors`.
    `orthogonality_error` bounds the entries of UᵀU − I.
    """

    left_factors: list[Any]
    values: Array
    right_factors: list[Any]
    orthogonality_error: float


def multiply_factors(*factors: Any) -> Array:
    """Return the product of matrices or operators, evaluated from right to left."""
    first, *rest = factors
    return first @ multiply_factors(*rest) if rest else first


def compute_column_norms(matrix: Array) -> Array:
    """Return the Euclidean norm of each column, without a temporary copy of `matrix`."""
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix))


def centre_columns(
    x: Array, weights: Array | None = None, fit_intercept: bool = True
) -> tuple[Array, Array]:
    """Return a copy of x minus its column means, which are 0 without an intercept, and those means.

    `weights` sum to 1. A second pass removes the rounding error of the first.
    """
    weights = fit_intercept * (np.full(len(x), 1 / len(x)) if weights is None else weights)
    centred = x - (mean := weights @ x)
    centred -= (correction := weights @ centred)
    return centred, mean + correction


def estimate_column_error(
    raw_norms: Array, norms: Array, column_epsilon: Array | float, size: int
) -> Array:
    """Bound the error in each column, from the precision of its input and from arithmetic.

    `raw_norms` and `norms` are the columns' norms before and after centring, and `size` is the
    longer side of the matrix.
    """
    return 2 * column_epsilon * raw_norms + compute_rank_tolerance(size) * norms


def compute_svd(matrix: Array, column_error: Array, max_rank: int | None = None) -> Svd:
    """Decompose `matrix` by its smaller Gram matrix if that is accurate, or else by pivoted QR.

    A direction is dropped only if it is within `column_error` of zero, and never because its
    columns are small. `max_rank` is a known bound, such as n − 1 for n centred rows.
    """
    if svd := decompose_gram_matrix(matrix, compute_column_norms(matrix), column_error, max_rank):
        return svd
    q, r = factorise_pivoted_qr(matrix, column_error)
    row_norms = compute_column_norms(r.T)
    if not len(r) or row_norms.max() <= MAX_UNGRADED_RATIO * row_norms.min():
        right, values, rotation = np.linalg.svd(r.T, full_matrices=False)
        return Svd([q, rotation.T], values, [right], EPS)
    # jobv=1 accumulates the Jacobi rotations T, whose small entries are then accurate too. So
    # V = RᵀT/s keeps the relative accuracy of each column of R, which LAPACK's own V does not.
    values, _, rotation, work, *_ = linalg.lapack.dgejsv(r.T, joba=2, jobv=1, jobr=0, jobp=0)
    values *= work[0] / work[1]
    return Svd([q, rotation], values, [r.T, rotation / values], EPS)


def compute_singular_values(matrix: Array, column_error: Array) -> Array:
    """Return the `values` of `compute_svd`, without the cost of Jacobi's method."""
    svd = decompose_gram_matrix(matrix, compute_column_norms(matrix), column_error, None)
    return svd.values if svd else linalg.svdvals(factorise_pivoted_qr(matrix, column_error)[1].T)


def decompose_gram_matrix(
    matrix: Any, column_norms: Array, column_error: Array, max_rank: int | None
) -> Svd | None:
    """Return the SVD from the smaller of AᵀA and AAᵀ, or None if squaring A loses a direction.

    A is an array, or an operator with `shape`, `T` and `@`.
    """
    is_wide, size = matrix.shape[1] >= matrix.shape[0], min(matrix.shape)
    check_memory("the Gram matrix of the data", (size, size))
    tall = matrix.T if is_wide else matrix
    if isinstance(tall, np.ndarray):
        gram_matrix = tall.T @ tall
    else:
        batches = np.array_split(np.eye(size), 1 + size // GRAM_BATCH_SIZE, axis=1)
        gram_matrix = np.hstack([tall.T @ (tall @ batch) for batch in batches])
    values, vectors = np.linalg.eigh(gram_matrix)
    is_resolved = values > max(GRAM_RESOLUTION * values[-1], column_error @ column_error)
    smallest_norm = column_norms[column_norms > column_error].min(initial=np.inf)
    if not is_resolved.any() or (
        is_resolved.sum() < min(size, max_rank or size)
        and np.linalg.norm(tall @ vectors[:, ~is_resolved]) > NULL_TOLERANCE * smallest_norm
    ):
        return None
    descending = np.flatnonzero(is_resolved)[::-1]
    values, vectors = np.sqrt(values[descending]), vectors[:, descending]
    long_factors, error = [tall, vectors / values], EPS * (values[0] / values[-1]) ** 2
    left, right = ([vectors], long_factors) if is_wide else (long_factors, [vectors])
    return Svd(left, values, right, error)


def factorise_pivoted_qr(matrix: Array, column_error: Array) -> tuple[Array, Array]:
    """Return A ≈ QR, where Q is orthonormal and has as many columns as A has rank.

    A column adds to the rank if its distance from the span of the others exceeds its
    `column_error`, however small it is. The rows of R descend in norm, and R is well conditioned
    once they are scaled alike. So a Cholesky factorisation of RRᵀ + λ is accurate.
    """
    check_memory("the QR factorisation of the data", matrix.shape)
    outer, r = linalg.qr(matrix, mode="economic")
    q, pivots = np.eye(len(r)), np.zeros(0, int)

    @np.errstate(all="ignore")
    def propagate_error(columns: Array) -> Array:
        """Return the error that each of `columns` inherits from the pivot columns that span it."""
        coordinates = linalg.solve_triangular(r[: len(pivots), pivots], columns[: len(pivots)])
        return compute_column_norms(column_error[pivots, None] * coordinates)

    # Pivoting takes the longest remainder first, which may be a large column's rounding error. So
    # each round sets such remainders to 0, and accepts the pivots that precede the next one.
    while True:
        remainders = np.sqrt(np.cumsum(r[::-1] ** 2, 0))[::-1]  # of each column, from that row down
        r[remainders <= np.fmax(column_error, propagate_error(r))] = 0
        if not r[(rank := len(pivots)) :].any():
            return outer @ q[:, :rank], r[:rank]
        rotation, corner, order = linalg.qr(r[rank:], mode="economic", pivoting=True)
        q[:, rank:], r[rank:, order] = q[:, rank:] @ rotation, corner
        is_resolved = abs(corner.diagonal()) > column_error[order[: len(corner)]]
        pivots = np.append(pivots, order[: np.cumprod(is_resolved).sum()])
        is_resolved = propagate_error(np.eye(len(pivots))[:, rank + 1 :]) < 1
        pivots = pivots[: rank + 1 + np.cumprod(is_resolved).sum()]
