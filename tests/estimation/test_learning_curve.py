"""`EstimatedRisk.curve` against exact risks and refits, and the plots."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import overparam as op
from estimation.helpers import compute_losses, create_data

ISOTROPIC = op.Spectrum([1.0])


def get_setting(p, sizes):
    """Return `ridge_risk`'s arguments for `create_data("linear", size, p)`."""
    weights = np.random.default_rng(p).normal(size=(p, 2))[:, 0]
    return {"gamma": p / np.asarray(sizes), "signal": weights @ weights / p, "noise": 0.25}


def test_a_linear_curve_follows_the_exact_risk():
    sizes = [100, 200, 400, 800]
    best_taus = op.optimal_tau(ISOTROPIC, **get_setting(150, sizes))
    expected = 0.25 + op.ridge_risk(ISOTROPIC, tau=best_taus, **get_setting(150, sizes)).total
    results = [op.estimate_risk("linear", create_data("linear", 400, 150, s)) for s in range(8)]
    curves = [result.curve([*sizes, 10_000]) for result in results]
    assert np.mean([curve.loss[:4] for curve in curves], 0) == pytest.approx(expected, rel=0.08)
    assert np.mean([curve.best_tau[:4] for curve in curves], 0) == pytest.approx(best_taus, rel=0.4)
    assert curves[0].loss[2] == pytest.approx(results[0].loss, rel=1e-3)
    assert sum(curve.low[4] < 0.254 < curve.high[4] for curve in curves) >= 7


@pytest.mark.parametrize(("n", "tolerance"), [(400, 0.15), (130, 0.4)])
@pytest.mark.parametrize("tau", [0, 0.03])
def test_a_fixed_penalty_shows_sample_wise_double_descent(n, tolerance, tau):
    sizes = [50, 100, 170, 240, 400, 800]
    expected = 0.25 + op.ridge_risk(ISOTROPIC, tau=tau, **get_setting(200, sizes)).total
    samples = [create_data("linear", n, 200, seed) for seed in range(6)]
    curves = [op.estimate_risk("linear", data, tau=tau).curve([*sizes, 200]) for data in samples]
    losses = np.median([curve.loss for curve in curves], 0)
    assert losses[:-1] == pytest.approx(expected, rel=tolerance)
    assert tau or losses[-1] > 10 * losses[0]
    assert (curves[0].best_tau == tau).all()
    tuned = op.estimate_risk("linear", samples[0])
    assert tuned.curve(sizes, tau=tau).loss == pytest.approx(curves[0].loss[:-1])


def test_a_classifier_s_curve_follows_refitting():
    (x, y), sizes = create_data("logistic", 4000, 20), [75, 150, 300, 600]
    result = op.estimate_risk("logistic", (x[:300], y[:300]))
    curve = result.curve(sizes)
    fits = [op.estimate_risk("logistic", (x[:size], y[:size])) for size in sizes]
    expected = [compute_losses("logistic", fit.predict(x[600:]), y[600:]).mean() for fit in fits]
    assert curve.loss == pytest.approx(expected, rel=0.15)
    assert curve.loss[2] == pytest.approx(result.loss)
    assert (curve.low[2], curve.high[2]) == pytest.approx(result.loss_interval)
    assert np.all(np.diff(curve.loss) < 0)
    assert result.curve(150).loss == curve.loss[1]
    assert result.curve(75, tau=1e-4).loss > 1.2 * curve.loss[0]
    distant = result.curve([600, 60_000])
    assert np.diff(distant.high - distant.low) > 0


def test_past_twice_the_sample_size_only_the_range_is_displayed():
    curve = op.estimate_risk("linear", create_data("linear", 60, 20)).curve([120, 121])
    cells = [line.split(" | ")[1] for line in curve._repr_markdown_().splitlines()]
    assert float(cells[2]) == pytest.approx(curve.loss[0], rel=0.01)
    assert cells[3] == "–"
    assert np.isnan(curve.plot(Figure().subplots()).lines[0].get_ydata()).tolist() == [False, True]


@pytest.mark.parametrize("name", ["linear", "logistic"])
def test_the_plots_show_the_results(name):
    result = op.estimate_risk(name, create_data(name, 60, 20))
    left, right = Figure().subplots(1, 2)
    taus, losses = result.plot(left).lines[0].get_data()
    assert np.interp(result.best_tau, taus, losses) == pytest.approx(result.loss, rel=1e-3)
    curve = result.curve([120, 30, 60])
    assert curve.plot(right).lines[0].get_ydata() == pytest.approx(curve.loss[[1, 2, 0]])


def test_a_curve_goes_no_lower_than_one_group():
    x, y = create_data("linear", 1000, 20)
    result = op.estimate_risk("linear", (x, y), tau=0.01, groups=(groups := np.arange(1000) % 5))
    fits = [op.RidgeLOO(0.01).fit(x[groups == group], y[groups == group]) for group in range(5)]
    losses = [((fit.predict(x) - y)[groups != group] ** 2).mean() for group, fit in enumerate(fits)]
    assert result.curve(200).loss == pytest.approx(np.mean(losses), rel=1e-3)
    with pytest.raises(ValueError, match="groups"):
        result.curve(100)


def test_a_subsample_that_can_score_no_observation_is_skipped():
    """For one of these seeds, a quarter of the sample holds both zeros and no positive count."""
    x, y = np.arange(8.0), [1, 3, 2, 1, 0, 4, 2, 0]
    for seed in range(10):
        assert np.isfinite(op.estimate_risk("poisson", (x, y), seed=seed).curve([4, 16]).loss).all()


def test_a_linear_curve_is_continuous_at_the_sample_size():
    for seed in range(5):
        curve = op.estimate_risk("linear", create_data("linear", 30, 20, seed)).curve([30, 30.01])
        assert curve.loss[1] == pytest.approx(curve.loss[0], rel=1e-3)
        assert curve.best_tau[1] == pytest.approx(curve.best_tau[0], rel=1e-2)
