"""What a backbone must offer, and the table of backbones."""

from abc import abstractmethod
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, SerializeAsAny
from torch import nn

from opforge.catalog import Catalog
from opforge.config import Config
from opforge.physics.grid import Grid


class BackboneConfig(Config):
    """The `model` section. A subclass sets `backbone` to its name and adds its own keys."""

    backbone: str
    width: int = Field(32, ge=1, le=4096)
    """The channels of the features that the backbone returns."""
    projection: int = Field(128, ge=1, le=16384)
    """The width of the head's hidden layer."""

    def resolve(self, grid: Grid) -> Self:
        """Fill in the keys that follow from the training grid, and refuse those that do not fit it."""
        return self

    @abstractmethod
    def build(self, channels: int, grid: Grid) -> nn.Module:
        """A module from (batch, *grid, channels) to (batch, *grid, width)."""


BACKBONES = Catalog[BackboneConfig]("backbone", {"fno": "opforge.models.fno:FNOConfig"}, default="fno")
AnyBackbone = Annotated[SerializeAsAny[BackboneConfig], BeforeValidator(BACKBONES.select)]
