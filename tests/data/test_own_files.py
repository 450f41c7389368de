"""Users' own files, in their ordinary variety."""

import json
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
import scipy.io
import xarray
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from opforge import InputError, open_dataset
from opforge.data.files import File
from opforge.data.formats import open_container
from support import problem_for, run_cli
from writing import save_hdf5, save_mat73, values

U = values(6, 7, 9, 8)
COORDINATES = {"time": np.arange(7) * 0.1, "x": np.linspace(0, 2, 9), "y": np.linspace(-1, 1, 8)}
CLEAN = xarray.Dataset({"u": (("sample", "time", "x", "y"), U)}, COORDINATES)


def assert_reads_as_clean(path, name="u", atol=0):
    dataset = open_dataset(path)
    assert list(dataset.fields) == [name]
    assert_allclose(dataset.read(name)[..., 0], U, atol=atol, rtol=0)
    assert_allclose(dataset.read(name, slice(2, 4), slice(1, 6, 2))[..., 0], U[2:4, 1:6:2], atol=atol, rtol=0)
    assert_allclose(dataset.times, COORDINATES["time"])
    assert_allclose(dataset.domain.axes[1].coordinates(), COORDINATES["y"])


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
@pytest.mark.parametrize(
    "vary",
    [
        lambda data: data,
        lambda data: data.astype("f8").transpose("y", "time", "x", "sample"),
        lambda data: data.isel(y=slice(None, None, -1)),
        lambda data: data.rename(sample="Member", time="T", x="LON", y="Latitude"),
        lambda data: data.expand_dims(height=[2.0]).assign(
            energy=data.u.sum(("x", "y")), profile=data.u[0, 0, 0].drop_vars(["time", "x"])
        ),
    ],
)
def test_netcdf(tmp_path, kind, vary):
    vary(CLEAN).to_netcdf(tmp_path / "mes données.nc", format=kind, engine="netcdf4")
    assert_reads_as_clean(tmp_path / "mes données.nc")


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_packed_values_and_fill_values(tmp_path, kind):
    packing = {"u": {"dtype": "i2", "scale_factor": 2e-5, "add_offset": 0.5, "_FillValue": -32768}}
    CLEAN.to_netcdf(tmp_path / "a.nc", format=kind, engine="netcdf4", encoding=packing)
    assert_reads_as_clean(tmp_path / "a.nc", atol=1.1e-5)
    CLEAN.where(CLEAN.u < 0.9).to_netcdf(tmp_path / "b.nc", format=kind, engine="netcdf4", encoding=packing)
    assert_array_equal(np.isnan(open_dataset(tmp_path / "b.nc").read("u")[..., 0]), U >= 0.9)


@pytest.mark.parametrize(
    "save",
    [
        save_hdf5,
        lambda path, arrays: save_hdf5(path, arrays, compression="gzip", chunks=(4, 2, 5, 8)),
        lambda path, arrays: save_hdf5(path, arrays | {"u": U.astype(">f8"), "note": "text", "steps": 3}),
        lambda path, arrays: save_hdf5(path, arrays | {"u": U + 1e-12j}),
        lambda path, arrays: scipy.io.savemat(path, arrays | {"note": "text"}, appendmat=False, do_compression=True),
        lambda path, arrays: save_mat73(path, {name: np.atleast_2d(array) for name, array in arrays.items()}),
        lambda path, arrays: np.savez(path.open("wb"), **arrays | {"u": np.asfortranarray(U)}),
        lambda path, arrays: np.savez_compressed(path.open("wb"), **arrays | {"u": U.transpose(0, 3, 2, 1)}),
        lambda path, arrays: save_hdf5(
            path, arrays | dict(zip("xy", np.meshgrid(arrays["x"], arrays["y"]), strict=True))
        ),
    ],
)
def test_coordinate_lengths_settle_the_axes(tmp_path, save):
    save(tmp_path / "run [1].dat", {"u": U} | COORDINATES)
    assert_reads_as_clean(tmp_path / "run [1].dat")


def test_equal_lengths_of_time_and_space_are_refused(tmp_path):
    path = save_hdf5(tmp_path / "a.h5", {"u": values(8, 8), "x": np.arange(8), "t": np.arange(8)})
    with pytest.raises(InputError, match=r"u \(8, 8\)"):
        open_dataset(path)
    assert open_dataset(path, axes="x,t").frames == 8


def test_a_complex_field_is_two_channels(tmp_path):
    path = save_hdf5(tmp_path / "a.h5", {"u": U + 1j * U[::-1]} | COORDINATES)
    assert_array_equal(open_dataset(path).read("u"), np.stack([U, U[::-1]], axis=-1))


def test_numbered_files_are_samples(tmp_path):
    for number, trajectory in zip((1, 2, 3, 10, 11, 100), U, strict=True):
        np.save(tmp_path / f"u_{number}.npy", trajectory)
    assert_array_equal(open_dataset(tmp_path, axes="frame,x,y").read("u")[..., 0], U)
    np.save(tmp_path / "u_101.npy", U[0, :5])
    with pytest.raises(InputError, match="u_101.npy cannot be joined.*data.frames"):
        open_dataset(tmp_path, axes="frame,x,y")
    assert open_dataset(tmp_path, axes="frame,x,y", frames=5).samples == 7


