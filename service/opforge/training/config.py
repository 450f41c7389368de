"""The recipe: everything that decides what a training run computes."""

from typing import Annotated, Any, Literal

from pydantic import Field

from opforge.config import Caseless, Config
from opforge.data.config import DataConfig
from opforge.models.backbone import AnyBackbone
from opforge.training.lr2 import LR2Config
from opforge.training.multiphysics import Form, MultiphysicsConfig


class TrainConfig(Config):
    """Keys left as None follow from the data."""

    epochs: int | None = Field(None, ge=1, le=1_000_000)
    """Of both LR² stages together."""
    steps: int | None = Field(None, ge=1, le=10**9)
    """About this many in all. Epochs are added, or cut short, to fit."""
    batch_size: int | None = Field(None, ge=1)
    """Over all workers."""
    optimizer: Annotated[Literal["adamw", "adam", "soap"], Caseless] | None = None
    learning_rate: float | None = Field(None, gt=0, le=1e30)
    weight_decay: float | None = Field(None, ge=0)
    """By default it follows the training loss."""
    warmup: float = Field(0.1, ge=0, lt=1)
    """The fraction of training over which the learning rate rises. It then falls along a cosine."""
    loss: Annotated[Literal["relative_l2", "squared_relative_l2", "mse"], Caseless] = "relative_l2"
    loss_weight: float = Field(1.0, gt=0)
    """λ_mse, the weight of the data loss."""
    precision: Annotated[Literal["float32", "tf32", "bfloat16"], Caseless] = "float32"
    unroll: int = Field(1, ge=1, le=256)
    """The steps that each training example is rolled out for, with gradients through all of them."""
    input_noise: float = Field(0.0, ge=0, le=10)
    """The spread of Gaussian noise on the input fields, as a fraction of each channel's own."""
    patience: int | None = Field(None, ge=1)
    """Ends a stage after this many epochs in which the validation error fell by less than `min_gain`."""
    min_gain: float = Field(1e-4, ge=0)


class Recipe(Config):
    seed: int = Field(0, ge=0, lt=2**63)
    data: DataConfig = Field(default_factory=dict)  # type: ignore[assignment]
    model: AnyBackbone = Field(default_factory=dict)  # type: ignore[assignment]
    train: TrainConfig = TrainConfig()
    lr2: LR2Config | None = None
    multiphysics: MultiphysicsConfig | None = None

    @property
    def alignment(self) -> LR2Config:
        """A run without LR² is the control of one with it."""
        return self.lr2 or LR2Config(weight=0)

    def asked_sections(self) -> dict[str, Any]:
        """Without the defaults that follow from other keys, which a trial or an arm may change."""
        return {"model": self.model.as_asked(), "lr2": self.lr2 and self.lr2.as_asked()}

    @property
    def forms(self) -> tuple[Form, ...]:
        return () if self.multiphysics is None or self.multiphysics.ratio == 0 else self.multiphysics.forms
