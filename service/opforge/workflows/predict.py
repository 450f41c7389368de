"""Offline inference, from a file to a file."""

from collections.abc import Mapping
from typing import Any

from opforge.config import fold
from opforge.data.dataset import Dataset
from opforge.data.files import find_files
from opforge.data.layouts.generic import AmbiguousLayoutError
from opforge.data.opening import merge, open_dataset
from opforge.data.results import Result, writer_for
from opforge.data.roles import check_fits
from opforge.data.task import Task
from opforge.errors import InputError
from opforge.models.inputs import Inputs
from opforge.runtime import best_device, keep_freed_memory
from opforge.storage import Uri, absolute, write_atomically
from opforge.workflows.load import load


def predict(model: Uri, source: Uri, out: Uri, steps: int | None, params: Mapping[str, Any]) -> tuple[int, ...]:
    """Write the prediction for every sample of `source`, and give its shape."""
    encode = writer_for(out)
    if absolute(out) == absolute(source):
        raise InputError(f"--out would overwrite the input {source}. Choose another file.")
    keep_freed_memory()
    operator = load(model, str(best_device()))
    task = operator.task
    inputs, stored, dataset = _read_inputs(source, task)
    try:
        given = {name: values for name, values in stored.items() if name in task.params} | dict(params)
        values = operator.predict(inputs, given) if steps is None else operator.rollout(inputs, steps, given)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    grid = task.grid.resized(values.shape[-1 - len(task.grid.axes) : -1])
    start = 0.0 if dataset is None or dataset.times is None else float(dataset.times[-1])
    write_atomically(out, encode(Result(task, grid, values, start)))
    return values.shape


def _read_inputs(source: Uri, task: Task) -> tuple[Inputs, Mapping[str, Any], Dataset | None]:
    try:
        dataset = open_dataset(source)
    except AmbiguousLayoutError:
        # Bare arrays are taken as `Operator.predict` takes them: the model settles their axes.
        arrays = {
            name: variable for name, variable in merge(find_files(source)).variables.items() if variable.is_numeric
        }
        named = {
            name: array.values()
            for name in [*task.given, *task.params]
            for key, array in arrays.items()
            if fold(key) == fold(name)
        }
        if len(arrays) == 1:
            return next(iter(arrays.values())).values(), {}, None
        if not task.given.keys() <= named.keys():
            raise InputError(
                f"{source} needs arrays named {', '.join(task.given)}; it has {', '.join(arrays) or 'none'}."
            ) from None
        return {name: named[name] for name in task.given}, named, None
    check_fits(dataset, task.replace(params=()), task.given)
    samples, frames = range(dataset.samples), range(dataset.frames or 0)[-task.history :]
    return {name: dataset.read_finite(name, samples, frames) for name in task.given}, dataset.params, dataset
