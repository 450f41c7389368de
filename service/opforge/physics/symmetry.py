"""Maps that turn one solution of an equation into another."""

from collections.abc import Mapping

import torch
from torch import Tensor

from opforge.config import Config
from opforge.physics.grid import AXIS_NAMES


class Symmetry(Config):
    """The steps apply in the order of the keys. Axes are counted from 0."""

    name: str
    reflect: int | None = None
    swap: tuple[int, int] | None = None
    half_turn: int | None = None
    """A periodic axis that is shifted by half its length."""
    shift: tuple[int, ...] = ()
    """A direction in which any whole number of cells may be shifted."""
    vectors: tuple[str, ...] = ()
    """Fields whose channels are components along the axes."""
    negated: tuple[str, ...] = ()
    """Fields and parameters that change sign."""
    exchanged: tuple[str, str] | None = None
    """Parameters that trade places."""

    def fits(self, shape: tuple[int, ...]) -> bool:
        coupled = self.swap or [axis for axis, step in enumerate(self.shift) if step]
        even = self.half_turn is None or shape[self.half_turn] % 2 == 0
        return even and len({shape[axis] for axis in coupled}) <= 1

    def on_field(self, name: str, values: Tensor, dims: int, cells: int = 0) -> Tensor:
        """`values` is (..., *grid, channel); `cells` is the length of the shift."""
        first = values.ndim - 1 - dims
        if self.reflect is not None:
            values = values.flip(first + self.reflect)
            if name in self.vectors:
                values[..., self.reflect] *= -1
        if self.swap is not None:
            one, other = self.swap
            values = values.transpose(first + one, first + other)
            if name in self.vectors:
                order = [{one: other, other: one}.get(axis, axis) for axis in range(dims)]
                values = torch.stack([values[..., axis] for axis in order], dim=-1)
        if self.half_turn is not None:
            values = values.roll(values.shape[first + self.half_turn] // 2, first + self.half_turn)
        if self.shift:
            values = torch.roll(values, [cells * step for step in self.shift], list(range(first, first + dims)))
        return -values if name in self.negated else values

    def on_params(self, params: Mapping[str, Tensor]) -> dict[str, Tensor]:
        mapped = {name: -values if name in self.negated else values for name, values in params.items()}
        if self.exchanged and set(self.exchanged) <= mapped.keys():
            one, other = self.exchanged
            mapped[one], mapped[other] = mapped[other], mapped[one]
        return mapped


def square_symmetries(vectors: tuple[str, ...] = ()) -> list[Symmetry]:
    """The reflections in x and y and the exchange of the two, which generate all eight."""
    reflections = [Symmetry(name=f"reflect-{AXIS_NAMES[axis]}", reflect=axis, vectors=vectors) for axis in (0, 1)]
    return [*reflections, Symmetry(name="swap-xy", swap=(0, 1), vectors=vectors)]
