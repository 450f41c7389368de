"""What calibration found out about an Operator, and the answers that carry it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from opforge.config import Config
from opforge.data.dataset import Values
from opforge.data.task import Task
from opforge.models.novelty import Detector, Rows, describe

# A parameter is novel once it is this fraction of its range beyond it.
_PARAMETER_MARGIN = 0.1


@dataclass(frozen=True)
class Answer:
    values: Values
    error_bound: float | None
    """Of each sample's relative L2 error, in every frame. None where nothing was calibrated."""
    novelty: Rows | None
    """For each sample: how far its input is from the training data, with 1 at the threshold."""

    @property
    def out_of_distribution(self) -> NDArray[np.bool_] | None:
        """For each sample. The bound does not hold for those that are flagged."""
        return None if self.novelty is None else self.novelty > 1


class Trust(Config):
    coverage: float
    samples: int
    """Those that it was calibrated on."""
    error_bound: float
    """For one prediction, from any moment of a trajectory."""
    rollout_bounds: tuple[float, ...] = ()
    """For the worst frame of a rollout of 1, 2, ... steps."""
    tolerance: float
    ranges: dict[str, tuple[float, float]]
    """Of each input field and parameter, in the training data."""
    detector: Detector

    @property
    def horizon(self) -> int:
        """The longest calibrated rollout whose bound is within the tolerance."""
        return sum(bound <= self.tolerance for bound in self.rollout_bounds)

    def summary(self) -> dict[str, Any]:
        rollouts = {
            "tolerance": self.tolerance,
            "rollout_horizon": self.horizon,
            "calibrated_steps": len(self.rollout_bounds),
        }
        return (
            {"coverage": self.coverage, "calibration_samples": self.samples, "error_bound": self.error_bound}
            | (rollouts if self.rollout_bounds else {})
            | {"ranges": {name: list(extremes) for name, extremes in self.ranges.items()}}
        )

    def bound(self, steps: int | None) -> float | None:
        if steps is None:
            return self.error_bound
        return self.rollout_bounds[steps - 1] if steps <= len(self.rollout_bounds) else None

    def novelty(self, task: Task, packed: Tensor) -> Rows:
        described = describe(task, packed)
        novelty = self.detector.novelty(described)
        for name, values in zip(task.params, described.params.T, strict=True):
            low, high = self.ranges[name]
            if high > low:
                beyond = np.maximum(low - values, values - high)
                novelty = np.maximum(novelty, beyond / (_PARAMETER_MARGIN * (high - low)))
        return novelty
