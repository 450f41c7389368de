"""Multiphysics training: an equation together with cheap basic forms, at one simulation budget."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from opforge.config import Config, Names, as_list
from opforge.physics.equation import Coarsening


def _ratio(value: Any) -> Any:
    """`1:3`, as the paper writes it, is three basic simulations for each full one."""
    if not isinstance(value, str) or ":" not in value:
        return value
    try:
        full, basic = map(float, value.split(":"))
        return basic / full
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"expected a number or FULL:BASIC, got {value!r:.40}") from None


Ratio = Annotated[float, BeforeValidator(_ratio), Field(ge=0, le=1e6)]


class Form(Config):
    """One auxiliary task: a file of the user's, or a cheaper version of the simulated equation."""

    uri: str | None = None
    terms: Names = ("basic",)
    coarse: Coarsening | None = None
    cost: Annotated[Ratio, Field(gt=0)] | None = None
    """c, the cost of a full simulation over one of these. By default it is measured."""
    samples: int | None = Field(None, ge=1)
    """By default it follows from the ratio."""

    @model_validator(mode="before")
    @classmethod
    def _from_terms(cls, value: Any) -> Any:
        return {"terms": value} if isinstance(value, str | list | tuple) else value


class MultiphysicsConfig(Config):
    """Setting any key turns multiphysics training on, and a ratio of 0 turns it off again."""

    forms: Annotated[tuple[Form, ...], BeforeValidator(as_list)] = Field((Form(),), min_length=1, max_length=16)
    data: Names = ()
    """Files of basic forms; short for `forms` with only a `uri` each."""
    ratio: Ratio | None = None
    """r, the simulations of each form per full one. By default half of the budget goes to the forms."""
    cost: Annotated[Ratio, Field(gt=0)] | None = None
    """For every form, in place of its own."""
    budget: float | None = Field(None, ge=1)
    """In full simulations; by default, data.simulate.samples."""
    weight: float = Field(0.7, ge=0)
    batch_size: int | None = Field(None, ge=1)
    """Of each form, over all workers; by default, train.batch_size."""
    joint_fraction: float = Field(0.5, gt=0, le=1)
    """The share of the epochs that include the forms. The rest train on the full equation alone."""

    def spelled_out(self) -> Self:
        return self.replace(data=(), forms=[Form(uri=uri) for uri in self.data] or self.forms)


def split_budget(budget: float, costs: Sequence[float], ratio: float | None) -> tuple[int, list[int]]:
    """The full simulations, and those of each form, that a budget buys. They never cost more than it."""
    ratios = [cost / len(costs) if ratio is None else ratio for cost in costs]
    full = int(budget / (1 + sum(each / cost for each, cost in zip(ratios, costs, strict=True))) + 1e-9)
    return full, [int(full * each + 1e-9) for each in ratios]
