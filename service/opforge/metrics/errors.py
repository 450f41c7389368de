"""Errors of (batch, ...) predictions, one value per sample."""

import torch
from torch import Tensor


def rms(values: Tensor) -> Tensor:
    rows = values.flatten(1)
    # Unlike a square root of a mean, the norm has a finite gradient at zero.
    return torch.linalg.vector_norm(rows, dim=1) / rows.shape[1] ** 0.5


def relative_l2(prediction: Tensor, truth: Tensor, typical: float = 1.0) -> Tensor:
    """‖prediction − truth‖ / ‖truth‖ in float64. An all-zero truth is taken to have the RMS `typical`."""
    size = rms(truth.double())
    return rms(prediction.double() - truth.double()) / torch.where(size > 0, size, typical)
