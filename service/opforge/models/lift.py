"""The first layer of a backbone."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from opforge.data.task import Task
from opforge.models.pointwise import Pointwise


class Lift(Pointwise):
    """From each point's inputs and position to its first features."""

    def __init__(self, task: Task, width: int) -> None:
        periodic = task.grid.periodic
        super().__init__(task.input_channels + len(periodic) + sum(periodic), width)
        self.periodic = periodic

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(torch.cat([input, *positions(input, self.periodic)], dim=-1))


def positions(like: Tensor, periodic: Sequence[bool]) -> list[Tensor]:
    """Channels that tell each point where it is: a ramp between walls, a sine and a cosine around a period."""
    channels = []
    for axis, wraps in enumerate(periodic, 1):
        size = like.shape[axis]
        index = torch.arange(size, device=like.device, dtype=like.dtype)
        angle = index * (2 * math.pi / size)
        for profile in (angle.sin(), angle.cos()) if wraps else ((2 * index + 1) / size - 1,):
            channels.append(profile.view(size, *[1] * (like.ndim - axis - 1)).expand(*like.shape[:-1], 1))
    return channels
