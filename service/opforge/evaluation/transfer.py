"""Data from elsewhere, such as measurements, made to fit a model."""

import dataclasses

import numpy as np
import torch

from opforge.config import Names, match_name
from opforge.data.dataset import Dataset, Field, Values
from opforge.data.opening import open_dataset
from opforge.data.options import ReadOptions
from opforge.data.roles import conform
from opforge.data.task import Task
from opforge.errors import InputError
from opforge.physics.grid import AXIS_NAMES, Grid
from opforge.physics.resampling import resample_grid


class Transfer(ReadOptions):
    """Its box is stretched over the model's, and each of its frames counts as one of the model's steps."""

    uri: str
    rename: dict[str, str] = {}  # noqa: RUF012
    """From the data's field names to the model's."""
    order: Names | None = None
    """The data's axes in the model's order, such as [x, z, y]. Vector components follow."""
    scale: dict[str, float] = {}  # noqa: RUF012
    """Factors that convert units, by the model's field names."""
    params: dict[str, float] = {}  # noqa: RUF012
    """Values for parameters that the data lacks; by default, their means in training."""


def open_transfer(transfer: Transfer, task: Task, means: list[float]) -> Dataset:
    """`means` are those of the parameters in training."""
    dataset = open_dataset(transfer.uri, **transfer.reading())
    dims = len(task.grid.axes)
    if dataset.locations is not None:
        return conform(dataset, task)
    if dataset.grid is None or len(dataset.grid) != dims:
        raise InputError(f"{transfer.uri} is not on a {dims}D grid, as the model is.")
    order = [
        AXIS_NAMES.index(match_name(name, AXIS_NAMES[:dims], "axis")) for name in transfer.order or AXIS_NAMES[:dims]
    ]
    if sorted(order) != list(range(dims)):
        raise InputError(f"order must name each of the {dims} axes once.")
    source: Grid = task.grid.resized([dataset.grid[axis] for axis in order])
    names = {match_name(old, dataset.fields, "field"): new for old, new in transfer.rename.items()}
    factors = {
        match_name(name, task.given | task.predicted, "field"): factor for name, factor in transfer.scale.items()
    }

    def fitted(name: str, field: Field) -> Field:
        def convert(values: Values) -> Values:
            turned = torch.from_numpy(values).permute(0, 1, *(2 + axis for axis in order), -1)
            turned = turned[..., order] if field.channels == dims else turned
            return (resample_grid(turned, source, task.grid) * factors.get(name, 1)).contiguous().numpy()

        return field.mapped(convert, space=task.grid.shape)

    given = {match_name(name, task.params, "parameter"): value for name, value in transfer.params.items()}
    params = dict(zip(task.params, means, strict=True)) | dict(dataset.params) | given
    return conform(
        dataclasses.replace(
            dataset,
            fields={
                names.get(name, name): fitted(names.get(name, name), field) for name, field in dataset.fields.items()
            },
            domain=task.grid,
            times=None
            if dataset.frames is None
            else np.linspace(0, (dataset.frames - 1) * (task.time_step or 1), dataset.frames),
            params={name: np.broadcast_to(values, dataset.samples) for name, values in params.items()},
        ),
        task,
    )
