import subprocess
from typing import ClassVar

import numpy as np
import pytest
import torch
import xarray
from scipy.interpolate import RegularGridInterpolator

import opforge
from opforge.errors import DivergedError
from opforge.physics.catalog import EQUATIONS
from opforge.physics.sampling import solve_samples
from processes import OPFORGE, Job, run_json, wait_for
from solving import sample
from support import TINY, run_cli

SMALL = {
    "burgers": {"resolution": 32, "amplitude": [1, 8], "max_step": 1, "viscosity": [0.5, 1]},
    "darcy": {"resolution": 12, "high": [4, 400]},
    "vorticity": {"resolution": 8, "frames": 3, "duration": 1, "amplitude": [1, 50]},
    "poisson": {"points": 60},
    "diffusion-reaction": {"resolution": 12, "frames": 5, "diffusivity_v": [1e-3, 0.1]},
    "navier-stokes": {"resolution": 12, "frames": 3, "duration": 0.5, "speed": [1, 50]},
    "plume": {"resolution": 8, "frames": 3, "duration": 1, "buoyancy": [1, 500]},
}


class Logistic(opforge.PeriodicEquation):
    """A user's own equation: ∂u/∂t = r u (1 − u) + D ∂²u/∂x²."""

    DIMS: ClassVar = 1
    TERMS: ClassVar = ("growth", "diffusion")

    equation: str = "logistic"
    rate: opforge.Parameter = 1.0

    def initial(self, rng, grid, params):
        return rng.uniform(0.3, 0.6) + 0.2 * np.sin(2 * np.pi * grid.mesh()[0])

    def build_terms(self, space, params):
        def growth(spectrum):
            u = space.to_values(spectrum)
            return space.to_spectrum(params["rate"] * u * (1 - u))

        return {"growth": opforge.Explicit(growth), "diffusion": 0.01 * space.laplacian}


class Explosive(Logistic):
    def initial(self, rng, grid, params):
        return np.full(grid.shape, -5.0 if rng.random() < 0.1 else 0.5)


@pytest.mark.parametrize("name", SMALL)
def test_a_sample_does_not_depend_on_its_batch_mates(name):
    equation = EQUATIONS[name](**SMALL[name])
    together, alone = sample(equation, 4), solve_samples(equation, range(2, 3), torch.device("cpu")).fields
    for field, values in alone.items():
        np.testing.assert_allclose(together[field][2], values[0], atol=2e-5 * np.abs(values).max())


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("terms", ["full", "basic"])
def test_what_is_solved_is_what_is_stored(tmp_path, name, terms):
    dataset = opforge.simulate(name, tmp_path, samples=3, shard_size=2, terms=terms, **SMALL[name])
    for field, values in sample(EQUATIONS[name](terms=terms, **SMALL[name]), 2).items():
        np.testing.assert_array_equal(dataset.read(field)[:2], values)
        with xarray.open_dataset(min(tmp_path.glob("shard-*")), engine="netcdf4") as shard:
            np.testing.assert_array_equal(shard[field].values.ravel(), values.ravel())
    assert dataset.samples == 3
    assert dataset.metadata["seconds_per_sample"] > 0


def test_a_drawn_parameter_is_the_one_that_was_solved_with(tmp_path):
    ranged = opforge.simulate(
        "burgers", tmp_path, samples=30, viscosity={"low": 0.1, "high": 10, "log": True}, terms="basic"
    )
    first, last = (np.fft.rfft(ranged.read(name)[..., 0])[:, 1] for name in ("u0", "u"))
    np.testing.assert_allclose(-np.log(np.abs(last / first)), ranged.params["viscosity"], rtol=1e-3)
    assert 0.3 < np.median(ranged.params["viscosity"]) < 3


def test_a_coarse_simulation_is_interpolated_back_up():
    small = EQUATIONS["diffusion-reaction"](resolution=12, frames=6)
    full = small.replace(resolution=16, frames=11, coarse={"resolution": 12, "frames": 6})
    coarse_axes, fine_axes = ([e.times(), *(axis.coordinates() for axis in e.domain().axes)] for e in (small, full))
    inside = [np.clip(fine, coarse[0], coarse[-1]) for fine, coarse in zip(fine_axes, coarse_axes, strict=True)]
    exact = RegularGridInterpolator(coarse_axes, sample(small)["u"][0])(tuple(np.meshgrid(*inside, indexing="ij")))
    np.testing.assert_allclose(sample(full)["u"][0], exact, atol=1e-6)


