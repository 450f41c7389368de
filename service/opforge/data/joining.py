"""Fields and datasets made of others."""

import dataclasses
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from opforge.data.dataset import Dataset, Field, Values
from opforge.errors import InputError


def join_samples(parts: Sequence[Field]) -> Field:
    """The samples of the parts, one after another. A part without a sample axis is one sample."""
    starts = [0, *accumulate(part.samples or 1 for part in parts)]

    def load(samples: range, frames: range) -> Values:
        pieces = []
        for number in range(bisect_right(starts, samples.start) - 1, bisect_left(starts, samples.stop)):
            start, stop = starts[number : number + 2]
            rows = range(max(samples.start, start) - start, min(samples.stop, stop) - start)
            pieces.append(parts[number].load(rows, frames))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    return dataclasses.replace(parts[0], samples=starts[-1], load=load)


def first_frames(field: Field, count: int) -> Field:
    return dataclasses.replace(field, frames=field.frames and min(field.frames, count))


def with_first_frame(first: Field, rest: Field) -> Field:
    """The static field `first` as frame 0 of `rest`."""

    def load(samples: range, frames: range) -> Values:
        later = frames[1:] if frames[0] == 0 else frames
        pieces = [first.load(samples, range(1))] if frames[0] == 0 else []
        if later:
            pieces.append(rest.load(samples, range(later.start - 1, later.stop - 1, later.step)))
        return np.concatenate(pieces, axis=1)

    return dataclasses.replace(rest, frames=(rest.frames or 0) + 1, load=load)


def join_datasets(parts: Sequence[Dataset]) -> Dataset:
    """The samples of files that hold the same fields on the same grid."""
    first = parts[0]
    for part in parts[1:]:
        if difference := _difference(first, part):
            raise InputError(f"{part.uri} cannot be joined with {first.uri}: {difference}")

    def joined(fields: Sequence[Field]) -> Field:
        return join_samples([_for_each_sample(field, part.samples) for field, part in zip(fields, parts, strict=True)])

    for name in {name for part in parts for name in part.params if name not in part.labels}:
        lacking = [part.uri for part in parts if name not in part.params]
        if lacking and np.ptp(np.concatenate([part.params[name] for part in parts if name in part.params])):
            raise InputError(f"{lacking[0]} lacks the parameter '{name}', which varies among the other files.")
    locations = [part.locations for part in parts if part.locations]
    shared = all(
        cloud.samples is None and np.array_equal(cloud.read(range(1)), locations[0].read(range(1)))
        for cloud in locations
    )
    return dataclasses.replace(
        first,
        samples=sum(part.samples for part in parts),
        fields={name: joined([part.fields[name] for part in parts]) for name in first.fields},
        locations=first.locations if shared else joined(locations),
        params={
            name: np.concatenate([part.params[name] for part in parts])
            for name in first.params
            if all(name in part.params for part in parts)
        },
    )


def continue_in_time(parts: Sequence[Dataset]) -> bool:
    """Whether each part's times come after those of the one before, as when a solver writes a file per step."""
    times = [part.times for part in parts if part.timed and part.times is not None]
    alike = len(times) == len(parts) > 1 and len({part.samples for part in parts}) == 1
    return alike and all(before[-1] < after[0] for before, after in pairwise(times))


def join_in_time(parts: Sequence[Dataset]) -> Dataset:
    first = parts[0]
    for part in parts[1:]:
        if difference := _difference(first, dataclasses.replace(part, times=first.times)):
            raise InputError(f"{part.uri} cannot be joined with {first.uri}: {difference}")
    owners = [(part, frame) for part in parts for frame in range(part.frames or 0)]

    def joined(name: str) -> Field:
        def load(samples: range, frames: range) -> Values:
            chosen = (owners[frame] for frame in frames)
            return np.concatenate(
                [part.fields[name].load(samples, range(own, own + 1)) for part, own in chosen], axis=1
            )

        return dataclasses.replace(first.fields[name], frames=len(owners), load=load)

    fields = {name: joined(name) if field.frames else field for name, field in first.fields.items()}
    return dataclasses.replace(first, fields=fields, times=np.concatenate([np.asarray(part.times) for part in parts]))


def _for_each_sample(field: Field, samples: int) -> Field:
    if field.samples is not None:
        return field
    return dataclasses.replace(
        field, samples=samples, load=lambda rows, frames: field.load(range(1), frames).repeat(len(rows), axis=0)
    )


def _difference(one: Dataset, other: Dataset) -> str | None:
    if one.frames != other.frames:
        return f"it has {other.frames} frames, not {one.frames}. data.frames=N keeps the first N of each."
    shapes = [
        {name: (*field.space, field.channels, bool(field.frames)) for name, field in d.fields.items()}
        for d in (one, other)
    ]
    if shapes[0] != shapes[1]:
        listed = [", ".join(f"{name} {shape[:-1]}" for name, shape in fields.items()) for fields in shapes]
        return f"it has {listed[1]}, not {listed[0]}. Use a glob that picks one kind."
    if one.domain and other.domain and not one.domain.matches(other.domain):
        return "its coordinates differ."
    if (
        one.times is not None
        and other.times is not None
        and not np.allclose(np.diff(one.times), np.diff(other.times), rtol=0.01, atol=0)
    ):
        return "its time step differs."
    return None
