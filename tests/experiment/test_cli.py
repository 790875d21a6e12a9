"""The command, and its worker processes."""

import errno
import json
import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

import overparam as op
from experiment import gated_model
from experiment.waiting import wait_until
from overparam.experiment.cli import run_command

SMALL = ["--preset", "smoke", "--widths", "1", "2", "--pairs", "1", "--device", "cpu"]
SMALL += ["--epochs", "1", "--n", "256"]


def start_gated_command(directory):
    command = [sys.executable, "-m", "overparam", *gated_model.SWEEP, "--out", directory]
    command += ["--device", "cpu", "--workers", "1"]
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    directory = tmp_path_factory.mktemp("smoke")
    assert run_command(["sweep", *SMALL, "--out", str(directory)]) == 0
    return directory


def test_report_prints_json_or_draws_figure_6(finished, capsys):
    assert run_command(["report", str(finished), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [(r["branches"], r["width"]) for r in rows] == [(m, w) for m in (1, 3) for w in (1, 2)]
    assert all(row["bias"] + row["variance"] == pytest.approx(row["risk"]) for row in rows)
    assert not list(finished.glob("*.png"))
    assert run_command(["report", str(finished)]) == 0
    assert (finished / "figure6.png").read_bytes().startswith(b"\x89PNG")


def test_report_on_a_read_only_directory(finished, capsys, monkeypatch):
    """The rejection is played, since permissions do not stop root."""
    rejection = PermissionError(errno.EACCES, "Permission denied")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", Mock(side_effect=rejection))
    assert run_command(["report", str(finished)]) == 0
    table, advice = capsys.readouterr()
    assert "variance" in table
    assert "--figure" in advice
    assert run_command(["report", str(finished), "--json", "--figure", "asked.png"]) == 1


def test_a_finished_sweep_trains_nothing(finished, capsys):
    before = op.report(finished).records
    assert run_command(["sweep", *SMALL, "--out", str(finished)]) == 0
    assert "variance" in capsys.readouterr().out
    assert op.report(finished).records == before


def test_worker_processes_give_the_result_of_one_process(finished, in_process, tmp_path):
    assert run_command(["sweep", *SMALL, "--out", str(tmp_path), "--workers", "1"]) == 0
    assert op.report(tmp_path).rows == op.report(finished).rows


def test_a_second_worker_shares_the_directory_and_waits(gated_rows, gate, run_worker, tmp_path):
    command = start_gated_command(tmp_path)
    wait_until(gate.read_text)
    *steps, waiting = run_worker(gated_model.create_plan(tmp_path), 11)
    assert ({keys[0].width for keys, _ in steps}, waiting) == ({1}, ((), 0))
    before = op.report(tmp_path).records
    gate.unlink()
    assert "variance" in command.communicate()[0]
    assert command.returncode == 0
    assert all(record in op.report(tmp_path).records for record in before)
    assert op.report(tmp_path).rows == gated_rows


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_leaves_no_worker_and_the_same_result(
    gated_rows, gate, run_worker, tmp_path, stop, status
):
    command = start_gated_command(tmp_path)
    wait_until(gate.read_text)
    command.send_signal(stop)
    assert command.wait() == status
    gate.unlink()
    assert "Traceback" not in command.communicate()[1]  # returns once the worker has exited too
    assert len(op.report(tmp_path).records) == 1, "the worker trained on"
    run_worker(gated_model.create_plan(tmp_path))
    assert op.report(tmp_path).rows == gated_rows


@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [(lambda: int("a"), ValueError, "invalid literal"), (lambda: os._exit(3), OSError, "status 3")],
)
def test_the_failure_of_a_worker_process_is_raised(images, tmp_path, fail, error, message):
    parent = os.getpid()

    def build_model(width):
        if os.getpid() != parent:
            fail()
        return op.resnet18(width, classes=4)

    with pytest.raises(error, match=message):
        op.sweep(tmp_path, data=images, model=build_model, widths=[1], workers=1, progress=False)


def test_time_limit_stops_cleanly(in_process, tmp_path, capsys):
    limit = ["--epochs", "9999", "--time-limit", "0.01", "--workers", "1"]
    assert run_command(["sweep", *SMALL, "--out", str(tmp_path), *limit]) == 0
    assert "4 pairs left" in capsys.readouterr().out


def test_dry_run_lists_the_jobs_and_writes_nothing(tmp_path, capsys):
    arguments = ["--preset=smoke", "--widths", "1", "2", "--dry-run", "--out", str(tmp_path)]
    assert run_command(["sweep", *arguments]) == 0
    *jobs, total = capsys.readouterr().out.splitlines()
    assert sum(line.count("pair") for line in jobs) == 8
    assert total.startswith(f"{len(jobs)} jobs: about 0:")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("cluster", "ending"),
    [
        (["--workers", "1"], "with 1 worker on"),
        (["--slurm", "--tasks", "3", "--cpus", "2"], "with 6 workers on"),
        (["--slurm", "--tasks", "3", "--gpus", "2"], "for 6 GPUs. Timing needs a local GPU"),
    ],
)
def test_dry_run_needs_no_cifar10_and_counts_a_clusters_workers(
    cluster, ending, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torchvision.datasets.CIFAR10", Mock(side_effect=AssertionError))
    what = ["--preset", "cpu", "--widths", "1", "--branches", "1", "--n", "16", "--pairs", "1000"]
    assert run_command(["sweep", *what, "--dry-run", *cluster]) == 0
    assert ending in capsys.readouterr().out.splitlines()[-1]
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--widths", "0"], "widths must be at least 1"),
        (["--widths", "-2"], "widths must be at least 1"),
        (["--pairs", "99999999"], "pairs must be at most"),
        (["--epochs", "0"], "epochs must be at least 1"),
        (["--n", "651"], "n (for each of two disjoint samples) must be at most 650"),
        (["--weight-decay", "-1"], "weight_decay must be at least 0"),
        (["--label-noise", "20"], "label_noise must be at most 1"),
        (["--device", "tpu"], "device 'tpu' is not available"),
        (["--out", __file__], "is a file, not a directory"),
        (["--partition", "long"], "--partition applies only with --slurm"),
        (["--slurm", "--partition", "a\nb"], "partition must be one word"),
        (["--slurm", "--time", "1h"], "time must be at least 5 minutes, written as"),
        (["--slurm", "--qos", "a b"], "qos must be one word"),
        (["--replicates", "0"], "replicates must be at least 1"),
        (["--slurm", "--workers", "2"], "--workers"),
    ],
)
def test_an_invalid_value_gets_one_line(arguments, message, tmp_path, capsys):
    assert (
        run_command(["sweep", "--preset", "smoke", "--out", str(tmp_path / "new"), *arguments]) != 0
    )
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "arguments", [["--preset", "huge"], ["--widths", "two"], ["--model", "no:such"], ["--colour"]]
)
def test_a_usage_error_names_its_option(arguments, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_command(["sweep", "--preset", "smoke", "--out", str(tmp_path), *arguments])
    assert arguments[0] in capsys.readouterr().err.splitlines()[-1]


def test_a_type_error_in_the_model_module_is_reported(tmp_path, monkeypatch):
    (tmp_path / "invalid_networks.py").write_text("from torch import nn\nnn.Linear(3)\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RuntimeError, match="out_features") as caught:
        run_command(["sweep", *SMALL, "--dry-run", "--model", "invalid_networks:build_model"])
    assert isinstance(caught.value.__cause__, TypeError)


def test_a_real_sweep_requires_out(capsys):
    assert run_command(["sweep", "--preset", "smoke"]) == 1
    assert "--out" in capsys.readouterr().err


def test_report_on_the_wrong_directory(tmp_path, capsys):
    assert run_command(["report", str(tmp_path)]) == 1
    assert "has no finished records" in capsys.readouterr().err


def test_own_arrays_any_m_and_label_noise(in_process, images, tmp_path):
    arrays = (images.train, images.train_labels, images.test, images.test_labels)
    options = {"widths": [2], "branches": [2, 5], "pairs": 1, "epochs": 20, "batch_size": 15}
    report = op.sweep(tmp_path, data=arrays, label_noise=0.1, progress=False, **options)
    assert (report.settings["n"], report.settings["label_noise"]) == (45, 0.1)
    assert report.branches == [2, 5]
    assert report.rows[-1]["accuracy"] > 0.7


@pytest.mark.cifar
@pytest.mark.skipif("OVERPARAM_CIFAR10" not in os.environ, reason="OVERPARAM_CIFAR10 is not set")
def test_a_short_run_learns_the_real_cifar10(in_process, tmp_path):
    options = {"widths": [4], "branches": [1], "pairs": 1, "epochs": 1, "n": 1280, "batch_size": 32}
    [row] = op.sweep(tmp_path, data=os.environ["OVERPARAM_CIFAR10"], **options).rows
    assert row["accuracy"] > 0.18  # chance is 0.1, with a standard error of 0.007
    assert row["variance"] > 0
