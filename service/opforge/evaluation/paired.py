"""Whether one arm's errors differ from another's, over runs that share their seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
# Runs that share a seed can differ so little that a change of no use to anyone is significant.
SMALLEST_CHANGE = 0.01


@dataclass(frozen=True)
class Difference:
    verdict: str
    change: float | None = None
    """The geometric mean of arm / control, less 1. Below zero, the arm is better."""
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.change is None:
            return self.verdict
        return f"{self.verdict}, {self.change:+.1%} [{self.low:+.1%}, {self.high:+.1%}]"


def paired_difference(arm: Sequence[float], control: Sequence[float]) -> Difference:
    """With Student's interval on the log ratios. A run without a result is NaN."""
    errors = np.array([arm, control], dtype=float)
    # Leaving such a pair out would flatter the arm that broke.
    if not np.isfinite(errors).all():
        return Difference("no verdict: a run failed or diverged")
    logs = np.subtract(*np.log(errors.clip(min=np.finfo(np.float32).tiny)))
    reach = stats.t.ppf((1 + CONFIDENCE) / 2, len(logs) - 1) * stats.sem(logs)
    change, low, high = np.expm1((logs.mean() + np.array([0, -reach, reach])).clip(max=700)).tolist()
    if low <= 0 <= high or abs(change) < SMALLEST_CHANGE:
        return Difference("no measurable difference", change, low, high)
    return Difference("helps" if change < 0 else "hurts", change, low, high)
