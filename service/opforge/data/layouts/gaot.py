"""GAOT's and RIGNO's point clouds: `u`, an optional `c` and `x`, each (sample, frame, point, channel)."""

from opforge.data.dataset import Field
from opforge.data.layouts.layout import Layout
from opforge.data.variables import UNUSED, Container, Variable, field_of


def read(container: Container) -> Layout | None:
    u, c, x = map(container.variables.get, "ucx")
    if not (u and x) or not len(u.shape) == len(x.shape) == 4 or x.shape[1:3] != (1, u.shape[2]) or x.shape[3] > 3:
        return None

    def field(variable: Variable) -> Field:
        shared = variable.shape[0] == 1 and variable is not u
        return field_of(
            variable,
            (UNUSED if shared else "sample", UNUSED if variable.shape[1] == 1 else "frame", "point", "channel"),
            exact=variable is x,
        )

    fields = {variable.name: field(variable) for variable in (c, u) if variable}
    return Layout("GAOT", fields, locations=field(x), targets=("u",) * (u.shape[1] == 1))
