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
    },
)
AnyEquation = Annotated[SerializeAsAny[Equation], BeforeValidator(EQUATIONS.select)]
