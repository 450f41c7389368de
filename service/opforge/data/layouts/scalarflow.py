"""ScalarFlow's folders: sim_N/reconstruction/{density,velocity}_FRAME.npz, each (z, y, x, channel), y up."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from opforge.data.dataset import Field, Values
from opforge.data.files import File
from opforge.data.formats import open_container
from opforge.data.layouts.layout import Layout
from opforge.data.variables import field_of
from opforge.errors import InputError

_FRAME = re.compile(r"(?P<sample>.*)/(?P<field>density|velocity)_(?P<frame>[0-9]{6})\.npz")


def read(files: Sequence[File]) -> Layout | None:
    frames: dict[str, dict[str, dict[int, File]]] = defaultdict(lambda: defaultdict(dict))
    for file in files:
        if parts := _FRAME.fullmatch(file.uri):
            frames[parts["field"]][parts["sample"]][int(parts["frame"])] = file
    if len(files) < 2 or not frames:
        return None
    samples = list(dict.fromkeys(sample for by_sample in frames.values() for sample in by_sample))
    # There is one more density frame than there are velocities. Any other gap is a fault.
    numbers = range(
        max(min(min(files) for files in by_sample.values()) for by_sample in frames.values()),
        min(max(max(files) for files in by_sample.values()) for by_sample in frames.values()) + 1,
    )
    for name, by_sample in frames.items():
        for sample in samples:
            if missing := [number for number in numbers if number not in by_sample[sample]]:
                raise InputError(f"{sample} lacks {name}_{missing[0]:06d}.npz.")
    fields = {
        name: _field([[by_sample[sample][number] for number in numbers] for sample in samples])
        for name, by_sample in sorted(frames.items())
    }
    return Layout("ScalarFlow", fields, periodic=(False,) * 3)


def _field(table: list[list[File]]) -> Field:
    first = _frame(table[0][0])

    def load(samples: range, frames: range) -> Values:
        values = np.empty((len(samples), len(frames), *first.space, first.channels), np.float32)
        for row, column in np.ndindex(values.shape[:2]):
            file = table[samples[row]][frames[column]]
            frame = _frame(file)
            if (frame.space, frame.channels) != (first.space, first.channels):
                raise InputError(f"{file.uri} has another shape than {table[0][0].uri}.")
            values[row, column] = frame.read(range(1))[0]
        return values

    return dataclasses.replace(first, samples=len(table), frames=len(table[0]), load=load)


def _frame(file: File) -> Field:
    variable = open_container(file).variables.get("data")
    if variable is None:
        raise InputError(f"{file.uri} has no array named 'data'.")
    return field_of(variable, ("z", "y", "x", "channel"))
