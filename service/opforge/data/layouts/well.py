"""The Well's HDF5 files."""

from typing import Any

import numpy as np

from opforge.data.dataset import Field
from opforge.data.layouts.layout import Layout
from opforge.data.variables import Container, Variable, field_of
from opforge.errors import InputError
from opforge.physics.grid import AXIS_NAMES


def read(container: Container) -> Layout | None:
    if "n_spatial_dims" not in container.attrs or "dimensions/spatial_dims" not in container.attrs:
        return None
    variables, dims = container.variables, _texts(container.attrs["dimensions/spatial_dims"])
    coordinates = [(name, _shared_row(variables[f"dimensions/{name}"])) for name in dims]
    grid = tuple(len(values) for _, values in coordinates)
    fields = {
        name: _field(variables[f"t{order}_fields/{name}"], order, grid)
        for order in range(3)
        for name in _texts(container.attrs.get(f"t{order}_fields/field_names", []))
    }
    scalars = {name: variables[f"scalars/{name}"] for name in _texts(container.attrs.get("scalars/field_names", []))}
    wrapped = {
        dim
        for name in container.children("boundary_conditions")
        if str(container.attrs.get(f"boundary_conditions/{name}/bc_type")).lower() == "periodic"
        for dim in _texts(container.attrs[f"boundary_conditions/{name}/associated_dims"])
    }
    times = variables["dimensions/time"].first_row() if "dimensions/time" in variables else None
    return Layout(
        "The Well",
        fields,
        dict(enumerate(coordinates)),
        times=times,
        periodic=tuple(dim in wrapped for dim in dims),
        params={name: scalar.vector() for name, scalar in scalars.items() if not scalar.attrs.get("time_varying")},
    )


def _field(variable: Variable, order: int, grid: tuple[int, ...]) -> Field:
    leading = [
        role for role, key in (("sample", "sample_varying"), ("frame", "time_varying")) if variable.attrs.get(key, True)
    ]
    field = field_of(variable, (*leading, *AXIS_NAMES[: len(grid)], *["channel"] * order))
    if field.space == grid or any(length not in (1, full) for length, full in zip(field.space, grid, strict=True)):
        return field
    # Along an axis where it does not vary, a field is stored once.
    return field.mapped(
        lambda values: np.broadcast_to(values, (*values.shape[:2], *grid, field.channels)).copy(), space=grid
    )


def _shared_row(variable: Variable) -> Any:
    rows = variable.values().reshape(-1, variable.shape[-1])
    if not np.allclose(rows, rows[0]):
        raise InputError(f"'{variable.name}' differs between trajectories, and a dataset has one grid.")
    return variable.first_row()


def _texts(values: Any) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in np.ravel(values)]
