import numpy as np
import pytest
import torch

from opforge.physics.darcy import Darcy, solve_diffusion
from opforge.physics.grid import Grid
from opforge.physics.sampling import solve_samples


def manufactured_error(shape):
    x, y = Grid.box(shape).mesh()
    u, a = np.sin(np.pi * x) * np.sin(2 * np.pi * y), 1 + x + y**2
    u_x, u_y = np.pi * np.cos(np.pi * x) * np.sin(2 * np.pi * y), 2 * np.pi * np.sin(np.pi * x) * np.cos(2 * np.pi * y)
    source = 5 * np.pi**2 * a * u - u_x - 2 * y * u_y
    return np.abs(solve_diffusion(torch.from_numpy(a)[None], torch.from_numpy(source)[None])[0].numpy() - u).max()


def test_converges_to_a_manufactured_solution_at_second_order():
    coarse, fine = manufactured_error((33, 24)), manufactured_error((66, 48))
    assert fine < 2e-3
    assert np.log2(coarse / fine) == pytest.approx(2, abs=0.15)


def test_the_basic_form_has_the_known_centre_value():
    fields = solve_samples(Darcy(resolution=65, terms="basic"), range(2), torch.device("cpu")).fields
    # −Δu = 1 on the unit square has 0.0736714 at the centre.
    np.testing.assert_allclose(fields["u"][:, 32, 32, 0] * fields["a"].mean(axis=(1, 2, 3)), 0.0736714, rtol=5e-4)


def test_samples_have_two_phases_and_a_positive_pressure():
    fields = solve_samples(Darcy(resolution=32), range(20), torch.device("cpu")).fields
    assert set(np.unique(fields["a"])) == {3, 12}
    assert (fields["a"] == 12).mean() == pytest.approx(0.5, abs=0.05)
    assert fields["u"].min() > 0
