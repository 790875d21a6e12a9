"""The three curvature matrices of a likelihood, and all their eigenvalues.

An eigensolver finds each eigenvalue only to the round-off of the largest. That suffices if the
columns have similar scales. Otherwise `estimation.linalg` decomposes a factor of the matrix.
"""

from typing import Literal, get_args

import numpy as np
import torch
from numpy.random import Generator
from scipy.linalg import eigvalsh
from torch import Tensor

from overparam._checks import EPS, Array, as_array, as_choice, compute_rank_tolerance
from overparam.estimation import linalg
from overparam.likelihood._inputs import Data, Inputs, check_finite, create_rng, to_numpy, to_tensor
from overparam.likelihood._inputs.datasets import count_samples
from overparam.likelihood.matrices import gram
from overparam.likelihood.models import BoundModel, Likelihood, bind_inputs, bind_model, check_model
from overparam.likelihood.sampling import Population, read_population
from overparam.theory import Spectrum

Kind = Literal["fisher", "empirical", "hessian"]

MIN_REFERENCE_SAMPLES, REFERENCE_SAMPLES_PER_PARAMETER = 4000, 20  # of x, to estimate F
MAX_FISHER_ERROR = 1e-5  # relative asymmetry or negativity of a given F: round-off of float32
MAX_FAST_SVD_SIZE = 1000  # up to this size an SVD takes a second, so it is used more readily
MAX_SCALE_RATIO = 1e3  # between columns, which leaves 10 digits in the smallest eigenvalue
MAX_COLUMN_EPSILON = 1e-6  # float32 passes. Coarser rounding would appear as eigenvalues
FACTOR_ERROR = 1e-9  # of a column of an eigensolver's factor, relative to its norm


def draw_reference_inputs(population: Population, rng: Generator, count: int = 0) -> Tensor:
    """Return inputs to average over: the whole sample, or draws from the distribution."""
    size = count or max(MIN_REFERENCE_SAMPLES, REFERENCE_SAMPLES_PER_PARAMETER * population.model.p)
    return population.draw_inputs(size, rng) if population.distribution else population.x


def compute_exact_diagonal(population: Population) -> Tensor | None:
    """Return the diagonal of F, if the distribution's variances make F a known diagonal matrix."""
    if population.distribution is None or population.distribution.variances is None:
        return None
    variances = to_tensor("variances", population.distribution.variances, population.x.device)
    return population.model.compute_fisher_diagonal(variances)


def as_fisher_matrix(model: Likelihood | BoundModel, fisher: Array) -> Tensor:
    """Return a validated copy of the argument `fisher`, on the model's device."""
    F = torch.tensor(as_array("fisher", fisher), device=model.device)
    if F.shape != (model.p, model.p):
        raise ValueError(f"fisher must have shape {(model.p, model.p)}, got {tuple(F.shape)}")
    tolerance = MAX_FISHER_ERROR * check_finite("entries of fisher", F).norm() + 1e-300
    is_indefinite = torch.linalg.cholesky_ex(F + tolerance.expand(model.p).diag()).info
    if is_indefinite or F.dist(F.T) > tolerance:
        raise ValueError("fisher must be symmetric and positive semi-definite")
    return F


def check_loader_size(model: Likelihood, data: Data | Inputs) -> None:
    """Raise ValueError before a loader is read, if its curvature matrix cannot fit in memory."""
    check_model(model)
    gram.check_matrix_memory(model, min(model.p, count_samples(data)))


def bind_arguments(
    model: Likelihood, data: Data | Inputs, kind: Kind, seed: int, *, split_backbone: bool = True
) -> tuple[BoundModel, Tensor, Tensor | None, Tensor | None]:
    """Return the bound model, x, y unless `kind` is "fisher", and F if it is a known diagonal."""
    if as_choice("kind", kind, get_args(Kind)) != "fisher":
        return *bind_model(model, data, split_backbone=split_backbone), None
    if not isinstance(data, Inputs):
        return *bind_inputs(model, data, split_backbone=split_backbone)[:2], None, None
    population = read_population(model, data, split_backbone=split_backbone)
    if (diagonal := compute_exact_diagonal(population)) is not None:
        return population.model, population.x, None, diagonal
    return population.model, draw_reference_inputs(population, create_rng(seed, 9)), None, None


def _has_badly_scaled_diagonal(matrix: Tensor) -> bool:
    diagonal = matrix.diagonal().abs()
    is_small = (diagonal > 0) & (diagonal * MAX_SCALE_RATIO**2 < diagonal.max())
    return len(matrix) <= MAX_FAST_SVD_SIZE and bool(is_small.any())


