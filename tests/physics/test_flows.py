import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opforge.physics.grid import Grid
from opforge.physics.navier_stokes import NavierStokes
from opforge.physics.plume import Plume
from opforge.physics.staggered import StaggeredBox
from solving import relative_error, sample, solve


def divergence(velocity, grid):
    """Net outflow of each cell, from the upper faces."""
    return sum(np.diff(velocity[i], axis=i, prepend=0) / axis.step for i, axis in enumerate(grid.axes))


@given(st.lists(st.integers(4, 12), min_size=2, max_size=3))
def test_projection_leaves_no_divergence_and_is_orthogonal(shape):
    grid = Grid.box(shape, [1, 2, 1.5][: len(shape)])
    noise = torch.randn(1, len(shape), *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    box = StaggeredBox(grid, noise)
    before = box.to_faces(noise)
    after = before.clone()
    box.project_(after)
    assert np.abs(divergence(after[0].numpy(), grid)).max() < 1e-10
    assert abs((after * (before - after)).sum()) < 1e-10 < after.norm()


def vortex(x, y):
    """The velocity of the stream function sin²(πx) sin²(πy) / π, which is zero on the walls."""
    return np.stack(
        [np.sin(np.pi * x) ** 2 * np.sin(2 * np.pi * y), -np.sin(2 * np.pi * x) * np.sin(np.pi * y) ** 2], -1
    )


def manufactured_error(cells):
    equation = NavierStokes(resolution=cells, duration=0.5, frames=2, max_step=0.25 / cells, viscosity=0.02)
    (x, y), h = equation.domain().mesh(), 1e-4
    u, east, west, north, south = (vortex(x + i * h, y + j * h) for i, j in [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
    advection = (u[..., :1] * (east - west) + u[..., 1:] * (north - south)) / (2 * h)
    force = advection - 0.02 * (east + west + north + south - 4 * u) / h**2
    stream = (np.sin(np.pi * x) * np.sin(np.pi * y))[..., None] ** 2  # constant along streamlines
    fields = solve(equation, {"velocity": u, "force": force, "tracer": stream})
    return np.array([relative_error(fields["velocity"][1], u), relative_error(fields["tracer"][1], stream)])


def test_converges_to_a_manufactured_steady_flow_at_first_order():
    coarse, fine = manufactured_error(64), manufactured_error(128)
    assert fine.max() < 0.04
    np.testing.assert_allclose(np.log2(coarse / fine), 1, atol=0.2)


def test_stokes_flow_decays_at_the_first_eigenvalue_of_the_square():
    equation = NavierStokes(
        resolution=48, terms="diffusion,pressure", duration=1, frames=3, max_step=5e-4, viscosity=0.1
    )
    u = vortex(*equation.domain().mesh())
    velocity = solve(equation, {"velocity": u, "force": 0 * u, "tracer": u[..., :1]})["velocity"]
    rate = np.log(np.linalg.norm(velocity[1]) / np.linalg.norm(velocity[2])) / 0.5
    assert rate / 0.1 == pytest.approx(52.3447, rel=0.01)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_advection_carries_a_blob_with_the_flow(axis):
    grid = Grid.box((20, 24, 28), (1, 1, 1.5))
    blob = torch.from_numpy(np.exp(-sum((x - 0.5) ** 2 for x in grid.mesh()) / 0.01))[None]
    box, flow = StaggeredBox(grid, blob), torch.zeros(1, 3, *grid.shape, dtype=torch.float64)
    flow[:, axis] = 0.3
    moved = box.advect(box.to_faces(flow), blob, torch.tensor([0.1], dtype=torch.float64))[0, -1].numpy()
    centre = [(x * moved).sum() / moved.sum() for x in grid.mesh()]
    np.testing.assert_allclose(centre, 0.5 + 0.03 * np.eye(3)[axis], atol=1e-3)


def test_the_basic_form_stays_bounded_without_viscosity():
    fields = sample(NavierStokes(resolution=32, terms="basic", forcing=5, frames=11))
    assert np.abs(fields["velocity"]).max() < 10
    assert np.abs(fields["tracer"]).max() <= np.abs(fields["tracer"][:, 0]).max() + 1e-5


@pytest.mark.parametrize("terms", ["full", "basic"])
def test_the_plume_rises_and_leans_with_its_tilt(terms):
    equation = Plume(resolution=(16, 16, 24), frames=4, terms=terms, tilt_x=0.2, tilt_y=0)
    smoke = sample(equation)["smoke"][0, 1:, ..., 0]
    x, y, z = ((smoke * axis).sum(axis=(1, 2, 3)) / smoke.sum(axis=(1, 2, 3)) for axis in equation.domain().mesh())
    assert 0.2 < z[0] < z[1] < z[2]
    assert z[2] > 0.4  # the inlet is at 0.2
    assert x[2] > 0.53
    np.testing.assert_allclose(y, 0.5, atol=1e-3)


def test_no_net_flow_crosses_any_level_of_the_plume():
    upward = sample(Plume(resolution=12, frames=3))["velocity"][0, -1, ..., 2]
    assert np.abs(upward.mean(axis=(0, 1))).max() < 1e-5 * upward.max()
