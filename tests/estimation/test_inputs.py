"""`estimate_risk` on data in the forms that users have, and on invalid input."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.utils import Bunch

import overparam as op
from estimation.helpers import MODEL_NAMES, create_peer, predict_with

RNG = np.random.default_rng(0)
X = RNG.integers(-20, 20, (60, 3)).astype(float)
Y = np.digitize(X[:, 0] + 8 * RNG.normal(size=60), [-7, 7])
ORDER = RNG.permutation(60)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
FORMS = {
    "lists": (X.tolist(), Y.tolist()),
    "float32": (X.astype(np.float32), Y.astype(np.float32)),
    "integers": (X.astype(np.int8), Y.astype(np.uint8)),
    "a column": (np.asfortranarray(X), Y[:, None]),
    "shuffled": (X[ORDER], Y[ORDER]),
    "frames": (FRAME.iloc[ORDER].astype("Float64"), pd.DataFrame(Y).iloc[ORDER]),
    "dictionary": {"label": Y, "pixels": X},
    "bunch": Bunch(data=X, target=Y, DESCR="a data set"),
    "objects": (X.astype(object), Y),
    "sparse": (sparse.coo_matrix(X), Y),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_every_form_gives_the_same_result(name, form):
    expected, result = op.estimate_risk(name, (X, Y)), op.estimate_risk(name, FORMS[form])
    assert (result.loss, result.best_tau) == pytest.approx((expected.loss, expected.best_tau))
    assert result.predict(X).ravel() == pytest.approx(expected.predict(X).ravel())
    assert result.curve(30).loss == pytest.approx(expected.curve(30).loss)


def test_left_out_values_are_in_the_caller_s_order():
    expected, result = (op.estimate_risk("logistic", data) for data in ((X, Y), FORMS["shuffled"]))
    assert result.sample_losses == pytest.approx(expected.sample_losses[ORDER])
    assert result.loo_predictions == pytest.approx(expected.loo_predictions[ORDER])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["a", "b", "c"], ["a", "b", "c"]),
        ([b"a", b"b", "é".encode()], ["a", "b", "é"]),
        ([-1.0, 4.0, 9.0], [-1, 4, 9]),
        (np.eye(3), [0, 1, 2]),
    ],
)
def test_labels_of_any_kind(labels, classes):
    result = op.estimate_risk("logistic", (X, np.array(labels)[Y]))
    assert result.loss == pytest.approx(op.estimate_risk("logistic", (X, Y)).loss)
    assert result.classes.tolist() == classes


@pytest.mark.parametrize("create_data", [lambda x, y: (x, y), lambda x, y: {"x": x, "y": y}])
def test_a_frame_s_columns_go_by_name(create_data):
    labels = pd.Series(Y).map({0: "x", 1: "y", 2: "z"}).astype("category")
    result = op.estimate_risk("logistic", create_data(FRAME, labels))
    expected = op.estimate_risk("logistic", (X, Y)).predict(X)
    assert result.predict(FRAME[["c", "a", "b"]]) == pytest.approx(expected)
    assert result.estimator.feature_names_in_.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match=r"\['b'\]"):
        result.predict(FRAME.rename(columns={"b": "d"}))


def test_string_and_category_columns_are_one_hot_encoded():
    frame = FRAME.assign(town=np.array(list("pqr"))[Y], size=pd.Categorical(np.arange(60) % 4))
    y = X[:, 1] + 20 * (Y == 1) + np.sin(np.arange(60))
    result = op.estimate_risk("linear", (frame, y))
    encoded = pd.get_dummies(frame).to_numpy(float)
    expected = op.estimate_risk("linear", (encoded, y))
    assert result.loss == pytest.approx(expected.loss)
    assert result.predict(frame.iloc[:, ::-1]) == pytest.approx(expected.predict(encoded))
    assert result.estimator.predict(frame) == pytest.approx(expected.predict(encoded))
    encoded[:, 3:6] = 0
    assert result.predict(frame.assign(town="new")) == pytest.approx(expected.predict(encoded))


def test_indexes_with_different_labels_are_paired_by_position():
    result = op.estimate_risk("linear", (FRAME, pd.Series(Y, index=1000 - ORDER)))
    assert result.loss == op.estimate_risk("linear", (X, Y)).loss


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_large_sparse_matrix_is_never_made_dense(name):
    rng = np.random.default_rng(0)
    words = (rng.zipf(1.3, (1500, 12)) % 20_000).ravel()
    x = sparse.csr_array((np.ones(18_000), (np.arange(18_000) // 12, words)), (1500, 20_000))
    y = (x[:, :10] @ rng.normal(size=10) > rng.logistic(size=1500)).astype(int)
    tracemalloc.start()
    result = op.estimate_risk(name, (x, y), tau=[0.01, 10])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * 1500 * 1500  # less than even the smaller Gram matrix
    assert result.loss[0] < result.loss[1] <= 1.001 * result.baseline_loss
    peer = create_peer(name, result.alpha).set_params(tol=1e-10, max_iter=10_000)
    peer.set_params(solver="sparse_cg" if name == "linear" else "lbfgs").fit(x, y)
    assert result.predict(x) == pytest.approx(predict_with(peer, x), abs=1e-4)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_the_result_shares_nothing_with_the_arguments_and_can_be_pickled(name):
    x, y, tau = X.copy(), Y.astype(float), np.array([0.1, 1])
    result, expected = (
        op.estimate_risk(name, (x, y), tau=tau),
        op.estimate_risk(name, (X, Y), tau=[0.1, 1]),
    )
    assert np.array_equal(x, X)
    x[:], y[:], tau[:] = 0, 0, 0
    result = pickle.loads(pickle.dumps(result))
    assert result.predict(X) == pytest.approx(expected.predict(X))
    assert result.curve(30).loss == pytest.approx(expected.curve(30).loss)
    assert result.tau.tolist() == [0.1, 1]


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        ("ridge", (X, Y), {}, "model"),
        ("linear", X, {}, "no y"),
        ("linear", (None, Y), {}, "x must"),
        ("linear", (X[:, :0], Y), {}, "x is empty"),
        ("linear", (pd.DataFrame(), Y), {}, "x is empty"),
        ("linear", (FRAME.assign(town="a").iloc[:0], Y[:0]), {}, "x is empty"),
        ("linear", (FRAME.assign(town="a").to_numpy(), Y), {}, "x holds strings"),
        ("linear", Bunch(data=X), {}, "y must"),
        ("linear", (X, Y[1:]), {}, "y has 59"),
        ("linear", (X[:2], Y[:2]), {}, "at least 3"),
        ("linear", (np.where(X > 18, np.nan, X), Y), {}, "x .*NaN"),
        ("linear", (sparse.csr_array(np.where(X > 18, np.inf, X)), Y), {}, "x .*infinite"),
        ("linear", (X * 1e-200, Y), {}, "x .*rescale"),
        ("linear", (np.broadcast_to(0.0, (2_000_000, 100_000)), np.zeros(2_000_000)), {}, "memory"),
        ("linear", (FRAME.assign(age=[np.nan, *range(59)]), Y), {}, "'age'"),
        ("linear", (FRAME.assign(town=[None, *"a" * 59]), Y), {}, "'town'"),
        ("linear", (FRAME.assign(day=pd.date_range("2020", periods=60)), Y), {}, "'day'"),
        ("linear", (FRAME.assign(mass=["?", *map(str, range(59))]), Y), {}, "'mass'"),
        ("linear", (FRAME.assign(d="text").set_axis([*"aabc"], axis=1), Y), {}, "column names"),
        ("linear", (pd.Series([*"ab" * 30]), Y), {}, "x must"),
        ("logistic", (X, Y), {"groups": Y}, "groups"),
        ("logistic", (X, 25 * np.append(np.arange(12), 12 + np.arange(48) % 10)), {}, "continuous"),
        ("linear", (FRAME, pd.Series(Y).iloc[ORDER]), {}, "index of y"),
        ("linear", {"x": FRAME, "y": pd.Series(Y).iloc[ORDER]}, {}, "index of y"),
        ("linear", (FRAME, Y), {"groups": pd.Series(Y).iloc[ORDER]}, "index of groups"),
        ("linear", (X, np.array(["a", "b", "c"])[Y]), {}, "y must"),
        ("poisson", (X, Y - 1), {}, "y must hold counts"),
        ("poisson", (X, 0 * Y), {}, "no count above zero"),
        ("logistic", (X, 0 * Y), {}, "one class"),
        ("logistic", (X, Y / 2), {}, "proportions"),
        ("logistic", (X, np.linspace(0, 1, 60)), {}, "continuous"),
        ("logistic", datasets.load_diabetes(return_X_y=True), {}, "continuous"),
        ("logistic", (X, X), {}, "y must"),
        ("logistic", (X, [None, *"ab" * 29, "a"]), {}, "y .*missing"),
        ("logistic", (X, np.eye(4)[Y]), {}, "y .* 3"),
        ("linear", (X, Y), {"tau": -1}, "tau"),
        ("linear", (X, Y), {"tau": np.nan}, "tau"),
        ("linear", (X, Y), {"tau": []}, "tau"),
        ("linear", (X, Y), {"tau": np.ones(1001)}, "tau"),
        ("linear", (X, Y), {"seed": -1}, "seed"),
        ("linear", (X, Y), {"standardise": "yes"}, "standardise"),
        ("linear", (X, Y), {"groups": Y[1:]}, "groups"),
        ("linear", (X, Y), {"groups": np.zeros(60)}, "groups"),
        ("linear", (X, Y), {"sample_weight": Y - 1}, "sample_weight"),
        ("linear", (X, Y), {"sample_weight": np.zeros(60)}, "weight"),
        ("linear", (X, Y), {"exposure": Y + 1}, "exposure"),
        ("poisson", (X, Y), {"exposure": Y}, "exposure"),
    ],
)
def test_invalid_input_is_named(model, data, options, message):
    with pytest.raises(ValueError, match=message):
        op.estimate_risk(model, data, **options)


def test_invalid_input_to_the_result_is_named():
    result = op.estimate_risk("linear", (X, Y))
    with pytest.raises(ValueError, match="3 columns"):
        result.predict(X[:, :2])
    with pytest.raises(ValueError, match="n must"):
        result.curve([1, 10])
    with pytest.raises(ValueError, match="tau"):
        result.curve(10, tau=[1, 2])


def test_numbers_in_a_string_column_are_rejected_by_name():
    x = pd.DataFrame({"age": np.arange(20.0), "gender": ["f", "m"] * 10})
    with pytest.raises(ValueError, match="gender"):
        op.estimate_risk("linear", (x, x.age**2)).predict(x.assign(gender=1))
