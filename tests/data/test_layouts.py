"""Fixtures in each public layout, with unequal axis lengths."""

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

from opforge import InputError, open_dataset
from writing import save_hdf5, save_mat73, values

N, T, X, Y, Z = 3, 5, 11, 9, 6


def centres(count):
    return ((np.arange(count) + 0.5) / count).astype(np.float32)


def pdebench(path, dims, attrs, **arrays):
    coordinates = {f"{name}-coordinate": centres(count) for name, count in zip("xyz", dims, strict=False)}
    return save_hdf5(path, arrays | coordinates | {"t-coordinate": np.arange(T + 1) * 0.01}, attrs)


@pytest.mark.parametrize("lead", [(), (1,)])
def test_pdebench_1d(tmp_path, lead):
    tensor = values(*lead, N, T, X)
    dataset = open_dataset(pdebench(tmp_path / "a.hdf5", [X], {"Nu": 0.1}, tensor=tensor))
    assert_array_equal(dataset.read("tensor"), tensor.reshape(N, T, X, 1))
    assert_allclose(dataset.times, np.arange(T) * 0.01)
    assert_allclose(dataset.params["Nu"], [0.1] * N)


def test_pdebench_darcy(tmp_path):
    nu, tensor = values(N, X, Y), values(N, 1, X, Y)
    dataset = open_dataset(pdebench(tmp_path / "a.hdf5", [X, Y], {"beta": 1.0}, nu=nu, tensor=tensor))
    assert (dataset.frames, dataset.inputs, dataset.targets) == (None, ("nu",), ("tensor",))
    assert_array_equal(dataset.read("tensor")[..., 0], tensor[:, 0])
    assert_array_equal(dataset.read("nu")[..., 0], nu)


@pytest.mark.parametrize(("lead", "grid"), [((N,), (X,)), ((N,), (X, Y)), ((N,), (X, Y, Z)), ((), (X, Y))])
def test_pdebench_compressible(tmp_path, lead, grid):
    arrays = {name: values(*lead, T, *grid) for name in ["density", "pressure", "Vx", "Vy", "Vz"][: 2 + len(grid)]}
    dataset = open_dataset(pdebench(tmp_path / "a.hdf5", grid, {"eta": 0.1, "M": 1.0}, **arrays))
    assert list(dataset.fields) == list(arrays)
    for name, array in arrays.items():
        assert_array_equal(dataset.read(name), array.reshape(-1, T, *grid, 1))


def test_pdebench_diffusion_reaction(tmp_path):
    data, arrays = values(N, T, Y, X, 2), {}
    for number in range(N):
        grid = {"x": centres(X), "y": centres(Y), "t": np.linspace(0, 5, T)}
        arrays |= {f"{number:04d}/data": data[number]} | {f"{number:04d}/grid/{k}": v for k, v in grid.items()}
    dataset = open_dataset(save_hdf5(tmp_path / "a.h5", arrays, compression="lzf"))
    assert_array_equal(dataset.read("data"), data.swapaxes(2, 3))
    assert_allclose(dataset.domain.axes[0].coordinates(), centres(X), rtol=1e-6)


def test_pdebench_incompressible_drops_unwritten_frames(tmp_path):
    arrays = {"velocity": values(N, T, X, Y, 2), "particles": values(N, T, X, Y, 1), "force": values(N, X, Y, 2)}
    times = np.tile([0, 1, 2, 0, 0], (N, 1))
    dataset = open_dataset(
        save_hdf5(tmp_path / "a.h5", arrays | {"t": times}, {"latestIndex": 2}, compression="lzf", shuffle=True)
    )
    assert_array_equal(dataset.read("velocity"), arrays["velocity"][:, :3])
    assert_array_equal(dataset.read("force"), arrays["force"])
    assert_array_equal(dataset.times, [0, 1, 2])


@pytest.mark.parametrize("save", [scipy.io.savemat, save_mat73])
class TestFnoMat:
    def test_burgers(self, tmp_path, save):
        a, u = values(N, X), values(N, X)
        save(tmp_path / "a.mat", {"a": a, "u": u, "a_x": values(N, X - 1), "a_smooth": values(N, X)})
        dataset = open_dataset(tmp_path / "a.mat")
        assert (list(dataset.fields), dataset.inputs) == (["a", "u"], ("a",))
        assert_array_equal(dataset.read("u")[..., 0], u)

    def test_darcy(self, tmp_path, save):
        arrays = {name: values(N, X, Y) for name in ("coeff", "sol", "Kcoeff", "Kcoeff_x")}
        save(tmp_path / "a.mat", arrays)
        dataset = open_dataset(tmp_path / "a.mat", stride=5)
        assert list(dataset.fields) == ["coeff", "sol"]
        assert_array_equal(dataset.read("sol")[..., 0], arrays["sol"][:, ::5, ::5])

    def test_vorticity_starts_with_a(self, tmp_path, save):
        a, u = values(N, X, Y), values(N, X, Y, T)
        save(tmp_path / "a.mat", {"a": a, "u": u, "t": np.arange(1.0, T + 1)[None]})
        whole = np.concatenate([a[:, None], np.moveaxis(u, -1, 1)], axis=1)
        assert_array_equal(open_dataset(tmp_path / "a.mat").read("u")[..., 0], whole)
        assert_array_equal(open_dataset(tmp_path / "a.mat", time_stride=2).read("u")[..., 0], whole[:, ::2])

    def test_trajectories(self, tmp_path, save):
        output = values(N, T, X)
        save(tmp_path / "a.mat", {"input": output[:, 0], "output": output, "tspan": np.linspace(0, 1, T)[None]})
        assert_array_equal(open_dataset(tmp_path / "a.mat").read("output")[..., 0], output)


