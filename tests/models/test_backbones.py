import numpy as np
import pytest
import torch

from opforge.data.task import Task
from opforge.models.backbone import BACKBONES
from opforge.models.network import Network
from opforge.physics.grid import Grid

SETTINGS = {
    "smooth": {"transport": False},
    "fno": {},
    "ffno": {},
    "transformer": {"patch": 3, "time_patch": 2, "encoder_width": 32, "decoder_width": 32},
}


def network_for(backbone, shape, **settings):
    task = Task(grid=Grid.box(shape, periodic=False), state={"u": 2}, inputs={"f": 1}, history=4)
    torch.manual_seed(0)
    return Network(BACKBONES[backbone](width=4, **SETTINGS[backbone], **settings).resolve(task.grid), task)


@pytest.mark.parametrize("backbone", SETTINGS)
@pytest.mark.parametrize("shape", [(11,), (8, 7), (7, 5, 4)])
def test_every_parameter_and_input_matters_and_samples_stay_apart(backbone, shape):
    network, inputs = network_for(backbone, shape), torch.randn(2, *shape, 9, requires_grad=True)
    network(inputs)[(0, *[0] * len(shape))].sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in network.parameters())
    assert (inputs.grad[0][(-1,) * len(shape)] != 0).all()  # from the far corner, in every frame
    assert not inputs.grad[1].any()


@pytest.mark.parametrize("backbone", SETTINGS)
def test_a_finer_grid_gives_nearly_the_same_function(backbone):
    network = network_for(backbone, (24, 18), **({} if backbone == "transformer" else {"modes": 4}))

    def response(shape):
        x, y = Grid.box(shape).mesh()
        return network.features(torch.tensor(np.sin(3 * x + 2 * y)).float()[None, ..., None].expand(-1, -1, -1, 9))

    coarse, fine = response((24, 18)), response((72, 54))[:, 1::3, 1::3]
    assert (coarse - fine).norm() < 0.01 * fine.norm()


@pytest.mark.parametrize("shape", [(8, 7), (7, 5, 4)])
def test_patches_are_blocks_of_the_grid(shape):
    transformer, values = network_for("transformer", shape).backbone, torch.randn(2, *shape, 3)
    patches = transformer._to_patches(values)
    assert torch.equal(patches[:, 0], values[(slice(None), *[slice(3)] * len(shape))].flatten(1))
    assert torch.equal(transformer._from_patches(patches), values)


@pytest.mark.parametrize("predict", ["change", "frame"])
def test_standardised_windows_make_the_model_indifferent_to_scale_and_offset(predict):
    network, inputs = network_for("fno", (8, 7), standardise_windows=True, predict=predict), torch.randn(2, 8, 7, 9)
    rescaled = torch.cat([5 * inputs[..., :8] + 2, inputs[..., 8:]], dim=-1)
    torch.testing.assert_close(network(rescaled), 5 * network(inputs) + 2, atol=1e-4, rtol=1e-4)
