"""Burgers' equation on a periodic line: ∂u/∂t = −u ∂u/∂x + ν ∂²u/∂x²."""

import math
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor

from opforge.physics.equation import Resolution, Tensors
from opforge.physics.grid import Grid
from opforge.physics.parameters import Positive, fixed
from opforge.physics.periodic import Explicit, FourierSpace, PeriodicEquation, Term
from opforge.physics.random_fields import Array, GaussianField
from opforge.physics.stepping import largest
from opforge.physics.symmetry import Symmetry

# The unit-amplitude field has a standard deviation of 0.59 and all but never exceeds this.
_PEAK = 3.0
# A shock's spectrum falls as exp(−π k ν / U), so with U·h/ν at most this it has lost four digits at the cutoff.
_CELL_REYNOLDS = 0.7
_SOLVER_POINTS = (256, 65536)
_INVISCID_POINTS = 2048


class Burgers(PeriodicEquation):
    DIMS = 1
    TERMS = ("advection", "diffusion")
    FORMS: ClassVar = {"basic": ("diffusion",)}
    DRAW_PARAMETERS = ("amplitude",)
    SHIFTS = ({"viscosity": 0.05}, {"amplitude": 2})

    equation: str = "burgers"
    resolution: Resolution = (128,)
    length: float = Field(2 * math.pi, gt=0)
    max_step: float = Field(0.005, gt=0)
    viscosity: Positive = fixed(0.1)
    amplitude: Positive = fixed(1.0)
    """Scales the initial field, N(0, 625 (−Δ + 25)⁻²) on the unit circle stretched to `length`."""

    def refinement(self) -> int:
        return self.oversampling or math.ceil(np.clip(self._points_needed(), *_SOLVER_POINTS) / self.resolution[0])

    def symmetries(self) -> list[Symmetry]:
        return [Symmetry(name="shift-x", shift=(1,)), Symmetry(name="reflect-x", reflect=0, negated=("u", "u0"))]

    def initial(self, rng: np.random.Generator, grid: Grid, params: Mapping[str, float]) -> Array:
        return GaussianField(25 * params["amplitude"], 25, 2).periodic(rng, grid.shape)

    def build_terms(self, space: FourierSpace, params: Tensors) -> Mapping[str, Term]:
        flux_derivative = -0.5j * space.wavenumbers[0] * space.dealias
        inviscid = "diffusion" not in self.terms
        # Shocks form without viscosity. As much as one cell needs selects the entropy solution.
        grid_diffusion = params["amplitude"] * space.grid.axes[0].step * space.laplacian * space.dealias / 2

        def advection(spectrum: Tensor) -> Tensor:
            tendency = flux_derivative * space.to_spectrum(space.to_values(spectrum * space.dealias).square())
            return tendency + grid_diffusion * spectrum if inviscid else tendency

        def rate(spectrum: Tensor) -> Tensor:
            turning = largest(space.to_values(spectrum)) * space.cutoffs[0]
            return turning + largest(grid_diffusion) if inviscid else turning

        return {"advection": Explicit(advection, rate), "diffusion": params["viscosity"] * space.laplacian}

    def _points_needed(self) -> float:
        if self.terms != self.TERMS:
            return _INVISCID_POINTS if "advection" in self.terms else 0
        return _PEAK * self.amplitude.high * self.length / (_CELL_REYNOLDS * self.viscosity.low)

    @model_validator(mode="after")
    def _shocks_can_be_resolved(self) -> Self:
        if self.oversampling is None and self._points_needed() > _SOLVER_POINTS[1]:
            raise ValueError(
                f"viscosity {self.viscosity.low:g} gives shocks that need {self._points_needed():.3g} solver points, "
                f"above the limit of {_SOLVER_POINTS[1]}. Raise it, or set terms=advection for the inviscid limit."
            )
        return self
