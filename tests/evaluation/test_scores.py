import numpy as np
import pytest
import torch

from opforge.data.examples import Examples
from opforge.data.splits import Part
from opforge.evaluation.baselines import baseline_errors
from opforge.evaluation.scores import score
from opforge.metrics.fields import boundary_weights
from support import problem_for, waves
from writing import save_hdf5


def all_examples(path, *settings):
    problem = problem_for(path, "model.modes=1", *settings)
    return Examples(problem.dataset, problem.task, Part.whole(problem.dataset), torch.device("cpu"), 1 << 30)


def scores_of(tmp_path, truth, error):
    """The input is the prediction."""
    path = save_hdf5(tmp_path / "a.h5", {"x": truth + error, "y": truth})
    return score(
        lambda inputs: inputs, all_examples(path, f"data.axes=sample,{','.join('xyz'[: truth.ndim - 2])},channel")
    )


def test_errors_worked_by_hand(tmp_path):
    truth, error = np.ones((3, 3, 3, 2)) * [2, 4], np.zeros((3, 3, 3, 2))
    error[0, 0, 0, 0], error[1, 1, 1, 1] = 3, -6  # a corner in one sample, and the centre in another
    found = scores_of(tmp_path, truth, error).overall
    assert found["rel_l2"] == pytest.approx((3 + 6) / np.sqrt(9 * 20) / 3)
    assert found["rmse"] == pytest.approx((1 + 2) / 6)
    assert found["nrmse"] == pytest.approx((1 / 2 + 2 / 4) / 6)
    assert found["max_error"] == 6
    assert found["boundary_rmse"] == pytest.approx(np.sqrt(2 * 9 / 12) / 6)
    assert found["conservation_rmse"] == pytest.approx((1 / 3 + 2 / 3) / np.sqrt(3) / 2)


def test_frequency_bands_worked_by_hand(tmp_path):
    x, y = np.meshgrid(*[2 * np.pi * np.arange(40) / 40] * 2, indexing="ij")
    # |k| is 1, 5 and 15, which is 0.05, 0.25 and 0.75 of the Nyquist frequency.
    error = np.broadcast_to((np.cos(x) + 2 * np.cos(3 * x + 4 * y) + 3 * np.cos(15 * y))[..., None], (3, 40, 40, 1))
    found = scores_of(tmp_path, np.ones_like(error), error).overall
    for band, amplitude, shells in [("low", 1, 4), ("mid", 2, 8), ("high", 3, 8)]:
        assert found[f"band_rmse_{band}"] == pytest.approx(amplitude / np.sqrt(2), rel=1e-5)
        assert found[f"frmse_{band}"] == pytest.approx(amplitude / 2 / shells, rel=1e-4)


def test_a_band_beyond_the_grid_is_left_out(tmp_path):
    assert "frmse_high" not in scores_of(tmp_path, np.ones((3, 16, 16, 1)), 1).overall


def test_the_boundary_of_a_mask_includes_its_holes():
    inside = torch.ones(1, 5, 5, 1)
    inside[0, 2, 2] = 0
    assert boundary_weights(inside, inside)[0, 2, :, 0].tolist() == [1, 1, 0, 1, 1]


def test_no_score_depends_on_the_batch_size(tmp_path, monkeypatch):
    examples, found = all_examples(waves(tmp_path / "a.nc", 5, 9, (30, 28))), []
    for cells in (1, 7 * 30 * 28, 1 << 20):
        monkeypatch.setattr("opforge.runtime._CELLS_PER_PASS", cells)
        found.append(score(lambda inputs: inputs[..., -1:], examples).overall | baseline_errors(examples, 1))
    assert found[0] == pytest.approx(found[1], rel=1e-9) == found[2]


@pytest.mark.parametrize("history", [1, 2])
def test_baselines_worked_by_hand_score_only_predicted_frames(tmp_path, history):
    u = np.broadcast_to(np.array([1.0, 2, 4, 8])[:, None], (6, 4, 9))
    examples = all_examples(save_hdf5(tmp_path / "a.h5", {"u": u, "t": np.arange(4)}), f"data.history={history}")
    truths = np.array([2, 4, 8])[history - 1 :]
    expected = {
        "mean_field": np.mean(np.abs(truths - truths.mean()) / truths),
        "last_frame": 0.5,
        "linear_extrapolation": 0.25,
    }
    assert baseline_errors(examples, 1) == pytest.approx(expected)
