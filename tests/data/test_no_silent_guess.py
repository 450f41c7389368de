"""Files that tempt a reader to drop or misplace something."""

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import opforge
from opforge import InputError, open_dataset
from opforge.physics.shapes import mesh_shape
from support import TINY, problem_for, run_cli
from writing import save_hdf5, values

X, T = np.arange(16.0), np.arange(6.0)


def opened(tmp_path, options=None, **arrays):
    return open_dataset(save_hdf5(tmp_path / "a.h5", arrays), **options or {})


def opened_netcdf(tmp_path, **variables):
    xarray.Dataset(variables).to_netcdf(tmp_path / "a.nc")
    return open_dataset(tmp_path / "a.nc")


def test_what_training_leaves_out_is_said(tmp_path, capsys):
    path = save_hdf5(tmp_path / "extras.h5", {name: values(20, 12, 10) for name in "auk"} | {"table": values(3, 7)})
    assert "Not used: k, table." in run_cli(capsys, "train", "--data", path, *TINY, "train.epochs=1")[2]
    assert list(problem_for(path, "data.inputs=a,k").task.inputs) == ["a", "k"]


@pytest.mark.parametrize(
    "arrays",
    [
        {"a": values(10, 16, 16, 5), "u": values(10, 16, 16), "x": X, "y": X},
        {"u0": values(10, 16), "u": values(10, 6, 16), "x": X},
        {"u": values(30, 16), "x": X, "t": np.arange(31)},
        {"a": values(6, 16), "u": values(6, 16), "x": X, "t": T},
        {"train/u": values(10, 16), "test/u": values(10, 16), "x": X},
    ],
)
def test_doubt_is_refused(tmp_path, arrays):
    with pytest.raises(InputError, match="do not settle"):
        opened(tmp_path, **arrays)


def test_a_channels_first_pair_beside_coordinates(tmp_path):
    a = values(10, 2, 16, 12)
    dataset = opened(tmp_path, a=a, u=values(10, 1, 16, 12), x=X, y=X[:12])
    assert_array_equal(dataset.read("a"), np.moveaxis(a, 1, -1))


@pytest.mark.parametrize("shape", [(100, 2), (10, 100, 2)])
def test_an_array_of_points_makes_a_cloud(tmp_path, shape):
    points = values(*shape)
    dataset = opened(tmp_path, coords=points, a=values(10, 100), u=values(10, 100))
    assert (dataset.points, dataset.targets) == (100, ("u",))
    assert_array_equal(dataset.locations.read(range(10)), np.broadcast_to(points, (10, 100, 2)))


def test_coordinates_for_each_sample_make_clouds(tmp_path):
    arrays = {name: values(10, 100) for name in "yxau"}
    named = opened_netcdf(tmp_path, **{name: (("sample", "point"), array) for name, array in arrays.items()})
    for dataset in (named, opened(tmp_path, {"axes": "sample,point"}, **arrays)):
        assert_array_equal(dataset.locations.read(range(10)), np.stack([arrays["x"], arrays["y"]], axis=-1))
        assert list(dataset.fields) == ["a", "u"]


def test_points_far_from_the_origin_stay_apart(tmp_path):
    points = mesh_shape("circle", 3000).points
    near, far = (
        problem_for(
            save_hdf5(
                tmp_path / f"{shift}.h5",
                {"points": points + shift, "a": values(12, 3000), "u": np.tile(points[:, 0], (12, 1))},
            )
        )
        for shift in (0, 5e6)
    )
    assert_allclose(far.dataset.read("u"), near.dataset.read("u"), atol=1e-5)


def test_a_square_grid_is_not_transposed_when_the_file_says_which_axis_is_x(tmp_path):
    x, y = np.meshgrid(X, X[::-1])
    u = np.tile(x + 100 * y, (5, 1, 1))
    for dataset in (
        opened(tmp_path, u=u, x=x, y=y),
        opened_netcdf(tmp_path, u=(("sample", "j", "i"), u), x=("i", X), y=("j", X[::-1])),
    ):
        assert_array_equal(dataset.read("u")[0, ..., 0], X[:, None] + 100 * X)


def test_parameters_named_like_coordinates_stay_parameters(tmp_path):
    scalars = {"T": np.arange(10.0), "height": values(10), "params": values(10, 2)}
    dataset = opened(tmp_path, u=values(10, 6, 16), x=X, t=T, **scalars)
    assert set(dataset.params) == {"T", "height", "params_0", "params_1"}
    named = opened_netcdf(tmp_path, u=(("sample", "x"), values(10, 16)), z=("sample", values(10)), depth=("x", X))
    assert (list(named.params), set(named.fields)) == (["z"], {"u", "depth"})


