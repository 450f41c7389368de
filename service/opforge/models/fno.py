"""The Fourier neural operator, in any dimension."""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import gelu

from opforge.config import Listed
from opforge.errors import InputError
from opforge.models.backbone import BackboneConfig
from opforge.models.pointwise import Pointwise
from opforge.models.spectral import SpectralConvolution
from opforge.physics.grid import Grid, format_shape

_DEFAULT_MODES = {1: 16, 2: 12, 3: 6}
_MAX_SPECTRAL_WEIGHTS = 2**31


class FNOConfig(BackboneConfig):
    backbone: str = "fno"
    layers: int = Field(4, ge=1, le=64)
    modes: Annotated[tuple[PositiveInt, ...], Listed] | None = None
    """The frequencies kept per axis: one count, or one for each axis."""
    padding: float = Field(0.125, ge=0, le=1)
    """The fraction of zeros that follows each non-periodic axis."""
    residual: bool = True
    """Each layer adds to its input. Without it, the layers are those of the original FNO."""

    def resolve(self, grid: Grid) -> Self:
        limits = [size // 2 for size in grid.shape]
        # The top quarter of a coarse grid's modes is mostly aliasing.
        modes = self.modes or tuple(min(_DEFAULT_MODES[len(limits)], math.ceil(0.75 * limit)) for limit in limits)
        modes *= len(limits) if len(modes) == 1 else 1
        if len(modes) != len(limits):
            raise InputError(f"model.modes has {len(modes)} counts, but the grid has {len(limits)} axes.")
        if any(count > limit for count, limit in zip(modes, limits, strict=True)):
            raise InputError(
                f"model.modes is {list(modes)}, but a {format_shape(grid.shape)} grid holds at most {limits}. "
                "Lower it, or leave it out to follow the grid."
            )
        weights = self.layers * self.width**2 * math.prod(2 * count for count in modes)
        if weights > _MAX_SPECTRAL_WEIGHTS:
            raise InputError(
                f"The FNO would have {weights:,} weights; the limit is {_MAX_SPECTRAL_WEIGHTS:,}. "
                "Lower model.width, model.modes or model.layers."
            )
        return self.replace(modes=modes)

    def build(self, channels: int, grid: Grid) -> nn.Module:
        return FNO(self.resolve(grid), channels, grid.periodic)


class FNO(nn.Module):
    """v ← v + GELU(W v + K v), where W acts on each point and K on each Fourier mode."""

    def __init__(self, config: FNOConfig, channels: int, periodic: Sequence[bool]) -> None:
        super().__init__()
        assert config.modes is not None
        self.periodic = tuple(periodic)
        self.residual = config.residual
        padding = [0.0 if wraps else config.padding for wraps in periodic]
        self.lift = Pointwise(channels + len(periodic) + sum(periodic), config.width)
        self.pointwise = nn.ModuleList(Pointwise(config.width, config.width) for _ in range(config.layers))
        self.spectral = nn.ModuleList(
            SpectralConvolution(config.width, config.modes, padding) for _ in range(config.layers)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.lift(torch.cat([inputs, *positions(inputs, self.periodic)], dim=-1))
        for depth, (pointwise, spectral) in enumerate(zip(self.pointwise, self.spectral, strict=True), 1):
            update = spectral(features, add_to=pointwise(features))
            if depth < len(self.spectral):
                update = gelu(update)
            features = features + update if self.residual else update
        return features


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
