"""Matrix products on a CPU. PyTorch sends float32 ones to MKL, which is two to three times slower on AMD."""

import threading
from functools import cache

import torch
from torch import Tensor

# Below this many multiplications, oneDNN's overhead per call outweighs its speed.
_FEWEST_PRODUCTS = 1 << 21


def pays_off(values: Tensor, products: int) -> bool:
    return (
        not torch.compiler.is_compiling()
        and products >= _FEWEST_PRODUCTS
        and values.is_cpu
        and torch.backends.mkldnn.is_available()
        and values.dtype in (torch.float32, torch.bfloat16)
        and (_has_bfloat16() or (values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")))
    )


def linear(values: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    """As `torch.nn.functional.linear`, optionally followed by "gelu", and without gradients."""
    dense = weight.is_contiguous() or weight.T.is_contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(
        values.contiguous(), weight if dense else weight.contiguous(), bias, then, [], "none"
    )


@cache
def _has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class _AllProducts:
    """Sends every float32 product to oneDNN, where that changes nothing but the speed.

    PyTorch does so once it may round to bfloat16, and oneDNN makes use of that leave only with Intel's AMX.
    The setting belongs to the process, so it lasts only while some thread is inside.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._before = threading.Lock(), 0, "none"

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1 and _stays_exact():
                self._before = _set_precision("bf16")

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside == 0 and _stays_exact():
                _set_precision(self._before)


all_products = _AllProducts()


def _set_precision(name: str) -> str:
    settings = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, name
    return before


@cache
def _stays_exact() -> bool:
    if not _has_bfloat16() or torch.cpu._is_amx_tile_supported():
        return False
    before = _set_precision("bf16")
    with torch.autocast("cpu", enabled=False):
        values = torch.full((128, 128), 1 + 2**-20, dtype=torch.float32, device="cpu")
        exact = torch.equal(values @ torch.eye(128, dtype=torch.float32, device="cpu"), values)
    _set_precision(before)
    return exact
