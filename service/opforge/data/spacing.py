"""Even and uneven spacing, in space and time."""

import dataclasses

import numpy as np
import torch
from numpy.typing import NDArray

from opforge.data.dataset import Dataset, Field, Values
from opforge.errors import InputError
from opforge.physics.resampling import resample_axis

# Of one step: loose enough for coordinates that were stored in float32 or printed with few digits.
_EVEN_TOLERANCE = 0.01


def even_step(values: NDArray[np.float64]) -> float | None:
    """The spacing of two or more rising values, or None if it is uneven."""
    step = float(values[-1] - values[0]) / (len(values) - 1)
    drift = np.abs(values - _evened(values)).max()
    return step if step > 0 and drift <= _EVEN_TOLERANCE * step else None


def time_step(dataset: Dataset) -> float:
    assert dataset.times is not None
    if len(dataset.times) < 2:
        raise InputError(f"{dataset.uri} has a single frame, so there is no step to learn.")
    if (step := even_step(dataset.times)) is None:
        raise InputError(
            f"{dataset.uri} has uneven or falling times, and an Operator learns one fixed step. "
            "Set data.resample=true to interpolate to even ones."
        )
    return step


def resampled_in_space(field: Field, position: int, coordinates: NDArray[np.float64]) -> Field:
    source, target = coordinates.copy(), _evened(coordinates)
    return field.mapped(lambda values: resample_axis(torch.from_numpy(values), 2 + position, source, target).numpy())


def resampled_in_time(dataset: Dataset) -> Dataset:
    times = dataset.times
    if times is None or len(times) < 2 or even_step(times):
        return dataset
    if not (np.diff(times) > 0).all():
        raise InputError("The times must rise throughout.")
    even = _evened(times)

    def resampled(field: Field) -> Field:
        def load(samples: range, frames: range) -> Values:
            first = np.searchsorted(times, even[frames[0]], "right") - 1
            stored = range(first, np.searchsorted(times, even[frames[-1]]) + 1)
            return resample_axis(torch.from_numpy(field.load(samples, stored)), 1, times[stored], even[frames]).numpy()

        return dataclasses.replace(field, load=load) if field.frames else field

    return dataclasses.replace(
        dataset, times=even, fields={name: resampled(field) for name, field in dataset.fields.items()}
    )


def _evened(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.linspace(values[0], values[-1], len(values))
