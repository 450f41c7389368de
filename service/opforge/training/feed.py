"""The batches of each step. They follow from the seed, the epoch and the step, never from the worker count."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from opforge.data.augmentation import random_transform
from opforge.data.examples import Examples
from opforge.data.streaming import Indices
from opforge.data.task import Batch
from opforge.models.normaliser import field_spread
from opforge.training.problem import Problem, statistics_batches
from opforge.training.team import Share, Team


@dataclass(frozen=True)
class Portion:
    """This worker's rows of one task's global batch."""

    batch: Batch
    share: Share


class Feed:
    def __init__(self, problem: Problem, team: Team) -> None:
        self.problem, self.team, self.recipe = problem, team, problem.recipe
        self.batch_size = self.recipe.train.batch_size or 1
        self.steps_per_epoch = problem.steps_per_epoch
        noise = self.recipe.train.input_noise
        self.noise = noise * field_spread(problem.task, statistics_batches(problem.parts["train"])) if noise else None

    def epoch(self, epoch: int, first_step: int, with_forms: bool) -> Iterator[list[Portion]]:
        """For each remaining step, a portion of the full equation and then one of each form."""
        tasks = [(self.problem.parts["train"], self.batch_size)]
        if with_forms and self.recipe.multiphysics:
            tasks += [
                (examples, self.recipe.multiphysics.batch_size or self.batch_size) for examples in self.problem.forms
            ]
        streams = [self._portions(*task, (epoch, number), first_step) for number, task in enumerate(tasks)]
        return map(list, zip(*streams, strict=True))

    def _portions(self, examples: Examples, size: int, key: tuple[int, int], first_step: int) -> Iterator[Portion]:
        rng = np.random.default_rng([*key, self.recipe.seed])
        plan: list[Indices] = []
        while len(plan) < self.steps_per_epoch:  # there may be fewer batches than the epoch has steps
            plan += examples.shuffled(size, rng)
        plan = plan[first_step : self.steps_per_epoch]
        shares = [self.team.share(len(indices)) for indices in plan]
        seeds = rng.integers(1 << 62, size=(self.steps_per_epoch, 2))[first_step:].tolist()
        # A form's own declarations count: dropping a term can add symmetries, but a user's file may have none.
        symmetries = (
            self.problem.symmetries
            if key[1] == 0 or self.recipe.data.augment is not True
            else examples.dataset.symmetries
        )
        grid = examples.dataset.domain or examples.task.grid
        transforms = (random_transform(symmetries, grid, np.random.default_rng(seed)) for seed, _ in seeds)
        batches = examples.batches(map(Share.of, shares, plan), transforms=transforms if symmetries else None)
        for batch, share, (_, seed) in zip(batches, shares, seeds, strict=True):
            yield Portion(self._noisy(batch, share, seed), share)

    def _noisy(self, batch: Batch, share: Share, seed: int) -> Batch:
        if self.noise is None:
            return batch
        generator = torch.Generator(batch.inputs.device)
        rows = [
            torch.randn(batch.inputs.shape[1:], generator=generator.manual_seed(seed + row), device=generator.device)
            for row in range(share.start, share.start + len(batch))
        ]
        return dataclasses.replace(batch, inputs=batch.inputs + self.noise * torch.stack(rows))
