"""The dataset model: named fields over samples, frames and a grid or points."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opforge.config import match_name
from opforge.errors import InputError
from opforge.physics.grid import Grid
from opforge.physics.symmetry import Symmetry

Values = NDArray[np.float32]


@dataclass(frozen=True)
class Field:
    """Values that are read only when asked for."""

    samples: int | None
    """None if all samples share the values."""
    frames: int | None
    """None if the field does not change in time."""
    space: tuple[int, ...]
    channels: int
    load: Callable[[range, range], Values]
    """Takes consecutive samples and rising frames; gives (sample, frame, *space, channel).
    An axis that the field lacks is asked for as range(1)."""
    units: str | None = None

    def read(self, samples: range, frames: range | None = None) -> Values:
        """As `load`, but shared values are repeated for each sample and a static field has no frame axis."""
        if self.frames is None or frames is None:
            frames = range(self.frames or 1)
        values = self.load(range(1) if self.samples is None else samples, frames)
        if len(values) != len(samples):
            values = np.repeat(values, len(samples), axis=0)
        return values[:, 0] if self.frames is None else values

    def mapped(self, function: Callable[[Values], Values], **changes: Any) -> "Field":
        """This field with `function` applied to whatever is loaded."""
        return dataclasses.replace(self, load=lambda samples, frames: function(self.load(samples, frames)), **changes)

    @property
    def frame_bytes(self) -> int:
        return 4 * math.prod(self.space) * self.channels


@dataclass(frozen=True)
class Dataset:
    """What every reader yields. Nothing downstream of it knows a file format."""

    layout: str
    samples: int
    fields: Mapping[str, Field]
    domain: Grid | None = None
    locations: Field | None = None
    """The coordinates of a point cloud, one channel per axis."""
    cloud: "Dataset | None" = None
    """The point cloud that this grid was made from."""
    times: NDArray[np.float64] | None = None
    timed: bool = True
    """False if the times only count the frames."""
    units: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Of the coordinates, by role: frame, x, y or z."""
    unread: tuple[str, ...] = ()
    """Arrays of the file that are no field, coordinate or parameter."""
    params: Mapping[str, NDArray[np.float64]] = dataclasses.field(default_factory=dict)
    """Physical scalars, one value per sample."""
    labels: tuple[str, ...] = ()
    """The parameters that only describe a sample, and are by default no input of an Operator."""
    symmetries: tuple[Symmetry, ...] = ()
    inputs: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    """With `inputs`, the roles that the layout implies, if it does."""
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    uri: str = ""
    fingerprint: str = ""
    """Changes whenever the contents do."""
    reopen: tuple[Callable[..., "Dataset"], str, Mapping[str, Any]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the files again: handles and connections cannot be shared."""
        assert self.reopen is not None, "only a dataset that was opened by URI can be sent to another process"
        opener, uri, options = self.reopen
        return partial(opener, uri, **options), ()

    @property
    def frames(self) -> int | None:
        return None if self.times is None else len(self.times)

    @property
    def grid(self) -> tuple[int, ...] | None:
        return None if self.domain is None else self.domain.shape

    @property
    def points(self) -> int | None:
        return None if self.locations is None else self.locations.space[0]

    def read(self, field: str, samples: slice = slice(None), frames: slice = slice(None)) -> Values:
        """One field as float32, shaped (sample, [frame,] *grid or points, channel)."""
        if samples.step not in (None, 1) or (frames.step or 1) < 1:
            raise InputError("Read consecutive samples and rising frames, then index the result.")
        chosen = self.fields[match_name(field, self.fields, "field")]
        rows, steps = range(self.samples)[samples], range(chosen.frames or 1)[frames]
        if not rows or (chosen.frames and not steps):
            raise InputError(f"That selection of {self.uri} is empty: it has {self.samples} samples.")
        return chosen.read(rows, steps)

    def read_finite(self, name: str, samples: range, frames: range | None = None) -> Values:
        """As `Field.read`, but a missing value is an error that says where it is."""
        field = self.fields[name]
        values = field.read(samples, frames)
        finite = np.isfinite(values)
        if finite.all():
            return values
        index = np.unravel_index(np.argmin(finite), values.shape)
        frame = f", frame {(frames or range(field.frames))[index[1]]}" if field.frames else ""
        kind = "a NaN or missing value" if np.isnan(values[index]) else "an infinite value (or one beyond float32)"
        raise InputError(
            f"{self.uri}: field '{name}' has {kind} in sample {samples[index[0]]}{frame}. Repair or remove that sample."
        )


def as_slice(indices: range) -> slice:
    return slice(indices.start, indices[-1] + 1, indices.step)
