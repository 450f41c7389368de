"""Poseidon's netCDF files: channels before space, and no coordinates."""

from opforge.data.layouts import axes
from opforge.data.layouts.layout import Layout
from opforge.data.variables import Container, field_of

_MOST_CHANNELS = 8


def read(container: Container) -> Layout | None:
    variables = container.variables
    if container.format != "netCDF" or not set(variables) <= {"velocity", "data", "solution", "source", "c"}:
        return None
    fields = {}
    for name, variable in variables.items():
        shape = variable.shape
        if axes.from_dimension_names(variable):
            return None  # the names say more than this convention does
        if len(shape) == 5 and shape[2] <= _MOST_CHANNELS < min(shape[3:]):
            fields[name] = field_of(variable, ("sample", "frame", "channel", "x", "y"))
        elif len(shape) == 4 and name == "solution" and shape[3] > _MOST_CHANNELS:
            fields[name] = field_of(variable, ("sample", "frame", "x", "y"))
        elif len(shape) == 3 and len(variables) == 2 and "solution" in variables:
            fields[name] = field_of(variable, ("sample", "x", "y"))
        else:
            return None
    steady = "solution" in fields and fields["solution"].frames is None
    return Layout("Poseidon", fields, targets=("solution",) * steady) if fields else None
