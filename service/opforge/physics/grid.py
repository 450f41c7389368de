"""Evenly spaced grids."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from opforge.config import Config

AXIS_NAMES = ("x", "y", "z")


class Axis(Config):
    name: str
    size: int
    start: float
    """The coordinate of the first point."""
    step: float
    periodic: bool | None = None
    """None where a file does not say."""
    assumed: bool = False
    """The data has no coordinates for it, so it is taken to span 0 to 1."""

    @property
    def length(self) -> float:
        return self.size * self.step

    def coordinates(self) -> NDArray[np.float64]:
        return self.start + self.step * np.arange(self.size)

    def resized(self, size: int) -> Self:
        """The same extent with another point count: one period, or cell centres between the same walls."""
        step = self.length / size
        start = self.start if self.periodic else self.start + (step - self.step) / 2
        return self.replace(size=size, step=step, start=start)


class Grid(Config):
    axes: tuple[Axis, ...]

    @classmethod
    def box(
        cls,
        shape: Sequence[int],
        lengths: Sequence[float] | None = None,
        origin: float = 0.0,
        periodic: bool | None = None,
    ) -> Self:
        """A periodic grid that starts at the origin, or else the cell centres of a box that does."""
        axes = []
        for name, size, length in zip(AXIS_NAMES, shape, lengths or [1.0] * len(shape), strict=False):
            step = length / size
            start = origin if periodic else origin + step / 2
            axes.append(Axis(name=name, size=size, start=start, step=step, periodic=periodic))
        return cls(axes=tuple(axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def periodic(self) -> tuple[bool, ...]:
        return tuple(bool(axis.periodic) for axis in self.axes)

    def resized(self, shape: Sequence[int]) -> Self:
        return self.replace(axes=[axis.resized(size) for axis, size in zip(self.axes, shape, strict=True)])

    def matches(self, other: "Grid") -> bool:
        """Whether the points are the same, to a hundredth of a cell."""
        return self.shape == other.shape and all(
            np.allclose(ours.coordinates(), theirs.coordinates(), rtol=0, atol=ours.step / 100)
            for ours, theirs in zip(self.axes, other.axes, strict=True)
        )

    def mesh(self) -> tuple[NDArray[np.float64], ...]:
        return tuple(np.meshgrid(*(axis.coordinates() for axis in self.axes), indexing="ij"))


def format_shape(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))
