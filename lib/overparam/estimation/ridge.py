"""The ridge solver."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack

from overparam._checks import EPS, Array, Values
from overparam._memory import check_memory
from overparam.estimation import linalg

MAX_CHOLESKY_PENALTIES = 8  # an eigendecomposition costs about as much as this many factorisations
# Cholesky's method keeps 10 digits if the matrix, scaled to a unit diagonal, has no eigenvalue
# below this.
MIN_CHOLESKY_EIGENVALUE = 1e-6
MAX_DIAGONAL_RATIO = 100  # an eigendecomposition loses this factor of that accuracy


def solve_ridge_path(
    x: Array, y: Array, penalties: Array, *, fit_intercept: bool, column_epsilon: Values = EPS
) -> tuple[Array, Array]:
    """Return w = (XᵀX + λ)⁺Xᵀy, of shape (penalties, outputs, p), and the intercepts.

    y has shape (n, outputs), and `penalties` holds each λ. At λ = 0, w is the minimum-norm
    solution, and columns that are collinear up to `column_epsilon` count as collinear.
    """
    is_tall, size = len(x) > x.shape[1], min(x.shape)
    check_memory("the Gram matrix of the data", (size, size))
    check_memory("the ridge fits at each tau", (len(penalties), y.shape[1], x.shape[1]))
    raw_norms, epsilon = linalg.compute_column_norms(x), EPS if penalties.all() else column_epsilon
    (x, x_mean), (y, y_mean) = (linalg.centre_columns(a, None, fit_intercept) for a in (x, y))
    norms = linalg.compute_column_norms(x)
    error = linalg.estimate_column_error(raw_norms, norms, epsilon, max(x.shape))
    # In XXᵀ, a constant fills in the null direction that centring leaves.
    gram_matrix = x.T @ x if is_tall else x @ x.T + fit_intercept * (norms @ norms) / size**2
    margin = len(error) * error**2 if is_tall else error @ error
    margin += MIN_CHOLESKY_EIGENVALUE * gram_matrix.diagonal()
    _, is_ill_conditioned = lapack.dpotrf(gram_matrix + np.diag(penalties.min() - margin), lower=1)
    if is_ill_conditioned:
        q, r = linalg.factorise_pivoted_qr(x, error)
        coefficients = _solve_shifted(r @ r.T, q.T @ y, penalties) @ r
    elif is_tall:
        coefficients = _solve_shifted(gram_matrix, x.T @ y, penalties)
    else:
        coefficients = _solve_shifted(gram_matrix, y, penalties) @ x
    return coefficients, y_mean - coefficients @ x_mean


def _solve_shifted(matrix: Array, right_side: Array, shifts: Array) -> Array:
    """Return the transpose of (A + λ)⁻¹b for each λ in `shifts`."""
    diagonal = matrix.diagonal() + shifts.min()
    is_graded = diagonal.max(initial=0) > MAX_DIAGONAL_RATIO * diagonal.min(initial=np.inf)
    if is_graded or len(shifts) <= MAX_CHOLESKY_PENALTIES:
        factors = (cho_factor(matrix + shift * np.eye(len(matrix)), lower=True) for shift in shifts)
        return np.stack([cho_solve(factor, right_side).T for factor in factors])
    values, vectors = np.linalg.eigh(matrix)
    return np.tensordot(right_side.T @ vectors / (values + shifts[:, None, None]), vectors.T, 1)
