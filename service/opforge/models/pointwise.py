"""Layers that act on each grid point, with fast paths for float32 on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import gelu

from opforge.onednn import linear, pays_off

_HIDDEN_VALUES_IN_CACHE = 1 << 19


class Pointwise(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return (
            _Linear.apply(input, self.weight, self.bias)
            if pays_off(input, input.numel() * self.out_features)
            else super().forward(input)
        )


def project(features: Tensor, neck: nn.Linear, head: nn.Linear) -> Tensor:
    """head(GELU(neck(features))). The wide hidden layer is by far the largest activation, so it is never stored."""
    if pays_off(features, features.numel() * neck.out_features):
        return _Projection.apply(features, neck.weight, neck.bias, head.weight, head.bias)
    return head(gelu(neck(features)))


def _rows(values: Tensor) -> Tensor:
    return values.reshape(-1, values.shape[-1])


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(values, weight)
        return linear(values, weight, bias).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        values, weight = ctx.saved_tensors
        gradient = gradient.contiguous()
        of_values = linear(gradient, weight.T) if ctx.needs_input_grad[0] else None
        return of_values, _rows(gradient).T @ _rows(values), _rows(gradient).sum(dim=0)


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(features, *parameters)
        neck, neck_bias, head, head_bias = parameters
        chunks = _rows(features).split(_HIDDEN_VALUES_IN_CACHE // len(neck))
        outputs = [linear(linear(chunk, neck, neck_bias, "gelu"), head, head_bias) for chunk in chunks]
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
            hidden = linear(chunk, neck, neck_bias)
            of_head.addmm_(of_outputs.T, gelu(hidden))
            of_hidden = torch.ops.aten.gelu_backward(linear(of_outputs, head.T), hidden)
            of_neck.addmm_(chunk.T, of_hidden)
            of_neck_bias += of_hidden.sum(dim=0)
            of_chunk.copy_(linear(of_hidden, neck.T))
        return of_features, of_neck.T, of_neck_bias, of_head, _rows(gradient).sum(dim=0)
