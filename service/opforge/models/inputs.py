"""Checking the arrays that a caller hands to an Operator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from opforge.config import match_name
from opforge.data.dataset import Values
from opforge.data.gridding import gridding_of
from opforge.data.task import Task
from opforge.errors import InputError

Inputs = ArrayLike | Mapping[str, ArrayLike]
Params = Mapping[str, ArrayLike] | None
MAX_POINTS = 2_000_000


@dataclass(frozen=True)
class Query:
    """Inputs that fit a task, as float32 tensors with all their axes."""

    fields: dict[str, Tensor]
    params: dict[str, Tensor]
    batch: int
    grid: tuple[int, ...]
    points: Values | None = None
    """(1 or batch, point, axis). With them, the fields are at these points too."""

    @classmethod
    def joined(cls, queries: Sequence["Query"]) -> "Query":
        """Queries on one grid, as one batch."""
        first = queries[0]
        if len(queries) == 1:
            return first
        fields = {name: torch.cat([query.fields[name] for query in queries]) for name in first.fields}
        params = {name: torch.cat([query.params[name] for query in queries]) for name in first.params}
        return cls(fields, params, sum(query.batch for query in queries), first.grid)

    def packed(self, task: Task, rows: slice) -> Tensor:
        fields = {name: values[rows] for name, values in self.fields.items()}
        if self.points is not None:
            griddings = [gridding_of(self.points[row % len(self.points)], task.grid) for row in range(self.batch)[rows]]
            gridded = {
                name: [gridding.to_grid(row) for gridding, row in zip(griddings, values.numpy(), strict=True)]
                for name, values in fields.items()
            }
            gridded[str(task.mask)] = [gridding.mask for gridding in griddings]
            fields = {name: torch.from_numpy(np.stack(samples)) for name, samples in gridded.items()}
        return task.pack(fields, {name: values[rows] for name, values in self.params.items()})

    def located(self, task: Task, rows: slice, frames: Values) -> Values:
        """Predictions for these rows, moved from the grid to the points if there are any."""
        if self.points is None:
            return frames
        clouds = (self.points[row % len(self.points)] for row in range(self.batch)[rows])
        return np.stack(
            [gridding_of(cloud, task.grid).to_points(row) for cloud, row in zip(clouds, frames, strict=True)]
        )


def check_inputs(task: Task, inputs: Inputs, params: Params = None, points: ArrayLike | None = None) -> Query:
    clouds = None if points is None else _check_points(task, points)
    wanted = task.given if clouds is None else task.given_at_points
    space = [axis.name for axis in task.grid.axes] if clouds is None else ["point"]
    try:
        fields = _split(task, inputs, wanted, space)
    except InputError as error:
        raise InputError(
            f"{error}{' For a point cloud, pass its points.' * (task.from_points and clouds is None)}"
        ) from None
    sizes = {(len(values), tuple(values.shape[-1 - len(space) : -1])) for values in fields.values()}
    if len(sizes) > 1:
        shapes = ", ".join(f"{name} is {tuple(values.shape)}" for name, values in fields.items())
        raise InputError(f"The inputs must share their batch size and grid, but {shapes}.")
    if clouds is None:
        batch, grid = sizes.pop()
    else:
        (batch, (count,)), grid = sizes.pop() if sizes else (len(clouds), clouds.shape[1:2]), task.grid.shape
        if len(clouds) not in (1, batch) or clouds.shape[1] != count:
            raise InputError(f"The points have the shape {clouds.shape}, but the fields have {batch} × {count} values.")
    return Query(
        _finite(fields, task.mask if clouds is None else None),
        _check_params(task, params or {}, batch),
        batch,
        grid,
        clouds,
    )


def _split(task: Task, inputs: Inputs, wanted: Mapping[str, int], space: list[str]) -> dict[str, Tensor]:
    if isinstance(inputs, Mapping):
        given = {match_name(str(name), wanted, "input field"): values for name, values in inputs.items()}
        if given.keys() != wanted.keys() or len(given) != len(inputs):
            raise InputError(f"Expected one array for each of {', '.join(wanted)}; got {', '.join(inputs) or 'none'}.")
        return {name: _shaped(task, name, given[name], space, wanted[name], name in task.state) for name in wanted}
    if task.state and len(wanted) > len(task.state):
        raise InputError(f"This model takes evolving and static fields, so name each: {', '.join(wanted)}.")
    stacked = _shaped(task, " + ".join(wanted), inputs, space, sum(wanted.values()), bool(task.state))
    return dict(zip(wanted, stacked.split(list(wanted.values()), dim=-1), strict=True))


def _shaped(task: Task, name: str, array: ArrayLike, space: list[str], channels: int, evolves: bool) -> Tensor:
    values = original = _as_tensor(name, array)
    lead = 2 if evolves else 1
    # No grid axis has length 1, so a left-out axis of that length cannot be mistaken.
    if evolves and task.history == 1 and values.ndim > 1 and values.shape[1] != 1:
        values = values[:, None]
    if channels == 1 and values.ndim == lead + len(space):
        values = values[..., None]
    if (
        values.ndim != lead + len(space) + 1
        or values.shape[-1] != channels
        or min(values.shape[lead:-1]) < 2
        or (evolves and values.shape[1] != task.history)
        or len(values) == 0
    ):
        frames = [task.history] * evolves
        expected = ", ".join(map(str, ["batch", *frames, *space, channels]))
        example = f", such as {(1, *frames, *task.grid.shape, channels)}" * (space != ["point"])
        raise InputError(f"'{name}' has the shape {tuple(original.shape)}; expected ({expected}){example}.")
    return values


def _as_tensor(name: str, array: ArrayLike) -> Tensor:
    """Float32 values from an array of any real type, byte order and memory order."""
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
    if isinstance(array, np.ma.MaskedArray):
        values[np.ma.getmaskarray(array)] = np.nan
    return torch.from_numpy(values)


def masked(fields: dict[str, Tensor], mask: str | None) -> dict[str, Tensor]:
    """As in training, values outside a mask do not matter."""
    if mask is None:
        return fields
    inside = fields[mask] > 0
    return {
        name: values.where(inside[:, None] if values.ndim > inside.ndim else inside, 0)
        for name, values in fields.items()
    } | {mask: inside.float()}


def _finite(arrays: dict[str, Tensor], mask: str | None = None) -> dict[str, Tensor]:
    arrays = masked(arrays, mask)
    for name, values in arrays.items():
        if not np.isfinite(values.numpy()).all():
            raise InputError(f"'{name}' holds a NaN, a missing value or an infinite one (or one beyond float32).")
    return arrays


def _check_points(task: Task, points: ArrayLike) -> Values:
    if not task.from_points:
        raise InputError("This model was trained on a grid, so it takes no points.")
    clouds, dims = _finite({"points": _as_tensor("points", points)})["points"].numpy(), len(task.grid.axes)
    clouds = np.asarray(clouds if isinstance(points, Tensor) else points, np.float64)  # see `field_of`
    if clouds.ndim not in (2, 3) or clouds.shape[-1] != dims or not clouds.size:
        raise InputError(
            f"The points have the shape {clouds.shape}; expected (point, {dims}) or (batch, point, {dims})."
        )
    if clouds.shape[-2] > MAX_POINTS:
        raise InputError(f"{clouds.shape[-2]:,} points is above the limit of {MAX_POINTS:,}.")
    return clouds.reshape(-1, *clouds.shape[-2:])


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
        values = _as_tensor(name, value).flatten()
        if len(values) not in (1, batch):
            raise InputError(f"The parameter '{name}' needs one value or {batch}, not {len(values)}.")
        checked[name] = values.expand(batch)
    if missing := [name for name in task.params if name not in checked]:
        raise InputError(f"This model also needs the parameter(s) {', '.join(missing)}.")
    return _finite(checked)
