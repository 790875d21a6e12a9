"""Invalid and extreme input to the public names gives a correct result or an error, never NaN."""

import dataclasses
import itertools
import traceback
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from torch import nn
from torch.utils.data import DataLoader

import overparam as op
from likelihood.dense import create_mlp, create_seeded, draw_inputs
from overparam import likelihood as lk
from overparam.likelihood._solvers import quasi_newton

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=40)
X, Y = draw_inputs(6, 2), np.array([0, 1, 1, 0, 1, 0])

NUMBERS = [0, -1, 1, 2, 0.5, True, 1e-300, 1e-25, 1e25, 1e300, 10**14, 10**400, np.nan, np.inf, 1j]
ARRAYS = [[], [[]], [1, 2], [[1], [1, 2]], [np.nan], ["a"], np.eye(2), -np.eye(2), np.array(2.0)]
TENSORS = [torch.tensor(1), torch.eye(2).to_sparse(), torch.ones(2, device="meta")]
MATRICES = [X, X[0], X[..., None], X > 0, X * 1j, X * 1e200, X * 1e-200, X[:, :0], X.astype("O")]
OTHERS = [None, "", "3", b"x", {}, {1}, object(), (), (None, None), range(3), lambda *_: None]
LIBRARY_OBJECTS = [
    nn.Linear(2, 1),
    nn.ReLU(),
    op.Parallel(nn.ReLU()),
    lk.linear(2),
    lk.Inputs.normal(3),
]
LOADERS = [DataLoader(items, 2) for items in ([], ["a"], [{"x": 1}], [X[0], X[0], X[0, :1]], Y)]
INVALID_VALUES = NUMBERS + ARRAYS + TENSORS + MATRICES + OTHERS + LIBRARY_OBJECTS + LOADERS
INVALID_VALUES += [(table, Y) for table in MATRICES] + [
    (X, y) for y in (X, Y * 1e200, -Y, Y[:1], None, "a")
]


def create_poisson(theta=(0.5, -0.5)):
    return op.Likelihood(
        lambda t, x, y: y * (x @ t) - torch.exp(x @ t),
        lambda t, x, rng: rng.poisson(torch.exp(x @ t)),
        theta=theta,
    )


MODELS = {
    "linear": op.Regression(create_seeded(nn.Linear, 2, 1), sigma=1.0),
    "logistic": op.Classification(create_seeded(nn.Linear, 2, 1)),
    "softmax": op.Classification(create_seeded(nn.Linear, 2, 3), penalise_intercept=True),
    "network": op.Regression(create_seeded(create_mlp, 2, 1, 1), sigma=1.0),
    "density": create_poisson(),
}
DATA, TAU, SEED = {"data": (X, Y)}, {"tau": 0.5}, {"seed": 0}
SIZES = {"n": 4} | DATA | TAU | SEED
MEASUREMENTS = {
    op.fit: DATA | TAU | SEED | {"start": "zero", "tolerance": 1e-6, "max_iterations": 100},
    op.simulate_risk: SIZES
    | {
        "repeats": 2,
        "start": "current",
        "linearised": False,
        "population": False,
        "measure": None,
        "fisher": None,
    },
    op.predict_risk: SIZES | {"population": True, "linearised": True},
    op.error_terms: DATA | TAU | SEED | {"fisher": None, "start": "current"},
    lk.cross_term: DATA | TAU | SEED | {"fisher": None},
    lk.sample: {"inputs": X, "n": 4} | SEED,
    lk.scores: DATA,
    lk.fisher_residual: DATA,
}
NOISE, SIGNAL = {"sigma": 1.0, "bound": np.inf}, {"p": 2, "signal": 1.0}
UNITS = {"branches": 2, "d": 2, "private": False, "scale": 1.0} | SEED
BUILDERS = {
    op.Regression: {"module": nn.Linear(2, 1), "noise": "normal", "penalise_intercept": False}
    | NOISE,
    op.Classification: {"module": nn.Linear(2, 1)},
    op.Likelihood: {
        "log_density": create_poisson().log_density,
        "sample": lambda theta, x, rng: rng.poisson(torch.exp(x @ theta)),
        "theta": X[0],
        "intercepts": [0],
    },
    MODELS["network"].at: {"theta": np.ones(5)},
    create_poisson().at: {"theta": X[0]},
    lk.Inputs: {"draw": lk.Inputs.normal(2).draw, "variances": [1, 1]},
    lambda shape, variances: lk.Inputs.normal(shape, variances=variances): {
        "shape": 2,
        "variances": 1,
    },
    lambda shape, bound: lk.Inputs.truncated(shape, bound=bound): {"shape": 2, "bound": 1},
    lk.Problem: {"model": MODELS["linear"], "inputs": lk.Inputs.normal(2), "fisher": None},
    lk.Additive: {"branch": lambda t, x: (t * x).sum(-1), "theta": np.eye(2), "scale": None},
    lk.linear: SIGNAL | NOISE | {"variances": 1.0, "noise": "normal"},
    lk.logistic: SIGNAL | {"variances": 1.0},
    lk.m1: SIGNAL,
    lk.m2: SIGNAL,
    lk.tanh_units: UNITS | NOISE,
    lk.teacher_student: UNITS | {"alpha": 0.3, "signal": 1.0},
    lk.ensemble: {"learner": lambda: nn.Linear(2, 1), "members": 2} | SEED,
    lambda branches: op.Parallel(branches): {"branches": [nn.Linear(2, 1)]},
    op.embed_in_resnet: {"network": op.Parallel(nn.Linear(2, 1))},
}


