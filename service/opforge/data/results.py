"""Predictions as files."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

import h5netcdf
import numpy as np

from opforge.data.dataset import Values
from opforge.data.netcdf import add_grid, add_variable
from opforge.data.task import Task
from opforge.errors import InputError
from opforge.physics.grid import Grid
from opforge.storage import Uri


@dataclass(frozen=True)
class Result:
    task: Task
    grid: Grid
    values: Values
    """(sample, [frame,] *grid, channel)"""
    start_time: float
    """The time of the last input frame."""


def _npy(result: Result) -> memoryview:
    content = io.BytesIO()
    np.save(content, result.values)
    return content.getbuffer()


def _netcdf(result: Result) -> memoryview:
    task, content = result.task, io.BytesIO()
    with h5netcdf.File(content, "w") as file:
        dims = ["sample", *add_grid(file, result.grid)]
        if result.values.ndim > len(dims) + 1:
            dims.insert(1, "time")
            steps = np.arange(1, result.values.shape[1] + 1)
            add_variable(file, "time", ["time"], result.start_time + steps * (task.time_step or 1.0))
        for name, values in task.unstack(result.values).items():
            label = name.replace("/", "_")
            if values.shape[-1] == 1:
                add_variable(file, label, dims, values[..., 0], task.units.get(name))
            else:
                add_variable(file, label, [*dims, f"{label}_channel"], values, task.units.get(name))
    return content.getbuffer()


_WRITERS = {".npy": _npy, ".nc": _netcdf}


def writer_for(uri: Uri) -> Callable[[Result], memoryview]:
    writer = _WRITERS.get(PurePosixPath(str(uri)).suffix.lower())
    if writer is None:
        raise InputError(f"Cannot write {uri}: the name must end in {' or '.join(_WRITERS)}.")
    return writer
