"""The examples of one part of a dataset, as batches of tensors."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from opforge.data.augmentation import Transform
from opforge.data.dataset import Dataset
from opforge.data.splits import Part
from opforge.data.streaming import READERS, Indices, prefetched, shuffled_in_lanes
from opforge.data.task import Batch, Task
from opforge.errors import InputError
from opforge.runtime import pass_size, sent_to

_BLOCK_BYTES = 4 << 20
# Each lane mixes this many blocks at once, and as many again are on their way.
_BLOCKS_PER_LANE = 2
_FEWEST_BLOCKS = 128
_BLOCKS_HELD = 128
Fields = dict[str, Tensor]


class Examples:
    """An example is a sample of a steady task, or a window of a trajectory.

    A dataset that fits in `memory` bytes is read once and kept on the device. A larger one is streamed.
    """

    def __init__(
        self, dataset: Dataset, task: Task, part: Part, device: torch.device, memory: int, steps: int = 1
    ) -> None:
        self.dataset, self.task, self.part, self.device, self.memory = dataset, task, part, device, memory
        self.span = task.history + steps
        self.windows = len(part.frames or ()) - self.span + 1 if task.state else 1
        if self.windows < 1:
            raise InputError(
                f"{dataset.uri} has {dataset.frames} frames, too few for a history of {task.history} and "
                f"{steps} to predict. Lower data.history or train.unroll."
            )
        self._used = {name: dataset.fields[name] for name in task.given | task.predicted}
        self._sample_bytes = sum(field.frame_bytes * (field.frames or 1) for field in self._used.values())
        self.streamed = dataset.samples * self._sample_bytes > memory
        self._params = {name: self._read_param(name).to(device) for name in task.params}

    def __len__(self) -> int:
        return len(self.part.samples) * self.windows

    def load(self) -> None:
        """Read now whatever is kept in memory, so that a fault in it shows at once."""
        if not self.streamed:
            _ = self._resident

    def shuffled(self, batch_size: int, rng: np.random.Generator) -> list[Indices]:
        """The batches of an epoch."""
        if self.streamed:
            return shuffled_in_lanes(self._starts, batch_size, _BLOCKS_PER_LANE * self._block_size, rng)
        return np.split(rng.permutation(len(self)), range(batch_size, len(self), batch_size))

    def batches(
        self, plan: Iterable[Indices], sparse: bool = False, transforms: Iterator[Transform] | None = None
    ) -> Iterator[Batch]:
        """A batch for each array of example numbers. `sparse` reads the examples alone, not their blocks."""
        task, plan = self.task, list(plan)
        gathered = self._stream(plan, sparse) if self.streamed else map(self._gather, plan)
        for indices, fields in zip(plan, gathered, strict=True):
            params = {name: values[self._sent(indices // self.windows)] for name, values in self._params.items()}
            if transforms is not None:
                fields, params = next(transforms)(fields, params)
            future = [
                fields[name][:, task.history :] if task.state else fields[name][:, None] for name in task.predicted
            ]
            yield Batch(task.pack(fields, params), torch.cat(future, dim=-1))

    def _stream(self, plan: list[Indices], sparse: bool) -> Iterator[Fields]:
        starts = np.arange(len(self) + 1) if sparse else self._starts
        owners = [np.searchsorted(starts, indices, "right") - 1 for indices in plan]
        needs = [np.unique(blocks).tolist() for blocks in owners]
        arriving = prefetched(needs, lambda block: self._read(starts[block], starts[block + 1]), self._most_held)
        for indices, blocks, at_hand in zip(plan, owners, arriving, strict=True):
            offsets = indices - starts[blocks]
            rows = [self._pick(at_hand[block], offset) for block, offset in zip(blocks, offsets.tolist(), strict=True)]
            yield {name: sent_to(self.device, torch.stack([row[name] for row in rows])) for name in self._used}

    def sweep(self, indices: Indices | None = None) -> Iterator[Batch]:
        """These examples, or all, in order and in batches of a size that suits the grid."""
        chosen = np.arange(len(self)) if indices is None else indices
        assert self.dataset.domain is not None
        size = pass_size(self.dataset.domain.cells, self.device)
        sparse = len(chosen) < (chosen[-1] - chosen[0]) / 2
        return self.batches(np.split(chosen, range(size, len(chosen), size)), sparse)

    def spread(self, most: int) -> Indices:
        """At most this many examples, the same ones each time, drawn from the whole part."""
        return np.sort(np.random.default_rng(0).choice(len(self), min(most, len(self)), replace=False))

    def _sent(self, indices: Indices) -> Tensor:
        return sent_to(self.device, torch.as_tensor(indices))

    def _gather(self, indices: Indices) -> Fields:
        picked = self._sent(indices // self.windows)
        frames = self._sent(indices[:, None] % self.windows + np.arange(self.span))
        return {
            name: values[picked[:, None], frames] if name in self.task.state else values[picked]
            for name, values in self._resident.items()
        }

    def _pick(self, block: Fields, offset: int) -> Fields:
        row, first = divmod(offset, self.windows)
        return {
            name: values[row, first : first + self.span] if name in self.task.state else values[row]
            for name, values in block.items()
        }

    @cached_property
    def _resident(self) -> Fields:
        rows = self._runs(max(1, _BLOCK_BYTES // self._sample_bytes))
        frames = len(self.part.frames or ())
        fields = {
            name: torch.empty(
                rows[-1], *[frames] * bool(field.frames), *field.space, field.channels, device=self.device
            )
            for name, field in self._used.items()
        }
        needs = [[block] for block in range(len(rows) - 1)]
        arriving = prefetched(needs, lambda b: self._read(rows[b] * self.windows, rows[b + 1] * self.windows), READERS)
        for block, at_hand in enumerate(arriving):
            for name, values in at_hand[block].items():
                fields[name][rows[block] : rows[block + 1]] = values
        return fields

    @cached_property
    def _block_size(self) -> int:
        """Long enough for few requests and for windows to share their frames, and short enough to mix well."""
        step_bytes = sum(field.frame_bytes for field in self._used.values())
        affordable = self.memory // _BLOCKS_HELD // step_bytes - self.task.history
        wanted = max(min(_BLOCK_BYTES // step_bytes, len(self) // _FEWEST_BLOCKS), 8 * self.task.history)
        return max(1, min(wanted, affordable))

    @property
    def _most_held(self) -> int:
        block_bytes = (self._block_size + self.task.history) * sum(field.frame_bytes for field in self._used.values())
        return int(np.clip(self.memory // block_bytes, 1, _BLOCKS_HELD))

    @cached_property
    def _starts(self) -> Indices:
        """The first example of each block, and then their total. A block is whole samples, or a stretch of one."""
        if self._block_size >= self.windows:
            return self._runs(self._block_size // self.windows) * self.windows
        within = np.linspace(0, self.windows, -(-self.windows // self._block_size), endpoint=False).astype(int)
        return np.append(np.add.outer(np.arange(len(self.part.samples)) * self.windows, within), len(self))

    def _runs(self, most: int) -> Indices:
        """Where runs of at most this many consecutive samples start in the part, and then its length."""
        samples = self.part.samples
        breaks = [0, *np.flatnonzero(np.diff(samples) != 1) + 1, len(samples)]
        return np.array(
            [
                *(row for first, stop in pairwise(breaks) for row in range(first, stop, most)),
                len(samples),
            ]
        )

    def _read(self, start: int, stop: int) -> Fields:
        """The values that the examples from `start` to `stop` cover."""
        (first_row, first_window), (last_row, last_window) = divmod(start, self.windows), divmod(stop - 1, self.windows)
        samples = range(self.part.samples[first_row], self.part.samples[last_row] + 1)
        frames = self.part.frames and self.part.frames[first_window : last_window + self.span]
        return {name: torch.from_numpy(self.dataset.read_finite(name, samples, frames)) for name in self._used}

    def _read_param(self, name: str) -> Tensor:
        values = torch.tensor(self.dataset.params[name][self.part.samples], dtype=torch.float32)
        if not values.isfinite().all():
            raise InputError(f"{self.dataset.uri}: the parameter '{name}' has a NaN or an infinite value.")
        return values
