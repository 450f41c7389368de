"""A backbone between the normalisation of its inputs and the head that gives physical fields."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from opforge.data.examples import Batch
from opforge.data.task import Task
from opforge.models.backbone import BackboneConfig
from opforge.models.normaliser import Moments, Normaliser
from opforge.models.pointwise import project


class Network(nn.Module):
    """Packed physical inputs to physical fields. An evolving state is predicted through its change."""

    def __init__(self, model: BackboneConfig, task: Task) -> None:
        super().__init__()
        self.task = task
        self.inputs = Normaliser(task.input_channels)
        self.outputs = Normaliser(task.output_channels)
        self.backbone = model.build(task.input_channels, task.grid)
        self.neck = nn.Linear(model.width, model.projection)
        self.head = nn.Linear(model.projection, task.output_channels)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.fields(self.features(inputs), inputs)

    def features(self, inputs: Tensor) -> Tensor:
        return self.backbone(self.masked(self.inputs(self._differenced(inputs)), inputs))

    def masked(self, values: Tensor, inputs: Tensor) -> Tensor:
        inside = self.task.inside(inputs)
        return values if inside is None else values * inside

    def fields(self, features: Tensor, inputs: Tensor) -> Tensor:
        outputs = self.outputs.restore(project(features, self.neck, self.head))
        return self.masked(outputs + self._last_frame(inputs) if self.task.state else outputs, inputs)

    def normalised_targets(self, batch: Batch) -> Tensor:
        """What the head should return for this batch."""
        return self.masked(self.outputs(self._head_targets(batch)), batch.inputs)

    def fit_normalisation(self, batches: Iterable[Batch]) -> None:
        inputs, outputs = Moments(), Moments()
        for batch in batches:
            inside = self.task.inside(batch.inputs)
            inputs.add(self._differenced(batch.inputs), inside)
            outputs.add(self._head_targets(batch), inside)
        self.inputs.fit(inputs)
        self.outputs.fit(outputs)
        if self.task.mask_channel is not None:  # it is constant inside, and would be centred away
            self.inputs.mean[self.task.mask_channel] = 0

    def _head_targets(self, batch: Batch) -> Tensor:
        return batch.targets - self._last_frame(batch.inputs) if self.task.state else batch.targets

    def _last_frame(self, inputs: Tensor) -> Tensor:
        channels, history = self.task.output_channels, self.task.history
        return inputs[..., (history - 1) * channels : history * channels]

    def _differenced(self, inputs: Tensor) -> Tensor:
        """Older frames as steps to their successors: the frames themselves are too alike to tell apart."""
        if self.task.history < 2:
            return inputs
        channels = self.task.output_channels
        older = (self.task.history - 1) * channels
        steps = inputs[..., channels : older + channels] - inputs[..., :older]
        return torch.cat([steps, inputs[..., older:]], dim=-1)
