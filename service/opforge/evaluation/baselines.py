"""Predictors that learn nothing. A surrogate that loses to one of them is of no use."""

import torch
from torch import Tensor

from opforge.data.examples import Examples
from opforge.data.streaming import Indices
from opforge.evaluation.scores import Predictor, mean_error

# The mean of fewer examples is nearly each of them.
FEWEST_FOR_A_MEAN = 5


def trivial_predictors(examples: Examples) -> dict[str, Predictor]:
    """The mean field is that of the scored data itself, which only flatters it."""
    task = examples.task
    total: Tensor | float = 0.0
    count: Tensor | float = 0.0
    for batch in examples.sweep():
        inside = task.inside(batch.inputs)
        total, count = (
            total + batch.targets.double().sum(dim=0),
            count + (len(batch) if inside is None else inside.sum(dim=0)),
        )
    mean = (torch.as_tensor(total) / torch.as_tensor(count).clamp_min(1)).float()

    def mean_field(inputs: Tensor) -> Tensor:
        inside = task.inside(inputs)
        return mean.expand(len(inputs), *mean.shape) if inside is None else mean * inside

    predictors: dict[str, Predictor] = {"mean_field": mean_field} if len(examples) >= FEWEST_FOR_A_MEAN else {}
    if task.history >= 1:
        predictors["last_frame"] = lambda inputs: task.frames(inputs)[..., -1, :]
    if task.history >= 2:
        predictors["linear_extrapolation"] = lambda inputs: (
            2 * task.frames(inputs)[..., -1, :] - task.frames(inputs)[..., -2, :]
        )
    return predictors


def with_two_frames(examples: Examples, steps: int = 1) -> Examples | None:
    """The same trajectories with a history long enough to extrapolate from; None if they are too short."""
    task = examples.task.replace(history=max(2, examples.task.history))
    if len(examples.part.frames or ()) < task.history + steps:
        return None
    # A budget of zero streams, so that the data is not held twice.
    return Examples(examples.dataset, task, examples.part, examples.device, 0 if steps > 1 else examples.memory, steps)


def baseline_errors(examples: Examples, typical: float, chosen: Indices | None = None) -> dict[str, float]:
    errors = {
        name: mean_error(predict, examples.sweep(chosen), typical)
        for name, predict in trivial_predictors(examples).items()
    }
    if examples.task.history == 1 and (longer := with_two_frames(examples)):
        extrapolate = trivial_predictors(longer)["linear_extrapolation"]
        errors["linear_extrapolation"] = mean_error(extrapolate, longer.sweep(), typical)
    return errors
