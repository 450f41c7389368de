"""Deriving the task from a dataset and the config, and fitting other data to it."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from opforge.config import fold, match_name
from opforge.data.config import DataConfig
from opforge.data.dataset import Dataset, Field, Values
from opforge.data.gridding import MASK, grid_around, on_grid
from opforge.data.periodicity import detect_periodic
from opforge.data.selection import with_frames
from opforge.data.spacing import time_step
from opforge.data.task import Task
from opforge.errors import InputError
from opforge.physics.grid import Grid, format_shape

_DEFAULT_HISTORY = 4


def derive_task(dataset: Dataset, config: DataConfig) -> tuple[Task, Dataset]:
    """The task, and the dataset as that task reads it: on a grid, and zero outside any mask."""
    from_points = dataset.locations is not None
    if from_points:
        dataset = on_grid(dataset, grid_around(dataset, config.grid))
    elif config.grid:
        raise InputError(f"data.grid is for point clouds, and {dataset.uri} is on a grid. Use data.stride.")

    def pick(key: str, names: Iterable[str]) -> dict[str, int]:
        try:
            matched = [match_name(name, dataset.fields, "field") for name in names]
        except InputError as error:
            raise InputError(f"data.{key}: {error}") from None
        return {name: dataset.fields[name].channels for name in matched}

    static = [name for name, field in dataset.fields.items() if field.frames is None]
    evolving = [] if config.targets else [name for name in dataset.fields if name not in static]
    mask = next(iter(pick("mask", [MASK] if from_points else filter(None, [config.mask]))), None)
    state = pick("state", evolving if config.state is None else config.state)
    targets = pick("targets", config.targets or (() if state else dataset.targets))
    unused = [name for name in dataset.inputs or static if name not in targets]
    inputs = pick("inputs", unused if config.inputs is None else config.inputs) | pick("mask", filter(None, [mask]))
    _check_roles(dataset, state, inputs, targets)
    if config.history and not state:
        raise InputError(f"data.history is set, but {dataset.uri} has no evolving field.")
    dataset = _masked(dataset, mask)
    used = [*state, *inputs, *targets]
    task = Task(
        grid=_grid(dataset, used, config.periodic),
        state=state,
        inputs=inputs,
        targets=targets,
        params=_params(dataset, config.params),
        history=(config.history or int(np.clip((dataset.frames or 0) // 4, 1, _DEFAULT_HISTORY))) if state else 0,
        time_step=time_step(dataset) if state and dataset.timed else None,
        time_unit=_time_unit(dataset),
        units={name: str(units) for name in used if (units := dataset.fields[name].units)},
        mask=mask,
        from_points=from_points,
    )
    return task, dataset


def _check_roles(dataset: Dataset, state: Iterable[str], inputs: Iterable[str], targets: Iterable[str]) -> None:
    problem = None
    if state and targets:
        problem = "A task has data.state or data.targets, not both."
    elif not state and not (inputs and targets):
        problem = "It is not clear what to predict from what. Set data.inputs and data.targets."
    elif both := set(inputs) & set(targets):
        problem = f"'{both.pop()}' is both an input and a target."
    elif wrong := [name for name in state if dataset.fields[name].frames is None]:
        problem = f"'{wrong[0]}' does not change in time, so it cannot be in data.state."
    elif wrong := [name for name in (*inputs, *targets) if dataset.fields[name].frames]:
        problem = f"'{wrong[0]}' changes in time, so it belongs in data.state."
    if problem:
        raise InputError(f"{dataset.uri} has the fields {', '.join(dataset.fields)}. {problem}")


def _masked(dataset: Dataset, name: str | None) -> Dataset:
    """Whatever lies outside the mask, missing values included, becomes zero."""
    if name is None:
        return dataset
    mask = dataset.fields[name]
    if mask.channels != 1 or mask.frames:
        raise InputError(f"The mask '{name}' must be a static field with one channel.")

    def inside(field: Field) -> Field:
        def load(samples: range, frames: range) -> Values:
            values = field.load(samples if field.samples else range(1), frames)
            return np.where(mask.read(samples)[:, None] > 0, 1 if field is mask else values, 0).astype(np.float32)

        return dataclasses.replace(field, samples=field.samples or mask.samples, load=load)

    return dataclasses.replace(
        dataset, fields={key: inside(field) for key, field in dataset.fields.items()}, reopen=None
    )


def _grid(dataset: Dataset, fields: Sequence[str], periodic: tuple[bool, ...] | None) -> Grid:
    grid = dataset.domain
    assert grid is not None
    if min(grid.shape) < 2:
        raise InputError(f"{dataset.uri} has a {format_shape(grid.shape)} grid; each axis needs two points.")
    if periodic is None:
        periodic = grid.periodic
        if any(axis.periodic is None for axis in grid.axes):
            periodic = detect_periodic(dataset, fields)
    periodic *= len(grid.axes) if len(periodic) == 1 else 1
    if len(periodic) != len(grid.axes):
        raise InputError(f"data.periodic has {len(periodic)} values, but the grid has {len(grid.axes)} axes.")
    return grid.replace(axes=[axis.replace(periodic=wraps) for axis, wraps in zip(grid.axes, periodic, strict=True)])


def _params(dataset: Dataset, names: Sequence[str] | None) -> tuple[str, ...]:
    if names is not None:
        return tuple(match_name(name, dataset.params, "parameter") for name in names)
    return tuple(name for name, values in dataset.params.items() if name not in dataset.labels and np.ptp(values) != 0)


def conform(dataset: Dataset, task: Task) -> Dataset:
    """Other data, read as the task reads its own."""
    if task.from_points and dataset.locations is not None:
        dataset = on_grid(dataset, task.grid)
    dataset = with_task_fields(dataset, task, task.given | task.predicted)
    if dataset.grid is None or len(dataset.grid) != len(task.grid.axes):
        raise InputError(f"{dataset.uri} is not on a {len(task.grid.axes)}D grid, as the training data is.")
    check_same_extent(dataset, task)
    if missing := [name for name in task.params if name not in dataset.params]:
        raise InputError(f"{dataset.uri} lacks the parameter '{missing[0]}'.")
    if task.state:
        dataset = with_frames(dataset, range(dataset.frames or 0)[:: frames_per_step(dataset, task)])
    return _masked(dataset, task.mask)


def with_task_fields(dataset: Dataset, task: Task, wanted: Mapping[str, int]) -> Dataset:
    """Just the wanted fields, under the task's names. Letter case is ignored, and a lone field needs no name."""
    by_name = {fold(name): field for name, field in dataset.fields.items()} | dict(dataset.fields)
    fields = {}
    for name, channels in wanted.items():
        lone = (
            next(iter(dataset.fields.values()))
            if len(dataset.fields) == len(wanted) == 1 and not by_name.keys() & task.targets.keys()
            else None
        )
        field = by_name.get(name) or by_name.get(fold(name)) or lone
        if field is None or field.channels != channels or (field.frames is not None) != (name in task.state):
            has = ", ".join(f"{key} ({value.channels})" for key, value in dataset.fields.items())
            kind = "an evolving" if name in task.state else "a static"
            raise InputError(f"{dataset.uri} needs {kind} field '{name}' with {channels} channel(s); it has {has}.")
        fields[name] = field
    scalars = {fold(name): values for name, values in dataset.params.items()}
    params = {
        **dataset.params,
        **{name: scalars[fold(name)] for name in task.params if name not in dataset.params and fold(name) in scalars},
    }
    return dataclasses.replace(dataset, fields=fields, params=params, reopen=None)


