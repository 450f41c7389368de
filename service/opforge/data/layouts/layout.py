"""A reader's account of a file, and the checks that make a Dataset of it."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opforge.data.dataset import Dataset, Field
from opforge.data.options import ReadOptions
from opforge.data.spacing import even_step, resampled_in_space
from opforge.errors import InputError
from opforge.physics.grid import Grid, format_shape

Size = TypeVar("Size")
Coordinates = dict[int, tuple[str, NDArray[np.float64]]]
"""The name and values of the grid axes that have them, by position."""


@dataclass
class Layout:
    name: str
    fields: dict[str, Field]
    coordinates: Coordinates = dataclasses.field(default_factory=dict)
    locations: Field | None = None
    times: NDArray[np.float64] | None = None
    periodic: tuple[bool, ...] | None = None
    params: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    labels: tuple[str, ...] = ()
    units: Mapping[str, str] = dataclasses.field(default_factory=dict)
    unread: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()

    def assemble(self, options: ReadOptions) -> Dataset:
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
            params={name: _per_sample(name, values, samples) for name, values in self.params.items()},
            timed=self.times is not None,
            units=self.units,
            unread=self.unread,
            labels=self.labels,
            inputs=self.inputs,
            targets=self.targets,
        )
        if self.locations is None:
            return self._on_grid(dataset, space, options.resample)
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
            raise InputError(
                f"There are {len(self.times)} times for {frames} frames. Set data.axes to say which axis is which."
            )
        return self.times

    def _on_grid(self, dataset: Dataset, shape: tuple[int, ...], resample: bool) -> Dataset:
        periodic = self.periodic or (None,) * len(shape)
        axes = [
            Grid.box(shape, periodic=wraps).axes[position].replace(assumed=True)
            for position, wraps in enumerate(periodic)
        ]
        fields = self.fields
        for position, (name, values) in self.coordinates.items():
            if len(values) != shape[position]:
                raise InputError(f"'{name}' has {len(values)} values for an axis of {shape[position]} points.")
            if len(values) < 2:
                continue
            if values[0] > values[-1]:
                values, fields = values[::-1], {key: _flipped(field, position) for key, field in fields.items()}
            if not (np.diff(values) > 0).all():
                raise InputError(f"The coordinate '{name}' must rise or fall throughout.")
            if even_step(values) is None:
                if not resample:
                    raise InputError(
                        f"The coordinate '{name}' is unevenly spaced. Set data.resample=true to interpolate to an "
                        "even grid, which the Operator will then take and return."
                    )
                fields = {key: resampled_in_space(field, position, values) for key, field in fields.items()}
            step = (values[-1] - values[0]) / (len(values) - 1)
            axes[position] = axes[position].replace(name=name, start=values[0], step=step, assumed=False)
        return dataclasses.replace(dataset, fields=fields, domain=Grid(axes=tuple(axes)))


def _flipped(field: Field, position: int) -> Field:
    return field.mapped(lambda values: np.flip(values, 2 + position).copy())


def _per_sample(name: str, values: ArrayLike, samples: int) -> NDArray[np.float64]:
    flat = np.asarray(values, np.float64).ravel()
    if len(flat) not in (1, samples):
        raise InputError(f"The parameter '{name}' has {len(flat)} values for {samples} samples.")
    return np.broadcast_to(flat, samples)
