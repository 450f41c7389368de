import numpy as np
import pytest
import torch

from opforge.errors import DivergedError, InputError
from opforge.metrics.errors import relative_l2
from opforge.models.network import Network
from support import fit_here, problem_for, random_inputs, smooth, smoothing_pairs


@pytest.fixture
def pairs(tmp_path):
    return smoothing_pairs(tmp_path / "pairs.npz")


def test_relative_l2_matches_values_worked_by_hand():
    truth = torch.tensor([[3.0, 4.0], [0.0, 0.0], [3e-30, 4e-30]])
    prediction = torch.tensor([[3.0, 5.0], [1.0, -1.0], [3e-30, 2e-30]])
    assert relative_l2(prediction, truth, typical=4).tolist() == pytest.approx([0.2, 0.25, 0.4])


def test_a_seed_repeats_a_run_and_leaves_the_callers_random_state(pairs):
    before = torch.get_rng_state()
    first, again, other = (fit_here(pairs, "train.epochs=2", f"seed={seed}")[0].weights for seed in (1, 1, 2))
    torch.testing.assert_close(first, again, atol=0, rtol=0)
    assert not torch.equal(first["head.weight"], other["head.weight"])
    assert torch.equal(before, torch.get_rng_state())


def test_the_best_epoch_on_validation_is_kept(tmp_path):
    noise = np.random.default_rng(1).standard_normal((40, 12, 10))
    np.savez(tmp_path / "noise.npz", x=random_inputs(40), y=noise)  # training can only overfit
    trained, epochs = fit_here(tmp_path / "noise.npz", "train.epochs=40")
    errors = [metrics["val_rel_l2"] for metrics in epochs.values()]
    assert trained.metrics["best_epoch"] == np.argmin(errors) + 1 < 40
    problem = problem_for(tmp_path / "noise.npz")
    network = Network(problem.recipe.model, problem.task)
    network.load_state_dict(trained.weights)
    [batch] = problem.parts["validation"].sweep()
    assert relative_l2(network(batch.inputs), batch.targets).mean().item() == pytest.approx(min(errors))


def test_normalisation_is_per_channel_and_from_training_samples_only(pairs):
    trained, _ = fit_here(pairs, "train.epochs=1")
    seen = np.load(pairs)["y"][problem_for(pairs).parts["train"].part.samples]
    assert trained.weights["head.statistics.mean"].item() == pytest.approx(seen.mean(), rel=1e-4)
    assert trained.weights["head.statistics.scale"].item() == pytest.approx(seen.std(), rel=1e-5)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_units_do_not_matter(tmp_path, pairs, unit):
    np.savez(tmp_path / "scaled.npz", **{name: values * unit for name, values in np.load(pairs).items()})
    errors = [
        fit_here(path, "train.epochs=3")[0].metrics["best_val_rel_l2"] for path in (pairs, tmp_path / "scaled.npz")
    ]
    assert errors[1] == pytest.approx(errors[0], rel=1e-2)


def test_a_constant_channel_and_a_zero_target_train_well(tmp_path):
    x = random_inputs(80)
    x[::5] = 0
    np.savez(tmp_path / "pairs.npz", x=np.stack([x, np.full_like(x, 7)], axis=-1), y=smooth(x)[..., None])
    trained, epochs = fit_here(tmp_path / "pairs.npz", "train.epochs=60")
    assert np.isfinite([value for metrics in epochs.values() for value in metrics.values()]).all()
    assert trained.metrics["best_val_rel_l2"] < 0.3


def test_a_plateau_ends_each_stage(pairs):
    _, epochs = fit_here(pairs, "train.epochs=20", "train.patience=2", "train.min_gain=10")
    assert list(epochs) == [1, 2, 3, 11, 12, 13]


def test_bfloat16_learns(pairs):
    assert fit_here(pairs, "train.epochs=30", "train.precision=bfloat16")[0].metrics["best_val_rel_l2"] < 0.2


def test_divergence_says_when(pairs):
    with pytest.raises(DivergedError, match="epoch 1, step 2"):
        fit_here(pairs, "train.optimizer=adamw", "train.learning_rate=1e20", "train.warmup=0")


def test_too_many_modes_name_the_limit(pairs):
    with pytest.raises(InputError, match=r"12×10 grid holds at most \[6, 5\]"):
        problem_for(pairs, "model.modes=32")