def test_a_coarse_periodic_simulation_wraps_around():
    fine = sample(EQUATIONS["burgers"](resolution=32, coarse={"resolution": 16}))["u"][0, :, 0]
    assert fine[-1] == pytest.approx((fine[-2] + fine[0]) / 2)


def test_a_users_own_equation_simulates_and_trains(tmp_path):
    dataset = opforge.simulate(Logistic(resolution=16), tmp_path, samples=3, terms="growth", rate=2)
    np.testing.assert_allclose(dataset.read("u"), 1 / (1 + (1 / dataset.read("u0") - 1) * np.exp(-2)), rtol=1e-5)
    result = opforge.train({"data": {"simulate": Logistic(resolution=16, samples=40)}}, *TINY, "train.epochs=30")
    assert result.model_uri == "models:/logistic/1"
    assert result.metrics["test_rel_l2"] < 0.02


def test_changed_code_is_not_mistaken_for_the_same_simulation(tmp_path):
    opforge.simulate(Logistic(resolution=8, samples=1), tmp_path)
    with pytest.raises(opforge.InputError, match="revision"):
        opforge.simulate(Explosive(resolution=8, samples=1), tmp_path)


def test_a_blow_up_names_its_cause_and_stores_nothing(tmp_path):
    with pytest.raises(DivergedError, match=r"logistic failed for samples [1-9].*rate=1.*blew up.*Nothing was stored"):
        opforge.simulate(Explosive(resolution=8, samples=40, shard_size=1), tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["burgers", "viscosity=0"], "viscosity: must be above 0"),
        (["burgers", "viscosity=[2,1]"], "must rise"),
        (["burgers", "terms=advecton"], "Did you mean 'advection'"),
        (["darcy", "terms=source"], "without 'diffusion'"),
        (["darcy", "--resolution", "100000"], "above the limit"),
        (["darcy", "coarse.frames=3"], "no frames"),
        (["poisson", "shape=square"], "no shape 'square'"),
        (["plume", "--resolution", "8,8"], "one count or 3"),
        (["diffusion-reaction", "diffusivity_u=-1"], "cannot be negative"),
    ],
)
def test_an_impossible_setting_is_named_and_stores_nothing(tmp_path, capsys, arguments, message):
    code, _, err = run_cli(capsys, "simulate", *arguments, "--out", tmp_path / "out")
    assert code == 2
    assert message in err
    assert not list(tmp_path.iterdir())


def test_a_finished_dataset_is_reused_and_never_overwritten(tmp_path):
    opforge.simulate("darcy", tmp_path, samples=3, resolution=8)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    opforge.simulate("darcy", tmp_path, samples=3, resolution=[8, 8], terms="full")
    with pytest.raises(opforge.InputError, match="seed=0, not 1"):
        opforge.simulate("darcy", tmp_path, samples=3, resolution=8, seed=1)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == written


def test_a_killed_job_resumes_on_ray_to_the_same_data(tmp_path):
    arguments = ["simulate", "navier-stokes", "--samples", 24, "--resolution", 16, "frames=3", "shard_size=2", "--out"]
    out = tmp_path / "killed"
    with Job([*OPFORGE, *arguments, out], stderr=subprocess.DEVNULL):
        wait_for(lambda: len(list(out.glob("shard-*"))) >= 2)
    finished = {path: path.stat().st_mtime_ns for path in out.glob("shard-*")}
    with pytest.raises(opforge.InputError, match="unfinished"):
        opforge.open_dataset(out)
    run_json(*arguments, out, "cluster.workers=2")
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    straight = opforge.simulate(
        "navier-stokes", tmp_path / "straight", samples=24, resolution=16, frames=3, shard_size=2
    )
    assert opforge.open_dataset(out).fingerprint == straight.fingerprint