def compute_gram(model: BoundModel, x: Tensor, y: Tensor | None, rng: Generator) -> Tensor | None:
    """Return the smaller of BᵀB = F or F̂ and BBᵀ, or None if units may hide an eigenvalue.

    It costs far less than B itself, and its small eigenvalues cannot be tested without B. So the
    scales are tested: those of x, and those of θ on the diagonal of BᵀB. A small, wide B is cheap.
    """
    size = min(model.p, gram.count_draws(model, x, y) * (model.factor_rank if y is None else 1))
    gram.check_matrix_memory(model, size)
    if x.is_floating_point() and x.numel():
        low, high = x.reshape(len(x), -1).aminmax(dim=0)
        ranges = torch.cat([high - low, x.new_ones(1)])  # a bias has the scale 1
        ratio = high.maximum(-low).max().clamp(min=1) / ranges[ranges > 0].min()
        limit = MAX_SCALE_RATIO if size <= MAX_FAST_SVD_SIZE else MAX_SCALE_RATIO**2
        if ratio > limit or model.column_epsilon.max() > MAX_COLUMN_EPSILON:
            return None
    if size == model.p:
        return None if _has_badly_scaled_diagonal(F := gram.compute_fisher(model, x, y, rng)) else F
    if model.p <= MAX_FAST_SVD_SIZE:
        return None
    factors = [(b.output_gradients, b.inputs) for b in model.compute_factor_blocks(x, y, rng)]
    return check_finite("derivatives", gram.multiply_rows(factors).div_(len(x)))


def remove_round_off(values: Tensor, scale: Tensor | float = 0.0) -> Tensor:
    """Set to zero the eigenvalues that are round-off beside the largest, or beside `scale`."""
    tolerance = compute_rank_tolerance(len(values)) * values.abs().max().clamp(min=scale)
    return values.where(values.abs() > tolerance, 0.0)


