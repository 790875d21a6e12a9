"""The README's figures are those of the stored benchmark records."""

import json
from pathlib import Path
from statistics import fmean

import pytest

from benchmarks.estimation.records import compute_ratio
from overparam.display import number

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def read_rows(name):
    return json.loads((ROOT / "book/results" / f"{name}.json").read_bytes())["rows"]


def format_range(gains):
    return f"{number(min(gains), 2)} to {number(max(gains), 2)}×"


def find_line(text):
    [line] = [line for line in README.splitlines() if line.startswith("|") and text in line]
    return line


@pytest.mark.parametrize(
    ("feature", "text"),
    [
        ("estimate_risk, logistic", "`LogisticRegressionCV`"),
        ("estimate_risk, linear", "`RidgeCV`"),
        ("ridge_risk", "`brentq`"),
        ("curvature", "nngeometry"),
    ],
)
def test_library_speed(feature, text):
    gains = [
        row["contestants"][row["against"]]["seconds"] / row["contestants"]["ours"]["seconds"]
        for row in read_rows("library-speed")
        if row["feature"].startswith(feature) and row["against"]
    ]
    assert f"| {format_range(gains)} |" in find_line(text)


@pytest.mark.parametrize(
    ("loop", "text"), [("plain", "`DataLoader`"), ("tuned_per_core", "on each core")]
)
def test_training_speed(loop, text):
    for name, label in [("avx512", "AVX-512 BF16"), ("avx2", "AVX2")]:
        gains = [row["packed"] / row[loop] for row in read_rows(f"training-speed-{name}")]
        assert f"{format_range(gains)} with {label}" in find_line(text)


def test_gpu_speed():
    rows = read_rows("gpu-time")
    gains = [[row["packed"] / row[loop] for row in rows] for loop in ("plain", "compiled")]
    assert "; ".join(map(format_range, gains)) in find_line("H100")


def test_blind_benchmark():
    rows = read_rows("estimation-blind")
    means, worsts = (sorted(compute_ratio(row, each) for row in rows) for each in (fmean, max))
    assert f"On {len(means)} real tables" in README
    assert f"on {sum(ratio <= 1.02 for ratio in means)}. On the others" in README
    assert f"up to {means[-2]:.2f} times their loss, and {means[-1]:.1f} times" in README
    assert f"on only {sum(ratio <= 1 for ratio in worsts)} of {len(worsts)}." in README
