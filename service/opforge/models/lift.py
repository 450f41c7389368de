"""The first layer of a backbone."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from opforge.data.task import Task
from opforge.models.pointwise import Pointwise


class Lift(Pointwise):
    """From each point's inputs and position to its first features."""

    def __init__(self, task: Task, width: int, walls: bool = False) -> None:
        periodic = task.grid.periodic
        super().__init__(task.input_channels + sum(2 if wraps else 1 + 2 * walls for wraps in periodic), width)
        self.periodic, self.walls = periodic, walls

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(torch.cat([input, *positions(input, self.periodic, self.walls)], dim=-1))


def positions(like: Tensor, periodic: Sequence[bool], walls: bool = False) -> list[Tensor]:
    """Channels that tell each point where it is: a ramp between walls, a sine and a cosine around a period.

    `walls` adds two profiles that fall towards both walls, one gently and one as a boundary layer does.
    """
    channels = []
    for axis, wraps in enumerate(periodic, 1):
        size = like.shape[axis]
        index = torch.arange(size, device=like.device, dtype=like.dtype)
        if wraps:
            angle = index * (2 * math.pi / size)
            profiles = [angle.sin(), angle.cos()]
        else:
            profiles = [ramp := (2 * index + 1) / size - 1]
            profiles += [1.5 * (1 - ramp**2) - 1, 3 * (1 - ramp**2) ** (1 / 3) - 2.5] if walls else []
        for profile in profiles:
            channels.append(profile.view(size, *[1] * (like.ndim - axis - 1)).expand(*like.shape[:-1], 1))
    return channels
