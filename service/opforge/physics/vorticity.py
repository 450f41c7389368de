"""Navier-Stokes on the unit torus, for the vorticity: ∂w/∂t = −u·∇w + ν Δw + f (sin + cos)(2π(x + y))."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from opforge.physics.equation import Resolution, Tensors
from opforge.physics.grid import Grid
from opforge.physics.parameters import NonNegative, Parameter, fixed
from opforge.physics.periodic import Explicit, FourierSpace, PeriodicEquation, Term
from opforge.physics.random_fields import Array, GaussianField
from opforge.physics.stepping import largest
from opforge.physics.symmetry import Symmetry, square_symmetries

_SOLVER_POINTS = 256


class Vorticity(PeriodicEquation):
    DIMS = 2
    FIELD = "w"
    DTYPE = torch.float32
    TERMS = ("advection", "diffusion", "forcing")
    FORMS: ClassVar = {"basic": ("diffusion", "forcing")}
    DRAW_PARAMETERS = ("amplitude",)
    SHIFTS = ({"viscosity": 1e-3},)

    equation: str = "vorticity"
    resolution: Resolution = (64,)
    shard_size: int = Field(4, ge=1)
    duration: float = Field(20.0, gt=0)
    frames: int | None = Field(21, ge=2)
    courant: float = Field(2.8, gt=0, le=2.8)
    viscosity: NonNegative = fixed(1e-5)
    forcing: Parameter = fixed(0.1)
    amplitude: NonNegative = fixed(1.0)
    """Scales the initial field, N(0, 2·7³ (−Δ + 49)^−2.5)."""

    def refinement(self) -> int:
        return self.oversampling or min(4, math.ceil(_SOLVER_POINTS / min(self.resolution)))

    def symmetries(self) -> list[Symmetry]:
        # A mirror image turns the other way.
        if "forcing" in self.terms:
            mirror = Symmetry(name="swap-xy", swap=(0, 1), half_turn=0, negated=("w", "w0"))
            return [Symmetry(name="shift-along-forcing", shift=(1, -1)), mirror]
        shifts = [Symmetry(name="shift-x", shift=(1, 0)), Symmetry(name="shift-y", shift=(0, 1))]
        return shifts + [mirror.replace(negated=("w", "w0")) for mirror in square_symmetries()]

    def initial(self, rng: np.random.Generator, grid: Grid, params: Mapping[str, float]) -> Array:
        return GaussianField(params["amplitude"] * math.sqrt(2 * 7**3), 49, 2.5).periodic(rng, grid.shape)

    def build_terms(self, space: FourierSpace, params: Tensors) -> Mapping[str, Term]:
        k_x, k_y = space.wavenumbers
        stream = torch.where(space.laplacian < 0, -space.dealias / space.laplacian, 0)
        to_velocity = 1j * torch.stack([k_y * stream, -k_x * stream])
        of_shear, of_strain = (space.dealias * factor + 0j for factor in (k_x**2 - k_y**2, k_x * k_y))
        phase = torch.from_numpy(sum(space.grid.mesh()) * (2 * math.pi / self.length))
        forcing = params["forcing"] * space.to_spectrum((phase.sin() + phase.cos()).to(k_x))

        def velocity(spectrum: Tensor) -> tuple[Tensor, ...]:
            return tuple(space.to_values(component * spectrum) for component in to_velocity)

        def advection(spectrum: Tensor) -> Tensor:
            # Basdevant's form takes four transforms instead of five.
            u, v = velocity(spectrum)
            shear = space.to_spectrum(u * v).mul_(of_shear)
            return shear.addcmul_(space.to_spectrum(v.square_().addcmul_(u, u, value=-1)), of_strain)

        def rate(spectrum: Tensor) -> Tensor:
            u, v = velocity(spectrum)
            return largest(u.abs_().mul_(space.cutoffs[0]).add_(v.abs_(), alpha=space.cutoffs[1]))

        return {
            "advection": Explicit(advection, rate),
            "diffusion": params["viscosity"] * space.laplacian,
            "forcing": Explicit(lambda _: forcing),
        }
