"""Everything that changes during training. Random choices follow from the seed and the position."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from opforge.training.objective import Objective


@dataclass
class Position:
    epoch: int = 0
    last_loss: float = 0.0
    best_epoch: int = 0
    best_error: float = math.inf
    plateau_error: float = math.inf
    plateau_epochs: int = 0


@dataclass
class TrainingState:
    objective: Objective
    optimizer: torch.optim.Optimizer
    position: Position = field(default_factory=Position)
    best: dict[str, Tensor] = field(default_factory=dict)
    """The network's weights at the lowest validation error."""
    stage1: dict[str, Tensor] = field(default_factory=dict)
    """The network and the encoders at the end of stage 1."""

    def finish_epoch(self, loss: float, validation_error: float, min_gain: float) -> None:
        position = self.position
        position.epoch, position.last_loss = position.epoch + 1, loss
        if validation_error < position.best_error:
            position.best_error, position.best_epoch = validation_error, position.epoch
            self.best = snapshot(self.objective.network)
        position.plateau_epochs += 1
        if validation_error < position.plateau_error - min_gain:
            position.plateau_error, position.plateau_epochs = validation_error, 0

    def finish_stage(self, last_epoch: int, aligning: bool) -> None:
        self.position.epoch = last_epoch
        self.position.plateau_error, self.position.plateau_epochs = math.inf, 0
        if aligning:
            self.stage1 = snapshot(self.objective)


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    return {name: values.detach().to("cpu", copy=True) for name, values in module.state_dict().items()}
