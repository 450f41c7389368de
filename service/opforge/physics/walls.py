"""The second difference between two walls, diagonalised. Solves with it are then exact, and take no iteration."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from opforge import onednn

Wall = Literal["no-flux", "zero", "zero-on-face"]
"""For cell centres: zero slope or zero value at the wall. For the inner faces of the cells: zero value."""


def wall_modes(cells: int, step: float, wall: Wall) -> tuple[Tensor, Tensor]:
    """Orthonormal eigenvectors, as columns, and eigenvalues of the three-point second difference."""
    index = torch.arange(cells, dtype=torch.float64)
    if wall == "zero-on-face":
        positions = numbers = index[1:]
    else:
        positions, numbers = index + 0.5, index + (wall == "zero")
    angle = torch.outer(positions, numbers) * (math.pi / cells)
    vectors = angle.cos() if wall == "no-flux" else angle.sin()
    return vectors / vectors.norm(dim=0), -((2 / step * torch.sin(numbers * math.pi / (2 * cells))) ** 2)


class WallLaplacian:
    """Functions of the discrete Laplacian on the trailing axes of a field."""

    def __init__(self, cells: Sequence[int], steps: Sequence[float], walls: Sequence[Wall], like: Tensor) -> None:
        vectors, values = zip(*map(wall_modes, cells, steps, walls), strict=True)
        self._from_modes = [matrix.to(like) for matrix in vectors]
        self._to_modes = [matrix.T.contiguous() for matrix in self._from_modes]
        self.eigenvalues = torch.stack(torch.meshgrid(*values, indexing="ij")).sum(dim=0).to(like)

    def to_modes(self, field: Tensor) -> Tensor:
        return along_axes(self._to_modes, field)

    def from_modes(self, modes: Tensor) -> Tensor:
        return along_axes(self._from_modes, modes)

    def apply(self, multiplier: Tensor, field: Tensor) -> Tensor:
        return self.from_modes(self.to_modes(field).mul_(multiplier))


def along_axes(matrices: Sequence[Tensor], field: Tensor) -> Tensor:
    """Each square matrix applied along one of the trailing axes."""
    shape = field.shape
    fast = onednn.pays_off(field, field.numel() * shape[-1])
    field = onednn.linear(field, matrices[-1]) if fast else field @ matrices[-1].T
    for axis, matrix in enumerate(matrices[:-1], len(shape) - len(matrices)):
        columns = field.reshape(-1, shape[axis], math.prod(shape[axis + 1 :]))
        if onednn.pays_off(field, columns[0].numel() * len(matrix)):
            field = torch.stack([onednn.linear(matrix, block.T) for block in columns])
        else:
            field = torch.bmm(matrix.expand(len(columns), -1, -1), columns)
    return field.view(shape)
