import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import opforge
from opforge.data.task import Task
from opforge.evaluation.calibration import conformal_quantile
from opforge.models.novelty import Gaussian, describe
from opforge.physics.grid import Grid
from support import TINY, problem_for, random_inputs, run_cli, smooth, smoothing_pairs, waves


def errors_of(predicted, truth, lead=1):
    flat = (*truth.shape[:lead], -1)
    return np.linalg.norm(predicted.reshape(flat) - truth.reshape(flat), axis=-1) / np.linalg.norm(
        truth.reshape(flat), axis=-1
    )


@pytest.fixture(scope="module")
def smoother(tmp_path_factory):
    path = smoothing_pairs(tmp_path_factory.mktemp("trust") / "smoother.npz", samples=1200)
    settings = ("data.split.calibration=600", "train.steps=200")
    return opforge.load(opforge.train({"data": {"uri": str(path)}}, *TINY, *settings).model_uri)


@given(st.integers(19, 300), st.sampled_from([0.5, 0.8, 0.9, 0.95]))
def test_the_quantile_is_the_least_that_covers_an_exchangeable_score(count, coverage):
    scores = np.random.default_rng(count).permutation(count + 1)
    covered = sum(scores[new] <= conformal_quantile(np.delete(scores, new), coverage) for new in range(count + 1))
    assert coverage - 1e-9 <= covered / (count + 1) < coverage + 1 / (count + 1)


def test_fresh_data_is_covered_and_seldom_flagged(smoother):
    x = random_inputs(3000, seed=11)
    answer = smoother.answer(x)
    np.testing.assert_array_equal(answer.values, smoother.predict(x))
    assert np.mean(errors_of(answer.values, smooth(x)) <= answer.error_bound) == pytest.approx(0.95, abs=0.03)
    assert 0 < answer.out_of_distribution.mean() <= 0.05


@pytest.mark.parametrize(
    "shift",
    [lambda x: 5 * x, lambda x: x + 1, lambda x: x + 0.1 * np.random.default_rng(0).standard_normal(x.shape)],
    ids=["amplitude", "offset", "noise"],
)
def test_shifted_inputs_are_flagged(smoother, shift):
    assert smoother.answer(shift(random_inputs(200, seed=12))).out_of_distribution.mean() > 0.95


def test_no_bound_is_claimed_on_another_grid(smoother):
    answer = smoother.answer(random_inputs(2, (24, 20)))
    assert answer.error_bound is None
    assert answer.novelty.shape == (2,)


@pytest.mark.parametrize("grid", [(16, 12), (31, 24), (64, 9)])
def test_a_wave_is_described_alike_on_any_grid(grid):
    task = Task(grid=Grid.box((16, 12), periodic=True), inputs={"a": 1}, params=("p",), targets={"u": 1})
    x, y = np.meshgrid(*(2 * np.pi * np.arange(size) / size for size in grid), indexing="ij")
    field = 3 + 2 * np.cos(x) + 4 * np.sin(y) + np.cos(5 * x + y)
    described = describe(task, torch.tensor(np.stack([field, np.full(grid, 7)], axis=-1)[None]))
    mean, _, _, *first_waves = described.levels[0, 0]
    np.testing.assert_allclose([mean, *first_waves], [3, 1, 0, 0, -2], atol=1e-9)
    np.testing.assert_allclose(described.powers[0, 0], [1 / 2, 0, 4 / 2 + 16 / 2], atol=1e-9)
    assert described.params.tolist() == [[7]]


def test_the_distance_is_mahalanobis():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((500, 3)) @ (10 * rng.standard_normal((3, 3))) + 5
    centred = rows - rows.mean(axis=0)
    exact = np.einsum("ni,ij,nj->n", centred, np.linalg.inv(np.cov(rows.T, bias=True)), centred) ** 0.5
    np.testing.assert_allclose(Gaussian.fit(rows, independent=10**9).distance(rows), exact, rtol=1e-3)


def test_rollout_bounds_cover_the_worst_frame_and_give_the_horizon(tmp_path):
    settings = ("data.history=2", "data.split.calibration=200", "train.steps=150", "trust.steps=8")
    config = {"data": {"uri": str(waves(tmp_path / "bounded.nc", samples=300, frames=12))}}
    operator = opforge.load(opforge.train(config, *TINY, *settings).model_uri)
    fresh = opforge.open_dataset(waves(tmp_path / "fresh.nc", samples=1000, frames=12, seed=5)).read("u")
    for steps in (1, 4, 8):
        answer = operator.answer(fresh[:, :2], steps)
        worst = errors_of(answer.values, fresh[:, 2 : 2 + steps], lead=2).max(axis=1)
        assert 0.92 <= np.mean(worst <= answer.error_bound) < 1
    assert operator.answer(fresh[:1, :2], 9).error_bound is None
    trust = operator.spec.trust
    assert trust.replace(tolerance=(trust.bound(5) + trust.bound(6)) / 2).horizon == 5


def test_a_parameter_beyond_its_range_is_flagged(evolving_model, tmp_path):
    operator = opforge.load(evolving_model.model_uri)
    fresh = opforge.simulate("burgers", tmp_path / "fresh", samples=20, resolution=32, frames=11, viscosity=0.2, seed=9)
    flags = [operator.answer(fresh.read("u")[:, 3:5], params={"viscosity": v}).out_of_distribution for v in (0.2, 0.34)]
    assert flags[0].mean() <= 0.1
    assert flags[1].all()


def test_the_bound_of_a_point_cloud_includes_the_error_of_gridding(tmp_path):
    equation = {"equation": "poisson", "samples": 20, "points": 300}
    config = {"name": "clouded", "data": {"simulate": equation, "grid": 12, "split": {"test": 2, "validation": 2}}}
    operator = opforge.load(opforge.train(config, *TINY, "train.epochs=20").model_uri)
    data, rows = opforge.simulate("poisson", tmp_path / "same", samples=24, points=300), slice(4, 24)
    inputs = {name: data.read(name, rows) for name in operator.task.given_at_points}
    answer = operator.answer(inputs, points=data.locations.read(range(1)))
    assert answer.error_bound == pytest.approx(errors_of(answer.values, data.read("u", rows)).max(), rel=1e-4)


def test_calibration_samples_are_in_no_other_part(tmp_path):
    parts = problem_for(smoothing_pairs(tmp_path / "parts.npz", samples=300)).parts
    assert len(parts["calibration"]) == 30
    assert sorted(np.concatenate([each.part.samples for each in parts.values()])) == list(range(300))


def test_with_too_few_samples_a_model_says_that_it_is_uncalibrated(steady_model, capsys):
    answer = opforge.load(steady_model.model_uri).answer(random_inputs(1))
    assert (answer.error_bound, answer.out_of_distribution) == (None, None)
    assert "trust: uncalibrated" in run_cli(capsys, "models", "show", "steady")[1]
