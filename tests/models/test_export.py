import numpy as np
import onnxruntime
import pytest
import torch

import opforge
from opforge.data.task import Task
from opforge.models.backbone import BACKBONES
from opforge.models.export import to_onnx
from opforge.models.network import Network
from opforge.models.operator import Operator, OperatorSpec
from opforge.physics.grid import Grid
from support import random_inputs, run_cli

EVOLVING = {"state": {"u": 2}, "inputs": {"solid": 1}, "mask": "solid", "params": ("nu",), "history": 2}
STEADY = {"inputs": {"a": 1}, "targets": {"u": 1}}


@pytest.mark.parametrize(
    ("model", "roles", "trained", "grid"),
    [
        ({"layers": 2, "standardise_windows": True}, EVOLVING, (8, 6, 5), (8, 6, 5)),
        ({"layers": 1}, EVOLVING, (16,), (16,)),
        ({"backbone": "fno", "layers": 1, "modes": 200, "padding": 0}, STEADY, (512,), (512,)),
        ({"backbone": "ffno", "layers": 1}, STEADY, (12, 9), (7, 16)),
        ({"backbone": "transformer", "encoder_layers": 1, "decoder_layers": 0}, EVOLVING, (12, 9), (16, 16)),
    ],
)
def test_onnxruntime_matches_pytorch_at_any_batch_size(model, roles, trained, grid):
    torch.manual_seed(0)
    task = Task(grid=Grid.box(trained, periodic=len(trained) == 1), **roles)
    config = BACKBONES.select(model | {"width": 4}).resolve(task.grid)
    operator = Operator(OperatorSpec(model=config, task=task), Network(config, task).state_dict())
    session, rng = onnxruntime.InferenceSession(to_onnx(operator, grid)), np.random.default_rng(0)
    for batch in (1, 3):
        shapes = task.input_shapes(grid).items()
        given = {name: rng.standard_normal((batch, *shape[1:]), np.float32) for name, shape in shapes}
        exact = operator.predict(
            {name: given[name] for name in task.given}, {name: given[name] for name in task.params}
        )
        np.testing.assert_allclose(session.run(None, given)[0], exact, atol=2e-5)


def test_the_file_works_in_physical_units(steady_model, tmp_path, capsys):
    assert run_cli(capsys, "export", steady_model.model_uri, "--out", tmp_path / "model.onnx")[0] == 0
    x = random_inputs(5)[..., None]
    [found] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["prediction"], {"x": x})
    np.testing.assert_allclose(found, opforge.load(steady_model.model_uri).predict(x), rtol=1e-6)
    assert found.mean() == pytest.approx(100, abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--out", "m.pt"], "end in .onnx"), (["--out", "m.onnx", "--resolution", "4,4,4"], "2 size(s)")],
)
def test_what_cannot_be_exported_is_refused(steady_model, capsys, arguments, message):
    code, _, error = run_cli(capsys, "export", steady_model.model_uri, *arguments)
    assert code == 2
    assert message in error
