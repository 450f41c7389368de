"""LR²: two encoders whose codes InfoNCE aligns, one for the backbone's features and one for the truth."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from opforge.config import Config
from opforge.data.task import Task
from opforge.metrics.contrastive import info_nce
from opforge.metrics.errors import rms
from opforge.metrics.fields import BANDS, split_into_bands

_HIDDEN, _BAND_WIDTH = 128, 32
# Keeps an empty band from being divided by zero.
_FAINTEST_BAND = 1e-6
_CONVOLUTION_WIDTHS = (16, 32, 64)


class LR2Config(Config):
    """Setting any key turns LR² on."""

    bands: bool = False
    """Align the low, middle and high frequencies, each with its own encoders."""
    weight: float = Field(default_factory=lambda keys: 1e-2 if keys.get("bands") else 1e-3, ge=0)
    """λ_nce. Zero turns LR² off and changes nothing else, which makes it the control."""
    temperature: float = Field(0.07, gt=0)
    latent_size: int = Field(64, ge=1, le=4096)
    symmetric: bool = True
    stage1_fraction: float = Field(0.5, gt=0, le=1)
    """The share of the epochs that train with the encoders. The rest distil without them."""

    def as_asked(self) -> dict[str, Any]:
        return self.model_dump(exclude={"weight"} - self.model_fields_set)

    @classmethod
    def of_encoders(cls, weights: Mapping[str, Tensor]) -> Self:
        """With the keys that shaped these weights."""
        sizes = [len(bias) for name, bias in weights.items() if name.endswith("from_features.2.bias")]
        return cls(bands=len(sizes) > 1, latent_size=sizes[0])

    def encoders(self, width: int, task: Task) -> nn.Module:
        return (BandEncoders if self.bands else Encoders)(self, width, task.output_channels, len(task.grid.axes))

    def loss(self, codes: Tensor) -> Tensor:
        """InfoNCE of the codes of a whole batch, as the mean over their bands."""
        pairs = (band.unbind(1) for band in codes.split(self.latent_size, dim=-1))
        return torch.stack([info_nce(z_v, z_u, self.temperature, self.symmetric) for z_v, z_u in pairs]).mean()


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


class BandEncoders(nn.Module):
    """Each band is scaled to unit size, so that fine scales count which the data loss hardly sees."""

    def __init__(self, config: LR2Config, width: int, channels: int, dims: int) -> None:
        super().__init__()
        # The mean of a band of waves is zero, so a nonlinearity comes before the pooling.
        self.rectifiers = nn.ModuleList(nn.Sequential(nn.Linear(width, _BAND_WIDTH), nn.GELU()) for _ in BANDS)
        self.bands = nn.ModuleList(Encoders(config, _BAND_WIDTH, channels, dims) for _ in BANDS)

    def forward(self, features: Tensor, truth: Tensor) -> Tensor:
        """The bands' codes end to end. They have unit length, so the cosine of the whole is the mean of theirs."""
        bands = zip(self.bands, self.rectifiers, _unit_bands(features), _unit_bands(truth), strict=True)
        return torch.cat([normalize(encode(rectify(v), u), dim=-1) for encode, rectify, v, u in bands], dim=-1)


def _unit_bands(values: Tensor) -> list[Tensor]:
    shape = (-1, *[1] * (values.ndim - 1))
    return [
        band / rms(band.detach()).clamp_min(_FAINTEST_BAND).view(shape) for band in split_into_bands(values.float())
    ]


def _mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, outputs))
