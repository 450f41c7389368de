import numpy as np
import pytest

from opforge.physics.diffusion_reaction import DiffusionReaction
from scipy_reference import rk45
from solving import relative_error, sample, solve


def stacked(equation):
    fields = sample(equation)
    return np.stack([fields[name][0, ..., 0] for name in "uv"])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"resolution": (40, 25), "diffusivity_v": 0.1},
        {"resolution": 32, "diffusivity_v": 1e-3, "frames": 8},
        {"resolution": 32, "k": 20, "amplitude": 5, "duration": 1},
        {"resolution": 32, "terms": "reaction"},
        {"resolution": 32, "terms": "basic"},
    ],
)
def test_matches_rk45_at_tight_tolerance(settings):
    equation = DiffusionReaction(**settings)
    found = stacked(equation)
    assert relative_error(found, rk45(equation, *found[:, 0], rtol=1e-8, atol=1e-10)) < 1e-4


def test_is_fourth_order_in_time():
    x, y = DiffusionReaction(resolution=16).domain().mesh()
    start = {"u": np.cos(np.pi * x) * np.cos(np.pi * y), "v": np.sin(x)}
    errors = []
    for step in (0.25, 0.125):
        # Steps are short early on, so only the last unit of a long run has the step under test.
        equation = DiffusionReaction(resolution=16, duration=4, frames=5, max_step=step, diffusivity_u=0.01)
        found = np.stack([solve(equation, start)[name][..., 0] for name in "uv"])
        exact = rk45(equation.replace(duration=1, frames=2), *found[:, 3], rtol=1e-10, atol=1e-12)
        errors.append(relative_error(found[:, 4], exact[:, 1]))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.5)


def test_diffusion_conserves_mass():
    means = stacked(DiffusionReaction(resolution=(24, 17), terms="basic")).mean(axis=(2, 3))
    np.testing.assert_allclose(means, means[:, :1].repeat(101, axis=1), atol=1e-6)
