"""What a backbone must offer, and the table of backbones."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny
from torch import nn

from opforge.catalog import Catalog
from opforge.config import Caseless, Config
from opforge.data.task import Task
from opforge.errors import InputError
from opforge.physics.grid import Grid

_MAX_WEIGHTS = 1 << 31


class BackboneConfig(Config):
    """The `model` section. A subclass sets `backbone` to its name and adds its own keys."""

    LEARNING_RATE: ClassVar[float] = 1e-2
    OPTIMIZER: ClassVar[str] = "adamw"

    backbone: str
    width: int = Field(32, ge=1, le=4096)
    """The channels of the features that the backbone returns."""
    projection: int = Field(128, ge=1, le=16384)
    """The width of the head's hidden layer."""
    predict: Annotated[Literal["change", "frame"], Caseless] = "change"
    transport: bool = False
    """Whether the change includes the last frame's move along a learned displacement."""
    standardise_windows: bool = False
    """Whether each history is scaled by its own mean and spread, instead of by the training data's."""

    def as_asked(self) -> dict[str, Any]:
        return {"backbone": self.backbone} | self.model_dump(mode="json", exclude_unset=True)

    def resolve(self, grid: Grid) -> Self:
        """Fill in the keys that follow from the training grid, and refuse those that do not fit it."""
        return self

    @abstractmethod
    def build(self, task: Task) -> nn.Module:
        """A module from (batch, *grid, task.input_channels) to (batch, *grid, width)."""


def check_size(weights: int) -> None:
    if weights > _MAX_WEIGHTS:
        raise InputError(f"The model would have {weights:,} weights; the limit is {_MAX_WEIGHTS:,}. Make it smaller.")


BACKBONES = Catalog[BackboneConfig](
    "backbone",
    {
        "smooth": "opforge.models.smooth:SmoothFNOConfig",
        "fno": "opforge.models.fno:FNOConfig",
        "ffno": "opforge.models.ffno:FactorisedFNOConfig",
        "transformer": "opforge.models.transformer:TransformerConfig",
    },
    default="smooth",
)
AnyBackbone = Annotated[SerializeAsAny[BackboneConfig], BeforeValidator(BACKBONES.select)]
