"""A backbone between the normalisation of its inputs and a head that gives physical fields."""

import contextlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from opforge import onednn
from opforge.data.task import Batch, Task
from opforge.models.backbone import BackboneConfig
from opforge.models.normaliser import Moments, Normaliser
from opforge.models.pointwise import Pointwise, project
from opforge.models.transport import displaced

# The fraction of the domain that a unit of displacement stands for, if a step changes a frame completely.
_REACH = 0.1

# Of the training data's spread: keeps a history at rest from being divided by zero.
_SMALLEST_WINDOW_SPREAD = 1e-3


class Head(nn.Linear):
    """The last layer, with the statistics of what it predicts. It is all that tasks do not share."""

    def __init__(self, model: BackboneConfig, task: Task) -> None:
        super().__init__(model.projection, task.output_channels)
        self.statistics = Normaliser(task.output_channels)
        self.displacement = None
        if model.transport and task.state and model.predict == "change":
            self.displacement = Pointwise(model.width, len(task.grid.axes))
            for parameter in self.displacement.parameters():
                parameter.data *= 0.1


class Network(nn.Module):
    """Packed physical inputs to physical fields."""

    def __init__(self, model: BackboneConfig, task: Task) -> None:
        super().__init__()
        self.task = task
        self.predicts_change = bool(task.state) and model.predict == "change"
        self.standardises_windows = bool(task.state) and model.standardise_windows
        self.inputs = Normaliser(task.input_channels)
        self.backbone = model.build(task)
        self.neck = nn.Linear(model.width, model.projection)
        self.head = Head(model, task)

    def forward(self, inputs: Tensor) -> Tensor:
        with contextlib.nullcontext() if torch.compiler.is_compiling() else onednn.all_products:
            return self.decode(self.outputs(self.features(inputs), inputs, self.head), inputs, self.head)

    def rollout(self, inputs: Tensor, steps: int) -> Iterator[Tensor]:
        """Each next frame, from the ones predicted before it."""
        for step in range(1, steps + 1):
            yield (frame := self(inputs))
            if step < steps:
                inputs = self.task.advance(inputs, frame)

    def features(self, inputs: Tensor) -> Tensor:
        return self.backbone(self._masked(self.inputs(self._recoded(inputs)), inputs))

    def outputs(self, features: Tensor, inputs: Tensor, head: Head) -> Tensor:
        """The prediction in the head's own normalised units."""
        outputs = project(features, self.neck, head).to(inputs.dtype)
        if head.displacement is not None:
            outputs = outputs + self._transported(head.displacement(features).to(inputs.dtype), inputs, head)
        return self._masked(outputs, inputs)

    def decode(self, outputs: Tensor, inputs: Tensor, head: Head) -> Tensor:
        origin, unit = self._frame_of_reference(inputs)
        return self._masked(origin + unit * head.statistics.restore(outputs), inputs)

    def encode(self, fields: Tensor, inputs: Tensor, head: Head) -> Tensor:
        """The outputs that would decode to these fields."""
        return self._masked(head.statistics(self._relative(fields, inputs)), inputs)

    def fit_inputs(self, batches: Iterable[Batch]) -> None:
        moments = Moments()
        for batch in batches:
            moments.add(self._recoded(batch.inputs), self.task.inside(batch.inputs))
        self.inputs.fit(moments)
        if self.task.mask_channel is not None:  # it is constant inside, and would be centred away
            self.inputs.mean[self.task.mask_channel] = 0

    def fit_head(self, head: Head, batches: Iterable[Batch]) -> None:
        moments = Moments()
        for batch in batches:
            moments.add(self._relative(batch.targets, batch.inputs), self.task.inside(batch.inputs))
        head.statistics.fit(moments)

    def _transported(self, displacement: Tensor, inputs: Tensor, head: Head) -> Tensor:
        latest, unit = self._frame_of_reference(inputs)
        # The less a step changes a frame, the less far it can have moved it.
        reach = _REACH * (head.statistics.scale / self.task.frames(self.inputs.scale)[-1]).max().clamp_max(1)
        moved = displaced(torch.as_tensor(latest), reach * displacement, self.task.grid.periodic)
        return (moved - latest) / (unit * head.statistics.scale)

    def _masked(self, values: Tensor, inputs: Tensor) -> Tensor:
        inside = self.task.inside(inputs)
        return values if inside is None else values * inside

    def _relative(self, fields: Tensor, inputs: Tensor) -> Tensor:
        origin, unit = self._frame_of_reference(inputs)
        return (fields - origin) / unit

    def _frame_of_reference(self, inputs: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """What a prediction is measured from, and in."""
        mean, spread = self._window_statistics(inputs) if self.standardises_windows else (0.0, 1.0)
        return self.task.frames(inputs)[..., -1, :] if self.predicts_change else mean, spread

    def _window_statistics(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        frames = self.task.frames(inputs)
        spread, mean = torch.std_mean(frames.detach(), dim=tuple(range(1, frames.ndim - 1)), keepdim=True)
        floor = _SMALLEST_WINDOW_SPREAD * spread.amax(dim=-1, keepdim=True)
        return mean[..., 0, :], torch.where(floor > 0, spread.maximum(floor), 1.0)[..., 0, :]

    def _recoded(self, inputs: Tensor) -> Tensor:
        if not self.standardises_windows and (self.task.history < 2 or not self.predicts_change):
            return inputs
        frames = self.task.frames(inputs)
        if self.standardises_windows:
            mean, spread = self._window_statistics(inputs)
            frames = (frames - mean[..., None, :]) / spread[..., None, :]
        if self.predicts_change:
            # Frames are too alike to tell apart, so older ones enter as the steps to their successors.
            frames = torch.cat([frames[..., 1:, :] - frames[..., :-1, :], frames[..., -1:, :]], dim=-2)
        return torch.cat([frames.flatten(-2), inputs[..., self.task.history * self.task.output_channels :]], dim=-1)
