import numpy as np
import pytest
import torch

from opforge.physics.catalog import EQUATIONS
from solving import relative_error, solve

SHORT = {"frames": 3, "duration": 0.5}
EQUATIONS_UNDER_TEST = [
    EQUATIONS["burgers"](resolution=128, oversampling=1),
    EQUATIONS["darcy"](resolution=12),
    EQUATIONS["vorticity"](resolution=16, oversampling=1, amplitude=5, **SHORT),
    EQUATIONS["vorticity"](resolution=16, oversampling=1, amplitude=5, terms="advection,diffusion", **SHORT),
    EQUATIONS["diffusion-reaction"](resolution=12, **SHORT),
    EQUATIONS["navier-stokes"](resolution=12, **SHORT),
    EQUATIONS["plume"](resolution=(10, 10, 12), **SHORT),
]


@pytest.mark.parametrize(
    ("equation", "symmetry"),
    [
        pytest.param(equation, symmetry, id=f"{equation.equation}-{symmetry.name}")
        for equation in EQUATIONS_UNDER_TEST
        for symmetry in equation.symmetries()
    ],
)
def test_a_declared_symmetry_commutes_with_solving(equation, symmetry):
    rng = np.random.default_rng(0)
    params = {name: parameter.draw(rng) for name, parameter in equation.parameters().items()}
    drawn = equation.draw(rng, params)

    def mapped(name, values):
        bare = values.ndim == equation.DIMS
        field = equation.FIELD if name == "initial" else name
        result = symmetry.on_field(field, torch.tensor(values[..., None] if bare else values), equation.DIMS, 3).numpy()
        return result[..., 0] if bare else result

    solved = solve(equation, drawn, **params)
    image = solve(
        equation, {name: mapped(name, values) for name, values in drawn.items()}, **symmetry.on_params(params)
    )
    assert max(relative_error(image[name], mapped(name, solved[name])) for name in solved) < 1e-4
    assert max(relative_error(image[name], solved[name]) for name in solved) > 1e-2


def test_a_swap_needs_a_square_grid():
    assert [s.name for s in EQUATIONS["darcy"]().symmetries() if s.fits((8, 12))] == ["reflect-x", "reflect-y"]
