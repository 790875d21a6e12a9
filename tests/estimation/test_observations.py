"""Copies, ties, groups, weights, exposure and rare classes, and `compare_risks`."""

import numpy as np
import pytest
from sklearn import datasets

import overparam as op
from estimation.helpers import MODEL_NAMES, create_data, create_peer, predict_with
from overparam.estimation import compare_risks


@pytest.mark.parametrize(
    ("name", "x", "y"),
    [
        ("linear", np.random.default_rng(0).normal(size=(100, 300)), np.sin(np.arange(100))),
        ("linear", *datasets.load_diabetes(return_X_y=True, scaled=False)),
        ("logistic", *datasets.load_wine(return_X_y=True)),
        ("poisson", *create_data("poisson", 60, 30)),
    ],
)
def test_a_table_stacked_twice_gives_what_the_distinct_observations_give(name, x, y):
    expected = op.estimate_risk(name, (x, y))
    result = op.estimate_risk(name, (np.vstack([x, x]), np.tile(y, 2)))
    for field in ("loss", "loss_se", "best_tau", "n"):
        assert getattr(result, field) == pytest.approx(getattr(expected, field))
    assert result.predict(x) == pytest.approx(expected.predict(x))
    assert result.sample_losses == pytest.approx(np.tile(expected.sample_losses, 2))


def test_copies_that_differ_by_rounding_error_do_not_fake_a_perfect_fit():
    x, y = create_data("linear", 30, 60)
    x[:3] = x[-3:] * (1 + 1e-14 * np.random.default_rng(0).normal(size=(3, 60)))
    y[:3] = y[-3:]
    x *= np.geomspace(1, 1e-6, 60)
    result = op.estimate_risk("linear", (x, y), tau=[1e-40, 1e-30, 1e-25, 1e-20, 0])
    assert result.loss.min() > 0.1 * result.baseline_loss


@pytest.mark.parametrize("design", ["binary columns", "group-level columns", "deterministic"])
def test_chance_ties_are_independent_observations(design):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(400, 3))
    if design == "group-level columns":
        x = rng.normal(size=(10, 30))[rng.integers(10, size=400)]
    y = x[:, 0] + (design != "deterministic") * rng.logistic(size=400) > 0.5
    result = op.estimate_risk("logistic", (x, y))
    assert result.n == 400
    assert result.loss < result.baseline_loss


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_weights_are_those_of_scikit_learn_and_equal_repeats(name):
    (x, y), counts = create_data(name, 60, 8), np.arange(60) % 4
    result = op.estimate_risk(name, (x, y), tau=0.1, sample_weight=counts)
    peer = create_peer(name, result.alpha).fit(x, y, sample_weight=counts)
    repeated = op.estimate_risk(name, (x.repeat(counts, 0), y.repeat(counts)), tau=0.1)
    assert result.predict(x) == pytest.approx(predict_with(peer, x), rel=1e-6)
    assert (result.loss, result.alpha) == pytest.approx((repeated.loss, repeated.alpha))
    assert np.array_equal(np.isnan(result.sample_losses), counts == 0)
    assert result.loss == pytest.approx(np.nansum(counts * result.sample_losses) / counts.sum())


@pytest.mark.parametrize(("name", "tolerance"), [("linear", 1e-8), ("logistic", 0.02)])
def test_weighted_left_out_predictions_are_close_to_refits(name, tolerance):
    (x, y), weights = create_data(name, 40, 4), np.random.default_rng(0).uniform(0.2, 3, 40)
    result = op.estimate_risk(name, (x, y), tau=0.1, sample_weight=weights)
    for index in range(10):
        peer = create_peer(name, result.alpha).fit(x, y, weights * (np.arange(40) != index))
        expected = predict_with(peer, x[[index]])[0]
        assert result.loo_predictions[index] == pytest.approx(expected, abs=tolerance)


def test_exposure_multiplies_the_mean():
    rng = np.random.default_rng(0)
    x, exposure = rng.normal(size=(300, 3)), rng.uniform(0.1, 10, 300)
    y = rng.poisson(exposure * np.exp(x[:, 0] / 2))
    result = op.estimate_risk("poisson", (x, y), tau=0.1, exposure=exposure)
    peer = create_peer("poisson", 0.1 / exposure.mean()).fit(x, y / exposure, exposure)
    assert result.predict(x) == pytest.approx(peer.predict(x), rel=1e-6)
    assert result.predict(x, exposure) == pytest.approx(exposure * peer.predict(x), rel=1e-6)
    assert result.loo_predictions == pytest.approx(exposure * peer.predict(x), rel=0.1)
    assert result.loss < result.baseline_loss < op.estimate_risk("poisson", (x, y)).loss


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_groups_are_left_out_whole(name):
    """Each subject has five similar measurements, and a response that is noise."""
    rng, subjects = np.random.default_rng(0), np.arange(200) % 40
    x = rng.normal(size=(40, 60))[subjects] + rng.normal(size=(200, 60)) / 10
    y = rng.poisson(3, 40)[subjects] if name == "poisson" else subjects % 2
    ungrouped = op.estimate_risk(name, (x, y))
    result = op.estimate_risk(name, (x, y), groups=[f"subject {index}" for index in subjects])
    assert ungrouped.loss < 0.8 * ungrouped.baseline_loss
    assert result.loss > 0.85 * result.baseline_loss