def decompose_equilibrated(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return d, λ and V with A = diag(d) V diag(λ) Vᵀ diag(d), where VλVᵀ has a unit diagonal."""
    scales = matrix.diagonal().abs().sqrt().where(matrix.diagonal() != 0, 1.0)
    values, vectors = torch.linalg.eigh(matrix / scales / scales[:, None])
    return scales, remove_round_off(values), vectors


def estimate_factor_error(model: BoundModel, B: Tensor) -> Array:
    """Return a bound on the error in each column, which has x's precision if it is one of x's."""
    norms, x_epsilon = to_numpy(B.norm(dim=0)), to_numpy(model.column_epsilon).ravel()
    is_design = len(x_epsilon) > 1 and len(norms) - len(x_epsilon) in (0, 1)
    epsilon = np.append(x_epsilon, EPS)[: len(norms)] if is_design else x_epsilon.max()
    return linalg.estimate_column_error(norms, norms, epsilon, max(B.shape))


def compute_factor_eigenvalues(model: BoundModel, B: Tensor) -> Array:
    """Return the positive eigenvalues of BᵀB in descending order, each to its own precision."""
    return linalg.compute_singular_values(to_numpy(B), estimate_factor_error(model, B)) ** 2


def compute_symmetric_eigenvalues(matrix: Tensor) -> Array:
    """Return the eigenvalues of a symmetric matrix, of which some zeros may be omitted.

    A badly scaled matrix is written as BᵀSB, with S a matrix of signs. Then B = UΣVᵀ gives it the
    eigenvalues of ΣUᵀSUΣ, which is graded, so that the QR algorithm is accurate.
    """
    if _has_badly_scaled_diagonal(matrix):
        scales, values, vectors = map(to_numpy, decompose_equilibrated(matrix))
        if abs(values).max() < MAX_SCALE_RATIO:  # otherwise the diagonal does not show the units
            B = np.sqrt(abs(values))[:, None] * vectors.T * scales
            svd = linalg.compute_svd(B, FACTOR_ERROR * scales)
            scaled = linalg.multiply_factors(*svd.left_factors) * svd.values
            return eigvalsh(scaled.T * np.sign(values) @ scaled, driver="ev")
    return to_numpy(remove_round_off(torch.linalg.eigvalsh(matrix)))


def curvature(model: Likelihood, data: Data | Inputs, *, kind: Kind, seed: int = 0) -> Spectrum:
    """All p eigenvalues of the Fisher matrix, the empirical one or the Hessian (chapter 2).

    With the score J = ∇ log f_θ*(y | x), the three matrices are

        F = mean E[JJᵀ | xᵢ],    F̂ = mean JᵢJᵢᵀ,    ∇²Mₙ = −mean ∇² log f_θ*(yᵢ | xᵢ).

    F draws y from the model, and ignores the y in the data. It is exact in y for `Regression` and
    `Classification`; another density is sampled at least 50,000 times. Only the Hessian can have
    negative eigenvalues.

    An eigenvalue is exactly zero where columns are collinear up to the rounding of their dtype, and
    never because of a column's units. With more parameters than samples times outputs, F and F̂
    need no p × p matrix. If both are too large for memory, use `estimate_spectrum`.

    Parameters
    ----------
    model : Likelihood
        The model, whose parameters are θ*.
    data : (x, y) or DataLoader
        For F it may also be x alone, or an `Inputs`.
    kind : {"fisher", "empirical", "hessian"}
        F, F̂ or ∇²Mₙ.
    seed : int
        Random seed for the x and y that have to be sampled.

    Returns
    -------
    Spectrum
        The eigenvalues, largest first.

    Examples
    --------
    >>> from overparam.likelihood import Regression
    >>> model = Regression(torch.nn.Linear(3, 1, bias=False), sigma=1.0)
    >>> curvature(model, ([[2, 0, 0], [0, 1, 0]], [0, 0]), kind="fisher").eigenvalues
    array([2. , 0.5, 0. ])
    """
    check_loader_size(model, data)
    rng, (bound, x, y, diagonal) = create_rng(seed), bind_arguments(model, data, kind, seed)
    # A linear model's Hessian is F/ρ for any y, and so needs no p × p matrix.
    y, rho = (None, bound.information) if kind == "hessian" and bound.is_linear else (y, 1.0)
    if diagonal is not None:
        values = to_numpy(diagonal)
    elif kind == "hessian" and y is not None:
        values = compute_symmetric_eigenvalues(gram.compute_hessian(bound, x, y))
    elif (matrix := compute_gram(bound, x, y, rng)) is not None:
        values = to_numpy(remove_round_off(torch.linalg.eigvalsh(matrix)))
    else:
        values = compute_factor_eigenvalues(bound, gram.compute_factor(bound, x, y, rng))
    return Spectrum(np.sort(np.pad(values / rho, (0, bound.p - len(values))))[::-1], exact=True)


def curvature_matrix(model: Likelihood, data: Data | Inputs, *, kind: Kind, seed: int = 0) -> Array:
    """The matrix F, F̂ or ∇²Mₙ whose eigenvalues `curvature` returns (chapter 2).

    Parameters
    ----------
    model, data, kind, seed
        As for `curvature`.

    Returns
    -------
    array
        The p × p matrix.

    Examples
    --------
    >>> from overparam.likelihood import Regression
    >>> model = Regression(torch.nn.Linear(2, 1, bias=False), sigma=2.0)
    >>> curvature_matrix(model, Inputs.normal(2, variances=[1, 8]), kind="fisher")
    array([[0.25, 0.  ],
           [0.  , 2.  ]])
    """
    check_model(model)
    gram.check_matrix_memory(model, model.p)
    rng, (bound, x, y, diagonal) = create_rng(seed), bind_arguments(model, data, kind, seed)
    if diagonal is not None:
        return np.diag(to_numpy(diagonal))
    if kind == "hessian" and y is not None:
        return gram.compute_hessian(bound, x, y).cpu().numpy()
    return gram.compute_fisher(bound, x, y, rng).cpu().numpy()


def scores(model: Likelihood, data: Data) -> Array:
    """The score Jᵢ = ∇ log f_θ*(yᵢ | xᵢ) of each observation (chapter 2).

    Parameters
    ----------
    model : Likelihood
        The model, whose parameters are θ*.
    data : (x, y) or DataLoader
        The observations.

    Returns
    -------
    array
        An n × p matrix: the paper's Ĵ, transposed.

    Examples
    --------
    >>> from overparam.likelihood import Regression
    >>> model = Regression(torch.nn.Linear(2, 1, bias=False), sigma=1.0).at([0, 0])
    >>> scores(model, ([[1, 2]], [3]))
    array([[3., 6.]])
    """
    bound, x, y = bind_model(model, data)
    return check_finite("derivatives", bound.compute_scores(bound.theta, x, y)).cpu().numpy()


def fisher_residual(model: Likelihood, data: Data) -> Array:
    """The mean over the samples of w(z) = ∇²f/f, which is F̂ − ∇²Mₙ (chapters 2 and 5).

    Sections 3.1.2 and 3.3.2 print the opposite sign.

    Parameters
    ----------
    model : Likelihood
        The model, whose parameters are θ*.
    data : (x, y) or DataLoader
        The observations. Pass a single one for w(z) itself.

    Returns
    -------
    array
        A p × p matrix.

    Examples
    --------
    >>> from overparam.likelihood import Regression
    >>> model = Regression(torch.nn.Linear(1, 1, bias=False), sigma=1.0).at([0])
    >>> fisher_residual(model, ([[1.0]], [3.0]))  # (ε² − 1) x²
    array([[8.]])
    """
    bound, x, y = bind_model(model, data)
    empirical = gram.compute_fisher(bound, x, y, create_rng(0))
    return to_numpy(empirical.sub_(gram.compute_hessian(bound, x, y)))