def save_netcdf(path, **arrays):
    with netCDF4.Dataset(path, "w") as file:
        for name, array in arrays.items():
            dims = [file.createDimension(f"{name}_dim{axis}", length).name for axis, length in enumerate(array.shape)]
            file.createVariable(name, "f4", dims)[:] = array
    return path


@pytest.mark.parametrize(("clouds", "frames"), [(1, 1), (N, 1), (1, T)])
def test_gaot(tmp_path, clouds, frames):
    u, c, x = values(N, frames, 40, 1), values(N, 1, 40, 3), values(clouds, 1, 40, 2)
    dataset = open_dataset(save_netcdf(tmp_path / "a.nc", u=u, c=c, x=x))
    assert (dataset.points, dataset.grid, dataset.frames) == (40, None, None if frames == 1 else frames)
    assert_array_equal(dataset.read("u"), u[:, 0] if frames == 1 else u)
    assert_array_equal(dataset.locations.read(range(N)), np.broadcast_to(x[:, 0], (N, 40, 2)))


@pytest.mark.parametrize(("name", "channels"), [("velocity", 3), ("data", 5), ("solution", 2)])
def test_poseidon_trajectories(tmp_path, name, channels):
    array = values(N, T, channels, X, Y)
    assert_array_equal(
        open_dataset(save_netcdf(tmp_path / "a.nc", **{name: array})).read(name), np.moveaxis(array, 2, -1)
    )


def test_poseidon_wave_and_poisson(tmp_path):
    solution, c = values(N, T, X, Y), values(N, X, Y)
    wave = open_dataset(save_netcdf(tmp_path / "a.nc", solution=solution, c=c))
    assert_array_equal(wave.read("solution")[..., 0], solution)
    assert_array_equal(wave.read("c")[..., 0], c)
    poisson = open_dataset(save_netcdf(tmp_path / "b.nc", source=c, solution=solution[:, 0]))
    assert (poisson.frames, poisson.targets) == (None, ("solution",))


def save_well(path, reynolds):
    arrays = {
        "t0_fields/pressure": values(N, T, X, Y),
        "t0_fields/depth": values(X, 1),
        "t1_fields/velocity": values(N, T, X, Y, 2),
        "t2_fields/stress": values(N, T, X, Y, 2, 2),
        "dimensions/x": centres(X),
        "dimensions/y": centres(Y),
        "dimensions/time": np.arange(T) * 0.5,
        "scalars/Re": np.float32(reynolds),
    }
    with h5py.File(save_hdf5(path, arrays, {"n_spatial_dims": 2, "n_trajectories": N}), "a") as file:
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        for group in ("t0_fields", "t1_fields", "t2_fields", "scalars"):
            file[group].attrs["field_names"] = list(file[group])[::-1]
            for name, array in file[group].items():
                array.attrs.update(sample_varying=name not in ("depth", "Re"), time_varying=name not in ("depth", "Re"))
        for dim, kind in (("x", "Periodic"), ("y", "WALL")):
            file.create_group(f"boundary_conditions/{dim}_side").attrs.update(bc_type=kind, associated_dims=[dim])
    return arrays


def test_a_folder_of_the_well(tmp_path):
    second, first = save_well(tmp_path / "flow_10.hdf5", 10), save_well(tmp_path / "flow_9.hdf5", 9)
    dataset = open_dataset(tmp_path)
    assert (list(dataset.fields), dataset.domain.periodic) == (
        ["pressure", "depth", "velocity", "stress"],
        (True, False),
    )
    assert_array_equal(dataset.params["Re"], [9] * N + [10] * N)
    both = np.concatenate([first["t2_fields/stress"], second["t2_fields/stress"]])
    assert_array_equal(dataset.read("stress", slice(2, 5)), both[2:5].reshape(3, T, X, Y, 4))
    assert_array_equal(dataset.read("depth")[-1, ..., 0], np.broadcast_to(second["t0_fields/depth"], (X, Y)))
    assert open_dataset(tmp_path / "*_9.hdf5").samples == N


def test_pdearena(tmp_path):
    arrays = {f"valid/{name}": values(N, T, X, Y).astype(float) for name in ("u", "vx", "vy")}
    rows = {"valid/t": np.arange(T) * 1.5, "valid/x": np.linspace(0, 32, X), "valid/y": np.linspace(0, 32, Y)}
    extras = {name: np.tile(row, (N, 1)) for name, row in rows.items()} | {
        "valid/buo_y": values(N),
        "valid/dt": np.ones(N),
    }
    dataset = open_dataset(save_hdf5(tmp_path / "a.h5", arrays | extras))
    assert_array_equal(dataset.read("vy")[..., 0], arrays["valid/vy"])
    assert (dataset.times[1], list(dataset.params)) == (1.5, ["buo_y"])


def test_scalarflow(tmp_path):
    density, velocity = values(2, T + 1, Z, Y, X, 1), values(2, T, Z, Y, X, 3)
    for name, array in {"density": density, "velocity": velocity}.items():
        for sample, frame in np.ndindex(array.shape[:2]):
            folder = tmp_path / f"sim_{sample:06d}/reconstruction"
            folder.mkdir(parents=True, exist_ok=True)
            np.savez_compressed(folder / f"{name}_{frame:06d}.npz", data=array[sample, frame])
    assert_array_equal(open_dataset(tmp_path).read("density"), density[:, :T].swapaxes(2, 4))
    assert_array_equal(open_dataset(tmp_path / "sim_000001").read("velocity"), velocity[1:].swapaxes(2, 4))
    (folder / "density_000002.npz").unlink()
    with pytest.raises(InputError, match="lacks density_000002.npz"):
        open_dataset(tmp_path)
