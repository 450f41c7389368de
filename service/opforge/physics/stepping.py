"""Marching a batch through time, each sample with its own stable step."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from opforge.errors import DivergedError

MAX_STEPS_PER_FRAME = 1_000_000


def march(
    state: Tensor,
    advance: Callable[[Tensor, Tensor], Tensor],
    stable_step: Callable[[Tensor], Tensor],
    interval: float,
    frames: int,
) -> Iterator[Tensor]:
    """The state at each frame, the first included. A sample's steps never depend on its batch mates.

    `stable_step` gives the largest step of each sample, and `advance` takes the (batch,) steps to make.
    """
    yield state
    for frame in range(1, frames):
        remaining = torch.full((len(state),), interval, dtype=torch.float64, device=state.device)
        while (active := remaining > 0).any():
            counts = (remaining / stable_step(state) * (1 - 1e-9)).ceil().clamp_min(1)
            if not (counts <= MAX_STEPS_PER_FRAME).all():  # a NaN fails this too
                raise DivergedError(
                    f"near t = {frame * interval - float(remaining.max()):.4g} the solution blew up, "
                    "or max_step is too small: "
                    f"a frame would take over {MAX_STEPS_PER_FRAME:,} stable steps"
                )
            step = remaining / counts
            advanced = advance(state, step)
            state = advanced if active.all() else torch.where(per_sample(active, state), advanced, state)
            remaining = remaining - step
        yield state


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """(batch,) values shaped to broadcast against `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))


def largest(values: Tensor) -> Tensor:
    """The largest magnitude in each sample."""
    return values.flatten(1).abs().amax(dim=1)
