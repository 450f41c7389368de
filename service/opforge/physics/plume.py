"""Buoyant smoke in a closed 3D box. It enters near the floor and pushes along (tilt_x, tilt_y, 1)."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from opforge.physics.equation import Resolution, Tensors
from opforge.physics.flow import WalledFlow
from opforge.physics.grid import Grid
from opforge.physics.parameters import NonNegative, Parameter, Positive, fixed
from opforge.physics.random_fields import Array
from opforge.physics.staggered import StaggeredBox
from opforge.physics.stepping import per_sample
from opforge.physics.symmetry import Symmetry, square_symmetries

_INLET = (0.5, 0.5, 0.2)


class Plume(WalledFlow):
    DIMS = 3
    TERMS = ("advection", "diffusion", "pressure", "buoyancy", "inflow")
    REQUIRED_TERMS = ("inflow",)
    FORMS: ClassVar = {"basic": ("advection", "buoyancy", "inflow")}
    SHIFTS = ({"viscosity": 0.1}, {"viscosity": 1e-4})

    equation: str = "plume"
    resolution: Resolution = (24, 24, 36)
    height: float = Field(1.5, gt=_INLET[2])
    """The floor is the unit square."""
    duration: float = Field(3.0, gt=0)
    frames: int = Field(61, ge=2)
    max_step: float = Field(0.025, gt=0)
    buoyancy: Parameter = fixed(2.0)
    """Acceleration per unit of smoke."""
    tilt_x: Parameter = Parameter(low=-0.2, high=0.2)
    tilt_y: Parameter = Parameter(low=-0.2, high=0.2)
    inflow: NonNegative = fixed(2.0)
    """Smoke added per unit time at the inlet's centre."""
    radius: Positive = fixed(0.12)
    """The distance at which the inflow has fallen to 1/e."""

    def domain(self) -> Grid:
        return Grid.box(self.resolution, (1, 1, self.height), periodic=False)

    def symmetries(self) -> list[Symmetry]:
        in_x, in_y, swap = square_symmetries(vectors=("velocity",))
        # A mirrored sample must be one that these ranges could have drawn.
        candidates = [
            (in_x.replace(negated=("tilt_x",)), self.tilt_x.low == -self.tilt_x.high),
            (in_y.replace(negated=("tilt_y",)), self.tilt_y.low == -self.tilt_y.high),
            (swap.replace(exchanged=("tilt_x", "tilt_y")), self.tilt_x == self.tilt_y),
        ]
        return [symmetry for symmetry, holds in candidates if holds]

    def draw(self, rng: np.random.Generator, params: Mapping[str, float]) -> dict[str, Array]:
        squared = sum((axis - centre) ** 2 for axis, centre in zip(self.domain().mesh(), _INLET, strict=True))
        return {"inlet": params["inflow"] * np.exp(-np.minimum((squared / params["radius"] ** 2) ** 2, 30))}

    def solve(self, drawn: Tensors, params: Tensors) -> dict[str, Tensor]:
        inlet = drawn["inlet"].float()[:, None]
        box = StaggeredBox(self.domain(), inlet)
        direction = torch.stack([params["tilt_x"], params["tilt_y"], torch.ones_like(params["tilt_x"])], dim=1)
        lift = per_sample(params["buoyancy"], direction) * direction * ("buoyancy" in self.terms)
        lift = lift.float()[..., None, None, None]

        def sources(state: Tensor) -> Tensor:
            return torch.cat([box.to_faces(lift * state[:, -1:]), inlet], dim=1)

        velocity, smoke = self.evolve(box, inlet.new_zeros(len(inlet), 4, *box.cells), sources, params)
        return {"velocity": velocity, "smoke": smoke}
