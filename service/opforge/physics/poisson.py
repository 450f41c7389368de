"""−div(a grad u) = f on a shape, with u = 0 on its boundary, by linear finite elements.

f is a sum of Gaussian blobs and a is a smooth positive field. `diffusion` is the part with a's mean,
and `heterogeneity` the part with its variation around that.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, ClassVar

import numpy as np
import skfem
import torch
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, PositiveInt
from scipy.ndimage import map_coordinates
from skfem.helpers import dot, grad
from torch import Tensor

from opforge.config import Listed, match_name
from opforge.physics.equation import Equation, Resolution, Tensors
from opforge.physics.parameters import NonNegative, Parameter, Positive, fixed
from opforge.physics.random_fields import Array, GaussianField
from opforge.physics.shapes import SHAPES, mesh_shape

# This amplitude gives a standard deviation of 1.
_LOG_CONDUCTIVITY = GaussianField(amplitude=750, shift=25, power=4)
_FIELD_CELLS = 64
_POINT_RANGE = (16, 1_000_000)


class Poisson(Equation):
    DIMS = 2
    TERMS = ("diffusion", "heterogeneity", "source")
    REQUIRED_TERMS = ("diffusion", "source")
    FORMS: ClassVar = {"basic": ("diffusion", "source")}
    DRAW_PARAMETERS = ("contrast", "forcing", "blob_width")

    equation: str = "poisson"
    shape: Annotated[str, AfterValidator(lambda name: match_name(name, SHAPES, "shape"))] = "circle"
    resolution: Resolution = (64,)
    points: int | None = Field(None, ge=_POINT_RANGE[0], le=_POINT_RANGE[1])
    """By default, as many as a grid of `resolution` has."""
    shard_size: int = Field(32, ge=1)
    blobs: Annotated[tuple[Annotated[PositiveInt, Field(le=1000)], ...], Listed] = Field(
        (1, 5), min_length=1, max_length=2
    )
    """Their number, or the range that it is drawn from."""
    blob_width: Positive = fixed(0.15)
    forcing: Parameter = fixed(10.0)
    """With `blob_width`, the typical size of a blob. Each varies by ±50%."""
    contrast: NonNegative = fixed(0.5)
    """The standard deviation of log a. Zero gives a = 1."""

    def solver_cells(self) -> int:
        return self.points or min(math.prod(self.resolution), _POINT_RANGE[1])

    def domain(self) -> Array:
        return mesh_shape(self.shape, self.solver_cells()).points

    def variants(self) -> dict[str, list[dict[str, Any]]]:
        return {
            "shift": [{"contrast": 2 * self.contrast.high}, {"blob_width": self.blob_width.low / 2}],
            "geometry": [{"shape": shape} for shape in SHAPES if shape != self.shape],
            "resolution": [{}],  # the same points, on a finer grid
        }

    def targets(self) -> tuple[str, ...]:
        return ("u",)

    def draw(self, rng: np.random.Generator, params: Mapping[str, float]) -> dict[str, Array]:
        points, count = self.domain(), rng.integers(min(self.blobs), max(self.blobs), endpoint=True)
        # Centres come from a fixed mesh, so that a sample is the same problem at any resolution.
        sites = mesh_shape(self.shape, 2000)
        f = np.zeros(len(points))
        for centre in rng.choice(sites.points[sites.depth > 0.1], count):
            height, width = rng.uniform(0.5, 1.5, 2) * (params["forcing"], params["blob_width"])
            f += height * np.exp(-((points - centre) ** 2).sum(axis=1) / (2 * width**2))
        field = _LOG_CONDUCTIVITY.between_walls(rng, (_FIELD_CELLS, _FIELD_CELLS))
        log_a = map_coordinates(field, (points.T + 1) * _FIELD_CELLS / 2 - 0.5, mode="reflect")
        return {"a": np.exp(params["contrast"] * log_a), "f": f, "blobs": np.array(count)}

    def solve(self, drawn: Tensors, params: Tensors) -> dict[str, Tensor]:
        a, f = drawn["a"].cpu(), drawn["f"].cpu()
        effective = a if "heterogeneity" in self.terms else a.mean(dim=1, keepdim=True).expand_as(a)
        u = [self.solve_one(*sample) for sample in zip(effective.numpy(), f.numpy(), strict=True)]
        depth = torch.from_numpy(mesh_shape(self.shape, self.solver_cells()).depth).expand_as(a)
        return {
            "c": torch.stack([a, f, depth], dim=-1),
            "u": torch.from_numpy(np.stack(u))[..., None],
            "blobs": drawn["blobs"],
            "mean_a": a.mean(dim=1),
        }

    def solve_one(self, a: Array, f: Array) -> Array:
        basis, mass, boundary = _discretisation(self.shape, self.solver_cells())
        stiffness = skfem.BilinearForm(lambda u, v, w: w.a * dot(grad(u), grad(v))).assemble(
            basis, a=basis.interpolate(a)
        )
        return skfem.solve(*skfem.condense(stiffness, mass @ f, D=boundary))


@lru_cache(maxsize=2)
def _discretisation(shape: str, count: int) -> tuple[skfem.Basis, Array, NDArray[np.intp]]:
    mesh = mesh_shape(shape, count)
    triangles = skfem.MeshTri(np.ascontiguousarray(mesh.points.T), np.ascontiguousarray(mesh.triangles.T))
    basis = skfem.Basis(triangles, skfem.ElementTriP1())
    return basis, skfem.BilinearForm(lambda u, v, _: u * v).assemble(basis), np.flatnonzero(mesh.depth == 0)
