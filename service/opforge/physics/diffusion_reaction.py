"""FitzHugh-Nagumo on [−1, 1]² between no-flux walls, from white noise:

    ∂u/∂t = D_u Δu + u − u³ − k − v        ∂v/∂t = D_v Δv + u − v

Everything but u³ is linear, and is solved exactly for each cosine mode. u³ alone is solved exactly at
each point. Strang splitting joins the two, and Richardson extrapolation makes it fourth order.
"""

import math
from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from opforge.physics.equation import Equation, Resolution, Tensors
from opforge.physics.grid import Grid
from opforge.physics.parameters import NonNegative, Parameter, fixed
from opforge.physics.random_fields import Array
from opforge.physics.stepping import per_sample
from opforge.physics.symmetry import Symmetry, square_symmetries
from opforge.physics.walls import WallLaplacian

# White noise is stiff and smooths out quickly, so steps grow with the time that has passed.
_STEP_PER_AGE = 0.35
State = tuple[Tensor, Tensor]
"""u at the cells, and v in the linear part's modes."""


class DiffusionReaction(Equation):
    DIMS = 2
    TERMS = ("diffusion", "reaction")
    FORMS: ClassVar = {"basic": ("diffusion",)}
    DRAW_PARAMETERS = ("amplitude",)
    SHIFTS = ({"diffusivity_v": 1e-3}, {"diffusivity_v": 0.1})

    equation: str = "diffusion-reaction"
    resolution: Resolution = (128,)
    duration: float = Field(5.0, gt=0, le=1e5)
    frames: int = Field(101, ge=2)
    max_step: float = Field(0.05, ge=1e-6)
    diffusivity_u: NonNegative = fixed(1e-3)
    diffusivity_v: NonNegative = fixed(5e-3)
    k: Parameter = fixed(5e-3)
    amplitude: NonNegative = fixed(1.0)
    """The standard deviation of the initial noise."""

    def domain(self) -> Grid:
        return Grid.box(self.resolution, (2, 2), origin=-1, periodic=False)

    def times(self) -> Array:
        return np.linspace(0, self.duration, self.frames)

    def symmetries(self) -> list[Symmetry]:
        return square_symmetries()

    def draw(self, rng: np.random.Generator, params: Mapping[str, float]) -> dict[str, Array]:
        return {name: params["amplitude"] * rng.standard_normal(self.resolution) for name in "uv"}

    def solve(self, drawn: Tensors, params: Tensors) -> dict[str, Tensor]:
        u, v = drawn["u"].float(), drawn["v"].float()
        linear = _LinearPart(self, params, u)
        stored = u.new_empty(2, len(u), self.frames, *self.resolution)
        stored[0, :, 0], stored[1, :, 0] = u, v
        for frame, (u, modes) in enumerate(self._march(linear, (u, linear.to_modes(v))), 1):  # noqa: B020
            stored[0, :, frame], stored[1, :, frame] = u, linear.from_modes(modes)
        return {"u": stored[0, ..., None], "v": stored[1, ..., None]}

    def _march(self, linear: "_LinearPart", state: State) -> Iterator[State]:
        """The state at each frame after the first."""
        interval, frame = self.duration / (self.frames - 1), 1
        while frame < self.frames:
            if "reaction" not in self.terms:
                state = linear.advance(state, interval)
            elif self._step(interval, (frame - 1) * interval) == interval and frame + 1 < self.frames:
                halfway, state = _double_step(linear, state, interval)
                yield halfway
                frame += 1
            else:
                done = 0.0  # a sum of powers of two, so exact
                while done < 1:
                    step = min(self._step(interval, (frame - 1 + done) * interval), interval / 2)
                    while done % (2 * step / interval):
                        step /= 2
                    state = _double_step(linear, state, step)[1]
                    done += 2 * step / interval
            yield state
            frame += 1

    def _step(self, interval: float, age: float) -> float:
        """The frame interval, halved until it is short enough. Only the config decides, never the batch."""
        diffusion = self.diffusivity_u.high * sum(size**2 for size in self.resolution) * ("diffusion" in self.terms)
        at_start = 1 / (1 + diffusion + 50 * self.amplitude.high**2)
        strong_source = max(1, abs(self.k.low), abs(self.k.high)) ** (2 / 3)
        longest = min(self.max_step / strong_source, _STEP_PER_AGE * (at_start + age))
        return interval / 2 ** max(0, math.ceil(math.log2(interval / longest) - 1e-9))


