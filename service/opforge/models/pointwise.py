"""Layers that act on each grid point, with fast paths for a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import gelu

from opforge import onednn

_HIDDEN_VALUES_IN_CACHE = 1 << 19


def computed_type(values: Tensor) -> torch.dtype:
    kind = values.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else values.dtype


class Pointwise(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if onednn.pays_off(input, input.numel() * self.out_features):
            return _call(_Linear, input, self.weight, self.bias)
        return super().forward(input)


def project(features: Tensor, neck: nn.Linear, head: nn.Linear) -> Tensor:
    """head(GELU(neck(features))). The wide hidden layer is by far the largest activation, so it is never stored."""
    if onednn.pays_off(features, features.numel() * neck.out_features):
        return _call(_Projection, features, neck.weight, neck.bias, head.weight, head.bias)
    return head(gelu(neck(features)))


def _call(function: type["_Linear | _Projection"], *tensors: Tensor) -> Tensor:
    if torch.is_autocast_enabled("cpu"):  # it does not reach into a custom function
        tensors = tuple(tensor.to(computed_type(tensor)) for tensor in tensors)
    return function.apply(*tensors) if torch.is_grad_enabled() else function.compute(*tensors)


def rows(values: Tensor) -> Tensor:
    return values.reshape(-1, values.shape[-1])


def _of_weight_and_bias(gradient: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    return rows(gradient).T @ rows(values), rows(gradient).sum(dim=0)


class _Linear(torch.autograd.Function):
    @staticmethod
    def compute(*tensors: Tensor) -> Tensor:
        values, weight, bias = tensors
        return onednn.linear(values, weight, bias)

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(values, weight)
        return onednn.linear(values, weight, bias).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        values, weight = ctx.saved_tensors
        gradient = gradient.contiguous()
        of_values = onednn.linear(gradient, weight.T) if ctx.needs_input_grad[0] else None
        return of_values, *_of_weight_and_bias(gradient, values)


class _Projection(torch.autograd.Function):
    @staticmethod
    def compute(*tensors: Tensor) -> Tensor:
        features, neck, neck_bias, head, head_bias = tensors
        chunks = rows(features).split(_HIDDEN_VALUES_IN_CACHE // len(neck))
        outputs = [onednn.linear(onednn.linear(chunk, neck, neck_bias, "gelu"), head, head_bias) for chunk in chunks]
        return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).view(*features.shape[:-1], -1)

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        return _Projection.compute(*tensors).detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        features, neck, neck_bias, head, _ = ctx.saved_tensors
        of_features = torch.empty_like(features, memory_format=torch.contiguous_format)
        size, parts = _HIDDEN_VALUES_IN_CACHE // len(neck), []
        chunked = (rows(values).split(size) for values in (features, gradient.contiguous(), of_features))
        for chunk, of_outputs, of_chunk in zip(*chunked, strict=True):
            hidden = onednn.linear(chunk, neck, neck_bias)
            work = gelu(hidden)
            of_head = of_outputs.T @ work
            # Each result overwrites one that is no longer needed, so that two buffers stay in the cache.
            (torch.mul if len(head) == 1 else torch.mm)(of_outputs, head, out=work)
            of_hidden = torch.ops.aten.gelu_backward.grad_input(work, hidden, grad_input=work)
            parts.append((*_of_weight_and_bias(of_hidden, chunk), of_head))
            torch.mm(of_hidden, neck, out=of_chunk)
        sums = (torch.stack(each).sum(dim=0) for each in zip(*parts, strict=True))
        return of_features, *sums, rows(gradient).sum(dim=0)
