"""Optimisers, and the schedules of their learning rate and weight decay."""

import math

import torch

from opforge.models.spectral import SpectralConvolution
from opforge.training.config import TrainConfig
from opforge.training.objective import Objective

_LIGHT_DECAY = 0.01
_DECAY_PER_SQUARED_LOSS, _MOST_DECAY = 250.0, 2.0


def make_optimizer(objective: Objective, config: TrainConfig) -> torch.optim.Optimizer:
    # An FNO's weights per mode are most of it, and all of its overfitting.
    bulk = {layer.weight for layer in objective.modules() if isinstance(layer, SpectralConvolution)}
    groups = [
        {"params": members, "bulk": is_bulk}
        for is_bulk in (True, False)
        if (members := [parameter for parameter in objective.parameters() if (parameter in bulk) == is_bulk])
    ]
    if config.optimizer == "soap":
        from pytorch_optimizer import SOAP

        return SOAP(groups, betas=(0.9, 0.95))
    return (torch.optim.Adam if config.optimizer == "adam" else torch.optim.AdamW)(groups, fused=True)


def set_schedule(optimizer: torch.optim.Optimizer, config: TrainConfig, progress: float, last_loss: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = (config.learning_rate or 0) * _rate_factor(config.warmup, progress)
        group["weight_decay"] = _weight_decay(config, group["bulk"], last_loss)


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
