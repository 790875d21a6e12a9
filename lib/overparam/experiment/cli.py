"""The commands `overparam sweep` and `overparam report`."""

import json
import pkgutil
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from pathlib import Path
from typing import Any
from uuid import uuid4

from overparam.experiment.report import report
from overparam.experiment.settings import PRECISIONS, PRESETS

LOCAL_OPTIONS = ("device", "workers", "time_limit")
SLURM_OPTIONS = {
    "tasks": (int, "tasks in the array (8)"),
    "gpus": (int, "GPUs for each task (0)"),
    "cpus": (int, "cores for each task (1)"),
    "time": (str, "time limit of a task (4:00:00)"),
    "memory": (str, "memory for each task, as in 16G"),
    "partition": (str, "partition"),
    "account": (str, "account to charge"),
    "qos": (str, "quality of service"),
    "constraint": (str, "required node features"),
}


def _import_model(name: str) -> Any:
    """Return the function `module:function`, from the current directory or an installed package."""
    sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ArgumentTypeError(f"{name!r} must be module:function: {error}") from error
    except TypeError as error:  # argparse would discard its message and traceback
        raise RuntimeError(f"importing --model {name} raised {error!r}") from error


def _add_sweep_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--preset", required=True, choices=PRESETS, help="the source of every default")
    add("--out", help="output directory; the same command resumes")
    add("--data", help="CIFAR-10's directory (~/.cache/overparam)")
    add("--model", type=_import_model, help="your architecture, as module:function")
    add("--widths", type=int, nargs="+", action="extend", help="channels in the first layer")
    add("--branches", type=int, nargs="+", action="extend", help="values of M (1 3)")
    add("--n", type=int, help="training images for each network")
    add("--weight-decay", type=float, help="the penalty tau (12.5/n)")
    add("--augment", action=BooleanOptionalAction, help="random crops and flips")
    add("--epochs", type=int, help="passes over the training images")
    add("--pairs", type=int, help="pairs of networks at each point")
    add("--replicates", type=int, help="networks trained on each sample (1)")
    add("--save-weights", action="store_true", help="store the final weights")
    add("--label-noise", type=float, help="fraction of labels redrawn (0)")
    add("--seed", type=int, help="random seed (0)")
    add("--precision", choices=PRECISIONS, help="dtype of the activations (auto)")
    add("--device", help="auto, cpu, cuda, or one GPU as in cuda:1 (auto)")
    add("--workers", type=int, help="maximum number of cores or GPUs (all)")
    add("--time-limit", type=float, help="save and stop after so many minutes")
    add("--dry-run", action="store_true", help="list the jobs, with their estimated times")
    add = parser.add_argument_group("on a Slurm cluster").add_argument
    add("--slurm", action="store_true", help="queue a job array, and return")
    for name, (convert, text) in SLURM_OPTIONS.items():
        add(f"--{name}", type=convert, help=text)


def run_sweep(out: str = "", slurm: bool = False, dry_run: bool = False, **options: Any) -> None:
    """Train single and parallel ResNets across widths. Defaults come from the preset."""
    from overparam.experiment._jobs.dry_run import format_schedule
    from overparam.experiment._jobs.scheduler import SweepPlan
    from overparam.experiment.sweep import sweep

    slurm_options = {name: options.pop(name) for name in SLURM_OPTIONS if name in options}
    local_options = {name: options.pop(name) for name in LOCAL_OPTIONS if name in options}
    if slurm_options and not slurm:
        raise ValueError(f"--{min(slurm_options)} applies only with --slurm")
    if local_options and slurm:
        raise ValueError("--slurm takes --cpus/--gpus/--time, not --workers/--device/--time-limit")
    if not (out or dry_run):
        raise ValueError("--out is required, except with --dry-run")

    if not (dry_run or slurm):
        print(result := sweep(out, **options, **local_options))
        if result.unfinished:
            print(f"\nTime limit reached with {result.unfinished} pairs left. Rerun to resume.")
    elif not (plan := SweepPlan(out or uuid4().hex, dry_run, **options)).list_missing():
        print(f"Nothing is left to train in {out}.")
    elif not slurm:
        print(format_schedule(plan, **local_options))
    else:
        from overparam.experiment._jobs.slurm import JobArray  # a local run needs no submitit

        array = JobArray(**slurm_options)
        if dry_run:
            print(format_schedule(plan, array.device, array_size=array.worker_count))
        else:
            print(f"Submitted job {array.submit_plan(plan)}. Its logs go to {out}/slurm.")


def print_report(directory: Path, as_json: bool = False, figure: Path | None = None) -> None:
    """Print accuracy, risk, bias and variance by width and M, and draw Figure 6."""
    result = report(directory)
    print(json.dumps(result.rows, indent=1) if as_json else result, flush=True)
    if as_json and not figure:
        return

    from overparam import plots

    plots.use_style()
    try:
        path = figure or directory.expanduser() / "figure6.png"
        plots.figure6(result).savefig(path := path.with_suffix(path.suffix or ".png"))
        print(f"Figure 6 is in {path}", file=sys.stderr)
    except OSError as error:
        if figure:
            raise
        print(f"Figure 6 is not saved ({error.strerror}): pass --figure FILE", file=sys.stderr)


def _create_parser() -> ArgumentParser:
    """Return a parser that gives a command's `function`, and only the options that were passed."""
    parser = ArgumentParser("overparam")
    commands = parser.add_subparsers(required=True)
    for name, function in {"sweep": run_sweep, "report": print_report}.items():
        command = commands.add_parser(name, help=function.__doc__, argument_default=SUPPRESS)
        command.set_defaults(function=function)
    _add_sweep_options(commands.choices["sweep"])
    add = commands.choices["report"].add_argument
    add("directory", type=Path, help="the output directory of a sweep")
    add("--json", dest="as_json", action="store_true", help="print JSON, and draw nothing")
    add("--figure", type=Path, help="image file (DIRECTORY/figure6.png)")
    return parser


def run_command(arguments: list[str]) -> int:
    """Run a command and return its exit status. Invalid input is reported without a traceback."""
    options = vars(_create_parser().parse_args(arguments or ["--help"]))
    try:
        options.pop("function")(**options)
    except (ValueError, OSError) as error:
        print("overparam:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("overparam: interrupted. The same command resumes.", file=sys.stderr)
        return 130
    return 0
