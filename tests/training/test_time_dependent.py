import numpy as np
import pytest
import torch

import opforge
from opforge.cluster.config import ClusterConfig
from opforge.metrics.errors import rms
from opforge.training.feed import Feed
from opforge.training.objective import Objective
from opforge.training.problem import prepare
from opforge.training.team import Team
from opforge.workflows.config import RunConfig
from opforge.workflows.settings import load_settings, presets
from opforge.workflows.sources import freeze, materialise
from solving import relative_error
from support import TINY, problem_for, waves


def first_portions(problem):
    return next(Feed(problem, Team()).epoch(0, 0, True))


def test_a_users_trajectories_need_no_setting_of_data_or_model(tmp_path):
    result = opforge.train({"data": {"uri": str(waves(tmp_path / "own.nc", 36, 30, (48,)))}}, "train.steps=800")
    operator, fresh = (
        opforge.load(result.model_uri),
        opforge.open_dataset(waves(tmp_path / "new.nc", 8, 30, (48,), seed=1)).read("u"),
    )
    history, truth = fresh[:, : operator.history], fresh[:, operator.history :][:, :10]
    assert relative_error(operator.rollout(history, 10), truth) < relative_error(history[:, -1:], truth) / 20


def test_the_unrolled_loss_is_that_of_a_rollout(tmp_path):
    problem = problem_for(waves(tmp_path / "a.nc"), "train.unroll=3", "train.loss=mse")
    objective, [portion] = Objective(problem, Team()), first_portions(problem)
    network, inputs, errors = objective.network, portion.batch.inputs, []
    for step in range(3):
        frame = network(inputs)
        errors.append(rms((frame - portion.batch.future[:, step]) / network.head.statistics.scale) ** 2)
        inputs = torch.cat([inputs[..., 1:], frame], dim=-1)
    assert objective([portion], False)["train_loss"].item() == pytest.approx(
        torch.stack(errors).mean().item(), rel=1e-4
    )


def test_input_noise_has_the_stated_size_and_spares_the_targets(tmp_path):
    path = waves(tmp_path / "a.nc")
    [clean], [noisy] = (first_portions(problem_for(path, f"train.input_noise={level}")) for level in (0, 0.1))
    spread = opforge.open_dataset(path).read("u").std()
    assert (noisy.batch.inputs - clean.batch.inputs).std().item() == pytest.approx(0.1 * spread, rel=0.1)
    assert torch.equal(noisy.batch.targets, clean.batch.targets)


def test_only_named_symmetries_are_applied_and_inputs_move_with_targets(tmp_path):
    path = waves(tmp_path / "a.nc", speed=1, damping=0, grid=(25,))
    [plain], [shifted] = (first_portions(problem_for(path, *setting)) for setting in ((), ("data.augment=shift-x",)))
    assert not problem_for(path).symmetries
    assert not torch.equal(plain.batch.inputs, shifted.batch.inputs)
    np.testing.assert_allclose(shifted.batch.targets[..., 0], shifted.batch.inputs[..., -1].roll(1, 1), atol=1e-6)
    with pytest.raises(opforge.InputError, match="no symmetry of this grid 'swap-xy'"):
        problem_for(path, "data.augment=swap-xy")


def test_fine_tuning_starts_from_the_registered_model(tmp_path):
    source, target = waves(tmp_path / "source.nc"), waves(tmp_path / "target.nc", 10, speed=0.45, seed=1)
    opforge.train({"data": {"uri": str(source)}}, *TINY, "train.epochs=10")
    tuned, fresh = (
        opforge.train({"data": {"uri": str(target)}}, *start, "train.epochs=3")
        for start in (["init=models:/source@champion"], TINY)
    )
    assert tuned.metrics["test_rel_l2"] < fresh.metrics["test_rel_l2"] / 2
    assert opforge.load(tuned.model_uri).spec.provenance["config"]["init"] == "models:/source/1"


def test_fine_tuning_simulates_samples_that_the_first_model_never_saw(evolving_model):
    simulate = {"equation": "burgers", "samples": 4, "resolution": 32, "frames": 11}
    tuned = opforge.train(
        {"name": "tuned", "init": evolving_model.model_uri, "data": {"simulate": simulate}}, "train.epochs=1"
    )
    assert opforge.load(tuned.model_uri).spec.provenance["config"]["data"]["simulate"]["seed"] == 1


@pytest.mark.parametrize("name", [name for name in presets() if not name.startswith(("tune-", "study-"))])
def test_every_preset_takes_a_step_at_its_own_grid_and_model_size(name):
    settings = load_settings(
        name, ["data.simulate.samples=2", "data.split={validation: 1, test: 1}", "train.batch_size=1"]
    )
    if name.endswith(("stokes-transformer", "plume-transformer")):  # the third transformer has the same depth
        settings["model"] |= {"encoder_layers": 1, "decoder_layers": 1}
    config = RunConfig.parse(settings)
    equation = config.data.simulate
    if equation.times() is not None:
        equation = equation.replace(frames=11, duration=0.01, max_step=0.001)
    multiphysics = config.multiphysics and config.multiphysics.replace(cost=1, ratio=1, batch_size=1)
    config = config.replace(data=config.data.replace(simulate=equation), multiphysics=multiphysics)
    problem = prepare(materialise(freeze(config), ClusterConfig()), torch.device("cpu"))
    objective = Objective(problem, Team())
    objective.total(objective(first_portions(problem), config.alignment.weight > 0)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in objective.network.parameters())
