import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opforge
from opforge.data.config import SplitConfig
from opforge.data.dataset import Dataset
from opforge.data.splits import split
from support import problem_for, random_inputs


@given(st.integers(1, 300), st.integers(40, 200), st.integers(2, 5), st.integers(0, 9))
def test_no_frame_of_any_sample_is_in_two_parts(samples, frames, window, seed):
    parts = split(Dataset("test", samples, {}, times=np.arange(frames)), SplitConfig(seed=seed), window)
    uses = np.zeros((samples, frames + window), int)
    for part in parts.values():
        assert len(part.samples) >= 1
        assert len(part.frames) >= window
        uses[part.samples, part.frames.start : part.frames.stop + window] += 1  # with the gap that must follow
    assert uses.max() == 1


def test_windows_pair_a_history_with_the_next_frame(tmp_path):
    u = np.random.default_rng(0).random((10, 7, 8)).astype(np.float32)
    np.savez(tmp_path / "steps.npz", u=u, t=np.arange(7) * 0.5, x=np.arange(8.0), nu=np.arange(10.0))
    problem = problem_for(tmp_path / "steps.npz", "data.history=2")
    examples = problem.parts["train"]
    assert (len(examples), problem.task.time_step) == (8 * 5, 0.5)
    [batch] = examples.batches([np.array([5 * 3 + 4])])
    sample = examples.part.samples[3]
    np.testing.assert_array_equal(batch.inputs[0].T, [u[sample, 4], u[sample, 5], np.full(8, sample)])
    np.testing.assert_array_equal(batch.targets[0, :, 0], u[sample, 6])


def test_periodicity_follows_from_the_values(tmp_path):
    x = random_inputs(40, (32, 48))[..., :24]
    np.savez(tmp_path / "strip.npz", x=x, y=x)
    assert problem_for(tmp_path / "strip.npz").task.grid.periodic == (True, False)
    for equation, pair, expected in [("burgers", ("u0", "u"), (True,)), ("darcy", ("a", "u"), (False, False))]:
        dataset = opforge.simulate(equation, tmp_path / equation, samples=20, resolution=32)
        np.savez(tmp_path / "bare.npz", x=dataset.read(pair[0]), y=dataset.read(pair[1]))
        assert problem_for(tmp_path / "bare.npz").task.grid.periodic == expected


def test_a_nan_is_located(tmp_path):
    x = random_inputs(40)
    y = x.copy()
    y[17, 3, 4] = np.nan
    np.savez(tmp_path / "pairs.npz", x=x, y=y)
    with pytest.raises(opforge.InputError, match="pairs.npz: field 'y' has a NaN or missing value in sample 17"):
        problem_for(tmp_path / "pairs.npz")