def test_uneven_spacing_is_refused_or_resampled(tmp_path):
    x, t = np.linspace(0, 1, 9) ** 2, np.array([0, 1, 3, 4, 8, 9, 12.0])
    linear = np.broadcast_to(2 * x + t[:, None], (6, 7, 9))
    with pytest.raises(InputError, match="'x' is unevenly spaced.*data.resample=true"):
        open_dataset(save_hdf5(tmp_path / "a.h5", {"u": linear, "x": x, "t": t}))
    expected = 2 * np.linspace(0, 1, 9) + np.linspace(0, 12, 7)[:, None]
    assert_allclose(
        open_dataset(tmp_path / "a.h5", resample=True).read("u", frames=slice(1, 6))[0, ..., 0],
        expected[1:6],
        rtol=1e-6,
    )
    with pytest.raises(InputError, match="uneven.*data.resample=true"):
        problem_for(save_hdf5(tmp_path / "b.h5", {"u": linear, "x": np.arange(9), "t": t}))


@given(st.data())
def test_any_selection_of_a_contiguous_array_is_exact(tmp_path_factory, data):
    shape = data.draw(st.lists(st.sampled_from([1, 3, 20, 70]), min_size=1, max_size=3))
    array, path = values(*shape), tmp_path_factory.mktemp("raw") / "a.npy"
    np.save(path, array.astype(">f8", order=data.draw(st.sampled_from("CF"))))
    starts = [data.draw(st.integers(0, length - 1)) for length in shape]
    picks = tuple(slice(start, start + data.draw(st.integers(1, 70)), data.draw(st.integers(1, 3))) for start in starts)
    assert_array_equal(open_container(File(str(path), 0)).variables["a"].read(picks), array[picks])


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_cut_netcdf_file_never_reads_as_zeros(tmp_path, kind):
    path = tmp_path / "cut.nc"
    CLEAN.to_netcdf(path, format=kind, engine="netcdf4")
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match="cut.nc is damaged or cut short"):
        open_dataset(path).read("u")


def test_a_dataset_sent_to_another_process_reads_the_same(tmp_path):
    dataset = open_dataset(save_hdf5(tmp_path / "a.h5", {"u": U} | COORDINATES, compression="gzip"), time_stride=2)
    script = "import pickle, sys; sys.stdout.buffer.write(pickle.load(sys.stdin.buffer).read('u').tobytes())"
    assert subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(dataset)) == U[:, ::2].tobytes()


def test_inspect_counts_missing_values_and_draws(tmp_path, capsys):
    CLEAN.where(CLEAN.u < 0.9).to_netcdf(tmp_path / "a.nc")
    summary = json.loads(run_cli(capsys, "inspect", tmp_path / "a.nc", "--json", "--preview", tmp_path / "a.png")[1])
    assert [summary[key] for key in ("samples", "frames", "grid", "points", "fields")] == [6, 7, [9, 8], None, {"u": 1}]
    assert summary["values"]["u"]["missing"] == (U >= 0.9).sum()
    assert summary["values"]["u"]["range"] == [U.min(), U[U < 0.9].max()]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


class TestPublicFiles:
    def test_burgers_shock(self, assets):
        path = assets / "data/burgers_shock.mat"
        assert_array_equal(open_dataset(path).read("usol")[0, ..., 0], scipy.io.loadmat(path)["usol"].T.astype("f4"))

    def test_cylinder(self, assets):
        dataset = open_dataset(assets / "data/cylinder_nektar_t0_vorticity.mat")
        assert (dataset.samples, dataset.points, list(dataset.fields)) == (1, 49852, ["w"])

    def test_matlab_shapes_are_true_to_their_names(self, assets):
        with pytest.raises(InputError, match=r"(?s)a1x2 \(1, 2\).*a2x1 \(2, 1\).*a2x2x2 \(2, 2, 2\)"):
            open_dataset(assets / "data/array.mat")
        with h5py.File(assets / "data/array.mat") as file:
            cube = open_dataset(assets / "data/array.mat", fields="a2x2x2", axes="x,y,z").read("a2x2x2")
            assert_array_equal(cube[0, ..., 0], file["a2x2x2"][:].T)

    def test_shear(self, assets):
        dataset = open_dataset(assets / "data/shear_128_0216.h5")
        assert (dataset.samples, dataset.frames, len(dataset.fields)) == (1, None, 6)
        with h5py.File(assets / "data/shear_128_0216.h5") as file:
            assert_array_equal(dataset.read("phi")[0, ..., 0], file["state/phi/data"][:].astype("f4"))

    def test_storage(self, assets):
        dataset = open_dataset(assets / "data/storage_2.hdf5")
        assert (dataset.samples, dataset.frames, dataset.grid) == (1, 3, (2, 2))

    def test_phiflow(self, assets):
        path = assets / "data/velo_001000.npz"
        assert_array_equal(open_dataset(path).read("data")[0], np.load(path)["data"].swapaxes(0, 1))


@pytest.mark.parametrize(
    "shapes",
    [
        {"x": (9, 10**6, 10**6), "y": (9, 10**6, 10**6)},
        {"x": (10**12, 8), "y": (10**12, 8)},
        {"u": (10**12, 8), "t": (10**12,)},
    ],
)
def test_an_absurd_shape_is_refused_before_it_is_read(tmp_path, shapes):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, shape in shapes.items():
            file.create_dataset(name, shape, "f4", chunks=True)
    with pytest.raises(InputError, match="a.h5.*above the limit"):
        open_dataset(tmp_path / "a.h5")
