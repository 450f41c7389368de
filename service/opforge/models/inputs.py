"""Checking the arrays that a caller hands to an Operator."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from opforge.config import match_name
from opforge.data.task import Task
from opforge.errors import InputError

Inputs = ArrayLike | Mapping[str, ArrayLike]
Params = Mapping[str, ArrayLike] | None


@dataclass(frozen=True)
class Query:
    """Inputs that fit a task, as float32 tensors with all their axes."""

    fields: dict[str, Tensor]
    params: dict[str, Tensor]
    batch: int
    grid: tuple[int, ...]


def check_inputs(task: Task, inputs: Inputs, params: Params) -> Query:
    fields = _by_name(task, inputs) if isinstance(inputs, Mapping) else _from_one_array(task, inputs)
    dims = len(task.grid.axes)
    sizes = {(len(values), tuple(values.shape[-1 - dims : -1])) for values in fields.values()}
    if len(sizes) > 1:
        shapes = ", ".join(f"{name} is {tuple(values.shape)}" for name, values in fields.items())
        raise InputError(f"The inputs must share their batch size and grid, but {shapes}.")
    batch, grid = sizes.pop()
    return Query(fields, _check_params(task, params or {}, batch), batch, grid)


def _by_name(task: Task, inputs: Mapping[str, ArrayLike]) -> dict[str, Tensor]:
    given = {match_name(str(name), task.given, "input field"): values for name, values in inputs.items()}
    if given.keys() != task.given.keys() or len(given) != len(inputs):
        raise InputError(f"Expected one array for each of {', '.join(task.given)}; got {', '.join(inputs) or 'none'}.")
    return {
        name: _shaped(task, name, given[name], channels, evolves=name in task.state)
        for name, channels in task.given.items()
    }


def _from_one_array(task: Task, inputs: ArrayLike) -> dict[str, Tensor]:
    if task.state and task.inputs:
        raise InputError(f"This model takes evolving and static fields, so name each: {', '.join(task.given)}.")
    channels = list(task.given.values())
    stacked = _shaped(task, " + ".join(task.given), inputs, sum(channels), evolves=bool(task.state))
    return dict(zip(task.given, stacked.split(channels, dim=-1), strict=True))


def _shaped(task: Task, name: str, array: ArrayLike, channels: int, evolves: bool) -> Tensor:
    values = original = as_tensor(name, array)
    lead = 2 if evolves else 1
    dims = len(task.grid.axes)
    # No grid axis has length 1, so a left-out axis of that length cannot be mistaken.
    if evolves and task.history == 1 and values.ndim > 1 and values.shape[1] != 1:
        values = values[:, None]
    if channels == 1 and values.ndim == lead + dims:
        values = values[..., None]
    if (
        values.ndim != lead + dims + 1
        or values.shape[-1] != channels
        or min(values.shape[lead:-1]) < 2
        or (evolves and values.shape[1] != task.history)
        or len(values) == 0
    ):
        frames = [str(task.history)] * evolves
        expected = ", ".join(["batch", *frames, *(axis.name for axis in task.grid.axes), str(channels)])
        example = (1, *[task.history] * evolves, *task.grid.shape, channels)
        raise InputError(f"'{name}' has the shape {tuple(original.shape)}; expected ({expected}), such as {example}.")
    return values


def as_tensor(name: str, array: ArrayLike) -> Tensor:
    """Finite float32 values from an array of any real type, byte order and memory order."""
    if isinstance(array, Tensor) and not array.is_complex():
        array = array.detach().float().cpu()
    try:
        values = np.asarray(array)
    except ValueError:
        raise InputError(f"'{name}' is not a rectangular array of numbers.") from None
    if values.dtype.kind not in "biuf":
        raise InputError(f"'{name}' must hold real numbers, not {values.dtype.name}.")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, order="C")
    if np.ma.is_masked(array) or not np.isfinite(values).all():
        raise InputError(f"'{name}' holds a NaN, a missing value or an infinite one (or one beyond float32).")
    return torch.from_numpy(values)


def read_number(name: str, text: str) -> int | float:
    """A parameter, or `steps`, as typed on a command line or in a URL."""
    try:
        return int(text) if name == "steps" else float(text)
    except ValueError:
        raise InputError(f"'{name}' must be a {'whole ' * (name == 'steps')}number, not {text!r:.40}.") from None


def _check_params(task: Task, params: Mapping[str, ArrayLike], batch: int) -> dict[str, Tensor]:
    checked = {}
    for key, value in params.items():
        name = match_name(str(key), task.params, "parameter")
        values = as_tensor(name, value).flatten()
        if len(values) not in (1, batch):
            raise InputError(f"The parameter '{name}' needs one value or {batch}, not {len(values)}.")
        checked[name] = values.expand(batch)
    if missing := [name for name in task.params if name not in checked]:
        raise InputError(f"This model also needs the parameter(s) {', '.join(missing)}.")
    return checked
