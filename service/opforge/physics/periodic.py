"""Equations for one scalar on a periodic box, solved pseudo-spectrally."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from opforge.physics.equation import Equation, Tensors
from opforge.physics.grid import Grid
from opforge.physics.random_fields import Array
from opforge.physics.stepping import march, per_sample


class FourierSpace:
    """Transforms and wavenumbers of a periodic grid. Spectra are (batch, *modes), the last axis halved."""

    def __init__(self, grid: Grid, dtype: torch.dtype, device: torch.device) -> None:
        self.grid, self.dtype, self.device = grid, dtype, device
        self._dims = tuple(range(-len(grid.axes), 0))
        per_axis = [torch.fft.fftfreq(axis.size, axis.step, dtype=torch.float64) for axis in grid.axes[:-1]]
        per_axis.append(torch.fft.rfftfreq(grid.axes[-1].size, grid.axes[-1].step, dtype=torch.float64))
        self.wavenumbers = [2 * math.pi * k.to(device, dtype) for k in torch.meshgrid(per_axis, indexing="ij")]
        self.laplacian = -torch.stack(self.wavenumbers).square().sum(dim=0)
        self.cutoffs = [2 / 3 * math.pi / axis.step for axis in grid.axes]
        below = [k.abs() < cutoff for k, cutoff in zip(self.wavenumbers, self.cutoffs, strict=True)]
        self.dealias = torch.stack(below).all(dim=0).to(dtype)
        """Zero on the top third of the modes, where products alias."""

    def to_spectrum(self, values: Tensor) -> Tensor:
        return torch.fft.rfftn(values, dim=self._dims)

    def to_values(self, spectrum: Tensor) -> Tensor:
        return torch.fft.irfftn(spectrum, self.grid.shape, dim=self._dims)


@dataclass(frozen=True)
class Explicit:
    """A term that is stepped explicitly. Both functions take the spectrum."""

    tendency: Callable[[Tensor], Tensor]
    rate: Callable[[Tensor], Tensor] | None = None
    """For each sample, a bound on how fast the term turns or grows any mode. It limits the step."""


Term = Tensor | Explicit
"""A tensor is a linear term, given as its Fourier multiplier, and is integrated exactly."""


class PeriodicEquation(Equation):
    """∂u/∂t = the sum of the chosen terms, by fourth-order Runge-Kutta with an integrating factor."""

    FIELD: ClassVar[str] = "u"
    DTYPE: ClassVar[torch.dtype] = torch.float64

    length: float = Field(1.0, gt=0)
    duration: float = Field(1.0, gt=0)
    frames: int | None = Field(None, ge=2)
    """Stored frames, the initial one included. Without them a sample is the pair of first and last state."""
    oversampling: int | None = Field(None, ge=1, le=256)
    """The solver's grid has this many times the stored points per axis."""
    courant: float = Field(2.0, gt=0, le=2.8)
    """The step times the fastest rate. The method is stable up to 2.8."""
    max_step: float = Field(0.05, gt=0)

    @abstractmethod
    def initial(self, rng: np.random.Generator, grid: Grid, params: Mapping[str, float]) -> Array:
        """One random initial field."""

    @abstractmethod
    def build_terms(self, space: FourierSpace, params: Tensors) -> Mapping[str, Term]:
        """Every term by name. Parameters broadcast against spectra."""

    def domain(self) -> Grid:
        return Grid.box(self.resolution, [self.length] * self.DIMS, periodic=True)

    def refinement(self) -> int:
        return self.oversampling or 2

    def solver_cells(self) -> int:
        return math.prod(self.resolution) * self.refinement() ** self.DIMS

    def solver_grid(self) -> Grid:
        return self.domain().resized([size * self.refinement() for size in self.resolution])

    def times(self) -> Array | None:
        return None if self.frames is None else np.linspace(0, self.duration, self.frames)

    def targets(self) -> tuple[str, ...]:
        return () if self.frames else (self.FIELD,)

    def draw(self, rng: np.random.Generator, params: Mapping[str, float]) -> dict[str, Array]:
        return {"initial": self.initial(rng, self.solver_grid(), params)}

    def solve(self, drawn: Tensors, params: Tensors) -> dict[str, Tensor]:
        initial = drawn["initial"].to(self.DTYPE)
        space = FourierSpace(self.solver_grid(), self.DTYPE, initial.device)
        terms = self.build_terms(space, {name: per_sample(p.to(self.DTYPE), initial) for name, p in params.items()})
        stepper = _Stepper([terms[name] for name in self.terms], space, self.courant, self.max_step)
        frames = self.frames or 2
        stored = (slice(None), *[slice(None, None, self.refinement())] * self.DIMS, None)
        spectra = march(
            space.to_spectrum(initial),
            stepper.advance,
            stepper.stable_step,
            self.duration / (frames - 1),
            frames,
        )
        values = torch.stack([space.to_values(spectrum)[stored].clone() for spectrum in spectra], dim=1)
        return {self.FIELD: values} if self.frames else {f"{self.FIELD}0": values[:, 0], self.FIELD: values[:, 1]}


class _Stepper:
    def __init__(self, terms: list[Term], space: FourierSpace, courant: float, max_step: float) -> None:
        self.linear = sum((term for term in terms if isinstance(term, Tensor)), torch.zeros_like(space.laplacian))
        self.explicit = [term for term in terms if isinstance(term, Explicit)]
        self.dtype, self.courant = space.dtype, courant
        self.max_step = max_step if self.explicit else math.inf

    def stable_step(self, spectrum: Tensor) -> Tensor:
        rates = (term.rate(spectrum) for term in self.explicit if term.rate)
        return (self.courant / sum(rates, spectrum.real.new_zeros(len(spectrum)))).double().clamp_max(self.max_step)

    def advance(self, spectrum: Tensor, step: Tensor) -> Tensor:
        half = per_sample(step.to(self.dtype), spectrum) / 2
        decay = torch.exp(self.linear * half).to(spectrum.dtype)
        midway = decay * spectrum
        if not self.explicit:
            return decay * midway
        half = half.to(spectrum.dtype)
        first = decay * self._tendency(spectrum)
        second = self._tendency(torch.addcmul(midway, half, first))
        third = self._tendency(torch.addcmul(midway, half, second))
        fourth = self._tendency(decay * torch.addcmul(midway, half, third, value=2))
        inner = torch.addcmul(midway, half, first.add(second + third, alpha=2), value=1 / 3)
        return torch.addcmul(decay * inner, half, fourth, value=1 / 3)

    def _tendency(self, spectrum: Tensor) -> Tensor:
        first, *others = (term.tendency(spectrum) for term in self.explicit)
        return sum(others, first)
