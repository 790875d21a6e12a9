from contextlib import closing
from itertools import chain, islice

import numpy as np
import pytest
import torch

import overparam as op
from experiment import gated_model
from overparam.experiment import data
from overparam.experiment._jobs import runner
from overparam.experiment._jobs.scheduler import SweepPlan
from overparam.experiment._jobs.worker import Worker
from overparam.experiment._training.hardware import Backend


@pytest.fixture(scope="session")
def images():
    """Colour images of 16×12 pixels in four classes, each class a noisy copy of one pattern."""
    random = np.random.default_rng(0)
    labels = random.integers(4, size=120)
    pixels = random.integers(128, size=(4, 16, 12, 3))[labels]
    pixels += random.integers(128, size=pixels.shape)
    return data.from_arrays(pixels[:90], labels[:90], pixels[90:], labels[90:])


@pytest.fixture(scope="module", autouse=True)
def _use_one_thread():
    """Round as a worker process does."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def make_plan(images):
    """Make a sweep of six steps, in a given directory, with any argument replaced."""

    def make(directory, **changes):
        small = {"widths": [2], "pairs": 1, "n": 40, "epochs": 2, "batch_size": 16, "augment": True}
        plan = SweepPlan(directory, **{"data": images, **small, **changes})
        plan.directory.write_settings(plan.stored_settings)
        return plan

    return make


@pytest.fixture(scope="session")
def run_worker():
    """Run one worker in this process, for at most `step_count` steps. Return each (keys, step)."""

    def run(plan, step_count=None):
        worker = Worker(plan, Backend(torch.device("cpu"), plan.settings.precision), 10**10)
        with closing(worker.run_jobs()) as steps:
            return list(islice(steps, step_count))

    return run


@pytest.fixture(scope="module")
def gated_rows(run_worker, tmp_path_factory):
    """The result of `gated_model.SWEEP` when nothing interrupts it."""
    run_worker(plan := gated_model.create_plan(tmp_path_factory.mktemp("gated")))
    return op.report(plan.directory.path).rows


@pytest.fixture
def gate(tmp_path_factory, monkeypatch):
    """The file that blocks `gated_model` until it is deleted."""
    (path := tmp_path_factory.mktemp("gate") / "gate").touch()
    monkeypatch.setenv("TEST_GATE", str(path))
    monkeypatch.chdir(gated_model.IMPORT_DIRECTORY)
    monkeypatch.syspath_prepend(gated_model.IMPORT_DIRECTORY)  # restores sys.path afterwards
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def mock_gpu(monkeypatch):
    """Return a function that mocks a GPU of compute capability `major`, and gives its backend."""

    def create_backend(major=9):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "mock")
        return Backend(torch.device("cuda"))

    return create_backend


@pytest.fixture
def in_process(monkeypatch):
    """Run a sweep's workers in this process, since each child takes seconds to import torch."""

    def run_in_turn(workers):
        yield from chain.from_iterable(worker.run_jobs() for worker in workers)

    monkeypatch.setattr(runner, "_run_processes", run_in_turn)
