"""A reader's account of a file, and the checks that make a Dataset of it."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opforge.data.dataset import Dataset, Field
from opforge.errors import InputError
from opforge.physics.grid import Grid, format_shape

Size = TypeVar("Size")
# Of one step: loose enough for coordinates that were stored in float32 or printed with few digits.
_EVEN_TOLERANCE = 0.01


@dataclass
class Layout:
    name: str
    fields: dict[str, Field]
    coordinates: dict[int, tuple[str, NDArray[np.float64]]] = dataclasses.field(default_factory=dict)
    """The name and values of the grid axes that have them, by position."""
    locations: Field | None = None
    times: NDArray[np.float64] | None = None
    periodic: tuple[bool, ...] | None = None
    params: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    inputs: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()

    def assemble(self) -> Dataset:
        samples = self._common("sample counts", lambda field: field.samples) or 1
        frames = self._common("frame counts", lambda field: field.frames)
        space = self._common("grids", lambda field: field.space, format_shape)
        assert space is not None
        dataset = Dataset(
            layout=self.name,
            samples=samples,
            fields=self.fields,
            locations=self.locations,
            times=self._times(frames),
            params={
                name: np.broadcast_to(np.asarray(values, np.float64).ravel(), samples)
                for name, values in self.params.items()
            },
            inputs=self.inputs,
            targets=self.targets,
        )
        if self.locations is None:
            return self._on_grid(dataset, space)
        if self.locations.space != space or self.locations.samples not in (None, samples):
            raise InputError(f"The coordinates do not match the fields' {samples} samples of {space[0]} points.")
        return dataset

    def _common(
        self, what: str, size_of: Callable[[Field], Size | None], show: Callable[[Any], str] = str
    ) -> Size | None:
        sizes = {name: size for name, field in self.fields.items() if (size := size_of(field)) is not None}
        if len(set(sizes.values())) > 1:
            listed = ", ".join(f"{name} has {show(size)}" for name, size in sizes.items())
            raise InputError(f"The fields' {what} do not match: {listed}.")
        return next(iter(sizes.values()), None)

    def _times(self, frames: int | None) -> NDArray[np.float64] | None:
        if frames is None:
            return None
        if self.times is None:
            return np.arange(frames, dtype=np.float64)
        if len(self.times) != frames:
            raise InputError(f"There are {len(self.times)} times for {frames} frames.")
        return self.times

    def _on_grid(self, dataset: Dataset, shape: tuple[int, ...]) -> Dataset:
        axes = list(Grid.box(shape).axes)
        for position, wraps in enumerate(self.periodic or ()):
            axes[position] = Grid.box(shape, periodic=wraps).axes[position]
        descending = []
        for position, (name, values) in self.coordinates.items():
            if len(values) != shape[position]:
                raise InputError(f"'{name}' has {len(values)} values for an axis of {shape[position]} points.")
            if len(values) > 1:
                step = even_step(values)
                if step is None:
                    raise InputError(f"The coordinate '{name}' is unevenly spaced. Resample it to an even grid.")
                descending += [2 + position] * (step < 0)
                axes[position] = axes[position].replace(name=name, start=values.min(), step=abs(step))
        fields = dataset.fields
        if descending:
            fields = {
                name: field.mapped(lambda values: np.flip(values, tuple(descending)).copy())
                for name, field in fields.items()
            }
        return dataclasses.replace(dataset, fields=fields, domain=Grid(axes=tuple(axes)))


def even_step(values: NDArray[np.float64]) -> float | None:
    """The spacing of two or more values, or None if it is uneven."""
    step = float(values[-1] - values[0]) / (len(values) - 1)
    drift = np.abs(values - values[0] - step * np.arange(len(values))).max()
    return step if step != 0 and drift <= _EVEN_TOLERANCE * abs(step) else None
