"""Output directories of earlier formats still open, report and resume."""

import json
import shutil
import zlib
from pathlib import Path

import pytest

import overparam as op
from overparam.experiment._jobs.scheduler import SweepPlan
from overparam.experiment.cli import run_command

STORED = Path(__file__).parent / "format1"


@pytest.fixture
def directories(tmp_path):
    return shutil.copytree(STORED, tmp_path / "format1")


@pytest.mark.parametrize("name", ["format1/cifar10", "format2/digits"])
def test_every_stored_value_is_read(name):
    paths = sorted(STORED.parent.glob(f"{name}/records/*.json"))
    for path, record in zip(paths, op.report(STORED.parent / name).records, strict=True):
        stored = json.loads(path.read_bytes())
        del stored["checksum"]
        assert record["scores"].items() > stored.pop("scores").items()
        assert record["settings"] == stored.pop("settings") | {"replicates": 1, "model": None}
        assert record.items() > stored.items()
        assert record["history"] is record["scores"]["temperature"] is None


def test_missing_scores_are_null_in_a_report():
    report = op.report(STORED / "cifar10")
    assert [row["disagreement"] for row in report.rows] == [None] * 3
    assert "0.545 ± 0.004" in str(report)


def test_the_changelogs_command_continues_the_old_cpu_preset(directories, capsys):
    command = ["sweep", "--preset", "cpu", "--out", str(directories / "cifar10"), "--dry-run"]
    command += ["--widths", "2", "--branches", "3"]
    assert run_command(command) == 1
    assert "epochs is 30, not 60; weight_decay is 0.0005, not" in capsys.readouterr().err
    assert run_command([*command, "--epochs", "30", "--weight-decay", "5e-4"]) == 0
    assert "Nothing is left to train" in capsys.readouterr().out


def test_a_checkpoint_resumes_beside_old_records(directories, run_worker):
    directory = directories / "digits"
    plan = SweepPlan(directory, widths=[1, 3], branches=[1], pairs=1, precision="float32")
    assert [step for _, step in run_worker(plan)] == [48, 49, 50]
    old, resumed = op.report(directory).rows
    assert old["disagreement"] is None
    assert resumed["disagreement"] > 0
    assert resumed["risk"] == pytest.approx(0.48387, rel=1e-3)  # as that release finished it


def test_a_format_2_checkpoint_resumes_beside_its_records(tmp_path, run_worker):
    directory = shutil.copytree(STORED.parent / "format2/digits", tmp_path / "digits")
    options = {"widths": [1, 2], "pairs": 1, "precision": "float32"}
    with pytest.raises(ValueError, match="replicates is 1, not 2"):
        SweepPlan(directory, replicates=2, **options)
    assert [step for _, step in run_worker(SweepPlan(directory, **options))] == [48, 49, 50]
    rows = op.report(directory).rows
    expected = [1.60178, 0.85155, 1.27575, 0.40437]  # as that release finished it
    assert [row["risk"] for row in rows] == pytest.approx(expected, rel=1e-3)
    assert [row["temperature"] is None for row in rows] == [False, True, False, True]


def test_a_huge_loss_counts_as_diverged(directories):
    path = directories / "cifar10/records/w2-m3-pair0.json"
    record = json.loads(path.read_bytes())
    del record["checksum"]
    record["scores"]["risk"] = 1e9
    checksum = zlib.crc32(json.dumps(record, sort_keys=True).encode())
    path.write_text(json.dumps(record | {"checksum": checksum}))
    row = op.report(directories / "cifar10").rows[-1]
    assert (row["pairs"], row["diverged"]) == (2, 1)
    assert row["risk"] < 2
