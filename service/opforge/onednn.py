"""Float32 matrix products on a CPU. PyTorch sends them to MKL, which is two to three times slower on AMD."""

import torch
from torch import Tensor

# Below this many multiplications, oneDNN's overhead per call outweighs its speed.
_FEWEST_PRODUCTS = 1 << 21


def pays_off(values: Tensor, products: int) -> bool:
    return (
        not torch.compiler.is_compiling()
        and products >= _FEWEST_PRODUCTS
        and values.is_cpu
        and values.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and not torch.is_autocast_enabled("cpu")
    )


def linear(values: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    """As `torch.nn.functional.linear`, optionally followed by "gelu", and without gradients."""
    dense = weight.is_contiguous() or weight.T.is_contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(
        values.contiguous(), weight if dense else weight.contiguous(), bias, then, [], "none"
    )
