"""`fit` on non-linear regressions from NIST's Statistical Reference Datasets.

The formulas, the two starts, the certified parameters and the certified residual sums of squares
are NIST's. The data are generated: x spans NIST's range, and the residuals are orthogonal to the
gradient at the certified parameters, which are therefore the exact least-squares estimate.
"""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import exp

import overparam as op
from overparam import likelihood as lk

# The formula; the range and count of x; the two starts; the certified parameters and sum.
PROBLEMS = {
    "Misra1a": (
        lambda x, a, b: a * (1 - exp(-b * x)),
        (77.6, 760, 14),
        [(500, 1e-4), (250, 5e-4)],
        ([2.3894212918e2, 5.5015643181e-4], 1.2455138894e-1),
    ),
    "BoxBOD": (
        lambda x, a, b: a * (1 - exp(-b * x)),
        (1, 10, 6),
        [(1, 1), (100, 0.75)],
        ([2.1380940889e2, 5.4723748542e-1], 1.1680088766e3),
    ),
    "Rat42": (
        lambda x, a, b, c: a / (1 + exp(b - c * x)),
        (9, 79, 9),
        [(100, 1, 0.1), (75, 2.5, 0.07)],
        ([7.2462237576e1, 2.6180768402, 6.7359200066e-2], 8.0565229338),
    ),
    "MGH09": (
        lambda x, a, b, c, d: a * (x**2 + b * x) / (x**2 + c * x + d),
        (0.0625, 4, 11),
        [(25, 39, 41.5, 39), (0.25, 0.39, 0.415, 0.39)],
        ([1.9280693458e-1, 1.9128232873e-1, 1.2305650693e-1, 1.3606233068e-1], 3.0750560385e-4),
    ),
    "Eckerle4": (
        lambda x, a, b, c: a / b * exp(-(((x - c) / b) ** 2) / 2),
        (400, 500, 35),
        [(1, 10, 500), (1.5, 5, 450)],
        ([1.5543827178, 4.0888321754, 4.5154121844e2], 1.4635887487e-3),
    ),
}


def generate_responses(formula, x, theta, residual_sum):
    jacobian = torch.func.jacrev(lambda theta: formula(x, *theta))(theta)
    noise = torch.tensor(np.random.default_rng(0).normal(size=len(x)))
    basis = torch.linalg.qr(jacobian)[0]
    residuals = noise - basis @ (basis.T @ noise)
    return formula(x, *theta) + residual_sum**0.5 * residuals / residuals.norm()


@pytest.mark.parametrize("start_index", [0, 1], ids=["far start", "near start"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_fit_reaches_the_certified_values(name, start_index):
    formula, grid, starts, (certified, residual_sum) = PROBLEMS[name]
    x = torch.tensor(np.geomspace(*grid))
    y = generate_responses(formula, x, x.new_tensor(certified), residual_sum)
    module = lk.Additive(lambda theta, x: formula(x[..., 0], *theta[0]), [starts[start_index]])
    result = op.fit(op.Regression(module, sigma=1), (x[:, None], y), tau=0)
    assert result.stationary
    # Eckerle4 is unchanged if a and b both change sign.
    assert_allclose(abs(result.theta), certified, rtol=1e-7)
    assert 2 * len(x) * result.objective == pytest.approx(residual_sum, rel=1e-9)


@pytest.mark.parametrize("start", [(1, 20), (1e-30, 35)])
def test_a_large_decrease_in_curvature_does_not_stop_the_fit(start):
    """As in NIST's MGH10, the curvature in a falls by over 30 orders of magnitude."""
    x = np.linspace(1, 2, 16)
    module = lk.Additive(lambda theta, x: theta[0, 0] * exp(theta[0, 1] * x[..., 0]), [start])
    result = op.fit(op.Regression(module, sigma=1), (x[:, None], 2 * np.exp(x)), tau=0)
    assert_allclose(result.theta, [2, 1], rtol=1e-7)
