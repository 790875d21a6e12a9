"""No interruption, corruption or change of plan loses work or changes a result."""

import errno
import json
import os
import shutil
import time
from itertools import islice
from unittest.mock import Mock, patch

import pytest
import torch

import overparam as op
from overparam.experiment._jobs import runner, storage, worker
from overparam.experiment._jobs.runner import create_workers
from overparam.experiment._jobs.scheduler import SweepPlan
from overparam.experiment._training import hardware, trainer
from overparam.experiment._training.hardware import Backend
from overparam.experiment.settings import PairKey

CPU = Backend(torch.device("cpu"))


def read_scores(plan):
    return {
        (r["width"], r["branches"], r["pair"]): r["scores"] and (r["scores"], r["history"])
        for r in plan.directory.read_records()
    }


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_checkpoints(plan):
    return list(plan.directory.path.glob("checkpoints/*"))


@pytest.fixture(scope="module")
def stored_sweeps(make_plan, run_worker, tmp_path_factory):
    """A directory with one sweep finished, and the same one stopped within its second epoch."""
    directory = tmp_path_factory.mktemp("sweeps")
    run_worker(make_plan(directory / "whole"))
    with patch.object(worker, "CHECKPOINT_SECONDS", 0):
        run_worker(make_plan(directory / "interrupted"), 4)
    return directory


@pytest.fixture
def interrupted(stored_sweeps, make_plan, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "CHECKPOINT_SECONDS", 0)
    return make_plan(shutil.copytree(stored_sweeps / "interrupted", tmp_path / "interrupted"))


@pytest.fixture
def expected(stored_sweeps, make_plan, tmp_path):
    return read_scores(make_plan(shutil.copytree(stored_sweeps / "whole", tmp_path / "whole")))


def test_resuming_gives_the_identical_result(interrupted, run_worker, expected):
    assert [step for _, step in run_worker(interrupted)] == [5, 6]
    assert read_scores(interrupted) == expected
    assert list_checkpoints(interrupted) == []


def test_a_started_pack_keeps_its_shape_when_pairs_are_added(
    interrupted, make_plan, run_worker, expected
):
    more = make_plan(interrupted.directory.path, pairs=2)
    assert [step for _, step in run_worker(more)] == [5, 6, 1, 2, 3, 4, 5, 6]
    assert read_scores(more).items() > expected.items()


def simulate_full_disk(plan, run_worker, writes_that_succeed):
    remaining_writes = iter(range(writes_that_succeed))

    def fsync(file):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with patch.object(os, "fsync", fsync), pytest.raises(OSError, match=r"write .*No space"):
        run_worker(plan)
    assert not list(plan.directory.path.rglob("*.partial"))


@pytest.mark.parametrize("writes_that_succeed", [0, 3])  # a checkpoint; a pack's second record
def test_a_full_disk_keeps_what_was_saved(interrupted, run_worker, expected, writes_that_succeed):
    simulate_full_disk(interrupted, run_worker, writes_that_succeed)
    assert len(run_worker(interrupted)) <= 2
    assert read_scores(interrupted) == expected


@pytest.mark.parametrize("writes_that_succeed", [0, 1, 2])
def test_a_pack_too_quick_for_a_timed_save_keeps_its_shape(
    make_plan, run_worker, expected, tmp_path, writes_that_succeed
):
    plan = make_plan(tmp_path / "quick")
    simulate_full_disk(plan, run_worker, writes_that_succeed)
    run_worker(plan)
    assert [len(record["pack"]) for record in plan.directory.read_records()] == [2, 2]
    assert read_scores(plan) == expected


def test_a_deadline_saves_and_stops(make_plan, run_worker, expected, tmp_path):
    plan = make_plan(tmp_path / "limited")
    with patch.object(time, "time", return_value=0) as clock:
        for _, step in worker.Worker(plan, CPU, 10**10, deadline=2).run_jobs():
            clock.return_value = step
    assert list(plan.list_jobs(CPU, 10**10).values()) == [3]
    run_worker(plan)
    assert read_scores(plan) == expected


def test_records_alone_are_enough_to_continue(make_plan, run_worker, expected, tmp_path):
    (tmp_path / "copy").mkdir()
    (tmp_path / "whole" / "records").rename(tmp_path / "copy" / "records")
    before = read_files(tmp_path / "copy")
    taken = run_worker(make_plan(tmp_path / "copy", widths=[1, 2]))
    assert {key.width for keys, _ in taken for key in keys} == {1}
    assert read_files(tmp_path / "copy").items() > before.items()
    with pytest.raises(ValueError, match="epochs is 2, not 3"):
        make_plan(tmp_path / "copy", epochs=3)


def test_a_record_says_how_it_was_made(expected, tmp_path):
    text = (tmp_path / "whole" / "records" / "w2-m3-pair0.json").read_text()
    record = json.loads(text)
    assert len(text) < 4000
    assert (record["format"], record["settings"]["epochs"], record["settings"]["seed"]) == (3, 2, 0)
    assert record["parameters"] == 3 * sum(
        p.numel() for p in op.resnet18(2, classes=4).parameters()
    )
    assert record["provenance"]["torch"] == torch.__version__
    assert record["provenance"].keys() >= {"commit", "hardware", "precision", "finished"}
    assert len(set(record["weight_seeds"])) == 2
    assert list(op.report(tmp_path / "whole").by_block(3, 2).values()) == record["block_variances"]


def test_other_settings_or_data_are_rejected_and_nothing_changes(interrupted, make_plan, images):
    directory, before = interrupted.directory.path, read_files(interrupted.directory.path)
    with pytest.raises(ValueError, match=r"epochs is 2, not 5; label_noise is 0\.0, not 0\.1"):
        make_plan(directory, epochs=5, label_noise=0.1)
    other = (images.train[::-1], images.train_labels, images.test, images.test_labels)
    with pytest.raises(ValueError, match="digest"):
        make_plan(directory, data=other)
    assert read_files(directory) == before


