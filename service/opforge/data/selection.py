"""The part of a dataset that the options ask for."""

import dataclasses

from opforge.config import match_name
from opforge.data.dataset import Dataset, Field, Values
from opforge.data.options import ReadOptions
from opforge.data.spacing import resampled_in_time
from opforge.errors import InputError


def select(dataset: Dataset, options: ReadOptions) -> Dataset:
    if options.fields:
        names = [match_name(name, dataset.fields, "field") for name in options.fields]
        dataset = dataclasses.replace(
            dataset,
            fields={name: dataset.fields[name] for name in names},
            inputs=tuple(name for name in dataset.inputs if name in names),
            targets=tuple(name for name in dataset.targets if name in names),
        )
    if dataset.frames:
        dataset = with_frames(dataset, range(dataset.frames)[options.first_frame :][: options.frames])
        dataset = resampled_in_time(dataset) if options.resample else dataset
        dataset = with_frames(dataset, range(dataset.frames or 0)[:: options.time_stride])
    return _strided(dataset, options.stride) if max(options.stride) > 1 else dataset


def with_frames(dataset: Dataset, kept: range) -> Dataset:
    assert dataset.times is not None
    if not kept:
        raise InputError(f"data.first_frame is past the last of its {dataset.frames} frames.")

    def thinned(field: Field) -> Field:
        def load(samples: range, frames: range) -> Values:
            return field.load(samples, kept[frames.start : frames.stop : frames.step])

        return dataclasses.replace(field, frames=len(kept), load=load) if field.frames else field

    fields = {name: thinned(field) for name, field in dataset.fields.items()}
    return dataclasses.replace(dataset, fields=fields, times=dataset.times[kept])


def _strided(dataset: Dataset, strides: tuple[int, ...]) -> Dataset:
    grid = dataset.domain
    if grid is None:
        raise InputError("data.stride needs a grid. For points, data.grid sets the resolution.")
    strides *= len(grid.axes) if len(strides) == 1 else 1
    if len(strides) != len(grid.axes):
        raise InputError(f"data.stride has {len(strides)} values, but the grid has {len(grid.axes)} axes.")
    axes = []
    for axis, stride in zip(grid.axes, strides, strict=True):
        if axis.periodic and axis.size % stride:
            raise InputError(
                f"data.stride {stride} does not divide the {axis.size} points of the periodic axis {axis.name}."
            )
        axes.append(axis.replace(size=len(range(0, axis.size, stride)), step=axis.step * stride))
    grid, picks = grid.replace(axes=axes), tuple(slice(None, None, stride) for stride in (1, 1, *strides))
    fields = {
        name: field.mapped(lambda values: values[picks].copy(), space=grid.shape)
        for name, field in dataset.fields.items()
    }
    # A stride leaves more room at one wall than at the other, so mirror images no longer fit.
    return dataclasses.replace(dataset, fields=fields, domain=grid, symmetries=())
