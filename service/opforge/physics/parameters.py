"""Physical parameters, each fixed or drawn per sample from a range."""

import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, model_serializer, model_validator

from opforge.config import Config


class Parameter(Config):
    """Typed as `0.1`, as `[0.01, 0.1]`, or as `{low: 0.01, high: 0.1, log: true}`."""

    low: float = Field(ge=-1e30, le=1e30)
    high: float = Field(ge=-1e30, le=1e30)
    log: bool = False
    """Whether the logarithm is uniform, rather than the value."""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = value.split(",") if "," in value else _number(value)
        if isinstance(value, int | float):
            value = (value, value)
        if isinstance(value, list | tuple):
            if len(value) != 2:
                raise ValueError(f"expected a number or [low, high], got {len(value)} values")
            return {"low": value[0], "high": value[1]}
        return value

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"the range [{self.low:g}, {self.high:g}] must rise")
        if self.log and self.low <= 0:
            raise ValueError("a logarithmic range must be above 0")
        return self

    @model_serializer
    def _to_shorthand(self) -> Any:
        return self.low if self.low == self.high else dict(self)

    def draw(self, rng: np.random.Generator) -> float:
        if self.low == self.high:
            return self.low
        if self.log:
            return math.exp(rng.uniform(math.log(self.low), math.log(self.high)))
        return rng.uniform(self.low, self.high)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"expected a number or [low, high], got {text!r:.40}") from None


def _positive(parameter: Parameter) -> Parameter:
    if parameter.low <= 0:
        raise ValueError(f"must be above 0, got {parameter.low:g}")
    return parameter


def _non_negative(parameter: Parameter) -> Parameter:
    if parameter.low < 0:
        raise ValueError(f"cannot be negative, got {parameter.low:g}")
    return parameter


Positive = Annotated[Parameter, AfterValidator(_positive)]
NonNegative = Annotated[Parameter, AfterValidator(_non_negative)]


def fixed(value: float) -> Parameter:
    return Parameter(low=value, high=value)
