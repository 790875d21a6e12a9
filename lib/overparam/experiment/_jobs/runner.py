"""Local execution of a sweep, with one worker process for each core or GPU.

On these small networks one single-threaded process per core is faster than intra-operation threads,
and its round-off does not depend on the number of cores. A child receives its `Worker` through a
socket, and sends back its progress or an exception.
"""

import os
import subprocess
import sys
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from overparam._checks import as_int
from overparam._memory import get_available_memory
from overparam._progress import create_progress_bar
from overparam.experiment._jobs.scheduler import SweepPlan
from overparam.experiment._jobs.worker import Progress, Worker
from overparam.experiment._training.hardware import Backend, list_devices
from overparam.experiment.settings import PairKey

# By default glibc returns each large tensor to the system, and the next step incurs a page fault
# for every 4 kB of it. These settings keep the memory, in huge pages. Other systems ignore them.
ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0"
    ":glibc.malloc.trim_threshold=17179869184"
}
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def create_workers(
    plan: SweepPlan, device: str = "auto", limit: int | None = None, **options: Any
) -> list[Worker]:
    """Return a worker for each core or GPU, but no more than the jobs and the memory allow."""
    devices = list_devices(device)[: None if limit is None else as_int("workers", limit)]
    if not (missing := plan.list_missing()):
        return []
    backends = [Backend(device, plan.settings.precision) for device in devices]
    available = min(map(get_available_memory, set(devices)))
    required, largest = max((plan.estimate_memory([key], backends[0]), key) for key in missing)
    if required > available:
        raise ValueError(
            f"width {largest.width} with {largest.branches} branches needs about "
            f"{required / 1e9:.1f} GB, and {devices[0]} has {available / 1e9:.1f} GB available: "
            "reduce widths, branches or replicates"
        )
    jobs = plan.list_jobs(backends[0], available)
    if devices[0].type == "cpu":
        # Workers share the memory. Fewer workers are better than smaller packs, which would change
        # the round-off.
        job_bytes = max((plan.estimate_memory(job.keys, backends[0]) for job in jobs), default=1)
        backends = backends[: max(1, available // job_bytes)]
    return [Worker(plan, backend, available, **options) for backend in backends[: len(jobs)]]


def _estimate_step_cost(keys: Sequence[PairKey]) -> int:
    """Return a relative cost, which is linear in a small width and quadratic in a large one."""
    return sum(key.branches * key.width * (32 + key.width) for key in keys)


def run_workers(workers: Sequence[Worker], *, progress: bool = True) -> None:
    """Run the workers, with a progress bar that weights each step by its estimated cost."""
    plan = workers[0].plan
    plan.directory.write_settings(plan.stored_settings)
    jobs = workers[0].list_jobs()
    total = plan.settings.step_count * sum(_estimate_step_cost(job.keys) for job in jobs)
    bar = create_progress_bar(
        desc=f"{plan.images.name} on {len(workers)} × {workers[0].backend.device.type}",
        total=total,
        initial=sum(step * _estimate_step_cost(job.keys) for job, step in jobs.items()),
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}",
        mininterval=1,
        smoothing=0,
        disable=not progress,
    )
    with bar, closing(_run_processes(workers)) as steps:
        for keys, _ in steps:
            bar.update(_estimate_step_cost(keys))
        if not plan.list_missing():
            bar.update(total - bar.n)  # the steps of other commands


def _run_processes(workers: Sequence[Worker]) -> Generator[Progress]:
    """Run each worker in a child process. An error in one, or Ctrl-C, stops them all."""
    # The parent's search path lets a child import the module that defines a user's model.
    search_path = os.pathsep.join([str(Path(__file__).parents[3]), *sys.path])
    environment = {**ALLOCATOR, **os.environ, **ONE_THREAD, "PYTHONPATH": search_path}
    children: dict[Any, subprocess.Popen] = {}
    try:
        for connection, child_end in (Pipe() for _ in workers):
            with child_end:  # in its own process group, so that only the parent gets Ctrl-C
                command = [sys.executable, "-P", "-m", __name__, str(fd := child_end.fileno())]
                children[connection] = subprocess.Popen(
                    command, pass_fds=[fd], stdout=2, env=environment, process_group=0
                )
        for connection, worker in zip(children, workers, strict=True):
            with suppress(ConnectionError):  # a dead child is reported below
                connection.send_bytes(cloudpickle.dumps(worker))  # includes a notebook's model
        while children:
            ready: Any = wait(list(children))[0]
            try:
                message = ready.recv()
            except (EOFError, ConnectionError):
                if status := children.pop(ready).wait():
                    raise OSError(
                        f"a worker exited with status {status} (-9 may mean out of memory). "
                        "The same command resumes from the saved work"
                    ) from None
                continue
            if isinstance(message, Exception):
                raise message
            yield message
    finally:
        for child in children.values():
            child.kill()
            child.wait()


def _run_child(connection: Connection) -> None:
    # If the parent is killed, the failure of the next message is all that stops this process.
    with suppress(EOFError, ConnectionError):
        worker: Worker = connection.recv()
        torch.set_num_threads(1)
        if worker.backend.device.type == "cuda":
            torch.cuda.set_device(worker.backend.device)
        try:
            for message in worker.run_jobs():
                connection.send(message)
        except (ValueError, OSError) as error:
            connection.send(error)


if __name__ == "__main__":
    _run_child(Connection(int(sys.argv[1])))
