"""The `search` section. Reading it does not import Ray."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from opforge.config import Config, dotted, fold

_NO_PART_OF_A_TRIAL = ("name", "init", "trust", "cluster", "checkpoint", "search")
# The other keys of `data` change the samples or the fields that trials are scored on.
_OF_DATA = (
    "history",
    "inputs",
    "params",
    "periodic",
    "augment",
    "vectors",
    "memory",
    "split.train",
    "simulate.samples",
)


class Dimension(Config):
    """Typed as a list of choices, or as `{low, high}` with `log` or `integer` if need be."""

    choices: list[Any] | None = Field(None, min_length=1)
    low: float | None = None
    high: float | None = None
    log: bool = False
    integer: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_choices(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"choices": [choice.strip() for choice in value.split(",")]}
        return {"choices": list(value)} if isinstance(value, list | tuple) else value

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.choices is not None and self.low is None and self.high is None:
            return self
        if self.choices is not None or self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("give a list of choices, or `low` below `high`")
        if self.log and self.low <= 0:
            raise ValueError("a logarithmic range must be above 0. To include 0, list choices")
        return self

    def extremes(self) -> list[Any]:
        return self.choices or [self.value(end) for end in (self.low, self.high)]

    def value(self, sampled: Any) -> Any:
        """The setting that a sample stands for. Choices are sampled by position, as they may be lists."""
        return self.choices[int(sampled)] if self.choices else round(sampled) if self.integer else sampled


class SearchConfig(Config):
    space: dict[str, Dimension] = Field(min_length=1)
    """By dotted config key."""
    trials: int = Field(20, ge=1, le=10_000)
    concurrent: int | None = Field(None, ge=1)
    """By default, as many as fit, up to 8: the search learns only from trials that have ended."""
    early_stopping: bool = True
    seed: int = Field(0, ge=0, lt=2**31)

    @field_validator("space", mode="before")
    @classmethod
    def _dotted(cls, space: Any) -> Any:
        if not isinstance(space, dict):
            return space
        flat = dotted(space, lambda value: {*map(fold, value)} <= Dimension.model_fields.keys())
        if fixed := [key for key in flat if not is_searchable(key)]:
            raise ValueError(f"'{fixed[0]}' cannot be searched: trials must be scored on the same data")
        return flat

    def settings(self, sampled: dict[str, Any]) -> dict[str, Any]:
        return {key: dimension.value(sampled[key]) for key, dimension in self.space.items()}


def is_searchable(key: str) -> bool:
    section, _, rest = key.partition(".")
    return rest in _OF_DATA if section == "data" else section not in _NO_PART_OF_A_TRIAL
