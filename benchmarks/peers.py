"""The same FNO in opforge and in its peers, with the same weights."""

import itertools
from importlib.util import find_spec

import torch
from torch import nn

from opforge.data.task import Task
from opforge.models.fno import FNOConfig
from opforge.models.lift import positions
from opforge.models.network import Network
from opforge.physics.grid import Grid


def our_model(modes, width=32):
    """The original FNO's layers, without the residual and the padding that the peers lack."""
    return FNOConfig(width=width, modes=modes, residual=False, padding=0)


def our_network(shape, modes, width=32):
    task = Task(grid=Grid.box(shape, periodic=False), inputs={"a": 1}, targets={"u": 1})
    torch.manual_seed(0)
    return Network(our_model(modes, width).resolve(task.grid), task)


def to_peer_layout(values):
    """Channels first, and the grid reversed, since the peers halve the last axis and opforge the first."""
    return values.permute(0, *range(values.ndim - 1, 0, -1)).contiguous()


def peer_inputs(inputs):
    return to_peer_layout(torch.cat([inputs, *positions(inputs, [False] * (inputs.ndim - 2))], dim=-1))


def complex_weight(layer):
    """(in, out, *reversed modes)"""
    weight = torch.complex(*layer.weight.detach().unbind(-3))
    return weight.permute(-2, -1, *reversed(range(len(layer.modes)))).contiguous()


@torch.no_grad()
def neuraloperator_copy(network):
    from neuralop.models import FNO

    fno = network.backbone
    modes, width = fno.spectral[0].modes, fno.lift.out_features
    peer = FNO(
        n_modes=(*(2 * count for count in modes[:0:-1]), 2 * modes[0] - 2),
        in_channels=fno.lift.in_features,
        out_channels=1,
        hidden_channels=width,
        n_layers=len(fno.spectral),
        lifting_channel_ratio=0,
        projection_channel_ratio=network.head.in_features / width,
        positional_embedding=None,
        use_channel_mlp=False,
    )
    pointwise = [*peer.lifting.fcs, *peer.projection.fcs]
    for theirs, ours in zip(pointwise, [fno.lift, network.neck, network.head], strict=True):
        theirs.weight.copy_(ours.weight[..., None])
        theirs.bias.copy_(ours.bias)
    blocks = peer.fno_blocks
    # Without its channel MLP, neuraloperator applies the activation twice in a row. Spare it the second.
    activations = itertools.cycle([nn.functional.gelu, lambda values: values])
    blocks.non_linearity = lambda values: next(activations)(values)
    for convolution, skip, spectral, linear in zip(
        blocks.convs, blocks.fno_skips, fno.spectral, fno.pointwise, strict=True
    ):
        convolution.weight.tensor.copy_(complex_weight(spectral))
        convolution.bias.copy_(linear.bias.view_as(convolution.bias))
        skip.conv.weight.copy_(linear.weight[..., None])
    return peer


@torch.no_grad()
def physicsnemo_copy(network):
    from physicsnemo.models.fno import FNO

    fno = network.backbone
    modes, width = fno.spectral[0].modes[::-1], fno.lift.out_features
    peer = FNO(
        fno.lift.in_features,
        1,
        decoder_layer_size=network.head.in_features,
        decoder_activation_fn="gelu",
        dimension=len(modes),
        latent_channels=width,
        num_fno_layers=len(fno.spectral),
        num_fno_modes=list(modes),
        padding=0,
        coord_features=False,
    )
    encoder = peer.spec_encoder
    encoder.lift_network = type(encoder.conv_layers[0])(fno.lift.in_features, width, 1)  # spares it a second layer
    decoder = [layer for layer in peer.decoder_net.modules() if isinstance(layer, nn.Linear)]
    pointwise = [encoder.lift_network, *encoder.conv_layers, *decoder]
    for theirs, ours in zip(pointwise, [fno.lift, *fno.pointwise, network.neck, network.head], strict=True):
        theirs.weight.copy_(ours.weight.view_as(theirs.weight))
        theirs.bias.copy_(ours.bias)
    for convolution, spectral in zip(encoder.spconv_layers, fno.spectral, strict=True):
        corners = [complex_weight(spectral)]
        for axis in range(2, 1 + len(modes)):
            corners = [corner.chunk(2, axis)[half] for half in (1, 0) for corner in corners]
        for theirs, corner in zip(convolution.parameters(), corners, strict=True):
            theirs.copy_(torch.view_as_real(corner))
    return peer


class PlainFNO(nn.Module):
    """As one writes it with torch.fft."""

    def __init__(self, network):
        super().__init__()
        fno = network.backbone
        self.modes = fno.spectral[0].modes[::-1]
        self.pointwise = nn.ModuleList(map(_as_convolution, [fno.lift, *fno.pointwise, network.neck, network.head]))
        self.weights = nn.ParameterList(torch.view_as_real(complex_weight(layer)) for layer in fno.spectral)

    def forward(self, inputs):
        lift, *skips, neck, head = self.pointwise
        grid, dims = inputs.shape[2:], tuple(range(2, inputs.ndim))
        kept = [torch.arange(-count, count, device=inputs.device) for count in self.modes[:-1]]
        index = (..., *(torch.meshgrid(*kept, indexing="ij") if kept else ()), slice(self.modes[-1]))
        features = lift(inputs.flatten(2))
        for depth, (skip, weight) in enumerate(zip(skips, self.weights, strict=True), 1):
            spectrum = torch.fft.rfftn(features.unflatten(2, grid), dim=dims)
            mixed = torch.zeros_like(spectrum)
            mixed[index] = torch.einsum("bi...,io...->bo...", spectrum[index], torch.view_as_complex(weight))
            features = skip(features) + torch.fft.irfftn(mixed, grid, dims).flatten(2)
            if depth < len(skips):
                features = nn.functional.gelu(features)
        return head(nn.functional.gelu(neck(features))).unflatten(2, grid)


def _as_convolution(linear):
    convolution = nn.Conv1d(linear.in_features, linear.out_features, 1)
    convolution.load_state_dict({"weight": linear.weight[..., None], "bias": linear.bias})
    return convolution


def installed_peers():
    """By name, what copies one of our networks."""
    optional = {"neuralop": ("neuraloperator", neuraloperator_copy), "physicsnemo": ("PhysicsNeMo", physicsnemo_copy)}
    return {"torch.fft": PlainFNO} | dict(peer for module, peer in optional.items() if find_spec(module))


def real_parameters(module):
    return sum(parameter.numel() * (1 + parameter.is_complex()) for parameter in module.parameters())
