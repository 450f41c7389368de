"""An FNO whose weights vary smoothly from mode to mode, as the symbol of a differential or integral operator does."""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement

import torch
from pydantic import Field
from torch import Tensor, nn

from opforge.models.fno import FNOConfig
from opforge.models.spectral import convolve
from opforge.physics.grid import Grid


class SmoothFNOConfig(FNOConfig):
    DEFAULT_MODES = (16, 16, 6)
    OPTIMIZER = "soap"
    WALL_PROFILES = True

    backbone: str = "smooth"
    width: int = Field(24, ge=1, le=4096)
    projection: int = Field(64, ge=1, le=16384)
    padding: float = Field(0.25, ge=0, le=1)
    transport: bool = True
    bands: int = Field(5, ge=2, le=64)
    """The rings of wavenumbers between which the weights vary."""

    def convolution(self, grid: Grid) -> nn.Module:
        if len(grid.axes) == 1:  # a line has few modes as it is
            return super().convolution(grid)
        return SmoothConvolution(self.width, self.modes_on(grid), self.padding_on(grid), self.bands)


class SmoothConvolution(nn.Module):
    """Modes share a few matrices, so each learns from its neighbours too, and the optimiser has few weights."""

    profiles: Tensor

    def __init__(self, channels: int, modes: Sequence[int], padding: Sequence[float], bands: int) -> None:
        super().__init__()
        self.padding = tuple(padding)
        self.register_buffer("profiles", smooth_profiles(modes, bands), persistent=False)
        self.kernels = nn.Parameter(torch.randn(self.profiles.shape[-1], channels, channels) / channels)
        self._frozen: Tensor | None = None

    def forward(self, field: Tensor, add_to: Tensor | None = None) -> Tensor:
        return convolve(field, self.weight, self.padding, add_to)

    @property
    def weight(self) -> Tensor:
        if self.kernels.requires_grad or torch.compiler.is_compiling():
            return torch.tensordot(self.profiles, self.kernels, 1)
        if self._frozen is None or self._frozen.device != self.kernels.device:
            with torch.inference_mode(False), torch.autocast(self.kernels.device.type, enabled=False):
                self._frozen = torch.tensordot(self.profiles, self.kernels, 1)
        return self._frozen


def smooth_profiles(modes: Sequence[int], bands: int) -> Tensor:
    """(*modes, 2, profile): in each band, the symbols of the identity and of first and second derivatives."""
    numbers = [torch.arange(-count if axis else 0, count) * max(modes) / count for axis, count in enumerate(modes)]
    wave = torch.stack(torch.meshgrid(*numbers, indexing="ij"))
    radius = wave.norm(dim=0)
    direction, dims = wave / radius.clamp_min(1e-9), len(modes)
    # The last square follows from the others.
    pairs = list(combinations_with_replacement(range(dims), 2))[:-1]
    even = [2 * (direction[a] * direction[b] - (a == b) * (radius > 0) / dims) for a, b in pairs]
    zero = torch.zeros_like(radius)
    shapes = [(zero + 1, zero), *((zero, each) for each in direction), *((each, zero) for each in even)]
    position = radius.log1p() / math.log1p(max(modes)) * (bands - 1)
    profiles = [
        torch.stack(shape, dim=-1) * torch.exp(-((position - band) ** 2))[..., None]
        for band in range(bands)
        for shape in (shapes if band else shapes[:1])
    ]
    return torch.stack(profiles, dim=-1)
