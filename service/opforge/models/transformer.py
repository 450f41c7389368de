"""A transformer over space-time patches: an encoder over all of them, then a decoder over the latest."""

import math
from typing import Annotated, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from opforge.config import Listed
from opforge.data.task import Task
from opforge.errors import InputError
from opforge.models.backbone import BackboneConfig, check_size
from opforge.models.lift import Lift
from opforge.models.pointwise import Pointwise, project
from opforge.physics.grid import Grid
from opforge.physics.resampling import resample_grid

_DEFAULT_TOKENS = 256
_MAX_TOKENS = 1 << 16


class TransformerConfig(BackboneConfig):
    LEARNING_RATE = 3e-3

    backbone: str = "transformer"
    width: int = Field(16, ge=1, le=4096)
    projection: int = Field(64, ge=1, le=16384)
    patch: Annotated[tuple[PositiveInt, ...], Listed] | None = None
    """Cells per axis. The grid is padded to a multiple of it."""
    time_patch: int | None = Field(None, ge=1)
    """Frames per patch; by default, the whole history."""
    encoder_width: int = Field(96, ge=1)
    encoder_layers: int = Field(3, ge=1, le=128)
    decoder_width: int = Field(96, ge=1)
    decoder_layers: int = Field(1, ge=0, le=128)
    head_width: int = Field(32, ge=1)

    def resolve(self, grid: Grid) -> Self:
        dims = len(grid.axes)
        patch = self.patch or (max(2, round((grid.cells / _DEFAULT_TOKENS) ** (1 / dims))),)
        patch *= dims if len(patch) == 1 else 1
        if len(patch) != dims or any(cells > size for cells, size in zip(patch, grid.shape, strict=False)):
            raise InputError(f"model.patch is {list(patch)}, which does not fit a grid of {list(grid.shape)}.")
        if grid.cells > _MAX_TOKENS * math.prod(patch):
            raise InputError(f"model.patch {list(patch)} gives over {_MAX_TOKENS:,} tokens. Raise it.")
        if self.encoder_width % self.head_width or self.decoder_width % self.head_width:
            raise InputError("model.head_width must divide model.encoder_width and model.decoder_width.")
        check_size(12 * (self.encoder_layers * self.encoder_width**2 + self.decoder_layers * self.decoder_width**2))
        return self.replace(patch=patch)

    def build(self, task: Task) -> nn.Module:
        if task.history % (self.time_patch or 1):
            raise InputError(f"model.time_patch {self.time_patch} does not divide data.history {task.history}.")
        return PatchTransformer(self, task)


class PatchTransformer(nn.Module):
    def __init__(self, config: TransformerConfig, task: Task) -> None:
        super().__init__()
        assert config.patch is not None
        self.grid, self.patch = task.grid, config.patch
        self.counts = [math.ceil(size / cells) for size, cells in zip(task.grid.shape, self.patch, strict=True)]
        self.moments = max(1, task.history // (config.time_patch or task.history or 1))
        self.state_channels = task.history * sum(task.state.values())
        cells = math.prod(self.patch)
        token_channels = self.state_channels // self.moments + task.input_channels - self.state_channels
        self.embed = Pointwise(cells * token_channels, config.encoder_width)
        self.position = nn.Parameter(0.1 * torch.randn(self.moments * math.prod(self.counts), config.encoder_width))
        self.encoder = _blocks(config.encoder_width, config.encoder_layers, config.head_width)
        self.bridge = Pointwise(config.encoder_width, config.decoder_width)
        self.decoder = _blocks(config.decoder_width, config.decoder_layers, config.head_width)
        self.unembed = Pointwise(config.decoder_width, cells * config.width)
        # A token is narrower than its patch, so each point's own inputs go around the transformer.
        self.lift = Lift(task, config.width)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.shape[1:-1] == self.grid.shape:
            return self.lift(inputs) + self._attend(inputs)
        # A patch has a fixed physical size, so attention always runs on the training grid.
        asked = self.grid.resized(inputs.shape[1:-1])
        return self.lift(inputs) + resample_grid(
            self._attend(resample_grid(inputs, asked, self.grid)), self.grid, asked
        )

    def _attend(self, inputs: Tensor) -> Tensor:
        state, static = inputs[..., : self.state_channels], inputs[..., self.state_channels :]
        moments = [torch.cat([frames, static], dim=-1) for frames in state.tensor_split(self.moments, dim=-1)]
        tokens = self.embed(torch.cat([self._to_patches(moment) for moment in moments], dim=1)) + self.position
        latest = self.encoder(tokens)[:, -math.prod(self.counts) :]
        return self._from_patches(self.unembed(self.decoder(self.bridge(latest))))

    def _to_patches(self, values: Tensor) -> Tensor:
        dims, spare = len(self.patch), [-size % cells for size, cells in zip(self.grid.shape, self.patch, strict=True)]
        values = pad(values, [0, 0, *(end for cells in reversed(spare) for end in (0, cells))])
        split = [length for pair in zip(self.counts, self.patch, strict=True) for length in pair]
        order = (0, *range(1, 2 * dims, 2), *range(2, 2 * dims + 1, 2), -1)
        return values.reshape(-1, *split, values.shape[-1]).permute(order).flatten(1, dims).flatten(2)

    def _from_patches(self, tokens: Tensor) -> Tensor:
        dims = len(self.patch)
        order = (0, *(axis for first in range(1, dims + 1) for axis in (first, first + dims)), -1)
        values = tokens.reshape(tokens.shape[0], *self.counts, *self.patch, -1).permute(order)
        padded = [count * cells for count, cells in zip(self.counts, self.patch, strict=True)]
        return values.reshape(tokens.shape[0], *padded, -1)[(slice(None), *map(slice, self.grid.shape))]


def _blocks(width: int, layers: int, head_width: int) -> nn.Module:
    return nn.Sequential(*(_Block(width, head_width) for _ in range(layers)), nn.LayerNorm(width))


class _Block(nn.Module):
    def __init__(self, width: int, head_width: int) -> None:
        super().__init__()
        self.head_width = head_width
        self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.merge = Pointwise(width, 3 * width), Pointwise(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.qkv(self.before_attention(tokens)).unflatten(-1, (3, -1, self.head_width)).permute(2, 0, 3, 1, 4)
        tokens = tokens + self.merge(scaled_dot_product_attention(*heads.unbind()).transpose(1, 2).flatten(2))
        return tokens + project(self.before_mlp(tokens), self.widen, self.narrow)
