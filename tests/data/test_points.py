import meshio
import mlflow
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import opforge
from opforge.data.gridding import Gridding, grid_around, on_grid
from opforge.physics.grid import Grid
from opforge.physics.shapes import mesh_shape
from opforge.registry.store import tracking_uri
from solving import relative_error
from support import TINY, fit_here, problem_for, random_inputs, run_cli, smooth
from writing import save_hdf5

RNG = np.random.default_rng(0)


def shell(count, dims):
    points = RNG.uniform(-1, 1, (count, dims))
    radius = np.linalg.norm(points, axis=1)
    return points[(radius > 0.45) & (radius < 1)]


@pytest.mark.parametrize(("dims", "count", "cells"), [(2, 5000, 60), (3, 30000, 20)])
def test_linear_fields_go_there_and_back_exactly_and_the_hole_is_masked(dims, count, cells):
    points, grid = shell(count, dims), Grid.box([cells] * dims, [2.4] * dims, origin=-1.2)
    gridding, slope = Gridding(points, grid), np.arange(1.0, dims + 1)
    centres, mask = np.stack(grid.mesh(), axis=-1), gridding.mask[..., 0]
    radius = np.linalg.norm(centres, axis=-1)
    assert mask[(radius > 0.56) & (radius < 0.88)].all()
    assert not mask[(radius < 0.4) | (radius > 1)].any()
    gridded = gridding.to_grid((points @ slope + 5).astype(np.float32)[:, None])
    assert_allclose(gridded[..., 0], (centres @ slope + 5) * mask, atol=1e-5)
    assert_allclose(gridding.to_points(gridded)[:, 0], points @ slope + 5, atol=2e-2)


def test_a_stretched_mesh_has_no_false_holes():
    points = np.stack(np.meshgrid(np.linspace(0, 1, 12), np.linspace(0, 1, 200) ** 3), axis=-1).reshape(-1, 2)
    mask = Gridding(points, Grid.box((60, 60), (1.2, 1.2), origin=-0.1)).mask
    assert mask[5:-5, 5:-5].all()


def test_the_cylinder_is_the_only_hole(assets):
    dataset = opforge.open_dataset(assets / "data/cylinder_nektar_t0_vorticity.mat")
    gridded = on_grid(dataset, grid_around(dataset, (256,)))
    (x, y), mask = gridded.domain.mesh(), gridded.read("mask")[0, ..., 0]
    low, high = (extreme(dataset.locations.read(range(1))[0], axis=0) for extreme in (np.min, np.max))
    within = (x > low[0] + 0.1) & (x < high[0] - 0.1) & (y > low[1] + 0.1) & (y < high[1] - 0.1)
    assert not mask[np.hypot(x, y) < 0.48].any()
    assert mask[within & (np.hypot(x, y) > 0.52)].all()


def test_values_outside_a_mask_change_nothing(tmp_path):
    x, inside = random_inputs(40), np.ones((40, 12, 10))
    inside[:, :4, :3] = 0
    runs = []
    for outside in (np.nan, 1e6):
        arrays = {"a": np.where(inside, x, outside), "u": np.where(inside, smooth(x) + 3, outside), "sea": inside}
        path = save_hdf5(tmp_path / f"{outside}.h5", arrays)
        runs.append(fit_here(path, "data.axes=sample,x,y", "data.mask=sea", "train.epochs=2")[0])
    assert runs[0].metrics["best_val_rel_l2"] == runs[1].metrics["best_val_rel_l2"] < 0.1
    assert runs[0].weights["head.statistics.mean"].item() == pytest.approx(3, abs=0.05)


def test_clouds_that_differ_give_each_sample_its_mask(tmp_path):
    radii = np.linspace(0.5, 1, 12)
    x = mesh_shape("circle", 400).points * radii[:, None, None, None]
    problem = problem_for(save_hdf5(tmp_path / "a.nc", {"x": x, "u": x[..., :1] + 2}))
    cell = np.prod([axis.step for axis in problem.task.grid.axes])
    assert list(problem.task.inputs) == ["mask"]
    assert_allclose(problem.dataset.read("mask").sum(axis=(1, 2, 3)) * cell, np.pi * radii**2, rtol=0.03)


def test_a_model_trained_on_points_answers_at_other_points(tmp_path, capsys, monkeypatch):
    data = {"simulate": {"equation": "poisson", "samples": 150, "points": 500, "blob_width": 0.3}, "grid": 24}
    result = opforge.train({"name": "points", "data": data}, *TINY, "train.epochs=30")
    finer = opforge.simulate("poisson", tmp_path / "finer", samples=4, points=900, blob_width=0.3, seed=1)
    operator, points = opforge.load(result.model_uri), finer.locations.read(range(1))
    answer = operator.predict(finer.read("c"), points=points[0])
    assert relative_error(answer, finer.read("u")) < 0.25

    for name in ("u.vtu", "u.nc", "u.npy"):
        assert (
            run_cli(capsys, "predict", result.model_uri, tmp_path / "finer/shard-000000.nc", "--out", tmp_path / name)[
                0
            ]
            == 0
        )
    mesh = meshio.read(tmp_path / "u.vtu")
    assert_array_equal(mesh.point_data["u_sample2"], answer[2, :, 0])
    assert_array_equal(mesh.points[:, :2], points[0])
    assert_array_equal(xarray.load_dataset(tmp_path / "u.nc")["u"], answer[..., 0])
    assert_array_equal(np.load(tmp_path / "u.npy"), answer)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    assert_array_equal(
        mlflow.pyfunc.load_model(result.model_uri).predict({"c": finer.read("c"), "points": points}), answer
    )
    with pytest.raises(opforge.InputError, match="outside the model's domain"):
        operator.predict(finer.read("c"), points=3 * points)
    with pytest.raises(opforge.InputError, match="pass its points"):
        operator.predict(finer.read("c"))
