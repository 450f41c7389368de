"""Errors over many steps, each of which starts from the prediction before it."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from opforge.data.examples import Examples
from opforge.evaluation.baselines import trivial_predictors, with_two_frames
from opforge.evaluation.scores import Predictor, typical_size
from opforge.metrics.errors import relative_l2, rms
from opforge.models.operator import Operator

# A prediction this many times larger than both the truth and the data's typical size has blown up.
_DIVERGED_ABOVE = 10


@dataclass(frozen=True)
class Rollouts:
    errors: dict[str, list[float]] = field(default_factory=dict)
    """The mean error at each step, of the model and the baselines. The model's ends before any rollout diverges."""
    steps: int = 0
    diverged_at: list[int | None] = field(default_factory=list)
    """For each trajectory, the step at which the model's rollout diverged, if it did."""

    @property
    def first_divergence(self) -> int | None:
        return min(filter(None, self.diverged_at), default=None)


@torch.inference_mode()
def roll_out(operator: Operator, examples: Examples, steps: int, starts: int) -> Rollouts:
    """From the beginning of each of the first `starts` trajectories, for as many of the steps as they have."""
    history = max(2, operator.history)
    steps = min(steps, len(examples.part.frames or ()) - history)
    pairs, windows = with_two_frames(examples), with_two_frames(examples, max(1, steps))
    if pairs is None or windows is None:
        return Rollouts()
    skipped = (history - operator.history) * operator.task.output_channels
    predictors: dict[str, Predictor] = {"model": lambda inputs: operator.network(inputs[..., skipped:])}
    predictors |= trivial_predictors(pairs if skipped else examples)
    typical, errors, bounded = typical_size(examples), {name: list[Tensor]() for name in predictors}, []
    for batch in windows.sweep(np.arange(0, len(windows), windows.windows)[:starts]):
        for name, predict in predictors.items():
            inputs, by_step, within = batch.inputs, [], []
            for truth in batch.future.unbind(1):
                frame = predict(inputs)
                by_step.append(relative_l2(frame, truth, typical))
                within.append(rms(frame.double()) <= _DIVERGED_ABOVE * rms(truth.double()).clamp_min(typical))
                inputs = windows.task.advance(inputs, frame)
            errors[name].append(torch.stack(by_step, dim=1))
            bounded += torch.stack(within, dim=1).tolist() if name == "model" else []
    curves = {name: torch.cat(rows).mean(dim=0).tolist() for name, rows in errors.items()}
    rollouts = Rollouts(curves, steps, [row.index(False) + 1 if False in row else None for row in bounded])
    if rollouts.first_divergence:
        del curves["model"][rollouts.first_divergence - 1 :]
    return rollouts