@pytest.mark.parametrize(("name", "group_count"), [("linear", 8), ("linear", 25), ("poisson", 8)])
def test_a_group_is_predicted_by_a_fit_to_the_other_groups(name, group_count):
    (x, y), groups = create_data(name, 80, 5), np.arange(80) % group_count
    result = op.estimate_risk(name, (x, y), tau=0.1, groups=groups)
    totals = np.bincount(groups, result.sample_losses - result.loss) / 80
    assert result.loss_se == pytest.approx(np.sqrt(totals.var(ddof=1) * group_count))
    is_left_out = groups == 3
    alpha = 0.1 if name == "poisson" else 0.1 * sum(~is_left_out)
    expected = create_peer(name, alpha).fit(x[~is_left_out], y[~is_left_out]).predict(x)
    tolerance = 1e-3 if group_count == 8 else 0.1  # ten folds hold several groups each
    assert result.loo_predictions[is_left_out] == pytest.approx(
        expected[is_left_out], abs=tolerance
    )


@pytest.mark.parametrize("groups", [None, np.arange(100) // 2], ids=["leave-one-out", "folds"])
def test_a_class_that_occurs_once_is_scored_as_a_mistake(groups):
    x, y = create_data("logistic", 100, 3)
    y[:8] = np.arange(2, 10)
    result = op.estimate_risk("logistic", (x, y), groups=groups)
    is_correct = result.loo_predictions.argmax(1) == y
    assert not is_correct[:8].any()
    assert result.accuracy == pytest.approx(is_correct.mean(), abs=0.031)
    assert result.sample_losses[:8] == pytest.approx(np.log(100))
    assert result.loss == pytest.approx(result.sample_losses.mean())
    assert np.isfinite(result.curve([15, 200]).loss).all()


def test_a_paired_comparison_resolves_what_the_separate_errors_hide():
    x, y = create_data("logistic", 2000, 20)
    column = np.argsort(abs(op.estimate_risk("logistic", (x, y)).estimator.coef_[0]))[-5]
    first, second = (op.estimate_risk("logistic", (z, y)) for z in (np.delete(x, column, 1), x))
    result, differences = compare_risks(first, second), first.sample_losses - second.sample_losses
    assert result.difference == pytest.approx(first.loss - second.loss)
    assert result.difference_se == pytest.approx(differences.std(ddof=1) / 2000**0.5)
    assert (
        3 * result.difference_se < result.difference < 2 * np.hypot(first.loss_se, second.loss_se)
    )
    assert "±" in result._repr_markdown_()


def test_a_comparison_counts_copies_once():
    x, y = create_data("linear", 50, 4)
    single, stacked = (
        compare_risks(*(op.estimate_risk("linear", (x[rows, :p], y[rows])) for p in (2, 4)))
        for rows in (np.arange(50), np.arange(100) % 50)
    )
    assert stacked.difference_se == pytest.approx(single.difference_se)


def test_a_comparison_needs_the_same_observations_and_measure():
    x, y = create_data("poisson", 50, 4)
    first = op.estimate_risk("poisson", (x, y))
    for name, data in [
        ("poisson", (x[::-1], y[::-1])),
        ("poisson", (x[1:], y[1:])),
        ("linear", (x, y)),
    ]:
        with pytest.raises(ValueError, match="second"):
            compare_risks(first, op.estimate_risk(name, data))


def test_a_comparison_needs_every_output_to_be_the_same():
    x, y = create_data("linear", 50, 4)
    first, second = (op.estimate_risk("linear", (x, np.c_[other, y])) for other in (y**2, y**3))
    with pytest.raises(ValueError, match="second"):
        compare_risks(first, second)


@pytest.mark.parametrize("name", ["logistic", "poisson"])
@pytest.mark.parametrize("groups", [None, np.arange(120) // 4])
def test_several_outputs_with_one_event_each_have_a_finite_loss(name, groups):
    x, common = create_data(name, 120, 4)
    y = np.c_[np.arange(120) == 5, np.arange(120) == 77, common]
    result, alone = (op.estimate_risk(name, (x, values), groups=groups) for values in (y, common))
    assert result.loss == pytest.approx(alone.loss, abs=0.2)
    assert result.loss < result.loss_interval[1] < np.inf
