"""Roots at every point of a grid at once: of one equation, or of a system with integrals.

One equation goes to scipy's bracketing solver. scipy has no solver for many independent systems: on
the 1,000-point curves of `make bench-library`, `scipy.optimize.root` was over 60 times slower point
by point, and 6 to 16 times on banded blocks.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from overparam._checks import Array

Function = Callable[..., Array]
# From a node count, the unknowns and the parameters, to the two sides of each equation.
Equations = Callable[..., list[tuple[Array, Array]]]

BLOCK_SIZE = 2**13  # points solved together, which bounds the solver's memory
LOG_TOLERANCE = 1e-14  # of a positive root, relative; tests/theory/test_accuracy.py needs 1e-11
RANGE_ERROR = "gamma, the spectrum and the other arguments span too many orders of magnitude"

NODE_COUNTS = (16, 32, 64, 128, 256, 512, 1024)  # each doubling about squares the error
COARSE_TOLERANCE = 0.03  # on the first rule, which only finds a start
STEP_TOLERANCE = 2e-5  # a Newton step or a doubling this small leaves an error of about its square
FINITE_DIFFERENCE_STEP = 1e-6  # in the logarithms; the Jacobian's round-off is then 1e-10
MAX_STEP_LENGTH, MAX_ITERATIONS = 2.0, 80
MAX_CONDITION = 1e7  # beyond this, round-off in the integrals could move a root by 1e-4


def map_blocks(function: Function, block_size: int, *arrays: Array) -> Array:
    """Apply `function` to blocks of the last axis of `arrays`, and concatenate the results."""
    starts = range(0, arrays[0].shape[-1] or 1, block_size)
    results = [function(*(array[..., i : i + block_size] for array in arrays)) for i in starts]
    return np.concatenate(results, axis=-1)


def find_root(function: Function, low: Array, high: Array, *args: Array, atol: float = 0) -> Array:
    """Return the x between `low` and `high` at which function(x, *args) = 0, for vectors."""
    from scipy.optimize import elementwise  # its import takes longer than this package's

    def solve_block(low: Array, high: Array, *args: Array) -> Array:
        tolerances = {"xatol": atol, "fatol": atol / 20}
        result = elementwise.find_root(function, (low, high), args=args, tolerances=tolerances)
        if not result.success.all():
            raise ValueError(RANGE_ERROR)
        return result.x

    with np.errstate(all="ignore"):
        return map_blocks(solve_block, BLOCK_SIZE, low, high, *args)


def find_positive_root(compute_ratio: Function, *arrays: ArrayLike) -> Array:
    """Return the x at which compute_ratio(x, *parameters) = 1, searching in log x.

    `arrays` are low, high and the parameters, and broadcast. The root is 0 where `low` is 0, and
    infinite where `high` is.
    """
    low, high, *parameters = np.broadcast_arrays(*arrays)
    roots, mask = np.where(high < np.inf, 0.0, np.inf), (low > 0) & (high < np.inf)

    def compute_residual(log_x: Array, *args: Array) -> Array:
        return np.log(compute_ratio(np.exp(log_x), *args))

    problem = *np.log([low[mask], high[mask]]), *(array[mask] for array in parameters)
    roots[mask] = np.exp(find_root(compute_residual, *problem, atol=LOG_TOLERANCE))
    return roots


def solve_system(equations: Equations, start: Array, parameters: Array, block_size: int) -> Array:
    """Return the positive unknowns that solve `equations`, or NaN where they do not converge.

    Each point takes Newton steps, in the logarithms of its unknowns, on a coarse quadrature rule.
    The node count is then doubled until the root converges, so that each point has the rule that it
    needs. `start`, `parameters` and the result have a column for each point.
    """
    return map_blocks(lambda *block: _solve_block(equations, *block), block_size, start, parameters)


@np.errstate(all="ignore")  # a step that overflows is halved
def _solve_block(equations: Equations, start: Array, parameters: Array) -> Array:
    x, roots, active = np.log(start), np.full(start.shape, np.nan), np.arange(start.shape[1])
    for node_count in NODE_COUNTS:
        x, inverse = _run_newton(equations, node_count, x, parameters[:, active])
        # One step with the same Jacobian measures how far twice the nodes move the root.
        residual = _compute_residual(equations, 2 * node_count, x, parameters[:, active])
        step = np.matvec(inverse, residual.T).T
        length, is_stable = abs(step).max(0), abs(inverse).max((1, 2)) <= MAX_CONDITION
        x = np.where(length < 1, x - step, np.where(np.isnan(x), np.log(start[:, active]), x))
        is_done = (length < STEP_TOLERANCE) & (node_count > NODE_COUNTS[0])
        roots[:, active[is_done & is_stable]] = np.exp(x[:, is_done & is_stable])
        if is_done.all():
            break
        x, active = x[:, ~is_done], active[~is_done]
    return roots


def _compute_residual(equations: Equations, node_count: int, x: Array, parameters: Array) -> Array:
    return np.log([left / right for left, right in equations(node_count, *np.exp(x), *parameters)])


def _run_newton(
    equations: Equations, node_count: int, start: Array, parameters: Array
) -> tuple[Array, Array]:
    """Return the roots and their inverse Jacobians, by steps of limited length."""
    x, (size, count) = start.copy(), start.shape
    offsets = FINITE_DIFFERENCE_STEP * np.eye(size, size + 1)[..., None]  # the last one is zero
    inverse, active = np.empty((count, size, size)), np.arange(count)
    max_length, previous = np.full(count, MAX_STEP_LENGTH), np.zeros(x.shape)
    tolerance = COARSE_TOLERANCE if node_count == NODE_COUNTS[0] else STEP_TOLERANCE
    for _ in range(MAX_ITERATIONS):
        points = (x[:, None, active] + offsets).reshape(size, -1)
        tiled = parameters[:, np.tile(active, size + 1)]
        values = _compute_residual(equations, node_count, points, tiled)
        values = values.reshape(size, size + 1, -1).transpose(2, 0, 1)
        jacobian = (values[..., :-1] - values[..., -1:]) / FINITE_DIFFERENCE_STEP
        jacobian[np.linalg.det(jacobian) == 0] = np.eye(size)
        inverse[active] = np.linalg.inv(jacobian)
        step = np.matvec(inverse[active], values[..., -1]).T
        length = abs(step).max(0)
        step = np.where(np.isfinite(length), step, -previous / 2)
        has_reversed = ((step + previous / 2) * previous).sum(0) < 0  # shorter steps end a cycle
        max_length = np.minimum(max_length * np.where(has_reversed, 0.5, 1.3), MAX_STEP_LENGTH)
        step *= np.fmin(1, max_length / abs(step).max(0))
        x[:, active] -= step
        if not (is_active := ~(length < tolerance)).any():
            return x, inverse
        active, max_length, previous = active[is_active], max_length[is_active], step[:, is_active]
    x[:, active] = np.nan
    return x, inverse


def check_converged(roots: Array, **arguments: Array) -> None:
    """Raise if `solve_system` failed anywhere, naming the first such point."""
    if (failed := np.isnan(roots).any(0)).any():
        point = ", ".join(f"{name}={a[failed.argmax()]:.10g}" for name, a in arguments.items())
        raise ValueError(f"{point} is too extreme or too close to infinite risk: increase tau")
