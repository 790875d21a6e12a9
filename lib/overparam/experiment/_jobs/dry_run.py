"""The jobs of a sweep and their estimated durations, without training them."""

import time
from dataclasses import replace
from datetime import timedelta
from itertools import islice

import numpy as np
import torch

from overparam.experiment._jobs.runner import create_workers
from overparam.experiment._jobs.scheduler import SweepPlan
from overparam.experiment._training.cuda import WARM_UP_STEPS
from overparam.experiment._training.hardware import Backend
from overparam.experiment._training.trainer import Job, Trainer

TIMED_WIDTH_COUNT = 4
# The untimed steps, which select kernels or capture a graph, and the timed steps.
STEP_COUNTS = {"cpu": (1, 1), "cuda": (WARM_UP_STEPS + 1, 20)}


def _time_step(plan: SweepPlan, backend: Backend, job: Job) -> float:
    """Return the seconds of one eager step of `job`, per branch. Compiling would take minutes."""
    settings = replace(plan.settings, epochs=10**6, learning_rate=0)
    trainer = Trainer(plan.images, settings, job, backend, plan.model)
    steps, times = trainer.run_steps(), []
    for count in STEP_COUNTS[backend.device.type]:
        list(islice(steps, count))
        trainer.epoch_loss.cpu()  # synchronises a GPU
        times.append(time.perf_counter())
    return (times[1] - times[0]) / count / plan.count_branches(job.keys)


def _estimate_durations(plan: SweepPlan, backend: Backend, jobs: dict[Job, int]) -> list[float]:
    """Return each job's seconds. A few widths are timed, and the rest interpolated in log-log."""
    by_size = sorted(jobs, key=lambda job: plan.count_branches(job.keys), reverse=True)
    smallest_jobs = {job.keys[0].width: job for job in by_size}
    widths = np.array(sorted(smallest_jobs))
    targets = np.geomspace(widths[0], widths[-1], TIMED_WIDTH_COUNT)
    timed_widths = np.unique(widths[np.abs(np.log(widths / targets[:, None])).argmin(axis=1)])
    log_costs = np.log([_time_step(plan, backend, smallest_jobs[width]) for width in timed_widths])
    log_widths = np.log([job.keys[0].width for job in jobs])
    costs = np.exp(np.interp(log_widths, np.log(timed_widths), log_costs))
    step_counts = plan.settings.step_count - np.array([*jobs.values()])
    return list(costs * step_counts * [plan.count_branches(job.keys) for job in jobs])


def format_schedule(
    plan: SweepPlan, device: str = "auto", workers: int | None = None, array_size: int = 0
) -> str:
    """Return a line for each job, and the total time here or on `array_size` Slurm workers."""
    if array_size and device == "cuda" and not torch.cuda.is_available():
        return f"{len(plan.list_missing())} pairs for {array_size} GPUs. Timing needs a local GPU."
    worker, *others = create_workers(plan, device, workers)
    jobs = worker.list_jobs()
    lines, loads = [], np.zeros(min(array_size or 1 + len(others), len(jobs)))
    torch.set_num_threads(1)  # as in a worker process
    for job, seconds in zip(jobs, _estimate_durations(plan, worker.backend, jobs), strict=True):
        loads[loads.argmin()] += seconds
        lines.append(f"{timedelta(seconds=round(seconds))!s:>17}  {' '.join(map(str, job.keys))}")
    lines.append(
        f"{len(jobs)} jobs: about {timedelta(seconds=round(loads.max()))} with {len(loads)} "
        f"worker{'s' * (len(loads) > 1)} on {worker.backend.name}"
    )
    if any(map(worker.should_compile, jobs)):
        lines[-1] += ", or less, since the long jobs will be compiled"
    return "\n".join(lines)
