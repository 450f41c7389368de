import pytest
import torch

from opforge import InputError
from opforge.training.checkpoints import CheckpointConfig, Checkpoints
from opforge.training.loop import fit
from opforge.training.team import Team
from support import Recorder, problem_for, waves

STEPS_PER_EPOCH = 4


class KilledError(Exception):
    pass


class Killer(Recorder):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def progress(self, fraction, status):
        self.steps -= 1
        if not self.steps:
            raise KilledError


@pytest.fixture(scope="module", params=["adamw", "soap"])
def problem(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    methods = (
        f"multiphysics.data={waves(folder / 'basic.nc', speed=0)}",
        "lr2.weight=1e-3",
        "data.augment=shift-x",
        "train.input_noise=0.01",
    )
    return problem_for(
        waves(folder / "full.nc", 10, 10), *methods, f"train.optimizer={request.param}", "train.epochs=4"
    )


@pytest.mark.parametrize("interval", [{"seconds": 0}, {"epochs": 1}])
@pytest.mark.parametrize("steps", [3, 2 * STEPS_PER_EPOCH, 2 * STEPS_PER_EPOCH + 1, 14])
def test_a_kill_in_either_stage_or_between_them_resumes_to_the_same_bits(problem, tmp_path, steps, interval):
    straight, checkpoints = (
        fit(problem, Recorder(), Team()),
        Checkpoints(str(tmp_path), CheckpointConfig(**interval), "data"),
    )
    assert straight.metrics["train_steps"] == 4 * STEPS_PER_EPOCH
    with pytest.raises(KilledError):
        fit(problem, Killer(steps), Team(), checkpoints)
    counter = Killer(0)
    resumed = fit(problem, counter, Team(), checkpoints)
    assert -counter.steps < 4 * STEPS_PER_EPOCH - steps + STEPS_PER_EPOCH + 1
    torch.testing.assert_close((resumed.weights, resumed.stage1), (straight.weights, straight.stage1), atol=0, rtol=0)
    assert resumed.history == straight.history
    assert len(list(tmp_path.iterdir())) == 2


def test_other_data_and_damage_are_refused(problem, tmp_path):
    fit(problem, Recorder(), Team(), Checkpoints(str(tmp_path), CheckpointConfig(), "data"))
    with pytest.raises(InputError, match="data has changed"):
        fit(problem, Recorder(), Team(), Checkpoints(str(tmp_path), CheckpointConfig(), "other"))
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        fit(problem, Recorder(), Team(), Checkpoints(str(tmp_path), CheckpointConfig(), "data"))
