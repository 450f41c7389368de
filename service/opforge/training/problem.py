"""A recipe made concrete: its data opened and checked, and every default filled in."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from opforge.data.augmentation import choose_symmetries
from opforge.data.dataset import Dataset
from opforge.data.examples import Examples
from opforge.data.roles import conform, derive_task
from opforge.data.simulated import draws
from opforge.data.splits import Part, split
from opforge.data.task import Batch, Task
from opforge.errors import InputError
from opforge.models.backbone import BackboneConfig
from opforge.models.operator import Operator
from opforge.physics.grid import format_shape
from opforge.physics.symmetry import Symmetry
from opforge.training.config import Recipe, TrainConfig
from opforge.training.multiphysics import Form

_DEFAULT_STEPS = 4000
_DEFAULT_EPOCH_RANGE = (4, 300)
_DEFAULT_BATCH_CELLS, _DEFAULT_BATCH_RANGE = 1 << 15, (4, 16)
_FINE_TUNING_SLOWDOWN = 5
_STATISTICS_CELLS, _FEWEST_STATISTICS_EXAMPLES = 1 << 20, 128


@dataclass(frozen=True)
class Problem:
    recipe: Recipe
    task: Task
    dataset: Dataset
    parts: dict[str, Examples]
    forms: list[Examples]
    symmetries: tuple[Symmetry, ...]
    initial: Operator | None

    @property
    def epochs(self) -> int:
        return self.recipe.train.epochs or 1

    @property
    def steps_per_epoch(self) -> int:
        config = self.recipe.train
        if config.steps:
            return math.ceil(config.steps / self.epochs)
        return math.ceil(len(self.parts["train"]) / (config.batch_size or 1))

    @property
    def load(self) -> float:
        """The examples of a mean step, over those of the full equation alone."""
        if (joint := self.recipe.multiphysics) is None:
            return 1
        size = self.recipe.train.batch_size or 1
        return 1 + joint.joint_fraction * len(self.forms) * (joint.batch_size or size) / size


def statistics_batches(examples: Examples) -> Iterator[Batch]:
    """A bounded, seeded sample, so that streamed data needs no full pass before training."""
    return examples.sweep(
        examples.spread(max(_FEWEST_STATISTICS_EXAMPLES, _STATISTICS_CELLS // examples.task.grid.cells))
    )


def prepare(recipe: Recipe, device: torch.device, initial: Operator | None = None) -> Problem:
    """Open the data, and refuse settings that do not fit it. `initial` is a model to fine-tune."""
    data, unroll = recipe.data, recipe.train.unroll
    assert data.uri is not None
    if initial is None:
        task, dataset = derive_task(data.open(data.uri), data)
        model = recipe.model.resolve(task.grid)
    else:
        task, model, dataset = initial.task, initial.spec.model, conform(data.open(data.uri), initial.task)
    if unroll > 1 and not task.state:
        raise InputError(f"train.unroll is set, but {dataset.uri} has no evolving field.")
    with torch.device("meta"):  # costs nothing, and lets the backbone refuse the task now
        model.build(task)

    def examples(source: Dataset, part: Part, steps: int = 1) -> Examples:
        return Examples(source, task, part, device, data.memory, steps)

    divided = split(dataset, data.split, task.history + unroll if task.state else 0, hold_out_test=data.test is None)
    parts = {name: examples(dataset, part, unroll if name == "train" else 1) for name, part in divided.items()}
    if data.test is not None:
        test = conform(data.open(data.test), task)
        parts["test"] = examples(test, Part.whole(test))
    forms = []
    for form in recipe.forms:
        source = conform(data.open(str(form.uri)), task)
        forms.append(examples(source, _form_part(recipe, form, source, parts), unroll))

    roles = {key: tuple(getattr(task, key)) for key in ("state", "inputs", "targets", "params")}
    resolved = recipe.replace(
        model=model,
        train=_with_defaults(recipe.train, parts["train"], model, fine_tuning=initial is not None),
        data=data.replace(**roles, history=task.history or None, periodic=task.grid.periodic),
    )
    return Problem(resolved, task, dataset, parts, forms, choose_symmetries(dataset, task, data), initial)


def _form_part(recipe: Recipe, form: Form, source: Dataset, parts: dict[str, Examples]) -> Part:
    assert recipe.multiphysics is not None
    train, ratio, usable = parts["train"], recipe.multiphysics.ratio, np.arange(source.samples)
    if source.grid != train.dataset.grid:
        grids = [format_shape(dataset.grid or ()) for dataset in (source, train.dataset)]
        raise InputError(f"{source.uri} is on a {grids[0]} grid, but the full equation's data is on {grids[1]}.")
    for held_out in (examples for name, examples in parts.items() if name != "train"):
        # A split in time holds out late frames, which a form's trajectories have long since left behind.
        if held_out.part.frames == Part.whole(held_out.dataset).frames and _starts_alike(source, held_out):
            usable = np.setdiff1d(usable, held_out.part.samples)
    count = form.samples or (len(usable) if ratio is None else max(1, round(ratio * len(train.part.samples))))
    if not 0 < count <= len(usable):
        raise InputError(f"{source.uri} has {len(usable)} samples, but multiphysics asks for {count}. Lower its ratio.")
    return Part(usable[:count], Part.whole(source).frames)


def _starts_alike(source: Dataset, held_out: Examples) -> bool:
    """Whether a form was simulated from the same random states, so that its samples would give these away."""
    if draws(source) and draws(held_out.dataset):
        return draws(source) == draws(held_out.dataset)
    name, first = next(iter(held_out.task.given)), range(1)
    return np.array_equal(source.fields[name].read(first, first), held_out.dataset.fields[name].read(first, first))


def _with_defaults(config: TrainConfig, examples: Examples, model: BackboneConfig, fine_tuning: bool) -> TrainConfig:
    grid = examples.task.grid
    batch_size = config.batch_size or int(np.clip(_DEFAULT_BATCH_CELLS // grid.cells, *_DEFAULT_BATCH_RANGE))
    steps = math.ceil(len(examples) / batch_size)
    return config.replace(
        batch_size=batch_size,
        epochs=config.epochs
        or min(
            config.steps or math.inf,
            int(np.clip(round((config.steps or _DEFAULT_STEPS) / steps), *_DEFAULT_EPOCH_RANGE)),
        ),
        # SOAP's preconditioning pays while the weights are few.
        optimizer=config.optimizer or ("soap" if len(grid.axes) == 1 else model.OPTIMIZER),
        learning_rate=config.learning_rate or model.LEARNING_RATE / (_FINE_TUNING_SLOWDOWN if fine_tuning else 1),
    )
