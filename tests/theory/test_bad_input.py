import numpy as np
import pytest

import overparam as op
from overparam._checks import as_int

ONE = op.Spectrum([1.0, 2.0])
ENSEMBLE = {"spectrum": ONE, "gamma": 2, "tau": 1, "signal": 1, "members": 3, "noise": 2}
VALID_ARGUMENTS = {
    op.Spectrum: {"eigenvalues": [1, 2], "weights": [1, 1]},
    op.Spectrum.of_inverse: {"atoms": [1, 2], "weights": [1, 1]},
    op.Spectrum.uniform_inverse: {"low": 1, "high": 2},
    op.Spectrum.semicircle_inverse: {"center": 2},
    op.double_descent: {"gamma": 2},
    op.stieltjes: {"spectrum": ONE, "gamma": 2, "tau": 1, "a": 0},
    op.variance_bound: {"spectrum": ONE, "gamma": 2, "tau": 1},
    op.risk_bound: {"spectrum": ONE, "gamma": 2, "tau": 1, "radius": 1},
    op.ridge_risk: {"spectrum": ONE, "gamma": 2, "tau": 1, "signal": 1, "noise": 2},
    op.bagging_risk: {**ENSEMBLE, "share": 0.5},
    op.random_features_risk: {**ENSEMBLE, "features": 3},
    op.spectral_density: {"spectrum": ONE, "x": 1, "gamma": 2},
    op.optimal_tau: {"spectrum": ONE, "gamma": 2, "signal": 1, "noise": 2},
    op.robust_risk: {"covariance": ONE, "gamma": 2, "tau": 1, "signal": 1},
}
ALWAYS_INVALID = [
    np.nan,
    [1, -np.inf],
    [],
    "2",
    1j,
    [[1], [1, 2]],
    {},
    np.ma.array([1, 2], mask=[0, 1]),
]
OUT_OF_RANGE = {
    "eigenvalues": [np.eye(2), None, np.broadcast_to(1, 10**12)],
    "weights": [[1], [0, 0], [1, -1], [[1, 1]]],
    "atoms": [[1, 0], [1, -1]],
    "low": [0, [1, 2]],
    "high": [1, 0.5],
    "center": [1, -3],
    "spectrum": [op.Spectrum([1, -1]), op.Spectrum([1e-200, 1e200], exact=True), np.eye(2), None],
    "covariance": [op.Spectrum([1, -1]), np.eye(2), None],
    "gamma": [0, -1, 1e31, None, np.broadcast_to(1, 10**12)],
    "tau": [-5, 1e101, [0, 1e-101], np.broadcast_to(1.0, 10**12)],
    "a": [1e-9, -1e101, None],
    "radius": [-1, np.inf],
    "noise": [-1, np.inf, None, op.Noise.student(1)],
    "share": [0, 1.01],
    "features": [0, np.inf],
    "members": [0, 2.5, None],
    "signal": [-1, [1], [1, 2, 3], [[1, 1]]],
    "x": [None, np.broadcast_to(1, 10**12)],
}


@pytest.mark.parametrize(
    ("function", "name"), [(f, name) for f in VALID_ARGUMENTS for name in VALID_ARGUMENTS[f]]
)
def test_the_error_names_the_argument(function, name):
    function(**VALID_ARGUMENTS[function])
    for value in ALWAYS_INVALID + OUT_OF_RANGE[name]:
        with pytest.raises(ValueError, match=rf"^{name} "):
            function(**{**VALID_ARGUMENTS[function], name: value})


def test_shapes_that_do_not_broadcast_or_would_not_fit():
    with pytest.raises(ValueError, match=r"gamma of shape \(2,\) and tau of shape \(3,\) do not"):
        op.stieltjes(ONE, gamma=[1, 2], tau=[1, 2, 3])
    with pytest.raises(ValueError, match=r"gamma .* tau .* 10,000,000,000 "):
        op.stieltjes(ONE, gamma=np.ones((10**5, 1)), tau=np.ones(10**5))


def test_integers():
    assert [as_int("n", value) for value in (3, np.int8(3), 3.0)] == [3, 3, 3]
    for value in (0, 2.5, 11, "3", [3, 3], np.nan):
        with pytest.raises(ValueError, match=r"^n must"):
            as_int("n", value, at_most=10)
