import pytest
import torch
from torch import nn

from opforge.models.pointwise import Pointwise, project


@pytest.mark.parametrize("shape", [(2, 9, 7), (7, 97, 83)])  # the plain path, and several uneven chunks
@pytest.mark.parametrize("outputs", [1, 3])
def test_values_and_gradients_match_plain_float64_layers(shape, outputs):
    torch.manual_seed(0)
    ours = nn.ModuleList([Pointwise(5, 8), nn.Linear(8, 128), nn.Linear(128, outputs)])
    plain = nn.Sequential(nn.Linear(5, 8), nn.Linear(8, 128), nn.GELU(), nn.Linear(128, outputs)).double()
    for source, target in zip(ours.parameters(), plain.parameters(), strict=True):
        target.data.copy_(source)
    inputs, probe = torch.randn(*shape, 5, requires_grad=True), torch.randn(*shape, outputs)
    found, exact = project(ours[0](inputs), ours[1], ours[2]), plain(inputs.double())
    torch.testing.assert_close(found, exact.float())
    for gradient, expected in zip(
        torch.autograd.grad(found, [inputs, *ours.parameters()], probe),
        torch.autograd.grad(exact, [inputs, *plain.parameters()], probe.double()),
        strict=True,
    ):
        assert (gradient - expected).norm() < 1e-5 * expected.norm()
