"""Offline inference, from a file to a file."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opforge.config import fold
from opforge.data.dataset import Dataset
from opforge.data.grouping import open_containers
from opforge.data.layouts.generic import AmbiguousLayoutError
from opforge.data.listing import find_files
from opforge.data.opening import open_dataset
from opforge.data.options import ReadOptions
from opforge.data.results import Result, writer_for
from opforge.data.roles import check_same_extent, frames_per_step, with_task_fields
from opforge.data.task import Task
from opforge.errors import InputError
from opforge.models.inputs import Inputs, check_inputs
from opforge.models.operator import finite
from opforge.models.trust import Answer
from opforge.physics.grid import Grid
from opforge.runtime import best_device, keep_freed_memory
from opforge.storage import Uri, absolute, write_atomically
from opforge.workflows.load import load


@dataclass(frozen=True)
class _Question:
    inputs: Inputs
    params: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    points: Any = None
    grid: Grid | None = None
    time: float = 0.0
    units: Mapping[str, str] = dataclasses.field(default_factory=dict)


def predict(
    model: Uri, source: Uri, out: Uri, steps: int | None, params: Mapping[str, Any], options: Mapping[str, Any]
) -> Answer:
    """Write the prediction for every sample of `source`."""
    encode = writer_for(out)
    if absolute(out) in (file.uri for file in find_files(source, 0)):
        raise InputError(f"--out would overwrite the input {out}. Choose another file.")
    keep_freed_memory()
    operator = load(model, str(best_device()))
    task = operator.task
    if steps is not None:
        operator.check_steps(steps)
    try:
        question = _from_dataset(open_dataset(source, **options), task)
    except AmbiguousLayoutError as error:
        if options:
            raise
        question = _from_bare_arrays(source, task, error)
    try:
        stored = {name: values for name, values in question.params.items() if name in task.params}
        query = check_inputs(task, question.inputs, stored | dict(params), question.points)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    answer = finite(operator.compute(query, steps))
    domain = query.points if query.points is not None else question.grid or task.grid.resized(query.grid)
    times = None if steps is None else question.time + (task.time_step or 1) * np.arange(1, steps + 1)
    write_atomically(out, encode(Result(task, domain, answer.values, times, question.units)))
    return answer


def _from_dataset(dataset: Dataset, task: Task) -> _Question:
    """The last frames of each sample."""
    points = dataset.locations and dataset.locations.read(range(dataset.locations.samples or 1))
    if points is None and len(dataset.grid or ()) != len(task.grid.axes):
        raise InputError(f"{dataset.uri} is not on a {len(task.grid.axes)}D grid, as the training data is.")
    wanted = task.given if points is None else task.given_at_points
    dataset = with_task_fields(dataset, task, wanted)
    stride = frames_per_step(dataset, task) if task.history > 1 else 1
    samples, frames = range(dataset.samples), range(dataset.frames or 0)[::-stride][: task.history][::-1]
    inputs = {name: dataset.fields[name].read(samples, frames) for name in wanted}
    grid, time = dataset.domain, 0 if dataset.times is None else dataset.times[-1]
    if grid is not None:
        check_same_extent(dataset, task)
    return _Question(
        inputs,
        dataset.params,
        points,
        None if grid is None or all(axis.assumed for axis in grid.axes) else grid,
        time,
        dataset.units,
    )


def _from_bare_arrays(source: Uri, task: Task, ambiguity: InputError) -> _Question:
    """As `Operator.predict` takes them: the model settles their axes."""
    container, *others = open_containers(find_files(source, ReadOptions().cache)).values()
    arrays = {fold(name): variable for name, variable in container.variables.items() if variable.is_numeric}
    if others:
        raise ambiguity
    if len(arrays) == 1:
        return _Question(next(iter(arrays.values())).values())
    points = arrays["points"].values() if "points" in arrays else None
    wanted = task.given if points is None else task.given_at_points
    if not all(fold(name) in arrays for name in wanted):
        raise InputError(f"The model takes arrays named {', '.join(wanted)}. {ambiguity}")
    inputs, params = (
        {name: arrays[fold(name)].values() for name in names if fold(name) in arrays} for names in (wanted, task.params)
    )
    return _Question(inputs, params, points)