def assert_no_nan(result):
    if dataclasses.is_dataclass(result):
        result = tuple(vars(result).values())
    if isinstance(result, tuple):
        for part in result:
            assert_no_nan(part)
    elif isinstance(result, float | np.ndarray):
        assert not np.isnan(result).any()


def call_or_reject(call, *arguments, **options):
    """Return the call's result, or None if the library's own validation raised."""
    try:
        result = call(*arguments, **options)
    except (ValueError, RuntimeError) as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        is_from_library = Path(op.__file__).parent in Path(last.filename).parents
        is_intended = isinstance(error, ValueError) or "did not converge" in str(error)
        if not (is_from_library and is_intended and last.line.startswith("raise ")):
            raise
        return None
    assert_no_nan(result)
    return result


def draw_from(built):
    """Draw from what was built, since some errors appear only then."""
    if isinstance(built, lk.Inputs):
        return lk.curvature_matrix(MODELS["linear"], built, kind="fisher")
    if isinstance(built, lk.Problem):
        return lk.scores(built.model, built.sample(3))
    model = op.Regression(built, sigma=1) if isinstance(built, nn.Module) else built
    return lk.scores(model, lk.sample(model, X, n=3))


@pytest.mark.parametrize("call", MEASUREMENTS, ids=lambda call: call.__name__)
@pytest.mark.parametrize("model", MODELS)
def test_a_measurement_accepts_valid_input(call, model):
    is_rejected = call_or_reject(call, MODELS[model], **MEASUREMENTS[call]) is None
    assert is_rejected == (call is op.predict_risk and model == "density")


@pytest.mark.parametrize("build", BUILDERS, ids=range(len(BUILDERS)))
def test_a_builder_accepts_valid_input(build):
    assert np.isfinite(draw_from(build(**BUILDERS[build]))).all()


@settings(SEEDED, max_examples=120)
@given(st.sampled_from(list(MEASUREMENTS)), st.sampled_from(list(MODELS)), st.data())
def test_invalid_value_in_one_argument_of_a_measurement(call, model, data):
    options = MEASUREMENTS[call] | {"model": MODELS[model]}
    name = data.draw(st.sampled_from(list(options)))
    call_or_reject(
        call, **options | {name: INVALID_VALUES[data.draw(st.integers(0, len(INVALID_VALUES) - 1))]}
    )


@settings(SEEDED, max_examples=120)
@given(st.sampled_from(list(BUILDERS)), st.data())
def test_invalid_value_in_one_argument_of_a_builder(build, data):
    name = data.draw(st.sampled_from(list(BUILDERS[build])))
    value = INVALID_VALUES[data.draw(st.integers(0, len(INVALID_VALUES) - 1))]
    if (built := call_or_reject(build, **BUILDERS[build] | {name: value})) is not None:
        call_or_reject(draw_from, built)


def draw_power_of_ten(max_exponent):
    return st.sampled_from([0, 0, 1, -1]).flatmap(
        lambda s: st.integers(0, max_exponent).map(lambda k: 10.0 ** (s * k))
    )


