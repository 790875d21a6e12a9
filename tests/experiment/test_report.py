import json
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import overparam as op
from overparam import plots

STORED = Path(__file__).parent / "format1" / "cifar10"
RECORD = "w2-m3-pair0.json"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(STORED, tmp_path / "cpu")


def test_rows_are_means_and_spreads_over_pairs(directory):
    values = [json.loads(p.read_text())["scores"]["variance"] for p in directory.glob("*/w2-m3-*")]
    [row] = [row for row in op.report(directory).rows if (row["width"], row["branches"]) == (2, 3)]
    assert row["pairs"] == len(values) == 3
    assert row["variance"] == pytest.approx(np.mean(values))
    assert row["variance_sd"] == pytest.approx(np.std(values, ddof=1))
    assert row["bias"] + row["variance"] == pytest.approx(row["risk"])
    assert row["gamma"] == row["parameters"] / 2560


@pytest.mark.parametrize("against", ["width", "gamma"])
def test_figure_6_draws_the_rows_and_states_its_scale(directory, against):
    report = op.report(directory)
    figure = plots.figure6(report, against=against)
    for panel, branches in zip(figure.axes, (1, 3), strict=True):
        rows = [(r[against], r["variance"]) for r in report.rows if r["branches"] == branches]
        np.testing.assert_array_equal(panel.lines[0].get_xydata(), rows)
    assert "n = 2,560" in figure.get_suptitle()
    assert report.records[0]["provenance"]["hardware"] in figure.get_suptitle()
    plt.close(figure)


def test_titles_do_not_overlap_without_the_books_style(directory):
    with plt.style.context("default"):
        figure = plots.figure6(op.report(directory))
        figure.canvas.draw()
    titles = [*figure.texts, *(panel.title for panel in figure.axes)]
    boxes = [title.get_window_extent() for title in titles]
    assert [box.count_overlaps(boxes) for box in boxes] == [1, 1, 1]
    plt.close(figure)


def test_records_saved_on_windows_read_the_same(directory):
    for path in directory.rglob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert op.report(directory).rows == op.report(STORED).rows


@pytest.mark.parametrize("number", [float, lambda text: json.loads(text.removesuffix(".0"))])
def test_records_saved_by_another_json_writer_read_the_same(directory, number):
    """jq and JavaScript write 0.0 as 0, and some writers make every number a float."""
    for path in directory.rglob("*.json"):
        content = json.loads(path.read_bytes(), parse_int=number, parse_float=number)
        path.write_text(json.dumps(content, sort_keys=True))
    assert op.report(directory).records == op.report(STORED).records
    assert str(op.report(directory)) == str(op.report(STORED))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "is corrupt"),
        (lambda text: "[]", "is corrupt"),
        (lambda text: text.replace('"accuracy": 0.', '"accuracy": 0.9'), "is corrupt"),
        (lambda text: text.replace('"format": 1', '"format": 4'), "has format 4: upgrade"),
    ],
)
def test_a_bad_record_is_named(directory, change, message):
    path = directory / "records" / RECORD
    path.write_text(change(path.read_text()))
    with pytest.raises(ValueError, match=f"{RECORD} {message}"):
        op.report(directory)


def test_a_copied_record_is_not_counted_twice(directory):
    shutil.copy(directory / "records" / RECORD, directory / "records" / "w2-m3-pair0 (1).json")
    with pytest.raises(ValueError, match="duplicate"):
        op.report(directory)
