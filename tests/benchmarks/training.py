"""Training speed, against loops that train one network at a time: `make bench-training`.

Every loop trains the same networks for the same number of augmented steps, on all cores or on one
GPU. They alternate, and the median round counts; the first round is a warm-up. Start-up and
compilation are excluded for all. The images are noise of CIFAR-10's shape, since speed does not
depend on them.
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.baselines import run_compiled_loop, run_plain_loop, run_tuned_loop
from overparam._memory import get_available_memory
from overparam.display import table
from overparam.experiment import data
from overparam.experiment._jobs.provenance import get_provenance
from overparam.experiment._jobs.runner import ALLOCATOR
from overparam.experiment._jobs.scheduler import SweepPlan
from overparam.experiment._jobs.worker import Worker
from overparam.experiment._training import hardware
from overparam.experiment._training.trainer import Trainer
from overparam.experiment.settings import MAX_PAIRS, PRESETS, PairKey, create_grid

SETTINGS = replace(PRESETS["cpu"].settings, augment=True, epochs=10_000, weight_decay=5e-4)
CPU_STEPS = {1: 3, 2: 4, 4: 3, 8: 3, 16: 4, 32: 2, 64: 1}  # in a round, by width
GPU_STEPS = 25
GPU_SETTINGS = replace(SETTINGS, n=195 * SETTINGS.batch_size)  # the paper's n, in full batches
active_loop = None  # a loop's generator, in its own process


@cache
def create_noise_images(count):
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    labels = np.arange(count) % 10
    test = pixels[:10], labels[:10]
    return data.Images("noise", pixels, labels, *test, data.CIFAR_MEAN, data.CIFAR_STD)


def create_worker(keys, device):
    settings = GPU_SETTINGS if device.type == "cuda" else SETTINGS
    plan = SweepPlan("unused", data=create_noise_images(2 * settings.n), **asdict(settings))
    plan.keys = keys  # which need not form a grid
    return Worker(plan, hardware.Backend(device), get_available_memory(device))


def create_trainer(worker, job):
    return Trainer(worker.plan.images, worker.plan.settings, job, worker.backend, None)


def run_packed_loop(plan, steps, device, compiled=False):
    worker = create_worker(plan.keys, device)
    trainers = [create_trainer(worker, job) for job in worker.list_jobs()]
    runs = [trainer.run_steps(compiled=compiled) for trainer in trainers]
    while True:
        for run in runs:
            assert len(list(islice(run, steps))) == steps
        yield trainers[-1].epoch_loss.sum().item()


run_compiled_packed_loop = partial(run_packed_loop, compiled=True)


def start_loop(loop, keys, steps, device, thread_count):
    global active_loop
    torch.set_num_threads(thread_count)
    torch.backends.cudnn.benchmark = True
    active_loop = loop(create_worker(keys, device).plan, steps, device)


def run_round():
    """Advance this process's loop, and return its peak memory in bytes."""
    assert np.isfinite(next(active_loop))
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def create_process():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    pool.submit(os.getpid)  # starts it now, so that all processes import torch at once
    return pool


class LoopRunner:
    """One loop's processes. All but the plain loop get the workers' allocator settings."""

    def __init__(self, loop, process_count, thread_count, *, is_packed=False):
        self.loop, self.thread_count, self.is_packed = loop, thread_count, is_packed
        with patch.dict(os.environ, {} if loop is run_plain_loop else ALLOCATOR):
            self.pools = [create_process() for _ in range(process_count)]

    def start_loops(self, jobs, steps, device):
        if len(self.pools) == 1:
            jobs = [[key for keys in jobs for key in keys]]
        if device.type == "cuda" and not self.is_packed:  # its speed is the same for every pair
            jobs = [[key for key in jobs[0] if key.pair == 0]]
        branch_count = 2 * sum(key.branches for keys in jobs for key in keys)
        self.image_count = branch_count * steps * SETTINGS.batch_size
        return [
            pool.submit(start_loop, self.loop, keys, steps, device, self.thread_count)
            for pool, keys in zip(self.pools, jobs, strict=True)
        ]

    def time_round(self):
        """Return the seconds of a round, and the peak memory of the largest process."""
        start_time = time.perf_counter()
        peak = max(future.result() for future in [pool.submit(run_round) for pool in self.pools])
        return time.perf_counter() - start_time, peak

    def close(self):
        for pool in self.pools:
            pool.shutdown()


