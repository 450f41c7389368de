import netCDF4
import numpy as np
import pytest

import opforge
from opforge.physics.poisson import Poisson
from opforge.physics.shapes import mesh_shape
from solving import relative_error, sample

AREAS = {
    "circle": np.pi,
    "cone": 2 * np.pi / 3,
    "ellipse-1.5": np.pi / 1.5,
    "ellipse-2": np.pi / 2,
    "ellipse-2.5": np.pi / 2.5,
    "semicircle": np.pi / 2,
}


@pytest.mark.parametrize("shape", AREAS)
@pytest.mark.parametrize("count", [16, 777, 14000])
def test_meshes_have_the_asked_points_and_the_right_area(shape, count):
    mesh = mesh_shape(shape, count)
    first, second, third = np.moveaxis(mesh.points[mesh.triangles], 1, 0)
    area = np.abs(np.linalg.det(np.stack([second - first, third - first], axis=1))).sum() / 2
    assert len(mesh.points) == len(np.unique(mesh.triangles)) == count
    assert area == pytest.approx(AREAS[shape], rel=3 / count)


def manufactured_error(shape, aspect, points):
    equation = Poisson(shape=shape, points=points)
    x, y = equation.domain().T
    u, a = 1 - x**2 - (aspect * y) ** 2, 2 + x
    return relative_error(equation.solve_one(a, 2 * x + a * (2 + 2 * aspect**2)), u)


@pytest.mark.parametrize(("shape", "aspect"), [("circle", 1), ("ellipse-2.5", 2.5)])
def test_converges_to_a_manufactured_solution_at_second_order(shape, aspect):
    coarse, fine = manufactured_error(shape, aspect, 500), manufactured_error(shape, aspect, 8000)
    assert fine < 3e-4
    assert np.log(coarse / fine) / np.log(4) > 1.8


def test_the_semicircle_matches_a_manufactured_solution():
    equation = Poisson(shape="semicircle", points=4000)
    x, y = (equation.domain() + np.array([0, 0.5])).T
    assert relative_error(equation.solve_one(np.ones_like(x), 8 * y), y * (1 - x**2 - y**2)) < 2e-3


def test_no_contrast_means_unit_conductivity():
    assert (sample(Poisson(points=100, contrast=0))["c"][..., 0] == 1).all()


def test_shards_are_in_gaots_layout(tmp_path):
    dataset = opforge.simulate("poisson", tmp_path, samples=20, points=300, shape="Cone")
    with netCDF4.Dataset(tmp_path / "shard-000000.nc") as file:
        assert [file[name].shape for name in "ucx"] == [(20, 1, 300, 1), (20, 1, 300, 3), (1, 1, 300, 2)]
        np.testing.assert_array_equal(file["u"][:, 0], dataset.read("u"))
    assert (dataset.points, dataset.grid, dataset.frames) == (300, None, None)
    assert set(dataset.params["blobs"]) == {1, 2, 3, 4, 5}
    np.testing.assert_allclose(dataset.params["mean_a"], dataset.read("c")[..., 0].mean(axis=1), rtol=1e-5)
    assert (dataset.read("u")[dataset.read("c")[..., 2:] == 0] == 0).all()
