"""Writing netCDF-4, which is HDF5 with named dimensions."""

from collections.abc import Sequence
from typing import Any

import h5netcdf
from numpy.typing import NDArray

from opforge.physics.grid import Grid


def add_variable(
    file: h5netcdf.File, name: str, dims: Sequence[str], values: NDArray[Any], units: str | None = None
) -> None:
    for dim, length in zip(dims, values.shape, strict=True):
        if dim not in file.dimensions:
            file.dimensions[dim] = length
    variable = file.create_variable(name, dims, data=values)
    if units:
        variable.attrs["units"] = units


def add_grid(file: h5netcdf.File, grid: Grid, units: Sequence[str | None] = (None, None, None)) -> list[str]:
    """Add the coordinates, and give their dimensions' names."""
    for axis, unit in zip(grid.axes, units, strict=False):
        add_variable(file, axis.name, [axis.name], axis.coordinates(), unit)
    return [axis.name for axis in grid.axes]
