"""Predictions as files."""

import io
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html import escape
from pathlib import Path, PurePosixPath

import h5netcdf
import numpy as np

from opforge.data.dataset import Values
from opforge.data.gridding import gridding_of
from opforge.data.netcdf import add_grid, add_variable
from opforge.data.task import Task
from opforge.errors import InputError
from opforge.physics.grid import AXIS_NAMES, Grid
from opforge.storage import Uri


@dataclass(frozen=True)
class Result:
    task: Task
    domain: Grid | Values
    """A grid, or (1 or sample, point, axis) coordinates."""
    values: Values
    """(sample, [frame,] *grid or point, channel)"""
    times: np.ndarray | None
    units: Mapping[str, str]
    """Of the coordinates, by role."""


def _npy(result: Result) -> memoryview:
    content = io.BytesIO()
    np.save(content, result.values)
    return content.getbuffer()


def _netcdf(result: Result) -> memoryview:
    task, domain, content = result.task, result.domain, io.BytesIO()
    with h5netcdf.File(content, "w") as file:
        if isinstance(domain, Grid):
            space = add_grid(file, domain, [result.units.get(role) for role in AXIS_NAMES])
        else:
            space = ["point"]
            for name, values in zip(AXIS_NAMES, np.moveaxis(domain, -1, 0), strict=False):
                add_variable(file, name, *((space, values[0]) if len(values) == 1 else (["sample", *space], values)))
        dims = ["sample", *["time"] * (result.times is not None), *space]
        if result.times is not None:
            add_variable(file, "time", ["time"], result.times, result.units.get("frame"))
        for name, values in task.unstack(result.values).items():
            label = name.replace("/", "_")
            label += "_predicted" * (label in file.variables or label in dims)  # a target is often named y
            if values.shape[-1] == 1:
                add_variable(file, label, dims, values[..., 0], task.units.get(name))
            else:
                add_variable(file, label, [*dims, f"{label}_channel"], values, task.units.get(name))
    return content.getbuffer()


def _vtu(result: Result) -> memoryview:
    """One mesh, with an array for each sample and frame. Clouds that differ are joined, told apart by `sample`."""
    import meshio

    if isinstance(result.domain, Grid):
        raise InputError(".vtu is for point clouds. ParaView opens a grid from a .nc file.")
    clouds, values = result.domain, result.values
    count, dims = clouds.shape[1:]
    cells = [gridding_of(cloud, result.task.grid).simplices + number * count for number, cloud in enumerate(clouds)]
    arrays: dict[str, np.ndarray] = {}
    if len(clouds) > 1:
        values = np.concatenate(list(values), axis=-2)[None]
        arrays["sample"] = np.arange(len(clouds)).repeat(count)
    for name, field in result.task.unstack(values).items():
        for index in np.ndindex(field.shape[:-2]):
            marks = [
                f"{axis}{n}" for axis, n, size in zip(("sample", "frame"), index, field.shape, strict=False) if size > 1
            ]
            arrays[escape("_".join([name, *marks]))] = (
                field[index].squeeze(-1) if field.shape[-1] == 1 else field[index]
            )
    points = np.pad(clouds.reshape(-1, dims), [(0, 0), (0, 3 - dims)])
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "result.vtu")
        meshio.Mesh(points, [("triangle" if dims == 2 else "tetra", np.concatenate(cells))], arrays).write(path)
        return memoryview(path.read_bytes())


_WRITERS = {".npy": _npy, ".nc": _netcdf, ".vtu": _vtu}


def writer_for(uri: Uri) -> Callable[[Result], memoryview]:
    writer = _WRITERS.get(PurePosixPath(str(uri)).suffix.lower())
    if writer is None:
        raise InputError(f"Cannot write {uri}: the name must end in one of {', '.join(_WRITERS)}.")
    return writer
