"""Optimisers, and the schedules of their learning rate and weight decay."""

import math
from typing import Any

import torch
from torch import nn

from opforge.models.spectral import SpectralConvolution
from opforge.training.config import TrainConfig
from opforge.training.objective import Objective

_SOAP_BETAS = (0.9, 0.95)
_LIGHT_DECAY = 0.01
_DECAY_PER_SQUARED_LOSS, _MOST_DECAY = 250.0, 2.0


class Optimizer:
    def __init__(self, objective: Objective, config: TrainConfig) -> None:
        self.config = config
        # An FNO's weights per mode are most of it, and all of its overfitting.
        bulk = {layer.weight for layer in objective.modules() if isinstance(layer, SpectralConvolution)}

        def groups(parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
            members = {is_bulk: [each for each in parameters if (each in bulk) == is_bulk] for is_bulk in (True, False)}
            return [{"params": chosen, "bulk": is_bulk} for is_bulk, chosen in members.items() if chosen]

        self.parts: list[torch.optim.Optimizer]
        if config.optimizer != "soap":
            kind = torch.optim.Adam if config.optimizer == "adam" else torch.optim.AdamW
            self.parts = [kind(groups(list(objective.parameters())), fused=True)]
            return
        from pytorch_optimizer import SOAP

        # SOAP is slow for each tensor. On a vector it is AdamW anyway, and the encoders need no more than that.
        matrices = [
            each for name, each in objective.named_parameters() if each.ndim > 1 and not name.startswith("encoders.")
        ]
        rest = [each for each in objective.parameters() if each not in set(matrices)]
        self.parts = [SOAP(groups(matrices), betas=_SOAP_BETAS)] if matrices else []
        self.parts += [torch.optim.AdamW(groups(rest), betas=_SOAP_BETAS, fused=True)]

    @property
    def learning_rate(self) -> float:
        return self.parts[0].param_groups[0]["lr"]

    def step(self, progress: float, last_loss: float) -> None:
        """Apply the gradients at this fraction of training, and drop them."""
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = (self.config.learning_rate or 0) * _rate_factor(self.config.warmup, progress)
                group["weight_decay"] = _weight_decay(self.config, group["bulk"], last_loss)
            part.step()
            part.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self.parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)


def _rate_factor(warmup: float, progress: float) -> float:
    """One schedule over both stages, so that LR² and its control differ in the loss alone."""
    return progress / warmup if progress < warmup else (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2


def _weight_decay(config: TrainConfig, bulk: bool, last_loss: float) -> float:
    if config.weight_decay is not None:
        return config.weight_decay
    if config.optimizer == "adam":  # its decay joins the gradient, on quite another scale
        return 0.0
    # As in ridge regression, noisy data needs a strong pull and clean data almost none. The loss tells which it is.
    squared_loss = last_loss**2 if config.loss == "relative_l2" else last_loss
    return min(_DECAY_PER_SQUARED_LOSS * squared_loss, _MOST_DECAY) if bulk else _LIGHT_DECAY
