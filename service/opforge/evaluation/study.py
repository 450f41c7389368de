"""The results of a study: means over seeds, and each arm against its controls."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opforge.evaluation.findings import ROLLOUT_HORIZONS
from opforge.evaluation.paired import CONFIDENCE, Difference, paired_difference

POOLED = "all values"
"""Stands for the geometric mean over a sweep."""


class Cell(NamedTuple):
    value: str
    """Of the swept key; empty without one."""
    arm: str
    seed: int


@dataclass(frozen=True)
class Outcome:
    metrics: dict[str, float] = field(default_factory=dict)
    rollout: list[float] = field(default_factory=list)
    """The error at each step."""
    error: str = ""
    run_id: str = ""


@dataclass(frozen=True)
class Comparison:
    value: str
    metric: str
    arm: str
    control: str
    arm_mean: float | None
    control_mean: float | None
    difference: Difference


@dataclass(frozen=True)
class Results:
    outcomes: dict[Cell, Outcome]
    controls: Sequence[str]
    swept: str
    headline: str
    """The metric that the verdicts lead with."""

    @cached_property
    def axes(self) -> list[list]:
        """The values, the arms and the seeds."""
        return [list(dict.fromkeys(axis)) for axis in zip(*self.outcomes, strict=True)]

    def title(self, value: str) -> str:
        return f"{self.swept} = {value}" if self.swept and value != POOLED else value

    def names(self, value: str) -> list[str]:
        """Of the metrics that any run has."""
        found = (each.metrics for cell, each in self.outcomes.items() if value in (cell.value, POOLED))
        return list(dict.fromkeys(name for metrics in found for name in metrics))

    def baselines(self, value: str) -> list[str]:
        return list(dict.fromkeys(name.split("/")[1] for name in self.names(value) if name.startswith("baseline/")))

    def errors(self, value: str) -> list[str]:
        if value == POOLED:
            first, *others = map(self.errors, self.axes[0])
            return [name for name in first if all(name in names for names in others)]
        own = (name for name in self.names(value) if not name.startswith(("baseline/", "field/", "best_val")))
        kept = (name for name in own if name.endswith(("_rel_l2", "_nrmse")) or "_band_rmse_" in name)
        return list(dict.fromkeys([self.headline, *kept, *self._rollouts(value)]))

    def by_seed(self, value: str, arm: str, metric: str) -> NDArray[np.float64]:
        values, _, seeds = self.axes
        if value == POOLED:
            return np.prod([self.by_seed(each, arm, metric) ** (1 / len(values)) for each in values], axis=0)
        return np.array([self.outcomes[Cell(value, arm, seed)].metrics.get(metric, math.nan) for seed in seeds])

    def mean(self, value: str, arm: str, metric: str) -> float | None:
        """None unless every seed has it."""
        mean = float(self.by_seed(value, arm, metric).mean())
        return mean if math.isfinite(mean) else None

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        """Each arm with each control. Two controls meet once."""
        order = [*self.controls, *(arm for arm in self.axes[1] if arm not in self.controls)]
        return [(arm, control) for rank, control in enumerate(self.controls) for arm in order[rank + 1 :]]

    @property
    def sections(self) -> list[str]:
        """The values, and their pool if there are several."""
        return self.axes[0] + [POOLED] * (len(self.axes[0]) > 1)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return [
            each for value in self.sections for metric in self.errors(value) for each in self._compare(value, metric)
        ]

    @property
    def legend(self) -> str:
        return (
            f"The change in {self.headline} or in a rollout's error, with its {CONFIDENCE:.0%} interval over "
            f"{len(self.axes[2])} seeds. Below zero is better. If an interval is wide, raise study.seeds."
        )

    def verdicts(self) -> list[str]:
        """On one step and on the longest rollout, since a method can lose on the first and win on the second."""
        lines = []
        for value in self.sections:
            longest = [(metric, f", over {steps} steps") for metric, steps in self._rollouts(value).items()][-1:]
            lines += [
                f"{f'{self.title(value)}: ' * bool(value)}{each.arm} against {each.control}{span}: {each.difference}"
                for metric, span in [(self.headline, ""), *longest]
                for each in self._compare(value, metric)
            ]
        return lines

    def failures(self) -> list[str]:
        return [f"{label(cell)} failed: {each.error}" for cell, each in self.outcomes.items() if each.error]

    def _rollouts(self, value: str) -> dict[str, int]:
        """By its metric, each horizon that was tried. A run that diverged before one lacks that metric."""
        if value == POOLED:
            return min(map(self._rollouts, self.axes[0]), key=len)
        tried = max(each.metrics.get("rollout_steps", 0) for cell, each in self.outcomes.items() if cell.value == value)
        return {f"rollout_{steps}_rel_l2": steps for steps in ROLLOUT_HORIZONS if steps <= tried}

    def _compare(self, value: str, metric: str) -> Iterator[Comparison]:
        for pair in self.pairs:
            means = [self.mean(value, arm, metric) for arm in pair]
            difference = paired_difference(*(self.by_seed(value, arm, metric).tolist() for arm in pair))
            yield Comparison(value, metric, pair[0], pair[1], means[0], means[1], difference)


def label(cell: Cell) -> str:
    return ", ".join(filter(None, (cell.arm, cell.value, f"seed {cell.seed}")))
