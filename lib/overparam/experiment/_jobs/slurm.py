"""A sweep as a Slurm job array, through submitit.

Every task of the array runs the same workers as a local sweep, and they claim jobs through the
output directory's locks. So a requeued task needs no state of its own.
"""

import re
import shutil
from math import ceil, sumprod
from pathlib import Path
from uuid import uuid4

import cloudpickle
import submitit

from overparam._checks import as_int
from overparam.experiment._jobs.runner import create_workers, run_workers
from overparam.experiment._jobs.scheduler import SweepPlan
from overparam.experiment._jobs.storage import write_atomically

MAX_TASKS = 1000
MAX_REQUEUES = 100  # after timeouts, for each task
MIN_MINUTES = 5  # a shorter task may always be requeued before its first checkpoint


class Task(submitit.helpers.Checkpointable):
    """Being `Checkpointable` makes submitit requeue the task at its time limit."""

    def __call__(self, plan_path: Path, device: str) -> None:
        plan: SweepPlan = cloudpickle.loads(plan_path.read_bytes())
        if workers := create_workers(plan, device, should_wait=False):
            run_workers(workers, progress=False)


def parse_minutes(time: str) -> int:
    """Return a time limit in sbatch's syntax as minutes, rounded up.

    >>> [parse_minutes(time) for time in ("90", "90:30", "4:00:00", "1-12", "1-0:30")]
    [90, 91, 240, 2160, 1470]
    """
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time):
        days, parts = match[1], [int(part) for part in match[2].split(":")]
        seconds = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
        minutes = 1440 * int(days or 0) + ceil(sumprod(parts, seconds[: len(parts)]) / 60)
        if minutes >= MIN_MINUTES:
            return minutes
    raise ValueError(
        f"time must be at least {MIN_MINUTES} minutes, written as 90, 4:00:00 or 1-12:00:00, "
        f"got {time!r}"
    )


class JobArray:
    """An array of `tasks` tasks, and the resources of each. `options` are passed to sbatch."""

    def __init__(
        self, tasks: int = 8, gpus: int = 0, cpus: int = 1, time: str = "4:00:00", **options: str
    ) -> None:
        self.tasks, self.minutes = as_int("tasks", tasks, at_most=MAX_TASKS), parse_minutes(time)
        self.gpus, self.cpus = as_int("gpus", gpus, at_least=0), as_int("cpus", cpus)
        self.device, self.worker_count = "cuda" if gpus else "cpu", tasks * (gpus or cpus)
        for name, value in options.items():
            # These go into a shell script, where a line break would start a command.
            if not re.fullmatch(r"[\w.,:@+&|*()\[\]-]+", value):
                raise ValueError(f"{name} must be one word in sbatch's syntax, got {value!r}")
        self.options = {name.replace("memory", "mem"): value for name, value in options.items()}

    def submit_plan(self, plan: SweepPlan) -> str:
        """Queue the array and return its job ID."""
        if not shutil.which("sbatch") or not shutil.which("srun"):
            raise ValueError("--slurm needs sbatch and srun, which are not on this machine's PATH")
        if "%" in str(plan.directory.path):
            raise ValueError(f"Slurm would expand the % in {plan.directory.path}: rename it")

        plan.directory.write_settings(plan.stored_settings)
        log_directory = plan.directory.path / "slurm"
        task_count, cpu_count = min(self.tasks, len(plan.list_missing())), max(self.cpus, self.gpus)
        plan_path = log_directory / f"plan-{uuid4().hex[:8]}.pickle"  # one copy of the images
        write_atomically(plan_path, cloudpickle.dumps(plan))
        executor = submitit.SlurmExecutor(log_directory, max_num_timeout=MAX_REQUEUES)
        executor.update_parameters(
            job_name="overparam",
            signal_delay_s=30,
            array_parallelism=task_count,  # submitit's default is 256
            time=self.minutes,
            cpus_per_task=cpu_count,
            srun_args=[f"--cpus-per-task={cpu_count}"],  # srun 22.05 does not inherit it
            gres=f"gpu:{self.gpus}" if self.gpus else None,
            wckey=None,  # some clusters reject submitit's default
            **self.options,
        )
        try:
            jobs = executor.map_array(Task(), [plan_path] * task_count, [self.device] * task_count)
        except submitit.core.utils.FailedJobError as error:
            plan_path.unlink()
            raise ValueError(f"Slurm rejected the job: {error}") from error
        return jobs[0].job_id.partition("_")[0]