def select_jobs(width, device, worker_count):
    """Return a full pack for each core, or for a GPU the `gpu` preset's first one."""
    if device.type == "cuda":
        keys = create_grid([width], (1, 3), PRESETS["gpu"].pairs)
        return [next(iter(create_worker(keys, device).list_jobs())).keys]
    branches = (1, 3) if width < 16 else (1,)  # keeps wide rounds short
    jobs = create_worker(create_grid([width], branches, MAX_PAIRS), device).list_jobs()
    return [job.keys for job in jobs if job.keys[0].branches == max(branches)][:worker_count]


@contextmanager
def open_benchmark(device, round_count=3):
    """Yield a function from a width to every loop's images per second."""
    core_count = len(hardware.list_devices("cpu"))
    is_gpu = device.type == "cuda"
    worker_count = 1 if is_gpu else core_count
    packed_loop = run_compiled_packed_loop if is_gpu else run_packed_loop
    runners = {
        "packed": LoopRunner(packed_loop, worker_count, 1, is_packed=True),
        "plain": LoopRunner(run_plain_loop, 1, core_count),
        "tuned": LoopRunner(run_tuned_loop, 1, core_count),
    }
    if is_gpu:
        runners["compiled"] = LoopRunner(run_compiled_loop, 1, core_count)
        runners["packed_eager"] = LoopRunner(run_packed_loop, 1, 1, is_packed=True)
    else:
        runners["tuned_per_core"] = LoopRunner(run_tuned_loop, worker_count, 1)

    def measure_width(width):
        jobs = select_jobs(width, device, worker_count)
        steps = GPU_STEPS if is_gpu else CPU_STEPS[width]
        for future in [f for r in runners.values() for f in r.start_loops(jobs, steps, device)]:
            future.result()
        _, *rounds = [
            {name: runner.time_round()[0] for name, runner in runners.items()}
            for _ in range(round_count + 1)
        ]
        return {"width": width} | {
            name: round(runner.image_count / statistics.median(times[name] for times in rounds))
            for name, runner in runners.items()
        }

    try:
        yield measure_width
    finally:
        for runner in runners.values():
            runner.close()


def describe_machine(device):
    return get_provenance(device, hardware.Backend(device).dtype)


def create_record(rows, device, round_count=3):
    record = {"cores": len(hardware.list_devices("cpu")), "rounds": round_count, "rows": rows}
    return record | {"provenance": describe_machine(device)}


def format_speedups(rows):
    others = [name for name in rows[0] if name not in ("width", "packed")]
    lines = [[r["width"], r["packed"], *(r["packed"] / r[name] for name in others)] for r in rows]
    return table(lines, ["width", "images per second", *(f"× {name}" for name in others)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--widths", type=int, nargs="+", default=CPU_STEPS, choices=CPU_STEPS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="store the record in this JSON file")
    options = parser.parse_args()
    device, rows = hardware.list_devices(options.device)[0], []
    with open_benchmark(device, options.rounds) as measure_width:
        for width in options.widths:
            rows.append(measure_width(width))
            print(rows[-1], file=sys.stderr)
    record = create_record(rows, device, options.rounds)
    if device.type == "cpu":
        runner = LoopRunner(run_packed_loop, 1, 1, is_packed=True)
        runner.start_loops([[PairKey(max(PRESETS["cpu"].widths), 3, 0)]], 4, device)
        record["largest_cpu_job_bytes"] = runner.time_round()[1]
        runner.close()
    print(format_speedups(rows))
    if options.out:
        options.out.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
