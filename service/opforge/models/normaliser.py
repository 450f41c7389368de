"""Per-channel statistics, which hold at any resolution."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from opforge.data.task import Batch, Task

# A spread below this fraction of the mean is float32 round-off, not variation.
_CONSTANT_BELOW = 1e-7


class Moments:
    """The running mean and spread of each channel, in float64."""

    def __init__(self) -> None:
        self._counts: list[int] = []
        self._parts: list[tuple[Tensor, Tensor]] = []

    def add(self, values: Tensor, inside: Tensor | None = None) -> None:
        rows = (values.reshape(-1, values.shape[-1]) if inside is None else values[inside[..., 0] > 0]).double()
        self._counts.append(len(rows))
        self._parts.append(torch.var_mean(rows, dim=0, correction=0))

    def mean_and_std(self) -> tuple[Tensor, Tensor]:
        variances, means = map(torch.stack, zip(*self._parts, strict=True))
        weights = means.new_tensor(self._counts) / sum(self._counts)
        mean = weights @ means
        return mean, (weights @ (variances + (means - mean) ** 2)).sqrt()


class Normaliser(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def fit(self, moments: Moments) -> None:
        mean, std = moments.mean_and_std()
        magnitude = torch.where(mean == 0, 1.0, mean.abs())
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(std > _CONSTANT_BELOW * mean.abs(), std, magnitude))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale

    def restore(self, values: Tensor) -> Tensor:
        return values.to(self.scale.dtype) * self.scale + self.mean


def field_spread(task: Task, batches: Iterable[Batch]) -> Tensor:
    """The standard deviation of each packed input channel, or zero for parameters and the mask."""
    moments = Moments()
    for batch in batches:
        moments.add(batch.inputs, task.inside(batch.inputs))
    spread = moments.mean_and_std()[1].float()
    spread[len(spread) - len(task.params) :] = 0
    return spread


def target_size(task: Task, batches: Iterable[Batch]) -> Tensor:
    """The root mean square of each predicted channel; never zero."""
    moments = Moments()
    for batch in batches:
        moments.add(batch.targets, task.inside(batch.inputs))
    size = torch.hypot(*moments.mean_and_std())
    return torch.where(size > 0, size, 1.0).float()
