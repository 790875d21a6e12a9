"""The default choice of the penalty and the scaling, judged on held-out data."""

import numpy as np
import pytest
from scipy import stats
from sklearn import datasets

import overparam as op
from estimation.helpers import (
    CASES,
    MODEL_NAMES,
    compute_held_out_loss,
    compute_losses,
    create_data,
)


@pytest.mark.parametrize(("name", "class_count"), CASES)
@pytest.mark.parametrize("p", [10, 150])
def test_the_search_agrees_with_a_grid_and_with_held_out_data(name, class_count, p):
    x, y = create_data(name, 2150, p, class_count=class_count)
    result = op.estimate_risk(name, (x[:150], y[:150]))
    grid = op.estimate_risk(name, (x[:150], y[:150]), tau=result.best_tau * np.logspace(-1, 1, 7))
    assert abs(np.log10(grid.best_tau / result.best_tau)) < 0.34  # the mean is next to the minimum
    assert result.loss < grid.loss.min() + 0.5 * result.loss_se  # the bound's minimum differs
    low, high = result.loss_interval
    assert low < compute_losses(name, result.predict(x[150:]), y[150:]).mean() < high


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("scale", [1e-12, 1e15])
def test_the_best_penalty_follows_a_common_scale(name, scale):
    x, y = create_data(name, 120, 4)
    expected, result = (op.estimate_risk(name, (each, y)) for each in (x, x * scale))
    assert result.loss == pytest.approx(expected.loss, rel=1e-4)
    assert result.best_tau == pytest.approx(expected.best_tau * scale**2, rel=0.02, abs=0)


def fit_near_the_peak(seed):
    """Return the estimate for a sample with n = 100 and p = 98, and its true loss."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=98) / 98**0.5 * 1.5
    x = rng.normal(size=(100, 98))
    result = op.estimate_risk("linear", (x, x @ weights + rng.normal(size=100)))
    fit = result.estimator
    return result, 1 + sum((fit.coef_ - weights) ** 2) + fit.intercept_**2


def test_the_interpolation_peak_is_avoided():
    """At the peak the loss is 150. The best penalty in hindsight gives 2.03, but away from the peak
    this sample's leave-one-out loss is least at a penalty that gives 2.4."""
    result, true_loss = fit_near_the_peak(15)
    assert true_loss < 2.6
    assert result.loss_interval[0] < true_loss < result.loss_interval[1]


def test_near_the_peak_the_mean_loss_is_close_to_that_of_the_best_penalty():
    setting = {"gamma": 0.98, "signal": 1.5**2}
    best_loss = 1 + op.ridge_risk([1], tau=op.optimal_tau([1], **setting), **setting).total
    assert np.mean([fit_near_the_peak(seed)[1] for seed in range(40)]) < 1.07 * best_loss


def test_raw_wine_is_standardised():
    data = datasets.load_wine(return_X_y=True)
    result, held_out_loss = compute_held_out_loss("logistic", *data, 89, seed=0)
    assert held_out_loss < 0.15
    assert (result.standardised, result.alpha, result.weight_decay) == (True, None, None)


@pytest.mark.parametrize(
    ("table", "n", "mean_limit", "worst_limit"),
    [("wine", 60, 0.13, 0.3), ("iris", 45, 0.16, 0.35), ("breast_cancer", 284, 0.1, 0.15)],
)
def test_small_tables_are_safe_in_the_mean_and_in_the_worst_split(
    table, n, mean_limit, worst_limit
):
    """Breast cancer's limits are below `cv.glmnet`'s losses on such splits, 0.110 and 0.146."""
    data = getattr(datasets, f"load_{table}")(return_X_y=True)
    splits = [compute_held_out_loss("logistic", *data, n, seed) for seed in range(20)]
    losses = np.array([loss for _, loss in splits])
    low, high = np.transpose([result.loss_interval for result, _ in splits])
    assert losses.mean() < mean_limit
    assert losses.max() < worst_limit
    assert np.mean((low < losses) & (losses < high)) >= 0.85


def test_a_mistyped_cell_does_not_spoil_a_regression():
    x, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    x[0, 2] *= 100
    result = op.estimate_risk("linear", (x[:221], y[:221]))
    assert np.mean((result.predict(x[221:]) - y[221:]) ** 2) < 3550


def test_the_search_continues_past_an_outlier():
    """A distant sample on the correct side makes the quadratic model's best penalty huge."""
    x, y = create_data("logistic", 200, 5)
    clean = op.estimate_risk("logistic", (x, y))
    weights = clean.estimator.coef_[0]
    column = abs(weights).argmax()
    x[0, column] = 1e6 * np.sign(weights[column]) * (2 * y[0] - 1)
    assert op.estimate_risk("logistic", (x, y)).loss == pytest.approx(clean.loss, rel=0.05)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_power_law_spectrum_keeps_its_units(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 300)) / np.arange(1, 301)
    eta = x @ rng.choice([-1, 1], 300)
    y = {
        "linear": eta + rng.normal(size=150) / 4,
        "logistic": 3 * eta > rng.logistic(size=150),
        "poisson": rng.poisson(np.exp(eta)),
    }[name]
    result = op.estimate_risk(name, (x, y))
    assert not result.standardised
    assert result.loss < op.estimate_risk(name, (x, y), standardise=True).loss


def test_a_given_penalty_applies_to_the_raw_columns_unless_standardise_is_true():
    x, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    assert not op.estimate_risk("linear", (x, y), tau=0.1).standardised
    result = op.estimate_risk("linear", (x, y), tau=0.1, standardise=True)
    standardised = x / (stats.moment(x, 4) / 3) ** 0.25
    expected = op.estimate_risk("linear", (standardised, y), tau=0.1)
    assert result.loss == pytest.approx(expected.loss)
    assert result.predict(x) == pytest.approx(expected.predict(standardised))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_inputs_that_do_not_help_get_an_infinite_penalty(name):
    y = np.tile([0, 1, 0, 1], 10)
    for x in (np.tile([0.0, 0, 1, 1], 10), np.full(40, 0.3)):
        result = op.estimate_risk(name, (x, y))
        assert result.best_tau == result.alpha == np.inf
        assert result.loss == result.baseline_loss
        assert result.predict([-5.0, 9.0]) == pytest.approx(0.5, rel=1e-12)
        assert "the inputs do not help" in result._repr_markdown_()
        assert result.curve([20, 80]).loss == pytest.approx(result.loss, rel=0.2)


def test_balanced_labels_on_noise_have_chance_accuracy():
    samples = np.random.default_rng(0).normal(size=(20, 100, 5))
    results = [op.estimate_risk("logistic", (x, np.arange(100) % 2)) for x in samples]
    assert any(result.best_tau == np.inf for result in results)
    assert np.mean([result.accuracy for result in results]) == pytest.approx(0.5, abs=0.05)
    for result in results:
        assert result.accuracy == pytest.approx(0.5, abs=0.16)
        assert result.loss_se >= 0.01


def test_a_line_without_noise_gets_no_penalty():
    result = op.estimate_risk("linear", (1.7e9 + 60 * np.arange(100), np.linspace(0, 1, 100)))
    assert result.best_tau == result.curve(200).best_tau == 0
    assert "none" in result._repr_markdown_()
    assert result.estimator.coef_ == pytest.approx([1 / 99 / 60])


def test_classes_that_are_far_apart_get_a_loss_of_about_one_in_n():
    x, y = datasets.load_iris(return_X_y=True)
    result = op.estimate_risk("logistic", (x, y == 0))
    assert result.accuracy == 1
    assert 0.5 < 150 * result.loss < 2


@pytest.mark.parametrize(
    ("n", "p", "noise", "max_high_ratio"),
    [(100, 10, stats.t(3), 4), (60, 120, stats.norm(), 2.2), (100, 10, stats.lognorm(1.5), 25)],
    ids=["t3", "wide", "log-normal"],
)
def test_the_interval_covers_the_true_loss_with_heavy_tails_and_with_many_columns(
    n, p, noise, max_high_ratio
):
    rng, is_covered, high_ratios = np.random.default_rng(0), [], []
    noise_mean, noise_variance = noise.stats()
    for _ in range(100):
        x, weights = rng.normal(size=(n, p)), rng.normal(size=p) * 1.5 / p**0.5
        result = op.estimate_risk("linear", (x, x @ weights + noise.rvs(n, random_state=rng)))
        fit, (low, high) = result.estimator, result.loss_interval
        excess_loss = sum((fit.coef_ - weights) ** 2) + (fit.intercept_ - noise_mean) ** 2
        is_covered.append(low < noise_variance + excess_loss < high)
        high_ratios.append(high / result.loss)
    assert np.mean(is_covered) >= 0.9
    assert np.median(high_ratios) < max_high_ratio
    assert "95% interval" in result._repr_markdown_()


def test_on_separable_classes_the_weighted_mean_stays_near_the_criterion_s_minimum():
    rng, losses = np.random.default_rng(0), []
    for x in rng.normal(size=(10, 2200, 2)):
        y = (x.sum(1) > 0).astype(int)
        train, taus = (x[:200], y[:200]), (None, np.logspace(-6, -2, 17))
        fits = (op.estimate_risk("logistic", train, tau=tau) for tau in taus)
        losses.append(
            [compute_losses("logistic", f.predict(x[200:]), y[200:]).mean() for f in fits]
        )
    mean_loss, minimum_loss = np.mean(losses, 0)
    assert mean_loss < 1.05 * minimum_loss
