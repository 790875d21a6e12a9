"""A whole sweep: from a preset and its overrides to a directory of records."""

import time
from collections.abc import Iterable
from os import PathLike
from typing import Any

from overparam._checks import as_float
from overparam.experiment._jobs.runner import create_workers, run_workers
from overparam.experiment._jobs.scheduler import SweepPlan
from overparam.experiment._training.networks import Architecture
from overparam.experiment.report import Report


def sweep(
    out: str | PathLike,
    *,
    preset: str | None = None,
    data: Any = None,
    channel_axis: int | None = None,
    model: Architecture = None,
    widths: Iterable[int] | None = None,
    branches: Iterable[int] = (1, 3),
    pairs: int | None = None,
    save_weights: bool = False,
    device: str = "auto",
    workers: int | None = None,
    time_limit: float | None = None,
    progress: bool = True,
    **settings: Any,
) -> Report:
    """Train pairs of single and parallel ResNets across widths, and report on them (chapter 12).

    Parameters
    ----------
    out : path
        The output directory for the records. A second call trains only what is missing there.
    preset : "smoke", "cpu", "full", "gpu" or "paper"
        The source of every default. The default is "smoke", or "cpu" with `data`.
    data : path or tuple
        CIFAR-10's directory, or the arrays `(train, train_labels, test, test_labels)`. With arrays,
        each network trains on half of them unless `n` is given.
    channel_axis : 1 or 3
        The channel axis of the arrays, if their shape is ambiguous.
    model : function
        Your own architecture. `model(width)` returns one new branch, which maps standardised images
        (batch, channels, rows, columns) to logits. The default is `resnet18`.
    widths : list of int
        The numbers of channels in the first layer.
    branches : list of int
        The values of M, the number of ResNets side by side in one network.
    pairs : int
        The pairs of networks at each width and M.
    save_weights : bool
        Whether to store the final weights, for `Report.load_network`.
    device : str
        "auto" (every GPU, or else every core), "cpu", "cuda" or one GPU, as "cuda:1".
    workers : int
        The maximum number of cores or GPUs to use.
    time_limit : float
        The minutes after which to save and stop.
    progress : bool
        Whether to show a progress bar.
    **settings
        Any of `n`, `epochs`, `augment`, `label_noise`, `batch_size`, `learning_rate`, `momentum`,
        `weight_decay`, `precision`, `seed` and `replicates`. The default weight decay is 12.5/n, up
        to 0.005, except in "smoke". Each sample is trained `replicates` times, on the same batches
        from different initial weights.

    Returns
    -------
    Report
        The results of every pair in `out`.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as out:
    ...     result = sweep(out, widths=[2], pairs=1, epochs=1, progress=False)
    >>> [(row["width"], row["branches"], row["parameters"]) for row in result.rows]
    [(2, 1, 11384), (2, 3, 34152)]
    """
    minutes = float("inf") if time_limit is None else as_float("time_limit", time_limit, above=0)
    deadline = time.time() + 60 * minutes
    settings |= {"preset": preset, "data": data, "channel_axis": channel_axis, "model": model}
    settings |= {"widths": widths, "branches": branches, "pairs": pairs}
    plan = SweepPlan(out, False, save_weights=save_weights, **settings)
    if pool := create_workers(plan, device, workers, deadline=deadline):
        run_workers(pool, progress=progress)
    records, unfinished = plan.directory.read_records(), len(plan.list_missing())
    return Report(plan.stored_settings, records, unfinished, plan.directory.path, plan.model)
