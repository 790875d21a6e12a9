"""Devices, and the precision and channel counts at which their convolutions are efficient."""

import os
import sys

import joblib
import torch

BLOCK_SIZE = 16  # the channels in an AVX-512 vector, and in a block of oneDNN's blocked layout


def list_devices(choice: str = "auto") -> list[torch.device]:
    """Return a device for each worker: every GPU, or the CPU once for each available core."""
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    core_count = min(joblib.cpu_count(), int(os.getenv("SLURM_CPUS_PER_TASK", sys.maxsize)))
    cores = [torch.device("cpu")] * core_count
    choices = {"auto": gpus or cores, "cpu": cores, "cuda": gpus} | {str(g): [g] for g in gpus}
    if not (devices := choices.get(str(choice))):
        available = ", ".join(filter(choices.get, choices))
        raise ValueError(f"device {choice!r} is not available here; choose from {available}")
    return devices


def _uses_avx512() -> bool:
    """Return whether oneDNN runs AVX-512 kernels, which a build or a setting may disable."""
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        # torch has no public way to ask what ONEDNN_MAX_CPU_ISA allows.
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


class Backend:
    """The convolution kernels of `device` at `precision`, which is "auto" or a dtype's name.

    Images and activations have `dtype`, while weights and statistics stay in float32. A kernel
    processes a vector of `lane_count` channels at a time, a stack should fill `vector_count`
    vectors in its first stage, and a group of a convolution needs a multiple of `group_multiple`
    channels.
    """

    def __init__(self, device: torch.device, precision: str = "auto") -> None:
        if device.type == "cuda":
            # On an H100, dense blocks of 64 beat groups of 16 at narrow widths, and no smaller
            # stack was much faster. The bfloat16 kernels need multiples of 8 channels.
            self.lane_count, self.vector_count, self.group_multiple = 64, 4, 8
            self.name = torch.cuda.get_device_name(device)
            has_bfloat16, has_blocks = torch.cuda.get_device_capability(device)[0] >= 8, False
        else:
            has_avx512, features = _uses_avx512(), torch.cpu.get_capabilities()
            self.lane_count, self.vector_count, self.group_multiple = 16 if has_avx512 else 8, 2, 1
            self.name = features["cpu_name"]
            has_bfloat16 = has_avx512 and bool(features.get("avx512_bf16"))
            # The blocked layout is faster only with AVX-512. It has not been measured with AMX.
            has_blocks = has_avx512 and not features.get("amx_tile")
        native = "bfloat16" if has_bfloat16 else "float32"  # emulation is slower than float32
        self.device = device
        self.dtype: torch.dtype = getattr(torch, native if precision == "auto" else precision)
        self.has_blocked_layout = has_blocks and precision in ("auto", "float32", native)

    def is_blocked(self, width: int, branches: int = BLOCK_SIZE) -> bool:
        """Return whether a stack uses oneDNN's blocked layout, which needs complete blocks."""
        fills_blocks = BLOCK_SIZE % width == 0 == width * branches % BLOCK_SIZE
        return self.has_blocked_layout and (width % BLOCK_SIZE == 0 or fills_blocks)

    def get_padded_width(self, width: int, branches: int = BLOCK_SIZE) -> int:
        """Return the width to which a stack of `branches` is padded with zero channels."""
        padded = 1 << (width - 1).bit_length()
        if self.group_multiple > 1:
            padded = min(padded, -(-width // self.group_multiple) * self.group_multiple)
            while padded * branches % self.group_multiple:
                padded *= 2
            return padded
        # A third more channels are faster only if they enable the blocked layout.
        is_cheap = padded <= BLOCK_SIZE and 3 * padded <= 4 * width
        return padded if is_cheap and self.is_blocked(padded, branches) else width

    def get_stack_size(self, width: int) -> int:
        """Return the branches in a stack, a power of two. A blocked stack needs one vector."""
        padded = self.get_padded_width(width)
        channel_count = self.lane_count * (1 if self.is_blocked(padded) else self.vector_count)
        return 1 << max(0, (channel_count // padded).bit_length() - 1)
