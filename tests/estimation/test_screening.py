"""The choice of scaling on problems that are large enough to be screened on a subsample."""

import numpy as np
import pytest

import overparam as op

N = 480  # just past the size at which screening starts
INDICES = np.arange(1, N + 1)


@pytest.mark.parametrize(
    ("scales", "weights", "is_standardised"),
    [
        (INDICES**-0.5, INDICES**-0.5, False),
        (INDICES**-0.5, (INDICES > N // 2) / 8, True),
        (1.02**-INDICES, 1.02**-INDICES, False),
        (1.02**-INDICES, (INDICES > N // 2) / 8, True),
    ],
    ids=["related, raw", "related, standardised", "unrelated, raw", "unrelated, standardised"],
)
def test_the_better_scaling_is_chosen_whichever_is_likelier(scales, weights, is_standardised):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(N, N))
    data = z * scales, z @ weights + rng.normal(size=N) / 2
    result = op.estimate_risk("linear", data)
    better, worse = (
        op.estimate_risk("linear", data, standardise=standardise)
        for standardise in (is_standardised, not is_standardised)
    )
    assert (result.standardised, result.loss) == (is_standardised, better.loss)
    assert better.loss < worse.loss