@pytest.mark.parametrize(
    "corruption", [lambda b: b[:-9], lambda b: b"", lambda b: b[:-9] + b"?" * 9]
)
def test_a_corrupt_checkpoint_is_named(interrupted, run_worker, corruption):
    [path] = list_checkpoints(interrupted)
    path.write_bytes(corruption(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name} is corrupt"):
        run_worker(interrupted)


def test_a_checkpoint_that_another_worker_deletes_is_skipped(interrupted, monkeypatch):
    """The file vanishes before it is opened, or before torch would map it a second time."""
    [path] = list_checkpoints(interrupted)
    monkeypatch.setattr(torch.UntypedStorage, "from_file", Mock(side_effect=RuntimeError))
    assert list(interrupted.list_jobs(CPU, 10**10).values()) == [4]

    def open_deleted(*arguments, original=storage.safe_open):
        path.unlink()
        return original(*arguments)

    monkeypatch.setattr(storage, "safe_open", open_deleted)
    assert list(interrupted.list_jobs(CPU, 10**10).values()) == [0]


@pytest.mark.parametrize("width", [2, 4])  # the second fills a vector
def test_a_diverged_pair_is_reported_and_spares_its_pack_members(
    make_plan, run_worker, tmp_path, monkeypatch, width
):
    original, diverging = trainer.create_networks, PairKey(width, 1, 1)

    def create_overflowing(images, settings, key, model):
        networks = original(images, settings, key)
        if key == diverging:
            networks[0].branches[0][0].weight.data.fill_(3e38)
        return networks

    monkeypatch.setattr(trainer, "create_networks", create_overflowing)
    plan = make_plan(tmp_path, widths=[width], pairs=2, branches=[1])
    assert len(run_worker(plan)[0][0]) == 2  # they began in one pack
    assert read_scores(plan)[diverging] is None
    [row] = (report := op.report(tmp_path)).rows
    assert (row["pairs"], row["diverged"]) == (1, 1)
    assert row["variance"] == read_scores(plan)[width, 1, 0][0]["variance"]
    assert "1 diverged" in str(report)


def test_a_huge_but_finite_loss_has_diverged(run_worker, tmp_path):
    plan = SweepPlan(tmp_path, widths=[1], branches=[1], pairs=1, epochs=1, learning_rate=30)
    plan.directory.write_settings(plan.stored_settings)
    assert len(run_worker(plan)) == plan.settings.step_count  # nothing overflowed on the way
    [row] = op.report(tmp_path).rows
    assert (row["pairs"], row["diverged"], row["risk"]) == (0, 1, None)


def test_a_file_system_without_flock_is_rejected_before_any_training(
    make_plan, tmp_path, monkeypatch
):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(OSError, match="flock"):
        make_plan(tmp_path)


def test_a_padded_pack_resumes_as_it_began(make_plan, run_worker, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "CHECKPOINT_SECONDS", 0)
    plan = make_plan(tmp_path, widths=[3], precision="float32")
    avx512 = Backend(torch.device("cpu"), "float32")
    avx512.lane_count, avx512.has_blocked_layout = 16, True
    list(islice(worker.Worker(plan, avx512, 10**10).run_jobs(), 4))
    assert [job.padded_width for job in plan.list_jobs(CPU, 10**10)] == [4]
    assert [step for _, step in run_worker(plan)] == [5, 6]
    plain = sum(p.numel() for p in op.resnet18(3, classes=4).parameters())
    assert [row["parameters"] for row in op.report(tmp_path).rows] == [plain, 3 * plain]


def test_packs_shrink_to_the_memory(make_plan, tmp_path):
    plan = make_plan(tmp_path, widths=[1], pairs=2)
    [whole] = plan.list_jobs(CPU, 10**10)
    limit = plan.estimate_memory(whole.keys, CPU) - 1
    parts = plan.list_jobs(CPU, limit)
    assert [key for part in parts for key in part.keys] == list(whole.keys)
    assert all(plan.estimate_memory(part.keys, CPU) <= limit for part in parts)


def test_workers_follow_devices_and_memory(make_plan, mock_gpu, tmp_path, monkeypatch):
    plan = make_plan(tmp_path, widths=[8, 16, 32], pairs=2)
    monkeypatch.setattr(hardware.joblib, "cpu_count", lambda: 4)
    monkeypatch.setattr(runner, "get_available_memory", lambda device: 10**11)
    assert len(create_workers(plan, "cpu")) == 4
    assert len(create_workers(plan, "cpu", limit=3)) == 3
    monkeypatch.setattr(runner, "get_available_memory", lambda device: 2_500_000_000)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    mock_gpu()
    assert len(create_workers(plan, "cpu")) == 2
    assert [str(w.backend.device) for w in create_workers(plan)] == ["cuda:0", "cuda:1"]
    assert [str(w.backend.device) for w in create_workers(plan, "cuda:1")] == ["cuda:1"]
    with pytest.raises(ValueError, match=r"width 512 with 3 branches needs about .* GB"):
        create_workers(make_plan(tmp_path, widths=[512]))


@pytest.mark.parametrize(("major", "dtype"), [(7, torch.float32), (8, torch.bfloat16)])
def test_reduced_precision_only_where_the_hardware_has_it(mock_gpu, monkeypatch, major, dtype):
    mock_gpu(major)
    features = {"cpu_name": "mock", "avx512_bf16": major == 8}
    monkeypatch.setattr(hardware, "_uses_avx512", lambda: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    for device in ("cuda", "cpu"):
        assert Backend(torch.device(device)).dtype == dtype
