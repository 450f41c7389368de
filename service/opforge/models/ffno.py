"""The factorised FNO: one spectral convolution per axis, so that many modes cost few weights."""

from typing import Self

from torch import Tensor, nn

from opforge.data.task import Task
from opforge.models.backbone import check_size
from opforge.models.fno import FourierConfig
from opforge.models.lift import Lift
from opforge.models.pointwise import project
from opforge.models.spectral import SpectralConvolution
from opforge.physics.grid import Grid


class FactorisedFNOConfig(FourierConfig):
    DEFAULT_MODES = (32, 16, 8)

    backbone: str = "ffno"

    def resolve(self, grid: Grid) -> Self:
        check_size(self.layers * self.width**2 * 2 * sum(self.modes_on(grid)))
        return self.replace(modes=self.modes_on(grid))

    def build(self, task: Task) -> nn.Module:
        return nn.Sequential(Lift(task, self.width), *(_Layer(self, task.grid) for _ in range(self.layers)))


class _Layer(nn.Module):
    """v ← v + MLP(v + Σ K_axis v)"""

    def __init__(self, config: FactorisedFNOConfig, grid: Grid) -> None:
        super().__init__()
        per_axis = zip(config.modes_on(grid), config.padding_on(grid), strict=True)
        self.spectral = nn.ModuleList(
            SpectralConvolution(config.width, [modes], [padding]) for modes, padding in per_axis
        )
        self.widen, self.narrow = nn.Linear(config.width, 2 * config.width), nn.Linear(2 * config.width, config.width)

    def forward(self, features: Tensor) -> Tensor:
        mixed = features
        for axis, spectral in enumerate(self.spectral, 1):
            lines = features.movedim(axis, -2)
            mixed = mixed + spectral(lines.flatten(0, -3)).view(lines.shape).movedim(-2, axis)
        return features + project(mixed, self.widen, self.narrow)
