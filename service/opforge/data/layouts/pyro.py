"""pyro's snapshots, with a group for each field."""

import numpy as np

from opforge.data.layouts.layout import Layout
from opforge.data.variables import Container, field_of


def read(container: Container) -> Layout | None:
    attrs, names = container.attrs, container.children("state")
    if not names or "grid/nx" not in attrs or not all(f"state/{name}/data" in container.variables for name in names):
        return None
    edges = {
        axis: np.linspace(attrs[f"grid/{axis}min"], attrs[f"grid/{axis}max"], attrs[f"grid/n{axis}"] + 1)
        for axis in "xy"
    }
    return Layout(
        "pyro",
        {name: field_of(container.variables[f"state/{name}/data"], ("x", "y")) for name in names},
        dict(enumerate((axis, (values[1:] + values[:-1]) / 2) for axis, values in edges.items())),
        periodic=tuple(attrs.get(f"state/{names[0]}/{axis}lb") == "periodic" for axis in "xy"),
    )