def test_a_static_field_stays_static_when_samples_and_frames_are_as_many(tmp_path):
    k = values(6, 16)
    assert_array_equal(opened(tmp_path, u=values(6, 6, 16), k=k, x=X, t=T).read("k")[..., 0], k)


def test_times_that_differ_by_sample_are_refused(tmp_path):
    with pytest.raises(InputError, match="differ between samples"):
        opened_netcdf(
            tmp_path, u=(("sample", "time", "x"), values(3, 6, 16)), t=(("sample", "time"), np.outer([1, 2, 3], T + 1))
        )


def test_numbered_groups_and_files_are_samples(tmp_path):
    u = values(3, 6, 16)
    runs = {f"run{n + 9}/{name}": array for n in range(3) for name, array in {"u": u[n], "t": T, "nu": n}.items()}
    dataset = opened(tmp_path, x=X, **runs)
    assert_array_equal(dataset.read("u")[..., 0], u)
    assert_array_equal(dataset.params["nu"], [0, 1, 2])
    for number, name in [(number, name) for number in range(3) for name in "xy"]:
        np.save(tmp_path / f"{name}_{number}.npy", u[number] + (name == "y"))
    assert_array_equal(open_dataset(tmp_path / "*.npy").read("y")[..., 0], u.reshape(18, 16) + 1)


def test_attributes_are_parameters_on_request_and_a_missing_one_is_an_error(tmp_path):
    for number in range(6):
        save_hdf5(tmp_path / f"{number}.h5", {"u": values(6, 16), "x": X, "t": T, "k": number}, {"nu": number / 10})
    assert [problem_for(tmp_path, *setting).task.params for setting in ((), ("data.params=nu",))] == [("k",), ("nu",)]
    save_hdf5(tmp_path / "6.h5", {"u": values(6, 16), "x": X, "t": T})
    with pytest.raises(InputError, match="6.h5 lacks the parameter 'k'"):
        open_dataset(tmp_path)


def dated(u, hours, length=5):
    times = np.datetime64("2020-01-01", "h") + np.asarray(hours)
    return xarray.Dataset({"u": (("valid_time", "x"), u)}, {"valid_time": times, "x": X * length / 16})


def save_dated(data, path, unit="hours"):
    data.to_netcdf(path, encoding={"valid_time": {"units": f"{unit} since 2020-01-01", "dtype": "f8"}})
    return path


def test_a_file_for_each_step_is_one_trajectory_and_predictions_keep_its_clock(tmp_path, capsys):
    u, steps, out = values(60, 16), tmp_path / "steps", tmp_path / "out.nc"
    steps.mkdir()
    for frame in range(60):
        save_dated(dated(u[frame : frame + 1], [6 * frame]), steps / f"step_{frame}.nc")
    assert_array_equal(open_dataset(steps).read("u")[0, ..., 0], u)
    model = opforge.train({"data": {"uri": str(steps)}}, *TINY, "train.epochs=1").model_uri
    expected = opforge.load(model).rollout(u[None, -4:], 2)

    def predict(source, out=out):
        return run_cli(capsys, "predict", model, source, "--out", out, "--steps", 2)

    assert predict(steps)[0] == 0
    result = xarray.load_dataset(out)
    assert_array_equal(result["u"], expected[..., 0])
    assert_array_equal(result["time"], np.datetime64("2020-01-01", "h") + np.array([360, 366]))
    xarray.Dataset({"u": (("time", "x"), u)}).to_netcdf(tmp_path / "untimed.nc")
    assert predict(tmp_path / "untimed.nc")[0] == 0
    assert_array_equal(xarray.load_dataset(out)["u"], expected[..., 0])
    assert "counts time in days" in predict(save_dated(dated(u, 144 * np.arange(60)), tmp_path / "a.nc", "days"))[2]
    assert "spans 1 " in predict(save_dated(dated(u, 6 * np.arange(60), 1), tmp_path / "unit.nc"))[2]
    assert "spans 500" in predict(save_dated(dated(u, 6 * np.arange(60), 500), tmp_path / "b.nc"))[2]
    assert "overwrite" in predict(steps, steps / "step_3.nc")[2]


def test_a_target_is_not_taken_for_the_input(steady_model, tmp_path, capsys):
    xarray.Dataset({"y": (("sample", "lon", "lat"), values(2, 12, 10))}).to_netcdf(tmp_path / "y.nc")
    code, _, err = run_cli(capsys, "predict", steady_model.model_uri, tmp_path / "y.nc", "--out", tmp_path / "o.npy")
    assert code == 2
    assert "needs a static field 'x'" in err
