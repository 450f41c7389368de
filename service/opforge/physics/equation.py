"""An equation is a sum of named terms. A basic form is the same equation with terms dropped."""

import hashlib
import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from opforge.config import Config, Listed, Names, match_name
from opforge.physics.grid import Grid
from opforge.physics.parameters import Parameter
from opforge.physics.random_fields import Array
from opforge.physics.symmetry import Symmetry

Resolution = Annotated[tuple[Annotated[int, Field(ge=4)], ...], Listed]
Tensors = Mapping[str, Tensor]
MAX_SOLVER_CELLS = 1 << 26
MAX_SAMPLE_VALUES = 1 << 30


class Coarsening(Config):
    """Keys that replace the equation's own during the solve. The result is interpolated back up."""

    resolution: Resolution | None = None
    frames: int | None = Field(None, ge=2)
    max_step: float | None = Field(None, gt=0)


class Equation(Config):
    """An equation and how to sample it. Its keys of type Parameter are its physical parameters."""

    DIMS: ClassVar[int]
    TERMS: ClassVar[tuple[str, ...]]
    REQUIRED_TERMS: ClassVar[tuple[str, ...]] = ()
    FORMS: ClassVar[dict[str, tuple[str, ...]]] = {}
    """Named subsets of the terms. `basic` is the one that multiphysics training uses by default."""
    DRAW_PARAMETERS: ClassVar[tuple[str, ...]] = ()
    """Parameters that only shape the random fields. An Operator sees the fields, so it needs no such input."""
    SHIFTS: ClassVar[tuple[dict[str, Any], ...]] = ()
    """Parameter values to test generalisation on."""
    REVISION: ClassVar[int] = 1
    """Raised whenever a solver's results change, so that older datasets are not reused."""

    equation: str
    samples: int = Field(1000, ge=1, le=10_000_000)
    seed: int = Field(0, ge=0)
    resolution: Resolution
    """Points per axis: one count, or one for each axis."""
    terms: Names = ("full",)
    """Terms, or the name of a form."""
    coarse: Coarsening | None = None
    shard_size: int = Field(128, ge=1)
    """The most samples in one file, which is also one batch on a GPU."""

    @abstractmethod
    def domain(self) -> Grid | Array:
        """The grid of the stored fields, or their (points, dims) coordinates."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, params: Mapping[str, float]) -> dict[str, Array]:
        """The random fields of one sample."""

    @abstractmethod
    def solve(self, drawn: Tensors, params: Tensors) -> dict[str, Tensor]:
        """The stored fields of a batch, each (batch, [frame,] *space, channel), and any (batch,) labels.

        `drawn` stacks what `draw` gave, and each parameter is (batch,). Both are float64.
        """

    def times(self) -> Array | None:
        """The times of the stored frames; None if there are none."""
        return None

    def targets(self) -> tuple[str, ...]:
        """The fields that are the answer, if the others are the question."""
        return ()

    def symmetries(self) -> list[Symmetry]:
        """Those that hold with the chosen terms."""
        return []

    def variants(self) -> dict[str, list[dict[str, Any]]]:
        """By evaluation suite, changes of keys that take a model beyond its training data."""
        return {"shift": list(self.SHIFTS), "resolution": [{"resolution": [2 * size for size in self.resolution]}]}

    def solver_cells(self) -> int:
        return math.prod(self.resolution)

    def parameters(self) -> dict[str, Parameter]:
        return {name: value for name, value in self if isinstance(value, Parameter)}

    def as_solved(self) -> Self:
        """The equation that the solver runs: this one, or its coarse version."""
        if self.coarse is None:
            return self
        return self.replace(coarse=None, **self.coarse.model_dump(exclude_none=True))

    def revision(self) -> str:
        """Tells apart versions of the code, a user's own included."""
        own = [kind for kind in type(self).__mro__ if issubclass(kind, Equation) and not _is_built_in(kind)]
        codes = [member.__code__ for kind in own for member in vars(kind).values() if hasattr(member, "__code__")]
        digest = hashlib.sha256("".join(part for code in codes for part in _meaning(code)).encode()).hexdigest()
        return f"{self.REVISION}-{digest[:12]}" if own else str(self.REVISION)

    @field_validator("resolution")
    @classmethod
    def _one_count_per_axis(cls, counts: tuple[int, ...]) -> tuple[int, ...]:
        counts *= cls.DIMS if len(counts) == 1 else 1
        if len(counts) != cls.DIMS:
            raise ValueError(f"expected one count or {cls.DIMS}, got {len(counts)}")
        return counts

    @field_validator("terms")
    @classmethod
    def _known_terms(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        forms = {term: (term,) for term in cls.TERMS} | {"full": cls.TERMS} | cls.FORMS
        chosen = {term for name in names for term in forms[match_name(name, forms, "term or form")]}
        if not chosen:
            raise ValueError(f"choose at least one of {', '.join(cls.TERMS)}")
        if missing := [term for term in cls.REQUIRED_TERMS if term not in chosen]:
            raise ValueError(f"there is nothing to solve without '{missing[0]}'")
        return tuple(term for term in cls.TERMS if term in chosen)

    @model_validator(mode="after")
    def _is_feasible(self) -> Self:
        if self.solver_cells() > MAX_SOLVER_CELLS:
            raise ValueError(
                f"{self.solver_cells():,} cells is above the limit of {MAX_SOLVER_CELLS:,}. Lower resolution."
            )
        if (getattr(self, "frames", None) or 1) * math.prod(self.resolution) > MAX_SAMPLE_VALUES:
            raise ValueError(f"frames × cells is above the limit of {MAX_SAMPLE_VALUES:,}. Lower either.")
        if self.coarse is not None:
            if self.coarse.frames and self.times() is None:
                raise ValueError("coarse.frames is set, but the samples have no frames.")
            if not isinstance(self.as_solved().domain(), Grid):
                raise ValueError("coarse needs an equation on a grid.")
        return self


def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("opforge.")


def _meaning(code: CodeType) -> Iterator[str]:
    yield code.co_code.hex() + repr(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _meaning(constant)
        else:
            yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
