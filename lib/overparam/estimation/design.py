"""The inputs in coordinates where the ridge penalty is diagonal and units drop out."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from overparam._checks import Array, Values
from overparam.estimation import linalg

# A sparse x is decomposed while n·min(n, p)² is at most this, which takes about 0.1 s.
MAX_SPARSE_DECOMPOSITION_COST = 3e8
INFINITE_PENALTY = 1e100  # times the largest eigenvalue, it is as good as infinite
MIN_SUBTRACTED_COMPLEMENT = 1e-4  # below this, 1 − leverage has lost digits to cancellation


class Design:
    """The outputs as η = Zc, with the penalty τ‖w‖²/2 = Σⱼ dⱼcⱼ²/2 and dⱼ = τ/eⱼ.

    The columns of `basis` Z are the principal components of x/scale, normalised to a weighted
    mean square of 1, and the `eigenvalues` eⱼ are their variances. An intercept is a first column
    of ones with d = 0. Without `decompose`, and for a large sparse x, `is_orthonormal` is false and
    the columns of Z are those of x, centred and normalised.

    `weights` sum to 1. `column_epsilon` is the relative precision that x was stored in.
    """

    def __init__(
        self,
        x: Any,
        weights: Array,
        *,
        fit_intercept: bool,
        column_epsilon: Values,
        scale: Values = 1.0,
        decompose: bool = True,
    ) -> None:
        self.n, p = x.shape
        self.weights, self.root_weights = weights, np.sqrt(weights)[:, None]
        self.intercept_count, self.scale = int(fit_intercept), scale
        # The matrix to decompose is √weights · (x − mean)/scale. A sparse x has an intercept.
        matrix: Any
        if sparse.issparse(x):
            self.mean, deviations = compute_column_moments(x, weights)
            scaled, norms = (x * self.root_weights / scale).tocsr(), deviations / scale
            matrix = SparsePlusRankOne(scaled, np.sqrt(weights), -self.mean / scale)
        else:
            matrix, self.mean = linalg.centre_columns(x, weights, fit_intercept)
            matrix *= self.root_weights
            matrix /= scale
            norms = linalg.compute_column_norms(matrix)
        raw_norms = np.hypot(norms, self.mean / scale)
        error = linalg.estimate_column_error(raw_norms, norms, column_epsilon, max(x.shape))
        kept, svd = norms > error, None
        max_rank = min(self.n - self.intercept_count, int(kept.sum()))
        if decompose and not sparse.issparse(x):
            svd = linalg.compute_svd(matrix, error, max_rank)
        elif decompose and self.n * min(x.shape) ** 2 <= MAX_SPARSE_DECOMPOSITION_COST:
            svd = linalg.decompose_gram_matrix(matrix, norms, error, max_rank)
        self.is_orthonormal = svd is not None
        if svd is None:
            axes = sparse.eye_array(p, format="csc")[:, kept]
            svd = linalg.Svd([matrix, axes / norms[kept]], norms[kept], [axes], np.inf)
            if sparse.issparse(x):
                columns = sparse.hstack([np.zeros((self.n, 1)), x[:, kept] / deviations[kept]])
                shift = np.append(1, -self.mean[kept] / deviations[kept])
                self.basis = SparsePlusRankOne(columns.tocsr(), np.ones(self.n), shift)
        self.svd, self.eigenvalues = svd, svd.values**2

    @cached_property
    def basis(self) -> Any:
        """Z, of shape (n, coordinates)."""
        basis = np.ones((self.n, self.intercept_count + len(self.eigenvalues)), order="F")
        components = linalg.multiply_factors(*self.svd.left_factors)
        np.divide(components, self.root_weights, out=basis[:, self.intercept_count :])
        if self.intercept_count:  # a direction near the rounding level magnifies the centring error
            basis[:, 1:] -= self.weights @ basis[:, 1:]
        return basis

    @cached_property
    def single_precision_basis(self) -> Any:
        """Z in float32, which is accurate enough for a search direction and twice as fast."""
        return self.basis.astype(np.float32) if isinstance(self.basis, np.ndarray) else self.basis

    @cached_property
    def leverage_terms(self) -> Array:
        """Each coordinate's contribution to each sample's leverage at τ = 0."""
        return np.einsum("i,ij,ij->ij", self.weights, self.basis, self.basis)

    @cached_property
    def leverage_complement(self) -> Array:
        """1 − leverage at τ = 0. It is exactly 0 for a sample that the fit interpolates."""
        if (rank := self.basis.shape[1]) == self.n:
            return np.zeros(self.n)
        complement = 1 - self.leverage_terms.sum(1)
        small = np.flatnonzero(complement < MIN_SUBTRACTED_COMPLEMENT)
        residuals = self.basis @ (self.basis[small] * self.root_weights[small]).T
        residuals[small, np.arange(len(small))] -= 1 / self.root_weights[small, 0]
        complement[small] = self.weights @ residuals**2
        noise_floor = rank * (10 * self.svd.orthogonality_error) ** 2
        return np.where(complement < noise_floor, 0, complement)

    def compute_penalties(self, tau: Values) -> Array:
        """Return d, with the coordinates along the first axis. It is finite even at τ = ∞."""
        tau = np.minimum(tau, INFINITE_PENALTY * self.eigenvalues.max(initial=0))
        return np.multiply.outer(np.append([0] * self.intercept_count, 1 / self.eigenvalues), tau)

    def compute_coefficients(self, coordinates: Array) -> tuple[Array, Array]:
        """Return the coefficients (outputs, p) and the intercepts of c, in the units of x."""
        intercepts, components = np.split(coordinates, [self.intercept_count])
        factors = *self.svd.right_factors, components / self.svd.values[:, None]
        coefficients = linalg.multiply_factors(*factors).T / self.scale
        return coefficients, intercepts.sum(0) - coefficients @ self.mean


class SparsePlusRankOne:
    """The matrix S + uvᵀ, such as a centred sparse matrix. It is never made dense."""

    # scipy's LinearOperator would do, but its dispatch makes a fit to text a quarter slower.
    def __init__(self, S: Any, u: Array, v: Array) -> None:
        self.S, self.u, self.v, self.shape, self.dtype = S, u, v, S.shape, S.dtype

    @cached_property
    def T(self) -> "SparsePlusRankOne":
        return SparsePlusRankOne(self.S.T, self.v, self.u)

    def __matmul__(self, matrix: Array) -> Array:
        return self.S @ matrix + self.u[:, None] * (self.v @ matrix)


def compute_column_moments(x: Any, weights: Array) -> tuple[Array, Array]:
    """Return the weighted mean and standard deviation of each column of a dense or sparse x."""
    if sparse.issparse(x):
        mean, variance = mean_variance_axis(x, axis=0, weights=weights)
    else:
        centred, mean = linalg.centre_columns(x, weights)
        variance = weights @ np.square(centred, out=centred)
    return mean, np.sqrt(variance)