def _double_step(linear: "_LinearPart", state: State, step: float) -> tuple[State, State]:
    """The states after one and two steps. One step of twice the length measures their error, which is removed."""

    def strang(state: State, length: float) -> State:
        u, v = linear.advance((_cubic(state[0], length / 2), state[1]), length)
        return _cubic(u, length / 2), v

    halfway = strang(state, step)
    fine, coarse = strang(halfway, step), strang(state, 2 * step)
    for middle, end, rough in zip(halfway, fine, coarse, strict=True):
        error = rough.sub_(end)
        middle.sub_(error, alpha=1 / 6)
        end.sub_(error, alpha=1 / 3)
    return halfway, fine


def _cubic(u: Tensor, time: float) -> Tensor:
    """The solution of du/dt = −u³."""
    return torch.addcmul(u.new_ones(()), u, u, value=2 * time).rsqrt_().mul_(u)


class _LinearPart:
    """d(u, v)/dt = [[a, −r], [r, d]] (u, v) − (r k, 0) for each mode, where r is 1 with the reaction and else 0."""

    def __init__(self, equation: DiffusionReaction, params: Tensors, like: Tensor) -> None:
        self.reacts = float("reaction" in equation.terms)
        eigenvalues = like.new_zeros(1, 1)
        self.to_modes = self.from_modes = torch.clone
        self.uniform = like.new_ones(1, 1)
        if "diffusion" in equation.terms:
            steps = [axis.step for axis in equation.domain().axes]
            laplacian = WallLaplacian(equation.resolution, steps, ["no-flux", "no-flux"], like)
            self.to_modes, self.from_modes = laplacian.to_modes, laplacian.from_modes  # type: ignore[assignment]
            eigenvalues = laplacian.eigenvalues
            self.uniform = torch.zeros_like(eigenvalues)
            self.uniform[0, 0] = math.sqrt(eigenvalues.numel())
        d_u, d_v, self.k = (per_sample(params[name], like) for name in ("diffusivity_u", "diffusivity_v", "k"))
        self.a, self.d = d_u * eigenvalues + self.reacts, d_v * eigenvalues - self.reacts
        self._flows: dict[float, list[Tensor]] = {}

    def advance(self, state: State, time: float) -> State:
        if time not in self._flows:
            self._flows[time] = self._flow(time)
        uu, uv, vv, u_drift, v_drift = self._flows[time]
        u, v = self.to_modes(state[0]), state[1]
        new_u = torch.addcmul(u_drift, uu, u).addcmul_(uv, v)
        return self.from_modes(new_u), torch.addcmul(v_drift, vv, v).addcmul_(uv, u, value=-1)

    def _flow(self, time: float) -> list[Tensor]:
        """The matrix exponential in closed form, and what the source adds."""
        mean, gap = (self.a + self.d) * (time / 2), (self.a - self.d) * (time / 2)
        squared = gap**2 - (self.reacts * time) ** 2
        root = squared.abs().sqrt().clamp_min(1e-30)
        fast, slow = (mean + root).exp(), mean.exp()
        even = torch.where(squared > 0, fast * (1 + (-2 * root).exp()) / 2, slow * root.cos())
        odd = torch.where(squared > 0, -fast * (-2 * root).expm1() / 2, slow * root.sin()) / root
        # The source feeds only the uniform mode, whose matrix squares to zero.
        source = -self.reacts * self.k * self.uniform
        entries = [even + odd * gap, -odd * self.reacts * time, even - odd * gap]
        entries += [source * (time + time**2 / 2), source * time**2 / 2]
        # Denormal numbers would slow every later product.
        return [torch.where(entry.abs() < 1e-12, 0, entry).float() for entry in entries]
