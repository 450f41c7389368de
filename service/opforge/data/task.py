"""The role of each field in what an Operator learns."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from opforge.config import Config
from opforge.data.dataset import Values
from opforge.physics.grid import Grid


class Task(Config):
    """Fields are given by name and channel count, in the order in which they are stacked."""

    grid: Grid
    state: dict[str, int] = {}  # noqa: RUF012
    """Fields that evolve: their last frames go in and their next frame comes out."""
    inputs: dict[str, int] = {}  # noqa: RUF012
    """Static inputs."""
    params: tuple[str, ...] = ()
    """Scalar inputs."""
    targets: dict[str, int] = {}  # noqa: RUF012
    """What a steady task predicts."""
    history: int = 0
    time_step: float | None = None
    """None if the training data had no times."""
    time_unit: str | None = None
    units: dict[str, str] = {}  # noqa: RUF012

    mask: str | None = None
    """The input that is 1 inside the domain and 0 outside, where nothing counts and predictions are zero."""
    from_points: bool = False
    """Whether the grid and the mask were made from a point cloud."""

    @property
    def given_at_points(self) -> dict[str, int]:
        return {name: channels for name, channels in self.given.items() if name != self.mask}

    @property
    def mask_channel(self) -> int | None:
        """Its position among the packed channels."""
        if self.mask is None:
            return None
        before = list(self.inputs.values())[: list(self.inputs).index(self.mask)]
        return self.history * sum(self.state.values()) + sum(before)

    def frames(self, packed: Tensor) -> Tensor:
        """The state's part of packed inputs, as (batch, *grid, frame, channel)."""
        return packed[..., : self.history * self.output_channels].unflatten(-1, (self.history, -1))

    def inside(self, packed: Tensor) -> Tensor | None:
        channel = self.mask_channel
        return None if channel is None else packed[..., channel : channel + 1]

    @property
    def given(self) -> dict[str, int]:
        return self.state | self.inputs

    @property
    def predicted(self) -> dict[str, int]:
        return self.state or self.targets

    @property
    def input_channels(self) -> int:
        return self.history * sum(self.state.values()) + sum(self.inputs.values()) + len(self.params)

    @property
    def output_channels(self) -> int:
        return sum(self.predicted.values())

    def input_shapes(self, grid: tuple[int, ...] | None = None) -> dict[str, tuple[int, ...]]:
        """Of each array that a caller gives, on this grid or else on any grid or points. A free axis is -1."""
        at_points = self.from_points and grid is None
        space = grid or (-1,) * (1 if at_points else len(self.grid.axes))
        shapes = {
            name: (-1, *[self.history] * (name in self.state), *space, channels)
            for name, channels in (self.given_at_points if at_points else self.given).items()
        }
        points = {"points": (-1, -1, len(self.grid.axes))} if at_points else {}
        return shapes | points | dict.fromkeys(self.params, (-1,))

    def pack(self, fields: Mapping[str, Tensor], params: Mapping[str, Tensor]) -> Tensor:
        """One (batch, *grid, channel) tensor: the state's frames, oldest first, then inputs, then parameters."""
        parts = [fields[name] for name in self.inputs]
        if self.state:
            state = torch.cat([fields[name][:, : self.history] for name in self.state], dim=-1)
            parts = [*state.unbind(1), *parts]
        shape = parts[0].shape[:-1]
        parts += [params[name].view(-1, *[1] * len(shape)).expand(*shape, 1) for name in self.params]
        return torch.cat(parts, dim=-1)

    def unstack(self, predicted: Values) -> dict[str, Values]:
        """Each predicted field by name."""
        ends = list(accumulate(self.predicted.values()))
        return dict(zip(self.predicted, np.split(predicted, ends[:-1], axis=-1), strict=True))

    def advance(self, packed: Tensor, frame: Tensor) -> Tensor:
        """The packed inputs one step later, once `frame` is known."""
        channels = self.output_channels
        end = self.history * channels
        return torch.cat([packed[..., channels:end], frame, packed[..., end:]], dim=-1)


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    """Packed as `Task.pack` does, in physical units."""
    future: Tensor
    """(batch, step, *grid, channel): the frames that follow, or the targets as one step."""

    @property
    def targets(self) -> Tensor:
        return self.future[:, 0]

    def __len__(self) -> int:
        return len(self.inputs)
