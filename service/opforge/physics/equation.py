"""An equation is a sum of named terms. A basic form is the same equation with terms dropped."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator
from torch import Tensor

from opforge.config import Config, Listed, Names, match_name
from opforge.physics.grid import Grid
from opforge.physics.parameters import Parameter
from opforge.physics.random_fields import Array

Resolution = Annotated[tuple[Annotated[int, Field(ge=4)], ...], Listed]
Tensors = Mapping[str, Tensor]
MAX_CELLS = 1 << 26
MAX_SAMPLE_VALUES = 1 << 30


class Equation(Config):
    """An equation and how to sample it. Its keys of type Parameter are its physical parameters."""

    DIMS: ClassVar[int]
    TERMS: ClassVar[tuple[str, ...]]
    REQUIRED_TERMS: ClassVar[tuple[str, ...]] = ()
    FORMS: ClassVar[dict[str, tuple[str, ...]]] = {}
    """Named subsets of the terms. `basic` is the one that multiphysics training uses by default."""
    SYMMETRIES: ClassVar[tuple[str, ...]] = ()

    equation: str
    samples: int = Field(1000, ge=1, le=10_000_000)
    seed: int = Field(0, ge=0)
    resolution: Resolution
    """Points per axis: one count, or one for each axis."""
    terms: Names = ("full",)
    """Terms, or the name of a form."""

    @abstractmethod
    def grid(self) -> Grid:
        """The grid of the stored fields."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, params: Mapping[str, float]) -> dict[str, Array]:
        """The random fields of one sample."""

    @abstractmethod
    def solve(self, drawn: Tensors, params: Tensors) -> dict[str, Tensor]:
        """The stored fields of a batch, each (batch, [frame,] *grid, channel).

        `drawn` stacks what `draw` gave, and each parameter is (batch,). Both are float64.
        """

    def times(self) -> Array | None:
        """The times of the stored frames; None if there are none."""
        return None

    def targets(self) -> tuple[str, ...]:
        """The fields that are the answer, if the others are the question."""
        return ()

    def symmetries(self) -> tuple[str, ...]:
        """Maps that turn a sample into another valid one, with these terms and this grid."""
        return self.SYMMETRIES

    def parameters(self) -> dict[str, Parameter]:
        return {name: value for name, value in self if isinstance(value, Parameter)}

    @field_validator("resolution")
    @classmethod
    def _one_count_per_axis(cls, counts: tuple[int, ...]) -> tuple[int, ...]:
        counts *= cls.DIMS if len(counts) == 1 else 1
        if len(counts) != cls.DIMS:
            raise ValueError(f"expected one count or {cls.DIMS}, got {len(counts)}")
        if math.prod(counts) > MAX_CELLS:
            raise ValueError(f"{math.prod(counts):,} cells is above the limit of {MAX_CELLS:,}")
        return counts

    @field_validator("terms")
    @classmethod
    def _known_terms(cls, names: tuple[str, ...], _: ValidationInfo) -> tuple[str, ...]:
        forms = {term: (term,) for term in cls.TERMS} | {"full": cls.TERMS} | cls.FORMS
        chosen = {term for name in names for term in forms[match_name(name, forms, "term or form")]}
        if not chosen:
            raise ValueError(f"choose at least one of {', '.join(cls.TERMS)}")
        if missing := [term for term in cls.REQUIRED_TERMS if term not in chosen]:
            raise ValueError(f"there is nothing to solve without '{missing[0]}'")
        return tuple(term for term in cls.TERMS if term in chosen)

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        frames: Any = getattr(self, "frames", None) or 1
        if frames * math.prod(self.resolution) > MAX_SAMPLE_VALUES:
            raise ValueError(f"frames × cells is above the limit of {MAX_SAMPLE_VALUES:,}. Lower either.")
        return self
