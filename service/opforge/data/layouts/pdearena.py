"""PDEArena's Navier-Stokes files. The velocities stay on their staggered positions, as stored."""

from opforge.data.layouts.layout import Layout
from opforge.data.variables import Container, field_of


def read(container: Container) -> Layout | None:
    variables = container.variables
    groups = [
        g for g in ("train", "valid", "test") if all(f"{g}/{name}" in variables for name in ("u", "vx", "vy", "t"))
    ]
    if not groups:
        return None
    group = groups[0]  # PDEArena writes a file for each; of several, only the training split is used
    return Layout(
        "PDEArena",
        {name: field_of(variables[f"{group}/{name}"], ("sample", "frame", "x", "y")) for name in ("u", "vx", "vy")},
        dict(
            enumerate(
                (name, variables[f"{group}/{name}"].first_row()) for name in "xy" if f"{group}/{name}" in variables
            )
        ),
        times=variables[f"{group}/t"].first_row(),
        params={"buo_y": buoyancy.vector()} if (buoyancy := variables.get(f"{group}/buo_y")) else {},
    )
