import numpy as np
import pytest
import torch
from scipy.integrate import cumulative_trapezoid

import solving
from opforge.errors import InputError
from opforge.physics.burgers import Burgers
from opforge.physics.sampling import solve_samples

CPU = torch.device("cpu")


def solve(equation, initial):
    return solving.solve(equation, {"initial": initial})["u"][:, 0]


def cole_hopf(initial, x, viscosity, time):
    """The exact solution, as an integral over the heat kernel."""
    y = np.linspace(-4 * np.pi, 6 * np.pi, 200_001)
    exponent = -(cumulative_trapezoid(initial(y), y, initial=0) + (x[:, None] - y) ** 2 / (2 * time)) / (2 * viscosity)
    weight = np.exp(exponent - exponent.max(axis=1, keepdims=True))
    return ((x[:, None] - y) / time * weight).sum(axis=1) / weight.sum(axis=1)


def wave(x):
    return 0.2 + np.sin(x) + 0.5 * np.cos(3 * x)


@pytest.mark.parametrize("viscosity", [1.0, 0.1, 0.02])
def test_matches_cole_hopf(viscosity):
    equation = Burgers(resolution=64, viscosity=viscosity)
    found = solve(equation, wave(equation.solver_grid().mesh()[0]))
    np.testing.assert_allclose(found, cole_hopf(wave, equation.domain().mesh()[0], viscosity, 1.0), atol=2e-6)


def test_time_stepping_is_fourth_order():
    initial = wave(Burgers(resolution=32, oversampling=1).domain().mesh()[0])
    coarse, fine, finest = (
        solve(Burgers(resolution=32, oversampling=1, max_step=step), initial) for step in (0.04, 0.02, 0.001)
    )
    assert np.log2(np.abs(coarse - finest).max() / np.abs(fine - finest).max()) == pytest.approx(4, abs=0.3)


def test_random_samples_are_converged_and_keep_their_mean():
    default = solve_samples(Burgers(), range(8), CPU).fields
    careful = solve_samples(Burgers(max_step=2e-4), range(8), CPU).fields
    assert np.linalg.norm(default["u"] - careful["u"]) / np.linalg.norm(careful["u"]) < 2e-6
    assert np.abs(default["u"].mean(axis=1)).max() < 1e-4


def test_the_basic_form_is_the_heat_equation():
    equation = Burgers(terms="basic")
    x = equation.domain().mesh()[0]
    exact = 0.2 + np.exp(-0.1) * np.sin(x) + 0.5 * np.exp(-0.9) * np.cos(3 * x)
    np.testing.assert_allclose(solve(equation, wave(equation.solver_grid().mesh()[0])), exact, atol=1e-10)


def test_advection_alone_gives_the_entropy_solution():
    equation = Burgers(resolution=64, terms="advection", duration=2)
    found = solve(equation, wave(equation.solver_grid().mesh()[0]))
    assert np.abs(found - cole_hopf(wave, equation.domain().mesh()[0], 1e-4, 2.0)).mean() < 5e-3


def test_a_viscosity_too_low_to_resolve_is_refused():
    with pytest.raises(InputError, match="viscosity 1e-07"):
        Burgers.parse({"viscosity": 1e-7})
