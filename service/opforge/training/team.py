"""Data parallelism, applied from outside the model. The result does not depend on the worker count."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn

from opforge.data.examples import Indices


@dataclass(frozen=True)
class Share:
    """One worker's rows of a global batch."""

    start: int
    stop: int
    total: int

    @property
    def count(self) -> int:
        return self.stop - self.start

    def of(self, indices: Indices) -> Indices:
        """A worker with no rows runs one anyway, to be dropped, so that it has gradients to add."""
        return indices[self.start : self.stop] if self.count else indices[:1]


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    def share(self, total: int) -> Share:
        return Share(total * self.rank // self.size, total * (self.rank + 1) // self.size, total)

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            values = values.detach().clone()
            dist.all_reduce(values)
        return values

    def gather(self, rows: Tensor, share: Share) -> Tensor:
        """Everyone's rows. Gradients reach this worker's own, so summed over workers they are exact."""
        if self.size == 1:
            return rows
        rows = rows[: share.count]
        everyone = rows.new_zeros(share.total, *rows.shape[1:])
        everyone[share.start : share.stop] = rows.detach()
        dist.all_reduce(everyone)
        return torch.cat([everyone[: share.start], rows, everyone[share.stop :]])

    def sum_gradients(self, parameters: Iterable[nn.Parameter], along_with: Tensor) -> None:
        """In one exchange, which also sums the vector `along_with` in place."""
        if self.size == 1:
            return
        gradients = {parameter: parameter.grad for parameter in parameters if parameter.grad is not None}
        flat = torch.cat([gradient.reshape(-1) for gradient in gradients.values()] + [along_with])
        dist.all_reduce(flat)
        flat, summed_along = flat.split([len(flat) - len(along_with), len(along_with)])
        along_with.copy_(summed_along)
        for parameter, summed in zip(gradients, flat.split([p.numel() for p in gradients]), strict=True):
            parameter.grad = summed.view(parameter.shape)

    def copy_from_first(self, module: nn.Module) -> None:
        if self.size > 1:
            for tensor in module.state_dict().values():
                dist.broadcast(tensor, src=0)
