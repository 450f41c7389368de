"""Deriving the task from a dataset and the config, and checking other data against it."""

from collections.abc import Iterable, Sequence

import numpy as np

from opforge.config import match_name
from opforge.data.config import DataConfig
from opforge.data.dataset import Dataset
from opforge.data.layouts.layout import even_step
from opforge.data.periodicity import detect_periodic
from opforge.data.task import Task
from opforge.errors import InputError
from opforge.physics.grid import Grid, format_shape


def derive_task(dataset: Dataset, config: DataConfig) -> Task:
    def pick(key: str, default: Iterable[str]) -> dict[str, int]:
        names = default if getattr(config, key) is None else getattr(config, key)
        try:
            matched = [match_name(name, dataset.fields, "field") for name in names]
        except InputError as error:
            raise InputError(f"data.{key}: {error}") from None
        return {name: dataset.fields[name].channels for name in matched}

    static = [name for name, field in dataset.fields.items() if field.frames is None]
    state = pick("state", [] if config.targets else [name for name in dataset.fields if name not in static])
    targets = pick("targets", () if state else dataset.targets)
    inputs = pick("inputs", [name for name in dataset.inputs or static if name not in targets])
    _check_roles(dataset, state, inputs, targets)
    if config.history and not state:
        raise InputError(f"data.history is set, but {dataset.uri} has no evolving field.")
    used = [*state, *inputs, *targets]
    return Task(
        grid=_grid(dataset, used, config.periodic),
        state=state,
        inputs=inputs,
        targets=targets,
        params=_params(dataset, config.params),
        history=(config.history or 1) if state else 0,
        time_step=time_step(dataset) if state else None,
        units={name: str(units) for name in used if (units := dataset.fields[name].units)},
    )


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


def _grid(dataset: Dataset, fields: Sequence[str], periodic: tuple[bool, ...] | None) -> Grid:
    grid = dataset.domain
    if grid is None:
        raise InputError(f"{dataset.uri} is a point cloud. Training needs data on a grid.")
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


def time_step(dataset: Dataset) -> float:
    assert dataset.times is not None
    if len(dataset.times) < 2:
        raise InputError(f"{dataset.uri} has a single frame, so there is no step to learn.")
    step = even_step(dataset.times)
    if step is None or step < 0:
        raise InputError(f"{dataset.uri} has uneven or falling times, and an Operator learns one fixed step.")
    return step


def check_fits(dataset: Dataset, task: Task, fields: dict[str, int]) -> Dataset:
    """Refuse data that lacks `fields` or the task's parameters, dimensions or time step."""
    for name, channels in fields.items():
        field = dataset.fields.get(name)
        if field is None or field.channels != channels or (field.frames is not None) != (name in task.state):
            has = ", ".join(f"{key} ({value.channels})" for key, value in dataset.fields.items())
            kind = "an evolving" if name in task.state else "a static"
            raise InputError(f"{dataset.uri} needs {kind} field '{name}' with {channels} channel(s); it has {has}.")
    if missing := [name for name in task.params if name not in dataset.params]:
        raise InputError(f"{dataset.uri} lacks the parameter '{missing[0]}'.")
    if dataset.grid is None or len(dataset.grid) != len(task.grid.axes):
        raise InputError(f"{dataset.uri} is not on a {len(task.grid.axes)}D grid, as the training data is.")
    if (
        task.time_step
        and (dataset.frames or 0) > 1
        and not np.isclose(time_step(dataset), task.time_step, rtol=0.01, atol=0)
    ):
        raise InputError(f"{dataset.uri} has the time step {time_step(dataset):g}, not {task.time_step:g}.")
    return dataset
