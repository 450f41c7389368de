"""LR²: two encoders whose codes InfoNCE aligns, one for the backbone's features and one for the truth."""

from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn

from opforge.config import Config

_HIDDEN = 128
_CONVOLUTION_WIDTHS = (16, 32, 64)


class LR2Config(Config):
    """Setting any key turns LR² on."""

    weight: float = Field(1e-3, ge=0)
    """λ_nce. Zero turns LR² off and changes nothing else, which makes it the control."""
    temperature: float = Field(0.07, gt=0)
    latent_size: int = Field(64, ge=1, le=4096)
    symmetric: bool = True
    stage1_fraction: float = Field(0.5, gt=0, le=1)
    """The share of the epochs that train with the encoders. The rest distil without them."""


class Encoders(nn.Module):
    """Without batch normalisation, which would make results depend on the worker count."""

    def __init__(self, config: LR2Config, width: int, channels: int, dims: int) -> None:
        super().__init__()
        convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[dims - 1]
        self.from_features = _mlp(width, config.latent_size)
        self.convolutions = nn.Sequential()
        for before, after in pairwise((channels, *_CONVOLUTION_WIDTHS)):
            self.convolutions.extend([convolution(before, after, 3, stride=2, padding=1), nn.GELU()])
        self.from_truth = _mlp(_CONVOLUTION_WIDTHS[-1], config.latent_size)

    def forward(self, features: Tensor, truth: Tensor) -> Tensor:
        """The codes z_v and z_u of channels-last features and normalised truth, as (batch, 2, latent)."""
        convolved = self.convolutions(truth.movedim(-1, 1))
        z_v, z_u = (
            self.from_features(features.flatten(1, -2).mean(dim=1)),
            self.from_truth(convolved.flatten(2).mean(dim=2)),
        )
        return torch.stack([z_v, z_u], dim=1).float()


def _mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, outputs))
