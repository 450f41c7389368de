"""Layers that act on each grid point, with fast paths for float32 on a CPU.

There PyTorch sends matrix products to MKL, which runs these thin shapes at a third of oneDNN's speed.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import gelu

# Below this many points, oneDNN's overhead per call outweighs its speed.
_FEWEST_POINTS = 2048
_HIDDEN_VALUES_IN_CACHE = 1 << 19


class Pointwise(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _Linear.apply(input, self.weight, self.bias) if _suits_onednn(input) else super().forward(input)


def project(features: Tensor, neck: nn.Linear, head: nn.Linear) -> Tensor:
    """head(GELU(neck(features))). The wide hidden layer is by far the largest activation, so it is never stored."""
    if _suits_onednn(features):
        return _Projection.apply(features, neck.weight, neck.bias, head.weight, head.bias)
    return head(gelu(neck(features)))


def _suits_onednn(values: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and values.is_cpu
        and values.dtype == torch.float32
        and values.numel() >= _FEWEST_POINTS * values.shape[-1]
        and torch.backends.mkldnn.is_available()
        and not torch.is_autocast_enabled("cpu")
    )


def _linear(values: Tensor, weight: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(values, weight.contiguous(), bias, then, [], "none")


def _rows(values: Tensor) -> Tensor:
    return values.reshape(-1, values.shape[-1])


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(values, weight)
        return _linear(values.contiguous(), weight, bias).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        values, weight = ctx.saved_tensors
        gradient = gradient.contiguous()
        of_values = _linear(gradient, weight.T) if ctx.needs_input_grad[0] else None
        return of_values, _rows(gradient).T @ _rows(values), _rows(gradient).sum(dim=0)


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(features, *parameters)
        neck, neck_bias, head, head_bias = parameters
        chunks = _rows(features).split(_HIDDEN_VALUES_IN_CACHE // len(neck))
        outputs = [_linear(_linear(chunk, neck, neck_bias, "gelu"), head, head_bias) for chunk in chunks]
        return torch.cat(outputs).view(*features.shape[:-1], -1).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        features, neck, neck_bias, head, _ = ctx.saved_tensors
        of_features = torch.empty_like(features, memory_format=torch.contiguous_format)
        of_neck, of_neck_bias, of_head = torch.zeros_like(neck.T), torch.zeros_like(neck_bias), torch.zeros_like(head)
        size = _HIDDEN_VALUES_IN_CACHE // len(neck)
        chunked = (_rows(values).split(size) for values in (features, gradient.contiguous(), of_features))
        for chunk, of_outputs, of_chunk in zip(*chunked, strict=True):
            hidden = _linear(chunk, neck, neck_bias)
            of_head.addmm_(of_outputs.T, gelu(hidden))
            of_hidden = torch.ops.aten.gelu_backward(_linear(of_outputs, head.T), hidden)
            of_neck.addmm_(chunk.T, of_hidden)
            of_neck_bias += of_hidden.sum(dim=0)
            of_chunk.copy_(_linear(of_hidden, neck.T))
        return of_features, of_neck.T, of_neck_bias, of_head, _rows(gradient).sum(dim=0)
