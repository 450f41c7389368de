"""The table of equations."""

from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from opforge.catalog import Catalog
from opforge.physics.equation import Equation

EQUATIONS = Catalog[Equation](
    "equation",
    {
        "burgers": "opforge.physics.burgers:Burgers",
        "darcy": "opforge.physics.darcy:Darcy",
        "vorticity": "opforge.physics.vorticity:Vorticity",
        "poisson": "opforge.physics.poisson:Poisson",
        "diffusion-reaction": "opforge.physics.diffusion_reaction:DiffusionReaction",
        "navier-stokes": "opforge.physics.navier_stokes:NavierStokes",
        "plume": "opforge.physics.plume:Plume",
    },
)
AnyEquation = Annotated[SerializeAsAny[Equation], BeforeValidator(EQUATIONS.select)]
