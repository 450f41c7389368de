"""Incompressible flow in a closed box, on a staggered grid, in 2D or 3D.

A velocity is (batch, axis, *cells): component i is stored on each cell's upper face along axis i, so
its last entry lies on the wall and is zero.
"""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from opforge.physics.grid import Grid
from opforge.physics.stepping import largest, per_sample
from opforge.physics.walls import Wall, WallLaplacian


class StaggeredBox:
    def __init__(self, grid: Grid, like: Tensor) -> None:
        self.cells, self.dims = grid.shape, len(grid.axes)
        self.steps = [axis.step for axis in grid.axes]
        self._pressure = WallLaplacian(self.cells, self.steps, ["no-flux"] * self.dims, like)
        self._inverse = torch.where(self._pressure.eigenvalues < 0, 1 / self._pressure.eigenvalues, 0)
        self._viscous = [WallLaplacian(self.cells, self.steps, self._no_slip(axis), like) for axis in range(self.dims)]
        # Where each component, and last a cell's centre, lies in grid_sample's coordinates, and those per length.
        self._lookups = [self._lookup(staggered, like) for staggered in range(self.dims + 1)]

    def to_faces(self, centred: Tensor) -> Tensor:
        return torch.stack([_at_faces(centred[:, axis], axis) for axis in range(self.dims)], dim=1)

    def to_centres(self, velocity: Tensor) -> Tensor:
        walled = (_with_lower_wall(velocity[:, axis], axis) for axis in range(self.dims))
        return torch.stack([_neighbour_mean(faces, axis) for axis, faces in enumerate(walled)], dim=1)

    def divergence(self, velocity: Tensor) -> Tensor:
        total = torch.zeros_like(velocity[:, 0])
        for axis, step in enumerate(self.steps):
            total.add_(_with_lower_wall(velocity[:, axis], axis).diff(dim=axis + 1), alpha=1 / step)
        return total

    def crossing_rate(self, velocity: Tensor) -> Tensor:
        """The most cells that anything crosses per unit time, for each sample."""
        return torch.stack([largest(velocity[:, axis]) / step for axis, step in enumerate(self.steps)]).amax(dim=0)

    def advect(self, velocity: Tensor, scalar: Tensor, step: Tensor) -> Tensor:
        """Both, carried along the flow by semi-Lagrangian steps, stacked. Stable even without viscosity."""
        centred = self.to_centres(velocity)
        carried = []
        for axis in range(self.dims):
            flow = [
                velocity[:, axis] if other == axis else _at_faces(centred[:, other], axis) for other in range(self.dims)
            ]
            carried.append(self._upstream(_with_lower_wall(velocity[:, axis], axis), flow, step, axis))
            carried[-1].select(axis + 1, -1).zero_()
        carried.append(self._upstream(scalar, list(centred.unbind(1)), step, self.dims))
        return torch.stack(carried, dim=1)

    def diffuse_(self, velocity: Tensor, viscosity_times_step: Tensor) -> None:
        """Exact in time, between no-slip walls."""
        for axis, laplacian in enumerate(self._viscous):
            inner = _inner_faces(velocity[:, axis], axis)
            # The floor keeps out denormal numbers, which are slow.
            exponent = (per_sample(viscosity_times_step, inner) * laplacian.eigenvalues).clamp_min_(-30)
            inner.copy_(laplacian.apply(exponent.exp_(), inner.contiguous()))

    def project_(self, velocity: Tensor) -> None:
        """Remove the divergence, by a direct solve for the pressure."""
        pressure = self._pressure.apply(self._inverse, self.divergence(velocity))
        for axis, step in enumerate(self.steps):
            _inner_faces(velocity[:, axis], axis).sub_(pressure.diff(dim=axis + 1), alpha=1 / step)

    def _upstream(self, values: Tensor, flow: list[Tensor], step: Tensor, staggered: int) -> Tensor:
        where = [
            torch.addcmul(origin, speed, per_sample(step * scale, speed), value=-1)
            for (origin, scale), speed in zip(self._lookups[staggered], flow, strict=True)
        ]
        return grid_sample(
            values[:, None], torch.stack(where[::-1], dim=-1), padding_mode="border", align_corners=True
        )[:, 0]

    def _lookup(self, staggered: int, like: Tensor) -> list[tuple[Tensor, float]]:
        lookup = []
        for axis, (cells, step) in enumerate(zip(self.cells, self.steps, strict=True)):
            stored = cells + (axis == staggered)
            origin = torch.linspace(-1, 1, stored, dtype=like.dtype, device=like.device)[-cells:]
            lookup.append((origin.view(-1, *[1] * (self.dims - 1 - axis)), 2 / ((stored - 1) * step)))
        return lookup

    def _no_slip(self, component: int) -> list[Wall]:
        return ["zero-on-face" if axis == component else "zero" for axis in range(self.dims)]


def _inner_faces(values: Tensor, axis: int) -> Tensor:
    return values.narrow(axis + 1, 0, values.shape[axis + 1] - 1)


def _wall(like: Tensor, axis: int) -> Tensor:
    return torch.zeros_like(like.narrow(axis + 1, 0, 1))


def _with_lower_wall(faces: Tensor, axis: int) -> Tensor:
    return torch.cat([_wall(faces, axis), faces], dim=axis + 1)


def _neighbour_mean(values: Tensor, axis: int) -> Tensor:
    return torch.lerp(_inner_faces(values, axis), values.narrow(axis + 1, 1, values.shape[axis + 1] - 1), 0.5)


def _at_faces(centred: Tensor, axis: int) -> Tensor:
    return torch.cat([_neighbour_mean(centred, axis), _wall(centred, axis)], dim=axis + 1)
