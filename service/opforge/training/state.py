"""Everything that changes during training. Random choices follow from the seed and the position."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from opforge.training.objective import Objective
from opforge.training.optimizers import Optimizer


@dataclass
class Position:
    epoch: int = 0
    step: int = 0
    stage: int = 1
    last_loss: float = 0.0
    gradient_share: float = 0.0
    best_epoch: int = 0
    best_error: float = math.inf
    plateau_error: float = math.inf
    plateau_epochs: int = 0
    totals: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("steps", "examples", "basic_examples", "seconds"), 0)
    )
    history: dict[int, dict[str, float]] = field(default_factory=dict)
    """The metrics of each finished epoch."""


@dataclass
class TrainingState:
    objective: Objective
    optimizer: Optimizer
    losses: Tensor
    """Each term at each step of this epoch."""
    position: Position = field(default_factory=Position)
    best: dict[str, Tensor] = field(default_factory=dict)
    """The network's weights at the lowest validation error."""
    stage1: dict[str, Tensor] = field(default_factory=dict)
    """The network and the encoders at the end of stage 1."""

    def finish_epoch(self, metrics: dict[str, float], min_gain: float) -> None:
        position, error = self.position, metrics["val_rel_l2"]
        position.epoch, position.step, position.last_loss = position.epoch + 1, 0, metrics["train_loss"]
        position.history[position.epoch] = metrics
        self.losses.zero_()
        if error < position.best_error:
            position.best_error, position.best_epoch = error, position.epoch
            self.best = _snapshot(self.objective.network)
        position.plateau_epochs += 1
        if error < position.plateau_error - min_gain:
            position.plateau_error, position.plateau_epochs = error, 0

    def finish_stage(self, last_epoch: int, aligning: bool) -> None:
        self.position.epoch, self.position.stage = last_epoch, self.position.stage + 1
        self.position.plateau_error, self.position.plateau_epochs = math.inf, 0
        if aligning:
            self.stage1 = _snapshot(self.objective)

    def dump(self) -> dict[str, Any]:
        parts = {"objective": self.objective.state_dict(), "optimizer": self.optimizer.state_dict()}
        return parts | {
            "losses": self.losses,
            "position": dataclasses.asdict(self.position),
            "best": self.best,
            "stage1": self.stage1,
        }

    def restore(self, dumped: dict[str, Any]) -> None:
        self.objective.load_state_dict(dumped["objective"])
        self.optimizer.load_state_dict(dumped["optimizer"])
        self.losses.copy_(dumped["losses"])
        self.position, self.best, self.stage1 = Position(**dumped["position"]), dumped["best"], dumped["stage1"]


def _snapshot(module: nn.Module) -> dict[str, Tensor]:
    return {name: values.detach().to("cpu", copy=True) for name, values in module.state_dict().items()}
