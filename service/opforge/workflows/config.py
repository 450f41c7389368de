"""The whole config of a training run."""

import re
from pathlib import PurePosixPath
from typing import Any, Self

from pydantic import field_validator, model_validator

from opforge.cluster.config import ClusterConfig
from opforge.errors import redact
from opforge.evaluation.calibration import TrustConfig
from opforge.training.checkpoints import CheckpointConfig
from opforge.training.config import Recipe

_MODEL_NAME = "[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"


class RunConfig(Recipe):
    name: str | None = None
    """Of the registered model and the MLflow experiment. By default, of the equation or the data file."""
    init: str | None = None
    """A model to fine-tune. Its `model` section and its fields replace the config's."""
    trust: TrustConfig = TrustConfig()
    cluster: ClusterConfig = ClusterConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()

    @field_validator("name")
    @classmethod
    def _fits_in_a_url(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(_MODEL_NAME, name):
            raise ValueError(
                f"use up to 100 ASCII letters, digits, '.', '-' and '_', led by a letter or digit; got {name!r:.120}"
            )
        return name

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        basic: Any = self.multiphysics.data if self.multiphysics else ()
        for uri in filter(None, (self.data.uri, self.data.test, *basic, *(form.uri for form in self.forms))):
            if redact(uri) != uri:
                raise ValueError(f"{redact(uri)} holds a secret, and configs are logged. Pass it in the environment.")
        return self

    def as_asked(self) -> dict[str, Any]:
        return self.model_dump(mode="json") | self.asked_sections()

    def without(self, section: str) -> "RunConfig":
        """The plain config beneath a search or a study."""
        return RunConfig.parse({key: value for key, value in self if key != section})

    @property
    def model_name(self) -> str:
        if self.name:
            return self.name
        source = self.data.simulate.equation if self.data.simulate else PurePosixPath(str(self.data.uri)).stem
        return "-".join(re.findall("[A-Za-z0-9]+(?:_[A-Za-z0-9]+)*", source))[:100] or "operator"
