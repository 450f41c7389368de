"""The FNO paper's Navier-Stokes files. Its Burgers and Darcy files are plain pairs."""

import numpy as np

from opforge.data.joining import with_first_frame
from opforge.data.layouts.layout import Layout
from opforge.data.variables import Container, field_of


def read_vorticity(container: Container) -> Layout | None:
    a, u, t = map(container.variables.get, "aut")
    if not (a and u and t) or len(u.shape) != 4 or u.shape != (*a.shape, t.size) or u.dims:
        return None
    field, times = field_of(u, ("sample", "x", "y", "frame")), t.vector()
    if times[0] > 0:  # the start is only in `a`
        field, times = with_first_frame(field_of(a, ("sample", "x", "y")), field), np.append(0, times)
    return Layout("FNO Navier-Stokes", {"u": field}, times=times, periodic=(True, True))
