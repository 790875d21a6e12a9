"""The code, libraries and hardware that produced a result."""

import os
import platform
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from subprocess import DEVNULL, CalledProcessError, check_output
from typing import Any

import numpy as np
import torch

from overparam.experiment._training.hardware import Backend


@cache
def _get_commit() -> str | None:
    """Return the commit of this source tree, or OVERPARAM_COMMIT for a copy outside git."""
    run = partial(check_output, cwd=Path(__file__).parent, text=True, stderr=DEVNULL)
    try:
        # The second revision fails for an installed copy inside another project's repository.
        commit, _ = run(["git", "rev-parse", "HEAD", f"HEAD:./{Path(__file__).name}"]).split()
        return commit + ("-modified" if run(["git", "status", "--porcelain", "../.."]) else "")
    except (OSError, CalledProcessError):
        return os.getenv("OVERPARAM_COMMIT")


def get_provenance(device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
    return {
        "commit": _get_commit(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "torch": str(torch.__version__),
        "device": device.type,
        "hardware": Backend(device).name,
        "precision": str(dtype).removeprefix("torch."),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }
