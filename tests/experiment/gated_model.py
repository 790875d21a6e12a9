"""A model for `--model` that lets a test hold a worker process in the middle of a job."""

import os
import time
from pathlib import Path

from torch import nn

from overparam.experiment._jobs.scheduler import SweepPlan

SWEEP = ["sweep", "--preset", "smoke", "--widths", "1", "2", "3", "--branches", "1", "--pairs", "1"]
SWEEP += ["--epochs", "2", "--model", "experiment.gated_model:build_model"]
IMPORT_DIRECTORY = Path(__file__).parents[1]


def wait_at_gate(module, inputs):
    """Block a training step while the file `$TEST_GATE` exists, after writing to that file."""
    if "TEST_GATE" in os.environ and module.training and len(inputs[0]) == 128:
        gate = Path(os.environ["TEST_GATE"])
        if gate.exists():
            gate.write_text("waiting")
        while gate.exists():
            time.sleep(0.02)


def build_model(width):
    """Only width 2 has the gate, and a sweep trains it after width 3 and before width 1."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.Linear(width, 10))
    if width == 2:
        model.register_forward_pre_hook(wait_at_gate)
    return model


def create_plan(directory):
    """Return the plan of `SWEEP`."""
    return SweepPlan(
        directory, widths=[1, 2, 3], branches=[1], pairs=1, epochs=2, model=build_model
    )
