"""A recipe made concrete: its data opened and checked, and every default filled in."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from opforge.data.dataset import Dataset
from opforge.data.examples import Examples
from opforge.data.roles import conform, derive_task
from opforge.data.splits import Part, split
from opforge.data.task import Task
from opforge.models.normaliser import Moments
from opforge.training.config import Recipe

_DEFAULT_STEPS = 3000
_DEFAULT_EPOCH_RANGE = (5, 300)
_STATISTICS_CELLS = 1 << 20


@dataclass(frozen=True)
class Problem:
    recipe: Recipe
    task: Task
    dataset: Dataset
    parts: dict[str, Examples]

    @property
    def statistics_sample(self) -> np.ndarray:
        """The training examples that normalisation is taken from."""
        return self.parts["train"].spread(max(128, _STATISTICS_CELLS // self.task.grid.cells))

    @cached_property
    def target_rms(self) -> torch.Tensor:
        """The typical size of each predicted channel, in float64; never zero."""
        moments = Moments()
        for batch in self.parts["train"].sweep(self.statistics_sample):
            moments.add(batch.targets, self.task.inside(batch.inputs))
        size = torch.hypot(*moments.mean_and_std())
        return torch.where(size > 0, size, 1.0)


def prepare(recipe: Recipe, device: torch.device) -> Problem:
    """Open the data, and refuse settings that do not fit it."""
    data = recipe.data
    assert data.uri is not None
    task, dataset = derive_task(data.open(data.uri), data)
    model = recipe.model.resolve(task.grid)
    window = task.history + 1 if task.state else 0
    parts = {
        name: Examples(dataset, task, part, device, data.memory)
        for name, part in split(dataset, data.split, window, hold_out_test=data.test is None).items()
    }
    if data.test is not None:
        test = conform(data.open(data.test), task)
        parts["test"] = Examples(test, task, Part.whole(test), device, data.memory)

    steps = math.ceil(len(parts["train"]) / recipe.train.batch_size)
    epochs = recipe.train.epochs or int(np.clip(round(_DEFAULT_STEPS / steps), *_DEFAULT_EPOCH_RANGE))
    # SOAP's preconditioning pays while the weights are few.
    optimizer = "soap" if len(task.grid.axes) == 1 else "adamw"
    roles = {key: tuple(getattr(task, key)) for key in ("state", "inputs", "targets", "params")}
    resolved = recipe.replace(
        model=model,
        train=recipe.train.replace(epochs=epochs, optimizer=recipe.train.optimizer or optimizer),
        data=data.replace(**roles, history=task.history or None, periodic=task.grid.periodic),
    )
    return Problem(resolved, task, dataset, parts)
