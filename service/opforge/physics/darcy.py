"""Darcy flow on the unit square: −div(a grad u) = f, with u = 0 on the boundary.

`diffusion` is the part with a's mean, and `heterogeneity` the part with its variation around that.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from opforge.errors import DivergedError
from opforge.physics.equation import Equation, Resolution, Tensors
from opforge.physics.grid import Grid
from opforge.physics.parameters import Parameter, Positive, fixed
from opforge.physics.random_fields import Array, GaussianField
from opforge.physics.stepping import per_sample
from opforge.physics.symmetry import Symmetry, square_symmetries
from opforge.physics.walls import WallLaplacian

_TOLERANCE = 1e-9
_MAX_ITERATIONS = 5000


class Darcy(Equation):
    DIMS = 2
    TERMS = ("diffusion", "heterogeneity", "source")
    REQUIRED_TERMS = ("diffusion", "source")
    FORMS: ClassVar = {"basic": ("diffusion", "source")}
    DRAW_PARAMETERS = ("low", "high", "correlation")
    SHIFTS = ({"high": 24}, {"correlation": 9})

    equation: str = "darcy"
    resolution: Resolution = (64,)
    low: Positive = fixed(3.0)
    high: Positive = fixed(12.0)
    """a is `high` where a Gaussian field is positive, and `low` elsewhere."""
    correlation: Positive = fixed(3.0)
    """τ in that field's covariance (−Δ + τ²)⁻². A larger one gives smaller patches."""
    forcing: Parameter = fixed(1.0)

    def domain(self) -> Grid:
        return Grid.box(self.resolution, periodic=False)

    def targets(self) -> tuple[str, ...]:
        return ("u",)

    def symmetries(self) -> list[Symmetry]:
        return square_symmetries()

    def draw(self, rng: np.random.Generator, params: Mapping[str, float]) -> dict[str, Array]:
        field = GaussianField(1, params["correlation"] ** 2, 2).between_walls(rng, self.resolution)
        return {"a": np.where(field >= 0, params["high"], params["low"])}

    def solve(self, drawn: Tensors, params: Tensors) -> dict[str, Tensor]:
        a = drawn["a"]
        source = per_sample(params["forcing"], a).expand_as(a)
        effective = a if "heterogeneity" in self.terms else a.mean(dim=(1, 2), keepdim=True).expand_as(a)
        return {"a": a[..., None], "u": solve_diffusion(effective, source)[..., None]}


def solve_diffusion(a: Tensor, source: Tensor) -> Tensor:
    """Five-point finite volumes on the unit square, by conjugate gradients with the Laplacian as preconditioner."""
    cells = a.shape[1:]
    laplacian = WallLaplacian(cells, [1 / count for count in cells], ["zero", "zero"], a)
    inverse = -1 / laplacian.eigenvalues
    # Arithmetic means on the faces. A wall is half a cell away, which doubles its conductance.
    across_x = torch.cat([2 * a[:, :1], (a[:, 1:] + a[:, :-1]) / 2, 2 * a[:, -1:]], dim=1) * cells[0] ** 2
    across_y = torch.cat([2 * a[..., :1], (a[..., 1:] + a[..., :-1]) / 2, 2 * a[..., -1:]], dim=2) * cells[1] ** 2

    def operator(u: Tensor) -> Tensor:
        flux_x, flux_y = across_x * pad(u, (0, 0, 1, 1)).diff(dim=1), across_y * pad(u, (1, 1)).diff(dim=2)
        return -flux_x.diff(dim=1) - flux_y.diff(dim=2)

    def dot(left: Tensor, right: Tensor) -> Tensor:
        return (left * right).sum(dim=(1, 2), keepdim=True)

    u, residual = torch.zeros_like(a), source.clone()
    direction = laplacian.apply(inverse, residual)
    energy = dot(residual, direction)
    goal = energy * _TOLERANCE**2
    for _ in range(_MAX_ITERATIONS):
        active = energy > goal  # each sample stops by itself, so its batch mates do not change it
        if not active.any():
            return u
        image = operator(direction)
        length = torch.where(active, energy / dot(direction, image), 0)
        u.addcmul_(length, direction)
        residual.addcmul_(length, image, value=-1)
        preconditioned = laplacian.apply(inverse, residual)
        previous, energy = energy, dot(residual, preconditioned)
        direction = preconditioned.addcmul_(torch.where(active, energy / previous, 0), direction)
    raise DivergedError(f"the solver did not converge in {_MAX_ITERATIONS} iterations: the contrast in a is too high")
