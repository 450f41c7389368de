"""The examples of one part of a dataset, as batches of tensors."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from opforge.data.dataset import Dataset
from opforge.data.splits import Part
from opforge.data.task import Task
from opforge.errors import InputError

Indices = NDArray[np.int64]
_READ_BYTES = 64 << 20
_CELLS_PER_PASS = 1 << 16


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    """Packed as `Task.pack` does, in physical units."""
    targets: Tensor

    def __len__(self) -> int:
        return len(self.inputs)


class Examples:
    """An example is a sample of a steady task, or a window of a trajectory."""

    def __init__(self, dataset: Dataset, task: Task, part: Part, device: torch.device) -> None:
        self.dataset, self.task, self.part, self.device = dataset, task, part, device
        self.windows = len(part.frames or ()) - task.history if task.state else 1
        if self.windows < 1:
            raise InputError(
                f"{dataset.uri} has {dataset.frames} frames, too few for a history of {task.history} and "
                "a frame to predict. Lower data.history."
            )
        self._fields = {name: self._read(name).to(device) for name in task.given | task.predicted}
        self._params = {name: self._read_param(name).to(device) for name in task.params}

    def __len__(self) -> int:
        return len(self.part.samples) * self.windows

    def batches(self, plan: Iterable[Indices]) -> Iterator[Batch]:
        """A batch for each array of example numbers."""
        span = torch.arange(self.task.history + 1, device=self.device)
        for indices in plan:
            numbers = torch.as_tensor(indices, device=self.device)
            rows, frames = numbers // self.windows, (numbers % self.windows)[:, None] + span
            fields = {
                name: values[rows[:, None], frames] if name in self.task.state else values[rows]
                for name, values in self._fields.items()
            }
            yield self._batch(fields, {name: values[rows] for name, values in self._params.items()})

    def sweep(self, indices: Indices | None = None) -> Iterator[Batch]:
        """These examples, or all, in order and in batches of a size that suits the grid."""
        indices = np.arange(len(self)) if indices is None else indices
        assert self.dataset.domain is not None
        size = pass_size(self.dataset.domain.cells, self.device)
        return self.batches(indices[start : start + size] for start in range(0, len(indices), size))

    def spread(self, most: int) -> Indices:
        """At most this many examples, the same ones each time, drawn from the whole part."""
        return np.sort(np.random.default_rng(0).choice(len(self), min(most, len(self)), replace=False))

    def _batch(self, fields: Mapping[str, Tensor], params: Mapping[str, Tensor]) -> Batch:
        task = self.task
        targets = [fields[name][:, task.history] if task.state else fields[name] for name in task.predicted]
        return Batch(task.pack(fields, params), torch.cat(targets, dim=-1))

    def _read(self, name: str) -> Tensor:
        field, samples = self.dataset.fields[name], self.part.samples
        frames = (len(self.part.frames or ()),) if field.frames else ()
        values = torch.empty(len(samples), *frames, *field.space, field.channels)
        most = max(1, _READ_BYTES // (field.frame_bytes * (field.frames or 1)))
        for rows in np.split(np.arange(len(samples)), np.flatnonzero(np.diff(samples) != 1) + 1):
            for start in range(rows[0], rows[-1] + 1, most):
                stop = min(start + most, rows[-1] + 1)
                run = range(samples[start], samples[stop - 1] + 1)
                values[start:stop] = torch.from_numpy(self.dataset.read_finite(name, run, self.part.frames))
        return values

    def _read_param(self, name: str) -> Tensor:
        values = torch.tensor(self.dataset.params[name][self.part.samples], dtype=torch.float32)
        if not values.isfinite().all():
            raise InputError(f"{self.dataset.uri}: the parameter '{name}' has a NaN or an infinite value.")
        return values


def pass_size(cells: int, device: torch.device) -> int:
    """The samples of a forward pass without gradients: few enough for a CPU's cache, or to fill a GPU."""
    return max(1, _CELLS_PER_PASS * (1 if device.type == "cpu" else 32) // cells)
