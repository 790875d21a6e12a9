"""Job arrays on a real Slurm. `.ci/run` starts one."""

import os
import re
import subprocess

import pytest

import overparam as op
from experiment.gated_model import SWEEP
from experiment.waiting import wait_until
from overparam.experiment.cli import run_command

PARTITION = os.getenv("OVERPARAM_SLURM_PARTITION")
pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(not PARTITION, reason="OVERPARAM_SLURM_PARTITION is not set"),
]


def run_slurm(*command):
    return subprocess.check_output(command, text=True)


def list_tasks(job):
    """Return the ID and state of each queued task of an array."""
    lines = run_slurm("squeue", "-h", "-r", "-o", "%i %T").splitlines()
    return [line.split() for line in lines if line.startswith(f"{job}_")]


def test_an_array_shares_the_work_and_a_requeued_task_resumes(gated_rows, gate, tmp_path, capsys):
    directory = tmp_path / "with space"
    options = ["--slurm", "--partition", PARTITION, "--tasks", "2", "--time", "10"]
    assert run_command([*SWEEP, "--out", str(directory), *options]) == 0
    job = re.search(r"Submitted job (\d+)", capsys.readouterr().out)[1]
    assert len(list_tasks(job)) == 2
    wait_until(lambda: gate.read_text() and len(list_tasks(job)) == 1)
    before = op.report(directory).records
    assert [record["width"] for record in before] == [1, 3]

    [[task, _]] = list_tasks(job)
    run_slurm("scancel", "--signal=USR2", task)  # which Slurm sends before the time limit
    wait_until(lambda: list_tasks(job) == [[task, "PENDING"]])
    gate.unlink()
    # Let Slurm restart it: a job forced to start in the second it was killed is rejected.
    wait_until(lambda: not list_tasks(job))
    assert all(record in op.report(directory).records for record in before)
    assert op.report(directory).rows == gated_rows


def test_the_batch_script_has_the_requested_options_and_no_others(tmp_path, capsys):
    rejected = ["--slurm", "--partition", "no-such", "--pairs", "100", "--tasks", "300"]
    rejected += ["--qos", "long", "--constraint", "a100|h100", "--cpus", "2", "--memory", "1G"]
    assert run_command([*SWEEP, "--out", str(tmp_path), *rejected]) == 1
    [script] = tmp_path.glob("slurm/*.sh")
    text = script.read_text()
    for option in ("--array=0-299%300", "--qos=long", "--mem=1G", "--constraint='a100|h100'"):
        assert f"#SBATCH {option}\n" in text
    assert re.search("^srun .*--cpus-per-task=2 ", text, re.MULTILINE)
    assert "wckey" not in text


def test_a_rejection_is_passed_on(tmp_path, capsys):
    assert run_command([*SWEEP, "--out", str(tmp_path), "--slurm", "--partition", "no-such"]) == 1
    assert "invalid partition" in capsys.readouterr().err.lower()