def check_same_extent(dataset: Dataset, task: Task) -> None:
    """An Operator would stretch any grid over its own domain. Data without coordinates is taken on trust."""
    grid = dataset.domain
    if grid is None:
        return
    for theirs, ours in zip(grid.axes, task.grid.axes, strict=True):
        known = not theirs.assumed and not ours.assumed
        if known and abs(theirs.length - ours.length) > 1.01 * max(theirs.step, ours.step):
            raise InputError(
                f"{dataset.uri} spans {theirs.length:.4g} in {theirs.name}, but the model spans {ours.length:.4g}."
            )


def frames_per_step(dataset: Dataset, task: Task) -> int:
    """Where the data or the model has no times, a frame is a step."""
    if task.time_step is None or not dataset.timed or (dataset.frames or 0) < 2:
        return 1
    step, unit = time_step(dataset), _time_unit(dataset)
    if unit and task.time_unit and unit != task.time_unit:
        raise InputError(f"{dataset.uri} counts time in {unit}, but the model in {task.time_unit}. Convert it.")
    count = round(task.time_step / step)
    if not np.isclose(count * step, task.time_step, rtol=0.01, atol=0):
        raise InputError(
            f"{dataset.uri} has the time step {step:g}, which does not divide the model's {task.time_step:g}."
        )
    return count


def _time_unit(dataset: Dataset) -> str | None:
    return dataset.units.get("frame", "").partition(" since ")[0].strip().lower() or None
