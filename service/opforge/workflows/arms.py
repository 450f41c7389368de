"""The `study` section, and the run config of each arm."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from opforge.cluster.search import is_searchable
from opforge.config import Caseless, Config, Listed, Names, dotted, match_name
from opforge.errors import InputError
from opforge.training.lr2 import LR2Config
from opforge.workflows.config import RunConfig
from opforge.workflows.sources import varied
from opforge.workflows.suites import SuitesConfig

_MOST_RUNS = 5000
_LR2_ARMS = {False: "lr2", True: "lr2 by band"}
ArmName = Annotated[str, StringConstraints(pattern=r"^[^\W_][\w .=+²-]{0,59}$")]
Changes = Annotated[dict[str, Any], BeforeValidator(lambda values: dotted(values or {}))]
Choices = Annotated[tuple[Any, ...], Listed, Field(min_length=1, max_length=32)]


class StudyConfig(Config):
    arms: dict[ArmName, Changes] = Field({}, max_length=16)
    """Each arm's changes to the config. By default, the config's method and its control."""
    controls: Names = ()
    """The arms that the others are compared with; by default the first."""
    seeds: int = Field(3, ge=2)
    """How many, counted up from the config's `seed`."""
    equal_compute: bool = True
    """Whether an arm with basic forms takes fewer steps, so as to see as many examples as the first control."""
    sweep: Annotated[dict[str, Choices], BeforeValidator(lambda values: dotted(values or {}))] = Field({}, max_length=1)
    """One key and its values. An arm that sets the key keeps its own."""
    error: Annotated[Literal["rel_l2", "nrmse"], Caseless] = "rel_l2"
    score_on: Annotated[Literal["test", "validation"], Caseless] = "test"
    evaluate: SuitesConfig = SuitesConfig()
    concurrent: int | None = Field(None, ge=1)
    """By default, as many runs as fit."""

    @field_validator("arms")
    @classmethod
    def _share_their_data(cls, arms: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        if len(arms) == 1:
            raise ValueError("one arm has nothing to be compared with. Add a control, such as `control: {}`")
        if fixed := [key for changes in arms.values() for key in changes if not _may_differ(key)]:
            raise ValueError(f"an arm cannot set '{fixed[0]}': arms share their seeds and are scored on the same data")
        return arms

    @model_validator(mode="after")
    def _is_feasible(self) -> Self:
        if self.swept and not _may_differ(self.swept) and not self.swept.startswith("data."):
            raise ValueError(f"'{self.swept}' cannot be swept")
        if self.arms and all(self.swept in changes for changes in self.arms.values()):
            raise ValueError(f"every arm sets '{self.swept}', so sweeping it would change nothing")
        if len(self.values) < len(self.sweep.get(self.swept, ())):
            raise ValueError("the sweep lists a value twice")
        if (runs := max(2, len(self.arms)) * len(self.values) * self.seeds) > _MOST_RUNS:
            raise ValueError(f"it would take {runs:,} runs; the limit is {_MOST_RUNS:,}")
        return self

    @property
    def swept(self) -> str:
        return next(iter(self.sweep), "")

    @property
    def values(self) -> dict[str, dict[str, Any]]:
        """By its label, the change that each swept value makes."""
        changes = {_label(value): {self.swept: value} for value in self.sweep.get(self.swept, ())}
        return changes or {"": {}}

    def settled(self, base: RunConfig) -> Self:
        arms = self.arms or self._default_arms(base)
        controls = [match_name(name, arms, "arm") for name in self.controls] or list(arms)[:1]
        return self.replace(arms=arms, controls=list(dict.fromkeys(controls)))

    def _default_arms(self, base: RunConfig) -> dict[str, dict[str, Any]]:
        if base.forms or self.swept.startswith("multiphysics."):
            return {"baseline": {"multiphysics.ratio": 0}, "joint": {}}
        control = {"control": {"lr2.weight": 0}}
        if base.alignment.weight > 0 or self.swept.startswith("lr2."):
            return control | {_LR2_ARMS[base.alignment.bands and self.swept != "lr2.bands"]: {}}
        return control | {
            name: {"lr2.bands": bands, "lr2.weight": LR2Config(bands=bands).weight} for bands, name in _LR2_ARMS.items()
        }

    def configs(self, base: RunConfig) -> dict[tuple[str, str], RunConfig]:
        """By swept value and arm."""
        found = {}
        for value, swept in self.values.items():
            for arm, changes in self.arms.items():
                try:
                    found[value, arm] = varied(base, swept | changes)
                except InputError as error:
                    raise self.blame(value, arm, error) from None
        return found

    def described(self) -> dict[str, str]:
        return {arm: ", ".join(f"{k}={_label(v)}" for k, v in changes.items()) for arm, changes in self.arms.items()}

    def sets_length(self, arm: str) -> bool:
        """Whether this arm or the first control chooses how long it trains."""
        return bool({"train.epochs", "train.steps"} & {*self.arms[arm], *self.arms[self.controls[0]]})

    def blame(self, value: str, arm: str, error: InputError) -> InputError:
        return InputError(f"In the arm '{arm}'{f' with {self.swept}={value}' * bool(value)}: {error}")


class StudyRunConfig(RunConfig):
    study: StudyConfig = StudyConfig()


def _may_differ(key: str) -> bool:
    # A longer history skips the first frames, which are often the hardest.
    return is_searchable(key) and key != "data.history" and key.partition(".")[0] not in ("seed", "study")


def _label(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, default=str).replace('"', "")
