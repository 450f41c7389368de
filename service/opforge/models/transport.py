"""A semi-Lagrangian step. It moves detail far and keeps it sharp, which a few Fourier modes cannot."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import grid_sample


def displaced(field: Tensor, displacement: Tensor, periodic: Sequence[bool]) -> Tensor:
    """A (batch, *grid, channel) field at x + displacement, in fractions of each axis. It is constant beyond a wall."""
    shape, coordinates = field.shape, []
    for axis, wraps in enumerate(periodic, 1):
        size = shape[axis]
        index = torch.arange(size, device=field.device, dtype=field.dtype).view(size, *[1] * (len(periodic) - axis))
        position = index + size * displacement[..., axis - 1]
        if wraps:
            field, position = torch.cat([field, field.narrow(axis, 0, 1)], axis), position % size
        coordinates.append(position * (2 / (field.shape[axis] - 1)) - 1)
    if len(periodic) == 1:  # grid_sample has no line, so it gets a plane of one row
        field, coordinates = field[:, None], [torch.zeros_like(coordinates[0][:, None]), coordinates[0][:, None]]
    # Its backward pass reads out of bounds at a NaN.
    points = torch.stack(coordinates[::-1], dim=-1).nan_to_num(0)
    sampled = grid_sample(field.movedim(-1, 1), points, "bilinear", "border", True)
    return sampled.movedim(1, -1).reshape(shape)
