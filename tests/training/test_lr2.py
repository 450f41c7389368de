import math

import pytest
import torch

from opforge.metrics.contrastive import alignment, info_nce
from opforge.metrics.fields import split_into_bands
from opforge.training.feed import Feed
from opforge.training.lr2 import LR2Config
from opforge.training.objective import Objective
from opforge.training.team import Team
from support import fit_here, problem_for, smoothing_pairs

# The cosines are [[1, 0.6], [0, 0.8]].
LEFT = torch.tensor([[2.0, 0.0], [0.0, 5.0]])
RIGHT = torch.tensor([[7.0, 0.0], [3.0, 4.0]])


def test_info_nce_matches_a_case_worked_by_hand():
    # At τ = 0.5 the logits are [[2, 1.2], [0, 1.6]], and each term is log(1 + exp(other − own)).
    rows = (math.log1p(math.exp(-0.8)) + math.log1p(math.exp(-1.6))) / 2
    columns = (math.log1p(math.exp(-2.0)) + math.log1p(math.exp(-0.4))) / 2
    assert info_nce(LEFT, RIGHT, 0.5, symmetric=False) == pytest.approx(rows)
    assert info_nce(LEFT, RIGHT, 0.5) == pytest.approx((rows + columns) / 2)


def test_alignment_matches_a_case_worked_by_hand():
    expected = {"cosine_similarity": 0.9, "unmatched_similarity": 0.3, "retrieval_accuracy": 1.0}
    assert alignment(LEFT, RIGHT) == pytest.approx(expected)
    assert alignment(LEFT, RIGHT.flip(0))["retrieval_accuracy"] == 0


def test_with_bands_the_loss_is_the_mean_of_theirs():
    # The second band has its partners exchanged, so its cosines are [[0.6, 1], [0.8, 0]].
    codes = torch.stack([torch.cat([LEFT, LEFT], dim=1), torch.cat([RIGHT, RIGHT.flip(0)], dim=1)], dim=1)
    expected = sum(math.log1p(math.exp(gap)) for gap in (-0.8, -1.6, 0.8, 1.6)) / 4
    assert LR2Config(bands=True, latent_size=2, temperature=0.5, symmetric=False).loss(codes) == pytest.approx(expected)


@pytest.mark.parametrize("size", [64, 65])
def test_waves_fall_into_their_bands(size):
    x, y = torch.meshgrid(torch.arange(40) * 2 * math.pi / 40, torch.arange(size) * 2 * math.pi / size, indexing="ij")
    # At 0.08, 0.21 and 0.35 of the Nyquist frequency.
    waves = [wave[None, ..., None] for wave in (1 + (x - 2 * y).sin(), (3 * x + 5 * y).cos(), (7 * x).sin())]
    torch.testing.assert_close(split_into_bands(sum(waves)), waves, atol=1e-5, rtol=0)


@pytest.mark.parametrize("bands", [False, True])
@pytest.mark.parametrize("grid", [(16,), (12, 10), (8, 9, 8)])
def test_stage_1_aligns_and_stage_2_drops_the_encoders(tmp_path, grid, bands):
    pairs = smoothing_pairs(tmp_path / "pairs.npz", samples=30, grid=grid)
    trained, epochs = fit_here(pairs, "train.epochs=4", f"lr2={{bands: {bands}, latent_size: 12}}")
    assert LR2Config.of_encoders(trained.stage1) == LR2Config(bands=bands, latent_size=12)
    plain, _ = fit_here(pairs, "train.epochs=4")
    assert [metrics["stage"] for metrics in epochs.values()] == [1, 1, 2, 2]
    assert ["lr2_loss" in metrics for metrics in epochs.values()] == [True, True, False, False]
    assert 0 < epochs[1]["lr2_gradient_share"] < 1
    assert any(name.startswith("encoders.") for name in trained.stage1)
    assert not plain.stage1
    assert {name: values.shape for name, values in trained.weights.items()} == {
        name: values.shape for name, values in plain.weights.items()
    }


def test_alignment_is_learned(tmp_path):
    pairs = smoothing_pairs(tmp_path / "pairs.npz", samples=200)
    _, epochs = fit_here(pairs, "train.epochs=16", "lr2.weight=0.1", "lr2.stage1_fraction=1")
    assert epochs[16]["lr2_retrieval_accuracy"] > 0.4  # chance is 0.05
    assert epochs[16]["lr2_cosine_similarity"] > epochs[16]["lr2_unmatched_similarity"] + 0.2


def test_the_control_differs_in_the_loss_alone(tmp_path):
    pairs = smoothing_pairs(tmp_path / "pairs.npz")
    faint, _ = fit_here(pairs, "train.epochs=2", "lr2.weight=1e-30")
    control, _ = fit_here(pairs, "train.epochs=2", "lr2.weight=0")
    torch.testing.assert_close(faint.weights, control.weights, atol=1e-4, rtol=0)


def test_the_gradient_share_matches_separate_backward_passes(tmp_path):
    problem = problem_for(smoothing_pairs(tmp_path / "pairs.npz"), "lr2.weight=0.5", "train.loss_weight=3")
    objective, portions = Objective(problem, Team()), next(Feed(problem, Team()).epoch(0, 0, False))
    norms = []
    for term, weight in {"train_loss": 3, "lr2_loss": 0.5}.items():
        objective.zero_grad()
        (weight * objective(portions, True)[term]).backward()
        norms.append(math.sqrt(sum(p.grad.square().sum() for p in objective.network.backbone.parameters())))
    share = objective.gradient_share(objective(portions, True))
    assert share == pytest.approx(norms[1] / sum(norms), rel=1e-4)
