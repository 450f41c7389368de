"""Symmetries applied to training batches. Only those that an equation declares or the user names."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from opforge.config import match_name
from opforge.data.config import DataConfig
from opforge.data.dataset import Dataset
from opforge.data.task import Task
from opforge.errors import InputError
from opforge.physics.grid import AXIS_NAMES, Grid
from opforge.physics.symmetry import Symmetry

Tensors = dict[str, Tensor]
Transform = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
"""From fields and parameters to their images."""


def choose_symmetries(dataset: Dataset, task: Task, config: DataConfig) -> tuple[Symmetry, ...]:
    if isinstance(config.augment, bool):
        return dataset.symmetries if config.augment else ()
    vectors = tuple(match_name(name, task.given | task.predicted, "field") for name in config.vectors)
    if any(dataset.fields[name].channels != len(task.grid.axes) for name in vectors):
        raise InputError(f"Each field in data.vectors needs {len(task.grid.axes)} channels, one for each axis.")
    known = {symmetry.name: symmetry for symmetry in (*_of_grid(task.grid, vectors), *dataset.symmetries)}
    return tuple(known[match_name(name, known, "symmetry of this grid")] for name in config.augment)


def _of_grid(grid: Grid, vectors: tuple[str, ...]) -> list[Symmetry]:
    dims, found = len(grid.axes), []
    for axis, name in enumerate(AXIS_NAMES[:dims]):
        found.append(Symmetry(name=f"reflect-{name}", reflect=axis, vectors=vectors))
        if grid.periodic[axis]:
            found.append(Symmetry(name=f"shift-{name}", shift=[int(other == axis) for other in range(dims)]))
        for other in range(axis):
            found.append(Symmetry(name=f"swap-{AXIS_NAMES[other]}{name}", swap=(other, axis), vectors=vectors))
    return [symmetry for symmetry in found if symmetry.fits(grid.shape)]


def random_transform(symmetries: Sequence[Symmetry], grid: Grid, rng: np.random.Generator) -> Transform:
    """Each mirror with even odds, and each shift by a random length."""
    chosen = [
        (symmetry, int(rng.integers(grid.cells))) for symmetry in symmetries if symmetry.shift or rng.random() < 0.5
    ]

    def transform(fields: Tensors, params: Tensors) -> tuple[Tensors, Tensors]:
        for symmetry, cells in chosen:
            fields = {name: symmetry.on_field(name, values, len(grid.axes), cells) for name, values in fields.items()}
            params = symmetry.on_params(params)
        return fields, params

    return transform
