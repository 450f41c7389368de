"""Settings of the process that computes."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

import torch

from opforge.errors import InputError

_CELLS_PER_PASS = 1 << 16
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def best_device(gpu: bool | None = None) -> torch.device:
    if gpu and not torch.cuda.is_available():
        raise InputError("cluster.gpu is true, but PyTorch sees no GPU on this machine.")
    return torch.device("cuda" if gpu is not False and torch.cuda.is_available() else "cpu")


def sent_to(device: torch.device, values: torch.Tensor) -> torch.Tensor:
    """From pinned memory, a copy does not wait for all that the GPU has queued."""
    return values.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else values


@contextlib.contextmanager
def gpu_products(tf32: bool) -> Iterator[None]:
    settings = torch.backends.cuda.matmul
    before, settings.fp32_precision = settings.fp32_precision, "tf32" if tf32 else "ieee"
    try:
        yield
    finally:
        settings.fp32_precision = before


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the kernel, and every step then pays for fresh pages."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def pass_size(cells: int, device: torch.device) -> int:
    """The samples of a forward pass without gradients: few enough for a CPU's cache, or to fill a GPU."""
    return max(1, _CELLS_PER_PASS * (1 if device.type == "cpu" else 32) // cells)
