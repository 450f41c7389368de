"""Errors of an Operator on held-out examples, in physical units."""

import torch
from torch import Tensor

from opforge.data.examples import Examples
from opforge.metrics.errors import relative_l2
from opforge.models.operator import Operator


@torch.inference_mode()
def sample_errors(operator: Operator, examples: Examples, typical: float) -> Tensor:
    """The relative L2 error of each example."""
    errors = [relative_l2(operator.network(batch.inputs), batch.targets, typical) for batch in examples.sweep()]
    return torch.cat(errors).cpu()
