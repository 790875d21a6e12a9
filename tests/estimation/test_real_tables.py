"""The default fit on raw tables, against `cv.glmnet`'s stored losses on the same splits."""

import json
from pathlib import Path

import numpy as np
import pytest

import overparam as op
from benchmarks.estimation.development_tables import DEVELOPMENT_TABLES
from benchmarks.estimation.peers import compute_loss
from benchmarks.estimation.tables import SPLIT_COUNT, split_table

RECORD_PATH = Path(__file__).parents[2] / "book/results/estimation-development.json"


@pytest.mark.parametrize(
    ("name", "max_mean_ratio", "max_worst_ratio"),
    [
        ("dslabs::brca", 1, 1),
        ("modeldata::pd_speech", 1, 1),
        ("AER::NMES1988", 1, 1),  # rare indicators and heavy tails, under a log link
        ("ISLR::Hitters", 1, 1.001),  # the worst splits tie
        ("openintro::fastfood", 1.05, 1.4),  # the aim is 1; the criterion's minimum gives 1.12
    ],
)
def test_the_held_out_loss_is_bounded_by_glmnet_s(name, max_mean_ratio, max_worst_ratio):
    (table,) = (table for table in DEVELOPMENT_TABLES if table.name == name)
    (row,) = (row for row in json.loads(RECORD_PATH.read_text())["rows"] if row["table"] == name)
    losses = []
    for seed in range(SPLIT_COUNT):
        train, (x, y) = split_table(table, seed)
        losses.append(compute_loss(table.model, op.estimate_risk(table.model, train).predict(x), y))
    glmnet_losses = row["losses"]["cv.glmnet"]
    assert np.mean(losses) <= max_mean_ratio * np.mean(glmnet_losses)
    assert max(losses) <= max_worst_ratio * max(glmnet_losses)
