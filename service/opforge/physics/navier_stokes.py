"""2D Navier-Stokes in the unit square between no-slip walls, with a steady random force and a passive tracer."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from opforge.physics.equation import Resolution, Tensors
from opforge.physics.flow import WalledFlow
from opforge.physics.grid import Grid
from opforge.physics.parameters import NonNegative, fixed
from opforge.physics.random_fields import Array, GaussianField
from opforge.physics.staggered import StaggeredBox
from opforge.physics.symmetry import Symmetry, square_symmetries

# Eddies of about a third of the box. This amplitude gives a standard deviation of 1.
_SMOOTH_FIELD = GaussianField(amplitude=6.2e4, shift=100, power=5)


class NavierStokes(WalledFlow):
    DIMS = 2
    TERMS = ("advection", "diffusion", "pressure", "forcing")
    FORMS: ClassVar = {"basic": ("advection", "forcing")}
    DRAW_PARAMETERS = ("speed", "forcing")
    SHIFTS = ({"viscosity": 0.05}, {"viscosity": 1e-3}, {"viscosity": 1e-4})

    equation: str = "navier-stokes"
    resolution: Resolution = (64,)
    speed: NonNegative = fixed(0.5)
    """The standard deviation of the initial velocity, before its divergence is removed."""
    forcing: NonNegative = fixed(0.5)
    """The standard deviation of the force."""

    def domain(self) -> Grid:
        return Grid.box(self.resolution, periodic=False)

    def symmetries(self) -> list[Symmetry]:
        return square_symmetries(vectors=("velocity", "force"))

    def draw(self, rng: np.random.Generator, params: Mapping[str, float]) -> dict[str, Array]:
        fields = np.stack([_SMOOTH_FIELD.between_walls(rng, self.resolution) for _ in range(5)], axis=-1)
        return {
            "velocity": params["speed"] * fields[..., :2],
            "force": params["forcing"] * fields[..., 2:4],
            "tracer": fields[..., 4:],
        }

    def solve(self, drawn: Tensors, params: Tensors) -> dict[str, Tensor]:
        velocity, force, tracer = (drawn[name].float().movedim(-1, 1) for name in ("velocity", "force", "tracer"))
        box = StaggeredBox(self.domain(), tracer)
        state = torch.cat([box.to_faces(velocity), tracer], dim=1)
        box.project_(state[:, :-1])
        source = torch.cat([box.to_faces(force) * ("forcing" in self.terms), torch.zeros_like(tracer)], dim=1)
        velocity, tracer = self.evolve(box, state, lambda _: source, params)
        return {"velocity": velocity, "tracer": tracer, "force": drawn["force"]}
