import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opforge import InputError, Operator
from opforge.data.task import Task
from opforge.errors import DivergedError
from opforge.models.fno import FNOConfig
from opforge.models.network import Network
from opforge.models.operator import OperatorSpec
from opforge.physics.grid import Grid


def untrained(shape=(8, 6), **task):
    task = Task(grid=Grid.box(shape, periodic=False), **(task or {"inputs": {"a": 1}, "targets": {"u": 2}}))
    model = FNOConfig(width=6, layers=2, projection=8).resolve(task.grid)
    torch.manual_seed(0)
    return Operator(OperatorSpec(model=model, task=task), Network(model, task).state_dict())


@pytest.mark.parametrize("shape", [(12,), (8, 7), (6, 5, 4)])
def test_every_parameter_gets_a_gradient(shape):
    network = untrained(shape).network.requires_grad_()
    network(torch.randn(2, *shape, 1)).square().sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in network.parameters())


def test_bfloat16_stays_within_two_percent():
    network, inputs = untrained((20, 20, 10)).network, torch.randn(2, 20, 20, 10, 1)
    with torch.autocast("cpu", torch.bfloat16):
        reduced = network(inputs)
    assert 0 < (reduced - network(inputs)).norm() / reduced.norm() < 0.02


@given(st.sampled_from(["<f8", ">f4", "f2", "u1", ">i8", "?"]), st.sampled_from("CF"), st.booleans(), st.booleans())
def test_any_real_array_gives_the_same_answer(dtype, order, channel_axis, by_name):
    operator = untrained()
    clean = np.random.default_rng(0).integers(0, 2, (3, 8, 6, 1)).astype(np.float32)
    typed = (clean if channel_axis else clean[..., 0]).astype(dtype, order=order)
    np.testing.assert_array_equal(operator.predict({"A": typed} if by_name else typed), operator.predict(clean))


@pytest.mark.parametrize("grid", [(16, 12), (16, 24), (3, 4)])
def test_the_output_has_the_grid_of_the_input(grid):
    assert untrained().predict(np.ones((2, *grid))).shape == (2, *grid, 2)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.ones((8, 6)), r"expected \(batch, x, y, 1\)"),
        (np.ones((8, 6, 1)), "expected"),
        (np.ones((2, 1, 8, 6)), "expected"),
        (np.ones((0, 8, 6)), "expected"),
        (np.full((1, 8, 6), np.nan), "NaN"),
        (np.full((1, 8, 6), 1e300), "beyond float32"),
        (np.ma.masked_all((1, 8, 6)), "missing"),
        (np.ones((1, 8, 6), complex), "real numbers"),
        ([[1, 2], [3]], "rectangular"),
        ({"b": np.ones((1, 8, 6))}, "no input field 'b'"),
    ],
)
def test_bad_inputs_are_refused(inputs, message):
    with pytest.raises(InputError, match=message):
        untrained().predict(inputs)


def test_a_rollout_feeds_its_frames_back():
    operator = untrained((8,), state={"u": 1, "v": 1}, inputs={"f": 1}, params=["nu"], history=2)
    rng = np.random.default_rng(0)
    frames, force, params = rng.random((3, 2, 8, 2)), rng.random((3, 8)), {"nu": [1, 2, 3]}
    rolled = operator.rollout({"u": frames[..., 0], "v": frames[..., 1], "f": force}, 3, params)
    for step in range(3):
        frame = operator.predict({"u": frames[:, -2:, :, 0], "v": frames[:, -2:, :, 1], "f": force}, params)
        np.testing.assert_allclose(rolled[:, step], frame, atol=1e-6)
        frames = np.concatenate([frames, frame[:, None]], axis=1)
    with pytest.raises(InputError, match="parameter.* nu"):
        operator.predict({"u": frames[:, -2:, :, 0], "v": frames[:, -2:, :, 1], "f": force})


def test_an_overflowing_prediction_is_an_error():
    operator = untrained()
    operator.network.head.statistics.scale.fill_(1e30)
    with pytest.raises(DivergedError):
        operator.predict(np.full((1, 8, 6), 1e30))


def test_a_saved_operator_is_checked_when_loaded(tmp_path):
    operator, inputs = untrained(), np.ones((1, 8, 6))
    operator.save(tmp_path)
    np.testing.assert_array_equal(Operator.load(tmp_path).predict(inputs), operator.predict(inputs))
    spec = json.loads((tmp_path / "operator.json").read_text())
    for change, message in [
        ({"format_version": 99}, "newer opforge"),
        ({"sha256": spec["sha256"] | {"weights.safetensors": "0"}}, "weights.safetensors is damaged"),
        ({"task": spec["task"] | {"time_step": 7}}, "operator.json is damaged"),
    ]:
        (tmp_path / "operator.json").write_text(json.dumps(spec | change))
        with pytest.raises(InputError, match=message):
            Operator.load(tmp_path)
    (tmp_path / "operator.json").write_text(json.dumps(spec, indent=4), "utf-8-sig", newline="\r\n")
    assert Operator.load(tmp_path).spec == operator.spec
    operator.spec = operator.spec.model_copy(update={"model": operator.spec.model.replace(backbone="os:system")})
    operator.save(tmp_path)
    with pytest.raises(InputError, match="plug-in"):
        Operator.load(tmp_path)
