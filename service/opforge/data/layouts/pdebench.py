"""PDEBench's HDF5 files."""

import dataclasses
from typing import Any

import numpy as np

from opforge.data.dataset import Field
from opforge.data.joining import first_frames, join_samples
from opforge.data.layouts.layout import Coordinates, Layout
from opforge.data.variables import UNUSED, Container, field_of
from opforge.errors import InputError
from opforge.physics.grid import AXIS_NAMES

_COMPRESSIBLE_FIELDS = ("density", "pressure", "Vx", "Vy", "Vz")


def read_tensor(container: Container) -> Layout | None:
    """Burgers, advection and Darcy."""
    variables, coordinates = container.variables, _coordinates(container, "{}-coordinate")
    if "tensor" not in variables or not coordinates:
        return None
    tensor, space = variables["tensor"], AXIS_NAMES[: len(coordinates)]
    if "nu" in variables and len(tensor.shape) == 2 + len(space):
        fields = {
            "nu": field_of(variables["nu"], ("sample", *space)),
            "tensor": field_of(tensor, ("sample", UNUSED, *space)),
        }
        return Layout("PDEBench", fields, coordinates, params=_params(container), inputs=("nu",), targets=("tensor",))
    extra = len(tensor.shape) - 2 - len(space)
    if "t-coordinate" not in variables or extra not in (0, 1):
        return None
    field = field_of(tensor, (*[UNUSED] * extra, "sample", "frame", *space))
    return _evolving(container, {"tensor": field}, coordinates)


def read_compressible(container: Container) -> Layout | None:
    variables = container.variables
    if not all(name in variables for name in (*_COMPRESSIBLE_FIELDS[:3], "x-coordinate", "t-coordinate")):
        return None
    coordinates = _coordinates(container, "{}-coordinate")
    roles = ("sample", "frame", *AXIS_NAMES[: len(coordinates)])[-len(variables["density"].shape) :]
    fields = {name: field_of(variables[name], roles) for name in _COMPRESSIBLE_FIELDS if name in variables}
    return _evolving(container, fields, coordinates)


def read_groups(container: Container) -> Layout | None:
    """One group per trajectory: diffusion-reaction, diffusion-sorption and shallow water."""
    groups = sorted((name for name in container.children("") if name.isdecimal()), key=int)
    if not groups or not all(f"{groups[0]}/{name}" in container.variables for name in ("data", "grid/t", "grid/x")):
        return None
    coordinates = _coordinates(container, f"{groups[0]}/grid/{{}}")
    roles = ("frame", *reversed(AXIS_NAMES[: len(coordinates)]), "channel")
    first = field_of(container.variables[f"{groups[0]}/data"], roles)

    def deferred(group: str) -> Field:
        """Opening every group of a remote file would take minutes."""

        def load(samples: range, frames: range) -> Any:
            variable = container.variables.get(f"{group}/data")
            if variable is None or variable.shape != container.variables[f"{groups[0]}/data"].shape:
                raise InputError(f"The group {group} has no data of the same shape as {groups[0]}'s.")
            return field_of(variable, roles).load(samples, frames)

        return dataclasses.replace(first, load=load)

    times = container.variables[f"{groups[0]}/grid/t"].vector()
    return Layout("PDEBench", {"data": join_samples(list(map(deferred, groups)))}, coordinates, times=times)


def read_incompressible(container: Container) -> Layout | None:
    variables = container.variables
    if "latestIndex" not in container.attrs or not all(name in variables for name in ("velocity", "particles", "t")):
        return None
    written = int(container.attrs["latestIndex"]) + 1
    fields = {
        name: first_frames(field_of(variables[name], ("sample", "frame", "x", "y", "channel")), written)
        for name in ("velocity", "particles")
    }
    if "force" in variables:
        fields["force"] = field_of(variables["force"], ("sample", "x", "y", "channel"))
    return Layout("PDEBench", fields, times=variables["t"].first_row()[:written], periodic=(False, False))


def _evolving(container: Container, fields: dict[str, Field], coordinates: Coordinates) -> Layout:
    times, frames = container.variables["t-coordinate"].vector(), next(iter(fields.values())).frames or 0
    times = times[:frames] if len(times) == frames + 1 else times  # the generator writes one too many
    return Layout("PDEBench", fields, coordinates, times=times, params=_params(container))


def _coordinates(container: Container, pattern: str) -> Coordinates:
    found = [(name, container.variables.get(pattern.format(name))) for name in AXIS_NAMES]
    return dict(enumerate((name, variable.vector()) for name, variable in found if variable and variable.size > 1))


def _params(container: Container) -> dict[str, float]:
    return {name: float(value) for name, value in container.attrs.items() if isinstance(value, np.number | float | int)}
