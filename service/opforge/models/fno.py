"""The Fourier neural operator, in any dimension."""

import math
from typing import Annotated, ClassVar, Self

from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import gelu

from opforge.config import Listed
from opforge.data.task import Task
from opforge.errors import InputError
from opforge.models.backbone import BackboneConfig, check_size
from opforge.models.lift import Lift
from opforge.models.pointwise import Pointwise
from opforge.models.spectral import SpectralConvolution
from opforge.physics.grid import Grid, format_shape


class FourierConfig(BackboneConfig):
    DEFAULT_MODES: ClassVar[tuple[int, int, int]]
    """In 1D, 2D and 3D."""

    layers: int = Field(4, ge=1, le=64)
    modes: Annotated[tuple[PositiveInt, ...], Listed] | None = None
    """The frequencies kept per axis: one count, or one for each axis."""
    padding: float = Field(0.125, ge=0, le=1)
    """The fraction of zeros that follows each non-periodic axis."""

    def modes_on(self, grid: Grid) -> tuple[int, ...]:
        limits = [size // 2 for size in grid.shape]
        # The top quarter of a coarse grid's modes is mostly aliasing.
        modes = self.modes or tuple(
            min(self.DEFAULT_MODES[len(limits) - 1], math.ceil(0.75 * limit)) for limit in limits
        )
        modes *= len(limits) if len(modes) == 1 else 1
        if len(modes) != len(limits):
            raise InputError(f"model.modes has {len(modes)} counts, but the grid has {len(limits)} axes.")
        if any(count > limit for count, limit in zip(modes, limits, strict=True)):
            raise InputError(
                f"model.modes is {list(modes)}, but a {format_shape(grid.shape)} grid holds at most {limits}. "
                "Lower it, or leave it out to follow the grid."
            )
        return modes

    def padding_on(self, grid: Grid) -> list[float]:
        return [0.0 if wraps else self.padding for wraps in grid.periodic]


class FNOConfig(FourierConfig):
    DEFAULT_MODES = (16, 12, 6)
    WALL_PROFILES: ClassVar[bool] = False

    backbone: str = "fno"
    residual: bool = True
    """Each layer adds to its input. Without it, the layers are those of the original FNO."""

    def resolve(self, grid: Grid) -> Self:
        check_size(self.layers * self.width**2 * math.prod(2 * count for count in self.modes_on(grid)))
        return self.replace(modes=self.modes_on(grid))

    def convolution(self, grid: Grid) -> nn.Module:
        return SpectralConvolution(self.width, self.modes_on(grid), self.padding_on(grid))

    def build(self, task: Task) -> nn.Module:
        return FNO(self, task)


class FNO(nn.Module):
    """v ← v + GELU(W v + K v), where W acts on each point and K on each Fourier mode."""

    def __init__(self, config: FNOConfig, task: Task) -> None:
        super().__init__()
        self.residual = config.residual
        self.lift = Lift(task, config.width, config.WALL_PROFILES)
        self.pointwise = nn.ModuleList(Pointwise(config.width, config.width) for _ in range(config.layers))
        self.spectral = nn.ModuleList(config.convolution(task.grid) for _ in range(config.layers))

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.lift(inputs)
        for depth, (pointwise, spectral) in enumerate(zip(self.pointwise, self.spectral, strict=True), 1):
            update = spectral(features, add_to=pointwise(features))
            if depth < len(self.spectral):
                update = gelu(update)
            features = features + update if self.residual else update
        return features
