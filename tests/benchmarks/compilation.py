"""What `torch.compile` costs and saves for each shape of job, and a profile of one step.

All shapes compile at once, in a process each, which also fills the compiler's cache for the other
GPU commands. They are then timed one at a time.
"""

import re
import statistics
import time
from collections import defaultdict
from contextlib import contextmanager
from itertools import islice

import torch
from torch.autograd import DeviceType

from benchmarks import training
from overparam.experiment._training.cuda import WARM_UP_STEPS
from overparam.experiment.settings import create_grid

PAPER_WIDTHS = (2, 4, 8, 16)  # one pair of each, as in the stored sweep `paper`
ROUND_COUNT = 3
STEPS_PER_ROUND = {"cuda": 20, "cpu": 1}
# The first pattern that matches a kernel's name gives its kind.
KERNEL_KINDS = {
    "fused by the compiler": "triton",
    "layout and copies": "nchwToNhwc|nhwcToNchw|Padding|[Mm]emcpy|[Mm]emset|copy",
    "batch norm": "batch_norm|batchnorm|bn_",
    "convolution": "conv|cudnn|xmma|cutlass|gemm|[wd]grad|fprop|nvjet",
    "optimiser": "multi_tensor|sgd",
    "other": "",
}
runs = {}  # the step generators of this process, by mode


def run_steps(mode, count):
    """Return the seconds of `count` steps."""
    trainer, steps = runs[mode]
    start_time = time.perf_counter()
    assert len(list(islice(steps, count))) == count
    trainer.epoch_loss.cpu()  # synchronises a GPU
    return time.perf_counter() - start_time


def warm_up(keys, device):
    """Start an eager and a compiled trainer, and return the shape and the start-up times."""
    torch.set_num_threads(1)
    worker = training.create_worker(keys, device)
    [job] = worker.list_jobs()
    row = {"width": keys[0].width, "branches": worker.plan.count_branches(keys)}
    row["activations_per_step"] = (
        worker.plan.count_activations(job) // worker.plan.settings.step_count
    )
    for mode in ("eager", "compiled"):
        trainer = training.create_trainer(worker, job)
        runs[mode] = trainer, trainer.run_steps(compiled=mode == "compiled")
        row[mode] = {"start_seconds": round(run_steps(mode, WARM_UP_STEPS + 2), 2)}
    return row


def profile_step(mode):
    """Return the count and total milliseconds of one step's GPU kernels, by kind."""
    with torch.profiler.profile() as profiler:
        run_steps(mode, 1)
    kinds = defaultdict(lambda: {"count": 0, "milliseconds": 0.0})
    for event in profiler.events():
        if event.device_type == DeviceType.CUDA:
            kind = next(k for k, pattern in KERNEL_KINDS.items() if re.search(pattern, event.name))
            kinds[kind]["count"] += 1
            kinds[kind]["milliseconds"] += event.time_range.elapsed_us() / 1000
    return dict(kinds)


def measure_steps(row, device):
    count = STEPS_PER_ROUND[device.type]
    for mode in runs:
        seconds = statistics.median(run_steps(mode, count) for _ in range(ROUND_COUNT))
        row[mode]["step_milliseconds"] = round(1000 * seconds / count, 3)
    for mode in runs:  # last, since the profiler slows down later launches
        row[mode]["kernels"] = profile_step(mode)
    return row


@contextmanager
def compile_shapes(widths, device, paper_widths=PAPER_WIDTHS):
    """Compile the jobs of the `paper` sweep and of the training benchmark at `widths`.

    Yield an iterator that times them, and returns a row for each.
    """
    shapes = [create_grid([width], (1, 3), 1) for width in paper_widths]
    pools = [training.create_process() for _ in range(len(shapes) + 2 * len(widths))]
    shapes += [training.select_jobs(width, device, 1)[0] for width in widths]
    futures = [
        pool.submit(warm_up, keys, device) for pool, keys in zip(pools, shapes, strict=False)
    ]
    baseline_futures = []
    for pool, width in zip(pools[len(shapes) :], widths, strict=True):
        keys = create_grid([width], [1], 1)
        pool.submit(training.start_loop, training.run_compiled_loop, keys, 5, device, 1)
        baseline_futures.append(pool.submit(training.run_round))
    try:
        rows = [future.result() for future in futures]
        for future in baseline_futures:
            future.result()
        yield (
            p.submit(measure_steps, r, device).result() for p, r in zip(pools, rows, strict=False)
        )
    finally:
        for pool in pools:
            pool.shutdown()
