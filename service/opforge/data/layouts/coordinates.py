"""Telling a file's coordinates from its other arrays."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opforge.data.dataset import Field
from opforge.data.layouts.names import CLOUD_NAMES, DIMENSIONS_ONLY, bare, find_pair, role_of
from opforge.data.variables import Variable, field_of
from opforge.errors import InputError
from opforge.physics.grid import AXIS_NAMES

_LARGEST_MESHGRID = 1 << 24


@dataclass
class Coordinates:
    vectors: dict[str, Variable] = dataclasses.field(default_factory=dict)
    """By role."""
    order: tuple[str, ...] = AXIS_NAMES
    """Of the space axes in the arrays, which matters where their lengths are equal."""
    cloud: list[Variable] = dataclasses.field(default_factory=list)
    """One array of all the points' coordinates, or one for each axis."""

    @property
    def names(self) -> set[str]:
        return {variable.name for variable in (*self.vectors.values(), *self.cloud)}

    @property
    def dimension_roles(self) -> dict[str, str]:
        """As x(i) makes the dimension i the x axis."""
        return {v.dims[0]: role for role, v in self.vectors.items() if v.dims and len(v.dims) == 1}

    def readings(self) -> list[dict[str, int]]:
        """The lengths that axes must have: on a grid, and then as a point cloud."""
        lengths = {role: variable.size for role, variable in self.vectors.items()}
        time = {role: length for role, length in lengths.items() if role == "frame"}
        if self.cloud:
            return [time | {"point": self.locations().space[0]}]
        counts = [length for role, length in lengths.items() if role in AXIS_NAMES]
        return [lengths, *[time | {"point": counts[0]} for _ in range(len(counts) > 1 and len(set(counts)) == 1)]]

    def locations(self) -> Field:
        parts = self.cloud or [
            Variable.of(role, self.vectors[role].vector()) for role in AXIS_NAMES if role in self.vectors
        ]
        if not parts or len({part.shape for part in parts}) > 1:
            raise InputError("Points need coordinates: an array named points, or arrays x, y and z of one shape.")
        whole = parts[0]
        if len(parts) > 1 or not self.cloud:
            whole = Variable(
                "points",
                (*whole.shape, len(parts)),
                whole.dtype,
                lambda picks: np.stack([part.read(picks[:-1]) for part in parts], axis=-1),
            )
        return field_of(whole, ("sample", "point", "channel")[-len(whole.shape) :], exact=True)


def find_coordinates(variables: Mapping[str, Variable], as_points: bool) -> Coordinates:
    """`as_points` is whether the user has said that the data is a point cloud."""
    found, grids = Coordinates(), _meshgrids(variables)
    # Lower case first, so that a time `t` wins over a temperature `T`.
    for name in sorted(variables, key=lambda name: not name.islower()):
        variable, role = variables[name], _role(variables[name])
        if name in grids:
            found.vectors.setdefault(str(role), grids[name][1])
        elif bare(name) in CLOUD_NAMES and len(variable.shape) in (2, 3) and variable.shape[-1] in (2, 3):
            found.cloud = [variable]
        elif (
            role in AXIS_NAMES
            and len(variable.shape) == 2
            and not variable.is_vector
            and (as_points or _is_per_point(variable))
        ):
            found.cloud.append(variable)
        elif (
            role == "frame"
            and variable.dims
            and len(variable.dims) > 1
            and not variable.is_vector
            and {*map(role_of, variable.dims)} == {"sample", "frame"}
        ):
            raise InputError(f"The times '{name}' differ between samples, and an Operator learns one fixed step.")
        elif role in (*AXIS_NAMES, "frame") and _is_coordinate(variable, str(role)):
            found.vectors.setdefault(str(role), variable)
    found.cloud.sort(key=lambda variable: role_of(variable.name) or "")
    placed = {str(_role(variables[name])): axis for name, (axis, _) in grids.items()}
    found.order = tuple(sorted(AXIS_NAMES, key=lambda role: placed.get(role, np.inf)))
    return found


def _role(variable: Variable) -> str | None:
    is_dimension = variable.dims == (variable.name.rpartition("/")[2],)
    return "frame" if is_dimension and " since " in str(variable.attrs.get("units")) else role_of(variable.name)


def _is_per_point(variable: Variable) -> bool:
    return [role_of(name) for name in variable.dims or ()] == ["sample", "point"]


def _is_coordinate(variable: Variable, role: str) -> bool:
    if variable.dims and len(variable.dims) == 1:
        along = role_of(variable.dims[0])
        return along in (role, "point") or (along is None and bare(variable.name) not in DIMENSIONS_ONLY)
    if not variable.is_vector or bare(variable.name) in DIMENSIONS_ONLY:
        return False
    return role != "frame" or bool((np.diff(variable.vector()) >= 0).all())


def _meshgrids(variables: Mapping[str, Variable]) -> dict[str, tuple[int, Variable]]:
    """The arrays that are named like axes and change along only one of theirs: that axis, and the values on it."""
    grids = {}
    for name, variable in variables.items():
        is_candidate = role_of(name) in (*AXIS_NAMES, "frame") and bare(name) not in DIMENSIONS_ONLY
        if is_candidate and not variable.is_vector and 1 < variable.size <= _LARGEST_MESHGRID:
            corner = variable.read((slice(2),) * len(variable.shape))
            changing = [axis for axis in range(corner.ndim) if np.diff(corner.astype(complex), axis=axis).any()]
            if len(changing) == 1:
                [axis] = changing
                values = np.moveaxis(variable.values(), axis, 0).reshape(variable.shape[axis], -1)
                if (values == values[:, :1]).all():
                    dims = variable.dims and variable.dims[axis : axis + 1]
                    grids[name] = (
                        axis,
                        dataclasses.replace(Variable.of(name, values[:, 0]), dims=dims, attrs=variable.attrs),
                    )
    # A lone `x` that is constant along an axis is still the input of its `y`.
    paired = find_pair([name for name, variable in variables.items() if role_of(name) and not variable.is_vector])
    return grids if not paired or set(paired) <= grids.keys() else {}
