"""The memory available to this process, and a check against it before a large allocation."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

PROCESS_CGROUP_FILE, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# An eigensolver holds four float64 arrays: its input, its output and a workspace of twice the size.
BYTES_PER_ELEMENT = 4 * 8
MAX_UNCHECKED_BYTES = 2**25  # below this, reading the limits costs more than the allocation


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the limits in bytes of this process's cgroup and its ancestors, in version 1 or 2."""
    lines = PROCESS_CGROUP_FILE.read_text().splitlines() if PROCESS_CGROUP_FILE.exists() else []
    for _, controllers, cgroup in (line.split(":", 2) for line in lines):
        filename = "memory.limit_in_bytes" if controllers else "memory.max"
        if not controllers or "memory" in controllers.split(","):
            for path in Path(cgroup.strip("/"), filename).parents:
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield int((CGROUP_ROOT / controllers / path / filename).read_text())


def _read_slurm_limits() -> Iterator[int]:
    """Yield the bytes that Slurm grants on this node, from megabytes per node, CPU or GPU."""
    for unit in ("NODE", "CPU", "GPU"):
        if megabytes := int(os.getenv(f"SLURM_MEM_PER_{unit}", 0)):
            yield 2**20 * megabytes * int(os.getenv(f"SLURM_{unit}S_ON_NODE", 1))


def get_available_memory(device: object = "cpu") -> int:
    """Return the bytes available on a torch device, within cgroup, Slurm and `ulimit -v` limits."""
    if str(device).startswith("cuda"):
        import torch

        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(str(device))[0]
    process = psutil.Process()
    usage, available = process.memory_info(), [psutil.virtual_memory().available]
    available += [limit - usage.rss for limit in (*_read_cgroup_limits(), *_read_slurm_limits())]
    if psutil.LINUX and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        available.append(limit - usage.vms)
    return max(0, min(available))


def check_memory(description: str, shape: Sequence[float], device: object = "cpu") -> None:
    """Raise ValueError unless a float64 array of `shape` and its workspace fit on `device`."""
    required = BYTES_PER_ELEMENT * math.prod(shape)
    if required > MAX_UNCHECKED_BYTES and required > (available := get_available_memory(device)):
        dimensions = " × ".join(f"{size:,.0f}" for size in shape)
        raise ValueError(
            f"{description}, of shape {dimensions}, needs {required / 1e9:,.1f} GB of memory, and"
            f" {available / 1e9:,.1f} GB is available. Pass fewer samples or features, or freeze"
            " a module's parameters with requires_grad_(False)."
        )
