"""Invalid and extreme input to the curvature and assumption tools."""

import dataclasses
import itertools
import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch import nn

import overparam as op
from likelihood import dense
from likelihood.dense import Apply, create_mlp, create_seeded, draw_inputs
from overparam import likelihood as lk

SEEDED = settings(max_examples=40, derandomize=True, deadline=None, database=None)
NAMES = (
    r"\b(model|module|data|x|y|kind|seed|tau|inputs|fisher|points|spread|problems|gamma|repeats)\b"
)
INVALID_VALUES = st.sampled_from(
    [
        *(
            None,
            "fisher ",
            b"1",
            1j,
            object(),
            {},
            {"x": 1},
            [],
            [[]],
            (),
            [1, [2]],
            [None, None],
            len,
        ),
        *(True, -1, 0, 0.5, 10**30, 1e300, 5e-324, np.nan, np.inf, -np.inf),
        *(np.ones(3), np.ones((2, 2, 2)), -np.eye(2), np.array(["a", "b"]), torch.ones(0, 2)),
    ]
)
SCALES = st.sampled_from([0, 1e-300, 1e-100, 1e-8, 1, 1, 1e8, 1e20, 1e29])
X, Y = draw_inputs(6, 2), np.arange(6) % 2
MODELS = {
    "linear": lambda: lk.linear(2).model,
    "logistic": lambda: lk.logistic(2).model,
    "network": lambda: op.Regression(create_seeded(create_mlp, 2, 2, 1), sigma=1.0, bound=1.0),
    "classifier": lambda: op.Classification(create_seeded(create_mlp, 2, 1, 3, nn.Softplus)),
    "density": lambda: op.Likelihood(
        lambda theta, x, y: -((y - (x @ theta).sin()) ** 2) / 2,
        lambda theta, x, rng: rng.normal((x @ theta).sin()),
        theta=[0.5, -0.3],
    ),
}
CALLS = {
    op.curvature: {"kind": "fisher", "seed": 0},
    lk.curvature_matrix: {"kind": "empirical", "seed": 0},
    lk.scores: {},
    lk.fisher_residual: {},
    op.check_assumptions: dict(tau=0.1, inputs=None, fisher=None, points=2, spread=1, seed=0),  # noqa: C408
}


def assert_finite(result):
    if isinstance(result, lk.Family):
        for report in result.reports:
            assert_finite(report)
        for trend in result.trends.values():
            assert not np.isnan([*trend.values, trend.slope or 0, trend.se or 0]).any()
    elif isinstance(result, lk.Assumptions):
        for value in (getattr(result, field.name) for field in dataclasses.fields(result)):
            if not isinstance(value, lk.Quantity):
                assert np.isfinite(value).all()
            elif value.status != "infinite":
                assert np.isfinite([value.value, value.se]).all()
        assert result.s_p >= 0
    else:
        assert np.isfinite(getattr(result, "eigenvalues", result)).all()
    assert "nan" not in str(result)


def assert_finite_or_rejected(call, **arguments):
    try:
        result = call(**arguments)
    except ValueError as error:
        message = str(error)
    else:
        return assert_finite(result)
    assert re.search(NAMES, message), message


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)
@pytest.mark.parametrize("name", MODELS)
def test_valid_arguments_give_finite_results(call, name):
    assert_finite(call(MODELS[name](), (X, Y), **CALLS[call]))


@settings(SEEDED, max_examples=80)
@given(
    st.sampled_from(list(CALLS)), st.sampled_from(["linear", "network"]), INVALID_VALUES, st.data()
)
def test_invalid_value_in_any_argument(call, name, invalid, data):
    arguments = {"model": MODELS[name](), "data": (X, Y), **CALLS[call]}
    name_to_replace = data.draw(st.sampled_from([*arguments, "x", "y"]))
    change = {"x": {"data": (invalid, Y)}, "y": {"data": (X, invalid)}}.get(
        name_to_replace, {name_to_replace: invalid}
    )
    assert_finite_or_rejected(call, **(arguments | change))


@SEEDED
@given(
    st.sampled_from(["problems", "gamma", "tau", "repeats", "points", "spread", "seed"]),
    INVALID_VALUES,
)
def test_invalid_value_in_check_family(name_to_replace, invalid):
    arguments = {"problems": [lk.linear(p) for p in (2, 3, 4)], "gamma": 0.5, "repeats": 1}
    assert_finite_or_rejected(lk.check_family, **(arguments | {name_to_replace: invalid}))


@pytest.mark.filterwarnings("ignore:overflow")
@settings(SEEDED, max_examples=40)
@given(
    st.sampled_from(list(CALLS)),
    st.sampled_from(list(MODELS)),
    st.sampled_from(["fisher", "empirical", "hessian"]),
    st.sampled_from([1, 2, 6]),
    SCALES,
    SCALES,
)
def test_extreme_data_and_parameters(call, name, kind, n, size, weight):
    model = MODELS[name]()
    options = CALLS[call] | ({"kind": kind} if "kind" in CALLS[call] else {})
    model = model.at(weight * model.theta)
    assert_finite_or_rejected(call, model=model, data=(size * X[:n], Y[:n]), **options)


@SEEDED
@given(st.sampled_from([1e-29, 1e-8, 3.0, 1e29]), st.permutations(range(6)), st.integers(1, 3))
def test_the_spectrum_scales_with_the_noise_and_ignores_order_and_copies(sigma, order, copies):
    module = create_seeded(create_mlp, 2, 2, 1)  # six samples take the Gram form, and twelve do not
    actual, unit = (
        op.curvature(op.Regression(module, sigma=item), x, kind="fisher").eigenvalues
        for item, x in ((sigma, np.tile(X[order], (copies, 1))), (1.0, X))
    )
    assert_allclose(actual * sigma**2, unit, atol=1e-13)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Apply(lambda x, layer: layer(x).float(), nn.Linear(2, 1)), "module"),
        (Apply(lambda x, layer: layer(x).argmax(1), nn.Linear(2, 2)), "module"),
        (Apply(lambda x, layer: {"y": layer(x)}, nn.Linear(2, 1)), "module"),
        (Apply(lambda x, layer: layer(x)[:, :0], nn.Linear(2, 1)), "module"),
        (Apply(lambda x, layer: layer(0 * x).abs().sqrt(), nn.Linear(2, 1, False)), "NaN"),
    ],
)
@pytest.mark.parametrize("call", [op.curvature, lk.curvature_matrix])
def test_module_with_unusable_outputs_is_rejected(call, module, message):
    with pytest.raises(ValueError, match=message):
        call(op.Regression(module, sigma=1.0), X, kind="fisher")


@pytest.mark.parametrize("fisher", [[[1, 2], [2, 1]], [[1, 0.5], [0, 1]], [[1, 0], [0, -1e200]]])
@pytest.mark.parametrize("call", [op.check_assumptions, op.error_terms, lk.cross_term])
def test_an_indefinite_or_asymmetric_fisher_matrix_is_rejected(call, fisher):
    with pytest.raises(ValueError, match="fisher"):
        call(MODELS["linear"](), (X, Y), tau=0.1, fisher=fisher)


def test_infinite_iterable_of_problems_is_rejected():
    with pytest.raises(ValueError, match="problems"):
        lk.check_family(itertools.repeat(lk.linear(2)), gamma=1)


@pytest.mark.parametrize(
    "make", [create_mlp, dense.create_convnet, dense.create_training_mlp, dense.Reused]
)
def test_nothing_is_allocated_on_the_default_device(make):
    """A module may be on another device than the default one, as it is on a GPU."""
    model, x = op.Classification(create_seeded(make)), torch.tensor(draw_inputs(70))
    data = x, torch.arange(70) % 2
    for kind, n in itertools.product(("fisher", "empirical", "hessian"), (3, 70)):
        expected = op.curvature(model, [item[:n] for item in data], kind=kind).eigenvalues
        with torch.device("meta"):
            actual = op.curvature(model, [item[:n] for item in data], kind=kind).eigenvalues
        assert_allclose(actual, expected, atol=1e-13)
