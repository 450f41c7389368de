"""Linear interpolation, one axis at a time."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from opforge.physics.grid import Grid


def resample_axis(
    values: Tensor, axis: int, source: NDArray[np.float64], target: NDArray[np.float64], period: float | None = None
) -> Tensor:
    """From rising `source` coordinates to `target` ones. Beyond its ends an axis wraps, or else stays constant."""
    if np.array_equal(source, target):
        return values
    count = len(source)
    if period is not None:
        source, target = np.append(source, source[0] + period), source[0] + (target - source[0]) % period
    position = torch.from_numpy(np.interp(target, source, np.arange(len(source)))).to(values.device)
    below, above = (values.index_select(axis, index.long() % count) for index in (position.floor(), position.ceil()))
    weight = position.frac().to(values.dtype)
    return below.lerp(above, weight.view(-1, *[1] * (values.ndim - 1 - axis % values.ndim)))


def resample_grid(values: Tensor, source: Grid, target: Grid) -> Tensor:
    """`values` is (..., *grid, channel)."""
    for axis, (old, new) in enumerate(zip(source.axes, target.axes, strict=True), -1 - len(source.axes)):
        values = resample_axis(values, axis, old.coordinates(), new.coordinates(), old.length if old.periodic else None)
    return values