@st.composite
def draw_dataset(draw, max_exponent=35):
    """Draw small integers on any scale, so that ties, zeros and collinear columns are common."""
    n = draw(st.integers(1, 6))
    entries = draw(st.lists(st.integers(-2, 2), min_size=2 * n, max_size=2 * n))
    labels = draw(st.lists(st.integers(0, 1), min_size=n, max_size=n))
    return np.reshape(entries, (n, 2)) * draw(draw_power_of_ten(max_exponent)), np.array(labels)


penalties = st.just(0.0) | draw_power_of_ten(110)


@pytest.fixture(scope="module", autouse=True)
def shorten_iterations():
    """Make a fit that has no minimum reach `max_iterations` quickly."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quasi_newton, "STEP_COUNTS", (5,))
        yield


@settings(SEEDED, max_examples=50)
@given(st.sampled_from(list(MEASUREMENTS)), st.sampled_from(list(MODELS)), st.data())
def test_extreme_scales_give_no_nan(call, model, data):
    model = MODELS[model]
    if isinstance(model, op.Regression):
        model = op.Regression(model.module, sigma=data.draw(draw_power_of_ten(30)))
    model, table = (
        model.at(model.theta * data.draw(draw_power_of_ten(29))),
        data.draw(draw_dataset()),
    )
    overrides = {"data": table, "inputs": table[0], "tau": data.draw(penalties)}
    call_or_reject(
        call,
        model,
        **{name: overrides.get(name, default) for name, default in MEASUREMENTS[call].items()},
    )


@SEEDED
@given(
    draw_dataset(),
    draw_power_of_ten(29),
    draw_power_of_ten(30),
    st.lists(draw_power_of_ten(100), min_size=1, max_size=6),
)
def test_ridge_on_any_scale_matches_exact_arithmetic(table, size, sigma, taus):
    x, y = table[0], size * table[1]
    result = call_or_reject(op.fit, lk.linear(2, sigma=sigma).model, (x, y), tau=taus)
    if result is None:
        assert not 1e-30 <= abs(x).max() <= 1e30
        return
    exact = np.vectorize(Fraction, "O")
    ((a, b), (_, c)), (u, v) = exact(x).T @ exact(x), exact(x).T @ exact(y)
    for theta, tau in zip(result.theta, taus, strict=True):
        shift = Fraction(tau) * len(x) * Fraction(sigma) ** 2
        adjugate = np.array([(c + shift) * u - b * v, (a + shift) * v - b * u])
        expected = (adjugate / ((a + shift) * (c + shift) - b * b)).astype(float)
        typical = size * abs(x).max() / float(a + c + shift)
        assert_allclose(theta, expected, rtol=1e-8, atol=1e-8 * typical)


@SEEDED
@given(draw_dataset(), st.lists(draw_power_of_ten(12), min_size=1, max_size=6))
def test_a_logistic_fit_on_any_scale_is_stationary(table, fractions):
    x, y = table
    size = abs(x).max() or 1.0
    taus = np.array(fractions) * size**2
    result = call_or_reject(op.fit, lk.logistic(2).model, table, tau=taus)
    if result is None:
        assert not 1e-30 <= size <= 1e30
        return
    gradients = (expit(result.theta @ x.T) - y) @ x / len(x) + taus[:, None] * result.theta
    assert abs(gradients).max() < 1e-9 * size
    assert result.stationary.all()


@SEEDED
@given(st.data())
def test_any_parallel_network_is_embedded_exactly_or_rejected(data):
    widths, activations = st.integers(1, 2), st.sampled_from([nn.ReLU, nn.ReLU, nn.Tanh, nn.GELU])
    branches = []
    for _ in range(data.draw(st.integers(1, 2))):
        sizes = [2, *data.draw(st.lists(widths, min_size=1, max_size=3))]
        parts = []
        for inputs, outputs in itertools.pairwise(sizes):
            parts += nn.Linear(inputs, outputs, data.draw(st.booleans())), data.draw(activations)()
        branches.append(nn.Sequential(*parts[: len(parts) - data.draw(st.integers(0, 1))]))
    network, x = op.Parallel(branches).double(), torch.tensor(X)
    if (resnet := call_or_reject(op.embed_in_resnet, network)) is not None:
        torch.testing.assert_close(resnet(x), network(x), rtol=0, atol=1e-14)
