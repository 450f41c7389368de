"""What the flows in a closed box share: ∂u/∂t = −(u·∇)u + ν Δu − ∇p + sources, and a scalar that u carries."""

from collections.abc import Callable

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from opforge.physics.equation import Equation, Tensors
from opforge.physics.parameters import NonNegative, fixed
from opforge.physics.random_fields import Array
from opforge.physics.staggered import StaggeredBox
from opforge.physics.stepping import march, per_sample

Sources = Callable[[Tensor], Tensor]
"""From the state, (batch, velocity components + scalar, *cells), to its rate of change."""


class WalledFlow(Equation):
    shard_size: int = Field(4, ge=1)
    duration: float = Field(5.0, gt=0)
    frames: int = Field(101, ge=2)
    max_step: float = Field(0.01, gt=0)
    courant: float = Field(2.0, gt=0)
    """The most cells that the flow may cross in one step."""
    viscosity: NonNegative = fixed(0.01)

    def times(self) -> Array:
        return np.linspace(0, self.duration, self.frames)

    def advance(self, box: StaggeredBox, state: Tensor, step: Tensor, sources: Sources, viscosity: Tensor) -> Tensor:
        """One first-order splitting step of the chosen terms."""
        step = step.to(state.dtype)
        if "advection" in self.terms:
            state = box.advect(state[:, :-1], state[:, -1], step)
        state = torch.addcmul(state, per_sample(step, state), sources(state))
        if "diffusion" in self.terms:
            box.diffuse_(state[:, :-1], viscosity.to(state.dtype) * step)
        if "pressure" in self.terms:
            box.project_(state[:, :-1])
        return state

    def evolve(self, box: StaggeredBox, state: Tensor, sources: Sources, params: Tensors) -> tuple[Tensor, Tensor]:
        """The velocity at the cell centres and the scalar, each (batch, frame, *cells, channel)."""
        stored = state.new_empty(len(state), self.frames, *box.cells, box.dims + 1)
        states = march(
            state,
            lambda state, step: self.advance(box, state, step, sources, params["viscosity"]),
            lambda state: (self.courant / box.crossing_rate(state[:, :-1]).double()).clamp_max(self.max_step),
            self.duration / (self.frames - 1),
            self.frames,
        )
        for frame, current in enumerate(states):
            stored[:, frame, ..., :-1] = box.to_centres(current[:, :-1]).movedim(1, -1)
            stored[:, frame, ..., -1] = current[:, -1]
        return stored[..., :-1], stored[..., -1:]
